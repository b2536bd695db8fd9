// A stack of its own for each GPU thread, and a quick way from one to another.
#pragma once

#include <cstdint>

#include "gpu_emulator/pages.h"

#if defined(__x86_64__) && !defined(KVS_EMULATOR_PORTABLE_FIBERS)
#define KVS_EMULATOR_QUICK_FIBERS 1
extern "C" uint64_t kvs_emulator_switch(void** save, void* resume, uint64_t word);
#else
#include <ucontext.h>
#endif

namespace kvs::emulator {

// One that was never started stands for the host thread.
class Fiber {
 public:
  bool started() const { return started_; }
  // `body` runs at the first switch to this fiber. It calls Arrive() first, and never returns.
  // Fibers with different `number`s use different cache sets.
  void Start(void (*body)(), int number);
  void Abandon() { started_ = false; }

  // Returns the word of the switch that comes back here.
  uint64_t SwitchTo(Fiber& next, uint64_t word);
  void Arrive();

 private:
  void Depart(Fiber& next);

#if KVS_EMULATOR_QUICK_FIBERS
  void* saved_ = nullptr;
#else
  ucontext_t context_{};
  uint64_t word_ = 0;
#endif
  uint8_t* stack_ = nullptr;
  bool started_ = false;
#if KVS_EMULATOR_ASAN
  const void* known_bottom_ = nullptr;
  uint64_t known_bytes_ = 0;
  void* fake_stack_ = nullptr;
  Fiber* previous_ = nullptr;
#endif
};

#if !KVS_EMULATOR_ASAN
inline void Fiber::Depart(Fiber& /*next*/) {}
inline void Fiber::Arrive() {}
#endif

inline uint64_t Fiber::SwitchTo(Fiber& next, uint64_t word) {
  Depart(next);
#if KVS_EMULATOR_QUICK_FIBERS
  word = kvs_emulator_switch(&saved_, next.saved_, word);
#else
  next.word_ = word;
  swapcontext(&context_, &next.context_);
  word = word_;
#endif
  Arrive();
  return word;
}

}  // namespace kvs::emulator
