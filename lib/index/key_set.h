// An index over a fixed set of keys, with their values if given. It is laid out as sealed pages
// that lack their keys, so the cache's kernels build and scan it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/backend.h"

namespace kvs {

struct KeySetOptions {
  Format format;
  std::optional<Format> value_format;  // Unset for the values' own type.
  uint64_t seed = 0;
  bool centre = true;
};

class KeySet {
 public:
  static StatusOr<std::shared_ptr<KeySet>> Make(Backend& backend, const Tensor& keys,
                                                const Tensor& values, const KeySetOptions& options,
                                                Stream stream);

  const LayerStorage& storage() const { return storage_; }
  int64_t tokens() const { return tokens_; }

 private:
  StatusOr<const DeviceCodec*> AddCodec(Backend& backend, const Format& format, int64_t dim,
                                        uint64_t seed);
  Status Describe(Backend& backend, const Tensor& keys, const Tensor& values,
                  const KeySetOptions& options);
  Status Allocate(Backend& backend);

  std::vector<std::unique_ptr<DeviceCodec>> codecs_;
  std::unique_ptr<AddressRange> memory_;
  LayerStorage storage_;
  int64_t tokens_ = 0;
};

}  // namespace kvs
