#include "gpu_emulator/named_barriers.h"

#include <bitset>
#include <vector>

#include "gpu_emulator/block.h"
#include "gpu_emulator/launch.h"

namespace kvs::emulator {
namespace {

struct NamedBarrier {
  int threads = 0;  // 0 until one comes.
  std::bitset<kMostThreads> come;
  std::vector<int> waiting;
};

NamedBarrier named_barriers[16];

}  // namespace

void ReachNamedBarrier(int number, int threads, bool wait, Site site) {
  if (number < 1 || number > 15 || threads < 32 || threads % 32 != 0)
    Fail("there is no barrier %d for %d threads", number, threads);
  if (IsSkipped(Sabotage::kBarrier, site)) return;
  Meet(kSyncWarp);
  NamedBarrier& barrier = named_barriers[number];
  if (barrier.threads != 0 && barrier.threads != threads)
    Fail("barrier %d is for %d threads, and for %d", number, barrier.threads, threads);
  if (barrier.come[position.thread]) Fail("it comes to barrier %d twice before that opens", number);
  barrier.threads = threads;
  barrier.come[position.thread] = true;
  if (static_cast<int>(barrier.come.count()) == threads) {
    for (const int thread : barrier.waiting) Wake(thread);
    barrier = {};
  } else if (wait) {
    barrier.waiting.push_back(position.thread);
    Suspend("waits at a named barrier", site);
  }
}

const char* ResetNamedBarriers() {
  const char* broken = nullptr;
  for (NamedBarrier& barrier : named_barriers) {
    if (barrier.threads == 0) continue;
    broken = "it ended with a named barrier half open";
    barrier = {};
  }
  return broken;
}

}  // namespace kvs::emulator
