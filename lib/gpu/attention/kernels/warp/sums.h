// A warp's attention to its tiles, and the joining of the warps' sums.
#pragma once

#include "gpu/attention/kernels/running_row.h"
#include "gpu/attention/kernels/warp/page_stream.h"
#include "gpu/primitives/parked_sums.h"

namespace kvs::gpu {

// For the first kSets sets of rows.
template <int kDim, int kSets>
class WarpSums {
  using B = WarpBlock<kDim>;
  static constexpr int kValueTiles = B::kValuePairs / kLaneRows;

 public:
  using Parked = ParkedSums<kSets, 4 * kValueTiles>;

  KVS_DEVICE WarpSums(const AttentionCall& call, const KeyPass& pass, const WarpMemory& memory,
                      WarpRoom& room)
      : call_(call), pass_(pass), memory_(memory), room_(room) {}

  // After PrepareWarpQueries.
  KVS_DEVICE void HoldQueries() {
    KVS_UNROLL
    for (int chunk = 0; kHoldsQueries && chunk < B::kQueryChunks; ++chunk)
      queries_[chunk] = B::QueryChunk(QueryRow(), DepthGroup(), chunk);
  }

  // A streamed tile. With two sets of rows, no registers are free for its values until it is
  // scored.
  KVS_DEVICE void Attend(const WarpTile& tile, PageStream<kDim>& stream, int turn) {
    const StreamedTile<kDim>& stored = stream.tile(turn);
    stream.TakeKeys();
    if (kSets == 1) stream.TakeRest();
    const uint32_t table = B::TableOf(memory_.sides[kKeySide]);
    KeyProducts products = {};
    Score(stored.keys, table, products);
    if (kSets > 1) stream.TakeRest();
    Scales scales;
    KVS_UNROLL
    for (int at = 0; at < 2 * kOwnTokens; ++at) {
      scales[at / kOwnTokens][at % kOwnTokens] =
          ScaleOfOwnToken(stored.scales[at / kOwnTokens], at % kOwnTokens);
    }
    OwnScores weights[kSets];
    KVS_UNROLL
    for (int set = 0; set < kSets; ++set) {
      const float mean = room_.means[OwnRow(set)][tile.place];
      FindLogits(tile, products, set, scales, weights[set], [mean](int) { return mean; });
      if (!rows_[set].WeighWithoutRescaling(weights[set], scales[kValueSide]))
        OnlineSoftmax(tile, set, true, scales, weights[set]);
    }
    Accumulate<kStreamedEncoding>(
        weights, table, [&](int line) -> auto& { return stored.values.lines[line]; });
  }

  // A tile in the room.
  KVS_DEVICE void Attend(const WarpTile& tile) {
    const WarpSide& keys = memory_.sides[kKeySide];
    const LaneShare of_keys = LaneShare::Of(kKeySide).Unhoisted();
    KeyProducts products = {};
    WithEncoding<UnpacksToOperands>(keys.encoding, [&](auto tag) {
      constexpr Encoding kEncoding = decltype(tag)::value;
      constexpr StagedRows kRows = StagedRows::Of(kKeySide, kEncoding, kDim);
      LaneCodes<kDim, kEncoding, kKeySide> codes;
      codes.Load(room_.At(keys.tile), kRows, of_keys);
      Score(codes, B::TableOf(keys), products);
    });
    Scales scales;
    KVS_UNROLL
    for (int at = 0; at < 2 * kOwnTokens; ++at) {
      const int side = at / kOwnTokens;
      scales[side][at % kOwnTokens] =
          IsScaled(side) ? room_.scales[side][OwnToken(at % kOwnTokens)] : 1;
    }
    OwnScores weights[kSets] = {};
    KVS_UNROLL
    for (int set = 0; set < kSets; ++set) {
      if (set * kSetRows >= B::job().rows.count) break;
      FindLogits(tile, products, set, scales, weights[set], [&](int i) {
        return pass_.centred ? room_.means[OwnRow(set)][pass_.listed ? OwnToken(i) : tile.place]
                             : 0;
      });
      OnlineSoftmax(tile, set, IsScaled(kValueSide), scales, weights[set]);
    }
    const WarpSide& values = memory_.sides[kValueSide];
    const LaneShare of_values = LaneShare::Of(kValueSide).Unhoisted();
    WithEncoding<UnpacksToOperands>(values.encoding, [&](auto tag) {
      constexpr Encoding kEncoding = decltype(tag)::value;
      Accumulate<kEncoding>(weights, B::TableOf(values), [&](int line) {
        constexpr StagedRows kRows = StagedRows::Of(kValueSide, kEncoding, kDim);
        return LaneCodes<kDim, kEncoding, kValueSide>::Line(room_.At(values.tile), kRows, of_values,
                                                            line);
      });
    });
  }

