#include "codec/format.h"

#include <iterator>
#include <optional>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace kvs {
namespace {

// In the order of Encoding.
constexpr const char* kNames[] = {"f32",  "f16",  "bf16", "fp8",  "fib1", "fib2",
                                  "fib3", "fib4", "fib5", "fib6", "fib8"};
constexpr const char* kPackedNames[] = {"fp4", "fp8_scaled", "fp8_latent"};

std::optional<Format> FindPacked(std::string_view text) {
  for (size_t index = 0; index < std::size(kPackedNames); ++index) {
    if (text == kPackedNames[index])
      return Format{static_cast<Encoding>(static_cast<size_t>(Encoding::kFp4) + index)};
  }
  return std::nullopt;
}

}  // namespace

StatusOr<Format> Format::Parse(std::string_view text, std::string_view argument) {
  for (size_t index = 0; index < std::size(kNames); ++index) {
    if (text != kNames[index]) continue;
    const Format format{static_cast<Encoding>(index)};
    if (!format.fib()) return format;
    const GridShape shape = ShapeOf(format.encoding);
    return Format{format.encoding, shape.block_size, 1 << shape.code_bits()};
  }

  absl::string_view inner(text.data(), text.size());
  const std::string subject =
      Formatted("%s is \"%s\"", std::string(argument), absl::CEscape(inner.substr(0, 60)));
  std::vector<absl::string_view> numbers;
  if (absl::ConsumePrefix(&inner, "fib(") && absl::ConsumeSuffix(&inner, ")")) {
    numbers = absl::StrSplit(inner, ',');
  }
  int64_t k = 0;
  int64_t n = 0;
  if (numbers.size() != 2 || !absl::SimpleAtoi(numbers[0], &k) ||
      !absl::SimpleAtoi(numbers[1], &n)) {
    return Invalid(
        "%s; a format is f32, f16, bf16, fp8, fib1 to fib6, fib8 or fib(k,N); codecs and entry "
        "layers also take fp4, fp8_scaled and fp8_latent",
        subject);
  }
  if (k < 1 || k > kMaxBlockSize || n < 2 || n > kMaxCodewords) {
    return Invalid("%s; k must be 1 to %d, and N 2 to %d", subject, kMaxBlockSize, kMaxCodewords);
  }
  return Format{Encoding::kFibTrained, static_cast<int>(k), static_cast<int>(n)};
}

StatusOr<Format> Format::ParseAny(std::string_view text, std::string_view argument) {
  if (const std::optional<Format> packed = FindPacked(text)) return *packed;
  return Parse(text, argument);
}

std::string Format::name() const {
  if (packed()) return kPackedNames[static_cast<int>(encoding) - static_cast<int>(Encoding::kFp4)];
  if (encoding == Encoding::kFibTrained) return Formatted("fib(%d,%d)", block_size, codewords);
  return kNames[static_cast<int>(encoding)];
}

}  // namespace kvs
