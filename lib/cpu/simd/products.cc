#include "cpu/simd/products.h"

#include "cpu/simd/convert.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// A register tile is kRows by kVectors sums.
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;

// An operand policy says where B comes from and how a lane multiplies. Sums and elements travel as
// Floats whatever they hold.

template <Operands kOperands>
struct Staged {
  // Integer products need registers for what they have yet to widen.
  static constexpr int kRows = kOperands == Operands::kFloats || HWY_TARGET == HWY_AVX3_DL ? 6 : 4;

  const float* b;
  int64_t stride;

  template <int kVectors>
  HWY_INLINE void Load(int64_t step, int64_t column, Floats (&out)[kVectors]) const {
    for (int v = 0; v < kVectors; ++v) out[v] = LoadFloats(b + step * stride + column + v * kLanes);
  }

  static HWY_INLINE Floats Add(Floats sum, Floats a, Floats b) {
    if constexpr (kOperands == Operands::kFloats) return hn::MulAdd(a, b, sum);
    if constexpr (kOperands == Operands::kWords)
      return AsFloats(DotWords(AsInts(sum), AsWords(a), AsWords(b)));
    if constexpr (kOperands == Operands::kKeyBytes)
      return AsFloats(DotBytes(AsInts(sum), AsBytes(b), AsBytes(a)));
    return AsFloats(DotBytes(AsInts(sum), AsBytes(a), AsBytes(b)));
  }

  static HWY_INLINE Floats Finish(Floats sum) {
    return kOperands == Operands::kFloats ? sum : hn::ConvertTo(kF32, AsInts(sum));
  }
};

template <Type kType>
struct DirectValues : Staged<Operands::kFloats> {
  static constexpr int kRows = 4;

  const uint8_t* const* rows;
  const uint8_t* const* next_rows;

  template <int kVectors>
  HWY_INLINE void Load(int64_t step, int64_t column, Floats (&out)[kVectors]) const {
    constexpr int64_t kBytes = kLanes * SizeOf(kType);
    const int64_t offset = column * SizeOf(kType);
    for (int64_t at = 0; at < kVectors * kBytes; at += kCacheLine)
      Prefetch(next_rows[step] + offset + at);
    for (int v = 0; v < kVectors; ++v)
      out[v] = LoadAs<kType>(kF32, rows[step] + offset + v * kBytes);
  }
};

template <int kRows, int kVectors, class Policy>
HWY_INLINE void MultiplyTile(const Policy& policy, const Product& p, int64_t row, int64_t column) {
  Floats sums[kRows][kVectors];
  const float* a[kRows];
  KVS_UNROLL
  for (int r = 0; r < kRows; ++r) {
    a[r] = static_cast<const float*>(p.a) + (row + r) * p.a_stride;
    for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(kF32);
  }
  int64_t step = 0;
#pragma GCC unroll 2
  do {
    Floats b[kVectors];
    policy.Load(step, column, b);
    KVS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Floats element = AsFloats(hn::Set(kI32, LoadUnaligned<int32_t>(a[r] + step)));
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Policy::Add(sums[r][v], element, b[v]);
    }
  } while (++step < p.steps);
  KVS_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const Floats gain = Splat(p.gain[row + r]);
    float* c = p.c + (row + r) * p.c_stride + column;
    const Floats other = Splat(p.keep != nullptr ? p.keep[row + r] : p.offset[row + r]);
    KVS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats base = p.keep != nullptr ? hn::Mul(other, LoadFloats(c + v * kLanes)) : other;
      StoreFloats(hn::MulAdd(gain, Policy::Finish(sums[r][v]), base), c + v * kLanes);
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

// The sums of the lanes of four vectors.
HWY_INLINE void SumEach(const Floats* four, float* sums) {
  Bytes v[4] = {AsBytes(four[0]), AsBytes(four[1]), AsBytes(four[2]), AsBytes(four[3])};
  TransposeBlocks(v);
  const Floats total =
      hn::Add(hn::Add(AsFloats(v[0]), AsFloats(v[1])), hn::Add(AsFloats(v[2]), AsFloats(v[3])));
#if HWY_MAX_BYTES == 16
  StoreFloats(total, sums);
#else
#if HWY_MAX_BYTES == 64
  const auto half = hn::Add(hn::LowerHalf(total), hn::UpperHalf(hn::Full256<float>(), total));
#else
  const Floats half = total;
#endif
  const hn::Full128<float> block;
  hn::StoreU(hn::Add(hn::LowerHalf(half), hn::UpperHalf(block, half)), block, sums);
#endif
}

