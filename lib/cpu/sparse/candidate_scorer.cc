#include "cpu/sparse/candidate_scorer.h"

#include <algorithm>

#include "cpu/attention/query_turner.h"
#include "cpu/attention/sources/cache_tiles.h"
#include "cpu/index/scan_queries.h"

namespace kvs::cpu {

CandidateBuffers::CandidateBuffers(Arena& arena, const Codec& index, int64_t rows)
    : queries(ScanQueries(arena, rows, index)),
      scoring(arena, index.dim),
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
      buffers_(arena, args.layer->sealed().index->codec(), rows.count()),
      masks_(MasksOf(kernels, args, buffers_.row_masks)),
      coded_offset_(coded_offset) {
  if (masks_) rows.Describe(buffers_.visible, buffers_.row_masks);
  PointOutputsAt(0);
}

template <class Use>
void CandidateScorer::ForEachQuad(const Use& use) const {
  const int64_t group = args_.group();
  int64_t quad = 0;
  for (int64_t end = group; end <= rows_.count(); end += group) {
    for (int64_t row = end - group; row < end; row += 4)
      use(RowRange{row, std::min<int64_t>(4, end - row)}, quad++);
  }
}

void CandidateScorer::Weigh(RowRange pages, const SpanOutput& output) {
  if (IsScannedByNibbles(args_.layer->sealed().index->codec()) && IsPlain(pages)) {
    const int32_t offset = request_.marks.Offset(pages.first);
    if (coded_offset_ != offset) CodeQueries(offset);
    if (ScanRun(pages, RunEnd(pages.first, pages), output)) return;
  }
  Score(pages, output.mean_scores);
  ForEachQuad([&](RowRange rows, int64_t quad) {
    kernels_.weigh_span(std::span(buffers_.outputs + rows.first, rows.count),
                        pages.count * kPageTokens, output.packed + quad * output.packed_stride,
                        output.weights + rows.first);
  });
}

bool CandidateScorer::IsPlain(RowRange pages) const {
  if (args_.logits.adjusts() || masks_) return false;
  const int64_t end = pages.first + pages.count;
  for (int64_t page = pages.first; draw_.gaps.slots > 0 && page < end; ++page) {
    if (request_.SealedSlots(page) != kEverySlot) return false;
  }
  return RunEnd(pages.first, pages) >= end;
}

int64_t CandidateScorer::RunEnd(int64_t first, RowRange pages) const {
  const int64_t horizon = std::min(pages.first + pages.count + IndexBlocks::kAhead,
                                   draw_.pages.first + draw_.pages.count);
  if (draw_.gaps.entries == 0 && request_.marks.offsets == nullptr) return horizon;
  const int32_t offset = request_.marks.Offset(first);
  int64_t end = first + 1;
  while (end < horizon && request_.SealedSlots(end) != 0 && request_.marks.Offset(end) == offset)
    ++end;
  return end;
}

void CandidateScorer::Score(RowRange pages, float* mean_scores) {
  ScanRuns(pages, mean_scores);
  const int64_t tokens = pages.count * kPageTokens;
  for (int64_t row = 0; row < rows_.count(); ++row) {
    if (args_.logits.adjusts()) kernels_.adjust_logits(args_.logits, buffers_.outputs[row], tokens);
    if (masks_) masks_->Apply(row, pages.first * kPageTokens, tokens, buffers_.outputs[row]);
  }
  if (draw_.gaps.slots > 0) HideGaps(pages);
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
  TurnQueries(args_.rope, offset, queries);
  kernels_.rotate_queries(codec, queries, temporary);
  kernels_.code_queries(codec, IsScannedByTables(codec.codec()), queries, temporary);
  coded_offset_ = offset;
}

bool CandidateScorer::ScanRun(RowRange pages, int64_t sealed_end, const SpanOutput& output) const {
  const LayerStorage& layer = *args_.layer;
  const int64_t position = pages.first * kPageTokens;
  const IndexView index{&layer, request_.table, request_.first_held, sealed_end * kPageTokens,
                        0,      layer.heads};
  if (!IsScannedByNibbles(index.codec().codec())) {
    IndexTiles tiles(index, head_, position, position + pages.count * kPageTokens);
    kernels_.score(tiles, buffers_.queries, buffers_.scoring,
                   {buffers_.outputs, position, output.mean_scores});
    return true;
  }
  const uint8_t* blocks[kSpanTokens / kPageTokens + IndexBlocks::kAhead];
  for (int64_t at = 0; at < pages.count + IndexBlocks::kAhead; ++at)
    blocks[at] = layer.HeadBlock(index.Page(std::min(pages.first + at, sealed_end - 1)), head_);
  const IndexBlocks run{blocks, pages.count, index.codec().codec(), layer.sealed().layout.index,
                        layer.mean_type};
  bool done = true;
  ForEachQuad([&](RowRange rows, int64_t quad) {
    NibbleOutput part{reinterpret_cast<uint8_t*>(buffers_.scoring.staged),
                      buffers_.outputs + rows.first, output.mean_scores + rows.first,
                      rows_.count()};
    if (output.packed != nullptr) {
      part.packed = output.packed + quad * output.packed_stride;
      part.weights = output.weights + rows.first;
    }
    done = done && kernels_.scan_nibbles(run, buffers_.queries.Slice(rows.first, rows.count), part);
  });
  return done;
}

// The scores of entries that hold no candidate are left as they were.
void CandidateScorer::ScanRuns(RowRange pages, float* mean_scores) {
  const int64_t end = pages.first + pages.count;
  for (int64_t first = pages.first; first < end;) {
    if (draw_.gaps.entries > 0 && request_.SealedSlots(first) == 0) {
      ++first;
      continue;
    }
    const int32_t offset = request_.marks.Offset(first);
    const int64_t run_end = RunEnd(first, pages);
    if (coded_offset_ != offset) CodeQueries(offset);
    PointOutputsAt(first - pages.first);
    ScanRun({first, std::min(run_end, end) - first}, run_end,
            {mean_scores + (first - pages.first) * rows_.count()});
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
