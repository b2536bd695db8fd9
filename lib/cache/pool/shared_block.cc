#include "cache/pool/shared_block.h"

#include <algorithm>
#include <functional>

namespace kvs {
namespace {

// A class claims up to this part of the block beyond its need, so that claims are rare.
constexpr int64_t kClaimsToFill = 64;

// The elements of `slots`, which has one for each of `taker`'s, that overlap a page of `owner`.
template <class T>
std::span<T> Overlapping(std::vector<T>& slots, const SizeClass& taker, const SizeClass& owner,
                         int64_t id) {
  const int64_t begin = owner.origin + id * owner.page_bytes - taker.origin;
  const int64_t end = std::max<int64_t>(begin + owner.page_bytes, 0);
  const int64_t last = std::min<int64_t>(CeilDiv(end, taker.page_bytes), std::ssize(slots));
  return std::span(slots).first(last).subspan(
      std::clamp<int64_t>(begin / taker.page_bytes, 0, last));
}

// Index `nth` of `count` rising addresses, counted from the class's own end of the block.
int64_t FromOwnEnd(const SizeClass& sizes, int64_t nth, int64_t count) {
  return sizes.sealed ? nth : count - 1 - nth;
}

}  // namespace

SharedBlock::SharedBlock(std::span<SizeClass> classes, int64_t bytes)
    : classes_(classes), bytes_(bytes / 64 * 64), refused_at_(classes.size(), -bytes) {
  int64_t bottom = 0;
  int64_t top = bytes_;
  for (SizeClass& sizes : classes_) {
    const int64_t share_bytes = sizes.share * sizes.page_bytes;
    (sizes.sealed ? bottom : top) += sizes.sealed ? share_bytes : -share_bytes;
    const int64_t begin = sizes.sealed ? bottom - share_bytes : top;
    sizes.origin = begin % sizes.page_bytes;
    sizes.references.resize(
        std::min((bytes_ - sizes.origin) / sizes.page_bytes, PageRef::kMaxPages));
    sizes.free.reserve(sizes.references.size());
    const int64_t first = begin / sizes.page_bytes;
    for (int64_t id = std::min<int64_t>(first + sizes.share, std::ssize(sizes.references));
         id-- > first;)
      sizes.free.push_back(static_cast<uint32_t>(id));
    sizes.owned = std::ssize(sizes.free);
  }
}

// A sealed page is the smaller, so it can use the room again when an unsealed one gives it back.
int64_t SharedBlock::SparePages(const SizeClass& owner, const SizeClass& taker) {
  if (&owner == &taker) return 0;
  const int64_t kept = owner.sealed && !taker.sealed ? 0 : owner.share;
  return std::clamp<int64_t>(owner.owned - kept, 0, std::ssize(owner.free));
}

int64_t SharedBlock::SpareBytes(const SizeClass& taker) const {
  int64_t bytes = bytes_;
  for (const SizeClass& owner : classes_)
    bytes -= (owner.owned - SparePages(owner, taker)) * owner.page_bytes;
  return bytes;
}

std::vector<SharedBlock::Obstacle> SharedBlock::ObstaclesFor(const SizeClass& taker,
                                                             const ClassCounts& wanted) const {
  std::vector<Obstacle> slots(taker.references.size(), kNothing);
  for (size_t index = 0; index < classes_.size(); ++index) {
    SizeClass& owner = classes_[index];
    const auto place = [&](int64_t id, Obstacle obstacle) {
      for (Obstacle& slot : Overlapping(slots, taker, owner, id)) slot = std::max(slot, obstacle);
    };
    for (int64_t id = 0; id < std::ssize(owner.references); ++id) {
      const auto& [held, kept, digest] = owner.references[id];
      if (held > 0 || kept > 0) place(id, held > 0 ? kTaken : kEvictable);
    }
    // The pages that it keeps are those nearest its own end.
    std::ranges::sort(owner.free, std::greater());
    const int64_t count = std::ssize(owner.free);
    const int64_t first_spare = count - SparePages(owner, taker);
    for (int64_t nth = 0; nth < count; ++nth) {
      place(owner.free[count - 1 - FromOwnEnd(owner, nth, count)], nth < wanted[index] ? kTaken
                                                                   : nth < first_spare ? kFree
                                                                                       : kSpare);
    }
  }
  return slots;
}

bool SharedBlock::Claim(size_t size_class, Obstacle worst, const ClassCounts& wanted) {
  SizeClass& taker = classes_[size_class];
  std::vector<Obstacle> slots = ObstaclesFor(taker, wanted);
  const int64_t missing = wanted[size_class] - std::ssize(taker.free);
  const int64_t surplus =
      std::ranges::count_if(slots, [&](Obstacle slot) { return slot <= worst; }) - missing;
  if (worst > kSpare && surplus < 0) return false;
  const int64_t ahead = worst > kSpare ? 0 : bytes_ / kClaimsToFill / taker.page_bytes;
  int64_t left = missing + std::clamp<int64_t>(surplus / 2, 0, ahead);

  std::vector<uint8_t> claimed(slots.size());
  for (int obstacle = kNothing; obstacle <= worst; ++obstacle) {
    for (int64_t nth = 0; nth < std::ssize(slots) && left > 0; ++nth) {
      const int64_t id = FromOwnEnd(taker, nth, std::ssize(slots));
      if (slots[id] != obstacle) continue;
      claimed[id] = 1;
      taker.free.push_back(static_cast<uint32_t>(id));
      ++taker.owned;
      --left;
    }
  }
  std::ranges::sort(taker.free, std::greater());
  for (SizeClass& owner : classes_) {
    if (&owner == &taker) continue;
    owner.owned -= static_cast<int64_t>(std::erase_if(owner.free, [&](uint32_t id) {
      return std::ranges::count(Overlapping(claimed, taker, owner, id), 1) > 0;
    }));
  }
  return surplus >= 0;
}

bool SharedBlock::Gather(const ClassCounts& wanted) {
  for (size_t index = 0; index < classes_.size(); ++index) {
    const SizeClass& sizes = classes_[index];
    if (std::ssize(sizes.free) >= wanted[index]) continue;
    const int64_t spare = SpareBytes(sizes);
    int64_t& refused_at = refused_at_[index];
    refused_at = std::min(refused_at, spare);
    if (spare > refused_at + bytes_ / kClaimsToFill) {
      if (Claim(index, kSpare, wanted)) continue;
      refused_at = SpareBytes(sizes);
    }
    if (sizes.evictable > 0 || !Claim(index, kFree, wanted)) return false;
  }
  return true;
}

bool SharedBlock::MayFitAfterEviction(const ClassCounts& wanted) const {
  for (size_t index = 0; index < classes_.size(); ++index) {
    const SizeClass& sizes = classes_[index];
    const int64_t missing = wanted[index] - std::ssize(sizes.free);
    if (missing <= sizes.evictable) continue;
    const auto clears = [](Obstacle slot) { return slot <= kEvictable; };
    if (std::ranges::count_if(ObstaclesFor(sizes, wanted), clears) < missing) return false;
  }
  return true;
}

}  // namespace kvs
