// When pages are sealed, and what they then hold.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/cache.h"
#include "support/codec.h"
#include "support/errors.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Sealing);

struct Schedule {
  int64_t recent_tokens;
  int64_t max_rollback;
  int64_t wait;  // Tokens that follow a page when it is sealed.
};

TEST_P(Sealing, FollowsTheScheduleTokenByToken) {
  const kvs_layer layer = Layer(1, 8);
  const Tokens tokens = GaussianTokens(layer, 400, random()).Rounded(kHalf);
  for (const Schedule schedule :
       {Schedule{0, 0, 64}, Schedule{192, 0, 192}, Schedule{10, 100, 100},
        Schedule{KVS_NONE, 0, 64}, Schedule{5, KVS_NONE, 5}, Schedule{KVS_NONE, KVS_NONE, 0}}) {
    kvs_cache_options options = Budget();
    options.recent_tokens = schedule.recent_tokens;
    options.max_rollback = schedule.max_rollback;
    const Cache cache(context(), {layer}, options);
    const Sequence sequence = cache.NewSequence();
    for (int64_t length = 1; length <= tokens.count(); ++length) {
      SCOPED_TRACE(testing::Message() << "length " << length << ", wait " << schedule.wait);
      sequence.Append(tokens.Rows(length - 1, length));
      const int64_t pages = (length + kPage - 1) / kPage;
      const int64_t sealed = std::max<int64_t>(0, (length - schedule.wait) / kPage - 1);
      ASSERT_EQ(cache.Usage().sealed_pages, sealed);
      ASSERT_EQ(cache.Usage().unsealed_pages, pages - sealed);
      const Tokens stored = sequence.Read();
      for (int64_t page = 0; page < pages; ++page) {
        const int64_t end = std::min(length, (page + 1) * kPage);
        const bool exact{Identical(stored.Rows(page * kPage, end), tokens.Rows(page * kPage, end))};
        ASSERT_EQ(exact, page == 0 || page > sealed) << "page " << page;
      }
    }
  }
}

TEST_P(Sealing, FloatFormatsAreStoredAsTheyAre) {
  const Cache cache(context(), {Layer(2, 24, "f32"), Layer(2, 24, "f16"), Layer(2, 24, "bf16"),
                                Layer(2, 24, "bf16", "f32")});
  const Tokens tokens = GaussianTokens(Layer(2, 24), 400, random());
  const Sequence sequence = cache.NewSequence();
  for (int64_t layer = 0; layer < 4; ++layer) {
    sequence.Append(tokens, layer);
    EXPECT_EQ(cache.Info(layer).sealed_page_bytes, 0);
  }
  EXPECT_EQ(cache.Usage().sealed_pages, 0);
  EXPECT_TRUE(Identical(sequence.Read(0), tokens));
  EXPECT_TRUE(Identical(sequence.Read(1), tokens.Rounded(kHalf)));
  EXPECT_TRUE(Identical(sequence.Read(2), tokens.Rounded(kBfloat)));
  EXPECT_TRUE(Identical(sequence.Read(3), {tokens.keys.Rounded(kBfloat), tokens.values}));
}

TEST_P(Sealing, FloatHalfOfAMixedLayerSurvivesSealing) {
  const Cache cache(context(), {Layer(2, 24, "f16", "fib4"), Layer(2, 24, "fib4", "f16")});
  const Tokens tokens = GaussianTokens(Layer(2, 24), 400, random());
  const Sequence sequence = cache.NewSequence(tokens);
  sequence.Append(tokens, 1);
  EXPECT_EQ(cache.Usage().sealed_pages, 8);
  EXPECT_TRUE(Identical(sequence.Read(0).keys, tokens.keys.Rounded(kHalf)));
  EXPECT_TRUE(Identical(sequence.Read(1).values, tokens.values.Rounded(kHalf)));
}

