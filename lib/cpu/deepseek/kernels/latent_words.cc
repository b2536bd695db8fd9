// Latent attention in int16 ("words"). A tile is unpacked once and serves as both keys and values.
// Heads lie across the lanes of its scores, so the softmax needs no sum across lanes.
#include <algorithm>
#include <cmath>

#include "cpu/attention/kernels/softmax.h"
#include "cpu/deepseek/kernels/entry_products.h"
#include "cpu/deepseek/kernels/entry_staging.h"
#include "cpu/deepseek/latent_keys.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int kLatentRows = kHas32Registers ? 8 : 4;  // Of a register tile.
constexpr int64_t kKeyPairs = kTileTokens / 2;
// A word of a value is at most 2^15, so weights that sum to this cannot overflow 32 bits.
constexpr float kLargestWeightSum = 65000;
// Bounds a key's scale times a query's, so that rounding moves a logit by about 1e-3 at most.
constexpr float kLargestScoreUnit = 0x1.8p-23F;

class WordAttention {
 public:
  WordAttention(const LatentWordBuffers& buffers, const PartialState& state)
      : buffers_(buffers), state_(state) {
    std::fill_n(state.max, buffers.padded_heads, -kF32Max);
    std::fill_n(state.sum, buffers.padded_heads, 0.0F);
  }

  // Prefetches the first tile meanwhile. False if int16 is too coarse for the queries.
  bool LoadQueries(const LatentQueries& queries, PrefetchQueue& queue) {
    const LatentWordBuffers& b = buffers_;
    const bool in_place = queries.type == Type::kF32 && b.dim == b.padded_dim;
    std::fill(b.temporary + b.dim, b.temporary + b.padded_dim, 0.0F);
    for (int64_t head = 0; head < b.heads; ++head) {
      queue.LongStep();
      const uint8_t* query = queries.first + head * queries.stride;
      if (!in_place) Widen(queries.type, query, b.dim, b.temporary);
      const float* values = in_place ? reinterpret_cast<const float*>(query) : b.temporary;
      queue.LongStep();
      b.queries.gains[head] =
          queries.scale * PlaceHeadAsWords(values, b.dim, b.padded_dim, head, b.queries, b.words);
      if (std::isnan(b.queries.gains[head])) return false;
      largest_gain_ = std::max(largest_gain_, std::fabs(b.queries.gains[head]));
    }
    std::fill(b.queries.gains + b.heads, b.queries.gains + b.padded_heads, 0.0F);
    return true;
  }

  // Attends to the current tile, unless int16 is too coarse for it.
  bool Add(LatentKeys& keys) {
    const LatentWordBuffers& b = buffers_;
    count_ = std::ssize(keys.found());
    keys.queue().Drain();
    StageEntryWords(keys.codec(), keys.found(), {b.temporary, b.temporary_stride, 4},
                    {b.words, b.word_stride, b.padded_dim, units_});
    const auto fine = [this](float unit) { return unit * largest_gain_ <= kLargestScoreUnit; };
    if (!std::all_of(units_, units_ + count_, fine)) return false;
    keys.Advance();
    for (int64_t head = 0; head < b.heads; head += 2 * kLanes)
      head + kLanes < b.heads ? Score<2>(head, keys.queue()) : Score<1>(head, keys.queue());
    for (int64_t head = 0; head < RoundUp(b.heads, kLatentRows); head += kLanes)
      OnlineSoftmax(head);
    for (int64_t channel = 0; channel < b.value_dim; channel += 2 * kLanes)
      started_ ? Accumulate<true>(channel, keys.queue()) : Accumulate<false>(channel, keys.queue());
    started_ = true;
    return true;
  }

  void Finish() const {
    if (!started_) std::fill_n(state_.output, buffers_.heads * state_.stride, 0.0F);
    for (int64_t head = 0; head < buffers_.heads; ++head) {
      float* sums = state_.output + head * state_.stride;
      for (int64_t i = 0; i < buffers_.value_dim; i += 2 * kLanes)
        hn::StoreInterleaved2(LoadFloats(sums + i), LoadFloats(sums + i + kLanes), kF32, sums + i);
    }
  }

 private:
  float* ScoresOf(int64_t head) const { return buffers_.scores + head * kTileTokens; }
  float* WeightsOf(int64_t head) const {
    return buffers_.weights + head / kMaxLanes * kMaxLanes * kKeyPairs + head % kMaxLanes;
  }

  // Scores past the last key or head are of stale words, and reach no result.
  template <int kVectors>
  HWY_NOINLINE void Score(int64_t head, PrefetchQueue& queue) const {
    const int64_t steps = buffers_.padded_dim / 2;
    const int64_t stride = buffers_.word_stride;
    for (int64_t first = 0; first < count_; first += kLatentRows) {
      queue.LongStep();
      Ints sums[kLatentRows][kVectors];
      KVS_UNROLL
      for (auto& row : sums) {
        for (Ints& sum : row) sum = hn::Zero(kI32);
      }
      AddBroadcastProducts<AddingWordProducts>(buffers_.words + first * stride, stride,
                                               buffers_.queries.elements + head * steps, steps,
                                               sums);
      KVS_UNROLL
      for (int key = 0; key < kLatentRows; ++key) {
        for (int v = 0; v < kVectors; ++v) {
          StoreFloats(hn::Mul(hn::ConvertTo(kF32, sums[key][v]), Splat(units_[first + key])),
                      ScoresOf(head + v * kLanes) + (first + key) * kLanes);
        }
      }
    }
  }

