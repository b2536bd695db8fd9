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

}  // namespace kvs::gpu
