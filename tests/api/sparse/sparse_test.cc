// Sparse attention is exactly attention over the tokens that it reports, whatever the call's shape.
#include "support/sparse.h"

#include <gtest/gtest.h>

#include "support/errors.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Sparse);

constexpr int64_t kTokens = 1111;

// Under each rule, and leaving the sequences as they are.
testing::AssertionResult BothRulesMatch(Step step, int64_t budget = 100) {
  step.append = false;
  if (auto result = MatchesItsDraw(step, TokenBudget(budget)); !result) return result;
  return MatchesItsDraw(step, TokenBudget(budget, 1, KVS_RULE_TOP_K));
}

TEST_P(Sparse, MatchesOverEveryStoredFormat) {
  const char* const formats[][2] = {{"f32", "f32"},   {"f16", "f16"},   {"bf16", "bf16"},
                                    {"fp8", "fp8"},   {"fib4", "fib4"}, {"fib2", "fib3"},
                                    {"fib8", "fib5"}, {"f16", "fib4"},  {"fib4", "f16"}};
  for (const auto& [keys, values] : formats) {
    const Sequence sequence =
        Filled(context(), IndexedLayer(Layer(2, 64, keys, values)), 600, random());
    EXPECT_TRUE(BothRulesMatch({{GaussianRequest(sequence, 8, random())}}));
  }
}

TEST_P(Sparse, MatchesWithEveryKindOfIndexAndSize) {
  for (const auto& [index, dim] : {std::pair{"fib1", 8},
                                   {"fib1", 128},
                                   {"fib1", 576},
                                   {"fib(4,32)", 72},
                                   {"fib2", 72},
                                   {"fib4", 40}}) {
    kvs_layer layer = IndexedLayer(Layer(1, dim), index);
    layer.value_dim = 56;
    const Sequence sequence = Filled(context(), layer, 600, random());
    EXPECT_TRUE(BothRulesMatch({{GaussianRequest(sequence, 4, random(), 1, 1)}}));
  }
}

TEST_P(Sparse, MatchesForAnyGroupAndLayout) {
  const Sequence sequence = Filled(context(), IndexedLayer(Layer(3, 32)), 600, random());
  for (const int64_t group : {1, 2, 3, 7, 17}) {
    EXPECT_TRUE(BothRulesMatch({{GaussianRequest(sequence, 3 * group, random())}})) << group;
  }
  for (const Layout layout : {Layout::kPadded, Layout::kHeadMajor, Layout::kReversedRows}) {
    EXPECT_TRUE(BothRulesMatch({.requests = {GaussianRequest(sequence, 6, random(), 2),
                                             GaussianRequest(sequence, 6, random())},
                                .layout = layout}));
  }
}

TEST_P(Sparse, KeepsToBudgetsFromOneTokenToAllButOne) {
  const Sequence sequence = Filled(context(), IndexedLayer(Layer(2, 16, "f32")), 9000, random());
  const int64_t candidates = (9000 - 64) / kPage * kPage - kPage;
  Step step{{GaussianRequest(sequence, 4, random())}};
  for (const int64_t budget : {int64_t{1}, int64_t{65}, int64_t{3000}, candidates - 1}) {
    EXPECT_TRUE(BothRulesMatch(step, budget)) << budget;
  }
  // The least share is raised to the floor.
  for (const double share : {1e-9, 0.125}) EXPECT_TRUE(MatchesItsDraw(step, ShareBudget(share)));
}

// Most estimated weights underflow, yet the whole budget is spent.
TEST_P(Sparse, KeepsToItsBudgetWhenAttentionIsPeakedOrFlat) {
  const Sequence sequence = Filled(context(), IndexedLayer(Layer(2, 16, "f32")), 5000, random());
  for (const float gain : {0.0F, 4.0F, 30.0F}) {
    Request request = GaussianRequest(sequence, 4, random());
    request.queries = request.queries.Scaled(gain);
    EXPECT_TRUE(BothRulesMatch({{request}}, 400)) << gain;
  }
}

TEST_P(Sparse, ACoveringBudgetGivesTheDenseResultAndSaysSo) {
  const Sequence sequence = Filled(context(), IndexedLayer(Layer(2, 32)), kTokens, random());
  const int64_t candidates = (kTokens - 64) / kPage * kPage - kPage;
  const Request request = GaussianRequest(sequence, 4, random());
  const Attended dense = sequence.Attend(request.queries);
  for (const kvs_sparse_options& sparse :
       {TokenBudget(candidates), TokenBudget(INT64_MAX), ShareBudget(1),
        TokenBudget(candidates, 1, KVS_RULE_TOP_K)}) {
    const Sampled sampled = AttendSparse(sequence, request.queries, sparse);
    EXPECT_TRUE(sampled.dense);
    EXPECT_TRUE(Identical(sampled.attended.output, dense.output));
    EXPECT_TRUE(Identical(sampled.attended.lse, dense.lse));
    EXPECT_TRUE(MatchesItsDraw({{request}}, sparse));
  }
}

