// Tells a trace's real tokens from padding and from a cache's unused slots.
#pragma once

#include <string>
#include <vector>

#include "command/trace_file.h"
#include "command/trace_shape.h"

namespace kvs::command {

// Indices along one sequence's token axes. The queries are those of the last keys.
struct RealTokens {
  std::vector<int64_t> queries;
  std::vector<int64_t> keys;
};

// What a layer's masks and lengths say.
class PaddingHints {
 public:
  // Throws, naming the option that would settle it, if they can be read in two ways.
  PaddingHints(const TraceFile& file, const LayerTensors& layer, const Qkv<TraceShape>& shapes,
               Padding padding);

  // The arguments mark the sequence's tokens that hold only zeros: in Q, and in both K and V.
  RealTokens Find(int64_t sequence, const std::vector<bool>& blank_queries,
                  std::vector<bool> blank_keys) const;

 private:
  // [batch][width]. It is narrower than the keys if they end in unused slots.
  using Hidden = std::vector<std::vector<bool>>;
  struct Mask {
    std::string described;
    Hidden hidden;
  };

  void AddMask(const TensorEntry& tensor, const std::vector<float>& values, bool hides_with_zero);
  void AddLengths(const TensorEntry& tensor, const std::vector<float>& values);

  int64_t queries_;
  TraceShape keys_;
  Padding padding_;
  std::vector<int64_t> lengths_;
  std::vector<Mask> masks_;
};

}  // namespace kvs::command
