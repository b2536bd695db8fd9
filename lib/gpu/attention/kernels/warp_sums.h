// A warp's attention to its tiles, and the joining of the warps' sums.
#pragma once

#include "gpu/attention/kernels/running_row.h"
#include "gpu/attention/kernels/warp_pairs.h"
#include "gpu/attention/kernels/warp_tiles.h"
#include "gpu/primitives/parked_sums.h"

namespace kvs::gpu {

template <int kDim>
class WarpSums {
 public:
  using Parked = ParkedSums<2, kDim / 8>;

  KVS_DEVICE WarpSums(const AttentionCall& call, const KeyPass& pass, const WarpMemory& memory,
                      WarpRoom& room)
      : call_(call), pass_(pass), memory_(memory), room_(room) {}

  KVS_DEVICE void Attend(const WarpTile& tile) {
    Scores scores = {};
    WithStoredEncoding(memory_.sides[kKeySide].encoding,
                       [&](auto tag) { Score<decltype(tag)::value>(scores); });
    OnlineSoftmax(tile, 0, scores);
    if (B::job().rows.count > kWarpRows / 2) OnlineSoftmax(tile, 1, scores);
    WithStoredEncoding(memory_.sides[kValueSide].encoding,
                       [&](auto tag) { AccumulateValues<decltype(tag)::value>(scores); });
  }

  KVS_DEVICE void Park(Parking when, Parked& parked) {
    KVS_UNROLL
    for (int slot = 0; slot < 2; ++slot) {
      RunningRow& row = rows_[slot];
      parked.Settle(when, slot, row.total.max, row.Unit(), row.total.sum, [&](auto visit) {
        KVS_UNROLL
        for (int at = 0; at < 2 * kValuePairs; ++at) visit(sums_[at / 2][2 * slot + at % 2], at);
      });
    }
  }

  // Writes the warp's totals and sums to its shared memory.
  KVS_DEVICE void Leave() const {
    const float level = OperandUnit(call_.sources[pass_.first_source][kValueSide].codec);
    SyncWarp();
    KVS_UNROLL
    for (int slot = 0; slot < 2; ++slot) {
      const int row = WarpRow(slot);
      const Left left{rows_[slot].WholeTotal(pass_.listed),
                      IsScaled(kValueSide) ? rows_[slot].Unit() : 1};
      if (LeadsRow() && !HasOddLine()) LeftIn(room_, row) = left;
      float* const to =
          SumsIn(room_, row) + (2 * DepthAt(0) * kValuePairs + (HasOddLine() ? 1 : 0));
      KVS_UNROLL
      for (int pair = 0; pair < 2 * kValuePairs; ++pair)
        to[2 * pair] = sums_[pair % kValuePairs][2 * slot + pair / kValuePairs] * level;
    }
  }

