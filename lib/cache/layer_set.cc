#include "cache/layer_set.h"

namespace kvs {
namespace {

Status CheckEntrySpec(const LayerSpec& spec) {
  if (spec.ratio != 1 && spec.ratio != 4 && spec.ratio != 128)
    return Invalid("ratio is %d; it must be 1, 4 or 128, or 0 for keys and values", spec.ratio);
  if (spec.heads != 1) return Invalid("kv_heads is %d; an entry layer has 1", spec.heads);
  if (spec.index) return Invalid("index is %s; an entry layer has none", spec.index->name());
  if (spec.ratio > 1 && spec.window != 0)
    return Invalid("window is %d; only entries of ratio 1 can have one", spec.window);
  if (spec.rope) return Invalid("rope is given; an entry layer cannot be shifted");
  if (spec.keep_first != 0)
    return Invalid("keep_first is %d; an entry layer's window keeps no tokens", spec.keep_first);
  if (spec.keys.encoding == Encoding::kFp8)
    return Invalid("keys is fp8; entries carry their scales, so use fp8_scaled or fp8_latent");
  return OkStatus();
}

// Without its pages.
LayerStorage SizesOf(const LayerSpec& spec) {
  return {static_cast<int>(spec.heads), static_cast<int>(spec.key_dim),
          static_cast<int>(spec.value_dim), spec.values_in_keys};
}

Status CheckSpec(const LayerSpec& spec, int64_t index) {
  if (spec.source) {
    if (*spec.source >= 0 && *spec.source < index) return OkStatus();
    return Invalid("source_layer is %d; it must be an earlier layer", *spec.source);
  }
  if (spec.ratio != 0) KVS_TRY(CheckEntrySpec(spec));
  KVS_TRY(CheckRange("kv_heads", spec.heads, 1, kMaxHeads));
  KVS_TRY(CheckSide("key_dim", spec.key_dim, "keys", spec.keys));
  KVS_TRY(CheckSide("value_dim", spec.value_dim, "values",
                    spec.values_in_keys ? Format() : spec.values));
  if (spec.index) {
    KVS_TRY(CheckIndexFormat("index", *spec.index));
    KVS_TRY(CheckSide("key_dim", spec.key_dim, "index", *spec.index));
  }
  KVS_TRY(CheckRange("window", spec.window, 0, kMaxTokens));
  if (spec.values_in_keys && spec.value_dim > spec.key_dim) {
    return Invalid("value_dim is %d; a slice of the keys has at most key_dim = %d", spec.value_dim,
                   spec.key_dim);
  }
  KVS_TRY(CheckRange("keep_first", spec.keep_first, 0, spec.window > 0 ? kMaxTokens : 0));
  return spec.rope ? CheckRope(spec.rope->Rule(), SizesOf(spec)) : OkStatus();
}

}  // namespace

StatusOr<std::unique_ptr<DeviceCodec>> PrepareCodec(Backend& backend, const Format& format,
                                                    int64_t dim, uint64_t seed) {
  KVS_ASSIGN(Codec codec, Codec::Make(format, dim, seed));
  return backend.Prepare(std::move(codec));
}

StatusOr<const DeviceCodec*> CodecSet::Get(const Format& format, int64_t dim, Maker make) {
  for (const auto& known : codecs_) {
    if (known->codec().format == format && known->codec().dim == dim) return known.get();
  }
  KVS_ASSIGN(auto made, make(format, dim));
  return codecs_.emplace_back(std::move(made)).get();
}

StatusOr<LayerSet> LayerSet::Make(std::span<const LayerSpec> specs, const CacheOptions& options,
                                  CodecSet::Maker make) {
  for (int64_t index = 0; index < std::ssize(specs); ++index) {
    if (const Status status = CheckSpec(specs[index], index); !status.ok()) {
      return Invalid("layers[%d]: %s", index, status.message());
    }
  }
  LayerSet set;
  set.options_ = options;
  set.specs_.assign(specs.begin(), specs.end());
  for (const LayerSpec& spec : set.specs_) KVS_TRY(set.Add(spec, make));
  return set;
}

Status LayerSet::Add(const LayerSpec& spec, CodecSet::Maker make) {
  if (spec.source) {
    routes_.push_back(routes_[*spec.source]);
    stored_[routes_.back()].has_readers = true;
    return OkStatus();
  }
  routes_.push_back(static_cast<int>(stored_.size()));
  return spec.ratio > 0 ? AddEntryLayer(spec, make) : AddTokenLayer(spec, make);
}

Status LayerSet::AddEntryLayer(const LayerSpec& spec, CodecSet::Maker make) {
  Layer layer;
  layer.storage.heads = 1;
  layer.storage.key_dim = static_cast<int>(spec.key_dim);
  layer.storage.value_dim = static_cast<int>(spec.value_dim);
  layer.storage.values_in_keys = true;
  PageKind& kind = layer.storage.unsealed();
  KVS_ASSIGN(kind.keys, codecs_.Get(spec.keys, spec.key_dim, make));
  kind.values = kind.keys;
  kind.layout = PageLayout::OfEntries(kind.keys->codec());
  layer.window = spec.window;
  layer.ratio = spec.ratio;
  layer.rollback = options_.max_rollback;
  layer.key_limit = LargestInPage(spec.keys.encoding);
  layer.value_limit = layer.key_limit;
  stored_.push_back(std::move(layer));
  if (spec.ratio == 1) return OkStatus();

  LayerSpec state;
  state.heads = 1;
  state.key_dim = state.value_dim = WindowsPooled(spec.ratio) * spec.key_dim;
  state.window = WindowsPooled(spec.ratio) * spec.ratio;
  return AddTokenLayer(state, make);
}

Status LayerSet::AddTokenLayer(const LayerSpec& spec, CodecSet::Maker make) {
  Layer layer;
  layer.storage = SizesOf(spec);
  layer.storage.mean_type = options_.recent_type;
  if (spec.rope) layer.storage.rope = spec.rope->Rule();
  // An index's page means must hold the keys' range.
  if (!spec.keys.compressed())
    layer.storage.mean_type = spec.keys.type() == Type::kF16 ? Type::kF16 : Type::kBf16;
  layer.window = spec.window;
  layer.keep_first = spec.keep_first;
  layer.rollback = options_.max_rollback;
  layer.seal_delay = std::max(options_.recent_tokens, options_.max_rollback);
  if (spec.index) layer.index_name = spec.index->name();
  const auto unsealed = [&](const Format& format) {
    return format.compressed() ? Format::Of(options_.recent_type) : format;
  };
  const Format& values = spec.values_in_keys ? spec.keys : spec.values;
  layer.key_limit = LargestInPage(unsealed(spec.keys).encoding);
  layer.value_limit = LargestInPage(unsealed(values).encoding);
  KVS_ASSIGN(layer.storage.unsealed(),
             MakeKind(spec, unsealed(spec.keys), unsealed(values), std::nullopt, make));
  if (spec.keys.compressed() || values.compressed() || spec.index) {
    KVS_ASSIGN(layer.storage.sealed(), MakeKind(spec, spec.keys, values, spec.index, make));
  }
  stored_.push_back(std::move(layer));
  return OkStatus();
}

StatusOr<PageKind> LayerSet::MakeKind(const LayerSpec& spec, const Format& keys,
                                      const Format& values, const std::optional<Format>& index,
                                      CodecSet::Maker make) {
  PageKind kind;
  KVS_ASSIGN(kind.keys, codecs_.Get(keys, spec.key_dim, make));
  KVS_ASSIGN(kind.values,
             codecs_.Get(values, spec.values_in_keys ? spec.key_dim : spec.value_dim, make));
  if (index) {
    KVS_ASSIGN(kind.index, codecs_.Get(*index, spec.key_dim, make));
  }
  kind.layout = PageLayout(spec.heads, &kind.keys->codec(),
                           spec.values_in_keys ? nullptr : &kind.values->codec(),
                           index ? &kind.index->codec() : nullptr);
  return kind;
}

}  // namespace kvs
