#include "gpu/runtime/queue.h"

#include <algorithm>
#include <cstring>

#include "gpu/runtime/upload_params.h"

namespace kvs::gpu {

Queue::~Queue() { gpu_.FreeOn(stream_, allocated_); }

Status Queue::Launch(const char* name, uint32_t variant, const void* params, int params_bytes,
                     Grid grid, int64_t more_shared_bytes) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return OkStatus();
  const Kernel* kernel = gpu_.Find(name, variant);
  if (kernel == nullptr || kernel->params_bytes != params_bytes) {
    return absl::UnimplementedError(
        Formatted("the backend library has no kernel %s of variant %#x for this release of "
                  "libkvsift; build the two together",
                  name, variant));
  }
  if (grid.x >= (int64_t{1} << 32) / kernel->threads || std::max(grid.y, grid.z) > Grid::kMaxYZ) {
    return Invalid("the call is too large for a GPU: kernel %s would need %d x %d x %d blocks",
                   name, grid.x, grid.y, grid.z);
  }
  const DriverResult result = gpu_.driver().Launch(
      *kernel, params, grid, kernel->shared_bytes + more_shared_bytes, stream_);
  return result.ok() ? OkStatus() : StatusOf(result, Formatted("launch %s", name).c_str());
}

StatusOr<void*> Queue::ScratchBytes(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  const int64_t padding = -reinterpret_cast<uintptr_t>(arena_.data()) % kScratchAlignment;
  if (bytes <= std::ssize(arena_) - padding) {
    void* data = arena_.data() + padding;
    arena_ = arena_.subspan(padding + bytes);
    return data;
  }
  if (!may_allocate_)
    return Invalid("workspace is too short: the run needs a further %d bytes", bytes);
  allocated_.reserve(allocated_.size() + 1);
  KVS_ASSIGN(void* data, gpu_.AllocateOn(stream_, bytes));
  return allocated_.emplace_back(data);
}

Status Queue::UploadTo(void* to, const void* host, int64_t bytes) {
  UploadParams params{};
  for (int64_t first = 0; first < bytes / 4; first += UploadParams::kMostWords) {
    params.to = static_cast<uint32_t*>(to) + first;
    params.count = static_cast<int>(std::min<int64_t>(bytes / 4 - first, UploadParams::kMostWords));
    std::memcpy(params.words, static_cast<const uint8_t*>(host) + 4 * first,
                int64_t{4} * params.count);
    KVS_TRY(Launch(params, {}));
  }
  return OkStatus();
}

}  // namespace kvs::gpu
