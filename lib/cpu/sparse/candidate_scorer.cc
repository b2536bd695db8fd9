#include "cpu/sparse/candidate_scorer.h"

#include <algorithm>

#include "cpu/attention/query_turner.h"
#include "cpu/attention/sources/cache_tiles.h"
#include "cpu/index/scan_queries.h"

namespace kvs::cpu {

CandidateBuffers::CandidateBuffers(Arena& arena, const LayerStorage& layer, int64_t rows)
    : queries(ScanQueries(arena, rows, layer.sealed().index->codec())),
      scoring(arena, layer.key_dim),
      scores(arena.Take<float>(rows * OddLines(kSpanTokens))),
      outputs(arena.Take<float*>(rows)),
      visible(arena.Take<Visible>(rows)),
      row_masks(arena.Take<RowMask>(rows)) {}

CandidateScorer::CandidateScorer(const Kernels& kernels, const AttentionArgs& args,
                                 const QueryRows& rows, int64_t head, const SparseRequest& draw,
                                 Arena arena, std::optional<int32_t> coded_offset)
    : kernels_(kernels),
      args_(args),
      rows_(rows),
      request_(rows.request()),
      head_(head),
      draw_(draw),
      buffers_(arena, *args.layer, rows.count()),
      masks_(MasksOf(kernels, args, buffers_.row_masks)),
      coded_offset_(coded_offset) {
  if (masks_) rows.Describe(buffers_.visible, buffers_.row_masks);
  PointOutputsAt(0);
}

float* const* CandidateScorer::Score(RowRange pages, float* mean_scores) {
  if (draw_.gaps.entries > 0 || request_.marks.offsets != nullptr) {
    ScanRuns(pages, mean_scores);
  } else {
    if (!coded_offset_) CodeQueries(0);
    ScanRun(pages, draw_.pages.first + draw_.pages.count, mean_scores);
  }
  const int64_t tokens = pages.count * kPageTokens;
  for (int64_t row = 0; row < rows_.count(); ++row) {
    if (args_.logits.adjusts()) kernels_.adjust_logits(args_.logits, buffers_.outputs[row], tokens);
    if (masks_) masks_->Apply(row, pages.first * kPageTokens, tokens, buffers_.outputs[row]);
  }
  if (draw_.gaps.slots > 0) HideGaps(pages);
  return buffers_.outputs;
}

void CandidateScorer::PointOutputsAt(int64_t page) const {
  for (int64_t row = 0; row < rows_.count(); ++row)
    buffers_.outputs[row] = buffers_.scores + row * OddLines(kSpanTokens) + page * kPageTokens;
}

void CandidateScorer::CodeQueries(int32_t offset) {
  const CpuCodec& codec = CpuCodec::Of(args_.layer->sealed().index);
  const QuerySet& queries = buffers_.queries;
  float* temporary = buffers_.scoring.temporary;
  rows_.Load(queries);
  if (offset != 0) TurnQueries(args_.rope, offset, queries.plain, queries);
  kernels_.rotate_queries(codec, queries, temporary);
  kernels_.code_queries(codec, IsScannedByTables(codec.codec()), queries, temporary);
  coded_offset_ = offset;
}

void CandidateScorer::ScanRun(RowRange pages, int64_t sealed_end, float* mean_scores) const {
  const LayerStorage& layer = *args_.layer;
  const int64_t position = pages.first * kPageTokens;
  const IndexView index{&layer, request_.table, request_.first_held, sealed_end * kPageTokens,
                        0,      layer.heads};
  const ScoreOutput output{buffers_.outputs, position, mean_scores};
  if (!IsScannedByNibbles(index.codec().codec())) {
    IndexTiles tiles(index, head_, position, position + pages.count * kPageTokens);
    return kernels_.score(tiles, buffers_.queries, buffers_.scoring, output);
  }
  const uint8_t* blocks[kSpanTokens / kPageTokens + IndexBlocks::kAhead];
  for (int64_t at = 0; at < pages.count + IndexBlocks::kAhead; ++at)
    blocks[at] = layer.HeadBlock(index.Page(std::min(pages.first + at, sealed_end - 1)), head_);
  kernels_.scan_nibbles(
      {blocks, pages.count, index.codec().codec(), layer.sealed().layout.index, layer.mean_type},
      buffers_.queries, buffers_.scoring, output);
}

// The scores of entries that hold no candidate are left as they were.
void CandidateScorer::ScanRuns(RowRange pages, float* mean_scores) {
  const int64_t end = pages.first + pages.count;
  const int64_t horizon =
      std::min(end + IndexBlocks::kAhead, draw_.pages.first + draw_.pages.count);
  for (int64_t first = pages.first; first < end;) {
    if (request_.SealedSlots(first) == 0) {
      ++first;
      continue;
    }
    const int32_t offset = request_.marks.Offset(first);
    int64_t run_end = first + 1;
    while (run_end < horizon && request_.SealedSlots(run_end) != 0 &&
           request_.marks.Offset(run_end) == offset)
      ++run_end;
    if (coded_offset_ != offset) CodeQueries(offset);
    PointOutputsAt(first - pages.first);
    ScanRun({first, std::min(run_end, end) - first}, run_end,
            mean_scores + (first - pages.first) * rows_.count());
    first = run_end;
  }
  PointOutputsAt(0);
}

void CandidateScorer::HideGaps(RowRange pages) const {
  for (int64_t page = 0; page < pages.count; ++page) {
    const SlotBits shown = request_.SealedSlots(pages.first + page);
    if (shown == kEverySlot) continue;
    float ceilings[kPageTokens];
    for (int slot = 0; slot < kPageTokens; ++slot)
      ceilings[slot] = (shown >> slot & 1) != 0 ? kInfinity : -kInfinity;
    for (float* row : std::span(buffers_.outputs, rows_.count())) {
      float* scores = row + page * kPageTokens;
      // In this order, a NaN that was left in a gap gives way too.
      for (int slot = 0; slot < kPageTokens; ++slot)
        scores[slot] = std::min(ceilings[slot], scores[slot]);
    }
  }
}

}  // namespace kvs::cpu
