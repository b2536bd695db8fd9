// Steps, on any device.
#include <gtest/gtest.h>

#include "api/stepper.h"
#include "api/streams.h"

namespace kvsift::test {
namespace {

using Steps = ContextTest;

TEST_F(Steps, MatchAppendsAsPagesOpenSealAndLeaveTheWindow) {
  Stepper stepper(context(), SteppedLayers(), {.max_batch = 4, .max_keys = 300});
  Twins empty = stepper.NewTwins(0);
  Twins sealing = stepper.NewTwins(190);
  Twins fork = sealing.Fork();
  for (const std::vector<Twins*>& batch : std::vector<std::vector<Twins*>>{
           {&sealing, &empty, &fork}, {&fork, &sealing}, {}, {&empty, &fork, &sealing}}) {
    Must(stepper.Begin(batch, {}));
    stepper.RunLayers();
    stepper.FinishAndCheck();
  }
  EXPECT_EQ(stepper.cache.Usage().sealed_pages, 2);
}

TEST_F(Steps, TakeRaggedChunksAndReopenASealedPage) {
  Stepper stepper(context(), {Layer(1, 64)},
                  {.max_batch = 3, .max_queries = 130, .max_keys = 500, .max_rows = 140});
  Twins chunked = stepper.NewTwins(127);
  Twins idle = stepper.NewTwins(5);
  Twins cut = stepper.NewTwins(260);
  cut.stepped.Truncate(100);
  cut.appended.Truncate(100);
  Must(stepper.Begin({&chunked, &idle, &cut}, {130, 0, 4}));
  stepper.RunLayers();
  stepper.FinishAndCheck();
}

TEST_F(Steps, AttendSparselyAsABatchDoes) {
  Stepper stepper(context(), {IndexedLayer(Layer(1, 64))}, {.max_batch = 3, .max_keys = 800});
  auto sparse = Sized<kvs_sparse_options>();
  sparse.budget_tokens = 64;
  sparse.flags = KVS_SPARSE_ALWAYS;
  stepper.sparse = &sparse;
  Twins sampled = stepper.NewTwins(639);
  Twins dense = stepper.NewTwins(20);
  Must(stepper.Begin({&dense, &sampled}, {}));
  stepper.RunLayers();
  stepper.FinishAndCheck();
}

TEST_F(Steps, AttendToListedPositionsAsABatchDoes) {
  Stepper stepper(context(), {Layer(1, 64)},
                  {.max_batch = 3, .max_queries = 2, .max_keys = 400, .max_rows = 4});
  Twins sealing = stepper.NewTwins(318);
  Twins brief = stepper.NewTwins(4);
  // A row lists sealed, unsealed and new tokens. The last row is past the batch, and is not read.
  Tensor positions({4, 1, 4}, {70, 318, 3, -1, 319, 200, 200, 0, 4, 1, -1, 2, 9999, -7, 0, 0},
                   Type::kInt32);
  auto options = Sized<kvs_attend_options>();
  options.positions = positions.get();
  stepper.options = &options;
  const OwnStream stream(context());
  Must(stepper.Begin({&sealing, &brief}, {2, 1}, stream.get()));
  const auto run = [&] { stepper.RunLayers(stream.get()); };
  GpuUnderTest() == nullptr ? run()
                            : Must(kvs_graph_launch(stream.Capture(run).get(), stream.get()));
  const kvs_sparse_options sparse{sizeof(sparse), 9};
  stepper.sparse = &sparse;
  EXPECT_TRUE(Invalid(stepper.TryAttend(0, stream.get()), {"positions", "sparse"}));
  stepper.sparse = nullptr;
  stepper.FinishAndCheck(stream.get());
}

TEST_F(Steps, ReportUnusedPlacesAsDense) {
  Stepper stepper(context(), {IndexedLayer(Layer(1, 64))}, {.max_batch = 3, .max_keys = 400});
  Tensor dense(Shape{3}, Type::kBool);
  auto sparse = Sized<kvs_sparse_options>();
  sparse.budget_tokens = 64;
  sparse.flags = KVS_SPARSE_ALWAYS;
  sparse.dense = dense.get();
  stepper.sparse = &sparse;
  Twins sampled = stepper.NewTwins(330);
  Must(stepper.Begin({&sampled}, {}));
  stepper.RunLayers();
  EXPECT_EQ(dense.Read().data, (std::vector<float>{0, 1, 1}));
  sparse.dense = nullptr;
  stepper.FinishAndCheck();
}

TEST_F(Steps, ReadNoMaskOrPaddingPastTheBatch) {
  constexpr int64_t kKeys = 16;
  Stepper stepper(context(), {Layer(1, 64)}, {.max_batch = 3, .max_keys = kKeys});
  Twins twins = stepper.NewTwins(9);
  Tensor ranges({3, 2}, {0, kKeys, 5, 4, -1, -1}, Type::kInt32);
  for (const Shape& shape : {Shape{3, kKeys}, {1, 3, kKeys}, {3, 1, 1, kKeys}}) {
    Array terms(shape, kNaN);
    std::fill_n(terms.data.begin(), kKeys, 0);
    Tensor mask(terms);
    auto options = Sized<kvs_attend_options>();
    options.mask = mask.get();
    options.key_ranges = ranges.get();
    stepper.options = &options;
    Must(stepper.Begin({&twins}, {}));
    stepper.RunLayers();
    stepper.FinishAndCheck();
    if (GpuUnderTest() != nullptr) continue;  // Only a CPU refuses bad contents.
    Twins other = stepper.NewTwins(1);
    Twins spoilt = stepper.NewTwins(1);
    Must(stepper.Begin({&other, &spoilt}, {}));
    Must(stepper.TryAppend(0));
    EXPECT_TRUE(Invalid(stepper.TryAttend(0), {"mask["}));
    Must(kvs_step_finish(stepper.step.get()));
  }
}

// An engine warms up before it captures.
TEST_F(Steps, LeaveNothingForALaterGraphToReplay) {
  if (GpuUnderTest() == nullptr) GTEST_SKIP() << "a CPU has no graphs";
  Stepper stepper(context(), {Layer(1, 64)}, {.max_batch = 1, .max_keys = 100});
  const OwnStream stream(context());
  Twins twins = stepper.NewTwins(10);
  Must(stepper.Begin({&twins}, {}, stream.get()));
  stepper.RunLayers(stream.get());
  stepper.FinishAndCheck(stream.get());
  std::ranges::fill(stepper.keys[0].bytes(), 0);
  stepper.keys[0].get();
  const OwnGraph graph = stream.Capture([&] { stepper.RunLayers(stream.get()); });
  Must(kvs_graph_launch(graph.get(), stream.get()));
  Must(kvs_context_check(context(), stream.get()));
  EXPECT_TRUE(Identical(twins.stepped.Read(), twins.appended.Read()));
}

TEST_F(Steps, RefuseABatchPastALimitAndChangeNothing) {
  Stepper stepper(context(), SteppedLayers(),
                  {.max_batch = 2, .max_queries = 200, .max_keys = 330, .max_rows = 210});
  Twins a = stepper.NewTwins(128);
  Twins b = stepper.NewTwins(329);
  Twins c = stepper.NewTwins(0);
  const int64_t used = stepper.cache.BytesUsed();
  EXPECT_TRUE(Invalid(stepper.Begin({&a, &b, &c}, {}), {"max_batch", "3"}));
  EXPECT_TRUE(Invalid(stepper.Begin({&a}, {201}), {"max_queries", "201"}));
  EXPECT_TRUE(Invalid(stepper.Begin({&a, &c}, {150, 150}), {"max_rows", "300"}));
  EXPECT_TRUE(Invalid(stepper.Begin({&a, &b}, {1, 2}), {"max_keys", "331"}));
  EXPECT_TRUE(Invalid(stepper.Begin({&a, &a}, {}), {"twice"}));
  EXPECT_TRUE(Invalid(stepper.Begin({&a, &c}, {3, -1}), {"decrease"}));
  EXPECT_TRUE(Fails(stepper.Begin({&a}, {200}), KVS_FAILED_PRECONDITION, {"window"}));
  kvs_sequence* foreign = a.appended.get();
  EXPECT_TRUE(Invalid(kvs_step_begin(stepper.step.get(), &foreign, 1, nullptr, nullptr),
                      {"another cache"}));
  EXPECT_EQ(stepper.cache.BytesUsed(), used);
  Must(stepper.Begin({&a, &b}, {}));
  stepper.RunLayers();
  stepper.FinishAndCheck();
}

TEST_F(Steps, LengthenNoLayerIfTheBudgetCannotHoldAll) {
  const kvs_layer layer = Layer(1, 8, "f16");
  const Cache cache(context(), {layer, layer}, Budget(kPage * 8 * 2 * 2));
  const Sequence sequence = cache.NewSequence();
  const kvs_step_options limits{sizeof(limits), 1, 1, 10, 0, KVS_NONE};
  kvs_step* step = nullptr;
  Must(kvs_step_create(cache.get(), &limits, &step));
  kvs_sequence* handle = sequence.get();
  EXPECT_TRUE(Fails(kvs_step_begin(step, &handle, 1, nullptr, nullptr), KVS_RESOURCE_EXHAUSTED,
                    {"budget"}));
  EXPECT_EQ(sequence.Length(0) + sequence.Length(1) + cache.BytesUsed(), 0);
  kvs_step_destroy(step);
}

TEST_F(Steps, RefuseCallsOutOfOrder) {
  Stepper stepper(context(), SteppedLayers(), {.max_batch = 1, .max_keys = 100});
  Twins twins = stepper.NewTwins(10);
  const auto unready = [](kvs_error* error, const char* word) {
    return Fails(error, KVS_FAILED_PRECONDITION, {word});
  };
  EXPECT_TRUE(unready(stepper.TryAppend(0), "kvs_step_begin"));
  EXPECT_TRUE(unready(kvs_step_finish(stepper.step.get()), "kvs_step_begin"));
  Must(stepper.Begin({&twins}, {}));
  EXPECT_TRUE(
      unready(kvs_step_begin(stepper.step.get(), nullptr, 0, nullptr, nullptr), "kvs_step_finish"));
  EXPECT_TRUE(unready(stepper.TryAttend(1), "kvs_step_append"));
  EXPECT_TRUE(Invalid(stepper.TryAppend(1), {"shared"}));
  kvs_sequence* fork = nullptr;
  EXPECT_TRUE(unready(kvs_sequence_fork(twins.stepped.get(), &fork), "in a step"));
  EXPECT_TRUE(unready(kvs_sequence_truncate(twins.stepped.get(), 1), "in a step"));
  EXPECT_TRUE(unready(twins.stepped.TryReserve(1), "in a step"));
  stepper.RunLayers();
  EXPECT_TRUE(unready(stepper.TryAppend(0), "already"));
  stepper.FinishAndCheck();
}

TEST_F(Steps, RefuseFlagsThatWouldNotKeepTheTokens) {
  Stepper stepper(context(), {Layer(1, 64)}, {.max_batch = 1, .max_keys = 100});
  Twins twins = stepper.NewTwins(10);
  Must(stepper.Begin({&twins}, {}));
  stepper.RunLayers();
  const Tensor tree(Array({1, 1}, 1), Type::kBool);
  auto options = Sized<kvs_attend_options>();
  stepper.options = &options;
  options.flags = KVS_ATTEND_NO_APPEND;
  EXPECT_TRUE(Invalid(stepper.TryAttend(0), {"KVS_ATTEND_NO_APPEND", "keeps its tokens"}));
  options.flags = KVS_ATTEND_TREE;
  options.mask = tree.get();
  EXPECT_TRUE(Invalid(stepper.TryAttend(0), {"KVS_ATTEND_TREE", "keeps its tokens"}));
  stepper.FinishAndCheck();
}

TEST_F(Steps, HideTheirSequencesFromEarlierViewsOfAnIndex) {
  Stepper stepper(context(), {IndexedLayer(Layer(1, 64))}, {.max_batch = 1, .max_keys = 300});
  Twins twins = stepper.NewTwins(191);
  kvs_index* view = nullptr;
  Must(kvs_index_of_sequence(twins.stepped.get(), 0, &view));
  Tensor asked(Array({1, 1, 64}, 1));
  kvs_query* query = nullptr;
  Must(kvs_query_create(view, asked.get(), KVS_SCORING_UNQUANTISED, nullptr, &query));
  Tensor scores(Shape{1, 1, 192});
  Tensor best(Shape{1, 1, 1}, Type::kInt32);
  Tensor scales(Shape{1, 1});
  const auto read_all = [&] {
    return std::vector{
        kvs_index_scores(view, query, scores.get(), nullptr),
        kvs_index_search(view, query, nullptr, best.get(), nullptr, nullptr, nullptr),
        kvs_index_read(view, kPage, nullptr, scales.get(), nullptr, nullptr)};
  };
  Must(stepper.Begin({&twins}, {}));
  for (kvs_error* error : read_all())
    EXPECT_TRUE(Fails(error, KVS_FAILED_PRECONDITION, {"in a step"}));
  stepper.RunLayers();
  stepper.FinishAndCheck();
  for (kvs_error* error : read_all()) EXPECT_TRUE(Succeeds(error));
  kvs_query_destroy(query);
  kvs_index_destroy(view);
}

TEST_F(Steps, KeepOlderTokensWhenALayerIsNeverAppended) {
  Stepper stepper(context(), {Layer(1, 64)}, {.max_batch = 1, .max_keys = 300});
  Twins twins = stepper.NewTwins(191);
  Must(stepper.Begin({&twins}, {}));
  EXPECT_TRUE(Fails(kvs_step_finish(stepper.step.get()), KVS_FAILED_PRECONDITION, {"zeros"}));
  twins.appended.Append({Array({1, 1, 64}), Array({1, 1, 64})});
  EXPECT_TRUE(Identical(twins.stepped.Read(), twins.appended.Read()));
}

TEST_F(Steps, GiveTheirPagesBackInAnyOrderOfDestruction) {
  Stepper stepper(context(), {Layer(1, 64)}, {.max_batch = 1, .max_keys = 300});
  Twins twins = stepper.NewTwins(191);
  Must(stepper.Begin({&twins}, {}));
  twins.stepped.Destroy();
  stepper.RunLayers();
  stepper.step.reset();
  EXPECT_EQ(stepper.cache.BytesUsed(), 0);
}

TEST_F(Steps, UndoAnIncompleteBatchWhenDestroyed) {
  Stepper stepper(context(), {Layer(1, 64), Layer(1, 64)},
                  {.max_batch = 2, .max_queries = 3, .max_keys = 300});
  Twins first = stepper.NewTwins(70);
  Twins second = stepper.NewTwins(0);
  Must(stepper.Begin({&first, &second}, {3, 2}));
  Must(stepper.TryAppend(0));
  stepper.step.reset();
  for (const int64_t layer : {0, 1}) {
    EXPECT_TRUE(Identical(first.stepped.Read(layer), first.appended.Read(layer)));
    EXPECT_EQ(second.stepped.Length(layer), 0);
  }
}

TEST_F(Steps, RefuseBadLimitsAndFlags) {
  const auto create = [&](const kvs_layer& layer, kvs_step_options limits) {
    limits.struct_size = sizeof(limits);
    kvs_step* step = nullptr;
    return kvs_step_create(Cache(context(), {layer}).get(), &limits, &step);
  };
  EXPECT_TRUE(Invalid(create(Layer(1, 8), {.max_batch = 1, .max_keys = 1, .flags = 2}), {"flags"}));
  EXPECT_TRUE(Invalid(create(Layer(1, 8), {.max_keys = 1}), {"max_batch"}));
  EXPECT_TRUE(Invalid(create(Layer(1, 8), {.max_batch = 1}), {"max_keys"}));
  EXPECT_TRUE(
      Invalid(create(Layer(1, 8), {.max_batch = 1, .max_keys = 1, .max_rows = 2}), {"max_rows"}));
  EXPECT_TRUE(Invalid(
      create(Layer(1, 8), {.max_batch = 65535, .max_queries = 65536, .max_keys = 1}), {"2^24"}));
}

}  // namespace
}  // namespace kvsift::test
