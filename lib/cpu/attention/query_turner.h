// Turns queries back by a run's position offset, which scores its keys as if they had been turned
// forward. Each tile has one offset, and a kernel turns and codes its queries again when that
// changes, so runs need no states or work items of their own.
#pragma once

#include "cpu/attention/buffers.h"

namespace kvs::cpu {

// Turns `queries.plain` in place.
void TurnQueries(const RopeRule& rope, int32_t offset, const QuerySet& queries);

// Keeps the queries that a kernel was given turned for the tile in hand. Each turn starts from the
// given ones, so rounding does not build up.
class QueryTurner {
 public:
  // Whether `buffers.queries.plain` changed.
  bool TurnFor(const Tile& tile, const AttendBuffers& buffers) {
    if (tile.offset == offset_) return false;
    Turn(tile.offset, buffers);
    return true;
  }

 private:
  void Turn(int32_t offset, const AttendBuffers& buffers);

  int32_t offset_ = 0;
  bool saved_ = false;  // Whether buffers.unturned holds the given queries.
};

}  // namespace kvs::cpu
