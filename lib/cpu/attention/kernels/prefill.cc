// Flash attention of many query rows over tiles packed in bytes. A few tiles are packed at a time.
// Each group of rows then passes over them, from scores to weights to outputs, in the first-level
// cache.
#include <atomic>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/atomic.h"
#include "core/random.h"
#include "cpu/attention/kernels/packing.h"
#include "cpu/attention/kernels/softmax.h"
#include "cpu/attention/query_turner.h"
#include "cpu/simd/columns.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int64_t kSpanTiles = PrefillBuffers::kSpanTiles;
constexpr int64_t kValueSteps = kTileTokens / 4;
// After this many tiles the sums move into the state, so that their rounding errors stay small.
constexpr int64_t kTilesToUnload = 1024;

// A number for each row of a group.
using GroupFloats = Floats[kGroupVectors];

struct SpanTile {
  Tile tile;  // Its sides are not read.
  PackedTile packed;
  SeenTokens seen;
  const TokenBits* seen_by_row;
};

// One group of rows against one tile, a step at a time.
class GroupAttention {
 public:
  GroupAttention(const LogitRule& logits, const AttendBuffers& buffers,
                 const PrefillBuffers& prefill, int64_t first_row, int64_t columns)
      : logits_(logits),
        buffers_(buffers),
        prefill_(prefill),
        first_(first_row),
        columns_(columns) {}

  HWY_NOINLINE void Attend(std::span<const SpanTile> span, int key_run_steps) {
    GroupFloats mean_scores[kSpanTiles];
    ScoreMeans(span, mean_scores);
    for (size_t at = 0; at < span.size(); ++at) {
      const SpanTile& tile = span[at];
      TokenBits by_any = tile.seen.by_any;
      TokenBits by_all = tile.seen.by_all;
      if (by_any != by_all) {
        const TokenBits* seen = tile.seen_by_row + first_;
        by_any = std::reduce(seen, seen + rows(), TokenBits{0}, std::bit_or());
        by_all = std::reduce(seen, seen + rows(), ~TokenBits{0}, std::bit_and());
      }
      if (by_any == 0) continue;
      for (int v = 0; v < kGroupVectors; ++v) {
        gains_[v] = LoadFloats(prefill_.gains + first_ + v * kLanes);
        offsets_[v] = mean_scores[at][v];
      }
      KVS_HAS_BYTE_DOT || key_run_steps == kLongRunSteps ? Score<kLongRunSteps>(tile.packed)
                                                         : Score<kShortRunSteps>(tile.packed);
      if (logits_.adjusts() || tile.seen.biased) Adjust(tile);
      if (logits_.adjusts() || tile.seen.biased || by_all != ~TokenBits{0}) Hide(tile);
      for (int v = 0; v < kGroupVectors; ++v) Weigh(tile, v);
      Accumulate(tile.packed);
    }
  }

 private:
  int64_t rows() const { return std::min(kGroupRows, buffers_.queries.rows - first_); }
  float* Scores(int64_t token, int v) { return scores_ + token * kGroupRows + v * kLanes; }
  float* Output(int v) const { return prefill_.output + (first_ + v * kLanes) * columns_; }

  HWY_INLINE void ScoreMeans(std::span<const SpanTile> span, GroupFloats* scores) const {
    const float* means[kSpanTiles];
    GroupFloats sums[kSpanTiles];
    KVS_UNROLL
    for (size_t at = 0; at < kSpanTiles; ++at) {
      means[at] = span[std::min(at, span.size() - 1)].packed.mean;
      for (Floats& sum : sums[at]) sum = hn::Zero(kF32);
    }
    const int64_t stride = prefill_.key_channels * kLanes;
    const float* queries = prefill_.queries + first_ * prefill_.key_channels;
    for (int64_t i = 0; i < buffers_.queries.dim; ++i, queries += kLanes) {
      GroupFloats own;
      for (int v = 0; v < kGroupVectors; ++v) own[v] = Pinned(LoadFloats(queries + v * stride));
      KVS_UNROLL
      for (int at = 0; at < kSpanTiles; ++at) {
        for (int v = 0; v < kGroupVectors; ++v)
          AddProduct(sums[at][v], Splat(means[at][i]), own[v]);
      }
    }
    KVS_UNROLL
    for (int at = 0; at < kSpanTiles; ++at) {
      for (int v = 0; v < kGroupVectors; ++v) scores[at][v] = sums[at][v];
    }
  }

