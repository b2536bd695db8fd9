#include "cpu/simd/products.h"

#include "cpu/simd/convert.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// A register tile is kRows by kVectors sums.
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;

// A policy says where B comes from, and adds kSteps steps of a register tile's products to its
// sums.

HWY_INLINE Ints Broadcast(const float* element) {
  return hn::Set(kI32, LoadUnaligned<int32_t>(element));
}

template <int kRows, int kVectors>
HWY_INLINE void AddProducts(const float* const (&a)[kRows], int64_t step, Floats (&b)[kVectors],
                            Floats (&sums)[kRows][kVectors]) {
  for (Floats& vector : b) vector = Pinned(vector);
  KVS_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const Floats element = Splat(a[r][step]);
    for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(element, b[v], sums[r][v]);
  }
}

struct StagedFloats {
  using Sum = Floats;
  static constexpr int kRows = 6;
  static constexpr int kSteps = 1;

  template <int kTileRows, int kVectors>
  HWY_INLINE void Add(const float* const (&a)[kTileRows], int64_t step, int64_t column,
                      Sum (&sums)[kTileRows][kVectors]) const {
    Floats loaded[kVectors];
    for (int v = 0; v < kVectors; ++v)
      loaded[v] = LoadFloats(b + step * stride + column + v * kLanes);
    AddProducts(a, step, loaded, sums);
  }

  const float* b;
  int64_t stride;
};

template <Type kType>
struct DirectValues {
  using Sum = Floats;
  static constexpr int kRows = 4;
  static constexpr int kSteps = 1;

  template <int kTileRows, int kVectors>
  HWY_INLINE void Add(const float* const (&a)[kTileRows], int64_t step, int64_t column,
                      Sum (&sums)[kTileRows][kVectors]) const {
    constexpr int64_t kBytes = kLanes * SizeOf(kType);
    const uint8_t* row = rows + step * stride + column * SizeOf(kType);
    Prefetch(ahead + step * ahead_per_step + column * ahead_per_column, kVectors * kBytes);
    Floats loaded[kVectors];
    for (int v = 0; v < kVectors; ++v) loaded[v] = LoadAs<kType>(kF32, row + v * kBytes);
    AddProducts(a, step, loaded, sums);
  }

  const uint8_t* rows;
  int64_t stride;
  uintptr_t ahead;
  int64_t ahead_per_step;
  int64_t ahead_per_column;
};

template <Type kType>
struct ListedValues {
  using Sum = Floats;
  static constexpr int kRows = 4;
  static constexpr int kSteps = 1;

  template <int kTileRows, int kVectors>
  HWY_INLINE void Add(const float* const (&a)[kTileRows], int64_t step, int64_t column,
                      Sum (&sums)[kTileRows][kVectors]) const {
    constexpr int64_t kBytes = kLanes * SizeOf(kType);
    const uint8_t* row = rows[step] + column * SizeOf(kType);
    Prefetch(reinterpret_cast<uintptr_t>(ahead[step]) + column * SizeOf(kType), kVectors * kBytes);
    Floats loaded[kVectors];
    for (int v = 0; v < kVectors; ++v) loaded[v] = LoadAs<kType>(kF32, row + v * kBytes);
    AddProducts(a, step, loaded, sums);
  }

  const uint8_t* const* rows;
  const uint8_t* const* ahead;
};

template <Operands kOperands>
struct StagedIntegers {
  using Sum = Ints;
  // Without VNNI, products need registers before they are added.
  static constexpr int kRows = HWY_TARGET == HWY_AVX3_DL ? 6 : 4;
  static constexpr int kSteps = kOperands == Operands::kWords      ? 1
                                : kOperands == Operands::kKeyBytes ? kKeyByteSteps
                                                                   : kValueByteSteps;

