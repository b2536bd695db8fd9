// Contexts: their threads, a host's parallel-for, fork(), and sharing between host threads.
#include <gtest/gtest.h>
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <string>
#include <thread>

#include "support/attention_case.h"
#include "support/codec.h"
#include "support/errors.h"
#include "support/placed_call.h"
#include "support/process.h"
#include "support/system.h"

namespace kvsift::test {
namespace {

using std::chrono::milliseconds;

// Large enough to be shared among threads, with one KV head.
AttentionCase ParallelWork() {
  return {.layer = Layer(1, 64), .members = {{4000, 1, 1}, {300, 70, 70}}};
}

// A joined thread can linger in the kernel's count for a moment.
bool ThreadCountFallsTo(int64_t expected) {
  for (int attempt = 0; attempt < 1000 && ThreadCount() > expected; ++attempt) {
    std::this_thread::sleep_for(milliseconds(10));
  }
  return ThreadCount() <= expected;
}

#ifndef _WIN32
// Runs `body` in a child of fork(), which an alarm ends if it hangs.
template <typename Body>
bool SucceedsInChild(const Body& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      _exit(body() ? 0 : 1);
    } catch (const std::exception&) {
      _exit(2);
    }
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}
#endif

struct HostPool {
  std::atomic<int64_t> calls = 0;
  std::atomic<int64_t> most_tasks = 0;

  static void Record(void* self, int64_t count) {
    auto& pool = *static_cast<HostPool*>(self);
    ++pool.calls;
    pool.most_tasks = std::max(pool.most_tasks.load(), count);
  }

  static void SerialBackwards(void* self, int64_t count, kvs_task_fn task, void* task_data) {
    Record(self, count);
    while (count > 0) task(task_data, --count);
  }

  static void ThreadForEachTask(void* self, int64_t count, kvs_task_fn task, void* task_data) {
    Record(self, count);
    std::vector<std::thread> threads;
    threads.reserve(count);
    for (int64_t index = 0; index < count; ++index) threads.emplace_back(task, task_data, index);
    for (std::thread& thread : threads) thread.join();
  }

