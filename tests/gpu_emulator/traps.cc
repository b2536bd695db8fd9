#include "gpu_emulator/traps.h"

#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <string_view>

#include "gpu_emulator/block.h"

namespace kvs::emulator {
namespace {

struct sigaction earlier_action;

void OnBadAccess(int signal, siginfo_t* info, void* context) {
  if (InKernel()) Fail("address %p is not in memory that is allocated and mapped", info->si_addr);
  if (info->si_code == SEGV_PKUERR) {
    constexpr std::string_view kText = "kvsift emulator: the host touched device memory\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kText.data(), kText.size());
  }
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0)
    return earlier_action.sa_sigaction(signal, info, context);
  sigaction(SIGSEGV, &earlier_action, nullptr);  // The access is tried again.
}

}  // namespace

void CatchTraps() {
  [[maybe_unused]] static const int installed = [] {
    struct sigaction action = {};
    action.sa_sigaction = OnBadAccess;
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    return sigaction(SIGSEGV, &action, &earlier_action);
  }();
}

// Kernels are compiled with -fsanitize=alignment, whose checks call this. `check` starts with the
// access's place in the source.
extern "C" [[noreturn]] __attribute__((visibility("hidden"))) void FailForMisalignment(
    const Site* check, const void* address) asm("__ubsan_handle_type_mismatch_v1_abort");
void FailForMisalignment(const Site* check, const void* address) {
  Fail("the access to %p at %s:%d is misaligned", address, check->file, check->line);
}

}  // namespace kvs::emulator
