// What masks and biases a row beyond its range of positions: padding, a mask tensor, a tree of
// drafts, and ALiBi.
#pragma once

#include <cstdint>

#include "backend/attention_options.h"
#include "cpu/attention/sources/tile.h"

namespace kvs::cpu {

struct Kernels;

// The tile's shown tokens in that range; all of them, for a tile with a bias.
inline TokenBits TokensWithin(const Tile& tile, Visible range) {
  if (tile.bias != nullptr) return FirstTokens(tile.count);
  const Visible seen = range.Within({tile.position, tile.position + tile.count});
  if (seen.begin >= seen.end) return 0;
  return FirstTokens(seen.size()) << (seen.begin - tile.position) & tile.shown;
}

struct RowMask {
  const uint8_t* mask;  // The row's column for position 0, or for its first draft; or null.
  Visible unpadded;
  int64_t oldest;       // The mask reveals nothing before this.
  int64_t position;     // A draft's follows its parent's.
  int64_t first_draft;  // kInt64Max without a tree.
  Visible reach;        // Of `position`; it holds the places of the drafts that the row sees.
  float slope;          // In base 2.
};

class RowMasks {
 public:
  // `tensor` is the call's mask; only its type and its last stride are read.
  RowMasks(const Kernels& kernels, const Tensor& tensor, bool reveals, bool sloped,
           const RowMask* rows)
      : kernels_(kernels),
        type_(tensor.given() ? tensor.type : Type::kBool),
        stride_(tensor.strides[3]),
        reveals_(reveals),
        biased_(sloped || type_ != Type::kBool),
        rows_(rows) {}

  bool Shows(const uint8_t* mask, int64_t column) const;

  // The tokens that the row sees, of which its positions alone would show `ruled`.
  TokenBits Seen(const Tile& tile, int64_t row, TokenBits ruled) const;

  bool biased() const { return biased_; }
  // Writes a finite base-2 logit for each of the tile's tokens.
  void Bias(const Tile& tile, int64_t row, float* bias) const;

  // Biases or hides the scores of whole tiles of positions that the rules show.
  void Apply(int64_t row, int64_t position, int64_t count, float* scores) const;

 private:
  // Token by token, for listed tokens and for drafts. `bias` may be null.
  TokenBits Walk(const Tile& tile, const RowMask& row, float* bias) const;
  TokenBits Shown(const uint8_t* mask, int count) const;

  const Kernels& kernels_;
  Type type_;
  int64_t stride_;
  bool reveals_;
  bool biased_;
  const RowMask* rows_;
};

}  // namespace kvs::cpu
