// The self-checks of the fast attention kernels, against the general one.
#include <array>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/random.h"
#include "gpu/attention/attention_run.h"
#include "gpu/attention/hopper_params.h"
#include "gpu/attention/shared_memory.h"
#include "gpu/pages/gpu_codec.h"
#include "gpu/self_test/self_check.h"

namespace kvs::gpu {
namespace {

// One head of one sequence. Its inputs are laid out in `host`, and lie at the same offsets in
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

  // Runs `args` on the kernel that `choose` asks for, and on the general one.
  StatusOr<bool> Agrees(const AttentionRequest& request,
                        absl::FunctionRef<void(AttentionRun&)> choose) {
    Queue queue(gpu, gpu.own_stream());
    args.requests = {&request, 1};
    for (const bool naive : {false, true}) {
      args.output = Vectors(outputs[naive ? 1 : 0], 1, request.queries.count, Type::kF32);
      KVS_ASSIGN(AttentionRun run, RunOf(queue, args));
      choose(run);
      run.shape.naive = naive;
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
  std::vector<uint8_t> host;
  DeviceMemory memory;
  std::array<int64_t, 2> outputs{};
};

// A sealed fib4 page, an f16 page and some bf16 rows: a pass for each route that leans on the
// layout of an instruction, and for prefill's plain tiles.
StatusOr<bool> CachedPagesAgree(const Gpu& gpu, bool decode, bool allows_warp_decode) {
  constexpr int kDim = 128;
  constexpr int64_t kPagedTokens = kPageTokens + 20;
  constexpr int64_t kNewTokens = 20;
  const int64_t rows = decode ? 12 : 20;
  AttentionProbe probe(gpu, kDim);
  std::array<std::unique_ptr<DeviceCodec>, kPageKinds> codecs;
  std::array<int64_t, kPageKinds> pages{};
  for (const int kind : {kUnsealed, kSealed}) {
    KVS_ASSIGN(const Format format, Format::Parse(kind == kSealed ? "fib4" : "f16", "format"));
    KVS_ASSIGN(Codec codec, Codec::Make(format, kDim, 0));
    const PageLayout layout(1, &codec, &codec, nullptr);
    KVS_ASSIGN(codecs[kind], GpuCodec::Make(gpu, std::move(codec)));
    probe.layer.kinds[kind] = {nullptr, layout, codecs[kind].get(), codecs[kind].get()};
    pages[kind] = probe.Place(layout.bytes);
  }
  probe.Draw(pages[kUnsealed], probe.layer.unsealed().layout.bytes, Type::kF16);
  const PageLayout& sealed = probe.layer.sealed().layout;
  uint8_t* const page = &probe.host[pages[kSealed]];
  for (int64_t at = 0; at < sealed.bytes; ++at) page[at] = probe.random.Bits() & 0xFF;
  for (const SideLayout& side : {sealed.keys, sealed.values}) {
    for (int64_t token = 0; token < kPageTokens; ++token) {
      StoreFloat(Type::kBf16, static_cast<float>(8 + probe.random.Bits() % 8),
                 page + side.scales + kScaleBytes * token);
    }
  }
  probe.Draw(pages[kSealed] + sealed.keys.mean, kDim * SizeOf(Type::kF16), Type::kF16);
  const int64_t new_rows = probe.DrawVectors(kNewTokens, Type::kBf16);
  const int64_t queries = probe.DrawVectors(rows, Type::kBf16);
  const int64_t table = probe.Place(2 * sizeof(PageRef));
  StoreUnaligned(std::array{PageRef(0, true), PageRef(0, false)}, &probe.host[table]);
  KVS_TRY(probe.Upload(rows));

  for (const int kind : {kUnsealed, kSealed})
    probe.layer.kinds[kind].base = probe.memory.get() + pages[kind];
  AttentionArgs& args = probe.args;
  args.queries = probe.Vectors(queries, 1, rows, Type::kBf16);
  args.new_rows.keys.rows = args.new_rows.values.rows =
      probe.Vectors(new_rows, 1, kNewTokens, Type::kBf16);
  args.logits.scale = kLog2E * 0.0625F;
  const PageList list(probe.memory.get() + table, sizeof(PageRef));
  return probe.Agrees({{0, rows}, list, kPagedTokens, {0, kNewTokens}}, [&](AttentionRun& run) {
    run.decode = decode;
    run.allows_warp_decode = allows_warp_decode;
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
  return probe.Agrees(request, [](AttentionRun& run) {
    run.decode = false;
    run.wants_hopper = true;
  });
}

}  // namespace

StatusOr<bool> PrefillAgrees(const Gpu& gpu) { return CachedPagesAgree(gpu, false, false); }

StatusOr<bool> DecodeAgrees(const Gpu& gpu) {
  KVS_ASSIGN(const bool agrees, CachedPagesAgree(gpu, true, /*allows_warp_decode=*/false));
  if (!agrees || !IsNvidia(gpu.info())) return agrees;
  return CachedPagesAgree(gpu, true, /*allows_warp_decode=*/true);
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
