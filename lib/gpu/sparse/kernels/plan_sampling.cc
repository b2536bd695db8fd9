// What each request samples from, and the reports that follow from that.
#include "gpu/attention/kernels/attention_rows.h"
#include "gpu/primitives/collectives.h"
#include "gpu/primitives/elements.h"
#include "gpu/sparse/sampling_params.h"

namespace kvs::gpu {
namespace {

struct PlanSamplingKernel : KernelOf<PlanSamplingParams, PlanSamplingParams::kThreads> {
  static KVS_DEVICE void Run(const Params& params) {
    const int at = BlockX() * kThreads + ThreadIndex();
    if (at >= params.count) return;
    const bool resident = params.resident != nullptr;
    const AttentionRequest request = resident ? params.resident[at] : params.carried[at];
    if (!resident) params.copies[at] = request;
    const SamplingChoice& choice = params.choice;
    params.draws[at] = request.queries.count > 0
                           ? choice.For(request, Unpadded(choice.options, request))
                           : SparseRequest();
    if (choice.rule.MostDrawn(1, request.tokens()) > choice.room)
      Report(choice.options.faults, Fault::kLength);
  }
};

struct ReportSamplingKernel : KernelOf<ReportSamplingParams, 128> {
  // By one warp, which closes the list up over the gaps that were drawn.
  static KVS_DEVICE void DropGaps(const Params& params, int64_t list) {
    const DrawnLists& lists = params.lists;
    int32_t* positions = lists.positions + list * lists.capacity;
    float* biases = lists.biases + list * lists.capacity;
    const int count = lists.counts[list];
    int kept = 0;
    for (int first = 0; first < count; first += kLanes) {
      const int at = first + LaneIndex();
      const int32_t position = at < count ? positions[at] : -1;
      const bool keeps = position >= 0 && params.requests[BlockX()].ShowsSealed(position);
      const float bias = keeps ? biases[at] : 0;
      const int end = kept + WarpRunningSum(keeps ? 1 : 0);
      SyncWarp();
      if (keeps) {
        positions[end - 1] = position;
        biases[end - 1] = bias;
      }
      kept = Shuffle(end, kLanes - 1);
    }
    SyncWarp();
    if (LaneIndex() == 0) lists.counts[list] = kept;
  }

  static KVS_DEVICE void ReportRows(const Params& params, const SparseRequest& draw, int drawn) {
    const AttentionRequest& request = params.requests[BlockX()];
    const SparseReports& reports = params.reports;
    for (int64_t row = ThreadIndex(); row < request.queries.count * params.group; row += kThreads) {
      const int64_t query = row / params.group;
      const int64_t token = request.queries.first + query;
      const int64_t head = int64_t{BlockY()} * params.group + row % params.group;
      const Visible unpadded = Unpadded(params.options, request);
      if (reports.tokens_read.given()) {
        WriteInteger(
            Type::kI32,
            TokensReadExactly(request, params.options.mask, query, unpadded, draw.pages) + drawn,
            reports.tokens_read.At(token, head));
      }
      if (reports.sampled_share.given() && draw.budget == 0)
        Write(0.0F, reports.sampled_share.At(token, head));
    }
  }

  static KVS_DEVICE void Run(const Params& params) {
    const SparseReports& reports = params.reports;
    const DrawnLists& lists = params.lists;
    const SparseRequest& draw = params.draws[BlockX()];
    const int64_t list = int64_t{BlockX()} * GridY() + BlockY();
    if (draw.budget != 0 && draw.gaps.slots > 0) {
      if (WarpIndex() == 0) DropGaps(params, list);
      SyncBlock();
    }
    const int drawn = draw.budget == 0 ? 0 : lists.counts[list];
    ReportRows(params, draw, drawn);
    if (reports.dense.given() && BlockY() == 0 && ThreadIndex() == 0)
      *reports.dense.At(BlockX()) = draw.budget == 0 ? 1 : 0;
    for (int64_t place = ThreadIndex(); place < reports.positions.shape[2]; place += kThreads) {
      const int64_t at = list * lists.capacity + place;
      Write(place < drawn ? lists.positions[at] : -1,
            reports.positions.At(BlockX(), BlockY(), place));
      if (!reports.probabilities.given()) continue;
      Write(place < drawn ? expf(-lists.biases[at]) : 0.0F,
            reports.probabilities.At(BlockX(), BlockY(), place));
    }
  }
};

const KernelList<PlanSamplingKernel, ReportSamplingKernel> kPlanSamplingKernels;

}  // namespace
}  // namespace kvs::gpu
