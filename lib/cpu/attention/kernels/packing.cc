#include "cpu/attention/kernels/packing.h"

#include <array>
#include <bit>

#include "core/random.h"
#include "cpu/attention/kernels/scorer.h"
#include "cpu/attention/kernels/staging.h"
#include "cpu/simd/columns.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr auto kPackingSigns = [] {
  std::array<float, 1024> signs{};
  for (uint64_t i = 0; i < signs.size(); ++i)
    signs[i] = MixBits(kGoldenGamma * (i + 1)) >> 63 != 0 ? -1 : 1;
  return signs;
}();

bool IsInBytes(const CpuCodec* basis) {
  return basis != nullptr && basis->arithmetic() == Arithmetic::kInt8;
}

// Vectors held one to a lane, with zeros from `dim` up to `channels`.
struct Columns {
  Columns(float* first, int64_t size)
      : data(first), dim(size), channels(RoundUp(size, kPackedChannels)) {}

  HWY_INLINE Floats operator[](int64_t i) const { return LoadFloats(data + i * kLanes); }
  HWY_INLINE void Set(int64_t i, Floats value) const { StoreFloats(value, data + i * kLanes); }
  // Those that follow these, `count` vectors on.
  Columns Later(int64_t count) const { return {data + count * OddLines(channels * kLanes), dim}; }
  int64_t span() const { return channels & -channels; }

  void Load(FloatRows rows) const {
    if (rows.count > 0) RowsToColumns(rows, dim, data, kLanes);
    std::fill(data + (rows.count > 0 ? dim : 0) * kLanes, data + channels * kLanes, 0.0F);
  }

  float* data;
  int64_t dim;
  int64_t channels;
};

HWY_INLINE Floats LargestMagnitude(Columns columns) {
  Floats even = Splat(1e-30F);
  Floats odd = even;
  for (int64_t i = 0; i < columns.channels; i += 2) {
    even = hn::Max(even, hn::Abs(columns[i]));
    odd = hn::Max(odd, hn::Abs(columns[i + 1]));
  }
  return hn::Max(even, odd);
}

// Replaces each number by the integer nearest to it times `factor`, and returns their scale. As in
// QuantiseQuery, that cancels the error in the vector's own direction.
HWY_INLINE Floats RoundColumns(Columns columns, Floats factor) {
  Floats squares[2] = {Splat(1e-30F), Splat(1e-30F)};
  Floats overlap[2] = {squares[0], squares[1]};
  for (int64_t i = 0; i < columns.channels; i += 2) {
    KVS_UNROLL
    for (int j = 0; j < 2; ++j) {
      const Floats exact = hn::Mul(columns[i + j], factor);
      const Ints rounded = RoundToInts(exact);
      squares[j] = hn::MulAdd(exact, exact, squares[j]);
      overlap[j] = hn::MulAdd(exact, hn::ConvertTo(kF32, rounded), overlap[j]);
      columns.Set(i + j, AsFloats(rounded));
    }
  }
  // A vector that rounds to zeros needs no scale, and would get a vast one.
  const Floats ratio = hn::Div(hn::Add(squares[0], squares[1]), hn::Add(overlap[0], overlap[1]));
  return hn::Div(hn::IfThenElse(hn::Gt(ratio, Splat(2)), Splat(1), ratio), factor);
}

// The low bytes of four vectors of integers, `stride` floats apart, as one.
HWY_INLINE Bytes JoinLowBytes(const float* first, int64_t stride) {
  Ints joined = hn::Zero(kI32);
  KVS_UNROLL
  for (int part = 3; part >= 0; --part) {
    joined = hn::Or(hn::ShiftLeft<8>(joined),
                    hn::And(AsInts(LoadFloats(first + part * stride)), hn::Set(kI32, 0xFF)));
  }
  return AsBytes(joined);
}

