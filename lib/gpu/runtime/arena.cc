#include "gpu/runtime/arena.h"

#include <algorithm>
#include <bit>

#include "absl/cleanup/cleanup.h"

namespace kvs::gpu {
namespace {

// Powers of two, so that a request that grows a little with each call finds its last block.
int64_t BlockBytes(int64_t bytes) {
  constexpr int64_t kLeast = 4096;
  if (bytes > kInt64Max / 2) return bytes;
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(bytes, kLeast)));
}

}  // namespace

StatusOr<std::unique_ptr<Arena>> Arena::Make(const Gpu& gpu) {
  std::unique_ptr<Arena> arena(new Arena(gpu));
  KVS_TRY(StatusOf(gpu.driver().CreateStream(&arena->relay_), "make a stream"));
  return arena;
}

Arena::~Arena() {
  for (const auto& [key, block] : freed_) Destroy(block);
  if (relay_ != nullptr) driver_.DestroyStream(relay_);
}

void Arena::Destroy(const Block& block) noexcept {
  if (block.data != nullptr) driver_.Free(block.data);
  if (block.freed != nullptr) driver_.DestroyEvent(block.freed);
}

// A capture reuses only its own blocks. Some releases of HIP break it if any event is queried.
Arena::Blocks::node_type Arena::Reuse(Stream stream, uint64_t capture, int64_t bytes) {
  const auto end = freed_.upper_bound({capture, BlockBytes(bytes)});
  for (auto found = freed_.lower_bound({capture, bytes}); found != end; ++found) {
    const Block& block = found->second;
    // HIP reuses a stream's handle only after that stream's work.
    const bool in_order = block.stream == stream && (capture != 0 || !IsPerThread(stream));
    if (in_order || (capture == 0 && driver_.HasPassed(block.freed))) return freed_.extract(found);
  }
  return {};
}

DriverResult Arena::AllocateOn(Stream stream, int64_t bytes, void** data) {
  const uint64_t capture = driver_.CaptureId(stream);
  const std::lock_guard lock(mutex_);
  Blocks::node_type node = Reuse(stream, capture, bytes);
  const absl::Cleanup undo = [&] {
    if (!node.empty()) Destroy(node.mapped());
  };
  if (node.empty()) {
    node = freed_.extract(freed_.emplace(Key{capture, BlockBytes(bytes)}, Block{}));
    Block& block = node.mapped();
    DriverResult result = driver_.CreateEvent(&block.freed);
    if (result.ok()) result = driver_.Allocate(node.key().bytes, &block.data);
    if (result.kind == DriverResult::kOutOfMemory && block.freed != nullptr) {
      TrimLocked(0);
      node.key().bytes = bytes;
      result = driver_.Allocate(bytes, &block.data);
    }
    if (!result.ok()) return result;
  }
  node.mapped().stream = stream;
  void* const block = node.mapped().data;
  taken_[block].swap(node);
  *data = block;
  return {};
}

void Arena::FreeOn(Stream stream, std::span<void* const> blocks) noexcept {
  const std::lock_guard lock(mutex_);
  const bool captured = taken_.find(blocks[0])->second.key().capture != 0;
  const bool followed = !captured && gpu_.Order(stream, relay_).ok();
  for (void* data : blocks) {
    Blocks::node_type node = std::move(taken_.extract(data).mapped());
    if (captured || (followed && driver_.Record(node.mapped().freed, relay_).ok())) {
      freed_.insert(std::move(node));
    } else {
      Destroy(node.mapped());
    }
  }
}

bool Arena::Trim(uint64_t capture) noexcept {
  const std::lock_guard lock(mutex_);
  return TrimLocked(capture);
}

bool Arena::TrimLocked(uint64_t capture) noexcept {
  const auto begin = freed_.lower_bound({capture, 0});
  const auto end = freed_.upper_bound({capture, kInt64Max});
  if (begin == end) return false;
  std::for_each(begin, end, [this](const auto& entry) { Destroy(entry.second); });
  freed_.erase(begin, end);
  return true;
}

}  // namespace kvs::gpu
