// Places the pages of all sizes in one block of the cache's capacity, for a device that cannot
// commit memory on demand.
//
// Page `id` of a class lies at `origin + id * page_bytes`, so the classes' slots overlap, and a
// class owns a slot only while no other owns a byte of it. Sealed classes grow from the start, and
// unsealed ones from the end. No page moves, so the gaps that small pages leave may be useless to
// large ones. A class therefore keeps its free slots, up to its share, until the class that wants
// them has nothing left to evict.
#pragma once

#include <span>

#include "cache/pool/size_class.h"

namespace kvs {

class SharedBlock {
 public:
  // Gives each class its origin, and its share as free pages. The classes must outlive it.
  SharedBlock(std::span<SizeClass> classes, int64_t bytes);

  // Whether it could give each class that many free pages. If not, the caller should evict.
  bool Gather(const ClassCounts& wanted);
  // False if no eviction could make Gather succeed.
  bool MayFitAfterEviction(const ClassCounts& wanted) const;

 private:
  // What is in a slot's way, from the easiest to clear to the hardest.
  enum Obstacle : uint8_t { kNothing, kSpare, kFree, kEvictable, kTaken };

  // The free pages that `owner` gives up as soon as `taker` wants them.
  static int64_t SparePages(const SizeClass& owner, const SizeClass& taker);
  int64_t SpareBytes(const SizeClass& taker) const;
  std::vector<Obstacle> ObstaclesFor(const SizeClass& taker, const ClassCounts& wanted) const;
  // Takes slots with obstacles up to `worst`, and returns whether the class now has enough.
  bool Claim(size_t size_class, Obstacle worst, const ClassCounts& wanted);

  std::span<SizeClass> classes_;
  int64_t bytes_;
  // For each class, the spare bytes when they last proved too scattered. Looking reads every slot,
  // so it waits until there are clearly more.
  std::vector<int64_t> refused_at_;
};

}  // namespace kvs
