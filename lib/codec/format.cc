#include "codec/format.h"

#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace kvs {
namespace {

std::string ListFormats(bool packed) {
  std::vector<const char*> names;
  for (const FormatRow& row : kFormats) {
    if (row.traits.packed() == packed) names.push_back(row.name);
  }
  return absl::StrJoin(names, ", ");
}

}  // namespace

StatusOr<Format> Format::Parse(std::string_view text, std::string_view argument,
                               bool takes_packed) {
  for (const FormatRow& row : kFormats) {
    if (text != row.name || row.traits.kind == FormatKind::kTrained) continue;
    if (takes_packed || !row.traits.packed()) return Format(row.traits.encoding);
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
    return Invalid("%s; a format is one of %s; codecs and entry layers also take %s", subject,
                   ListFormats(false), ListFormats(true));
  }
  if (k < 1 || k > kMaxBlockSize || n < 2 || n > kMaxCodewords) {
    return Invalid("%s; k must be 1 to %d, and N 2 to %d", subject, kMaxBlockSize, kMaxCodewords);
  }
  Format trained(Encoding::kFibTrained);
  trained.block_size = static_cast<int>(k);
  trained.codewords = static_cast<int>(n);
  return trained;
}

std::string Format::name() const {
  if (kind == FormatKind::kTrained) return Formatted("fib(%d,%d)", block_size, codewords);
  return RowOf(encoding).name;
}

}  // namespace kvs
