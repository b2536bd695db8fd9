#include "cpu/runtime/openmp_team.h"

#include <algorithm>

namespace kvs::cpu {

void OpenMpTeam::Join(ThreadCount count) {
  count_ = count;
  // Asked now, since the first answer allocates.
  if (!os::IsForkedChild()) parallel_ = os::OpenMpOf(reinterpret_cast<const void*>(count));
}

int OpenMpTeam::Within(int threads) const {
  const ThreadCount count = count_;
  return count == nullptr ? threads : std::clamp(count(), 1, threads);
}

// A region waits for every member, and on a busy machine one of them may have no processor for
// milliseconds. After such a delay, shorter work is done alone for a while.
void OpenMpTeam::Run(int workers, std::chrono::nanoseconds alone,
                     absl::FunctionRef<void(int)> task) {
  constexpr int kDelaysBetweenTries = 64;
  constexpr std::chrono::milliseconds kShortestDelay{1};  // Less is only a thread waking up.
  constexpr std::chrono::milliseconds kLongestDelay{10};  // More is a pause, as under a debugger.
  const Clock::time_point start = Clock::now();
  if (start < delay_expires_.load() && alone < delay_.load()) return task(0);
  // The whole team comes, since GCC's runtime ends the threads that a region leaves out.
  const int members = std::max(count_.load()(), 1);
  std::atomic<int> arrived{0};
  Clock::duration delay{};
  auto member = [&] {
    const int worker = arrived++;
    if (worker == members - 1) delay = Clock::now() - start;
    if (worker < workers) task(worker);
  };
  parallel_.load()([](void* data) { (*static_cast<decltype(member)*>(data))(); }, &member, members,
                   0);
  if (delay < kShortestDelay) return;
  delay = std::min<Clock::duration>(delay, kLongestDelay);
  delay_ = delay;
  delay_expires_ = start + kDelaysBetweenTries * delay;
}

}  // namespace kvs::cpu
