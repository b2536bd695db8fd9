#include "attention_node.h"

#include <algorithm>
#include <limits>
#include <span>

namespace kvs_ggml {
namespace {

// A Place counts 64 slots a page, and pages may be part empty.
constexpr int64_t kMostCells = std::numeric_limits<Cell>::max() / kSlots;

// `head_dim` separates the heads, and is more than a view's channels if those are a slice.
bool ViewsCells(const ggml_tensor& view, int64_t head_dim) {
  const ggml_tensor& root = *RootOf(&view);
  return root.type == GGML_TYPE_F16 && view.type == GGML_TYPE_F16 && ggml_is_contiguous(&root) &&
         ggml_nrows(&root) <= kMostCells && root.ne[0] == view.ne[2] * head_dim &&
         view.nb[0] == sizeof(Half) && view.nb[1] == root.nb[1] &&
         (view.ne[2] == 1 || view.nb[2] == head_dim * sizeof(Half)) &&
         (view.ne[3] == 1 || view.nb[3] == root.nb[2]) && view.view_offs % root.nb[1] == 0;
}

bool HasPackedFloatRows(const ggml_tensor& queries) {
  return queries.type == GGML_TYPE_F32 && queries.nb[0] == sizeof(float) &&
         (queries.ne[3] == 1 || queries.nb[3] == queries.ne[1] * queries.nb[1]);
}

}  // namespace

bool ComputesItsMask(const ggml_tensor& node) {
  const ggml_tensor* mask = node.src[kMaskSource];
  if (mask != nullptr && mask->op == GGML_OP_CPY) mask = mask->src[0];  // Older versions cast it.
  return mask != nullptr && RootOf(mask)->op != GGML_OP_NONE;
}

std::optional<LayerShape> ShapeOf(const ggml_tensor& node) {
  const ggml_tensor& queries = *node.src[kQuerySource];
  const ggml_tensor& keys = *node.src[kKeySource];
  const ggml_tensor& values = *node.src[kValueSource];
  const ggml_tensor* mask = node.src[kMaskSource];
  const ggml_tensor& key_root = *RootOf(&keys);
  const ggml_tensor& value_root = *RootOf(&values);
  const LayerShape shape{keys.ne[2], keys.ne[0], values.ne[0], &key_root == &value_root};

  const bool cells = ViewsCells(keys, shape.key_dim) &&
                     ViewsCells(values, shape.values_in_keys ? shape.key_dim : shape.value_dim) &&
                     values.ne[2] == shape.heads && value_root.buffer == key_root.buffer &&
                     value_root.ne[1] == key_root.ne[1] && value_root.ne[2] == key_root.ne[2] &&
                     keys.view_offs / key_root.nb[1] == values.view_offs / value_root.nb[1] &&
                     (node.src[kCellListsSource] != nullptr || keys.ne[3] == queries.ne[3]);
  const bool one_mask = mask != nullptr && mask->type == GGML_TYPE_F16 && mask->ne[2] == 1 &&
                        (node.src[kCellListsSource] != nullptr || mask->ne[0] == keys.ne[1]);
  const bool known = std::ranges::all_of(std::span(node.src).subspan(kKnownSources),
                                         [](const ggml_tensor* source) { return !source; });
  const bool floats =
      HasPackedFloatRows(queries) && node.type == GGML_TYPE_F32 && ggml_is_contiguous(&node);
  return cells && one_mask && known && floats ? std::optional(shape) : std::nullopt;
}

}  // namespace kvs_ggml
