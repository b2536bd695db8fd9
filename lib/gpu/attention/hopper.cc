#include "gpu/attention/hopper.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace kvs::gpu {
namespace {

constexpr int64_t kMostCoordinates = std::numeric_limits<int32_t>::max();
constexpr int64_t kStrideLimit = int64_t{1} << 40;  // Of a tensor map.
constexpr int64_t kMostPoolBytes = int64_t{1} << 44;

int PageBoxTokens(const AttentionCall& call) {
  return static_cast<int>(std::gcd(call.page_tokens, int64_t{kPageTokens}));
}

// Whether an axis can be walked 16 bytes at a time.
bool IsChunkStride(int64_t stride, int64_t size) {
  return size == 1 || (stride >= 0 && stride % 16 == 0 && stride < kStrideLimit);
}

bool StartsOnChunk(const void* data) {
  return data != nullptr && reinterpret_cast<uintptr_t>(data) % 16 == 0;
}

// One side of a source, as a tensor map sees it. Empty if no map can describe it.
std::optional<BoxedTensor> BoxesOf(const AttentionCall& call, int source, int side) {
  const SourceSide& stored = call.sources[source][side];
  if (stored.codec.encoding != Format::Of(call.queries.type).encoding || stored.scales != nullptr ||
      stored.channel_stride != 2 || !StartsOnChunk(stored.rows)) {
    return std::nullopt;
  }
  // A cache's pages have no count, so their axis spans what addresses could.
  const int64_t stride = stored.strides[0];
  const int64_t entries = stride == 0 ? 1
                          : stored.entries > 0
                              ? stored.entries
                              : std::min(kMostPoolBytes / stride, kMostCoordinates);
  BoxedTensor tensor{
      stored.rows,
      {side == kKeySide ? call.key_dim : call.value_dim, stored.slots,
       call.queries.shape[2] / call.blocks.group, entries},
      {stored.strides[1], stored.strides[2], stride},
      {HopperShape::kSlabChannels, source == kNewRows ? kPageTokens : PageBoxTokens(call), 1, 1}};
  for (int axis = 1; axis < BoxedTensor::kRank; ++axis) {
    int64_t& step = tensor.strides[axis - 1];
    const int64_t size = tensor.shape[axis];
    if (size == 1) step = 16;
    if (size < 1 || size > kMostCoordinates || step == 0 || !IsChunkStride(step, size))
      return std::nullopt;
  }
  if (tensor.box[1] < HopperShape::kLeastBoxTokens) return std::nullopt;
  return tensor;
}

bool HasPlainScores(const AttentionCall& call) {
  return call.options.logits.scale > 0 && !call.options.logits.adjusts() &&
         !call.options.mask_tensor.values.given() && !call.options.slopes.given() &&
         !call.lists.positions.given() && call.left_out == nullptr;
}

bool LiesInChunks(const Tensor& queries) {
  for (int axis = 0; axis < 3; ++axis) {
    if (!IsChunkStride(std::abs(queries.strides[axis]), queries.shape[axis])) return false;
  }
  return queries.strides[3] == 2 && StartsOnChunk(queries.data);
}

}  // namespace

bool HopperCanServe(const AttentionCall& call, const KeyPass& pass) {
  for (int source = 0; source < kSourceKinds; ++source) {
    if (pass.Has(source) && !(BoxesOf(call, source, kKeySide) && BoxesOf(call, source, kValueSide)))
      return false;
  }
  return !call.rope.given() && !pass.keeps_first && HasPlainScores(call) &&
         LiesInChunks(call.queries);
}

Status LaunchHopper(Queue& queue, const AttentionCall& call, uint32_t variant, Grid grid) {
  HopperParams params{{}, call, PageBoxTokens(call)};
  for (int source = 0; source < kSourceKinds; ++source) {
    for (const int side : {kKeySide, kValueSide}) {
      if (!call.passes[0].Has(source)) continue;
      const BoxedTensor tensor = BoxesOf(call, source, side).value_or(BoxedTensor{});
      KVS_TRY(StatusOf(queue.gpu().driver().Encode(tensor, &params.maps[source][side]),
                       "describe the keys and values to the device"));
    }
  }
  return queue.Launch(params, grid, variant);
}

}  // namespace kvs::gpu
