#include "backend/runtime.h"

#include <cstring>
#include <new>

namespace kvs {
namespace {

constexpr std::align_val_t kBufferAlignment{256};

Status NoGraphs() { return absl::UnimplementedError("a CPU context has no graphs"); }

Status CopyNow(const void* from, int64_t bytes, void* to) {
  std::memmove(to, from, bytes);
  return OkStatus();
}

}  // namespace

StatusOr<MemoryInfo> Runtime::Memory() const {
  return absl::UnimplementedError("a CPU context has no memory of its own to report");
}

StatusOr<std::shared_ptr<void>> Runtime::AllocateForCaller(int64_t bytes) {
  void* data = ::operator new(bytes, kBufferAlignment, std::nothrow);
  if (data == nullptr) return Exhausted("cannot allocate %d bytes: out of memory", bytes);
  return std::shared_ptr<void>(data, [](void* held) { ::operator delete(held, kBufferAlignment); });
}

Status Runtime::CopyToDevice(const void* host, int64_t bytes, void* to, Stream) {
  return CopyNow(host, bytes, to);
}

Status Runtime::CopyToHost(const void* from, int64_t bytes, void* host, Stream) {
  return CopyNow(from, bytes, host);
}

Status Runtime::CopyOnDevice(const void* from, int64_t bytes, void* to, Stream) {
  return CopyNow(from, bytes, to);
}

Status Runtime::Scatter(std::span<const RowCopy> copies, Stream) {
  for (const RowCopy& copy : copies) {
    const auto* from = static_cast<const uint8_t*>(copy.from);
    for (int64_t row = 0; row < copy.rows; ++row) {
      uint8_t* to = static_cast<uint8_t*>(copy.to) + row * copy.to_stride;
      from != nullptr ? std::memcpy(to, from + row * copy.row_bytes, copy.row_bytes)
                      : std::memset(to, 0, copy.row_bytes);
    }
  }
  return OkStatus();
}

Status Runtime::BeginCapture(Stream) { return NoGraphs(); }

StatusOr<std::unique_ptr<Graph>> Runtime::EndCapture(Stream) { return NoGraphs(); }

}  // namespace kvs
