#include "gpu/pages/pages.h"

#include <algorithm>

#include "gpu/pages/gpu_codec.h"
#include "gpu/pages/pages_params.h"

namespace kvs::gpu {
namespace {

// So many blocks on each multiprocessor fill a device.
constexpr int64_t kPageBlocksEach = 4;

// Room for a vector in any of the layer's formats.
TeamPlan PlanPageTeams(const LayerView& layer, int (*spare_floats)(const CodecView&)) {
  int spare = 0;
  for (const PageKindView& kind : layer.kinds) {
    spare = std::max(
        {spare, spare_floats(kind.keys), spare_floats(kind.values), spare_floats(kind.index)});
  }
  return {std::max(layer.key_dim, layer.value_dim), spare};
}

PageInputs InputsOf(const Queue& queue, const WriteArgs& args) {
  return {LayerViewOf(*args.layer), args.keys, args.values, queue.faults(), args.resident};
}

Status FitDivisors(Queue& queue, const WriteArgs& args) {
  if (args.resident.fit_count == 0 && args.fits.empty()) return OkStatus();
  FitDivisorsParams params;
  static_cast<PageInputs&>(params) = InputsOf(queue, args);
  const auto launch = [&](int64_t width) {
    return queue.Launch(params, {width, params.layer.heads}, 0, int64_t{8} * params.layer.key_dim);
  };
  if (args.resident.given()) {
    params.count = args.resident.fit_count;
    // Most steps fit no divisors, so launch no more blocks than fill the device once.
    return launch(
        std::min(params.count, CeilDiv(queue.gpu().info().processors, params.layer.heads)));
  }
  for (auto fits = args.fits; !fits.empty(); fits = fits.subspan(params.count)) {
    params.count = std::min<int64_t>(std::ssize(fits), FitDivisorsParams::kMostListed);
    std::ranges::copy(fits.first(params.count), params.listed);
    KVS_TRY(launch(params.count));
  }
  return OkStatus();
}

// Launches one PageWriter for one call.
class PageWriteLauncher {
 public:
  PageWriteLauncher(Queue& queue, const WriteArgs& args, PageWriter writer)
      : queue_(queue), args_(args), writer_(writer) {
    static_cast<PageInputs&>(params_) = InputsOf(queue, args);
    params_.plan = PlanPageTeams(
        params_.layer, writer == PageWriter::kUnsealed ? RotationSpareFloats : EncoderSpareFloats);
    const PageKind& sealed = args.layer->sealed();
    const auto add = [&](PageSide side) { params_.sides[params_.side_count++] = side; };
    if (sealed.keys != nullptr && !args.skips_keys) add(PageSide::kKeys);
    if (args.values.given()) add(PageSide::kValues);
    if (sealed.index != nullptr && !args.skips_keys) add(PageSide::kIndex);
  }

  Status Run() {
    if (args_.resident.given()) {
      params_.count = args_.resident.count;
      params_.skips_done = writer_ == PageWriter::kSealed || args_.resident.late_layers > 0;
      return Launch(kPageTokens, seals());
    }
    if (writer_ == PageWriter::kSealed && args_.reseals) {
      KVS_ASSIGN(params_.survivors, queue_.Scratch<SlotBits>(int64_t{2} * params_.layer.heads *
                                                             WritePagesParams::kMostListed));
    }
    // Writes travel in the launches' arguments, which is quicker than uploading them.
    int most_slots = 0;
    bool reopens = false;
    for (const PageWrite& write : args_.writes) {
      if (write.target.sealed() != (writer_ == PageWriter::kSealed)) continue;
      const int copied = write.source == write.target ? 0 : write.kept;
      most_slots = std::max(most_slots, copied + write.added);
      reopens |= copied > 0 && write.source.sealed();
      params_.listed[params_.count++] = write;
      if (params_.count < WritePagesParams::kMostListed) continue;
      KVS_TRY(Launch(most_slots, reopens));
      params_.count = 0;
    }
    return params_.count > 0 ? Launch(most_slots, reopens) : OkStatus();
  }

