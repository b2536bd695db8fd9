#include "gpu/attention/merge.h"

#include <algorithm>

#include "gpu/attention/merge_params.h"

namespace kvs::gpu {

Status MergeStates(Queue& queue, const MergeArgs& args) {
  constexpr int64_t kMostBlocks = 1 << 20;
  const int64_t width = std::max<int64_t>(args.output.width(), 1);
  const MergeParams params{args.outputs,  args.lses, args.output,
                           args.lse,      width,     args.output.vectors() * width,
                           queue.faults()};
  return queue.Launch(params,
                      {std::min(CeilDiv(params.threads, MergeParams::kThreads), kMostBlocks)});
}

}  // namespace kvs::gpu