// Rebuilds a sealed page from the public codec. The mean's last bit depends on the order of its
// sum, so the keys are multiples of 1/16, whose sums are exact in any order.
TEST_P(Sealing, PageIsCentredThenEncodedWithTheUnbiasedScale) {
  for (const char* format : {"fib2", "fib4", "fib5", "fib(4,32)"}) {
    const kvs_layer layer = Layer(1, 64, format);
    Tokens tokens = GaussianTokens(layer, 3 * kPage, random()).Rounded(kHalf);
    for (float& key : tokens.keys.data) key = 20 + std::round(key * 16) / 16;
    kvs_cache_options cache_options = Budget();
    cache_options.seed = 77;
    const Tokens stored =
        Cache(context(), {layer}, cache_options).NewSequence(tokens).Read().Rows(kPage, 2 * kPage);

    Tokens page = tokens.Rows(kPage, 2 * kPage);
    page.keys.shape = page.values.shape = {kPage, 64};
    Array mean({1, 64});
    for (size_t i = 0; i < page.keys.data.size(); ++i)
      mean.data[i % 64] += page.keys.data[i] / kPage;
    mean = mean.Rounded(kHalf);
    Array centred = stored.keys;
    for (size_t i = 0; i < page.keys.data.size(); ++i) {
      page.keys.data[i] -= mean.data[i % 64];
      centred.data[i] -= mean.data[i % 64];
    }

    auto options = Sized<kvs_codec_options>();
    options.seed = 77;
    options.scale_rule = KVS_SCALE_UNBIASED;
    const Codec value_codec(context(), format, 64, options);
    options.search_gains = 1;
    const Codec key_codec(context(), format, 64, options);
    Tokens expected{key_codec.Decode(key_codec.Encode(page.keys)),
                    value_codec.Decode(value_codec.Encode(page.values))};
    expected.keys.shape = expected.values.shape = stored.keys.shape;
    EXPECT_LE(RelativeError(centred, expected.keys), 1e-5) << format;
    EXPECT_LE(RelativeError(stored.values, expected.values), 1e-5) << format;
  }
}

TEST_P(Sealing, Fp8PagesHoldValuesBeyond448) {
  const kvs_layer layer = Layer(1, 64, "fp8");
  const Tokens unit = GaussianTokens(layer, 400, random());
  for (const float factor : {1.0F, 5000.0F}) {
    const Tokens tokens{unit.keys.Scaled(factor), unit.values.Scaled(factor)};
    const Tokens stored = Cache(context(), {layer}).NewSequence(tokens).Read();
    EXPECT_LE(RelativeError(stored.keys, tokens.keys), 0x1p-5) << factor;
    EXPECT_LE(RelativeError(stored.values, tokens.values), 0x1p-5) << factor;
  }
}

TEST_P(Sealing, ChunkingDoesNotChangeWhatIsStored) {
  for (const char* format : {"fp8", "fib1", "fib3", "fib4", "fib8", "fib(4,32)"}) {
    const kvs_layer layer = Layer(2, 24, format);
    const Cache cache(context(), {layer});
    const Tokens tokens = GaussianTokens(layer, 470, random());
    const Tokens whole = cache.NewSequence(tokens).Read();
    for (const int64_t chunk : {1, 7, 63, 64, 65, 200}) {
      const Sequence sequence = cache.NewSequence();
      for (int64_t begin = 0; begin < tokens.count(); begin += chunk) {
        sequence.Append(tokens.Rows(begin, std::min(tokens.count(), begin + chunk)));
      }
      EXPECT_TRUE(Identical(sequence.Read(), whole)) << format << " in chunks of " << chunk;
    }
  }
}

