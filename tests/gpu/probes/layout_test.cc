// Which lane holds which element of the matrix instructions' operands. The formulas are the
// vendors', written out apart from those of the kernels and of the emulator.
#include <bit>
#include <cmath>
#include <functional>

#include "core/numbers.h"
#include "gpu/probes/fixture.h"

namespace kvs::gpu::probes {
namespace {

struct Place {
  int row;
  int column;
};

struct Fragment {
  int elements;
  Place (*place)(int lane, int i);
};

// D[m][n] = C[m][n] + sum over k of A[m][k] B[k][n]. D lies as C does.
struct Fragments {
  Fragment a;
  Fragment b;
  Fragment c;
};

constexpr Fragments kMmaFragments{
    {8,
     [](int l, int i) {
       return Place{l / 4 + i / 2 % 2 * 8, l % 4 * 2 + i % 2 + i / 4 * 8};
     }},
    {4,
     [](int l, int i) {
       return Place{l % 4 * 2 + i % 2 + i / 2 * 8, l / 4};
     }},
    {4, [](int l, int i) {
       return Place{l / 4 + i / 2 * 8, l % 4 * 2 + i % 2};
     }}};

constexpr Fragments kMfmaFragments{{4,
                                    [](int l, int i) {
                                      return Place{l % 16, l / 16 * 4 + i};
                                    }},
                                   {4,
                                    [](int l, int i) {
                                      return Place{l / 16 * 4 + i, l % 16};
                                    }},
                                   {4, [](int l, int i) {
                                      return Place{l / 16 * 4 + i, l % 16};
                                    }}};

constexpr Fragments kWmmaFragments{{16,
                                    [](int l, int i) {
                                      return Place{l % 16, i};
                                    }},
                                   {16,
                                    [](int l, int i) {
                                      return Place{i, l % 16};
                                    }},
                                   {8, [](int l, int i) {
                                      return Place{2 * i + l / 16, l % 16};
                                    }}};

// Small integers, so that every sum is exact, with no symmetry that could hide a swap.
float Scattered(int seed, int warp, Place at) {
  const uint32_t key = ((seed * 2 + warp) * 16 + at.row) * 16 + at.column;
  return static_cast<float>((key * key * 2'654'435'761U >> 16) % 15) - 7;
}

class Layouts : public DeviceTest {
 protected:
  using Matrix = std::function<float(int warp, Place at)>;

  const Fragments& fragments() const {
    if (architecture().starts_with("sm_")) return kMmaFragments;
    return lanes() == 64 ? kMfmaFragments : kWmmaFragments;
  }

  // A and C are multiples of `unit`. `kept` is 0 where the instruction takes A for zeros.
  void ExpectProduct(Probe probe, float unit = 1, float kept = 1) {
    const auto a = [unit](int warp, Place at) { return unit * Scattered(0, warp, at); };
    const auto b = [](int warp, Place at) { return Scattered(1, warp, at); };
    const auto narrow = probe == kProductF16 ? ToF16 : ToBf16;
    const Fragments& layout = fragments();
    Words in{};
    Words expected{};
    for (int thread = 0; thread < kProbeThreads; ++thread) {
      const int warp = thread / lanes();
      const int lane = thread % lanes();
      const auto pack = [&](const Fragment& fragment, const Matrix& matrix, int first) {
        for (int i = 0; i < fragment.elements; ++i) {
          const uint32_t half = narrow(matrix(warp, fragment.place(lane, i)));
          in[thread][first + i / 2] |= half << i % 2 * 16;
        }
      };
      pack(layout.a, a, kA);
      pack(layout.b, b, kB);
      for (int i = 0; i < layout.c.elements; ++i) {
        const Place at = layout.c.place(lane, i);
        float sum = unit * (1000 + Scattered(2, warp, at));
        in[thread][kC + i] = std::bit_cast<uint32_t>(sum);
        for (int k = 0; k < 16; ++k) sum += kept * a(warp, {at.row, k}) * b(warp, {k, at.column});
        expected[thread][i] = std::bit_cast<uint32_t>(sum);
      }
    }
    // The vendors do not say how these instructions round.
    Words found = Launch(probe, in);
    for (auto& thread : found) {
      for (uint32_t& sum : thread)
        sum = std::bit_cast<uint32_t>(std::round(std::bit_cast<float>(sum) / unit) * unit);
    }
    ExpectWords(found, expected);
  }

  void ExpectLoadedMatrices(Probe probe) {
    if (!architecture().starts_with("sm_")) GTEST_SKIP() << "ldmatrix is NVIDIA's";
    const auto row_named_by = [](int thread) { return (thread * 13 + 5) % kProbeThreads; };
    Words in{};
    Words expected{};
    for (int thread = 0; thread < kProbeThreads; ++thread) {
      for (int column = 0; column < 8; ++column)
        in[thread][column / 2] |= (thread << 8 | column) << column % 2 * 16;
      in[thread][4] = row_named_by(thread);
      const int lane = thread % 32;
      for (int matrix = 0; matrix < 4; ++matrix) {
        for (int half = 0; half < 2; ++half) {
          Place at{lane / 4, lane % 4 * 2 + half};
          if (probe == kLoadMatricesTransposed) at = {at.column, at.row};
          const int row = row_named_by(thread - lane + 8 * matrix + at.row);
          expected[thread][matrix] |= (row << 8 | at.column) << half * 16;
        }
      }
    }
    ExpectWords(Launch(probe, in), expected);
  }
};

TEST_F(Layouts, ProductOfF16) { ExpectProduct(kProductF16); }
TEST_F(Layouts, ProductOfBf16) { ExpectProduct(kProductBf16); }

TEST_F(Layouts, OnlyGfx90aDropsSubnormalOperands) {
  ExpectProduct(kProductF16, 0x1p-24F, architecture() == "gfx90a" ? 0 : 1);
}

TEST_F(Layouts, LoadedMatrices) { ExpectLoadedMatrices(kLoadMatrices); }
TEST_F(Layouts, TransposedMatrices) { ExpectLoadedMatrices(kLoadMatricesTransposed); }

}  // namespace
}  // namespace kvs::gpu::probes
