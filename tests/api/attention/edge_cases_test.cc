// Kinds of fault that have shipped in other attention libraries. Unless stated: one head of size
// 64, and a zero query, which weighs all visible tokens alike.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "support/attention_case.h"
#include "support/errors.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(EdgeCases);

constexpr int64_t kDim = 64;
constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
constexpr std::array kEdgeFormats = {"f32", "f16", "bf16", "fp8", "fib3", "fib4", "fib8"};

Array Zeros(int64_t rows, int64_t dim = kDim) { return Array({rows, 1, dim}); }

Tokens WithZeroKeys(const Array& values) { return {Zeros(values.rows(), values.dim()), values}; }

void ExpectRows(const Array& output, const std::vector<float>& expected) {
  ASSERT_EQ(output.rows(), std::ssize(expected));
  for (int64_t row = 0; row < output.rows(); ++row) {
    EXPECT_TRUE(AllNear(output.Rows(row, row + 1), expected[row], 1e-5 * expected[row])) << row;
  }
}

// Leaves freed pages full of another layer's f32 values, whose halves are 0xFFFF (a NaN in f16 and
// bf16) and 0x4F80. The layers' pages have one size, so that the next layer reuses them.
TEST_P(EdgeCases, ReusedPagesDoNotLeakNan) {
  const Array poison({16 * kPage, 1, kDim / 2}, 0x1.01fffep32F);
  for (const char* format : kEdgeFormats) {
    const kvs_layer layer = Layer(1, kDim, format);
    for (const int64_t length : {13, 333}) {
      const Tokens tokens = WithZeroKeys(CountingRows(length, kDim));
      const Cache dirty(context(), {layer, Layer(1, kDim / 2, "f32")});
      dirty.NewSequence().Append({poison, poison}, 1);
      const Sequence reused = dirty.NewSequence(tokens);
      const Sequence pristine = Cache(context(), {layer}).NewSequence(tokens);
      for (const int64_t rows : {1, 12}) {
        const Array output = reused.Attend(Zeros(rows)).output;
        EXPECT_TRUE(Identical(output, pristine.Attend(Zeros(rows)).output)) << format;
        if (length == 13) ExpectRows(output.Rows(rows - 1, rows), {6});
      }
    }
  }
}

TEST_P(EdgeCases, TruncatedTokensDoNotLeak) {
  for (const char* format : kEdgeFormats) {
    const kvs_layer layer = Layer(1, kDim, format);
    for (const int64_t kept : {13, 333}) {
      Tokens tokens = GaussianTokens(layer, kept, random());
      // Sealed beside the kept tokens, huge keys would spoil the page's mean; huge values cannot.
      tokens.Extend({Gaussian({200, 1, kDim}, random()), Array({200, 1, kDim}, 60000)});
      const Sequence sequence = Cache(context(), {layer}).NewSequence(tokens);
      sequence.Truncate(kept);
      for (const int64_t rows : {1, 12}) {
        const Array queries = Gaussian({rows, 4, kDim}, random());
        EXPECT_TRUE(Matches(sequence.Attend(queries), ReferenceAttention(queries, sequence.Read()),
                            KernelTolerance(layer)))
            << format << ", " << kept << " kept, " << rows << " rows";
      }
    }
  }
}

TEST_P(EdgeCases, FullyMaskedRowsGiveZero) {
  const Tokens tokens = WithZeroKeys(ConstantRows({1, 3}, kDim));
  for (const char* format : kEdgeFormats) {
    const Cache cache(context(), {Layer(1, kDim, format)});
    for (const Attended& result : {cache.NewSequence(tokens).Attend(Zeros(5)),
                                   cache.NewSequence().Attend(Zeros(5), &tokens)}) {
      ExpectRows(result.output, {0, 0, 0, 1, 2});
      EXPECT_TRUE(AllNear(result.lse.Rows(0, 3), kMinusInfinity, 0));
      EXPECT_NEAR(result.lse.data[4], std::log(2.0), 1e-5);
    }
  }
  EXPECT_TRUE(MatchesReference(context(), {.layer = Layer(1, 32), .members = {{330, 340, 0}}}));
}

