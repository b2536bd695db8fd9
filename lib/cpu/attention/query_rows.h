// Loads the query rows of one request that read one KV head, with their masks, for the kernel.
// Row r is query r / group, group member r % group.
#pragma once

#include <optional>

#include "cpu/attention/requests.h"
#include "cpu/attention/sources/tensor_tiles.h"
#include "cpu/runtime/kernels.h"

namespace kvs::cpu {

// Empty if the call masks only by positions.
std::optional<RowMasks> MasksOf(const Kernels& kernels, const AttentionArgs& args,
                                const RowMask* rows);

// Runs a kernel over rows that have been prepared, and leaves their state in `buffers`.
void AttendPrepared(const Kernels& kernels, const AttentionArgs& args, TileSource& source,
                    AttendBuffers buffers, AttendKernel Kernels::*kernel = &Kernels::attend);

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
        mask_(&args.mask),
        group_(args.group()),
        kv_head_(kv_head),
        rows_(rows) {}

  const AttentionRequest& request() const { return request_; }
  int64_t count() const { return rows_.count; }
  Place Locate(int64_t row) const {
    row += rows_.first;
    return {request_.queries.first + row / group_, kv_head_ * group_ + row % group_};
  }
  // No row sees a position outside this.
  Visible Reach() const;
  float Sink(int64_t row) const;  // In base 2; minus infinity if there is none.

  // Writes the scaled queries, from row `at` of the set.
  void Load(const QuerySet& queries, int64_t at = 0) const;
  // Writes the positions that each row may see, and its RowMask if the call masks by tensors.
  void Describe(Visible* visible, RowMask* masks) const;
  // Both of those.
  void Prepare(const AttendBuffers& buffers, int64_t at = 0) const;

  // Leaves the rows' state in `buffers`.
  void Attend(TileSource& source, const AttendBuffers& buffers) const;
  // Adds to that state the first tokens that a window keeps, from position `first` on.
  void AddKeptTokens(int64_t first, AttendBuffers buffers, const GatherBuffers& gather) const;

 private:
  RowMask MaskOf(const RowMasks& masks, Place place, Visible unpadded) const;

  const Kernels& kernels_;
  const AttentionArgs& args_;
  const AttentionRequest& request_;
  const Mask* mask_;  // The call's, or that of its kept tokens.
  int64_t group_;
  int64_t kv_head_;
  RowRange rows_;
};

}  // namespace kvs::cpu
