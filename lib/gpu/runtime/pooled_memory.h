// The device memory of caches and indexes.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "gpu/runtime/stream_order.h"

namespace kvs::gpu {

// Unmapping makes the host wait for the device, so a free page keeps its memory until pages of
// another size need it. What is mapped is therefore never more than the most that was in use.
class PooledMemory {
 public:
  PooledMemory(const Gpu& gpu, StreamOrder& order) : gpu_(gpu), order_(order) {}

  StatusOr<std::unique_ptr<DeviceBuffer>> Allocate(int64_t bytes);
  StatusOr<std::unique_ptr<AddressRange>> ReserveAddresses(int64_t bytes);

  // An error once an upload has failed, since a page table may then be stale.
  Status CheckUploads() const;

 private:
  class Buffer;
  class WholeRange;
  class MappedRange;

  bool UnmapAnIdleGranule();

  const Gpu& gpu_;
  StreamOrder& order_;
  std::atomic<bool> upload_failed_{false};
  std::mutex mutex_;  // Of the ranges and their granules.
  std::vector<MappedRange*> ranges_;
};

}  // namespace kvs::gpu
