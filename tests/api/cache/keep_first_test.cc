// Windows that keep the first tokens.
#include <gtest/gtest.h>

#include "api/shifting.h"
#include "support/sparse.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(KeptTokens);
using KeepFirst = ContextTest;

TEST_P(KeptTokens, EachQuerySeesThemAndItsWindow) {
  for (const auto& [format, window, keep] : {std::tuple("fib4", 200, 4), {"f16", 20, 70}}) {
    const kvs_layer layer = KeepingLayer(Layer(2, 64, format), window, keep);
    const Sequence sequence = Cache(context(), {layer}).NewSequence();
    for (const int64_t count : {2, 1, 100, 1, 400, 1}) {
      SCOPED_TRACE(testing::Message() << format << ", after " << sequence.Length());
      const Tokens fresh = GaussianTokens(layer, count, random());
      const Array queries = Gaussian({std::min<int64_t>(count, 50), 4, 64}, random());
      EXPECT_TRUE(AttendsToWhatItHolds(sequence, queries, &fresh));
    }
    EXPECT_GT(sequence.First(), WholePages(keep));
    auto options = Sized<kvs_attend_options>();
    options.splits = 3;
    for (const int64_t own_window : {0, 10, 503}) {
      options.window = own_window;
      options.flags = own_window == 0 ? KVS_ATTEND_NAIVE : 0;
      EXPECT_TRUE(AttendsToWhatItHolds(sequence, Gaussian({2, 4, 64}, random()), nullptr, options));
    }
  }
}

TEST_P(KeptTokens, AMaskHidesThemButRevealsNothingBetween) {
  const kvs_layer layer = KeepingLayer(Layer(1, 16, "f32"), 30, 4);
  const Sequence sequence =
      Cache(context(), {layer}).NewSequence(GaussianTokens(layer, 300, random()));
  const Array queries = Gaussian({2, 1, 16}, random());
  Array shown({1, 1, 300}, 1);
  shown.data[2] = shown.data[290] = 0;
  Array bias = HiddenByLayer(sequence, queries, 300);
  for (const int64_t row : {0, 1}) bias.Vector(row)[2] = bias.Vector(row)[290] = -kInf;
  const Tensor mask(shown, Type::kBool);
  auto options = Sized<kvs_attend_options>();
  options.mask = mask.get();
  EXPECT_TRUE(Matches(sequence.Attend(queries, nullptr, 0, options),
                      ReferenceAttention(queries, ReadAll(sequence), {}, &bias), 1e-5));
  options.flags = KVS_ATTEND_MASK_REVEALS;
  options.window = 3;
  EXPECT_TRUE(Matches(sequence.Attend(queries, nullptr, 0, options),
                      ReferenceAttention(queries, ReadAll(sequence), {.causal = false}, &bias),
                      1e-5));
}

// Two chains of drafts, which lie in turns. Some are kept by their place, but not by their row.
TEST_P(KeptTokens, ADraftIsKeptByItsPlace) {
  constexpr int64_t kDrafts = 12;
  const kvs_layer layer = KeepingLayer(Layer(1, 16, "f32"), 2, 5);
  Array tree({1, kDrafts, kDrafts});
  for (int64_t row = 0; row < kDrafts; ++row) {
    for (int64_t draft = row; draft >= 0; draft -= 2) tree.Vector(0, row)[draft] = 1;
  }
  const Tensor mask(tree, Type::kBool);
  auto options = Sized<kvs_attend_options>();
  options.flags = KVS_ATTEND_TREE;
  options.mask = mask.get();
  for (const int64_t length : {2, 300}) {
    const Sequence sequence =
        Cache(context(), {layer}).NewSequence(GaussianTokens(layer, length, random()));
    const Tokens drafts = GaussianTokens(layer, kDrafts, random());
    const Array queries = Gaussian({kDrafts, 1, 16}, random());
    const Array output = sequence.Attend(queries, &drafts, 0, options).output;
    const Sequence forks[] = {sequence.Fork(), sequence.Fork()};
    for (int64_t row = 0; row < kDrafts; ++row) {
      const Tokens draft = drafts.Rows(row, row + 1);
      EXPECT_LE(RelativeError(output.Rows(row, row + 1),
                              forks[row % 2].Attend(queries.Rows(row, row + 1), &draft).output),
                1e-5)
          << row;
    }
  }
}

