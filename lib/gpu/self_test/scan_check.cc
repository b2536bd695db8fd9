// The scan by tables against the general one, on a page of arbitrary fib1 codes.
#include <array>

#include "core/random.h"
#include "gpu/index/index.h"
#include "gpu/pages/gpu_codec.h"
#include "gpu/self_test/self_check.h"

namespace kvs::gpu {

StatusOr<bool> ScanAgrees(const Gpu& gpu) {
  constexpr int kDim = 72;  // A whole step of codes, and part of another.
  constexpr int kScores = kScanRows * kPageTokens;
  struct Case {
    alignas(16) std::array<uint8_t, 1024> page;
    std::array<float, size_t{kScanRows} * kDim> queries;
    float scores[2][kScores];
  };

  KVS_ASSIGN(const Format format, Format::Parse("fib1", "format"));
  KVS_ASSIGN(Codec codec, Codec::Make(format, kDim, 0));
  ScoreIndexParams params{};
  PageKindView& kind = params.index.layer.kinds[kSealed];
  kind.layout = PageLayout(1, nullptr, nullptr, &codec);
  KVS_ASSIGN(const auto prepared, GpuCodec::Make(gpu, std::move(codec)));
  kind.index = CodecViewOf(prepared.get());
  const uint32_t variants[] = {kGeneralScan, ScanVariant(gpu, kind.index)};

  Case host{};
  Random random(1);
  for (float& value : host.queries) value = static_cast<float>(random.Gaussian());
  for (int64_t at = kind.layout.index.rows; at < kind.layout.index.scales; ++at)
    host.page.at(at) = static_cast<uint8_t>(random.Bits());
  for (int64_t token = 0; token < kPageTokens; ++token)
    StoreUnaligned(ToBf16(1), &host.page.at(kind.layout.index.scales + kScaleBytes * token));
  KVS_ASSIGN(const DeviceMemory memory, gpu.CopyOf(&host, sizeof(host)));

  kind.base = memory.get();
  auto* queries = reinterpret_cast<float*>(memory.get() + offsetof(Case, queries));
  params.index.layer.key_dim = kDim;
  params.queries = {queries, queries, 0};
  params.group = params.rows = kScanRows;
  params.held = kPageTokens;
  params.scores = {"", memory.get() + offsetof(Case, scores), Type::kF32,
                   3,  {1, kScanRows, kPageTokens},           {0, int64_t{4} * kPageTokens, 4}};
  Queue queue(gpu, gpu.own_stream());
  for (const uint32_t variant : variants) {
    KVS_TRY(queue.Launch(params, {}, variant, ScanSharedBytes(kind.index, variant)));
    params.scores.data += sizeof(host.scores[0]);
  }
  KVS_TRY(gpu.CopyToHost(memory.get(), sizeof(host), &host, queue.stream()));

  Deviation deviation;
  for (int i = 0; i < kScores; ++i) deviation.Add(host.scores[1][i], host.scores[0][i]);
  return deviation.IsUnder(0.02);
}

}  // namespace kvs::gpu
