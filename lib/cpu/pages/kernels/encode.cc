// FibQuant encoding, one vector to a lane. The order of operations is part of the format
// (codec/encoding.h), so no multiply is fused with an add.
#include <algorithm>
#include <span>

#include "cpu/simd/columns.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// Each search maps one block, [k, lanes] of a unit vector times `gain`, to its nearest codes.

class TrainedSearch {
 public:
  TrainedSearch(const Codec& codec, float gain) : codec_(codec), gain_(gain) {}

  HWY_INLINE Ints operator()(const float* block) const {
    const int k = codec_.format.block_size;
    Floats scaled[kMaxBlockSize];
    for (int j = 0; j < k; ++j) scaled[j] = hn::Mul(LoadFloats(block + j * kLanes), Splat(gain_));
    Floats least = Splat(kInfinity);
    Ints nearest = hn::Zero(kI32);
    const float* word = codec_.codebook.data();
    for (int code = 0; code < codec_.format.codewords; ++code, word += k) {
      Floats distance = hn::Zero(kF32);
      for (int j = 0; j < k; ++j) {
        const Floats difference = hn::Sub(scaled[j], Splat(word[j]));
        distance = hn::Add(distance, hn::Mul(difference, difference));
      }
      nearest = hn::IfThenElse(hn::RebindMask(kI32, hn::Lt(distance, least)), hn::Set(kI32, code),
                               nearest);
      least = hn::Min(least, distance);
    }
    return nearest;
  }

 private:
  const Codec& codec_;
  float gain_;
};

float FixedPointFactor(const Codec& codec, float gain) {
  return gain * static_cast<float>(codec.grid.widening) / codec.level_size;
}

HWY_INLINE Floats ScaleWithin(const float* values, float factor, float reach) {
  return hn::Clamp(hn::Mul(LoadFloats(values), Splat(factor)), Splat(-reach), Splat(reach));
}

class ScalarSearch {
 public:
  ScalarSearch(const Codec& codec, float gain)
      : table_(reinterpret_cast<const int32_t*>(codec.grid.nearest_scalars.data() +
                                                kScalarSearchReach)),
        factor_(FixedPointFactor(codec, gain)) {}

  HWY_INLINE Ints operator()(const float* block) const {
    const Ints value =
        hn::ConvertTo(kI32, hn::Floor(ScaleWithin(block, 2 * factor_, kScalarSearchReach)));
    return hn::And(hn::GatherOffset(kI32, table_, value), hn::Set(kI32, 0xFF));
  }

 private:
  const int32_t* table_;
  float factor_;
};

// Folds the block by the codebook's symmetries, then finds the nearest GridEntry.
template <Encoding kEncoding>
class GridSearch {
 public:
  GridSearch(const Codec& codec, float gain)
      : factor_(FixedPointFactor(codec, gain)), entries_(codec.grid.entries.data()) {}

  HWY_INLINE Ints operator()(const float* block) const {
    Ints x[kShape.block_size];
    Ints code = hn::Zero(kI32);
    for (int j = 0; j < kShape.block_size; ++j) {
      x[j] = RoundToInts(ScaleWithin(block + j * kLanes, factor_, INT16_MAX));
      if constexpr (kShape.signs) {
        code = hn::Or(code, hn::And(hn::BroadcastSignBit(x[j]),
                                    hn::Set(kI32, 1 << (kShape.sign_shift() + j))));
        x[j] = hn::Abs(x[j]);
      }
    }
    if constexpr (kShape.swap) {
      code = hn::Or(code, hn::IfThenElseZero(hn::Gt(x[1], x[0]), hn::Set(kI32, kEntries)));
      const Ints larger = hn::Max(x[0], x[1]);
      x[1] = hn::Min(x[0], x[1]);
      x[0] = larger;
    }
    Words pairs[kPairs];
    for (int64_t p = 0; p < kPairs; ++p) {
      pairs[p] = AsWords(
          hn::Or(hn::And(x[2 * p], hn::Set(kI32, 0xFFFF)), hn::ShiftLeft<16>(x[2 * p + 1])));
    }
    Ints best = hn::Set(kI32, INT32_MIN);
    KVS_UNROLL_BY(8)
    for (int entry = 0; entry < kEntries; ++entry) {
      Ints score = hn::Set(kI32, entries_[entry].offset);
      for (int64_t p = 0; p < kPairs; ++p) {
        score = DotWords(
            score, pairs[p],
            AsWords(hn::Set(kI32, LoadUnaligned<int32_t>(&entries_[entry].levels[2 * p]))));
      }
      best = hn::Max(best, score);
    }
    return hn::Or(code, hn::AndNot(best, hn::Set(kI32, kEntries - 1)));
  }

