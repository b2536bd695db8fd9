#include "gpu/attention/attention_run.h"

#include <algorithm>
#include <limits>

#include "gpu/attention/dispatch.h"
#include "gpu/attention/hopper.h"
#include "gpu/attention/tile_routes.h"
#include "gpu/attention/warp_decode.h"

namespace kvs::gpu {
namespace {

// The kernel that takes a pass.
enum class Taker : uint8_t { kHopper, kWarps, kF16Tiles, kBf16Tiles, kGeneral };

struct PlannedPass {
  Taker taker;
  KeyPass pass;
  WarpMemory warp_memory{};
};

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
    KVS_TRY(PlaceBlocks());
    ReduceParams reduce{};
    int parts = 0;
    absl::InlinedVector<PlannedPass, kSourceKinds> planned;
    for (KeyPass& pass : run_.passes) {
      pass.first_part = parts;
      parts += pass.splits;
      planned.push_back(PlanPass(pass));
      const CodecView& values = call_.sources[pass.first_source][kValueSide].codec;
      if (planned.back().taker == Taker::kGeneral || !values.fib()) continue;
      reduce.rotated_parts = pass.splits;
      reduce.values = values;
    }
    const bool reduces = parts != 1 || reduce.rotated_parts > 0 || run_.others.given();
    if (reduces) KVS_TRY(PlaceStates(parts));
    using enum Taker;
    for (const Taker taker : {kHopper, kWarps, kF16Tiles, kBf16Tiles, kGeneral})
      KVS_TRY(LaunchPasses(planned, taker));
    return reduces ? Reduce(reduce) : OkStatus();
  }

 private:
  int64_t q_heads() const { return call_.queries.shape[2]; }
  int64_t batch_rows() const { return call_.queries.shape[0] > 1 ? call_.queries.shape[1] : 0; }
  int64_t query_rows() const { return call_.queries.shape[0] * call_.queries.shape[1]; }

  TileShape Shape(Type type) const {
    TileShape shape = TilesFor(device_, run_.shape, run_.decode, type);
    const auto plain = [&](const KeyPass& pass) {
      return OperandTypeOf(call_, pass) != type || IsPlain(call_, pass, type);
    };
    // Whether sealed pages have a pass depends on the batch.
    const bool may_differ =
        run_.shape.deterministic && call_.sources[kSealedPages][kKeySide].codec.given();
    shape.plain =
        !shape.decode && !shape.small && !may_differ && std::ranges::all_of(run_.passes, plain);
    return shape;
  }

  int PiecesOf(int rows) const {
    const int64_t most = (blocks_.by_query ? 1 : most_queries_) * blocks_.span;
    return static_cast<int>(CeilDiv(std::min<int64_t>(most, blocks_.rows), rows));
  }

