// One call's work on a stream. Nothing here waits for the device, so all of it can be captured.
#pragma once

#include <span>

#include "absl/container/inlined_vector.h"
#include "gpu/runtime/gpu.h"

namespace kvs::gpu {

class Queue {
 public:
  static constexpr int64_t kScratchAlignment = 256;

  // Scratch memory comes from `arena` while that lasts. Then it is allocated, if that is allowed.
  Queue(const Gpu& gpu, Stream stream, std::span<uint8_t> arena = {}, bool may_allocate = true)
      : gpu_(gpu), stream_(stream), arena_(arena), may_allocate_(may_allocate) {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  const Gpu& gpu() const { return gpu_; }
  Stream stream() const { return stream_; }
  FaultWord faults() const { return gpu_.faults(); }

  // An empty grid does nothing.
  template <class Params>
  Status Launch(const Params& params, Grid grid, uint32_t variant = 0,
                int64_t more_shared_bytes = 0) {
    return Launch(Params::kName, variant, &params, sizeof(params), grid, more_shared_bytes);
  }

  // Device memory with any contents, for this queue's kernels.
  template <class T>
  StatusOr<T*> Scratch(int64_t count) {
    KVS_ASSIGN(void* data, ScratchBytes(SaturatingMul(count, sizeof(T))));
    return static_cast<T*>(data);
  }

  // A copy in scratch memory. For descriptions, not bulk data: each 4 KB takes a launch.
  template <class T>
  StatusOr<const T*> Upload(std::span<const T> items) {
    static_assert(sizeof(T) % 4 == 0 && std::is_trivially_copyable_v<T>);
    KVS_ASSIGN(T * copy, Scratch<T>(std::ssize(items)));
    KVS_TRY(UploadTo(copy, items.data(), items.size_bytes()));
    return copy;
  }

  // `to` and `bytes` are multiples of 4.
  Status UploadTo(void* to, const void* host, int64_t bytes);

 private:
  Status Launch(const char* name, uint32_t variant, const void* params, int params_bytes, Grid grid,
                int64_t more_shared_bytes);
  StatusOr<void*> ScratchBytes(int64_t bytes);

  const Gpu& gpu_;
  Stream stream_;
  std::span<uint8_t> arena_;
  bool may_allocate_;
  absl::InlinedVector<void*, 8> allocated_;
};

}  // namespace kvs::gpu