 private:
  static constexpr GridShape kShape = TraitsOf(kEncoding).grid;
  static constexpr int kEntries = 1 << kShape.table_bits;
  static constexpr int kPairs = kShape.block_size / 2;

  float factor_;
  const GridEntry* entries_;
};

struct Fit {
  Floats dot;     // u.c
  Floats square;  // |c|^2
};

template <class Search>
Fit Quantise(const Codec& codec, float gain, const float* unit, int32_t* codes) {
  const int64_t k = codec.format.block_size;
  const int64_t blocks = codec.blocks();
  const Search search(codec, gain);
  for (int64_t block = 0; block < blocks; ++block) {
    hn::StoreU(search(unit + block * k * kLanes), kI32, codes + block * kLanes);
  }
  Fit fit{hn::Zero(kF32), hn::Zero(kF32)};
  const auto add = [&](Floats value) HWY_ATTR {
    fit.dot = hn::Add(fit.dot, hn::Mul(LoadFloats(unit), value));
    fit.square = hn::Add(fit.square, hn::Mul(value, value));
    unit += kLanes;
  };
  // Gathers are slow, and one can fetch two levels of a grid.
  const auto* level_pairs = reinterpret_cast<const int32_t*>(codec.grid.levels.data());
  const int64_t step = level_pairs != nullptr && k > 1 ? 2 : 1;
  const Ints gathers = hn::Set(kI32, static_cast<int32_t>(k / step));
  for (int64_t block = 0; block < blocks; ++block) {
    const Ints start = hn::Mul(hn::LoadU(kI32, codes + block * kLanes), gathers);
    for (int64_t j = 0; j < k; j += step) {
      if (step == 1) {
        add(hn::GatherIndex(kF32, codec.codebook.data() + j, start));
        continue;
      }
      const Ints pair = hn::GatherIndex(kI32, level_pairs + j / 2, start);
      add(hn::Mul(hn::ConvertTo(kF32, hn::ShiftRight<16>(hn::ShiftLeft<16>(pair))),
                  Splat(codec.level_size)));
      add(hn::Mul(hn::ConvertTo(kF32, hn::ShiftRight<16>(pair)), Splat(codec.level_size)));
    }
  }
  return fit;
}

constexpr bool HasGridEntries(const FormatTraits& format) { return format.grid.block_size > 1; }

Fit Quantise(const Codec& codec, float gain, const float* unit, int32_t* codes) {
  const Format& format = codec.format;
  if (!format.on_grid()) return Quantise<TrainedSearch>(codec, gain, unit, codes);
  if (!HasGridEntries(format)) return Quantise<ScalarSearch>(codec, gain, unit, codes);
  Fit fit{hn::Zero(kF32), hn::Zero(kF32)};
  WithEncoding<HasGridEntries>(format.encoding, [&](auto tag) HWY_ATTR {
    fit = Quantise<GridSearch<tag.value>>(codec, gain, unit, codes);
  });
  return fit;
}

// Scales each vector to length 1 and returns its old length. A power of two is taken out first, so
// that the squares neither overflow nor vanish.
Floats Normalise(float* columns, int64_t dim) {
  float* const end = columns + dim * kLanes;
  Floats largest = hn::Zero(kF32);
  for (float* at = columns; at < end; at += kLanes)
    largest = hn::Max(largest, hn::Abs(LoadFloats(at)));
  const auto live = hn::Ge(largest, Splat(1 / kMaxEncodable));
  const Floats power = hn::IfThenElse(live, hn::And(largest, Splat(kInfinity)), Splat(1));
  const Floats shrink = hn::Div(Splat(1), power);
  Floats square = hn::Zero(kF32);
  for (float* at = columns; at < end; at += kLanes) {
    const Floats value = hn::Mul(LoadFloats(at), shrink);
    square = hn::Add(square, hn::Mul(value, value));
  }
  const Floats length = hn::IfThenElse(live, hn::Sqrt(square), Splat(1));
  const Floats factor = hn::IfThenElseZero(live, hn::Div(shrink, length));
  for (float* at = columns; at < end; at += kLanes)
    StoreFloats(hn::Mul(LoadFloats(at), factor), at);
  return hn::IfThenElseZero(live, hn::Mul(length, power));
}

