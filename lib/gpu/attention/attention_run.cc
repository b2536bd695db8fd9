#include "gpu/attention/attention_run.h"

#include <algorithm>
#include <limits>

#include "gpu/attention/hopper.h"
#include "gpu/attention/select_kernel.h"
#include "gpu/attention/shared_memory.h"

namespace kvs::gpu {
namespace {

class RunLauncher {
 public:
  RunLauncher(Queue& queue, AttentionRun& run)
      : queue_(queue),
        device_(queue.gpu().info()),
        run_(run),
        call_(run.call),
        blocks_(run.call.blocks),
        most_queries_(std::min(run.requests.max_queries, blocks_.most_queries)) {}

  Status Launch() {
    if (run_.requests.count == 0 || most_queries_ < blocks_.least_queries) return OkStatus();
    States& states = call_.results.states;
    for (KeyPass& pass : run_.passes) {
      // Kept pages are never sealed.
      pass.keeps_first =
          call_.options.mask.keep_first > 0 && !pass.listed && pass.sources != 1 << kSealedPages;
      pass.splits += pass.keeps_first ? 1 : 0;
      pass.first_part = states.parts;
      states.parts += pass.splits;
      const KernelChoice& kernel =
          kernels_.emplace_back(SelectKernel(device_, run_, pass, &queue_.gpu()));
      pass.memory = kernel.tile_memory;
      // The fast kernels leave FibQuant values rotated, for the reduction to undo.
      const CodecView& values = call_.sources[pass.first_source][kValueSide].codec;
      if (kernel.kind != KernelKind::kGeneral && values.fib()) states.rotated_parts = pass.splits;
    }
    KVS_TRY(PlaceBlocks());
    const bool of_pieces = call_.members != nullptr;
    const bool reduces = !of_pieces && (states.parts != 1 || states.rotated_parts > 0 ||
                                        run_.others.given() || call_.shared != nullptr);
    if (reduces || of_pieces) KVS_TRY(PlaceStates());
    for (auto kernel = kernels_.begin(); kernel != kernels_.end(); ++kernel) {
      if (std::find(kernels_.begin(), kernel, *kernel) == kernel) KVS_TRY(LaunchPasses(*kernel));
    }
    return reduces ? Reduce() : OkStatus();
  }

 private:
  int64_t q_heads() const { return call_.queries.shape[2]; }
  int64_t batch_rows() const { return call_.queries.shape[0] > 1 ? call_.queries.shape[1] : 0; }
  int64_t query_rows() const { return call_.queries.shape[0] * call_.queries.shape[1]; }

  // How many of a kernel's blocks, of that many rows, cover one row block.
  int PiecesOf(int rows) const {
    const int64_t most = (blocks_.by_query ? 1 : most_queries_) * blocks_.span;
    return static_cast<int>(CeilDiv(std::min<int64_t>(most, blocks_.rows), rows));
  }

  Status PlaceBlocks() {
    const int64_t count = run_.requests.count;
    blocks_.requests = run_.requests.data;
    const bool hopper = !kernels_.empty() && kernels_[0].kind == KernelKind::kHopper;
    blocks_.rows = hopper ? HopperShape::kRows : TilesFor(device_, run_.shape, run_.decode).rows();
    const int64_t per_request = blocks_.BlocksFor(most_queries_);
    const int64_t even = SaturatingMul(count, per_request);
    const int64_t ragged =
        blocks_.BlocksFor(query_rows()) + std::min(count, query_rows() / blocks_.least_queries);
    // Listing the non-empty blocks takes a launch, which costs as much as this many idle blocks.
    constexpr int64_t kIdleBlocks = 256;
    const bool lists =
        (even - ragged) > kIdleBlocks / (q_heads() / blocks_.span) && per_request > 2;
    items_ = lists ? ragged : even;
    if (items_ > std::numeric_limits<int32_t>::max())
      return Invalid("the call is too large for a GPU: it would need %d blocks of rows", items_);
    blocks_.per_request = static_cast<int>(per_request);
    if (!lists) return OkStatus();
    KVS_ASSIGN(RowBlock * list, queue_.Scratch<RowBlock>(items_));
    blocks_.listed = list;
    return queue_.Launch(ListBlocksParams{blocks_, static_cast<int>(count),
                                          static_cast<int>(items_), list, queue_.faults()},
                         {});
  }

