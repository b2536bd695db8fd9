#include "cpu/attention/kernels/direct.h"

#include <algorithm>

#include "cpu/attention/kernels/row_addresses.h"
#include "cpu/simd/convert.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int kDirectTileRows = 4;
static_assert(kMostDirectRows <= int64_t{2} * kDirectTileRows);

// If a row is not whole vectors, its last vector ends with it, and so repeats some channels. This
// is all ones in the lanes of the others.
HWY_INLINE Floats UnrepeatedLanes(int64_t dim) {
  return hn::VecFromMask(kF32, hn::Not(hn::FirstN(kF32, RoundUp(dim, kLanes) - dim)));
}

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
    for (; i < run * dim; i += kLanes) {
      const int64_t at = std::min(i, run * dim - kLanes);
      hn::StoreU(Fp8AsF16(half, bytes + at), half, out + at);
    }
  }
  return {.rows = reinterpret_cast<const uint8_t*>(staged),
          .stride = dim * 2,
          .encoding = Encoding::kF16};
}

// Above one register tile of rows, the kernel is compute-bound, and a second prefetch only costs.
intptr_t FurtherFor(const Product& p, const TileSide& side) {
  return p.rows <= kDirectTileRows ? side.further : 0;
}

// Keys are rows, so each score is a dot product along a vector, summed across lanes at the end.
// Memory serves several streams faster than one, so the rows `ahead` are prefetched in parts.
template <Type kType, int kRows>
HWY_NOINLINE void DotKeys(const Product& p, int64_t row, const uintptr_t* keys,
                          const uintptr_t* ahead, intptr_t further) {
  constexpr int kTokens = kRows <= 2 || kHas32Registers ? 4 : 2;
  constexpr int kSums = (kRows * kTokens + 3) / 4 * 4;
  constexpr int64_t kLineValues = kCacheLine / SizeOf(kType);
  const float* queries[kRows];
  for (int r = 0; r < kRows; ++r)
    queries[r] = PinnedPointer(static_cast<const float*>(p.a) + (row + r) * p.a_stride);
  const int64_t dim = p.steps;
  const int64_t lines_end = RoundDown(dim, kLineValues);
  const int64_t tokens = p.columns;
  float* const out = p.c + row * kTileTokens;
  PrefetchQueue* const queue = p.queue;
  const int64_t part = CeilDiv(tokens, kTokens);
  for (int64_t token = 0; token < tokens; token += kTokens, ++ahead) {
    if (HWY_UNLIKELY(queue != nullptr)) queue->LongStep();
    const uint8_t* rows[kTokens];
    uintptr_t next[kTokens];
    for (int t = 0; t < kTokens; ++t) {
      rows[t] = RowAt(keys[token + t]);
      next[t] = ahead[t * part];
    }
    Floats sums[kSums];
    for (Floats& sum : sums) sum = hn::Zero(kF32);
    const auto add = [&](int64_t i, bool repeats = false) HWY_ATTR {
      Floats key[kTokens];
      for (int t = 0; t < kTokens; ++t) key[t] = LoadAs<kType>(kF32, rows[t] + i * SizeOf(kType));
      KVS_UNROLL
      for (int r = 0; r < kRows; ++r) {
        Floats query = LoadFloats(queries[r] + i);
        if (repeats) query = hn::And(query, UnrepeatedLanes(dim));
        for (int t = 0; t < kTokens; ++t) AddProduct(sums[r * kTokens + t], query, key[t]);
      }
    };
    int64_t i = 0;
    for (; i < lines_end; i += kLineValues) {
      i = PinnedInteger(i);
      for (int t = 0; t < kTokens; ++t) Prefetch(next[t] + i * SizeOf(kType));
      KVS_UNROLL
      for (int64_t at = 0; at < kLineValues; at += kLanes) add(i + at);
      if (further == 0) continue;
      for (int t = 0; t < kTokens; ++t) Prefetch(next[t] + further + i * SizeOf(kType));
    }
    if (HWY_UNLIKELY(i < dim)) {
      for (int t = 0; t < kTokens; ++t) Prefetch(next[t] + i * SizeOf(kType));
      for (; i + kLanes <= dim; i += kLanes) add(i);
      if (i < dim) add(dim - kLanes, true);
    }
    KVS_UNROLL
    for (int64_t r = 0; r < kRows; r += 4 / kTokens) {
      const Quad scores = JoinEach<Adding>(sums + r * kTokens);
      float* const to = out + r * kTileTokens + token;
      if constexpr (kTokens == 4) {
        hn::StoreU(scores, kQuad, to);
      } else {
        const hn::Half<hn::Full128<float>> pair;
        hn::StoreU(hn::LowerHalf(scores), pair, to);
        if (r + 1 < kRows) hn::StoreU(hn::UpperHalf(pair, scores), pair, to + kTileTokens);
      }
    }
  }
}

