// The end of split-K: a warp joins one row's states. It adds them in order, so that empty ones
// change no bit.
#include "gpu/attention/kernels/attention_results.h"
#include "gpu/primitives/compensated_sum.h"
#include "gpu/primitives/rotation.h"

namespace kvs::gpu {
namespace {

struct ReducedRow {
  static constexpr int kMostRotated = 256;

  RowTotal totals[ReduceParams::kMostParts];  // Each max becomes that part's share.
  alignas(16) float rotated[kMostRotated];
  float spare[kMostRotated];
};

class RowReduction {
 public:
  KVS_DEVICE RowReduction(const ReduceParams& params, const BlockRows& rows, int row)
      : params_(params),
        results_(params.results),
        request_(params.blocks.requests[rows.request]),
        shared_(params.shared != nullptr ? params.shared + rows.request : nullptr),
        place_(rows.At(params.blocks, row)),
        states_(StatesOfRow(results_, request_, rows, place_)),
        memory_(Shared<ReducedRow>()[WarpIndex()]) {}

  KVS_DEVICE void Run() {
    SumTotals();
    const int dim = params_.value_dim;
    if (params_.rotated_parts > 0) {
      for (int first = 4 * LaneIndex(); first < dim; first += 4 * kLanes)
        Write(Add({}, 0, params_.rotated_parts, first), memory_.rotated + first);
      UnrotateVector(params_.values, memory_.rotated, memory_.spare);
    }
    for (int first = 4 * LaneIndex(); first < dim; first += 4 * kLanes) {
      const Four start = params_.rotated_parts > 0 ? Read<Four>(memory_.rotated + first) : Four();
      WriteOutput(Add(start, params_.rotated_parts, results_.states.parts, first), first);
    }
    SyncWarp();
  }

 private:
  KVS_DEVICE const float* State(int part) const {
    return states_ + int64_t{part} * results_.states.floats;
  }

  // The row's further states.
  KVS_DEVICE int others() const {
    return shared_ != nullptr ? shared_->levels : params_.others.given() ? 1 : 0;
  }
  KVS_DEVICE const uint8_t* RowOfOther(const Tensor& tensor, int other) const {
    if (shared_ == nullptr) return ResultOfRow(tensor, request_, place_);
    return tensor.At(0, shared_->first_rows[other] + place_.query, place_.head);
  }
  KVS_DEVICE float LseOfOther(int other) const {
    return Read<float>(RowOfOther(params_.others_lse, other)) * kLog2E;
  }

  KVS_DEVICE void SumTotals() {
    const int parts = results_.states.parts;
    const float sink = SinkOf(results_, place_.head);
    float max = fmaxf(sink, -kF32Max);
    for (int other = 0; other < others(); ++other) max = fmaxf(max, LseOfOther(other));
    for (int part = LaneIndex(); part < parts; part += kLanes) {
      memory_.totals[part] = Read<RowTotal>(State(part));
      max = fmaxf(max, memory_.totals[part].max);
    }
    max_ = max = WarpReduce(max, Larger());
    for (int part = LaneIndex(); part < parts; part += kLanes) {
      RowTotal& total = memory_.totals[part];
      total.max = total.sum == 0 ? 0 : FastExp2(total.max - max);
    }
    SyncWarp();
    CompensatedSum sum{FastExp2(sink - max)};
    for (int other = 0; other < others(); ++other) sum.value += FastExp2(LseOfOther(other) - max);
    float sampled = 0;
    for (int part = 0; part < parts; ++part) {
      const RowTotal total = memory_.totals[part];
      sum.Add(total.sum * total.max);
      sampled += total.sampled * total.max;
    }
    sum_ = sum.value;
    SyncWarp();
    for (int part = LaneIndex(); part < parts; part += kLanes) {
      float& share = memory_.totals[part].max;
      share = share == 0 ? 0 : share / sum_;
    }
    SyncWarp();
    if (LaneIndex() != 0) return;
    WriteLse(results_, request_, place_, max, sum_);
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
    for (int other = 0; other < others(); ++other) {
      const float share = FastExp2(LseOfOther(other) - max_);
      const uint8_t* from = RowOfOther(params_.others, other);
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
  const SharedTokens* shared_;
  RowPlace place_;
  const float* states_;
  ReducedRow& memory_;
  float sum_ = 0;
  float max_ = 0;
};

struct ReduceKernel : KernelOf<ReduceParams, 32 * ReduceParams::kRows> {
  static constexpr int kSharedBytes = ReduceParams::kRows * sizeof(ReducedRow);

  static KVS_DEVICE void Run(const Params& params) {
    const BlockRows rows = RowsOfBlock(params.blocks, params.pieces, Params::kRows);
    for (int row = WarpIndex(); row < rows.count; row += kThreads / kLanes)
      RowReduction(params, rows, row).Run();
  }
};

const KernelList<ReduceKernel> kReduceKernels;

}  // namespace
}  // namespace kvs::gpu
