#include "core/blame.h"

#include <bit>

#include "absl/strings/cord.h"

namespace kvs {
namespace {

constexpr absl::string_view kElementKey = "element";
constexpr absl::string_view kSequenceKey = "sequence";

Status WithNumber(Status error, absl::string_view key, int64_t number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(number)>>(number);
  error.SetPayload(key, absl::Cord(absl::string_view(bytes.data(), bytes.size())));
  return error;
}

std::optional<int64_t> NumberOf(const Status& status, absl::string_view key) {
  const auto payload = status.GetPayload(key);
  if (!payload) return std::nullopt;
  std::array<char, sizeof(int64_t)> bytes{};
  std::copy(payload->char_begin(), payload->char_end(), bytes.begin());
  return std::bit_cast<int64_t>(bytes);
}

}  // namespace

Status AtElement(int64_t element, Status error) {
  return WithNumber(std::move(error), kElementKey, element);
}

std::optional<int64_t> ElementOf(const Status& status) { return NumberOf(status, kElementKey); }

Status OfSequence(int64_t index, Status error) {
  return WithNumber(std::move(error), kSequenceKey, index);
}

std::optional<int64_t> SequenceOf(const Status& status) { return NumberOf(status, kSequenceKey); }

}  // namespace kvs
