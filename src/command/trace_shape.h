// Works out what the axes of a layer's Q, K and V mean.
#pragma once

#include <optional>

#include "command/trace_names.h"

namespace kvs::command {

struct TraceShape {
  // Counts the vectors of `dim` values before this one in the file.
  int64_t VectorAt(Layout layout, int64_t sequence, int64_t token, int64_t head) const {
    if (layout == Layout::kHeadMajor) return (sequence * heads + head) * tokens + token;
    if (layout == Layout::kTokensFirst) return (token * batch + sequence) * heads + head;
    return (sequence * tokens + token) * heads + head;
  }

  int64_t batch;
  int64_t tokens;
  int64_t heads;
  int64_t dim;
};

struct TraceReading {
  Layout layout;
  Qkv<TraceShape> shapes;
};

// Throws, naming the option that would settle it, if there is not exactly one answer.
TraceReading ReadAxes(const Qkv<TensorEntry>& tensors, std::optional<Layout> layout,
                      int64_t head_dim);

}  // namespace kvs::command
