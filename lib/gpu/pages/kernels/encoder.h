// Encodes a vector in any format to the CPU's bytes. The order of operations is part of the format
// (codec/encoding.h).
#pragma once

#include "codec/grid.h"
#include "gpu/pages/teams.h"
#include "gpu/primitives/codes.h"

namespace kvs::gpu {
namespace encoder {

KVS_DEVICE float LargestMagnitude(const float* values, int count, Team team) {
  float largest = 0;
  for (int i = team.lane; i < count; i += team.size) largest = fmaxf(largest, fabsf(values[i]));
  return TeamReduce(largest, Larger(), team);
}

KVS_DEVICE float PowerAtOrBelow(float magnitude) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) & kF32ExponentBits);
}

KVS_DEVICE float FromTeamLane(float value, int lane, Team team) {
  return Shuffle(value, LaneIndex() - team.lane + lane);
}

KVS_DEVICE float Within(float value, float reach) { return fminf(fmaxf(value, -reach), reach); }

// Scales the vector to length 1 and returns its old length.
KVS_DEVICE float Normalise(float* values, int dim, Team team) {
  const float largest = LargestMagnitude(values, dim, team);
  const bool live = largest >= 1 / kMaxEncodable;
  const float power = live ? PowerAtOrBelow(largest) : 1;
  const float shrink = 1 / power;
  float square = 0;
  for (int i = 0; i < (team.lane == 0 ? dim : 0); ++i) {
    const float value = values[i] * shrink;
    square += value * value;
  }
  const float length = sqrtf(FromTeamLane(square, 0, team));
  const float factor = live ? shrink / length : 0;
  SyncWarp();
  for (int i = team.lane; i < dim; i += team.size) values[i] *= factor;
  return live ? length * power : 0;
}

// A code for each block of `unit` at each of the first `gains` gains.
struct Search {
  KVS_DEVICE int items() const { return gains * blocks; }
  KVS_DEVICE int TrialOf(int item) const { return int{item >= blocks} + int{item >= 2 * blocks}; }

  const CodecView& codec;
  const float* unit;
  uint16_t* codes;  // [gains, blocks]
  int gains;
  int blocks;
  Team team;
};

// A value for each gain, in named fields: an array indexed at run time would spill to memory.
struct ByGain {
  KVS_DEVICE float operator[](int trial) const {
    return trial == 0 ? first : trial == 1 ? second : third;
  }

  float first;
  float second;
  float third;
};

KVS_DEVICE ByGain Gains() {
  constexpr ByGain kAll{kGains[0], kGains[1], kGains[2]};
  return kAll;
}

KVS_DEVICE ByGain FixedPointFactors(const CodecView& codec) {
  const auto widening = static_cast<float>(codec.widening);
  return {Gains().first * widening / codec.level_size, Gains().second * widening / codec.level_size,
          Gains().third * widening / codec.level_size};
}

KVS_DEVICE void SearchTrained(const Search& search) {
  const int k = search.codec.block_size;
  for (int item = search.team.lane; item < search.items(); item += search.team.size) {
    const int trial = search.TrialOf(item);
    const int first = (item - trial * search.blocks) * k;
    const float gain = Gains()[trial];
    const float* word = search.codec.codebook;
    float least = kInfinity;
    int nearest = 0;
    for (int code = 0; code < search.codec.codewords; ++code, word += k) {
      float distance = 0;
      for (int j = 0; j < k; ++j) {
        const float difference = search.unit[first + j] * gain - word[j];
        distance += difference * difference;
      }
      if (distance < least) nearest = code;
      least = fminf(least, distance);
    }
    search.codes[item] = static_cast<uint16_t>(nearest);
  }
}

KVS_DEVICE void SearchScalars(const Search& search) {
  const ByGain factors = FixedPointFactors(search.codec);
  for (int item = search.team.lane; item < search.items(); item += search.team.size) {
    const int trial = search.TrialOf(item);
    const float value = search.unit[item - trial * search.blocks] * (2 * factors[trial]);
    const auto place = static_cast<int>(floorf(Within(value, kScalarSearchReach)));
    search.codes[item] = search.codec.nearest_scalars[place + kScalarSearchReach];
  }
}

// Folds a block by the codebook's symmetries, and returns the bits of its code that undo that.
template <int kBlock>
KVS_DEVICE int Fold(const GridShape& shape, const float* block, float factor, int (&x)[kBlock]) {
  int code = 0;
  KVS_UNROLL
  for (int j = 0; j < kBlock; ++j) {
    const auto value = static_cast<int>(rintf(Within(block[j] * factor, INT16_MAX)));
    const bool flips = shape.signs && value < 0;
    code |= int{flips} << (shape.sign_shift() + j);
    // The cast lets AMD use its faster multiply for short integers.
    x[j] = static_cast<int16_t>(flips ? -value : value);
  }
  if (!shape.swap || x[1] <= x[0]) return code;
  const int larger = x[1];
  x[1] = x[0];
  x[0] = larger;
  return code | 1 << shape.table_bits;
}