// Keys are rows, so each score is a dot product along a vector, summed across lanes at the end.
template <Type kType, int kRows>
void DotKeys(const Product& p, int64_t row, const TileSide& keys, const TileSide& next) {
  constexpr int kTokens = kRows <= 2 || kHas32Registers ? 4 : 2;
  constexpr int kSums = (kRows * kTokens + 3) / 4 * 4;
  const float* queries = static_cast<const float*>(p.a) + row * p.a_stride;
  const int64_t row_bytes = p.steps * SizeOf(kType);
  for (int64_t token = 0; token < p.columns; token += kTokens) {
    for (int t = 0; t < kTokens; ++t) {
      for (int64_t at = 0; at < row_bytes; at += kCacheLine) Prefetch(next.rows[token + t] + at);
    }
    Floats sums[kSums];
    for (Floats& sum : sums) sum = hn::Zero(kF32);
    int64_t i = 0;
#pragma GCC unroll 2
    do {
      Floats key[kTokens];
      for (int t = 0; t < kTokens; ++t)
        key[t] = LoadAs<kType>(kF32, keys.rows[token + t] + i * SizeOf(kType));
      KVS_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Floats query = LoadFloats(queries + r * p.a_stride + i);
        for (int t = 0; t < kTokens; ++t)
          sums[r * kTokens + t] = hn::MulAdd(query, key[t], sums[r * kTokens + t]);
      }
    } while ((i += kLanes) < p.steps);
    float scores[kSums];
    KVS_UNROLL
    for (int at = 0; at < kSums; at += 4) SumEach(sums + at, scores + at);
    for (int64_t r = 0; r < kRows; ++r) {
      std::memcpy(p.c + (row + r) * p.c_stride + token, scores + r * kTokens,
                  kTokens * sizeof(float));
    }
  }
}

template <Type kType>
void DotKeys(const Product& p, const TileSide& keys, const TileSide& next) {
  int64_t row = 0;
  for (; row + 4 <= p.rows; row += 4) DotKeys<kType, 4>(p, row, keys, next);
  if (p.rows - row == 3) DotKeys<kType, 3>(p, row, keys, next);
  if (p.rows - row == 2) DotKeys<kType, 2>(p, row, keys, next);
  if (p.rows - row == 1) DotKeys<kType, 1>(p, row, keys, next);
}

template <Type kType>
void WeighValues(const Product& p, const TileSide& values, const TileSide& next) {
  Multiply(DirectValues<kType>{{}, values.rows.data(), next.rows.data()}, p);
}

}  // namespace

void MultiplyStaged(Operands operands, const Product& product, const float* b, int64_t b_stride) {
  switch (operands) {
    case Operands::kFloats:
      return Multiply(Staged<Operands::kFloats>{b, b_stride}, product);
    case Operands::kWords:
      return Multiply(Staged<Operands::kWords>{b, b_stride}, product);
    case Operands::kKeyBytes:
      return Multiply(Staged<Operands::kKeyBytes>{b, b_stride}, product);
    case Operands::kValueBytes:
      return Multiply(Staged<Operands::kValueBytes>{b, b_stride}, product);
  }
}

void MultiplyKeysDirect(const Product& product, const TileSide& keys, const TileSide& next) {
  switch (keys.encoding) {
    case Encoding::kF16:
      return DotKeys<Type::kF16>(product, keys, next);
    case Encoding::kBf16:
      return DotKeys<Type::kBf16>(product, keys, next);
    case Encoding::kFp8:
      return DotKeys<Type::kFp8>(product, keys, next);
    default:
      return DotKeys<Type::kF32>(product, keys, next);
  }
}

void MultiplyValuesDirect(const Product& product, const TileSide& values, const TileSide& next) {
  switch (values.encoding) {
    case Encoding::kF16:
      return WeighValues<Type::kF16>(product, values, next);
    case Encoding::kBf16:
      return WeighValues<Type::kBf16>(product, values, next);
    case Encoding::kFp8:
      return WeighValues<Type::kFp8>(product, values, next);
    default:
      return WeighValues<Type::kF32>(product, values, next);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
