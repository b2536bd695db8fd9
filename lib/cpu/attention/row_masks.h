// What masks and biases a row beyond its range of positions: padding, a mask tensor, a tree of
// drafts, and ALiBi.
#pragma once

#include <cstdint>
#include <span>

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
  Visible held;         // The mask reveals nothing outside this.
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

  // Whether Bias would give other than 0 to a token that the mask shows.
  bool Biases(const Tile& tile, int64_t row) const;
  // Whether the row is masked just as the one before it, as a query's heads usually are.
  bool RepeatsLast(int64_t row) const;
  void PrefetchAfter(const Tile& tile, int64_t row) const;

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

// What a block of rows sees of a tile.
struct SeenTokens {
  TokenBits by_any = 0;
  TokenBits by_all = ~TokenBits{0};
  bool biased = false;
};

// Finds that for the rows of one request, in time that does not grow with them where it can.
class TileViewer {
 public:
  // `masks` may be null.
  TileViewer(const Visible* visible, const RowMasks* masks, int64_t rows);

  // Writes each row's tokens too, unless they are all alike.
  SeenTokens Look(const Tile& tile, TokenBits* by_row) const;

 private:
  std::span<const Visible> visible_;
  const RowMasks* masks_;
  Visible common_{0, kInt64Max};
};

}  // namespace kvs::cpu
