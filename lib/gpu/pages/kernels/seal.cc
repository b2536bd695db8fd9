// Sealing. A block encodes the keys, values or index of one head of one page, or a part of that.
#include "gpu/pages/kernels/sealer.h"

namespace kvs::gpu {
namespace {

struct SealKernel : PageWriterKernel<PageWriter::kSealed> {
#if KVS_LAYOUT_MMA
  static constexpr int kOccupancy = 4;  // Otherwise the code that turns keys costs every call one.
#endif

  static KVS_DEVICE void Run(const Params& params) {
    const int head = BlockY() / params.side_count;
    const PageSide side = params.sides[BlockY() % params.side_count];
    ForEachPageWrite(params, true, [&](const PageWrite& write, int64_t index) {
      Sealer(params, write, index, head, side).Seal();
    });
  }
};

const KernelList<SealKernel> kSealKernels;

}  // namespace
}  // namespace kvs::gpu
