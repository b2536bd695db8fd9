// These use instructions.h alone, and none of the kernels' helpers.
#include <bit>
#include <cmath>

#include "gpu/primitives/kernel.h"
#include "gpu/probes/params.h"

namespace kvs::gpu::probes {
namespace {

KVS_DEVICE float AsFloat(uint32_t bits) { return std::bit_cast<float>(bits); }
KVS_DEVICE uint32_t AsBits(float value) { return std::bit_cast<uint32_t>(value); }

template <Type kType>
KVS_DEVICE void Product(const uint32_t* in, uint32_t* out) {
  float sums[8];
  for (int i = 0; i < 8; ++i) sums[i] = AsFloat(in[kC + i]);
#if KVS_LAYOUT_MMA
  Mma<kType>(sums, in + kA, in + kB);
#elif KVS_LAYOUT_MFMA
  Mfma<kType>(sums, in + kA, in + kB);
#else
  Wmma<kType>(sums, in + kA, in + kB);
#endif
  for (int i = 0; i < 8; ++i) out[i] = AsBits(sums[i]);
}

// Each thread stores a row, and then points at the row that its fifth word names.
template <bool kTransposed>
KVS_DEVICE void Matrices([[maybe_unused]] const uint32_t* in, [[maybe_unused]] uint32_t* out) {
#if KVS_LAYOUT_MMA
  for (int i = 0; i < 4; ++i) Shared<uint32_t>(16 * ThreadIndex())[i] = in[i];
  SyncBlock();
  uint32_t loaded[4];
  LoadMatrices<kTransposed>(loaded, Shared<uint32_t>(16 * static_cast<int>(in[4])));
  for (int i = 0; i < 4; ++i) out[i] = loaded[i];
#endif
}

// Three groups, of which the last is empty. Each thread reads what its opposite copied.
KVS_DEVICE void ChunkCopies(const uint32_t* in, uint32_t* out) {
  auto* own = Shared<uint32_t>(32 * ThreadIndex());
  const auto* opposite = Shared<uint32_t>(32 * (kProbeThreads - 1 - ThreadIndex()));
  for (int i = 0; i < 8; ++i) own[i] = ~0U;
  SyncBlock();
  CopyChunkAsync(own, in);
  CommitCopies();
  CopyChunkAsync(own + 4, in + 4, in[8] != 0);
  CommitCopies();
  CommitCopies();
  AwaitCopies<2>();
  SyncBlock();
  for (int i = 0; i < 4; ++i) out[i] = opposite[i];
  AwaitCopies<1>();
  SyncBlock();
  for (int i = 4; i < 8; ++i) out[i] = opposite[i];
}

KVS_DEVICE void Exchanges(const uint32_t* in, uint32_t* out) {
  out[0] = ShuffleWord(in[0], static_cast<int>(in[1]) % kLanes);
  const uint64_t votes = Ballot(in[2] != 0);
  out[1] = static_cast<uint32_t>(votes);
  out[2] = static_cast<uint32_t>(votes >> 32);
  out[3] = CountBits(votes);
  for (int bit = 0; 1 << bit < kLanes; ++bit) out[4 + bit] = ShuffleWordXor(in[0], 1 << bit);
  Shared<uint32_t>()[ThreadIndex()] = in[0];
  SyncWarp();
  out[10] = Shared<uint32_t>()[ThreadIndex() ^ (kLanes - 1)];
}

KVS_DEVICE void Conversions(const uint32_t* in, uint32_t* out) {
  out[0] = PackF16(AsFloat(in[0]), AsFloat(in[1]));
  out[1] = PackBf16(AsFloat(in[2]), AsFloat(in[3]));
  out[2] = AsBits(WidenF16(static_cast<uint16_t>(in[4])));
  out[3] = MultiplyAddF16Pairs(in[5], in[6], in[7]);
}

KVS_DEVICE void Bytes(const uint32_t* in, uint32_t* out) {
  out[0] = PermuteBytes(in[0], in[1], in[2]);
  out[1] = DotBytes(in[0], in[1], static_cast<int>(in[2]));
}

KVS_DEVICE void Arithmetic(const uint32_t* in, uint32_t* out) {
  const float a = AsFloat(in[0]);
  const float b = AsFloat(in[1]);
  const float c = AsFloat(in[2]);
  out[0] = AsBits(a * b + c);
  out[1] = AsBits(fmaf(a, b, c));
  out[2] = AsBits(a / b);
  out[3] = AsBits(sqrtf(a));
  out[4] = AsBits(a * AsFloat(in[3]));
  out[5] = AsBits(FastExp2(AsFloat(in[4])));
  out[6] = AsBits(Saturated(fmaf(AsFloat(in[4]), 0x1p-146F, 255 * 0x1p-149F)));
}

// The first thread's words gather the results: three in global memory, then three from shared.
KVS_DEVICE void Atomics(const uint32_t* in, uint32_t* first) {
  auto* shared = Shared<uint32_t>();
  if (ThreadIndex() < 3) first[ThreadIndex()] = shared[ThreadIndex()] = 1U << 20;
  SyncBlock();
  for (int place = 0; place < 2; ++place) {
    uint32_t* to = place == 0 ? first : shared;
    AtomicAdd(to, in[0]);
    AtomicOr(to + 1, in[1]);
    AtomicMin(to + 2, in[2]);
  }
  SyncBlock();
  if (ThreadIndex() < 3) first[3 + ThreadIndex()] = shared[ThreadIndex()];
}

// Numbers in[0] words of shared memory, and sums those of another thread.
KVS_DEVICE void AllShared(const uint32_t* in, uint32_t* out) {
  const auto count = static_cast<int>(in[0]);
  for (int i = ThreadIndex(); i < count; i += kProbeThreads) Shared<uint32_t>()[i] = i;
  SyncBlock();
  for (int i = kProbeThreads - 1 - ThreadIndex(); i < count; i += kProbeThreads)
    out[0] += Shared<uint32_t>()[i];
  out[1] = reinterpret_cast<uintptr_t>(SharedBytes()) % 128;
}

KVS_DEVICE void NumberBlocks(uint32_t* first) {
  if (ThreadIndex() != 0) return;
  uint32_t* out = first + kWords * int64_t{(BlockZ() * GridY() + BlockY()) * GridX() + BlockX()};
  out[0] = BlockX();
  out[1] = BlockY();
  out[2] = BlockZ();
  out[3] = GridZ();
}

template <Probe kProbe>
struct ProbeKernel : KernelOf<ProbeParams, kProbeThreads, kProbe> {
  static constexpr int kSharedBytes = 32 * kProbeThreads;

