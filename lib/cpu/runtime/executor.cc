#include "cpu/runtime/executor.h"

#include <algorithm>
#include <atomic>

namespace kvs::cpu {

int WorkersWorthWaking(int64_t nanoseconds, int threads) {
  constexpr int64_t kLeastShare = 10'000;
  return static_cast<int>(std::clamp<int64_t>(nanoseconds / kLeastShare, 1, threads));
}

void Executor::ForEach(const Workload& work, absl::FunctionRef<void(int64_t, Arena)> body) {
  ForEachInPasses(work, 1, [body](int, int64_t item, Arena scratch) { body(item, scratch); });
}

void Executor::ForEachInPasses(const Workload& work, int passes,
                               absl::FunctionRef<void(int, int64_t, Arena)> body) {
  if (work.items == 0) return;
  const int64_t workers = std::min<int64_t>(WorkersFor(work.nanoseconds), work.items);
  const int64_t share = RoundUp(work.scratch_bytes, kCacheLine);
  const ScratchStore::Lease lease(scratch_, workers * share);
  for (int pass = 0; pass < passes; ++pass) {
    std::atomic<int64_t> next{0};
    auto drain = [&](int64_t worker) {
      for (int64_t item = next++; item < work.items; item = next++) {
        body(pass, item, Arena(lease.data() + worker * share));
      }
    };
    if (workers == 1) {
      drain(0);
    } else if (host_.call == nullptr && team_.usable()) {
      team_.Run(static_cast<int>(workers), std::chrono::nanoseconds(work.nanoseconds), drain);
    } else if (host_.call == nullptr) {
      pool_.Run(static_cast<int>(workers), drain);
    } else {
      const auto task = [](void* data, int64_t worker) {
        (*static_cast<decltype(drain)*>(data))(worker);
      };
      host_.call(host_.user_data, workers, task, &drain);
      drain(0);  // An interrupted parallel_for may have skipped tasks.
    }
  }
}

}  // namespace kvs::cpu
