// Keys with a few large channels, and queries shrunk to match, so that no score changes.
#ifndef KVSIFT_TESTS_SUPPORT_OUTLIERS_H_
#define KVSIFT_TESTS_SUPPORT_OUTLIERS_H_

#include "support/cache.h"

namespace kvsift::test {

// Two channels of each KV head, and others in the next head.
inline bool IsOutlier(int64_t kv_head, int64_t channel) {
  return channel == 3 + kv_head || channel == 20 + 2 * kv_head;
}

// `vectors` are keys or queries.
inline Array Stretched(Array vectors, int64_t kv_heads, float gain) {
  for (int64_t row = 0; row < vectors.rows(); ++row) {
    for (int64_t head = 0; head < vectors.heads(); ++head) {
      for (int64_t i = 0; i < vectors.dim(); ++i) {
        if (IsOutlier(head * kv_heads / vectors.heads(), i)) vectors.Vector(row, head)[i] *= gain;
      }
    }
  }
  return vectors;
}

// Values that are a slice of the keys are stretched with them.
inline Tokens StretchedTokens(const kvs_layer& layer, int64_t count, float gain, Random& random) {
  Tokens tokens = GaussianTokens(layer, count, random);
  tokens.keys = Stretched(tokens.keys, layer.kv_heads, gain);
  if ((layer.flags & KVS_LAYER_VALUES_IN_KEYS) != 0)
    tokens.values = tokens.keys.FirstChannels(ValueDim(layer));
  return tokens;
}

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_OUTLIERS_H_
