#include "cpu/attention/schedule.h"

#include <algorithm>

#include "cpu/attention/buffers.h"
#include "cpu/attention/requests.h"
#include "cpu/attention/sources/tensor_tiles.h"
#include "cpu/runtime/executor.h"

namespace kvs::cpu {
namespace {

// A block's queries and outputs stay in the second-level cache, yet repay the unpacking of a tile.
constexpr int64_t kBlockFloats = 160 * int64_t{1024};
constexpr int64_t kMostBlockChunks = 12;
constexpr int64_t kNaiveBlockRows = 16;
// The keys among a block's own queries are not multiplied in bytes.
constexpr int64_t kMostInt8Queries = int64_t{4} * kChunkRows;

// Short items even out the threads, but each pays to rotate its queries and its output.
constexpr int64_t kItemsPerThread = 8;
constexpr int64_t kComfortableTiles = 64;
constexpr int64_t kLeastTiles = 4;
constexpr int64_t kTilesToStart = 2;

// A deterministic call cannot know its threads, so each request makes up to this many items, as
// long as they are long enough and leave few enough rows to merge.
constexpr int64_t kFixedItems = 64;
constexpr int64_t kFixedLeastTiles = 16;
constexpr int64_t kFixedPartialRows = 1024;

int64_t BlockRows(int64_t dims, int64_t group, const KernelOptions& options) {
  if (options.naive) return kNaiveBlockRows;
  const int64_t rows =
      kChunkRows * std::clamp<int64_t>(kBlockFloats / dims / kChunkRows, 1, kMostBlockChunks);
  return options.precision == Precision::kInt8 ? std::min(rows, kMostInt8Queries * group) : rows;
}

int64_t BlockRows(const PlanShape& shape) {
  return BlockRows(shape.key_dim + shape.value_dim, shape.group(), shape);
}

int64_t BlockRows(const AttentionArgs& args) {
  // Rows can share a block only if they share a list.
  if (args.positions.given())
    return std::min(args.group(), args.q_heads() / args.positions.shape[1]);
  return BlockRows(args.layer->key_dim + args.layer->value_dim, args.group(), args);
}

int64_t TilesIn(Visible range) {
  return range.size() == 0 ? 0 : CeilDiv(range.end, kTileTokens) - range.begin / kTileTokens;
}

// Loading a tile costs about as much as four rows.
int64_t Cost(const Block& block) {
  return (TilesIn(block.range) + kTilesToStart) * (block.rows.count + 4) * block.heads;
}

int64_t Ceiling(double value) { return static_cast<int64_t>(std::ceil(value - 1e-9)); }
int64_t Floor(double value) { return static_cast<int64_t>(value + 1e-9); }

// `share` is the block's part of the whole call's cost.
int64_t MostBalancedSplits(double share, int threads) {
  return threads == 1 ? 1 : std::min(Ceiling(share * threads * kItemsPerThread), kMaxSplits);
}

int64_t BalancedSplits(int64_t tiles, double share, int threads) {
  const int64_t most = std::min(MostBalancedSplits(share, threads), tiles / kLeastTiles);
  if (most <= 1) return 1;
  const double own_threads = share * threads;
  const int64_t wanted = std::min(std::max(tiles / kComfortableTiles, Ceiling(own_threads)), most);
  // Threads take items in rounds, and a last round of few items leaves most of them idle. So the
  // splits that just fill a round fewer, or this round, may be faster.
  const auto rounds = [&](int64_t splits) {
    return Ceiling(static_cast<double>(splits) / own_threads);
  };
  const auto time = [&](int64_t splits) {
    return rounds(splits) * (CeilDiv(tiles, splits) + kTilesToStart);
  };
  int64_t best = wanted;
  for (const int64_t filled : {rounds(wanted) - 1, rounds(wanted)}) {
    const int64_t splits = std::min(Floor(own_threads * static_cast<double>(filled)), most);
    // Spare items also absorb a slow core, so they are given up only for a clear gain.
    if (splits > 0 && time(splits) < std::min(time(best), time(wanted) * 15 / 16)) best = splits;
  }
  return best;
}

// `rows` are those of all the request's heads, which are in `groups` groups.
int64_t FixedSplits(int64_t tiles, int64_t groups, int64_t rows) {
  return std::max<int64_t>(
      std::min({tiles / kFixedLeastTiles, CeilDiv(kFixedItems, groups), kFixedPartialRows / rows}),
      1);
}

// Even groups of heads whose rows fit in a chunk.
int64_t SweptHeads(int64_t heads, int64_t rows) {
  const int64_t most = std::min(kMostTileHeads, kChunkRows / std::max<int64_t>(rows, 1));
  return CeilDiv(heads, CeilDiv(heads, most));
}

bool MaySweep(const PlanShape& shape) { return shape.group() <= kMostDirectRows && !shape.naive; }

bool MayShare(const PlanShape& shape) {
  return shape.max_batch > 1 && shape.group() <= kMostSharingRows && !shape.deterministic &&
         !shape.naive;
}

int64_t OwnBlocks(const PlanShape& shape) {
  const int64_t block_rows = BlockRows(shape);
  return SaturatingMul(shape.max_batch * shape.kv_heads,
                       CeilDiv(shape.max_queries * shape.group(), block_rows));
}

}  // namespace

Visible Block::SplitRange(int64_t split) const {
  const auto edge = [this](int64_t at) {
    return (range.begin / kTileTokens + TilesIn(range) * at / splits) * kTileTokens;
  };
  return range.Within({edge(split), edge(split + 1)});
}

Schedule::Schedule(const AttentionArgs& args, int threads, Tables& tables)
    : heads_(args.layer->heads), shared_(args, BlockRows(args), tables) {
  AddBlocks(args, BlockRows(args), tables);
  Split(args, threads);
  order_ = tables.Take<Block*>(size_.blocks);
  std::ranges::transform(blocks_, order_.begin(), [](Block& block) { return &block; });
  const auto costlier = [](const Block* a, const Block* b) {
    return std::pair(-Cost(*a), a) < std::pair(-Cost(*b), b);
  };
  if (!std::is_sorted(order_.begin(), order_.end(), costlier))
    std::sort(order_.begin(), order_.end(), costlier);
  for (Block* block : order_) {
    block->first_item = items_;
    block->first_partial_row = size_.partial_rows;
    items_ += block->splits;
    if (block->parts != 1) size_.partial_rows += block->splits * block->StateRows();
    size_.most_rows = std::max(size_.most_rows, block->StateRows());
    size_.most_tokens = std::max(size_.most_tokens, block->range.size());
  }
}

int64_t Schedule::HeadsPerBlock(const AttentionArgs& args, int64_t request) const {
  const bool member = !shared_.memberships.empty() && shared_.memberships[request].levels > 0;
  if (member || !ShouldSweepHeads(args, args.requests[request])) return 1;
  return SweptHeads(heads_, args.requests[request].queries.count * args.group());
}

void Schedule::AddBlocks(const AttentionArgs& args, int64_t block_rows, Tables& tables) {
  const int64_t group = args.group();
  size_.blocks = std::ssize(shared_.spans) * heads_;
  for (int64_t index = 0; index < std::ssize(args.requests); ++index) {
    size_.blocks += CeilDiv(args.requests[index].queries.count * group, block_rows) *
                    CeilDiv(heads_, HeadsPerBlock(args, index));
  }
  blocks_ = tables.Take<Block>(size_.blocks);
  first_blocks_ = tables.Take<int64_t>(std::ssize(shared_.memberships));

  auto next = blocks_.begin();
  for (int64_t index = 0; index < std::ssize(shared_.spans); ++index) {
    const SharedSpan& span = shared_.spans[index];
    for (int64_t head = 0; head < heads_; ++head)
      *next++ = {span.members[0], head, {0, span.rows}, span.range, index};
  }
  for (int64_t index = 0; index < std::ssize(args.requests); ++index) {
    const AttentionRequest& request = args.requests[index];
    const int64_t rows = request.queries.count * group;
    Visible own = Unpadded(args, request);
    if (!shared_.memberships.empty()) {
      first_blocks_[index] = next - blocks_.begin();
      own.begin = shared_.memberships[index].tokens;
    }
    const int64_t together = HeadsPerBlock(args, index);
    for (int64_t head = 0; head < heads_; head += together) {
      for (int64_t first = 0; first < rows; first += block_rows) {
        const int64_t count = std::min(block_rows, rows - first);
        const Visible range =
            args.positions.given()
                ? Visible{0, args.positions.width()}
                : request.Reach(args.mask, first / group, (first + count - 1) / group).Within(own);
        *next++ = {index,
                   head,
                   {first, count},
                   range,
                   Block::kUnshared,
                   std::min(together, heads_ - head)};
      }
    }
  }
}

void Schedule::Split(const AttentionArgs& args, int threads) {
  double total_cost = 0;
  for (const Block& block : blocks_) total_cost += static_cast<double>(Cost(block));
  nanoseconds_ = static_cast<int64_t>(
      std::min(total_cost * (args.layer->key_dim + args.layer->value_dim), 1e18));
  // A plan's workers may be a host's, which are awake however small the call is.
  if (args.plan == nullptr) threads = WorkersWorthWaking(nanoseconds_, threads);
  // The blocks of spans come first, so their splits are known before their members need them.
  for (Block& block : blocks_) {
    const int64_t tiles = TilesIn(block.range);
    if (args.naive) {
      block.splits = 1;
    } else if (args.splits > 0) {
      block.splits = std::clamp<int64_t>(tiles, 1, args.splits);
    } else if (args.deterministic) {
      block.splits = FixedSplits(tiles, CeilDiv(heads_, block.heads),
                                 args.requests[block.request].queries.count * args.q_heads());
    } else {
      block.splits = std::clamp<int64_t>(
          tiles, 1,
          BalancedSplits(tiles * block.heads, static_cast<double>(Cost(block)) / total_cost,
                         threads));
    }
    if (block.span != Block::kUnshared) continue;
    block.parts = block.splits;
    if (shared_.memberships.empty()) continue;
    const Membership& membership = shared_.memberships[block.request];
    for (const Membership::SpanRows& place : std::span(membership.spans).first(membership.levels))
      block.parts += SpanBlock(place.span, block.head).splits;
  }
}

const Block& Schedule::BlockOf(int64_t item) const {
  return **(std::ranges::upper_bound(order_, item, {}, &Block::first_item) - 1);
}

ScheduleSize Schedule::Largest(const PlanShape& shape, int threads) {
  const int64_t request_rows = shape.max_queries * shape.group();
  const int64_t sharing_rows = MayShare(shape) ? std::min(request_rows, kMostSharingRows) : 0;
  const int64_t heads = shape.max_batch * shape.kv_heads;
  ScheduleSize size{.blocks = OwnBlocks(shape),
                    .most_rows = std::min(std::max(request_rows, sharing_rows * shape.max_batch),
                                          BlockRows(shape)),
                    .most_tokens = shape.max_keys};
  if (shape.max_listed > 0) {
    // A block has the rows that share a list: from one head to a group.
    size.blocks = SaturatingMul(shape.max_batch * shape.max_queries, shape.q_heads);
    size.most_rows = std::max(size.most_rows, shape.group());
    size.most_tokens = std::max(size.most_tokens, shape.max_listed);
  }
  if (MaySweep(shape)) {
    const int64_t swept_rows = std::min(request_rows, kMostDirectRows) * shape.kv_heads;
    size.most_rows = std::max(size.most_rows, std::min<int64_t>(swept_rows, kChunkRows));
  }
  if (MayShare(shape)) size.blocks = SaturatingAdd(size.blocks, SharedPrefixes::MostSpans(heads));
  const int64_t seated_rows = heads * sharing_rows * (kMostPrefixLevels + 1);
  if (shape.naive) return size;
  if (shape.splits > 0) {
    const int64_t own_rows = shape.splits > 1 ? SaturatingMul(heads, request_rows) : 0;
    size.partial_rows = SaturatingMul(SaturatingAdd(own_rows, seated_rows), shape.splits);
  } else if (shape.deterministic) {
    size.partial_rows = shape.max_batch * kFixedPartialRows;
  } else {
    // A block that is split at all gets less than twice its share of the items.
    const int64_t split_items = threads > 1 ? 2 * kItemsPerThread * threads : 0;
    size.partial_rows = seated_rows + split_items * size.most_rows;
  }
  return size;
}

int64_t Schedule::MostTableBytes(const PlanShape& shape, int threads) {
  const int64_t blocks = Largest(shape, threads).blocks;
  return SaturatingAdd(
      SaturatingAdd(Tables::BytesFor<Block>(blocks), Tables::BytesFor<Block*>(blocks)),
      Tables::BytesFor<int64_t>(shape.max_batch) + SharedPrefixes::MostTableBytes(shape.max_batch));
}

int64_t Schedule::Splits(const PlanShape& shape, int threads) {
  const int64_t tiles = CeilDiv(shape.KeysRead(), kTileTokens);
  if (shape.naive) return 1;
  if (shape.splits > 0) return shape.splits;
  if (shape.deterministic)
    return FixedSplits(tiles, shape.kv_heads, shape.max_queries * shape.q_heads);
  return BalancedSplits(tiles, 1 / static_cast<double>(OwnBlocks(shape)), threads);
}

int64_t Schedule::MostSplits(const PlanShape& shape, int threads) {
  if (shape.naive || shape.splits > 0) return Splits(shape, threads);
  // One long sequence can be nearly all of a batch's work.
  constexpr int64_t kTiles = (int64_t{1} << 31) / kTileTokens;
  const int64_t together = MaySweep(shape) ? SweptHeads(shape.kv_heads, shape.group()) : 1;
  if (shape.deterministic)
    return FixedSplits(kTiles, CeilDiv(shape.kv_heads, together), shape.q_heads);
  const double share = static_cast<double>(together) / static_cast<double>(shape.kv_heads);
  return MostBalancedSplits(share, threads);
}

}  // namespace kvs::cpu
