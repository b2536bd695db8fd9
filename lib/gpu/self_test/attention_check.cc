// The self-checks of the decode and prefill kernels, against the general one.
#include <array>
#include <vector>

#include "core/random.h"
#include "gpu/attention/attention.h"
#include "gpu/attention/attention_run.h"
#include "gpu/attention/dispatch.h"
#include "gpu/pages/gpu_codec.h"
#include "gpu/self_test/self_check.h"

namespace kvs::gpu {
namespace {

// One head over a sealed fib4 page, an f16 page and some bf16 rows: a pass for each route that
// leans on the layout of an instruction, and for prefill's plain tiles.
class AttentionProbe {
 public:
  AttentionProbe(const Gpu& gpu, int64_t rows) : gpu_(gpu), rows_(rows) {}

  StatusOr<bool> Agrees(bool decode, bool by_warps = false) {
    KVS_TRY(MakeLayer());
    Fill();
    KVS_ASSIGN(memory_, gpu_.CopyOf(host_.data(), std::ssize(host_)));
    for (const int kind : {0, 1}) layer_.kinds[kind].base = memory_.get() + pages_[kind];
    Queue queue(gpu_, gpu_.own_stream());
    for (const bool naive : {false, true}) KVS_TRY(Launch(queue, decode, by_warps, naive));
    KVS_TRY(gpu_.CopyToHost(memory_.get(), std::ssize(host_), host_.data(), queue.stream()));
    Deviation deviation;
    for (int64_t at = 0; at < rows_ * kDim; ++at) {
      deviation.Add(LoadUnaligned<float>(&host_[outputs_[0] + 4 * at]),
                    LoadUnaligned<float>(&host_[outputs_[1] + 4 * at]));
    }
    return deviation.IsUnder(0.01);
  }

 private:
  static constexpr int kDim = 128;
  static constexpr int64_t kPagedTokens = kPageTokens + 20;
  static constexpr int64_t kNewTokens = 20;

  Status MakeLayer() {
    layer_.heads = 1;
    layer_.key_dim = layer_.value_dim = kDim;
    for (const int kind : {0, 1}) {
      KVS_ASSIGN(const Format format, Format::Parse(kind == 0 ? "f16" : "fib4", "format"));
      KVS_ASSIGN(Codec codec, Codec::Make(format, kDim, 0));
      const PageLayout layout(1, &codec, &codec, nullptr);
      KVS_ASSIGN(codecs_[kind], GpuCodec::Make(gpu_, std::move(codec)));
      layer_.kinds[kind] = {nullptr, layout, codecs_[kind].get(), codecs_[kind].get()};
    }
    return OkStatus();
  }

  int64_t Place(int64_t bytes) {
    host_.resize(host_.size() + RoundUp(bytes, 64));
    return std::ssize(host_) - RoundUp(bytes, 64);
  }

  void Draw(int64_t offset, int64_t count, Type type) {
    for (int64_t i = 0; i < count; ++i) {
      const float share = static_cast<float>(random_.Bits() % 1024) / 1024;
      StoreFloat(type, 4 * share - 2, &host_[offset + i * SizeOf(type)]);
    }
  }

  void Fill() {
    for (const int kind : {0, 1}) pages_[kind] = Place(layer_.kinds[kind].layout.bytes);
    Draw(pages_[0], layer_.unsealed().layout.bytes / 2, Type::kF16);
    const PageLayout& sealed = layer_.sealed().layout;
    for (int64_t at = 0; at < sealed.bytes; ++at) host_[pages_[1] + at] = random_.Bits() & 0xFF;
    for (const SideLayout& side : {sealed.keys, sealed.values}) {
      for (int64_t token = 0; token < kPageTokens; ++token) {
        StoreFloat(Type::kBf16, static_cast<float>(8 + random_.Bits() % 8),
                   &host_[pages_[1] + side.scales + kScaleBytes * token]);
      }
    }
    Draw(pages_[1] + sealed.keys.mean, kDim, Type::kF16);
    Draw(new_rows_ = Place(2 * kNewTokens * kDim), kNewTokens * kDim, Type::kBf16);
    Draw(queries_ = Place(2 * rows_ * kDim), rows_ * kDim, Type::kBf16);
    StoreUnaligned(std::array{PageRef(0, true), PageRef(0, false)}, &host_[table_ = Place(8)]);
    for (int64_t& output : outputs_) output = Place(4 * rows_ * kDim);
  }

  Tensor Vectors(int64_t offset, int64_t count, Type type) const {
    const int64_t size = SizeOf(type);
    return {"", memory_.get() + offset, type, 4, {1, count, 1, kDim}, {0, size * kDim, 0, size}};
  }

  Status Launch(Queue& queue, bool decode, bool by_warps, bool naive) const {
    AttentionArgs args;
    args.layer = &layer_;
    args.queries = Vectors(queries_, rows_, Type::kBf16);
    args.new_rows.keys.rows = args.new_rows.values.rows =
        Vectors(new_rows_, kNewTokens, Type::kBf16);
    args.output = Vectors(outputs_[naive ? 1 : 0], rows_, Type::kF32);
    args.scale = 0.0625F;
    const AttentionRequest request{
        {0, rows_}, PageList(memory_.get() + table_, 4), kPagedTokens, {0, kNewTokens}};
    args.requests = {&request, 1};
    AttentionRun run;
    KVS_ASSIGN(run.requests, RequestsOf(queue, args));
    run.call = CallOf(args, queue.faults());
    run.call.blocks.span = run.call.blocks.group = 1;
    run.call.blocks.most_queries = rows_;
    run.passes = PassesOf(run.call);
    run.shape.key_dim = run.shape.value_dim = kDim;
    run.shape.naive = naive;
    run.decode = decode;
    run.by_warps = by_warps;
    return LaunchRun(queue, std::move(run));
  }

  const Gpu& gpu_;
  int64_t rows_;
  Random random_{1};
  LayerStorage layer_;
  std::array<std::unique_ptr<DeviceCodec>, 2> codecs_;
  std::vector<uint8_t> host_;
  DeviceMemory memory_;

  // Offsets in both.
  std::array<int64_t, 2> pages_{};
  std::array<int64_t, 2> outputs_{};
  int64_t new_rows_ = 0;
  int64_t queries_ = 0;
  int64_t table_ = 0;
};

}  // namespace

StatusOr<bool> PrefillAgrees(const Gpu& gpu) { return AttentionProbe(gpu, 20).Agrees(false); }

StatusOr<bool> DecodeAgrees(const Gpu& gpu) {
  KVS_ASSIGN(const bool agrees, AttentionProbe(gpu, 12).Agrees(true));
  if (!agrees || !IsNvidia(gpu.info())) return agrees;
  return AttentionProbe(gpu, 12).Agrees(true, /*by_warps=*/true);
}

}  // namespace kvs::gpu