  KVS_DEVICE void Park(Parking when, Parked& parked) {
    if (!when.due) return;
    KVS_UNROLL
    for (int set = 0; set < kSets; ++set) {
      Row& row = rows_[set];
      parked.Settle(when, set, row.total.max, row.Unit(), row.total.sum,
                    [&](auto visit) { AlongSums(set, visit); });
    }
  }

  // Writes the warp's totals and sums to shared memory, once no warp needs it for tiles.
  KVS_DEVICE void Leave() {
    const float level = OperandUnit(call_.sources[pass_.first_source][kValueSide].codec);
    KVS_UNROLL
    for (int set = 0; set < kSets; ++set) {
      Left& left = LeftBy(ThreadOfRun(B::job()) / kLanes, OwnRow(set));
      const RowTotal total = rows_[set].WholeTotal(pass_.listed);
      if (OwnRowLanes::Leads()) {
        left.total = total;
        left.unit = IsScaled(kValueSide) ? rows_[set].Unit() : 1;
      }
      AlongSums(set, [&](float sum, int at) {
        left.sums[SumChannel(B::kValuePairs, at / 4, at % 4)] = sum * level;
      });
    }
  }

  // Merges the warps' sums, once each has written them. A team of lanes takes a row.
  static KVS_DEVICE void Join(const AttentionCall& call, const WarpMemory& memory) {
    constexpr int kTeam = kDim / 8;
    const int thread = ThreadOfRun(B::job());
    const int row = thread / kTeam;
    const int channel = (thread & (kTeam - 1)) * 8;
    const bool exists = row < B::job().rows.count;
    Octet joined{};
    RowTarget target{};
    if (exists) {
      const RowTotal total =
          JoinTotals(memory.warps, [&](int warp) { return LeftBy(warp, row).total; });
      if (channel == 0) target = CloseRow(call, B::job(), row, total);
      for (int warp = 0; warp < memory.warps; ++warp) {
        const Left& left = LeftBy(warp, row);
        const float factor = left.unit * FastExp2(left.total.max - total.max);
        const auto sums = Read<Octet>(left.sums + channel);
        KVS_UNROLL
        for (int i = 0; i < 8; ++i)
          joined.values[i] = fmaf(sums.values[i], factor, joined.values[i]);
      }
    }
    target = {Shuffle(target.to, LaneIndex() & -kTeam),
              Shuffle(target.weight, LaneIndex() & -kTeam)};
    if (exists) WriteToTarget(call.results, target, joined, channel);
  }

 private:
  using Row = RunningRowOver<OwnRowLanes>;
  using OwnScores = float[kOwnTokens];
  using Scales = OwnScores[2];

  // A second set's sums take the registers that the queries would. So do the widest tiles, where
  // those in flight are in registers.
  static constexpr bool kHoldsQueries = kSets == 1 && (kCopiesAsynchronously || kDim < 256);

  struct Left {
    RowTotal total;
    float unit;
    alignas(16) float sums[kDim];
  };
  static_assert(kWarpRows * sizeof(Left) == B::Shape().sums_bytes());

  static KVS_DEVICE Left& LeftBy(int warp, int row) {
    return reinterpret_cast<Left*>(B::queries())[warp * kWarpRows + row];
  }

  KVS_DEVICE bool IsScaled(int side) const {
    return call_.sources[pass_.first_source][side].scales != nullptr;
  }

  template <class Visit>
  KVS_DEVICE void AlongSums(int set, Visit visit) {
    KVS_UNROLL
    for (int at = 0; at < 4 * kValueTiles; ++at) visit(sums_[set][at / 4][at % 4], at);
  }

