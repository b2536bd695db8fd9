#include "cell_map.h"

#include <algorithm>
#include <cstdlib>

namespace kvs_ggml {
namespace {

// An endless stream's offset falls for ever, so past this its new tokens begin another frame.
constexpr int32_t kMostInheritedOffset = 1 << 30;

constexpr int kLeastFilledHoles = 4;

// Remnants are packed when there are this many, and they are this share of the pages.
constexpr int64_t kLeastRemnants = 8;
constexpr int64_t kLeastRemnantShareInverse = 16;

enum Change : int64_t { kErase = -1, kShift = -2, kNewPage = -3, kRetire = -4 };

void RemoveFromFrames(Page& page, int slot) {
  for (Frame& frame : page.frames) frame.slots &= ~SlotBit(slot);
  std::erase_if(page.frames, [](const Frame& frame) { return frame.slots == 0; });
}

void SetOffset(Page& page, int slot, int32_t offset) {
  page.frames.reserve(page.frames.size() + 1);
  RemoveFromFrames(page, slot);
  const auto found = std::ranges::find(page.frames, offset, &Frame::offset);
  (found != page.frames.end() ? *found : page.frames.emplace_back(Frame{offset, 0})).slots |=
      SlotBit(slot);
  if (page.frames.size() == 1) return;
  std::ranges::sort(page.frames, {}, [](Frame frame) { return std::countr_zero(frame.slots); });
}

// The first free slot after that one, or kSlots.
int NextFreeSlot(const Page& page, int slot) {
  return std::countr_zero(~page.live & ~SlotBits{1} << slot);
}

}  // namespace

int32_t Page::OffsetOf(int slot) const {
  for (const Frame& frame : frames) {
    if ((frame.slots & SlotBit(slot)) != 0) return frame.offset;
  }
  return 0;
}

std::vector<Cell> CellMap::Remnants(std::span<const int32_t> in_view) const {
  const int64_t least = std::max(kLeastRemnants, std::ssize(pages_) / kLeastRemnantShareInverse);
  const auto is_remnant = [&](const Page& page) { return IsRemnant(page); };
  if (std::ranges::count_if(pages_, is_remnant) < least) return {};
  std::vector<bool> chosen(pages_.size());
  std::transform(pages_.begin(), pages_.end(), chosen.begin(), is_remnant);
  for (const int32_t page : in_view) chosen[page] = false;
  if (std::ranges::count(chosen, true) < least) return {};
  std::vector<Cell> cells;
  for (Cell cell = 0; cell < end(); ++cell) {
    if (places_[cell].exists() && chosen[places_[cell].page()]) cells.push_back(cell);
  }
  std::ranges::stable_sort(cells, {},
                           [&](Cell cell) { return pages_[places_[cell].page()].order; });
  return cells;
}

// Never a packed page, or an idle sequence's tokens could be encoded again and again.
bool CellMap::IsRemnant(const Page& page) const {
  const auto lost_start = [](const Page& which) { return (which.live & SlotBit(0)) == 0; };
  if (page.live == 0 || page.age == Page::Age::kPacked) return false;
  if (lost_start(page)) return !page.old() || std::popcount(page.live) <= kSlots / 2;
  if (page.age != Page::Age::kRecent || page.before < 0) return false;
  return pages_[page.before].order != page.before_order || lost_start(pages_[page.before]);
}

void CellMap::Erase(Cell cell) {
  const Place place = PlaceOf(cell);
  if (!place.exists()) return;
  Page& page = pages_[place.page()];
  page.live &= ~SlotBit(place.slot());
  RemoveFromFrames(page, place.slot());
  places_[cell] = Place();
  --live_cells_;
  Record(kErase, cell);
  if (page.live != 0) return;
  keeper_.Drop(place.page());
  page.age = Page::Age::kOld;
  free_pages_.push_back(place.page());
}

Place CellMap::Append(Cell cell, Place after) {
  if (!after.exists()) {
    Put(cell, {NewPageFor(cell, Page::Age::kFirst, -1), 0}, 0);
    return places_[cell];
  }
  const Page& page = pages_[after.page()];
  const int32_t inherited = page.OffsetOf(after.slot());
  const int32_t offset = std::abs(inherited) <= kMostInheritedOffset ? inherited : 0;
  if (const int slot = NextFreeSlot(page, after.slot()); slot < kSlots && !page.old()) {
    Put(cell, {after.page(), slot}, offset);
  } else {
    Put(cell, {NewPageFor(cell, Page::Age::kRecent, after.page()), 0}, offset);
    AgePagesBefore(places_[cell].page());
  }
  return places_[cell];
}

Place CellMap::Pack(Cell cell, Place after) {
  const bool fits = after.exists() && after.slot() + 1 < kSlots;
  const int64_t order = pages_[places_[cell].page()].order;
  const Place place = fits ? Place(after.page(), after.slot() + 1)
                           : Place(NewPage(Page::Age::kPacked, order, -1), 0);
  Erase(cell);
  Put(cell, place, 0);
  return place;
}

void CellMap::Shift(Cell cell, int32_t distance) {
  const Place place = PlaceOf(cell);
  if (!place.exists() || distance == 0) return;
  Page& page = pages_[place.page()];
  SetOffset(page, place.slot(),
            static_cast<int32_t>(int64_t{page.OffsetOf(place.slot())} + distance));
  Record(kShift, cell);
  Record(kShift, distance);
}

void CellMap::Put(Cell cell, Place place, int32_t offset) {
  MakeRoom(cell);
  Page& page = pages_[place.page()];
  SetOffset(page, place.slot(), offset);
  page.live |= SlotBit(place.slot());
  places_[cell] = place;
  ++live_cells_;
  Record(cell, place.page());
  Record(place.slot(), offset);
}

void CellMap::Clear() {
  places_ = std::vector<Place>();
  pages_ = std::vector<Page>();
  free_pages_ = std::vector<int32_t>();
  live_cells_ = last_order_ = 0;
  history_ = 0;
}

int32_t CellMap::NewPageFor(Cell cell, Page::Age age, int32_t before) {
  MakeRoom(cell);
  return NewPage(age, last_order_ + 1, before);
}

int32_t CellMap::NewPage(Page::Age age, int64_t order, int32_t before) {
  if (free_pages_.empty()) {
    // Room for every page, so that Erase never allocates.
    if (free_pages_.capacity() <= pages_.size()) free_pages_.reserve(2 * pages_.size() + 1);
    pages_.emplace_back();
    free_pages_.push_back(static_cast<int32_t>(pages_.size() - 1));
  }
  const int32_t id = free_pages_.back();
  Page& page = pages_[id];
  page.frames.reserve(2);  // So that Put cannot fail while the page has one frame.
  keeper_.Add(id);
  free_pages_.pop_back();
  page.age = age;
  page.order = order;
  page.before = before;
  page.before_order = before >= 0 ? pages_[before].order : 0;
  last_order_ = std::max(last_order_, order);
  if (page.old()) keeper_.Retire(id);
  Record(kNewPage, order);
  Record(static_cast<int64_t>(age), before);
  return id;
}

// Retires the page before the last full one, unless it has room for all of that one's tokens.
void CellMap::AgePagesBefore(int32_t newest) {
  const int32_t last = pages_[newest].before;
  const int32_t older = pages_[last].before;
  if (older < 0 || pages_[older].order != pages_[last].before_order) return;
  if (pages_[older].age != Page::Age::kRecent) return;
  if (pages_[last].age == Page::Age::kRecent) TopUp(older, last);
  if (pages_[last].live != 0) return Retire(older);
  pages_[newest].before = older;
  pages_[newest].before_order = pages_[older].order;
}

// Rejected drafts and dead branches leave holes. Before sealing, filling them loses nothing.
void CellMap::TopUp(int32_t page, int32_t from) {
  if (std::popcount(~pages_[page].live) < kLeastFilledHoles) return;
  Cell cells[kSlots] = {};
  for (Cell cell = 0; cell < end(); ++cell) {
    if (places_[cell].page() == from) cells[places_[cell].slot()] = cell;
  }
  ForEachBit(pages_[from].live, [&](int slot) {
    if (~pages_[page].live == 0) return;
    const Place hole(page, std::countr_one(pages_[page].live));
    const int32_t offset = pages_[from].OffsetOf(slot);
    pages_[page].frames.reserve(pages_[page].frames.size() + 2);
    keeper_.Move({from, slot}, hole);
    Erase(cells[slot]);
    Put(cells[slot], hole, offset);
  });
}

void CellMap::Retire(int32_t page) {
  if (pages_[page].age != Page::Age::kRecent) return;
  pages_[page].age = Page::Age::kOld;
  keeper_.Retire(page);
  Record(kRetire, page);
}

void CellMap::MakeRoom(Cell cell) {
  if (cell >= end()) places_.resize(cell + 1);
}

void CellMap::Record(int64_t first, int64_t second) {
  for (const int64_t value : {first, second}) {
    history_ = (history_ + static_cast<uint64_t>(value) + 1) * 0x9E3779B97F4A7C15;
    history_ ^= history_ >> 29;
  }
}

}  // namespace kvs_ggml