template <Type kType>
void DotKeys(const Product& p, const TileSide& keys, const TileSide& source) {
  uintptr_t own[kTileTokens + 4];
  uintptr_t next[kTileTokens];
  ListRows(keys, p.columns, own);
  ListRows<true>(source, p.columns, next);
  std::fill_n(own + p.columns, 4, own[p.columns - 1]);
  const intptr_t further = FurtherFor(p, source);
  const auto dot = [&](int64_t row, const uintptr_t* ahead) HWY_ATTR {
    WithConstant<kDirectTileRows>(p.rows - row, [&](auto rows) HWY_ATTR {
      DotKeys<kType, rows>(p, row, own, ahead, further);
    });
  };
  if (p.rows <= kDirectTileRows) return dot(0, next);
  // Each of two passes prefetches half of the rows, so that memory is busy throughout.
  const int64_t tokens = RoundUp(p.columns, 4);
  uintptr_t twice[2 * kTileTokens];
  for (int64_t t = 0; t < tokens; ++t) twice[2 * t] = twice[2 * t + 1] = next[t];
  dot(0, twice);
  dot(kDirectTileRows, twice + tokens);
}

// Values are read a panel of columns at a time. Each of these gives the panel's part of kCount
// tokens at a time, and prefetches as much of the next tile.

// The rows to come are one run, whose two halves are prefetched in address order.
struct StridedValues {
  HWY_INLINE StridedValues From(int64_t byte, int64_t tokens) const {
    return {row + byte, stride, ahead + (byte * tokens / 2 >> shrinking), further, half, shrinking};
  }

  template <int64_t kPanelBytes, int64_t kCount>
  HWY_INLINE const uint8_t* Row(int64_t place) const {
    if (place == 0) Prefetch(ahead, kCount * kPanelBytes / 2);
    if (place == kCount / 2) Prefetch(ahead + half, kCount * kPanelBytes / 2);
    return row + place * stride;
  }

  template <int64_t kPanelBytes, int64_t kCount>
  HWY_INLINE void Advance() {
    if (further != 0) {
      Prefetch(ahead + further, kCount * kPanelBytes / 2);
      Prefetch(ahead + further + half, kCount * kPanelBytes / 2);
    }
    row = PinnedPointer(row + kCount * stride);
    ahead += kCount * kPanelBytes / 2 >> shrinking;
  }

  const uint8_t* row;
  int64_t stride;
  uintptr_t ahead;
  intptr_t further;
  int64_t half;
  int shrinking;  // 1 if the run is of fp8.
};

struct ListedValues {
  HWY_INLINE ListedValues From(int64_t first_byte, int64_t) const { return {rows, first_byte}; }

  template <int64_t kPanelBytes, int64_t kCount>
  HWY_INLINE const uint8_t* Row(int64_t place) const {
    Prefetch(rows[kTileTokens + place] + byte, kPanelBytes);
    return RowAt(rows[place] + byte);
  }

  template <int64_t kPanelBytes, int64_t kCount>
  HWY_INLINE void Advance() {
    rows += kCount;
  }

  const uintptr_t* rows;  // This tile's 64, then the next one's.
  int64_t byte;
};

