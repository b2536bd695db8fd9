#include "cpu/deepseek/kernels/entry_staging.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/simd/convert.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int kLargestDoubledFp4 = 12;
constexpr int kMostFp4Shift = 2;
static_assert(kLargestDoubledFp4 << kMostFp4Shift == kLargestFp4Byte);

HWY_INLINE float PowerOfTwo(int exponent) {
  return std::bit_cast<float>(static_cast<uint32_t>(exponent + 127) << 23);
}

// Loads a row's even and odd channels apart. That is cheapest for bf16, so every type follows it.
template <Type kType>
HWY_INLINE void LoadChannelPairs(const uint8_t* row, int64_t first, Floats& even, Floats& odd) {
  if constexpr (kType == Type::kBf16) {
    const Ints pairs = AsInts(hn::LoadU(kU8, row + 2 * first));
    even = AsFloats(hn::ShiftLeft<16>(pairs));
    odd = AsFloats(hn::AndNot(hn::Set(kI32, 0xFFFF), pairs));
  } else {
    const Floats low = LoadAs<kType>(kF32, row + first * SizeOf(kType));
    const Floats high = LoadAs<kType>(kF32, row + (first + kLanes) * SizeOf(kType));
    even = hn::ConcatEven(kF32, high, low);
    odd = hn::ConcatOdd(kF32, high, low);
  }
}

template <Type kType>
HWY_INLINE Floats SquaresOfRow(const uint8_t* row, int64_t dim) {
  Floats sums[2] = {hn::Zero(kF32), hn::Zero(kF32)};
  for (int64_t i = 0; i < dim; i += 2 * kLanes) {
    Floats values[2];
    if constexpr (kType == Type::kBf16) {
      LoadChannelPairs<kType>(row, i, values[0], values[1]);
    } else {
      for (int half = 0; half < 2; ++half)
        values[half] = LoadAs<kType>(kF32, row + (i + half * kLanes) * SizeOf(kType));
    }
    for (int half = 0; half < 2; ++half)
      sums[half] = hn::MulAdd(values[half], values[half], sums[half]);
  }
  return hn::Add(sums[0], sums[1]);
}

// UnitOfRow where the sum of squares overflows or underflows. A zero or NaN row gives 0 or NaN.
HWY_NOINLINE float UnitOfExtremeRow(Type type, const uint8_t* row, int64_t dim) {
  double squares = 0;
  for (int64_t i = 0; i < dim; ++i) {
    const double value = LoadFloat(type, row + i * SizeOf(type));
    squares += value * value;
  }
  if (!std::isfinite(squares)) return std::numeric_limits<float>::quiet_NaN();
  return squares == 0 ? 0 : PowerOfTwo(std::max((std::ilogb(squares) >> 1) - 14, -126));
}

// The scale of the row's int16 form: the value that 1 stands for.
HWY_INLINE float UnitOfRow(float squares, Type type, const uint8_t* row, int64_t dim) {
  if (HWY_UNLIKELY(!(squares > 0x1p-100F && squares < kInfinity)))
    return UnitOfExtremeRow(type, row, dim);
  return PowerOfTwo(((static_cast<int>(std::bit_cast<uint32_t>(squares) >> 23) - 127) >> 1) - 14);
}

// The inverse of a power of two. A row whose unit is 0 or NaN gets words that do not matter.
HWY_INLINE Floats InverseOfUnit(float unit) {
  return AsFloats(hn::Sub(hn::Set(kI32, 254 << 23), AsInts(Splat(unit))));
}

// Returns the unit, or NaN if over 3/8 of the `dim` channels keep fewer than 8 bits. Of a Gaussian
// vector's, at most a fifth do.
template <Type kType>
HWY_INLINE float RowToWords(const uint8_t* row, int64_t dim, int64_t padded_dim, float unit,
                            float* words) {
  const Floats scale = InverseOfUnit(unit);
  Words minus_fine = hn::Zero(kI16);
  for (int64_t i = 0; i < padded_dim; i += 2 * kLanes, words += kLanes) {
    Floats even;
    Floats odd;
    LoadChannelPairs<kType>(row, i, even, odd);
    const Words rounded = hn::ReorderDemote2To(kI16, RoundToInts(hn::Mul(even, scale)),
                                               RoundToInts(hn::Mul(odd, scale)));
    StoreFloats(AsFloats(rounded), words);
    minus_fine =
        hn::Add(minus_fine, hn::VecFromMask(kI16, hn::Gt(hn::Abs(rounded), hn::Set(kI16, 127))));
  }
  const int64_t fine = -hn::GetLane(hn::SumOfLanes(kI32, AddWordPairs(hn::Zero(kI32), minus_fine)));
  return 8 * fine >= 5 * dim || unit == 0 ? unit : std::numeric_limits<float>::quiet_NaN();
}

