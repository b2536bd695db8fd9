// The keys' half of staging.h. A tile's codes are transposed first, and then decoded.
#include "cpu/attention/kernels/decoder.h"
#include "cpu/attention/kernels/row_addresses.h"
#include "cpu/attention/kernels/staging.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// A quad is four codes of each of kLanes tokens. A row's quads are padded to a multiple of four.
int64_t KeyQuads(const CpuCodec& codec) { return 4 * CeilDiv(codec.blocks, 16); }

// Writes [64 / kLanes, quads] vectors, with a code in each byte.
template <int kBits>
HWY_NOINLINE void TransposeCodes(const TileSide& keys, float* quads) {
  const Spreader<kBits> spread;
  uintptr_t listed[kTileTokens];
  ListRows(keys, kTileTokens, listed);
  const int64_t row_bytes = keys.stride;
  for (int64_t token = 0; token < kTileTokens; token += kLanes) {
    for (int64_t byte = 0; byte < row_bytes; byte = PinnedInteger(byte + int64_t{2} * kBits)) {
      Bytes codes[4];
      for (int j = 0; j < 4; ++j)
        codes[j] =
            spread(LoadBlocks([&](int64_t b) { return RowAt(listed[token + 4 * b + j] + byte); }));
      TransposeBlocks(codes);
      for (int j = 0; j < 4; ++j, quads += kLanes) StoreFloats(AsFloats(codes[j]), quads);
    }
  }
}

// The fewest steps that are whole quads, and whose products are summed together.
constexpr int KeyBatchSteps(Encoding encoding) {
  if (ArithmeticOf(encoding) == Arithmetic::kInt16) return 2;
  return std::max(TraitsOf(encoding).grid.block_size, kKeyByteSteps);
}

// Decodes transposed codes in order, a batch of steps at a time.
template <Encoding kEncoding>
class KeyReader {
 public:
  using Decode =
      Decoder<kEncoding, ArithmeticOf(kEncoding) == Arithmetic::kInt8 ? kKeyByteBias : 0>;
  static constexpr int kSteps = KeyBatchSteps(kEncoding);
  static constexpr int kQuads = kSteps / Decode::kPlanes;
  static constexpr int64_t kPackedBytes = kQuads * kVectorBytes / 8 * Decode::kShape.code_bits();

  HWY_INLINE KeyReader(const CpuCodec& codec, const float* quads) : decode_(codec), quads_(quads) {}

  HWY_INLINE void Next(Bytes (&steps)[kSteps]) {
    KVS_UNROLL
    for (int quad = 0; quad < kQuads; ++quad, quads_ += kLanes) {
      Bytes planes[Decode::kPlanes];
      decode_(Pinned(AsBytes(LoadFloats(quads_))), planes);
      for (int p = 0; p < Decode::kPlanes; ++p) steps[quad * Decode::kPlanes + p] = planes[p];
    }
  }

 private:
  const Decode decode_;
  const float* quads_;
};

template <Encoding kEncoding>
void StageKeysAs(const TileSide& keys, float* temporary, float* staged) {
  using Reader = KeyReader<kEncoding>;
  TransposeCodes<TraitsOf(kEncoding).grid.code_bits()>(keys, temporary);
  Reader reader(*keys.codec, temporary);
  CodePrefetcher prefetcher(keys);
  const int64_t quads = KeyQuads(*keys.codec);
  for (int64_t token = 0; token < kTileTokens; token += kLanes) {
    float* out = staged + token;
    for (int64_t quad = 0; quad < quads; quad += Reader::kQuads) {
      if (quad % 4 == 0) prefetcher.Step(4 / Reader::kQuads * Reader::kPackedBytes);
      Bytes steps[Reader::kSteps];
      reader.Next(steps);
      for (int s = 0; s < Reader::kSteps; ++s, out += ScoreBuffers::kStride)
        StoreFloats(AsFloats(steps[s]), out);
    }
  }
}

