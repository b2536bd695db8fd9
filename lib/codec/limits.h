// The largest magnitudes that formats take.
#pragma once

#include "codec/encoding.h"
#include "core/numbers.h"

namespace kvs {

// In a codec's records.
constexpr float LargestEncodable(Encoding encoding) {
  constexpr float kLargest[] = {kF32Max, kF16Max, kBf16Max, kFp8Max};
  return encoding <= Encoding::kFp8 ? kLargest[static_cast<int>(encoding)] : kMaxEncodable;
}

// In a layer whose unsealed pages have that encoding.
constexpr float LargestInPage(Encoding unsealed) {
  return unsealed == Encoding::kF16 ? kF16Max : kMaxEncodable;
}

}  // namespace kvs
