// The host memory of a cache's pages of one size, or of an index.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace kvs::cpu {

// Room for up to `pages` pages. It takes addresses and memory as pages are committed, and gives
// both back as they are decommitted. A committed page never moves.
//
// Memory goes back in three steps: a free page loses its memory, a region with no page in use is no
// longer charged to the process, and an empty mapping is unmapped. Huge pages cover only regions
// that are full, or that a large pool is filling.
std::unique_ptr<AddressRange> MakeHostPages(int64_t page_bytes, int64_t pages);

}  // namespace kvs::cpu
