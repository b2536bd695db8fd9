#include "cpu/simd/staging.h"

#include <algorithm>
#include <utility>

#include "cpu/simd/convert.h"
#include "cpu/simd/row_addresses.h"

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

  const Spreader<kShape.code_bits()> spread;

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

// Prefetches the same side of a tile to come, as fast as this one is read.
class CodePrefetcher {
 public:
  explicit CodePrefetcher(const TileSide& side)
      : queue_(side.queue), next_(side.Ahead(side.rows)) {}

  HWY_INLINE void Step(int64_t bytes) {
    if (queue_ != nullptr) return queue_->Step();
    Prefetch(next_, bytes);
    next_ += bytes;
  }

 private:
  PrefetchQueue* queue_;
  uintptr_t next_;
};

// Keys are unpacked a vector of tokens and a batch of steps at a time.
constexpr int KeyBatchSteps(Encoding encoding) { return encoding == Encoding::kFib5 ? 4 : 8; }

// Calls take(steps) for each batch of the kLanes tokens whose addresses are `rows`.
template <Encoding kEncoding, class Take>
HWY_INLINE void UnpackKeys(const Decoder<kEncoding>& decode, const uintptr_t* rows,
                           int64_t row_bytes, CodePrefetcher& prefetcher, const Take& take) {
  using Decode = Decoder<kEncoding>;
  constexpr int64_t kChunkBytes = int64_t{2} * Decode::kShape.code_bits();  // 16 codes.
  constexpr int kBatchQuads = KeyBatchSteps(kEncoding) / Decode::kPlanes;
  for (int64_t chunk = 0; chunk < row_bytes; chunk += kChunkBytes) {
    prefetcher.Step(kLanes * kChunkBytes);
    Bytes codes[4];
    for (int j = 0; j < 4; ++j)
      codes[j] = decode.spread(LoadBlocks([&](int b) { return RowAt(rows[4 * b + j] + chunk); }));
    TransposeBlocks(codes);
    KVS_UNROLL
    for (int first = 0; first < 4; first += kBatchQuads) {
      Bytes steps[KeyBatchSteps(kEncoding)];
      KVS_UNROLL
      for (int quad = 0; quad < kBatchQuads; ++quad) {
        Bytes planes[Decode::kPlanes];
        decode(codes[first + quad], planes);
        for (int p = 0; p < Decode::kPlanes; ++p) {
          steps[quad * Decode::kPlanes + p] =
              Decode::kWords ? planes[p] : hn::Add(planes[p], hn::Set(kU8, kKeyByteBias));
        }
      }
      take(steps);
    }
  }
}

struct KeyStager {
  const TileSide& keys;
  float* staged;

  template <Encoding kEncoding>
  void Run() const {
    constexpr int kBatch = KeyBatchSteps(kEncoding);
    const Decoder<kEncoding> decode(*keys.codec);
    CodePrefetcher prefetcher(keys);
    uintptr_t rows[kTileTokens];
    ListRows(keys, kTileTokens, rows);
    for (int64_t token = 0; token < kTileTokens; token += kLanes) {
      float* out = staged + token;
      UnpackKeys(decode, rows + token, keys.stride, prefetcher, [&](const Bytes* steps) HWY_ATTR {
        KVS_UNROLL
        for (int s = 0; s < kBatch; ++s, out += ScoreBuffers::kStride)
          StoreFloats(AsFloats(steps[s]), out);
      });
    }
  }
};

// A batch stays in registers while each row passes over it.
struct KeyMultiplier {
  const TileSide& keys;
  const float* spread;
  int64_t query_rows;
  int32_t* sums;

