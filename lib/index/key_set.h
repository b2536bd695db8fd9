// An index over a fixed set of keys, with their values if given. It is laid out as sealed pages
// that lack their keys, so the cache's kernels build and scan it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "cache/divisors.h"
#include "cache/layer_set.h"

namespace kvs {

struct KeySetOptions {
  Format format;
  std::optional<Format> value_format;  // Unset for the values' own type.
  uint64_t seed = 0;
  bool centre = true;
  bool has_divisors = true;  // Not in a version 1 file.
};

struct KeySetShape {
  int64_t tokens = 0;
  int64_t heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;  // 0 without values.
  Type key_type = Type::kF32;
  Type value_type = Type::kF32;
};

class KeySet {
 public:
  static StatusOr<std::shared_ptr<KeySet>> Make(Backend& backend, const Tensor& keys,
                                                const Tensor& values, const KeySetOptions& options,
                                                Stream stream);

  // Make without its encoding, in two steps, for a file's load, which has the pages' bytes.
  static StatusOr<std::shared_ptr<KeySet>> Describe(const KeySetShape& shape,
                                                    const KeySetOptions& options,
                                                    CodecSet::Maker make);
  Status Allocate(Backend& backend);

  const LayerStorage& storage() const { return storage_; }
  const Divisors& divisors() const { return divisors_; }
  const CodecSet& codecs() const { return codecs_; }
  const KeySetShape& shape() const { return shape_; }
  const KeySetOptions& options() const { return options_; }

 private:
  KeySetShape shape_;
  KeySetOptions options_;
  CodecSet codecs_;
  std::unique_ptr<AddressRange> memory_;
  LayerStorage storage_;
  Divisors divisors_;
};

}  // namespace kvs
