#include "cpu/sparse/sampled_head.h"

#include <atomic>
#include <cmath>
#include <numeric>

#include "core/atomic.h"
#include "cpu/attention/sources/request_tiles.h"

namespace kvs::cpu {

SampledArrays::SampledArrays(Arena& arena, const Sizes& sizes) {
  const int64_t rows = sizes.queries * sizes.group;
  packed = arena.Take<uint32_t>(sizes.queries * CeilDiv(sizes.group, 4) * sizes.tokens);
  spans = arena.Take<SpanWeight>(CeilDiv(sizes.tokens, kSpanTokens) * rows);
  weights = reinterpret_cast<float*>(packed);
  mean_scores = arena.Take<float>(sizes.tokens / kPageTokens * rows + 3);
  totals = arena.Take<SpanWeight>(rows);
  part_weights = arena.Take<double>(sizes.queries * sizes.parts);
  factors = arena.Take<float>(sizes.queries);
  drawn = arena.Take<ListedToken>(sizes.tokens);
  drawn_counts = arena.Take<int64_t>(sizes.parts);
  states.emplace(arena, (sizes.parts + 1) * rows, sizes.value_dim);
}

int64_t SampledHead::PartTokens(int64_t tokens, int64_t heads) {
  const int64_t parts = std::max<int64_t>(64 / heads, 8);
  return std::clamp<int64_t>(CeilDiv(tokens, parts * kWalkTokens), 1, 4) * kWalkTokens;
}

int64_t SampledHead::ScanPieces(int64_t tokens, int64_t parts, int64_t heads, int64_t threads) {
  return std::min(RoundUp(parts * heads, threads) / heads, CeilDiv(tokens, kSpanTokens));
}

RowRange SampledHead::ScanPiece(int64_t tokens, int64_t pieces, int64_t piece) {
  const int64_t spans = CeilDiv(tokens, kSpanTokens);
  // The longer pieces come first, so that no thread ends on one.
  const auto edge = [&](int64_t at) {
    return std::min((spans / pieces * at + std::min(at, spans % pieces)) * kSpanTokens, tokens);
  };
  return {edge(piece), edge(piece + 1) - edge(piece)};
}

struct SampledHead::DrawBuffers {
  DrawBuffers(Arena& arena, const LayerStorage& layer, int64_t rows)
      : kernel(arena, rows, layer.key_dim, layer.value_dim),
        walk(arena),
        gather(arena, layer.key_dim, layer.value_dim),
        merged(arena.Take<float>(layer.value_dim)) {}

