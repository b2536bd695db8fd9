// Kernels that each run one of Hopper's instructions, or a few that only work together.
#include "gpu/primitives/kernel.h"
#include "gpu/probes/hopper_params.h"

#include KVS_HOPPER_HEADER

namespace kvs::gpu::probes {
namespace {

constexpr int kImageWords = kImageBytes / 4;

// A few barriers fit before it.
KVS_DEVICE uint32_t* SharedImage() {
  return Shared<uint32_t>(64 + static_cast<int>(-SharedAddress(Shared<uint8_t>(64)) % 1024));
}

struct BoxProbe : KernelOf<BoxParams, kGroupThreads> {
  static constexpr int kSharedBytes = kImageBytes + 2048;

  static KVS_DEVICE void Run(const Params& params) {
    uint32_t* image = SharedImage();
    auto* barrier = Shared<uint64_t>();
    for (int word = ThreadIndex(); word < kImageWords; word += kThreads) image[word] = 0;
    if (ThreadIndex() == 0) InitPhases(barrier, 1);
    FenceAsyncProxy();
    SyncBlock();
    if (const int* at = params.corner; ThreadIndex() == 0) {
      ArriveExpecting(barrier, params.bytes);
      CopyBoxAsync(image, params.map, at[0], at[1], at[2], at[3], barrier);
    }
    AwaitPhase(barrier, 0);
    for (int word = ThreadIndex(); word < kImageWords; word += kThreads)
      params.image[word] = image[word];
  }
};

template <Type kType, int kColumns, bool kFromRegisters>
struct WgmmaProbe : KernelOf<WgmmaParams, kGroupThreads,
                             WgmmaParams::Variant(kType == Type::kBf16, kColumns, kFromRegisters)> {
  static constexpr int kSharedBytes = kImageBytes + 2048;

  static KVS_DEVICE void Run(const WgmmaParams& params) {
    uint32_t* image = SharedImage();
    for (int word = ThreadIndex(); word < kImageWords; word += kGroupThreads)
      image[word] = params.image[word];
    FenceAsyncProxy();
    SyncBlock();
    const uint32_t start = SharedAddress(image) % (1 << 18) / 16;
    uint32_t a[4];
    float sums[kColumns / 2];
    KVS_UNROLL
    for (int i = 0; i < 4; ++i) Pin(a[i] = params.a_registers[4 * ThreadIndex() + i]);
    KVS_UNROLL
    for (float& sum : sums) Pin(sum = 1);
    FenceProducts();
    KVS_UNROLL
    for (int pass = 0; pass < 2; ++pass) {
      if constexpr (kFromRegisters) {
        StartRegisterProduct<kType, kColumns>(sums, a, params.b + start);
      } else {
        StartSharedProduct<kType, kColumns>(sums, params.a + start, params.b + start, pass > 0);
      }
    }
    CommitProducts();
    AwaitProducts<0>();
    KVS_UNROLL
    for (int i = 0; i < kColumns / 2; ++i) {
      Pin(sums[i]);
      params.sums[ThreadIndex() * (kColumns / 2) + i] = sums[i];
    }
  }
};

struct RelayProbe : KernelOf<RelayParams, 3 * kGroupThreads> {
  struct Memory {
    uint64_t full;
    uint64_t empty;
    uint32_t number;
  };
  static constexpr int kSharedBytes = sizeof(Memory);

  static KVS_DEVICE void Run(const Params& params) {
    Memory& memory = *Shared<Memory>();
    if (ThreadIndex() == 0) {
      InitPhases(&memory.full, 1);
      InitPhases(&memory.empty, 2 * kGroupThreads);
    }
    SyncBlock();
    if (const int group = ThreadIndex() / kGroupThreads - 1; group < 0) {
      GiveUpRegisters<40>();
      if (ThreadIndex() == 0) Hand(memory);
    } else {
      TakeRegisters<232>();
      Append(memory, group, params.digits);
    }
  }

  static KVS_DEVICE void Hand(Memory& memory) {
    for (int round = 0; round < Params::kRounds; ++round) {
      AwaitPhase(&memory.empty, (round & 1) ^ 1);
      memory.number = round + 1;
      Arrive(&memory.full);
    }
  }

  // The second group appends a 0 in place of the number.
  static KVS_DEVICE void Append(Memory& memory, int group, uint32_t* digits) {
    if (group == 1) ArriveNamed(1, 2 * kGroupThreads);
    for (int round = 0; round < Params::kRounds; ++round) {
      AwaitPhase(&memory.full, round & 1);
      SyncNamed(1 + group, 2 * kGroupThreads);
      if (ThreadIndex() % kGroupThreads == 0)
        *digits = 4 * *digits + (group == 0 ? memory.number : 0);
      ArriveNamed(2 - group, 2 * kGroupThreads);
      Arrive(&memory.empty);
    }
    if (group == 0) SyncNamed(1, 2 * kGroupThreads);
  }
};

template <Type kType>
using WgmmaProbes = KernelList<WgmmaProbe<kType, 64, false>, WgmmaProbe<kType, 128, false>,
                               WgmmaProbe<kType, 64, true>, WgmmaProbe<kType, 128, true>>;

const KernelList<BoxProbe, RelayProbe> kHopperProbes;
const WgmmaProbes<Type::kF16> kF16WgmmaProbes;
const WgmmaProbes<Type::kBf16> kBf16WgmmaProbes;

}  // namespace
}  // namespace kvs::gpu::probes
