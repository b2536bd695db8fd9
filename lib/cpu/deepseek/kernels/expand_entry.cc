// Unpacking one entry, and pooling a window into one.
#include <numbers>

#include "cpu/attention/kernels/softmax.h"
#include "cpu/simd/convert.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// An entry has at most 1,024 values, and a code at most 16 bits.
constexpr int64_t kMostEntryCodeBytes = 2048;

void ScaleEntry(float* values, int64_t dim, float scale) {
  int64_t i = 0;
  for (; i + kLanes <= dim; i += kLanes)
    StoreFloats(hn::Mul(LoadFloats(values + i), Splat(scale)), values + i);
  for (; i < dim; ++i) values[i] *= scale;
}

void ExpandFp4(EntryRef entry, int64_t dim, float* values) {
  const hn::Full128<uint8_t> block;
  const hn::Rebind<int8_t, hn::ScalableTag<float>> narrow;
  const auto table = hn::LoadU(block, reinterpret_cast<const uint8_t*>(kFp4Doubled));
  for (int64_t group = 0; group < dim / kFp4Group; ++group, values += kFp4Group) {
    const auto codes = hn::LoadU(block, entry.codes + group * kFp4Group / 2);
    const auto even = hn::TableLookupBytes(table, hn::And(codes, hn::Set(block, 0xF)));
    const auto odd = hn::TableLookupBytes(table, hn::ShiftRight<4>(codes));
    HWY_ALIGN uint8_t doubled[kFp4Group];
    hn::Store(hn::InterleaveLower(block, even, odd), block, doubled);
    hn::Store(hn::InterleaveUpper(block, even, odd), block, doubled + kFp4Group / 2);
    const Floats step = Splat(FromExponent(entry.scales[group]) / 2);
    KVS_UNROLL
    for (int64_t i = 0; i < kFp4Group; i += kLanes) {
      const auto bytes = hn::LoadU(narrow, reinterpret_cast<const int8_t*>(doubled) + i);
      StoreFloats(hn::Mul(hn::ConvertTo(kF32, hn::PromoteTo(kI32, bytes)), step), values + i);
    }
  }
}

void ExpandLatent(EntryRef entry, int64_t dim, float* values) {
  const int64_t body = dim - kLatentTail;
  for (int64_t first = 0; first < body; first += kFp8Group) {
    const Floats scale = Splat(FromExponent(*entry.scales++) * kFp8Shortfall);
    KVS_UNROLL
    for (int64_t i = first; i < first + kFp8Group; i += kLanes)
      StoreFloats(hn::Mul(LoadAs<Type::kFp8>(kF32, entry.codes + i), scale), values + i);
  }
  KVS_UNROLL
  for (int64_t i = 0; i < kLatentTail; i += kLanes)
    StoreFloats(LoadAs<Type::kBf16>(kF32, entry.codes + body + 2 * i), values + body + i);
}

}  // namespace

void ExpandEntry(const CpuCodec& cpu_codec, EntryRef entry, float* values) {
  const Codec& codec = cpu_codec.codec();
  const Format& format = codec.format;
  if (format.kind == FormatKind::kElements)
    return Widen(format.type(), entry.codes, codec.dim, values);
  if (format.encoding == Encoding::kFp4) return ExpandFp4(entry, codec.dim, values);
  if (format.encoding == Encoding::kFp8Latent) return ExpandLatent(entry, codec.dim, values);
  if (format.encoding == Encoding::kFp8Scaled) {
    Widen(Type::kFp8, entry.codes, codec.dim, values);
    return ScaleEntry(values, codec.dim, LoadUnaligned<float>(entry.scales));
  }
  if (!format.fib()) Unreachable();
  // The copy has the slack that a caller's row may lack.
  uint8_t codes[kMostEntryCodeBytes + CpuCodec::kExpandSlack];
  std::memcpy(codes, entry.codes, codec.row_bytes());
  std::memset(codes + codec.row_bytes(), 0, CpuCodec::kExpandSlack);
  cpu_codec.ExpandRow(codes, values);
  ScaleEntry(values, codec.dim, LoadFloat(Type::kBf16, entry.scales));
}

void PoolRows(FloatRows values, FloatRows logits, int64_t dim, float* pooled) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  for (int64_t i = 0; i < dim; i += kLanes) {
    Floats largest = LoadFloats(logits.Row(0) + i);
    for (int64_t row = 1; row < logits.count; ++row)
      largest = hn::Max(largest, LoadFloats(logits.Row(row) + i));
    Floats sum = hn::Zero(kF32);
    Floats weighted = hn::Zero(kF32);
    for (int64_t row = 0; row < logits.count; ++row) {
      const Floats below = hn::Sub(LoadFloats(logits.Row(row) + i), largest);
      const Floats weight = Exp2(hn::Mul(below, Splat(std::numbers::log2e_v<float>)));
      sum = hn::Add(sum, weight);
      weighted = hn::MulAdd(weight, LoadFloats(values.Row(row) + i), weighted);
    }
    StoreFloats(hn::Div(weighted, sum), pooled + i);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
