// Presents a list of a sequence's tokens as tiles, whose rows are read where they lie.
#pragma once

#include <array>
#include <span>

#include "backend/attention_args.h"
#include "cpu/attention/sources/tile.h"
#include "cpu/runtime/scratch.h"

namespace kvs::cpu {

struct ListedToken {
  uint32_t position;
  float bias;  // In base 2.
};

// The products of pages' means with the query rows, where a scan has left them.
struct MeanScores {
  const float* scores = nullptr;  // [pages, rows], and 3 spare.
  int64_t first_page = 0;
  int64_t rows = 0;
};

class ListedTiles final : public TileSource {
 public:
  // Gives the listed tokens that are in sealed pages, then the others, then any tiles of `rest`.
  // It leaves out those in a caller's pool. A tile ends where the offset changes.
  ListedTiles(const AttentionArgs& args, const AttentionRequest& request, int64_t head,
              std::span<const ListedToken> tokens, MeanScores mean_scores,
              TileSource* rest = nullptr);

  const Tile* Next() override;

 private:
  // A found token's first lines are its key, its key's scale, its value and its value's scale.
  static constexpr int64_t kFirstLines = 4;
  static constexpr int64_t kKeyScaleLine = 1;
  static constexpr int64_t kValueScaleLine = 3;

  struct Side {
    std::array<const uint8_t*, size_t{2} * kTileTokens> rows{};  // This tile's, then the next's.
    std::array<uint16_t, kTileTokens> scales;
  };

  // Finds the tokens of the tile to come, all in one kind of page, and queues their rows.
  void FindMore();
  void FindMoreOfKind();
  void QueueFound();
  void Gather();
  TileSide GatherSide(const SideLayout& layout, const DeviceCodec* codec, int64_t scale_line,
                      Side& side);

  const LayerStorage& layer_;
  PageList table_;
  const int32_t* offsets_;
  bool reads_unsealed_;
  int64_t head_;
  std::span<const ListedToken> tokens_;
  MeanScores mean_scores_;
  TileSource* rest_;
  size_t next_ = 0;
  bool sealed_ = true;
  bool passed_unsealed_ = false;
  int found_count_ = 0;
  int32_t found_offset_ = 0;
  std::array<ListedToken, kTileTokens> found_;
  std::array<const uint8_t*, kTileTokens> found_blocks_;
  std::array<const uint8_t*, kTileTokens * kFirstLines> first_lines_;
  Side keys_;
  Side values_;
  PrefetchQueue queue_;
  std::array<MeanRun, kTileTokens> means_;
  std::array<float, kTileTokens> bias_{};
  std::array<uint32_t, kTileTokens> positions_;
  Tile tile_;
};

}  // namespace kvs::cpu
