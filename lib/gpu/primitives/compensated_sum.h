// Kahan's summation. Plain f32 sums of many like terms round the same way each time, and drift.
#pragma once

#include "gpu/primitives/kernel.h"

namespace kvs::gpu {

struct CompensatedSum {
  // Adding 0 changes no bit.
  KVS_DEVICE void Add(float term) {
    const float owed = term + lost;
    const float next = value + owed;
    lost = term == 0 ? lost : owed - (next - value);
    value = term == 0 ? value : next;
  }

  KVS_DEVICE void Scale(float factor) {
    value *= factor;
    lost *= factor;
  }

  float value = 0;
  float lost = 0;  // What rounding has left out of `value`.
};

// An online softmax's next maximum, in base 2. It rises by at least 1 or not at all, so each
// rescaling at least halves the earlier ones' rounding errors, even if the logits climb slowly.
KVS_DEVICE float RaisedMaximum(float before, float largest) {
  return largest > before ? fmaxf(largest, before + 1) : before;
}

}  // namespace kvs::gpu
