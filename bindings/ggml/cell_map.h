// Where each of a layer's cells lies. llama.cpp gives a token any free cell, so sequences end up
// interleaved and full of holes. Here a token follows the one before it in its own sequence's page,
// whatever its cell.
#pragma once

#include <span>
#include <vector>

#include "slots.h"

namespace kvs_ggml {

// The slots of a page whose keys have been shifted by one distance, in all, since being stored.
struct Frame {
  int32_t offset;
  SlotBits slots;
};

struct Page {
  enum class Age : uint8_t {
    kFirst,   // A sequence's first page, which stays in 16 bits for its attention sink.
    kRecent,  // Its newest page, or the one before.
    kOld,     // To be sealed. It takes no more tokens.
    kPacked,  // Old, and filled from pages that had too few visible tokens.
  };

  bool old() const { return age >= Age::kOld; }
  int32_t OffsetOf(int slot) const;

  SlotBits live = 0;  // Slots that a cell names, even one that llama.cpp has since removed.
  int64_t order = 0;  // Rises along a sequence.
  Age age = Age::kRecent;
  int32_t before = -1;  // The sequence's previous page, if that still has `before_order`.
  int64_t before_order = 0;
  std::vector<Frame> frames;  // In the order of their first slots.
};

// What keeps the pages' bytes.
class PageKeeper {
 public:
  virtual ~PageKeeper() = default;

  // Gives a new page its 16-bit bytes, so that filling it cannot fail.
  virtual void Add(int32_t page) = 0;
  // None of these can fail. A move is between pages that have not been retired.
  virtual void Move(Place from, Place to) = 0;
  virtual void Retire(int32_t page) = 0;
  virtual void Drop(int32_t page) = 0;
};

// A call that throws std::bad_alloc leaves the map consistent.
class CellMap {
 public:
  explicit CellMap(PageKeeper& keeper) : keeper_(keeper) {}

  Place PlaceOf(Cell cell) const { return cell < std::ssize(places_) ? places_[cell] : Place(); }
  Cell end() const { return static_cast<Cell>(places_.size()); }  // No cell from here has a place.
  int64_t live_cells() const { return live_cells_; }
  const std::vector<Page>& pages() const { return pages_; }
  // A hash of every change. Layers with equal histories have equal maps, and so share their plans.
  uint64_t history() const { return history_; }

  // A request that is shorter than the one before overwrites all but the end of it. These are the
  // cells of such ends, oldest first, outside the pages `in_view`; none while they take few pages.
  std::vector<Cell> Remnants(std::span<const int32_t> in_view) const;

  // It cannot fail.
  void Erase(Cell cell);
  // Places an erased cell after another in its sequence, and in that one's frame. Without `after`,
  // it begins a sequence.
  Place Append(Cell cell, Place after);
  // Moves a cell to follow `after`, or to a new packed page, with offset 0 and no contents. If it
  // fails, the cell stays as it was.
  Place Pack(Cell cell, Place after);
  void Shift(Cell cell, int32_t distance);

  // For rebuilding known pages. A new page is the newest, and must be given `cell` at once.
  int32_t NewPageFor(Cell cell, Page::Age age, int32_t before);
  void Put(Cell cell, Place place, int32_t offset);
  void Retire(int32_t page);

  void Clear();

 private:
  int32_t NewPage(Page::Age age, int64_t order, int32_t before);
  bool IsRemnant(const Page& page) const;
  void AgePagesBefore(int32_t newest);
  void TopUp(int32_t page, int32_t from);
  void MakeRoom(Cell cell);
  void Record(int64_t first, int64_t second);

  PageKeeper& keeper_;
  std::vector<Place> places_;
  std::vector<Page> pages_;
  std::vector<int32_t> free_pages_;
  int64_t live_cells_ = 0;
  int64_t last_order_ = 0;
  uint64_t history_ = 0;
};

}  // namespace kvs_ggml
