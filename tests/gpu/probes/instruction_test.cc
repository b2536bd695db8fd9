// The rules that gpu/target/cuda/instructions.h states for the other instructions.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "gpu/probes/fixture.h"

namespace kvs::gpu::probes {
namespace {

using Instructions = DeviceTest;

uint32_t BitsOf(float value) { return std::bit_cast<uint32_t>(value); }

Words RandomWords() {
  std::mt19937 random(1);
  Words words;
  for (auto& thread : words) std::ranges::generate(thread, std::ref(random));
  return words;
}

TEST_F(Instructions, ChunkCopiesFillWithZerosAndCountEmptyGroups) {
  Words in = RandomWords();
  Words expected{};
  for (int thread = 0; thread < kProbeThreads; ++thread) {
    in[thread][8] = thread % 3;
    std::copy_n(in[thread].begin(), thread % 3 != 0 ? 8 : 4,
                expected[kProbeThreads - 1 - thread].begin());
  }
  ExpectWords(Launch(kChunkCopies, in), expected);
}

TEST_F(Instructions, ShufflesAndBallotsStayWithinAWarp) {
  Words in = RandomWords();
  for (auto& thread : in) {
    thread[1] %= kProbeThreads;
    thread[2] %= 2;
  }
  Words expected{};
  for (int thread = 0; thread < kProbeThreads; ++thread) {
    const int first = thread - thread % lanes();
    uint64_t votes = 0;
    for (int lane = 0; lane < lanes(); ++lane) votes |= uint64_t{in[first + lane][2]} << lane;
    expected[thread] = {in[first + in[thread][1] % lanes()][0], static_cast<uint32_t>(votes),
                        static_cast<uint32_t>(votes >> 32),
                        static_cast<uint32_t>(std::popcount(votes))};
    for (int bit = 0; 1 << bit < lanes(); ++bit)
      expected[thread][4 + bit] = in[thread ^ 1 << bit][0];
    expected[thread][10] = in[thread ^ (lanes() - 1)][0];
  }
  ExpectWords(Launch(kExchanges, in), expected);
}

TEST_F(Instructions, ConversionsRoundToEvenAndKeepSubnormals) {
  struct Rounding {
    float value;
    uint32_t bits;
  };
  constexpr Rounding kToF16[] = {
      {0x1.002p0F, 0x3C00}, {0x1.006p0F, 0x3C02}, {0x1.002002p0F, 0x3C01}, {65'519, 0x7BFF},
      {-65'520, 0xFC00},    {0x1.8p-24F, 0x0002}, {-0x1p-25F, 0x8000}};
  constexpr Rounding kToBf16[] = {{0x1.01p0F, 0x3F80},
                                  {-0x1.03p0F, 0xBF82},
                                  {0x1.010002p0F, 0x3F81},
                                  {0x1.FFp127F, 0x7F80},
                                  {0x1p-133F, 0x0001}};
  constexpr Rounding kFromF16[] = {{0x1p-24F, 0x0001}, {-65'504, 0xFBFF}, {0x1.004p0F, 0x3C01}};
  Words in{};
  Words expected{};
  for (int thread = 0; thread < kProbeThreads; ++thread) {
    for (int half = 0; half < 2; ++half) {
      const Rounding f16 = kToF16[(thread + half) % std::size(kToF16)];
      const Rounding bf16 = kToBf16[(thread + half) % std::size(kToBf16)];
      in[thread][half] = BitsOf(f16.value);
      in[thread][2 + half] = BitsOf(bf16.value);
      expected[thread][0] |= f16.bits << 16 * half;
      expected[thread][1] |= bf16.bits << 16 * half;
    }
    in[thread][4] = kFromF16[thread % 3].bits;
    expected[thread][2] = BitsOf(kFromF16[thread % 3].value);
    // High: (1 + 2^-10)^2 - (1 + 2^-9) is 2^-20 only if rounded once. Low: 3 * 2^-24 * 1024 + 0.
    in[thread][5] = 0x3C01'0003;
    in[thread][6] = 0x3C01'6400;
    in[thread][7] = 0xBC02'0000;
    expected[thread][3] = 0x0010'0A00;
  }
  ExpectWords(Launch(kConversions, in), expected);
}

TEST_F(Instructions, BytesArePermutedAndMultipliedWithTheirSigns) {
  Words in = RandomWords();
  Words expected{};
  for (int thread = 0; thread < kProbeThreads; ++thread) {
    const uint32_t selector = in[thread][2] %= 1 << 16;
    const auto bytes =
        std::bit_cast<std::array<int8_t, 8>>(std::array{in[thread][0], in[thread][1]});
    expected[thread][1] = selector;
    for (int i = 0; i < 4; ++i) {
      expected[thread][0] |= uint32_t{static_cast<uint8_t>(bytes[selector >> 4 * i & 7])} << 8 * i;
      expected[thread][1] += bytes[i] * bytes[4 + i];
    }
  }
  ExpectWords(Launch(kBytes, in), expected);
}

// Encoders write the same bytes on every device only if this holds.
TEST_F(Instructions, ArithmeticIsIeeeAndNotFused) {
  Words in = RandomWords();
  Words expected{};
  std::array<float, kProbeThreads> powers{};
  for (int thread = 0; thread < kProbeThreads; ++thread) {
    const float a = 1 + 0x1p-32F * static_cast<float>(in[thread][0]);
    const float b = 1 + 0x1p-32F * static_cast<float>(in[thread][1]);
    const float exponent = -60 * (a - 1);
    const auto product = static_cast<float>(double{a} * b);
    in[thread] = {BitsOf(a), BitsOf(b), BitsOf(-product), BitsOf(0x1p-140F), BitsOf(exponent)};
    expected[thread] = {0, BitsOf(std::fma(a, b, -product)), BitsOf(a / b), BitsOf(std::sqrt(a)),
                        BitsOf(a * 0x1p-140F)};
    // The index scan rounds and clamps in one step, with subnormals.
    expected[thread][6] = static_cast<uint32_t>(std::max(std::rint(255 + 8.0 * exponent), 0.0));
    powers[thread] = static_cast<float>(std::exp2(double{exponent}));
  }
  Words found = Launch(kArithmetic, in);
  for (int thread = 0; thread < kProbeThreads; ++thread) {
    EXPECT_NEAR(found[thread][5], BitsOf(powers[thread]), 2) << "FastExp2 in thread " << thread;
    found[thread][5] = 0;
  }
  ExpectWords(found, expected);
}

TEST_F(Instructions, AtomicsAreUnsignedInBothMemories) {
  Words in = RandomWords();
  std::array<uint32_t, 3> results{1 << 20, 1 << 20, 1 << 20};
  for (int thread = 0; thread < kProbeThreads; ++thread) {
    in[thread][1] = 1U << thread % 11 * 3;
    if (thread % 2 == 0) in[thread][2] %= 1 << 20;
    results = {results[0] + in[thread][0], results[1] | in[thread][1],
               std::min(results[2], in[thread][2])};
  }
  Words expected{};
  for (int word = 0; word < 6; ++word) expected[0][word] = results[word % 3];
  ExpectWords(Launch(kAtomics, in), expected);
}

TEST_F(Instructions, ABlockMayTakeAllOfSharedMemory) {
  const int64_t bytes = driver().properties().shared_bytes;
  Words in{};
  Words expected{};
  for (auto& thread : in) thread[0] = bytes / 4;
  for (int word = 0; word < bytes / 4; ++word)
    expected[kProbeThreads - 1 - word % kProbeThreads][0] += word;
  ExpectWords(Launch(kAllShared, in, {}, bytes), expected);
}

TEST_F(Instructions, BlocksKnowTheirPlace) {
  Words expected{};
  for (uint32_t block = 0; block < 30; ++block)
    expected[block] = {block % 5, block / 5 % 3, block / 15, 2};
  ExpectWords(Launch(kGrid, {}, {5, 3, 2}), expected);
}

TEST_F(Instructions, ArgumentsOfFourKilobytesArriveByValue) {
  static_assert(sizeof(LargeParams) == kMostParamsBytes);
  LargeParams params{static_cast<uint32_t*>(Allocate(sizeof(params.words))), {}};
  std::iota(std::begin(params.words), std::end(params.words), 7);
  const auto expected = std::to_array(params.words);
  Must(driver().Launch(*Find(LargeParams::kName), &params, {}, 0, stream()));
  std::ranges::fill(params.words, 0);
  Download(params.words, params.out, sizeof(params.words));
  EXPECT_EQ(std::to_array(params.words), expected);
}

}  // namespace
}  // namespace kvs::gpu::probes
