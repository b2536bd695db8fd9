// The values' half of staging.h.
#include "cpu/attention/kernels/decoder.h"
#include "cpu/attention/kernels/row_addresses.h"
#include "cpu/attention/kernels/staging.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

template <Encoding kEncoding>
void StageValuesAs(const TileSide& values, RowRange columns, float* staged, int64_t stride) {
  using Decode = Decoder<kEncoding>;
  constexpr int kBits = Decode::kShape.code_bits();
  constexpr int64_t kPackedBytes = kVectorBytes / 8 * kBits;
  const Decode decode(*values.codec);
  const Spreader<kBits> spread;
  uintptr_t rows[kTileTokens];
  ListRows(values, kTileTokens, rows);
  constexpr int kValues = Decode::kShape.block_size;
  const int64_t first = columns.first / kValues;
  const int64_t end = first + columns.count / kValues;
  CodePrefetcher prefetcher(values, kTileTokens * first / 8 * kBits);
  // Only a last, partial vector is kept in order, so that it fills the fewest columns.
  const auto stage = [&](int64_t code, auto whole) HWY_ATTR {
    const int64_t byte = code / 8 * kBits;
    const int64_t vectors = whole ? 4 : std::min<int64_t>((end - code) / kLanes, 3);
    const int64_t plane_step = Decode::kWords ? kTokenQuads * stride : vectors * kLanes;
    float* out = staged + (code - first) * kValues;
    KVS_UNROLL_BY(1)
    for (int64_t quad = 0; quad < kTokenQuads; ++quad, out += stride) {
      prefetcher.Step(4 * kPackedBytes);
      Bytes codes[4];
      for (int j = 0; j < 4; ++j) {
        codes[j] = LoadCodes(spread, RowAt(rows[quad + j * kTokenQuads] + byte));
        if (!whole) codes[j] = Deinterleaved(codes[j]);
      }
      InterleaveBytes(codes);
      KVS_UNROLL
      for (int j = 0; j < 4; ++j) {
        if (j >= vectors) break;
        Bytes planes[Decode::kPlanes];
        decode(codes[j], planes);
        for (int p = 0; p < Decode::kPlanes; ++p)
          StoreFloats(AsFloats(planes[p]), out + p * plane_step + j * kLanes);
      }
    }
  };
  int64_t code = first;
  for (; code + kVectorBytes <= end; code += kVectorBytes) stage(code, std::true_type());
  if (code < end) stage(code, std::false_type());
}

template <int64_t kPlanes>
void InterleavePlanes(const float* HWY_RESTRICT staged, int64_t codes, float* HWY_RESTRICT row) {
  for (int64_t code = 0; code < codes; code += 4) {
    const int64_t first = RoundDown(code, kVectorBytes);
    const int64_t width = std::min(kVectorBytes, RoundUp(codes, kLanes) - first);
    const int64_t place =
        width < kVectorBytes ? code - first : code % 16 / 4 * kLanes + (code - first) / 16 * 4;
    KVS_UNROLL
    for (int64_t i = 0; i < 4 * kPlanes; ++i)
      row[code * kPlanes + i] = staged[first * kPlanes + i % kPlanes * width + place + i / kPlanes];
  }
}

}  // namespace

void StageCodedValues(const TileSide& values, RowRange columns, float* staged, int64_t stride) {
  WithEncoding<IsTunedGrid>(values.encoding, [&](auto tag) HWY_ATTR {
    StageValuesAs<tag.value>(values, columns, staged, stride);
  });
}

void OrderValueColumns(const CpuCodec& codec, float* row, float* temporary) {
  WithOneOf<1, 2, 4>(codec.codec().format.block_size, [&](auto planes) HWY_ATTR {
    std::copy_n(row, RoundUp(codec.blocks, kLanes) * planes.value, temporary);
    InterleavePlanes<planes.value>(temporary, codec.blocks, row);
  });
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
