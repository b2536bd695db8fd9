#include "cpu/tensor_tiles.h"

#include <algorithm>

#include "core/tensor_axes.h"

namespace kvs::cpu {
namespace {

// A head's rows may lie far apart. With this many query rows, a tile's products last long enough to
// hide their fetching.
constexpr int64_t kRowsToQueue = 64;

template <class Element>
void GatherChannels(const TileSide& side, int64_t count, int64_t dim, int64_t step, uint8_t* to) {
  for (int64_t token = 0; token < count; ++token) {
    const uint8_t* from = side.Row(token);
    for (int64_t i = 0; i < dim; ++i, to += sizeof(Element))
      StoreUnaligned(LoadUnaligned<Element>(from + i * step), to);
  }
}

}  // namespace

TensorTiles::TensorTiles(const AttentionArgs& args, const AttentionRequest& request, int64_t head,
                         int64_t rows, const GatherBuffers& buffers)
    : args_(args),
      request_(request),
      head_(head),
      queues_(rows >= kRowsToQueue),
      buffers_(buffers) {}

void TensorTiles::Locate(int64_t begin, int64_t end) {
  if (begin >= end) return;
  if (begin >= request_.paged_tokens) {
    runs_[run_count_++] = {request_.index, request_.new_rows.first + begin - request_.paged_tokens,
                           end - begin};
    return;
  }
  const int64_t slots = args_.page_tokens();
  for (int64_t page = begin / slots, slot = begin % slots; begin < end; ++page, slot = 0) {
    const int64_t count = std::min(slots - slot, end - begin);
    runs_[run_count_++] = {request_.table[page].id(), slot, count};
    begin += count;
  }
}

void TensorTiles::Fill(int64_t begin, int64_t end, int64_t next_end, Tile& tile) {
  run_count_ = 0;
  Locate(begin, end);
  own_runs_ = run_count_;
  Locate(end, next_end);
  count_ = end - begin;
  next_count_ = std::max<int64_t>(next_end - end, 0);
  queue_.Clear();
  const TokenTensors& tensors = begin < request_.paged_tokens ? args_.pool : args_.new_rows;
  tile = {.position = begin,
          .count = static_cast<int>(count_),
          .keys = Read(tensors.keys, args_.layer->key_dim, keys_, buffers_.keys),
          .values = Read(tensors.values, args_.layer->value_dim, values_, buffers_.values),
          .means = {}};
}

void TensorTiles::ReadScales(const Tensor& scales, Side& side) const {
  side.scales.fill(scales.given() ? 0 : 1);
  if (!scales.given()) return;
  float* next = side.scales.data();
  for (const Run& run : std::span(runs_).first(own_runs_)) {
    const uint8_t* first = scales.At(run.page, run.slot, head_);
    for (int64_t i = 0; i < run.count; ++i)
      *next++ = LoadUnaligned<float>(first + i * scales.strides[1]);
  }
}

TileSide TensorTiles::Read(const TokenTensor& tensor, int64_t dim, Side& side, uint8_t* gathered) {
  const Tensor& rows = tensor.rows;
  const int64_t size = SizeOf(rows.type);
  const int64_t stride = rows.strides[1];
  const auto first_row = [&](const Run& run) { return rows.At(run.page, run.slot, head_); };
  TileSide tile{
      .rows = first_row(runs_[0]), .stride = stride, .encoding = Format::Of(rows.type).encoding};
  if (tensor.scales.given() || rows.type == Type::kFp8) {
    ReadScales(tensor.scales, side);
    tile.float_scales = side.scales.data();
  }

  if (own_runs_ == 1 && run_count_ <= 2) {
    tile.ahead = first_row(runs_[run_count_ - 1]) - tile.rows;
  } else {
    side.listed.fill(tile.rows);
    const uint8_t** next = side.listed.data();
    for (int64_t at = 0; at < run_count_; ++at) {
      if (at == own_runs_) next = side.listed.data() + kTileTokens;
      const uint8_t* row = first_row(runs_[at]);
      for (int64_t i = 0; i < runs_[at].count; ++i) next[i] = row + i * stride;
      next += runs_[at].count;
    }
    tile.listed = side.listed.data();
    tile.ahead = kTileTokens;
  }

  if (!HasAdjacentElements(rows)) {
    (size == 4   ? GatherChannels<uint32_t>
     : size == 2 ? GatherChannels<uint16_t>
                 : GatherChannels<uint8_t>)(tile, count_, dim, rows.strides[3], gathered);
    return {.rows = gathered,
            .stride = dim * size,
            .encoding = tile.encoding,
            .float_scales = tile.float_scales};
  }
  if (queues_) {
    for (int64_t token = 0; token < next_count_; ++token)
      queue_.Add(tile.RowAhead(token), dim * size);
    tile.ahead = 0;
    tile.queue = &queue_;
  }
  return tile;
}

}  // namespace kvs::cpu