template <Type kType, int kRows, int kVectors, class Values>
HWY_INLINE void WeighPanel(const Product& p, int64_t row, int64_t column, const Values& all) {
  constexpr int64_t kBytes = kLanes * SizeOf(kType);
  const float* weights = static_cast<const float*>(p.a) + row * kTileTokens;
  const float* const end = weights + p.steps;
  const bool repeats = kVectors == 1 && column + kLanes > p.columns;
  if (repeats) column = p.columns - kLanes;
  Values values = all.From(column * SizeOf(kType), p.steps);
  Floats sums[kRows][kVectors];
  for (auto& some : sums) {
    for (Floats& sum : some) sum = hn::Zero(kF32);
  }
  const auto add = [&](auto count) HWY_ATTR {
    constexpr int64_t kCount = count();
    KVS_UNROLL
    for (int64_t place = 0; place < kCount; ++place) {
      const uint8_t* from = values.template Row<kVectors * kBytes, kCount>(place);
      Floats loaded[kVectors];
      for (int v = 0; v < kVectors; ++v) loaded[v] = LoadAs<kType>(kF32, from + v * kBytes);
      KVS_UNROLL
      for (int64_t r = 0; r < kRows; ++r) {
        const Floats weight = Splat(weights[r * kTileTokens + place]);
        for (int v = 0; v < kVectors; ++v) AddProduct(sums[r][v], weight, loaded[v]);
      }
    }
    values.template Advance<kVectors * kBytes, kCount>();
    weights = PinnedPointer(weights + kCount);
  };
  for (const float* const fours = end - p.steps % 4; kVectors > 1 && weights != fours;)
    add(std::integral_constant<int, 4>());
  while (weights != end) add(std::integral_constant<int, 1>());
  float* out = p.c + row * p.c_stride + column;
  const int64_t out_stride = p.c_stride;
  KVS_UNROLL
  for (int r = 0; r < kRows; ++r, out += out_stride) {
    if (repeats) sums[r][0] = hn::And(sums[r][0], UnrepeatedLanes(p.columns));
    for (int v = 0; v < kVectors; ++v)
      StoreFloats(hn::Add(sums[r][v], LoadFloats(out + v * kLanes)), out + v * kLanes);
  }
}

template <Type kType, int kVectors = kHas32Registers ? 4 : 2, class Values>
HWY_NOINLINE void WeighPanels(const Product& p, const Values& values, int64_t column = 0) {
  const int64_t end = kVectors == 1 ? RoundUp(p.columns, kLanes) : p.columns;
  for (; column + kVectors * kLanes <= end; column += kVectors * kLanes) {
    if (p.queue != nullptr) p.queue->LongStep();
    for (int64_t row = 0; row < p.rows; row += kDirectTileRows) {
      WithConstant<kDirectTileRows>(p.rows - row, [&](auto rows) HWY_ATTR {
        WeighPanel<kType, rows, kVectors>(p, row, column, values);
      });
    }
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
    return WeighPanels<kType>(
        p, StridedValues{values.rows, values.stride, source.RowAhead(0), FurtherFor(p, source),
                         p.steps * row_bytes / 2, shrinking});
  }
  uintptr_t rows[2 * kTileTokens];
  ListRows(values, p.steps, rows);
  ListRows<true>(source, p.steps, rows + kTileTokens);
  WeighPanels<kType>(p, ListedValues{rows, 0});
}

}  // namespace

void MultiplyKeysDirect(const Product& product, const TileSide& keys, float* staged) {
  if (keys.encoding == Encoding::kFp8) {
    return DotKeys<Type::kF16>(product, StageFp8AsF16(keys, product.columns, product.steps, staged),
                               keys);
  }
  WithFloatType(TraitsOf(keys.encoding).type(),
                [&](auto type) HWY_ATTR { DotKeys<type.value>(product, keys, keys); });
}

void MultiplyValuesDirect(const Product& product, const TileSide& values, float* staged) {
  if (values.encoding == Encoding::kFp8) {
    return WeighValues<Type::kF16>(
        product, StageFp8AsF16(values, product.steps, product.columns, staged), values);
  }
  WithFloatType(TraitsOf(values.encoding).type(),
                [&](auto type) HWY_ATTR { WeighValues<type.value>(product, values, values); });
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
