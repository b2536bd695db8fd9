#include "entries.h"

#include "ops/deepseek/entries.h"
#include "structs.h"

using kvs::Status;
using kvs::StatusOr;
using kvs::ViewOf;

namespace {

StatusOr<kvs::TransformCall> TransformOf(const kvs_transform* transform, kvs::Device device) {
  KVS_ASSIGN(const kvs_transform given, kvs::ReadStruct(transform, "transform"));
  KVS_TRY(
      kvs::CheckFlags("transform.flags", given.flags, KVS_TRANSFORM_NORM | KVS_TRANSFORM_HADAMARD));
  kvs::TransformCall call;
  call.transform.norm = (given.flags & KVS_TRANSFORM_NORM) != 0 || given.norm_weights != nullptr;
  call.transform.hadamard = (given.flags & KVS_TRANSFORM_HADAMARD) != 0;
  call.transform.epsilon = given.epsilon != 0 ? given.epsilon : 1e-6;
  KVS_ASSIGN(call.transform.norm_weights, ViewOf(given.norm_weights, "norm_weights", device));
  KVS_ASSIGN(call.transform.frequencies, ViewOf(given.frequencies, "frequencies", device));
  if (given.snap != nullptr) {
    KVS_ASSIGN(call.snap, kvs::Format::ParseAny(given.snap, "snap"));
  }
  return call;
}

StatusOr<kvs::CompressArgs> RawRowsOf(const kvs_tensor* values, const kvs_tensor* gates,
                                      const kvs_tensor* bias, kvs::Device device) {
  kvs::CompressArgs args;
  KVS_ASSIGN(args.values, ViewOf(values, "values", device));
  KVS_ASSIGN(args.gates, ViewOf(gates, "gates", device));
  KVS_ASSIGN(args.bias, ViewOf(bias, "bias", device));
  return args;
}

}  // namespace

StatusOr<kvs::Backend*> kvs::BackendFor(const kvs_context* context,
                                        const kvs_entry_pages* entries) {
  if (context != nullptr) return context->backend.get();
  KVS_ASSIGN(const kvs_entry_pages given, ReadStruct(entries, "entries"));
  if (given.step == nullptr) return NotNull(context, "context");
  return &given.step->step->backend();
}

StatusOr<kvs::StepLayer> kvs::StepLayerOf(const kvs_entry_pages* entries, const Backend& backend,
                                          const kvs_tensor* offsets, const char* name) {
  KVS_ASSIGN(const kvs_entry_pages given, ReadStruct(entries, name));
  if (given.step == nullptr) return StepLayer();
  if (given.pages != nullptr || given.page_table != nullptr || given.codec != nullptr ||
      given.scales != nullptr)
    return Invalid("%s has a step, so its pages, page_table, codec and scales must be null", name);
  if (&given.step->step->backend() != &backend)
    return Invalid("the step of %s belongs to another context", name);
  if (offsets != nullptr) return Invalid("offsets must be null: a step has its batch's");
  return StepLayer{given.step->step.get(), given.layer};
}

StatusOr<kvs::EntryPages> kvs::EntryPagesOf(const kvs_entry_pages* entries, const Backend& backend,
                                            const EntryNames& names) {
  KVS_TRY(NotNull(entries, names.whole));
  KVS_ASSIGN(const kvs_entry_pages given, ReadStruct(entries, names.whole));
  KVS_TRY(NotNull(given.pages, names.pages));
  EntryPages pages;
  KVS_ASSIGN(pages.codes, ViewOf(given.pages, names.pages, backend.device()));
  KVS_ASSIGN(pages.table, ViewOf(given.page_table, names.table, backend.device()));
  KVS_ASSIGN(pages.scales, ViewOf(given.scales, names.scales, backend.device()));
  if (given.codec == nullptr) return pages;
  if (given.codec->backend.get() != &backend)
    return Invalid("the codec of %s belongs to another context", names.whole);
  pages.codec = given.codec->prepared.get();
  return pages;
}

kvs_error* kvs_transform_vectors(kvs_context* context, const kvs_tensor* vectors,
                                 const kvs_tensor* positions, const kvs_transform* transform,
                                 const kvs_tensor* output, void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(context, "context"));
    const kvs::Device device = context->backend->device();
    KVS_ASSIGN(const kvs::TransformCall call, TransformOf(transform, device));
    kvs::TransformArgs args;
    KVS_ASSIGN(args.vectors, ViewOf(vectors, "vectors", device));
    KVS_ASSIGN(args.positions, ViewOf(positions, "positions", device));
    KVS_ASSIGN(args.output, ViewOf(output, "output", device));
    return kvs::TransformVectors(*context->backend, args, call, stream);
  });
}

kvs_error* kvs_batch_compress(kvs_sequence* const* sequences, int64_t count, const int64_t* offsets,
                              int64_t layer, const kvs_tensor* values, const kvs_tensor* gates,
                              const kvs_tensor* bias, const kvs_transform* transform,
                              void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(const kvs::Sequences batch, kvs::SequencesOf(sequences, count));
    if (batch.empty()) return kvs::CheckNoRows(values, "values");
    const kvs::Device device = batch[0]->cache().backend().device();
    KVS_ASSIGN(const kvs::CompressArgs args, RawRowsOf(values, gates, bias, device));
    KVS_ASSIGN(const kvs::TransformCall call, TransformOf(transform, device));
    return kvs::Compress(batch, offsets, layer, args, call, stream);
  });
}

kvs_error* kvs_compress(kvs_context* context, const kvs_tensor* values, const kvs_tensor* gates,
                        const kvs_tensor* offsets, const kvs_tensor* bias,
                        const kvs_transform* transform, const kvs_open_windows* open,
                        const kvs_entry_pages* entries, void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(kvs::Backend* const backend, kvs::BackendFor(context, entries));
    const kvs::Device device = backend->device();
    KVS_ASSIGN(const kvs::TransformCall call, TransformOf(transform, device));
    KVS_ASSIGN(kvs::CompressArgs args, RawRowsOf(values, gates, bias, device));
    KVS_ASSIGN(const kvs::StepLayer target, kvs::StepLayerOf(entries, *backend, offsets));
    if (target.step != nullptr) {
      if (open != nullptr) return kvs::Invalid("open must be null: a step's cache has the state");
      return kvs::Compress(*target.step, target.layer, args, call, stream);
    }
    KVS_TRY(kvs::NotNull(open, "open"));
    KVS_ASSIGN(const kvs_open_windows windows, kvs::ReadStruct(open, "open"));
    KVS_ASSIGN(args.entries, kvs::EntryPagesOf(entries, *backend));
    args.ratio = windows.ratio;
    KVS_ASSIGN(args.rings, ViewOf(windows.state, "state", device));
    KVS_ASSIGN(args.ring_ids, ViewOf(windows.state_ids, "state_ids", device));
    KVS_ASSIGN(args.lengths, ViewOf(windows.lengths, "lengths", device));
    KVS_ASSIGN(args.row_offsets, ViewOf(offsets, "offsets", device));
    return kvs::Compress(*backend, args, call, stream);
  });
}
