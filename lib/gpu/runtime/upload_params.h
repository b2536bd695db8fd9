// Host data that travels in a launch's arguments. Unlike a copy, that never waits, needs no pinned
// memory, and is recorded by value in a graph.
#pragma once

#include <cstdint>

namespace kvs::gpu {

struct UploadParams {
  static constexpr char kName[] = "upload";
  static constexpr int kMostWords = 1016;

  uint32_t* to;
  int count;
  uint32_t words[kMostWords];
};

// Runtime::Scatter. Along y, a copy; along x, blocks stride over its words.
struct ScatterParams {
  static constexpr char kName[] = "scatter";
  static constexpr int kThreads = 256;
  static constexpr int kMostCopies = 8;

  struct Copy {
    const uint32_t* from;
    uint32_t* to;
    int64_t words;  // In all.
    int64_t row_words;
    int64_t to_stride;
  };

  Copy copies[kMostCopies];
};

}  // namespace kvs::gpu
