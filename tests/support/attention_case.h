// One seeded call of kvs_batch_attend(), described as data and judged by the reference.
#ifndef KVSIFT_TESTS_SUPPORT_ATTENTION_CASE_H_
#define KVSIFT_TESTS_SUPPORT_ATTENTION_CASE_H_

#include <cstdint>
#include <vector>

#include "support/cache.h"
#include "support/reference.h"
#include "support/tensor.h"

namespace kvsift::test {

// One sequence of the batch.
struct Member {
  int64_t cached;   // Tokens appended before the call.
  int64_t queries;  // Its rows of the queries.
  int64_t fresh;    // Its rows of the new keys. If no member has any, the call gives none.
};

struct AttentionCase {
  kvs_layer layer = Layer(2, 64);
  int64_t group = 4;  // Query heads for each KV head.
  std::vector<Member> members = {};
  AttentionRules rules = {};  // The window comes from `layer`.
  int64_t splits = 0;
  const char* recent_format = "f16";
  Type input_type = Type::kF32;
  Type output_type = Type::kF32;
  Layout layout = Layout::kCompact;
};

// Checks each member's output, log-sum-exp and new length, and the guard bytes.
testing::AssertionResult MatchesReference(kvs_context* context, const AttentionCase& spec);

// The same for a decode step and for a chunk of prefill, each with and without new keys, over
// `cached` tokens. Ignores `spec.members`.
testing::AssertionResult MatchesOnEveryPath(kvs_context* context, AttentionCase spec,
                                            int64_t cached = 461, int64_t chunk = 19);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_ATTENTION_CASE_H_
