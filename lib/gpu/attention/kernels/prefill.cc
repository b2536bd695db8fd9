#include "gpu/attention/kernels/tiled_attention.h"

namespace kvs::gpu {
namespace {

// Large tiles need more shared memory than AMD's GPUs have.
template <Type kType, int kDim, bool kSmall = !kCopiesAsynchronously || kDim == 256,
          bool kPlain = false>
using PrefillKernel = TiledAttention<PrefillParams, Tiles<false, kType, kDim, kSmall, kPlain>>;

const KernelList<PrefillKernel<Type::kF16, 128>> kCommonPrefillKernel;
#if KVS_LAYOUT_MMA
const KernelList<PrefillKernel<Type::kF16, 128, false, true>> kPlainPrefillKernel;
#endif

#ifndef KVS_FEW_KERNELS
const KernelList<PrefillKernel<Type::kF16, 64>, PrefillKernel<Type::kF16, 256>,
                 PrefillKernel<Type::kBf16, 64>, PrefillKernel<Type::kBf16, 128>,
                 PrefillKernel<Type::kBf16, 256>>
    kOtherPrefillKernels;
#if KVS_LAYOUT_MMA
const KernelList<PrefillKernel<Type::kF16, 64, false, true>,
                 PrefillKernel<Type::kBf16, 64, false, true>,
                 PrefillKernel<Type::kBf16, 128, false, true>, PrefillKernel<Type::kF16, 128, true>,
                 PrefillKernel<Type::kBf16, 128, true>>
    kNvidiaPrefillKernels;
#endif
#endif

}  // namespace
}  // namespace kvs::gpu
