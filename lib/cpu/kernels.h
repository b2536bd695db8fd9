// The vectorised functions of one instruction set. simd/ is compiled once for each.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/cpu_codec.h"
#include "cpu/tile.h"

namespace kvs::cpu {

// Kernels may overwrite the padding up to a width of a multiple of 4 and a count of a multiple
// of 16.
struct FloatRows {
  float* data;
  int64_t stride;
  int count;

  float* Row(int64_t row) const { return data + row * stride; }
};

// Where encoded rows and their bf16 scales go. Strides are in bytes.
struct CodeRows {
  uint8_t* codes;
  int64_t code_stride;
  uint8_t* scales;
  int64_t scale_stride;
};

// Floats of scratch that `rotate` needs; `encode` needs twice as many.
constexpr int64_t RotateScratchFloats(int64_t dim) { return 2 * RoundUp(dim, 4) * kMaxLanes; }

struct Kernels {
  // `type` is a float type or fp8. Narrowing to f16 or fp8 saturates.
  void (*widen)(Type type, const uint8_t* from, int64_t count, float* to);
  void (*narrow)(Type type, const float* from, int64_t count, uint8_t* to);
  // Whether no magnitude is above `limit`, or NaN.
  bool (*within)(Type type, const uint8_t* values, int64_t count, float limit);

  void (*rotate)(const Rotation& rotation, bool inverse, FloatRows rows, float* scratch);
  // FibQuant.
  void (*encode)(const CpuCodec& codec, EncodeRule rule, FloatRows rows, CodeRows out,
                 float* scratch);

  void (*attend)(const QueryBlock& block, TileSource& source, const AttendBuffers& buffers,
                 const PartialState& state);
};

struct InstructionSet {
  const char* name;
  const Kernels* kernels;
};

// Those that this processor can run, fastest first.
std::span<const InstructionSet> InstructionSets();

}  // namespace kvs::cpu
