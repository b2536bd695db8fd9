#include "ops/deepseek/entries.h"

#include <cmath>

#include "entries.h"
#include "structs.h"

using kvs::Status;
using kvs::ViewOf;

namespace {

kvs::StatusOr<kvs::LatentArgs> LatentArgsOf(const kvs_tensor* queries,
                                            const kvs_latent_options* options,
                                            const kvs_tensor* output, kvs::Device device) {
  KVS_ASSIGN(const kvs_latent_options given, kvs::ReadStruct(options, "options"));
  const double size = std::fabs(given.scale);
  if (given.scale != 0 && !(size >= 1 / kvs::kMaxEncodable && size <= kvs::kMaxEncodable))
    return kvs::Invalid("scale is %g; its magnitude must be 2^-100 to 2^100", given.scale);
  kvs::LatentArgs args;
  args.scale = static_cast<float>(given.scale);
  KVS_ASSIGN(args.queries, ViewOf(queries, "queries", device));
  KVS_ASSIGN(args.indices, ViewOf(given.indices, "indices", device));
  KVS_ASSIGN(args.sinks, ViewOf(given.sinks, "sinks", device));
  KVS_ASSIGN(args.frequencies, ViewOf(given.frequencies, "frequencies", device));
  KVS_ASSIGN(args.lse, ViewOf(given.lse, "lse", device));
  KVS_ASSIGN(args.output, ViewOf(output, "output", device));
  return args;
}

// One of the two has a step.
Status AttendInStep(const kvs_latent_keys& keys, kvs::StepLayer latents, kvs::StepLayer entries,
                    const kvs::LatentArgs& args, void* stream) {
  if (keys.latents != nullptr && keys.entries != nullptr && latents.step != entries.step)
    return kvs::Invalid("latents and entries must be layers of one step, or neither of a step");
  if (keys.window != 0 || keys.positions != nullptr || keys.cutoff != nullptr)
    return kvs::Invalid("keys has a window, positions or a cutoff, but a step has its own");
  kvs::LatentLayers layers;
  if (latents.step != nullptr) layers.window = latents.layer;
  if (entries.step != nullptr) layers.entries = entries.layer;
  return kvs::AttendLatent(*(layers.window ? latents : entries).step, layers, args, stream);
}

}  // namespace

kvs_error* kvs_batch_attend_latent(kvs_sequence* const* sequences, int64_t count,
                                   const int64_t* offsets, int64_t window_layer,
                                   int64_t entry_layer, const kvs_tensor* queries,
                                   const kvs_tensor* latents, const kvs_latent_options* options,
                                   const kvs_tensor* output, void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(const kvs::Sequences batch, kvs::SequencesOf(sequences, count));
    if (batch.empty()) return kvs::CheckNoRows(queries, "queries");
    const kvs::Device device = batch[0]->cache().backend().device();
    KVS_ASSIGN(const kvs::LatentArgs args, LatentArgsOf(queries, options, output, device));
    kvs::LatentLayers layers;
    if (window_layer != KVS_NONE) layers.window = window_layer;
    if (entry_layer != KVS_NONE) layers.entries = entry_layer;
    KVS_ASSIGN(layers.new_latents, ViewOf(latents, "latents", device));
    return kvs::AttendLatent(batch, offsets, layers, args, stream);
  });
}

kvs_error* kvs_attention_latent(kvs_context* context, const kvs_tensor* queries,
                                const kvs_tensor* offsets, const kvs_latent_keys* keys,
                                const kvs_latent_options* options, const kvs_tensor* output,
                                void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(const kvs_latent_keys given, kvs::ReadStruct(keys, "keys"));
    if (keys != nullptr && given.latents == nullptr && given.entries == nullptr)
      return kvs::Invalid("latents and entries are both null; attention needs at least one");
    const kvs_entry_pages* either = given.latents != nullptr ? given.latents : given.entries;
    KVS_ASSIGN(kvs::Backend* const found, kvs::BackendFor(context, either));
    KVS_TRY(kvs::NotNull(keys, "keys"));
    kvs::Backend& backend = *found;
    KVS_ASSIGN(kvs::LatentArgs args, LatentArgsOf(queries, options, output, backend.device()));
    KVS_ASSIGN(const auto latents, kvs::StepLayerOf(given.latents, backend, offsets, "latents"));
    KVS_ASSIGN(const auto entries, kvs::StepLayerOf(given.entries, backend, offsets));
    if (latents.step != nullptr || entries.step != nullptr)
      return AttendInStep(given, latents, entries, args, stream);
    if (given.latents != nullptr) {
      KVS_ASSIGN(args.latents, kvs::EntryPagesOf(given.latents, backend,
                                                 {"latents", "latents.pages", "latents.page_table",
                                                  "latents.scales"}));
    }
    if (given.entries != nullptr) {
      KVS_ASSIGN(args.entries, kvs::EntryPagesOf(given.entries, backend,
                                                 {"entries", "entries.pages", "entries.page_table",
                                                  "entries.scales"}));
    }
    args.window = given.window;
    KVS_ASSIGN(args.positions, ViewOf(given.positions, "positions", backend.device()));
    KVS_ASSIGN(args.cutoff, ViewOf(given.cutoff, "cutoff", backend.device()));
    KVS_ASSIGN(args.row_offsets, ViewOf(offsets, "offsets", backend.device()));
    return kvs::AttendLatent(backend, args, stream);
  });
}
