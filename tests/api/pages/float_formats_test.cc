// f32, f16, bf16 and fp8 records, checked at every value and every rounding boundary.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "support/codec.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(FloatFormats);

// Not a multiple of any vector width, so that both a loop and its tail run.
constexpr int64_t kRowSize = 37;

// Inputs, and the bits that each must round to.
struct Roundings {
  void AddBothSigns(const FloatFormat& format, float value, uint32_t rounded) {
    values.insert(values.end(), {value, -value});
    bits.insert(bits.end(), {rounded, rounded | format.sign_bit()});
  }

  std::vector<float> values;
  std::vector<uint32_t> bits;
};

// Every finite value, and the tie between each two neighbours with the floats on either side.
Roundings EveryBoundary(const FloatFormat& format) {
  Roundings cases;
  for (uint32_t low = 0; low <= format.largest_finite; ++low) {
    const float value = format.Decode(low);
    cases.AddBothSigns(format, value, low);
    if (low == format.largest_finite) break;
    const float next = format.Decode(low + 1);
    const float tie = value + (next - value) / 2;
    cases.AddBothSigns(format, std::nextafter(tie, value), low);
    cases.AddBothSigns(format, tie, low + low % 2);
    cases.AddBothSigns(format, std::nextafter(tie, next), low + 1);
  }
  while (cases.values.size() % kRowSize != 0) cases.AddBothSigns(format, 0, 0);
  return cases;
}

void ExpectRoundsToNearestEven(kvs_context* context, const char* name, const FloatFormat& format,
                               int64_t element_bytes) {
  const Codec codec(context, name, kRowSize);
  ASSERT_EQ(codec.info().record_bytes, kRowSize * element_bytes);
  const Roundings cases = EveryBoundary(format);
  Array vectors({std::ssize(cases.values) / kRowSize, kRowSize});
  vectors.data = cases.values;
  const Records records = codec.Encode(vectors);
  const Array decoded = codec.Decode(records);
  for (size_t i = 0; i < cases.values.size(); ++i) {
    uint32_t stored = 0;
    std::memcpy(&stored, &records[i * element_bytes], element_bytes);
    ASSERT_EQ(stored, cases.bits[i]) << name << " of " << cases.values[i];
    ASSERT_EQ(format.Encode(cases.values[i]), stored) << "the tests' own rounding";
    ASSERT_EQ(decoded.data[i], format.Decode(stored)) << name << " bits " << stored;
    ASSERT_EQ(std::signbit(decoded.data[i]), std::signbit(cases.values[i]));
  }
}

TEST_P(FloatFormats, F16) {
  ASSERT_EQ(kHalf.Decode(kHalf.largest_finite), 65504);
  ExpectRoundsToNearestEven(context(), "f16", kHalf, 2);
}

TEST_P(FloatFormats, Bf16) {
  ASSERT_EQ(kBfloat.Decode(0x3F80), 1);
  ExpectRoundsToNearestEven(context(), "bf16", kBfloat, 2);
}

TEST_P(FloatFormats, Fp8) {
  ASSERT_EQ(kFp8.Decode(kFp8.largest_finite), 448);
  ExpectRoundsToNearestEven(context(), "fp8", kFp8, 1);
}

TEST_P(FloatFormats, F32IsACopy) {
  const Codec codec(context(), "f32", kRowSize);
  const Array vectors = Gaussian({5, kRowSize}, random());
  const Records records = codec.Encode(vectors);
  ASSERT_EQ(records.size(), vectors.data.size() * sizeof(float));
  EXPECT_EQ(std::memcmp(records.data(), vectors.data.data(), records.size()), 0);
  EXPECT_TRUE(Identical(codec.Decode(records), vectors));
}

TEST_P(FloatFormats, HaveNoCodebook) {
  for (const char* format : {"f32", "f16", "bf16", "fp8"}) {
    const Codec codec(context(), format, kRowSize);
    EXPECT_EQ(kvs_codec_codebook(codec.get()), nullptr);
    EXPECT_EQ(codec.info().block_size, 0);
    EXPECT_EQ(codec.info().codewords, 0);
  }
}

}  // namespace
}  // namespace kvsift::test
