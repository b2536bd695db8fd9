// The arguments of sparse attention.
#pragma once

#include "backend/attention_args.h"
#include "backend/sparse_rule.h"

namespace kvs {

struct SparseArgs : SparseRule, SparseReports {
  StatusOr<SparseRequest> Plan(const AttentionRequest& request, const Mask& mask,
                               RowRange sealed) const {
    if (const int64_t most = MostDrawn(1, request.tokens()); room() < most) {
      return Invalid("positions has a capacity of %d; sequences[%d] needs %d", room(),
                     request.index, most);
    }
    return Candidates(request, mask, sealed, room());
  }

  std::span<const SparseRequest> requests;  // Empty if the requests are resident.
};

}  // namespace kvs
