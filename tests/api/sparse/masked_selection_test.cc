// Masks, ALiBi, soft caps and sinks where only some tokens are read: by a draw, or from a list.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "api/streams.h"
#include "support/errors.h"
#include "support/plan.h"
#include "support/random_scenario.h"
#include "support/sparse.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(MaskedSelection);

std::vector<Scoring> SelectionScorings() {
  std::vector<Scoring> scorings = {
      {.alibi = true, .sinks = true, .softcap = 3},
      {.padded = true, .sinks = true},
      {.window = 500, .padded = true},
      {.flags = KVS_ATTEND_NOT_CAUSAL, .chunk = 512, .mask = "bhqk"},
      {.mask = "b1qk", .mask_type = Type::kF16, .alibi = true},
      {.flags = KVS_ATTEND_TREE, .window = 600, .mask = "b1qk", .alibi = true},
      {.flags = KVS_ATTEND_MASK_REVEALS, .window = 400, .mask = "b1qk"},
  };
  Random random(1);
  while (scorings.size() < 12) scorings.push_back(RandomScoring(random));
  return scorings;
}

// The shown tokens of the sealed pages that the positions alone let every query see whole.
std::vector<bool> CandidatesOf(const Problem& problem, size_t prompt) {
  Scenario plain = problem.scenario;
  plain.scoring = {
      .flags = plain.scoring.flags & (KVS_ATTEND_NOT_CAUSAL | KVS_ATTEND_CHUNK_REVEALS),
      .window = plain.scoring.window,
      .chunk = plain.scoring.chunk};
  const Problem rules(plain);
  const Prompt& lengths = plain.prompts[prompt];
  std::vector<bool> candidates(lengths.keys);
  for (int64_t first = 0; first + kPage <= lengths.keys; first += kPage) {
    bool whole = problem.prompts[prompt].sealed[first / kPage];
    for (int64_t query = 0; query < lengths.queries; ++query) {
      whole = whole && rules.Reaches(prompt, query, first) &&
              rules.Reaches(prompt, query, first + kPage - 1);
    }
    for (int64_t key = first; key < first + kPage; ++key)
      candidates[key] = whole && problem.Shows(prompt, key);
  }
  return candidates;
}

// A drawn token's weight is divided by its probability, and the other candidates are hidden.
Array BiasOfDraw(const Problem& problem, size_t prompt, const Array& positions,
                 const Array& probabilities) {
  const std::vector<bool> candidates = CandidatesOf(problem, prompt);
  Array bias = problem.Bias(prompt);
  if (positions.Vector(prompt)[0] < 0) return bias;  // It went dense.
  for (int64_t head = 0; head < bias.heads(); ++head) {
    const int64_t kv_head = head / problem.scenario.heads.group;
    std::vector<float> terms(candidates.size());
    std::ranges::transform(candidates, terms.begin(), [](bool is) { return is ? -kInf : 0; });
    const auto drawn = positions.Vector(prompt, kv_head);
    for (size_t i = 0; i < drawn.size() && drawn[i] >= 0; ++i) {
      const auto position = static_cast<size_t>(drawn[i]);
      EXPECT_TRUE(candidates.at(position)) << position;
      terms[position] = -std::log(probabilities.Vector(prompt, kv_head)[i]);
    }
    for (int64_t query = 0; query < bias.rows(); ++query) {
      for (size_t key = 0; key < terms.size(); ++key) bias.Vector(query, head)[key] += terms[key];
    }
  }
  return bias;
}