  static KVS_DEVICE void Run(const ProbeParams& params) {
    const uint32_t* in = params.in + int64_t{kWords} * ThreadIndex();
    uint32_t* out = params.out + int64_t{kWords} * ThreadIndex();
    if constexpr (kProbe == kProductF16) Product<Type::kF16>(in, out);
    if constexpr (kProbe == kProductBf16) Product<Type::kBf16>(in, out);
    if constexpr (kProbe == kLoadMatrices) Matrices<false>(in, out);
    if constexpr (kProbe == kLoadMatricesTransposed) Matrices<true>(in, out);
    if constexpr (kProbe == kChunkCopies) ChunkCopies(in, out);
    if constexpr (kProbe == kExchanges) Exchanges(in, out);
    if constexpr (kProbe == kConversions) Conversions(in, out);
    if constexpr (kProbe == kBytes) Bytes(in, out);
    if constexpr (kProbe == kArithmetic) Arithmetic(in, out);
    if constexpr (kProbe == kAtomics) Atomics(in, params.out);
    if constexpr (kProbe == kAllShared) AllShared(in, out);
    if constexpr (kProbe == kGrid) NumberBlocks(params.out);
  }
};

struct LargeKernel : KernelOf<LargeParams, kProbeThreads> {
  static KVS_DEVICE void Run(const LargeParams& params) {
    constexpr int kCount = sizeof(params.words) / 4;
    for (int i = ThreadIndex(); i < kCount; i += kThreads) params.out[i] = params.words[i];
  }
};

const KernelList<ProbeKernel<kProductF16>, ProbeKernel<kProductBf16>, ProbeKernel<kLoadMatrices>,
                 ProbeKernel<kLoadMatricesTransposed>, ProbeKernel<kChunkCopies>,
                 ProbeKernel<kExchanges>, ProbeKernel<kConversions>, ProbeKernel<kBytes>,
                 ProbeKernel<kArithmetic>, ProbeKernel<kAtomics>, ProbeKernel<kAllShared>,
                 ProbeKernel<kGrid>, LargeKernel>
    kProbeKernels;

}  // namespace
}  // namespace kvs::gpu::probes
