// A cache's index follows its sequence through appends, forks, truncation and windows.
#include <gtest/gtest.h>

#include <algorithm>

#include "support/errors.h"
#include "support/index.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(CacheIndex);
using CacheIndexMemory = ContextTest;

constexpr const char* kKeyFormats[] = {"f16", "f32", "bf16", "fp8", "fib4"};

testing::AssertionResult Follows(const Index& view, const Sequence& sequence, Random& random) {
  const kvs_index_info info = view.Info();
  if (info.tokens != sequence.Length()) {
    return testing::AssertionFailure() << info.tokens << " tokens, not " << sequence.Length();
  }
  return ScoresFollowEntries(view, Gaussian({1, 2 * info.heads, info.dim}, random),
                             KVS_SCORING_UNQUANTISED, &sequence);
}

Shape CodedRange(const Index& view) { return {view.Info().first_coded, view.Info().end_coded}; }

TEST_P(CacheIndex, FollowsAppendsOverEveryKeyFormat) {
  for (const char* format : kKeyFormats) {
    SCOPED_TRACE(format);
    const kvs_layer layer = IndexedLayer(Layer(2, 40, format));
    const Tokens tokens = GaussianTokens(layer, 600, random());
    const Cache cache(context(), {layer});
    const Sequence sequence = cache.NewSequence();
    const Index view(sequence);
    for (const int64_t length : {0, 1, 130, 255, 256, 600}) {
      sequence.Append(tokens.Rows(sequence.Length(), length));
      EXPECT_TRUE(Follows(view, sequence, random()));
    }
    // The first page is never sealed, and the others wait until 64 tokens follow them.
    EXPECT_EQ(CodedRange(view), Shape({kPage, (600 - 64) / kPage * kPage}));
    EXPECT_TRUE(EntriesDescribe(view, tokens.keys));
    EXPECT_TRUE(Identical(view.Read(), Index(cache.NewSequence(tokens)).Read()));
  }
}

TEST_P(CacheIndex, TakesOtherIndexFormatsAndBf16Means) {
  kvs_cache_options options = Budget();
  options.recent_format = "bf16";
  options.seed = 3;
  for (const char* format : {"fib(4,32)", "fib2", "fib4"}) {
    const kvs_layer layer = IndexedLayer(Layer(2, 72), format);
    const Tokens tokens = GaussianTokens(layer, 400, random()).Rounded(kBfloat);
    const Sequence sequence = Cache(context(), {layer}, options).NewSequence(tokens);
    const Index view(sequence);
    EXPECT_TRUE(EntriesDescribe(view, tokens.keys));
    EXPECT_TRUE(Follows(view.Head(1), sequence, random()));
    EXPECT_TRUE(
        ScoresFollowEntries(view, Gaussian({2, 2, 72}, random()), KVS_SCORING_GRAM, &sequence));
  }
}

TEST_P(CacheIndex, LeavesTheTokensAndDenseAttentionAsTheyWere) {
  for (const char* format : kKeyFormats) {
    const kvs_layer layer = Layer(2, 32, format);
    const Tokens tokens = GaussianTokens(layer, 500, random());
    const Sequence plain = Cache(context(), {layer}).NewSequence(tokens);
    const Sequence indexed = Cache(context(), {IndexedLayer(layer)}).NewSequence(tokens);
    EXPECT_TRUE(Identical(indexed.Read(), plain.Read())) << format;
    const Array queries = Gaussian({1, 4, 32}, random());
    EXPECT_LE(RelativeError(indexed.Attend(queries).output, plain.Attend(queries).output), 1e-5)
        << format;
  }
}

TEST_P(CacheIndex, ForksShareEntriesAndThenPart) {
  for (const char* format : {"f16", "fib4"}) {
    const kvs_layer layer = IndexedLayer(Layer(2, 32, format));
    const Cache cache(context(), {layer});
    Tokens tokens = GaussianTokens(layer, 450, random());
    const Sequence parent = cache.NewSequence(tokens);
    const Entries before = Index(parent).Read();
    const int64_t bytes = cache.BytesUsed();
    const Sequence fork = parent.Fork();
    const Index view(fork);
    EXPECT_EQ(cache.BytesUsed(), bytes);

    tokens.Extend(GaussianTokens(layer, 300, random()));
    fork.Append(tokens.Rows(450, 750));
    EXPECT_TRUE(Identical(Index(parent).Read(), before));
    parent.Append(GaussianTokens(layer, 300, random()));
    EXPECT_TRUE(Identical(view.Read(), Index(cache.NewSequence(tokens)).Read())) << format;
    EXPECT_TRUE(Follows(view, fork, random()));
  }
}

TEST_P(CacheIndex, FollowsTruncationIntoASealedPage) {
  for (const std::string format : {"f16", "f32", "fp8", "fib4"}) {
    SCOPED_TRACE(format);
    const kvs_layer layer = IndexedLayer(Layer(2, 32, format.c_str()));
    const Sequence sequence =
        Cache(context(), {layer}).NewSequence(GaussianTokens(layer, 700, random()));
    const Index view(sequence);
    for (const int64_t length : {690, 384, 300}) {
      sequence.Truncate(length);
      EXPECT_LE(view.Info().end_coded, length);
      EXPECT_TRUE(Follows(view, sequence, random()));
    }
    Array keys = sequence.Read().keys;
    const Array kept_mean = view.Read(4 * kPage, 1).means;
    const Tokens more = GaussianTokens(layer, 300, random());
    keys.Extend(more.keys);
    sequence.Append(more);
    EXPECT_TRUE(Follows(view, sequence, random()));
    // The reopened page, number 4, keeps its mean if its keys are compressed. Otherwise it is
    // indexed afresh from what it then holds.
    if (format == "fp8" || format == "fib4") {
      EXPECT_TRUE(Identical(view.Read(4 * kPage, 1).means, kept_mean));
    } else {
      const Array reopened = keys.Rows(4 * kPage, 5 * kPage);
      EXPECT_LE(RelativeError(view.Read(4 * kPage, kPage).means,
                              Index(context(), reopened, IndexOptions("fib1")).Read().means),
                0x1p-8);
    }
    sequence.Truncate(0);
    EXPECT_TRUE(Follows(view, sequence, random()));
  }
}