TEST_P(MaskedSelection, DrawsMatchTheReferenceHeavy) {
  int sparse_calls = 0;
  for (const Scoring& scoring : SelectionScorings()) {
    for (const char* format : {"f32", "fib4"}) {
      PlacedCall call(context(), {{.source = Source::kCache, .format = format, .index = "fib1"},
                                  {{1, 1000}, {5, 950}},
                                  scoring});
      Tensor positions(Shape{2, 2, 5 * 60 + 1}, Type::kInt32);
      Tensor probabilities(Shape{2, 2, 5 * 60 + 1});
      kvs_sparse_options sparse = TokenBudget(60);
      sparse.positions = positions.get();
      sparse.probabilities = probabilities.get();
      Must(call.AttendSparse(sparse));
      std::vector<Attended> expected;
      for (const size_t prompt : {0, 1}) {
        expected.push_back(call.problem.Expected(
            prompt, BiasOfDraw(call.problem, prompt, positions.Read(), probabilities.Read())));
      }
      EXPECT_TRUE(call.Gave(expected));
      sparse_calls += positions.Read().data[0] >= 0 ? 1 : 0;
    }
  }
  EXPECT_GE(sparse_calls, 14);
}

// Pages 0 and 3 of each sequence are unsealed.
Storage OwnIndexedPages(Marks marks, const char* format = "fib4", const char* index = "fib1") {
  return {.source = Source::kMixed, .format = format, .index = index, .marks = marks};
}

constexpr int64_t kTableBudget = 100;

// Returns the first head's positions, once the output and the reports agree with them.
std::vector<float> CheckedDraw(kvs_context* context, const Problem& problem, kvs_sparse_rule rule) {
  const Scenario& scenario = problem.scenario;
  PlacedCall call(context, problem);
  const Prompt& lengths = scenario.prompts[0];
  const Shape room{1, 2, lengths.queries * kTableBudget + 2};
  Tensor positions(room, Type::kInt32);
  Tensor probabilities(room);
  Tensor tokens_read(Shape{lengths.queries, 4}, Type::kInt32);
  kvs_sparse_options sparse = TokenBudget(kTableBudget, 1, rule);
  sparse.positions = positions.get();
  sparse.probabilities = probabilities.get();
  sparse.tokens_read = tokens_read.get();
  Must(call.AttendSparse(sparse));
  const Array drawn = positions.Read();
  const Array bias = BiasOfDraw(call.problem, 0, drawn, probabilities.Read());
  EXPECT_TRUE(call.Gave({call.problem.Expected(0, bias)}));
  for (int64_t row = 0; scenario.scoring.mask.empty() && row < lengths.queries * 4; ++row) {
    const auto read = std::ranges::count_if(bias.Vector(row / 4, row % 4),
                                            [](float term) { return term > -kInf; });
    EXPECT_EQ(tokens_read.Read().data[row], read);
  }
  return {drawn.Vector(0).begin(), drawn.Vector(0).end()};
}

void ExpectOneDrawAcrossTheTable(kvs_context* context, const Scenario& scenario,
                                 kvs_sparse_rule rule) {
  SCOPED_TRACE(Describe(scenario));
  const std::vector<float> drawn = CheckedDraw(context, Problem(scenario), rule);
  EXPECT_GE(drawn[kTableBudget * 9 / 10], 4 * kPage);
  if (scenario.prompts[0].keys < KVS_WALK_TOKENS) {
    EXPECT_LT(drawn[0], 3 * kPage);
  }
}

// Beside such a peak every other token has the least weight, as the gaps do.
TEST_P(MaskedSelection, GapsAreNeverReadOrReportedAsDrawn) {
  for (const Marks marks : {Marks(), Marks{.slot_masks = true}}) {
    Problem problem({OwnIndexedPages(marks, "f16"), {{1, 700}}, {}, {2, 2, 64}});
    PromptData& data = problem.prompts[0];
    for (const int64_t head : {0, 1}) {
      const auto query = data.queries.Vector(0, 2 * head);
      std::ranges::copy(query, data.queries.Vector(0, 2 * head + 1).begin());
      std::ranges::transform(query, data.tokens.keys.Vector(70, head).begin(),
                             [](float x) { return 8 * x; });
    }
    for (const kvs_sparse_rule rule : {KVS_RULE_SAMPLE, KVS_RULE_TOP_K})
      EXPECT_EQ(std::ranges::count(CheckedDraw(context(), problem, rule), 70), 1);
  }
}

