#include "plan.h"

#include <algorithm>
#include <tuple>

namespace kvs_ggml {
namespace {

constexpr size_t kMostMemos = 4;

// Packing encodes keys a second time, so it waits until it would save this many entries, and this
// share of them.
constexpr int64_t kLeastSavedEntries = 8;
constexpr int64_t kLeastSavedShareInverse = 5;
constexpr int kSparseSlots = kSlots * 5 / 8;

template <class Memo, class Make>
const auto& Remember(Memo& memo, uint64_t history, const Make& make) {
  for (const auto& [made_for, result] : memo) {
    if (made_for == history) return result;
  }
  memo.emplace_front(history, make());
  if (memo.size() > kMostMemos) memo.pop_back();
  return memo.front().second;
}

// One group's page table.
class Table {
 public:
  struct Entry {
    int32_t page;
    SlotBits slots;
    int32_t offset;
    bool sparse;
  };

  Table(const Mask& mask, const QueryGroup& group, const CellMap& map, std::vector<Cell>& unplaced)
      : mask_(mask), group_(group), map_(map), first_entries_(map.pages().size()) {
    std::vector<SlotBits> seen(map.pages().size());
    std::vector<int32_t> pages;
    mask.ForEachCell(group, group.seen_by_any, [&](int32_t, Cell cell) {
      const Place place = map.PlaceOf(cell);
      if (!place.exists()) return unplaced.push_back(cell);
      if (seen[place.page()] == 0) pages.push_back(place.page());
      seen[place.page()] |= SlotBit(place.slot());
    });
    std::ranges::sort(pages, {}, [&](int32_t id) { return std::pair(map.pages()[id].order, id); });
    for (const int32_t id : pages) AddPage(id, seen[id]);
  }

  const std::vector<Entry>& entries() const { return entries_; }

  int32_t length() const {
    if (entries_.empty()) return 0;
    return static_cast<int32_t>(entries_.size() * kSlots - std::countl_zero(entries_.back().slots));
  }

  // Calls visit(column, position) for each of those columns.
  template <class Visit>
  void ForEachPosition(std::span<const uint64_t> columns, const Visit& visit) const {
    mask_.ForEachCell(group_, columns,
                      [&](int32_t column, Cell cell) { visit(column, PositionOf(cell)); });
  }

  // Whether the last positions are the queries' own, in order, and all the rows see the others.
  bool IsCausal() const {
    const int64_t first_query = length() - group_.rows;
    int64_t count = 0;
    bool causal = true;
    ForEachPosition(SeenBySome(), [&](int32_t column, int32_t position) {
      ++count;
      for (int64_t row = 0; causal && row < group_.rows; ++row)
        causal = mask_.Sees(group_.first_row + row, column) == (position <= first_query + row);
    });
    return causal && count == group_.rows - 1;
  }

  // Fills the group's rows of Plan::shown. The slots hide what no row sees.
  void Show(uint8_t* shown, int64_t stride) const {
    std::fill_n(shown + group_.first_row * stride, group_.rows * stride, 1);
    ForEachPosition(SeenBySome(), [&](int32_t column, int32_t position) {
      for (int64_t row = group_.first_row; row < group_.first_row + group_.rows; ++row)
        shown[row * stride + position] = mask_.Sees(row, column) ? 1 : 0;
    });
  }

  // In the order of their positions; none if packing them would save little.
  std::vector<Cell> ScatteredCells() const {
    int64_t empty_slots = 0;
    for (const Entry& entry : entries_)
      empty_slots += entry.sparse ? kSlots - std::popcount(entry.slots) : 0;
    const int64_t saved = empty_slots / kSlots;
    if (saved < std::max(kLeastSavedEntries, std::ssize(entries_) / kLeastSavedShareInverse))
      return {};
    std::vector<Cell> cells;
    mask_.ForEachCell(group_, group_.seen_by_any, [&](int32_t, Cell cell) {
      if (entries_[PositionOf(cell) / kSlots].sparse) cells.push_back(cell);
    });
    std::ranges::sort(cells, {}, [&](Cell cell) { return PositionOf(cell); });
    return cells;
  }

