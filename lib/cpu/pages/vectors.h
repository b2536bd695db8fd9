// Encoding, decoding and rotating the vectors of a tensor. See Backend for the contracts.
#pragma once

#include "cpu/runtime/machine.h"

namespace kvs::cpu {

// A page's worth of vectors as floats, and the kernels' scratch for them.
struct VectorBuffers {
  VectorBuffers(Arena& arena, int64_t dim)
      : stride(RoundUp(dim + CpuCodec::kExpandSlack, kMaxLanes)),
        floats(arena.Take<float>(kPageTokens * stride)),
        scratch(arena.Take<float>(2 * RotateScratchFloats(dim))),
        bytes(arena.Take<uint8_t>(4 * dim + CpuCodec::kExpandSlack)) {}

  FloatRows Rows(int64_t count) const { return {floats, stride, static_cast<int>(count)}; }

  int64_t stride;
  float* floats;
  float* scratch;
  uint8_t* bytes;  // One row in any format.
};

// Decodes up to a page of compressed rows, with their scales, into `buffers`.
void DecodeRows(const Kernels& kernels, const CpuCodec& codec, CodeRows in, int64_t count,
                const VectorBuffers& buffers);
// The inverse, which overwrites the floats in `buffers`. It writes no scale for fp8.
void EncodeRows(const Kernels& kernels, const CpuCodec& codec, EncodeRule rule, int64_t count,
                const VectorBuffers& buffers, CodeRows out);

// Records that are `stride` bytes apart.
inline CodeRows RecordRows(const Codec& codec, uint8_t* records, int64_t stride) {
  return {records, stride, codec.scale_bytes() > 0 ? records + codec.row_bytes() : nullptr, stride};
}

void EncodeVectors(Machine machine, const CpuCodec& codec, EncodeRule rule, const Tensor& vectors,
                   const Tensor& records);
void DecodeVectors(Machine machine, const CpuCodec& codec, const Tensor& records,
                   const Tensor& vectors);
void RotateVectors(Machine machine, const Codec& codec, bool inverse, const Tensor& vectors,
                   const Tensor& rotated);

}  // namespace kvs::cpu
