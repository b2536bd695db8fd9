// The construction and training of "fib(k,N)" codebooks, and the rotation.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/codec.h"

namespace kvsift::test {
namespace {

using Codebook = ContextTest;
KVSIFT_KERNEL_SUITE(Rotation);

kvs_codec_options Untrained() {
  auto options = Sized<kvs_codec_options>();
  options.iterations = KVS_NONE;
  return options;
}

kvs_codec_options Seeded(uint64_t seed) {
  auto options = Sized<kvs_codec_options>();
  options.seed = seed;
  return options;
}

double Radius(const Codec& codec, int64_t code) {
  return std::sqrt(Dot(codec.Codeword(code), codec.Codeword(code)));
}

TEST_F(Codebook, StartsFromThePublishedFormulas) {
  struct Expected {
    const char* format;
    int64_t dim;
    double first_radius;
    double last_radius;
    std::vector<double> second_codeword;
  };
  for (const Expected& expected :
       {Expected{"fib(2,16)", 64, 0.044523, 0.441310, {-0.057749, 0.052903}},
        Expected{"fib(3,64)", 96, 0.041213, 0.433415, {-0.013400, 0.012275, 0.057243}},
        Expected{
            "fib(4,32)", 64, 0.094826, 0.504788, {-0.031791, -0.071460, 0.088485, 0.048702}}}) {
    SCOPED_TRACE(expected.format);
    const Codec codec(context(), expected.format, expected.dim, Untrained());
    EXPECT_NEAR(Radius(codec, 0), expected.first_radius, 1e-6);
    EXPECT_NEAR(Radius(codec, codec.info().codewords - 1), expected.last_radius, 1e-6);
    for (size_t i = 0; i < expected.second_codeword.size(); ++i) {
      EXPECT_NEAR(codec.Codeword(1)[i], expected.second_codeword[i], 1e-6);
    }
  }
}

TEST_F(Codebook, PairsStartOnAFibonacciSpiral) {
  const Codec codec(context(), "fib(2,1000)", 128, Untrained());
  for (int code = 0; code < 1000; ++code) {
    const double radius = std::sqrt(1 - std::pow(1 - (code + 0.5) / 1000, 4.0 / 128));
    const double angle = std::numbers::pi * (3 - std::sqrt(5.0)) * code;
    ASSERT_NEAR(codec.Codeword(code)[0], radius * std::cos(angle), 1e-6) << code;
    ASSERT_NEAR(codec.Codeword(code)[1], radius * std::sin(angle), 1e-6) << code;
  }
}

TEST_F(Codebook, WholeVectorBlocksStartOnTheUnitSphere) {
  const Codec codec(context(), "fib(8,50)", 8, Untrained());
  for (int code = 0; code < 50; ++code) EXPECT_NEAR(Radius(codec, code), 1, 1e-6) << code;
}

// The bounds are 5% above what an independent Lloyd-Max reaches with the paper's settings.
TEST_F(Codebook, TrainingReachesThePublishedErrorHeavy) {
  const Array vectors = Gaussian({1024, 64}, random());
  for (const auto& [format, squared_error] :
       {std::pair{"fib(4,32)", 0.260}, {"fib(2,16)", 0.116}, {"fib(2,64)", 0.032}}) {
    const double error = Codec(context(), format, 64).RoundTripError(vectors);
    EXPECT_LE(error * error, 1.05 * squared_error) << format;
  }
}

TEST_F(Codebook, TrainingImprovesOnTheStartAndRepeats) {
  const Array vectors = Gaussian({1024, 64}, random());
  const Codec trained(context(), "fib(4,32)", 64);
  EXPECT_LT(trained.RoundTripError(vectors),
            Codec(context(), "fib(4,32)", 64, Untrained()).RoundTripError(vectors));
  EXPECT_TRUE(
      Identical(Codec(MakeContext(1).get(), "fib(4,32)", 64).Codebook(), trained.Codebook()));
}

// The process keeps the last 16 trained codebooks.
TEST_F(Codebook, AKeptCodebookIsTheOneThatTrainingGives) {
  const auto first_codeword = [&](int64_t dim, int iterations) {
    auto options = Sized<kvs_codec_options>();
    options.restarts = 1;
    options.iterations = iterations;
    return Codec(context(), "fib(2,4)", dim, options).Codeword(0)[0];
  };
  const float trained = first_codeword(8, 1);
  EXPECT_EQ(first_codeword(8, 1), trained);
  EXPECT_NE(first_codeword(8, 2), trained);
  for (int64_t dim = 10; dim <= 42; dim += 2) EXPECT_NE(first_codeword(dim, 1), trained);
  EXPECT_EQ(first_codeword(8, 1), trained);
}

TEST_F(Codebook, WideCodesRoundTrip) {
  const Array vectors = Gaussian({8, 6}, random());
  for (const auto& [format, record_bytes] : {std::pair{"fib(2,5000)", 7}, {"fib(2,65536)", 8}}) {
    const Codec codec(context(), format, 6, Untrained());
    EXPECT_EQ(codec.info().record_bytes, record_bytes);
    EXPECT_LE(codec.RoundTripError(vectors), 0.03) << format;
  }
}

TEST_P(Rotation, IsOrthogonalAtEverySize) {
  std::vector<int64_t> sizes = {1, 2, 3, 5, 7, 12, 17, 100, 1000, 1024, 16384};
  for (int64_t dim = 8; dim <= 576; dim += 8) sizes.push_back(dim);
  for (const int64_t dim : sizes) {
    const Codec codec(context(), "fib8", dim, Seeded(dim));
    const Array vectors = Gaussian({5, dim}, random());
    const Array rotated = codec.Rotate(vectors);
    EXPECT_LE(RelativeError(codec.Rotate(rotated, true), vectors), 1e-6) << "size " << dim;
    for (int64_t a = 0; a < 5; ++a) {
      for (int64_t b = a; b < 5; ++b) {
        ASSERT_NEAR(Dot(rotated.Vector(a), rotated.Vector(b)),
                    Dot(vectors.Vector(a), vectors.Vector(b)), 2e-6 * static_cast<double>(dim))
            << "size " << dim;
      }
    }
  }
}

// A random rotation's largest entry would be about 5 / sqrt(dim).
TEST_P(Rotation, SpreadsEveryChannel) {
  for (const int64_t dim : {64, 72, 80, 96, 128, 192, 576}) {
    Array identity({dim, dim});
    for (int64_t row = 0; row < dim; ++row) identity.Vector(row)[row] = 1;
    EXPECT_TRUE(AllNear(Codec(context(), "fib4", dim).Rotate(identity), 0, 6 / std::sqrt(dim)))
        << "size " << dim;
  }
}

TEST_P(Rotation, DependsOnTheSeedAndNotTheFormat) {
  const Array vectors = Gaussian({20, 80}, random());
  const Array rotated = Codec(context(), "fib4", 80, Seeded(5)).Rotate(vectors);
  EXPECT_TRUE(Identical(Codec(context(), "fib1", 80, Seeded(5)).Rotate(vectors), rotated));
  EXPECT_GT(RelativeError(Codec(context(), "fib4", 80, Seeded(6)).Rotate(vectors), rotated), 1);
}

}  // namespace
}  // namespace kvsift::test
