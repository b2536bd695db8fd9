#include "gpu_emulator/hopper_instructions.h"
#include "gpu_emulator/rules/emulated.h"

namespace kvs::gpu {
namespace {

enum class Slip {
  kNone,
  kNoProxyFence,
  kNoFence,
  kOperandOverwritten,
  kSumsTouched,
  kNoWait,
  kOneWarpOnly,
  kMisaligned,
  kBytesMiscounted,
  kWrongParity,
  kNotInitialised,
};

class HopperRules : public Emulated {
 protected:
  static Shape Group() { return {.threads = 128, .shared_bytes = 12 << 10}; }

  static uint32_t* Tile() { return Shared<uint32_t>(1024 - SharedAddress(SharedBytes()) % 1024); }

  // Squares a tile of ones.
  DriverResult Multiply(Slip slip) {
    EXPECT_DONE(Open());
    return Run(Group(), [slip, out = words_] {
      for (int word = ThreadIndex(); word < 2048; word += 128) Tile()[word] = PackF16(1, 1);
      if (slip != Slip::kNoProxyFence) FenceAsyncProxy();
      SyncBlock();
      if (slip == Slip::kOneWarpOnly && WarpIndex() > 0) return;
      const uint64_t tile = uint64_t{1} << 62 | uint64_t{64} << 32 |
                            (SharedAddress(Tile()) / 16 + (slip == Slip::kMisaligned ? 8 : 0));
      float sums[32] = {};
      if (slip != Slip::kNoFence) FenceProducts();
      StartSharedProduct<Type::kF16, 64>(sums, tile, tile, false);
      CommitProducts();
      out[0] = std::bit_cast<uint32_t>(sums[0]);
      if (slip == Slip::kOperandOverwritten) Tile()[0] = 0;
      if (slip == Slip::kSumsTouched) sums[3] = 0;
      slip == Slip::kNoWait ? AwaitProducts<1>() : AwaitProducts<0>();
      out[1] = std::bit_cast<uint32_t>(sums[0]);
    });
  }

  DriverResult CopyBox(Slip slip) {
    EXPECT_DONE(Open());
    TensorMap map;
    EXPECT_DONE(driver_->Encode(
        {OnDevice(std::vector<uint32_t>(256, 7)), {64, 8, 1, 1}, {128, 16, 16}, {64, 8, 1, 1}},
        &map));
    return Run(Group(), [slip, map, out = words_] {
      if (ThreadIndex() != 0) return;
      auto* barrier = Shared<uint64_t>();
      if (slip != Slip::kNotInitialised) InitPhases(barrier, 1);
      Tile()[0] = 1;
      ArriveExpecting(barrier, slip == Slip::kBytesMiscounted ? 2048 : 1024);
      CopyBoxAsync(Tile() + (slip == Slip::kMisaligned ? 32 : 0), map, 0, 0, 0, 0, barrier);
      out[0] = Tile()[0];
      AwaitPhase(barrier, slip == Slip::kWrongParity ? 1 : 0);
      out[1] = Tile()[0];
    });
  }
};

TEST_F(HopperRules, SumsComeOnlyWithTheWait) {
  EXPECT_DONE(Multiply(Slip::kNone));
  EXPECT_EQ(OnHost(words_, 2),
            (std::vector{emulator::kPoisonWord, std::bit_cast<uint32_t>(16.0F)}));
}

TEST_F(HopperRules, EachSlipAroundAProductFaults) {
  EXPECT_TRUE(Faults(Multiply(Slip::kNoProxyFence), "no proxy fence"));
  EXPECT_TRUE(Faults(Multiply(Slip::kNoFence), "no fence before it"));
  EXPECT_TRUE(Faults(Multiply(Slip::kOperandOverwritten), "an operand of wgmma changed"));
  EXPECT_TRUE(Faults(Multiply(Slip::kSumsTouched), "the sums of wgmma changed"));
  EXPECT_TRUE(Faults(Multiply(Slip::kNoWait), "a wgmma that nothing waited for"));
  EXPECT_TRUE(Faults(Multiply(Slip::kOneWarpOnly), "ran different instructions"));
  EXPECT_TRUE(Faults(Multiply(Slip::kMisaligned), "not aligned to 1024"));
  Set("ARCHITECTURE", "sm_100");
  EXPECT_TRUE(Faults(Multiply(Slip::kNone), "needs sm_90a"));
}

TEST_F(HopperRules, ABoxSpoilsAtOnceAndLandsAtTheWait) {
  EXPECT_DONE(CopyBox(Slip::kNone));
  EXPECT_EQ(OnHost(words_, 2), (std::vector{emulator::kPoisonWord, 7U}));
}

TEST_F(HopperRules, EachSlipAroundABoxFaults) {
  EXPECT_TRUE(Faults(CopyBox(Slip::kNotInitialised), "before it is initialised"));
  EXPECT_TRUE(Faults(CopyBox(Slip::kBytesMiscounted), "deadlock: thread 0 waits on an mbarrier"));
  EXPECT_TRUE(Faults(CopyBox(Slip::kWrongParity), "a box copy that nothing waited for"));
  EXPECT_TRUE(Faults(CopyBox(Slip::kMisaligned), "not aligned to 1,024"));
}

TEST_F(HopperRules, ATensorMapHasTheDriversLimits) {
  TensorMap map;
  const auto refused = [&](const BoxedTensor& tensor, const char* words) {
    return Says(driver_->Encode(tensor, &map), DriverResult::kInvalid, words);
  };
  EXPECT_TRUE(refused({words_ + 1, {64, 8, 1, 1}, {128, 16, 16}, {64, 8, 1, 1}}, "aligned"));
  EXPECT_TRUE(refused({words_, {64, 0, 1, 1}, {128, 16, 16}, {64, 8, 1, 1}}, "size"));
  EXPECT_TRUE(refused({words_, {64, 8, 1, 1}, {136, 16, 16}, {64, 8, 1, 1}}, "stride"));
  EXPECT_TRUE(refused({words_, {64, 8, 1, 1}, {-128, 16, 16}, {64, 8, 1, 1}}, "stride"));
  EXPECT_TRUE(refused({words_, {64, 8, 1, 1}, {128, 16, 16}, {64, 257, 1, 1}}, "box"));
}

TEST_F(HopperRules, RegistersAndNamedBarriersMustBalance) {
  const auto greedy = [] { WarpIndex() < 4 ? GiveUpRegisters<40>() : TakeRegisters<240>(); };
  EXPECT_TRUE(Faults(Run({.threads = 384}, greedy), "more registers than others gave up"));
  EXPECT_DONE(Open());
  EXPECT_TRUE(Faults(Run({}, [] { ArriveNamed(1, 128); }), "half open"));
  EXPECT_DONE(Open());
  EXPECT_TRUE(Faults(Run({}, [] { SyncNamed(1, 128); }), "waits at a named barrier"));
}

}  // namespace
}  // namespace kvs::gpu
