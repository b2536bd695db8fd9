#include "cache/append.h"

namespace kvs {

Status Append::Prepare() {
  plans_.resize(sequences_.size());
  const Cache::LockedPool pool(cache_);
  for (size_t index = 0; index < plans_.size(); ++index) {
    KVS_TRY(Chain(index).PlanAppend(cache_.backend(), *pool, rows_[index], plans_[index], writes_));
    if (const auto& fit = plans_[index].fit) fits_.push_back(*fit);
    reservation_.Add(Chain(index), plans_[index].spares_needed, rows_[index].count);
  }
  return reservation_.Fits(*pool) ? Acquire(*pool) : reservation_.Prepare(*pool);
}

Status Append::AcquireTogether(std::span<Append* const> appends) {
  int64_t bytes = 0;
  for (const Append* append : appends) {
    if (!append->acquired_) bytes = SaturatingAdd(bytes, append->reservation_.bytes());
  }
  if (bytes == 0) return OkStatus();
  const Cache::LockedPool pool(appends[0]->cache_);
  KVS_TRY(pool->CheckRoomAfterEviction(bytes));
  for (Append* append : appends) {
    if (!append->acquired_) KVS_TRY(append->Acquire(*pool));
  }
  return OkStatus();
}

Status Append::Acquire(PagePool& pool) {
  KVS_TRY(reservation_.Acquire(pool));
  acquired_ = true;
  for (size_t index = 0; index < plans_.size(); ++index)
    Chain(index).AssignTargets(plans_[index], writes_);
  return OkStatus();
}

Status Append::Commit(const Tensor& keys, const Tensor& values, Stream stream) {
  KVS_TRY(Write(keys, values, stream));
  Finish();
  return OkStatus();
}

Status Append::Write(const Tensor& keys, const Tensor& values, Stream stream) {
  if (!acquired_) {
    if (cache_.backend().runtime().IsCapturing(stream))
      return FailedPrecondition(
          "stream is being captured, and a call on a cache cannot be replayed");
    KVS_TRY(Acquire(*Cache::LockedPool(cache_)));
  }
  const WriteArgs args{&cache_.stored_layers()[layer_].storage, writes_, keys, values, {}, fits_};
  return cache_.backend().WritePages(args, stream);
}

void Append::Finish() noexcept {
  Advance();
  Settle();
}

void Append::Advance() noexcept {
  reservation_.Keep();
  for (size_t index = 0; index < plans_.size(); ++index)
    Chain(index).Advance(plans_[index], writes_);
}

void Append::Settle() noexcept {
  const Cache::LockedPool pool(cache_);
  for (size_t index = 0; index < plans_.size(); ++index) Chain(index).Settle(*pool, plans_[index]);
  pool->Trim();
}

}  // namespace kvs
