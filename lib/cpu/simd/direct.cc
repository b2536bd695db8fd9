#include "cpu/simd/direct.h"

#include <utility>

#include "cpu/simd/convert.h"
#include "cpu/simd/row_addresses.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int kDirectTileRows = 4;

TileSide StageFp8AsF16(const TileSide& side, int64_t count, int64_t dim, float* staged) {
  auto* out = reinterpret_cast<int16_t*>(staged);
  const hn::Half<hn::ScalableTag<int16_t>> half;
  // Adjacent rows are converted as one.
  const int64_t run = side.listed == nullptr && side.stride == dim ? count : 1;
  for (int64_t token = 0; token < count; token += run, out += run * dim) {
    const uint8_t* const bytes = side.Row(token);
    int64_t i = 0;
    for (; i + 2 * kCacheLine <= run * dim; i += 2 * kCacheLine) {
      KVS_UNROLL
      for (int64_t part = 0; part < 2 * kCacheLine; part += 2 * kLanes)
        hn::StoreU(Fp8AsF16(kI16, bytes + i + part), kI16, out + i + part);
    }
    for (; i < run * dim; i += kLanes) hn::StoreU(Fp8AsF16(half, bytes + i), half, out + i);
  }
  return {.rows = reinterpret_cast<const uint8_t*>(staged),
          .stride = dim * 2,
          .encoding = Encoding::kF16};
}

// Keys are rows, so each score is a dot product along a vector, summed across lanes at the end.
// Memory serves several streams faster than one, so the tile after `source` is prefetched in parts.
template <Type kType, int kRows>
HWY_NOINLINE void DotKeys(const Product& p, int64_t row, const TileSide& keys,
                          const TileSide& source) {
  constexpr int kTokens = kRows <= 2 || kHas32Registers ? 4 : 2;
  constexpr int kSums = (kRows * kTokens + 3) / 4 * 4;
  constexpr int64_t kLineValues = kCacheLine / SizeOf(kType);
  const float* const queries = static_cast<const float*>(p.a) + row * p.a_stride;
  const int64_t query_stride = p.a_stride;
  const int64_t dim = p.steps;
  const int64_t part = CeilDiv(p.columns, kTokens);
  uintptr_t own[kTileTokens + kTokens];
  uintptr_t next[kTileTokens];
  ListRows(keys, p.columns, own);
  ListRows<true>(source, p.columns, next);
  for (int t = 1; t < kTokens; ++t) own[p.columns - 1 + t] = own[p.columns - 1];
  float* out = p.c + row * kTileTokens;
  for (int64_t group = 0; group < part; ++group, out += kTokens) {
    if (p.queue != nullptr) p.queue->LongStep();
    const uint8_t* rows[kTokens];
    uintptr_t ahead[kTokens];
    for (int t = 0; t < kTokens; ++t) {
      rows[t] = RowAt(own[group * kTokens + t]);
      ahead[t] = next[group + t * part];
    }
    Floats sums[kSums];
    for (Floats& sum : sums) sum = hn::Zero(kF32);
    const auto add = [&](int64_t i) HWY_ATTR {
      Floats key[kTokens];
      for (int t = 0; t < kTokens; ++t) key[t] = LoadAs<kType>(kF32, rows[t] + i * SizeOf(kType));
      KVS_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Floats query = LoadFloats(queries + r * query_stride + i);
        for (int t = 0; t < kTokens; ++t) AddProduct(sums[r * kTokens + t], query, key[t]);
      }
    };
    int64_t i = 0;
    for (; i + kLineValues <= dim; i += kLineValues) {
      for (int t = 0; t < kTokens; ++t) Prefetch(ahead[t] + i * SizeOf(kType));
      KVS_UNROLL
      for (int64_t at = 0; at < kLineValues; at += kLanes) add(i + at);
    }
    for (int t = 0; t < kTokens && i < dim; ++t) Prefetch(ahead[t] + i * SizeOf(kType));
    for (; i < dim; i += kLanes) add(i);
    float scores[kSums];
    KVS_UNROLL
    for (int at = 0; at < kSums; at += 4)
      hn::StoreU(JoinEach<Adding>(sums + at), kQuad, scores + at);
    for (int64_t r = 0; r < kRows; ++r)
      std::memcpy(out + r * kTileTokens, scores + r * kTokens, kTokens * sizeof(float));
  }
}

template <Type kType>
void DotKeys(const Product& p, const TileSide& keys, const TileSide& source) {
  int64_t row = 0;
  for (; row + kDirectTileRows <= p.rows; row += kDirectTileRows)
    DotKeys<kType, kDirectTileRows>(p, row, keys, source);
  if (p.rows - row == 3) DotKeys<kType, 3>(p, row, keys, source);
  if (p.rows - row == 2) DotKeys<kType, 2>(p, row, keys, source);
  if (p.rows - row == 1) DotKeys<kType, 1>(p, row, keys, source);
}

// Values are read a panel of columns at a time. Each of these gives the panel's part of one token
// after another, and prefetches as much of the next tile.

// The next tile is one run, whose two halves are prefetched in address order.
struct StridedValues {
  HWY_INLINE StridedValues From(int64_t byte, int64_t tokens) const {
    return {row + byte, stride, ahead + (byte * tokens / 2 >> shrinking), half, shrinking};
  }

