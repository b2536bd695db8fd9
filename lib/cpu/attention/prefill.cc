#include "cpu/attention/prefill.h"

#include <algorithm>
#include <bit>

#include "cpu/attention/query_rows.h"
#include "cpu/attention/sources/request_tiles.h"
#include "cpu/pages/channel_meter.h"

namespace kvs::cpu {
namespace {

// Fewer rows would not repay the packing, nor the empty lanes of their last group.
constexpr int64_t kLeastPrefillRows = 96;
// Words are multiplied nearly as fast as bytes, so packing them takes longer to repay.
constexpr int64_t kLeastRowsOverWords = 240;
// Tiles that do not fit in this are packed again by each block.
constexpr int64_t kMostSharedBytes = int64_t{48} << 20;
// A sequence's first tile, and tokens this near a query, hold much of the weight. Rounding them
// would cost several times as much accuracy as rounding all the rest.
constexpr int64_t kNearTokens = 32;
constexpr int64_t kTokensToLevel = int64_t{2} * kTileTokens;

bool BothInBytes(Encoding keys, Encoding values) {
  return ArithmeticOf(keys) == Arithmetic::kInt8 && ArithmeticOf(values) == Arithmetic::kInt8;
}

bool PrefillsInBytes(const PlanShape& shape, int64_t rows) {
  return rows >= kLeastPrefillRows && !shape.naive &&
         (shape.precision == Precision::kInt8 ||
          BothInBytes(shape.keys.encoding, shape.values.encoding));
}

// Which of a block's tiles are multiplied in bytes.
class PrefillRule {
 public:
  PrefillRule(const AttentionArgs& args, const Block& block)
      : rounds_(args.precision == Precision::kInt8),
        rounds_words_(block.rows.count >= kLeastRowsOverWords) {
    const AttentionRequest& request = args.requests[block.request];
    const int64_t last_row = block.rows.first + block.rows.count - 1;
    first_key_ = Unpadded(args, request).begin;
    near_ = {request.QueryPosition(block.rows.first / args.group()) - kNearTokens,
             request.QueryPosition(last_row / args.group()) + 1 + kNearTokens};
  }

  bool Takes(const Tile& tile) const {
    if (tile.values_share_means) return false;
    if (BothInBytes(tile.keys.encoding, tile.values.encoding)) return true;
    if (!rounds_words_ && (ArithmeticOf(tile.keys.encoding) == Arithmetic::kInt16 ||
                           ArithmeticOf(tile.values.encoding) == Arithmetic::kInt16)) {
      return false;
    }
    return rounds_ && tile.position > first_key_ &&
           near_.Within({tile.position, tile.position + tile.count}).size() == 0;
  }

 private:
  bool rounds_;
  bool rounds_words_;
  int64_t first_key_;
  Visible near_;
};

// The tiles of a block that the rule takes, or those that it leaves.
class RuledTiles final : public TileSource {
 public:
  // The prefill kernel has no prefetch queue to step through, so its source is told of no rows.
  RuledTiles(const AttentionArgs& args, const Block& block, Visible range,
             const GatherBuffers& gather, bool taken)
      : rule_(args, block),
        taken_(taken),
        all_(args, args.requests[block.request], block.head, range, taken ? 0 : block.rows.count,
             gather) {}

  const Tile* Next() override {
    const Tile* tile = all_.Next();
    while (tile != nullptr && rule_.Takes(*tile) != taken_) tile = all_.Next();
    return tile;
  }

