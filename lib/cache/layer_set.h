// A model's layers and their codecs, before they have a device's memory.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "backend/backend.h"
#include "cache/layer.h"

namespace kvs {

struct CacheOptions {
  int64_t budget_bytes = 0;  // If 0, max_tokens and max_sequences size the capacity.
  int64_t max_tokens = 0;
  int64_t max_sequences = 16;
  Type recent_type = Type::kF16;
  int64_t recent_tokens = kPageTokens;
  int64_t max_rollback = kPageTokens;
  uint64_t seed = 0;
  int64_t least_budget = 0;
};

StatusOr<std::unique_ptr<DeviceCodec>> PrepareCodec(Backend& backend, const Format& format,
                                                    int64_t dim, uint64_t seed);

// One codec for each format and size that is asked for.
class CodecSet {
 public:
  using Maker = absl::FunctionRef<StatusOr<std::unique_ptr<DeviceCodec>>(const Format&, int64_t)>;

  StatusOr<const DeviceCodec*> Get(const Format& format, int64_t dim, Maker make);
  std::span<const std::unique_ptr<DeviceCodec>> all() const { return codecs_; }

 private:
  std::vector<std::unique_ptr<DeviceCodec>> codecs_;
};

class LayerSet {
 public:
  static StatusOr<LayerSet> Make(std::span<const LayerSpec> specs, const CacheOptions& options,
                                 CodecSet::Maker make);

  const CacheOptions& options() const { return options_; }
  const CodecSet& codecs() const { return codecs_; }
  // One for each of the model's layers.
  const std::vector<LayerSpec>& specs() const { return specs_; }
  int StoredIndex(int64_t layer) const { return routes_[layer]; }

  std::vector<Layer>& stored() { return stored_; }
  const std::vector<Layer>& stored() const { return stored_; }

 private:
  Status Add(const LayerSpec& spec, CodecSet::Maker make);
  Status AddEntryLayer(const LayerSpec& spec, CodecSet::Maker make);
  Status AddTokenLayer(const LayerSpec& spec, CodecSet::Maker make);
  StatusOr<PageKind> MakeKind(const LayerSpec& spec, const Format& keys, const Format& values,
                              const std::optional<Format>& index, CodecSet::Maker make);

  CacheOptions options_;
  CodecSet codecs_;
  std::vector<LayerSpec> specs_;
  std::vector<int> routes_;
  std::vector<Layer> stored_;
};

}  // namespace kvs
