// FlashAttention-3: a producer warpgroup, which gives most of its registers to two consumers.
#include "gpu/attention/kernels/hopper_consumer.h"
#include "gpu/attention/kernels/hopper_producer.h"

namespace kvs::gpu {
namespace {

template <Type kType, int kDim>
struct HopperKernel : KernelOf<HopperParams, 3 * kWarpgroup, HopperShape{kType, kDim}.variant()> {
  static constexpr int kSharedBytes = HopperShape{kType, kDim}.shared_bytes();
  // Each thread starts with 168.
  static constexpr int kProducerRegisters = 40;
  static constexpr int kConsumerRegisters = 232;

  static KVS_DEVICE void Run(const HopperParams& params) {
    const AttentionCall& call = params.call;
    HopperMemory& memory = *Shared<HopperMemory>();
    const BlockRows rows = RowsOfBlock(call.blocks, 1, HopperShape::kRows);
    const int groups = rows.count > kGroupRows ? 2 : 1;
    if (ThreadIndex() == kWarpgroup) OpenPipelines(memory, groups);
    if (!StartJob(call, call.passes[0], BlockZ(), rows, memory.job)) return;

    const int warp = UniformWarpIndex();
    if (const int group = warp / (kWarpgroup / kLanes) - 1; group < 0) {
      GiveUpRegisters<kProducerRegisters>();
      if (warp <= kValueSide) HopperProducer<kDim>(params, warp).Run();
    } else {
      TakeRegisters<kConsumerRegisters>();
      if (group < groups) HopperConsumer<kType, kDim>(call, group, groups).Run();
    }
  }

  static KVS_DEVICE void OpenPipelines(HopperMemory& memory, int groups) {
    for (HopperPipeline& pipeline : memory.pipelines) {
      for (uint64_t& barrier : pipeline.full) InitPhases(&barrier, 1);
      for (uint64_t& barrier : pipeline.empty) InitPhases(&barrier, groups * kWarpgroup / kLanes);
      InitPhases(&pipeline.landed, 1);
    }
    FenceAsyncProxy();
  }
};

#ifdef KVS_FEW_KERNELS
const KernelList<HopperKernel<Type::kBf16, 128>> kHopperKernelList;
#else
const KernelList<HopperKernel<Type::kF16, 64>, HopperKernel<Type::kF16, 128>,
                 HopperKernel<Type::kF16, 256>, HopperKernel<Type::kBf16, 64>,
                 HopperKernel<Type::kBf16, 128>, HopperKernel<Type::kBf16, 256>>
    kHopperKernelList;
#endif

}  // namespace
}  // namespace kvs::gpu
