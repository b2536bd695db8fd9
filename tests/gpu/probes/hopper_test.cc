// Hopper's layouts in shared memory and in registers, written out apart from those of the kernels
// and of the emulator.
#include <numeric>

#include "core/numbers.h"
#include "gpu/probes/fixture.h"
#include "gpu/probes/hopper_params.h"

namespace kvs::gpu::probes {
namespace {

using Halves = std::vector<uint16_t>;

// In rows of 64 elements, a row's chunks of 8 trade places by the row's number.
int SwizzledIndex(int row, int column) {
  return 64 * row + 8 * (column / 8 ^ row % 8) + column % 8;
}

// Small integers with no symmetry.
float WgmmaOperand(int seed, int x, int k) {
  const uint32_t key = (seed * 128 + x) * 16 + k;
  return static_cast<float>((key * key * 2'654'435'761U >> 16) % 15) - 7;
}

class HopperProbes : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && Find(BoxParams::kName) == nullptr) GTEST_SKIP() << "it needs sm_90a";
  }

  template <class Params>
  void Run(const Params& params, uint32_t variant = 0) {
    const Kernel& kernel = *Find(Params::kName, variant);
    Must(driver().Launch(kernel, &params, {}, kernel.shared_bytes, stream()));
  }

  template <class T>
  std::vector<T> Fetch(const void* device, int64_t bytes, int64_t rows) {
    std::vector<uint32_t> words(bytes / 4);
    Download(words.data(), device, bytes);
    Save("out", words.data(), rows, std::ssize(words) / rows);
    std::vector<T> found(bytes / sizeof(T));
    std::memcpy(found.data(), words.data(), bytes);
    return found;
  }

  // The tensor is [3 pages, 2 heads, 20 slots, 72 channels], of which the map is told of `pages`.
  void ExpectBox(int channel, int slot, int head, int page, int64_t pages = 3) {
    Halves tensor(size_t{3} * 2 * 20 * 72);
    std::iota(tensor.begin(), tensor.end(), 1);
    BoxParams params{
        {}, {channel, slot, head, page}, 16 * 128, static_cast<uint32_t*>(Allocate(kImageBytes))};
    Must(driver().Encode({Upload(tensor.data(), 2 * std::ssize(tensor)),
                          {72, 20, 2, pages},
                          {144, 2880, 5760},
                          {64, 16, 1, 1}},
                         &params.map));
    Run(params);
    Halves expected(kImageBytes / 2);
    for (int row = 0; page >= 0 && row < std::min(16, 20 - slot); ++row) {
      for (int column = 0; column < std::min(64, 72 - channel); ++column)
        expected[SwizzledIndex(row, column)] =
            tensor[((page * 2 + head) * 20 + slot + row) * 72 + channel + column];
    }
    EXPECT_EQ(Fetch<uint16_t>(params.image, kImageBytes, kImageBytes / 128), expected);
  }

  // As in the attention kernel, the operands are one step of k into their tiles.
  void ExpectWgmma(bool bf16, int columns, bool from_registers) {
    constexpr int kBRow = 64;  // Where B's tile starts, and the rows in a slab of an N-major one.
    const auto narrow = bf16 ? ToBf16 : ToF16;
    Halves image(kImageBytes / 2);
    for (int k = 0; k < 16; ++k) {
      for (int m = 0; m < 64; ++m) image[SwizzledIndex(m, 16 + k)] = narrow(WgmmaOperand(0, m, k));
      for (int n = 0; n < columns; ++n) {
        image[from_registers ? SwizzledIndex(kBRow * (1 + n / 64) + 16 + k, n % 64)
                             : SwizzledIndex(kBRow + n, 16 + k)] = narrow(WgmmaOperand(1, n, k));
      }
    }
    Halves a;
    std::vector<float> expected;
    for (int thread = 0; thread < kGroupThreads; ++thread) {
      for (int i = 0; i < columns / 2; ++i) {
        const int m = thread / 32 * 16 + thread % 32 / 4 + i % 4 / 2 * 8;
        const int n = i / 4 * 8 + thread % 4 * 2 + i % 2;
        if (i < 8) a.push_back(narrow(WgmmaOperand(0, m, n)));
        float& sum = expected.emplace_back(from_registers ? 1 : 0);
        for (int k = 0; k < 16; ++k) sum += 2 * WgmmaOperand(0, m, k) * WgmmaOperand(1, n, k);
      }
    }
    const auto descriptor = [](uint64_t start) {
      return start / 16 | uint64_t{kBRow} * 128 / 16 << 16 | uint64_t{1024 / 16} << 32 |
             uint64_t{1} << 62;
    };
    const int64_t bytes = 4 * std::ssize(expected);
    const WgmmaParams params{static_cast<uint32_t*>(Upload(image.data(), kImageBytes)),
                             static_cast<uint32_t*>(Upload(a.data(), 2 * std::ssize(a))),
                             descriptor(32), descriptor(kBRow * 128 + (from_registers ? 2048 : 32)),
                             static_cast<float*>(Allocate(bytes))};
    Run(params, WgmmaParams::Variant(bf16, columns, from_registers));
    EXPECT_EQ(Fetch<float>(params.sums, bytes, kGroupThreads), expected)
        << (bf16 ? "bf16, " : "f16, ") << columns << " columns";
  }
};

TEST_F(HopperProbes, ABoxLandsSwizzled) { ExpectBox(0, 3, 1, 2); }

TEST_F(HopperProbes, WhatLiesOutsideTheTensorIsZero) {
  ExpectBox(64, 9, 0, 1);
  ExpectBox(128, 0, 0, 1);
  ExpectBox(0, 0, 0, -1);
}

// A cache's map is like this.
TEST_F(HopperProbes, AMapMaySpanMoreThanIsAllocated) {
  ExpectBox(0, 0, 1, 2, (int64_t{1} << 31) - 1);
}

TEST_F(HopperProbes, WgmmaOfTwoKMajorTiles) {
  for (const int columns : {64, 128}) {
    for (const bool bf16 : {false, true}) ExpectWgmma(bf16, columns, false);
  }
}

TEST_F(HopperProbes, WgmmaOfRegistersAndAnNMajorTile) {
  for (const int columns : {64, 128}) {
    for (const bool bf16 : {false, true}) ExpectWgmma(bf16, columns, true);
  }
}

TEST_F(HopperProbes, WarpgroupsTradeRegistersAndTakeTurns) {
  const RelayParams params{static_cast<uint32_t*>(Allocate(4))};
  Run(params);
  EXPECT_EQ(Fetch<uint32_t>(params.digits, 4, 1)[0], 0b01'00'10'00'11'00);
}

}  // namespace
}  // namespace kvs::gpu::probes
