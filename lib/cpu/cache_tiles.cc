#include "cpu/cache_tiles.h"

#include <algorithm>

namespace kvs::cpu {
namespace {

TileSide PageSide(const uint8_t* block, const SideLayout& layout, const DeviceCodec* device_codec) {
  const auto part = [block](int64_t offset) {
    return offset == SideLayout::kAbsent ? nullptr : block + offset;
  };
  const CpuCodec& codec = CpuCodec::Of(device_codec);
  return {block + layout.rows, layout.row_bytes, codec.encoding(), &codec,
          part(layout.scales), part(layout.mean)};
}

TileSide TensorSide(const Tensor& tensor, int64_t row, int64_t head) {
  return {tensor.At(row, head),
          tensor.strides[0],
          Format::Of(tensor.type).encoding,
          nullptr,
          nullptr,
          nullptr};
}

}  // namespace

CacheTiles::CacheTiles(const AttentionArgs& args, const AttentionRequest& request, int64_t head,
                       int64_t begin, int64_t end)
    : args_(args),
      request_(request),
      head_(head),
      first_page_(begin / kPageTokens),
      end_page_(begin < std::min(end, request.paged_tokens)
                    ? CeilDiv(std::min(end, request.paged_tokens), kPageTokens)
                    : 0),
      page_(first_page_),
      new_position_(std::max(begin, request.paged_tokens)),
      end_(end) {}

bool CacheTiles::Next(Tile& tile) {
  tile.mean_type = args_.layer->mean_type;
  if (NextPage(tile)) return true;
  if (want_sealed_) {
    want_sealed_ = false;
    page_ = first_page_;
  }
  return NextPage(tile) || NextNewRows(tile);
}

bool CacheTiles::NextPage(Tile& tile) {
  while (page_ < end_page_ && request_.table[page_].sealed() != want_sealed_) ++page_;
  if (page_ >= end_page_) return false;
  const PageRef page = request_.table[page_];
  const PageKind& kind = args_.layer->KindOf(page);
  const uint8_t* block = args_.layer->HeadBlock(page, head_);
  tile.position = page_++ * kPageTokens;
  tile.count =
      static_cast<int>(std::min<int64_t>(kPageTokens, request_.paged_tokens - tile.position));
  tile.keys = PageSide(block, kind.layout.keys, kind.keys);
  tile.values = PageSide(block, kind.layout.values, kind.values);
  return true;
}

bool CacheTiles::NextNewRows(Tile& tile) {
  if (new_position_ >= end_) return false;
  tile.position = new_position_;
  tile.count = static_cast<int>(std::min<int64_t>(kTileTokens, end_ - new_position_));
  const int64_t row = request_.new_rows.first + new_position_ - request_.paged_tokens;
  tile.keys = TensorSide(args_.new_keys, row, head_);
  tile.values = TensorSide(args_.new_values, row, head_);
  new_position_ += tile.count;
  return true;
}

}  // namespace kvs::cpu
