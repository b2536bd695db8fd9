// Top-k by the library, and by a stable sort.
#ifndef KVSIFT_TESTS_SUPPORT_TOP_K_H_
#define KVSIFT_TESTS_SUPPORT_TOP_K_H_

#include <cstdint>
#include <vector>

#include "kvsift/top_k.h"
#include "support/array.h"
#include "support/tensor.h"

namespace kvsift::test {

// Each has the shape of the scores, with k as its last size.
struct Ranking {
  Array indices;
  Array scores;
};

// Ranks along the last axis. `lengths` has one entry for each vector of `scores`, or none.
Ranking SortedTopK(const Array& scores, int64_t k, const std::vector<int64_t>& lengths = {});
testing::AssertionResult Identical(const Ranking& actual, const Ranking& expected);

struct TopKCall {
  std::vector<int64_t> lengths = {};
  Type score_type = Type::kF32;  // The scores must be exact in it.
  Type integer_type = Type::kInt32;
  Layout layout = Layout::kCompact;
};

// kvs_top_k() agrees exactly with SortedTopK() at each k, and spares the guard bytes.
testing::AssertionResult AgreesWithSort(kvs_context* context, const Array& scores,
                                        const std::vector<int64_t>& ks, const TopKCall& call = {});

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_TOP_K_H_
