#include "gpu/runtime/checks.h"

#include <algorithm>

#include "core/tensor_axes.h"
#include "gpu/runtime/checks_params.h"

namespace kvs::gpu {
namespace {

Status CheckFloatsBetween(Queue& queue, const Tensor& floats, float lowest, float highest) {
  if (floats.elements() == 0) return OkStatus();
  const Tensor distinct = WithoutRepeats(floats);
  const int64_t blocks = CeilDiv(distinct.elements(), int64_t{8} * CheckFloatsParams::kThreads);
  return queue.Launch(CheckFloatsParams{distinct, lowest, highest, queue.faults()},
                      {std::min(blocks, 8 * queue.gpu().info().processors)});
}

}  // namespace

Status CheckMagnitudes(Queue& queue, const Tensor& floats, float limit) {
  return CheckFloatsBetween(queue, floats, -limit, limit);
}

Status CheckLogits(Queue& queue, const Tensor& logits) {
  return CheckFloatsBetween(queue, logits, -kInfinity, kF32Max);
}

}  // namespace kvs::gpu
