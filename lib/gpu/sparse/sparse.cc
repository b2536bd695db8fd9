#include "gpu/sparse/sparse.h"

#include <algorithm>

#include "gpu/attention/attention.h"
#include "gpu/attention/attention_run.h"
#include "gpu/attention/requests.h"
#include "gpu/index/index.h"
#include "gpu/pages/gpu_codec.h"
#include "gpu/sparse/sampling_params.h"

namespace kvs::gpu {
namespace {

// Counted from the kernels, and not yet timed.
SamplingCosts CostsOfSampling(const Gpu& gpu, const LayerStorage& layer) {
  constexpr int64_t kToWeigh = 10;  // Estimates and levels, written and read.
  const PageKind& kind = layer.sealed();
  const CodecView index = CodecViewOf(kind.index);
  const int64_t stored = kind.keys->codec().record_bytes() +
                         (layer.values_in_keys ? 0 : kind.values->codec().record_bytes());
  const int64_t mean = int64_t{2} * layer.key_dim;
  const int64_t to_score = ScanVariant(gpu, index) != kGeneralScan
                               ? index.row_bytes + kScaleBytes + mean / kPageTokens
                               : int64_t{2} * layer.key_dim;
  return {stored, 2 * stored + (kind.keys->codec().format.compressed() ? mean : 0),
          to_score + kToWeigh};
}

// Stands for a Queue, and adds up the scratch memory that is asked of it.
struct ScratchCounter {
  template <class T>
  StatusOr<T*> Scratch(int64_t count) {
    bytes = SaturatingAdd(bytes, SaturatingMul(count, sizeof(T)));
    bytes = SaturatingAdd(bytes, Queue::kScratchAlignment);
    return nullptr;
  }

  int64_t bytes = 0;
};

template <class Memory>
Status PlaceLists(Memory& memory, int64_t count, DrawnLists& lists) {
  const int64_t places = SaturatingMul(count, lists.capacity);
  KVS_ASSIGN(lists.positions, memory.template Scratch<int32_t>(places));
  KVS_ASSIGN(lists.biases, memory.template Scratch<float>(places));
  KVS_ASSIGN(lists.counts, memory.template Scratch<int32_t>(count));
  return OkStatus();
}

template <class Memory>
Status PlaceWave(Memory& memory, int64_t lists, Sampling& sampling) {
  const int64_t queries = sampling.queries();
  KVS_ASSIGN(sampling.estimates,
             memory.template Scratch<uint32_t>(lists * sampling.quads() * sampling.stride));
  KVS_ASSIGN(sampling.span_weights,
             memory.template Scratch<SpanWeight>(lists * sampling.rows * sampling.spans()));
  KVS_ASSIGN(sampling.levels, memory.template Scratch<uint8_t>(lists * queries * sampling.stride));
  KVS_ASSIGN(sampling.histograms,
             memory.template Scratch<uint16_t>(lists * queries * sampling.walks() * kWeightLevels));
  if (queries > 1) {
    KVS_ASSIGN(sampling.walk_sums, memory.template Scratch<uint64_t>(lists * sampling.walks()));
  }
  return OkStatus();
}

// Requests run in waves of this many, which reuse one scratch buffer, to bound its size.
int64_t WaveOf(const Sampling& sampling, int64_t heads, int64_t requests) {
  constexpr int64_t kWaveBytes = int64_t{256} << 20;
  const int64_t each =
      heads * sampling.stride * (int64_t{4} * sampling.quads() + sampling.queries());
  return std::clamp<int64_t>(kWaveBytes / each, 1, std::min<int64_t>(requests, Grid::kMaxYZ));
}

Sampling LargestSampling(const PlanShape& shape) {
  const int64_t rows = std::min<int64_t>(shape.SampledQueries() * shape.group(), kMostSampledRows);
  return {nullptr, nullptr, static_cast<int>(shape.group()), static_cast<int>(rows),
          RoundUp(shape.max_keys, kSpanTokens)};
}

class SparseCall {
 public:
  SparseCall(Queue& queue, const AttentionArgs& args)
      : queue_(queue),
        args_(args),
        sparse_(*args.sparse),
        heads_(args.layer->heads),
        choice_{sparse_,
                {args, queue.faults()},
                CostsOfSampling(queue.gpu(), *args.layer),
                static_cast<int>(args.group()),
                sparse_.room()} {}

