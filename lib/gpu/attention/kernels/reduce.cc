// The end of split-K: a warp joins one row's states. It adds them in order, so that empty ones
// change no bit.
#include "gpu/attention/kernels/attention_results.h"
#include "gpu/primitives/compensated_sum.h"
#include "gpu/primitives/rotation.h"

namespace kvs::gpu {
namespace {

// A RowTotal without its padding, so that two blocks fit in AMD's shared memory.
struct PartTotal {
  float max;
  float sum;
  float sampled;
};

struct ReducedRow {
  static constexpr int kMostRotated = 256;

  const float* states[ReduceParams::kMostParts];
  PartTotal totals[ReduceParams::kMostParts];  // Each max becomes that part's share.
  alignas(16) float rotated[kMostRotated];
  float spare[kMostRotated];
};

class RowReduction {
 public:
  KVS_DEVICE RowReduction(const ReduceParams& params, const BlockRows& rows, int row)
      : params_(params),
        results_(params.results),
        request_(params.blocks.requests[rows.request]),
        place_(rows.At(params.blocks, row)),
        memory_(Shared<ReducedRow>()[WarpIndex()]) {
    ListStates(rows, true);
    rotated_parts_ = parts_;
    ListStates(rows, false);
    SyncWarp();
  }

  KVS_DEVICE void Run() {
    SumTotals();
    const int dim = params_.value_dim;
    if (rotated_parts_ > 0) {
      for (int first = 4 * LaneIndex(); first < dim; first += 4 * kLanes)
        Write(Add({}, 0, rotated_parts_, first), memory_.rotated + first);
      UnrotateVector(params_.values, memory_.rotated, memory_.spare);
    }
    for (int first = 4 * LaneIndex(); first < dim; first += 4 * kLanes) {
      const Four start = rotated_parts_ > 0 ? Read<Four>(memory_.rotated + first) : Four();
      WriteOutput(Add(start, rotated_parts_, parts_, first), first);
    }
    SyncWarp();
  }

 private:
  // Appends the row's states that are rotated, or those that are not: its own, then its spans'.
  KVS_DEVICE void ListStates(const BlockRows& rows, bool rotated) {
    List(results_.states, rotated, StatesOfRow(results_, request_, rows, place_));
    if (params_.shared == nullptr) return;
    const States& spans = params_.span_states;
    const SharedTokens& shared = params_.shared[rows.request];
    const int64_t head_floats = int64_t{spans.parts} * spans.floats;
    const int64_t row_floats = results_.output.shape[2] * head_floats;
    for (int level = 0; level < shared.levels; ++level) {
      const SpanStates& span = shared.spans[level];
      List(spans, rotated,
           spans.data + (span.first_row + place_.query) * row_floats + place_.head * head_floats,
           span.pieces, span.row_stride * row_floats);
    }
  }
  // Those of `rows` rows of `states`, which lie `stride` floats apart.
  KVS_DEVICE void List(const States& states, bool rotated, const float* first, int rows = 1,
                       int64_t stride = 0) {
    const int begin = rotated ? 0 : states.rotated_parts;
    const int count = (rotated ? states.rotated_parts : states.parts) - begin;
    for (int at = LaneIndex(); at < rows * count; at += kLanes)
      memory_.states[parts_ + at] =
          first + at / count * stride + int64_t{begin + at % count} * states.floats;
    parts_ += rows * count;
  }
  KVS_DEVICE const float* State(int part) const { return memory_.states[part]; }

  KVS_DEVICE float LseOfOthers() const {
    if (!params_.others.given()) return -kInfinity;
    return Read<float>(ResultOfRow(params_.others_lse, request_, place_)) * kLog2E;
  }

