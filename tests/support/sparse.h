// Calls of kvs_batch_attend_sparse(), judged by the reference over the tokens that they report.
#ifndef KVSIFT_TESTS_SUPPORT_SPARSE_H_
#define KVSIFT_TESTS_SUPPORT_SPARSE_H_

#include <cstdint>
#include <vector>

#include "kvsift/sparse.h"
#include "support/step.h"

namespace kvsift::test {

// Both stay sparse even where dense attention would be faster.
kvs_sparse_options TokenBudget(int64_t tokens, uint64_t seed = 1,
                               kvs_sparse_rule rule = KVS_RULE_SAMPLE);
kvs_sparse_options ShareBudget(double share);

// All that the call reports about one sequence.
struct Sampled {
  int64_t Count(int64_t kv_head) const;

  Attended attended;
  bool dense;
  Array tokens_read;    // [rows, q_heads]
  Array sampled_share;  // [rows, q_heads]
  Array positions;      // [1, kv_heads, capacity]
  Array probabilities;  // [1, kv_heads, capacity]
};

// By default the lists get the least capacity with which the header lets every sequence sample.
std::vector<Sampled> AttendSparse(const Step& step, kvs_sparse_options sparse,
                                  int64_t capacity = 0);
// One sequence with no new keys.
Sampled AttendSparse(const Sequence& sequence, const Array& queries,
                     const kvs_sparse_options& sparse, const AttentionRules& rules = {});

testing::AssertionResult SameBits(const Sampled& actual, const Sampled& expected);

// Makes the call. Each sequence must go dense exactly when the header says, draw only candidates
// and between one budget and one for each query, match the reference in its output and reports, and
// grow as it should.
testing::AssertionResult MatchesItsDraw(const Step& step, const kvs_sparse_options& sparse);

// `[kv_heads, tokens]`: each query's softmax over the index's scores, summed over the group.
Array EstimatedWeights(const Sequence& sequence, const Array& queries, const AttentionRules& rules);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_SPARSE_H_
