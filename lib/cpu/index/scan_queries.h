// Queries made ready to scan an index. See Backend for the contracts.
#pragma once

#include <memory>
#include <vector>

#include "cpu/runtime/machine.h"

namespace kvs::cpu {

// Room for `rows` queries that are to scan an index.
QuerySet ScanQueries(Arena& arena, int64_t rows, const Codec& index);

// Ordered by query head and then by row, so that the queries of any group of heads are adjacent.
class CpuQueries final : public DeviceQueries {
 public:
  CpuQueries(const Tensor& queries, const Codec& index, bool quantised)
      : DeviceQueries(queries.shape[0], queries.shape[1], quantised),
        storage_(Bytes(index) + kCacheLine),
        set_(Carve(index)) {}

  const QuerySet& set() const { return set_; }
  // [rows, q_heads, dim], as they were given.
  Tensor Plain() const {
    constexpr int64_t kSize = sizeof(float);
    return {"",
            reinterpret_cast<uint8_t*>(set_.plain),
            Type::kF32,
            3,
            {rows(), heads(), set_.dim},
            {kSize * set_.stride, kSize * set_.stride * rows(), kSize}};
  }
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

// With an `index`, they are turned back by `offset` and levelled to match its keys.
std::unique_ptr<CpuQueries> PrepareQueries(Machine machine, const CpuCodec& codec,
                                           const Tensor& queries, bool quantise,
                                           const IndexView* index = nullptr, int32_t offset = 0);

// Prepared queries serve any index. This prepares them again for each of its runs that has an
// offset, or divisors that are not all 1.
class RunQueries {
 public:
  RunQueries(Machine machine, const IndexView& index, const CpuQueries& queries);

  const QuerySet& Of(int64_t run) const {
    return own_[run] != nullptr ? own_[run]->set() : given_.set();
  }

 private:
  const CpuQueries& given_;
  std::vector<std::unique_ptr<CpuQueries>> own_;
};

void GramTable(Machine machine, const Codec& codec, const Tensor& gram);

}  // namespace kvs::cpu