  template <Encoding kEncoding>
  KVS_DEVICE void Score(const LaneCodes<kDim, kEncoding, kKeySide>& keys, uint32_t table,
                        KeyProducts& products) const {
    KVS_UNROLL
    for (int chunk = 0; chunk < B::kQueryChunks; ++chunk) {
      const Chunk query =
          kHoldsQueries ? queries_[chunk] : B::QueryChunk(QueryRow(), DepthGroup(), chunk);
      KVS_UNROLL
      for (int step = 0; step < 2; ++step) {
        const auto pairs = [&](int line) { return keys.lines[line].Two(2 * chunk + step, table); };
        MultiplyKeys<OperandTypeFor(kEncoding)>(products, pairs, query.words + 2 * step);
      }
    }
  }

  // mean(i) is the logit of the mean of the page of OwnToken(i). The scale of a value that no row
  // sees may be NaN, which no weight would cancel, so it becomes 0.
  template <class Mean>
  KVS_DEVICE void FindLogits(const WarpTile& tile, const KeyProducts& products, int set,
                             Scales& scales, OwnScores& logits, Mean mean) const {
    const float factor = B::terms()[OwnRow(set)].factor;
    KVS_UNROLL
    for (int i = 0; i < kOwnTokens; ++i)
      logits[i] = fmaf(ScoreAt(products, set, i), factor * scales[kKeySide][i], mean(i));
    if (const LogitRule& rule = call_.options.logits; rule.adjusts()) {
      KVS_UNROLL
      for (float& logit : logits) logit = AdjustLogit(rule, logit);
    }
    if (tile.clear) return;
    KVS_UNROLL
    for (int i = 0; i < kOwnTokens; ++i) {
      logits[i] = WithBias(logits[i], room_.biases[OwnRow(set)][OwnToken(i)]);
      if ((tile.seen >> OwnToken(i) & 1) == 0) scales[kValueSide][i] = 0;
    }
  }

  // Turns one row's logits into weights, and rescales what it has summed.
  KVS_DEVICE void OnlineSoftmax(const WarpTile& tile, int set, bool scaled, const Scales& scales,
                                OwnScores& scores) {
    const auto along = [&](auto visit) {
      KVS_UNROLL
      for (int i = 0; i < kOwnTokens; ++i) visit(scores[i], i);
    };
    Row& row = rows_[set];
    float rescale =
        row.OnlineSoftmax(along, !scaled && memory_.sides[kValueSide].encoding != Encoding::kBf16);
    if (pass_.listed)
      row.CountSampled(along, rescale,
                       [&](int i) { return (tile.sampled >> OwnToken(i) & 1) != 0; });
    if (scaled) rescale = row.ScaleWeights(along, rescale, scales[kValueSide]);
    AlongSums(set, [rescale](float& sum, int) { sum *= rescale; });
  }

  // line(i) gives this lane's share of the value of the i-th of its tokens.
  template <Encoding kEncoding, class Line>
  KVS_DEVICE void Accumulate(const OwnScores (&weights)[kSets], uint32_t table, Line line) {
    constexpr Type kType = OperandTypeFor(kEncoding);
    WeightColumns columns[kSets];
    KVS_UNROLL
    for (int set = 0; set < kSets; ++set) SpreadWeights<kType>(weights[set], columns[set]);
    KVS_UNROLL
    for (int step = 0; step < kValueSteps; ++step) {
      const auto first = line(2 * step);
      const auto second = line(2 * step + 1);
      KVS_UNROLL
      for (int tile = 0; tile < kValueTiles; ++tile) {
        RowOperand operand;
        KVS_UNROLL
        for (int slot = 0; slot < kLaneRows; ++slot) {
          const int pair = tile * kLaneRows + slot;
          operand.Pair(slot, 0) = first.Two(pair / 2, table).at[pair % 2];
          operand.Pair(slot, 1) = second.Two(pair / 2, table).at[pair % 2];
        }
        KVS_UNROLL
        for (int set = 0; set < kSets; ++set)
          MultiplyStored<kType>(sums_[set][tile], operand, columns[set][step].at);
      }
    }
  }

  const AttentionCall& call_;
  const KeyPass& pass_;
  const WarpMemory& memory_;
  WarpRoom& room_;
  Chunk queries_[B::kQueryChunks];
  Row rows_[kSets];
  float sums_[kSets][kValueTiles][4] = {};
};

}  // namespace kvs::gpu