template <int kBlock>
KVS_DEVICE void SearchGrid(const Search& search) {
  constexpr int kAtOnce = 4;  // Blocks that share each load of an entry.
  const GridShape shape = search.codec.grid;
  const ByGain factors = FixedPointFactors(search.codec);
  const int entries = 1 << shape.table_bits;
  const int step = search.team.size;
  for (int first = search.team.lane; first < search.items(); first += kAtOnce * step) {
    int x[kAtOnce][kBlock];
    int folds[kAtOnce];
    int best[kAtOnce];
    KVS_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const int item = std::min(first + i * step, search.items() - 1);
      const int trial = search.TrialOf(item);
      const int place = (item - trial * search.blocks) * kBlock;
      folds[i] = Fold(shape, search.unit + place, factors[trial], x[i]);
      best[i] = INT32_MIN;
    }
    for (int number = 0; number < entries; ++number) {
      const GridEntry entry = search.codec.grid_entries[number];
      KVS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        int score = entry.offset;
        KVS_UNROLL
        for (int j = 0; j < kBlock; ++j) score += x[i][j] * entry.levels[j];
        best[i] = std::max(best[i], score);
      }
    }
    KVS_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const int item = first + i * step;
      if (item < search.items()) search.codes[item] = folds[i] | (~best[i] & (entries - 1));
    }
  }
}

// Lane 2 g gives u.c for gain g, and the next lane |c|^2. kBlock is k, or 0 for any.
template <int kBlock>
KVS_DEVICE float SumFit(const Search& search) {
  SyncWarp();
  if (search.team.lane >= 2 * search.gains) return 0;
  const int k = kBlock != 0 ? kBlock : search.codec.block_size;
  const int first = search.team.lane / 2 * search.blocks;
  const bool squares = search.team.lane % 2 != 0;
  float sum = 0;
  for (int block = 0; block < search.blocks; ++block) {
    const int word = search.codes[first + block] * k;
    for (int j = 0; j < k; ++j) {
      const float value = search.codec.codebook[word + j];
      const float unit = search.unit[block * k + j];
      sum += (squares ? value : unit) * value;
    }
  }
  return sum;
}

KVS_DEVICE float SearchAndFit(const Search& search) {
  if (search.codec.grid_entries == nullptr) {
    search.codec.nearest_scalars != nullptr ? SearchScalars(search) : SearchTrained(search);
    return search.codec.block_size == 1 ? SumFit<1>(search) : SumFit<0>(search);
  }
  if (search.codec.block_size == 2) {
    SearchGrid<2>(search);
    return SumFit<2>(search);
  }
  SearchGrid<4>(search);
  return SumFit<4>(search);
}

struct Fit {
  KVS_DEVICE float cosine() const { return dot / sqrtf(square); }
  KVS_DEVICE float ScaleFor(ScaleRule rule, float length) const {
    if (rule == ScaleRule::kNorm) return length;
    if (!(dot > kLeastDot)) return 0;
    return rule == ScaleRule::kUnbiased ? length / dot : length * (dot / square);
  }

  float dot;     // u.c
  float square;  // |c|^2
};

KVS_DEVICE void PackCodes(const CodecView& codec, const uint16_t* codes, StoredRow row, Team team) {
  const int bits = codec.code_bits;
  const int blocks = codec.blocks();
  for (int byte = team.lane; byte < codec.row_bytes; byte += team.size) {
    int block = 8 * byte / bits;
    int filled = block * bits - 8 * byte;
    uint32_t window = 0;  // The byte is its third.
    for (; filled < 8 && block < blocks; ++block, filled += bits)
      window |= uint32_t{codes[block]} << (16 + filled);
    row.codes[int64_t{byte} * row.byte_stride] = static_cast<uint8_t>(window >> 16);
  }
}

KVS_DEVICE void EncodeFib(const CodecView& codec, EncodeRule rule, float* values, float* spare,
                          StoredRow row, Team team) {
  const float length = Normalise(values, codec.dim, team);
  RotateVector(codec, values, spare, team);
  auto* codes = reinterpret_cast<uint16_t*>(spare);
  const Search search{codec,          values, codes, rule.search_gains ? kGainCount : 1,
                      codec.blocks(), team};
  const float sum = SearchAndFit(search);
  Fit fit{};
  int first_code = 0;
  for (int trial = 0; trial < search.gains; ++trial) {
    const Fit tried{FromTeamLane(sum, 2 * trial, team), FromTeamLane(sum, 2 * trial + 1, team)};
    if (trial > 0 && !(tried.cosine() > fit.cosine())) continue;
    fit = tried;
    first_code = trial * search.blocks;
  }
  if (row.codes == nullptr) return;
  PackCodes(codec, codes + first_code, row, team);
  if (team.lane == 0) WriteBits(ToBf16(fit.ScaleFor(rule.scale, length)), row.scales);
}

