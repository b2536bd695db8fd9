#include "cpu/cache_tiles.h"

#include <algorithm>

namespace kvs::cpu {
namespace {

void DescribePage(const uint8_t* block, const SideLayout& layout, const DeviceCodec* codec,
                  TileSide& side) {
  const auto part = [block](int64_t offset) {
    return offset == SideLayout::kAbsent ? nullptr : block + offset;
  };
  side.SetRows(block + layout.rows, layout.row_bytes);
  side.codec = &CpuCodec::Of(codec);
  side.encoding = side.codec->encoding();
  side.scales = part(layout.scales);
  side.mean = part(layout.mean);
}

void DescribeRows(const Tensor& tensor, int64_t first, int count, int64_t head, TileSide& side) {
  for (int token = 0; token < kTileTokens; ++token) {
    side.rows[token] = tensor.At(first + std::min(token, count - 1), head);
  }
  side.encoding = Format::Of(tensor.type).encoding;
  side.codec = nullptr;
  side.scales = nullptr;
  side.mean = nullptr;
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
  DescribePage(block, kind.layout.keys, kind.keys, tile.keys);
  DescribePage(block, kind.layout.values, kind.values, tile.values);
  return true;
}

bool CacheTiles::NextNewRows(Tile& tile) {
  if (new_position_ >= end_) return false;
  tile.position = new_position_;
  tile.count = static_cast<int>(std::min<int64_t>(kTileTokens, end_ - new_position_));
  const int64_t row = request_.new_rows.first + new_position_ - request_.paged_tokens;
  DescribeRows(args_.new_keys, row, tile.count, head_, tile.keys);
  DescribeRows(args_.new_values, row, tile.count, head_, tile.values);
  new_position_ += tile.count;
  return true;
}

}  // namespace kvs::cpu
