// What the unpacking of keys and of values share, for the named FibQuant formats.
#pragma once

#include <algorithm>

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// Turns each block's 16 packed codes into 16 bytes, whose bits above the code are left over.
template <int kBits>
class Spreader {
 public:
  HWY_INLINE Spreader() {
    // A word takes the two bytes around two codes, and a multiply moves those codes to its top.
    HWY_ALIGN uint8_t order[16];
    HWY_ALIGN int16_t shifts[8];
    for (int64_t word = 0; word < 8; ++word) {
      const int64_t bit = word * 2 * kBits;
      order[2 * word] = static_cast<uint8_t>(bit / 8);
      order[2 * word + 1] = static_cast<uint8_t>(bit / 8 + 1);
      shifts[word] = static_cast<int16_t>(1 << (16 - 2 * kBits - bit % 8));
    }
    order_ = hn::LoadDup128(kU8, order);
    shifts_ = hn::LoadDup128(kI16, shifts);
  }

  HWY_INLINE Bytes operator()(Bytes packed) const {
    if constexpr (kBits == 8) return packed;
    const auto top =
        hn::BitCast(kU16, hn::Mul(AsWords(hn::TableLookupBytes(packed, order_)), shifts_));
    return JoinBytes(AsBytes(hn::ShiftRight<16 - 2 * kBits>(top)),
                     AsBytes(hn::ShiftRight<8 - kBits>(top)));
  }

 private:
  Bytes order_;
  Words shifts_;
};

// A 32-bit lane of values holds a quad of tokens.
inline constexpr int64_t kTokenQuads = kTileTokens / 4;

// Afterwards each 32-bit lane holds one byte from each of the four vectors.
HWY_INLINE void InterleaveBytes(Bytes (&v)[4]) {
  const Words low01 = AsWords(hn::InterleaveLower(kU8, v[0], v[1]));
  const Words high01 = AsWords(hn::InterleaveUpper(kU8, v[0], v[1]));
  const Words low23 = AsWords(hn::InterleaveLower(kU8, v[2], v[3]));
  const Words high23 = AsWords(hn::InterleaveUpper(kU8, v[2], v[3]));
  v[0] = AsBytes(hn::InterleaveLower(kI16, low01, low23));
  v[1] = AsBytes(hn::InterleaveUpper(kI16, low01, low23));
  v[2] = AsBytes(hn::InterleaveLower(kI16, high01, high23));
  v[3] = AsBytes(hn::InterleaveUpper(kI16, high01, high23));
}

// A vector's worth of consecutive codes, one to a byte.
template <int kBits>
HWY_INLINE Bytes LoadCodes(const Spreader<kBits>& spread, const uint8_t* packed) {
  if constexpr (kBits == 8) return hn::LoadU(kU8, packed);
  return spread(LoadBlocks([packed](int64_t b) { return packed + b * 2 * kBits; }));
}

// Turns a vector of codes, one to a byte, into its planes of levels, plus kBias.
template <Encoding kEncoding, int kBias = 0>
class Decoder {
 public:
  static constexpr GridShape kShape = TraitsOf(kEncoding).grid;
  static constexpr bool kWords = ArithmeticOf(kEncoding) == Arithmetic::kInt16;
  static constexpr int kPlanes = kWords ? 2 : kShape.block_size;

  HWY_INLINE explicit Decoder(const CpuCodec& codec) {
    for (int p = 0; p < kShape.block_size; ++p) tables_[p].Load(codec.planes[p].data(), kTableBias);
  }

  HWY_INLINE void operator()(Bytes codes, Bytes (&planes)[kPlanes]) const {
    if constexpr (kEncoding != Encoding::kFib8) {
      // A wide table already holds the swap and the first signs.
      const Bytes index = hn::And(codes, hn::Set(kU8, (1 << kLookupBits) - 1));
      for (int p = 0; p < kShape.block_size; ++p) planes[p] = tables_[p][index];
      if constexpr (kShape.swap && kLookupBits == kShape.table_bits) {
        const Bytes first = planes[0];
        planes[0] = SelectByBit<kShape.table_bits>(codes, planes[1], first);
        planes[1] = SelectByBit<kShape.table_bits>(codes, first, planes[1]);
      }
      ApplySigns<0>(codes, planes);
      for (int p = 0; kTableBias != kBias && p < kShape.block_size; ++p)
        planes[p] = hn::Add(planes[p], hn::Set(kU8, kBias));
      codes = planes[0];
    }
    if constexpr (kWords) {
      planes[0] = WordLevels(hn::ShiftLeft<8>(AsWords(codes)));
      planes[1] = WordLevels(hn::AndNot(hn::Set(kI16, 0xFF), AsWords(codes)));
    }
  }

 private:
  static constexpr int kLookupBits =
      std::min({kShape.code_bits(), std::max(kShape.table_bits, kNativeTableBits), 6});

  // Negating a biased level takes a selection, which SSSE3 lacks.
  static constexpr int kTableBias = kBias * int{KVS_X86_BITS != 128 || !kShape.signs};

  template <int kBit>
  static HWY_INLINE Bytes Negated(Bytes codes, Bytes levels) {
    if constexpr (kTableBias == 0) return NegateByBit<kBit>(codes, levels);
    return SelectByBit<kBit>(codes, hn::Sub(hn::Set(kU8, 2 * kTableBias), levels), levels);
  }

  template <int kPlane>
  static HWY_INLINE void ApplySigns(Bytes codes, Bytes (&planes)[kPlanes]) {
    if constexpr (kShape.signs && kPlane < kShape.block_size) {
      constexpr int kBit = kShape.sign_shift() + kPlane;
      if constexpr (kBit >= kLookupBits) planes[kPlane] = Negated<kBit>(codes, planes[kPlane]);
      ApplySigns<kPlane + 1>(codes, planes);
    }
  }

  // `top` has a level, or for fib8 a code, in each word's upper byte.
  static HWY_INLINE Bytes WordLevels(Words top) {
    if constexpr (kEncoding != Encoding::kFib8) return AsBytes(top);
    const Words x = hn::Or(top, hn::Set(kI16, 0x80));
    const Words square = hn::MulFixedPoint15(x, x);
    const Words fourth = hn::MulHigh(square, square);
    return AsBytes(
        hn::MulHigh(x, hn::Add(hn::Set(kI16, kFib8Slope), hn::MulFixedPoint15(fourth, fourth))));
  }

  ByteTable<kLookupBits> tables_[kShape.block_size];
};

// Prefetches the rows ahead of a side, as fast as its own are read.
class CodePrefetcher {
 public:
  explicit CodePrefetcher(const TileSide& side, int64_t first_byte = 0)
      : queue_(side.queue), next_(side.Ahead(side.rows) + first_byte) {}

  HWY_INLINE void Step(int64_t bytes) {
    if (HWY_UNLIKELY(queue_ != nullptr)) return queue_->Step();
    Prefetch(next_, bytes);
    next_ += bytes;
  }

 private:
  PrefetchQueue* queue_;
  uintptr_t next_;
};

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
