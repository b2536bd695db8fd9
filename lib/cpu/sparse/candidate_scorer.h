// Estimates the weights of one KV head's candidates from the index.
#pragma once

#include <optional>

#include "cpu/attention/query_rows.h"

namespace kvs::cpu {

inline constexpr int64_t kSpanTokens = 1024;  // Scores become weights while still in L1.

struct CandidateBuffers {
  CandidateBuffers(Arena& arena, const Codec& index, int64_t rows);

  QuerySet queries;
  ScoreBuffers scoring;
  float* scores;
  float** outputs;
  Visible* visible;
  RowMask* row_masks;
};

// Where one span's results go.
struct SpanOutput {
  float* mean_scores;          // [pages, rows]
  uint32_t* packed = nullptr;  // [queries, quads of its rows, packed_stride]
  int64_t packed_stride = 0;
  SpanWeight* weights = nullptr;  // [rows]
};

class CandidateScorer {
 public:
  // `coded_offset` is that of the last scorer of these rows, if the arena is as it left it.
  CandidateScorer(const Kernels& kernels, const AttentionArgs& args, const QueryRows& rows,
                  int64_t head, const SparseRequest& draw, Arena arena,
                  std::optional<int32_t> coded_offset);

  // That of the queries in the arena.
  std::optional<int32_t> coded_offset() const { return coded_offset_; }

  // Weighs whole pages of up to kSpanTokens. What is no candidate gets the least weight.
  void Weigh(RowRange pages, const SpanOutput& output);

 private:
  // Calls use(rows, quad) for up to four rows of one query at a time.
  template <class Use>
  void ForEachQuad(const Use& use) const;
  // Whether the index's scores are the logits, with no gap, mask or change of offset.
  bool IsPlain(RowRange pages) const;
  // Leaves each row's base-2 logits in the buffers, with minus infinity for what is no candidate.
  void Score(RowRange pages, float* mean_scores);
  // The end of the sealed entries from `first` on that share its offset, as far as a scan of
  // `pages` looks.
  int64_t RunEnd(int64_t first, RowRange pages) const;
  void PointOutputsAt(int64_t page) const;
  void CodeQueries(int32_t offset);
  // The sealed pages go on to `sealed_end`, so those before it may be prefetched.
  // Without `output.packed` it leaves scores in the buffers. It returns as `scan_nibbles` does.
  bool ScanRun(RowRange pages, int64_t sealed_end, const SpanOutput& output) const;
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
