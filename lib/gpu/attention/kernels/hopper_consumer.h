// FlashAttention-3's consumers. A warpgroup attends 64 rows, of which a thread has a quarter of
// two.
//
// It takes the softmax of one tile while the tensor cores multiply the previous tile's values. The
// two warpgroups also alternate their products (ping-pong), so one's softmax overlaps the other's.
#pragma once

#include "gpu/attention/kernels/hopper_tiles.h"
#include "gpu/primitives/collectives.h"
#include "gpu/primitives/parked_sums.h"

namespace kvs::gpu {

template <Type kType, int kDim>
class HopperConsumer {
 public:
  // `groups` of them have rows.
  KVS_DEVICE HopperConsumer(const AttentionCall& call, int group, int groups)
      : call_(call), memory_(*Shared<HopperMemory>()), group_(group), groups_(groups) {}

  KVS_DEVICE void Run() {
    StartQueries();
    KVS_UNROLL
    for (int half = 0; half < 2; ++half) OpenRow(half);
    AwaitCopies<0>();
    FenceAsyncProxy();
    SyncNamed(kQueriesBarrier + group_, kWarpgroup);
    if (const int count = KeyTiles<kTokens>(memory_.job).count(); count > 0) Attend(count);
    Finish();
  }

 private:
  static constexpr HopperShape kShape{kType, kDim};
  static constexpr int kTokens = kShape.tokens();
  static constexpr int kSumColumns = std::min(kDim, 128);  // In one instruction.
  static constexpr int kStagedPitch = kDim + 8;            // In floats.
  // Weights are raised by this power of 2, so that fewer of them are subnormal in f16.
  static constexpr float kHeadroom = kType == Type::kF16 ? 14 : 0;
  static constexpr float kLargestFusedLogit = 0x1p20F;
  // The first two are one for each group.
  enum Barrier : int { kQueriesBarrier = 1, kTurnBarrier = 3, kFinishBarrier = 5 };

  struct Row {
    int low;  // The positions that it sees.
    int high;
    float base = -kF32Max;  // A weight is 2^(logit - base).
    float sum = 0;          // Of this thread's weights.
    float rescale = 0;      // Of the sums so far, as the base rises.
  };

  static KVS_DEVICE int GroupThread() { return ThreadIndex() % kWarpgroup; }
  KVS_DEVICE int FirstRowOfWarp() const {
    return group_ * kGroupRows + GroupThread() / kLanes * 16;
  }
  KVS_DEVICE int RowIndex(int half) const { return FirstRowOfWarp() + LaneIndex() / 4 + 8 * half; }
  // Of element i of an accumulator, less that of the thread's element 0.
  static constexpr int ColumnOf(int i) { return 8 * (i / 4) + i % 2; }
  static constexpr int HalfOf(int i) { return i / 2 % 2; }

  // Rows are gathered by hand: a block mixes a group's heads, so no TMA box describes them.
  KVS_DEVICE void StartQueries() const {
    const Job& job = memory_.job;
    KVS_NO_UNROLL
    for (int row = FirstRowOfWarp() + LaneIndex() / 8; row < FirstRowOfWarp() + 16; row += 4) {
      const bool exists = row < job.rows.count;
      const uint8_t* query = QueryOfRow(call_, job, exists ? row : 0);
      const int chunk = LaneIndex() % 8;
      KVS_UNROLL
      for (int first = 0; first < kDim; first += HopperShape::kSlabChannels) {
        const int channel = first + 8 * chunk;
        const bool valid = exists && channel < call_.key_dim;
        CopyChunkAsync(HopperTiles() + (2 * first * HopperShape::kRows + row * kSlabRowBytes +
                                        16 * (chunk ^ row % 8)),
                       query + (valid ? 2 * channel : 0), valid);
      }
    }
    CommitCopies();
  }

  // Rows past the block's last see every key, which keeps them on the unmasked path.
  KVS_DEVICE void OpenRow(int half) {
    const Job& job = memory_.job;
    const RowTerms terms = TermsOfRow(call_, call_.passes[0], job, RowIndex(half));
    rows_[half].low = terms.low;
    rows_[half].high = RowIndex(half) < job.rows.count ? terms.high : kLastPosition;
  }

