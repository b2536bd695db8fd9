// Works out which of a trace's tensors are Q, K and V, and what their axes mean.
#pragma once

#include <array>
#include <vector>

#include "command/options.h"
#include "file/safetensors.h"

namespace kvs::command {

template <class T>
using Qkv = std::array<T, 3>;

struct TraceShape {
  int64_t batch;
  int64_t tokens;
  int64_t heads;
  int64_t dim;
};

struct TraceReading {
  Layout layout;
  Qkv<TraceShape> shapes;
};

// Each throws, naming the option that would settle it, if there is not exactly one answer.
Qkv<TensorEntry> FindQkv(const std::vector<TensorEntry>& tensors, const Options& options);
TraceReading ReadAxes(const Qkv<TensorEntry>& tensors, const Options& options);

}  // namespace kvs::command
