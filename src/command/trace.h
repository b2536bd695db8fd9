// One layer's queries, keys and values, from a user's safetensors file.
#pragma once

#include <vector>

#include "command/trace_shape.h"

namespace kvs::command {

struct TraceTensor {
  float* Row(int64_t sequence, int64_t token) {
    return &values[(sequence * shape.tokens + token) * shape.heads * shape.dim];
  }

  std::string name;
  TraceShape shape;
  std::vector<float> values;  // [batch, tokens, heads, dim]
  float largest = 0;          // In magnitude.
};

struct Trace {
  Layout layout;
  TraceTensor queries;  // Those of the last tokens.
  TraceTensor keys;
  TraceTensor values;
};

Trace ReadTrace(const Options& options);

}  // namespace kvs::command