  KVS_DEVICE void Attend(int count) {
    ParkedSums<2, kDim / 4> parked;
    if (group_ == 1) PassTurn();
    AwaitTile(kKeySide, 0);
    StartScores(0);
    AwaitProducts<0>();
    Release(kKeySide, 0);
    OnlineSoftmax(0);
    PackWeights();
    if (count > 1) AwaitTile(kKeySide, 1);
    KVS_NO_UNROLL
    for (int tile = 1; tile < count; ++tile) {
      AwaitTurn();
      StartScores(tile);
      AwaitTile(kValueSide, tile - 1);
      StartSums(tile - 1);
      PassTurn();
      AwaitProducts<1>();
      Release(kKeySide, tile);
      OnlineSoftmax(tile);
      // These also keep the assembler from moving the next wait ahead of the exponentials.
      PinAll(scores_);
      if (tile + 1 < count) AwaitTile(kKeySide, tile + 1);
      AwaitProducts<0>();
      Release(kValueSide, tile - 1);
      PinAll(sums_);
      KVS_UNROLL
      for (int i = 0; i < kDim / 2; ++i) sums_[i] *= rows_[HalfOf(i)].rescale;
      PackWeights();
      Park({static_cast<uint32_t>(tile), kTokensToPark / kTokens, false}, parked);
    }
    if (group_ == 0) AwaitTurn();
    AwaitTile(kValueSide, count - 1);
    StartSums(count - 1);
    AwaitProducts<0>();
    PinAll(sums_);
    Park({static_cast<uint32_t>(count), kTokensToPark / kTokens, true}, parked);
  }

  // No product may be in flight.
  KVS_DEVICE void Park(Parking when, ParkedSums<2, kDim / 4>& parked) {
    if (!when.due) return;
    KVS_UNROLL
    for (int half = 0; half < 2; ++half) {
      parked.Settle(when, half, rows_[half].base, 1, rows_[half].sum, [&](auto visit) {
        KVS_UNROLL
        for (int i = 0; i < kDim / 4; ++i) visit(sums_[i / 2 * 4 + 2 * half + i % 2], i);
      });
    }
  }

  KVS_DEVICE void AwaitTurn() const {
    if (groups_ == 2) SyncNamed(kTurnBarrier + group_, 2 * kWarpgroup);
  }
  KVS_DEVICE void PassTurn() const {
    if (groups_ == 2) ArriveNamed(kTurnBarrier + (group_ ^ 1), 2 * kWarpgroup);
  }

  KVS_DEVICE void AwaitTile(int side, int tile) const {
    AwaitPhase(&memory_.pipelines[side].full[HopperPipeline::Stage(tile)],
               HopperPipeline::Parity(tile));
  }
  KVS_DEVICE void Release(int side, int tile) const {
    if (LaneIndex() == 0) Arrive(&memory_.pipelines[side].empty[HopperPipeline::Stage(tile)]);
  }

  template <class T, int kCount>
  static KVS_DEVICE void PinAll(T (&registers)[kCount]) {
    KVS_UNROLL
    for (int i = 0; i < kCount; ++i) Pin(registers[i]);
  }

  // Of the operand that starts `offset` bytes into the tiles. Only an N-major one crosses slabs.
  static KVS_DEVICE uint64_t Descriptor(int offset) {
    constexpr uint64_t kSwizzle128 = 1;
    constexpr uint64_t kHigh = kSwizzle128 << 62 | uint64_t{kSwizzleBytes / 16} << 32;
    constexpr uint32_t kNextSlab = kTokens * kSlabRowBytes / 16 << 16;
    return kHigh | (kNextSlab + (SharedAddress(HopperTiles()) % (1 << 18) + offset) / 16);
  }

  KVS_DEVICE void StartScores(int tile) {
    const uint64_t queries = Descriptor(group_ * kGroupRows * kSlabRowBytes);
    const uint64_t keys = Descriptor(StageOffset(kShape, kKeySide, HopperPipeline::Stage(tile)));
    PinAll(scores_);
    FenceProducts();
    KVS_UNROLL
    for (int channel = 0; channel < kDim; channel += 16) {
      const int within = channel % HopperShape::kSlabChannels;
      const auto step = [&](int rows) { return 2 * ((channel - within) * rows + within) / 16; };
      StartSharedProduct<kType, kTokens>(scores_, queries + step(HopperShape::kRows),
                                         keys + step(kTokens), channel > 0);
    }
    CommitProducts();
  }

  KVS_DEVICE void StartSums(int tile) {
    const uint64_t values =
        Descriptor(StageOffset(kShape, kValueSide, HopperPipeline::Stage(tile)));
    PinAll(sums_);
    PinAll(weights_);
    FenceProducts();
    KVS_UNROLL
    for (int token = 0; token < kTokens; token += 16) {
      KVS_UNROLL
      for (int channel = 0; channel < kDim; channel += kSumColumns) {
        StartRegisterProduct<kType, kSumColumns>(
            sums_ + channel / 2, weights_ + token / 4,
            values + (2 * channel * kTokens + token * kSlabRowBytes) / 16);
      }
    }
    CommitProducts();
  }

  KVS_DEVICE void Hide(const KeyTile& tile, int half) {
    const int begin = std::max(rows_[half].low - tile.first, tile.begin);
    const int end = std::min(rows_[half].high - tile.first, tile.end);
    if (begin == 0 && end == kTokens) return;
    const unsigned count = end > begin ? end - begin : 0;
    const unsigned first = 2U * (LaneIndex() % 4) - begin;
    KVS_UNROLL
    for (int i = 0; i < kTokens / 2; ++i) {
      if (HalfOf(i) == half && first + ColumnOf(i) >= count) scores_[i] = -kInfinity;
    }
  }