TEST_P(EdgeCases, EmptySplitsMergeWithoutNan) {
  auto options = Sized<kvs_attend_options>();
  options.splits = 64;
  const Sequence sequence = Cache(context(), {Layer(1, kDim)}).NewSequence();
  const Attended empty = sequence.Attend(Zeros(1), nullptr, 0, options);
  ExpectRows(empty.output, {0});
  EXPECT_TRUE(AllNear(empty.lse, kMinusInfinity, 0));

  sequence.Append(WithZeroKeys(ConstantRows({7}, kDim)));
  const Attended one = sequence.Attend(Zeros(1), nullptr, 0, options);
  ExpectRows(one.output, {7});
  EXPECT_TRUE(AllNear(one.lse, 0, 1e-5));
}

TEST_P(EdgeCases, CausalMaskAlignsAtTheBottomRight) {
  const Tokens tokens = WithZeroKeys(CountingRows(5, kDim));
  for (const char* format : kEdgeFormats) {
    const Cache cache(context(), {Layer(1, kDim, format)});
    ExpectRows(cache.NewSequence(tokens).Attend(Zeros(2)).output, {1.5, 2});
    ExpectRows(cache.NewSequence().Attend(Zeros(2), &tokens).output, {1.5, 2});
  }
}

TEST_P(EdgeCases, WindowCountsTheCurrentToken) {
  for (const int64_t length : {200, 456}) {
    const Tokens tokens = WithZeroKeys(CountingRows(length, kDim));
    std::vector<float> means(length);
    for (int64_t row = 0; row < length; ++row) {
      means[row] = static_cast<float>(std::max<int64_t>(0, row - 127) + row) / 2;
    }
    const Cache cache(context(), {WindowedLayer(Layer(1, kDim, "f16"), 128)});
    for (const int64_t chunk : {int64_t{1}, int64_t{37}, length}) {
      const Sequence sequence = cache.NewSequence();
      Array output;
      for (int64_t begin = 0; begin < length; begin += chunk) {
        const Tokens fresh = tokens.Rows(begin, std::min(length, begin + chunk));
        output.Extend(sequence.Attend(Zeros(fresh.count()), &fresh).output);
      }
      ExpectRows(output, means);
    }
  }
}

// A window that is one token too short or too long misses the marked token or keeps it.
TEST_P(EdgeCases, WindowEdgeInsideASealedPage) {
  const kvs_layer layer = WindowedLayer(Layer(1, kDim), 250);
  Tokens tokens = WithZeroKeys(Zeros(400));
  std::ranges::fill(tokens.values.Vector(150), 250.0F);
  const Sequence sequence = Cache(context(), {layer}).NewSequence(tokens);
  for (const int64_t rows : {1, 30}) {
    const Attended expected = ReferenceAttention(Zeros(rows), sequence.Read(), {.window = 250});
    EXPECT_TRUE(Matches(sequence.Attend(Zeros(rows)), expected, KernelTolerance(layer)));
  }
  sequence.Append(WithZeroKeys(Zeros(1)));
  ExpectRows(sequence.Attend(Zeros(1)).output, {0});
}

TEST_P(EdgeCases, SoftcapAppliesOnEveryPath) {
  const double expected = 1 / (1 + std::exp(50 * (std::tanh(2.0) - std::tanh(4.0))));
  ASSERT_NEAR(expected, 0.854, 5e-4);
  // With a query of ones and the default scale of 1/8, these keys score 100 and 200.
  const Tokens tokens{ConstantRows({12.5, 25}, kDim), ConstantRows({0, 1}, kDim)};
  auto options = Sized<kvs_attend_options>();
  options.softcap = 50;
  for (const char* format : kEdgeFormats) {
    const Cache cache(context(), {Layer(1, kDim, format)});
    for (const int64_t rows : {1, 2, 40}) {
      for (const int64_t cached : {0, 1, 2}) {
        const Tokens fresh = tokens.Rows(cached, 2);
        const Array output =
            cache.NewSequence(tokens.Rows(0, cached))
                .Attend(Array({rows, 1, kDim}, 1), cached < 2 ? &fresh : nullptr, 0, options)
                .output;
        EXPECT_TRUE(AllNear(output.Rows(rows - 1, rows), expected, KernelTolerance(format)))
            << format << ", " << rows << " rows, " << cached << " cached";
      }
    }
  }
}

