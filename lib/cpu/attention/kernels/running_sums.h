// What an attention kernel carries from tile to tile: each row's maximum, its sum of weights and
// its outputs, and which tokens it sees.
#pragma once

#include <algorithm>
#include <utility>

#include "cpu/attention/kernels/softmax.h"
#include "cpu/attention/kernels/staging.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// Adding a tile to a running sum may lose half a last bit, and similar tiles all round the same
// way. So after this many, the sums move into totals, and keep only that move's rounding error.
inline constexpr int64_t kTilesToSettle = 64;

// Leaves the rounded sum in `settled`, and exactly the rest in `running`.
HWY_INLINE void SettleSums(float* running, float* settled, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats a = LoadFloats(settled + i);
    const Floats b = LoadFloats(running + i);
    const Floats sum = hn::Add(a, b);
    const Floats from_b = hn::Sub(sum, a);
    StoreFloats(sum, settled + i);
    StoreFloats(hn::Add(hn::Sub(a, hn::Sub(sum, from_b)), hn::Sub(b, from_b)), running + i);
  }
}

// The kernel adds to `lane_sums`, and to `rotated_output` or `state.output`, in `buffers`.
class RunningSums {
 public:
  // `buffers` must outlive it.
  RunningSums(const LogitRule& logits, const AttendBuffers& buffers)
      : buffers_(buffers), state_(buffers.state), rows_(buffers.queries.rows), logits_(logits) {
    std::fill_n(buffers.lane_sums, rows_ * kLanes, 0.0F);
    if (buffers.resumes) {
      for (int64_t row = 0; row < rows_; ++row) buffers.lane_sums[row * kLanes] = state_.sum[row];
      return;
    }
    std::fill_n(state_.output, rows_ * state_.stride, 0.0F);
    std::fill_n(state_.max, rows_, -kF32Max);
    std::fill_n(state_.sampled_sum, rows_, 0.0F);
  }

