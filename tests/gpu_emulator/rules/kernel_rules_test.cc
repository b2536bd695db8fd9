#include <algorithm>
#include <numeric>
#include <set>

#include "gpu/primitives/collectives.h"
#include "gpu/primitives/elements.h"
#include "gpu_emulator/rules/emulated.h"

namespace kvs::gpu {
namespace {

using emulator::kPoisonWord;
using emulator::Layout;
using Words = std::vector<uint32_t>;
using KernelRules = Emulated;

Words CountingWords(int count) {
  Words words(count);
  std::iota(words.begin(), words.end(), 0);
  return words;
}

TEST_F(KernelRules, EveryThreadOfEveryBlockRunsOnce) {
  EXPECT_DONE(ZeroWords(kWords));
  EXPECT_DONE(Run({.grid = {2, 4, 2}}, [out = words_] {
    const int index = ((BlockZ() * GridY() + BlockY()) * GridX() + BlockX()) * 64 + ThreadIndex();
    out[index] += index;
  }));
  EXPECT_EQ(OnHost(words_, kWords), CountingWords(kWords));
}

TEST_F(KernelRules, TheSeedPicksTheOrderOfBlocksWarpsAndLanes) {
  const auto first_to_run = [&](int seed) {
    Set("SEED", std::to_string(seed));
    EXPECT_DONE(Open());
    EXPECT_DONE(ZeroWords(1));
    EXPECT_DONE(Run({.grid = {2}}, [out = words_] {
      if (AtomicAdd(out, 1) == 0) out[1] = BlockX() * 64 + ThreadIndex();
    }));
    return OnHost(words_, 2)[1];
  };
  std::set<uint32_t> warps;
  std::set<uint32_t> lanes;
  for (int seed = 0; seed < 32; ++seed) {
    const uint32_t first = first_to_run(seed);
    EXPECT_EQ(first_to_run(seed), first);
    warps.insert(first / 32);
    lanes.insert(first % 32);
  }
  EXPECT_EQ(warps.size(), 4);
  EXPECT_GT(lanes.size(), 8);
}

TEST_F(KernelRules, FreshMemoryIsPoison) {
  EXPECT_EQ(OnHost(words_, kWords), Words(kWords, kPoisonWord));
  EXPECT_DONE(Run({.grid = {2}}, [out = words_] {
    out[BlockX() * 64 + ThreadIndex()] = std::exchange(Shared<uint32_t>()[ThreadIndex()], 0) + 1;
  }));
  EXPECT_EQ(OnHost(words_, 128), Words(128, kPoisonWord + 1));
}

TEST_F(KernelRules, AMissingBarrierGivesWrongValues) {
  const auto mirrored = [&](bool barrier) {
    EXPECT_DONE(Run({}, [=, out = words_] {
      Shared<uint32_t>()[63 - ThreadIndex()] = 63 - ThreadIndex();
      barrier ? SyncBlock() : SyncWarp();
      out[ThreadIndex()] = Shared<uint32_t>()[ThreadIndex()];
    }));
    return OnHost(words_, 64);
  };
  EXPECT_EQ(mirrored(true), CountingWords(64));
  EXPECT_EQ(std::ranges::count(mirrored(false), kPoisonWord), 32);
}

TEST_F(KernelRules, ACopySpoilsAtOnceAndLandsAtItsOwnWait) {
  const uint32_t* from = OnDevice(CountingWords(16));
  EXPECT_DONE(Run({}, [=, out = words_] {
    if (ThreadIndex() != 0) return;
    auto* shared = Shared<uint32_t>();
    const auto look = [&](int64_t row) {
      for (int64_t chunk = 0; chunk < 3; ++chunk) out[3 * row + chunk] = shared[4 * chunk];
    };
    shared[0] = 9;
    CopyChunkAsync(shared, from + 4);
    CommitCopies();
    CopyChunkAsync(shared + 4, nullptr, false);
    CommitCopies();
    CopyChunkAsync(shared + 8, from + 8);
    look(0);
    AwaitCopies<1>();
    look(1);
    AwaitCopies<0>();
    look(2);
  }));
  constexpr uint32_t kP = kPoisonWord;
  EXPECT_EQ(OnHost(words_, 9), (Words{kP, kP, kP, 4, kP, kP, 4, 0, kP}));
}

TEST_F(KernelRules, ShufflesAndBallotsReachEveryLane) {
  EXPECT_DONE(Run({}, [out = words_] {
    out[ThreadIndex()] = WarpRunningSum(1) + 100 * WarpReduce(ThreadIndex(), Larger());
    out[64 + ThreadIndex()] = Ballot(ThreadIndex() % 31 == 1);
  }));
  const Words got = OnHost(words_, 128);
  for (int thread = 0; thread < 64; ++thread) {
    EXPECT_EQ(got[thread], thread % 32 + 1 + 100 * (thread | 31));
    EXPECT_EQ(got[64 + thread], thread < 32 ? 2 : 0x80000001);
  }
}

TEST_F(KernelRules, MissingAndMismatchedLanesFault) {
  const DriverResult missing = Run({}, [] {
    if (ThreadIndex() != 5) ShuffleWord(0, 0);
  });
  EXPECT_TRUE(Faults(missing, "kernel trial (variant 0), block (0, 0, 0), thread"));
  EXPECT_TRUE(Faults(missing, "thread 0 to 4 waits for its warp at a shuffle; thread 5 has"));
  EXPECT_TRUE(Faults(ZeroWords(1), "deadlock"));
  EXPECT_DONE(Open());
  EXPECT_TRUE(Faults(Run({}, [] { ThreadIndex() == 5 ? Ballot(true) : ShuffleWord(0, 0); }),
                     "others of its warp"));
}

TEST_F(KernelRules, MissingAndMismatchedBarriersFault) {
  const auto early_return = [] {
    if (WarpIndex() == 0) SyncBlock();
  };
  EXPECT_TRUE(Faults(Run({}, early_return), "thread 0 to 31 waits at a barrier"));
  EXPECT_DONE(Open());
  const auto two_barriers = [] {
    if (WarpIndex() == 0) return SyncBlock();
    SyncBlock();
  };
  EXPECT_TRUE(Faults(Run({}, two_barriers), "and others at that of"));
}

TEST_F(KernelRules, BadAddressesFault) {
  const auto faults = [&](auto body, const char* words) {
    EXPECT_DONE(Open());
    EXPECT_TRUE(Faults(Run({}, body), words));
  };
  uint32_t* out = words_;
  alignas(16) static uint32_t host[4];
  faults([=] { out[kWords] = 0; }, "not in memory that is allocated");
  faults([] { Shared<uint8_t>()[1024] = 0; }, "not in memory that is allocated");
  faults([=] { Write(Chunk{}, out + 2); }, "is misaligned");
  faults([=] { CopyChunkAsync(Shared<Chunk>(8), out); }, "not aligned to 16");
  faults([=] { CopyChunkAsync(Shared<Chunk>(), out + 1); }, "not aligned to 16");
  faults([=] { CopyChunkAsync(Shared<Chunk>(1024), out); }, "outside the 1024 bytes");
  faults([] { CopyChunkAsync(Shared<Chunk>(), host); }, "outside device memory");
}

TEST_F(KernelRules, AWriteJustOutsideIsFound) {
  auto* bytes = Allocate<uint8_t>(10);
  const auto past_shared = [] { Shared<uint8_t>()[100] = 0; };
  const auto past_global = [=] { bytes[10] = 0; };
#if KVS_EMULATOR_ASAN
  EXPECT_DEATH(static_cast<void>(Run({.shared_bytes = 100}, past_shared)), "AddressSanitizer");
  EXPECT_DEATH(static_cast<void>(Run({}, past_global)), "AddressSanitizer");
#else
  EXPECT_TRUE(Faults(Run({.shared_bytes = 100}, past_shared), "wrote outside its shared memory"));
  EXPECT_DONE(Open());
  EXPECT_DONE(Run({}, past_global));
  FreeAll();
  EXPECT_TRUE(Faults(driver_->Synchronize(nullptr), "wrote just outside the 10 bytes"));
#endif
}

TEST_F(KernelRules, LaunchLimitsFollowTheArchitecture) {
  const auto refused = [&](const Shape& shape, const char* words) {
    return Says(Run(shape, [] {}), DriverResult::kInvalid, words);
  };
  EXPECT_TRUE(refused({.threads = 1088}, "1088 threads"));
  EXPECT_TRUE(refused({.grid = {1, 65'536}}, "grid"));
  EXPECT_TRUE(refused({.grid = {0}}, "grid"));
  EXPECT_TRUE(refused({.grid = {int64_t{1} << 26}}, "grid"));
  EXPECT_DONE(Run({.threads = 1024, .shared_bytes = 232'448}, [] { SyncBlock(); }));
  Set("ARCHITECTURE", "sm_89");
  EXPECT_DONE(Open());
  EXPECT_TRUE(refused({.shared_bytes = 101'377}, "shared memory on sm_89"));
  EXPECT_TRUE(Says(Open(Layout::kMfma), DriverResult::kInvalid, "ARCHITECTURE cannot be sm_89"));
}

// With B the identity, D is A, so lane 5's results name the cells of the manual's example.
TEST_F(KernelRules, MmaAndLdmatrixHaveTheManualsLayout) {
  auto* out = Allocate<float>(4);
  EXPECT_DONE(Run({.threads = 32}, [=] {
    auto* tiles = Shared<uint16_t>();
    for (int cell = ThreadIndex(); cell < 256; cell += 32) {
      tiles[cell] = PackF16(static_cast<float>(cell), 0);
      tiles[256 + cell] = PackF16(cell / 16 == cell % 16 + 8 ? 1 : 0, 0);  // Picks k = n + 8.
    }
    SyncWarp();
    const int row = ThreadIndex() % 16 * 16 + ThreadIndex() / 16 * 8;
    uint32_t a[4];
    uint32_t b[4];
    float d[4] = {0.5F, 0, 0, 0};
    LoadMatrices<false>(a, tiles + row);
    LoadMatrices<true>(b, tiles + 256 + row);
    Mma<Type::kF16>(d, a, b);
    if (ThreadIndex() == 5) std::copy_n(d, 4, out);
  }));
  EXPECT_EQ(OnHost(out, 4), (std::vector<float>{26.5, 27, 154, 155}));
}

TEST_F(KernelRules, OnlyGfx90aFlushesSubnormalOperands) {
  for (const std::string architecture : {"gfx942", "gfx90a"}) {
    Set("ARCHITECTURE", architecture);
    EXPECT_DONE(Open(Layout::kMfma));
    auto* out = Allocate<float>(1);
    EXPECT_DONE(Run({}, [=] {
      const uint32_t least[2] = {0x00010001, 0x00010001};
      const uint32_t ones[2] = {0x3C003C00, 0x3C003C00};
      float d[4] = {};
      emulator::Meet(emulator::kMfma, static_cast<uint64_t>(Type::kF16), d, least, ones);
      *out = d[0];
    }));
    EXPECT_EQ(OnHost(out, 1)[0], architecture == "gfx90a" ? 0 : 0x1p-20F);
  }
}

TEST_F(KernelRules, WmmaWantsBothHalvesOfTheWarpAlike) {
  EXPECT_DONE(Open(Layout::kWmma));
  const auto multiply = [&](uint32_t period) {
    return Run({}, [=] {
      const uint32_t operand[8] = {ThreadIndex() % period};
      float d[8] = {};
      emulator::Meet(emulator::kWmma, static_cast<uint64_t>(Type::kBf16), d, operand, operand);
    });
  };
  EXPECT_DONE(multiply(16));
  EXPECT_TRUE(Faults(multiply(32), "lanes 0 and 16 give wmma different operands"));
}

TEST_F(KernelRules, HalvesRoundOnceToNearestEven) {
  for (uint32_t bits = 0; bits < 0x7C00; ++bits) {
    const float next = bits == 0x7BFF ? 65536.0F : WidenF16(bits + 1);
    const float middle = (WidenF16(bits) + next) / 2;
    ASSERT_EQ(PackF16(WidenF16(bits), -middle), bits | (0x8000 | (bits + bits % 2)) << 16);
  }
  // 1025 * 1.5 is a tie that goes up, unless the least subnormal is taken from it first.
  EXPECT_EQ(MultiplyAddF16Pairs(PackF16(1025, 1025), PackF16(1.5, 1.5), 0x8001),
            PackF16(1537, 1538));
  EXPECT_EQ(PermuteBytes(0x03020100, 0x07060504, 0x1746), 0x01070406);
  EXPECT_EQ(DotBytes(0x01FF0280, 0x03040501, 1000), 1000 + 3 - 4 + 10 - 128);
}

}  // namespace
}  // namespace kvs::gpu
