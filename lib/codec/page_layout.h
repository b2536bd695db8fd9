// Where everything lies in a page. Every device uses this one layout.
//
// A page is one block for each KV head, and a block is, in order:
//   key rows     [64, row_bytes]
//   key scales   [64] bf16, if keys are compressed
//   key mean     [key_dim] in the cache's 16-bit type, padded to 64 bytes, if keys are compressed
//   value rows   [64, row_bytes], unless values are a slice of the keys
//   value scales [64] bf16, if values are compressed
#pragma once

#include <cstdint>
#include <optional>

#include "codec/codec.h"

namespace kvs {

inline constexpr int kPageTokens = 64;

// Offsets from the start of a head's block.
struct SideLayout {
  static constexpr int64_t kAbsent = -1;

  int64_t row_bytes = 0;
  int64_t rows = kAbsent;
  int64_t scales = kAbsent;
  int64_t mean = kAbsent;
};

struct PageLayout {
  PageLayout() = default;
  // With null `value_codec`, the value side is the key side.
  PageLayout(int64_t heads, const Codec& key_codec, const Codec* value_codec);

  SideLayout keys;
  SideLayout values;
  int64_t head_bytes = 0;
  int64_t bytes = 0;
};

// An entry of a page table: which page, and whether it is sealed.
class PageRef {
 public:
  static constexpr int64_t kMaxPages = (int64_t{1} << 31) - 1;

  constexpr PageRef() = default;
  constexpr PageRef(uint32_t id, bool sealed) : bits_(sealed ? id | kSealedBit : id) {}

  constexpr bool exists() const { return bits_ != kNone; }
  constexpr bool sealed() const { return (bits_ & kSealedBit) != 0; }
  constexpr uint32_t id() const { return bits_ & ~kSealedBit; }
  bool operator==(const PageRef&) const = default;

 private:
  static constexpr uint32_t kSealedBit = 1U << 31;
  static constexpr uint32_t kNone = ~0U;

  uint32_t bits_ = kNone;
};

}  // namespace kvs
