// The layers of a model over one pool of pages.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "cache/layer.h"
#include "cache/page_pool.h"

namespace kvs {

inline constexpr int64_t kMaxBudgetBytes = int64_t{1} << 44;

struct CacheOptions {
  int64_t budget_bytes = 0;  // If 0, the next two size the budget.
  int64_t max_tokens = 0;
  int64_t max_sequences = 16;
  Type recent_type = Type::kF16;
  int64_t recent_tokens = kPageTokens;
  int64_t max_rollback = kPageTokens;
  uint64_t seed = 0;
};

class Cache {
 public:
  // The pool, for as long as this lives. Kernels run outside it.
  class LockedPool {
   public:
    explicit LockedPool(Cache& cache) : lock_(cache.mutex_), pool_(*cache.pool_) {}

    PagePool& operator*() const { return pool_; }
    PagePool* operator->() const { return &pool_; }

   private:
    std::lock_guard<std::mutex> lock_;
    PagePool& pool_;
  };

  static StatusOr<std::shared_ptr<Cache>> Make(std::shared_ptr<Backend> backend,
                                               std::span<const LayerSpec> specs,
                                               const CacheOptions& options);

  Backend& backend() const { return *backend_; }
  const std::shared_ptr<Backend>& shared_backend() const { return backend_; }

  // The layers that have pages of their own, hidden states included.
  const std::vector<Layer>& stored_layers() const { return layers_; }
  // Which of them holds the pages of the model's `layer`.
  StatusOr<int> AnyStoredIndex(int64_t layer) const;
  // The same for calls that need keys and values, so it refuses an entry layer.
  StatusOr<int> StoredIndex(int64_t layer) const;
  bool IsShared(int64_t layer) const { return routes_[layer].shared; }

  std::atomic<int64_t>& live_sequences() { return live_sequences_; }

 private:
  struct Route {
    int stored;
    bool shared;
  };

  explicit Cache(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  Status AddLayer(const LayerSpec& spec, const CacheOptions& options);
  Status AddTokenLayer(const LayerSpec& spec, const CacheOptions& options);
  Status AddEntryLayer(const LayerSpec& spec, const CacheOptions& options);
  StatusOr<PageKind> MakeKind(const LayerSpec& spec, const Format& keys, const Format& values,
                              const std::optional<Format>& index, uint64_t seed);
  StatusOr<const DeviceCodec*> CodecFor(const Format& format, int64_t dim, uint64_t seed);
  Status MakePool(const CacheOptions& options);

  std::shared_ptr<Backend> backend_;
  std::vector<std::unique_ptr<DeviceCodec>> codecs_;
  std::vector<Layer> layers_;
  std::vector<Route> routes_;
  std::mutex mutex_;
  std::unique_ptr<PagePool> pool_;
  std::atomic<int64_t> live_sequences_{0};
};

}  // namespace kvs
