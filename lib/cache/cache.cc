#include "cache/cache.h"

namespace kvs {
namespace {

Status CheckOptions(const CacheOptions& options) {
  if ((options.budget_bytes == 0) == (options.max_tokens == 0)) {
    return Invalid("budget_bytes is %d and max_tokens is %d; give exactly one of them",
                   options.budget_bytes, options.max_tokens);
  }
  KVS_TRY(CheckRange("budget_bytes", options.budget_bytes, 0, kMaxBudgetBytes));
  KVS_TRY(CheckRange("max_tokens", options.max_tokens, 0, kMaxBudgetBytes));
  KVS_TRY(CheckRange("max_sequences", options.max_sequences, 1, kMaxTokens));
  KVS_TRY(CheckRange("recent_tokens", options.recent_tokens, 0, kMaxTokens));
  return CheckRange("max_rollback", options.max_rollback, 0, kMaxTokens);
}

Status CheckEntrySpec(const LayerSpec& spec) {
  if (spec.ratio != 1 && spec.ratio != 4 && spec.ratio != 128)
    return Invalid("ratio is %d; it must be 1, 4 or 128, or 0 for keys and values", spec.ratio);
  if (spec.heads != 1) return Invalid("kv_heads is %d; an entry layer has 1", spec.heads);
  if (spec.index) return Invalid("index is %s; an entry layer has none", spec.index->name());
  if (spec.ratio > 1 && spec.window != 0)
    return Invalid("window is %d; only entries of ratio 1 can have one", spec.window);
  if (spec.keys.encoding == Encoding::kFp8)
    return Invalid("keys is fp8; entries carry their scales, so use fp8_scaled or fp8_latent");
  return OkStatus();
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
  return OkStatus();
}

// The most that `tokens` can take in a layer, however they are spread over `sequences`.
int64_t BytesToHold(const Layer& layer, int64_t tokens, int64_t sequences) {
  tokens = std::max<int64_t>(layer.RowsAt(tokens), 1);
  sequences = std::min(sequences, tokens);
  const int64_t first_pages = layer.seals() ? 1 : 0;
  const int64_t pages = std::min(sequences + (tokens - sequences) / kPageTokens,
                                 sequences * (layer.MostPages() + first_pages));
  // A shared page lives on while every one of its sharers copies it.
  const int64_t copied = CeilDiv(sequences, 2);
  const int64_t unsealed =
      std::min(pages, sequences * (layer.MostRecentPages() + first_pages)) + copied;
  // A reservation holds sealed pages while their unsealed sources still live.
  const int64_t sealed = std::min(layer.SealEnd(tokens), sequences * (layer.MostPages() + 1));
  return layer.Bytes({unsealed, sealed});
}

}  // namespace

StatusOr<std::shared_ptr<Cache>> Cache::Make(std::shared_ptr<Backend> backend,
                                             std::span<const LayerSpec> specs,
                                             const CacheOptions& options) {
  KVS_TRY(CheckOptions(options));
  for (int64_t index = 0; index < std::ssize(specs); ++index) {
    if (const Status status = CheckSpec(specs[index], index); !status.ok()) {
      return Invalid("layers[%d]: %s", index, status.message());
    }
  }
  std::shared_ptr<Cache> cache(new Cache(std::move(backend)));
  for (const LayerSpec& spec : specs) KVS_TRY(cache->AddLayer(spec, options));
  KVS_TRY(cache->MakePool(options));
  return cache;
}

StatusOr<int> Cache::AnyStoredIndex(int64_t layer) const {
  if (layer >= 0 && layer < std::ssize(routes_)) return routes_[layer].stored;
  return OutOfRange("layer is %d; the cache has layers 0 to %d", layer, routes_.size() - 1);
}

StatusOr<int> Cache::StoredIndex(int64_t layer) const {
  KVS_ASSIGN(const int stored, AnyStoredIndex(layer));
  if (!layers_[stored].holds_entries()) return stored;
  return Invalid("layer %d holds entries, not keys and values; use latent attention or the indexer",
                 layer);
}

Status Cache::AddLayer(const LayerSpec& spec, const CacheOptions& options) {
  if (spec.source) {
    routes_.push_back({routes_[*spec.source].stored, true});
    layers_[routes_.back().stored].has_readers = true;
    return OkStatus();
  }
  routes_.push_back({static_cast<int>(layers_.size()), false});
  return spec.ratio > 0 ? AddEntryLayer(spec, options) : AddTokenLayer(spec, options);
}

Status Cache::AddEntryLayer(const LayerSpec& spec, const CacheOptions& options) {
  Layer layer;
  layer.storage.heads = 1;
  layer.storage.key_dim = static_cast<int>(spec.key_dim);
  layer.storage.value_dim = static_cast<int>(spec.value_dim);
  layer.storage.values_in_keys = true;
  PageKind& kind = layer.storage.kinds[0];
  KVS_ASSIGN(kind.keys, CodecFor(spec.keys, spec.key_dim, options.seed));
  kind.values = kind.keys;
  kind.layout = PageLayout::OfEntries(kind.keys->codec());
  layer.window = spec.window;
  layer.ratio = spec.ratio;
  layer.rollback = options.max_rollback;
  layer.key_limit = spec.keys.encoding == Encoding::kF16 ? kF16Max : kMaxEncodable;
  layer.value_limit = layer.key_limit;
  layer.kernel_name =
      absl::StrFormat("%s %s entries", backend_->instruction_set(), spec.keys.name());
  layers_.push_back(std::move(layer));
  if (spec.ratio == 1) return OkStatus();

  LayerSpec state;
  state.heads = 1;
  state.key_dim = state.value_dim = WindowsPooled(spec.ratio) * spec.key_dim;
  state.window = WindowsPooled(spec.ratio) * spec.ratio;
  return AddTokenLayer(state, options);
}

Status Cache::AddTokenLayer(const LayerSpec& spec, const CacheOptions& options) {
  Layer layer;
  layer.storage = {static_cast<int>(spec.heads),
                   static_cast<int>(spec.key_dim),
                   static_cast<int>(spec.value_dim),
                   spec.values_in_keys,
                   options.recent_type,
                   false,
                   {}};
  // An index's means need the range of the keys.
  if (!spec.keys.compressed())
    layer.storage.mean_type = spec.keys.type() == Type::kF16 ? Type::kF16 : Type::kBf16;
  layer.window = spec.window;
  layer.rollback = options.max_rollback;
  layer.seal_delay = std::max(options.recent_tokens, options.max_rollback);
  const auto unsealed = [&](const Format& format) {
    return format.compressed() ? Format::Of(options.recent_type) : format;
  };
  const auto limit = [&](const Format& format) {
    return unsealed(format).type() == Type::kF16 ? kF16Max : kMaxEncodable;
  };
  const Format& values = spec.values_in_keys ? spec.keys : spec.values;
  layer.key_limit = limit(spec.keys);
  layer.value_limit = limit(values);
  KVS_ASSIGN(layer.storage.kinds[0],
             MakeKind(spec, unsealed(spec.keys), unsealed(values), std::nullopt, options.seed));
  if (spec.keys.compressed() || values.compressed() || spec.index) {
    KVS_ASSIGN(layer.storage.kinds[1], MakeKind(spec, spec.keys, values, spec.index, options.seed));
  }
  layer.kernel_name = backend_->AttentionKernelName(layer.storage);
  layers_.push_back(std::move(layer));
  return OkStatus();
}

StatusOr<PageKind> Cache::MakeKind(const LayerSpec& spec, const Format& keys, const Format& values,
                                   const std::optional<Format>& index, uint64_t seed) {
  PageKind kind;
  KVS_ASSIGN(kind.keys, CodecFor(keys, spec.key_dim, seed));
  KVS_ASSIGN(kind.values,
             CodecFor(values, spec.values_in_keys ? spec.key_dim : spec.value_dim, seed));
  if (index) {
    KVS_ASSIGN(kind.index, CodecFor(*index, spec.key_dim, seed));
  }
  kind.layout = PageLayout(spec.heads, &kind.keys->codec(),
                           spec.values_in_keys ? nullptr : &kind.values->codec(),
                           index ? &kind.index->codec() : nullptr);
  return kind;
}

StatusOr<const DeviceCodec*> Cache::CodecFor(const Format& format, int64_t dim, uint64_t seed) {
  for (const auto& known : codecs_) {
    if (known->codec().format == format && known->codec().dim == dim) return known.get();
  }
  KVS_ASSIGN(Codec codec, Codec::Make(format, dim, seed));
  KVS_ASSIGN(auto prepared, backend_->Prepare(std::move(codec)));
  return codecs_.emplace_back(std::move(prepared)).get();
}

Status Cache::MakePool(const CacheOptions& options) {
  int64_t budget = options.budget_bytes;
  for (const Layer& layer : layers_) {
    if (options.max_tokens > 0)
      budget = SaturatingAdd(budget, BytesToHold(layer, options.max_tokens, options.max_sequences));
  }
  if (budget > kMaxBudgetBytes) {
    return Invalid(
        "max_tokens is %d, which is too large: it needs more than the largest budget, %d bytes",
        options.max_tokens, kMaxBudgetBytes);
  }
  pool_ = std::make_unique<PagePool>(budget);
  for (Layer& layer : layers_) {
    for (int kind = 0; kind <= (layer.seals() ? 1 : 0); ++kind) {
      PageKind& pages = layer.storage.kinds[kind];
      KVS_ASSIGN(layer.size_classes[kind],
                 pool_->ClassFor(*backend_, pages.layout.bytes, kind == 1));
      pages.base = pool_->base(layer.size_classes[kind]);
    }
  }
  return OkStatus();
}

}  // namespace kvs