  template <int kTileRows, int kVectors>
  HWY_INLINE void Add(const float* const (&a)[kTileRows], int64_t step, int64_t column,
                      Sum (&sums)[kTileRows][kVectors]) const {
    Words partial[kTileRows][kVectors];
    KVS_UNROLL
    for (int s = 0; s < kSteps; ++s) {
      Bytes loaded[kVectors];
      for (int v = 0; v < kVectors; ++v) {
        loaded[v] = Pinned(AsBytes(LoadFloats(b + (step + s) * stride + column + v * kLanes)));
      }
      KVS_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        const Bytes element = AsBytes(Broadcast(a[r] + step + s));
        for (int v = 0; v < kVectors; ++v) {
          const Bytes u = kOperands == Operands::kKeyBytes ? loaded[v] : element;
          const Bytes i = kOperands == Operands::kKeyBytes ? element : loaded[v];
          if constexpr (kOperands == Operands::kWords) {
            sums[r][v] = Pinned(DotWords(sums[r][v], AsWords(u), AsWords(i)));
          } else if constexpr (kSteps == 1) {
            sums[r][v] = DotBytes(sums[r][v], u, i);
          } else {
            const Words pairs = DotBytePairs(u, i);
            partial[r][v] = Pinned(s == 0 ? pairs : hn::Add(partial[r][v], pairs));
            if (s == kSteps - 1) sums[r][v] = AddWordPairs(sums[r][v], partial[r][v]);
          }
        }
      }
    }
  }

  const float* b;
  int64_t stride;
};

HWY_INLINE Floats ToFloats(Floats sum) { return sum; }
HWY_INLINE Floats ToFloats(Ints sum) { return hn::ConvertTo(kF32, sum); }

template <int kRows, int kVectors, class Policy>
HWY_INLINE void MultiplyTile(const Policy& policy, const Product& p, int64_t row, int64_t column) {
  if (p.queue != nullptr) p.queue->Step();
  typename Policy::Sum sums[kRows][kVectors];
  const float* a[kRows];
  KVS_UNROLL
  for (int r = 0; r < kRows; ++r) {
    a[r] = static_cast<const float*>(p.a) + (row + r) * p.a_stride;
    for (auto& sum : sums[r]) sum = hn::Zero(hn::DFromV<typename Policy::Sum>());
  }
  int64_t step = 0;
  if constexpr (Policy::kSteps < 4 && kRows >= 4 && kVectors == kPanelVectors) {
    for (; step + 4 <= p.steps; step += 4) {
      KVS_UNROLL
      for (int s = 0; s < 4; s += Policy::kSteps) policy.Add(a, step + s, column, sums);
    }
  }
  for (; step < p.steps; step += Policy::kSteps) policy.Add(a, step, column, sums);
  KVS_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const Floats gain = Splat(p.gain[row + r]);
    float* c = p.c + (row + r) * p.c_stride + column;
    const Floats other = Splat(p.keep != nullptr ? p.keep[row + r] : p.offset[row + r]);
    KVS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats base = p.keep != nullptr ? hn::Mul(other, LoadFloats(c + v * kLanes)) : other;
      StoreFloats(hn::MulAdd(gain, ToFloats(sums[r][v]), base), c + v * kLanes);
    }
  }
}

template <int kRows, int kVectors, class Policy>
HWY_INLINE void MultiplyLastRows(const Policy& policy, const Product& p, int64_t row,
                                 int64_t column) {
  if constexpr (kRows > 0) {
    if (p.rows - row == kRows) return MultiplyTile<kRows, kVectors>(policy, p, row, column);
    MultiplyLastRows<kRows - 1, kVectors>(policy, p, row, column);
  }
}

// A panel of B stays in the first-level cache while every row passes over it.
template <int kVectors = kPanelVectors, class Policy>
HWY_NOINLINE void Multiply(const Policy policy, const Product p, int64_t column = 0) {
  for (; column + (kVectors - 1) * kLanes < p.columns; column += kVectors * kLanes) {
    int64_t row = 0;
    for (; row + Policy::kRows <= p.rows; row += Policy::kRows) {
      MultiplyTile<Policy::kRows, kVectors>(policy, p, row, column);
    }
    MultiplyLastRows<Policy::kRows - 1, kVectors>(policy, p, row, column);
  }
  if constexpr (kVectors > 1) {
    if (column < p.columns) Multiply<kVectors / 2>(policy, p, column);
  }
}

