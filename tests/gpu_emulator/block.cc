#include "gpu_emulator/block.h"

#include <pthread.h>

#include <atomic>
#include <bit>
#include <cstdlib>
#include <utility>

#include "gpu_emulator/fiber.h"
#include "gpu_emulator/launch.h"

namespace kvs::emulator {

Position position;

namespace {

struct Warp {
  int first_thread;
  uint64_t ready;  // Lane l is bit l ^ flip, and the lowest bit runs next.
  int flip;
  int arrived;
  const WarpInstruction* instruction;
};

// Why a thread is not running, unless it waits for its warp.
struct Pause {
  const char* reason;
  Site site;
};

constexpr Pause kReturned{"has returned", {}};

struct BlockState {
  BlockWork work;
  uint64_t every_lane;
  int warp_count;
  Warp* warp;  // The running thread's.
  int returned;
  int at_barrier;
  Site barrier_site;
  Warp warps[kMostThreads / 32];
  Operands operands[kMostThreads];
  Pause pauses[kMostThreads];
  Fiber fibers[kMostThreads];
  Fiber host;
};

BlockState block;
std::string block_failure;
std::atomic<pthread_t> playing_thread;

void ReleaseEveryThread() {
  for (int index = 0; index < block.warp_count; ++index) {
    block.warps[index].ready = block.every_lane;
    block.warps[index].flip = static_cast<int>(block.work.random->Below(block.work.lanes));
  }
}

std::string StateOf(int thread) {
  const Pause& pause = block.pauses[thread];
  if (pause.reason == nullptr)
    return Text("waits for its warp at %s",
                block.warps[thread / block.work.lanes].instruction->name);
  if (pause.site.file == nullptr) return pause.reason;
  return Text("%s (%s:%d)", pause.reason, pause.site.file, pause.site.line);
}

[[noreturn]] void FailForDeadlock() {
  static std::string message;
  message = "deadlock:";
  for (int first = 0, end = 1; end <= block.work.threads; ++end) {
    if (end < block.work.threads && StateOf(end) == StateOf(first)) continue;
    message += Text(" thread %d", first) + (end - first > 1 ? Text(" to %d", end - 1) : "");
    message += " " + StateOf(first) + ";";
    first = end;
  }
  message.pop_back();
  FailWith(message);
}

// The running warp must have a ready lane.
uint64_t SwitchFrom(Fiber& from) {
  Warp& warp = *block.warp;
  const int next = warp.first_thread + (std::countr_zero(warp.ready) ^ warp.flip);
  warp.ready &= warp.ready - 1;
  position.thread = next;
  Fiber& to = block.fibers[next];
  const uint64_t word = block.operands[next].word;
  return &to == &from ? word : from.SwitchTo(to, word);
}

bool ChooseWarp() {
  const int start = static_cast<int>(block.work.random->Below(block.warp_count));
  for (int step = 0; step < block.warp_count; ++step) {
    block.warp = &block.warps[(start + step) % block.warp_count];
    if (block.warp->ready != 0) return true;
  }
  return false;
}

__attribute__((noinline)) uint64_t SwitchToAnotherWarp() {
  Fiber& from = block.fibers[position.thread];
  if (block.returned == block.work.threads) return from.SwitchTo(block.host, 0);
  if (!ChooseWarp()) FailForDeadlock();
  return SwitchFrom(from);
}

inline uint64_t Yield() {
  if (block.warp->ready == 0) return SwitchToAnotherWarp();
  return SwitchFrom(block.fibers[position.thread]);
}

void ThreadBody() {
  block.fibers[position.thread].Arrive();
  for (;;) {
    block.work.entry(block.work.params);
    FinishThread();
    block.pauses[position.thread] = kReturned;
    ++block.returned;
    Yield();
    block.pauses[position.thread].reason = nullptr;
  }
}

__attribute__((noinline)) uint64_t RunForWarp() {
  Warp& warp = *block.warp;
  warp.instruction->run(&block.operands[warp.first_thread], block.work.lanes);
  warp.arrived = 0;
  warp.ready = block.every_lane ^ uint64_t { 1 }
                                      << ((position.thread - warp.first_thread) ^ warp.flip);
  return block.operands[position.thread].word;
}

}  // namespace

std::string RunBlock(const BlockWork& work) {
  block.work = work;
  block.every_lane = ~uint64_t{0} >> (64 - work.lanes);
  block.warp_count = work.threads / work.lanes;
  block.returned = 0;
  block.at_barrier = 0;
  for (int index = 0; index < block.warp_count; ++index)
    block.warps[index] = {index * work.lanes, 0, 0, 0, nullptr};
  for (int thread = work.threads - 1; thread >= 0 && !block.fibers[thread].started(); --thread) {
    block.fibers[thread].Start(ThreadBody, thread);
    block.pauses[thread] = {};
  }
  ReleaseEveryThread();
  ChooseWarp();
  playing_thread.store(pthread_self(), std::memory_order_relaxed);
  SwitchFrom(block.host);
  playing_thread.store({}, std::memory_order_relaxed);
  if (block_failure.empty()) return {};
  for (Fiber& fiber : block.fibers) fiber.Abandon();
  return std::exchange(block_failure, {});
}

bool InKernel() { return pthread_equal(playing_thread, pthread_self()) != 0; }

void FailWith(std::string& message) {
  block_failure.swap(message);
  block.fibers[position.thread].SwitchTo(block.host, 0);
  std::abort();
}

void Suspend(const char* reason, Site site) {
  block.pauses[position.thread] = {reason, site};
  Yield();
  block.pauses[position.thread].reason = nullptr;
}

void Wake(int thread) {
  Warp& warp = block.warps[thread / block.work.lanes];
  warp.ready |= uint64_t{1} << ((thread - warp.first_thread) ^ warp.flip);
}

uint64_t Meet(const WarpInstruction& instruction, uint64_t word, void* result, const void* a,
              const void* b) {
  Warp& warp = *block.warp;
  block.operands[position.thread] = {word, result, a, b};
  if (warp.instruction != &instruction) {
    if (warp.arrived > 0)
      Fail("it is at %s, and others of its warp at %s", instruction.name, warp.instruction->name);
    warp.instruction = &instruction;
  }
  return ++warp.arrived == block.work.lanes ? RunForWarp() : Yield();
}

void SyncThreads(Site site) {
  if (IsSkipped(Sabotage::kBarrier, site)) return;
  const Site first = block.at_barrier == 0 ? site : block.barrier_site;
  if (!SameSite(site, first)) {
    Fail("it is at the barrier of %s:%d, and others at that of %s:%d", site.file, site.line,
         first.file, first.line);
  }
  block.barrier_site = site;
  if (++block.at_barrier == block.work.threads) {
    block.at_barrier = 0;
    ReleaseEveryThread();
    ChooseWarp();
  }
  Suspend("waits at a barrier", site);
}

}  // namespace kvs::emulator
