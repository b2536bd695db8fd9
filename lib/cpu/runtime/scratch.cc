#include "cpu/runtime/scratch.h"

#include <new>

namespace kvs::cpu {
namespace {

constexpr int64_t kLargestKept = int64_t{64} << 20;
constexpr std::align_val_t kAlignment{kCacheLine};

}  // namespace

struct ScratchStore::Block {
  explicit Block(int64_t size) : bytes(size), data(::operator new(size, kAlignment)) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { ::operator delete(data, kAlignment); }

  int64_t bytes;
  void* data;
};

ScratchStore::Lease::Lease(ScratchStore& store, int64_t bytes) : store_(store) {
  if (bytes == 0) return;
  for (std::atomic<Block*>& slot : store.idle_) {
    if (block_ == nullptr && slot != nullptr) block_.reset(slot.exchange(nullptr));
  }
  if (block_ == nullptr || block_->bytes < bytes) {
    block_.reset();
    block_ = std::make_unique<Block>(bytes);
  }
}

ScratchStore::Lease::~Lease() {
  if (block_ == nullptr || block_->bytes > kLargestKept) return;
  Block* block = block_.release();
  for (std::atomic<Block*>& slot : store_.idle_) {
    Block* empty = nullptr;
    if (slot.compare_exchange_strong(empty, block)) return;
  }
  delete block;
}

uint8_t* ScratchStore::Lease::data() const {
  return block_ == nullptr ? nullptr : static_cast<uint8_t*>(block_->data);
}

ScratchStore::~ScratchStore() {
  for (std::atomic<Block*>& slot : idle_) delete slot.load();
}

}  // namespace kvs::cpu