  AttendBuffers kernel;
  WalkBuffers walk;
  GatherBuffers gather;
  float* merged;
};

SampledHead::SampledHead(const Kernels& kernels, const AttentionArgs& args,
                         const AttentionRequest& request, const SparseRequest& candidates,
                         int64_t head)
    : kernels_(kernels),
      args_(args),
      sparse_(*args.sparse),
      request_(request),
      candidates_(candidates),
      head_(head),
      rows_(kernels, args, request_, head, {0, request_.queries.count * args.group()}),
      first_position_(candidates_.pages.first * kPageTokens),
      tokens_(candidates_.pages.count * kPageTokens),
      part_tokens_(PartTokens(tokens_, args.layer->heads)),
      parts_(CeilDiv(tokens_, part_tokens_)),
      scan_pieces_(parts_) {}

int64_t SampledHead::WorkerBytes(const LayerStorage& layer, const Codec& index, int64_t rows,
                                 int64_t tokens, int64_t selected) {
  return std::max({BytesFor<CandidateBuffers>(index, rows), BytesFor<DrawBuffers>(layer, rows),
                   selected > 0 ? BytesFor<Selector>(selected, tokens) : 0});
}

int64_t SampledHead::WorkerBytes() const {
  const LayerStorage& layer = *args_.layer;
  return WorkerBytes(layer, layer.sealed().index->codec(), rows_.count(), tokens_,
                     sparse_.top_k ? candidates_.budget : 0);
}

int64_t SampledHead::MostBytes(const PlanShape& shape) {
  LayerStorage layer;
  layer.key_dim = static_cast<int>(shape.key_dim);
  layer.value_dim = static_cast<int>(shape.value_dim);
  // The index whose queries have the largest tables.
  Codec index;
  index.dim = layer.key_dim;
  index.format.block_size = CeilDiv(layer.key_dim, kMostTableBlocks);
  index.format.codewords = 2;
  const int64_t queries = shape.SampledQueries();
  const int64_t tokens = RoundUp(shape.max_keys, kPageTokens);
  const SampledArrays::Sizes sizes{queries, shape.group(), tokens, CeilDiv(tokens, kWalkTokens),
                                   layer.value_dim};
  return BytesFor<SampledArrays>(sizes) +
         WorkerBytes(layer, index, queries * shape.group(), tokens, shape.max_budget);
}

void SampledHead::RunAlone(Arena arena) {
  Bind(arena);
  alone_ = true;
  for (int phase = 0; phase < kPhases; ++phase) {
    for (int64_t item = 0; item < items(); ++item) Run(phase, item, arena);
  }
}

void SampledHead::Run(int phase, int64_t item, Arena arena) {
  for (int64_t query = item; phase == kSolveChances && query < queries(); query += items())
    Choose(query, arena);
  if (item == scan_pieces_) {
    if (phase == kScan) AttendOthers(arena);
    if (phase == kNormalise) SumRows();
    return;
  }
  if (phase == kScan) Scan(ScanPiece(tokens_, scan_pieces_, item), arena);
  if (item >= parts_) return;
  for (int64_t query = 0; phase == kWeigh && query < queries(); ++query)
    WeighCandidates(item, query, arena);
  if (phase == kDrawAndAttend) AttendDrawn(item, arena);
}

void SampledHead::AttendOthers(Arena arena) const {
  const DrawBuffers buffers(arena, *args_.layer, rows_.count());
  RequestTiles tiles(args_, request_, head_, rows_.Reach(), rows_.count(), buffers.gather,
                     {candidates_.pages, candidates_.gaps.entries > 0});
  rows_.Attend(tiles, buffers.kernel);
  if (args_.mask.keep_first > 0) rows_.AddKeptTokens(0, buffers.kernel, buffers.gather);
  buffers.kernel.state.CopyTo(arrays_.states->From(parts_ * rows_.count()), rows_.count());
}

void SampledHead::Scan(RowRange part, Arena arena) {
  const int64_t rows = rows_.count();
  CandidateScorer scorer(kernels_, args_, rows_, head_, candidates_, arena, coded_offset_);
  for (int64_t first = part.first; first < part.first + part.count; first += kSpanTokens) {
    const int64_t count = std::min(kSpanTokens, tokens_ - first);
    scorer.Weigh({(first_position_ + first) / kPageTokens, count / kPageTokens},
                 {arrays_.mean_scores + first / kPageTokens * rows, arrays_.packed + first, tokens_,
                  arrays_.spans + first / kSpanTokens * rows});
  }
  // On a single thread, the next part finds the coded queries still in the scratch.
  if (alone_) coded_offset_ = scorer.coded_offset();
}

void SampledHead::SumRows() const {
  const int64_t rows = rows_.count();
  const PartialState others = arrays_.states->From(parts_ * rows);

  for (int64_t row = 0; row < rows; ++row) {
    float max = std::max(others.max[row], rows_.Sink(row));
    for (int64_t span = 0; span < spans(); ++span)
      max = std::max(max, arrays_.spans[span * rows + row].max);
    float sum =
        others.sum[row] * std::exp2(others.max[row] - max) + std::exp2(rows_.Sink(row) - max);
    for (int64_t at = row; at < spans() * rows; at += rows)
      sum += arrays_.spans[at].sum * std::exp2(arrays_.spans[at].max - max);
    arrays_.totals[row] = {max, sum};
  }
}

// A token's weight is the sum, over the query's rows, of its estimated share of a row's attention.
void SampledHead::WeighCandidates(int64_t part, int64_t query, Arena arena) const {
  const int64_t rows = group();
  const std::span factors(arena.Take<float>(RoundUp(rows, 4)), RoundUp(rows, 4));
  std::fill(factors.begin(), factors.end(), 0.0F);
  const SpanWeight* totals = arrays_.totals + query * rows;
  const RowRange range = Part(part);
  double weight = static_cast<double>(range.count) * kLeastWeight;
  for (int64_t first = range.first; first < range.first + range.count; first += kSpanTokens) {
    const SpanWeight* span = arrays_.spans + first / kSpanTokens * rows_.count() + query * rows;
    for (int64_t row = 0; row < rows; ++row) {
      factors[row] = std::exp2(span[row].max - totals[row].max) / totals[row].sum;
      weight += factors[row] * span[row].sum;
    }
    const int64_t at = query * query_stride() + first;
    kernels_.sum_weights(arrays_.packed + at, tokens_, factors,
                         std::min(kSpanTokens, tokens_ - first), arrays_.weights + at);
  }
  arrays_.part_weights[query * parts_ + part] = weight;
}

void SampledHead::Choose(int64_t query, Arena arena) const {
  const std::span weights(arrays_.weights + query * query_stride(), tokens_);
  const int64_t budget = candidates_.budget;
  if (sparse_.top_k) {
    KeepLargest(kernels_, Selector(arena, budget, tokens_), weights, budget);
    arrays_.factors[query] = 1;
    return;
  }
  const double* parts = arrays_.part_weights + query * parts_;
  arrays_.factors[query] =
      SolveFactor(kernels_, weights, std::accumulate(parts, parts + parts_, 0.0), budget);
}

// Appends the tokens of the walk that begins at candidate `first`, and returns the end.
ListedToken* SampledHead::Draw(int64_t first, const WalkBuffers& buffers,
                               ListedToken* drawn) const {
  const std::span weights(arrays_.weights + first, std::min(kWalkTokens, tokens_ - first));
  float factor = arrays_.factors[0];
  if (queries() > 1) {
    kernels_.join_queries(weights.data(), query_stride(), std::span(arrays_.factors, queries()),
                          std::ssize(weights));
    factor = 1;
  }
  const int64_t position = first_position_ + first;
  if (sparse_.top_k) return TakeKept(kernels_, weights, position, buffers, drawn);
  return Walk(kernels_, weights, position, factor,
              sparse_.WalkSeed(head_, request_.tokens(), position), buffers, drawn);
}

void SampledHead::AttendDrawn(int64_t part, Arena arena) {
  const DrawBuffers buffers(arena, *args_.layer, rows_.count());
  const RowRange range = Part(part);
  ListedToken* const drawn = arrays_.drawn + range.first;
  ListedToken* end = drawn;
  for (int64_t first = range.first; first < range.first + range.count; first += kWalkTokens)
    end = Draw(first, buffers.walk, end);
  if (candidates_.gaps.slots > 0) {
    end = std::remove_if(drawn, end,
                         [&](ListedToken token) { return !request_.ShowsSealed(token.position); });
  }
  arrays_.drawn_counts[part] = end - drawn;
  ListedTiles tiles(args_, request_, head_, {drawn, end},
                    {arrays_.mean_scores, candidates_.pages.first, rows_.count()});
  rows_.Attend(tiles, buffers.kernel);
  buffers.kernel.state.CopyTo(arrays_.states->From(part * rows_.count()), rows_.count());
  if (++AsAtomic(finished_) < parts_) return;
  const StateRun states{*arrays_.states, parts_ + 1, rows_.count()};
  WriteResults(kernels_, args_, rows_, {&states, 1}, buffers.merged, sparse_.sampled_share);
  Report();
}

void SampledHead::Report() const {
  const int64_t drawn =
      std::accumulate(arrays_.drawn_counts, arrays_.drawn_counts + parts_, int64_t{0});
  for (int64_t row = 0; sparse_.tokens_read.given() && row < rows_.count(); ++row) {
    const auto [token, head] = rows_.Locate(row);
    const int64_t query = token - request_.queries.first;
    const int64_t exact = TokensReadExactly(request_, args_.mask, query, Unpadded(args_, request_),
                                            candidates_.pages);
    StoreIndex(Type::kI32, exact + drawn, sparse_.tokens_read.At(token, head));
  }
  if (!sparse_.positions.given()) return;
  int64_t place = 0;
  for (int64_t part = 0; part < parts_; ++part) {
    for (const ListedToken& token :
         std::span(arrays_.drawn + Part(part).first, arrays_.drawn_counts[part])) {
      if (place == sparse_.positions.width()) return;
      StoreUnaligned(token.position, sparse_.positions.At(request_.index, head_, place));
      if (sparse_.probabilities.given())
        StoreUnaligned(std::exp2(-token.bias),
                       sparse_.probabilities.At(request_.index, head_, place));
      ++place;
    }
  }
}

}  // namespace kvs::cpu
