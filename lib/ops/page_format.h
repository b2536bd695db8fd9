// Sealing and reading pages in the caller's memory. The public header gives the contracts.
#pragma once

#include <memory>

#include "cache/cache.h"

namespace kvs {

// Some pages of a pool: those listed, or else the first `count`.
struct PageIds {
  int64_t operator[](int64_t index) const { return ids != nullptr ? ids[index] : index; }

  const char* name;
  const int64_t* ids;
  int64_t count;
};

enum class SealedSides : uint8_t { kBoth, kKeys, kValues };

struct SealOptions {
  SlotBits DeadSlots(int64_t index) const { return live != nullptr ? ~live[index] : 0; }

  SealedSides sides = SealedSides::kBoth;
  const SlotBits* live = nullptr;  // One for each page; null for all.
};

// It wraps an empty one-layer Cache, which supplies the codecs and the page layout.
class PageFormat {
 public:
  // `divisors` are [heads, key_dim] on the host, or empty.
  static StatusOr<PageFormat> Make(std::shared_ptr<Backend> backend, const LayerSpec& spec,
                                   CacheOptions options, std::span<const float> divisors);

  Backend& backend() const { return cache_->backend(); }
  const Layer& layer() const { return cache_->stored_layers()[0]; }
  const float* divisors() const { return static_cast<const float*>(divisors_.get()); }

  // Checks the shapes of a pool of unsealed pages.
  Status CheckPool(const Tensor& keys, const Tensor& values,
                   SealedSides sides = SealedSides::kBoth) const;
  // The layer's storage, with the caller's bytes as its sealed pages.
  StatusOr<LayerStorage> Over(const Tensor& sealed) const;

  Status FitDivisors(const Tensor& keys, std::span<float> divisors, Stream stream) const;
  Status Seal(const Tensor& keys, const Tensor& values, PageIds sources, PageIds targets,
              const SealOptions& options, const Tensor& sealed, Stream stream) const;
  Status Read(const Tensor& sealed, PageIds sources, const Tensor& keys, const Tensor& values,
              Stream stream) const;

 private:
  explicit PageFormat(std::shared_ptr<Cache> cache) : cache_(std::move(cache)) {}

  Status CheckDivisorCount(int64_t count) const;
  Status SetDivisors(std::span<const float> divisors);
  Status CheckTokens(const Tensor& keys, const Tensor& values, int64_t page, SlotBits dead,
                     Stream stream) const;

  std::shared_ptr<Cache> cache_;
  std::shared_ptr<void> divisors_;  // On the device, or null.
};

}  // namespace kvs