// Divides each group by its scale, and stores the scales.
KVS_DEVICE void ScaleGroups(const CodecView& codec, float* values, StoredRow row, Team team) {
  const bool fp4 = codec.encoding == Encoding::kFp4;
  const bool whole = codec.encoding == Encoding::kFp8Scaled;
  if (!fp4 && !whole && codec.encoding != Encoding::kFp8Latent) Unreachable();
  const int size = whole ? codec.dim : fp4 ? kFp4Group : kFp8Group;
  const int groups = (fp4 || whole ? codec.dim : codec.dim - kLatentTail) / size;
  for (int group = 0; group < groups; ++group, values += size) {
    const float largest = LargestMagnitude(values, size, team);
    const uint8_t exponent = fp4 ? Fp4Exponent(largest) : Fp8Exponent(largest);
    const float inverse = 1 / FromExponent(exponent);
    for (int i = team.lane; i < size; i += team.size) values[i] *= inverse;
    if (row.codes == nullptr || team.lane != 0) continue;
    whole ? WriteBits(std::bit_cast<uint32_t>(FromExponent(exponent)), row.scales)
          : WriteBits(exponent, row.scales, group);
  }
  if (row.codes == nullptr || whole) return;
  for (int i = groups + team.lane; i < codec.scale_bytes; i += team.size) row.scales[i] = 0;
}

KVS_DEVICE void EncodePacked(const CodecView& codec, float* values, StoredRow row, Team team) {
  ScaleGroups(codec, values, row, team);
  SyncWarp();
  if (row.codes == nullptr) return;
  if (codec.encoding == Encoding::kFp4) {
    for (int i = 2 * team.lane; i < codec.dim; i += 2 * team.size)
      row.codes[i / 2] = ToFp4(values[i]) | ToFp4(values[i + 1]) << 4;
    return;
  }
  const int body = codec.encoding == Encoding::kFp8Latent ? codec.dim - kLatentTail : codec.dim;
  for (int i = team.lane; i < codec.dim; i += team.size) {
    i < body ? WriteBits(ToFp8(values[i]), row.codes, i)
             : WriteBits(ToBf16(values[i]), row.codes + body, i - body);
  }
}

// A page's fp8 row has a scale: the power of two that brings its largest magnitude into [128, 256).
KVS_DEVICE void EncodeFp8(const CodecView& codec, const float* values, StoredRow row, Team team) {
  const float power = PowerAtOrBelow(LargestMagnitude(values, codec.dim, team));
  if (row.codes == nullptr) return;
  const float scale = row.scales != nullptr ? fmaxf(power, 1 / kMaxEncodable) / 128 : 1;
  const float inverse = 1 / scale;
  for (int i = team.lane; i < codec.dim; i += team.size) row.codes[i] = ToFp8(values[i] * inverse);
  if (row.scales != nullptr && team.lane == 0) WriteBits(ToBf16(scale), row.scales);
}

KVS_DEVICE void EncodeFloats(const CodecView& codec, const float* values, StoredRow row,
                             Team team) {
  for (int i = team.lane; i < codec.dim && row.codes != nullptr; i += team.size) {
    uint32_t bits = 0;
    WriteFloat(codec.type(), values[i], reinterpret_cast<uint8_t*>(&bits));
    codec.type() == Type::kF32 ? WriteBits(bits, row.codes, i)
                               : WriteBits(static_cast<uint16_t>(bits), row.codes, i);
  }
}

}  // namespace encoder

// Encodes codec.dim `values` in shared memory, which it overwrites, into `row`, which may have any
// alignment. A team with nothing to store passes StoredRow(). `spare` is EncoderSpareFloats(codec)
// floats. A team has at least kLeastTeam lanes, and the rules of rotation.h apply. Values beyond
// kMaxEncodable give meaningless codes, and no other harm.
KVS_DEVICE void EncodeVector(const CodecView& codec, EncodeRule rule, float* values, float* spare,
                             StoredRow row, Team team = WholeWarp()) {
  SyncWarp();
  if (codec.fib()) {
    encoder::EncodeFib(codec, rule, values, spare, row, team);
  } else if (codec.packed()) {
    encoder::EncodePacked(codec, values, row, team);
  } else if (codec.encoding == Encoding::kFp8) {
    encoder::EncodeFp8(codec, values, row, team);
  } else {
    encoder::EncodeFloats(codec, values, row, team);
  }
  SyncWarp();
}

}  // namespace kvs::gpu
