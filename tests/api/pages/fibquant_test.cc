// FibQuant records: their layout, their codes and scales, and their quality.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <string_view>

#include "support/codec.h"
#include "support/errors.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(FibQuant);

constexpr double kBfloatRounding = 0x1p-8;

struct Geometry {
  const char* format;
  int64_t dim;
  int64_t block_size;
  int64_t codewords;
};

constexpr Geometry kGeometries[] = {
    {"fib1", 128, 4, 16},       {"fib1", 4, 4, 16},         {"fib2", 72, 4, 256},
    {"fib3", 128, 2, 64},       {"fib3", 10, 2, 64},        {"fib4", 128, 2, 256},
    {"fib4", 80, 2, 256},       {"fib4", 2, 2, 256},        {"fib5", 128, 1, 32},
    {"fib5", 13, 1, 32},        {"fib6", 24, 1, 64},        {"fib8", 40, 1, 256},
    {"fib8", 1, 1, 256},        {"fib(4,32)", 64, 4, 32},   {"fib(1,2)", 9, 1, 2},
    {"fib(1,5)", 7, 1, 5},      {"fib(2,100)", 22, 2, 100}, {"fib(3,64)", 96, 3, 64},
    {"fib(8,3)", 24, 8, 3},     {"fib(16,40)", 16, 16, 40}, {"fib(2,300)", 14, 2, 300},
    {"fib(256,4)", 256, 256, 4}};

Array UnitVectors(int64_t count, int64_t dim, Random& random) {
  Array vectors = Gaussian({count, dim}, random);
  for (int64_t row = 0; row < count; ++row) {
    const double norm = std::sqrt(Dot(vectors.Vector(row), vectors.Vector(row)));
    for (float& value : vectors.Vector(row)) value = static_cast<float>(value / norm);
  }
  return vectors;
}

double Decibels(double relative_error) { return -20 * std::log10(relative_error); }

double Cosine(std::span<const float> a, std::span<const float> b) {
  return Dot(a, b) / std::sqrt(Dot(a, a) * Dot(b, b));
}

double Distance(std::span<const float> a, std::span<const float> b) {
  return std::sqrt(std::max(0.0, Dot(a, a) - 2 * Dot(a, b) + Dot(b, b)));
}

// How much further than the nearest a chosen codeword may be. Named formats compare in fixed
// point, so as to agree on every machine, with the largest level at 4,096 steps or more.
double SearchSlack(const Codec& codec, std::string_view format) {
  if (format.starts_with("fib(")) return 1e-6;
  const double step = std::ranges::max(codec.Codebook().data) / 4096;
  return step * std::sqrt(codec.info().block_size);
}

kvs_codec_options BrieflyTrained() {
  auto options = Sized<kvs_codec_options>();
  options.restarts = 1;
  options.iterations = 3;
  return options;
}

kvs_codec_options WithScale(int32_t rule, bool search_gains = false) {
  kvs_codec_options options = BrieflyTrained();
  options.scale_rule = rule;
  options.search_gains = search_gains ? 1 : 0;
  return options;
}

// The figures are those of unconstrained Lloyd-Max codebooks; fib8's is that of the best uniform
// 8-bit quantiser of a Gaussian. The constraints that make decoding fast may cost 0.25 dB.
TEST_P(FibQuant, NamedFormatsAreWithinAQuarterDecibelOfTheBest) {
  const Array vectors = UnitVectors(4096, 64, random());
  for (const auto& [format, best] : {std::pair{"fib1", 4.67},
                                     {"fib2", 10.21},
                                     {"fib3", 15.37},
                                     {"fib4", 21.18},
                                     {"fib5", 26.20},
                                     {"fib6", 32.03},
                                     {"fib8", 40.34}}) {
    EXPECT_GE(Decibels(Codec(context(), format, 64).RoundTripError(vectors)), best - 0.25)
        << format;
  }
}

// Attention averages values. Over a long context their errors shrink with the output, but a bias
// that they all share does not.
TEST_P(FibQuant, ErrorsAverageToZeroHeavy) {
  const Array vectors = Gaussian({32768, 64}, random());
  for (const char* format : kNamedFibFormats) {
    const Codec codec(context(), format, 64);
    const Array decoded = codec.Decode(codec.Encode(vectors));
    std::vector<double> sums(64);
    double squares = 0;
    for (size_t i = 0; i < vectors.data.size(); ++i) {
      const double error = decoded.data[i] - vectors.data[i];
      sums[i % 64] += error;
      squares += error * error;
    }
    // Without bias this ratio is chi-squared over its 64 degrees of freedom: 1, give or take 0.18.
    EXPECT_LE(std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0) / squares, 1.8)
        << format;
  }
}

TEST_P(FibQuant, ErrorIsSimilarAtEveryHeadSize) {
  const auto decibels = [&](int64_t dim) {
    return Decibels(Codec(context(), "fib4", dim).RoundTripError(Gaussian({400, dim}, random())));
  };
  const double at_128 = decibels(128);
  for (const int64_t dim : {24, 72, 80, 96, 192, 256, 576}) {
    EXPECT_GE(decibels(dim), at_128 - 0.3) << "size " << dim;
  }
}

