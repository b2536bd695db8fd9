// Writing and reading pages.
#pragma once

#include "gpu/params/faults.h"
#include "gpu/params/teams.h"

namespace kvs::gpu {

// The variant. Each passes over the writes that are not its own.
enum class PageWriter : uint32_t {
  kSealed,    // Grid: (writes, heads * sides, parts of a page).
  kUnsealed,  // Grid: (writes, parts of a page).
  kEntries,   // Likewise.
};

struct WritePagesParams {
  static constexpr char kName[] = "write_pages";
  static constexpr int kMostListed = 112;

  constexpr const PageWrite& Write(int64_t index) const {
    return resident != nullptr ? resident[index] : listed[index];
  }
  // An index is made from the keys.
  constexpr const Tensor& InputOf(PageSide side) const {
    return side == PageSide::kValues ? values : keys;
  }

  LayerView layer;
  Tensor keys;  // [rows, heads, key_dim], or an entry layer's [rows, dim]
  Tensor values;
  TeamPlan plan;
  FaultWord faults;
  int side_count = 0;  // Of a sealed page.
  PageSide sides[3] = {};
  int64_t count = 0;
  const PageWrite* resident = nullptr;
  PageWrite listed[kMostListed];  // The writes, unless they are resident.
};

// Grid: (pages, heads, keys and values).
struct ReadPagesParams {
  static constexpr char kName[] = "read_pages";

  LayerView layer;
  const PageRef* table;
  int64_t first;
  int64_t count;
  Tensor keys;  // See ReadArgs.
  Tensor values;
  TeamPlan plan;
};

}  // namespace kvs::gpu
