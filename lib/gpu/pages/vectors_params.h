// Encoding, decoding and rotating the vectors of a tensor.
#pragma once

#include "gpu/pages/teams.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

enum class VectorAction : uint32_t { kEncode, kDecode, kRotate };  // The variant.

struct VectorParams {
  static constexpr char kName[] = "vectors";

  CodecView codec;
  Tensor from;  // [count, dim] floats, or [count, record_bytes] bytes
  Tensor to;
  EncodeRule rule{};
  bool inverse = false;
  float limit = kMaxEncodable;
  TeamPlan plan{};
  float* rooms = nullptr;  // Each block's, if they are too large for shared memory.
  FaultWord faults{};
};

}  // namespace kvs::gpu
