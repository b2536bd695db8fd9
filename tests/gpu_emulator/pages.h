// Pages of the host that stand for a device's memory, and the poison that fills them at first.
#pragma once

#include <cstdint>

#if defined(__SANITIZE_ADDRESS__)
#define KVS_EMULATOR_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define KVS_EMULATOR_ASAN 1
#endif
#endif

namespace kvs::emulator {

int64_t PageBytes();
inline int64_t RoundUp(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

// Addresses that fault when touched, or null.
uint8_t* ReservePages(int64_t bytes);
void ReleasePages(uint8_t* pages, int64_t bytes);
bool OpenPages(uint8_t* pages, int64_t bytes);
// Where the processor has protection keys, these fault outside a DeviceAccess.
bool OpenDevicePages(uint8_t* pages, int64_t bytes);
void ClosePages(uint8_t* pages, int64_t bytes);

// While one lives, this thread plays the device.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();

 private:
  int earlier_rights_ = 0;
};

// A NaN in every float type, and a huge number in every integer type.
inline constexpr uint32_t kPoisonWord = 0x7FFF7FFF;
void Poison(uint8_t* data, int64_t bytes);

// A margin is poison that nothing may touch. AddressSanitizer sees every access to it; without
// that, writes are found when it is lifted.
void LayMargin(uint8_t* data, int64_t bytes);
[[nodiscard]] bool LiftMargin(uint8_t* data, int64_t bytes);
// Makes AddressSanitizer forget what it knew of these bytes.
void ForgetBounds(uint8_t* data, int64_t bytes);

}  // namespace kvs::emulator
