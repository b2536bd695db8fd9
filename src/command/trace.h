// A user's queries, keys and values, layer by layer.
#pragma once

#include <vector>

#include "command/trace_file.h"
#include "command/trace_padding.h"
#include "command/trace_shape.h"

namespace kvs::command {

struct TraceRows {
  float* Row(int64_t token) { return &values[token * heads * dim]; }

  int64_t tokens = 0;
  int64_t heads = 0;
  int64_t dim = 0;
  std::vector<float> values;  // [tokens, heads, dim]
  float largest = 0;          // In magnitude.
};

// Without its padding.
struct TraceSequence {
  TraceRows queries;  // Those of the last tokens: at least one, and at most the options' steps.
  TraceRows keys;
  TraceRows values;
};

struct TraceLayer {
  LayerTensors tensors;
  TraceReading axes;
  PaddingHints padding;
};

class Trace {
 public:
  // Settles how every layer is to be read, or throws.
  Trace(const ByteSource& source, const Options& options);

  const std::vector<TraceLayer>& layers() const { return layers_; }
  const std::string& note() const { return note_; }

  // At least one. A sequence with no real query is left out.
  std::vector<TraceSequence> Read(const TraceLayer& layer) const;

 private:
  const Options& options_;
  TraceFile file_;
  std::vector<TraceLayer> layers_;
  std::string note_;
};

}  // namespace kvs::command
