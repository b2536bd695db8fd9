// Finds outlier key channels, and the divisors that level them. GPU kernels read this too, and get
// the same bits.
//
// FibQuant has one scale for a whole vector, so outlier channels cost the others their precision.
// Keys are thus encoded as (key - page mean) / divisors, and queries are multiplied to match.
//
// A sequence fits them to its tokens 1 to 127 as rounded to the unsealed type, or to tokens 64 to
// 127 under a window of 64 or less. A standalone index fits them to pages spread over its keys.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "core/portable.h"

namespace kvs {

inline constexpr int kMostFitPages = 16;  // Of more, this many are sampled evenly.
inline constexpr float kMaxDivisor = 0x1p20F;
// Without divisors, a page is refused if a spread passes this many median magnitudes.
inline constexpr float kMostUnlevelledSpread = 16;

constexpr bool IsDivisor(float value) { return value >= 1 && value <= kMaxDivisor; }

// One head's row of [heads, key_dim] divisors. Null, which stands for 1s, stays null.
constexpr const float* DivisorsOfHead(const float* divisors, int64_t head, int64_t key_dim) {
  return divisors != nullptr ? divisors + head * key_dim : nullptr;
}

// Multiplies a query's channel to match levelled keys, or restores a levelled key's channel.
constexpr float TimesDivisor(float value, const float* divisors_of_head, int64_t channel) {
  return divisors_of_head != nullptr ? value * divisors_of_head[channel] : value;
}

// One channel of one head, over some pages. Doubles, since a bf16 key's square overflows a float.
struct ChannelSums {
  constexpr void Add(double key) {
    page_sum += key;
    page_squares += key * key;
  }

  constexpr void EndPage(int tokens) {
    const double about_mean = tokens > 0 ? page_squares - page_sum * page_sum / tokens : 0;
    deviations += about_mean > 0 ? about_mean : 0;
    squares += page_squares;
    page_sum = page_squares = 0;
  }

  // Root sums of squares: about each page's mean, and about 0. Only their ratios matter.
  KVS_PORTABLE float spread() const { return static_cast<float>(::sqrt(deviations)); }
  KVS_PORTABLE float magnitude() const { return static_cast<float>(::sqrt(squares)); }

  double page_sum = 0;
  double page_squares = 0;
  double deviations = 0;
  double squares = 0;
};

// The spreads and magnitudes of one head's channels. Medians leave out channels that are all zeros.
class ChannelSpreads {
 public:
  KVS_PORTABLE ChannelSpreads(const float* spreads, const float* magnitudes, int dim)
      : spreads_(spreads), dim_(dim) {
    const int zeros = CountBelow(magnitudes, 1);
    const int middle = zeros + (dim - zeros) / 2;
    if (zeros == dim) return;
    median_magnitude_ = Select(magnitudes, middle);
    // Near-identical tokens vary only in the channels that RoPE rotates quickly. The floor keeps
    // those channels from being taken for outliers.
    const float median_spread = Select(spreads, middle);
    usual_spread_ = median_spread > median_magnitude_ / 2 ? median_spread : median_magnitude_ / 2;
  }

  // Levelling a model's ordinary large channels hurts, since its queries are large there too. So a
  // channel is left alone up to 4 usual spreads, and brought down to 4 up to 5. Beyond that it is
  // more and more surely an outlier, and is brought lower: down to 2 from 10 on.
  //
  // RoPE moves a spread between the two channels of a pair as the position grows, so they share
  // their root mean square. A channel that is not known to turn is its own `partner`.
  KVS_PORTABLE float Divisor(int channel, int64_t partner) const {
    const double own = spreads_[channel];
    const double other = spreads_[partner];
    const float ratio = static_cast<float>(::sqrt((own * own + other * other) / 2)) / usual_spread_;
    if (!(ratio > 4)) return 1;
    const float divisor = ratio / (ratio < 5 ? 4 : ratio < 10 ? 20 / ratio : 2);
    return divisor < kMaxDivisor ? divisor : kMaxDivisor;
  }

  KVS_PORTABLE bool NeedsDivisor(int channel) const {
    return spreads_[channel] > kMostUnlevelledSpread * median_magnitude_;
  }

 private:
  // Floats that are not negative have the order of their bits.
  KVS_PORTABLE int CountBelow(const float* values, int32_t bits) const {
    int count = 0;
    for (int i = 0; i < dim_; ++i) count += std::bit_cast<int32_t>(values[i]) < bits ? 1 : 0;
    return count;
  }

  // The value at that place in sorted order, found a bit at a time so that it needs no memory.
  KVS_PORTABLE float Select(const float* values, int place) const {
    int32_t bits = 0;
    for (int32_t bit = 1 << 30; bit > 0; bit >>= 1) {
      if (CountBelow(values, bits | bit) <= place) bits |= bit;
    }
    return std::bit_cast<float>(bits);
  }

  const float* spreads_;
  int dim_;
  float median_magnitude_ = 0;
  float usual_spread_ = 0;
};

}  // namespace kvs
