// The arguments of sparse attention, and the rule for what a sequence may sample from.
#pragma once

#include <cmath>

#include "backend/attention_args.h"

namespace kvs {

inline constexpr int64_t kWalkTokens = 4096;
inline constexpr int64_t kLeastShareTokens = 256;
inline constexpr int64_t kMaxSparseQueries = 16;  // More would dilute a draw that they share.

struct SparseArgs {
  int64_t BudgetFor(int64_t tokens) const {
    if (budget_tokens > 0) return std::min(budget_tokens, tokens);
    return std::max<int64_t>(std::llround(budget_share * static_cast<double>(tokens)),
                             kLeastShareTokens);
  }

  // The candidates are the `sealed` pages that the first query and the last both see whole.
  StatusOr<SparseRequest> Plan(const AttentionRequest& request, const Mask& mask,
                               RowRange sealed) const {
    const int64_t budget = BudgetFor(request.tokens());
    const int64_t most_drawn =
        std::min(budget + CeilDiv(request.tokens(), kWalkTokens), request.tokens());
    if (positions.given() && positions.width() < most_drawn) {
      return Invalid("positions has a capacity of %d; sequences[%d] needs %d", positions.width(),
                     request.index, most_drawn);
    }
    if (request.queries.count == 0 || request.queries.count > kMaxSparseQueries)
      return SparseRequest();
    const int64_t first_query = request.QueryPosition(0);
    const int64_t begin = mask.Begin(request.QueryPosition(request.queries.count - 1));
    const int64_t end = std::min(mask.tree ? first_query : mask.End(first_query, request.tokens()),
                                 request.paged_tokens);
    const int64_t first = std::max(sealed.first, CeilDiv(begin, kPageTokens));
    const int64_t count = std::min(sealed.first + sealed.count, end / kPageTokens) - first;
    return budget < count * kPageTokens ? SparseRequest{{first, count}, budget} : SparseRequest();
  }

  std::span<const SparseRequest> requests;
  int64_t budget_tokens = 0;  // One of these two is above 0.
  double budget_share = 0;
  uint64_t seed = 0;  // The layer is mixed in.
  bool top_k = false;
  bool always = false;  // Even where dense attention is faster.

  // Reports, each of which may be left out.
  Tensor dense;          // [requests] bool
  Tensor tokens_read;    // [rows, q_heads] int32
  Tensor sampled_share;  // [rows, q_heads] f32
  Tensor positions;      // [requests, heads, capacity] int32
  Tensor probabilities;  // [requests, heads, capacity] f32
};

}  // namespace kvs
