// Scoring and searching an index. See Backend for the contracts.
#pragma once

#include "cpu/index/scan_queries.h"

namespace kvs::cpu {

void ScoreIndex(Machine machine, const IndexView& index, const CpuQueries& queries,
                const Tensor& scores);
void SearchIndex(Machine machine, const IndexView& index, const CpuQueries& queries,
                 const SearchArgs& args);

}  // namespace kvs::cpu