// Loads a side that is not yet in bytes, with a token in each lane, and returns the first vector.
// `scales` gets 1 for a token that is seen and finite. Any other is zeroed, and gets NaN if it is
// seen, or else 0.
Columns LoadTokens(const Tile& tile, const TileSide& side, TokenBits seen, int64_t dim,
                   const ScoreBuffers& buffers, float* scales) {
  const Columns first(buffers.staged, dim);
  std::fill_n(scales, kTileTokens, 1.0F);
  if (side.scaled()) LoadScales(side, false, scales);
  KeepOnly(seen, kInfinity, scales);
  for (int64_t v = 0; v < kTileVectors; ++v) {
    const Columns columns = first.Later(v);
    const FloatRows rows{buffers.temporary, WideStride(dim),
                         static_cast<int>(std::min(kLanes, tile.count - v * kLanes))};
    StageFloatRows(side, v * kLanes, dim, rows);
    columns.Load(rows);
    const Floats scale = LoadFloats(scales + v * kLanes);
    Floats zero = hn::Zero(kF32);  // Or NaN.
    for (int64_t i = 0; i < dim; ++i) {
      const Floats scaled = hn::Mul(columns[i], scale);
      columns.Set(i, scaled);
      zero = hn::Or(zero, hn::Sub(scaled, scaled));
    }
    StoreFloats(hn::Add(zero, Splat(1)), scales + v * kLanes);
    const auto usable = hn::Eq(zero, hn::Zero(kF32));
    if (hn::AllTrue(kF32, usable)) continue;
    for (int64_t i = 0; i < dim; ++i) columns.Set(i, hn::IfThenElseZero(usable, columns[i]));
  }
  KeepOnly(seen, 0, scales);
  return first;
}

// Writes a multiple of four channels.
void AverageTokens(Columns first, const float* scales, float* mean) {
  const auto count = static_cast<float>(std::count(scales, scales + kTileTokens, 1.0F));
  const Floats share = Splat(1 / std::max(count, 1.0F));
  for (int64_t i = 0; i < first.dim; i += 4) {
    Floats sums[4];
    for (Floats& sum : sums) sum = hn::Zero(kF32);
    for (int64_t v = 0; v < kTileVectors; ++v) {
      for (int j = 0; j < 4; ++j) sums[j] = hn::MulAdd(first.Later(v)[i + j], share, sums[j]);
    }
    hn::StoreU(JoinEach<Adding>(sums), kQuad, mean + i);
  }
}

// `mean` and `divisors` may be null. No result exceeds the largest input, so none overflows.
void RotateTokens(Columns first, const float* mean, const float* divisors, float* temporary) {
  float* factors = temporary;
  float* centres = temporary + first.channels;
  const float shrink = 1 / static_cast<float>(first.span());
  for (int64_t i = 0; i < first.dim; ++i) {
    factors[i] = kPackingSigns[i] * shrink / TimesDivisor(1, divisors, i);
    centres[i] = mean != nullptr ? mean[i] * factors[i] : 0;
  }
  for (int64_t v = 0; v < kTileVectors; ++v) {
    const Columns columns = first.Later(v);
    for (int64_t i = 0; i < columns.dim; ++i)
      columns.Set(i, hn::MulSub(columns[i], Splat(factors[i]), Splat(centres[i])));
    Hadamard(columns.data, columns.channels, columns.span());
  }
}

void RoundTokens(Columns first, float* scales) {
  for (int64_t v = 0; v < kTileVectors; ++v, scales += kLanes) {
    const Columns columns = first.Later(v);
    const Floats factor = hn::Div(Splat(kLargestPackedByte), LargestMagnitude(columns));
    StoreFloats(hn::Mul(LoadFloats(scales), RoundColumns(columns, factor)), scales);
  }
}

void LoadLevelScales(const TileSide& side, TokenBits seen, float* scales) {
  LoadScales(side, false, scales);
  for (int64_t at = 0; at < kTileTokens; at += kLanes)
    StoreFloats(hn::Mul(LoadFloats(scales + at), Splat(side.codec->staged_size)), scales + at);
  KeepOnly(seen, 0, scales);
}

void PackKeys(const Tile& tile, TokenBits seen, const AttendBuffers& buffers, const float* divisors,
              const PackedTile& packed) {
  const int64_t dim = buffers.queries.dim;
  std::fill_n(packed.mean, dim, 0.0F);
  if (IsInBytes(BasisOf(tile.keys))) {
    ScoreBuffers into_tile = buffers.scoring;
    into_tile.staged = packed.keys;
    StageCodedKeys(tile.keys, into_tile);
    LoadLevelScales(tile.keys, seen, packed.key_scales);
  } else {
    const Columns first =
        LoadTokens(tile, tile.keys, seen, dim, buffers.scoring, packed.key_scales);
    if (!tile.keys.rotated()) {
      AverageTokens(first, packed.key_scales, packed.mean);
      RotateTokens(first, packed.mean, divisors, buffers.scoring.temporary);
    }
    RoundTokens(first, packed.key_scales);
    for (int64_t v = 0; v < kTileVectors; ++v) {
      for (int64_t step = 0; step < first.channels / 4; ++step) {
        const Bytes four = JoinLowBytes(first.Later(v).data + 4 * step * kLanes, kLanes);
        StoreFloats(AsFloats(hn::Add(four, hn::Set(kU8, kKeyByteBias))),
                    packed.keys + step * ScoreBuffers::kStride + v * kLanes);
      }
    }
  }
  if (tile.means.empty()) return;
  float* page_mean = buffers.scoring.temporary;
  Widen(tile.mean_type, tile.means[0].mean, dim, page_mean);
  for (int64_t i = 0; i < dim; ++i) packed.mean[i] += page_mean[i];
}