TEST_P(MaskedSelection, OneDrawCrossesUnsealedPagesHiddenSlotsAndRuns) {
  const Scenario scenarios[] = {
      {OwnIndexedPages({}), {{1, 700}}},
      {OwnIndexedPages({}, "f16"), {{3, 700}}},
      {OwnIndexedPages({}), {{1, 700}}, {}, {2, 2, 64}, {.input_type = Type::kF16}},
      {OwnIndexedPages({.slot_masks = true}), {{1, 1303}}, {.sinks = true, .softcap = 3}},
      {OwnIndexedPages({.run = 1}, "fib8", "fib4"), {{2, 700}}},
      {OwnIndexedPages({true, 3, true}, "fib4", "fib2"),
       {{3, 1303}},
       {.flags = KVS_ATTEND_NOT_CAUSAL, .mask = "1qk"}},
      {OwnIndexedPages({true, 2}), {{1, 903}}, {}, {2, 2, 96, 64, Values::kSlice}}};
  for (const Scenario& scenario : scenarios)
    ExpectOneDrawAcrossTheTable(context(), scenario, KVS_RULE_SAMPLE);
  ExpectOneDrawAcrossTheTable(context(), scenarios[3], KVS_RULE_TOP_K);
}

TEST_P(MaskedSelection, OneDrawCrossesTheRunsOfSeveralWalksHeavy) {
  ExpectOneDrawAcrossTheTable(context(), {OwnIndexedPages({true, 23}), {{1, 6000}}},
                              KVS_RULE_SAMPLE);
}

// Plans with the least room. The batch has sampled sequences, a short one and a prompt.
void ExpectPlannedDraws(kvs_context* context, const Scenario& scenario, kvs_sparse_rule rule) {
  SCOPED_TRACE(Describe(scenario));
  PlacedCall call(context, scenario);
  const int64_t count = std::ssize(scenario.prompts);
  const Shape room{count, scenario.heads.kv_heads, 3 * kTableBudget + 2};
  Tensor positions(room, Type::kInt32);
  Tensor probabilities(room);
  kvs_sparse_options sparse = TokenBudget(kTableBudget, 1, rule);
  sparse.positions = positions.get();
  sparse.probabilities = probabilities.get();
  Must(call.AttendSparse(sparse));
  const Array drawn = positions.Read();
  EXPECT_GE(drawn.data[kTableBudget / 2], 0);
  std::vector<Attended> expected;
  for (int64_t prompt = 0; prompt < count; ++prompt) {
    expected.push_back(call.problem.Expected(
        prompt, BiasOfDraw(call.problem, prompt, drawn, probabilities.Read())));
  }

  kvs_plan_shape shape = TightShape(scenario);
  shape.flags = 0;
  shape.budget_tokens = kTableBudget;
  const PlannedCall planned(call, DeviceOf(context), shape);
  const int64_t parts = planned.plan.Info().parts;
  for (const bool in_parts : {false, true}) {
    if (in_parts && parts == 0) continue;
    call.ClearResults();
    Tensor again(room, Type::kInt32);
    kvs_sparse_options brief = sparse;
    brief.positions = again.get();
    call.options.sparse = &brief;
    Must(in_parts ? planned.Begin() : planned.Run());
    brief = {};  // The parts need only the tensors' data.
    for (int64_t part = parts; in_parts && part-- > 0;) Must(planned.RunPart(part));
    EXPECT_TRUE(Identical(again.Read(), drawn));
    EXPECT_TRUE(call.Gave(expected) && planned.workspace.GuardsIntact());
  }
  if (GpuUnderTest() == nullptr) return;
  call.ClearResults();
  call.options.sparse = &sparse;
  const OwnStream stream(context);
  const OwnGraph graph = stream.Capture([&] { Must(planned.Run(stream.get())); });
  Must(kvs_graph_launch(graph.get(), stream.get()));
  Must(kvs_context_check(context, stream.get()));
  EXPECT_TRUE(call.Gave(expected)) << "in a graph";
}

