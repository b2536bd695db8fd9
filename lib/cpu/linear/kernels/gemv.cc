// Products of a matrix's rows with a few vectors. Each is summed in one order, whatever its tile.
#include <algorithm>

#include "cpu/runtime/kernels/functions.h"
#include "cpu/simd/convert.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// A tile reads this many distant rows at once: one stream alone cannot saturate memory.
constexpr int kRowStreams = 4;
constexpr int kMostTileVectors = kHas32Registers ? 4 : 3;
constexpr int64_t kStreamLookahead = 384;  // In bytes. Further was slower.

struct RowTile {
  const uint8_t* rows[kRowStreams];
  int64_t columns;
  // For each line that it reads, a row prefetches from here and moves on by a step.
  int64_t prefetch_offset;
  int64_t prefetch_step;
};

// Adds a register's worth of columns. With kLast, only the lanes that are `fresh` count.
template <Type kType, int kVectors, bool kLast>
HWY_INLINE void AddColumns(const RowTile& tile, const float* x, int64_t x_stride, int64_t column,
                           Floats fresh, Floats (&sums)[kVectors][kRowStreams]) {
  Floats inputs[kVectors];
  KVS_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    inputs[v] = Pinned(LoadFloats(x + v * x_stride + column));
    if constexpr (kLast) inputs[v] = hn::And(inputs[v], fresh);
  }
  KVS_UNROLL
  for (int s = 0; s < kRowStreams; ++s) {
    Floats weights = LoadFaithfully<kType>(kF32, tile.rows[s] + column * SizeOf(kType));
    if constexpr (kLast) weights = hn::And(weights, fresh);
    if constexpr (kVectors > 1) weights = Pinned(weights);
    KVS_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[v][s] = hn::MulAdd(weights, inputs[v], sums[v][s]);
  }
}

// Writes [kVectors, kRowStreams] products. Rows have at least kLanes columns.
template <Type kType, int kVectors>
HWY_INLINE void DotTile(const RowTile& tile, const float* x, int64_t x_stride, float* products) {
  constexpr int64_t kLineColumns = kCacheLine / SizeOf(kType);
  const Floats zero = hn::Zero(kF32);
  Floats sums[kVectors][kRowStreams];
  KVS_UNROLL
  for (int i = 0; i < kVectors * kRowStreams; ++i) sums[i / kRowStreams][i % kRowStreams] = zero;
  int64_t column = 0;
  for (int64_t ahead = tile.prefetch_offset; column + kLineColumns <= tile.columns;
       column += kLineColumns, ahead += tile.prefetch_step) {
    KVS_UNROLL
    for (const uint8_t* row : tile.rows) PrefetchNear(reinterpret_cast<uintptr_t>(row) + ahead);
    if constexpr (kVectors < kMostTileVectors) {
      KVS_UNROLL
      for (int64_t i = 0; i < kLineColumns; i += kLanes)
        AddColumns<kType, kVectors, false>(tile, x, x_stride, column + i, zero, sums);
    } else {
      // The full tile has no register to spare, and unrolling makes GCC spill its sums.
      for (int64_t at = column; at < column + kLineColumns; at += kLanes) {
        KVS_PIN_INTEGER(at);
        AddColumns<kType, kVectors, false>(tile, x, x_stride, at, zero, sums);
      }
    }
  }
  for (; column + kLanes <= tile.columns; column += kLanes)
    AddColumns<kType, kVectors, false>(tile, x, x_stride, column, zero, sums);
  if (column < tile.columns) {
    // The last load ends with the row, and so repeats some columns.
    const int64_t last = tile.columns - kLanes;
    const Floats fresh = hn::VecFromMask(kF32, hn::Not(hn::FirstN(kF32, column - last)));
    AddColumns<kType, kVectors, true>(tile, x, x_stride, last, fresh, sums);
  }
  KVS_UNROLL
  for (int v = 0; v < kVectors; ++v)
    hn::StoreU(JoinEach<Adding>(sums[v]), kQuad, products + int64_t{v} * kRowStreams);
}

