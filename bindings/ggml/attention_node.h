// Reads ggml's flash-attention node. Its queries, keys and values are [slices, heads, rows, dim].
#pragma once

#include <bit>
#include <optional>

#include "ggml.h"
#include "slots.h"

namespace kvs_ggml {

enum AttentionSource : int {
  kQuerySource,
  kKeySource,
  kValueSource,
  kMaskSource,
  kSinksSource,
  kCellListsSource,  // Newer versions list each slice's cells of a unified cache.
  kKnownSources
};

enum AttentionParam : int { kScaleParam, kMaxBiasParam, kSoftcapParam };

inline float ParamOf(const ggml_tensor& node, AttentionParam param) {
  return std::bit_cast<float>(node.op_params[param]);
}

inline const ggml_tensor* RootOf(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

// Whether the graph makes the mask, as an indexer's top-k does. Such a mask tells no sequences.
bool ComputesItsMask(const ggml_tensor& node);

// Nothing unless the node reads whole cells of f16 cache tensors, in a way that kvsift can.
std::optional<LayerShape> ShapeOf(const ggml_tensor& node);

}  // namespace kvs_ggml