  template <int kRunSteps>
  HWY_NOINLINE void Score(const PackedTile& packed) {
    const int64_t steps = prefill_.key_channels / 4;
    const int32_t* queries = prefill_.coded + first_ * steps;
    const int32_t* starts = prefill_.starts + first_ * steps / 4;
    const float* keys = packed.keys;
    const float* scales = packed.key_scales;
    for (Floats& largest : largest_) largest = Splat(-kF32Max);
    for (int64_t token = 0; token < kTileTokens; token += kTileWidth) {
      RegisterTile<Ints> sums;
      MultiplyBytes<true, kRunSteps>(PinnedPointer(queries), keys + token, ScoreBuffers::kStride,
                                     steps, PinnedPointer(starts), sums);
      KVS_UNROLL
      for (int v = 0; v < kGroupVectors; ++v) {
        Floats largest = largest_[v];
        KVS_UNROLL
        for (int t = 0; t < kTileWidth; ++t) {
          const Floats score = hn::Mul(hn::ConvertTo(kF32, sums[t][v]), Splat(scales[token + t]));
          StoreFloats(score, Scores(token + t, v));
          largest = hn::Max(score, largest);
        }
        largest_[v] = largest;
      }
    }
  }

  // Turns the scores into logits, and caps and biases them.
  HWY_NOINLINE void Adjust(const SpanTile& tile) {
    for (int v = 0; v < kGroupVectors; ++v) {
      for (int64_t token = 0; token < kTileTokens; ++token) {
        float* scores = Scores(token, v);
        StoreFloats(hn::MulAdd(LoadFloats(scores), gains_[v], offsets_[v]), scores);
      }
      gains_[v] = Splat(1);
      offsets_[v] = hn::Zero(kF32);
    }
    if (logits_.adjusts()) AdjustLogits(logits_, scores_, kTileTokens * kGroupRows);
    for (int v = 0; tile.seen.biased && v * kLanes < rows(); ++v) {
      const FloatRows biases =
          LaneRows({buffers_.scoring.products, kTileTokens, static_cast<int>(rows())}, v * kLanes);
      for (int64_t row = 0; row < biases.count; ++row)
        buffers_.masks->Bias(tile.tile, first_ + v * kLanes + row, biases.Row(row));
      float* columns = buffers_.scoring.temporary;
      RowsToColumns(biases, kTileTokens, columns, kLanes);
      for (int64_t token = 0; token < kTileTokens; ++token) {
        float* scores = Scores(token, v);
        StoreFloats(hn::Add(LoadFloats(scores), LoadFloats(columns + token * kLanes)), scores);
      }
    }
  }

  // Replaces the scores that a row does not see, which may be NaN, and finds the largest again.
  HWY_NOINLINE void Hide(const SpanTile& tile) {
    constexpr int kWordBits = 32;
    for (int v = 0; v < kGroupVectors; ++v) {
      Floats largest = Splat(-kF32Max);
      for (int64_t first = 0; first < kTileTokens; first += kWordBits) {
        HWY_ALIGN uint32_t words[kLanes];
        for (int64_t lane = 0; lane < kLanes; ++lane) {
          const int64_t row = first_ + std::min(v * kLanes + lane, rows() - 1);
          const bool alike = tile.seen.by_any == tile.seen.by_all;
          words[lane] = (alike ? tile.seen.by_all : tile.seen_by_row[row]) >> first;
        }
        Ints bits = AsInts(hn::Load(kU32, words));
        for (int64_t token = first + kWordBits - 1; token >= first; --token) {
          const auto seen = hn::RebindMask(kF32, hn::Lt(bits, hn::Zero(kI32)));
          const Floats score =
              hn::IfThenElse(seen, LoadFloats(Scores(token, v)), Splat(-kInfinity));
          StoreFloats(score, Scores(token, v));
          largest = hn::Max(score, largest);
          bits = hn::Add(bits, bits);
        }
      }
      largest_[v] = largest;
    }
  }

  // Raises the running maximum of rows whose `logits` pass it, and shrinks all that they have
  // summed. It leaves room, since the whole vector pays for each rise.
  HWY_NOINLINE void RaiseMaximum(int v, Floats logits) const {
    float* max = prefill_.max + first_ + v * kLanes;
    float* sum = prefill_.sum + first_ + v * kLanes;
    const Floats old = LoadFloats(max);
    const Floats raised = hn::IfThenElse(hn::Gt(logits, old), hn::Add(logits, Splat(4)), old);
    const Floats keep = Exp2(hn::Sub(old, raised));
    StoreFloats(raised, max);
    StoreFloats(hn::Mul(LoadFloats(sum), keep), sum);
    for (float *at = Output(v), *end = at + columns_ * kLanes; at != end; at += kLanes)
      StoreFloats(hn::Mul(LoadFloats(at), keep), at);
  }

