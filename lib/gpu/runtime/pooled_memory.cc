#include "gpu/runtime/pooled_memory.h"

#include <algorithm>
#include <array>
#include <utility>

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

class PooledMemory::Buffer final : public DeviceBuffer {
 public:
  explicit Buffer(PooledMemory& memory) : memory_(memory) {}

  ~Buffer() override {
    if (data_ == nullptr) return;
    Attempt([this] {
      memory_.gpu_.FreeOn(memory_.gpu_.own_stream(), {&data_, 1});
      return OkStatus();
    });
  }

  Status Allocate(int64_t bytes) {
    return memory_.order_.RunAsBarrier([&]() -> Status {
      KVS_ASSIGN(data_, memory_.gpu_.AllocateOn(memory_.gpu_.own_stream(), bytes));
      return OkStatus();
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
        piece_bytes_(PieceBytes(bytes, memory.gpu_.properties().granule_bytes)),
        bytes_(RoundUp(bytes, piece_bytes_)) {
    const std::lock_guard lock(memory_.mutex_);
    memory_.ranges_.push_back(this);
  }

  ~MappedRange() override {
    const std::lock_guard lock(memory_.mutex_);
    std::erase(memory_.ranges_, this);
    if (data_ == nullptr) return;
    memory_.order_.Drain();
    for (int64_t piece = 0; piece < std::ssize(pieces_); ++piece) {
      if (pieces_[piece] != kUnmapped) Unmap(piece);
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
    const int64_t first = offset / piece_bytes_;
    const int64_t end = CeilDiv(offset + bytes, piece_bytes_);
    const int64_t farthest =
        std::min(end + BytesIn(kInUse) / 8 / piece_bytes_, bytes_ / piece_bytes_);
    if (farthest > std::ssize(pieces_)) pieces_.resize(farthest, kUnmapped);
    for (int64_t piece = first; piece < end; ++piece) {
      if (pieces_[piece] != kUnmapped) continue;
      int64_t run_end = piece;
      while (run_end < farthest && pieces_[run_end] == kUnmapped) ++run_end;
      const DriverResult result = MapRun(piece, std::min(run_end, end), run_end);
      if (result.ok()) continue;
      Status status = AllocationStatus(result, bytes);
      UnmapIdle(kInt64Max);
      return status;
    }
    for (int64_t piece = first; piece < end; ++piece) Set(piece, kInUse);
    return OkStatus();
  }

  void Decommit(int64_t offset, int64_t bytes) noexcept override {
    const std::lock_guard lock(memory_.mutex_);
    const int64_t end = std::min<int64_t>((offset + bytes) / piece_bytes_, std::ssize(pieces_));
    for (int64_t piece = CeilDiv(offset, piece_bytes_); piece < end; ++piece) {
      if (pieces_[piece] == kInUse) Set(piece, kIdle);
    }
  }

  void NoteRelease() noexcept override { memory_.order_.NoteHandOver(); }

  // Returns the bytes that it freed.
  int64_t UnmapIdle(int64_t bytes) {
    int64_t freed = 0;
    for (int64_t piece = std::ssize(pieces_) - 1; piece >= 0 && freed < bytes; --piece) {
      if (pieces_[piece] != kIdle) continue;
      if (freed == 0) memory_.order_.Drain();
      Unmap(piece);
      freed += piece_bytes_;
    }
    return freed;
  }

 private:
  enum State : uint8_t { kUnmapped, kInUse, kIdle, kStates };

  // Equal pieces of up to 16 granules, which is 32 MiB on today's cards.
  static int64_t PieceBytes(int64_t bytes, int64_t granule_bytes) {
    const int64_t granules = std::max<int64_t>(CeilDiv(bytes, granule_bytes), 1);
    return CeilDiv(granules, CeilDiv(granules, 16)) * granule_bytes;
  }

  Driver& driver() const { return memory_.gpu_.driver(); }
  void* Address(int64_t piece) const { return data() + piece * piece_bytes_; }
  int64_t BytesIn(State state) const { return counts_[state] * piece_bytes_; }

  void Set(int64_t piece, State state) {
    --counts_[std::exchange(pieces_[piece], state)];
    ++counts_[state];
  }

  // Maps pieces [first, end) as idle, or if memory or the budget is short as few as [first,
  // needed).
  DriverResult MapRun(int64_t first, int64_t needed, int64_t end) {
    int64_t mapped = 0;
    int64_t idle_elsewhere = 0;
    for (const MappedRange* range : memory_.ranges_) {
      mapped += range->BytesIn(kInUse) + range->BytesIn(kIdle);
      if (range != this) idle_elsewhere += range->BytesIn(kIdle);
    }
    // A range is as long as its cache's budget.
    end = std::clamp(first + (bytes_ - mapped + idle_elsewhere) / piece_bytes_, needed, end);
    const int64_t wanted = (end - first) * piece_bytes_;
    memory_.UnmapIdle(idle_elsewhere > mapped / 4 ? idle_elsewhere : mapped + wanted - bytes_,
                      this);
    DriverResult result = driver().Map(Address(first), piece_bytes_, end - first);
    if (result.kind == DriverResult::kOutOfMemory && (end > needed || idle_elsewhere > 0)) {
      memory_.UnmapIdle(idle_elsewhere, this);
      end = needed;
      result = driver().Map(Address(first), piece_bytes_, end - first);
    }
    for (int64_t piece = first; result.ok() && piece < end; ++piece) Set(piece, kIdle);
    return result;
  }

  void Unmap(int64_t piece) {
    driver().Unmap(Address(piece), piece_bytes_);
    Set(piece, kUnmapped);
  }

  PooledMemory& memory_;
  int64_t piece_bytes_;
  int64_t bytes_;
  void* data_ = nullptr;
  std::vector<State> pieces_;
  std::array<int64_t, kStates> counts_{};  // That of kUnmapped is not kept.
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

void PooledMemory::UnmapIdle(int64_t bytes, const MappedRange* spared) {
  for (MappedRange* range : ranges_) {
    if (range != spared) bytes -= range->UnmapIdle(bytes);
  }
}

}  // namespace kvs::gpu
