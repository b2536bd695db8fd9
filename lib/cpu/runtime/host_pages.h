// The host memory of a cache's pages of one size, or of an index.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace kvs::cpu {

// Room for up to `pages` pages. It takes addresses and memory as pages are committed, and gives
// both back as they are decommitted. A committed page never moves.
std::unique_ptr<AddressRange> MakeHostPages(int64_t page_bytes, int64_t pages);

}  // namespace kvs::cpu
