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

// A format and what attention multiplies it in, such as "fib4:int8".
std::string KernelName(const Format& format);

StatusOr<std::shared_ptr<Backend>> MakeBackend(const Options& options);

}  // namespace kvs::cpu
