// The fused decode kernel's products, which take keys and values from where they lie.
#pragma once

#include "cpu/attention/kernels/products.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// For keys of floats, writes the queries as ScoreFloatRows reads them, to `queries.coded`.
void ArrangeQueries(Encoding keys, const QuerySet& queries);

// These share the query rows evenly among the tile's heads, and prefetch the rows to come. Neither
// applies scales, so fp8 comes out short by kFp8Shortfall. A token that none of a head's rows has
// in `buffers.seen` is not read, and its products may be stale.
void ScoreFloatRows(const Tile& tile, const AttendBuffers& buffers);  // Into scoring.products.
void WeighFloatRows(const Tile& tile, const AttendBuffers& buffers);  // Adds to state.output.

// Adds the products of byte weights with one page of codes after another to `rotated_output`, in
// staging.h's order.
//
// With a dot product of bytes, codes go from their loads to their products in registers. Without,
// the sums would not fit. So a panel of columns is staged while the one before it is multiplied,
// which keeps different units busy, and a page's last panel waits for the next page's first.
class CodedValues {
 public:
  explicit CodedValues(const AttendBuffers& buffers);

  // Starts on a page, and completes the products of earlier ones.
  void Prepare(const TileSide& values);
  // Reads `coded_weights` and gains(), until its products are complete.
  void Add(const TileSide& values);
  void Complete();

  float* gains() { return gains_; }

 private:
  void Advance(const TileSide& values, int64_t column);

  const AttendBuffers& buffers_;
  Product waiting_;  // With the panel in staged_[0]. It has no columns if there is none.
  float* staged_[2] = {};
  int64_t stride_ = 0;
  float gains_[kChunkRows] = {};
};

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
