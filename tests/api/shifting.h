// Shifts, and the float64 reference for layers with RoPE or kept first tokens.
#ifndef KVSIFT_TESTS_API_SHIFTING_H_
#define KVSIFT_TESTS_API_SHIFTING_H_

#include <algorithm>
#include <limits>

#include "support/errors.h"
#include "support/reference.h"
#include "support/rope.h"
#include "support/tensor.h"

namespace kvsift::test {

// It borrows `rope`.
inline kvs_layer RopedLayer(kvs_layer layer, const kvs_rope& rope) {
  layer.rope = &rope;
  return layer;
}

inline kvs_layer KeepingLayer(kvs_layer layer, int64_t window, int64_t keep_first) {
  layer.keep_first = keep_first;
  return WindowedLayer(layer, window);
}

inline int64_t WholePages(int64_t tokens) { return (tokens + kPage - 1) / kPage * kPage; }

inline int64_t Shift(const Sequence& sequence, int64_t keep, int64_t drop) {
  int64_t dropped = -1;
  Must(kvs_sequence_shift(sequence.get(), keep, drop, &dropped));
  return dropped;
}

// Row i is turned by `positions + i * step`.
inline Array Turned(Array vectors, const Rope& rope, int64_t positions, int64_t step = 0) {
  for (int64_t row = 0; row < vectors.rows(); ++row) {
    for (int64_t head = 0; head < vectors.heads(); ++head)
      rope.Turn(vectors.Vector(row, head), positions + row * step);
  }
  return vectors;
}

// What a shift of whole pages leaves. `rope` may be null.
inline Tokens AfterShift(const Tokens& tokens, const Rope* rope, int64_t keep, int64_t drop) {
  Tokens moved = tokens.Rows(keep + drop, tokens.count());
  if (rope != nullptr) moved.keys = Turned(moved.keys, *rope, -drop);
  Tokens all = tokens.Rows(0, keep);
  all.Extend(moved);
  return all;
}

inline bool IsFreed(const Sequence& sequence, int64_t first, int64_t position) {
  return position >= WholePages(sequence.Described(0).keep_first) && position < first;
}

// `tokens` has a row for each position. This zeroes those that layer 0's window has freed.
inline Tokens WithoutFreed(Tokens tokens, const Sequence& sequence) {
  const int64_t first = sequence.First();
  for (int64_t row = 0; row < first; ++row) {
    for (int64_t head = 0; IsFreed(sequence, first, row) && head < tokens.keys.heads(); ++head) {
      std::ranges::fill(tokens.keys.Vector(row, head), 0);
      std::ranges::fill(tokens.values.Vector(row, head), 0);
    }
  }
  return tokens;
}

// Every position of layer 0, with zeros for those that are freed.
inline Tokens ReadAll(const Sequence& sequence) {
  const kvs_layer& layer = sequence.Described(0);
  const int64_t kept = std::min(WholePages(layer.keep_first), sequence.First());
  const auto rows = [&](int64_t count, int64_t dim) { return Shape{count, layer.kv_heads, dim}; };
  Tensor keys(rows(kept, layer.key_dim));
  Tensor values(rows(kept, ValueDim(layer)));
  Must(kvs_sequence_read(sequence.get(), 0, 0, keys.get(), values.get(), nullptr));
  Tokens all{keys.Read(), values.Read()};
  const int64_t freed = sequence.First() - kept;
  all.Extend({Array(rows(freed, layer.key_dim)), Array(rows(freed, ValueDim(layer)))});
  all.Extend(sequence.Read());
  return all;
}

// A bias for the reference that hides what layer 0 does, from the last queries of `tokens` keys.
inline Array HiddenByLayer(const Sequence& sequence, const Array& queries, int64_t tokens) {
  const kvs_layer& layer = sequence.Described(0);
  const int64_t first = sequence.First();
  Array bias({queries.rows(), queries.heads(), tokens});
  for (int64_t row = 0; row < queries.rows() && layer.window > 0; ++row) {
    const int64_t begin = std::max(tokens - queries.rows() + row + 1 - layer.window, first);
    for (int64_t head = 0; head < queries.heads(); ++head) {
      for (int64_t key = layer.keep_first; key < begin; ++key)
        bias.Vector(row, head)[key] = -std::numeric_limits<float>::infinity();
    }
  }
  return bias;
}

// Attends to layer 0, appending any `fresh` tokens, and compares with the reference.
inline testing::AssertionResult AttendsToWhatItHolds(
    const Sequence& sequence, const Array& queries, const Tokens* fresh = nullptr,
    const kvs_attend_options& options = Sized<kvs_attend_options>()) {
  Tokens all = ReadAll(sequence);
  if (fresh != nullptr) all.Extend(*fresh);
  const Array bias = HiddenByLayer(sequence, queries, all.count());
  return Matches(sequence.Attend(queries, fresh, 0, options),
                 ReferenceAttention(queries, all, {.window = options.window}, &bias),
                 KernelTolerance(sequence.Described(0)));
}

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_API_SHIFTING_H_