  // 2^(gain * x) for x <= 0, within 1e-4, which is far finer than the weights are rounded. It is
  // exactly 1 at 0, and exactly 0 from `least`, which is -127 / gain.
  static HWY_INLINE void RoughExp2(Floats (&x)[4], Floats gain, Floats least) {
    const Floats rounder = Splat(0x1.8p23F + 127);
    KVS_UNROLL
    for (Floats& one : x) {
      one = AtLeast(least, one);
      const Floats shifted = hn::MulAdd(one, gain, rounder);
      const Floats rest = hn::MulAdd(one, gain, hn::Sub(rounder, shifted));
      Floats power = hn::MulAdd(Splat(5.5008931e-2F), rest, Splat(0.24221097F));
      power = hn::MulAdd(hn::MulAdd(power, rest, Splat(0.69328293F)), rest, Splat(1));
      one = hn::Mul(power, AsFloats(hn::ShiftLeft<23>(AsInts(shifted))));
    }
  }

  // Turns a vector's scores into weights in bytes, which carry the values' scales.
  HWY_NOINLINE void Weigh(const SpanTile& tile, int v) {
    const Floats largest = largest_[v];
    const Floats gain = gains_[v];
    const Floats least = hn::Div(Splat(-127), gain);
    const float* scales = tile.packed.value_scales;
    float* const scores = Scores(0, v);
    Floats sum = hn::Zero(kF32);
    Floats peak = Splat(1e-34F);
    Floats run_peak = peak;   // The largest sum of weights that meet in one word.
    Floats not_finite = sum;  // NaN if a weight is.
    for (int64_t run = 0; run < kValueSteps; run += kValueRunSteps) {
      Floats words[2] = {hn::Zero(kF32), hn::Zero(kF32)};
      KVS_UNROLL_BY(1)
      for (int64_t step = run; step < run + kValueRunSteps; ++step) {
        float* const at = scores + step * kGroupRows;
        Floats w[4];
        for (int i = 0; i < 4; ++i)
          w[i] = hn::Sub(LoadFloats(at + i * kValueSteps * kGroupRows), largest);
        RoughExp2(w, gain, least);
        sum = hn::Add(sum, hn::Add(hn::Add(w[0], w[1]), hn::Add(w[2], w[3])));
        for (int i = 0; i < 4; ++i) {
          w[i] = hn::Mul(w[i], Splat(scales[step + i * kValueSteps]));
          StoreFloats(w[i], at + i * kValueSteps * kGroupRows);
        }
        peak = hn::Max(peak, hn::Max(hn::Max(w[0], w[1]), hn::Max(w[2], w[3])));
        words[0] = hn::Add(words[0], hn::Add(w[0], w[1]));
        words[1] = hn::Add(words[1], hn::Add(w[2], w[3]));
      }
      run_peak = hn::Max(run_peak, hn::Max(words[0], words[1]));
      not_finite = hn::MulAdd(hn::Add(words[0], words[1]), hn::Zero(kF32), not_finite);
    }

    // The peak's code. Rounding may add 1 to it, and 2 to a word's sum.
    Floats top = Splat(254);
    if constexpr (!KVS_HAS_BYTE_DOT)
      top = hn::Min(top, hn::Mul(Splat(kRunBudget - 3), hn::Div(peak, run_peak)));
    top = hn::Floor(top);  // Equal weights, a common case, then round without error.
    RoundWeights(scores, hn::Div(top, peak), tile.tile.position / kTileTokens,
                 weights_ + v * kLanes);

    // The weights are relative to the tile's own largest logit. A row that sees nothing has none.
    const Floats logit = hn::IfThenElse(hn::Eq(sum, hn::Zero(kF32)), Splat(-kF32Max),
                                        hn::MulAdd(largest, gain, offsets_[v]));
    const float* max = prefill_.max + first_ + v * kLanes;
    if (HWY_UNLIKELY(!hn::AllFalse(kF32, hn::Gt(logit, LoadFloats(max))))) RaiseMaximum(v, logit);
    const Floats share = Exp2(hn::Sub(logit, LoadFloats(max)));
    float* total = prefill_.sum + first_ + v * kLanes;
    StoreFloats(hn::MulAdd(sum, share, LoadFloats(total)), total);
    gains_[v] = hn::MulAdd(share, hn::Div(peak, top), not_finite);
  }