void PackValues(const Tile& tile, TokenBits seen, const AttendBuffers& buffers,
                const PackedTile& packed) {
  constexpr int64_t kSteps = kTileTokens / 4;
  const int64_t stride = PackedTile::ValueStride(buffers.value_dim);
  if (IsInBytes(BasisOf(tile.values))) {
    StageCodedValues(tile.values, {0, CodedValueColumns(*tile.values.codec)}, packed.values,
                     stride);
    return LoadLevelScales(tile.values, seen, packed.value_scales);
  }
  const Columns first =
      LoadTokens(tile, tile.values, seen, buffers.value_dim, buffers.scoring, packed.value_scales);
  if (!tile.values.rotated()) RotateTokens(first, nullptr, nullptr, buffers.scoring.temporary);
  RoundTokens(first, packed.value_scales);
  const int64_t to_next_byte = first.Later(kSteps / kLanes).data - first.data;
  const FloatRows steps{buffers.scoring.temporary, kSteps, kLanes};  // [columns, steps]
  for (int64_t column = 0; column < first.channels; column += kLanes) {
    for (int64_t i = 0; i < kLanes; ++i) {
      for (int64_t v = 0; v < kSteps / kLanes; ++v) {
        const float* tokens = first.Later(v).data + (column + i) * kLanes;
        StoreFloats(AsFloats(JoinLowBytes(tokens, to_next_byte)), steps.Row(i) + v * kLanes);
      }
    }
    RowsToColumns(steps, kSteps, packed.values + column, stride);
  }
}

// Fills the row after the last step with kWeightBias times each column's sum.
HWY_INLINE void SumValueColumns(float* values, int64_t columns, int64_t stride) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    float* at = values + column;
    Ints sum = hn::Zero(kI32);
    for (int step = 0; step < kTileTokens / 4; ++step, at += stride)
      sum = DotBytes(sum, hn::Set(kU8, 1), AsBytes(LoadFloats(at)));
    StoreFloats(AsFloats(hn::Mul(sum, hn::Set(kI32, kWeightBias))), at);
  }
}

// The channel whose byte comes first in a step, as staging.h orders them. The other three follow
// `planes` channels apart.
int64_t FirstChannel(int64_t step, int64_t planes) {
  return step / planes * 4 * planes + step % planes;
}

// The largest sum of a query's magnitudes that meet in one word.
HWY_INLINE Floats LargestRunSum(Columns query, int64_t planes, int64_t run_steps) {
  Floats largest = Splat(1e-30F);
  for (int64_t run = 0; run < query.channels / 4; run += run_steps) {
    for (int64_t word = 0; word < 2; ++word) {
      Floats sum = hn::Zero(kF32);
      for (int64_t step = run; step < run + run_steps; ++step) {
        const int64_t i = FirstChannel(step, planes) + 2 * word * planes;
        sum = hn::Add(sum, hn::Add(hn::Abs(query[i]), hn::Abs(query[i + planes])));
      }
      largest = hn::Max(largest, sum);
    }
  }
  return largest;
}