// Scores of about +-800 overflow an exponential that has not had the largest subtracted.
TEST_P(EdgeCases, HugeScoresStayFinite) {
  for (const char* format : kEdgeFormats) {
    const kvs_layer layer = Layer(1, kDim, format);
    for (const int64_t winner : {3, 150, 399}) {
      Tokens tokens = GaussianTokens(layer, 400, random());
      std::ranges::fill(tokens.keys.Vector(winner), 10.0F);
      const Sequence sequence = Cache(context(), {layer}).NewSequence(tokens);
      const Array value = sequence.Read().values.Rows(winner, winner + 1);
      for (const int64_t rows : {1, 40}) {
        const Array output = sequence.Attend(Array({rows, 1, kDim}, 10)).output;
        EXPECT_LE(RelativeError(output.Rows(rows - 1, rows), value), KernelTolerance(layer))
            << format << ", token " << winner << ", " << rows << " rows";
      }
    }
  }
}

TEST_P(EdgeCases, LongSumsDoNotOverflowHeavy) {
  const Tokens block = WithZeroKeys(Array({4096, 1, kDim}, 100));
  auto options = Sized<kvs_attend_options>();
  options.splits = 1;
  for (const char* format : {"f16", "fib4"}) {
    const Sequence sequence = Cache(context(), {Layer(1, kDim, format)}).NewSequence();
    while (sequence.Length() < 131072) sequence.Append(block);
    // Every sealed token holds the same value, as do the 128 that are not sealed.
    Tensor sealed(Shape{1, 1, kDim});
    Must(kvs_sequence_read(sequence.get(), 0, kPage, nullptr, sealed.get(), nullptr));
    Array mean = sealed.Read();
    for (float& channel : mean.data) channel += (100 - channel) * 128 / 131072;
    const Attended result = sequence.Attend(Zeros(1), nullptr, 0, options);
    EXPECT_LE(RelativeError(result.output, mean), KernelTolerance(format)) << format;
    EXPECT_NEAR(result.lse.data[0], std::log(131072.0), 1e-3) << format;
  }
}

// A reservation takes the low addresses without touching them.
TEST_P(EdgeCases, PageOffsetsBeyond32Bits) {
  const kvs_layer layer = Layer(32, 256, "f16");
  const Cache cache(context(), {layer}, Budget(int64_t{20} << 30));
  const Sequence hog = cache.NewSequence();
  const Tokens token{Array({1, 32, 256}), Array({1, 32, 256}, 7)};
  for (const int64_t bytes : {int64_t{5} << 30, int64_t{17} << 30}) {
    Must(hog.TryReserve(bytes / cache.Info().unsealed_page_bytes * kPage));
    EXPECT_TRUE(AllNear(cache.NewSequence(token).Attend(token.keys).output, 7, 1e-5));
  }
}

