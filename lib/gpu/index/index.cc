#include "gpu/index/index.h"

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "gpu/index/top_k.h"
#include "gpu/pages/gpu_codec.h"

namespace kvs::gpu {
namespace {

class GpuQueries final : public DeviceQueries {
 public:
  GpuQueries(const Tensor& queries, bool quantise, std::unique_ptr<DeviceBuffer> memory)
      : DeviceQueries(queries.shape[0], queries.shape[1], quantise),
        memory_(std::move(memory)),
        dim_(queries.width()) {}

  // Both forms of the queries, laid out from `floats`.
  QueriesView ViewAt(float* floats) const {
    return {floats, floats + rows() * heads() * dim_, heads() * dim_};
  }
  QueriesView View() const { return ViewAt(reinterpret_cast<float*>(memory_->data())); }
  Tensor Plain() const {
    return {"", memory_->data(),         Type::kF32,
            3,  {rows(), heads(), dim_}, {4 * heads() * dim_, 4 * dim_, 4}};
  }

 private:
  std::unique_ptr<DeviceBuffer> memory_;
  int64_t dim_;
};

// They are turned back by `offset`, and levelled to match the keys of `keys`.
Status CodeQueries(Queue& queue, const DeviceCodec& codec, const Tensor& queries, bool quantise,
                   QueriesView to, const IndexView* keys = nullptr, int32_t offset = 0) {
  const CodecView index = CodecViewOf(&codec);
  const TeamPlan teams = PrepareQueriesParams::PlanFor(index);
  PrepareQueriesParams params{index, teams, queries, quantise, nullptr, 1, to, {}, offset};
  if (keys != nullptr) {
    params.divisors = keys->DivisorsOfHeads();
    params.group = static_cast<int>(queries.shape[1] / keys->heads);
    params.rope = keys->layer->rope;
  }
  return queue.Launch(params, {CeilDiv(queries.vectors(), teams.teams())}, 0, teams.bytes());
}

using QueriesByRun = absl::InlinedVector<QueriesView, 2>;

// Prepared queries serve any index, so they are coded again for a run with divisors or an offset.
StatusOr<QueriesByRun> QueriesFor(Queue& queue, const IndexView& index,
                                  const DeviceQueries& prepared) {
  const auto& queries = static_cast<const GpuQueries&>(prepared);
  const Tensor plain = queries.Plain();
  QueriesByRun views(index.run_count(), queries.View());
  for (int64_t run = 0; run < index.run_count() && plain.elements() > 0; ++run) {
    if (index.divisors == nullptr && index.RunOffset(run) == 0) continue;
    KVS_ASSIGN(float* floats, queue.Scratch<float>(2 * plain.elements()));
    views[run] = queries.ViewAt(floats);
    KVS_TRY(CodeQueries(queue, index.codec(), plain, queries.quantised(), views[run], &index,
                        index.RunOffset(run)));
  }
  return views;
}

IndexPages PagesOfIndex(const IndexView& index) {
  return {LayerViewOf(*index.layer), index.table, static_cast<int>(index.first_head),
          index.divisors};
}

// The last columns of `scores` are those of `tokens`, and any before them are hidden.
Status LaunchRunScores(Queue& queue, const IndexView& index, Visible tokens, QueriesView queries,
                       const Tensor& scores) {
  if (scores.elements() == 0) return OkStatus();
  const int64_t group = scores.shape[1] / index.heads;
  const int64_t rows = scores.shape[0] * group;
  const int64_t quads = CeilDiv(rows, kScanRows);
  const int64_t held = tokens.size();
  const ScoreIndexParams params{
      PagesOfIndex(index),
      queries,
      static_cast<int>(group),
      static_cast<int>(rows),
      tokens.begin,
      held,
      ShareOut(queue.gpu(), quads * index.heads, CeilDiv(held, kSpanTokens)),
      scores};
  const CodecView& codec = params.index.layer.sealed().index;
  const uint32_t variant = ScanVariant(queue.gpu(), codec);
  return queue.Launch(params, {params.share.launched * quads, index.heads}, variant,
                      ScanSharedBytes(codec, variant));
}

Status LaunchScores(Queue& queue, const IndexView& index, const QueriesByRun& queries,
                    Tensor scores) {
  int64_t left = scores.shape[2];
  for (int64_t run = 0; run < index.run_count(); ++run) {
    const Visible tokens = index.RunTokens(run);
    scores.shape[2] = left - (index.tokens - tokens.end);
    KVS_TRY(LaunchRunScores(queue, index, tokens, queries[run], scores));
    scores.data += scores.shape[2] * scores.strides[2];
    left -= scores.shape[2];
  }
  return OkStatus();
}

// Some rows and heads of a [rows, q_heads, ...] tensor.
Tensor QueryBlockOf(Tensor tensor, RowRange rows, RowRange heads) {
  if (!tensor.given()) return tensor;
  tensor.data = tensor.At(rows.first, heads.first);
  tensor.shape[0] = rows.count;
  tensor.shape[1] = heads.count;
  return tensor;
}

// Scores and ranks those rows' queries of some of the index's heads, in scratch of its own.
Status SearchWave(const Queue& outer, IndexView index, QueriesByRun queries, RowRange rows,
                  RowRange heads, const TopKOutput& found) {
  Queue queue(outer.gpu(), outer.stream());
  const int64_t group = found.indices.shape[1] / index.heads;
  const RowRange q_heads{heads.first * group, heads.count * group};
  for (QueriesView& view : queries) {
    const int64_t first = rows.first * view.row_floats + q_heads.first * index.layer->key_dim;
    view.plain += first;
    view.coded += first;
  }
  const int64_t held = index.tokens - index.first_held;
  const int64_t stride = 4 * RoundUp(held, 4);
  const int64_t lines = rows.count * q_heads.count;
  KVS_ASSIGN(uint8_t * scores, queue.Scratch<uint8_t>(lines * stride));
  index.first_head += heads.first;
  index.heads = heads.count;
  KVS_TRY(LaunchScores(queue, index, queries,
                       {"",
                        scores,
                        Type::kF32,
                        3,
                        {rows.count, q_heads.count, held},
                        {q_heads.count * stride, stride, 4}}));
  return TopK(
      queue, {"", scores, Type::kF32, 2, {lines, held}, {stride, 4}}, {},
      {QueryBlockOf(found.indices, rows, q_heads), QueryBlockOf(found.values, rows, q_heads),
       found.first_index, found.wanted != nullptr ? found.wanted + q_heads.first : nullptr});
}

}  // namespace

uint32_t ScanVariant(const Gpu& gpu, const CodecView& index) {
  const auto tables = static_cast<uint32_t>(index.code_bits);
  // Sampling's scan is built in the same variants.
  const bool runs =
      index.scanned_by_tables && gpu.Enabled(kScanKernels) &&
      gpu.CanLaunch<ScoreIndexParams>(tables, ScanSharedBytes(index, tables) + kMostScanSlotBytes);
  return runs ? tables : kGeneralScan;
}

std::string ScanKernelName(const Gpu& gpu, const DeviceCodec& index) {
  return absl::StrCat(gpu.info().architecture, " ", index.codec().format.name(),
                      ScanVariant(gpu, CodecViewOf(&index)) != kGeneralScan ? ":table" : ":f32");
}

BlockShare ShareOut(const Gpu& gpu, int64_t rows, int64_t items) {
  constexpr int64_t kBlocksOnAProcessor = 4;
  BlockShare share{static_cast<int>(CeilDiv(kBlocksOnAProcessor * gpu.info().processors, rows)),
                   std::numeric_limits<int>::max()};
  share.launched = std::max(share.For(items), 1);
  return share;
}

StatusOr<std::unique_ptr<DeviceQueries>> AllocateQueries(Backend& backend, const Tensor& queries,
                                                         bool quantise) {
  KVS_ASSIGN(auto memory, backend.Allocate(8 * queries.elements()));
  return std::make_unique<GpuQueries>(queries, quantise, std::move(memory));
}

Status PrepareQueries(Queue& queue, const DeviceCodec& codec, const Tensor& queries,
                      const DeviceQueries& prepared) {
  return CodeQueries(queue, codec, queries, prepared.quantised(),
                     static_cast<const GpuQueries&>(prepared).View());
}

Status ScoreIndex(Queue& queue, const IndexView& index, const DeviceQueries& queries,
                  const Tensor& scores) {
  KVS_ASSIGN(const QueriesByRun coded, QueriesFor(queue, index, queries));
  return LaunchScores(queue, index, coded, scores);
}

Status SearchIndex(Queue& queue, const IndexView& index, const DeviceQueries& queries,
                   const SearchArgs& args) {
  constexpr int64_t kWaveScores = int64_t{32} << 20;
  if (args.indices.elements() == 0) return OkStatus();
  KVS_ASSIGN(const QueriesByRun coded, QueriesFor(queue, index, queries));
  TopKOutput found{args.indices, args.scores, index.first_held};
  if (!args.head_k.empty()) {
    KVS_ASSIGN(found.wanted, queue.Upload(args.head_k));
  }
  // A scan handles four rows for the cost of one, so a wave shrinks by heads before rows.
  const int64_t group = queries.heads() / index.heads;
  const int64_t fit = kWaveScores / (group * (index.tokens - index.first_held + 1));
  const int64_t rows = std::clamp<int64_t>(fit, 1, queries.rows());
  const int64_t heads = std::clamp<int64_t>(fit / rows, 1, index.heads);
  for (int64_t head = 0; head < index.heads; head += heads) {
    for (int64_t row = 0; row < queries.rows(); row += rows) {
      KVS_TRY(SearchWave(queue, index, coded, {row, std::min(rows, queries.rows() - row)},
                         {head, std::min(heads, index.heads - head)}, found));
    }
  }
  if (!args.values.given()) return OkStatus();
  const CodecView values = CodecViewOf(index.layer->sealed().values);
  const TeamPlan teams(values.dim, RotationSpareFloats(values));
  return queue.Launch(
      FoundValuesParams{PagesOfIndex(index), teams, static_cast<int>(group), index.first_held,
                        index.tokens, args.indices, args.values},
      {CeilDiv(queries.rows() * args.indices.width(), teams.teams()), queries.heads()}, 0,
      teams.bytes());
}

Status ReadIndex(Queue& queue, const IndexView& index, const IndexReadArgs& args) {
  return queue.Launch(ReadIndexParams{PagesOfIndex(index), args.first, args.count, args.codes,
                                      args.scales, args.means},
                      {CeilDiv(args.count, ReadIndexParams::kTokens), index.heads});
}

Status GramTable(Queue& queue, const DeviceCodec& codec, const Tensor& gram) {
  return queue.Launch(GramTableParams{CodecViewOf(&codec), gram}, {codec.codec().format.codewords});
}

}  // namespace kvs::gpu
