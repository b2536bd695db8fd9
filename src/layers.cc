#include "layers.h"

#include "structs.h"

namespace kvs {

StatusOr<RopeRule> ViewRope(const kvs_rope* rope) {
  if (rope == nullptr) return RopeRule();
  KVS_ASSIGN(const kvs_rope given, ReadStruct(rope, "rope"));
  KVS_TRY(CheckFlags("rope.flags", given.flags, KVS_ROPE_INTERLEAVED));
  KVS_TRY(CheckRange("rope.frequency_count", given.frequency_count, 1, RopeRule::kMostPairs));
  KVS_TRY(NotNull(given.frequencies, "rope.frequencies"));
  return RopeRule{given.frequencies, given.frequency_count, given.start,
                  (given.flags & KVS_ROPE_INTERLEAVED) != 0};
}

StatusOr<LayerSpec> SpecOf(const kvs_layer* layer, const std::string& name) {
  KVS_TRY(NotNull(layer, name.c_str()));
  KVS_ASSIGN(const kvs_layer given, ReadStruct(layer, name.c_str()));
  KVS_TRY(CheckFlags((name + ".flags").c_str(), given.flags,
                     KVS_LAYER_SHARED | KVS_LAYER_VALUES_IN_KEYS));
  LayerSpec spec;
  if ((given.flags & KVS_LAYER_SHARED) != 0) {
    spec.source = given.source_layer;
    return spec;
  }
  if (given.source_layer > 0) {
    return Invalid("%s.source_layer is %d, but its flags lack KVS_LAYER_SHARED", name,
                   given.source_layer);
  }
  spec.heads = given.kv_heads;
  spec.key_dim = given.key_dim;
  spec.value_dim = given.value_dim != 0 ? given.value_dim : given.key_dim;
  spec.window = given.window;
  // Without a window every token is kept, so layers of both kinds may be given one value.
  spec.keep_first = given.window != 0 ? given.keep_first : std::min<int64_t>(given.keep_first, 0);
  const StatusOr<RopeRule> rope = ViewRope(given.rope);
  if (!rope.ok()) return Invalid("%s: %s", name, rope.status().message());
  if (rope->given())
    spec.rope = {
        {rope->frequencies, rope->frequencies + rope->pairs}, rope->start, rope->interleaved};
  if (given.ratio != 0) {
    spec.ratio = given.ratio;
    if (spec.heads == 0) spec.heads = 1;
    spec.values_in_keys = true;
    KVS_ASSIGN(spec.keys,
               Format::ParseAny(given.keys != nullptr ? given.keys : "bf16", name + ".keys"));
  } else {
    spec.values_in_keys = (given.flags & KVS_LAYER_VALUES_IN_KEYS) != 0;
    KVS_ASSIGN(spec.keys,
               Format::Parse(given.keys != nullptr ? given.keys : "fib4", name + ".keys"));
    KVS_ASSIGN(spec.values,
               Format::Parse(given.values != nullptr ? given.values : "fib4", name + ".values"));
  }
  if (given.index != nullptr) {
    KVS_ASSIGN(spec.index, Format::Parse(given.index, name + ".index"));
  }
  return spec;
}

StatusOr<Type> RecentTypeOf(const char* recent_format) {
  if (recent_format == nullptr) return Type::kF16;
  KVS_ASSIGN(const Format recent, Format::Parse(recent_format, "recent_format"));
  if (recent.encoding == Encoding::kF16 || recent.encoding == Encoding::kBf16) return recent.type();
  return Invalid("recent_format is \"%s\"; it must be f16 or bf16", recent.name());
}

StatusOr<CacheOptions> CacheOptionsOf(const kvs_cache_options* options, CacheOptions defaults) {
  KVS_ASSIGN(const kvs_cache_options given, ReadStruct(options, "options"));
  CacheOptions result = defaults;
  result.budget_bytes = given.budget_bytes;
  result.max_tokens = given.max_tokens;
  if (given.max_sequences != 0) result.max_sequences = given.max_sequences;
  result.recent_tokens = OrDefault(given.recent_tokens, defaults.recent_tokens);
  result.max_rollback = OrDefault(given.max_rollback, defaults.max_rollback);
  if (given.seed != 0) result.seed = given.seed;
  if (given.recent_format == nullptr) return result;
  KVS_ASSIGN(result.recent_type, RecentTypeOf(given.recent_format));
  return result;
}

Status WriteLayerInfo(const Layer& layer, kvs_layer_info* info) {
  return WriteStruct({.struct_size = 0,
                      .kv_heads = layer.storage.heads,
                      .key_dim = layer.storage.key_dim,
                      .value_dim = layer.storage.value_dim,
                      .window = layer.window,
                      .unsealed_page_bytes = layer.Bytes({1, 0}),
                      .sealed_page_bytes = layer.Bytes({0, 1}),
                      .kernel = layer.kernel_name.c_str(),
                      .ratio = layer.ratio,
                      .keep_first = layer.keep_first,
                      .index = layer.index_name.c_str()},
                     info, "info");
}

}  // namespace kvs
