// The query rows of one request that read one KV head: where they come from, and where their merged
// states go. Row r is query r / group, group member r % group.
#pragma once

#include <numbers>

#include "cpu/kernels.h"

namespace kvs::cpu {

// The kernels work with base-2 logits.
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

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
        group_(args.queries.shape[1] / args.layer->heads),
        kv_head_(kv_head),
        rows_(rows) {}

  int64_t count() const { return rows_.count; }
  Place Locate(int64_t row) const {
    row += rows_.first;
    return {request_.queries.first + row / group_, kv_head_ * group_ + row % group_};
  }
  Visible VisibleTo(int64_t row) const;
  float Sink(int64_t row) const;  // In base 2; minus infinity if there is none.

  void Load(const QuerySet& queries) const;
  // Leaves the rows' state in `buffers`.
  void Attend(TileSource& source, const AttendBuffers& buffers) const;

  // `states` has the rows of each of `parts` in turn, and they are summed in that order. `merged`
  // is scratch for one value. `raised_share`, if given, gets the share that is raised_sum.
  void Merge(const PartialState& states, int64_t parts, float* merged,
             const Tensor& raised_share = {}) const;

 private:
  const Kernels& kernels_;
  const AttentionArgs& args_;
  const AttentionRequest& request_;
  int64_t group_;
  int64_t kv_head_;
  RowRange rows_;
};

}  // namespace kvs::cpu
