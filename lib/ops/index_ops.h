// Reading, scoring and searching an index, and top-k. The public headers give the contracts.
#pragma once

#include <memory>
#include "backend/backend.h"

#include "index/index.h"

namespace kvs {

// Prepared queries, and what an index must match for them to serve it.
struct Queries {
  std::shared_ptr<Backend> backend;
  Format format;
  int dim = 0;
  uint64_t seed = 0;
  std::unique_ptr<DeviceQueries> prepared;
};

StatusOr<Queries> PrepareQueries(const Index& index, const Tensor& queries, bool quantise,
                                 Stream stream);
Status ScoreIndex(const Index& index, const Queries& queries, const Tensor& scores, Stream stream);
// Fills args.head_k from `head_k`, which may be null.
Status SearchIndex(const Index& index, const Queries& queries, const int64_t* head_k,
                   SearchArgs args, Stream stream);
// Fills args.count from the tensors.
Status ReadIndex(const Index& index, IndexReadArgs args, Stream stream);
Status ReadDivisors(const Index& index, std::span<float> divisors);
Status GramTable(const Index& index, const Tensor& gram, Stream stream);

Status TopK(Backend& backend, const TopKArgs& args, Stream stream);

}  // namespace kvs
