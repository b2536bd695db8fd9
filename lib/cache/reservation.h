// Spare pages for many chains at once: all of them, or none.
#pragma once

#include "absl/container/inlined_vector.h"
#include "cache/cache.h"
#include "cache/page_chain.h"

namespace kvs {

// Unless Keep is called, the destructor takes the pool's lock and gives the pages back.
class Reservation {
 public:
  explicit Reservation(Cache& cache) : cache_(cache) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  // Asks that `chain` have `spares` in all, and room for `tokens` more.
  void Add(PageChain& chain, const PageCounts& spares, int64_t tokens);
  int64_t bytes() const { return bytes_; }

  // Whether the pages can be had without an eviction.
  bool Fits(PagePool& pool) const {
    return bytes_ <= pool.bytes_free() && (!pool.shares_block() || pool.Gather(Missing(pool)));
  }
  // Checks that the pages would fit, and makes room in the tables. It takes and evicts no page.
  Status Prepare(const PagePool& pool);
  // Evicts stored prefixes if it must, so it comes after every check that could refuse the call. If
  // it fails, it has acquired nothing.
  Status Acquire(PagePool& pool);
  void Keep() { acquired_ = false; }

 private:
  struct Request {
    PageChain* chain;
    PageCounts before;
    PageCounts wanted;
    int64_t tokens;
  };

  ClassCounts Missing(const PagePool& pool) const;
  void GiveBack(PagePool& pool) noexcept;

  Cache& cache_;
  absl::InlinedVector<Request, 2> requests_;
  int64_t bytes_ = 0;
  bool acquired_ = false;
};

}  // namespace kvs
