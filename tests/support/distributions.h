// Inputs that real models bring and Gaussian noise does not, on which biased rounding shows.
#ifndef KVSIFT_TESTS_SUPPORT_DISTRIBUTIONS_H_
#define KVSIFT_TESTS_SUPPORT_DISTRIBUTIONS_H_

#include "support/cache.h"

namespace kvsift::test {

enum class Distribution {
  kGaussian,
  kHeavyTails,       // Sharp queries, and tokens of log-normal lengths.
  kOffsets,          // Keys share a large offset, and values a larger one.
  kOutlierChannels,  // A few channels of the queries and of the values are large.
  kPeaks,       // A token of each page is 7 nats above a flat tail, whose values share an offset.
  kHighPeaks,   // Likewise, 10 nats above.
  kOneChannel,  // As kPeaks, with queries and keys that are 0 but for one channel.
  kSlowRise,    // The logits climb by 4 nats from the first token to the last.
};

// Reshapes unit Gaussian queries and tokens, for the default scale.
void Reshape(Distribution distribution, Array& queries, Tokens& tokens, Random& random);

// Multiplies channels [first, first + count) of every vector.
void ScaleChannels(Array& vectors, int64_t first, int64_t count, float factor);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_DISTRIBUTIONS_H_