template <Type kType>
void AddWideProducts(const MatrixPanel& panel, FloatRows x, float scale, FloatRows y) {
  const int64_t stream_rows = CeilDiv(panel.rows, kRowStreams);
  const int tiles = static_cast<int>(CeilDiv(x.count, kMostTileVectors));
  const int tile_vectors = static_cast<int>(CeilDiv(x.count, tiles));
  // Several tiles read the same rows, so each fetches its share of the next ones.
  const int64_t first_prefetch = tiles == 1 ? kStreamLookahead : panel.stride;
  const int64_t prefetch_share = panel.columns * SizeOf(kType) / tiles;
  RowTile tile{{}, panel.columns, 0, CeilDiv(kCacheLine, tiles)};
  for (int64_t step = 0; step < stream_rows; ++step) {
    for (int s = 0; s < kRowStreams; ++s)
      tile.rows[s] = panel.data + std::min(s * stream_rows + step, panel.rows - 1) * panel.stride;
    tile.prefetch_offset = first_prefetch;
    for (int first = 0; first < x.count; first += tile_vectors) {
      const int vectors = std::min(tile_vectors, x.count - first);
      float products[kMostTileVectors * kRowStreams];
      WithConstant<kMostTileVectors>(vectors, [&](auto count) HWY_ATTR {
        DotTile<kType, count>(tile, x.Row(first), x.stride, products);
      });
      for (int v = 0; v < vectors; ++v) {
        KVS_UNROLL
        for (int s = 0; s < kRowStreams; ++s) {
          const int64_t row = s * stream_rows + step;
          if (row < panel.rows) y.Row(first + v)[row] += scale * products[v * kRowStreams + s];
        }
      }
      tile.prefetch_offset += prefetch_share;
    }
  }
}

// Rows shorter than a register, as in an adapter of low rank, are transposed to lie across lanes.
template <Type kType>
void AddNarrowProducts(const MatrixPanel& panel, FloatRows x, float scale, FloatRows y) {
  constexpr int64_t kBlockRows = 64;
  float columns[kLanes][kBlockRows] = {};
  for (int64_t first = 0; first < panel.rows; first += kBlockRows) {
    const int64_t rows = std::min(kBlockRows, panel.rows - first);
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* weights = panel.data + (first + row) * panel.stride;
      for (int64_t column = 0; column < panel.columns; ++column)
        columns[column][row] = LoadFloat(kType, weights + column * SizeOf(kType));
    }
    for (int v = 0; v < x.count; ++v) {
      for (int64_t row = 0; row < rows; row += kLanes) {
        Floats sum = hn::Zero(kF32);
        for (int64_t column = 0; column < panel.columns; ++column)
          sum = hn::MulAdd(LoadFloats(columns[column] + row), Splat(x.Row(v)[column]), sum);
        float* to = y.Row(v) + first + row;
        StoreFloats(hn::MulAdd(sum, Splat(scale), LoadFloats(to)), to);
      }
    }
  }
}

// A transposed matrix's columns lie along vectors, so each is added to all the rows' sums.
void AddTransposedProducts(const MatrixPanel& panel, FloatRows x, float scale, FloatRows y) {
  constexpr int64_t kBlockRows = 256;
  constexpr int64_t kTogether = 8;
  constexpr int64_t kColumnsAhead = 6;
  HWY_ALIGN float columns[kTogether][kBlockRows] = {};
  for (int64_t first = 0; first < panel.rows; first += kBlockRows) {
    const int64_t rows = std::min(kBlockRows, panel.rows - first);
    const uint8_t* const block = panel.data + first * SizeOf(panel.type);
    for (int64_t column = 0; column < panel.columns; column += kTogether) {
      const int64_t count = std::min(kTogether, panel.columns - column);
      for (int64_t c = 0; c < count; ++c) {
        const uint8_t* weights = block + (column + c) * panel.stride;
        Prefetch(reinterpret_cast<uintptr_t>(weights) + kColumnsAhead * panel.stride,
                 rows * SizeOf(panel.type) + kCacheLine - 1);
        Widen(panel.type, weights, rows, columns[c]);
      }
      for (int64_t c = count; c < kTogether; ++c) std::fill_n(columns[c], rows, 0.0F);
      for (int v = 0; v < x.count; ++v) {
        Floats inputs[kTogether];
        KVS_UNROLL
        for (int64_t c = 0; c < kTogether; ++c)
          inputs[c] = Splat(c < count ? x.Row(v)[column + c] : 0);
        float* const sums = y.Row(v) + first;
        for (int64_t row = 0; row < rows; row += kLanes) {
          Floats sum = hn::Mul(LoadFloats(columns[0] + row), inputs[0]);
          KVS_UNROLL
          for (int64_t c = 1; c < kTogether; ++c)
            sum = hn::MulAdd(LoadFloats(columns[c] + row), inputs[c], sum);
          StoreFloats(hn::MulAdd(sum, Splat(scale), LoadFloats(sums + row)), sums + row);
        }
      }
    }
  }
}

}  // namespace

void AddProducts(const MatrixPanel& panel, FloatRows x, float scale, FloatRows y) {
  if (panel.transposed) return AddTransposedProducts(panel, x, scale, y);
  WithFloatType(panel.type, [&](auto type) HWY_ATTR {
    if (panel.columns < kLanes) return AddNarrowProducts<type.value>(panel, x, scale, y);
    AddWideProducts<type.value>(panel, x, scale, y);
  });
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
