// One layer's page formats, which differ only in the divisors that level outlier key channels.
// There is usually one. Another is made for keys that it does not suit, so that an odd first prompt
// cannot spoil every later one.
#pragma once

#include <span>
#include <vector>

#include "settings.h"

namespace kvs_ggml {

class PageFormats {
 public:
  static constexpr int kMost = 8;

  // Throws a Failure if the settings' formats cannot take this shape.
  PageFormats(kvs_context* context, const LayerShape& shape, LayerSettings settings);

  int64_t sealed_page_bytes() const { return sealed_page_bytes_; }
  const kvs_page_format* operator[](int index) const { return formats_[index].handle.get(); }

  // The format for pages like `keys`, [tokens, heads, key_dim] with 64 tokens or more. Bit i of
  // `in_use` is set if format i has sealed a page that still exists.
  int Choose(std::span<const Half> keys, uint32_t in_use);

 private:
  struct Format {
    std::vector<float> divisors;
    OwnedFormat handle;
  };

  kvs_context* context_;
  LayerShape shape_;
  LayerSettings settings_;
  OwnedFormat unlevelled_;
  int64_t sealed_page_bytes_ = 0;
  std::vector<Format> formats_;
};

}  // namespace kvs_ggml
