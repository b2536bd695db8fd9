#include "gpu_emulator/launch.h"

#include <algorithm>
#include <cinttypes>
#include <fstream>
#include <numeric>
#include <vector>

#include "gpu_emulator/block.h"
#include "gpu_emulator/chunk_copies.h"
#include "gpu_emulator/named_barriers.h"
#include "gpu_emulator/pages.h"
#include "gpu_emulator/phases.h"
#include "gpu_emulator/warpgroups.h"

namespace kvs::emulator {

KernelLaunch running;
Sabotage::Kind running_sabotage = Sabotage::kNone;

namespace {

constexpr int64_t kSharedAlignment = 128;
constexpr int64_t kSharedMargin = 512;

std::vector<Site> sites_met;

// Shared memory ends here, less its padding. A long run of faulting addresses follows.
uint8_t* EndOfSharedPages() {
  constexpr int64_t kOpenBytes = 256 << 10;
  static uint8_t* const end = [] {
    uint8_t* open = ReservePages(9 * kOpenBytes) + 4 * kOpenBytes;
    OpenPages(open, kOpenBytes);
    return open + kOpenBytes;
  }();
  return end;
}

std::string RunBlockInFreshMemory(const BlockWork& work) {
  uint8_t* shared_end = position.shared + running.shared_bytes;
  const int64_t padding = EndOfSharedPages() - shared_end;
  Poison(position.shared, running.shared_bytes);
  LayMargin(position.shared - kSharedMargin, kSharedMargin);
  LayMargin(shared_end, padding);
  const std::string failure = RunBlock(work);
  const bool clean_before = LiftMargin(position.shared - kSharedMargin, kSharedMargin);
  const bool clean_after = LiftMargin(shared_end, padding);
  ResetAsyncProxy();
  const char* const left_behind[] = {ResetNamedBarriers(), ResetPhases(), ResetWarpgroups()};
  if (!failure.empty()) return Text(", thread %d: ", position.thread) + failure;
  for (const char* broken : left_behind) {
    if (broken != nullptr) return Text(": %s", broken);
  }
  return clean_before && clean_after ? "" : ": it wrote outside its shared memory";
}

}  // namespace

std::string CheckLimits(const KernelLaunch& launch) {
  const gpu::Kernel& kernel = *launch.kernel;
  const Architecture& architecture = *launch.settings->architecture;
  const auto [x, y, z] = launch.grid;
  if (kernel.threads < 1 || kernel.threads > kMostThreads ||
      kernel.threads % architecture.lanes != 0)
    return Text("kernel %s cannot have blocks of %d threads", kernel.name, kernel.threads);
  if (std::min({x, y, z}) < 1 || x >= (int64_t{1} << 32) / kernel.threads ||
      std::max(y, z) > 65'535) {
    return Text("kernel %s cannot have a grid of %" PRId64 " x %" PRId64 " x %" PRId64, kernel.name,
                x, y, z);
  }
  if (launch.shared_bytes < kernel.shared_bytes ||
      launch.shared_bytes > architecture.shared_bytes) {
    return Text("kernel %s cannot have %" PRId64 " bytes of shared memory on %s", kernel.name,
                launch.shared_bytes, architecture.name);
  }
  return {};
}

std::string RunKernel(const KernelLaunch& launch) {
  running = launch;
  const gpu::Kernel& kernel = *launch.kernel;
  const Sabotage& sabotage = launch.settings->sabotage;
  const bool sabotaged = std::string_view(kernel.name).starts_with(sabotage.kernel);
  running_sabotage = sabotaged ? sabotage.kind : Sabotage::kNone;
  sites_met.clear();

  const auto [x, y, z] = launch.grid;
  position = {0,
              {},
              {static_cast<int>(x), static_cast<int>(y), static_cast<int>(z)},
              EndOfSharedPages() - RoundUp(launch.shared_bytes, kSharedAlignment)};
  const BlockWork work{reinterpret_cast<void (*)(const void*)>(const_cast<void*>(kernel.entry)),
                       launch.params, kernel.threads, launch.settings->architecture->lanes,
                       launch.random};
  const int64_t blocks = x * y * z;
  int64_t stride = 1 + launch.random->Below(blocks);
  while (std::gcd(stride, blocks) != 1) ++stride;
  int64_t index = launch.random->Below(blocks);
  for (int64_t done = 0; done < blocks; ++done, index = (index + stride) % blocks) {
    position.block[0] = static_cast<int>(index % x);
    position.block[1] = static_cast<int>(index / x % y);
    position.block[2] = static_cast<int>(index / x / y);
    const std::string failure = RunBlockInFreshMemory(work);
    if (failure.empty()) continue;
    DropChunkCopies();
    return Text("kernel %s (variant %#x), block (%d, %d, %d)", kernel.name, kernel.variant,
                position.block[0], position.block[1], position.block[2]) +
           failure;
  }
  const int64_t copied = TakeCopiedBytes();
  if (const std::string& log = launch.settings->copy_log; !log.empty())
    std::ofstream(log, std::ios::app) << copied << '\n';
  return {};
}

bool IsSabotagedSite(Site site) {
  const auto found = std::ranges::find_if(sites_met, [&](Site met) { return SameSite(met, site); });
  const int64_t number = found - sites_met.begin();
  if (found == sites_met.end()) sites_met.push_back(site);
  const int chosen = running.settings->sabotage.site;
  return chosen < 0 || chosen == number;
}

void CheckShared(const char* instruction, const void* shared, int64_t bytes, int alignment) {
  const int64_t offset =
      reinterpret_cast<intptr_t>(shared) - reinterpret_cast<intptr_t>(position.shared);
  if (offset < 0 || offset + bytes > running.shared_bytes) {
    Fail("%s at byte %" PRId64 " is outside the %" PRId64 " bytes of shared memory", instruction,
         offset, running.shared_bytes);
  }
  if ((offset & (alignment - 1)) != 0) {
    Fail("%s at byte %" PRId64 " of shared memory is not aligned to %d", instruction, offset,
         alignment);
  }
}

uint32_t AddressInShared(const void* shared) {
  CheckShared("taking an address", shared, 0, 1);
  return static_cast<const uint8_t*>(shared) - position.shared + kSharedWindowStart;
}

void FinishThread() { FinishChunkCopies(); }

}  // namespace kvs::emulator
