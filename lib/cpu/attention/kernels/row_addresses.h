// Where a tile's rows lie, in one form for strided and listed sides.
#pragma once

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// Writes RoundUp(count, 8) addresses of the side's rows, or of the next tile's.
template <bool kAhead = false>
HWY_INLINE void ListRows(const TileSide& side, int64_t count, uintptr_t* rows) {
  constexpr int64_t kPerVector = kVectorBytes / 8;
  auto* out = reinterpret_cast<uint64_t*>(rows);
  if (side.listed != nullptr) {
    const uint8_t* const* listed = side.listed + (kAhead ? side.ahead : 0);
    for (int64_t at = 0; at < count; at += 8)
      std::memcpy(rows + at, listed + at, 8 * sizeof(*rows));
    return;
  }
  const int64_t stride = kAhead ? side.AheadStride() : side.stride;
  const uintptr_t start = reinterpret_cast<uintptr_t>(side.rows) + (kAhead ? side.ahead : 0);
  HWY_ALIGN uint64_t lanes[kPerVector];
  for (int64_t lane = 0; lane < kPerVector; ++lane) lanes[lane] = start + lane * stride;
  auto addresses = hn::Load(kU64, lanes);
  const auto step = hn::Set(kU64, kPerVector * stride);
  for (int64_t at = 0; at < count; at += 8) {
    KVS_UNROLL
    for (int64_t i = 0; i < 8; i += kPerVector, addresses = hn::Add(addresses, step))
      hn::StoreU(addresses, kU64, out + at + i);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