  // Without bias, as QuantiseWeights does: each byte of an element rounds the running sum of its
  // weights, from a dither, and codes the differences.
  static HWY_INLINE void RoundWeights(const float* weights, Floats factor, int64_t tile_number,
                                      int32_t* coded) {
    Floats sums[4];
    for (uint32_t i = 0; i < 4; ++i) {
      const auto phase =
          static_cast<int32_t>(static_cast<uint32_t>(tile_number) * 0x9E3779B9U + (i << 30));
      sums[i] = Splat(static_cast<float>(phase >> 8) * 0x1p-24F);
    }
    Ints before = hn::Zero(kI32);
    KVS_UNROLL_BY(2)
    for (int64_t step = 0; step < kValueSteps; ++step, weights += kGroupRows) {
      Ints joined = hn::Zero(kI32);
      KVS_UNROLL
      for (int i = 3; i >= 0; --i) {
        sums[i] = hn::MulAdd(LoadFloats(weights + i * kValueSteps * kGroupRows), factor, sums[i]);
        joined =
            i == 3 ? RoundToInts(sums[i]) : hn::Add(hn::ShiftLeft<8>(joined), RoundToInts(sums[i]));
      }
      const Bytes codes = hn::Xor(AsBytes(hn::Sub(joined, before)), hn::Set(kU8, kWeightBias));
      hn::Store(AsInts(codes), kI32, coded + step * kGroupRows);
      before = joined;
    }
  }

  HWY_NOINLINE void Accumulate(const PackedTile& packed) const {
    const int64_t stride = PackedTile::ValueStride(buffers_.value_dim);
    const int64_t vector_floats = columns_ * kLanes;
    float* output = Output(0);
    for (const float *values = packed.values, *end = values + columns_; values != end;
         values += kTileWidth, output += kTileWidth * kLanes) {
      RegisterTile<Ints> sums;
      MultiplyBytes<false, kValueRunSteps>(PinnedPointer(weights_ + 0), PinnedPointer(values),
                                           stride, kValueSteps, nullptr, sums);
      KVS_UNROLL
      for (int v = 0; v < kGroupVectors; ++v) {
        const Floats gain = gains_[v];
        KVS_UNROLL
        for (int t = 0; t < kTileWidth; ++t) {
          if constexpr (kWeightBias != 0) {
            const auto lacking = LoadUnaligned<int32_t>(values + kValueSteps * stride + t);
            sums[t][v] = hn::Add(sums[t][v], hn::Set(kI32, lacking));
          }
          float* at = output + v * vector_floats + t * kLanes;
          StoreFloats(hn::MulAdd(hn::ConvertTo(kF32, sums[t][v]), gain, LoadFloats(at)), at);
        }
      }
    }
  }

  const LogitRule& logits_;
  const AttendBuffers& buffers_;
  const PrefillBuffers& prefill_;
  const int64_t first_;
  const int64_t columns_;

  // A logit is gain * score + offset. After Weigh, an output is gain * product.
  GroupFloats gains_;
  GroupFloats offsets_;
  GroupFloats largest_;  // Of the scores.
  HWY_ALIGN float scores_[kTileTokens * kGroupRows];
  HWY_ALIGN int32_t weights_[kValueSteps * kGroupRows];
};

class PrefillAttention {
 public:
  PrefillAttention(const LogitRule& logits, const AttendBuffers& buffers,
                   const PrefillBuffers& prefill)
      : logits_(logits), buffers_(buffers), prefill_(prefill), rows_(buffers.queries.rows) {
    const PartialState& state = buffers.state;
    std::fill_n(state.output, rows_ * state.stride, 0.0F);
    std::fill_n(state.max, rows_, -kF32Max);
    std::fill_n(state.sum, rows_, 0.0F);
    std::fill_n(state.sampled_sum, rows_, 0.0F);
    std::fill_n(prefill.max, prefill.rows, -kF32Max);
    for (const float divisor : std::span(prefill.divisors, buffers.queries.dim))
      divisors_hash_ = MixBits(divisors_hash_ + std::bit_cast<uint32_t>(divisor));
  }

  void Add(const Tile& tile) {
    const CpuCodec* key_basis = BasisOf(tile.keys);
    const CpuCodec* value_basis = BasisOf(tile.values);
    const bool recode = !coded_ || key_basis != key_basis_ || tile.offset != offset_;
    if (recode || span_size_ == kSpanTiles) AttendSpan();
    if (value_basis != value_basis_ || summed_tiles_ == kTilesToUnload) Unload();
    coded_ = !recode;

    TokenBits* seen_by_row = prefill_.seen + span_size_ * prefill_.rows;
    const SeenTokens seen = viewer_.Look(tile, seen_by_row);
    if (seen.by_any == 0) return;
    if (!std::exchange(coded_, true)) {
      key_basis_ = key_basis;
      offset_ = tile.offset;
      turner_.TurnFor(tile, buffers_);
      PackQueries(key_basis, buffers_, prefill_);
    }
    if (summed_tiles_++ == 0) {
      value_basis_ = value_basis;
      columns_ = PackedColumns(value_basis, buffers_.value_dim);
      std::fill_n(prefill_.output, prefill_.rows * columns_, 0.0F);
      std::fill_n(prefill_.sum, prefill_.rows, 0.0F);
    }
    span_[span_size_] = {tile, Packed(tile, seen.by_any), seen, seen_by_row};
    ++span_size_;
  }

