// Scoring and searching an index. See Backend for the contracts.
#pragma once

#include <memory>

#include "cpu/machine.h"

namespace kvs::cpu {

// Room for `rows` queries that are to scan an index.
QuerySet ScanQueries(Arena& arena, int64_t rows, const Codec& index);

std::unique_ptr<DeviceQueries> PrepareQueries(Machine machine, const CpuCodec& codec,
                                              const Tensor& queries, bool quantise);
void ScoreIndex(Machine machine, const IndexView& index, const DeviceQueries& queries,
                const Tensor& scores);
void SearchIndex(Machine machine, const IndexView& index, const DeviceQueries& queries,
                 const SearchArgs& args);
void GramTable(Machine machine, const Codec& codec, const Tensor& gram);

}  // namespace kvs::cpu