// Rows are taken four at a time, so that one sum across lanes serves them all.
template <Type kType>
void RowsToWords(std::span<const EntryRef> rows, int64_t unpadded_dim, WordRows words) {
  const int64_t dim = words.dim;
  float* units = words.units;
  const int64_t count = std::ssize(rows);
  for (int64_t first = 0; first < count; first += 4) {
    Floats sums[4];
    KVS_UNROLL
    for (int64_t i = 0; i < 4; ++i)
      sums[i] = SquaresOfRow<kType>(rows[std::min(first + i, count - 1)].codes, dim);
    hn::StoreU(JoinEach<Adding>(sums), kQuad, units + first);
  }
  for (int64_t i = 0; i < count; ++i) {
    const float unit = UnitOfRow(units[i], kType, rows[i].codes, dim);
    units[i] =
        RowToWords<kType>(rows[i].codes, unpadded_dim, dim, unit, words.data + i * words.stride);
  }
}

// For each shift, the biased byte of each FP4 code.
using Fp4Tables = std::array<std::array<uint8_t, 16>, kMostFp4Shift + 1>;
constexpr Fp4Tables MakeFp4Tables() {
  Fp4Tables tables{};
  for (int shift = 0; shift <= kMostFp4Shift; ++shift) {
    for (int code = 0; code < 16; ++code)
      tables[shift][code] =
          static_cast<uint8_t>(kFp4Doubled[code] * (1 << shift) + kLargestFp4Byte);
  }
  return tables;
}
alignas(64) constexpr Fp4Tables kFp4Tables = MakeFp4Tables();

// As many groups as fill `D`, each with its own table.
template <class D>
HWY_INLINE void Fp4GroupsToBytes(D d, hn::Vec<D> tables, const uint8_t* codes, uint8_t* even,
                                 uint8_t* odd) {
  const auto pairs = hn::LoadU(d, codes);
  hn::StoreU(hn::TableLookupBytes(tables, hn::And(pairs, hn::Set(d, 0xF))), d, even);
  hn::StoreU(hn::TableLookupBytes(tables, hn::ShiftRight<4>(pairs)), d, odd);
}

// kGroups is 0 if it is known only at run time. Returns the largest shift.
template <int kGroups>
unsigned Fp4ToBytes(std::span<const EntryRef> entries, int64_t dim, uint8_t* bytes, float* units) {
  const int64_t groups = kGroups != 0 ? kGroups : dim / kFp4Group;
  unsigned largest = 0;
  for (const EntryRef entry : entries) {
    unsigned least = entry.scales[0];
    unsigned most = least;
    for (int64_t group = 1; group < groups; ++group) {
      least = std::min<unsigned>(least, entry.scales[group]);
      most = std::max<unsigned>(most, entry.scales[group]);
    }
    largest = std::max(largest, most - least);
    *units++ = least == 0xFF ? std::numeric_limits<float>::quiet_NaN()
                             : FromExponent(static_cast<uint8_t>(least)) / 2;
    if (HWY_UNLIKELY(largest > kMostFp4Shift)) return kMostFp4Shift + 1;
    for (int64_t group = 0; group < groups; group += kGroups != 0 ? kBlocks : 1) {
      const auto table = [&](int64_t block) {
        return kFp4Tables[entry.scales[group + block] - least].data();
      };
      const uint8_t* codes = entry.codes + 16 * group;
      uint8_t* even = bytes + 16 * group;
      if constexpr (kGroups != 0) {
        Fp4GroupsToBytes(kU8, LoadBlocks(table), codes, even, even + 16 * groups);
      } else {
        const hn::Full128<uint8_t> block;
        Fp4GroupsToBytes(block, hn::Load(block, table(0)), codes, even, even + 16 * groups);
      }
    }
    bytes += groups * kFp4Group;
  }
  return largest;
}

void PlaceHead(const float* row, int64_t steps, int64_t head, const HeadPanels& panels) {
  float* lane = panels.elements + head / kLanes * steps * kLanes + head % kLanes;
  for (int64_t step = 0; step < steps; ++step)
    std::memcpy(lane + step * kLanes, row + step, sizeof(float));
}

