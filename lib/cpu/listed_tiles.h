// Gathers a list of a sequence's tokens into tiles.
#pragma once

#include <array>
#include <span>

#include "backend/arguments.h"
#include "cpu/scratch.h"
#include "cpu/tile.h"

namespace kvs::cpu {

struct ListedToken {
  int32_t position;
  float bias;  // In base 2.
};

class ListedTiles final : public TileSource {
 public:
  // Room for a copy of one head block.
  static uint8_t* TakeBlock(Arena& arena, const LayerStorage& layer);

  // Gives the listed tokens that are in sealed pages, then the others, then any tiles of `rest`.
  ListedTiles(const LayerStorage& layer, const PageRef* table, int64_t head,
              std::span<const ListedToken> tokens, uint8_t* block, TileSource* rest = nullptr)
      : layer_(layer), table_(table), head_(head), tokens_(tokens), block_(block), rest_(rest) {}

  const Tile* Next() override;

 private:
  void PrefetchToken(size_t index) const;
  // Fills the tile from pages of one kind, and returns whether it found any.
  bool Gather(const PageKind& kind, bool sealed);

  const LayerStorage& layer_;
  const PageRef* table_;
  int64_t head_;
  std::span<const ListedToken> tokens_;
  uint8_t* block_;
  TileSource* rest_;
  size_t next_ = 0;
  bool want_sealed_ = true;
  bool passed_unsealed_ = false;
  std::array<MeanRun, kTileTokens> means_{};
  std::array<float, kTileTokens> bias_{};
  Tile tile_;
};

}  // namespace kvs::cpu
