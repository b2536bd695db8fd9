// The products of a tile of several heads. A caller's small or token-major pages hold each head's
// rows in short runs, and head by head, token-major pages of 16 take three times as long. So all
// heads take a few tokens in turn, keys first and then values, and pages are read from end to end.
#pragma once

#include "cpu/attention/kernels/products.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// Each head has an equal share of the product's rows, at most kMostDirectRows. Both apply the
// tile's scales, and use `staged` for fp8.
void SweepKeys(const Tile& tile, const Product& scores, int64_t value_dim, float* staged);
// `seen` is [rows]. It scales the weights, which are the product's A, in place.
void SweepValues(const Tile& tile, const Product& outputs, float* weights, const TokenBits* seen,
                 int64_t key_dim, float* staged);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