// A head gets an int8 form if its words are small multiples of one power of two, as in FP4.
void CodeHeadAsBytes(const float* values, int64_t dim, float unit, float weight, int64_t head,
                     IndexerQuery& query, const IndexerBuffers& buffers) {
  auto* levels = reinterpret_cast<int32_t*>(buffers.floats);
  for (int64_t i = 0; i < dim; i += kLanes)
    hn::StoreU(RoundToInts(hn::Mul(LoadFloats(values + i), InverseOfUnit(unit))), kI32, levels + i);
  int32_t bits = 1 << 14;
  int32_t largest = 0;
  for (const int32_t level : std::span(levels, dim)) {
    bits |= level;
    largest = std::max(largest, std::abs(level));
  }
  const int shift = std::countr_zero(static_cast<uint32_t>(bits));
  if (largest >> shift > 127) {
    query.largest_byte = 0;
    return;
  }
  // Channels 8j to 8j + 3 fall in the lower word of their lanes, and the next four in the upper.
  auto* bytes = reinterpret_cast<int8_t*>(buffers.bytes);
  int32_t sums[2] = {};
  int32_t sizes[2] = {1, 1};
  for (int64_t i = 0; i < dim; ++i) {
    const int32_t level = levels[i] >> shift;
    bytes[i / 2 + i % 2 * (dim / 2)] = static_cast<int8_t>(level);
    sums[i / 4 % 2] -= level * kLargestFp4Byte;
    sizes[i / 4 % 2] += std::abs(level);
  }
  PlaceHead(buffers.bytes, dim / 4, head, query.bytes);
  query.bytes.gains[head] = weight * (unit * static_cast<float>(1 << shift));
  if constexpr (KVS_HAS_BYTE_DOT) {
    query.bytes.starts[head] = sums[0] + sums[1];
  } else {
    // Words may wrap on the way, so long as the finished sums fit.
    query.bytes.starts[head] = static_cast<int32_t>((static_cast<uint32_t>(sums[0]) & 0xFFFF) |
                                                    static_cast<uint32_t>(sums[1]) << 16);
    query.largest_byte = std::min(query.largest_byte, 32767 / std::max(sizes[0], sizes[1]));
  }
}

}  // namespace

void StageEntryFloats(const IndexerShape& shape, std::span<const EntryRef> entries,
                      const IndexerBuffers& buffers, float* units) {
  float* row = buffers.floats;
  for (const EntryRef entry : entries) {
    ExpandEntry(shape.codec, entry, row);
    std::fill(row + shape.codec.codec().dim, row + shape.padded_dim, 0.0F);
    row += buffers.stride;
    *units++ = 1;
  }
}

void StageEntryWords(const CpuCodec& codec, std::span<const EntryRef> entries, FloatRows temporary,
                     WordRows words) {
  const int64_t dim = codec.codec().dim;
  // Few rows at a time stay in the first-level cache between their two readings.
  const bool direct = dim == words.dim && codec.encoding() == Encoding::kBf16;
  const size_t at_once = direct ? 16 : 4;
  while (!entries.empty()) {
    const std::span some = entries.first(std::min(at_once, entries.size()));
    if (direct) {
      RowsToWords<Type::kBf16>(some, dim, words);
    } else {
      EntryRef rows[4];
      for (int64_t i = 0; i < std::ssize(some); ++i) {
        ExpandEntry(codec, some[i], temporary.Row(i));
        std::fill(temporary.Row(i) + dim, temporary.Row(i) + words.dim, 0.0F);
        rows[i].codes = reinterpret_cast<const uint8_t*>(temporary.Row(i));
      }
      RowsToWords<Type::kF32>({rows, some.size()}, dim, words);
    }
    entries = entries.subspan(some.size());
    words.data += std::ssize(some) * words.stride;
    words.units += some.size();
  }
}

float PlaceHeadAsWords(const float* values, int64_t dim, int64_t padded_dim, int64_t head,
                       const HeadPanels& panels, float* temporary) {
  const auto* row = reinterpret_cast<const uint8_t*>(values);
  const float squares = SumOf(SquaresOfRow<Type::kF32>(row, padded_dim));
  const float unit = RowToWords<Type::kF32>(
      row, dim, padded_dim, UnitOfRow(squares, Type::kF32, row, padded_dim), temporary);
  PlaceHead(temporary, padded_dim / 2, head, panels);
  return unit;
}

int StageEntryBytes(const IndexerShape& shape, std::span<const EntryRef> entries,
                    const IndexerBuffers& buffers, float* units) {
  const int64_t dim = shape.padded_dim;
  auto* bytes = reinterpret_cast<uint8_t*>(buffers.bytes);
  const unsigned shift = dim == int64_t{4} * kFp4Group ? Fp4ToBytes<4>(entries, dim, bytes, units)
                                                       : Fp4ToBytes<0>(entries, dim, bytes, units);
  return kLargestDoubledFp4 << shift;
}

void CodeHead(const IndexerShape& shape, const float* values, float weight, int64_t head,
              IndexerQuery& query, const IndexerBuffers& buffers) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  const int64_t dim = shape.padded_dim;
  if (shape.floats) {
    query.wide.gains[head] = weight;
    return PlaceHead(values, dim, head, query.wide);
  }
  const float unit =
      PlaceHeadAsWords(values, shape.codec.codec().dim, dim, head, query.wide, buffers.words);
  query.wide.gains[head] = weight * unit;
  if (std::isnan(unit)) query.largest_byte = 0;
  if (query.largest_byte > 0) CodeHeadAsBytes(values, dim, unit, weight, head, query, buffers);
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
