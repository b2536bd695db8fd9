// Writing and reading pages.
#pragma once

#include "backend/page_writes.h"
#include "gpu/pages/teams.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

// The kernel's variant. Each skips the writes that are of another kind.
enum class PageWriter : uint32_t {
  kSealed,     // Grid: (writes, heads * sides, parts of a page).
  kUnsealed,   // Grid: (writes, parts of a page).
  kEntries,    // Likewise.
  kSurvivors,  // Fills `survivors` for kSealed. Grid: (writes, heads, keys and values).
  kMeans,      // Recovers the means of decoded keys, after kSealed. Grid: (writes, heads).
};

// The tokens that a call writes.
struct PageInputs {
  // An index is made from the keys.
  constexpr const Tensor& InputOf(PageSide side) const {
    return side == PageSide::kValues ? values : keys;
  }

  LayerView layer;
  Tensor keys;  // [rows, heads, key_dim], or an entry layer's [rows, dim]
  Tensor values;
  FaultWord faults;
  ResidentWrites resident;
};

struct WritePagesParams : PageInputs {
  static constexpr char kName[] = "write_pages";
  static constexpr int kMostListed = 46;

  constexpr PageWrite Write(int64_t index) const {
    if (!resident.given()) return listed[index];
    return skips_done && resident.Done(index, count) ? PageWrite() : resident.data[index];
  }
  constexpr SlotBits& SurvivorsIn(int64_t index, int head, PageSide side) const {
    return survivors[(index * layer.heads + head) * 2 + (side == PageSide::kValues ? 1 : 0)];
  }

  TeamPlan plan;
  SlotBits* survivors = nullptr;  // [writes, heads, 2], if the targets themselves may hold some.
  int side_count = 0;             // Of a sealed page, that this call writes.
  PageSide sides[3] = {};         // An index is last.
  // A second launch in a batch must not seal again, from sources that the first has overwritten.
  // It may copy again, and must: the copying kernel cannot read the flag that it sets.
  bool skips_done = false;
  int64_t count = 0;
  PageWrite listed[kMostListed];  // The writes, unless they are resident.
};

// Grid: (fits, heads). It has 2 * key_dim floats of shared memory.
struct FitDivisorsParams : PageInputs {
  static constexpr char kName[] = "fit_divisors";
  static constexpr int kMostListed = 40;

  constexpr const DivisorFit& Fit(int64_t index) const {
    return resident.given() ? resident.fits[index] : listed[index];
  }

  int64_t count = 0;
  DivisorFit listed[kMostListed];  // The fits, unless they are resident.
};

// Grid: (pages, heads, keys and values).
struct ReadPagesParams {
  static constexpr char kName[] = "read_pages";

  LayerView layer;
  const PageRef* table;
  const float* divisors;
  int64_t first;
  int64_t count;
  Tensor keys;  // See ReadArgs.
  Tensor values;
  const int32_t* offsets;
  TeamPlan plan;
};

}  // namespace kvs::gpu
