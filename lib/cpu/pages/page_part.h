// Finds the keys, the values or the index of one head of one page.
#pragma once

#include <algorithm>

#include "cpu/pages/turn.h"
#include "cpu/runtime/kernels.h"

namespace kvs::cpu {

enum class Side : uint8_t { kKeys, kValues, kIndex };

inline const DeviceCodec* CodecOf(const PageKind& kind, Side side) {
  return side == Side::kKeys ? kind.keys : side == Side::kValues ? kind.values : kind.index;
}

inline const SideLayout& LayoutOf(const PageKind& kind, Side side) {
  return side == Side::kKeys     ? kind.layout.keys
         : side == Side::kValues ? kind.layout.values
                                 : kind.layout.index;
}

struct Part {
  Part(const PageKind& kind, uint8_t* head_block, Side side)
      : codec(CpuCodec::Of(CodecOf(kind, side))), layout(LayoutOf(kind, side)), block(head_block) {}
  Part(const LayerStorage& layer, PageRef page, int64_t head, Side side)
      : Part(layer.KindOf(page), layer.HeadBlock(page, head), side) {}

  const Format& format() const { return codec.codec().format; }
  int64_t dim() const { return codec.codec().dim; }
  uint8_t* Row(int64_t token) const { return block + layout.rows + token * layout.row_bytes; }
  uint8_t* mean() const {
    return layout.mean == SideLayout::kAbsent ? nullptr : block + layout.mean;
  }

  CodeRows From(int64_t token) const {
    uint8_t* scales = format().compressed() ? block + layout.scales + token * kScaleBytes : nullptr;
    return {Row(token), layout.row_bytes, scales, kScaleBytes};
  }

  const CpuCodec& codec;
  const SideLayout& layout;
  uint8_t* block;
};

// A token that fitted in the unsealed type can be decoded or turned to a little more.
inline void ClampTo(Type unsealed, std::span<float> vector) {
  const float limit = unsealed == Type::kF16 ? kF16Max : kBf16Max;
  for (float& value : vector) value = std::clamp(value, -limit, limit);
}

// Widens one of a call's vectors, and turns it into its page's frame.
inline void LoadTurned(const Kernels& kernels, Type unsealed, const Tensor& input, int64_t row,
                       int64_t head, const Turn& turn, float* to) {
  kernels.widen(input.type, input.At(row, head), input.width(), to);
  if (!turn.given()) return;
  turn.Apply(to);
  ClampTo(unsealed, {to, to + input.width()});
}

// Widens one of a call's vectors as an unsealed page of that type would hold it, so that no byte
// depends on the chunking. `bytes` is scratch for the vector.
inline void LoadAsUnsealed(const Kernels& kernels, Type unsealed, const Tensor& input, int64_t row,
                           int64_t head, uint8_t* bytes, float* to, const Turn& turn = {{}, 0}) {
  LoadTurned(kernels, unsealed, input, row, head, turn, to);
  if (input.type == unsealed && !turn.given()) return;
  kernels.narrow(unsealed, to, input.width(), bytes);
  kernels.widen(unsealed, bytes, input.width(), to);
}

}  // namespace kvs::cpu
