// Estimates the scores of one KV head's candidates from the index.
#pragma once

#include <optional>

#include "cpu/attention/query_rows.h"

namespace kvs::cpu {

inline constexpr int64_t kSpanTokens = 1024;  // Scores become weights while still in L1.

struct CandidateBuffers {
  CandidateBuffers(Arena& arena, const LayerStorage& layer, int64_t rows);

  QuerySet queries;
  ScoreBuffers scoring;
  float* scores;
  float** outputs;
  Visible* visible;
  RowMask* row_masks;
};

class CandidateScorer {
 public:
  // `coded_offset` is that of the last scorer of these rows, if the arena is as it left it.
  CandidateScorer(const Kernels& kernels, const AttentionArgs& args, const QueryRows& rows,
                  int64_t head, const SparseRequest& draw, Arena arena,
                  std::optional<int32_t> coded_offset);

  // That of the queries in the arena.
  std::optional<int32_t> coded_offset() const { return coded_offset_; }

  // Each row's base-2 logits for whole pages of up to kSpanTokens, with minus infinity for what is
  // no candidate. They last until the next call. `mean_scores` is as in ScoreOutput.
  float* const* Score(RowRange pages, float* mean_scores);

 private:
  void PointOutputsAt(int64_t page) const;
  void CodeQueries(int32_t offset);
  // The sealed pages go on to `sealed_end`, so those before it may be prefetched.
  void ScanRun(RowRange pages, int64_t sealed_end, float* mean_scores) const;
  void ScanRuns(RowRange pages, float* mean_scores);
  void HideGaps(RowRange pages) const;

  const Kernels& kernels_;
  const AttentionArgs& args_;
  const QueryRows& rows_;
  const AttentionRequest& request_;
  int64_t head_;
  const SparseRequest& draw_;
  const CandidateBuffers buffers_;
  const std::optional<RowMasks> masks_;
  std::optional<int32_t> coded_offset_;
};

}  // namespace kvs::cpu
