#include "gpu/runtime/checks_params.h"

#include "core/arithmetic.h"
#include "gpu/primitives/octets.h"

namespace kvs::gpu {
namespace {

// A thread has eight adjacent elements, or one if they lie apart.
struct CheckFloatsKernel : KernelOf<CheckFloatsParams, CheckFloatsParams::kThreads> {
  static KVS_DEVICE void Run(const Params& params) {
    const Tensor& floats = params.floats;
    const int64_t stride = floats.strides[floats.rank - 1];
    const int64_t run = stride == SizeOf(floats.type) ? 8 : 1;
    const int64_t runs = CeilDiv(floats.width(), run);
    const int64_t items = floats.vectors() * runs;
    bool bad = false;
    for (int64_t item = int64_t{BlockX()} * kThreads + ThreadIndex(); item < items;
         item += int64_t{GridX()} * kThreads) {
      const int64_t first = item % runs * run;
      const Octet octet = ReadOctet(floats.type, floats.Vector(item / runs) + first * stride, 0,
                                    std::min(run, floats.width() - first));
      KVS_UNROLL
      for (const float value : octet.values)
        bad |= !(value >= params.lowest && value <= params.highest);
    }
    if (bad) Report(params.faults, Fault::kValue);
  }
};

struct ClearFaultsKernel : KernelOf<ClearFaultsParams, 64> {
  static KVS_DEVICE void Run(const Params& params) {
    if (ThreadIndex() != 0) return;
    FaultRecord* const record = params.faults.record;
    AtomicOr(&record->sequence, FaultRecord::kNoSequence);
    AtomicOr(&record->bits, AtomicMin(&record->bits, 0) & ~params.read);
  }
};

const KernelList<CheckFloatsKernel, ClearFaultsKernel> kCheckKernels;

}  // namespace
}  // namespace kvs::gpu