  Context NewContext(kvs_parallel_for_fn parallel_for, int64_t threads) {
    auto options = Sized<kvs_context_options>();
    options.threads = threads;
    options.parallel_for = parallel_for;
    options.parallel_for_data = this;
    return MakeContext(options);
  }
};

// The checks of so many queries, and the sealing of so many keys, would take threads too.
TEST(Contexts, ACallKeepsToItsOwnThreadCount) {
  HostPool pool;
  const Context context = pool.NewContext(HostPool::SerialBackwards, 4);
  PlacedCall call(
      context.get(),
      {{.source = Source::kCache, .format = "fib4", .fresh = true}, {{320, 330}}, {}, {4, 2, 64}});
  for (const auto& [threads, tasks] : {std::pair{1, 0}, {3, 3}, {0, 4}, {2, 2}, {99, 4}}) {
    call.sequences[0].Truncate(10);
    call.options.threads = threads;
    pool.most_tasks = 0;
    Must(call.Attend());
    EXPECT_EQ(pool.most_tasks, tasks) << threads;
  }
  EXPECT_TRUE(call.MatchesReference());
  call.options.threads = -1;
  EXPECT_TRUE(Invalid(call.Attend(), {"options.threads", "-1"}));
}

TEST(Contexts, ListsKnownInstructionSetsFastestFirst) {
  const std::vector<std::string> known = {"avx512vnni", "avx512",   "avx2", "ssse3",
                                          "neon_i8mm",  "neon_dot", "neon"};
  const std::vector<std::string> listed = InstructionSets();
  ASSERT_FALSE(listed.empty());
  auto next = known.begin();
  for (const std::string& name : listed) {
    next = std::find(next, known.end(), name);
    ASSERT_NE(next++, known.end()) << name;
    EXPECT_EQ(kvs_context_instruction_set(MakeContext(1, name.c_str()).get()), name);
  }
  EXPECT_EQ(kvs_instruction_set(-1), nullptr);
  EXPECT_EQ(kvs_instruction_set(INT64_MAX), nullptr);
}

TEST(Contexts, DefaultsToTheEnvironmentThenTheFastest) {
  const std::vector<std::string> names = InstructionSets();
  const auto chosen = [](const std::string& variable, const char* option) -> std::string {
    const ScopedVariable set("KVSIFT_ISA", variable);
    return kvs_context_instruction_set(MakeContext(1, option).get());
  };
  EXPECT_EQ(chosen("", nullptr), names.front());
  EXPECT_EQ(chosen(names.back(), nullptr), names.back());
  EXPECT_EQ(chosen(names.back(), names.front().c_str()), names.front());
}

TEST(Contexts, ReportsItsThreads) {
  EXPECT_EQ(kvs_context_threads(MakeContext(5).get()), 5);
  kvs_context* defaults = nullptr;
  Must(kvs_context_create(nullptr, &defaults));
  const Context context(defaults);
  EXPECT_GE(kvs_context_threads(defaults), 1);
  EXPECT_LE(kvs_context_threads(defaults), std::thread::hardware_concurrency());
}

TEST(Contexts, WorkersSleepWhenIdleAndStopWithTheLastHandle) {
  const int64_t threads_before = ThreadCount();
  Context context = MakeContext(3);
  ASSERT_TRUE(MatchesReference(context.get(), ParallelWork()));
  EXPECT_GT(ThreadCount(), threads_before);
  EXPECT_LE(ThreadCount(), threads_before + 2);

  std::this_thread::sleep_for(milliseconds(100));
  const double used = OtherThreadsCpuSeconds();
  std::this_thread::sleep_for(milliseconds(300));
  EXPECT_LT(OtherThreadsCpuSeconds() - used, 0.02);  // Two spinning workers would use 0.6.

  EXPECT_TRUE(MatchesReference(context.get(), ParallelWork()));
  context.reset();
  EXPECT_TRUE(ThreadCountFallsTo(threads_before));
}

TEST(Contexts, ChildOfForkRunsAndDestroys) {
#ifdef _WIN32
  GTEST_SKIP() << "Windows has no fork()";
#else
  Context context = MakeContext(2);
  const kvs_layer layer = Layer(2, 64);
  Random random(1);
  Cache cache(context.get(), {layer});
  Sequence sequence = cache.NewSequence(GaussianTokens(layer, 4000, random));
  const Array queries = Gaussian({4, 8, 64}, random);
  const Array expected = sequence.Attend(queries).output;
  const auto destroy_all = [&] {
    sequence.Destroy();
    cache.Destroy();
    context.reset();
    return true;
  };
  const auto same_answer = [&] {
    return static_cast<bool>(Identical(sequence.Attend(queries).output, expected));
  };

  EXPECT_TRUE(SucceedsInChild(destroy_all));
  EXPECT_TRUE(SucceedsInChild([&] {
    if (!same_answer() || !SucceedsInChild(same_answer)) return false;
    sequence.Truncate(10);
    sequence.Append(GaussianTokens(layer, 500, random));
    return destroy_all();
  }));
  EXPECT_TRUE(same_answer()) << "the child's writes reached the parent";
#endif
}

TEST(Contexts, HostParallelForReplacesTheWorkers) {
  const int64_t threads_before = ThreadCount();
  HostPool pool;
  const Context context = pool.NewContext(HostPool::SerialBackwards, 5);
  EXPECT_TRUE(MatchesReference(context.get(), ParallelWork()));
  EXPECT_GT(pool.calls, 0);
  EXPECT_LE(pool.most_tasks, 5);
  EXPECT_LE(ThreadCount(), threads_before);
}

TEST(Contexts, HostParallelForMayUseAnyThreads) {
  HostPool pool;
  EXPECT_TRUE(
      MatchesReference(pool.NewContext(HostPool::ThreadForEachTask, 3).get(), ParallelWork()));
  EXPECT_EQ(pool.most_tasks, 3);
}

TEST(Contexts, DecodingOneKvHeadUsesEveryThread) {
  HostPool pool;
  const Context context = pool.NewContext(HostPool::SerialBackwards, 4);
  const Array zeros({16384, 1, 64});
  const Sequence sequence = Cache(context.get(), {Layer(1, 64, "f16")}).NewSequence({zeros, zeros});
  pool.most_tasks = 0;
  sequence.Attend(Array({1, 4, 64}));
  EXPECT_EQ(pool.most_tasks, 4);
}

TEST(Contexts, HostThreadsShareAContextACacheAndAPrefix) {
  const Context context = MakeContext(2);
  const kvs_layer layer = Layer(2, 32);
  const Cache cache(context.get(), {layer});
  const Codec codec(context.get(), "fib4", 32);
  Random random(1);
  const Sequence prefix = cache.NewSequence(GaussianTokens(layer, 700, random));
  const Array queries = Gaussian({2, 8, 32}, random);
  const Attended from_prefix = ReferenceAttention(queries, prefix.Read());
  const int64_t prefix_bytes = cache.BytesUsed();

  const auto serve = [&](uint64_t seed, const Sequence& branch) {
    Random own(seed);
    for (int step = 0; step < 25; ++step) {
      const Sequence backup = branch.Fork();
      const Tokens fresh = GaussianTokens(layer, own.Between(2, 90), own);
      Tokens visible = backup.Read();
      visible.Extend(fresh);
      EXPECT_TRUE(Matches(branch.Attend(queries, &fresh), ReferenceAttention(queries, visible),
                          KernelTolerance(layer)));
      EXPECT_TRUE(Matches(prefix.Attend(queries), from_prefix, KernelTolerance(layer)));
      EXPECT_LE(codec.RoundTripError(Gaussian({100, 32}, own)), 0.1);
      EXPECT_GT(cache.BytesUsed(), prefix_bytes);
      branch.Truncate(branch.Length() - own.Between(0, 60));
    }
  };
  std::vector<std::future<void>> hosts;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    hosts.push_back(std::async(std::launch::async, serve, seed, prefix.Fork()));
  }
  for (std::future<void>& host : hosts) host.get();
  hosts.clear();
  EXPECT_EQ(cache.BytesUsed(), prefix_bytes);
}

}  // namespace
}  // namespace kvsift::test
