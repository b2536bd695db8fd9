// Sparse attention of one KV head of one request.
#pragma once

#include <algorithm>
#include <optional>

#include "cpu/attention/results.h"
#include "cpu/sparse/candidate_scorer.h"
#include "cpu/sparse/draw.h"

namespace kvs::cpu {

// The memory that one head's items share.
struct SampledArrays {
  struct Sizes {
    int64_t queries;
    int64_t group;
    int64_t tokens;  // Candidates, in whole pages.
    int64_t parts;
    int value_dim;
  };

  SampledArrays() = default;
  SampledArrays(Arena& arena, const Sizes& sizes);

  uint32_t* packed = nullptr;       // [queries, quads of its rows, tokens]: a byte of weight a row.
  float* weights = nullptr;         // Summed over a query's rows. They replace its first quad.
  SpanWeight* spans = nullptr;      // [spans, rows]
  SpanWeight* totals = nullptr;     // [rows]: the estimated denominators.
  float* mean_scores = nullptr;     // [pages, rows]
  double* part_weights = nullptr;   // [queries, parts]
  float* factors = nullptr;         // [queries]: what turns a weight into a chance.
  ListedToken* drawn = nullptr;     // [tokens]; each part fills the start of its own range.
  int64_t* drawn_counts = nullptr;  // [parts]
  std::optional<PartialState> states;  // [parts + 1, rows]
};

// Each query weighs the candidates as it would alone, and a token gets the largest of its chances.
//
// The candidates are cut into parts by their number and the layer's heads alone, and every sum runs
// in a fixed order, so the result does not depend on which thread runs what. Gaps among them keep
// their places, with the least weight, and are dropped if they are drawn.
class SampledHead {
 public:
  // Each phase of every item must end before the next phase of any begins.
  enum Phase : int { kScan, kNormalise, kWeigh, kSolveChances, kDrawAndAttend, kPhases };

  SampledHead(const Kernels& kernels, const AttentionArgs& args, const AttentionRequest& request,
              const SparseRequest& candidates, int64_t head);

  // Each part pays to prepare its queries, so parts are long once a layer has enough for many
  // threads.
  static int64_t PartTokens(int64_t tokens, int64_t heads);
  // The scan's results do not depend on where it is cut, so it has as many pieces as just fill the
  // rounds in which `threads` would take the parts of `heads` heads.
  static int64_t ScanPieces(int64_t tokens, int64_t parts, int64_t heads, int64_t threads);
  static RowRange ScanPiece(int64_t tokens, int64_t pieces, int64_t piece);

  void ShareThreads(int64_t heads, int64_t threads) {
    scan_pieces_ = ScanPieces(tokens_, parts_, heads, threads);
  }
  // The last attends exactly to the other tokens.
  int64_t items() const { return scan_pieces_ + 1; }
  int64_t nanoseconds() const { return tokens_ * rows_.count() * 2; }
  int64_t WorkerBytes() const;
  int64_t SharedBytes() const { return BytesFor<SampledArrays>(sizes()); }
  // Both together, for any head of a plan.
  static int64_t MostBytes(const PlanShape& shape);
  const AttentionRequest& request() const { return request_; }

  // Takes the memory that its items share.
  void Bind(Arena& arena) { arrays_ = SampledArrays(arena, sizes()); }
  void Run(int phase, int64_t item, Arena arena);
  // Every phase of every item, on this thread and in its scratch.
  void RunAlone(Arena arena);

 private:
  struct DrawBuffers;

  // `selected` is the budget of top-k, or 0.
  static int64_t WorkerBytes(const LayerStorage& layer, const Codec& index, int64_t rows,
                             int64_t tokens, int64_t selected);
  SampledArrays::Sizes sizes() const {
    return {queries(), group(), tokens_, parts_, args_.layer->value_dim};
  }
  // Counted from the first candidate.
  RowRange Part(int64_t part) const {
    return {part * part_tokens_, std::min(part_tokens_, tokens_ - part * part_tokens_)};
  }
  int64_t spans() const { return CeilDiv(tokens_, kSpanTokens); }
  int64_t queries() const { return request_.queries.count; }
  int64_t group() const { return args_.group(); }
  // Between one query's packed weights and the next's.
  int64_t query_stride() const { return CeilDiv(group(), 4) * tokens_; }

  void AttendOthers(Arena arena) const;
  void Scan(RowRange part, Arena arena);
  void SumRows() const;
  void WeighCandidates(int64_t part, int64_t query, Arena arena) const;
  void Choose(int64_t query, Arena arena) const;
  ListedToken* Draw(int64_t first, const WalkBuffers& buffers, ListedToken* drawn) const;
  void AttendDrawn(int64_t part, Arena arena);
  void Report() const;

  const Kernels& kernels_;
  const AttentionArgs& args_;
  const SparseArgs& sparse_;
  const AttentionRequest& request_;
  SparseRequest candidates_;
  int64_t head_;
  QueryRows rows_;
  int64_t first_position_;
  int64_t tokens_;
  int64_t part_tokens_;
  int64_t parts_;
  int64_t scan_pieces_;  // At least `parts_`.

  SampledArrays arrays_;
  bool alone_ = false;
  std::optional<int32_t> coded_offset_;  // If alone: that of the queries that the last scan left.
  int64_t finished_ = 0;
};

}  // namespace kvs::cpu
