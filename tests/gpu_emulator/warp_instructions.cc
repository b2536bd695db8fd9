// Instructions that a warp's lanes run together. The index maps come from the vendors' manuals and
// share nothing with the kernels' own, so that a mistake in either shows.
#include <cstring>

#include "core/numbers.h"
#include "gpu_emulator/block.h"
#include "gpu_emulator/launch.h"
#include "gpu_emulator/tile_product.h"

namespace kvs::emulator {
namespace {

void RunNothing(Operands* /*lanes*/, int /*count*/) {}

void RunShuffle(Operands* lanes, int count) {
  uint32_t words[64];
  for (int lane = 0; lane < count; ++lane) words[lane] = lanes[lane].word;
  for (int lane = 0; lane < count; ++lane)
    lanes[lane].word = words[lanes[lane].word >> 32 & (count - 1)];
}

void RunBallot(Operands* lanes, int count) {
  uint64_t votes = 0;
  for (int lane = 0; lane < count; ++lane) votes |= lanes[lane].word << lane;
  for (int lane = 0; lane < count; ++lane) lanes[lane].word = votes;
}

uint64_t CommonWord(const Operands* lanes, int count) {
  for (int lane = 1; lane < count; ++lane) {
    if (lanes[lane].word != lanes[0].word)
      Fail("lanes 0 and %d are at different forms of one instruction", lane);
  }
  return lanes[0].word;
}

void RunLoadMatrices(Operands* lanes, int count) {
  const bool transposed = CommonWord(lanes, count) != 0;
  uint16_t matrices[4][8][8];
  for (int lane = 0; lane < 32; ++lane) {
    CheckShared("ldmatrix", lanes[lane].a, 16, 16);
    std::memcpy(matrices[lane / 8][lane % 8], lanes[lane].a, 16);
  }
  for (int lane = 0; lane < 32; ++lane) {
    const int g = lane / 4;
    const int t = 2 * (lane % 4);
    for (int j = 0; j < 4; ++j) {
      const auto& matrix = matrices[j];
      static_cast<uint32_t*>(lanes[lane].result)[j] =
          transposed ? matrix[t][g] | uint32_t{matrix[t + 1][g]} << 16
                     : matrix[g][t] | uint32_t{matrix[g][t + 1]} << 16;
    }
  }
}

struct Cell {
  int row;
  int column;
};

// Each map gives the cell of lane l's element i, in A[m][k], B[k][n] and D[m][n].
struct MmaMaps {
  static constexpr int kLanes = 32, kGivingLanes = 32, kColumns = 8;
  static Cell A(int l, int i) {
    return {l / 4 + 8 * (i / 2 % 2), 2 * (l % 4) + i % 2 + 8 * (i / 4)};
  }
  static Cell B(int l, int i) { return {2 * (l % 4) + i % 2 + 8 * (i / 2), l / 4}; }
  static Cell D(int l, int i) { return {l / 4 + 8 * (i / 2), 2 * (l % 4) + i % 2}; }
};

struct MfmaMaps {
  static constexpr int kLanes = 64, kGivingLanes = 64, kColumns = 16;
  static Cell A(int l, int i) { return {l % 16, 4 * (l / 16) + i}; }
  static Cell B(int l, int i) { return {4 * (l / 16) + i, l % 16}; }
  static Cell D(int l, int i) { return {4 * (l / 16) + i, l % 16}; }
};

struct WmmaMaps {
  static constexpr int kLanes = 32, kGivingLanes = 16, kColumns = 16;
  static Cell A(int l, int i) { return {l % 16, i}; }
  static Cell B(int l, int i) { return {i, l % 16}; }
  static Cell D(int l, int i) { return {2 * i + l / 16, l % 16}; }
};

template <int kElements, Cell (*kMap)(int, int), class T, int kColumns>
void GatherFragment(const void* fragment, int lane, T (&tile)[16][kColumns]) {
  T elements[kElements];
  std::memcpy(elements, fragment, sizeof(elements));
#pragma GCC unroll 16
  for (int i = 0; i < kElements; ++i) tile[kMap(lane, i).row][kMap(lane, i).column] = elements[i];
}

template <class Maps>
void RunMatrixProduct(Operands* lanes, int count) {
  constexpr int kColumns = Maps::kColumns;
  constexpr int kGiving = Maps::kGivingLanes;
  constexpr int kSums = 16 * kColumns / Maps::kLanes;
  alignas(32) static uint16_t a[16][16];
  alignas(32) static uint16_t b[16][kColumns];
  alignas(32) static float d[16][kColumns];
  const auto type = static_cast<Type>(CommonWord(lanes, count));
  for (int lane = 0; lane < kGiving; ++lane) {
    GatherFragment<16 * 16 / kGiving, Maps::A>(lanes[lane].a, lane, a);
    GatherFragment<16 * kColumns / kGiving, Maps::B>(lanes[lane].b, lane, b);
  }
  for (int lane = kGiving; lane < Maps::kLanes; ++lane) {
    const Operands& twin = lanes[lane - kGiving];
    if (std::memcmp(lanes[lane].a, twin.a, 32) != 0 || std::memcmp(lanes[lane].b, twin.b, 32) != 0)
      Fail("lanes %d and %d give wmma different operands", lane - kGiving, lane);
  }
  for (int lane = 0; lane < Maps::kLanes; ++lane)
    GatherFragment<kSums, Maps::D>(lanes[lane].result, lane, d);
  MultiplyTiles(type, a[0], b[0], kColumns, d[0]);
  for (int lane = 0; lane < Maps::kLanes; ++lane) {
    auto* sums = static_cast<float*>(lanes[lane].result);
#pragma GCC unroll 8
    for (int i = 0; i < kSums; ++i) sums[i] = d[Maps::D(lane, i).row][Maps::D(lane, i).column];
  }
}

}  // namespace

const WarpInstruction kSyncWarp{"a warp barrier", RunNothing};
const WarpInstruction kShuffle{"a shuffle", RunShuffle};
const WarpInstruction kBallot{"a ballot", RunBallot};
const WarpInstruction kLoadMatrices{"ldmatrix", RunLoadMatrices};
const WarpInstruction kMma{"mma", RunMatrixProduct<MmaMaps>};
const WarpInstruction kMfma{"mfma", RunMatrixProduct<MfmaMaps>};
const WarpInstruction kWmma{"wmma", RunMatrixProduct<WmmaMaps>};

}  // namespace kvs::emulator
