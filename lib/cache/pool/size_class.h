// A pool's pages of one size.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "backend/backend.h"

namespace kvs {

struct SizeClass {
  struct References {
    uint32_t held = 0;    // By sequences.
    uint32_t kept = 0;    // By the prefix store.
    uint64_t digest = 0;  // See PagePool::Digest.
  };

  int64_t page_bytes = 0;
  bool sealed = false;
  std::shared_ptr<AddressRange> range;
  int64_t origin = 0;                  // Of page 0, in the range.
  std::vector<References> references;  // By id.
  // Free ids, taken from the back. The first `decommitted` have no memory, and are descending.
  std::vector<uint32_t> free;
  size_t decommitted = 0;
  int64_t owned = 0;  // Pages that are in use or in `free`.
  int64_t evictable = 0;
  // The pages that max_tokens allows it, or the most that sequences have held if that is more.
  int64_t share = 0;
};

// A number of pages for each size class.
using ClassCounts = absl::InlinedVector<int64_t, 4>;

}  // namespace kvs