// Without a rotation that mixes every channel, these would fall far outside the codebook.
TEST_P(FibQuant, OutlierChannelsAreSpread) {
  for (const int64_t dim : {64, 80, 96, 128, 192, 576}) {
    Array vectors = Gaussian({dim, dim}, random());
    for (int64_t row = 0; row < dim; ++row) vectors.Vector(row)[row] = 100;
    EXPECT_LE(Codec(context(), "fib4", dim).RoundTripError(vectors), 0.11) << "size " << dim;
  }
}

TEST_P(FibQuant, RecordsHoldTheNearestCodewordsAndTheNorm) {
  for (const auto& [format, dim, block_size, codewords] : kGeometries) {
    SCOPED_TRACE(testing::Message() << format << " at size " << dim);
    const Codec codec(context(), format, dim, BrieflyTrained());
    const auto width = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(codewords - 1)));
    ASSERT_EQ(codec.info().dim, dim);
    ASSERT_EQ(codec.info().block_size, block_size);
    ASSERT_EQ(codec.info().codewords, codewords);
    ASSERT_EQ(codec.info().record_bytes, (dim / block_size * width + 7) / 8 + 2);

    const double slack = SearchSlack(codec, format);
    const Array units = UnitVectors(67, dim, random());
    const Array rotated = codec.Rotate(units);
    const Records records = codec.Encode(units.Scaled(3));
    for (int64_t row = 0; row < units.rows(); ++row) {
      const Record record = codec.Unpack(records, row);
      ASSERT_TRUE(record.zero_padding);
      ASSERT_EQ(record.scale, 3);
      for (int64_t block = 0; block < dim / block_size; ++block) {
        const auto target = rotated.Vector(row).subspan(block * block_size, block_size);
        double nearest = std::numeric_limits<double>::infinity();
        for (int64_t code = 0; code < codewords; ++code) {
          nearest = std::min(nearest, Distance(target, codec.Codeword(code)));
        }
        ASSERT_LT(record.codes[block], codewords);
        ASSERT_LE(Distance(target, codec.Codeword(record.codes[block])), nearest + slack)
            << "row " << row << ", block " << block;
      }
    }
  }
}

TEST_P(FibQuant, DecodingScalesAndUnrotatesTheCodewords) {
  for (const Geometry& geometry : kGeometries) {
    const Codec codec(context(), geometry.format, geometry.dim, BrieflyTrained());
    const Records records = codec.Encode(Gaussian({19, geometry.dim}, random()));
    Array rotated;
    for (int64_t row = 0; row < 19; ++row) {
      const Record record = codec.Unpack(records, row);
      rotated.Extend(codec.Codewords(record).Scaled(record.scale));
    }
    EXPECT_LE(RelativeError(codec.Decode(records), codec.Rotate(rotated, true)), 1e-6)
        << geometry.format << " at size " << geometry.dim;
  }
}

TEST_P(FibQuant, ScaleRules) {
  const Array vectors = Gaussian({50, 64}, random());
  for (const char* format : {"fib1", "fib4", "fib5", "fib(4,32)"}) {
    for (const int32_t rule : {KVS_SCALE_NORM, KVS_SCALE_UNBIASED, KVS_SCALE_LEAST_SQUARES}) {
      for (const bool search_gains : {false, true}) {
        const Codec codec(context(), format, 64, WithScale(rule, search_gains));
        const Records records = codec.Encode(vectors);
        const Array rotated = codec.Rotate(vectors);
        for (int64_t row = 0; row < vectors.rows(); ++row) {
          const Record record = codec.Unpack(records, row);
          const std::vector<float> chosen = codec.Codewords(record).data;
          const double norm = std::sqrt(Dot(vectors.Vector(row), vectors.Vector(row)));
          const double overlap = Dot(rotated.Vector(row), chosen) / norm;
          double expected = norm;
          if (rule == KVS_SCALE_UNBIASED) expected = norm / overlap;
          if (rule == KVS_SCALE_LEAST_SQUARES) expected = norm * overlap / Dot(chosen, chosen);
          ASSERT_NEAR(record.scale, expected, expected * kBfloatRounding)
              << format << ", rule " << rule;
        }
      }
    }
  }
}

TEST_P(FibQuant, SearchingGainsOnlyImprovesTheCosine) {
  const Array vectors = Gaussian({200, 64}, random());
  for (const char* format : {"fib2", "fib4", "fib6"}) {
    const Codec plain(context(), format, 64);
    const Codec searching(context(), format, 64, WithScale(KVS_SCALE_NORM, true));
    const Array one_gain = plain.Decode(plain.Encode(vectors));
    const Array three_gains = searching.Decode(searching.Encode(vectors));
    int64_t improved = 0;
    for (int64_t row = 0; row < vectors.rows(); ++row) {
      const double gain = Cosine(vectors.Vector(row), three_gains.Vector(row)) -
                          Cosine(vectors.Vector(row), one_gain.Vector(row));
      ASSERT_GE(gain, -1e-6) << format << ", row " << row;
      if (gain > 1e-6) ++improved;
    }
    EXPECT_GT(improved, vectors.rows() / 4) << format;
  }
}

