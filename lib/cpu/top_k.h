// Exact top-k. See Backend for the contract.
#pragma once

#include <span>

#include "cpu/machine.h"

namespace kvs::cpu {

// Selects from rows of up to `most_columns` scores.
class Selector {
 public:
  // A score and its index, which order as top-k wants: a larger one is chosen first.
  using Key = uint64_t;
  static int64_t IndexOf(Key key) { return static_cast<uint32_t>(~key); }

  Selector(Arena& arena, int64_t most_k, int64_t most_columns);

  // The best k in no order; fewer if there are not that many that are not NaN.
  std::span<Key> Select(const Kernels& kernels, Type type, const uint8_t* scores, int64_t count,
                        int64_t k) const;

  // Writes the chosen in order, plus `index_offset`, to one vector of each tensor; `values` may be
  // null.
  static void Write(std::span<Key> chosen, int64_t index_offset, Type index_type, uint8_t* indices,
                    uint8_t* values, int64_t width);

 private:
  const float* Floats(const Kernels& kernels, Type type, const uint8_t* scores, int64_t first,
                      int64_t count) const;
  float FirstThreshold(const Kernels& kernels, Type type, const uint8_t* scores, int64_t count,
                       int64_t k) const;

  int64_t step_;
  float* widened_;
  float* maxima_;
  int32_t* found_;
  Key* keys_;
};

void TopK(Machine machine, const TopKArgs& args);

}  // namespace kvs::cpu