  Status Run() {
    if (args_.batch != nullptr) {
      KVS_ASSIGN(args_.resident, RequestsOf(queue_, args_));
      args_.batch = nullptr;
    }
    Bound();
    const bool reports = sparse_.dense.given() || sparse_.tokens_read.given() ||
                         sparse_.sampled_share.given() || sparse_.positions.given();
    if (choice_.most_rows == 0) KVS_TRY(Attend(queue_, args_));
    if (choice_.most_rows == 0 && !reports) return OkStatus();
    KVS_TRY(Plan());
    if (choice_.most_rows > 0) KVS_TRY(Sample());
    if (!reports) return OkStatus();
    return queue_.Launch(ReportSamplingParams{args_.resident.data, draws_, lists_, choice_.group,
                                              choice_.options, sparse_},
                         {args_.resident.count, heads_});
  }

 private:
  // Finds the most candidates that any request may have: none, unless sampling the batch may save
  // more than its extra launches cost.
  void Bound() {
    constexpr int64_t kStartBytesOnAProcessor = 256 << 10;
    double saving = 0;
    const auto admit = [&](int64_t queries, int64_t tokens, int64_t budget, int64_t times) {
      // Fewer queries may gain where more do not.
      const int64_t fewest = args_.resident.given() ? 1 : queries;
      const int64_t saved = choice_.costs.Saving(fewest, choice_.group, tokens, budget);
      if (budget <= 0 || budget >= tokens || fewest * choice_.group > kMostSampledRows ||
          (saved <= 0 && !sparse_.always))
        return;
      saving += static_cast<double>(saved) * static_cast<double>(times * heads_);
      choice_.most_rows =
          std::clamp<int64_t>(queries * choice_.group, choice_.most_rows, kMostSampledRows);
      choice_.most_tokens = std::max(choice_.most_tokens, tokens);
      lists_.capacity = std::max(lists_.capacity, DrawCapacity(queries, budget, tokens));
    };
    if (const ResidentRequests& resident = args_.resident; resident.given()) {
      admit(std::min(resident.max_queries, kMaxSparseQueries), resident.max_keys,
            std::min(sparse_.BudgetFor(resident.max_keys), resident.max_keys - 1), resident.count);
    }
    for (const AttentionRequest& request : args_.requests) {
      const SparseRequest draw = sparse_.Candidates(request, args_.mask, sparse_.room());
      admit(request.queries.count, draw.pages.count * kPageTokens, draw.budget, 1);
    }
    const auto start =
        static_cast<double>(kStartBytesOnAProcessor * queue_.gpu().info().processors);
    if (saving < start && !sparse_.always) choice_.most_rows = 0;
  }

  // Makes `draws_`, and makes the requests resident if they are not.
  Status Plan() {
    ResidentRequests& resident = args_.resident;
    const int64_t count = resident.given() ? resident.count : std::ssize(args_.requests);
    KVS_ASSIGN(draws_, queue_.Scratch<SparseRequest>(count));
    PlanSamplingParams params{choice_, count, resident.data, nullptr, draws_, {}};
    if (resident.given())
      return queue_.Launch(params, {CeilDiv(count, PlanSamplingParams::kThreads)});

    KVS_ASSIGN(params.copies, queue_.Scratch<AttentionRequest>(count));
    resident = {params.copies, count};
    for (int64_t first = 0; first < count; first += params.count) {
      params.count = std::min<int64_t>(count - first, PlanSamplingParams::kMostCarried);
      for (int64_t i = 0; i < params.count; ++i) {
        const AttentionRequest& request = params.carried[i] = args_.requests[first + i];
        resident.max_queries = std::max(resident.max_queries, request.queries.count);
        resident.max_keys = std::max(resident.max_keys, request.tokens());
      }
      KVS_TRY(queue_.Launch(params, {}));
      params.copies += params.count;
      params.draws += params.count;
    }
    args_.requests = {};
    return OkStatus();
  }

  Status Sample() {
    AttentionArgs others = args_;
    KVS_ASSIGN(others.output, ScratchFloats(queue_, args_.output, 4));
    KVS_ASSIGN(others.lse, ScratchFloats(queue_, args_.output, 3));
    KVS_TRY(AttendUnsampled(queue_, others, draws_));
    KVS_TRY(PlaceLists(queue_, args_.resident.count * heads_, lists_));
    KVS_ASSIGN(rope_, ResidentRope(queue_, args_));
    KVS_TRY(DrawInWaves(others.lse));
    return AttendDrawn(queue_, args_,
                       {lists_.positions, lists_.biases, lists_.counts, lists_.capacity,
                        others.output, others.lse, sparse_.sampled_share});
  }