// Rounds one vector of rotated queries, and returns their gains.
HWY_INLINE Floats RoundQueries(Columns query, const CpuCodec* basis, int32_t* coded,
                               int32_t* starts) {
  const int64_t planes = IsInBytes(basis) ? KeyPlanes(*basis) : 1;
  const int64_t steps = query.channels / 4;
  const int64_t run_steps = KVS_HAS_BYTE_DOT ? steps : KeyRunSteps(basis);
  Floats factor = hn::Div(Splat(127), LargestMagnitude(query));
  if constexpr (!KVS_HAS_BYTE_DOT) {
    factor = hn::Min(factor, hn::Div(Splat(static_cast<float>(kRunBudget - run_steps)),
                                     LargestRunSum(query, planes, run_steps)));
  }
  const Floats gains = RoundColumns(query, factor);
  const Bytes bias = hn::Set(kU8, kKeyByteBias);
  for (int64_t run = 0; run < steps; run += run_steps, starts += kGroupRows) {
    Ints sum = hn::Zero(kI32);
    for (int64_t step = run; step < run + run_steps; ++step, coded += kGroupRows) {
      const Bytes four =
          JoinLowBytes(query.data + FirstChannel(step, planes) * kLanes, planes * kLanes);
      hn::Store(AsInts(four), kI32, coded);
      sum = KVS_HAS_BYTE_DOT ? DotBytes(sum, bias, four)
                             : AsInts(hn::Add(AsWords(sum), DotBytePairs(bias, four)));
    }
    hn::Store(KVS_HAS_BYTE_DOT ? hn::Neg(sum) : AsInts(hn::Neg(AsWords(sum))), kI32, starts);
  }
  return gains;
}

}  // namespace

int64_t PackedColumns(const CpuCodec* basis, int64_t value_dim) {
  return IsInBytes(basis) ? CodedValueColumns(*basis) : RoundUp(value_dim, kPackedChannels);
}

void PackTile(const Tile& tile, TokenBits seen, const AttendBuffers& buffers, const float* divisors,
              const PackedTile& packed) {
  PackKeys(tile, seen, buffers, divisors, packed);
  PackValues(tile, seen, buffers, packed);
  if constexpr (kWeightBias != 0) {
    SumValueColumns(packed.values, PackedColumns(BasisOf(tile.values), buffers.value_dim),
                    PackedTile::ValueStride(buffers.value_dim));
  }
}

void PackQueries(const CpuCodec* basis, const AttendBuffers& buffers,
                 const PrefillBuffers& prefill) {
  const QuerySet& queries = buffers.queries;
  const int64_t dim = queries.dim;
  const int64_t channels = prefill.key_channels;
  const float* divisors = basis != nullptr ? queries.divisors[0] : prefill.divisors;
  for (int64_t first = 0; first < RoundUp(queries.rows, kGroupRows); first += kLanes) {
    const FloatRows rows{buffers.scoring.temporary, queries.stride,
                         static_cast<int>(std::clamp<int64_t>(queries.rows - first, 0, kLanes))};
    for (int64_t row = 0; row < rows.count; ++row)
      std::copy_n(queries.plain + (first + row) * queries.stride, rows.stride, rows.Row(row));
    const Columns plain(prefill.queries + first * channels, dim);
    plain.Load(rows);

    Columns rotated(buffers.scoring.temporary, dim);
    for (int64_t i = 0; i < dim; ++i) {
      const float sign = basis != nullptr ? 1 : kPackingSigns[i];
      rotated.Set(i, hn::Mul(plain[i], Splat(TimesDivisor(sign, divisors, i))));
    }
    if (basis != nullptr) {
      rotated.data =
          RotateColumns(basis->codec().rotation, false, rotated.data, rotated.Later(1).data);
    }
    for (int64_t i = dim; i < channels; ++i) rotated.Set(i, hn::Zero(kF32));
    if (basis == nullptr) Hadamard(rotated.data, channels, rotated.span());

    const int64_t group = RoundDown(first, kGroupRows);
    StoreFloats(RoundQueries(rotated, basis, prefill.coded + group * channels / 4 + first - group,
                             prefill.starts + group * channels / 16 + first - group),
                prefill.gains + first);
  }
}

void UnpackOutput(const CpuCodec* basis, int64_t value_dim, float* columns, FloatRows rows,
                  float* temporary) {
  if (basis == nullptr) {
    const Columns sums(columns, value_dim);
    Hadamard(columns, sums.channels, sums.span());
    for (int64_t i = 0; i < value_dim; ++i) sums.Set(i, hn::Mul(sums[i], Splat(kPackingSigns[i])));
  }
  for (int64_t i = 0; i < PackedColumns(basis, value_dim); i += kLanes)
    RowsToColumns({columns + i * kLanes, kLanes, kLanes}, kLanes, rows.data + i, rows.stride);
  if (basis == nullptr) return;
  for (int64_t row = 0; IsInBytes(basis) && row < rows.count; ++row)
    OrderValueColumns(*basis, rows.Row(row), temporary);
  Rotate(basis->codec().rotation, true, rows, temporary);
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
