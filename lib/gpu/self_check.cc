#include "gpu/self_check.h"

#include <map>
#include <mutex>

#include "gpu/attention.h"
#include "gpu/entry_checks.h"
#include "gpu/index.h"
#include "gpu/linear.h"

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

}  // namespace

StatusOr<uint64_t> FailingFamilies(const Gpu& gpu) {
  struct Verdicts {
    uint64_t checked = 0;
    uint64_t failed = 0;
  };
  static std::mutex mutex;
  static auto& by_device = *new std::map<const Driver*, Verdicts>;
  const std::lock_guard lock(mutex);
  Verdicts& verdicts = by_device[&gpu.driver()];
  for (const FamilyCheck& check : kFamilyChecks) {
    // One that the caller has switched off is never launched, in case it brings the device down.
    if ((verdicts.checked & check.family) != 0 || !gpu.Enabled(check.family)) continue;
    KVS_ASSIGN(const bool agrees, check.agrees(gpu));
    const Status faults = gpu.TakeFaults(gpu.own_stream());
    if (!faults.ok() && !absl::IsInvalidArgument(faults)) return faults;
    if (!agrees || !faults.ok()) verdicts.failed |= check.family;
    verdicts.checked |= check.family;
  }
  return verdicts.failed;
}

}  // namespace kvs::gpu
