// Queries made ready to scan an index. See Backend for the contracts.
#pragma once

#include <memory>
#include <vector>

#include "cpu/machine.h"

namespace kvs::cpu {

// Room for `rows` queries that are to scan an index.
QuerySet ScanQueries(Arena& arena, int64_t rows, const Codec& index);

// Ordered by query head and then by row, so that the queries of any group of heads are adjacent.
class CpuQueries final : public DeviceQueries {
 public:
  CpuQueries(const Tensor& queries, const Codec& index)
      : DeviceQueries(queries.shape[0], queries.shape[1]),
        storage_(Bytes(index) + kCacheLine),
        set_(Carve(index)) {}

  const QuerySet& set() const { return set_; }
  // The vector of a [rows, q_heads, ...] tensor that belongs to one query of the set.
  uint8_t* VectorOf(const Tensor& tensor, int64_t query) const {
    return tensor.At(query % rows(), query / rows());
  }

 private:
  int64_t Bytes(const Codec& index) const {
    Arena arena;
    ScanQueries(arena, rows() * heads(), index);
    return arena.used();
  }

  QuerySet Carve(const Codec& index) {
    Arena arena(storage_.data() + -reinterpret_cast<uintptr_t>(storage_.data()) % kCacheLine);
    return ScanQueries(arena, rows() * heads(), index);
  }

  std::vector<uint8_t> storage_;
  QuerySet set_;
};

std::unique_ptr<DeviceQueries> PrepareQueries(Machine machine, const CpuCodec& codec,
                                              const Tensor& queries, bool quantise);
void GramTable(Machine machine, const Codec& codec, const Tensor& gram);

}  // namespace kvs::cpu
