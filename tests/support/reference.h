// Attention in float64, straight from its definition, and the error that kernels may have.
#ifndef KVSIFT_TESTS_SUPPORT_REFERENCE_H_
#define KVSIFT_TESTS_SUPPORT_REFERENCE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "support/cache.h"

namespace kvsift::test {

struct AttentionRules {
  float scale = 0;  // 0 means 1 / sqrt(key_dim).
  float softcap = 0;
  int64_t window = 0;  // Counts the query's own token.
  bool causal = true;
  std::vector<float> sinks = {};  // One for each query head, or none.
};

// `queries` is `[rows, q_heads, key_dim]`; the last is at the position of the last token.
// `bias`, if given, is `[rows, q_heads, tokens]`, and is added after any soft cap.
Attended ReferenceAttention(const Array& queries, const Tokens& tokens,
                            const AttentionRules& rules = {}, const Array* bias = nullptr);

// The greatest relative L2 error against the reference over the stored values, on unit Gaussian
// inputs: 1e-5 for f32, 2e-3 for f16, 1e-2 for bf16 and fp8, and for FibQuant the lesser of 1.5%
// and a quarter of the codec's own error.
double KernelTolerance(const std::string& format);
// The looser of the layer's two formats.
double KernelTolerance(const kvs_layer& layer);

testing::AssertionResult Matches(const Attended& actual, const Attended& expected,
                                 double tolerance);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_REFERENCE_H_
