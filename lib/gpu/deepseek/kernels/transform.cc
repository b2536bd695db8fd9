#include "gpu/deepseek/kernels/transform.h"

#include "gpu/pages/kernels/team_room.h"

namespace kvs::gpu {
namespace {

struct TransformKernel : KernelOf<TransformParams, TeamPlan::kThreads> {
  static KVS_DEVICE void Run(const Params& params) {
    const TransformView& transform = params.transform;
    const TeamScratch room(params.plan);
    const int row = BlockX() / params.head_blocks;
    const int64_t head = int64_t{BlockX() % params.head_blocks} * params.plan.teams() + room.index;
    const bool real = head < params.vectors.shape[1];
    room.LoadChecked(params.vectors.type, real ? params.vectors.At(row, head) : nullptr,
                     transform.dim, kMaxEncodable, params.faults);
    CosSin* angles = Shared<CosSin>(params.plan.bytes());
    if (transform.frequencies.given()) {
      FillRopeTable(transform.frequencies, static_cast<double>(IntegerOf(params.positions, row)),
                    angles, kThreads, params.faults);
      SyncBlock();
    }
    TransformVector(transform, angles, room.values, room.spare, room.team, params.faults);
    if (real) room.Store(params.output.type, params.output.At(row, head), transform.dim);
  }
};

const KernelList<TransformKernel> kTransformKernels;

}  // namespace
}  // namespace kvs::gpu
