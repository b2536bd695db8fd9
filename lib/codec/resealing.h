// The rules for sealing tokens that a caller has read from a sealed page. GPU kernels read this
// too, and give the same bytes.
//
// If the target still holds those tokens, they are survivors and keep their codes. Otherwise they
// encode to their old codes only about their old mean. Their own mean is that plus the mean of the
// coding errors, so the old one is recovered by moving the mean until the errors sum to zero.
#pragma once

#include <cmath>

#include "codec/format_table.h"
#include "codec/page_layout.h"
#include "core/numbers.h"

namespace kvs {

inline constexpr int kMostMeanSteps = 8;

// `type` is f16 or bf16.
KVS_PORTABLE inline float RoundedToHalf(Type type, float value) {
  return type == Type::kF16 ? FromF16(ToF16(value)) : FromBf16(ToBf16(value));
}

// Whether `given`, already rounded to the `unsealed` type, could be `decoded` after a round trip
// through a tensor of any float type.
KVS_PORTABLE inline bool CameFrom(float given, float decoded, Type unsealed) {
  // Rounding is slow, and moves a value by less than this.
  if (!(::fabsf(given - decoded) <= ::fabsf(decoded) * 0x1p-7F + 0x1p-23F)) return false;
  const Type other = unsealed == Type::kF16 ? Type::kBf16 : Type::kF16;
  return given == RoundedToHalf(unsealed, decoded) ||
         given == RoundedToHalf(unsealed, RoundedToHalf(other, decoded));
}

// The least share of a new vector's squared length that coding can lose: Shannon's bound for
// FibQuant's rate, and about half of what fp8 loses.
KVS_PORTABLE inline double LeastCodingError(const FormatTraits& format, int code_bits,
                                            int block_size) {
  return format.fib() ? ::exp2(-2.0 * code_bits / block_size) : 3.5e-4;
}

// Orders a page's keys by their bf16 scales, which are not negative, and then by the lower slot.
constexpr int RankOfScale(uint16_t scale, int slot) {
  return scale * kPageTokens + (kPageTokens - 1 - slot);
}

// Two keys rule out most pages: that of the top rank, whose codes a moved mean disturbs least, and
// its nearest live neighbour, which there must be.
constexpr SlotBits TrialSlots(int top_rank, SlotBits live) {
  const int slot = kPageTokens - 1 - top_rank % kPageTokens;
  const SlotBits top = SlotBits{1} << slot;
  for (int distance = 1;; ++distance) {
    if ((live & top << distance) != 0) return top | top << distance;
    if ((live & top >> distance) != 0) return top | top >> distance;
  }
}

// Sums over tokens, for eight channels of the keys. An error is a key less its decoded value, and a
// residual is a key less the stored mean.
struct OctetErrors {
  KVS_PORTABLE void Add(const float* given, const float* decoded, const float* mean) {
    for (int i = 0; i < 8; ++i) {
      const float error = given[i] - decoded[i];
      const float residual = given[i] - mean[i];
      errors[i] += error;
      error_squares[i] += error * error;
      residuals[i] += residual;
      residual_squares[i] += residual * residual;
    }
  }

  // The mean of channel i at which its errors would sum to zero, as `type` stores it.
  KVS_PORTABLE float NextMean(int i, float mean, int tokens, Type type) const {
    const float limit = type == Type::kF16 ? kF16Max : kBf16Max;
    const float next = mean + errors[i] / static_cast<float>(tokens);
    return RoundedToHalf(type, ::fminf(::fmaxf(next, -limit), limit));
  }

  float errors[8] = {};
  float error_squares[8] = {};
  float residuals[8] = {};
  float residual_squares[8] = {};
};

// The same over all channels of one head, after levelling. Each field is a sum of squares over
// tokens. They only meet thresholds, so the order of the channels does not matter.
struct KeyErrors {
  // `divisors` are those of the eight channels, or null.
  KVS_PORTABLE void Add(const OctetErrors& sums, const float* divisors, int tokens) {
    for (int i = 0; i < 8; ++i) {
      const double weight = divisors != nullptr ? 1 / (divisors[i] * divisors[i]) : 1;
      errors += weight * sums.error_squares[i];
      shared_error += weight * sums.errors[i] * sums.errors[i] / tokens;
      residuals += weight * sums.residual_squares[i];
      offset += weight * sums.residuals[i] * sums.residuals[i] / tokens;
    }
  }

  KVS_PORTABLE void AddStep(float from, float to, float divisor, int tokens) {
    const double moved = (to - from) / divisor;
    step += moved * moved * tokens;
  }

  // With survivors decoding to themselves and new keys to the stored mean. Coding errors grow with
  // the residuals, so this compares coding the new keys about that mean with coding all about their
  // own. The margin keeps a few survivors among like keys from being encoded again and again.
  KVS_PORTABLE bool StoredMeanFits() const { return errors <= 1.25 * (residuals - offset); }

  // Whether the codes fit too well for new keys, but for an error that all share, as they do about
  // a mean that has moved.
  KVS_PORTABLE bool CameFromCodes(double least_error, int tokens) const {
    return (errors - shared_error) * tokens < least_error * residuals * (tokens - 1);
  }

  // Whether the mean's step is too short to change a code or a scale.
  KVS_PORTABLE bool Settled(double least_error) const {
    return step <= 0x1p-11 * least_error * residuals;
  }

  double errors = 0;
  double shared_error = 0;  // The mean of the errors.
  double residuals = 0;
  double offset = 0;  // Of the keys' own mean from the stored one.
  double step = 0;    // Of the next mean from the stored one.
};

}  // namespace kvs
