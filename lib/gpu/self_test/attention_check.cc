// The self-checks of the fast attention kernels, against the general one.
#include <array>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/random.h"
#include "gpu/attention/attention_run.h"
#include "gpu/attention/hopper_params.h"
#include "gpu/attention/shared_memory.h"
#include "gpu/attention/shared_spans.h"
#include "gpu/pages/gpu_codec.h"
#include "gpu/self_test/self_check.h"

namespace kvs::gpu {
namespace {

// One head of some sequences. Its inputs are laid out in `host`, and lie at the same offsets in
// `memory` once they are uploaded.
struct AttentionProbe {
  AttentionProbe(const Gpu& on, int dim) : gpu(on) {
    layer.heads = 1;
    layer.key_dim = layer.value_dim = dim;
    args.layer = &layer;
  }

  int64_t Place(int64_t bytes) {
    host.resize(host.size() + RoundUp(bytes, 64));
    return std::ssize(host) - RoundUp(bytes, 64);
  }

  // Fills `bytes` at `offset` with values from -2 to 2.
  int64_t Draw(int64_t offset, int64_t bytes, Type type) {
    for (int64_t at = 0; at < bytes; at += SizeOf(type))
      StoreFloat(type, static_cast<float>(random.Bits() % 1024) / 256 - 2, &host[offset + at]);
    return offset;
  }
  int64_t DrawVectors(int64_t count, Type type) {
    const int64_t bytes = count * layer.key_dim * SizeOf(type);
    return Draw(Place(bytes), bytes, type);
  }

  // [entries, rows, 1, dim]
  Tensor Vectors(int64_t offset, int64_t entries, int64_t rows, Type type) const {
    const int64_t bytes = SizeOf(type) * layer.key_dim;
    return {"",
            memory.get() + offset,
            type,
            4,
            {entries, rows, 1, layer.key_dim},
            {entries > 1 ? rows * bytes : 0, bytes, 0, SizeOf(type)}};
  }

  // Adds room for two outputs of `rows` rows.
  Status Upload(int64_t rows) {
    for (int64_t& output : outputs) output = Place(rows * layer.key_dim * SizeOf(Type::kF32));
    KVS_ASSIGN(memory, gpu.CopyOf(host.data(), std::ssize(host)));
    return OkStatus();
  }

  // Runs `args` on the kernel that `choose` asks for, and on the general one, which shares no
  // prefix.
  StatusOr<bool> Agrees(std::span<const AttentionRequest> requests,
                        absl::FunctionRef<void(AttentionRun&)> choose) {
    Queue queue(gpu, gpu.own_stream());
    args.requests = requests;
    for (const bool naive : {false, true}) {
      args.output = Vectors(outputs[naive ? 1 : 0], 1, args.queries.shape[1], Type::kF32);
      KVS_ASSIGN(AttentionRun run, RunOf(queue, args));
      choose(run);
      run.shape.naive = naive;
      if (shares && !naive)
        KVS_TRY(AttendSharedSpans(queue, gpu.info(), args, run, /*always=*/true));
      KVS_TRY(LaunchRun(queue, std::move(run)));
    }
    KVS_TRY(gpu.CopyToHost(memory.get(), std::ssize(host), host.data(), queue.stream()));
    Deviation deviation;
    for (int64_t at = 0; at < args.output.elements(); ++at) {
      deviation.Add(LoadUnaligned<float>(&host[outputs[0] + 4 * at]),
                    LoadUnaligned<float>(&host[outputs[1] + 4 * at]));
    }
    return deviation.IsUnder(0.01);
  }