  Status PlaceBlocks() {
    const int64_t count = run_.requests.count;
    blocks_.requests = run_.requests.data;
    blocks_.rows = run_.hopper ? HopperShape::kRows : Shape(Type::kF16).rows();
    const int64_t per_request = blocks_.BlocksFor(most_queries_);
    const int64_t even = SaturatingMul(count, per_request);
    const int64_t ragged =
        blocks_.BlocksFor(query_rows()) + std::min(count, query_rows() / blocks_.least_queries);
    // A list costs a launch, which is about what a few hundred idle blocks do.
    const bool lists = (even - ragged) > 256 / (q_heads() / blocks_.span) && per_request > 2;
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

  PlannedPass PlanPass(KeyPass pass) const {
    if (run_.hopper) return {Taker::kHopper, pass};
    // An f32 layer keeps its accuracy whatever the type of its new rows.
    const SourceSide* pages = call_.sources[kUnsealedPages];
    const bool exact = pages[kKeySide].codec.given() &&
                       pages[kKeySide].codec.type() == Type::kF32 &&
                       pages[kValueSide].codec.type() == Type::kF32 && pass.Has(kNewRows);
    const Type type = run_.shape.naive || exact ? Type::kF32 : OperandTypeOf(call_, pass);
    if (type == Type::kF32) return {Taker::kGeneral, pass};
    if (run_.decode && run_.by_warps) {
      if (const auto memory = PlanWarpMemory(queue_.gpu(), call_, pass))
        return {Taker::kWarps, pass, *memory};
    }
    if (!HasTiles(queue_.gpu(), Shape(type))) return {Taker::kGeneral, pass};
    pass.memory = PlanTileMemory(device_, Shape(type), call_, pass);
    if (pass.memory.bytes > SharedBytesOf(device_)) return {Taker::kGeneral, pass};
    return {type == Type::kF16 ? Taker::kF16Tiles : Taker::kBf16Tiles, pass};
  }

  Status PlaceStates(int parts) {
    States& states = call_.results.states;
    states.parts = parts;
    states.floats = static_cast<int>(States::FloatsFor(call_.value_dim));
    states.batch_rows = batch_rows();
    const int64_t by_request = run_.requests.count * most_queries_;
    if (by_request < query_rows()) states.request_rows = most_queries_;
    const int64_t rows = SaturatingMul(std::min(by_request, query_rows()), q_heads());
    KVS_ASSIGN(states.data,
               queue_.Scratch<float>(SaturatingMul(rows, int64_t{parts} * states.floats)));
    return OkStatus();
  }

  // The passes of one kernel share a launch.
  Status LaunchPasses(std::span<const PlannedPass> passes, Taker taker) {
    Grid grid{items_, q_heads() / blocks_.span, 0};
    WarpDecodeParams warps{};
    int count = 0;
    int bytes = 0;
    // The short ones start first, and leave their places to the others.
    for (size_t index = passes.size(); index-- > 0;) {
      const PlannedPass& planned = passes[index];
      if (planned.taker != taker) continue;
      warps.memories[count] = planned.warp_memory;
      call_.passes[count++] = planned.pass;
      grid.z += planned.pass.splits;
      bytes = std::max({bytes, planned.pass.memory.bytes, planned.warp_memory.bytes});
    }
    if (count == 0) return OkStatus();
    if (taker == Taker::kGeneral) return LaunchNaive(grid);
    if (run_.hopper) return LaunchHopper(queue_, call_, *run_.hopper, grid);
    if (taker == Taker::kWarps) {
      warps.call = call_;
      warps.pieces = PiecesOf(WarpShape::kRows);
      grid.x *= warps.pieces;
      return queue_.Launch(warps, grid, call_.key_dim, bytes);
    }
    const uint32_t variant = Shape(taker == Taker::kF16Tiles ? Type::kF16 : Type::kBf16).variant();
    return run_.decode ? queue_.Launch(DecodeParams{call_}, grid, variant, bytes)
                       : queue_.Launch(PrefillParams{call_}, grid, variant, bytes);
  }

  Status LaunchNaive(Grid grid) {
    const int width = std::max(call_.key_dim, call_.value_dim);
    int rows = NaiveParams::kMostRows;
    while (rows > 1 &&
           NaiveParams::kFixedBytes + NaiveParams::ArrayBytes(rows, width) > SharedBytesOf(device_))
      rows /= 2;
    const NaiveParams params{call_, rows, PiecesOf(rows), width};
    grid.x *= params.pieces;
    return queue_.Launch(params, grid, 0, NaiveParams::ArrayBytes(rows, width));
  }

  Status Reduce(ReduceParams& params) {
    params.blocks = blocks_;
    params.pieces = PiecesOf(ReduceParams::kRows);
    params.value_dim = call_.value_dim;
    params.results = call_.results;
    params.others = run_.others;
    params.others_lse = run_.others_lse;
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
};

}  // namespace

Status LaunchRun(Queue& queue, AttentionRun run) { return RunLauncher(queue, run).Launch(); }

bool HasTiles(const Gpu& gpu, const TileShape& shape) {
  return shape.decode
             ? gpu.Enabled(kDecodeKernels) && gpu.CanLaunch<DecodeParams>(shape.variant())
             : gpu.Enabled(kPrefillKernels) && gpu.CanLaunch<PrefillParams>(shape.variant());
}

}  // namespace kvs::gpu
