#include "gpu/runtime/transfer.h"

#include <algorithm>
#include <vector>

namespace kvs::gpu {
namespace {

// Calls copy(device address, host offset, bytes) for each run of adjacent blocks.
Status ForEachAdjacentRun(const DeviceBlocks& blocks,
                          absl::FunctionRef<Status(uint8_t*, int64_t, int64_t)> copy) {
  const std::span<uint8_t* const> at = blocks.addresses;
  for (int64_t begin = 0, end = 0; begin < std::ssize(at); begin = end) {
    for (end = begin + 1; end < std::ssize(at) && at[end] == at[end - 1] + blocks.block_bytes;)
      ++end;
    KVS_TRY(copy(at[begin], begin * blocks.block_bytes, (end - begin) * blocks.block_bytes));
  }
  return OkStatus();
}

}  // namespace

Status CopyToHost(Queue& queue, const DeviceBlocks& blocks, uint8_t* host) {
  Driver& driver = queue.gpu().driver();
  Status status = ForEachAdjacentRun(blocks, [&](uint8_t* from, int64_t offset, int64_t bytes) {
    return StatusOf(driver.Copy(host + offset, from, bytes, queue.stream()), "copy to the host");
  });
  status.Update(StatusOf(driver.Synchronize(queue.stream()), "copy to the host"));
  return status;
}

Status FillFromHost(Queue& queue, Runtime& runtime, const FillArgs& args) {
  const int64_t count = std::ssize(args.blocks.addresses);
  std::vector<uint8_t> host;
  for (int64_t first = 0; first < count; first += args.chunk_blocks) {
    const DeviceBlocks chunk{
        args.blocks.addresses.subspan(first, std::min(args.chunk_blocks, count - first)),
        args.blocks.block_bytes};
    host.resize(chunk.addresses.size() * chunk.block_bytes);
    KVS_TRY(args.fill(first / args.chunk_blocks, host));
    KVS_TRY(ForEachAdjacentRun(chunk, [&](uint8_t* to, int64_t offset, int64_t bytes) {
      return runtime.CopyToDevice(host.data() + offset, bytes, to, queue.stream());
    }));
  }
  return StatusOf(queue.gpu().driver().Synchronize(queue.stream()), "copy to the device");
}

}  // namespace kvs::gpu
