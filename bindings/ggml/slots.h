// The words that the plug-in's parts share. A cell is llama.cpp's name for one token's row of a
// cache tensor. A slot is one token's row of a kvsift page.
#pragma once

#include <bit>
#include <cstdint>

#include "kvsift/cache.h"

namespace kvs_ggml {

inline constexpr int kSlots = KVS_PAGE_TOKENS;

using Cell = int32_t;       // Counts through all the streams.
using Half = uint16_t;      // The bits of an f16.
using SlotBits = uint64_t;  // Bit s stands for slot s.

inline constexpr Half kNan = 0x7E00;

enum Side : int { kKeys, kValues, kSides };

inline SlotBits SlotBit(int slot) { return SlotBits{1} << slot; }

template <class Visit>
void ForEachBit(uint64_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(std::countr_zero(bits));
}

// A slot of a page, or none.
class Place {
 public:
  Place() = default;
  Place(int32_t page, int slot) : index_(page * kSlots + slot) {}

  bool exists() const { return index_ >= 0; }
  int32_t page() const { return static_cast<int32_t>(static_cast<uint32_t>(index_) / kSlots); }
  int slot() const { return static_cast<int>(static_cast<uint32_t>(index_) % kSlots); }

 private:
  int32_t index_ = -1;
};

struct LayerShape {
  bool operator==(const LayerShape&) const = default;
  int sides() const { return values_in_keys ? 1 : kSides; }
  int64_t Dim(Side side) const { return side == kKeys ? key_dim : value_dim; }
  // Elements in one cell. Values that are a slice of the keys take none.
  int64_t Width(Side side) const { return side < sides() ? heads * Dim(side) : 0; }

  int64_t heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  bool values_in_keys = false;
};

}  // namespace kvs_ggml