  KVS_DEVICE void SumTotals() {
    const float sink = SinkOf(results_, place_.head);
    float max = fmaxf(fmaxf(sink, -kF32Max), LseOfOthers());
    for (int part = LaneIndex(); part < parts_; part += kLanes) {
      const auto total = Read<RowTotal>(State(part));
      memory_.totals[part] = {total.max, total.sum, total.sampled};
      max = fmaxf(max, total.max);
    }
    max_ = max = WarpReduce(max, Larger());
    for (int part = LaneIndex(); part < parts_; part += kLanes) {
      PartTotal& total = memory_.totals[part];
      total.max = total.sum == 0 ? 0 : FastExp2(total.max - max);
    }
    SyncWarp();
    CompensatedSum sum{FastExp2(sink - max) + FastExp2(LseOfOthers() - max)};
    float sampled = 0;
    for (int part = 0; part < parts_; ++part) {
      const PartTotal total = memory_.totals[part];
      sum.Add(total.sum * total.max);
      sampled += total.sampled * total.max;
    }
    sum_ = sum.value;
    SyncWarp();
    for (int part = LaneIndex(); part < parts_; part += kLanes) {
      float& share = memory_.totals[part].max;
      share = share == 0 ? 0 : share / sum_;
    }
    SyncWarp();
    if (LaneIndex() != 0) return;
    WriteLse(results_, request_, place_, max, sum_);
    CheckQuery(params_.queries, results_.faults, request_, place_, sum_);
    if (const Tensor& shares = params_.sampled_share; shares.given()) {
      Write(sampled == 0 ? 0 : fminf(sampled / sum_, 1),
            shares.At(request_.queries.first + place_.query, place_.head));
    }
  }

  KVS_DEVICE Four Add(const Four& start, int begin, int end, int channel) const {
    constexpr int kInFlight = 16;
    CompensatedSum sums[4] = {
        {start.values[0]}, {start.values[1]}, {start.values[2]}, {start.values[3]}};
    for (; begin < end; begin += kInFlight) {
      Four read[kInFlight];
      KVS_UNROLL
      for (int i = 0; i < kInFlight; ++i)
        read[i] = begin + i < end ? Read<Four>(State(begin + i) + 4 + channel) : Four();
      KVS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const float weight = begin + i < end ? memory_.totals[begin + i].max : 0;
        KVS_UNROLL
        for (int at = 0; at < 4; ++at) sums[at].Add(Weighted(weight, read[i].values[at]));
      }
    }
    return {{sums[0].value, sums[1].value, sums[2].value, sums[3].value}};
  }

  KVS_DEVICE void WriteOutput(Four sums, int first) const {
    const Tensor& output = results_.output;
    if (params_.others.given()) {
      const float share = FastExp2(LseOfOthers() - max_);
      const uint8_t* from = ResultOfRow(params_.others, request_, place_);
      KVS_UNROLL
      for (int at = 0; at < 4; ++at) {
        if (share != 0 && first + at < params_.value_dim)
          sums.values[at] += share / sum_ * ReadFloat(Type::kF32, from, first + at);
      }
    }
    uint8_t* to = ResultOfRow(output, request_, place_);
    KVS_UNROLL
    for (int at = 0; at < 4; ++at) {
      if (first + at < params_.value_dim)
        WriteFloat(output.type, AsResult(sums.values[at]), to + (first + at) * output.strides[3]);
    }
  }

  const ReduceParams& params_;
  const Results& results_;
  const AttentionRequest& request_;
  RowPlace place_;
  ReducedRow& memory_;
  int parts_ = 0;
  int rotated_parts_ = 0;
  float sum_ = 0;
  float max_ = 0;
};

struct ReduceKernel : KernelOf<ReduceParams, 32 * ReduceParams::kRows> {
  static constexpr int kSharedBytes = ReduceParams::kRows * sizeof(ReducedRow);
  static_assert(kSharedBytes <= 32 << 10);

  static KVS_DEVICE void Run(const Params& params) {
    const BlockRows rows = RowsOfBlock(params.blocks, params.pieces, Params::kRows);
    for (int row = WarpIndex(); row < rows.count; row += kThreads / kLanes)
      RowReduction(params, rows, row).Run();
  }
};

const KernelList<ReduceKernel> kReduceKernels;

}  // namespace
}  // namespace kvs::gpu
