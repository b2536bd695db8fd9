// Pieces of eight channels. Loading is apart from converting, so that many loads can be in flight.
#pragma once

#include <cstddef>
#include <type_traits>

#include "gpu/deepseek/kernels/entry_lookup.h"
#include "gpu/primitives/matrix_parts.h"

namespace kvs::gpu {

inline constexpr int kPieceChannels = 8;

// With the widest loads that `alignment`, which is at least 4, allows.
template <int kWords>
KVS_DEVICE void ReadAlignedWords(const uint8_t* from, int alignment, uint32_t* words) {
  const auto read = [&](auto unit) {
    constexpr int kUnitWords = sizeof(unit) / 4;
    KVS_UNROLL
    for (int first = 0; first + kUnitWords <= kWords; first += kUnitWords) {
      unit = Read<decltype(unit)>(from + sizeof(uint32_t) * first);
      KVS_UNROLL
      for (int i = 0; i < kUnitWords; ++i) words[first + i] = unit.at[i];
    }
  };
  if (kWords % 4 == 0 && alignment >= 16) return read(Words<4>());
  if (kWords % 2 == 0 && alignment >= 8) return read(Words<2>());
  read(Words<1>());
}

// Of f32, f16 or bf16.
struct FloatPiece {
  KVS_DEVICE void Load(Type type, const uint8_t* vector, int channel, int alignment) {
    if (type == Type::kF32)
      return ReadAlignedWords<8>(vector + sizeof(float) * channel, alignment, words);
    ReadAlignedWords<4>(vector + sizeof(uint16_t) * channel, alignment, words);
  }

  KVS_DEVICE void Widen(Type type, ValueFilter& filter, float (&values)[kPieceChannels]) const {
    KVS_UNROLL
    for (int i = 0; i < kPieceChannels; ++i) {
      const auto half = static_cast<uint16_t>(words[i / 2] >> (16 * (i % 2)));
      values[i] = filter(type == Type::kF32   ? std::bit_cast<float>(words[i])
                         : type == Type::kF16 ? WidenF16(half)
                                              : FromBf16(half));
    }
  }

  uint32_t words[kPieceChannels] = {};
};

// The power of two that brings a query into f16's range, given its largest magnitude.
KVS_DEVICE float GainIntoF16(float largest) {
  const uint32_t exponent = std::bit_cast<uint32_t>(fmaxf(largest, 0x1p-100F)) >> 23;
  return std::bit_cast<float>((254U + 14 - exponent) << 23);
}

// Two values rounded to 16 bits; or with `rest`, what that rounding loses.
template <Type kType>
KVS_DEVICE uint32_t TermOfPair(float low, float high, bool rest) {
  const uint32_t pair = PackPair<kType>(low, high);
  if (!rest) return pair;
  const auto widen = [](uint32_t bits) {
    const auto half = static_cast<uint16_t>(bits);
    return kType == Type::kF16 ? WidenF16(half) : FromBf16(half);
  };
  return PackPair<kType>(low - widen(pair), high - widen(pair >> 16));
}

template <Type kType>
KVS_DEVICE Chunk TermOfPiece(const float (&values)[kPieceChannels], float gain, bool rest) {
  Chunk term;
  KVS_UNROLL
  for (int i = 0; i < kPieceChannels; i += 2)
    term.words[i / 2] = TermOfPair<kType>(values[i] * gain, values[i + 1] * gain, rest);
  return term;
}

// Of two floats that bf16 holds exactly.
KVS_DEVICE uint32_t ExactBf16Pair(float low, float high) {
  return HighHalves(std::bit_cast<uint32_t>(low), std::bit_cast<uint32_t>(high));
}

// Each code picks its two bytes from tables of the group's eight magnitudes.
KVS_DEVICE Chunk Fp4PieceInBf16(uint32_t codes, float scale) {
  const uint32_t pairs[] = {ExactBf16Pair(0 * scale, 0.5F * scale),
                            ExactBf16Pair(scale, 1.5F * scale), ExactBf16Pair(2 * scale, 3 * scale),
                            ExactBf16Pair(4 * scale, 6 * scale)};
  const auto look_up = [&](uint32_t byte_of_each, uint32_t four_codes) {
    return PermuteBytes(PermuteBytes(pairs[0], pairs[1], byte_of_each),
                        PermuteBytes(pairs[2], pairs[3], byte_of_each), four_codes & 0x7777);
  };
  Chunk piece;
  KVS_UNROLL
  for (size_t half = 0; half < 2; ++half) {
    const uint32_t signs = PermuteBytes(codes << 4, codes, half == 0 ? 0x5140 : 0x7362);
    const uint32_t low = look_up(0x6420, codes >> (16 * half));
    const uint32_t high = look_up(0x7531, codes >> (16 * half)) | (signs & 0x80808080);
    piece.words[2 * half] = PermuteBytes(low, high, 0x5140);
    piece.words[2 * half + 1] = PermuteBytes(low, high, 0x7362);
  }
  return piece;
}

// A NaN spoils the whole piece.
KVS_DEVICE Chunk Fp8PieceInBf16(uint32_t first, uint32_t second, float scale) {
  const uint32_t carried =
      ((first & 0x7F7F7F7F) + 0x01010101) | ((second & 0x7F7F7F7F) + 0x01010101);
  const float factor =
      (carried & 0x80808080) != 0 ? std::numeric_limits<float>::quiet_NaN() : 256 * scale;
  Chunk piece;
  KVS_UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint32_t pair = Fp8PairInF16Fields(i < 2 ? first : second, i % 2);
    piece.words[i] = ExactBf16Pair(WidenF16(static_cast<uint16_t>(pair)) * factor,
                                   WidenF16(static_cast<uint16_t>(pair >> 16)) * factor);
  }
  return piece;
}