  const Gpu& gpu;
  Random random{1};
  LayerStorage layer;
  AttentionArgs args;
  bool shares = false;
  std::vector<uint8_t> host;
  DeviceMemory memory;
  std::array<int64_t, 2> outputs{};
};

enum class ProbedKernel { kPrefill, kTiledDecode, kWarpDecode };

// Sealed fib4 pages in two runs, an f16 page and some bf16 rows: a pass for each route that leans
// on the layout of an instruction, and for prefill's plain tiles. Two sequences hold the same
// pages. The tiled decode kernel reads those once for both. The warps go round their stages in the
// second run, with one set of rows and with two.
StatusOr<bool> CachedPagesAgree(const Gpu& gpu, ProbedKernel kernel) {
  constexpr int kDim = 128;
  constexpr int kDistinctPages = 3;
  constexpr int64_t kNewTokens = 20;
  const int sealed_entries = kernel == ProbedKernel::kPrefill       ? 1
                             : kernel == ProbedKernel::kTiledDecode ? 4
                                                                    : 14;
  const int64_t rows = kernel == ProbedKernel::kPrefill ? 20 : 12;
  AttentionProbe probe(gpu, kDim);
  std::array<std::unique_ptr<DeviceCodec>, kPageKinds> codecs;
  std::array<int64_t, kPageKinds> pages{};
  for (const int kind : {kUnsealed, kSealed}) {
    KVS_ASSIGN(const Format format, Format::Parse(kind == kSealed ? "fib4" : "f16", "format"));
    KVS_ASSIGN(Codec codec, Codec::Make(format, kDim, 0));
    const PageLayout layout(1, &codec, &codec, nullptr);
    KVS_ASSIGN(codecs[kind], GpuCodec::Make(gpu, std::move(codec)));
    probe.layer.kinds[kind] = {nullptr, layout, codecs[kind].get(), codecs[kind].get()};
    pages[kind] = probe.Place(kDistinctPages * layout.bytes);
  }
  probe.Draw(pages[kUnsealed], probe.layer.unsealed().layout.bytes, Type::kF16);
  const PageLayout& sealed = probe.layer.sealed().layout;
  for (int64_t id = 0; id < kDistinctPages; ++id) {
    const int64_t first = pages[kSealed] + id * sealed.bytes;
    uint8_t* const page = &probe.host[first];
    for (int64_t at = 0; at < sealed.bytes; ++at) page[at] = probe.random.Bits() & 0xFF;
    for (const SideLayout& side : {sealed.keys, sealed.values}) {
      for (int64_t token = 0; token < kPageTokens; ++token) {
        StoreFloat(Type::kBf16, static_cast<float>(8 + probe.random.Bits() % 8),
                   page + side.scales + kScaleBytes * token);
      }
    }
    probe.Draw(first + sealed.keys.mean, kDim * SizeOf(Type::kF16), Type::kF16);
  }
  const int64_t new_rows = probe.DrawVectors(kNewTokens, Type::kBf16);
  const int64_t queries = probe.DrawVectors(rows, Type::kBf16);
  const int64_t table = probe.Place((sealed_entries + 1) * sizeof(PageRef));
  const int64_t offsets = probe.Place((sealed_entries + 1) * sizeof(int32_t));
  for (int64_t entry = 0; entry <= sealed_entries; ++entry) {
    StoreUnaligned(
        entry < sealed_entries ? PageRef(entry % kDistinctPages, true) : PageRef(0, false),
        &probe.host[table + sizeof(PageRef) * entry]);
    StoreUnaligned(int32_t{entry == 0 ? 0 : -64}, &probe.host[offsets + sizeof(int32_t) * entry]);
  }
  constexpr std::array kFrequencies{1.0, 0.3, 0.1, 0.03};
  const int64_t frequencies = probe.Place(sizeof(kFrequencies));
  StoreUnaligned(kFrequencies, &probe.host[frequencies]);
  KVS_TRY(probe.Upload(rows));

  for (const int kind : {kUnsealed, kSealed})
    probe.layer.kinds[kind].base = probe.memory.get() + pages[kind];
  AttentionArgs& args = probe.args;
  args.queries = probe.Vectors(queries, 1, rows, Type::kBf16);
  args.new_rows.keys.rows = args.new_rows.values.rows =
      probe.Vectors(new_rows, 1, kNewTokens, Type::kBf16);
  args.logits.scale = kLog2E * 0.0625F;
  args.rope = probe.layer.rope = {reinterpret_cast<const double*>(probe.memory.get() + frequencies),
                                  kFrequencies.size()};

  const uint8_t* const memory = probe.memory.get();
  const auto request_of = [&](RowRange own) {
    return AttentionRequest{
        .queries = own,
        .table = {memory + table, sizeof(PageRef)},
        .paged_tokens = int64_t{sealed_entries} * kPageTokens + 20,
        .new_rows = {0, kNewTokens},
        .marks = {.offsets = reinterpret_cast<const int32_t*>(memory + offsets)}};
  };
  const std::array requests{request_of({0, rows - 3}), request_of({rows - 3, 3})};
  probe.shares = kernel == ProbedKernel::kTiledDecode;
  return probe.Agrees(requests, [&](AttentionRun& run) {
    run.decode = kernel != ProbedKernel::kPrefill;
    run.allows_warp_decode = kernel == ProbedKernel::kWarpDecode;
  });
}

// Both warpgroups over pages, in reverse order, and then new rows. Each run of tokens ends within a
// box, and the stages are used more than once.
StatusOr<bool> HopperShapeAgrees(const Gpu& gpu, HopperShape shape) {
  constexpr int kPages = 9;
  constexpr int64_t kSlots = 16;
  constexpr int64_t kQueries = 70;
  AttentionProbe probe(gpu, shape.dim);
  const int64_t table = probe.Place(kPages * sizeof(PageRef));
  for (int page = 0; page < kPages; ++page)
    StoreUnaligned(PageRef(kPages - 1 - page, false), &probe.host[table + sizeof(PageRef) * page]);
  const int64_t vectors = probe.DrawVectors(kPages * kSlots + 2, shape.type);
  KVS_TRY(probe.Upload(kQueries));

  // Those vectors serve as every input, each from another first one.
  const auto inputs = [&](int64_t first, int64_t entries, int64_t rows) {
    return probe.Vectors(vectors + first * shape.dim * SizeOf(shape.type), entries, rows,
                         shape.type);
  };
  AttentionArgs& args = probe.args;
  args.queries = inputs(0, 1, kQueries);
  args.pool = {{inputs(1, kPages, kSlots), {}}, {inputs(2, kPages, kSlots), {}}};
  args.new_rows = {{inputs(kQueries, 1, kQueries), {}}, {inputs(1, 1, kQueries), {}}};
  args.logits.scale = kLog2E * 2.0F / static_cast<float>(shape.dim);
  const PageList list(probe.memory.get() + table, sizeof(PageRef));
  const AttentionRequest request{{0, kQueries}, list, kPages * kSlots - 5, {0, kQueries}};
  return probe.Agrees({&request, 1}, [](AttentionRun& run) {
    run.decode = false;
    run.wants_hopper = true;
  });
}

}  // namespace

StatusOr<bool> PrefillAgrees(const Gpu& gpu) {
  return CachedPagesAgree(gpu, ProbedKernel::kPrefill);
}

StatusOr<bool> DecodeAgrees(const Gpu& gpu) {
  KVS_ASSIGN(const bool agrees, CachedPagesAgree(gpu, ProbedKernel::kTiledDecode));
  if (!agrees || !HasWarpDecode(gpu.info())) return agrees;
  return CachedPagesAgree(gpu, ProbedKernel::kWarpDecode);
}

StatusOr<bool> HopperAgrees(const Gpu& gpu) {
  for (const HopperShape shape :
       {HopperShape{Type::kF16, 64}, {Type::kBf16, 128}, {Type::kF16, 256}}) {
    if (!gpu.CanLaunch<HopperParams>(shape.variant())) continue;
    KVS_ASSIGN(const bool agrees, HopperShapeAgrees(gpu, shape));
    if (!agrees) return false;
  }
  return true;
}

}  // namespace kvs::gpu
