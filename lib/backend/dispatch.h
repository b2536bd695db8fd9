// How a kind of device chooses its attention kernel. The rules never touch a device.
#pragma once

#include <cstdint>
#include <string>

#include "backend/arguments.h"
#include "backend/attention_options.h"
#include "backend/sparse_rule.h"
#include "codec/format.h"

namespace kvs {

// A GPU's fast kernels, each of which a general one can replace. Numbered as kvs_kernel_family.
enum KernelFamily : uint64_t {
  kPrefillKernels = 1,
  kDecodeKernels = 2,
  kHopperKernels = 4,
  kScanKernels = 8,
  kIndexerKernels = 16,
  kLatentKernels = 32,
  kGemvKernels = 64,
};
inline constexpr uint64_t kEveryKernelFamily = 127;

struct DeviceInfo {
  int32_t type = 0;
  std::string architecture;
  int64_t processors = 0;
  int64_t shared_bytes = 0;       // 0 for the architecture's.
  uint64_t disabled_kernels = 0;  // KernelFamily bits.
  uint64_t failed_kernels = 0;    // Those of them that failed the self-check.
};

struct PlanShape : KernelOptions {
  int64_t group() const { return q_heads / kv_heads; }
  // The most queries of a sequence that is sampled.
  int64_t SampledQueries() const { return std::min(max_queries, kMaxSparseQueries); }
  // The most keys that a decoding query reads, in whole tiles.
  int64_t KeysRead() const {
    if (window <= 0 || window >= max_keys) return max_keys;
    return max_keys - RoundDown(max_keys - window, kPageTokens);
  }

  int64_t max_batch = 0;
  int64_t max_queries = 0;
  int64_t max_keys = 0;
  int64_t q_heads = 0;
  int64_t kv_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  Format keys;
  Format values;
  int64_t window = 0;
  int64_t max_budget = 0;  // In tokens, if runs may sample.
  int64_t max_listed = 0;  // The width of their lists of positions, if they may have any.
};

// A layer's sizes, and the formats of its sealed pages, or else of its unsealed ones.
inline PlanShape ShapeOfLayer(const LayerStorage& layer) {
  PlanShape shape;
  shape.q_heads = shape.kv_heads = layer.heads;
  shape.key_dim = layer.key_dim;
  shape.value_dim = layer.value_dim;
  const PageKind& kind = layer.sealed().keys != nullptr ? layer.sealed() : layer.unsealed();
  if (kind.keys != nullptr) shape.keys = kind.keys->codec().format;
  if (kind.values != nullptr) shape.values = kind.values->codec().format;
  return shape;
}

struct Dispatch {
  std::string kernel;
  int64_t workspace_bytes = 0;  // kInt64Max if it overflows.
  int64_t splits = 1;
  int64_t max_splits = 1;
  int64_t parts = 0;
  int64_t occupancy = 0;  // The occupancy that the kernel is compiled for, or 0 if none is set.
};

struct DispatchRules {
  bool (*knows)(const DeviceInfo& device);
  // The other two take a known device, and sizes that the formats can hold.
  bool (*tuned)(const DeviceInfo& device, const Format& format, int64_t dim);
  Dispatch (*choose)(const DeviceInfo& device, const PlanShape& shape);
};

}  // namespace kvs
