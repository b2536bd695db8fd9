// Chooses the blocks and tiles that the prefill kernel multiplies in bytes. It takes sealed pages
// of up to 5 bits a value and, with Precision::kInt8, most other tiles. The general kernel adds the
// rest.
#pragma once

#include "cpu/attention/prefill_buffers.h"
#include "cpu/attention/schedule.h"
#include "cpu/attention/sources/tensor_tiles.h"
#include "cpu/runtime/kernels.h"

namespace kvs::cpu {

// Whether a call of that shape can have a block with enough rows, and tiles for it to take.
bool MayPrefillInBytes(const PlanShape& shape);

// One call's share of the work. It owns no memory.
class BytePrefill {
 public:
  BytePrefill(const AttentionArgs& args, const ScheduleSize& size);

  // The most that a call of that shape needs, shared and for its workers.
  static int64_t MostBytes(const PlanShape& shape, const ScheduleSize& size, int64_t workers);
  int64_t shared_bytes() const;
  int64_t worker_bytes() const;
  // `memory` has shared_bytes().
  void Bind(uint8_t* memory);

  bool Takes(const Block& block) const;
  // Leaves the state of the block's prepared rows, over `range`, in `buffers`.
  void Attend(const Kernels& kernels, const Block& block, Visible range,
              const AttendBuffers& buffers, const GatherBuffers& gather, Arena scratch) const;

 private:
  // The tiles of each head that a request's blocks share, if `taken` belong to earlier requests.
  RowRange SharedRange(const AttentionRequest& request, int64_t taken) const;
  SharedTiles SharedTilesOf(const Block& block) const;

  const AttentionArgs& args_;
  int64_t block_rows_;
  bool enabled_;
  int64_t tile_bytes_ = 0;
  int64_t shared_tiles_ = 0;
  uint64_t* states_ = nullptr;
  uint8_t* tiles_ = nullptr;
};

}  // namespace kvs::cpu
