// Windows puts processors in groups of up to 64. Here, a processor's id is 64 * group + its number.
#include "core/os/processors.h"

#include <windows.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "core/arithmetic.h"

namespace kvs::os {
namespace {

constexpr size_t kGroupSize = 64;

GROUP_AFFINITY OwnGroup() {
  GROUP_AFFINITY own{};
  GetThreadGroupAffinity(GetCurrentThread(), &own);
  return own;
}

// A job's cap on processor time, rounded up to whole processors. Containers set one.
int64_t JobProcessors() {
  struct {
    DWORD flags;
    WORD rates[2];  // A hard cap is the first, and a range is both. MinGW's struct lacks the range.
  } job{};
  constexpr DWORD kEnabled = 0x1, kHardCap = 0x4, kRange = 0x10;
  constexpr int64_t kWholeMachine = 10'000;
  if (!QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &job, sizeof(job),
                                 nullptr) ||
      (job.flags & kEnabled) == 0 || (job.flags & (kHardCap | kRange)) == 0) {
    return kInt64Max;
  }
  const int64_t rate = job.rates[(job.flags & kRange) != 0 ? 1 : 0];
  return CeilDiv(rate * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), kWholeMachine);
}

}  // namespace

ProcessorSet ProcessAffinity() {
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  // A process that is restricted lies in one group.
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) && allowed != present)
    return ProcessorSet(allowed) << (kGroupSize * OwnGroup().Group);
  ProcessorSet processors;
  for (WORD group = 0; group < GetActiveProcessorGroupCount(); ++group) {
    const ProcessorSet members(~uint64_t{0} >> (kGroupSize - GetActiveProcessorCount(group)));
    processors |= members << (kGroupSize * group);
  }
  return processors;
}

int UsableProcessors() {
  const auto count = static_cast<int64_t>(ProcessAffinity().count());
  return static_cast<int>(std::max<int64_t>(std::min(count, JobProcessors()), 1));
}

// A new thread has the process's affinity, but before Windows 11 only within one group. If that is
// too small, threads are dealt to the groups in turn.
void WidenAffinity(const ProcessorSet& more, int threads) noexcept {
  const auto own = static_cast<size_t>(std::popcount(OwnGroup().Mask));
  if (own >= std::min<size_t>(threads, more.count())) return;
  static std::atomic<size_t> turn{0};
  GROUP_AFFINITY next{};
  next.Group = static_cast<WORD>(++turn % GetActiveProcessorGroupCount());
  next.Mask = (more >> (kGroupSize * next.Group) & ProcessorSet(~uint64_t{0})).to_ullong();
  SetThreadGroupAffinity(GetCurrentThread(), &next, nullptr);
}

}  // namespace kvs::os
