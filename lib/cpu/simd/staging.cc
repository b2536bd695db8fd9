#include "cpu/simd/staging.h"

#include <algorithm>

#include "cpu/simd/convert.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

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

// Turns a vector of codes, one to a byte, into its planes of levels.
template <Encoding kEncoding>
class Decoder {
 public:
  static constexpr GridShape kShape = ShapeOf(kEncoding);
  static constexpr bool kWords = ArithmeticOf(kEncoding) == Arithmetic::kInt16;
  static constexpr int kPlanes = kWords ? 2 : kShape.block_size;

  HWY_INLINE explicit Decoder(const CpuCodec& codec) {
    for (int p = 0; p < kShape.block_size; ++p) tables_[p].Load(codec.planes[p].data());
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

  template <int kPlane>
  static HWY_INLINE void ApplySigns(Bytes codes, Bytes (&planes)[kPlanes]) {
    if constexpr (kShape.signs && kPlane < kShape.block_size) {
      constexpr int kBit = kShape.sign_shift() + kPlane;
      if constexpr (kBit >= kLookupBits) planes[kPlane] = NegateByBit<kBit>(codes, planes[kPlane]);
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

struct KeyStager {
  const TileSide& keys;
  float* staged;

  template <Encoding kEncoding>
  void Run() const {
    using Decode = Decoder<kEncoding>;
    constexpr int64_t kChunkBytes = int64_t{2} * Decode::kShape.code_bits();  // 16 codes.
    const Decode decode(*keys.codec);
    const Spreader<Decode::kShape.code_bits()> spread;
    const int64_t stride = keys.stride;
    const uint8_t* rows = keys.rows;
    float* first_column = staged;
    uintptr_t ahead = keys.Ahead(rows);
    for (int64_t token = 0; token < kTileTokens; token += kLanes, rows += kLanes * stride) {
      if (keys.queue != nullptr) keys.queue->Step();
      float* out = first_column + token;
      for (const uint8_t* chunk = rows; chunk < rows + stride; chunk += kChunkBytes) {
        Prefetch(ahead, kLanes * kChunkBytes);
        ahead += kLanes * kChunkBytes;
        Bytes codes[4];
        for (int j = 0; j < 4; ++j) codes[j] = spread(LoadBlocks(chunk + j * stride, 4 * stride));
        TransposeBlocks(codes);
        KVS_UNROLL
        for (const Bytes& quad : codes) {
          Bytes planes[Decode::kPlanes];
          decode(quad, planes);
          for (const Bytes& plane : planes) {
            StoreFloats(
                AsFloats(Decode::kWords ? plane : hn::Add(plane, hn::Set(kU8, kKeyByteBias))), out);
            out += ScoreBuffers::kStride;
          }
        }
      }
    }
  }
};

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
  return spread(LoadBlocks(packed, int64_t{2} * kBits));
}

struct ValueStager {
  const TileSide& values;
  float* staged;
  int64_t stride;

  template <Encoding kEncoding>
  void Run() const {
    using Decode = Decoder<kEncoding>;
    constexpr int kBits = Decode::kShape.code_bits();
    constexpr int64_t kQuads = kTileTokens / 4;
    constexpr int64_t kPackedBytes = kVectorBytes / 8 * kBits;
    const Decode decode(*values.codec);
    const Spreader<kBits> spread;
    const uint8_t* const rows = values.rows;
    const int64_t row_bytes = values.stride;
    const int64_t out_stride = stride;
    float* out = staged;
    uintptr_t ahead = values.Ahead(rows);
    const int64_t columns = PlaneColumns(values.codec->codec());
    const int64_t plane_step = Decode::kWords ? kQuads * stride : columns;
    // Only the last, partial vector is kept in order, so that it fills no more columns than it
    // must.
    const auto deal = DealOverBlocks();

    for (int64_t quad = 0; quad < kQuads; ++quad, out += out_stride) {
      if (values.queue != nullptr) values.queue->Step();
      const uint8_t* packed = rows + quad * row_bytes;
      for (int64_t column = 0; column < columns; column += kVectorBytes, packed += kPackedBytes) {
        Prefetch(ahead, 4 * kPackedBytes);
        ahead += 4 * kPackedBytes;
        Bytes codes[4];
        for (int j = 0; j < 4; ++j) codes[j] = LoadCodes(spread, packed + j * kQuads * row_bytes);
        const auto store = [&](int64_t vectors) HWY_ATTR {
          InterleaveBytes(codes);
          KVS_UNROLL
          for (int j = 0; j < 4; ++j) {
            if (j >= vectors) break;
            Bytes planes[Decode::kPlanes];
            decode(codes[j], planes);
            for (int p = 0; p < Decode::kPlanes; ++p)
              StoreFloats(AsFloats(planes[p]), out + p * plane_step + column + j * kLanes);
          }
        };
        if (column + kVectorBytes <= columns) {
          store(4);
          continue;
        }
        for (Bytes& vector : codes) vector = AsBytes(hn::TableLookupLanes(AsInts(vector), deal));
        store(std::min<int64_t>((columns - column) / kLanes, 3));
      }
    }
  }
};

template <class Stager>
void Dispatch(Encoding encoding, const Stager& stager) {
  switch (encoding) {
    case Encoding::kFib1:
      return stager.template Run<Encoding::kFib1>();
    case Encoding::kFib2:
      return stager.template Run<Encoding::kFib2>();
    case Encoding::kFib3:
      return stager.template Run<Encoding::kFib3>();
    case Encoding::kFib4:
      return stager.template Run<Encoding::kFib4>();
    case Encoding::kFib5:
      return stager.template Run<Encoding::kFib5>();
    case Encoding::kFib6:
      return stager.template Run<Encoding::kFib6>();
    default:
      return stager.template Run<Encoding::kFib8>();
  }
}

}  // namespace

void StageCodedKeys(const TileSide& keys, float* staged) {
  Dispatch(keys.encoding, KeyStager{keys, staged});
}

void StageCodedValues(const TileSide& values, float* staged, int64_t stride) {
  Dispatch(values.encoding, ValueStager{values, staged, stride});
}

void OrderValueColumns(const Codec& codec, float* row, float* temporary) {
  const int64_t k = codec.format.block_size;
  const int64_t blocks = codec.blocks();
  const int64_t columns = PlaneColumns(codec);
  std::copy_n(row, columns * k, temporary);
  for (int64_t code = 0; code < blocks; code += 4) {
    const int64_t first = RoundDown(code, kVectorBytes);
    const int64_t column = first + kVectorBytes > columns
                               ? code
                               : first + code % 16 / 4 * kLanes + (code - first) / 16 * 4;
    for (int64_t plane = 0; plane < k; ++plane) {
      for (int64_t i = 0; i < 4; ++i)
        row[(code + i) * k + plane] = temporary[plane * columns + column + i];
    }
  }
}

TileSide StageFp8AsF16(const TileSide& side, int64_t count, int64_t dim, float* staged) {
  auto* out = reinterpret_cast<int16_t*>(staged);
  const hn::Half<hn::ScalableTag<int16_t>> half;
  // Adjacent rows are converted as one.
  const int64_t run = side.listed == nullptr && side.stride == dim ? count : 1;
  for (int64_t token = 0; token < count; token += run, out += run * dim) {
    const uint8_t* const bytes = side.Row(token);
    const uintptr_t ahead = side.RowAhead(token);
    int64_t i = 0;
    for (; i + 2 * kCacheLine <= run * dim; i += 2 * kCacheLine) {
      Prefetch(ahead + i, 2 * kCacheLine);
      KVS_UNROLL
      for (int64_t part = 0; part < 2 * kCacheLine; part += 2 * kLanes)
        hn::StoreU(Fp8AsF16(kI16, bytes + i + part), kI16, out + i + part);
    }
    Prefetch(ahead + i, run * dim - i);
    for (; i < run * dim; i += kLanes) hn::StoreU(Fp8AsF16(half, bytes + i), half, out + i);
  }
  return {.rows = reinterpret_cast<const uint8_t*>(staged),
          .stride = dim * 2,
          .encoding = Encoding::kF16};
}

void StageFloatRows(const TileSide& side, int64_t first, int64_t dim, FloatRows out) {
  const Format format{side.encoding};
  const int64_t row_bytes = format.fib() ? side.codec->codec().row_bytes() : format.RowBytes(dim);
  for (int64_t row = 0; row < out.count; ++row) {
    Prefetch(side.RowAhead(first + row), row_bytes);
    if (format.fib()) {
      side.codec->ExpandRow(side.Row(first + row), out.Row(row));
    } else {
      Widen(format.type(), side.Row(first + row), dim, out.Row(row));
    }
    std::fill(out.Row(row) + dim, out.Row(row) + RoundUp(dim, kLanes), 0.0F);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
