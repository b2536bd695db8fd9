// The query rows of one request that read one KV head: where they come from, and where their merged
// states go. Row r is query r / group, group member r % group.
#pragma once

#include <optional>
#include <span>

#include "backend/attention_args.h"
#include "cpu/attention/merge_row.h"
#include "cpu/runtime/kernels.h"

namespace kvs::cpu {

// The positions that no padding hides.
Visible Unpadded(const AttentionArgs& args, const AttentionRequest& request);

// Empty if the call has nothing but ranges of positions.
std::optional<RowMasks> MasksOf(const Kernels& kernels, const AttentionArgs& args,
                                const RowMask* rows);

// Runs the kernel over rows that have been prepared, and leaves their state in `buffers`.
void AttendPrepared(const Kernels& kernels, const AttentionArgs& args, TileSource& source,
                    AttendBuffers buffers);

// Narrows results to elements `stride` bytes apart. One that is not finite in f32 becomes NaN.
void StoreResults(const Kernels& kernels, Type type, const float* results, int64_t count,
                  uint8_t* to, int64_t stride);

class QueryRows {
 public:
  struct Place {
    int64_t token;  // A row of the call's tensors.
    int64_t head;
  };

  QueryRows(const Kernels& kernels, const AttentionArgs& args, const AttentionRequest& request,
            int64_t kv_head, RowRange rows)
      : kernels_(kernels),
        args_(args),
        request_(request),
        group_(args.group()),
        kv_head_(kv_head),
        rows_(rows) {}

  int64_t count() const { return rows_.count; }
  Place Locate(int64_t row) const {
    row += rows_.first;
    return {request_.queries.first + row / group_, kv_head_ * group_ + row % group_};
  }
  // No row sees a position outside this.
  Visible Reach() const;
  float Sink(int64_t row) const;  // In base 2; minus infinity if there is none.

  // `at` is where the first row goes. `visible` gets what positions alone would show.
  void Load(const QuerySet& queries, int64_t at = 0) const;
  void Describe(Visible* visible, RowMask* masks) const;
  void Prepare(const AttendBuffers& buffers, int64_t at = 0) const;

  // Leaves the rows' state in `buffers`.
  void Attend(TileSource& source, const AttendBuffers& buffers) const;

  // Sums the states in order, and writes the rows' results. `merged` is scratch for one value.
  // `sampled_share`, if given, gets the share that is sampled_sum.
  void Merge(std::span<const StateRun> runs, float* merged, const Tensor& sampled_share = {}) const;

 private:
  RowMask MaskOf(const RowMasks& masks, Place place, Visible unpadded) const;

  const Kernels& kernels_;
  const AttentionArgs& args_;
  const AttentionRequest& request_;
  int64_t group_;
  int64_t kv_head_;
  RowRange rows_;
};

}  // namespace kvs::cpu
