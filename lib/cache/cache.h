// The layers of a model over one pool of pages.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "cache/layer_set.h"
#include "cache/page_pool.h"
#include "cache/prefix_store.h"

namespace kvs {

inline constexpr int64_t kMaxBudgetBytes = int64_t{1} << 44;

class Cache {
 public:
  // Holds the cache's lock, which guards the pool and the prefix store. No kernel runs under it.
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

  const LayerSet& layers() const { return layers_; }
  // The layers that own pages: no shared layers, but also the compressors' state layers.
  const std::vector<Layer>& stored_layers() const { return layers_.stored(); }
  // The index in stored_layers() of the one that holds the pages of the model's `layer`.
  StatusOr<int> AnyStoredIndex(int64_t layer) const;
  // The same for calls that need keys and values, so it refuses an entry layer.
  StatusOr<int> StoredIndex(int64_t layer) const;
  bool IsShared(int64_t layer) const { return layers_.specs()[layer].source.has_value(); }

  PrefixStore& prefixes() { return prefixes_; }  // Needs a LockedPool.
  std::atomic<int64_t>& live_sequences() { return live_sequences_; }

 private:
  explicit Cache(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  Status UploadRopes();
  Status MakePool(const CacheOptions& options);

  std::shared_ptr<Backend> backend_;
  LayerSet layers_;
  std::map<std::vector<double>, std::unique_ptr<DeviceBuffer>> frequencies_;
  std::mutex mutex_;
  std::unique_ptr<PagePool> pool_;
  PrefixStore prefixes_;
  std::atomic<int64_t> live_sequences_{0};
};

}  // namespace kvs
