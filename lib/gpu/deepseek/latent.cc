#include "gpu/deepseek/entries.h"

#include <algorithm>
#include <numbers>

#include "gpu/attention/shared_memory.h"
#include "gpu/deepseek/entry_source.h"
#include "gpu/deepseek/latent_params.h"

namespace kvs::gpu {
namespace {

// The type of the matrix operands; f32 selects the general kernel.
Type LatentOperands(const Gpu& gpu, const LatentParams& params) {
  const int64_t dim = params.queries.width();
  const Type operands = TiledOperandsOf(params.latents.given() ? params.latents : params.entries);
  const bool tiled = gpu.Enabled(kLatentKernels) && dim <= kTiledLatentDim && dim % 16 == 0 &&
                     params.results.value_dim() <= kTiledLatentValueDim &&
                     params.query_alignment >= 4 &&
                     (!params.entries.given() || TiledOperandsOf(params.entries) == operands) &&
                     gpu.CanLaunch<LatentParams>(LatentVariant(operands, 16));
  return tiled ? operands : Type::kF32;
}

// 1 if rounding to the operands' type is no coarser than the caller's types; otherwise 2.
int LatentTerms(Type operands, const LatentArgs& args) {
  const auto as_fine = [operands](Type type) { return type == operands || type == Type::kBf16; };
  return operands == Type::kF32 || (as_fine(args.queries.type) && as_fine(args.output.type)) ? 1
                                                                                             : 2;
}

// Larger blocks unpack each key fewer times. Smaller ones fill the device with fewer splits.
int LatentBlockRows(const Gpu& gpu, Type operands, int64_t rows, int64_t lines) {
  if (operands == Type::kF32) return kGeneralLatentHeads;
  if (MatrixLayoutOf(gpu.info()) == MatrixLayout::kWmma) return kMostWmmaLatentRows;
  return lines <= 16 || 8 * rows * CeilDiv(lines, 16) <= gpu.info().processors ? 16 : 32;
}

int64_t MostLatentTiles(const LatentArgs& args) {
  int64_t latents = MostEntries(args.latents) + args.new_records.shape[0];
  if (args.window > 0) latents = std::min(latents, args.window);
  const int64_t entries = args.indices.given() ? args.indices.width() : MostEntries(args.entries);
  return CeilDiv(latents, kLatentKeys) + CeilDiv(entries, kLatentKeys);
}

}  // namespace

Status AttendLatent(Queue& queue, const LatentArgs& args) {
  const Gpu& gpu = queue.gpu();
  const int64_t rows = args.queries.shape[0];
  const int64_t heads = args.queries.shape[1];
  if (rows == 0) return OkStatus();
  LatentParams params;
  params.ragged = RaggedRowsOf(args.step, args.row_offsets, args.requests(), rows);
  params.queries = args.queries;
  KVS_ASSIGN(params.latents, EntrySourceOf(queue, args.latents));
  params.window = args.window;
  params.new_records = args.new_records;
  if (args.new_records.given())
    params.latents.alignment =
        std::min(params.latents.alignment, VectorAlignment(args.new_records));
  KVS_ASSIGN(params.entries, EntrySourceOf(queue, args.entries));
  params.indices = args.indices;
  params.cutoff = args.cutoff;
  params.scale = args.scale * std::numbers::log2e_v<float>;
  params.query_alignment = VectorAlignment(args.queries);
  LatentResults& results = params.results;
  results = {args.output, args.lse, args.sinks, args.frequencies, args.positions, queue.faults()};

  const Type operands = LatentOperands(gpu, params);
  params.terms = LatentTerms(operands, args);
  const int block_rows = LatentBlockRows(gpu, operands, rows, heads * params.terms);
  params.head_blocks = static_cast<int>(CeilDiv(heads * params.terms, block_rows));

  // One block fills a multiprocessor, so split only as far as all blocks can run at once.
  const int64_t blocks = SaturatingMul(rows, params.head_blocks);
  results.splits = static_cast<int>(std::clamp<int64_t>(
      std::min(gpu.info().processors / blocks, MostLatentTiles(args)), 1, kMostLatentSplits));
  if (results.splits > 1) {
    const int64_t states = rows * heads * results.splits;
    KVS_ASSIGN(results.partials, queue.Scratch<float>(states * (results.partial_width() + 2)));
    results.states =
        reinterpret_cast<LatentState*>(results.partials + states * results.partial_width());
  }
  const bool mixes_groups = std::max(params.latents.codec.groups, params.entries.codec.groups) > 1;
  const int dim = static_cast<int>(args.queries.width());
  KVS_TRY(queue.Launch(params, {blocks, results.splits}, LatentVariant(operands, block_rows),
                       operands == Type::kF32 ? GeneralLatentBytes(dim, mixes_groups) : 0));
  if (results.splits == 1) return OkStatus();
  return queue.Launch(LatentMergeParams{results, params.ragged.owners}, {rows * heads});
}

}  // namespace kvs::gpu
