// DeepSeek's indexer, compressor and latent attention in float64, from their definitions.
#ifndef KVSIFT_TESTS_SUPPORT_ENTRY_REFERENCE_H_
#define KVSIFT_TESTS_SUPPORT_ENTRY_REFERENCE_H_

#include <string_view>
#include <vector>

#include "support/array.h"

namespace kvsift::test {

// An array without a shape leaves its step out.
struct TransformSteps {
  bool norm = false;
  Array norm_weights = {};
  Array frequencies = {};
  bool hadamard = false;
  const char* snap = nullptr;
};

// What a compressor is given.
struct RawRows {
  RawRows Rows(int64_t begin, int64_t end) const {
    return {values.Rows(begin, end), gates.Rows(begin, end), bias};
  }

  Array values;  // [tokens, width]
  Array gates;   // [tokens, width]
  Array bias;    // [ratio, width]
};

RawRows GaussianRawRows(int64_t tokens, int64_t ratio, int64_t dim, Random& random);
Array RopeFrequencies(int64_t pairs);

// Each vector rounded to a packed format.
Array Snapped(Array vectors, std::string_view format);
// Row i is at positions[i].
Array Transformed(Array vectors, const std::vector<int64_t>& positions,
                  const TransformSteps& steps);
// `[tokens / ratio, dim]`.
Array CompressedEntries(const RawRows& rows, const TransformSteps& steps);
// `[rows, entries]`.
Array IndexerScores(const Array& queries, const Array& weights, const Array& entries);

struct LatentResult {
  Array output;  // [rows, heads, value_dim]
  Array lse;     // [rows, heads]
};

// Row i attends to keys[i], which is `[count, dim]`.
LatentResult LatentAttention(const Array& queries, const std::vector<Array>& keys,
                             const Array& sinks, double scale, int64_t value_dim);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_ENTRY_REFERENCE_H_