  // Weights are rounded against their own tile's maximum, so earlier tiles do not change them.
  // Each is a difference of rounded running sums, so small ones still add up to their share.
  void OnlineSoftmax(int64_t head) const {
    const LatentWordBuffers& b = buffers_;
    float* scores = ScoresOf(head);
    const Floats gain = LoadFloats(b.queries.gains + head);
    Floats tile_max = Splat(-kF32Max);
    for (int64_t key = 0; key < count_; ++key)
      tile_max = hn::Max(tile_max, hn::Mul(LoadFloats(scores + key * kLanes), gain));
    Floats sum = hn::Zero(kF32);
    Floats total = hn::Zero(kF32);  // Of the weights times their values' units.
    const Floats tiny = Splat(0x1p-110F);
    Floats largest = tiny;
    for (int64_t key = 0; key < count_; ++key) {
      const Floats weight =
          Exp2(hn::Sub(hn::Mul(LoadFloats(scores + key * kLanes), gain), tile_max));
      const Floats scaled = hn::Mul(weight, Splat(units_[key]));
      sum = hn::Add(sum, weight);
      total = hn::Add(total, scaled);
      largest = hn::Max(largest, scaled);
      StoreFloats(total, scores + key * kLanes);
    }
    for (int64_t key = count_; key < kTileTokens; ++key) StoreFloats(total, scores + key * kLanes);
    const Floats scale = hn::Min(hn::Div(Splat(32766), largest),
                                 hn::Div(Splat(kLargestWeightSum), hn::Max(total, tiny)));
    float* weights = WeightsOf(head);
    Ints coded = hn::Zero(kI32);
    for (int64_t pair = 0; pair < kKeyPairs; ++pair, scores += 2 * kLanes) {
      const Ints middle = RoundToInts(hn::Mul(LoadFloats(scores), scale));
      const Ints low = hn::Sub(middle, coded);
      coded = RoundToInts(hn::Mul(LoadFloats(scores + kLanes), scale));
      const Ints high = hn::Sub(coded, middle);
      StoreFloats(AsFloats(hn::Or(low, hn::ShiftLeft<16>(high))), weights + pair * kMaxLanes);
    }

    const Floats before = LoadFloats(state_.max + head);
    const Floats max = hn::Max(before, tile_max);
    const Floats keep = Exp2(hn::Sub(before, max));
    const Floats share = Exp2(hn::Sub(tile_max, max));
    StoreFloats(max, state_.max + head);
    StoreFloats(hn::MulAdd(LoadFloats(state_.sum + head), keep, hn::Mul(sum, share)),
                state_.sum + head);
    StoreFloats(keep, b.keep + head);
    StoreFloats(hn::Div(share, scale), b.gains + head);
  }

  // A vector of words holds 2 * kLanes channels. Interleaving two keys' words separates the even
  // channels from the odd, and the output stays in that order until Finish().
  template <bool kAdds>
  HWY_NOINLINE void Accumulate(int64_t channel, PrefetchQueue& queue) const {
    const LatentWordBuffers b = buffers_;
    const PartialState state = state_;
    const int64_t steps = RoundUp(CeilDiv(count_, 2), kStepsAtOnce);
    HWY_ALIGN float panels[2 * kKeyPairs * kLanes];
    const float* words = b.words + channel / 2;
    for (int64_t pair = 0; pair < steps; ++pair, words += 2 * b.word_stride) {
      const Words low = AsWords(LoadFloats(words));
      const Words high = AsWords(LoadFloats(words + b.word_stride));
      StoreFloats(AsFloats(hn::InterleaveLower(kI16, low, high)), panels + pair * kLanes);
      StoreFloats(AsFloats(hn::InterleaveUpper(kI16, low, high)), panels + (steps + pair) * kLanes);
    }
    for (int64_t first = 0; first < b.heads; first += kLatentRows) {
      if (first / kLatentRows % 2 == 0) queue.LongStep();
      float* outputs = state.output + first * state.stride + channel;
      Ints sums[kLatentRows][2];
      KVS_UNROLL
      for (int r = 0; r < kLatentRows; ++r) {
        sums[r][0] = sums[r][1] = hn::Zero(kI32);
        PrefetchNear(reinterpret_cast<uintptr_t>(outputs + r * state.stride));
      }
      AddBroadcastProducts<AddingWordProducts, kMaxLanes>(WeightsOf(first), 1, panels, steps, sums);
      KVS_UNROLL
      for (int r = 0; r < kLatentRows; ++r) {
        const Floats keep = Splat(b.keep[first + r]);
        const Floats gain = Splat(b.gains[first + r]);
        for (int v = 0; v < 2; ++v) {
          float* output = outputs + r * state.stride + v * kLanes;
          const Floats kept = kAdds ? hn::Mul(LoadFloats(output), keep) : hn::Zero(kF32);
          StoreFloats(hn::MulAdd(hn::ConvertTo(kF32, sums[r][v]), gain, kept), output);
        }
      }
    }
  }

  const LatentWordBuffers buffers_;
  const PartialState state_;
  float largest_gain_ = 0;  // Of the queries.
  bool started_ = false;
  int64_t count_ = 0;  // Keys in the current tile.
  float units_[kTileTokens] = {};
};

}  // namespace

void AttendInWords(const LatentQueries& queries, LatentKeys& keys, const LatentWordBuffers& buffers,
                   const PartialState& state) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  WordAttention attention(buffers, state);
  bool fine = attention.LoadQueries(queries, keys.queue());
  while (fine && !keys.found().empty()) fine = attention.Add(keys);
  attention.Finish();
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
