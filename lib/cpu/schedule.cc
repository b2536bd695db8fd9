#include "cpu/schedule.h"

#include <algorithm>

#include "cpu/buffers.h"

namespace kvs::cpu {
namespace {

// A block's queries and outputs stay in the second-level cache, yet repay the unpacking of a tile.
constexpr int64_t kBlockFloats = 160 * int64_t{1024};
constexpr int64_t kMostBlockChunks = 12;

// Short items even out the threads, but each pays to rotate its queries and its output.
constexpr int64_t kItemsPerThread = 8;
constexpr int64_t kComfortableTiles = 64;
constexpr int64_t kLeastTiles = 4;

int64_t Tiles(const Block& block) {
  return CeilDiv(block.end, kTileTokens) - block.begin / kTileTokens;
}

// Loading a tile costs about as much as four rows, and starting about as much as two tiles.
int64_t Cost(const Block& block) { return (Tiles(block) + 2) * (block.rows + 4); }

int64_t ChooseSplits(const Block& block, int64_t total_cost, int threads) {
  if (threads == 1) return 1;
  const int64_t share = Cost(block) * threads;
  const int64_t to_balance =
      std::min(CeilDiv(share * kItemsPerThread, total_cost), Tiles(block) / kComfortableTiles);
  const int64_t to_occupy = std::min(CeilDiv(share, total_cost), Tiles(block) / kLeastTiles);
  return std::max({to_balance, to_occupy, int64_t{1}});
}

}  // namespace

int64_t Block::SplitBegin(int64_t split) const {
  return std::clamp((begin / kTileTokens + Tiles(*this) * split / splits) * kTileTokens, begin,
                    end);
}

Schedule::Schedule(const AttentionArgs& args, int threads) {
  const LayerStorage& layer = *args.layer;
  const int64_t group = args.queries.shape[1] / layer.heads;
  const int64_t width = layer.key_dim + layer.value_dim;
  const bool listed = args.positions.given();
  // Rows can share a block only if they share a list.
  const int64_t block_rows =
      listed ? std::min(group, args.queries.shape[1] / args.positions.shape[1])
             : std::clamp<int64_t>(kBlockFloats / width / kChunkRows, 1, kMostBlockChunks) *
                   kChunkRows;
  int64_t total_cost = 0;
  for (int64_t index = 0; index < std::ssize(args.requests); ++index) {
    const AttentionRequest& request = args.requests[index];
    const int64_t rows = request.queries.count * group;
    for (int64_t head = 0; head < layer.heads; ++head) {
      for (int64_t first = 0; first < rows; first += block_rows) {
        const int64_t count = std::min(block_rows, rows - first);
        const int64_t begin = args.mask.Begin(request.QueryPosition(first / group));
        const int64_t end =
            args.mask.End(request.QueryPosition((first + count - 1) / group), request.tokens());
        blocks.push_back(
            {index, head, first, count, listed ? 0 : begin, listed ? args.positions.width() : end});
        total_cost += Cost(blocks.back());
        most_rows = std::max(most_rows, count);
      }
    }
  }
  const auto costlier = [](const Block& a, const Block& b) { return Cost(a) > Cost(b); };
  if (!std::is_sorted(blocks.begin(), blocks.end(), costlier))
    std::stable_sort(blocks.begin(), blocks.end(), costlier);
  for (Block& block : blocks) {
    block.splits = args.splits > 0 ? std::clamp<int64_t>(Tiles(block), 1, args.splits)
                                   : ChooseSplits(block, total_cost, threads);
    block.first_item = items;
    block.first_partial_row = partial_rows;
    items += block.splits;
    if (block.splits > 1) partial_rows += block.splits * block.rows;
  }
  nanoseconds = total_cost * width;
}

const Block& Schedule::BlockOf(int64_t item) const {
  return *(std::ranges::upper_bound(blocks, item, {}, &Block::first_item) - 1);
}

}  // namespace kvs::cpu