// `buffers.staged` holds the transposed codes.
template <Encoding kEncoding, int kRows>
HWY_NOINLINE void MultiplyKeysAs(const TileSide& keys, const QuerySet& queries,
                                 const ScoreBuffers& buffers) {
  using Reader = KeyReader<kEncoding>;
  constexpr bool kWords = Reader::Decode::kWords;
  constexpr int kSummed = kWords ? 1 : kKeyByteSteps;
  // Where registers allow, one batch is decoded while the one before it is multiplied: the two
  // keep different units busy. The last such batch is of stale bytes, and is dropped.
  constexpr bool kLooksAhead = kHas32Registers || (Reader::kSteps <= 2 && kRows <= 4);
  // A dot product waits several cycles for the one before, so few rows each keep two sums.
  constexpr int kChains = KVS_HAS_BYTE_DOT && kRows <= 6 ? 2 : 1;
  Reader reader(*keys.codec, buffers.staged);
  CodePrefetcher prefetcher(keys);
  const int64_t elements = KeyQuads(*keys.codec) * Reader::Decode::kPlanes * kRows * kLanes;
  const float* const first = buffers.spread;
  const float* const gains = queries.gains;
  const float* const offsets = queries.offsets;
  Bytes ahead[Reader::kSteps];
  if constexpr (kLooksAhead) reader.Next(ahead);
  for (float *out = buffers.products, *end = out + kTileTokens; out != end; out += kLanes) {
    Ints sums[kRows][kChains];
    for (auto& some : sums) {
      for (Ints& sum : some) sum = hn::Zero(kI32);
    }
    const float* query = first;
    do {
      prefetcher.Step(4 / Reader::kQuads * Reader::kPackedBytes);
      KVS_UNROLL
      for (int quad = 0; quad < 4; quad += Reader::kQuads) {
        Bytes steps[Reader::kSteps];
        for (int s = 0; kLooksAhead && s < Reader::kSteps; ++s) steps[s] = ahead[s];
        reader.Next(kLooksAhead ? ahead : steps);
        KVS_UNROLL
        for (auto& some : sums) {
          KVS_UNROLL
          for (int s = 0; s < Reader::kSteps; s += kSummed) {
            Ints& sum = some[(quad * Reader::Decode::kPlanes + s) % kChains];
            Bytes own[kSummed];
            for (int i = 0; i < kSummed; ++i, query += kLanes)
              own[i] = AsBytes(hn::Load(kF32, query));
            sum = Pinned(kWords ? DotWords(sum, AsWords(steps[s]), AsWords(own[0]))
                                : DotByteSteps<kSummed>(sum, steps + s, own));
          }
        }
      }
    } while (query != first + elements);
    KVS_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      const Ints sum = kChains == 1 ? sums[r][0] : hn::Add(sums[r][0], sums[r][kChains - 1]);
      StoreFloats(hn::MulAdd(Splat(gains[r]), hn::ConvertTo(kF32, sum), Splat(offsets[r])),
                  out + r * kTileTokens);
    }
  }
}

}  // namespace

void StageCodedKeys(const TileSide& keys, const ScoreBuffers& buffers) {
  WithEncoding<IsTunedGrid>(keys.encoding, [&](auto tag) HWY_ATTR {
    StageKeysAs<tag.value>(keys, buffers.temporary, buffers.staged);
  });
}

void SpreadQueries(const CpuCodec& codec, const QuerySet& queries, float* spread) {
  const int64_t batch = KeyBatchSteps(codec.encoding());
  const int64_t steps = KeySteps(codec);
  for (int64_t first = 0; first < KeyQuads(codec) * KeyPlanes(codec); first += batch) {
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

void MultiplyCodedKeys(const TileSide& keys, const QuerySet& queries, const ScoreBuffers& buffers) {
  WithEncoding<IsTunedGrid>(keys.encoding, [&](auto tag) HWY_ATTR {
    constexpr Encoding kEncoding = tag.value;
    TransposeCodes<TraitsOf(kEncoding).grid.code_bits()>(keys, buffers.staged);
    WithConstant<kMostDirectRows>(queries.rows, [&](auto rows) HWY_ATTR {
      MultiplyKeysAs<kEncoding, rows>(keys, queries, buffers);
    });
  });
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
