#include "file/profile.h"

#include "borrowed.h"
#include "cache/layer.h"
#include "kvsift/profile.h"
#include "structs.h"

using kvs::Status;
using kvs::StatusOr;

struct kvs_profile : kvs::Profile {};

namespace {

static_assert(KVS_PROFILE_VERSION == kvs::kProfileVersion);

StatusOr<std::optional<kvs::ProfileLayer>> ProfileLayerOf(const kvs_profile_layer* layer,
                                                          const std::string& name) {
  constexpr size_t kLongestFormat = 64;
  KVS_TRY(kvs::NotNull(layer, name.c_str()));
  KVS_ASSIGN(const kvs_profile_layer given, kvs::ReadStruct(layer, name.c_str()));
  if (given.kv_heads == 0 && given.key_dim == 0) return std::nullopt;
  const auto format = [&](const char* text, const char* field) {
    return kvs::TextOf(text != nullptr ? text : "fib4", (name + field).c_str(), kLongestFormat);
  };
  KVS_ASSIGN(const std::string_view keys, format(given.keys, ".keys"));
  KVS_ASSIGN(const std::string_view values, format(given.values, ".values"));
  return kvs::ProfileLayer{.kv_heads = given.kv_heads,
                           .key_dim = given.key_dim,
                           .value_dim = given.value_dim != 0 ? given.value_dim : given.key_dim,
                           .keys = std::string(keys),
                           .values = std::string(values),
                           .budget_share = given.budget_share};
}

}  // namespace

kvs_error* kvs_profile_load(const char* path, kvs_profile** profile) {
  return kvs::Create(profile, "profile", [&]() -> StatusOr<std::unique_ptr<kvs_profile>> {
    KVS_TRY(kvs::CheckPath(path));
    KVS_ASSIGN(kvs::Profile loaded, kvs::LoadProfile(path));
    return std::make_unique<kvs_profile>(kvs_profile{std::move(loaded)});
  });
}

void kvs_profile_destroy(kvs_profile* profile) { delete profile; }

int64_t kvs_profile_layer_count(const kvs_profile* profile) {
  return profile != nullptr ? std::ssize(profile->layers) : 0;
}

const char* kvs_profile_model(const kvs_profile* profile) {
  return profile != nullptr ? profile->model.c_str() : "";
}

kvs_error* kvs_profile_get_layer(const kvs_profile* profile, int64_t layer,
                                 kvs_profile_layer* info) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(profile, "profile"));
    if (layer < 0 || layer >= std::ssize(profile->layers))
      return kvs::OutOfRange("layer is %d; the profile has %d", layer, profile->layers.size());
    const std::optional<kvs::ProfileLayer>& found = profile->layers[layer];
    if (!found) return kvs::WriteStruct({}, info, "info");
    return kvs::WriteStruct({.struct_size = 0,
                             .kv_heads = found->kv_heads,
                             .key_dim = found->key_dim,
                             .value_dim = found->value_dim,
                             .keys = found->keys.c_str(),
                             .values = found->values.c_str(),
                             .budget_share = found->budget_share},
                            info, "info");
  });
}

kvs_error* kvs_profile_save(const char* path, const kvs_profile_layer* const* layers,
                            int64_t layer_count, const char* model) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::CheckPath(path));
    KVS_TRY(kvs::CheckRange("layer_count", layer_count, 1, kvs::kMaxLayers));
    KVS_TRY(kvs::NotNull(layers, "layers"));
    kvs::Profile profile;
    KVS_ASSIGN(profile.model, kvs::TextOf(model, "model", kvs::kMaxProfileModelBytes));
    profile.layers.resize(layer_count);
    for (int64_t index = 0; index < layer_count; ++index) {
      KVS_ASSIGN(profile.layers[index],
                 ProfileLayerOf(layers[index], kvs::Formatted("layers[%d]", index)));
    }
    return kvs::SaveProfile(profile, path);
  });
}