TEST_P(CacheIndex, NeverFindsTokensThatAWindowFreed) {
  for (const char* format : {"f16", "fib4"}) {
    const kvs_layer layer = WindowedLayer(IndexedLayer(Layer(1, 32, format)), 400);
    const Sequence sequence = Cache(context(), {layer}).NewSequence();
    const Index view(sequence);
    for (int step = 0; step < 4; ++step) {
      sequence.Append(GaussianTokens(layer, 270, random()));
      EXPECT_TRUE(Follows(view, sequence, random())) << format;
    }
    ASSERT_GT(sequence.First(), 0);
    EXPECT_EQ(view.Info().first_coded, sequence.First());
    EXPECT_TRUE(
        Fails(kvs_index_read(view.get(), 64, nullptr, Tensor(Shape{1, 1}).get(), nullptr, nullptr),
              KVS_OUT_OF_RANGE, {"64"}));
    Array found = view.Search(view.Prepare(Gaussian({1, 1, 32}, random())), 1080).ranking.indices;
    EXPECT_EQ(std::ranges::count(found.data, -1), sequence.First());
    std::erase(found.data, -1);
    EXPECT_EQ(std::ranges::min(found.data), sequence.First());
  }
}

TEST_P(CacheIndex, SearchReturnsTheCachesValues) {
  kvs_layer latent = Layer(2, 32);
  latent.flags = KVS_LAYER_VALUES_IN_KEYS;
  latent.value_dim = 16;
  for (const kvs_layer& layer :
       {Layer(2, 32, "f16"), Layer(2, 32, "fib4", "fp8"), Layer(2, 32), latent}) {
    const Sequence sequence =
        Cache(context(), {IndexedLayer(layer)}).NewSequence(GaussianTokens(layer, 400, random()));
    const Index view = Index(sequence).Head(1);
    const Query query = view.Prepare(Gaussian({1, 1, 32}, random()));
    const Found found = view.Search(query, 400);
    ASSERT_TRUE(Identical(found.ranking, SortedTopK(view.Score(query), 400)));
    const Array values = OneHead(sequence.Read().values, 1);
    Array expected;
    for (const float token : found.ranking.indices.data) {
      expected.Extend(values.Rows(static_cast<int64_t>(token), static_cast<int64_t>(token) + 1));
    }
    expected.shape = {1, 400, values.dim()};
    EXPECT_LE(RelativeError(found.values, expected), 1e-6) << layer.keys;
  }
}

TEST_F(CacheIndexMemory, ViewNamesItsLayerAndKeepsThePagesAlive) {
  const kvs_layer layer = IndexedLayer(Layer(2, 32));
  Cache cache(context(), {Layer(1, 8), layer, SharedLayer(1)});
  Sequence sequence = cache.NewSequence();
  sequence.Append(GaussianTokens(layer, 400, random()), 1);
  const Index view(sequence, 1);
  const Array queries = Gaussian({1, 2, 32}, random());
  const Array scores = view.Score(queries);
  EXPECT_EQ(view.Info().layer, 1);
  EXPECT_TRUE(Identical(Index(sequence, 2).Score(queries), scores));
  sequence.Destroy();
  cache.Destroy();
  EXPECT_TRUE(Identical(view.Score(queries), scores));
}

TEST_F(CacheIndexMemory, Fib1AddsAtMost24BytesAToken) {
  for (const char* format : kKeyFormats) {
    const kvs_layer layer = Layer(8, 128, format);
    const Cache cache(context(), {layer, IndexedLayer(layer)});
    const kvs_layer_info plain = cache.Info(0);
    const int64_t added =
        cache.Info(1).sealed_page_bytes -
        (plain.sealed_page_bytes != 0 ? plain.sealed_page_bytes : plain.unsealed_page_bytes);
    EXPECT_LE(added, kPage * 8 * 24) << format;
    EXPECT_GE(added, kPage * 8 * (16 + 2)) << format;
  }
}

TEST_F(CacheIndexMemory, MaxTokensCoversTheIndexAndEveryByteComesBack) {
  auto options = Sized<kvs_cache_options>();
  options.max_tokens = 5000;
  options.max_sequences = 1;
  for (const char* format : {"f16", "fib4"}) {
    const kvs_layer layer = IndexedLayer(Layer(1, 8, format), "fib8");
    const Cache cache(context(), {layer}, options);
    Sequence sequence = cache.NewSequence();
    EXPECT_TRUE(Succeeds(sequence.TryAppend(GaussianTokens(layer, 5000, random())))) << format;
    Index view(sequence);
    sequence.Destroy();
    EXPECT_GT(cache.BytesUsed(), 0);
    view.Destroy();
    EXPECT_EQ(cache.BytesUsed(), 0);
  }
}

}  // namespace
}  // namespace kvsift::test
