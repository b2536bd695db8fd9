// The arguments of sparse attention.
#pragma once

#include "backend/attention_args.h"
#include "backend/sparse_rule.h"

namespace kvs {

struct SparseArgs : SparseRule, SparseReports {
  StatusOr<SparseRequest> Plan(const AttentionRequest& request, const Mask& mask,
                               RowRange sealed) const {
    if (const int64_t most = MostDrawn(request.tokens());
        positions.given() && positions.width() < most) {
      return Invalid("positions has a capacity of %d; sequences[%d] needs %d", positions.width(),
                     request.index, most);
    }
    return Candidates(request, mask, sealed);
  }

  std::span<const SparseRequest> requests;  // Empty if the requests are resident.
};

}  // namespace kvs
