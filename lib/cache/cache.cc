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

// The most pages that `tokens` can take in a layer, however they are spread over `sequences`.
PageCounts PagesToHold(const Layer& layer, int64_t tokens, int64_t sequences) {
  tokens = std::max<int64_t>(layer.RowsAt(tokens), 1);
  sequences = std::min(sequences, tokens);
  const int64_t first_pages = layer.ExactPages();
  const int64_t pages = std::min(sequences + (tokens - sequences) / kPageTokens,
                                 sequences * (layer.MostPages() + first_pages));
  // Copy-on-write: a shared page is freed only after all its sharers have copied it.
  const int64_t copied = CeilDiv(sequences, 2);
  const int64_t unsealed =
      std::min(pages, sequences * (layer.MostRecentPages() + first_pages)) + copied;
  // A reservation holds sealed pages while their unsealed sources still live.
  const int64_t sealed = std::min(layer.SealEnd(tokens), sequences * (layer.MostPages() + 1));
  return {unsealed, sealed};
}

std::string KernelNameOf(const Backend& backend, const Layer& layer) {
  if (!layer.holds_entries()) return backend.AttentionKernelName(layer.storage);
  return Formatted("%s %s entries", backend.instruction_set(),
                   layer.storage.unsealed().keys->codec().format.name());
}

}  // namespace

StatusOr<std::shared_ptr<Cache>> Cache::Make(std::shared_ptr<Backend> backend,
                                             std::span<const LayerSpec> specs,
                                             const CacheOptions& options) {
  KVS_TRY(CheckOptions(options));
  std::shared_ptr<Cache> cache(new Cache(std::move(backend)));
  const auto make = [&](const Format& format, int64_t dim) {
    return PrepareCodec(*cache->backend_, format, dim, options.seed);
  };
  KVS_ASSIGN(cache->layers_, LayerSet::Make(specs, options, make));
  for (Layer& layer : cache->layers_.stored())
    layer.kernel_name = KernelNameOf(*cache->backend_, layer);
  KVS_TRY(cache->UploadRopes());
  KVS_TRY(cache->MakePool(options));
  return cache;
}

StatusOr<int> Cache::AnyStoredIndex(int64_t layer) const {
  const int64_t count = std::ssize(layers_.specs());
  if (layer >= 0 && layer < count) return layers_.StoredIndex(layer);
  return OutOfRange("layer is %d; the cache has layers 0 to %d", layer, count - 1);
}

StatusOr<int> Cache::StoredIndex(int64_t layer) const {
  KVS_ASSIGN(const int stored, AnyStoredIndex(layer));
  if (!stored_layers()[stored].holds_entries()) return stored;
  return Invalid("layer %d holds entries, not keys and values; use latent attention or the indexer",
                 layer);
}

// Layers with equal frequencies share one copy, so that their storage stays equal.
Status Cache::UploadRopes() {
  for (Layer& layer : layers_.stored()) {
    RopeRule& rope = layer.storage.rope;
    if (!rope.given()) continue;
    auto& copy = frequencies_[{rope.frequencies, rope.frequencies + rope.pairs}];
    if (copy == nullptr) {
      const int64_t bytes = rope.pairs * int64_t{sizeof(double)};
      KVS_ASSIGN(copy, backend_->Allocate(bytes));
      copy->Upload(0, rope.frequencies, bytes);
    }
    rope.frequencies = reinterpret_cast<const double*>(copy->data());
  }
  return OkStatus();
}

Status Cache::MakePool(const CacheOptions& options) {
  const auto share_of = [&](const Layer& layer) {
    return options.max_tokens > 0 ? PagesToHold(layer, options.max_tokens, options.max_sequences)
                                  : PageCounts{};
  };
  int64_t budget = options.budget_bytes;
  for (const Layer& layer : layers_.stored())
    budget = SaturatingAdd(budget, layer.Bytes(share_of(layer)));
  if (budget > kMaxBudgetBytes) {
    return Invalid(
        "max_tokens is %d, which is too large: it needs more than the largest budget, %d bytes",
        options.max_tokens, kMaxBudgetBytes);
  }
  pool_ = std::make_unique<PagePool>(std::max(budget, options.least_budget));
  const auto for_each_kind = [&](auto visit) {
    for (Layer& layer : layers_.stored()) {
      for (int kind = 0; kind <= (layer.seals() ? 1 : 0); ++kind)
        visit(layer, kind, layer.storage.kinds[kind]);
    }
  };
  for_each_kind([&](Layer& layer, int kind, const PageKind& pages) {
    layer.size_classes[kind] =
        pool_->ClassFor(pages.layout.bytes, kind == kSealed, share_of(layer)[kind]);
  });
  KVS_TRY(pool_->Allocate(*backend_));
  for_each_kind([&](Layer& layer, int kind, PageKind& pages) {
    layer.storage.pooled = true;
    pages.base = pool_->base(layer.size_classes[kind]);
    pages.segments = pool_->segments(layer.size_classes[kind]);
  });
  return OkStatus();
}

}  // namespace kvs