TEST_P(MaskedSelection, APlanDrawsWhatAPlainCallDoes) {
  const Scenario ragged{OwnIndexedPages({}), {{1, 700}, {3, 903}, {1, 70}, {20, 300}}};
  ExpectPlannedDraws(context(), ragged, KVS_RULE_SAMPLE);
  ExpectPlannedDraws(context(), {OwnIndexedPages({}, "f16", "fib2"), {{2, 700}}}, KVS_RULE_TOP_K);
  ExpectPlannedDraws(context(),
                     {OwnIndexedPages({true, 2}), {{1, 903}}, {}, {2, 2, 96, 64, Values::kSlice}},
                     KVS_RULE_SAMPLE);
  if (GpuUnderTest() != nullptr) return;
  // Three threads share two heads, in phases.
  ExpectPlannedDraws(MakeContext(3).get(), {OwnIndexedPages({}), {{1, 5000}}}, KVS_RULE_SAMPLE);
}

TEST_P(MaskedSelection, APlanRefusesALargerBudgetThanItsOwn) {
  PlacedCall call(context(), {OwnIndexedPages({}), {{1, 700}}});
  const kvs_sparse_options sparse = ShareBudget(0.5);
  call.options.sparse = &sparse;
  EXPECT_TRUE(Invalid(call.AttendSparse(sparse), {"options.sparse"}));
  EXPECT_TRUE(Invalid(PlannedCall(call).Run(), {"options.sparse", "no budget"}));
  kvs_plan_shape shape = TightShape(call.problem.scenario);
  shape.budget_tokens = 349;
  const kvs_device_info device = DeviceOf(context());
  EXPECT_TRUE(Invalid(PlannedCall(call, device, shape).Run(), {"350", "349"}));
  EXPECT_TRUE(call.Unwritten());
  kvs_plan* plan = nullptr;
  shape.flags = KVS_ATTEND_NAIVE;
  EXPECT_TRUE(Invalid(kvs_plan_create(&device, &shape, &plan), {"naive", "budget"}));
  shape.budget_share = 0.5;
  EXPECT_TRUE(Invalid(kvs_plan_create(&device, &shape, &plan), {"exactly one"}));
}

// Each run has one key that matches the query, but only once its offset has turned it.
TEST_P(MaskedSelection, TheIndexIsScannedWithEachRunsQuery) {
  Problem problem({OwnIndexedPages({true, 2}), {{1, 1300}}, {}, {1, 1, 64}});
  PromptData& data = problem.prompts[0];
  std::ranges::fill(data.slot_masks, -1);
  const std::vector<float> needles = {70, 300, 400, 600, 700, 1100, 1200};
  for (const float needle : needles) {
    const auto at = static_cast<int64_t>(needle);
    std::ranges::copy(data.queries.Scaled(1.5F).data, data.tokens.keys.Vector(at).begin());
    problem.rope.Turn(data.tokens.keys.Vector(at), -data.offsets[at / kPage]);
  }
  data.slot_masks[700 / kPage] ^= int64_t{1} << 700 % kPage;
  PlacedCall call(context(), problem);
  Tensor positions(Shape{1, 1, 7}, Type::kInt32);
  kvs_sparse_options sparse = TokenBudget(6, 1, KVS_RULE_TOP_K);
  sparse.positions = positions.get();
  Must(call.AttendSparse(sparse));
  EXPECT_EQ(positions.Read().data, (std::vector<float>{70, 300, 400, 600, 1100, 1200, -1}));
}

