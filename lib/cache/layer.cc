#include "cache/layer.h"

#include <cmath>

namespace kvs {

Status CheckSide(const char* dim_name, int64_t dim, const char* format_name, const Format& format) {
  if (dim < 8 || dim > kMaxHeadDim || dim % 8 != 0) {
    return Invalid("%s is %d; a head size must be a multiple of 8, from 8 to %d", dim_name, dim,
                   kMaxHeadDim);
  }
  if (!format.fib() || dim % format.block_size == 0) return CheckPackedDim(dim_name, dim, format);
  return Invalid("%s is %s; its block size k must divide %s = %d", format_name, format.name(),
                 dim_name, dim);
}

Status CheckIndexFormat(const char* name, const Format& format) {
  return format.fib() ? OkStatus()
                      : Invalid("%s is %s; an index needs a FibQuant format", name, format.name());
}

Status CheckRope(const RopeRule& rope, const LayerStorage& layer) {
  constexpr double kMostFrequency = 0x1p20;
  if (rope.start < 0 || rope.start > layer.key_dim - 2 * rope.pairs) {
    return Invalid("rope turns %d channels from start = %d; they must lie within key_dim = %d",
                   2 * rope.pairs, rope.start, layer.key_dim);
  }
  if (layer.values_in_keys && rope.start < layer.value_dim) {
    return Invalid(
        "rope.start is %d; the keys' first %d channels are the values, which must not turn",
        rope.start, layer.value_dim);
  }
  for (int64_t pair = 0; pair < rope.pairs; ++pair) {
    if (std::fabs(rope.frequencies[pair]) <= kMostFrequency) continue;
    return Invalid("rope.frequencies[%d] is %g; it must be finite, and at most 2^20", pair,
                   rope.frequencies[pair]);
  }
  return OkStatus();
}

Status CheckIndexed(const Layer& layer, int64_t number) {
  if (layer.storage.sealed().index != nullptr) return OkStatus();
  return FailedPrecondition(
      "layer %d has no index; a budget or a search needs a cache made with one", number);
}

}  // namespace kvs
