#include "cpu/sparse/sparse.h"

#include <algorithm>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "cpu/attention/attention.h"
#include "cpu/sparse/sampled_head.h"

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

// Runs as many heads from the front as make a wave, and returns the rest.
std::span<SampledHead> RunWave(Machine machine, std::span<SampledHead> heads) {
  int64_t bytes = 0;
  Workload work{0, 0, 0};
  absl::InlinedVector<int64_t, 16> item_ends;
  for (SampledHead& head : heads) {
    if (bytes >= kWaveBytesPerThread * machine.executor.threads()) break;
    bytes += head.SharedBytes();
    item_ends.push_back(work.items += head.items());
    work.nanoseconds += head.nanoseconds();
    work.scratch_bytes = std::max(work.scratch_bytes, head.WorkerBytes());
  }
  const ScratchStore::Lease lease(machine.executor.scratch(), bytes);
  Arena shared(lease.data());
  for (SampledHead& head : heads.first(item_ends.size())) head.Bind(shared);
  machine.executor.ForEachInPasses(
      work, SampledHead::kPhases, [&](int phase, int64_t item, Arena arena) {
        const auto end = std::upper_bound(item_ends.begin(), item_ends.end(), item);
        SampledHead& head = heads[end - item_ends.begin()];
        head.Run(phase, item - (*end - head.items()), arena);
      });
  return heads.subspan(item_ends.size());
}

// If the heads divide evenly among the threads, each takes whole heads, which needs no barriers and
// keeps its data in its own caches. The results are the same either way.
void RunHeads(Machine machine, std::span<SampledHead> heads) {
  Workload work{std::ssize(heads), 0, 0};
  int64_t longest = 0;
  for (const SampledHead& head : heads) {
    longest = std::max(longest, head.nanoseconds());
    work.nanoseconds += head.nanoseconds();
    work.scratch_bytes = std::max(work.scratch_bytes, head.SharedBytes() + head.WorkerBytes());
  }
  const int64_t threads = machine.executor.threads();
  const bool alike = work.nanoseconds == longest * work.items;
  if (threads == 1 || (alike && work.items % threads == 0) ||
      work.nanoseconds >= 8 * threads * longest) {
    return machine.executor.ForEach(
        work, [heads](int64_t head, Arena arena) { heads[head].RunAlone(arena); });
  }
  const int workers = machine.executor.WorkersFor(work.nanoseconds);
  for (SampledHead& head : heads) head.ShareThreads(work.items, workers);
  while (!heads.empty()) heads = RunWave(machine, heads);
}

}  // namespace

void AttendSparse(Machine machine, const AttentionArgs& args) {
  const SparseArgs& sparse = *args.sparse;
  std::vector<AttentionRequest> dense_requests;
  std::vector<SampledHead> heads;
  Fill(sparse.dense, uint8_t{1});  // A step's report has places beyond its requests.
  for (const AttentionRequest& request : args.requests) {
    const SparseRequest draw = WithoutPadding(sparse.Candidates(request, args.mask, sparse.room()),
                                              Unpadded(args, request));
    const bool dense =
        draw.budget == 0 ||
        !(sparse.always || SparseIsFaster(machine.kernels.speeds, *args.layer,
                                          request.queries.count, args.group(), draw));
    if (sparse.dense.given()) *sparse.dense.At(request.index) = dense ? 1 : 0;
    if (dense) {
      dense_requests.push_back(request);
      ReportDense(args, sparse, request);
    }
    for (int64_t head = 0; !dense && head < args.layer->heads; ++head)
      heads.emplace_back(machine.kernels, args, request, draw, head);
  }
  Fill(sparse.positions, int32_t{-1});
  Fill(sparse.probabilities, 0.0F);
  RunHeads(machine, heads);
  AttentionArgs dense_args = args;
  dense_args.requests = dense_requests;
  Attend(machine, dense_args);
}

}  // namespace kvs::cpu