TEST_P(Sparse, GoesDenseOnlyWhenThatIsCheaper) {
  const Sequence sequence = Filled(context(), IndexedLayer(Layer(1, 64)), 16384, random());
  const Request request = GaussianRequest(sequence, 4, random());
  for (const double share : {0.02, 0.95}) {
    kvs_sparse_options sparse = ShareBudget(share);
    sparse.flags = 0;
    EXPECT_EQ(AttendSparse(sequence, request.queries, sparse).dense, share > 0.5);
    EXPECT_TRUE(MatchesItsDraw({{request}}, sparse));
  }
  // Several queries read more than one budget, which as many rows of one query do not.
  kvs_sparse_options sparse = ShareBudget(0.15);
  sparse.flags = 0;
  EXPECT_FALSE(AttendSparse(sequence, Gaussian({1, 64, 64}, random()), sparse).dense);
  EXPECT_TRUE(AttendSparse(sequence, Gaussian({16, 4, 64}, random()), sparse).dense);
}

TEST_P(Sparse, TakesScalesSoftCapsAndSinks) {
  for (const char* format : {"f32", "fib4"}) {
    const Sequence sequence =
        Filled(context(), IndexedLayer(Layer(2, 32, format)), kTokens, random());
    const std::vector<float> sinks = {7, -3, 12, 0};
    for (const AttentionRules& rules : {AttentionRules{.scale = 0.05F},
                                        {.scale = -0.2F},
                                        {.softcap = 1},
                                        {.sinks = sinks},
                                        {.softcap = 2, .sinks = sinks}}) {
      EXPECT_TRUE(BothRulesMatch({{GaussianRequest(sequence, 4, random(), 2, 2)}, rules}));
    }
  }
}

TEST_P(Sparse, TakesUpToSixteenQueries) {
  for (const char* format : {"f32", "fib4"}) {
    const Sequence sequence = Filled(context(), IndexedLayer(Layer(2, 16, format)), 700, random());
    for (const auto& [rows, fresh] :
         {std::pair{4, 0}, {5, 5}, {2, 70}, {3, 1}, {16, 16}, {17, 17}}) {
      EXPECT_TRUE(BothRulesMatch({{GaussianRequest(sequence, 6, random(), rows, fresh)}}));
    }
    EXPECT_TRUE(
        BothRulesMatch({{GaussianRequest(sequence, 6, random(), 4, 4)}, {.causal = false}}));
  }
}

TEST_P(Sparse, SeveralQueriesGoDenseIfTheirDrawMightNotFitTheReport) {
  const Sequence sequence = Filled(context(), IndexedLayer(Layer(1, 16)), 700, random());
  const Sequence other = sequence.Fork();
  const Step step{
      {GaussianRequest(sequence, 2, random(), 3), GaussianRequest(other, 2, random(), 1)}};
  const Attended dense = sequence.Attend(step.requests[0].queries);
  for (const int64_t capacity : {50 + 1, 3 * 50, 3 * 50 + 1}) {
    const std::vector<Sampled> results = AttendSparse(step, TokenBudget(50), capacity);
    EXPECT_EQ(results[0].dense, capacity <= 150);
    EXPECT_FALSE(results[1].dense);
    if (!results[0].dense) continue;
    EXPECT_EQ(results[0].Count(0), 0);
    EXPECT_TRUE(Matches(results[0].attended, dense, KernelTolerance(sequence.Described(0))));
  }
}

TEST_P(Sparse, SealedPagesThatSomeQueryCannotSeeAreAttendedExactly) {
  kvs_cache_options options = Budget();
  options.recent_tokens = KVS_NONE;
  options.max_rollback = KVS_NONE;
  const kvs_layer layer = IndexedLayer(Layer(2, 32, "f32"));
  const Sequence sequence =
      Cache(context(), {layer}, options).NewSequence(GaussianTokens(layer, 640, random()));
  for (const int64_t rows : {1, 2, 9}) {
    EXPECT_TRUE(BothRulesMatch({{GaussianRequest(sequence, 4, random(), rows)}}));
  }
}

TEST_P(Sparse, DecodesAcrossTheSealingOfAPage) {
  const kvs_layer layer = IndexedLayer(Layer(2, 32));
  const Sequence sequence = Filled(context(), layer, 570, random());
  const Sequence twin = sequence.Fork();
  for (int step = 0; step < 5; ++step) {
    const Request request = GaussianRequest(sequence, 4, random(), 2, 2);
    EXPECT_TRUE(MatchesItsDraw({{request}}, TokenBudget(60)));
    twin.Append(request.fresh);
  }
  EXPECT_TRUE(Identical(sequence.Read(), twin.Read()));
}

