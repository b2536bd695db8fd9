#include "gpu_emulator/chunk_copies.h"

#include <cstring>
#include <utility>
#include <vector>

#include "gpu_emulator/block.h"
#include "gpu_emulator/launch.h"
#include "gpu_emulator/pages.h"

namespace kvs::emulator {
namespace {

constexpr int kChunkBytes = 16;

struct ChunkCopy {
  void* shared;
  const void* global;
  int64_t group;
};

struct ThreadCopies {
  std::vector<ChunkCopy> pending;
  int64_t open_group = 0;
};

ThreadCopies chunk_copies[kMostThreads];
int64_t copied_bytes = 0;

void LandGroupsBefore(int64_t group) {
  std::vector<ChunkCopy>& pending = chunk_copies[position.thread].pending;
  auto copy = pending.begin();
  for (; copy != pending.end() && copy->group < group; ++copy)
    std::memcpy(copy->shared, copy->global, kChunkBytes);
  pending.erase(pending.begin(), copy);
}

}  // namespace

void StartChunkCopy(void* shared, const void* global, bool valid) {
  static constexpr uint32_t kZeros[4] = {};
  static constexpr uint32_t kSpoilt[4] = {kPoisonWord, kPoisonWord, kPoisonWord, kPoisonWord};
  CheckShared("an asynchronous copy", shared, kChunkBytes, kChunkBytes);
  if (valid && reinterpret_cast<uintptr_t>(global) % kChunkBytes != 0)
    Fail("an asynchronous copy from %p is not aligned to 16", global);
  if (valid && !running.memory->Holds(global, kChunkBytes))
    Fail("an asynchronous copy from %p is outside device memory", global);
  copied_bytes += valid ? kChunkBytes : 0;
  std::memcpy(shared, kSpoilt, kChunkBytes);
  ThreadCopies& copies = chunk_copies[position.thread];
  copies.pending.push_back({shared, valid ? global : kZeros, copies.open_group});
}

void CommitChunkCopies() { ++chunk_copies[position.thread].open_group; }

void AwaitChunkCopies(int pending, Site site) {
  if (!IsSkipped(Sabotage::kWait, site))
    LandGroupsBefore(chunk_copies[position.thread].open_group - pending);
}

void FinishChunkCopies() { chunk_copies[position.thread].pending.clear(); }

int64_t TakeCopiedBytes() { return std::exchange(copied_bytes, 0); }

void DropChunkCopies() {
  for (ThreadCopies& copies : chunk_copies) copies.pending.clear();
}

}  // namespace kvs::emulator