// Keys are rows, so each score is a dot product along a vector, summed across lanes at the end.
template <Type kType, int kRows>
void DotKeys(const Product p, int64_t row, const TileSide keys) {
  constexpr int kTokens = kRows <= 2 || kHas32Registers ? 4 : 2;
  constexpr int kSums = (kRows * kTokens + 3) / 4 * 4;
  constexpr int64_t kLineValues = kCacheLine / SizeOf(kType);
  const float* queries = static_cast<const float*>(p.a) + row * p.a_stride;
  for (int64_t token = 0; token < p.columns; token += kTokens) {
    if (p.queue != nullptr) p.queue->Step();
    const uint8_t* rows[kTokens];
    for (int t = 0; t < kTokens; ++t) rows[t] = keys.Row(std::min(token + t, p.columns - 1));
    uintptr_t ahead[kTokens];
    for (int t = 0; t < kTokens; ++t) ahead[t] = keys.RowAhead(token + t);
    Floats sums[kSums];
    for (Floats& sum : sums) sum = hn::Zero(kF32);
    const auto add = [&](int64_t i) HWY_ATTR {
      Floats key[kTokens];
      for (int t = 0; t < kTokens; ++t) key[t] = LoadAs<kType>(kF32, rows[t] + i * SizeOf(kType));
      KVS_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Floats query = Pinned(LoadFloats(queries + r * p.a_stride + i));
        for (int t = 0; t < kTokens; ++t)
          sums[r * kTokens + t] = hn::MulAdd(query, key[t], sums[r * kTokens + t]);
      }
    };
    int64_t i = 0;
    for (; i + kLineValues <= p.steps; i += kLineValues) {
      for (int t = 0; t < kTokens; ++t) Prefetch(ahead[t] + i * SizeOf(kType));
      KVS_UNROLL
      for (int64_t part = 0; part < kLineValues; part += kLanes) add(i + part);
    }
    for (int t = 0; t < kTokens && i < p.steps; ++t) Prefetch(ahead[t] + i * SizeOf(kType));
    for (; i < p.steps; i += kLanes) add(i);
    float scores[kSums];
    KVS_UNROLL
    for (int at = 0; at < kSums; at += 4)
      hn::StoreU(JoinEach<Adding>(sums + at), kQuad, scores + at);
    for (int64_t r = 0; r < kRows; ++r) {
      std::memcpy(p.c + (row + r) * p.c_stride + token, scores + r * kTokens,
                  kTokens * sizeof(float));
    }
  }
}

template <Type kType>
void DotKeys(const Product& p, const TileSide& keys) {
  int64_t row = 0;
  for (; row + 4 <= p.rows; row += 4) DotKeys<kType, 4>(p, row, keys);
  if (p.rows - row == 3) DotKeys<kType, 3>(p, row, keys);
  if (p.rows - row == 2) DotKeys<kType, 2>(p, row, keys);
  if (p.rows - row == 1) DotKeys<kType, 1>(p, row, keys);
}

template <Type kType>
void WeighValues(const Product& p, const TileSide& values) {
  if (values.listed != nullptr)
    return Multiply(ListedValues<kType>{values.listed, values.listed + values.ahead}, p);
  // Adjacent rows are prefetched in address order, which memory serves fastest.
  const int64_t ahead_stride = values.AheadStride();
  const bool adjacent = ahead_stride == p.columns * SizeOf(kType);
  Multiply(DirectValues<kType>{values.rows, values.stride, values.Ahead(values.rows),
                               adjacent ? kPanelVectors * kLanes * SizeOf(kType) : ahead_stride,
                               (adjacent ? p.steps : 1) * SizeOf(kType)},
           p);
}

}  // namespace

void MultiplyStaged(Operands operands, const Product& product, const float* b, int64_t b_stride) {
  switch (operands) {
    case Operands::kFloats:
      return Multiply(StagedFloats{b, b_stride}, product);
    case Operands::kWords:
      return Multiply(StagedIntegers<Operands::kWords>{b, b_stride}, product);
    case Operands::kKeyBytes:
      return Multiply(StagedIntegers<Operands::kKeyBytes>{b, b_stride}, product);
    case Operands::kValueBytes:
      return Multiply(StagedIntegers<Operands::kValueBytes>{b, b_stride}, product);
  }
}

void MultiplyKeysDirect(const Product& product, const TileSide& keys) {
  switch (keys.encoding) {
    case Encoding::kF16:
      return DotKeys<Type::kF16>(product, keys);
    case Encoding::kBf16:
      return DotKeys<Type::kBf16>(product, keys);

    default:
      return DotKeys<Type::kF32>(product, keys);
  }
}

void MultiplyValuesDirect(const Product& product, const TileSide& values) {
  switch (values.encoding) {
    case Encoding::kF16:
      return WeighValues<Type::kF16>(product, values);
    case Encoding::kBf16:
      return WeighValues<Type::kBf16>(product, values);

    default:
      return WeighValues<Type::kF32>(product, values);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
