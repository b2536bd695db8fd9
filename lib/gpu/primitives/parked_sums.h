// Two-level sums. Matrix instructions accumulate in f32, and each addition may lose a last bit,
// which over a million similar tokens would show in f16. So on a long run of keys a thread now and
// then "parks" its sums in local memory, and restarts from 0. Short runs never touch that memory.
#pragma once

#include "gpu/primitives/kernel.h"

namespace kvs::gpu {

inline constexpr int kTokensToPark = 1 << 15;

// A variable that changes once a round of tiles. On NVIDIA, being volatile leaves its register to
// the loop over tiles; on AMD that would take more.
#if KVS_LAYOUT_MMA
using RoundCounter = volatile uint32_t;
#else
using RoundCounter = uint32_t;
#endif

// What happens after a step of a loop over keys, where `period` steps make kTokensToPark.
struct Parking {
  KVS_DEVICE Parking(uint32_t step, uint32_t period, bool is_last)
      : due(is_last ? step >= period : (step + 1) % period == 0),
        first(step < period),
        last(is_last) {}

  bool due;
  bool first;  // Nothing is parked yet.
  bool last;   // The totals stay in the registers.
};

// A lane's kCount sums of values in each of kRows rows, and each row's sum of weights.
template <int kRows, int kCount>
class ParkedSums {
 public:
  // The row's weights are 2^(logit - max), and its sums of values are in `unit`s. along(visit)
  // calls visit(sum, index) for each of those.
  template <class Along>
  KVS_DEVICE void Settle(Parking when, int row, float max, float unit, float& weights,
                         Along along) {
    volatile Row& parked = rows_[row];
    const auto settle = [when](float& sum, volatile float& earlier, float factor) {
      if (!when.first) sum = fmaf(earlier, factor, sum);
      earlier = sum;
      sum = when.last ? sum : 0;
    };
    const float rescale = when.first ? 0 : FastExp2(parked.max - max);
    const float factor = when.first || parked.unit == unit ? rescale : parked.unit * rescale / unit;
    settle(weights, parked.weights, rescale);
    along([&](float& sum, int index) { settle(sum, parked.sums[index], factor); });
    parked.max = max;
    parked.unit = unit;
  }

 private:
  struct Row {
    float max;
    float unit;
    float weights;
    float sums[kCount];
  };

  volatile Row rows_[kRows];  // Being volatile keeps it out of the registers.
};

}  // namespace kvs::gpu
