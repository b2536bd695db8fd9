#include "codec/page_layout.h"

#include <utility>

#include "codec/codec.h"

namespace kvs {

bool IsScannedByTables(const Codec& index) {
  const Format& format = index.format;
  return format.codewords <= kMostTableCodewords && format.code_bits() <= 3 * format.block_size &&
         index.blocks() <= kMostTableBlocks;
}

PageLayout::PageLayout(int64_t heads, const Codec* key_codec, const Codec* value_codec,
                       const Codec* index_codec) {
  const auto place = [this](int64_t size) {
    return std::exchange(head_bytes, head_bytes + RoundUp(size, 64));
  };
  const auto place_side = [&](const Codec& codec) {
    SideLayout side{codec.row_bytes(), place(kPageTokens * codec.row_bytes())};
    if (codec.format.compressed()) side.scales = place(kPageTokens * kScaleBytes);
    return side;
  };
  if (key_codec != nullptr) keys = place_side(*key_codec);
  if (keys.scales != SideLayout::kAbsent) keys.mean = place(int64_t{2} * key_codec->dim);
  if (index_codec != nullptr) {
    const int64_t mean =
        keys.mean != SideLayout::kAbsent ? keys.mean : place(int64_t{2} * index_codec->dim);
    index = place_side(*index_codec);
    index.mean = mean;
  }
  values = value_codec != nullptr ? place_side(*value_codec) : keys;
  bytes = heads * head_bytes;
}

PageLayout PageLayout::OfEntries(const Codec& codec) {
  PageLayout layout;
  layout.keys = layout.values = {codec.record_bytes(), 0};
  layout.bytes = layout.head_bytes = kPageTokens * codec.record_bytes();
  layout.entries = true;
  return layout;
}

}  // namespace kvs