TEST_P(MaskedSelection, ABudgetThatCoversTheShownSlotsGoesDense) {
  Problem problem({OwnIndexedPages({.slot_masks = true}), {{1, 700}}});
  std::ranges::fill(problem.prompts[0].slot_masks, 0xFF00);
  PlacedCall call(context(), problem);
  Tensor dense(Shape{1}, Type::kBool);
  Tensor tokens_read(Shape{1, 4}, Type::kInt32);
  // Eight of the eleven pages are sealed.
  for (const int64_t budget : {8 * 8 - 1, 8 * 8}) {
    kvs_sparse_options sparse = TokenBudget(budget);
    sparse.dense = dense.get();
    sparse.tokens_read = tokens_read.get();
    Must(call.AttendSparse(sparse));
    EXPECT_EQ(dense.Read().data[0] != 0, budget == 64);
  }
  EXPECT_TRUE(call.MatchesReference());
  EXPECT_TRUE(AllNear(tokens_read.Read(), 11 * 8, 0));
}

// The budget exceeds what padding leaves, though not the two pages that hold it.
TEST_P(MaskedSelection, BudgetIsNotSpentOnHiddenTokens) {
  PlacedCall call(context(), {{.source = Source::kCache, .index = "fib1"}, {{1, 2000}}});
  call.problem.prompts[0].kept = {1000, 1050};
  call.options.key_ranges = call.inputs.Add(Shape{1, 2}, Shape{1000, 1050}, Type::kInt32);
  Must(call.AttendSparse(TokenBudget(60)));
  EXPECT_TRUE(call.MatchesReference());
}

TEST_P(MaskedSelection, ListsMatchTheReference) {
  Shape list = {-1};
  for (int64_t position = 290; position >= 0; position -= 3) list.push_back(position);
  Shape lists = list;
  for (int row = 1; row < 6; ++row) lists.insert(lists.end(), list.begin(), list.end());
  for (const Scoring& scoring : SelectionScorings()) {
    PlacedCall call(context(), {{.source = Source::kCache}, {{1, 700}, {5, 950}}, scoring});
    const kvs_tensor* positions =
        call.inputs.Add(Shape{6, 1, std::ssize(list)}, lists, Type::kInt32);
    Must(call.OnCache(kvs_batch_attend_positions, positions, nullptr));
    std::vector<Attended> expected;
    for (const size_t prompt : {0, 1}) {
      Array bias(call.problem.Bias(prompt).shape, -kInf);
      const auto [first, end] = call.problem.prompts[prompt].kept;
      for (const int64_t key : list) {
        for (int64_t at = 0; key >= first && key < end && at < bias.rows() * bias.heads(); ++at) {
          const int64_t query = at / bias.heads();
          const int64_t head = at % bias.heads();
          bias.Vector(query, head)[key] = call.problem.Term(prompt, query, head, key);
        }
      }
      expected.push_back(call.problem.Expected(prompt, bias));
    }
    EXPECT_TRUE(call.Gave(expected));
  }
}

