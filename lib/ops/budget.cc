#include "ops/budget.h"

#include <algorithm>
#include <cmath>

namespace kvs {
namespace {

Status CheckBudget(const SparseCall& call) {
  if (call.budget_tokens < 0)
    return Invalid("budget_tokens is %d; it must be positive", call.budget_tokens);
  if (!(call.budget_share >= 0 && call.budget_share <= 1))
    return Invalid("budget_share is %g; it must be above 0 and at most 1", call.budget_share);
  if ((call.budget_tokens == 0) == (call.budget_share == 0)) {
    return Invalid("budget_tokens is %d and budget_share is %g; exactly one must be above 0",
                   call.budget_tokens, call.budget_share);
  }
  return OkStatus();
}

Status CheckReports(const SparseArgs& sparse, const AttentionArgs& attention) {
  const int64_t count = std::ssize(attention.requests);
  const int64_t rows = attention.queries.shape[0];
  const int64_t q_heads = attention.queries.shape[1];
  const int64_t kv_heads = attention.layer->heads;
  if (sparse.dense.given()) KVS_TRY(CheckTyped(sparse.dense, Type::kBool, {count}, "[count]"));
  if (sparse.tokens_read.given())
    KVS_TRY(CheckTyped(sparse.tokens_read, Type::kI32, {rows, q_heads}, "[rows, q_heads]"));
  if (sparse.sampled_share.given())
    KVS_TRY(CheckTyped(sparse.sampled_share, Type::kF32, {rows, q_heads}, "[rows, q_heads]"));
  if (sparse.positions.given() || sparse.probabilities.given()) {
    KVS_TRY(CheckTyped(sparse.positions, Type::kI32, {count, kv_heads, kAnySize},
                       "[count, kv_heads, capacity]"));
  }
  if (sparse.probabilities.given()) {
    KVS_TRY(CheckTyped(sparse.probabilities, Type::kF32,
                       {count, kv_heads, sparse.positions.width()}, "[count, kv_heads, capacity]"));
  }
  return CheckOutputs({&sparse.dense, &sparse.tokens_read, &sparse.sampled_share, &sparse.positions,
                       &sparse.probabilities},
                      {&attention.queries, &attention.new_keys, &attention.new_values,
                       &attention.sinks, &attention.output, &attention.lse});
}

int64_t BudgetFor(const SparseCall& call, int64_t tokens) {
  if (call.budget_tokens > 0) return std::min(call.budget_tokens, tokens);
  return std::max<int64_t>(std::llround(call.budget_share * static_cast<double>(tokens)),
                           kLeastShareTokens);
}

// The sealed pages that the first query and the last both see whole.
RowRange Candidates(const PageChain& chain, const AttentionRequest& request, const Mask& mask) {
  const RowRange sealed = chain.SealedPages();
  const int64_t begin = mask.Begin(request.QueryPosition(request.queries.count - 1));
  const int64_t end =
      std::min(mask.End(request.QueryPosition(0), request.tokens()), request.paged_tokens);
  const int64_t first = std::max(sealed.first, CeilDiv(begin, kPageTokens));
  return {first,
          std::max<int64_t>(std::min(sealed.first + sealed.count, end / kPageTokens) - first, 0)};
}

}  // namespace

StatusOr<SparseRequests> PlanSampling(const SparseCall& call, Batch batch, int64_t layer,
                                      const AttentionArgs& attention) {
  KVS_TRY(CheckBudget(call));
  KVS_TRY(CheckReports(call.args, attention));
  SparseRequests requests(batch.size());
  for (size_t index = 0; index < batch.size(); ++index) {
    KVS_ASSIGN(const PageChain* chain, batch[index]->IndexedChainOf(layer));
    const AttentionRequest& request = attention.requests[index];
    const int64_t budget = BudgetFor(call, request.tokens());
    const int64_t most_drawn =
        std::min(budget + CeilDiv(request.tokens(), kWalkTokens), request.tokens());
    if (call.args.positions.given() && call.args.positions.width() < most_drawn) {
      return Invalid("positions has a capacity of %d; sequences[%d] needs %d",
                     call.args.positions.width(), index, most_drawn);
    }
    if (request.queries.count == 0 || request.queries.count > kMaxSparseQueries) continue;
    const RowRange pages = Candidates(*chain, request, attention.mask);
    if (budget < pages.count * kPageTokens) requests[index] = {pages, budget};
  }
  return requests;
}

}  // namespace kvs