TEST_P(KeptTokens, SparseAttentionReadsThemExactlyAndListsMayNameThem) {
  const kvs_layer layer = KeepingLayer(IndexedLayer(Layer(1, 64)), 400, 4);
  const Tokens tokens = GaussianTokens(layer, 800, random());
  const Sequence sequence = Cache(context(), {layer}).NewSequence(tokens);
  const Array query = tokens.keys.Rows(2, 3).Scaled(4);
  const Sampled sampled = AttendSparse(sequence, query, TokenBudget(8, 1, KVS_RULE_TOP_K));
  ASSERT_FALSE(sampled.dense);
  EXPECT_LE(RelativeError(sampled.attended.output, tokens.values.Rows(2, 3)), 2e-3);
  EXPECT_EQ(sampled.tokens_read.data[0], 4 + 400 - 4 * kPage + 8);

  Tensor output(query.shape);
  kvs_sequence* handle = sequence.get();
  const auto attend = [&](int64_t position) {
    kvs_error* error = kvs_batch_attend_positions(
        &handle, 1, nullptr, 0, Tensor(query).get(), nullptr, nullptr, nullptr,
        Tensor({1, 1, 1}, {position}, Type::kInt32).get(), nullptr, output.get(), nullptr);
    return error != nullptr ? error : kvs_context_check(context(), nullptr);
  };
  Must(attend(3));
  EXPECT_LE(RelativeError(output.Read(), tokens.values.Rows(3, 4)), 2e-3);
  EXPECT_NE(CodeOf(attend(100)), KVS_OK);
}

TEST_F(KeepFirst, AnEndlessStreamFitsTheBudgetThatMaxTokensGives) {
  const kvs_layer layer = KeepingLayer(Layer(1, 8), 100, 200);
  auto options = Sized<kvs_cache_options>();
  options.max_tokens = 1 << 20;
  options.max_sequences = 1;
  const Cache cache(context(), {layer}, options);
  EXPECT_EQ(cache.Info().keep_first, 200);
  EXPECT_LE(cache.Usage().bytes_free, 12 * cache.Info().unsealed_page_bytes);
  const Tokens first = GaussianTokens(layer, 200, random());
  const Sequence sequence = cache.NewSequence(first);
  for (int chunk = 0; chunk < 100; ++chunk) sequence.Append(GaussianTokens(layer, 37, random()));
  EXPECT_TRUE(Identical(ReadAll(sequence).Rows(0, 200), first.Rounded(kHalf)));

  Tensor key(Shape{1, 1, 8});
  EXPECT_TRUE(Fails(kvs_sequence_read(sequence.get(), 0, 300, key.get(), nullptr, nullptr),
                    KVS_OUT_OF_RANGE, {"first is 300"}));
  EXPECT_TRUE(
      Fails(kvs_sequence_truncate(sequence.get(), 300), KVS_FAILED_PRECONDITION, {"freed"}));
  sequence.Truncate(150);
  EXPECT_TRUE(Identical(sequence.Read(), first.Rows(0, 150).Rounded(kHalf)));
}

TEST_F(KeepFirst, TheKeptTokensOfALongStreamAreStillAPrefix) {
  const Model model(context(), {KeepingLayer(Layer(1, 16), 50, 128)});
  const Sequence sequence = model.Fed(CountingIds(600));
  for (const int64_t length : {600, 128}) {
    const Ids ids = CountingIds(length);
    EXPECT_EQ(Publish(sequence, PromptOf(ids)), length);
    EXPECT_TRUE(Identical(ReadAll(model.Find(PromptOf(ids))), ReadAll(sequence).Rows(0, length)));
  }
}

TEST_F(KeepFirst, ItNeedsAWindowToMatterAndMustNotBeNegative) {
  EXPECT_EQ(Cache(context(), {KeepingLayer(Layer(1, 8), 0, 4)}).Info().keep_first, 0);
  const kvs_cache_options options = Budget();
  for (const kvs_layer& layer : {KeepingLayer(Layer(1, 8), 9, -1), KeepingLayer(Layer(1, 8), 0, -1),
                                 KeepingLayer(EntryLayer(64, "bf16", 1), 9, 4)}) {
    const kvs_layer* pointer = &layer;
    EXPECT_TRUE(Invalid(
        MakeAndDestroy(kvs_cache_destroy, kvs_cache_create, context(), &pointer, 1, &options),
        {"layers[0]", "keep_first is"}));
  }
}

}  // namespace
}  // namespace kvsift::test
