// The CPU as a Backend.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backend/backend.h"
#include "cpu/runtime/executor.h"

namespace kvs::cpu {

inline constexpr int kMaxThreads = 1024;

struct Options {
  int threads = 0;                             // 0 for the usable processors.
  std::optional<std::string> instruction_set;  // Unset for KVSIFT_ISA, or else the fastest.
  HostParallelFor parallel_for;
};

StatusOr<std::shared_ptr<Backend>> MakeBackend(const Options& options);

// See Executor::UseOpenMp. It does nothing to another device's backend.
void UseOpenMp(Backend& backend, ThreadCount count);

}  // namespace kvs::cpu