  // Merges the warps' sums, once each has written them. A team of lanes takes a row.
  static KVS_DEVICE void Join(const AttentionCall& call, const WarpMemory& memory) {
    constexpr int kTeam = kDim / 8;
    const int row = ThreadIndex() / kTeam;
    const int channel = ThreadIndex() % kTeam * 8;
    const bool exists = row < B::job().rows.count;
    Octet joined{};
    RowTarget target{};
    if (exists) {
      const RowTotal total = JoinTotals(
          memory.warps, [&](int warp) { return LeftIn(B::room(memory, warp), row).total; });
      if (channel == 0) target = CloseRow(call, B::job(), row, total);
      for (int warp = 0; warp < memory.warps; ++warp) {
        const Left left = LeftIn(B::room(memory, warp), row);
        const float factor = left.unit * FastExp2(left.total.max - total.max);
        const auto sums = Read<Octet>(SumsIn(B::room(memory, warp), row) + channel);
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
  using B = WarpBlock<kDim>;
  // Of a lane: [group, slot and token].
  using Scores = float[kTokenGroups][4];

  // A lane reads a quarter of a key, and an eighth of a value.
  static constexpr int kKeyPairs = kDim / 2 / kDepthGroups;
  static constexpr int kValuePairs = kDim / 2 / 8;

  struct Left {
    RowTotal total;
    float unit;
  };

  static KVS_DEVICE Left& LeftIn(WarpRoom& room, int row) {
    return reinterpret_cast<Left*>(&room)[row];
  }
  static KVS_DEVICE float* SumsIn(WarpRoom& room, int row) {
    return reinterpret_cast<float*>(room.At(WarpShape::kRoomHeadBytes)) +
           row * B::Shape().sums_pitch();
  }

  KVS_DEVICE bool IsScaled(int side) const {
    return call_.sources[pass_.first_source][side].scales != nullptr;
  }

  template <Encoding kEncoding, int kPairs>
  KVS_DEVICE StoredPairs<kEncoding, kPairs> PairsOf(int side, int token, int share) const {
    const WarpSide& staged = memory_.sides[side];
    using Pairs = StoredPairs<kEncoding, kPairs>;
    const int pitch = StagedPitch(side, kDim * Pairs::kPairBits / 16);
    return {room_.At(staged.tile), token * pitch + share * Pairs::kBytes, B::TableOf(staged)};
  }

  template <Encoding kEncoding>
  KVS_DEVICE void Score(Scores& scores) const {
    const auto keys = [&](int group) {
      return PairsOf<kEncoding, kKeyPairs>(kKeySide, group * kProductTokens + RowAt(0),
                                           DepthGroup());
    };
    const StoredPairs<kEncoding, kKeyPairs> groups[] = {keys(0), keys(1), keys(2), keys(3)};
    const int lane = LaneIndex();
    const uint8_t* const line = B::queries() + (lane % kTile / 2 * B::kPitch + lane / kTile * 16);
    KVS_UNROLL
    for (int step = 0; step < kKeyPairs / 2; ++step) {
      uint32_t queries[4];
      LoadMatrices<false>(queries, line + 2 * kTile * step);
      KVS_UNROLL
      for (int group = 0; group < kTokenGroups; ++group)
        Mma<OperandTypeFor(kEncoding)>(scores[group], queries, groups[group].Two(step).at);
    }
  }

  // Turns one row's products into weights, and rescales what it has summed.
  KVS_DEVICE void OnlineSoftmax(const WarpTile& tile, int slot, Scores& scores) {
    const auto along = [&](auto visit) {
      KVS_UNROLL
      for (int at = 0; at < 2 * kTokenGroups; ++at)
        visit(scores[at / 2][2 * slot + at % 2], FirstOwnToken(at / 2) + at % 2);
    };
    const int row = WarpRow(slot);
    const float factor = B::terms()[row].factor;
    if (!IsScaled(kKeySide)) {
      along([&](float& score, int) { score *= factor; });
    } else {
      const float mean = pass_.centred && !pass_.listed ? room_.means[row][tile.place] : 0;
      along([&](float& score, int token) {
        score = fmaf(score, factor * room_.scales[kKeySide][token], mean);
      });
    }
    if (pass_.centred && pass_.listed)
      along([&](float& score, int token) { score += room_.means[row][token]; });
    if (const LogitRule& rule = call_.options.logits; rule.adjusts())
      along([&](float& score, int) { score = AdjustLogit(rule, score); });
    if (!tile.clear)
      along([&](float& score, int token) { score = WithBias(score, room_.biases[row][token]); });

    RunningRow& running = rows_[slot];
    const bool scaled = IsScaled(kValueSide);
    float rescale = running.OnlineSoftmax(
        along, !scaled && memory_.sides[kValueSide].encoding != Encoding::kBf16);
    if (pass_.listed)
      running.CountSampled(along, rescale,
                           [&](int token) { return (tile.sampled >> token & 1) != 0; });
    if (scaled) rescale = running.ScaleWeights(along, rescale, room_.scales[kValueSide]);
    KVS_UNROLL
    for (int at = 0; at < 2 * kValuePairs; ++at) sums_[at / 2][2 * slot + at % 2] *= rescale;
  }

  template <Encoding kEncoding>
  KVS_DEVICE void AccumulateValues(const Scores& weights) {
    constexpr Type kType = OperandTypeFor(kEncoding);
    const uint32_t low_to_own = HasOddLine() ? 0x1044 : 0x4410;
    const uint32_t high_to_own = HasOddLine() ? 0x3244 : 0x4432;
    KVS_UNROLL
    for (int group = 0; group < kTokenGroups; ++group) {
      const uint32_t upper = PackPair<kType>(weights[group][0], weights[group][1]);
      const uint32_t lower = PackPair<kType>(weights[group][2], weights[group][3]);
      const uint32_t lines[] = {
          PermuteBytes(upper, 0, low_to_own), PermuteBytes(lower, 0, low_to_own),
          PermuteBytes(upper, 0, high_to_own), PermuteBytes(lower, 0, high_to_own)};
      const int token = FirstOwnToken(group);
      const auto first = PairsOf<kEncoding, kValuePairs>(kValueSide, token, RowAt(0));
      const auto second = PairsOf<kEncoding, kValuePairs>(kValueSide, token + 1, RowAt(0));
      KVS_UNROLL
      for (int step = 0; step < kValuePairs / 2; ++step) {
        const Words<2> of_first = first.Two(step);
        const Words<2> of_second = second.Two(step);
        KVS_UNROLL
        for (int i = 0; i < 2; ++i) {
          const uint32_t values[] = {of_first.at[i], of_second.at[i]};
          Mma<kType>(sums_[2 * step + i], lines, values);
        }
      }
    }
  }

  const AttentionCall& call_;
  const KeyPass& pass_;
  const WarpMemory& memory_;
  WarpRoom& room_;
  RunningRow rows_[2];
  // [p, slot and column]: column c is the pair of channels c * kValuePairs + p.
  float sums_[kValuePairs][4] = {};
};

}  // namespace kvs::gpu