TEST_P(FibQuant, ZeroVectorsDecodeToZero) {
  Array vectors = Gaussian({3, 24}, random());
  std::ranges::fill(vectors.Vector(1), -0.0F);
  for (const char* format : {"fib1", "fib3", "fib4", "fib8", "fib(3,10)"}) {
    for (const int32_t rule : {KVS_SCALE_NORM, KVS_SCALE_UNBIASED, KVS_SCALE_LEAST_SQUARES}) {
      const Codec codec(context(), format, 24, WithScale(rule, true));
      const Records records = codec.Encode(vectors);
      EXPECT_EQ(codec.Unpack(records, 1).scale, 0) << format;
      EXPECT_TRUE(AllNear(codec.Decode(records).Rows(1, 2), 0, 0)) << format;
    }
  }
}

// The squares of these values lie outside float32's range.
TEST_P(FibQuant, PowersOfTwoChangeOnlyTheScale) {
  const Array vectors = Gaussian({9, 64}, random());
  for (const char* format : {"fib2", "fib4", "fib6", "fib(4,32)"}) {
    const Codec codec(context(), format, 64, WithScale(KVS_SCALE_UNBIASED));
    const Array decoded = codec.Decode(codec.Encode(vectors));
    for (const float factor : {0x1p-100F, 0x1p-70F, 0x1p70F, 0x1p97F}) {
      const Array extreme = codec.Decode(codec.Encode(vectors.Scaled(factor)));
      EXPECT_LE(RelativeError(extreme, decoded.Scaled(factor)), 1e-6) << format << " " << factor;
    }
  }
}

TEST_P(FibQuant, SubnormalAndLargestValuesStayFinite) {
  for (const int64_t dim : {8, 16384}) {
    const Codec codec(context(), "fib4", dim, WithScale(KVS_SCALE_UNBIASED));
    const Array tiny({1, dim}, std::numeric_limits<float>::denorm_min());
    EXPECT_TRUE(AllNear(codec.Decode(codec.Encode(tiny)), 0, 1e-38));
    EXPECT_LE(codec.RoundTripError(Array({1, dim}, 0x1p100F)), 0.2);
  }
}

TEST_P(FibQuant, RecordsDependOnlyOnTheirOwnValues) {
  const Array vectors = Gaussian({131, 24}, random()).Rounded(kBfloat).Rounded(kHalf);
  for (const char* format : {"fib3", "fib4", "fp8", "f16"}) {
    const Codec codec(context(), format, 24);
    Records one_by_one;
    for (int64_t row = 0; row < vectors.rows(); ++row) {
      const Records record = codec.Encode(vectors.Rows(row, row + 1));
      one_by_one.insert(one_by_one.end(), record.begin(), record.end());
    }
    for (const Type type : {Type::kF32, Type::kF16, Type::kBf16}) {
      Tensor records(Shape{131, codec.info().record_bytes}, Type::kBytes, Layout::kPadded);
      Tensor decoded(vectors.shape, type, Layout::kReversedRows);
      Must(kvs_codec_encode(codec.get(), Tensor(vectors, type, Layout::kReversedRows).get(),
                            records.get(), nullptr));
      Must(kvs_codec_decode(codec.get(), records.get(), decoded.get(), nullptr));
      EXPECT_TRUE(std::ranges::equal(records.Read().data, one_by_one)) << format;
      EXPECT_TRUE(Identical(decoded.Read(), RoundedTo(type, codec.Decode(one_by_one)))) << format;
      EXPECT_TRUE(records.GuardsIntact() && decoded.GuardsIntact()) << format;
    }
  }
}

TEST_P(FibQuant, BadRecordsAreRefused) {
  // Three 3-bit codes, seven bits of padding, and the scale.
  const Codec codec(context(), "fib(1,5)", 3);
  const auto decode = [&](std::vector<float> second_record) {
    Array bytes({2, 4});
    std::ranges::copy(second_record, bytes.Vector(1).begin());
    return kvs_codec_decode(codec.get(), Tensor(bytes, Type::kBytes).get(),
                            Tensor(Shape{2, 3}).get(), nullptr);
  };
  EXPECT_TRUE(Succeeds(decode({0x24, 0x01, 0x80, 0x3F})));
  EXPECT_TRUE(Invalid(decode({0x05, 0x00, 0x80, 0x3F}), {"record", "code"}));
  EXPECT_TRUE(Invalid(decode({0x40, 0x01, 0x80, 0x3F}), {"record", "code"}));
  EXPECT_TRUE(Invalid(decode({0x00, 0x02, 0x80, 0x3F}), {"record", "padding"}));
  EXPECT_TRUE(Invalid(decode({0x00, 0x00, 0x80, 0xBF}), {"record", "scale"}));
  EXPECT_TRUE(Invalid(decode({0x00, 0x00, 0x80, 0x7F}), {"record", "scale"}));
  EXPECT_TRUE(Invalid(decode({0x00, 0x00, 0xC0, 0x7F}), {"record", "scale"}));
}

}  // namespace
}  // namespace kvsift::test
