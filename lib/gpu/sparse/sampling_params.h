// The steps of sparse attention: plan, scan, weigh, join, draw and report. The attention kernels do
// the rest. Every sum runs in an order that its request alone decides.
//
// A weight is rounded to one of 256 levels, eight for each factor of 2. A histogram of the levels
// then gives the exact sum of the chances for any factor, so the factor needs no search, and each
// walk knows where in the list its tokens go before any is drawn.
//
// Each query has levels of its own. Where a request has several, the join step gives each token the
// largest of its chances, and adds those up for each walk.
//
// Gaps among the candidates keep their places, with the least weight. Attention and the report
// pass over any that are drawn.
#pragma once

#include "backend/sparse_rule.h"
#include "gpu/attention/attention_params.h"
#include "gpu/index/scan_params.h"

namespace kvs::gpu {

inline constexpr int kWeightLevels = 256;
inline constexpr int kChanceBits = 24;         // A chance is a whole number of 2^-24.
inline constexpr int kMostSampledRows = 8192;  // Of one KV head; each takes shared memory.

// The most tokens in one head's draw. Chances round up from 0, which may add to the budget.
constexpr int64_t DrawCapacity(int64_t queries, int64_t budget, int64_t tokens) {
  return std::min(queries * budget + CeilDiv(tokens, kWalkTokens) + (tokens >> kChanceBits),
                  tokens);
}

// Rough costs of one token of one head, in bytes that memory would serve in the same time.
struct SamplingCosts {
  static constexpr int kDenseRows = 16;

  KVS_PORTABLE int64_t Saving(int64_t queries, int64_t group, int64_t tokens,
                              int64_t budget) const {
    const int64_t rows = queries * group;
    return CeilDiv(rows, kDenseRows) *
               (tokens * to_attend - LikelyDrawn(queries, budget, tokens) * to_gather) -
           CeilDiv(rows, kScanRows) * tokens * to_scan;
  }

  int64_t to_attend = 0;
  int64_t to_gather = 0;
  int64_t to_scan = 0;
};

// Decides whether a request is sampled, and from which pages, once its padding is known.
struct SamplingChoice {
  KVS_PORTABLE SparseRequest For(const AttentionRequest& request, Visible unpadded) const {
    const SparseRequest draw =
        WithoutPadding(rule.Candidates(request, options.mask, room), unpadded);
    const int64_t queries = request.queries.count;
    const bool fits = queries * group <= most_rows && draw.pages.count * kPageTokens <= most_tokens;
    return fits && (rule.always ||
                    costs.Saving(queries, group, draw.sealed_tokens(), draw.budget) > 0)
               ? draw
               : SparseRequest();
  }

  SparseRule rule;
  DeviceOptions options;
  SamplingCosts costs;
  int group = 0;
  int64_t room = 0;  // For positions in the report.
  int64_t most_rows = 0;
  int64_t most_tokens = 0;
};

// A thread for each request.
struct PlanSamplingParams {
  static constexpr char kName[] = "plan_sampling";
  static constexpr int kThreads = 64;
  static constexpr int kMostCarried = 28;

  SamplingChoice choice;
  int64_t count;
  const AttentionRequest* resident;
  AttentionRequest* copies;  // Where `carried` goes, if no requests are resident.
  SparseRequest* draws;
  AttentionRequest carried[kMostCarried];
};

struct alignas(8) SpanWeight {
  float max;  // Of the base-2 scores.
  float sum;  // Of 2^(score - max).
};

// A list is one KV head of one request.
struct DrawnLists {
  int64_t capacity = 0;          // The most DrawCapacity.
  int32_t* positions = nullptr;  // [lists, capacity], rising.
  float* biases = nullptr;       // [lists, capacity]: -log p.
  int32_t* counts = nullptr;     // [lists]
};

// The scratch that the steps pass on. A grid's y is the head, and its z the request.
struct Sampling {
  constexpr int queries() const { return rows / group; }
  constexpr int quads() const { return (rows + kScanRows - 1) / kScanRows; }
  constexpr int64_t spans() const { return stride / kSpanTokens; }
  constexpr int64_t walks() const { return CeilDiv(stride, kWalkTokens); }

  const AttentionRequest* requests = nullptr;
  const SparseRequest* draws = nullptr;
  int group = 0;
  int rows = 0;        // The most in a list.
  int64_t stride = 0;  // The most candidates, in whole spans.
  // [lists, quads, stride]: a byte for each row, in eighths of a doubling; 255 is the span's max.
  // The join step replaces a list's first quad by its tokens' chances.
  uint32_t* estimates = nullptr;
  SpanWeight* span_weights = nullptr;  // [lists, rows, spans]
  uint8_t* levels = nullptr;           // [lists, queries, stride]
  uint16_t* histograms = nullptr;      // [lists, queries, walks, kWeightLevels]
  uint64_t* walk_sums = nullptr;       // [lists, walks], of the joined chances.
};

// x is a block's share of the spans, then its four rows.
struct ScanCandidatesParams {
  static constexpr char kName[] = "scan_candidates";
  // Added to a scan's variant, it applies the requests' marks.
  static constexpr uint32_t kMarked = 16;

  Sampling sampling;
  BlockShare share;
  LayerView layer;
  Tensor queries;
  DeviceOptions options;
  RopeRule rope;
};

// x is a block's share of the walks, then its query. Shared memory holds a float for each row of a
// query.
struct WeighCandidatesParams {
  static constexpr char kName[] = "weigh_candidates";

  Sampling sampling;
  BlockShare share;
  Tensor others_lse;  // Of the exactly attended tokens and the sinks.
};

// x is a block's share of the walks. It passes over requests with one query.
struct JoinQueriesParams {
  static constexpr char kName[] = "join_queries";

  Sampling sampling;
  BlockShare share;
  SparseRule rule;
};

// x is a block's share of the walks.
struct DrawTokensParams {
  static constexpr char kName[] = "draw_tokens";

  Sampling sampling;
  BlockShare share;
  SparseRule rule;
  DrawnLists lists;
};

// x is the request and y the head. Attention reports the share of those that sample.
struct ReportSamplingParams {
  static constexpr char kName[] = "report_sampling";

  const AttentionRequest* requests;
  const SparseRequest* draws;
  DrawnLists lists;
  int group;
  DeviceOptions options;
  SparseReports reports;
};

}  // namespace kvs::gpu