  Status DrawInWaves(const Tensor& others_lse) {
    Sampling sampling{args_.resident.data, draws_, choice_.group,
                      static_cast<int>(choice_.most_rows),
                      RoundUp(choice_.most_tokens, kSpanTokens)};
    const int64_t count = args_.resident.count;
    // A planned run's waves must be no larger than its workspace was made for.
    const int64_t wave =
        WaveOf(args_.plan != nullptr ? LargestSampling(*args_.plan) : sampling, heads_, count);
    const int64_t lists = wave * heads_;
    KVS_TRY(PlaceWave(queue_, lists, sampling));
    DrawnLists drawn = lists_;
    for (int64_t first = 0;;) {
      KVS_TRY(Draw(sampling, std::min(wave, count - first), others_lse, drawn));
      if ((first += wave) >= count) return OkStatus();
      sampling.requests += wave;
      sampling.draws += wave;
      drawn.positions += lists * drawn.capacity;
      drawn.biases += lists * drawn.capacity;
      drawn.counts += lists;
    }
  }

  Status Draw(const Sampling& sampling, int64_t count, const Tensor& others_lse,
              const DrawnLists& drawn) {
    const Gpu& gpu = queue_.gpu();
    const ScanCandidatesParams scan{
        sampling,
        ShareOut(gpu, count * heads_ * sampling.quads(), sampling.spans()),
        LayerViewOf(*args_.layer),
        args_.queries,
        choice_.options,
        rope_};
    const CodecView& index = scan.layer.sealed().index;
    const uint32_t variant = ScanVariant(gpu, index);
    const bool marked = args_.marked || rope_.given();
    KVS_TRY(queue_.Launch(scan, {int64_t{scan.share.launched} * sampling.quads(), heads_, count},
                          variant | (marked ? ScanCandidatesParams::kMarked : 0),
                          ScanSharedBytes(index, variant)));
    // Each of these blocks reads the summaries of its whole list, so their number is bounded.
    BlockShare share = ShareOut(gpu, count * heads_, sampling.walks());
    share.launched = std::min(share.launched, std::max(share.filling, 64));
    const Grid grid{share.launched, heads_, count};
    KVS_TRY(queue_.Launch(WeighCandidatesParams{sampling, share, others_lse},
                          {int64_t{share.launched} * sampling.queries(), heads_, count}, 0,
                          int64_t{4} * sampling.group));
    if (sampling.queries() > 1)
      KVS_TRY(queue_.Launch(JoinQueriesParams{sampling, share, choice_.rule}, grid));
    return queue_.Launch(DrawTokensParams{sampling, share, choice_.rule, drawn}, grid);
  }

  Queue& queue_;
  AttentionArgs args_;
  const SparseArgs& sparse_;
  int64_t heads_;
  SamplingChoice choice_;
  SparseRequest* draws_ = nullptr;
  DrawnLists lists_;
  RopeRule rope_;
};

}  // namespace

int64_t MostSamplingBytes(const PlanShape& shape) {
  ScratchCounter counter;
  const int64_t rows = SaturatingMul(shape.max_batch * shape.max_queries, shape.q_heads);
  counter.Scratch<SparseRequest>(shape.max_batch).IgnoreError();
  for (const int64_t floats : {shape.value_dim, int64_t{1}})  // The other tokens' states.
    counter.Scratch<float>(SaturatingMul(rows, floats)).IgnoreError();
  DrawnLists lists;
  lists.capacity = DrawCapacity(shape.SampledQueries(), shape.max_budget, shape.max_keys);
  PlaceLists(counter, shape.max_batch * shape.kv_heads, lists).IgnoreError();
  Sampling sampling = LargestSampling(shape);
  const int64_t wave = WaveOf(sampling, shape.kv_heads, shape.max_batch);
  PlaceWave(counter, wave * shape.kv_heads, sampling).IgnoreError();
  return counter.bytes;
}

Status AttendSparse(Queue& queue, const AttentionArgs& args) {
  if (args.batch != nullptr && args.batch->count == 0) return OkStatus();
  return SparseCall(queue, args).Run();
}

}  // namespace kvs::gpu
