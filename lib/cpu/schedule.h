// Cuts an attention call into items that keep every thread busy.
#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "backend/arguments.h"

namespace kvs::cpu {

// Query rows of one request that read one KV head. Row r is query r / group, group member r %
// group.
struct Block {
  int64_t request;
  int64_t head;
  int64_t first_row;
  int64_t rows;
  int64_t begin;  // Its rows see no position, or entry of their list, outside [begin, end).
  int64_t end;
  int64_t splits = 1;
  int64_t first_item = 0;
  int64_t first_partial_row = 0;  // Where its splits leave their states, if it has several.

  // Splits meet at page boundaries; some may be empty.
  int64_t SplitBegin(int64_t split) const;
};

struct Schedule {
  Schedule(const AttentionArgs& args, int threads);

  const Block& BlockOf(int64_t item) const;

  absl::InlinedVector<Block, 8> blocks;  // Costliest first.
  int64_t items = 0;
  int64_t most_rows = 0;
  int64_t partial_rows = 0;
  int64_t nanoseconds = 0;
};

}  // namespace kvs::cpu
