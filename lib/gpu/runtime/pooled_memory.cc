#include "gpu/runtime/pooled_memory.h"

#include <algorithm>

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

class PooledMemory::Buffer final : public DeviceBuffer {
 public:
  explicit Buffer(PooledMemory& memory) : memory_(memory) {}

  ~Buffer() override {
    if (data_ == nullptr) return;
    Attempt([this] {
      memory_.gpu_.driver().FreeOn(memory_.gpu_.own_stream(), data_);
      return OkStatus();
    });
  }

  Status Allocate(int64_t bytes) {
    return memory_.order_.RunAsBarrier([&] {
      const Gpu& gpu = memory_.gpu_;
      return AllocationStatus(
          gpu.driver().AllocateOn(gpu.own_stream(), std::max<int64_t>(bytes, 1), &data_), bytes);
    });
  }

  uint8_t* data() const override { return static_cast<uint8_t*>(data_); }

  void Upload(int64_t offset, const void* from, int64_t bytes) noexcept override {
    const bool sent = Attempt([&] {
      return Queue(memory_.gpu_, memory_.gpu_.own_stream()).UploadTo(data() + offset, from, bytes);
    });
    if (!sent) memory_.upload_failed_ = true;
  }

  bool Download(int64_t offset, void* to, int64_t bytes) noexcept override {
    const Gpu& gpu = memory_.gpu_;
    return Attempt([&] { return gpu.CopyToHost(data() + offset, bytes, to, gpu.own_stream()); });
  }

 private:
  bool Attempt(absl::FunctionRef<Status()> work) noexcept {
    try {
      return memory_.order_.RunAsBarrier(work).ok();
    } catch (const std::bad_alloc&) {  // While it described another error.
      return false;
    }
  }

  PooledMemory& memory_;
  void* data_ = nullptr;
};

// For a device that cannot reserve addresses without memory: it allocates the whole range.
class PooledMemory::WholeRange final : public AddressRange {
 public:
  WholeRange(DeviceMemory whole, StreamOrder& order) : whole_(std::move(whole)), order_(order) {}

  uint8_t* data() const override { return whole_.get(); }
  Status Commit(int64_t, int64_t) override { return OkStatus(); }
  void Decommit(int64_t, int64_t) noexcept override {}
  void NoteRelease() noexcept override { order_.NoteHandOver(); }

 private:
  DeviceMemory whole_;
  StreamOrder& order_;
};

class PooledMemory::MappedRange final : public AddressRange {
 public:
  MappedRange(PooledMemory& memory, int64_t bytes)
      : memory_(memory),
        granule_bytes_(memory.gpu_.properties().granule_bytes),
        bytes_(RoundUp(bytes, granule_bytes_)) {
    const std::lock_guard lock(memory_.mutex_);
    memory_.ranges_.push_back(this);
  }

  ~MappedRange() override {
    const std::lock_guard lock(memory_.mutex_);
    std::erase(memory_.ranges_, this);
    if (data_ == nullptr) return;
    memory_.order_.Drain();
    for (int64_t granule = 0; granule < std::ssize(granules_); ++granule) {
      if (granules_[granule] != kUnmapped) driver().Unmap(Address(granule));
    }
    driver().ReleaseAddresses(data_, bytes_);
  }

  Status Reserve() {
    const DriverResult result = driver().ReserveAddresses(bytes_, &data_);
    return StatusOf(result, Formatted("reserve %d bytes of device addresses", bytes_).c_str());
  }

  uint8_t* data() const override { return static_cast<uint8_t*>(data_); }

  Status Commit(int64_t offset, int64_t bytes) override {
    const std::lock_guard lock(memory_.mutex_);
    const int64_t first = offset / granule_bytes_;
    const int64_t end = CeilDiv(offset + bytes, granule_bytes_);
    if (end > std::ssize(granules_)) granules_.resize(end, kUnmapped);
    for (int64_t granule = first; granule < end; ++granule) {
      if (granules_[granule] == kIdle) Set(granule, kInUse);
    }
    std::vector<int64_t> mapped;
    for (int64_t granule = first; granule < end; ++granule) {
      if (granules_[granule] != kUnmapped) continue;
      mapped.reserve(end - first);
      memory_.UnmapAnIdleGranule();
      if (const DriverResult result = driver().Map(Address(granule)); !result.ok()) {
        Status status = AllocationStatus(result, bytes);
        for (const int64_t unused : mapped) Unmap(unused);
        return status;
      }
      Set(granule, kInUse);
      mapped.push_back(granule);
    }
    return OkStatus();
  }

  void Decommit(int64_t offset, int64_t bytes) noexcept override {
    const std::lock_guard lock(memory_.mutex_);
    const int64_t end = (offset + bytes) / granule_bytes_;
    for (int64_t granule = CeilDiv(offset, granule_bytes_); granule < end; ++granule) {
      if (granules_[granule] == kInUse) Set(granule, kIdle);
    }
  }

  void NoteRelease() noexcept override { memory_.order_.NoteHandOver(); }

  bool UnmapAnIdleGranule() {
    if (idle_ == 0) return false;
    memory_.order_.Drain();
    Unmap(granules_.rend() - std::find(granules_.rbegin(), granules_.rend(), kIdle) - 1);
    return true;
  }

 private:
  enum State : uint8_t { kUnmapped, kInUse, kIdle };

  Driver& driver() const { return memory_.gpu_.driver(); }
  void* Address(int64_t granule) const { return data() + granule * granule_bytes_; }

  void Set(int64_t granule, State state) {
    idle_ += int{state == kIdle} - int{granules_[granule] == kIdle};
    granules_[granule] = state;
  }

  void Unmap(int64_t granule) {
    driver().Unmap(Address(granule));
    Set(granule, kUnmapped);
  }

  PooledMemory& memory_;
  int64_t granule_bytes_;
  int64_t bytes_;
  void* data_ = nullptr;
  std::vector<State> granules_;
  int64_t idle_ = 0;
};

StatusOr<std::unique_ptr<DeviceBuffer>> PooledMemory::Allocate(int64_t bytes) {
  auto buffer = std::make_unique<Buffer>(*this);
  KVS_TRY(buffer->Allocate(bytes));
  return buffer;
}

StatusOr<std::unique_ptr<AddressRange>> PooledMemory::ReserveAddresses(int64_t bytes) {
  if (gpu_.properties().granule_bytes == 0) {
    KVS_ASSIGN(DeviceMemory whole, gpu_.Allocate(bytes));
    return std::make_unique<WholeRange>(std::move(whole), order_);
  }
  auto range = std::make_unique<MappedRange>(*this, bytes);
  KVS_TRY(range->Reserve());
  return range;
}

Status PooledMemory::CheckUploads() const {
  if (!upload_failed_) return OkStatus();
  return absl::InternalError(
      "the device failed while a page table was sent to it, so this context's caches are unusable");
}

bool PooledMemory::UnmapAnIdleGranule() {
  return std::ranges::any_of(ranges_, &MappedRange::UnmapAnIdleGranule);
}

}  // namespace kvs::gpu
