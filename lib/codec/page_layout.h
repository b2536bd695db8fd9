// Where everything lies in a page. Every device uses this one layout.
//
// A page is one block for each KV head, and a block is, in order:
//   key rows     [64, row_bytes]
//   key scales   [64] bf16, if keys are compressed
//   key mean     [key_dim] f16 or bf16, if keys are compressed or indexed
//   index codes  [64, row_bytes], or [row_bytes, 64] for a small codebook, if keys are indexed
//   index scales [64] bf16, likewise
//   value rows   [64, row_bytes], unless values are a slice of the keys
//   value scales [64] bf16, if values are compressed
// Each part is padded with zeros to a multiple of 64 bytes. Rows are token-major, so that one token
// is one short read.
//
// A page of an entry layer is [64, record_bytes] instead: each entry's codes, then its scales.
#pragma once

#include <cstdint>

namespace kvs {

struct Codec;

inline constexpr int kPageTokens = 64;

// How many of the next `tokens`, which may be negative, one page holds.
constexpr int TokensInPage(int64_t tokens) {
  return tokens < 0 ? 0 : tokens < kPageTokens ? static_cast<int>(tokens) : kPageTokens;
}

// Bit s stands for slot s of a page.
using SlotBits = uint64_t;
inline constexpr SlotBits kEverySlot = ~SlotBits{0};

constexpr SlotBits FirstSlots(int count) {
  return count < kPageTokens ? (SlotBits{1} << count) - 1 : kEverySlot;
}
constexpr bool HasSlot(SlotBits slots, int slot) { return (slots >> slot & 1) != 0; }

// Without std::popcount, which GPU compilers do not all take.
constexpr int CountSlots(SlotBits slots) {
  slots -= slots >> 1 & 0x5555555555555555;
  slots = (slots & 0x3333333333333333) + (slots >> 2 & 0x3333333333333333);
  return static_cast<int>(((slots + (slots >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56);
}

// Offsets from the start of a head's block.
struct SideLayout {
  static constexpr int64_t kAbsent = -1;
  bool operator==(const SideLayout&) const = default;

  int64_t row_bytes = 0;
  int64_t rows = kAbsent;
  int64_t scales = kAbsent;
  int64_t mean = kAbsent;
};

// A small codebook is scanned through a table for each block, and a vector of tokens at a time, so
// its index holds byte j of all 64 tokens together. Above 3 bits a value, tables of bytes would be
// too coarse, and above 256 blocks their sums would pass 16 bits.
inline constexpr int kMostTableCodewords = 32;
inline constexpr int kMostTableBlocks = 256;
bool IsScannedByTables(const Codec& index);

struct PageLayout {
  PageLayout() = default;
  // Null codecs are parts that the page lacks. Without `value_codec`, values are the key side.
  PageLayout(int64_t heads, const Codec* key_codec, const Codec* value_codec,
             const Codec* index_codec);
  static PageLayout OfEntries(const Codec& codec);
  bool operator==(const PageLayout&) const = default;

  SideLayout keys;
  SideLayout values;
  SideLayout index;
  int64_t head_bytes = 0;
  int64_t bytes = 0;
  bool entries = false;  // If so, the rows of `keys` and `values` are whole records.
};

// Indexes anything that there is one of for each kind of page.
enum PageKindIndex : int { kUnsealed, kSealed, kPageKinds };

// An entry of a page table: which page, and whether it is sealed.
class PageRef {
 public:
  static constexpr int64_t kMaxPages = (int64_t{1} << 31) - 1;

  constexpr PageRef() = default;
  constexpr PageRef(uint32_t id, bool sealed) : bits_(sealed ? id | kSealedBit : id) {}

  constexpr bool exists() const { return bits_ != kNone; }
  constexpr bool sealed() const { return (bits_ & kSealedBit) != 0; }
  constexpr PageKindIndex kind() const { return sealed() ? kSealed : kUnsealed; }
  constexpr uint32_t id() const { return bits_ & ~kSealedBit; }
  constexpr bool operator==(const PageRef&) const = default;

 private:
  static constexpr uint32_t kSealedBit = 1U << 31;
  static constexpr uint32_t kNone = ~0U;

  uint32_t bits_ = kNone;
};

}  // namespace kvs
