#include "layers.h"

#include "structs.h"

namespace kvs {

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

Status WriteLayerInfo(const Layer& layer, kvs_layer_info* info) {
  return WriteStruct({.struct_size = 0,
                      .kv_heads = layer.storage.heads,
                      .key_dim = layer.storage.key_dim,
                      .value_dim = layer.storage.value_dim,
                      .window = layer.window,
                      .unsealed_page_bytes = layer.Bytes({1, 0}),
                      .sealed_page_bytes = layer.Bytes({0, 1}),
                      .kernel = layer.kernel_name.c_str(),
                      .ratio = layer.ratio},
                     info, "info");
}

}  // namespace kvs
