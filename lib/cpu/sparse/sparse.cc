#include "cpu/sparse/sparse.h"

#include <algorithm>
#include <array>
#include <memory>

#include "cpu/attention/attention.h"

namespace kvs::cpu {
namespace {

// Heads run in waves of this size, so that each phase finds the last one's data in cache.
constexpr int64_t kWaveBytesPerThread = int64_t{2} << 20;

// Rough cycles for one value of one token, from profiles of the general kernel with AVX2.
double CyclesToMultiply(RelativeSpeeds speeds, const DeviceCodec& codec, int64_t rows) {
  constexpr double kToUnpack[] = {0.25, 0.12, 0.24};  // By Arithmetic.
  constexpr double kForEachRow[] = {0.06, 0.04, 0.055};
  const Format& format = codec.codec().format;
  const auto arithmetic = static_cast<int>(ArithmeticOf(format.encoding));
  const double speed =
      ArithmeticOf(format.encoding) == Arithmetic::kFloat ? speeds.lanes : speeds.integer_dots;
  // A trained codebook is looked up one codeword at a time.
  return (format.encoding == Encoding::kFibTrained ? 0.7 : kToUnpack[arithmetic] / speed) +
         kForEachRow[arithmetic] * static_cast<double>(rows) / speed;
}

bool SparseIsFaster(RelativeSpeeds speeds, const LayerStorage& layer, int64_t queries,
                    int64_t group, const SparseRequest& request) {
  constexpr double kToSample = 1.2;  // For each token and row.
  constexpr double kToJoin = 1.5;    // For each token and query after the first.
  constexpr double kToGather = 110;  // For each drawn token. Wider vectors do not help.
  constexpr double kToStart = 10000;
  constexpr double kFusedShare = 0.95;  // Of the general kernel's time. It takes no drawn tokens.
  const int64_t rows = queries * group;
  const PageKind& kind = layer.sealed();
  const Codec& index = kind.index->codec();
  const auto row_count = static_cast<double>(rows);
  const double attend = CyclesToMultiply(speeds, *kind.keys, rows) * layer.key_dim +
                        CyclesToMultiply(speeds, *kind.values, rows) * layer.value_dim;
  const double scan = IsScannedByTables(index)
                          ? index.blocks() * (index.format.codewords > 16 ? 0.09 : 0.05) *
                                (row_count + 1) / speeds.lanes
                          : CyclesToMultiply(speeds, *kind.index, rows) * layer.key_dim;
  const auto tokens = static_cast<double>(request.pages.count * kPageTokens);
  const auto sealed = static_cast<double>(request.sealed_tokens());
  const auto drawn =
      static_cast<double>(LikelyDrawn(queries, request.budget, request.candidates()));
  const double sample =
      (kToSample * row_count + kToJoin * static_cast<double>(queries - 1)) / speeds.lanes;
  PlanShape shape = ShapeOfLayer(layer);
  shape.q_heads = layer.heads * group;
  const bool fused = rows <= kMostFusedRows && SelectKernel(shape) != nullptr;
  return kToStart + sealed * scan + tokens * sample + drawn * (attend + kToGather) <
         sealed * attend * (fused ? kFusedShare : 1);
}

template <class T>
void Fill(const Tensor& tensor, T value) {
  for (int64_t vector = 0; tensor.elements() > 0 && vector < tensor.vectors(); ++vector) {
    std::fill_n(reinterpret_cast<T*>(tensor.Vector(vector)), tensor.width(), value);
  }
}

void ReportDense(const AttentionArgs& args, const SparseArgs& sparse,
                 const AttentionRequest& request) {
  if (!sparse.tokens_read.given() && !sparse.sampled_share.given()) return;
  for (int64_t query = 0; query < request.queries.count; ++query) {
    const int64_t read = TokensReadExactly(request, args.mask, query, Unpadded(args, request), {});
    for (int64_t head = 0; head < args.q_heads(); ++head) {
      if (sparse.tokens_read.given())
        StoreIndex(Type::kI32, read, sparse.tokens_read.At(request.queries.first + query, head));
      if (sparse.sampled_share.given())
        StoreUnaligned(0.0F, sparse.sampled_share.At(request.queries.first + query, head));
    }
  }
}

}  // namespace

SparseRun::SparseRun(const Kernels& kernels, const AttentionArgs& args, Tables& tables)
    : args_(args), dense_(args) {
  const SparseArgs& sparse = *args.sparse;
  const int64_t requests = std::ssize(args.requests);
  auto* const dense = tables.RoomFor<AttentionRequest>(requests);
  auto* const heads = tables.RoomFor<SampledHead>(requests * args.layer->heads);
  size_t dense_count = 0;
  size_t head_count = 0;
  for (const AttentionRequest& request : args.requests) {
    const SparseRequest draw = WithoutPadding(sparse.Candidates(request, args.mask, sparse.room()),
                                              Unpadded(args, request));
    if (draw.budget == 0 ||
        !(sparse.always ||
          SparseIsFaster(kernels.speeds, *args.layer, request.queries.count, args.group(), draw))) {
      std::construct_at(dense + dense_count++, request);
      continue;
    }
    for (int64_t head = 0; head < args.layer->heads; ++head)
      std::construct_at(heads + head_count++, kernels, args, request, draw, head);
    shared_bytes_ = std::max(shared_bytes_, heads[head_count - 1].SharedBytes());
    worker_bytes_ = std::max(worker_bytes_, heads[head_count - 1].WorkerBytes());
  }
  dense_.requests = {dense, dense_count};
  heads_ = {heads, head_count};
  item_ends_ = tables.Take<int64_t>(std::ssize(heads_));
}

int64_t SparseRun::MostTableBytes(const PlanShape& shape) {
  if (shape.max_budget == 0) return 0;
  const int64_t heads = shape.max_batch * shape.kv_heads;
  return Tables::BytesFor<AttentionRequest>(shape.max_batch) +
         Tables::BytesFor<SampledHead>(heads) + Tables::BytesFor<int64_t>(heads);
}

int64_t SparseRun::MostBytes(const PlanShape& shape, int64_t workers) {
  return shape.max_budget == 0 ? 0 : SaturatingMul(workers, SampledHead::MostBytes(shape));
}

void SparseRun::StartReports() const {
  const SparseArgs& sparse = *args_.sparse;
  Fill(sparse.dense, uint8_t{1});  // A step's report has places beyond its requests.
  Fill(sparse.positions, int32_t{-1});
  Fill(sparse.probabilities, 0.0F);
  for (const AttentionRequest& request : dense_.requests) ReportDense(args_, sparse, request);
  if (!sparse.dense.given()) return;
  for (const SampledHead& head : heads_) *sparse.dense.At(head.request().index) = 0;
}

void SparseRun::Work(int64_t worker, uint8_t* memory) {
  for (int64_t head = next_head_++; head < std::ssize(heads_); head = next_head_++)
    heads_[head].RunAlone(Arena(memory + Bytes(worker)));
}

std::span<SampledHead> SparseRun::RunWave(Executor& executor, int64_t workers, uint8_t* memory,
                                          std::span<SampledHead> heads) {
  const int64_t room = memory != nullptr ? workers * shared_bytes_ : kInt64Max;
  int64_t bytes = 0;
  int64_t items = 0;
  int64_t nanoseconds = 0;
  size_t count = 0;
  for (; count < heads.size() && bytes < kWaveBytesPerThread * workers; ++count) {
    const int64_t own = heads[count].SharedBytes();
    if (own > room - bytes) break;
    bytes += own;
    item_ends_[count] = items += heads[count].items();
    nanoseconds += heads[count].nanoseconds();
  }
  workers = std::min<int64_t>({workers, executor.WorkersFor(nanoseconds), items});
  std::optional<ScratchStore::Lease> lease;
  if (memory == nullptr)
    memory = lease.emplace(executor.scratch(), bytes + workers * worker_bytes_).data();
  Arena shared(memory);
  for (SampledHead& head : heads.first(count)) head.Bind(shared);

  const std::span<const int64_t> ends = item_ends_.first(count);
  std::array<std::atomic<int64_t>, SampledHead::kPhases> next{};
  executor.ForEachInPasses(
      {workers, nanoseconds}, SampledHead::kPhases, [&](int phase, int64_t worker, Arena) {
        for (int64_t item = next[phase]++; item < items; item = next[phase]++) {
          const auto end = std::ranges::upper_bound(ends, item);
          SampledHead& head = heads[end - ends.begin()];
          head.Run(phase, item - (*end - head.items()),
                   Arena(memory + bytes + worker * worker_bytes_));
        }
      });
  return heads.subspan(count);
}

// If the heads divide evenly among the threads, each takes whole heads, which needs no barriers and
// keeps its data in its own caches. The results are the same either way.
void SparseRun::WorkOn(Executor& executor, int64_t workers, uint8_t* memory) {
  const int64_t count = std::ssize(heads_);
  if (count == 0) return;
  int64_t nanoseconds = 0;
  int64_t longest = 0;
  for (const SampledHead& head : heads_) {
    longest = std::max(longest, head.nanoseconds());
    nanoseconds += head.nanoseconds();
  }
  workers = std::min<int64_t>(workers, executor.threads());
  const int64_t awake = std::min<int64_t>(workers, executor.WorkersFor(nanoseconds));
  const bool alike = nanoseconds == longest * count;
  if (workers == 1 || (alike && count % workers == 0) || nanoseconds >= 8 * workers * longest) {
    const int64_t busy = std::min(awake, count);
    std::optional<ScratchStore::Lease> lease;
    if (memory == nullptr) memory = lease.emplace(executor.scratch(), Bytes(busy)).data();
    return executor.ForEach({busy, nanoseconds},
                            [&](int64_t worker, Arena) { Work(worker, memory); });
  }
  for (SampledHead& head : heads_) head.ShareThreads(count, awake);
  for (std::span<SampledHead> left = heads_; !left.empty();)
    left = RunWave(executor, workers, memory, left);
}

void AttendSparse(Machine machine, const AttentionArgs& args) {
  uint8_t buffer[8192];
  Tables tables(buffer, sizeof(buffer), true);
  SparseRun run(machine.kernels, args, tables);
  run.StartReports();
  run.WorkOn(machine.executor, machine.executor.threads());
  Attend(machine, run.dense());
}

}  // namespace kvs::cpu
