#include "cpu/attention/sources/tensor_tiles.h"

#include <algorithm>
#include <cstring>

#include "core/tensor_axes.h"
#include "cpu/attention/buffers.h"

namespace kvs::cpu {
namespace {

// Transposes 16 bytes' worth of channels at a time, in loops that compilers turn into shuffles. It
// writes whole lines, since a column of the result falls in few sets of the cache.
template <class Element>
void TransposeChannels(const uint8_t* from, int64_t step, int64_t channels, uint8_t* to,
                       int64_t row_bytes) {
  constexpr int64_t kBlockBytes = 16;
  constexpr int64_t kBlock = kBlockBytes / sizeof(Element);
  constexpr int64_t kBlocks = kCacheLine / kBlockBytes;
  Element blocks[kBlocks][kTileTokens][kBlock];
  for (int64_t first = 0; first < channels; first += kBlocks * kBlock, to += kCacheLine) {
    const int64_t count = std::min(kBlocks, (channels - first) / kBlock);
    for (int64_t block = 0; block < count; ++block, from += kBlock * step) {
      Element runs[kBlock][kTileTokens];
      for (int64_t i = 0; i < kBlock; ++i) {
        Prefetch(reinterpret_cast<uintptr_t>(from) + (i + 12) * step, sizeof(runs[i]) + 1);
        std::memcpy(runs[i], from + i * step, sizeof(runs[i]));
      }
      for (int64_t token = 0; token < kTileTokens; ++token) {
        for (int64_t i = 0; i < kBlock; ++i) blocks[block][token][i] = runs[i][token];
      }
    }
    for (int64_t token = 0; token < kTileTokens; ++token) {
      for (int64_t block = 0; block < count; ++block)
        std::memcpy(to + token * row_bytes + block * kBlockBytes, blocks[block][token],
                    kBlockBytes);
    }
  }
}

// Copies rows whose channels are `step` bytes apart, and reads them in the order of their memory.
template <class Element>
void GatherChannels(const TileSide& side, int64_t count, int64_t dim, int64_t step, uint8_t* to) {
  constexpr int64_t kSize = sizeof(Element);
  int64_t done = 0;
  if (side.listed == nullptr && side.stride == kSize && count == kTileTokens) {
    done = RoundDown(dim, 16 / kSize);
    TransposeChannels<Element>(side.rows, step, done, to, dim * kSize);
  }
  const int64_t together = std::abs(step) <= std::abs(side.stride) ? dim : 8;
  for (int64_t first = done; first < dim; first += together) {
    for (int64_t token = 0; token < count; ++token) {
      const uint8_t* from = side.Row(token);
      for (int64_t i = first; i < std::min(first + together, dim); ++i)
        StoreUnaligned(LoadUnaligned<Element>(from + i * step), to + (token * dim + i) * kSize);
    }
  }
}

}  // namespace

bool ShouldSweepHeads(const AttentionArgs& args, const AttentionRequest& request) {
  const LayerStorage& layer = *args.layer;
  const bool paged = request.paged_tokens > 0;
  if (layer.heads == 1 || request.queries.count * args.group() > kMostDirectRows || args.naive ||
      args.positions.given() || args.mask.keep_first > 0 ||
      (layer.key_dim | layer.value_dim) % kMaxLanes != 0 ||
      (paged && (!args.pool.given() || layer.sealed().keys != nullptr))) {
    return false;
  }
  const auto in_place = [](const TokenTensors& tensors) {
    return !tensors.given() ||
           (HasAdjacentElements(tensors.keys.rows) && HasAdjacentElements(tensors.values.rows));
  };
  const Tensor& keys = (paged ? args.pool : args.new_rows).keys.rows;
  const bool token_major = std::abs(keys.strides[2]) < std::abs(keys.strides[1]);
  return in_place(args.pool) && in_place(args.new_rows) &&
         (token_major || (paged && args.page_tokens() < kTileTokens));
}

TensorTiles::TensorTiles(const AttentionArgs& args, const AttentionRequest& request, RowRange heads,
                         PrefetchQueue* queue, const GatherBuffers& buffers)
    : args_(args), request_(request), heads_(heads), queue_(queue), buffers_(buffers) {}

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
  Describe(begin < request_.paged_tokens ? args_.pool : args_.new_rows, begin, tile);
}

void TensorTiles::FillListed(std::span<const uint32_t> positions, Tile& tile) {
  run_count_ = next_count_ = 0;
  for (const int64_t position : positions) Locate(position, position + 1);
  count_ = own_runs_ = run_count_;
  Describe(args_.pool, 0, tile);
}

inline void TensorTiles::Describe(const TokenTensors& tensors, int64_t position, Tile& tile) {
  tile = {.position = position,
          .count = static_cast<int>(count_),
          .keys = Read(tensors.keys, args_.layer->key_dim, keys_, buffers_.keys),
          .values = Read(tensors.values, args_.layer->value_dim, values_, buffers_.values),
          .means = {},
          .heads = heads_.count};
}

void TensorTiles::ReadScales(const Tensor& scales, Side& side) const {
  std::fill_n(side.scales.data(), heads_.count * kTileTokens, scales.given() ? 0 : 1);
  for (int64_t head = 0; scales.given() && head < heads_.count; ++head) {
    float* next = side.scales.data() + head * kTileTokens;
    for (const Run& run : std::span(runs_).first(own_runs_)) {
      const uint8_t* first = scales.At(run.page, run.slot, heads_.first + head);
      for (int64_t i = 0; i < run.count; ++i)
        *next++ = LoadUnaligned<float>(first + i * scales.strides[1]);
    }
  }
}

TileSide TensorTiles::Read(const TokenTensor& tensor, int64_t dim, Side& side, uint8_t* gathered) {
  const Tensor& rows = tensor.rows;
  const int64_t size = SizeOf(rows.type);
  const int64_t stride = rows.strides[1];
  const auto first_row = [&](const Run& run) { return rows.At(run.page, run.slot, heads_.first); };
  TileSide tile{.rows = first_row(runs_[0]),
                .stride = stride,
                .encoding = Format::Of(rows.type).encoding,
                .head_step = rows.strides[2]};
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
  if (queue_ != nullptr) {
    for (int64_t token = 0; token < next_count_; ++token)
      queue_->Add(tile.RowAhead(token), dim * size);
    tile.ahead = 0;
    tile.queue = queue_;
  }
  return tile;
}

}  // namespace kvs::cpu
