// Checks that the operations on a batch of sequences share.
#pragma once

#include <span>

#include "absl/container/inlined_vector.h"
#include "cache/sequence.h"

namespace kvs {

inline constexpr int64_t kMaxQueryHeads = 65536;
inline constexpr int64_t kMaxBatch = int64_t{1} << 24;

// Not empty, and all of one cache.
using Batch = std::span<Sequence* const>;
using RowRanges = absl::InlinedVector<RowRange, 4>;

Status CheckDistinct(Batch batch);
Status CheckHeadRatio(const char* name, int64_t q_heads, int64_t kv_heads);
Status CheckGrowth(const PageChain& chain, int64_t tokens);

// Divides the rows of `tensor` among `count` sequences. With one, `offsets` may be null.
StatusOr<RowRanges> SplitRows(const char* name, const int64_t* offsets, int64_t count,
                              const Tensor& tensor);

// Shapes and types of keys and values that are to follow a layer's tokens.
Status CheckNewTokens(const LayerStorage& layer, const Tensor& keys, const Tensor& values);

Status CheckQueriesAndOutput(const LayerStorage& layer, const Tensor& queries,
                             const Tensor& output);
// The stored layer of one that takes keys or latents as they are.
StatusOr<int> AppendedLayer(const Cache& cache, int64_t layer);
Status CheckOwnLayer(const Cache& cache, int64_t layer);

// Everything that must hold before `rows` can be appended, their contents aside.
Status CheckAppendable(Batch batch, int64_t layer, int stored_layer,
                       std::span<const RowRange> rows);

}  // namespace kvs
