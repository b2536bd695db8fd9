// The device memory of caches and indexes.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "gpu/runtime/stream_order.h"

namespace kvs::gpu {

// Mapping and unmapping make the host wait for the device, so they are rare: a range maps large
// pieces, and an eighth ahead of what it has. A piece of free pages keeps its memory until another
// range maps some, and then only gives it up if much is idle or there is no room for both.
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

  // Unmaps idle pieces of the ranges other than `spared`, until `bytes` are freed or none is left.
  void UnmapIdle(int64_t bytes, const MappedRange* spared);

  const Gpu& gpu_;
  StreamOrder& order_;
  std::atomic<bool> upload_failed_{false};
  std::mutex mutex_;  // Of the ranges and their pieces.
  std::vector<MappedRange*> ranges_;
};

}  // namespace kvs::gpu
