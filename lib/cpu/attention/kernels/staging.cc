#include "cpu/attention/kernels/staging.h"

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

void StageFloatRows(const TileSide& side, int64_t first, int64_t dim, FloatRows out) {
  const Format format{side.encoding};
  const int64_t row_bytes = format.fib() ? side.codec->codec().row_bytes() : format.RowBytes(dim);
  for (int64_t row = 0; row < out.count; ++row) {
    Prefetch(side.RowAhead(first + row), row_bytes);
    if (format.fib()) {
      side.codec->ExpandRow(side.Row(first + row), out.Row(row));
    } else {
      Widen(format.type(), side.Row(first + row), dim, out.Row(row));
    }
    std::fill(out.Row(row) + dim, out.Row(row) + RoundUp(dim, kLanes), 0.0F);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