  void Finish() {
    Unload();
    turner_.TurnFor(Tile(), buffers_);
  }

 private:
  PackedTile TileAt(uint8_t* tiles, int64_t index) const {
    Arena arena(tiles + index * prefill_.tile_bytes);
    return {arena, buffers_.queries.dim, buffers_.value_dim};
  }

  // No block waits for another: if a shared tile is not ready, it packs the same bytes for itself.
  PackedTile Packed(const Tile& tile, TokenBits seen) const {
    const auto pack = [&](uint8_t* tiles, int64_t index) HWY_ATTR {
      const PackedTile packed = TileAt(tiles, index);
      PackTile(tile, seen, buffers_, prefill_.divisors, packed);
      return packed;
    };
    const SharedTiles& shared = prefill_.shared;
    const int64_t index = tile.position / kTileTokens - shared.tiles.first;
    if (index < 0 || index >= shared.tiles.count || tile.count < kTileTokens)
      return pack(prefill_.span, span_size_);
    const uint64_t hash = MixBits(divisors_hash_ + seen) | 1;
    std::atomic<uint64_t>& state = AsAtomic(shared.states[index]);
    uint64_t found = state.load(std::memory_order_acquire);
    if (found == hash) return TileAt(shared.memory, index);
    if (found != SharedTiles::kEmpty ||
        !state.compare_exchange_strong(found, SharedTiles::kBeingPacked)) {
      return pack(prefill_.span, span_size_);
    }
    const PackedTile packed = pack(shared.memory, index);
    state.store(hash, std::memory_order_release);
    return packed;
  }

  void AttendSpan() {
    const std::span span(span_, std::exchange(span_size_, 0));
    for (int64_t first = 0; !span.empty() && first < rows_; first += kGroupRows)
      GroupAttention(logits_, buffers_, prefill_, first, columns_)
          .Attend(span, KeyRunSteps(key_basis_));
  }

  // Undoes the rotation of all that has been summed, and adds it to the state.
  void Unload() {
    AttendSpan();
    if (std::exchange(summed_tiles_, 0) == 0) return;
    const PartialState& state = buffers_.state;
    for (int64_t first = 0; first < rows_; first += kLanes) {
      const FloatRows sums{buffers_.rotated_output, buffers_.wide_stride,
                           static_cast<int>(std::min(kLanes, rows_ - first))};
      UnpackOutput(value_basis_, buffers_.value_dim, prefill_.output + first * columns_, sums,
                   buffers_.scoring.temporary);
      for (int64_t row = first; row < first + sums.count; ++row) {
        const float keep = std::exp2(state.max[row] - prefill_.max[row]);
        state.max[row] = prefill_.max[row];
        state.sum[row] = state.sum[row] * keep + prefill_.sum[row];
        float* output = state.output + row * state.stride;
        const float* added = sums.Row(row - first);
        for (int64_t i = 0; i < buffers_.value_dim; ++i) output[i] = output[i] * keep + added[i];
      }
    }
  }

  const LogitRule logits_;
  const AttendBuffers buffers_;
  const PrefillBuffers prefill_;
  const int64_t rows_;
  const TileViewer viewer_{buffers_.visible, buffers_.masks, rows_};
  uint64_t divisors_hash_ = 0;
  QueryTurner turner_;

  bool coded_ = false;  // Whether the queries are packed, for these two.
  const CpuCodec* key_basis_ = nullptr;
  int32_t offset_ = 0;

  int64_t summed_tiles_ = 0;  // In prefill_.output or in the span, with values of these two.
  const CpuCodec* value_basis_ = nullptr;
  int64_t columns_ = 0;

  SpanTile span_[kSpanTiles];
  int64_t span_size_ = 0;
};

}  // namespace

void AttendInBytes(TileSource& source, const LogitRule& logits, const AttendBuffers& buffers,
                   const PrefillBuffers& prefill) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  PrefillAttention attention(logits, buffers, prefill);
  while (const Tile* tile = source.Next()) attention.Add(*tile);
  attention.Finish();
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
