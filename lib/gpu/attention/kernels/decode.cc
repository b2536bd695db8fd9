#include "gpu/attention/kernels/tiled_attention.h"

namespace kvs::gpu {
namespace {

template <Type kType, int kDim>
using DecodeKernel = TiledAttention<DecodeParams, Tiles<true, kType, kDim, kDim == 256>>;

const KernelList<DecodeKernel<Type::kF16, 128>> kCommonDecodeKernel;

#ifndef KVS_FEW_KERNELS
const KernelList<DecodeKernel<Type::kF16, 64>, DecodeKernel<Type::kF16, 256>,
                 DecodeKernel<Type::kBf16, 64>, DecodeKernel<Type::kBf16, 128>,
                 DecodeKernel<Type::kBf16, 256>>
    kOtherDecodeKernels;
#endif

}  // namespace
}  // namespace kvs::gpu
