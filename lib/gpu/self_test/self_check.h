// Runs a small known case through each family of fast kernels, once for each device in a process.
#pragma once

#include "gpu/runtime/gpu.h"

namespace kvs::gpu {

// The relative L2 distance of what a kernel found from what was expected.
class Deviation {
 public:
  void Add(double found, double expected) {
    error_ += (found - expected) * (found - expected);
    size_ += expected * expected;
  }
  // False if any was NaN.
  bool IsUnder(double limit) const { return error_ < limit * limit * size_; }

 private:
  double error_ = 0;
  double size_ = 0;
};

// Whether a family's kernels give the known case's result.
StatusOr<bool> PrefillAgrees(const Gpu& gpu);
StatusOr<bool> DecodeAgrees(const Gpu& gpu);
StatusOr<bool> HopperAgrees(const Gpu& gpu);
StatusOr<bool> ScanAgrees(const Gpu& gpu);
StatusOr<bool> IndexerAgrees(const Gpu& gpu);
StatusOr<bool> LatentAgrees(const Gpu& gpu);
StatusOr<bool> GemvAgrees(const Gpu& gpu);

// The KernelFamily bits of those that disagreed.
StatusOr<uint64_t> FailingFamilies(const Gpu& gpu);

// FlashAttention-3 runs only on request, and so is checked only when it is first wanted.
StatusOr<bool> HopperPassesCheck(const Gpu& gpu);
// Those of either kind that have disagreed so far.
uint64_t FailedSoFar(const Gpu& gpu);

}  // namespace kvs::gpu
