// A layer's RoPE, which is learnt from its first K-shift.
#pragma once

#include <optional>
#include <vector>

#include "slots.h"
#include "team.h"

namespace kvs_ggml {

struct Rope {
  // Nothing unless the node turns each cell of `keys`, in place, by one kind of pair.
  static std::optional<Rope> Of(const ggml_tensor& shift, const ggml_tensor& keys,
                                const LayerShape& shape, Team& team);

  bool operator==(const Rope&) const = default;
  // It points into this.
  kvs_rope Describe() const;

  std::vector<double> frequencies;  // Radians a position.
  int64_t start = 0;
  bool interleaved = false;
};

// Turns cells of keys. It keeps the last distance's sines, which the next cell usually needs.
class KeyTurner {
 public:
  KeyTurner(const Rope& rope, const LayerShape& shape) : rope_(rope), shape_(shape) {}

  // `row` is [heads, key_dim].
  void Turn(Half* row, int64_t distance);

 private:
  const Rope& rope_;
  const LayerShape& shape_;
  int64_t distance_ = 0;
  std::vector<float> cosines_;
  std::vector<float> sines_;
  std::vector<float> channels_;
};

}  // namespace kvs_ggml