TEST_P(Sealing, PageDependsOnlyOnItsOwnTokensAsRounded) {
  for (const bool bfloat : {false, true}) {
    const kvs_layer layer = Layer(2, 32);
    kvs_cache_options options = Budget();
    options.recent_format = bfloat ? "bf16" : "f16";
    const Cache cache(context(), {layer}, options);
    const Tokens tokens = GaussianTokens(layer, 3 * kPage, random());
    const Tokens rounded = tokens.Rounded(bfloat ? kBfloat : kHalf);
    Tokens moved = GaussianTokens(layer, 3 * kPage, random());
    moved.Extend(rounded.Rows(kPage, 2 * kPage));
    moved.Extend(GaussianTokens(layer, 100, random()));
    const Tokens stored = cache.NewSequence(tokens).Read();
    EXPECT_TRUE(Identical(stored.Rows(0, kPage), rounded.Rows(0, kPage)));
    EXPECT_TRUE(Identical(stored.Rows(kPage, 2 * kPage),
                          cache.NewSequence(moved).Read().Rows(3 * kPage, 4 * kPage)));
  }
}

TEST_P(Sealing, RaggedStridedAppendStoresWhatSeparateAppendsDo) {
  const kvs_layer layer = Layer(3, 24);
  const Cache cache(context(), {layer});
  const std::vector<int64_t> offsets = {0, 0, 330, 331, 331, 600};
  for (const Type type : {Type::kF32, Type::kF16, Type::kBf16}) {
    for (const Layout layout : {Layout::kPadded, Layout::kHeadMajor, Layout::kReversedRows}) {
      Tensor keys(Gaussian({600, 3, 24}, random()), type, layout);
      Tensor values(Gaussian({600, 3, 24}, random()), type, layout);
      const Tokens tokens{keys.Read(), values.Read()};
      std::vector<Sequence> batch;
      while (batch.size() < 5) batch.push_back(cache.NewSequence());
      Must(kvs_batch_append(Handles(batch).data(), 5, offsets.data(), 0, keys.get(), values.get(),
                            nullptr));
      for (size_t i = 0; i < batch.size(); ++i) {
        const Sequence alone = cache.NewSequence(tokens.Rows(offsets[i], offsets[i + 1]));
        EXPECT_TRUE(Identical(batch[i].Read(), alone.Read())) << "member " << i;
      }
    }
  }
}

TEST_P(Sealing, AnyRangeReadsIntoAnyTypeAndLayout) {
  const kvs_layer layer = Layer(3, 24);
  const Sequence sequence =
      Cache(context(), {layer}).NewSequence(GaussianTokens(layer, 400, random()));
  const Tokens whole = sequence.Read();
  for (const auto& [begin, end] : {std::pair{0, 1}, {63, 65}, {70, 90}, {100, 400}, {400, 400}}) {
    for (const Type type : {Type::kF32, Type::kF16, Type::kBf16}) {
      Tensor keys(Shape{end - begin, 3, 24}, type, Layout::kHeadMajor);
      Tensor values(Shape{end - begin, 3, 24}, type, Layout::kPadded);
      Must(kvs_sequence_read(sequence.get(), 0, begin, keys.get(), nullptr, nullptr));
      Must(kvs_sequence_read(sequence.get(), 0, begin, nullptr, values.get(), nullptr));
      EXPECT_TRUE(Identical(keys.Read(), RoundedTo(type, whole.keys.Rows(begin, end))));
      EXPECT_TRUE(Identical(values.Read(), RoundedTo(type, whole.values.Rows(begin, end))));
      EXPECT_TRUE(keys.GuardsIntact() && values.GuardsIntact());
    }
  }
}

// One differing code would move the result by far more than decoding's rounding can.
TEST_P(Sealing, SameCodesOnEveryInstructionSetAndThreadCount) {
  const Context baseline = MakeContext(1, kvs_instruction_set(0));
  for (const char* format : {"fp8", "fib1", "fib2", "fib3", "fib4", "fib5", "fib6", "fib8"}) {
    const kvs_layer layer = Layer(2, 80, format);
    const Tokens tokens = GaussianTokens(layer, 400, random());
    const Tokens here = Cache(context(), {layer}).NewSequence(tokens).Read();
    const Tokens there = Cache(baseline.get(), {layer}).NewSequence(tokens).Read();
    EXPECT_LE(RelativeError(here.keys, there.keys), 1e-6) << format;
    EXPECT_LE(RelativeError(here.values, there.values), 1e-6) << format;
  }
}

}  // namespace
}  // namespace kvsift::test