  template <Encoding kEncoding>
  void Run() const {
    using Decode = Decoder<kEncoding>;
    constexpr int kBatch = KeyBatchSteps(kEncoding);
    constexpr int kSteps = Decode::kWords ? 1 : kKeyByteSteps;
    const Decode decode(*keys.codec);
    CodePrefetcher prefetcher(keys);
    uintptr_t rows[kTileTokens];
    ListRows(keys, kTileTokens, rows);
    int32_t* const first_row = sums;
    const int32_t* const end = sums + query_rows * kTileTokens;
    for (int64_t token = 0; token < kTileTokens; token += kLanes) {
      const float* query = spread;
      for (int64_t next = 0; next < kLanes; ++next)
        PrefetchNear(rows[(token + kLanes) % kTileTokens + next]);
      UnpackKeys(decode, rows + token, keys.stride, prefetcher, [&](const Bytes* steps) HWY_ATTR {
        int32_t* row = first_row + token;
        do {
          Ints sum = hn::Load(kI32, row);
          KVS_UNROLL
          for (int s = 0; s < kBatch; s += kSteps) {
            Bytes elements[kSteps];
            for (Bytes& element : elements)
              element = AsBytes(hn::Load(kF32, std::exchange(query, query + kLanes)));
            sum = Decode::kWords ? DotWords(sum, AsWords(steps[s]), AsWords(elements[0]))
                                 : DotByteSteps<kSteps>(sum, steps + s, elements);
          }
          hn::Store(sum, kI32, row);
        } while ((row += kTileTokens) < end);
      });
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
  return spread(LoadBlocks([packed](int64_t b) { return packed + b * 2 * kBits; }));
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
    uintptr_t rows[kTileTokens];
    ListRows(values, kTileTokens, rows);
    const int64_t out_stride = stride;
    float* out = staged;
    CodePrefetcher prefetcher(values);
    const int64_t columns = PlaneColumns(values.codec->codec());
    const int64_t plane_step = Decode::kWords ? kQuads * stride : columns;
    // Only the last, partial vector is kept in order, so that it fills no more columns than it
    // must.
    const auto deal = DealOverBlocks();

    for (int64_t quad = 0; quad < kQuads; ++quad, out += out_stride) {
      for (int64_t j = 0; j < 4; ++j) PrefetchNear(rows[(quad + 2) % kQuads + j * kQuads]);
      int64_t byte = 0;
      for (int64_t column = 0; column < columns; column += kVectorBytes, byte += kPackedBytes) {
        prefetcher.Step(4 * kPackedBytes);
        Bytes codes[4];
        for (int j = 0; j < 4; ++j)
          codes[j] = LoadCodes(decode.spread, RowAt(rows[quad + j * kQuads] + byte));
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

void SpreadQueries(const CpuCodec& codec, const QuerySet& queries, float* spread) {
  const int64_t batch = KeyBatchSteps(codec.encoding());
  const int64_t steps = KeySteps(codec);
  for (int64_t first = 0; first < RoundUp(steps, int64_t{4} * KeyPlanes(codec)); first += batch) {
    for (int64_t row = 0; row < queries.rows; ++row) {
      const float* coded = queries.coded + row * queries.coded_stride;
      for (int64_t step = first; step < first + batch; ++step, spread += kLanes) {
        StoreFloats(
            AsFloats(hn::Set(kI32, step < steps ? LoadUnaligned<int32_t>(coded + step) : 0)),
            spread);
      }
    }
  }
}

void MultiplyCodedKeys(const TileSide& keys, const QuerySet& queries, const float* spread,
                       float* products) {
  auto* sums = reinterpret_cast<int32_t*>(products);
  std::fill_n(sums, queries.rows * kTileTokens, 0);
  Dispatch(keys.encoding, KeyMultiplier{keys, spread, queries.rows, sums});
  for (int64_t row = 0; row < queries.rows; ++row) {
    const Floats gain = Splat(queries.gains[row]);
    const Floats offset = Splat(queries.offsets[row]);
    KVS_UNROLL
    for (int64_t v = 0; v < kTileTokens / kLanes; ++v, sums += kLanes, products += kLanes)
      StoreFloats(hn::MulAdd(gain, hn::ConvertTo(kF32, hn::Load(kI32, sums)), offset), products);
  }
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
