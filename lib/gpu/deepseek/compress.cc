#include "gpu/deepseek/entries.h"

#include <algorithm>

#include "gpu/deepseek/compress_params.h"
#include "gpu/deepseek/entry_source.h"
#include "gpu/pages/gpu_codec.h"

namespace kvs::gpu {
namespace {

// Bounds the quadratic search for two requests with the same ring.
constexpr int64_t kMostRingIds = 65536;

TransformView TransformViewOf(const Transform& transform, int64_t dim) {
  return {static_cast<int>(dim),      transform.norm,         transform.hadamard,
          transform.epsilon,          transform.norm_weights, transform.frequencies,
          CodecViewOf(transform.snap)};
}

int64_t TurnBytes(const Transform& transform) { return 8 * transform.frequencies.elements(); }

}  // namespace

Status TransformVectors(Queue& queue, const TransformArgs& args) {
  if (args.vectors.elements() == 0) return OkStatus();
  const TransformView view = TransformViewOf(args.transform, args.vectors.width());
  const TeamPlan plan(view.dim, SnapSpareFloats(view.snap));
  const int64_t head_blocks = CeilDiv(args.vectors.shape[1], plan.teams());
  return queue.Launch(TransformParams{view, plan, static_cast<int>(head_blocks), args.vectors,
                                      args.positions, args.output, queue.faults()},
                      {args.vectors.shape[0] * head_blocks}, 0,
                      plan.bytes() + TurnBytes(args.transform));
}

Status Compress(Queue& queue, const CompressArgs& args) {
  const int64_t rows = args.values.shape[0];
  const int64_t requests = args.lengths.width();
  if (args.ring_ids.given() && requests > kMostRingIds)
    return Invalid("state_ids has %d requests; a GPU takes at most %d in one call", requests,
                   kMostRingIds);
  if (rows == 0 || (args.closed.given() && args.closed.shape[0] == 0)) return OkStatus();
  if (requests == 0)
    return Invalid("%s has %d rows, but there are no requests", args.values.name, rows);
  CloseWindowsParams params;
  CompressView& view = params.view;
  view = {static_cast<int>(args.ratio),
          static_cast<int>(args.values.width()),
          RaggedRowsOf(args.step, args.row_offsets, requests, rows),
          args.lengths,
          args.values,
          args.gates,
          args.rings,
          args.ring_ids,
          {},
          queue.faults()};
  KVS_ASSIGN(view.entries, EntrySourceOf(queue, args.entries));
  params.transform = TransformViewOf(args.transform, args.dim);
  params.spare_floats =
      std::max(SnapSpareFloats(params.transform.snap), EncoderSpareFloats(view.entries.codec));
  params.bias = args.bias;
  params.closed = args.closed;
  if (args.state != nullptr) {
    KVS_ASSIGN(params.state_chains,
               args.step ? args.state_chains.data() : queue.Upload(args.state_chains));
    params.state_base = args.state->unsealed().base;
    params.state_layout = args.state->unsealed().layout;
  }
  const int64_t windows = args.step ? requests * CeilDiv(args.step->max_queries, args.ratio)
                                    : rows / args.ratio + requests;
  KVS_TRY(queue.Launch(params, {windows}, 0,
                       4 * (params.spare_floats + args.dim) + TurnBytes(args.transform)));
  if (!args.rings.given()) return OkStatus();
  // The rings are overwritten only once every entry has read them.
  const int64_t strides = std::min({CeilDiv(rows, requests), args.rings.shape[1], int64_t{128}});
  return queue.Launch(UpdateRingsParams{view}, {requests, strides});
}

}  // namespace kvs::gpu
