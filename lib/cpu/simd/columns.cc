#include "cpu/simd/columns.h"

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

void ColumnsToRows(const float* columns, int64_t dim, FloatRows rows) {
  for (int64_t i = 0; i < dim; i += 4) {
    Bytes v[4];
    for (int j = 0; j < 4; ++j) v[j] = AsBytes(LoadFloats(columns + (i + j) * kLanes));
    TransposeBlocks(v);
    HWY_ALIGN float quads[4][kLanes];
    for (int j = 0; j < 4; ++j) StoreFloats(AsFloats(v[j]), quads[j]);
    for (int64_t row = 0; row < rows.count; ++row) {
      std::memcpy(rows.Row(row) + i, &quads[row % 4][row / 4 * 4], 4 * sizeof(float));
    }
  }
}

void ApplySigns(const Rotation& rotation, float* columns) {
  for (const float sign : rotation.signs) {
    StoreFloats(hn::Mul(LoadFloats(columns), Splat(sign)), columns);
    columns += kLanes;
  }
}

// The butterflies (a + b, a - b) at strides `stride`, twice that, and so on for `kStages`.
template <int kStages>
void Butterflies(float* columns, int64_t dim, int64_t stride) {
  constexpr int kPoints = 1 << kStages;
  for (int64_t run = 0; run < dim; run += stride * kPoints) {
    for (int64_t i = run; i < run + stride; ++i) {
      Floats v[kPoints];
      KVS_UNROLL
      for (int p = 0; p < kPoints; ++p) v[p] = LoadFloats(columns + (i + p * stride) * kLanes);
      KVS_UNROLL
      for (int stage = 0; stage < kStages; ++stage) {
        KVS_UNROLL
        for (int p = 0; p < kPoints; ++p) {
          const int partner = p | 1 << stage;
          if (partner == p) continue;
          const Floats sum = hn::Add(v[p], v[partner]);
          v[partner] = hn::Sub(v[p], v[partner]);
          v[p] = sum;
        }
      }
      KVS_UNROLL
      for (int p = 0; p < kPoints; ++p) StoreFloats(v[p], columns + (i + p * stride) * kLanes);
    }
  }
}

void MixGroups(const Rotation& rotation, const float* from, float* to) {
  const int64_t run = rotation.span * kLanes;
  std::fill_n(to, rotation.groups * run, 0.0F);
  for (int out = 0; out < rotation.groups; ++out, to += run) {
    for (int in = 0, phase = 0; in < rotation.groups; ++in) {
      const Floats weight = Splat(rotation.hartley[phase]);
      for (int64_t i = 0; i < run; i += kLanes) {
        StoreFloats(hn::Add(LoadFloats(to + i), hn::Mul(weight, LoadFloats(from + in * run + i))),
                    to + i);
      }
      phase += phase + out < rotation.groups ? out : out - rotation.groups;
    }
  }
}

}  // namespace

void RowsToColumns(FloatRows rows, int64_t dim, float* columns, int64_t stride) {
  // Spare lanes get zeros, which are never slow or non-finite.
  for (int64_t row = rows.count; row < kLanes; ++row)
    std::fill_n(rows.Row(row), RoundUp(dim, 4), 0.0F);
  for (int64_t i = 0; i < dim; i += 4) {
    Bytes v[4];
    for (int j = 0; j < 4; ++j)
      v[j] = LoadBlocks([&](int64_t b) {
        return reinterpret_cast<const uint8_t*>(rows.Row(j) + i) + b * 16 * rows.stride;
      });
    TransposeBlocks(v);
    for (int j = 0; j < 4; ++j) StoreFloats(AsFloats(v[j]), columns + (i + j) * stride);
  }
}

void Hadamard(float* columns, int64_t dim, int64_t span) {
  int64_t stride = 1;
  for (; stride * 8 <= span; stride *= 8) Butterflies<3>(columns, dim, stride);
  if (stride * 4 == span) Butterflies<2>(columns, dim, stride);
  if (stride * 2 == span) Butterflies<1>(columns, dim, stride);
}

float* RotateColumns(const Rotation& rotation, bool inverse, float* columns, float* spare) {
  const int64_t dim = std::ssize(rotation.signs);
  if (!inverse) ApplySigns(rotation, columns);
  Hadamard(columns, dim, rotation.span);
  if (rotation.groups > 1) {
    MixGroups(rotation, columns, spare);
    columns = spare;
  }
  if (inverse) ApplySigns(rotation, columns);
  return columns;
}

void Rotate(const Rotation& rotation, bool inverse, FloatRows rows, float* scratch) {
  const int64_t dim = std::ssize(rotation.signs);
  for (int64_t first = 0; first < rows.count; first += kLanes) {
    const FloatRows batch = LaneRows(rows, first);
    RowsToColumns(batch, dim, scratch, kLanes);
    ColumnsToRows(RotateColumns(rotation, inverse, scratch, scratch + RoundUp(dim, 4) * kLanes),
                  dim, batch);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
