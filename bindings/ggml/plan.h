// A mask in terms of pages: a page table for each group of queries.
#pragma once

#include <list>
#include <vector>

#include "cell_map.h"
#include "mask.h"

namespace kvs_ggml {

// A page is listed once for each of its frames that the group sees. A key's position is its
// entry's index times 64, plus its slot.
struct Plan {
  int64_t width = 1;                 // Entries in the longest table.
  int64_t longest = 0;               // Of `lengths`.
  std::vector<int32_t> row_offsets;  // [groups + 1]
  std::vector<int32_t> lengths;      // [groups]
  // Each [groups, width]. Padding has no slots.
  std::vector<int32_t> pages;
  std::vector<SlotBits> slots;
  std::vector<int32_t> offsets;
  bool shifted = false;  // Whether any offset is not 0.

  // [rows, longest] bool, unless the causal rule hides just what the slots do not.
  std::vector<uint8_t> shown;
  // For a biased mask, each group's columns with their positions.
  std::vector<std::vector<std::pair<int32_t, int32_t>>> positions;

  // Visible cells that were never written. With any, the tables are not to be used.
  std::vector<Cell> unplaced;
  // For each group whose pages are too sparse, the cells that are worth packing into new ones.
  std::vector<std::vector<Cell>> scattered;
};

// Works out once for a graph what all the layers that share a mask need.
class Planner {
 public:
  explicit Planner(Mask mask) : mask_(std::move(mask)) {}

  const Mask& mask() const { return mask_; }
  // The newest token that each group sees, or none.
  const std::vector<Place>& Tails(const CellMap& map);
  const Plan& PlanFor(const CellMap& map);

 private:
  // Results by CellMap::history.
  template <class Result>
  using Memo = std::list<std::pair<uint64_t, Result>>;

  Mask mask_;
  Memo<std::vector<Place>> tails_;
  Memo<Plan> plans_;
};

}  // namespace kvs_ggml