 private:
  // A page that was packed is packed again only when its tokens have left or been shifted apart.
  // Otherwise two sequences that share some of them could take turns for ever.
  void AddPage(int32_t id, SlotBits seen) {
    const Page& page = map_.pages()[id];
    first_entries_[id] = static_cast<int32_t>(entries_.size());
    for (const Frame& frame : page.frames) {
      const SlotBits slots = seen & frame.slots;
      const SlotBits counted = page.age == Page::Age::kPacked ? frame.slots : slots;
      const bool sparse = page.old() && std::popcount(counted) <= kSparseSlots;
      if (slots != 0) entries_.push_back({id, slots, frame.offset, sparse});
    }
  }

  int32_t PositionOf(Cell cell) const {
    const Place place = map_.PlaceOf(cell);
    int32_t entry = first_entries_[place.page()];
    while ((entries_[entry].slots & SlotBit(place.slot())) == 0) ++entry;
    return entry * kSlots + place.slot();
  }

  std::vector<uint64_t> SeenBySome() const {
    std::vector<uint64_t> columns = group_.seen_by_any;
    for (size_t word = 0; word < columns.size(); ++word) columns[word] &= ~group_.seen_by_all[word];
    return columns;
  }

  const Mask& mask_;
  const QueryGroup& group_;
  const CellMap& map_;
  std::vector<Entry> entries_;
  std::vector<int32_t> first_entries_;  // By page.
};

void ListEntries(const std::vector<Table>& tables, Plan& plan) {
  for (const Table& table : tables) {
    plan.width = std::max<int64_t>(plan.width, std::ssize(table.entries()));
    plan.longest = std::max<int64_t>(plan.longest, plan.lengths.emplace_back(table.length()));
  }
  const size_t size = tables.size() * plan.width;
  plan.pages.resize(size);
  plan.slots.resize(size);
  plan.offsets.resize(size);
  for (size_t group = 0; group < tables.size(); ++group) {
    size_t index = group * plan.width;
    for (const Table::Entry& entry : tables[group].entries()) {
      plan.pages[index] = entry.page;
      plan.slots[index] = entry.slots;
      plan.offsets[index++] = entry.offset;
      plan.shifted |= entry.offset != 0;
    }
  }
}

Plan MakePlan(const Mask& mask, const CellMap& map) {
  Plan plan;
  std::vector<Table> tables;
  tables.reserve(mask.groups().size());
  for (const QueryGroup& group : mask.groups()) {
    tables.emplace_back(mask, group, map, plan.unplaced);
    plan.row_offsets.push_back(static_cast<int32_t>(group.first_row));
  }
  plan.row_offsets.push_back(static_cast<int32_t>(mask.rows()));
  if (!plan.unplaced.empty()) return plan;
  ListEntries(tables, plan);
  for (const Table& table : tables) {
    if (std::vector<Cell> cells = table.ScatteredCells(); !cells.empty())
      plan.scattered.push_back(std::move(cells));
  }
  if (mask.biased()) {
    for (size_t group = 0; group < tables.size(); ++group) {
      auto& positions = plan.positions.emplace_back();
      tables[group].ForEachPosition(
          mask.groups()[group].seen_by_any,
          [&](int32_t column, int32_t position) { positions.emplace_back(column, position); });
    }
  } else if (!std::ranges::all_of(tables, &Table::IsCausal)) {
    plan.shown.resize(mask.rows() * plan.longest);
    for (const Table& table : tables) table.Show(plan.shown.data(), plan.longest);
  }
  return plan;
}

Place TailOf(const Mask& mask, const QueryGroup& group, const CellMap& map) {
  Place tail;
  std::tuple<int64_t, int32_t, int> newest;
  mask.ForEachCell(group, group.seen_by_any, [&](int32_t, Cell cell) {
    const Place place = map.PlaceOf(cell);
    if (!place.exists()) return;
    const std::tuple rank(map.pages()[place.page()].order, place.page(), place.slot());
    if (rank < newest) return;
    newest = rank;
    tail = place;
  });
  return tail;
}

}  // namespace

const std::vector<Place>& Planner::Tails(const CellMap& map) {
  return Remember(tails_, map.history(), [&] {
    std::vector<Place> tails;
    for (const QueryGroup& group : mask_.groups()) tails.push_back(TailOf(mask_, group, map));
    return tails;
  });
}

const Plan& Planner::PlanFor(const CellMap& map) {
  return Remember(plans_, map.history(), [&] { return MakePlan(mask_, map); });
}

}  // namespace kvs_ggml
