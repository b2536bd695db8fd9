#include "cache/layer.h"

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

Status CheckIndexed(const Layer& layer, int64_t number) {
  if (layer.storage.sealed().index != nullptr) return OkStatus();
  return FailedPrecondition(
      "layer %d has no index; a budget or a search needs a cache made with one", number);
}

}  // namespace kvs