void ExpectEachOneKeySequenceReturnsItsValue(kvs_context* context, int64_t count, int64_t heads) {
  constexpr int64_t kSmallDim = 8;
  const Cache cache(context, {Layer(heads, kSmallDim, "f16")});
  std::vector<Sequence> sequences;
  Array values({count, heads, kSmallDim});
  for (int64_t i = 0; i < count; ++i) {
    sequences.push_back(cache.NewSequence());
    std::fill_n(values.Vector(i).data(), heads * kSmallDim, static_cast<float>(i % 251));
  }
  std::vector<int64_t> offsets(count + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  Tensor zeros{Array(values.shape)};
  Tensor output(values.shape);
  Must(kvs_batch_append(Handles(sequences).data(), count, offsets.data(), 0, zeros.get(),
                        Tensor(values).get(), nullptr));
  Must(kvs_batch_attend(Handles(sequences).data(), count, offsets.data(), 0, zeros.get(), nullptr,
                        nullptr, nullptr, output.get(), nullptr));
  EXPECT_TRUE(Identical(output.Read(), values));
}

TEST_P(EdgeCases, HugeBatchesWriteEveryRowHeavy) {
  ExpectEachOneKeySequenceReturnsItsValue(context(), 65537, 1);
  ExpectEachOneKeySequenceReturnsItsValue(context(), 1025, 64);
}

TEST_P(EdgeCases, SplitMergeAssumesNoLayout) {
  for (const Layout layout : {Layout::kPadded, Layout::kHeadMajor}) {
    for (const char* format : {"f32", "fib4"}) {
      const AttentionCase spec{.layer = Layer(2, kDim, format),
                               .group = 2,
                               .members = {{4096, 3, 0}},
                               .splits = 8,
                               .layout = layout};
      EXPECT_TRUE(MatchesReference(context(), spec));
    }
  }
}

TEST_P(EdgeCases, KeyOffsetDoesNotRuinTheCodec) {
  const kvs_layer layer = Layer(1, 128, "fib4", "f16");
  const Cache cache(context(), {layer});
  const Tokens plain = GaussianTokens(layer, 1024, random());
  const Array direction = Gaussian({1, 128}, random());
  const Array offset =
      direction.Scaled(static_cast<float>(600 / std::sqrt(Dot(direction.data, direction.data))));
  Tokens shifted = plain;
  for (size_t i = 0; i < shifted.keys.data.size(); ++i)
    shifted.keys.data[i] += offset.data[i % 128];

  for (const int64_t rows : {1, 16}) {
    const Array queries = Gaussian({rows, 8, 128}, random());
    const auto error = [&](const Tokens& tokens) {
      return RelativeError(cache.NewSequence(tokens).Attend(queries).output,
                           ReferenceAttention(queries, tokens).output);
    };
    EXPECT_LE(error(plain), 0.12);
    EXPECT_LE(error(shifted), 1.25 * error(plain)) << rows << " rows";
  }
}

TEST_P(EdgeCases, ZeroKeysAndValuesSealAndAttend) {
  for (const char* format : kEdgeFormats) {
    const Tokens zeros = WithZeroKeys(Zeros(400));
    const Sequence sequence = Cache(context(), {Layer(1, kDim, format)}).NewSequence(zeros);
    EXPECT_TRUE(Identical(sequence.Read(), zeros)) << format;
    for (const int64_t rows : {1, 40}) {
      const Attended result = sequence.Attend(Gaussian({rows, 4, kDim}, random()));
      EXPECT_TRUE(AllNear(result.output, 0, 0)) << format;
      EXPECT_NEAR(result.lse.data.back(), std::log(400.0), 1e-4) << format;
    }
  }
}

// Scales are bf16, so sealed pages cover the whole range of the 16-bit pages that they come from.
TEST_P(EdgeCases, VeryLargeAndVerySmallValues) {
  kvs_cache_options options = Budget();
  options.recent_format = "bf16";
  for (const char* format : {"f32", "bf16", "fib4"}) {
    const kvs_layer layer = Layer(1, kDim, format);
    for (const float factor : {0x1p-60F, 0x1p60F}) {
      const Tokens unit = GaussianTokens(layer, 400, random());
      const Tokens tokens{unit.keys.Scaled(factor), unit.values.Scaled(factor)};
      const Sequence sequence = Cache(context(), {layer}, options).NewSequence(tokens);
      EXPECT_LE(RelativeError(sequence.Read().keys, tokens.keys), 0.1) << format;
      for (const int64_t rows : {1, 20}) {
        const Array queries = Gaussian({rows, 4, kDim}, random()).Scaled(1 / factor);
        EXPECT_TRUE(Matches(sequence.Attend(queries), ReferenceAttention(queries, sequence.Read()),
                            KernelTolerance(layer)))
            << format << " times " << factor;
      }
    }
  }
}

}  // namespace
}  // namespace kvsift::test
