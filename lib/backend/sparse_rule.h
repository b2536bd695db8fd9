// What a sequence may sample from, and how much. GPU kernels read this too.
#pragma once

#include <algorithm>
#include <cmath>

#include "backend/requests.h"
#include "core/random.h"

namespace kvs {

inline constexpr int64_t kWalkTokens = 4096;
inline constexpr int64_t kLeastShareTokens = 256;
inline constexpr int64_t kMaxSparseQueries = 16;  // More are a prompt, which is attended densely.

// About how many of `tokens` a draw takes, for cost estimates. Each query has the whole budget, but
// they want many of the same tokens.
KVS_PORTABLE inline int64_t LikelyDrawn(int64_t queries, int64_t budget, int64_t tokens) {
  const double drawn = ::sqrt(static_cast<double>(queries)) * static_cast<double>(budget);
  return drawn < static_cast<double>(tokens) ? static_cast<int64_t>(drawn) : tokens;
}

// What one sequence may sample from.
struct SparseRequest {
  // Both are too few if some of the gaps lie outside `pages`.
  constexpr int64_t sealed_tokens() const { return (pages.count - gaps.entries) * kPageTokens; }
  constexpr int64_t candidates() const { return pages.count * kPageTokens - gaps.slots; }

  RowRange pages;      // Sealed but for the gaps, and wholly in reach of each of its queries.
  int64_t budget = 0;  // Fewer than the candidates; or 0 to attend densely.
  SealedGaps gaps{};   // The request's.
};

struct SparseRule {
  // Gives each layer its own draws from one seed.
  static constexpr uint64_t SeedOfLayer(uint64_t seed, int64_t layer) {
    return MixBits(MixBits(seed) + kGoldenGamma * (static_cast<uint64_t>(layer) + 1));
  }

  KVS_PORTABLE int64_t BudgetFor(int64_t tokens) const {
    if (budget_tokens > 0) return std::min(budget_tokens, tokens);
    const auto share = static_cast<int64_t>(::round(budget_share * static_cast<double>(tokens)));
    return share > kLeastShareTokens ? share : kLeastShareTokens;
  }

  // The bound on a draw's count that sparse.h promises.
  KVS_PORTABLE int64_t MostDrawn(int64_t queries, int64_t tokens) const {
    return std::min(queries * BudgetFor(tokens) + CeilDiv(tokens, kWalkTokens), tokens);
  }

  // The candidates are the shown slots of the sealed pages that the first query and the last both
  // reach whole. There are none if several queries' draw might not fit in a report with `room` for
  // that many tokens.
  KVS_PORTABLE SparseRequest Candidates(const AttentionRequest& request, const Mask& mask,
                                        int64_t room) const {
    const RowRange sealed = request.sealed;
    const int64_t queries = request.queries.count;
    if (queries == 0 || queries > kMaxSparseQueries) return {};
    if (queries > 1 && MostDrawn(queries, request.tokens()) > room) return {};
    const int64_t budget = BudgetFor(request.tokens());
    const int64_t first_query = request.QueryPosition(0);
    const int64_t begin = mask.Begin(request.QueryPosition(queries - 1));
    const int64_t end = std::min(mask.tree ? first_query : mask.End(first_query, request.tokens()),
                                 request.paged_tokens);
    const int64_t first = std::max(sealed.first, CeilDiv(begin, kPageTokens));
    const int64_t count = std::min(sealed.first + sealed.count, end / kPageTokens) - first;
    const SparseRequest draw{{first, count}, budget, request.gaps};
    return budget < draw.candidates() ? draw : SparseRequest();
  }

  // Of the walk that begins at `position`, in a sequence of that many tokens.
  constexpr uint64_t WalkSeed(int64_t head, int64_t tokens, int64_t position) const {
    const uint64_t of_head = MixBits(MixBits(seed + kGoldenGamma * head) + kGoldenGamma * tokens);
    return MixBits(of_head + kGoldenGamma * position);
  }

  int64_t budget_tokens = 0;  // One of these two is above 0.
  double budget_share = 0;
  uint64_t seed = 0;  // From SeedOfLayer.
  bool top_k = false;
  bool always = false;  // Even where dense attention is faster.
};

// Leaves out the pages that padding hides altogether.
constexpr SparseRequest WithoutPadding(const SparseRequest& request, Visible unpadded) {
  const Visible pages =
      Visible{request.pages.first, request.pages.first + request.pages.count}.Within(
          {unpadded.begin / kPageTokens, CeilDiv(unpadded.end, kPageTokens)});
  const SparseRequest draw{{pages.begin, pages.size()}, request.budget, request.gaps};
  return unpadded.size() > 0 && draw.budget < draw.candidates() ? draw : SparseRequest();
}

// How many of the positions in `reach` are shown, and are not candidates in `pages`.
KVS_PORTABLE inline int64_t TokensBeside(const AttentionRequest& request, Visible reach,
                                         RowRange pages) {
  const Visible sampled{pages.first * kPageTokens, (pages.first + pages.count) * kPageTokens};
  if (request.marks.slot_masks == nullptr && request.gaps.entries == 0)
    return reach.size() - reach.Within(sampled).size();
  int64_t count = 0;
  for (int64_t at = reach.begin, end = 0; at < reach.end; at = end) {
    const int64_t entry = at / kPageTokens;
    end = std::min((entry + 1) * kPageTokens, reach.end);
    if (at >= sampled.begin && at < sampled.end && request.table[entry].sealed()) continue;
    count +=
        CountSlots(request.marks.Shown(entry) >> at % kPageTokens << (kPageTokens - (end - at)));
  }
  return count;
}

// How many tokens one query reads other than by a draw from `pages`.
KVS_PORTABLE inline int64_t TokensReadExactly(const AttentionRequest& request, const Mask& mask,
                                              int64_t query, Visible unpadded, RowRange pages) {
  return TokensBeside(request, request.Reach(mask, query, query).Within(unpadded), pages) +
         request.Reach(mask.OfKeptTokens(), query, query).Within(unpadded).size();
}

// Each of these may be left out.
struct SparseReports {
  int64_t room() const { return positions.given() ? positions.width() : kInt64Max; }

  Tensor dense;          // [requests] bool
  Tensor tokens_read;    // [rows, q_heads] int32
  Tensor sampled_share;  // [rows, q_heads] f32
  Tensor positions;      // [requests, heads, capacity] int32
  Tensor probabilities;  // [requests, heads, capacity] f32
};

struct SparseArgs : SparseRule, SparseReports {};

}  // namespace kvs