// Adjacent pieces of an entry, which share a scale. Until they are loaded, they are zeros.
template <int kPieces>
class EntryPieces {
 public:
  // From channel `first + ahead` on. `ahead` is a constant multiple of 64, and is kept apart so
  // that loads share a register for their addresses.
  template <Encoding kEncoding>
  KVS_DEVICE void Load(const EntrySource& source, StoredRow row, int first, int ahead = 0) {
    const uint8_t* codes = InGlobalMemory(row.codes);
    const int body = source.codec.dim - kLatentTail;
    if constexpr (kEncoding == Encoding::kFp4) {
      ReadAlignedWords<kPieces>(codes + first / 2 + ahead / 2, source.alignment, words_);
      words_[kScaleWord] = (InGlobalMemory(row.scales) + first / kFp4Group)[ahead / kFp4Group];
    } else if (kEncoding == Encoding::kFp8Scaled ||
               (kEncoding == Encoding::kFp8Latent && first + ahead < body)) {
      ReadAlignedWords<2 * kPieces>(codes + first + ahead, source.alignment, words_);
      words_[kScaleWord] =
          kEncoding == Encoding::kFp8Scaled
              ? Read<uint32_t>(InGlobalMemory(row.scales))
              : (InGlobalMemory(row.scales) + first / kFp8Group)[ahead / kFp8Group];
    } else {
      const int offset = 2 * first - (kEncoding == Encoding::kFp8Latent ? body : 0);
      ReadAlignedWords<4 * kPieces>(codes + offset + ptrdiff_t{2} * ahead, source.alignment,
                                    words_);
    }
  }

  // Exactly, in the encoding's OperandTypeOf, but without its EntryFactor.
  template <Encoding kEncoding>
  KVS_DEVICE Chunk Operands(const EntrySource& source, int channel, int piece) const {
    const uint32_t bits = words_[kScaleWord];
    const float scale = kEncoding == Encoding::kFp8Scaled
                            ? copysignf(1, std::bit_cast<float>(bits))
                            : FromExponent(static_cast<uint8_t>(bits));
    if constexpr (kEncoding == Encoding::kFp4) return Fp4PieceInBf16(words_[piece], scale);
    if (kEncoding == Encoding::kFp8Scaled ||
        (kEncoding == Encoding::kFp8Latent && channel < source.codec.dim - kLatentTail))
      return Fp8PieceInBf16(words_[2 * piece], words_[2 * piece + 1], scale);
    return {
        {words_[4 * piece], words_[4 * piece + 1], words_[4 * piece + 2], words_[4 * piece + 3]}};
  }

 private:
  static constexpr int kScaleWord = 4 * kPieces - 1;  // Only 16-bit channels need it for codes.

  uint32_t words_[4 * kPieces] = {};
};

// Not negative, so it may follow the indexer's ReLU.
KVS_DEVICE float EntryFactor(const EntrySource& source, StoredRow row) {
  if (row.codes == nullptr || source.codec.encoding != Encoding::kFp8Scaled) return 1;
  return fabsf(Read<float>(InGlobalMemory(row.scales)));
}

template <Type kType>
constexpr bool HasOperands(const FormatTraits& format) {
  return OperandTypeOf(format) == kType;
}

}  // namespace kvs::gpu
