#include "fenced_backend.h"

#include <cstring>

#include "cpu/runtime/cpu_backend.h"
#include "support/system.h"

namespace kvs::test {

using kvsift::test::SetAccessible;

class FencedBackend::Memory final : public DeviceBuffer, public AddressRange {
 public:
  Memory(FencedBackend& backend, int64_t bytes)
      : backend_(backend), bytes_(bytes), data_(kvsift::test::MapZeros(bytes)) {
    SetAccessible(data_, bytes, false);
    backend_.mappings_[data_] = bytes;
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  ~Memory() override {
    backend_.mappings_.erase(data_);
    kvsift::test::Unmap(data_, bytes_);
  }

  uint8_t* data() const override { return static_cast<uint8_t*>(data_); }
  void Upload(int64_t offset, const void* from, int64_t bytes) noexcept override {
    backend_.Open([&] { std::memcpy(data() + offset, from, bytes); });
  }
  bool Download(int64_t offset, void* to, int64_t bytes) noexcept override {
    backend_.Open([&] { std::memcpy(to, data() + offset, bytes); });
    return true;
  }

  // Fresh and returned memory is all NaN, so a kernel that reads an unused slot shows it.
  Status Commit(int64_t offset, int64_t bytes) override {
    KVS_TRY(backend_.Spend());
    Decommit(offset, bytes);
    return OkStatus();
  }
  void Decommit(int64_t offset, int64_t bytes) noexcept override {
    backend_.Open([&] { std::memset(data() + offset, 0xFF, bytes); });
  }

 private:
  FencedBackend& backend_;
  int64_t bytes_;
  void* data_;
};

FencedBackend::FencedBackend() : inner_(*cpu::MakeBackend({})) {}

void FencedBackend::Open(const std::function<void()>& body) {
  for (const auto& [data, bytes] : mappings_) SetAccessible(data, bytes, true);
  body();
  for (const auto& [data, bytes] : mappings_) SetAccessible(data, bytes, false);
}

Status FencedBackend::Spend() {
  return allowed_-- > 0 ? OkStatus() : Exhausted("the device is out of memory");
}

StatusOr<std::unique_ptr<DeviceBuffer>> FencedBackend::Allocate(int64_t bytes) {
  KVS_TRY(Spend());
  return std::make_unique<Memory>(*this, bytes);
}

StatusOr<std::unique_ptr<AddressRange>> FencedBackend::ReserveAddresses(int64_t bytes) {
  KVS_TRY(Spend());
  return std::make_unique<Memory>(*this, bytes);
}

}  // namespace kvs::test
