#include "cache/append.h"

#include "core/blame.h"

namespace kvs {

Status Append::Prepare() {
  plans_.resize(sequences_.size());
  const Cache::LockedPool pool(cache_);
  for (size_t index = 0; index < plans_.size(); ++index) {
    const size_t first_write = writes_.size();
    const Status status =
        Chain(index).PlanAppend(cache_.backend(), *pool, rows_[index], plans_[index], writes_);
    if (absl::IsFailedPrecondition(status)) return OfSequence(static_cast<int64_t>(index), status);
    KVS_TRY(status);
    for (PageWrite& write : std::span(writes_).subspan(first_write))
      write.sequence = static_cast<int32_t>(index);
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

void Append::Omit(size_t index, int64_t removed_rows) noexcept {
  const auto own = static_cast<int32_t>(index);
  const auto is_own = [own](const PageWrite& write) { return write.sequence == own; };
  writes_.erase(std::remove_if(writes_.begin(), writes_.end(), is_own), writes_.end());
  for (PageWrite& write : writes_) write.first_row -= write.sequence > own ? removed_rows : 0;
  if (const std::optional<DivisorFit>& fit = plans_[index].fit)
    std::erase_if(fits_, [&](const DivisorFit& other) { return other.divisors == fit->divisors; });
}

void Append::Settle() noexcept {
  const Cache::LockedPool pool(cache_);
  for (size_t index = 0; index < plans_.size(); ++index) Chain(index).Settle(*pool, plans_[index]);
  pool->Trim();
}

}  // namespace kvs
