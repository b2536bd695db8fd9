// Attention as it is defined: every score, a softmax, then the product with the values. It decodes
// each token and shares no arithmetic with the fast kernel, so that each can check the other.
#pragma once

#include "cpu/attention/query_rows.h"
#include "cpu/attention/sources/tensor_tiles.h"

namespace kvs::cpu {

struct NaiveBuffers {
  // For `rows` query rows over a range of `tokens`.
  NaiveBuffers(Arena& arena, int64_t rows, int64_t tokens, int64_t key_dim, int64_t value_dim)
      : score_stride(tokens + int64_t{2} * kTileTokens),
        scores(arena.Take<float>(rows * score_stride)),
        token_stride(WideStride(std::max(key_dim, value_dim))),
        decoded(arena.Take<float>(kTileTokens * token_stride)),
        sums(arena.Take<double>(rows * value_dim)) {}

  int64_t score_stride;
  float* scores;  // [rows, score_stride], from the start of the range's first page.
  int64_t token_stride;
  float* decoded;  // [64, token_stride]
  double* sums;    // [rows, value_dim]
};

// The rows have been prepared in `buffers`, and their state is left there.
void AttendNaively(const Kernels& kernels, const AttentionArgs& args,
                   const AttentionRequest& request, int64_t head, Visible range,
                   const AttendBuffers& buffers, const GatherBuffers& gather,
                   const NaiveBuffers& naive);

}  // namespace kvs::cpu