 private:
  bool seals() const { return params_.layer.sealed().layout.bytes > 0; }

  // Its kernels also need a 64-bit word of shared memory for each warp.
  Status LaunchResealing(PageWriter writer, int sides, int64_t sealing_bytes) {
    return queue_.Launch(params_, {params_.count, params_.layer.heads, sides},
                         static_cast<uint32_t>(writer),
                         sealing_bytes + int64_t{8} * TeamPlan::kThreads / 32);
  }

  Status Launch(int64_t most_slots, bool may_reopen) {
    const LayerView& layer = params_.layer;
    const TeamPlan& plan = params_.plan;
    const auto variant = static_cast<uint32_t>(writer_);
    const int64_t full = kPageBlocksEach * queue_.gpu().info().processors;
    if (writer_ == PageWriter::kSealed) {
      const int64_t shared_bytes = plan.bytes() + 4 * layer.key_dim;
      if (args_.reseals) {
        KVS_TRY(LaunchResealing(PageWriter::kSurvivors,
                                int{!args_.skips_keys} + int{args_.values.given()}, shared_bytes));
      }
      const int64_t sides = int64_t{layer.heads} * params_.side_count;
      const int64_t parts = kPageTokens / plan.teams();
      // Few of a step's writes seal, so a narrow grid strides over them and splits each page. Its
      // width is odd to spread the work: in a batch of equal lengths, every second write seals.
      const Grid grid =
          args_.resident.given()
              ? Grid{std::min(params_.count, CeilDiv(full, sides * parts) | 1), sides, parts}
              : Grid{params_.count, sides, params_.count * sides < full ? parts : 1};
      KVS_TRY(queue_.Launch(params_, grid, variant, shared_bytes));
      if (!args_.reseals || args_.skips_keys || !args_.layer->compresses_keys()) return OkStatus();
      return LaunchResealing(PageWriter::kMeans, 1, shared_bytes);
    }
    const bool entries = writer_ == PageWriter::kEntries;
    const int64_t octets = most_slots * layer.heads * (layer.key_dim + layer.value_dim) / 8;
    const int64_t parts =
        entries ? CeilDiv(most_slots, plan.teams()) : CeilDiv(octets, TeamPlan::kThreads);
    const int64_t enough = CeilDiv(full, std::max<int64_t>(params_.count, 1));
    return queue_.Launch(params_, {params_.count, std::min(parts, enough)}, variant,
                         entries || may_reopen ? plan.bytes() : 0);
  }

  Queue& queue_;
  const WriteArgs& args_;
  PageWriter writer_;
  WritePagesParams params_;
};

}  // namespace

Status WritePages(Queue& queue, const WriteArgs& args) {
  const auto& [unsealed, sealed] = args.layer->kinds;
  if (unsealed.layout.entries) return PageWriteLauncher(queue, args, PageWriter::kEntries).Run();
  KVS_TRY(FitDivisors(queue, args));
  if (sealed.layout.bytes > 0) KVS_TRY(PageWriteLauncher(queue, args, PageWriter::kSealed).Run());
  return PageWriteLauncher(queue, args, PageWriter::kUnsealed).Run();
}

Status ReadPages(Queue& queue, const ReadArgs& args) {
  const LayerView layer = LayerViewOf(*args.layer);
  const TeamPlan plan = PlanPageTeams(layer, RotationSpareFloats);
  const Grid grid{CeilDiv(args.first + args.count, kPageTokens) - args.first / kPageTokens,
                  layer.heads, int{args.keys.given()} + int{args.values.given()}};
  return queue.Launch(ReadPagesParams{layer, args.table, args.divisors, args.first, args.count,
                                      args.keys, args.values, args.offsets, plan},
                      grid, 0, plan.bytes());
}

}  // namespace kvs::gpu