  // Turns the scores into weights. Maxima and sums run in four chains, to hide their latency.
  KVS_DEVICE void OnlineSoftmax(int tile) {
    PinAll(scores_);
    const KeyTile keys = KeyTiles<kTokens>(memory_.job)[tile];
    KVS_UNROLL
    for (int half = 0; half < 2; ++half) Hide(keys, half);
    float chains[4] = {scores_[0], scores_[1], scores_[2], scores_[3]};
    KVS_UNROLL
    for (int i = 4; i < kTokens / 2; ++i) chains[i % 4] = fmaxf(chains[i % 4], scores_[i]);
    float factor = call_.options.logits.scale;
    KVS_UNROLL
    for (int half = 0; half < 2; ++half) {
      Row& row = rows_[half];
      const float own = fmaxf(chains[half << 1], chains[half << 1 | 1]);
      const float largest = WarpReduce<4>(own, Larger()) * factor;
      // Subtracting the headroom from a huge logit would round, so it is then left out.
      const float base =
          fmaxf(row.base, fabsf(largest) < kLargestFusedLogit ? largest - kHeadroom : largest);
      row.rescale = FastExp2(row.base - base);
      row.base = base;
    }
    if (fmaxf(fabsf(rows_[0].base), fabsf(rows_[1].base)) > kLargestFusedLogit) {
      // Unless the logits are rounded as the largest was, a weight could overflow.
      KVS_UNROLL
      for (int i = 0; i < kTokens / 2; ++i) scores_[i] *= factor;
      factor = 1;
    }
    KVS_UNROLL
    for (int i = 0; i < kTokens / 2; ++i) {
      scores_[i] = FastExp2(fmaf(scores_[i], factor, -rows_[HalfOf(i)].base));
      chains[i % 4] = i < 4 ? scores_[i] : chains[i % 4] + scores_[i];
    }
    KVS_UNROLL
    for (int half = 0; half < 2; ++half) {
      Row& row = rows_[half];
      row.sum = fmaf(row.sum, row.rescale, chains[half << 1] + chains[half << 1 | 1]);
    }
  }

  // Rounds weights to 16 bits in place: an accumulator has the layout of an A operand.
  KVS_DEVICE void PackWeights() {
    KVS_UNROLL
    for (int i = 0; i < kTokens / 2; i += 2) {
      weights_[i / 2] = kType == Type::kF16 ? PackF16(scores_[i], scores_[i + 1])
                                            : PackBf16(scores_[i], scores_[i + 1]);
    }
  }

  // The sums pass through the tiles' memory, to be written 16 bytes at a time.
  KVS_DEVICE void Finish() {
    static_assert(4 * HopperShape::kRows * kStagedPitch <= StageOffset(kShape, 2, 0));
    struct alignas(8) Pair {
      float low;
      float high;
    };
    const Job& job = memory_.job;
    auto* staged = reinterpret_cast<float*>(HopperTiles());
    SyncNamed(kFinishBarrier, groups_ * kWarpgroup);
    KVS_UNROLL
    for (int i = 0; i < kDim / 2; i += 2) {
      Write(Pair{sums_[i], sums_[i + 1]},
            staged + (RowIndex(HalfOf(i)) * kStagedPitch + 2 * (LaneIndex() % 4) + ColumnOf(i)));
    }
    const RowTotal upper{rows_[0].base, WarpReduce<4>(rows_[0].sum, Plus()), 0};
    const RowTotal lower{rows_[1].base, WarpReduce<4>(rows_[1].sum, Plus()), 0};
    if (const int half = LaneIndex() % 4; half < 2 && RowIndex(half) < job.rows.count) {
      const RowTotal total{half == 0 ? upper.max : lower.max, half == 0 ? upper.sum : lower.sum, 0};
      memory_.targets[RowIndex(half)] = CloseRow(call_, job, RowIndex(half), total);
    }
    SyncWarp();

    for (int item = LaneIndex(); item < 16 * kDim / 8; item += kLanes) {
      const int row = FirstRowOfWarp() + item / (kDim / 8);
      const int channel = 8 * (item % (kDim / 8));
      if (row >= job.rows.count || channel >= call_.value_dim) continue;
      WriteToTarget(call_.results, memory_.targets[row],
                    Read<Octet>(staged + (row * kStagedPitch + channel)), channel);
    }
  }

  const AttentionCall& call_;
  HopperMemory& memory_;
  int group_;
  int groups_;
  Row rows_[2];
  float sums_[kDim / 2] = {};
  float scores_[kTokens / 2] = {};
  uint32_t weights_[kTokens / 4] = {};
};

}  // namespace kvs::gpu