  // Steps to a tile, fills `buffers.seen`, and returns the tokens that any row sees.
  HWY_INLINE TokenBits Begin(const Tile& tile) {
    CountTile(tile);
    TokenBits seen_by_any = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      TokenBits seen = TokensWithin(tile, buffers_.visible[row]);
      if (buffers_.masks != nullptr) seen = buffers_.masks->Seen(tile, row, seen);
      seen_by_any |= buffers_.seen[row] = seen;
    }
    return seen_by_any;
  }

  int64_t tile_number() const { return tile_number_; }

  // Whether rows need Adjust even if they see the whole tile.
  bool Adjusts(const Tile& tile) const {
    return logits_.adjusts() || tile.bias != nullptr ||
           (buffers_.masks != nullptr && buffers_.masks->biased());
  }

  // Applies all that only some calls and tiles have, to the scores of a row of the block.
  HWY_NOINLINE void Adjust(const Tile& tile, int64_t row, float* scores) const {
    if (logits_.adjusts()) AdjustLogits(logits_, scores, kTileTokens);
    if (tile.bias != nullptr) AddBias(scores, tile.bias);
    if (buffers_.masks != nullptr && buffers_.masks->biased()) {
      float bias[kTileTokens];
      buffers_.masks->Bias(tile, row, bias);
      AddBias(scores, bias);
    }
    if (buffers_.seen[row] != ~TokenBits{0}) KeepOnly(buffers_.seen[row], -kInfinity, scores);
  }

  // Raises a row's running maximum, which starts finite, and shrinks all that it has summed. It
  // rises by at least 1, so that logits which climb slowly do not round the sums on every tile.
  // Returns what they shrank by.
  HWY_NOINLINE float RaiseMaximum(int64_t row, float largest) const {
    const float max = std::max(largest, state_.max[row] + 1);
    const Floats keep = Exp2(Splat(std::exchange(state_.max[row], max) - max));
    const auto shrink = [&](float* sums, int64_t count) HWY_ATTR {
      for (int64_t i = 0; i < count; i += kLanes)
        StoreFloats(hn::Mul(LoadFloats(sums + i), keep), sums + i);
    };
    state_.sampled_sum[row] *= hn::GetLane(keep);
    ForEachSum(row, [&](float* running, float* settled, int64_t count) HWY_ATTR {
      shrink(running, count);
      if (settled_) shrink(settled, count);
    });
    return hn::GetLane(keep);
  }

  // Values that are a slice of centred keys share their means, which are never rotated.
  void AddValueMean(const Tile& tile, const uint8_t* mean, float weight, int64_t row) const {
    float* output = state_.output + row * state_.stride;
    float* wide = buffers_.scoring.temporary;
    Widen(tile.mean_type, mean, RoundUp(buffers_.value_dim, kLanes), wide);
    for (int64_t i = 0; i < buffers_.value_dim; i += kLanes)
      StoreFloats(hn::MulAdd(Splat(weight), LoadFloats(wide + i), LoadFloats(output + i)),
                  output + i);
  }

  // Readies the outputs that the tile's values are added to, and returns their columns.
  HWY_INLINE int64_t EnterSpaceOf(const Tile& tile) {
    const TileSide& values = tile.values;
    if (!values.rotated()) {
      LeaveRotatedSpace();
      return buffers_.value_dim;
    }
    if (rotated_codec_ != nullptr) return rotated_columns_;
    std::fill_n(buffers_.rotated_output, rows_ * buffers_.wide_stride, 0.0F);
    rotated_codec_ = values.codec;
    rotated_are_keys_ = tile.values_share_means;
    const bool coded = ArithmeticOf(values.encoding) != Arithmetic::kFloat;
    rotated_columns_ = coded ? CodedValueColumns(*values.codec) : values.codec->codec().dim;
    return rotated_columns_;
  }

  // Completes `buffers.state`.
  void Finish() {
    LeaveRotatedSpace();
    Unsettle();
    for (int64_t row = 0; row < rows_; ++row)
      state_.sum[row] = SumOf(LoadFloats(buffers_.lane_sums + row * kLanes));
  }

 private:
  // Tiles in order are numbered by position, so a row's bits do not depend on where its block
  // began.
  void CountTile(const Tile& tile) {
    const int64_t last = tile_number_;
    tile_number_ = std::max(last + 1, tile.position / kTileTokens);
    if (last >= 0 && last / kTilesToSettle != tile_number_ / kTilesToSettle) Settle();
  }

  // Calls visit(running, settled, count) for each of a row's arrays of sums.
  template <class Visit>
  HWY_INLINE void ForEachSum(int64_t row, const Visit& visit) const {
    float* settled = buffers_.settled + row * buffers_.settled_stride;
    visit(buffers_.lane_sums + row * kLanes, settled, kLanes);
    visit(state_.output + row * state_.stride, settled + kMaxLanes, state_.stride);
    if (rotated_codec_ == nullptr) return;
    visit(buffers_.rotated_output + row * buffers_.wide_stride, settled + kMaxLanes + state_.stride,
          rotated_columns_);
  }

  HWY_NOINLINE void Settle() {
    if (!std::exchange(settled_, true))
      std::fill_n(buffers_.settled, rows_ * buffers_.settled_stride, 0.0F);
    for (int64_t row = 0; row < rows_; ++row) ForEachSum(row, SettleSums);
  }

  // Moves the totals back into the running sums.
  void Unsettle() {
    if (!std::exchange(settled_, false)) return;
    for (int64_t row = 0; row < rows_; ++row) {
      ForEachSum(row, [](float* running, const float* settled, int64_t count) HWY_ATTR {
        for (int64_t i = 0; i < count; i += kLanes)
          StoreFloats(hn::Add(LoadFloats(running + i), LoadFloats(settled + i)), running + i);
      });
    }
  }

  // Undoes the rotation of the values summed so far, and adds them to the output.
  void LeaveRotatedSpace() {
    if (rotated_codec_ == nullptr) return;
    Unsettle();
    const Codec& codec = rotated_codec_->codec();
    const FloatRows rows{buffers_.rotated_output, buffers_.wide_stride, static_cast<int>(rows_)};
    if (rotated_codec_->arithmetic() != Arithmetic::kFloat) {
      for (int64_t row = 0; row < rows_; ++row)
        OrderValueColumns(*rotated_codec_, rows.Row(row), buffers_.scoring.temporary);
    }
    Rotate(codec.rotation, true, rows, buffers_.scoring.temporary);
    for (int64_t row = 0; row < rows_; ++row) {
      if (rotated_are_keys_)
        MultiplyByDivisors(buffers_.queries.divisors[row], std::span(rows.Row(row), codec.dim));
      float* output = state_.output + row * state_.stride;
      for (int64_t i = 0; i < buffers_.value_dim; i += kLanes) {
        StoreFloats(hn::Add(LoadFloats(output + i), LoadFloats(rows.Row(row) + i)), output + i);
      }
    }
    rotated_codec_ = nullptr;
  }

  const AttendBuffers& buffers_;
  const PartialState state_;
  const int64_t rows_;
  const LogitRule logits_;
  int64_t tile_number_ = -1;
  const CpuCodec* rotated_codec_ = nullptr;  // Set while rotated_output holds sums.
  bool rotated_are_keys_ = false;            // If so, they are of levelled keys.
  int64_t rotated_columns_ = 0;
  bool settled_ = false;  // Whether buffers_.settled holds sums.
};

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
