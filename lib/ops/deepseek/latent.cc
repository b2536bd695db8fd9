#include "ops/deepseek/entries.h"

#include <cmath>

#include "backend/backend.h"
#include "cache/append.h"
#include "core/blame.h"

namespace kvs {
namespace {

// Checks shared by the calls on a cache and on a caller's pages. It also sets the default scale.
Status CheckLatentRows(Backend& backend, LatentArgs& args, int64_t dim, int64_t value_dim,
                       Stream stream) {
  KVS_TRY(CheckFloats(args.queries, {kAnySize, kAnySize, dim}, "[rows, heads, dim]"));
  const int64_t rows = args.queries.shape[0];
  const int64_t heads = args.queries.shape[1];
  KVS_TRY(CheckRange("the number of heads in queries", heads, 1, kMaxQueryHeads));
  KVS_TRY(CheckFloats(args.output, {rows, heads, value_dim}, "[rows, heads, value_dim]"));
  KVS_TRY(CheckRange("the value_dim of output", args.output.width(), 1, dim));
  if (args.indices.given()) {
    KVS_TRY(CheckIndices(args.indices, {rows, kAnySize}, "[rows, k]"));
    KVS_TRY(CheckRange("the width of indices", args.indices.width(), 0, kMaxTokens));
  }
  if (args.sinks.given()) KVS_TRY(CheckTyped(args.sinks, Type::kF32, {heads}, "[heads]"));
  if (args.lse.given()) KVS_TRY(CheckTyped(args.lse, Type::kF32, {rows, heads}, "[rows, heads]"));
  if (args.scale == 0) args.scale = 1 / std::sqrt(static_cast<float>(dim));
  KVS_TRY(CheckOutputs({&args.output, &args.lse},
                       {&args.queries, &args.indices, &args.sinks, &args.frequencies}));
  KVS_TRY(CheckFrequencies(backend, args.frequencies, args.output.width(), stream));
  return backend.CheckLogits(args.sinks, stream);
}

Status CheckLatentPages(CallMemory& memory, LatentArgs& args) {
  for (EntryPages* pages : {&args.latents, &args.entries}) {
    if (pages->codes.given()) KVS_TRY(CompleteEntryPages(memory, *pages));
  }
  KVS_TRY(CheckRange("window", args.window, 0, kMaxTokens));
  if (!args.entries.given()) {
    if (!args.indices.given() && !args.cutoff.given()) return OkStatus();
    return Invalid("%s is given, but there are no entries",
                   args.indices.given() ? "indices" : "cutoff");
  }
  if (args.indices.given() == args.cutoff.given())
    return Invalid("entries are chosen by indices or by cutoff; give exactly one of them");
  if (args.latents.given() &&
      (args.latents.dim() != args.entries.dim() || args.requests() != args.entries.requests())) {
    return Invalid(
        "latents have size %d and %d requests, but entries have %d and %d; they must agree",
        args.latents.dim(), args.requests(), args.entries.dim(), args.entries.requests());
  }
  return OkStatus();
}

struct StoredLatentLayers {
  int main() const { return window ? *window : entries.value_or(0); }

