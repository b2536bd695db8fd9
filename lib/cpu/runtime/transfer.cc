#include "cpu/runtime/transfer.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <exception>
#include <mutex>

namespace kvs::cpu {
namespace {

// A chunk is filled in place if its blocks are adjacent, as a new sequence's mostly are.
Status FillChunk(const FillArgs& args, int64_t chunk, uint8_t* staging) {
  const int64_t block_bytes = args.blocks.block_bytes;
  auto blocks = args.blocks.addresses.subspan(chunk * args.chunk_blocks);
  blocks = blocks.first(std::min<size_t>(blocks.size(), args.chunk_blocks));
  const size_t bytes = blocks.size() * block_bytes;
  const auto apart = [&](const uint8_t* a, const uint8_t* b) { return a + block_bytes != b; };
  if (std::adjacent_find(blocks.begin(), blocks.end(), apart) == blocks.end())
    return args.fill(chunk, {blocks[0], bytes});
  KVS_TRY(args.fill(chunk, {staging, bytes}));
  for (uint8_t* block : blocks) {
    std::memcpy(block, staging, block_bytes);
    staging += block_bytes;
  }
  return OkStatus();
}

}  // namespace

void CopyToHost(const DeviceBlocks& blocks, uint8_t* host) {
  for (const uint8_t* block : blocks.addresses) {
    std::memcpy(host, block, blocks.block_bytes);
    host += blocks.block_bytes;
  }
}

Status FillFromHost(Executor& executor, const FillArgs& args) {
  // More threads than this gain nothing over memory or a disk, and each has a staging buffer.
  constexpr int64_t kMostWorkers = 16;
  const int64_t chunks = CeilDiv(std::ssize(args.blocks.addresses), args.chunk_blocks);
  const int64_t chunk_bytes = args.chunk_blocks * args.blocks.block_bytes;
  // Each takes a run of chunks, so that two seldom fault on one huge page.
  const int64_t runs = std::min(chunks, kMostWorkers);
  std::atomic<int64_t> first_bad{chunks};
  std::mutex mutex;
  Status error;
  std::exception_ptr thrown;
  const auto fail = [&](int64_t chunk, Status status, std::exception_ptr exception) {
    const std::lock_guard lock(mutex);
    if (chunk >= first_bad) return;
    first_bad = chunk;
    error = std::move(status);
    thrown = std::move(exception);
  };
  executor.ForEach({runs, chunks * chunk_bytes / 4, chunk_bytes}, [&](int64_t run, Arena arena) {
    uint8_t* staging = arena.Take<uint8_t>(chunk_bytes);
    const int64_t end = chunks * (run + 1) / runs;
    for (int64_t chunk = chunks * run / runs; chunk < std::min(end, first_bad.load()); ++chunk) {
      try {
        if (Status status = FillChunk(args, chunk, staging); !status.ok())
          fail(chunk, std::move(status), nullptr);
      } catch (...) {
        fail(chunk, OkStatus(), std::current_exception());
      }
    }
  });
  if (thrown) std::rethrow_exception(thrown);
  return error;
}

}  // namespace kvs::cpu
