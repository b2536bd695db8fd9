#include <algorithm>

#include "arguments.h"
#include "attend_options.h"
#include "structs.h"

using kvs::Status;
using kvs::StatusOr;

namespace {

// The states of shared prefixes grow with the rows that decode. This is enough for 32 heads of 128.
int64_t DefaultStepWorkspace(const kvs_step_options& limits) {
  const int64_t rows = std::clamp<int64_t>(limits.max_batch, 1, 1024) *
                       std::clamp<int64_t>(limits.max_queries, 1, 4);
  return (int64_t{32} << 20) + std::min<int64_t>(rows, 1024) * (128 << 10);
}

kvs_error* WithStep(kvs_step* step, absl::FunctionRef<Status(kvs::Step&, kvs::Device)> body) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(step, "step"));
    return body(*step->step, step->step->backend().device());
  });
}

}  // namespace

kvs_error* kvs_step_create(kvs_cache* cache, const kvs_step_options* options, kvs_step** step) {
  return kvs::Create(step, "step", [&]() -> StatusOr<std::unique_ptr<kvs_step>> {
    KVS_TRY(kvs::NotNull(cache, "cache"));
    KVS_ASSIGN(const kvs_step_options given, kvs::ReadStruct(options, "options"));
    KVS_TRY(kvs::CheckFlags("options.flags", given.flags, KVS_STEP_UNDOABLE));
    const kvs::StepOptions limits{
        given.max_batch,
        given.max_queries != 0 ? given.max_queries : 1,
        given.max_keys,
        given.max_rows,
        kvs::OrDefault(given.workspace_bytes, DefaultStepWorkspace(given)),
        (given.flags & KVS_STEP_UNDOABLE) != 0};
    auto made = std::make_unique<kvs_step>();
    KVS_ASSIGN(made->step, kvs::Step::Make(cache->cache, limits));
    return made;
  });
}

void kvs_step_destroy(kvs_step* step) { delete step; }

kvs_error* kvs_step_begin(kvs_step* step, kvs_sequence* const* sequences, int64_t count,
                          const int64_t* offsets, void* stream) {
  return WithStep(step, [&](kvs::Step& inner, kvs::Device) -> Status {
    KVS_TRY(kvs::SequencesOf(sequences, count).status());
    std::vector<std::shared_ptr<kvs::Sequence>> held(count);
    for (int64_t index = 0; index < count; ++index) held[index] = sequences[index]->sequence;
    return inner.Begin(std::move(held), offsets, stream);
  });
}

kvs_error* kvs_step_append(kvs_step* step, int64_t layer, const kvs_tensor* keys,
                           const kvs_tensor* values, void* stream) {
  return WithStep(step, [&](kvs::Step& inner, kvs::Device device) -> Status {
    KVS_ASSIGN(const kvs::Tensor key_view, kvs::ViewOf(keys, "keys", device));
    KVS_ASSIGN(const kvs::Tensor value_view, kvs::ViewOf(values, "values", device));
    return inner.AppendLayer(layer, key_view, value_view, stream);
  });
}

kvs_error* kvs_step_attend(kvs_step* step, int64_t layer, const kvs_tensor* queries,
                           const kvs_attend_options* options, const kvs_sparse_options* sparse,
                           const kvs_tensor* output, void* stream) {
  return WithStep(step, [&](kvs::Step& inner, kvs::Device device) -> Status {
    KVS_ASSIGN(const kvs_attend_options given, kvs::ReadAttendOptions(options));
    const kvs::ThreadLimit limit(given.threads);
    if (given.kv_offsets != nullptr)
      return kvs::Invalid("kv_offsets is given, but a step's keys come with kvs_step_append");
    if ((given.flags & (KVS_ATTEND_NO_APPEND | KVS_ATTEND_TREE)) != 0) {
      return kvs::Invalid(
          "flags has %s, but a step keeps its tokens; use kvs_batch_attend, or truncate afterwards",
          (given.flags & KVS_ATTEND_TREE) != 0 ? "KVS_ATTEND_TREE" : "KVS_ATTEND_NO_APPEND");
    }
    kvs::AttentionArgs args;
    kvs::SparseArgs budget;
    KVS_TRY(kvs::ViewAttention(queries, output, given, device, args));
    KVS_TRY(kvs::ViewLists(given.positions, given.bias, device, args));
    for (const kvs_sparse_options* either : {given.sparse, sparse}) {
      if (either != nullptr) KVS_TRY(kvs::ViewSparse(either, layer, device, budget, args));
    }
    return inner.Attend(layer, args, stream);
  });
}

kvs_error* kvs_step_finish(kvs_step* step) {
  return WithStep(step, [](kvs::Step& inner, kvs::Device) { return inner.Finish(); });
}

kvs_error* kvs_step_undo(kvs_step* step, int64_t index) {
  return WithStep(step, [index](kvs::Step& inner, kvs::Device) {
    return index == KVS_NONE ? inner.Undo() : inner.Withdraw(index);
  });
}
