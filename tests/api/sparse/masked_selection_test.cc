// Masks, ALiBi, soft caps and sinks where only some tokens are read: by a draw, or from a list.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/errors.h"
#include "support/placed_call.h"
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

// The tokens of the sealed pages that the positions alone let every query see whole.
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
    std::fill_n(candidates.begin() + first, kPage, whole);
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

}  // namespace
}  // namespace kvsift::test
