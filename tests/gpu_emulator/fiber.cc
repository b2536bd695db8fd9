#include "gpu_emulator/fiber.h"

#include <cstdio>
#include <cstdlib>

#if KVS_EMULATOR_ASAN
#include <sanitizer/common_interface_defs.h>
#endif

#if KVS_EMULATOR_QUICK_FIBERS
// It ends in a jump: the processor would expect a return to go to the fiber that was left.
asm(R"(
  .pushsection .text
  .globl kvs_emulator_switch
  .hidden kvs_emulator_switch
  .type kvs_emulator_switch, @function
  .p2align 6
kvs_emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  mov %rdx, %rax
  pop %rcx
  jmp *%rcx
  .size kvs_emulator_switch, . - kvs_emulator_switch
  .popsection
)");
#endif

namespace kvs::emulator {

void Fiber::Start(void (*body)(), int number) {
  constexpr int64_t kStackBytes = 256 << 10;
  if (stack_ == nullptr) {
    uint8_t* pages = ReservePages(PageBytes() + kStackBytes);
    if (pages == nullptr || !OpenPages(pages + PageBytes(), kStackBytes)) {
      std::perror("kvsift emulator: cannot make a thread's stack");
      std::abort();
    }
    stack_ = pages + PageBytes();
  }
  ForgetBounds(stack_, kStackBytes);
  const int64_t used_bytes = kStackBytes - int64_t{64} * (number * 13 % 64);
#if KVS_EMULATOR_QUICK_FIBERS
  // Six registers, where to jump, and a null return address.
  void** frame = reinterpret_cast<void**>(stack_ + used_bytes) - 8;
  for (int slot = 0; slot < 8; ++slot) frame[slot] = nullptr;
  frame[6] = reinterpret_cast<void*>(body);
  saved_ = frame;
#else
  getcontext(&context_);
  context_.uc_stack.ss_sp = stack_;
  context_.uc_stack.ss_size = used_bytes;
  makecontext(&context_, body, 0);
#endif
#if KVS_EMULATOR_ASAN
  known_bottom_ = stack_;
  known_bytes_ = kStackBytes;
  fake_stack_ = nullptr;
#endif
  started_ = true;
}

#if KVS_EMULATOR_ASAN
void Fiber::Depart(Fiber& next) {
  next.previous_ = this;
  __sanitizer_start_switch_fiber(&fake_stack_, next.known_bottom_, next.known_bytes_);
}

void Fiber::Arrive() {
  __sanitizer_finish_switch_fiber(fake_stack_, &previous_->known_bottom_, &previous_->known_bytes_);
}
#endif

}  // namespace kvs::emulator
