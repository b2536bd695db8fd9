#include "cpu/index/scan_queries.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/attention/query_turner.h"
#include "cpu/pages/vectors.h"

namespace kvs::cpu {
namespace {

// Replaces each rotated query by its codewords times its norm.
void RoundToCodewords(const Kernels& kernels, const CpuCodec& codec, const QuerySet& queries,
                      const VectorBuffers& buffers, uint8_t* records) {
  const int64_t record_bytes = codec.codec().record_bytes();
  const FloatRows rows = buffers.Rows(queries.rows);
  for (int64_t row = 0; row < rows.count; ++row) {
    std::copy_n(queries.plain + row * queries.stride, queries.dim, rows.Row(row));
    MultiplyByDivisors(queries.divisors[row], {rows.Row(row), static_cast<size_t>(queries.dim)});
  }
  kernels.encode(codec, {}, rows,
                 {records, record_bytes, records + codec.codec().row_bytes(), record_bytes},
                 buffers.scratch);
  for (int64_t row = 0; row < rows.count; ++row) {
    const double square =
        std::accumulate(rows.Row(row), rows.Row(row) + queries.dim, 0.0,
                        [](double sum, double value) { return sum + value * value; });
    codec.ExpandRow(records + row * record_bytes, rows.Row(row));
    std::transform(
        rows.Row(row), rows.Row(row) + queries.dim, queries.coded + row * queries.coded_stride,
        [norm = static_cast<float>(std::sqrt(square))](float value) { return value * norm; });
  }
}

struct PrepareBuffers {
  PrepareBuffers(Arena& arena, const Codec& codec)
      : scoring(arena, codec.dim),
        vectors(arena, codec.dim),
        records(arena.Take<uint8_t>(kPageTokens * codec.record_bytes() + CpuCodec::kExpandSlack)) {}

  ScoreBuffers scoring;
  VectorBuffers vectors;
  uint8_t* records;
};

}  // namespace

QuerySet ScanQueries(Arena& arena, int64_t rows, const Codec& index) {
  return {arena, rows, index.dim, IsScannedByTables(index) ? &index : nullptr};
}

std::unique_ptr<CpuQueries> PrepareQueries(Machine machine, const CpuCodec& codec,
                                           const Tensor& queries, bool quantise,
                                           const IndexView* index, int32_t offset) {
  const float* divisors = index != nullptr ? index->DivisorsOfHeads() : nullptr;
  const int64_t heads = index != nullptr ? index->heads : 1;
  auto prepared = std::make_unique<CpuQueries>(queries, codec.codec(), quantise);
  const int64_t count = prepared->set().rows;
  const Workload work{CeilDiv(count, kPageTokens), queries.elements() * 4,
                      BytesFor<PrepareBuffers>(codec.codec())};
  machine.executor.ForEach(work, [&](int64_t batch, Arena arena) {
    const PrepareBuffers buffers(arena, codec.codec());
    const int64_t first = batch * kPageTokens;
    const QuerySet set =
        prepared->set().Slice(first, std::min<int64_t>(kPageTokens, count - first));
    for (int64_t row = 0; row < set.rows; ++row) {
      machine.kernels.load_query(queries.type, prepared->VectorOf(queries, first + row), 1, set,
                                 row);
      set.divisors[row] = DivisorsOfHead(divisors, (first + row) / (count / heads), set.dim);
    }
    if (offset != 0) TurnQueries(index->layer->rope, offset, set);
    machine.kernels.rotate_queries(codec, set, buffers.scoring.temporary);
    if (quantise) RoundToCodewords(machine.kernels, codec, set, buffers.vectors, buffers.records);
    machine.kernels.code_queries(codec, IsScannedByTables(codec.codec()), set,
                                 buffers.scoring.temporary);
  });
  return prepared;
}

RunQueries::RunQueries(Machine machine, const IndexView& index, const CpuQueries& queries)
    : given_(queries), own_(index.run_count()) {
  const float* divisors = index.DivisorsOfHeads();
  const bool levelled =
      divisors != nullptr && std::any_of(divisors, divisors + index.heads * index.layer->key_dim,
                                         [](float divisor) { return divisor != 1; });
  for (int64_t run = 0; run < index.run_count(); ++run) {
    if (!levelled && index.RunOffset(run) == 0) continue;
    own_[run] = PrepareQueries(machine, CpuCodec::Of(&index.codec()), queries.Plain(),
                               queries.quantised(), &index, index.RunOffset(run));
  }
}

void GramTable(Machine machine, const Codec& codec, const Tensor& gram) {
  const int64_t n = codec.format.codewords;
  const int64_t k = codec.format.block_size;
  machine.executor.ForEach({n, n * n * k}, [&](int64_t i, Arena) {
    const float* word = &codec.codebook[i * k];
    for (int64_t j = 0; j < n; ++j)
      StoreUnaligned(std::inner_product(word, word + k, &codec.codebook[j * k], 0.0F),
                     gram.At(i, j));
  });
}

}  // namespace kvs::cpu
