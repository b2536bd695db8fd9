// RMS norm, RoPE, Hadamard and snapping of one vector of floats.
#pragma once

#include "backend/deepseek_args.h"
#include "cpu/runtime/kernels.h"

namespace kvs::cpu {

// Does nothing without frequencies.
class Rope {
 public:
  Rope(Arena& arena, const Tensor& frequencies)
      : frequencies_(frequencies), angles_(arena.Take<float>(2 * frequencies.elements())) {}

  void MoveTo(double position) const;
  void Apply(std::span<float> values) const;

 private:
  const Tensor& frequencies_;
  float* angles_;  // [pairs, 2]: cosines and sines.
};

class VectorTransformer {
 public:
  VectorTransformer(Arena& arena, const Transform& transform, int64_t dim)
      : transform_(transform),
        rope_(arena, transform.frequencies),
        dim_(dim),
        weights_(arena.Take<float>(dim)),
        record_(arena.Take<uint8_t>(transform.snap ? transform.snap->codec().record_bytes() : 0)) {}

  void MoveTo(int64_t position) const { rope_.MoveTo(static_cast<double>(position)); }
  void Apply(const Kernels& kernels, float* values) const;

 private:
  void Normalise(const Kernels& kernels, std::span<float> values) const;

  const Transform& transform_;
  Rope rope_;
  int64_t dim_;
  float* weights_;
  uint8_t* record_;
};

}  // namespace kvs::cpu
