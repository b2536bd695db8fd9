// Cuts an attention call into items that keep every thread busy.
#pragma once

#include <cstdint>
#include <span>

#include "backend/dispatch.h"
#include "backend/shared_prefixes.h"

namespace kvs::cpu {

// Query rows that read one KV head: some of one request's, or all those of a shared span's members.
// Where heads are swept, the same rows of several heads. QueryRows gives the rows' order.
struct Block {
  static constexpr int64_t kUnshared = -1;

  // Splits meet at page boundaries; some may be empty.
  Visible SplitRange(int64_t split) const;
  int64_t StateRows() const { return rows.count * heads; }

  int64_t request = 0;  // Whose pages it reads.
  int64_t head = 0;
  RowRange rows;
  Visible range{};  // Its rows see no position, or entry of their list, outside this.
  int64_t span = kUnshared;
  int64_t heads = 1;
  int64_t splits = 1;
  int64_t parts = 0;  // The states that make up its result; 0 for a span's block, which has none.
  int64_t first_item = 0;
  int64_t first_partial_row = 0;  // Where its splits leave their states, unless `parts` is 1.
};

// What a schedule takes, or the most that those of a plan can.
struct ScheduleSize {
  int64_t blocks = 0;
  int64_t most_rows = 0;     // In a block.
  int64_t most_tokens = 0;   // In a block's range.
  int64_t partial_rows = 0;  // Of the states that wait to be merged.
};

class Schedule {
 public:
  Schedule(const AttentionArgs& args, int threads, Tables& tables);

  // For every call that fits the shape.
  static ScheduleSize Largest(const PlanShape& shape, int threads);
  static int64_t MostTableBytes(const PlanShape& shape, int threads);
  // The splits of a full batch's longest block, and the most at any length.
  static int64_t Splits(const PlanShape& shape, int threads);
  static int64_t MostSplits(const PlanShape& shape, int threads);

  const ScheduleSize& size() const { return size_; }
  int64_t items() const { return items_; }
  int64_t nanoseconds() const { return nanoseconds_; }
  const SharedPrefixes& shared() const { return shared_; }

  // The costliest blocks have the first items.
  const Block& BlockOf(int64_t item) const;
  int64_t IndexOf(const Block& block) const { return &block - blocks_.data(); }
  const Block& SpanBlock(int64_t span, int64_t head) const { return blocks_[span * heads_ + head]; }
  // The one block that a member of a span has to itself for that head.
  const Block& OwnBlock(int64_t request, int64_t head) const {
    return blocks_[first_blocks_[request] + head];
  }

 private:
  void AddBlocks(const AttentionArgs& args, int64_t block_rows, Tables& tables);
  int64_t HeadsPerBlock(const AttentionArgs& args, int64_t request) const;
  void Split(const AttentionArgs& args, int threads);

  int64_t heads_;
  SharedPrefixes shared_;
  std::span<Block> blocks_;
  std::span<Block*> order_;
  std::span<int64_t> first_blocks_;  // [requests]
  ScheduleSize size_;
  int64_t items_ = 0;
  int64_t nanoseconds_ = 0;
};

}  // namespace kvs::cpu
