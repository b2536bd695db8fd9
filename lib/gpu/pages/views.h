// Codecs and layers as kernels see them. Pointers are in device memory.
#pragma once

#include "backend/requests.h"
#include "backend/rope.h"
#include "codec/encoding.h"
#include "codec/grid.h"

namespace kvs::gpu {

struct CodecView : FormatTraits {
  constexpr bool given() const { return dim != 0; }
  constexpr int blocks() const { return dim / block_size; }

  bool scanned_by_tables = false;  // As an index, its codes lie [row_bytes, 64].
  int dim = 0;
  int row_bytes = 0;
  int scale_bytes = 0;

  // FibQuant only; see Codec and Rotation.
  int block_size = 0;
  int codewords = 0;
  int code_bits = 0;
  int span = 0;
  int groups = 0;
  const float* signs = nullptr;
  const float* hartley = nullptr;
  const float* codebook = nullptr;

  // Named formats only: codebook = levels * level_size.
  const int16_t* levels = nullptr;
  float level_size = 0;
  int widening = 0;
  const GridEntry* grid_entries = nullptr;   // If k is above 1.
  const uint8_t* nearest_scalars = nullptr;  // If it is 1.
};

// Whether attention's matrix kernels read the format.
constexpr bool UnpacksToOperands(const FormatTraits& format) {
  return format.kind == FormatKind::kElements ? format.type() != Type::kF32 : IsTunedGrid(format);
}

enum class PageSide : uint8_t { kKeys, kValues, kIndex };

struct PageKindView {
  uint8_t* base = nullptr;
  PageLayout layout;
  CodecView keys;
  CodecView values;
  CodecView index;
};

// See LayerStorage.
struct LayerView {
  constexpr const PageKindView& unsealed() const { return kinds[kUnsealed]; }
  constexpr const PageKindView& sealed() const { return kinds[kSealed]; }
  constexpr const PageKindView& KindOf(PageRef page) const { return kinds[page.kind()]; }
  constexpr uint8_t* HeadBlock(PageRef page, int64_t head) const {
    const PageKindView& kind = KindOf(page);
    return kind.base + page.id() * kind.layout.bytes + head * kind.layout.head_bytes;
  }

  int heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  bool values_in_keys = false;
  Type mean_type = Type::kF16;
  bool zero_means = false;
  PageKindView kinds[kPageKinds];
  RopeRule rope{};
};

}  // namespace kvs::gpu
