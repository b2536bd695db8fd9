// FibQuant's rotation of a vector in shared memory, with the CPU's order of operations.
//
// Every lane of the warp must make each call, with the same sizes. A call begins and ends by
// synchronising the warp.
#pragma once

#include "gpu/pages/views.h"
#include "gpu/primitives/collectives.h"

namespace kvs::gpu {

// The adjacent lanes that share one vector. Each team of a warp has a vector of its own.
struct Team {
  int lane;
  int size;  // A power of two, up to kLanes.
};

KVS_DEVICE Team TeamOf(int size) { return {ThreadIndex() & (size - 1), size}; }
KVS_DEVICE Team WholeWarp() { return TeamOf(kLanes); }

template <class T, class Combine>
KVS_DEVICE T TeamReduce(T value, Combine combine, Team team) {
  for (int mask = team.size / 2; mask > 0; mask /= 2)
    value = combine(value, ShuffleXor(value, mask));
  return value;
}

// Butterflies at strides 1, 2, 4 and so on within each run of `span` values. It does not normalise.
KVS_DEVICE void HadamardRuns(float* values, int dim, int span, Team team = WholeWarp()) {
  SyncWarp();
  int stride = 1;
  for (; 4 * stride <= span; stride *= 4) {
    for (int item = team.lane; item < dim / 4; item += team.size) {
      const int a = 4 * item - 3 * (item & (stride - 1));
      const int b = a + stride;
      const int c = b + stride;
      const int d = c + stride;
      const float low_sum = values[a] + values[b];
      const float low_difference = values[a] - values[b];
      const float high_sum = values[c] + values[d];
      const float high_difference = values[c] - values[d];
      values[a] = low_sum + high_sum;
      values[b] = low_difference + high_difference;
      values[c] = low_sum - high_sum;
      values[d] = low_difference - high_difference;
    }
    SyncWarp();
  }
  if (stride == span) return;
  for (int item = team.lane; item < dim / 2; item += team.size) {
    const int a = 2 * item - (item & (stride - 1));
    const float sum = values[a] + values[a + stride];
    values[a + stride] = values[a] - values[a + stride];
    values[a] = sum;
  }
  SyncWarp();
}

// The Hadamard and Hartley transforms, which together are their own inverse but for a scale.
KVS_DEVICE void SpreadVector(const CodecView& codec, float* values, float* spare, Team team) {
  HadamardRuns(values, codec.dim, codec.span, team);
  if (codec.groups == 1) return;
  for (int i = team.lane; i < codec.dim; i += team.size) {
    const int group = i / codec.span;
    float sum = 0;
    for (int from = i & (codec.span - 1), phase = 0; from < codec.dim; from += codec.span) {
      sum += codec.hartley[phase] * values[from];
      phase += phase + group < codec.groups ? group : group - codec.groups;
    }
    spare[i] = sum;
  }
  SyncWarp();
  for (int i = team.lane; i < codec.dim; i += team.size) values[i] = spare[i];
  SyncWarp();
}

KVS_DEVICE void MultiplyBySigns(const CodecView& codec, float* values, Team team) {
  for (int i = team.lane; i < codec.dim; i += team.size) values[i] *= codec.signs[i];
}

// In place. `spare` is another codec.dim floats; it is not used if codec.groups is 1.
KVS_DEVICE void RotateVector(const CodecView& codec, float* values, float* spare,
                             Team team = WholeWarp()) {
  SyncWarp();
  MultiplyBySigns(codec, values, team);
  SpreadVector(codec, values, spare, team);
}

KVS_DEVICE void UnrotateVector(const CodecView& codec, float* values, float* spare,
                               Team team = WholeWarp()) {
  SpreadVector(codec, values, spare, team);
  MultiplyBySigns(codec, values, team);
  SyncWarp();
}

}  // namespace kvs::gpu
