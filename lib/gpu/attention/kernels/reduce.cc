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

  KVS_DEVICE void SumTotals() {
    const int parts = results_.states.parts;
    const float sink = SinkOf(results_, place_.head);
    const float others =
        params_.others.given()
            ? Read<float>(ResultOfRow(params_.others_lse, request_, place_)) * kLog2E
            : -kInfinity;
    float max = fmaxf(fmaxf(sink, others), -kF32Max);
    for (int part = LaneIndex(); part < parts; part += kLanes) {
      memory_.totals[part] = Read<RowTotal>(State(part));
      max = fmaxf(max, memory_.totals[part].max);
    }
    max = WarpReduce(max, Larger());
    for (int part = LaneIndex(); part < parts; part += kLanes) {
      RowTotal& total = memory_.totals[part];
      total.max = total.sum == 0 ? 0 : FastExp2(total.max - max);
    }
    SyncWarp();
    others_share_ = FastExp2(others - max);
    CompensatedSum sum{FastExp2(sink - max) + others_share_};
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

  KVS_DEVICE void WriteOutput(const Four& sums, int first) const {
    const Tensor& output = results_.output;
    uint8_t* to = ResultOfRow(output, request_, place_);
    KVS_UNROLL
    for (int at = 0; at < 4; ++at) {
      const int channel = first + at;
      if (channel >= params_.value_dim) continue;
      float value = sums.values[at];
      if (others_share_ != 0) {
        value += others_share_ / sum_ *
                 ReadFloat(Type::kF32, ResultOfRow(params_.others, request_, place_), channel);
      }
      WriteFloat(output.type, AsResult(value), to + channel * output.strides[3]);
    }
  }

  const ReduceParams& params_;
  const Results& results_;
  const AttentionRequest& request_;
  RowPlace place_;
  const float* states_;
  ReducedRow& memory_;
  float sum_ = 0;
  float others_share_ = 0;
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