// Lists have repeats, padding and biases. The window would hide most of what they name.
void ExpectListsOverOwnPages(kvs_context* context, const Storage& storage, int64_t lists,
                             Random& random) {
  constexpr int64_t kWidth = 150;
  PlacedCall call(context, {storage, {{1, 400}, {3, 333}}, {.alibi = true, .softcap = 4}});
  call.options.window = 9;
  const Shape shape{4, lists, kWidth};
  Array positions(shape);
  Array terms = Gaussian(shape, random);
  std::vector<Attended> expected;
  for (const size_t prompt : {0, 1}) {
    Array bias(call.problem.Bias(prompt).shape, -kInf);
    for (int64_t query = 0; query < bias.rows(); ++query) {
      const int64_t row = call.problem.prompts[prompt].first_query + query;
      for (int64_t list = 0; list < lists; ++list) {
        for (float& at : positions.Vector(row, list))
          at = static_cast<float>(std::max<int64_t>(random.Between(-20, bias.dim() - 1), -1));
      }
      for (int64_t at = 0; at < 4 * kWidth; ++at) {
        const int64_t head = at / kWidth;
        const auto key = static_cast<int64_t>(positions.Vector(row, head * lists / 4)[at % kWidth]);
        if (key < 0 || !call.problem.Shows(prompt, key)) continue;
        const double term = terms.Vector(row, head * lists / 4)[at % kWidth] +
                            call.problem.Term(prompt, query, head, key);
        float& sum = bias.Vector(query, head)[key];
        sum = static_cast<float>(std::log(std::exp(double{sum}) + std::exp(term)));
      }
    }
    expected.push_back(call.problem.Expected(prompt, bias));
  }
  call.keys.positions = call.inputs.Add(positions, storage.integers);
  call.keys.bias = call.inputs.Add(terms);
  Must(call.Attend());
  EXPECT_TRUE(call.Gave(expected)) << lists << " lists";
  kvs_plan_shape limits = TightShape(call.problem.scenario);
  limits.flags = 0;
  limits.max_listed = kWidth;
  call.ClearResults();
  const PlannedCall planned(call, DeviceOf(context), limits);
  Must(planned.Run());
  EXPECT_TRUE(call.Gave(expected) && planned.workspace.GuardsIntact()) << lists << " planned";
}

TEST_P(MaskedSelection, ListsOverOwnPagesMatchTheReference) {
  const Storage storages[] = {
      {.source = Source::kPaged,
       .slots = 7,
       .layout = Layout::kTransposed,
       .integers = Type::kInt64},
      {.source = Source::kPaged, .format = "f16", .slots = 16},
      {.source = Source::kPaged, .format = "fp8", .slots = 100, .scales = Scales::kPerToken},
      {.source = Source::kPaged, .slots = 24, .marks = {true, 2}},
      {.source = Source::kMixed, .format = "fib4"},
      {.source = Source::kMixed, .format = "fib4", .marks = {true, 2, true}}};
  int64_t turn = 0;
  for (const Storage& storage : storages)
    ExpectListsOverOwnPages(context(), storage, int64_t{1} << turn++ % 3, random());
}

TEST_P(MaskedSelection, ListsOverOwnPagesRefuseWhatTheyCannotServe) {
  PlacedCall call(context(), {OwnIndexedPages({}), {{1, 200}}});
  call.keys.bias = call.inputs.Add(Array({1, 1, 2}));
  EXPECT_TRUE(Invalid(call.Attend(), {"bias", "keys.positions"}));
  call.keys.positions = call.inputs.Add(Array({1, 3, 2}), Type::kInt32);
  EXPECT_TRUE(Invalid(call.Attend(), {"3 lists"}));
  call.keys.positions = call.inputs.Add(Shape{1, 1, 2}, Shape{5, 200}, Type::kInt32);
  EXPECT_TRUE(Invalid(call.AttendSparse(TokenBudget(9)), {"keys.positions", "sparse"}));
  EXPECT_TRUE(Invalid(PlannedCall(call).Run(), {"keys.positions", "plan"}));
  EXPECT_TRUE(call.Unwritten());
  EXPECT_TRUE(call.FindsOutOfRange("position"));
  // A window hides the first page from a dense call, but not from a list.
  call.keys.positions = call.inputs.Add(Shape{1, 1, 2}, Shape{-1, -1}, Type::kInt32);
  call.keys.page_table = call.inputs.Add(Shape{1, 4}, Shape{999, 0, 0, 0}, Type::kInt32);
  call.options.window = 9;
  EXPECT_TRUE(call.FindsOutOfRange("page"));

  PlacedCall dense(context(), {{}, {{1, 200}}});
  dense.keys.positions = call.keys.positions;
  EXPECT_TRUE(Invalid(dense.Attend(), {"keys.positions", "page_table"}));
}

}  // namespace
}  // namespace kvsift::test