Floats ScaleOf(ScaleRule rule, Floats length, const Fit& fit) {
  if (rule == ScaleRule::kNorm) return length;
  const Floats scale = rule == ScaleRule::kUnbiased ? hn::Div(length, fit.dot)
                                                    : hn::Mul(length, hn::Div(fit.dot, fit.square));
  return hn::IfThenElseZero(hn::Gt(fit.dot, Splat(kLeastDot)), scale);
}

HWY_INLINE Floats Cosine(const Fit& fit) { return hn::Div(fit.dot, hn::Sqrt(fit.square)); }

// Packs [blocks, lanes] codes in place, and returns them as [words, lanes].
const int32_t* PackCodes(int32_t* codes, int64_t blocks, int bits) {
  int32_t* out = codes;
  Ints word = hn::Zero(kI32);
  int filled = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    const Ints code = hn::LoadU(kI32, codes + block * kLanes);
    word = hn::Or(word, hn::ShiftLeftSame(code, filled));
    filled += bits;
    if (filled < 32) continue;
    hn::StoreU(word, kI32, out);
    out += kLanes;
    filled -= 32;
    word = hn::ShiftRightSame(code, bits - filled);
  }
  if (filled > 0) hn::StoreU(word, kI32, out);
  return codes;
}

}  // namespace

void Encode(const CpuCodec& cpu_codec, EncodeRule rule, FloatRows rows, CodeRows out,
            float* scratch) {
  const Codec& codec = cpu_codec.codec();
  const int64_t size = RoundUp(codec.dim, 4) * kLanes;
  const int64_t row_bytes = codec.row_bytes();
  auto* codes = reinterpret_cast<int32_t*>(scratch + 2 * size);
  int32_t* trial_codes = codes + size;
  for (int64_t first = 0; first < rows.count; first += kLanes) {
    const FloatRows batch = LaneRows(rows, first);
    RowsToColumns(batch, codec.dim, scratch, kLanes);
    const Floats length = Normalise(scratch, codec.dim);
    const float* unit = RotateColumns(codec.rotation, false, scratch, scratch + size);

    Fit fit = Quantise(codec, kGains[0], unit, codes);
    for (const float gain : std::span(kGains).subspan(1, rule.search_gains ? 2 : 0)) {
      const Fit trial = Quantise(codec, gain, unit, trial_codes);
      const auto better = hn::Gt(Cosine(trial), Cosine(fit));
      fit = {hn::IfThenElse(better, trial.dot, fit.dot),
             hn::IfThenElse(better, trial.square, fit.square)};
      for (int64_t at = 0, end = codec.blocks() * kLanes; at < end; at += kLanes) {
        hn::StoreU(hn::IfThenElse(hn::RebindMask(kI32, better), hn::LoadU(kI32, trial_codes + at),
                                  hn::LoadU(kI32, codes + at)),
                   kI32, codes + at);
      }
    }

    HWY_ALIGN float scales[kLanes];
    StoreFloats(ScaleOf(rule.scale, length, fit), scales);
    const int32_t* words = PackCodes(codes, codec.blocks(), codec.format.code_bits());
    for (int64_t lane = 0; lane < batch.count; ++lane) {
      uint8_t* row = out.codes + (first + lane) * out.code_stride;
      const int32_t* word = words + lane;
      int64_t byte = 0;
      for (; byte + 4 <= row_bytes; byte += 4, word += kLanes) std::memcpy(row + byte, word, 4);
      if (byte < row_bytes) std::memcpy(row + byte, word, row_bytes - byte);
      StoreUnaligned(ToBf16(scales[lane]), out.scales + (first + lane) * out.scale_stride);
    }
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
