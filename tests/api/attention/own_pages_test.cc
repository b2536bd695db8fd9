// A caller's table that mixes unsealed and sealed pages gives what a cache would.
#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "support/errors.h"
#include "support/placed_call.h"
#include "support/sparse.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(OwnPages);

// The same tokens in the caller's memory, with the pages sealed that the cache has sealed.
Problem MixedTwinOf(const Problem& cached) {
  Scenario scenario = cached.scenario;
  scenario.storage.source = Source::kMixed;
  Problem twin(scenario);
  for (size_t i = 0; i < twin.prompts.size(); ++i)
    twin.prompts[i].sealed = cached.prompts[i].sealed;
  return twin;
}

std::vector<Scenario> IndexedCaches() {
  const auto cache = [](const char* format, const char* index) {
    return Storage{.source = Source::kCache, .format = format, .index = index};
  };
  const std::vector<Prompt> prompts = {{1, 900}, {3, 600}, {0, 200}, {1, 30}, {20, 330}};
  return {
      {cache("fib4", "fib1"), prompts},
      {cache("fib4", "fib1"), prompts, {.window = 400, .alibi = true, .sinks = true, .softcap = 3}},
      {cache("fib8", "fib2"), prompts, {.padded = true, .mask = "bhqk"}, {1, 3, 48, 24}},
      {cache("fp8", "fib1"), prompts, {.flags = KVS_ATTEND_TREE, .mask = "b1qk"}},
      {cache("f16", "fib1"), prompts, {.chunk = 512}},
      {cache("fib3", "fib1"), prompts, {}, {1, 8, 72, 64, Values::kSlice}},
  };
}

TEST_P(OwnPages, DenseAttentionHasTheCachesBitsHeavy) {
  for (const Scenario& scenario : IndexedCaches()) {
    PlacedCall cached(context(), scenario);
    PlacedCall own(context(), MixedTwinOf(cached.problem));
    ASSERT_GT(own.keys.sealed->shape[0], 15);
    EXPECT_TRUE(Identical(own.problem.prompts[0].tokens, cached.problem.prompts[0].tokens));
    Must(cached.Attend());
    Must(own.Attend());
    EXPECT_TRUE(Identical(own.Results(), cached.Results())) << Describe(scenario);
  }
}

TEST_P(OwnPages, SparseAttentionHasTheCachesDrawAndBits) {
  for (const Scenario& scenario : IndexedCaches()) {
    PlacedCall cached(context(), scenario);
    PlacedCall own(context(), MixedTwinOf(cached.problem));
    for (const kvs_sparse_rule rule : {KVS_RULE_SAMPLE, KVS_RULE_TOP_K}) {
      const auto draw = [&](PlacedCall& call) {
        Tensor positions(Shape{std::ssize(scenario.prompts), scenario.heads.kv_heads, 3 * 50 + 1},
                         Type::kInt32);
        kvs_sparse_options sparse = TokenBudget(50, 9, rule);
        sparse.positions = positions.get();
        call.ClearResults();
        Must(call.AttendSparse(sparse));
        return positions.Read();
      };
      const Array drawn = draw(own);
      EXPECT_GE(drawn.Vector(0)[40], kPage) << "the first sequence went dense";
      EXPECT_TRUE(Identical(drawn, draw(cached))) << Describe(scenario);
      EXPECT_TRUE(Identical(own.Results(), cached.Results())) << Describe(scenario);
    }
  }
}

// On a GPU, only the device knows each sequence's queries and length.
TEST_P(OwnPages, SeveralQueriesSampleOnlyIfTheReportHasRoomForEach) {
  PlacedCall call(context(), {{.source = Source::kMixed, .format = "fib4", .index = "fib1"},
                              {{1, 900}, {3, 900}}});
  for (const int64_t room : {50 + 1, 3 * 50 + 1}) {
    Tensor dense(Shape{2}, Type::kBool);
    Tensor positions(Shape{2, 2, room}, Type::kInt32);
    kvs_sparse_options sparse = TokenBudget(50);
    sparse.dense = dense.get();
    sparse.positions = positions.get();
    Must(call.AttendSparse(sparse));
    Must(kvs_context_check(context(), nullptr));
    EXPECT_EQ(dense.Read().data, (std::vector<float>{0, room == 51 ? 1.0F : 0.0F}));
    EXPECT_EQ(positions.Read().Vector(1)[50] >= 0, room > 51);
  }
}

TEST_P(OwnPages, LayerNumberJoinsTheSeed) {
  PlacedCall call(context(),
                  {{.source = Source::kMixed, .format = "fib4", .index = "fib1"}, {{1, 900}}});
  Must(call.AttendSparse(TokenBudget(50)));
  const std::vector<Attended> first = call.Results();
  Must(call.AttendSparse(TokenBudget(50)));
  EXPECT_TRUE(Identical(call.Results(), first));
  call.keys.layer = 1;
  Must(call.AttendSparse(TokenBudget(50)));
  EXPECT_FALSE(Identical(call.Results(), first));
}

TEST_P(OwnPages, SealingFollowsItsListsAndOptions) {
  const kvs_layer layer = IndexedLayer(Layer(2, 32, "fib4", "fib3"));
  kvs_cache_options cache_options = Budget();
  auto options = Sized<kvs_page_format_options>();
  options.recent_format = cache_options.recent_format = "bf16";
  options.seed = cache_options.seed = 77;
  const Cache cache(context(), {layer}, cache_options);
  Tokens tokens = GaussianTokens(layer, 5 * kPage, random());
  const Tokens stored = cache.NewSequence(tokens).Read();
  Tokens expected = stored.Rows(3 * kPage, 4 * kPage);
  expected.Extend(stored.Rows(kPage, 2 * kPage));

  kvs_page_format* made = nullptr;
  Must(kvs_page_format_create(context(), &layer, &options, &made));
  const PageFormat format(made);
  const int64_t bytes = SealedPageBytes(format);
  EXPECT_EQ(bytes, cache.Info().sealed_page_bytes);
  tokens.keys.shape = tokens.values.shape = {5, kPage, 2, 32};
  const int64_t sources[] = {3, 1};
  const int64_t targets[] = {2, 0};
  for (const Layout layout : {Layout::kCompact, Layout::kHeadMajor}) {
    // The pages have a gap between them.
    Tensor room(Shape{3, bytes + 32}, Type::kBytes);
    const int64_t shape[] = {3, bytes};
    const int64_t strides[] = {bytes + 32, 1};
    kvs_tensor sealed = *room.get();
    sealed.shape = shape;
    sealed.strides = strides;
    Must(kvs_pages_seal(made, Tensor(tokens.keys, Type::kF32, layout).get(),
                        Tensor(tokens.values, Type::kF32, layout).get(), sources, targets, 2,
                        &sealed, nullptr));
    EXPECT_EQ(std::count(&room.bytes()[bytes], &room.bytes()[2 * strides[0]], 0xFF), bytes + 64);
    Tensor keys(expected.keys.shape);
    Tensor values(expected.values.shape);
    Must(kvs_pages_read(made, &sealed, targets, 2, keys.get(), values.get(), nullptr));
    EXPECT_TRUE(Identical(Tokens{keys.Read(), values.Read()}, expected));
  }
}

}  // namespace
}  // namespace kvsift::test
