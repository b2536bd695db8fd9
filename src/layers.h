// Reads and writes the structs that describe a layer.
#pragma once

#include <string>

#include "handles.h"

namespace kvs {

// It points to the caller's frequencies. Null gives one that is not given.
StatusOr<RopeRule> ViewRope(const kvs_rope* rope);
// `name` is the argument's, for messages.
StatusOr<LayerSpec> SpecOf(const kvs_layer* layer, const std::string& name);
StatusOr<Type> RecentTypeOf(const char* recent_format);
// `defaults` stand for the fields that are 0.
StatusOr<CacheOptions> CacheOptionsOf(const kvs_cache_options* options, CacheOptions defaults);
Status WriteLayerInfo(const Layer& layer, kvs_layer_info* info);

}  // namespace kvs
