#include "gpu_emulator/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#if KVS_EMULATOR_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace kvs::emulator {
namespace {

constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr int64_t kPatternBytes = 4096;

// Negative where there are no protection keys.
int DeviceKey() {
  static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  return key;
}

// kPatternBytes of poison, in step with the address.
const uint8_t* PatternFor(const uint8_t* data) {
  static constexpr auto kPattern = [] {
    std::array<uint32_t, kPatternBytes / 4 + 1> words{};
    words.fill(kPoisonWord);
    return words;
  }();
  return reinterpret_cast<const uint8_t*>(kPattern.data()) + reinterpret_cast<uintptr_t>(data) % 4;
}

}  // namespace

int64_t PageBytes() {
  static const int64_t bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

uint8_t* ReservePages(int64_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_NONE, kUnbacked, -1, 0);
  return pages == MAP_FAILED ? nullptr : static_cast<uint8_t*>(pages);  // NOLINT(*-int-to-ptr)
}

void ReleasePages(uint8_t* pages, int64_t bytes) { munmap(pages, bytes); }

bool OpenPages(uint8_t* pages, int64_t bytes) {
  return mprotect(pages, bytes, PROT_READ | PROT_WRITE) == 0;
}

bool OpenDevicePages(uint8_t* pages, int64_t bytes) {
  if (DeviceKey() < 0) return OpenPages(pages, bytes);
  return pkey_mprotect(pages, bytes, PROT_READ | PROT_WRITE, DeviceKey()) == 0;
}

void ClosePages(uint8_t* pages, int64_t bytes) {
  static_cast<void>(mmap(pages, bytes, PROT_NONE, kUnbacked | MAP_FIXED, -1, 0));
}

DeviceAccess::DeviceAccess() {
  if (DeviceKey() < 0) return;
  earlier_rights_ = pkey_get(DeviceKey());
  pkey_set(DeviceKey(), 0);
}

DeviceAccess::~DeviceAccess() {
  if (DeviceKey() >= 0) pkey_set(DeviceKey(), earlier_rights_);
}

void Poison(uint8_t* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += kPatternBytes)
    std::memcpy(data + done, PatternFor(data), std::min(bytes - done, kPatternBytes));
}

void LayMargin(uint8_t* data, int64_t bytes) {
  Poison(data, bytes);
#if KVS_EMULATOR_ASAN
  __asan_poison_memory_region(data, bytes);
#endif
}

bool LiftMargin(uint8_t* data, int64_t bytes) {
  ForgetBounds(data, bytes);
  for (int64_t done = 0; done < bytes; done += kPatternBytes) {
    if (std::memcmp(data + done, PatternFor(data), std::min(bytes - done, kPatternBytes)) != 0)
      return false;
  }
  return true;
}

void ForgetBounds([[maybe_unused]] uint8_t* data, [[maybe_unused]] int64_t bytes) {
#if KVS_EMULATOR_ASAN
  __asan_unpoison_memory_region(data, bytes);
#endif
}

}  // namespace kvs::emulator
