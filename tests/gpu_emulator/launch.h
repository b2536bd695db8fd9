// Runs a kernel over its grid, block after block in an order that the seed picks.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "gpu/runtime/driver.h"
#include "gpu_emulator/machine.h"
#include "gpu_emulator/memory.h"
#include "gpu_emulator/random.h"
#include "gpu_emulator/settings.h"

namespace kvs::emulator {

struct KernelLaunch {
  const gpu::Kernel* kernel;
  const void* params;
  gpu::Grid grid;
  int64_t shared_bytes;
  const Settings* settings;
  const Memory* memory;
  Random* random;
};

// Each gives the rule that the launch breaks, or nothing.
std::string CheckLimits(const KernelLaunch& launch);
std::string RunKernel(const KernelLaunch& launch);

// The rest is for instructions.

// Shared memory starts at no rounder an address than kernels are promised.
inline constexpr uint32_t kSharedWindowStart = 1024 + 128;

extern KernelLaunch running;
extern Sabotage::Kind running_sabotage;

bool IsSabotagedSite(Site site);
inline bool IsSkipped(Sabotage::Kind kind, Site site) {
  return running_sabotage == kind && IsSabotagedSite(site);
}

inline bool SameSite(Site a, Site b) {
  return a.line == b.line && (a.file == b.file || std::strcmp(a.file, b.file) == 0);
}

// Fails unless the bytes are in the block's shared memory, and aligned.
void CheckShared(const char* instruction, const void* shared, int64_t bytes, int alignment);

// Settles what the running thread leaves behind when it returns.
void FinishThread();

}  // namespace kvs::emulator
