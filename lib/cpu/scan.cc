#include "cpu/scan.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/cache_tiles.h"
#include "cpu/pages.h"
#include "cpu/top_k.h"
#include "cpu/vectors.h"

namespace kvs::cpu {
namespace {

constexpr int64_t kScanItemTokens = 8192;
// A search keeps about this many scores at once for each thread, whatever the number of queries.
constexpr int64_t kSearchScores = int64_t{1} << 19;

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

// Replaces each rotated query by its codewords times its norm.
void RoundToCodewords(const Kernels& kernels, const CpuCodec& codec, const QuerySet& queries,
                      const VectorBuffers& buffers, uint8_t* records) {
  const int64_t record_bytes = codec.codec().record_bytes();
  const FloatRows rows = buffers.Rows(queries.rows);
  for (int64_t row = 0; row < rows.count; ++row)
    std::copy_n(queries.plain + row * queries.stride, queries.dim, rows.Row(row));
  kernels.encode(codec, {}, rows,
                 {records, record_bytes, records + codec.codec().row_bytes(), record_bytes},
                 buffers.scratch);
  for (int64_t row = 0; row < rows.count; ++row) {
    const float* plain = queries.plain + row * queries.stride;
    const double square =
        std::accumulate(plain, plain + queries.dim, 0.0,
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

struct ScanBuffers {
  ScanBuffers(Arena& arena, int64_t dim, int64_t rows)
      : scoring(arena, dim), outputs(arena.Take<float*>(rows)) {}

  ScoreBuffers scoring;
  float** outputs;
};

// Scores the held tokens for some of the queries. output(q) is where query q's scores go, from
// position `origin` on.
void ScoreQueries(Machine machine, const IndexView& index, const QuerySet& queries, RowRange range,
                  int64_t origin, absl::FunctionRef<float*(int64_t query)> output) {
  const int64_t per_head = queries.rows / index.heads;
  const int64_t first_head = range.first / per_head;
  const int64_t heads = CeilDiv(range.first + range.count, per_head) - first_head;
  const int64_t held = index.tokens - index.first_held;
  const int64_t parts = CeilDiv(held, kScanItemTokens);
  const Workload work{heads * parts, held * range.count,
                      BytesFor<ScanBuffers>(queries.dim, per_head)};
  machine.executor.ForEach(work, [&](int64_t item, Arena arena) {
    const int64_t head = first_head + item / parts;
    const int64_t first = std::max(range.first, head * per_head);
    const int64_t count = std::min(range.first + range.count, (head + 1) * per_head) - first;
    const ScanBuffers buffers(arena, queries.dim, per_head);
    for (int64_t row = 0; row < count; ++row) buffers.outputs[row] = output(first + row);
    const int64_t begin = index.first_held + item % parts * kScanItemTokens;
    IndexTiles tiles(index, head, begin, std::min(begin + kScanItemTokens, index.tokens));
    machine.kernels.score(tiles, queries.Slice(first, count), buffers.scoring,
                          {buffers.outputs, origin});
  });
}

struct SearchBuffers {
  SearchBuffers(Arena& arena, const LayerStorage& layer, int64_t k, int64_t tokens)
      : selector(arena, k, tokens), pages(arena, layer) {}

  Selector selector;
  PageBuffers pages;
};

}  // namespace

QuerySet ScanQueries(Arena& arena, int64_t rows, const Codec& index) {
  return {arena, rows, index.dim, IsScannedByTables(index) ? &index : nullptr};
}

std::unique_ptr<DeviceQueries> PrepareQueries(Machine machine, const CpuCodec& codec,
                                              const Tensor& queries, bool quantise) {
  auto prepared = std::make_unique<CpuQueries>(queries, codec.codec());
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
    }
    machine.kernels.rotate_queries(codec, set, buffers.scoring.temporary);
    if (quantise) RoundToCodewords(machine.kernels, codec, set, buffers.vectors, buffers.records);
    machine.kernels.code_queries(codec, IsScannedByTables(codec.codec()), set,
                                 buffers.scoring.temporary);
  });
  return prepared;
}

void ScoreIndex(Machine machine, const IndexView& index, const DeviceQueries& queries,
                const Tensor& scores) {
  if (scores.elements() == 0) return;
  const auto& prepared = static_cast<const CpuQueries&>(queries);
  const auto output = [&](int64_t query) {
    return reinterpret_cast<float*>(prepared.VectorOf(scores, query));
  };
  ScoreQueries(machine, index, prepared.set(), {0, prepared.set().rows}, 0, output);
  for (int64_t query = 0; query < prepared.set().rows; ++query)
    std::fill_n(output(query), index.first_held, -kInfinity);
}

void SearchIndex(Machine machine, const IndexView& index, const DeviceQueries& queries,
                 const SearchArgs& args) {
  if (args.indices.elements() == 0) return;
  const auto& prepared = static_cast<const CpuQueries&>(queries);
  const int64_t count = prepared.set().rows;
  const int64_t k = args.indices.width();
  const int64_t held = index.tokens - index.first_held;
  const int64_t stride = OddLines(held);
  const int64_t wave =
      std::min(count, RoundUp(CeilDiv(kSearchScores * machine.executor.threads(), stride), 4));
  const ScratchStore::Lease lease(machine.executor.scratch(),
                                  wave * stride * int64_t{sizeof(float)});
  for (int64_t first = 0; first < count; first += wave) {
    const RowRange range{first, std::min(wave, count - first)};
    const auto scores = [&](int64_t query) {
      return reinterpret_cast<float*>(lease.data()) + (query - first) * stride;
    };
    ScoreQueries(machine, index, prepared.set(), range, index.first_held, scores);
    const Workload work{range.count,
                        range.count * (held / 2 + k * (args.values.given() ? 1000 : 50)),
                        BytesFor<SearchBuffers>(*index.layer, k, held)};
    machine.executor.ForEach(work, [&](int64_t item, Arena arena) {
      const SearchBuffers buffers(arena, *index.layer, k, held);
      const int64_t query = first + item;
      const auto chosen = buffers.selector.Select(
          machine.kernels, Type::kF32, reinterpret_cast<uint8_t*>(scores(query)), held,
          args.head_k.empty() ? k : args.head_k[query / prepared.rows()]);
      Selector::Write(chosen, index.first_held, args.indices.type,
                      prepared.VectorOf(args.indices, query),
                      args.scores.given() ? prepared.VectorOf(args.scores, query) : nullptr, k);
      const int64_t head = index.first_head + query / (count / index.heads);
      for (int64_t place = 0; args.values.given() && place < k; ++place) {
        uint8_t* value = prepared.VectorOf(args.values, query) + place * args.values.strides[2];
        if (place >= std::ssize(chosen)) {
          std::memset(value, 0, args.values.width() * SizeOf(args.values.type));
          continue;
        }
        const int64_t position = index.first_held + Selector::IndexOf(chosen[place]);
        const float* decoded =
            DecodeValue(machine.kernels, *index.layer, index.Page(position / kPageTokens), head,
                        position % kPageTokens, buffers.pages);
        machine.kernels.narrow(args.values.type, decoded, args.values.width(), value);
      }
    });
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
