// RMS norm, RoPE, Hadamard and snapping of a vector in shared memory.
#pragma once

#include "gpu/deepseek/compress_params.h"
#include "gpu/deepseek/kernels/rope.h"
#include "gpu/pages/kernels/encoder.h"

namespace kvs::gpu {

KVS_DEVICE void NormaliseRms(const TransformView& transform, float* values, Team team,
                             FaultWord faults) {
  double squares = 0;
  KVS_NO_UNROLL
  for (int i = team.lane; i < transform.dim; i += team.size)
    squares += double{values[i]} * values[i];
  const double mean = TeamReduce(squares, Plus(), team) / transform.dim + transform.epsilon;
  const auto scale = static_cast<float>(fmin(1 / sqrt(mean), double{kF32Max}));
  const Tensor& weights = transform.norm_weights;
  ValueFilter filter;
  KVS_NO_UNROLL
  for (int i = team.lane; i < transform.dim; i += team.size)
    values[i] = values[i] * scale *
                (weights.given() ? filter(ReadFloat(weights.type, weights.data, i)) : 1);
  filter.ReportTo(faults);
  SyncWarp();
}

// `spare` is SnapSpareFloats. The rules of rotation.h apply.
KVS_DEVICE void TransformVector(const TransformView& transform, const CosSin* angles, float* values,
                                float* spare, Team team, FaultWord faults) {
  SyncWarp();
  if (transform.norm) NormaliseRms(transform, values, team, faults);
  const int pairs = RopePairs(transform.frequencies);
  KVS_NO_UNROLL
  for (int pair = team.lane; pair < pairs; pair += team.size) {
    const int at = transform.dim - 2 * (pairs - pair);
    const float first = values[at];
    values[at] = RopeRotated(first, values[at + 1], angles[pair], false);
    values[at + 1] = RopeRotated(values[at + 1], first, angles[pair], true);
  }
  if (transform.hadamard) {
    HadamardRuns(values, transform.dim, transform.dim, team);
    const float scale = 1 / sqrtf(static_cast<float>(transform.dim));
    KVS_NO_UNROLL
    for (int i = team.lane; i < transform.dim; i += team.size) values[i] *= scale;
  }
  SyncWarp();
  if (!transform.snap.given()) return;
  const StoredRow record = RecordRow(transform.snap, reinterpret_cast<uint8_t*>(spare));
  encoder::EncodePacked(transform.snap, values, record, team);
  SyncWarp();
  KVS_NO_UNROLL
  for (int i = team.lane; i < transform.dim; i += team.size)
    values[i] = PackedElement(transform.snap, record, i);
  SyncWarp();
}

}  // namespace kvs::gpu