  template <int64_t kPanelBytes>
  HWY_INLINE const uint8_t* Next(int64_t place_in_four) {
    if (place_in_four == 0) Prefetch(ahead, 2 * kPanelBytes);
    if (place_in_four == 2) {
      Prefetch(ahead + half, 2 * kPanelBytes);
      ahead += 2 * kPanelBytes >> shrinking;
    }
    return std::exchange(row, row + stride);
  }

  const uint8_t* row;
  int64_t stride;
  uintptr_t ahead;
  int64_t half;
  int shrinking;  // 1 if the run is of fp8.
};

struct ListedValues {
  HWY_INLINE ListedValues From(int64_t first_byte, int64_t) const { return {row, first_byte}; }

  template <int64_t kPanelBytes>
  HWY_INLINE const uint8_t* Next(int64_t) {
    Prefetch(row[kTileTokens] + byte, kPanelBytes);
    return RowAt(*row++ + byte);
  }

  const uintptr_t* row;  // This tile's 64, then the next one's.
  int64_t byte;
};

template <Type kType, int kRows, int kVectors, class Values>
HWY_INLINE void WeighPanel(const Product& p, int64_t row, int64_t column, const Values& all) {
  constexpr int64_t kBytes = kLanes * SizeOf(kType);
  const int64_t tokens = p.steps;
  const float* weights = static_cast<const float*>(p.a) + row * kTileTokens;
  Values values = all.From(column * SizeOf(kType), tokens);
  Floats sums[kRows][kVectors];
  for (auto& some : sums) {
    for (Floats& sum : some) sum = hn::Zero(kF32);
  }
  const auto add = [&](int64_t place_in_four) HWY_ATTR {
    const uint8_t* from = values.template Next<kVectors * kBytes>(place_in_four);
    Floats loaded[kVectors];
    for (int v = 0; v < kVectors; ++v) loaded[v] = LoadAs<kType>(kF32, from + v * kBytes);
    KVS_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      const Floats weight = Splat(weights[r * kTileTokens]);
      for (int v = 0; v < kVectors; ++v) AddProduct(sums[r][v], weight, loaded[v]);
    }
    ++weights;
  };
  int64_t token = 0;
  for (; kVectors > 1 && token + 4 <= tokens; token += 4) {
    KVS_UNROLL
    for (int64_t place = 0; place < 4; ++place) add(place);
  }
  for (; token < tokens; ++token) add(token & 3);
  float* out = p.c + row * p.c_stride + column;
  const int64_t out_stride = p.c_stride;
  KVS_UNROLL
  for (int r = 0; r < kRows; ++r, out += out_stride) {
    for (int v = 0; v < kVectors; ++v)
      StoreFloats(hn::Add(sums[r][v], LoadFloats(out + v * kLanes)), out + v * kLanes);
  }
}

template <Type kType, int kVectors = kHas32Registers ? 4 : 2, class Values>
HWY_NOINLINE void WeighPanels(const Product& p, const Values& values, int64_t column = 0) {
  for (; column + kVectors * kLanes <= p.columns; column += kVectors * kLanes) {
    if (p.queue != nullptr) p.queue->LongStep();
    int64_t row = 0;
    for (; row + kDirectTileRows <= p.rows; row += kDirectTileRows)
      WeighPanel<kType, kDirectTileRows, kVectors>(p, row, column, values);
    if (p.rows - row == 3) WeighPanel<kType, 3, kVectors>(p, row, column, values);
    if (p.rows - row == 2) WeighPanel<kType, 2, kVectors>(p, row, column, values);
    if (p.rows - row == 1) WeighPanel<kType, 1, kVectors>(p, row, column, values);
  }
  if constexpr (kVectors > 1) {
    if (column < p.columns) WeighPanels<kType, 1>(p, values, column);
  }
}

template <Type kType>
void WeighValues(const Product& p, const TileSide& values, const TileSide& source) {
  const int shrinking = source.encoding == Encoding::kFp8 ? 1 : 0;
  const int64_t row_bytes = p.columns * SizeOf(kType) >> shrinking;
  if (source.listed == nullptr && source.AheadStride() == row_bytes) {
    return WeighPanels<kType>(p, StridedValues{values.rows, values.stride, source.RowAhead(0),
                                               p.steps * row_bytes / 2, shrinking});
  }
  uintptr_t rows[2 * kTileTokens];
  ListRows(values, p.steps, rows);
  ListRows<true>(source, p.steps, rows + kTileTokens);
  WeighPanels<kType>(p, ListedValues{rows, 0});
}

}  // namespace

void MultiplyKeysDirect(const Product& product, const TileSide& keys, float* staged) {
  switch (keys.encoding) {
    case Encoding::kFp8:
      return DotKeys<Type::kF16>(product,
                                 StageFp8AsF16(keys, product.columns, product.steps, staged), keys);
    case Encoding::kF16:
      return DotKeys<Type::kF16>(product, keys, keys);
    case Encoding::kBf16:
      return DotKeys<Type::kBf16>(product, keys, keys);
    default:
      return DotKeys<Type::kF32>(product, keys, keys);
  }
}

void MultiplyValuesDirect(const Product& product, const TileSide& values, float* staged) {
  switch (values.encoding) {
    case Encoding::kFp8:
      return WeighValues<Type::kF16>(
          product, StageFp8AsF16(values, product.steps, product.columns, staged), values);
    case Encoding::kF16:
      return WeighValues<Type::kF16>(product, values, values);
    case Encoding::kBf16:
      return WeighValues<Type::kBf16>(product, values, values);
    default:
      return WeighValues<Type::kF32>(product, values, values);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
