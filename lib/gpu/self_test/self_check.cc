#include "gpu/self_test/self_check.h"

#include <map>
#include <mutex>

namespace kvs::gpu {
namespace {

struct FamilyCheck {
  KernelFamily family;
  StatusOr<bool> (*agrees)(const Gpu& gpu);
};

const std::initializer_list<FamilyCheck> kFamilyChecks = {
    {kPrefillKernels, PrefillAgrees}, {kDecodeKernels, DecodeAgrees}, {kScanKernels, ScanAgrees},
    {kIndexerKernels, IndexerAgrees}, {kLatentKernels, LatentAgrees}, {kGemvKernels, GemvAgrees},
};

struct Verdicts {
  uint64_t checked = 0;
  uint64_t failed = 0;
};

std::mutex verdicts_mutex;

Verdicts& VerdictsOn(const Gpu& gpu) {
  static auto& by_device = *new std::map<const Driver*, Verdicts>;
  return by_device[&gpu.driver()];
}

Status Judge(const Gpu& gpu, const FamilyCheck& check, Verdicts& verdicts) {
  KVS_ASSIGN(const bool agrees, check.agrees(gpu));
  Status faults = gpu.TakeFaults(gpu.own_stream());
  if (!faults.ok() && !absl::IsInvalidArgument(faults)) return faults;
  if (!agrees || !faults.ok()) verdicts.failed |= check.family;
  verdicts.checked |= check.family;
  return OkStatus();
}

}  // namespace

StatusOr<uint64_t> FailingFamilies(const Gpu& gpu) {
  const std::lock_guard lock(verdicts_mutex);
  Verdicts& verdicts = VerdictsOn(gpu);
  for (const FamilyCheck& check : kFamilyChecks) {
    // One that the caller has switched off is never launched, in case it brings the device down.
    if ((verdicts.checked & check.family) == 0 && gpu.Enabled(check.family))
      KVS_TRY(Judge(gpu, check, verdicts));
  }
  return verdicts.failed;
}

StatusOr<bool> HopperPassesCheck(const Gpu& gpu) {
  const std::lock_guard lock(verdicts_mutex);
  Verdicts& verdicts = VerdictsOn(gpu);
  if ((verdicts.checked & kHopperKernels) == 0) {
    // With a stream and a status of its own, it leaves the caller's alone.
    KVS_ASSIGN(const std::unique_ptr<Gpu> apart, Gpu::Open(gpu.driver(), gpu.info().type));
    KVS_TRY(Judge(*apart, {kHopperKernels, HopperAgrees}, verdicts));
  }
  return (verdicts.failed & kHopperKernels) == 0;
}

uint64_t FailedSoFar(const Gpu& gpu) {
  const std::lock_guard lock(verdicts_mutex);
  return VerdictsOn(gpu).failed;
}

}  // namespace kvs::gpu