 private:
  PrefillRule rule_;
  bool taken_;
  RequestTiles all_;
};

float ScaleOf(const TileSide& side, int64_t token) {
  if (side.scales != nullptr) return LoadFloat(Type::kBf16, side.scales + token * kScaleBytes);
  return side.float_scales != nullptr ? side.float_scales[token] : 1;
}

// Fits divisors, as sealing does, to the first finite keys in floats that any of the rows sees.
void FitPackingDivisors(const Kernels& kernels, TileSource& source, const AttendBuffers& buffers,
                        ChannelMeter meter, float* divisors) {
  const int dim = buffers.queries.dim;
  const TileViewer viewer(buffers.visible, buffers.masks, buffers.queries.rows);
  meter.Reset();
  int64_t tokens = 0;
  for (const Tile* tile = source.Next(); tile != nullptr && tokens < kTokensToLevel;
       tile = source.Next()) {
    const TileSide& keys = tile->keys;
    if (keys.rotated()) continue;
    int count = 0;
    for (TokenBits left = viewer.Look(*tile, buffers.seen).by_any; left != 0; left &= left - 1) {
      const int token = std::countr_zero(left);
      kernels.widen(Format{keys.encoding}.type(), keys.Row(token), dim, meter.key());
      const double scale = ScaleOf(keys, token);
      if (!std::isfinite(scale) ||
          !kernels.within(Type::kF32, reinterpret_cast<uint8_t*>(meter.key()), dim, kF32Max)) {
        continue;
      }
      meter.AddKey(scale);
      ++count;
    }
    meter.EndPage(count);
    tokens += count;
  }
  if (tokens == 0) return;
  const ChannelSpreads channels = meter.Spreads();
  for (int i = 0; i < dim; ++i) divisors[i] = channels.Divisor(i, i);
}

int64_t PrefillWorkerBytes(int64_t rows, int64_t key_dim, int64_t value_dim) {
  return BytesFor<PrefillBuffers>(rows, key_dim, value_dim) +
         BytesFor<ChannelMeter>(static_cast<int>(key_dim));
}

int64_t SharedTileBytes(int64_t tiles, int64_t tile_bytes) {
  return tiles * tile_bytes + RoundUp(tiles * int64_t{sizeof(uint64_t)}, kCacheLine);
}

}  // namespace

bool MayPrefillInBytes(const PlanShape& shape) {
  return PrefillsInBytes(shape, Schedule::Largest(shape, 1).most_rows) &&
         shape.max_queries * shape.group() >= kLeastPrefillRows;
}

BytePrefill::BytePrefill(const AttentionArgs& args, const ScheduleSize& size)
    : args_(args), block_rows_(size.most_rows), enabled_(false) {
  if (block_rows_ < kLeastPrefillRows || args.positions.given()) return;
  PlanShape shape = ShapeOfLayer(*args.layer);
  static_cast<KernelOptions&>(shape) = args;
  enabled_ = std::ranges::any_of(args.requests, [&](const AttentionRequest& request) {
    return PrefillsInBytes(shape, request.queries.count * args.group());
  });
  if (!enabled_ || args.precision != Precision::kInt8) return;
  tile_bytes_ = BytesFor<PackedTile>(shape.key_dim, shape.value_dim);
  for (const AttentionRequest& request : args.requests)
    shared_tiles_ += SharedRange(request, shared_tiles_).count * shape.kv_heads;
}

int64_t BytePrefill::MostBytes(const PlanShape& shape, const ScheduleSize& size, int64_t workers) {
  if (!MayPrefillInBytes(shape)) return 0;
  const int64_t own = workers * PrefillWorkerBytes(size.most_rows, shape.key_dim, shape.value_dim);
  if (shape.precision != Precision::kInt8) return own;
  const int64_t tile_bytes = BytesFor<PackedTile>(shape.key_dim, shape.value_dim);
  const int64_t tiles =
      SaturatingMul(shape.max_batch * shape.kv_heads, shape.max_keys / kTileTokens);
  return own + SharedTileBytes(std::min(tiles, kMostSharedBytes / tile_bytes), tile_bytes);
}

int64_t BytePrefill::shared_bytes() const { return SharedTileBytes(shared_tiles_, tile_bytes_); }

int64_t BytePrefill::worker_bytes() const {
  if (!enabled_) return 0;
  return PrefillWorkerBytes(block_rows_, args_.layer->key_dim, args_.layer->value_dim);
}

void BytePrefill::Bind(uint8_t* memory) {
  Arena arena(memory);
  states_ = arena.Take<uint64_t>(shared_tiles_);
  tiles_ = arena.Take<uint8_t>(shared_tiles_ * tile_bytes_);
  std::fill_n(states_, shared_tiles_, SharedTiles::kEmpty);
}

// Sealed pages are left out, since they are quick to unpack. Where there is not room for all the
// others, the first are kept, which a causal prompt reads most often.
RowRange BytePrefill::SharedRange(const AttentionRequest& request, int64_t taken) const {
  if (request.queries.count * args_.group() <= block_rows_) return {};
  Visible range = request.Reach(args_.mask);
  if (args_.layer->sealed().keys != nullptr)
    range = range.Within({request.paged_tokens, kInt64Max});
  const int64_t first = CeilDiv(range.begin, kTileTokens);
  const int64_t room = (kMostSharedBytes / tile_bytes_ - taken) / args_.layer->heads;
  return {first, std::clamp<int64_t>(range.end / kTileTokens - first, 0, room)};
}

SharedTiles BytePrefill::SharedTilesOf(const Block& block) const {
  if (shared_tiles_ == 0) return {};
  int64_t first = 0;
  for (const AttentionRequest& earlier : args_.requests.first(block.request))
    first += SharedRange(earlier, first).count * args_.layer->heads;
  const RowRange range = SharedRange(args_.requests[block.request], first);
  first += block.head * range.count;
  return {range, states_ + first, tiles_ + first * tile_bytes_};
}

bool BytePrefill::Takes(const Block& block) const {
  return enabled_ && block.rows.count >= kLeastPrefillRows && block.span == Block::kUnshared;
}

void BytePrefill::Attend(const Kernels& kernels, const Block& block, Visible range,
                         const AttendBuffers& buffers, const GatherBuffers& gather,
                         Arena scratch) const {
  const int64_t key_dim = buffers.queries.dim;
  PrefillBuffers prefill(scratch, block.rows.count, key_dim, buffers.value_dim);
  prefill.shared = SharedTilesOf(block);
  AttendBuffers own = buffers;
  const std::optional<RowMasks> masks = MasksOf(kernels, args_, buffers.row_masks);
  if (masks) own.masks = &*masks;
  own.rope = &args_.rope;

  std::fill_n(prefill.divisors, key_dim, 1.0F);
  if (args_.precision == Precision::kInt8) {
    // Over the block's whole range, so that all its splits agree.
    RuledTiles first(args_, block, block.range, gather, true);
    FitPackingDivisors(kernels, first, own, ChannelMeter(scratch, static_cast<int>(key_dim)),
                       prefill.divisors);
  }
  RuledTiles taken(args_, block, range, gather, true);
  kernels.attend_in_bytes(taken, args_.logits, own, prefill);

  RuledTiles rest(args_, block, range, gather, false);
  own.resumes = true;
  AttendPrepared(kernels, args_, rest, own);
}

}  // namespace kvs::cpu
