// Presents the listed tokens that lie in a caller's pool of unsealed pages as tiles.
#pragma once

#include <array>
#include <span>

#include "cpu/attention/sources/listed_tiles.h"
#include "cpu/attention/sources/tensor_tiles.h"

namespace kvs::cpu {

// It passes over tokens in sealed pages. A tile ends where the offset changes.
class ListedPoolTiles final : public TileSource {
 public:
  ListedPoolTiles(const AttentionArgs& args, const AttentionRequest& request, int64_t head,
                  std::span<const ListedToken> tokens, const GatherBuffers& buffers)
      : request_(request),
        slots_(args.page_tokens()),
        tokens_(tokens),
        tensors_(args, request, {head, 1}, nullptr, buffers) {}

  const Tile* Next() override;

 private:
  const AttentionRequest& request_;
  int64_t slots_;
  std::span<const ListedToken> tokens_;  // Those still to come.
  TensorTiles tensors_;
  std::array<float, kTileTokens> bias_{};
  std::array<uint32_t, kTileTokens> positions_{};
  Tile tile_;
};

}  // namespace kvs::cpu
