// What is particular to a GPU's top-k, scan and draw: its kernels' seams, and bad device contents.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "kvsift/plan.h"
#include "support/errors.h"
#include "support/index.h"
#include "support/placed_call.h"
#include "support/sparse.h"

namespace kvsift::test {
namespace {

using GpuSelection = GpuTest;

Context WithoutTableScans() {
  auto options = Sized<kvs_context_options>();
  options.disabled_kernels = KVS_KERNELS_SCAN;
  return MakeContext(options);
}

// Two sequences in an engine's own pages. Pages 1, 2 and 4 to 9 of each are sealed.
Scenario TwoOwnSequences() {
  return {{.source = Source::kMixed, .format = "fib4", .index = "fib1"}, {{1, 660}, {2, 650}}};
}

TEST_F(GpuSelection, TopKLeavesARowEmptyIfItsLengthIsOutOfRange) {
  const Array scores = Gaussian({3, 100}, random());
  for (const int64_t bad : {int64_t{-1}, int64_t{101}, INT64_MAX, INT64_MIN}) {
    Tensor lengths(Shape{3}, {100, bad, 7}, Type::kInt64);
    Tensor indices(Shape{3, 9}, Type::kInt32);
    Tensor values(Shape{3, 9});
    Must(kvs_top_k(context(), Tensor(scores).get(), lengths.get(), indices.get(), values.get(),
                   nullptr));
    EXPECT_TRUE(Invalid(Status(), {"length"})) << bad;
    EXPECT_TRUE(
        Identical(Ranking{indices.Read(), values.Read()}, SortedTopK(scores, 9, {100, 0, 7})));
  }
}

// Around the most that shared memory holds on each kind of device, and with an odd run to merge.
TEST_F(GpuSelection, TopKHoldsWhereItChangesMethod) {
  EXPECT_TRUE(AgreesWithSort(context(), Gaussian({2, 17000}, random()), {3072, 3073, 6144, 6145},
                             {.lengths = {17000, 5000}}));
}

TEST_F(GpuSelection, TopKOfOneLongRowTakesSeveralRounds) {
  EXPECT_TRUE(AgreesWithSort(context(), Gaussian({1, 1'000'000}, random()), {5, 3000}));
}

TEST_F(GpuSelection, TablesScanCodesOfEveryWidth) {
  for (const char* format : {"fib(1,2)", "fib(2,4)", "fib(2,7)", "fib1", "fib(2,19)"}) {
    const Index index(context(), Gaussian({70, 1, 72}, random()), IndexOptions(format));
    EXPECT_TRUE(std::string(index.Info().kernel).ends_with(":table")) << index.Info().kernel;
    EXPECT_TRUE(ScoresFollowEntries(index, Gaussian({1, 5, 72}, random())));
  }
}

TEST_F(GpuSelection, TheGeneralScanStandsInForTables) {
  const Context general = WithoutTableScans();
  const Sequence sequence = Filled(general.get(), IndexedLayer(Layer(1, 40)), 400, random());
  const Index view(sequence);
  EXPECT_TRUE(std::string(view.Info().kernel).ends_with("fib1:f32")) << view.Info().kernel;
  EXPECT_TRUE(ScoresFollowEntries(view, Gaussian({1, 3, 40}, random()), KVS_SCORING_UNQUANTISED,
                                  &sequence));
  EXPECT_TRUE(MatchesItsDraw({{GaussianRequest(sequence, 3, random())}}, TokenBudget(40)));
}

// 33 million scores do not fit in one wave.
TEST_F(GpuSelection, ASearchInWavesKeepsEachQuerysPlace) {
  const Index index(context(), Gaussian({16384, 2, 8}, random()), IndexOptions("fib1"));
  const Array queries = Gaussian({2050, 2, 8}, random());
  const std::vector<int64_t> head_k = {2, 3};
  const Ranking all = index.Search(index.Prepare(queries), 3, head_k).ranking;
  const Ranking last = index.Search(index.Prepare(queries.Rows(2040, 2050)), 3, head_k).ranking;
  EXPECT_TRUE(Identical(Ranking{all.indices.Rows(2040, 2050), all.scores.Rows(2040, 2050)}, last));
}

TEST_F(GpuSelection, ABatchMayBeLongerThanOneLaunchCarries) {
  const kvs_layer layer = IndexedLayer(Layer(1, 8, "f16"));
  const Cache cache(context(), {layer});
  const Sequence sampled = cache.NewSequence(GaussianTokens(layer, 330, random()));
  const Sequence dense = cache.NewSequence(GaussianTokens(layer, 9, random()));
  std::vector<Sequence> forks;
  forks.reserve(35);
  Step step;
  for (int i = 0; i < 35; ++i) {
    forks.push_back((i % 11 == 0 ? sampled : dense).Fork());
    step.requests.push_back(GaussianRequest(forks.back(), 1, random()));
  }
  EXPECT_TRUE(MatchesItsDraw(step, TokenBudget(20)));
}

TEST_F(GpuSelection, GoesDenseUnlessTheBatchRepaysTheLaunches) {
  const kvs_layer layer = IndexedLayer(Layer(1, 256, "f32"));
  const Sequence sequence = Filled(context(), layer, 1200, random());
  kvs_sparse_options sparse = TokenBudget(20);
  sparse.flags = 0;
  auto device = Sized<kvs_device_info>();
  Must(kvs_context_get_device_info(context(), &device));
  std::vector<Sequence> forks;
  forks.reserve(device.processors);
  Step step;
  for (int64_t i = 0; i < device.processors; i += 4) {
    forks.push_back(sequence.Fork());
    step.requests.push_back(GaussianRequest(forks.back(), 1, random()));
  }
  EXPECT_FALSE(AttendSparse(step, sparse)[0].dense);
  sparse.budget_tokens = 900;
  EXPECT_TRUE(AttendSparse(step, sparse)[0].dense);
  sparse.budget_tokens = 20;
  sequence.Truncate(200);
  const Step small{{GaussianRequest(sequence, 1, random())}};
  EXPECT_TRUE(AttendSparse(small, sparse)[0].dense);
  EXPECT_TRUE(MatchesItsDraw(small, sparse));
}

TEST_F(GpuSelection, ABadSequenceLeavesItsMatesDrawAlone) {
  PlacedCall call(context(), TwoOwnSequences());
  Must(call.AttendSparse(TokenBudget(30)));
  const Attended mate = call.Results()[1];
  const kvs_keys good = call.keys;
  const auto expect_fault = [&](const char* word) {
    call.ClearResults();
    Must(call.AttendSparse(TokenBudget(30)));
    EXPECT_TRUE(Invalid(Status(), {word}));
    EXPECT_TRUE(Identical(call.Results()[1], mate)) << word;
    call.keys = good;
  };
  for (const int64_t length : {int64_t{-1}, int64_t{769}, int64_t{INT32_MAX}}) {
    call.keys.lengths = call.inputs.AddIntegers({length, 650});
    expect_fault("length");
  }

  const Shape shape(good.page_table->shape, good.page_table->shape + 2);
  Tensor spoilt(shape, Type::kInt32);
  for (const int32_t id :
       {-1, INT32_MAX, INT32_MIN + static_cast<int32_t>(good.sealed->shape[0])}) {
    std::vector<uint8_t>& bytes = spoilt.bytes();
    Must(kvs_copy_to_host(context(), good.page_table->data, std::ssize(bytes), bytes.data(),
                          nullptr));
    Must(Status());
    std::memcpy(&bytes[6 * sizeof(id)], &id, sizeof(id));
    call.keys.page_table = spoilt.get();
    expect_fault("page");
  }

  call.options.key_ranges = call.inputs.Add(Shape{2, 2}, Shape{500, -3, 0, 650}, Type::kInt32);
  Must(call.AttendSparse(TokenBudget(30)));
  EXPECT_TRUE(Invalid(Status(), {"range"}));
}

TEST_F(GpuSelection, AListedPositionThatIsNotHeldCountsAsPadding) {
  const Sequence sequence = Filled(context(), Layer(1, 16), 300, random());
  const Step step{{GaussianRequest(sequence, 2, random())}};
  const auto attend = [&](int64_t position) {
    StepTensors tensors(step);
    Tensor positions(Shape{1, 1, 3}, {70, position, 299}, Type::kInt64);
    Must(tensors.Call(kvs_batch_attend_positions, positions.get(), nullptr));
    return tensors.ResultOf(0);
  };
  const Attended padded = attend(-1);
  Must(Status());
  for (const int64_t bad : {int64_t{300}, int64_t{-2}, int64_t{1} << 32, INT64_MIN}) {
    EXPECT_TRUE(Identical(attend(bad), padded)) << bad;
    EXPECT_TRUE(Invalid(Status(), {"position"})) << bad;
  }
}

// The table's width bounds the lengths, and so the scratch memory.
TEST_F(GpuSelection, SequencesThatTakeTurnsWithTheScratchDrawTheSame) {
  constexpr int64_t kWidth = int64_t{1} << 18;
  PlacedCall call(context(), TwoOwnSequences());
  Must(call.AttendSparse(TokenBudget(30)));
  const std::vector<Attended> together = call.Results();
  Tensor wide(Shape{2, kWidth}, Type::kInt32);
  const int64_t row_bytes = 4 * call.keys.page_table->shape[1];
  for (const int64_t row : {0, 1}) {
    Must(kvs_copy_to_host(context(),
                          static_cast<uint8_t*>(call.keys.page_table->data) + row * row_bytes,
                          row_bytes, &wide.bytes()[row * 4 * kWidth], nullptr));
  }
  Must(Status());
  call.keys.page_table = wide.get();
  call.ClearResults();
  Must(call.AttendSparse(TokenBudget(30)));
  EXPECT_TRUE(Identical(call.Results(), together));
}

// The host cannot know an engine's lengths, so it cannot refuse the call.
TEST_F(GpuSelection, AReportWithTooLittleRoomIsCutShort) {
  PlacedCall call(context(), TwoOwnSequences());
  Tensor whole(Shape{2, 2, 31}, Type::kInt32);
  Tensor cut(Shape{2, 2, 10}, Type::kInt32, Layout::kPadded);
  kvs_sparse_options sparse = TokenBudget(30);
  sparse.positions = whole.get();
  Must(call.AttendSparse(sparse));
  Must(Status());
  sparse.positions = cut.get();
  Must(call.AttendSparse(sparse));
  EXPECT_TRUE(Invalid(Status(), {"length"}));
  EXPECT_TRUE(cut.GuardsIntact());
  EXPECT_TRUE(Identical(cut.Read(), whole.Read().FirstChannels(10)));
}

// Arbitrary bytes hold infinite and NaN scales and means.
TEST_F(GpuSelection, NonsenseInPagesOrQueriesStillDrawsCandidatesWithinTheBudget) {
  for (const bool in_pages : {true, false}) {
    Problem problem(TwoOwnSequences());
    // Nonsense weighs a gap as it does a candidate, so only pages 4 to 9 are sealed.
    for (PromptData& data : problem.prompts) data.sealed.assign(4, false);
    PlacedCall call(context(), problem);
    Tensor pages(Shape(call.keys.sealed->shape, call.keys.sealed->shape + 2), Type::kBytes);
    for (uint8_t& byte : pages.bytes()) byte = static_cast<uint8_t>(random().Bits());
    if (in_pages) call.keys.sealed = pages.get();
    if (!in_pages) call.queries = call.inputs.Add(Array({3, 4, 32}, kNaN));
    for (const kvs_sparse_rule rule : {KVS_RULE_SAMPLE, KVS_RULE_TOP_K}) {
      Tensor positions(Shape{2, 2, 70}, Type::kInt32);
      kvs_sparse_options sparse = TokenBudget(30, 1, rule);
      sparse.positions = positions.get();
      Must(call.AttendSparse(sparse));
      const int32_t code = CodeOf(Status());
      EXPECT_TRUE(code == KVS_INVALID_ARGUMENT || (in_pages && code == KVS_OK)) << code;
      const Array drawn = positions.Read();
      for (int64_t list = 0; list < 4; ++list) {
        const auto places = drawn.Vector(list / 2, list % 2);
        const int64_t count = std::ranges::count_if(
            places, [](float at) { return at >= 4 * kPage && at < 10 * kPage; });
        const int64_t queries = list / 2 + 1;
        EXPECT_GE(count, 30 - 1);
        EXPECT_LE(count, queries * 30 + 1);
        EXPECT_EQ(std::ranges::count(places, -1), 70 - count);
      }
    }
  }
}

}  // namespace
}  // namespace kvsift::test