  std::optional<int> window;
  std::optional<int> entries;
};

StatusOr<StoredLatentLayers> FindLatentLayers(const Cache& cache, const LatentLayers& layers,
                                              const LatentArgs& args) {
  if (!layers.window && !layers.entries)
    return Invalid("window_layer and entry_layer are both left out; attention needs at least one");
  if (!layers.window && layers.new_latents.given())
    return Invalid("latents is given, but there is no window_layer to append it to");
  if (!layers.entries && args.indices.given())
    return Invalid("indices is given, but there is no entry_layer");
  StoredLatentLayers stored;
  if (layers.entries) {
    KVS_ASSIGN(stored.entries, WholeEntryLayer(cache, "entry_layer", *layers.entries));
  }
  if (!layers.window) return stored;
  KVS_ASSIGN(stored.window, EntryLayer(cache, "window_layer", *layers.window));
  const Layer& window = cache.stored_layers()[stored.main()];
  if (window.ratio != 1) {
    return Invalid("window_layer is %d, which has ratio %d; it must have ratio 1", *layers.window,
                   window.ratio);
  }
  const LayerStorage& other = cache.stored_layers()[stored.entries.value_or(stored.main())].storage;
  if (other.key_dim == window.storage.key_dim && other.value_dim == window.storage.value_dim)
    return stored;
  return Invalid(
      "window_layer has key_dim %d and value_dim %d, but entry_layer has %d and %d; they must "
      "agree",
      window.storage.key_dim, window.storage.value_dim, other.key_dim, other.value_dim);
}

// Where each sequence's rows start. Both layers must end where the rows do.
StatusOr<std::vector<int64_t>> LatentPositions(Batch batch, const StoredLatentLayers& stored,
                                               std::span<const RowRange> rows, bool appends) {
  std::vector<int64_t> first;
  if (appends) {
    for (const Sequence* sequence : batch) first.push_back(sequence->Tokens(stored.main()));
  } else {
    KVS_ASSIGN(first, FirstPositions(batch, stored.main(), rows));
  }
  for (int64_t index = 0; index < std::ssize(batch); ++index) {
    const int64_t end = first[index] + rows[index].count;
    if (stored.entries && batch[index]->Tokens(*stored.entries) != end) {
      return OfSequence(index,
                        FailedPrecondition("the rows of sequences[%d] end at %d tokens, but "
                                           "entry_layer has %d; give it the same "
                                           "tokens first",
                                           index, end, batch[index]->Tokens(*stored.entries)));
    }
    const PageChain& chain = batch[index]->chains()[stored.main()];
    const int64_t window = chain.layer().window;
    const int64_t oldest = std::max<int64_t>(first[index] - window + 1, 0);
    if (window > 0 && rows[index].count > 0 && oldest < chain.first_position()) {
      return OfSequence(
          index, FailedPrecondition(
                     "the rows of sequences[%d] see position %d, but the window has freed the "
                     "tokens before "
                     "%d; pass a long chunk's latents with its queries, or raise max_rollback",
                     index, oldest, chain.first_position()));
    }
  }
  return first;
}

Status CheckNewLatents(Backend& backend, const Layer& layer, const Tensor& latents,
                       const LatentArgs& args, OwnedRows rows, Stream stream) {
  KVS_TRY(CheckFloats(latents, {args.queries.shape[0], layer.storage.key_dim}, "[rows, dim]"));
  KVS_TRY(CheckOutputs({&args.output, &args.lse}, {&latents}));
  return CheckRowsBeforeCoding(backend, latents, rows, layer.key_limit, stream);
}

// Encodes new latents as the layer will store them, so that a token has one value in its own chunk
// and in later ones. Encode is not ordered with the cache's streams, so this first makes the stream
// wait for the records' allocation. Attention must follow: it orders their release.
Status EncodeNewLatents(CallMemory& memory, const Layer& layer, const Tensor& latents,
                        LatentArgs& args, Stream stream) {
  Backend& backend = memory.backend();
  if (backend.runtime().IsCapturing(stream))
    return FailedPrecondition("stream is being captured, and a call on a cache cannot be replayed");
  const DeviceCodec& codec = *layer.storage.unsealed().keys;
  KVS_ASSIGN(args.new_records,
             memory.Matrix("latents", Type::kU8, latents.shape[0], codec.codec().record_bytes()));
  KVS_TRY(backend.runtime().Join(stream, false));
  return backend.Encode(codec, kEntryRule, latents, args.new_records, stream);
}

}  // namespace

Status AttendLatent(Backend& backend, LatentArgs args, Stream stream) {
  CallMemory memory(backend);
  KVS_TRY(CheckLatentPages(memory, args));
  KVS_TRY(CheckRowOffsets(args.row_offsets, args.requests()));
  const int64_t dim = (args.latents.given() ? args.latents : args.entries).dim();
  KVS_TRY(CheckLatentRows(backend, args, dim, kAnySize, stream));
  KVS_TRY(CheckBeforeCoding(backend, args.queries, kMaxEncodable, stream));
  const int64_t rows = args.queries.shape[0];
  if (args.latents.given() || args.frequencies.given() || args.positions.given())
    KVS_TRY(CheckIndices(args.positions, {rows}, "[rows]"));
  if (args.cutoff.given()) KVS_TRY(CheckIndices(args.cutoff, {rows}, "[rows]"));
  for (const EntryPages* pages : {&args.latents, &args.entries}) {
    KVS_TRY(
        CheckOutputs({&args.output, &args.lse}, {&args.row_offsets, &args.positions, &args.cutoff,
                                                 &pages->codes, &pages->scales, &pages->table}));
  }
  return backend.AttendLatent(args, stream);
}

Status AttendLatent(Batch batch, const int64_t* offsets, const LatentLayers& layers,
                    LatentArgs args, Stream stream) {
  Cache& cache = batch[0]->cache();
  CallMemory memory(cache.backend());
  KVS_ASSIGN(const StoredLatentLayers stored, FindLatentLayers(cache, layers, args));
  const Layer& main = cache.stored_layers()[stored.main()];
  KVS_TRY(
      CheckLatentRows(cache.backend(), args, main.storage.key_dim, main.storage.value_dim, stream));
  KVS_ASSIGN(const RowRanges rows, SplitRows("offsets", offsets, std::ssize(batch), args.queries));
  KVS_TRY(CheckRowsBeforeCoding(cache.backend(), args.queries, rows, kMaxEncodable, stream));
  std::optional<Append> append;
  if (layers.window && layers.new_latents.given()) {
    KVS_TRY(CheckAppendable(batch, *layers.window, stored.main(), rows));
    KVS_TRY(CheckNewLatents(cache.backend(), main, layers.new_latents, args, rows, stream));
    KVS_TRY(append.emplace(cache, stored.main(), batch, rows).Prepare());
  }
  KVS_ASSIGN(const std::vector<int64_t> first,
             LatentPositions(batch, stored, rows, append.has_value()));
  KVS_ASSIGN(args.row_offsets, memory.Offsets(rows));
  KVS_ASSIGN(args.positions, memory.Integers("positions", CountsByRow(first, rows, 0, 1)));
  args.window = main.window;
  if (stored.window) args.latents = CachedEntries(memory, batch, *stored.window);
  if (stored.entries) args.entries = CachedEntries(memory, batch, *stored.entries);
  if (stored.entries && !args.indices.given()) {
    const int64_t ratio = cache.stored_layers()[*stored.entries].ratio;
    KVS_ASSIGN(args.cutoff, memory.Integers("cutoff", CountsByRow(first, rows, 1, ratio)));
  }
  if (append) KVS_TRY(EncodeNewLatents(memory, main, layers.new_latents, args, stream));
  KVS_TRY(cache.backend().AttendLatent(args, stream));
  return append ? append->Commit(layers.new_latents, {}, stream) : OkStatus();
}

Status AttendLatent(Step& step, const LatentLayers& layers, LatentArgs args, Stream stream) {
  Backend& backend = step.backend();
  const std::vector<Layer>& all = step.cache().stored_layers();
  KVS_ASSIGN(const StoredLatentLayers stored, FindLatentLayers(step.cache(), layers, args));
  const Layer& main = all[stored.main()];
  KVS_TRY(CheckLatentRows(backend, args, main.storage.key_dim, main.storage.value_dim, stream));
  KVS_ASSIGN(args.step, step.AdmitEntryRows(args.queries, stream));
  for (const std::optional<int64_t>& layer : {layers.window, layers.entries}) {
    if (layer) KVS_TRY(step.CheckAppended(*layer, stream));
  }
  KVS_TRY(CheckRowsBeforeCoding(backend, args.queries, step.rows(), kMaxEncodable, stream));
  const EntryTables& tables = step.entry_tables();
  args.positions = tables.Positions();
  args.window = main.window;
  if (stored.window) args.latents = tables.Pages(*stored.window);
  if (stored.entries) args.entries = tables.Pages(*stored.entries);
  if (stored.entries && !args.indices.given())
    args.cutoff = tables.Cutoffs(all[*stored.entries].ratio);
  return backend.AttendLatent(args, stream);
}

}  // namespace kvs
