#include "cache/reservation.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"

namespace kvs {

Reservation::~Reservation() {
  if (acquired_) GiveBack(*Cache::LockedPool(cache_));
}

void Reservation::GiveBack(PagePool& pool) noexcept {
  for (const Request& request : requests_) request.chain->DropSpares(pool, request.before);
  pool.Trim();
}

void Reservation::Add(PageChain& chain, const PageCounts& spares, int64_t tokens) {
  const PageCounts before = chain.spares();
  const PageCounts missing{std::max<int64_t>(spares[kUnsealed] - before[kUnsealed], 0),
                           std::max<int64_t>(spares[kSealed] - before[kSealed], 0)};
  requests_.push_back({&chain, before, spares, tokens});
  bytes_ = SaturatingAdd(bytes_, chain.layer().Bytes(missing));
}

ClassCounts Reservation::Missing(const PagePool& pool) const {
  ClassCounts pages = pool.NoPages();
  for (const Request& request : requests_) {
    for (int kind = 0; kind < kPageKinds; ++kind) {
      pages[request.chain->layer().size_classes[kind]] +=
          std::max<int64_t>(request.wanted[kind] - request.before[kind], 0);
    }
  }
  return pages;
}

Status Reservation::Prepare(const PagePool& pool) {
  KVS_TRY(pool.CheckRoomAfterEviction(bytes_));
  if (pool.shares_block()) KVS_TRY(pool.CheckPlacesAfterEviction(Missing(pool)));
  for (const Request& request : requests_)
    KVS_TRY(request.chain->MakeRoom(cache_.backend(), request.chain->length() + request.tokens));
  return OkStatus();
}

Status Reservation::Acquire(PagePool& pool) {
  if (!Fits(pool)) {
    KVS_TRY(Prepare(pool));
    cache_.prefixes().MakeRoom(pool, bytes_);
    for (int64_t bytes = bytes_; !Fits(pool); bytes = SaturatingMul(bytes, 2)) {
      if (cache_.prefixes().Evict(pool, bytes) == 0) return pool.NoPlaces();
    }
  }
  absl::Cleanup undo = [&] { GiveBack(pool); };
  for (const Request& request : requests_) {
    KVS_TRY(request.chain->TakeSpares(cache_.backend(), pool, request.wanted, request.tokens));
  }
  std::move(undo).Cancel();
  acquired_ = true;
  return OkStatus();
}

}  // namespace kvs