  Status PlaceStates() {
    States& states = call_.results.states;
    states.floats = static_cast<int>(
        States::FloatsFor(std::max(call_.value_dim, call_.rope.given() ? call_.key_dim : 0)));
    states.batch_rows = batch_rows();
    const int64_t by_request = run_.requests.count * most_queries_;
    if (by_request < query_rows()) states.request_rows = most_queries_;
    const int64_t rows = SaturatingMul(std::min(by_request, query_rows()), q_heads());
    KVS_ASSIGN(states.data,
               queue_.Scratch<float>(SaturatingMul(rows, int64_t{states.parts} * states.floats)));
    return OkStatus();
  }

  // The passes of one kernel share a launch.
  Status LaunchPasses(const KernelChoice& kernel) {
    Grid grid{items_, q_heads() / blocks_.span, 0};
    WarpDecodeParams warps{};
    int count = 0;
    int bytes = 0;
    // The short passes start first, so that the long ones can take over their multiprocessors.
    for (size_t index = kernels_.size(); index-- > 0;) {
      if (kernels_[index] != kernel) continue;
      const KeyPass& pass = call_.passes[count] = run_.passes[index];
      warps.memories[count++] = kernels_[index].warp_memory;
      grid.z += pass.splits;
      bytes = std::max({bytes, pass.memory.bytes, kernels_[index].warp_memory.bytes});
    }
    switch (kernel.kind) {
      case KernelKind::kPrefill:
        return queue_.Launch(PrefillParams{call_}, grid, kernel.variant, bytes);
      case KernelKind::kDecode:
        return queue_.Launch(DecodeParams{call_}, grid, kernel.variant, bytes);
      case KernelKind::kWarpDecode:
        warps.call = call_;
        warps.pieces = PiecesOf(WarpShape::kRows);
        grid.x *= warps.pieces;
        return queue_.Launch(warps, grid, kernel.variant, bytes);
      case KernelKind::kHopper:
        return LaunchHopper(queue_, call_, kernel.variant, grid);
      case KernelKind::kGeneral:
        break;
    }
    return LaunchNaive(grid);
  }

  Status LaunchNaive(Grid grid) {
    const int width = std::max(call_.key_dim, call_.value_dim);
    int rows = NaiveParams::kMostRows;
    while (rows > 1 &&
           NaiveParams::kFixedBytes + NaiveParams::ArrayBytes(rows, width, call_.rope.given()) >
               SharedBytesOf(device_))
      rows /= 2;
    const NaiveParams params{call_, rows, PiecesOf(rows), width};
    grid.x *= params.pieces;
    return queue_.Launch(params, grid, call_.marked ? NaiveParams::kMarked : 0,
                         NaiveParams::ArrayBytes(rows, width, call_.rope.given()));
  }

  Status Reduce() {
    ReduceParams params{};
    params.blocks = blocks_;
    params.pieces = PiecesOf(ReduceParams::kRows);
    params.value_dim = call_.value_dim;
    params.queries = call_.queries;
    params.values = call_.sources[kSealedPages][kValueSide].codec;
    params.results = call_.results;
    params.others = run_.others;
    params.others_lse = run_.others_lse;
    params.shared = call_.shared;
    params.span_states = run_.span_states;
    params.sampled_share = run_.sampled_share;
    return queue_.Launch(params, {items_ * params.pieces, q_heads() / blocks_.span});
  }

  Queue& queue_;
  const DeviceInfo& device_;
  AttentionRun& run_;
  AttentionCall& call_;
  RowBlocks& blocks_;
  int64_t most_queries_;
  int64_t items_ = 0;
  absl::InlinedVector<KernelChoice, kSourceKinds> kernels_;  // One for each pass.
};

}  // namespace

StatusOr<Tensor> ScratchFloats(Queue& queue, const Tensor& like, int rank) {
  Tensor tensor{"", nullptr, Type::kF32, rank, {1}};
  int64_t bytes = 4;
  for (int axis = rank - 1; axis > 0; --axis) {
    tensor.shape[axis] = like.shape[axis];
    tensor.strides[axis] = bytes;
    bytes *= like.shape[axis];
  }
  KVS_ASSIGN(tensor.data, queue.Scratch<uint8_t>(bytes));
  return tensor;
}

Status LaunchRun(Queue& queue, AttentionRun run) { return RunLauncher(queue, run).Launch(); }

StatusOr<States> LaunchPieces(Queue& queue, AttentionRun run) {
  KVS_TRY(RunLauncher(queue, run).Launch());
  return run.call.results.states;
}

}  // namespace kvs::gpu
