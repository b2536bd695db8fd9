#include "cpu/runtime/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "core/os/os.h"
#include "hwy/cache_control.h"

namespace kvs::cpu {

// Long enough to bridge the calls of one step, since a wake-up costs tens of microseconds.
constexpr std::chrono::microseconds kSpinTime{100};

// A condition on atomics, for which a thread spins briefly and then sleeps.
class Signal {
 public:
  // Where threads outnumber processors, a spinning one would keep a working one waiting.
  explicit Signal(bool crowded) : spin_time_(crowded ? decltype(kSpinTime)() : kSpinTime) {}

  void Await(absl::FunctionRef<bool()> ready) {
    const auto deadline = std::chrono::steady_clock::now() + spin_time_;
    do {
      for (int spin = 0; spin < 32; ++spin) {
        if (ready()) return;
        hwy::Pause();
      }
    } while (std::chrono::steady_clock::now() < deadline);
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  void Notify() {
    if (sleepers_ == 0) return;
    { const std::lock_guard lock(mutex_); }  // So that no waiter can miss the notification.
    changed_.notify_all();
  }

 private:
  std::chrono::microseconds spin_time_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_{0};
};

// The helpers of one process.
class ThreadPool::Workers {
 public:
  explicit Workers(const ThreadPool& pool)
      : pool_(pool), posted_(pool.crowded_), done_(pool.crowded_) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  ~Workers() {
    stopping_ = true;
    posted_.Notify();
    threads_.clear();
  }

  bool inherited() const { return generation_ != os::ForkGeneration(); }

  void Run(int helpers, absl::FunctionRef<void(int)> task) {
    if (busy_.exchange(true)) return task(0);
    task_ = &task;
    finished_ = 0;
    StartThreads(helpers);
    unclaimed_ = helpers;
    posted_.Notify();
    task(0);
    const int joined = helpers - unclaimed_.exchange(0);
    done_.Await([&] { return finished_ == joined; });
    busy_ = false;
  }

 private:
  // Makes do with fewer if the system refuses.
  void StartThreads(size_t helpers) noexcept {
    try {
      threads_.reserve(helpers);
    } catch (const std::bad_alloc&) {
      return;
    }
    while (threads_.size() < helpers) {
      std::unique_ptr<os::Thread> thread = os::StartThread([this] { Serve(); });
      if (!thread) return;
      threads_.push_back(std::move(thread));
    }
  }

  void Serve() {
    os::WidenAffinity(pool_.processors_, pool_.helpers_ + 1);
    while (!stopping_) {
      posted_.Await([this] { return unclaimed_ > 0 || stopping_; });
      int worker = unclaimed_;
      if (worker <= 0 || !unclaimed_.compare_exchange_strong(worker, worker - 1)) continue;
      (*task_)(worker);
      ++finished_;
      done_.Notify();
    }
  }

  const ThreadPool& pool_;
  const uint64_t generation_ = os::ForkGeneration();
  std::vector<std::unique_ptr<os::Thread>> threads_;
  absl::FunctionRef<void(int)>* task_ = nullptr;
  std::atomic<bool> busy_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<int> unclaimed_{0};
  std::atomic<int> finished_{0};
  Signal posted_;
  Signal done_;
};

ThreadPool::ThreadPool(int threads) : processors_(os::ProcessAffinity()), helpers_(threads - 1) {
  const auto processors = static_cast<int>(processors_.count());
  if (processors == 0) return;  // The system cannot tell.
  crowded_ = threads > processors;
  helpers_ = std::min(threads, 2 * processors) - 1;  // More would only add wake-ups.
}

// After fork(), the parent's workers are leaked: their threads are gone, and locks may be held.
ThreadPool::~ThreadPool() {
  if (Workers* current = workers_; current != nullptr && !current->inherited()) delete current;
}

ThreadPool::Workers* ThreadPool::CurrentWorkers() {
  Workers* current = workers_;
  if (current != nullptr && !current->inherited()) return current;
  auto fresh = std::make_unique<Workers>(*this);
  return workers_.compare_exchange_strong(current, fresh.get()) ? fresh.release() : current;
}

void ThreadPool::Run(int workers, absl::FunctionRef<void(int)> task) {
  CurrentWorkers()->Run(std::min(workers - 1, helpers_), task);
}

}  // namespace kvs::cpu
