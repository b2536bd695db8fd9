// Runs a block's threads, one at a time. A warp runs for as long as it can before another has its
// turn, and so does a lane, which puts them as far out of step as the hardware might.
#pragma once

#include <cstdint>
#include <string>

#include "gpu_emulator/machine.h"
#include "gpu_emulator/random.h"
#include "gpu_emulator/text.h"

namespace kvs::emulator {

inline constexpr int kMostThreads = 1024;

struct BlockWork {
  void (*entry)(const void* params);
  const void* params;
  int threads;
  int lanes;
  Random* random;
};

// Runs the block at `position`. Gives the rule that it broke, or nothing.
std::string RunBlock(const BlockWork& work);

// Whether the calling host thread is inside RunBlock.
bool InKernel();

// The rest is for instructions.

// Ends the block.
[[noreturn]] void FailWith(std::string& message);
template <class... Values>
[[noreturn]] __attribute__((noinline, cold)) void Fail(const char* format, Values... values) {
  static std::string message;  // Nothing on this stack will be destroyed.
  message = Text(format, values...);
  FailWith(message);
}

// Stops the running thread until it is woken.
void Suspend(const char* reason, Site site);
void Wake(int thread);

}  // namespace kvs::emulator
