// Exact top-k. See Backend for the contract.
#pragma once

#include <span>

#include "cpu/runtime/machine.h"

namespace kvs::cpu {

// Selects from rows of up to `most_columns` scores.
class Selector {
 public:
  // A score and its index, packed so that a larger key wins: by score, then by lower index.
  using Key = uint64_t;
  static constexpr int64_t kNanosecondsAResult = 20;  // To sort and write it.
  static int64_t IndexOf(Key key) { return static_cast<uint32_t>(~key); }
  static float ScoreOf(Key key);
  static Key Shifted(Key key, int64_t offset) { return key - offset; }  // Adds to its index.

  // Moves the best k keys to the front. If there are k, the k-th best is last.
  static std::span<Key> KeepBest(std::span<Key> keys, int64_t k);

  Selector(Arena& arena, int64_t most_k, int64_t most_columns);

  // The best k scores that are at least `floor` (never NaN), ordered as by KeepBest.
  std::span<Key> Select(const Kernels& kernels, Type type, const uint8_t* scores, int64_t count,
                        int64_t k, float floor = -kInfinity) const;

  // The best k of all the scores, for Write. From a few hundred on, it beats Select at that.
  std::span<Key> Rank(const Kernels& kernels, Type type, const uint8_t* scores, int64_t count,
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
  float SampledThreshold(Type type, const uint8_t* scores, int64_t count, int64_t k) const;
  // Appends the keys of one step's scores that reach the threshold, and returns the end.
  Key* AddKeys(const Kernels& kernels, Type type, const uint8_t* scores, RowRange step,
               float threshold, Key* keys) const;

  int64_t step_;
  float* widened_;
  float* maxima_;
  int32_t* found_;
  Key* keys_;
  Key* spare_;
};

void TopK(Machine machine, const TopKArgs& args);

}  // namespace kvs::cpu
