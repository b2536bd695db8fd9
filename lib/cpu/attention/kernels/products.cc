#include "cpu/attention/kernels/products.h"

#include "cpu/attention/kernels/bf16_pairs.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// A register tile is kRows by kVectors sums.
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;

// A policy adds kSteps steps of a register tile's products to its sums.

HWY_INLINE Ints Broadcast(const float* element) {
  return hn::Set(kI32, LoadUnaligned<int32_t>(element));
}

// With kPairs, an element is two bf16.
template <bool kPairs>
struct StagedFloats {
  using Sum = Floats;
  static constexpr int kRows = 6;
  static constexpr int kVectors = kPanelVectors;
  static constexpr int kSteps = 1;

  template <int kTileRows, int kTileVectors>
  static HWY_INLINE void Add(const float* const (&a)[kTileRows], int64_t step, const float* b,
                             int64_t, Sum (&sums)[kTileRows][kTileVectors]) {
    Floats loaded[kTileVectors];
    for (int v = 0; v < kTileVectors; ++v) loaded[v] = Pinned(LoadFloats(b + v * kLanes));
    KVS_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      const Floats element = Splat(a[r][step]);
      for (int v = 0; v < kTileVectors; ++v)
        kPairs ? AddBf16Pairs(sums[r][v], element, loaded[v])
               : AddProduct(sums[r][v], element, loaded[v]);
    }
  }
};

template <Operands kOperands>
struct StagedIntegers {
  using Sum = Ints;
  // Without VNNI, products need registers before they are added. Where x86 can read B straight from
  // memory, which is its signed side, a single long row needs the fewest instructions.
  static constexpr bool kOneRow =
      HWY_ARCH_X86 && !KVS_HAS_BYTE_DOT && kOperands != Operands::kKeyBytes;
  static constexpr int kRows = kOneRow ? 1 : KVS_HAS_BYTE_DOT ? 6 : 4;
  static constexpr int kVectors = kOneRow ? 8 : kPanelVectors;
  static constexpr int kSteps = kOperands == Operands::kWords      ? 1
                                : kOperands == Operands::kKeyBytes ? kKeyByteSteps
                                                                   : kValueByteSteps;

  template <int kTileRows, int kTileVectors>
  static HWY_INLINE void Add(const float* const (&a)[kTileRows], int64_t step, const float* b,
                             int64_t stride, Sum (&sums)[kTileRows][kTileVectors]) {
    const float* b_rows[kSteps];
    for (int s = 0; s < kSteps; ++s) b_rows[s] = s == 0 ? b : PinnedPointer(b_rows[s - 1] + stride);
    Bytes loaded[kTileVectors][kSteps];
    const auto load = [&](int v) HWY_ATTR {
      for (int s = 0; s < kSteps; ++s) {
        loaded[v][s] = AsBytes(LoadFloats(b_rows[s] + v * kLanes));
        if constexpr (!kOneRow) loaded[v][s] = Pinned(loaded[v][s]);
      }
    };
    KVS_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      Bytes elements[kSteps];
      for (int s = 0; s < kSteps; ++s) elements[s] = AsBytes(Broadcast(a[r] + step + s));
      KVS_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        if (r == 0) load(v);
        if constexpr (kOperands == Operands::kWords) {
          sums[r][v] = DotWords(sums[r][v], AsWords(elements[0]), AsWords(loaded[v][0]));
        } else if constexpr (kOperands == Operands::kKeyBytes) {
          sums[r][v] = DotByteSteps<kSteps>(sums[r][v], loaded[v], elements);
        } else {
          sums[r][v] = DotWeightBytes<kSteps>(sums[r][v], elements, loaded[v]);
        }
        sums[r][v] = Pinned(sums[r][v]);
      }
    }
  }
};

HWY_INLINE Floats ToFloats(Floats sum) { return sum; }
HWY_INLINE Floats ToFloats(Ints sum) { return hn::ConvertTo(kF32, sum); }

