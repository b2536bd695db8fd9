#include "ops/deepseek/entries.h"

#include "backend/backend.h"
#include "cache/append.h"

namespace kvs {
namespace {

int64_t RawWidth(const CompressArgs& args) { return WindowsPooled(args.ratio) * args.dim; }

// Also fills in the transform.
Status CheckRawRows(CallMemory& memory, CompressArgs& args, const TransformCall& call,
                    Stream stream) {
  const char* axes = WindowsPooled(args.ratio) == 2 ? "[rows, 2 * dim]" : "[rows, dim]";
  KVS_TRY(CheckFloats(args.values, {kAnySize, RawWidth(args)}, axes));
  KVS_TRY(CheckFloats(args.gates, {args.values.shape[0], RawWidth(args)}, axes));
  if (args.bias.given())
    KVS_TRY(CheckFloats(args.bias, {args.ratio, RawWidth(args)}, "[ratio, width]"));
  KVS_ASSIGN(args.transform, CheckedTransform(memory, call, args.dim, stream));
  return CheckBeforeCoding(memory.backend(), args.bias, kMaxEncodable, stream);
}

Status CheckRawContents(Backend& backend, const CompressArgs& args, OwnedRows rows, Stream stream) {
  KVS_TRY(CheckRowsBeforeCoding(backend, args.values, rows, kMaxEncodable, stream));
  return CheckRowsBeforeCoding(backend, args.gates, rows, kMaxEncodable, stream);
}

// Finds a cache's stored layer, gives `args` its sizes, and then is CheckRawRows.
StatusOr<int> CheckCompressedLayer(CallMemory& memory, const Cache& cache, int64_t layer,
                                   CompressArgs& args, const TransformCall& call, Stream stream) {
  KVS_ASSIGN(const int stored, EntryLayer(cache, "layer", layer));
  const Layer& target = cache.stored_layers()[stored];
  if (!target.has_state())
    return Invalid("layer %d has ratio 1, so its tokens are appended, not compressed", layer);
  args.ratio = target.ratio;
  args.dim = target.storage.key_dim;
  KVS_TRY(CheckRawRows(memory, args, call, stream));
  return stored;
}

Status CheckRings(const CompressArgs& args) {
  const int64_t requests = args.entries.requests();
  KVS_TRY(CheckIndices(args.lengths, {requests}, "[requests]"));
  KVS_TRY(CheckTyped(args.rings, Type::kF32, {kAnySize, kAnySize, 2 * RawWidth(args)},
                     "[states, ring, 2 * width]"));
  if (const int64_t least = WindowsPooled(args.ratio) * args.ratio; args.rings.shape[1] < least) {
    return Invalid("state has a ring of %d rows; ratio %d needs at least %d", args.rings.shape[1],
                   args.ratio, least);
  }
  if (args.ring_ids.given()) return CheckIndices(args.ring_ids, {requests}, "[requests]");
  if (args.rings.shape[0] >= requests) return OkStatus();
  return Invalid("state has %d rings; without state_ids it needs one for each of %d requests",
                 args.rings.shape[0], requests);
}

}  // namespace

Status TransformVectors(Backend& backend, TransformArgs args, const TransformCall& call,
                        Stream stream) {
  const auto& shape = args.vectors.shape;
  KVS_TRY(CheckFloats(args.vectors, {kAnySize, kAnySize, kAnySize}, "[rows, heads, dim]"));
  KVS_TRY(CheckRange("the dim of vectors", shape[2], 1, kMaxHeadDim));
  KVS_TRY(CheckFloats(args.output, {shape[0], shape[1], shape[2]}, "[rows, heads, dim]"));
  CallMemory memory(backend);
  KVS_ASSIGN(args.transform, CheckedTransform(memory, call, shape[2], stream));
  if (args.transform.frequencies.given() || args.positions.given())
    KVS_TRY(CheckIndices(args.positions, {shape[0]}, "[rows]"));
  KVS_TRY(CheckOutputs(
      {&args.output},
      {&args.vectors, &args.positions, &args.transform.norm_weights, &args.transform.frequencies}));
  KVS_TRY(CheckBeforeCoding(backend, args.vectors, kMaxEncodable, stream));
  return backend.TransformVectors(args, stream);
}

Status Compress(Backend& backend, CompressArgs args, const TransformCall& call, Stream stream) {
  if (args.ratio != 4 && args.ratio != 128)
    return Invalid("ratio is %d; it must be 4 or 128", args.ratio);
  CallMemory memory(backend);
  KVS_TRY(CompleteEntryPages(memory, args.entries));
  KVS_TRY(CheckRowOffsets(args.row_offsets, args.entries.requests()));
  args.dim = args.entries.dim();
  KVS_TRY(CheckRawRows(memory, args, call, stream));
  KVS_TRY(CheckRawContents(backend, args, std::nullopt, stream));
  KVS_TRY(CheckRings(args));
  // Codes and scales may interleave in one buffer, so they are not compared with each other.
  for (const Tensor* pages : {&args.entries.codes, &args.entries.scales}) {
    KVS_TRY(CheckOutputs(
        {pages, &args.rings},
        {&args.values, &args.gates, &args.bias, &args.row_offsets, &args.lengths, &args.ring_ids,
         &args.entries.table, &args.transform.norm_weights, &args.transform.frequencies}));
  }
  return backend.Compress(args, stream);
}

Status Compress(Batch batch, const int64_t* offsets, int64_t layer, CompressArgs args,
                const TransformCall& call, Stream stream) {
  Cache& cache = batch[0]->cache();
  CallMemory memory(cache.backend());
  KVS_ASSIGN(const int stored, CheckCompressedLayer(memory, cache, layer, args, call, stream));
  const int state = stored + 1;
  KVS_ASSIGN(const RowRanges rows, SplitRows("offsets", offsets, std::ssize(batch), args.values));
  KVS_TRY(CheckRawContents(cache.backend(), args, rows, stream));
  KVS_TRY(CheckAppendable(batch, layer, state, rows));

  RowRanges closed;
  std::vector<int64_t> lengths;
  int64_t entries = 0;
  for (size_t index = 0; index < batch.size(); ++index) {
    closed.push_back({entries, batch[index]->RowsToAdd(stored, rows[index].count)});
    entries += closed.back().count;
    lengths.push_back(batch[index]->Tokens(stored));
  }
  Append to_entries(cache, stored, batch, closed);
  Append to_state(cache, state, batch, rows);
  KVS_TRY(to_entries.Prepare());
  KVS_TRY(to_state.Prepare());

  KVS_ASSIGN(args.row_offsets, memory.Offsets(rows));
  KVS_ASSIGN(args.lengths, memory.Integers("lengths", lengths));
  KVS_ASSIGN(args.closed, memory.Matrix("the new entries", Type::kF32, entries, args.dim));
  args.state = &cache.stored_layers()[state].storage;
  args.state_chains = memory.Chains(batch, state);
  KVS_TRY(cache.backend().Compress(args, stream));
  KVS_TRY(CheckRowsBeforeCoding(cache.backend(), args.closed, closed,
                                cache.stored_layers()[stored].key_limit, stream));
  KVS_TRY(Append::AcquireTogether(std::array{&to_entries, &to_state}));
  // Write the state last: it overwrites live pages, so nothing may fail after it.
  KVS_TRY(to_entries.Write(args.closed, {}, stream));
  KVS_TRY(to_state.Commit(args.values, args.gates, stream));
  to_entries.Finish();
  return OkStatus();
}

Status Compress(Step& step, int64_t layer, CompressArgs args, const TransformCall& call,
                Stream stream) {
  CallMemory memory(step.backend());
  KVS_TRY(CheckCompressedLayer(memory, step.cache(), layer, args, call, stream).status());
  KVS_TRY(CheckOwnLayer(step.cache(), layer));
  KVS_ASSIGN(args.step, step.AdmitEntryRows(args.values, stream));
  KVS_TRY(CheckRawContents(step.backend(), args, step.rows(), stream));
  return step.Compress(layer, args, stream);
}

}  // namespace kvs