TEST_P(Sparse, RaggedBatchMixesSparseDenseAndEmptyMembers) {
  const kvs_layer layer = IndexedLayer(Layer(2, 32));
  const Cache cache(context(), {layer});
  const int64_t members[][3] = {{900, 1, 1},  {0, 0, 0},     {0, 2, 0}, {700, 0, 0}, {40, 1, 1},
                                {4500, 3, 3}, {600, 20, 20}, {0, 1, 1}, {800, 0, 2}, {650, 1, 0}};
  std::vector<Sequence> sequences;
  sequences.reserve(std::size(members));
  Step step;
  for (const auto& [cached, rows, fresh] : members) {
    sequences.push_back(cache.NewSequence(GaussianTokens(layer, cached, random())));
    step.requests.push_back(GaussianRequest(sequences.back(), 4, random(), rows, fresh));
  }
  EXPECT_TRUE(BothRulesMatch(step));
  EXPECT_TRUE(MatchesItsDraw(step, ShareBudget(0.125)));
}

TEST_P(Sparse, ForksShareOneBatch) {
  const kvs_layer layer = IndexedLayer(Layer(2, 32));
  const Sequence parent = Filled(context(), layer, 700, random());
  const Sequence same = parent.Fork();
  const Sequence longer = parent.Fork();
  longer.Append(GaussianTokens(layer, 300, random()));
  Step step;
  for (const Sequence* sequence : {&parent, &same, &longer}) {
    step.requests.push_back(GaussianRequest(*sequence, 4, random(), 1, 1));
  }
  EXPECT_TRUE(MatchesItsDraw(step, TokenBudget(90)));
  EXPECT_TRUE(BothRulesMatch(step));
}

TEST_P(Sparse, NeverDrawsATruncatedToken) {
  for (const char* format : {"f32", "fib4"}) {
    const Sequence sequence =
        Filled(context(), IndexedLayer(Layer(2, 32, format)), kTokens, random());
    for (const int64_t length : {704, 650, 577}) {
      sequence.Truncate(length);
      EXPECT_TRUE(BothRulesMatch({{GaussianRequest(sequence, 4, random())}}, 400));
    }
    for (int step = 0; step < 2; ++step) {
      EXPECT_TRUE(
          MatchesItsDraw({{GaussianRequest(sequence, 4, random(), 2, 2)}}, TokenBudget(99)));
    }
  }
}

// The new keys take positions of a page that is still sealed.
TEST_P(Sparse, SeesNewKeysAfterACutIntoASealedPage) {
  const Sequence sequence = Filled(context(), IndexedLayer(Layer(1, 64, "fib4")), 400, random());
  sequence.Truncate(100);
  EXPECT_TRUE(MatchesItsDraw({{GaussianRequest(sequence, 4, random(), 1, 1)}}, TokenBudget(999)));
}

TEST_P(Sparse, StaysInsideAWindow) {
  for (const char* format : {"f32", "fib4"}) {
    for (const int64_t window : {100, 600, 5000}) {
      const kvs_layer layer = WindowedLayer(IndexedLayer(Layer(2, 16, format)), window);
      // The window's edge crosses into a new page among these queries.
      const Sequence sequence = Filled(context(), layer, 1108, random());
      for (const int64_t rows : {1, 4, 8}) {
        EXPECT_TRUE(BothRulesMatch({{GaussianRequest(sequence, 4, random(), rows, rows)}}))
            << window;
      }
    }
  }
}

TEST_P(Sparse, SharedLayerUsesItsSourcesIndex) {
  const kvs_layer layer = IndexedLayer(Layer(2, 32));
  const Sequence sequence =
      Cache(context(), {layer, SharedLayer(0)}).NewSequence(GaussianTokens(layer, 700, random()));
  EXPECT_TRUE(BothRulesMatch({.requests = {GaussianRequest(sequence, 4, random())}, .layer = 1}));
}

TEST_P(Sparse, ValuesMayBePartOfTheKeys) {
  for (const char* format : {"f16", "fp8", "fib4"}) {
    kvs_layer layer = IndexedLayer(Layer(1, 72, format));
    layer.flags = KVS_LAYER_VALUES_IN_KEYS;
    layer.value_dim = 48;
    const Sequence sequence = Filled(context(), layer, 700, random());
    EXPECT_TRUE(BothRulesMatch({{GaussianRequest(sequence, 8, random(), 1, 1)}}));
  }
}

TEST_P(Sparse, AskingForReportsChangesNothing) {
  const Sequence sequence = Filled(context(), IndexedLayer(Layer(2, 32)), 700, random());
  const Step step{{GaussianRequest(sequence, 4, random())}};
  const kvs_sparse_options sparse = TokenBudget(80);
  StepTensors bare(step);
  Must(bare.Call(kvs_batch_attend_sparse, &sparse));
  EXPECT_TRUE(Identical(bare.ResultOf(0).output, AttendSparse(step, sparse)[0].attended.output));
}

}  // namespace
}  // namespace kvsift::test
