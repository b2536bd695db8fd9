#include <vector>

#include "absl/strings/str_cat.h"
#include "handles.h"
#include "structs.h"

using kvs::Status;
using kvs::StatusOr;

namespace {

StatusOr<kvs::LayerSpec> SpecOf(const kvs_layer* layer, const std::string& name) {
  KVS_TRY(kvs::NotNull(layer, name.c_str()));
  KVS_ASSIGN(const kvs_layer given, kvs::ReadStruct(layer, name.c_str()));
  KVS_TRY(kvs::CheckFlags((name + ".flags").c_str(), given.flags,
                          KVS_LAYER_SHARED | KVS_LAYER_VALUES_IN_KEYS));
  kvs::LayerSpec spec;
  if ((given.flags & KVS_LAYER_SHARED) != 0) {
    spec.source = given.source_layer;
    return spec;
  }
  spec.heads = given.kv_heads;
  spec.key_dim = given.key_dim;
  spec.value_dim = given.value_dim != 0 ? given.value_dim : given.key_dim;
  spec.window = given.window;
  if (given.ratio != 0) {
    spec.ratio = given.ratio;
    if (spec.heads == 0) spec.heads = 1;
    spec.values_in_keys = true;
    KVS_ASSIGN(spec.keys,
               kvs::Format::ParseAny(given.keys != nullptr ? given.keys : "bf16", name + ".keys"));
  } else {
    spec.values_in_keys = (given.flags & KVS_LAYER_VALUES_IN_KEYS) != 0;
    KVS_ASSIGN(spec.keys,
               kvs::Format::Parse(given.keys != nullptr ? given.keys : "fib4", name + ".keys"));
    KVS_ASSIGN(spec.values, kvs::Format::Parse(given.values != nullptr ? given.values : "fib4",
                                               name + ".values"));
  }
  if (given.index != nullptr) {
    KVS_ASSIGN(spec.index, kvs::Format::Parse(given.index, name + ".index"));
  }
  return spec;
}

StatusOr<kvs::CacheOptions> OptionsOf(const kvs_cache_options* options) {
  KVS_ASSIGN(const kvs_cache_options given, kvs::ReadStruct(options, "options"));
  kvs::CacheOptions result;
  result.budget_bytes = given.budget_bytes;
  result.max_tokens = given.max_tokens;
  if (given.max_sequences != 0) result.max_sequences = given.max_sequences;
  result.recent_tokens = kvs::OrDefault(given.recent_tokens, result.recent_tokens);
  result.max_rollback = kvs::OrDefault(given.max_rollback, result.max_rollback);
  result.seed = given.seed;
  if (given.recent_format == nullptr) return result;
  KVS_ASSIGN(const kvs::Format recent, kvs::Format::Parse(given.recent_format, "recent_format"));
  if (recent.encoding != kvs::Encoding::kF16 && recent.encoding != kvs::Encoding::kBf16) {
    return kvs::Invalid("recent_format is \"%s\"; it must be f16 or bf16", recent.name());
  }
  result.recent_type = recent.type();
  return result;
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
    KVS_ASSIGN(const kvs::CacheOptions given, OptionsOf(options));
    std::vector<kvs::LayerSpec> specs(layer_count);
    for (int64_t index = 0; index < layer_count; ++index) {
      KVS_ASSIGN(specs[index], SpecOf(layers[index], absl::StrCat("layers[", index, "]")));
    }
    auto made = std::make_unique<kvs_cache>();
    KVS_ASSIGN(made->cache, kvs::Cache::Make(context->backend, specs, given));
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
    const kvs::Layer& found = cache->cache->stored_layers()[stored];
    return kvs::WriteStruct({.struct_size = 0,
                             .kv_heads = found.storage.heads,
                             .key_dim = found.storage.key_dim,
                             .value_dim = found.storage.value_dim,
                             .window = found.window,
                             .unsealed_page_bytes = found.Bytes({1, 0}),
                             .sealed_page_bytes = found.Bytes({0, 1}),
                             .kernel = found.kernel_name.c_str(),
                             .ratio = found.ratio},
                            info, "info");
  });
}
