#include <vector>

#include "absl/strings/str_cat.h"
#include "handles.h"
#include "layers.h"
#include "structs.h"

using kvs::Status;
using kvs::StatusOr;

namespace {

// A shared layer sees what its source sees, so it cannot honour a window of its own.
Status CheckSharedWindows(const kvs::Cache& cache, const kvs_layer* const* layers) {
  for (int64_t index = 0; index < std::ssize(cache.layers().specs()); ++index) {
    KVS_ASSIGN(const kvs_layer given, kvs::ReadStruct(layers[index], "layers"));
    const int64_t window = cache.stored_layers()[cache.layers().StoredIndex(index)].window;
    if (given.window == 0 || given.window == window) continue;
    return kvs::Invalid(
        "layers[%d].window is %d, but the layer that it shares has %d; leave it out, and give a "
        "narrower window to each call",
        index, given.window, window);
  }
  return kvs::OkStatus();
}

}  // namespace

kvs_error* kvs_cache_create(kvs_context* context, const kvs_layer* const* layers,
                            int64_t layer_count, const kvs_cache_options* options,
                            kvs_cache** cache) {
  return kvs::Create(cache, "cache", [&]() -> StatusOr<std::unique_ptr<kvs_cache>> {
    KVS_TRY(kvs::NotNull(context, "context"));
    KVS_TRY(kvs::CheckRange("layer_count", layer_count, 1, kvs::kMaxLayers));
    KVS_TRY(kvs::NotNull(layers, "layers"));
    KVS_TRY(kvs::NotNull(options, "options"));
    KVS_ASSIGN(const kvs::CacheOptions given, kvs::CacheOptionsOf(options, {}));
    std::vector<kvs::LayerSpec> specs(layer_count);
    for (int64_t index = 0; index < layer_count; ++index) {
      KVS_ASSIGN(specs[index], kvs::SpecOf(layers[index], absl::StrCat("layers[", index, "]")));
    }
    auto made = std::make_unique<kvs_cache>();
    KVS_ASSIGN(made->cache, kvs::Cache::Make(context->backend, specs, given));
    KVS_TRY(CheckSharedWindows(*made->cache, layers));
    return made;
  });
}

void kvs_cache_destroy(kvs_cache* cache) { delete cache; }

kvs_error* kvs_cache_get_usage(const kvs_cache* cache, kvs_cache_usage* usage) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(cache, "cache"));
    const kvs::Cache::LockedPool pool(*cache->cache);
    return kvs::WriteStruct({.struct_size = 0,
                             .bytes_used = pool->bytes_used(),
                             .bytes_free = pool->budget() - pool->bytes_used(),
                             .unsealed_pages = pool->PagesUsed(false),
                             .sealed_pages = pool->PagesUsed(true),
                             .sequences = cache->cache->live_sequences()},
                            usage, "usage");
  });
}

kvs_error* kvs_cache_get_layer_info(const kvs_cache* cache, int64_t layer, kvs_layer_info* info) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(cache, "cache"));
    KVS_ASSIGN(const int stored, cache->cache->AnyStoredIndex(layer));
    return kvs::WriteLayerInfo(cache->cache->stored_layers()[stored], info);
  });
}