// `b` is the panel's first row.
template <class Policy, int kRows, int kVectors>
HWY_INLINE void MultiplyTile(const Product& p, int64_t row, int64_t column, const float* b,
                             int64_t b_stride) {
  typename Policy::Sum sums[kRows][kVectors];
  const float* a[kRows];
  float* c = p.c + row * p.c_stride + column;
  KVS_UNROLL
  for (int r = 0; r < kRows; ++r) {
    a[r] = PinnedPointer(static_cast<const float*>(p.a) + (row + r) * p.a_stride);
    for (auto& sum : sums[r]) sum = hn::Zero(hn::DFromV<typename Policy::Sum>());
  }
  if (Policy::kRows > 1 && p.queue != nullptr) p.queue->Step();
  int64_t step = 0;
  if constexpr (kRows == Policy::kRows && kVectors >= kPanelVectors) {
    for (; step + 4 <= p.steps; step += 4) {
      if (kRows == 1 && p.queue != nullptr) p.queue->Step();
      KVS_UNROLL
      for (int s = 0; s < 4; s += Policy::kSteps) {
        Policy::Add(a, step + s, b, b_stride, sums);
        b = PinnedPointer(b + Policy::kSteps * b_stride);
      }
    }
  }
  for (; step < p.steps; step += Policy::kSteps, b += Policy::kSteps * b_stride)
    Policy::Add(a, step, b, b_stride, sums);
  const auto finish = [&](auto base) HWY_ATTR {
    KVS_UNROLL
    for (int r = 0; r < kRows; ++r, c += p.c_stride) {
      const Floats gain = Splat(p.gain[row + r]);
      KVS_UNROLL
      for (int v = 0; v < kVectors; ++v)
        StoreFloats(hn::MulAdd(gain, ToFloats(sums[r][v]), base(r, v)), c + v * kLanes);
    }
  };
  if (p.offset == nullptr) {
    finish([&](int, int v) HWY_ATTR { return LoadFloats(c + v * kLanes); });
  } else {
    finish([&](int r, int) HWY_ATTR { return Splat(p.offset[row + r]); });
  }
}

// A panel of B stays in the first-level cache while every row passes over it.
template <class Policy, int kVectors = Policy::kVectors>
HWY_NOINLINE void Multiply(const Product& product, const float* b, int64_t b_stride,
                           int64_t column = 0) {
  const Product p = product;  // Otherwise each store makes the compiler read it again.
  for (; column + (kVectors - 1) * kLanes < p.columns; column += kVectors * kLanes) {
    int64_t row = 0;
    for (; row + Policy::kRows <= p.rows; row += Policy::kRows)
      MultiplyTile<Policy, Policy::kRows, kVectors>(p, row, column, b + column, b_stride);
    if constexpr (Policy::kRows > 1) {
      if (row == p.rows) continue;
      WithConstant<Policy::kRows - 1>(p.rows - row, [&](auto rows) HWY_ATTR {
        MultiplyTile<Policy, rows, kVectors>(p, row, column, b + column, b_stride);
      });
    }
  }
  if constexpr (kVectors > 1) {
    if (column < p.columns) Multiply<Policy, kVectors / 2>(product, b, b_stride, column);
  }
}

}  // namespace

void MultiplyStaged(Operands operands, const Product& product, const float* b, int64_t b_stride) {
  switch (operands) {
    case Operands::kFloats:
      return Multiply<StagedFloats<false>>(product, b, b_stride);
    case Operands::kWords:
      return Multiply<StagedIntegers<Operands::kWords>>(product, b, b_stride);
    case Operands::kKeyBytes:
      return Multiply<StagedIntegers<Operands::kKeyBytes>>(product, b, b_stride);
    case Operands::kValueBytes:
      return Multiply<StagedIntegers<Operands::kValueBytes>>(product, b, b_stride);
    case Operands::kBf16Pairs:
      return Multiply<StagedFloats<kMayPairBf16>>(product, b, b_stride);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
