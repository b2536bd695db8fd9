#include "support/sparse.h"

#include <algorithm>
#include <cmath>

#include "support/errors.h"
#include "support/index.h"

namespace kvsift::test {
namespace {

int64_t Walks(int64_t tokens) { return (tokens + KVS_WALK_TOKENS - 1) / KVS_WALK_TOKENS; }

int64_t BudgetFor(const kvs_sparse_options& sparse, int64_t tokens) {
  if (sparse.budget_tokens != 0) return sparse.budget_tokens;
  const double share = std::ceil(sparse.budget_share * static_cast<double>(tokens));
  return std::max<int64_t>(KVS_LEAST_SHARE_TOKENS, static_cast<int64_t>(share));
}

int64_t RoomFor(const Step& step, const kvs_sparse_options& sparse) {
  int64_t room = 1;
  for (const Request& request : step.requests) {
    const int64_t length = request.sequence->Length(step.layer) + request.fresh.count();
    const int64_t budgets =
        std::max<int64_t>(request.queries.rows(), 1) * std::min(length, BudgetFor(sparse, length));
    room = std::max(room, std::min(length, budgets + Walks(length)));
  }
  return room;
}

// A sequence as a call finds it. Positions count from the sequence's start.
struct Scene {
  Scene(const Step& step, const Request& request)
      : queries(request.queries),
        rules(step.rules),
        held(request.sequence->Read(step.layer)),
        first(request.sequence->First(step.layer)),
        length(first + held.count() + request.fresh.count()) {
    held.Extend(request.fresh);
    rules.window = request.sequence->Described(step.layer).window;
    const kvs_index_info info = Index(*request.sequence, step.layer).Info();
    begin = std::max(info.first_coded, (FirstSeen(queries.rows() - 1) + kPage - 1) / kPage * kPage);
    end = std::max(begin, std::min(info.end_coded, EndSeen(0) / kPage * kPage));
  }

  int64_t FirstSeen(int64_t row) const {
    const int64_t after_query = length - queries.rows() + row + 1;
    return rules.window > 0 ? std::max<int64_t>(0, after_query - rules.window) : 0;
  }
  int64_t EndSeen(int64_t row) const {
    return rules.causal ? std::max<int64_t>(0, length - queries.rows() + row + 1) : length;
  }

  Array queries;
  AttentionRules rules;
  Tokens held;  // From position `first`, new tokens included.
  int64_t first;
  int64_t length;
  int64_t begin;  // The candidates are `[begin, end)`.
  int64_t end;
};

testing::AssertionResult DrawIsLawful(const Scene& scene, const Sampled& sampled,
                                      const kvs_sparse_options& sparse) {
  const bool sampling = sparse.rule == KVS_RULE_SAMPLE;
  const int64_t budget = sampled.dense ? 0 : BudgetFor(sparse, scene.length);
  const int64_t slack = sampling && !sampled.dense ? Walks(scene.length) : 0;
  for (int64_t head = 0; head < sampled.positions.heads(); ++head) {
    const int64_t count = sampled.Count(head);
    // Scaling the weights until they sum to the budget may stop a little short.
    const int64_t fewest = sampling ? budget - budget / 20 - slack : budget;
    if (count < fewest || count > scene.queries.rows() * budget + slack) {
      return testing::AssertionFailure() << "drew " << count << " on a budget of " << budget;
    }
    auto previous = static_cast<float>(scene.begin - 1);
    for (int64_t i = 0; i < sampled.positions.dim(); ++i) {
      const float position = sampled.positions.Vector(0, head)[i];
      const float p = sampled.probabilities.Vector(0, head)[i];
      const bool lawful = i < count ? position > previous && position < scene.end &&
                                          (p == 1 || (sampling && p > 0 && p < 1))
                                    : position == -1 && p == 0;
      if (!lawful) {
        return testing::AssertionFailure()
               << "place " << i << " has position " << position << " and p " << p;
      }
      previous = position;
    }
  }
  return testing::AssertionSuccess();
}

// `[rows, q_heads, held]`: `-log p` for drawn tokens, 0 for the others that are
// read, and minus infinity for those that are skipped.
Array DrawBias(const Scene& scene, const Sampled& sampled) {
  const Array& queries = scene.queries;
  Array bias({queries.rows(), queries.heads(), scene.held.count()});
  if (sampled.dense) return bias;
  for (int64_t row = 0; row < queries.rows(); ++row) {
    for (int64_t q_head = 0; q_head < queries.heads(); ++q_head) {
      const int64_t head = q_head / (queries.heads() / sampled.positions.heads());
      const std::span<float> line = bias.Vector(row, q_head);
      std::ranges::fill(line.subspan(scene.begin - scene.first, scene.end - scene.begin), -kInf);
      for (int64_t i = 0, count = sampled.Count(head); i < count; ++i) {
        const auto position = static_cast<int64_t>(sampled.positions.Vector(0, head)[i]);
        const float p = sampled.probabilities.Vector(0, head)[i];
        line[position - scene.first] = -std::log(p);
      }
    }
  }
  return bias;
}

// `[rows, q_heads, 1]`: attention to values that are 1 for the tokens drawn by chance, or else 0.
Array SharesByChance(const Scene& scene, const Sampled& sampled, const Array& bias) {
  const int64_t heads = sampled.positions.heads();
  Tokens marked{scene.held.keys, Array({scene.held.count(), heads, 1})};
  for (int64_t head = 0; head < heads; ++head) {
    for (int64_t i = 0, count = sampled.Count(head); i < count; ++i) {
      const auto position = static_cast<int64_t>(sampled.positions.Vector(0, head)[i]);
      marked.values.Vector(position - scene.first, head)[0] =
          sampled.probabilities.Vector(0, head)[i] < 1 ? 1 : 0;
    }
  }
  return ReferenceAttention(scene.queries, marked, scene.rules, &bias).output;
}

testing::AssertionResult ReportsAreTrue(const Scene& scene, const Sampled& sampled,
                                        const Array& bias, double tolerance) {
  const Array shares = SharesByChance(scene, sampled, bias);
  const int64_t q_heads = scene.queries.heads();
  for (int64_t i = 0; i < std::ssize(shares.data); ++i) {
    const int64_t row = i / q_heads;
    const int64_t head = i % q_heads / (q_heads / sampled.positions.heads());
    const int64_t skipped = sampled.dense ? 0 : scene.end - scene.begin - sampled.Count(head);
    const int64_t read = scene.EndSeen(row) - scene.FirstSeen(row) - skipped;
    const double share = shares.data[i];
    if (sampled.tokens_read.data[i] == static_cast<float>(read) &&
        std::fabs(sampled.sampled_share.data[i] - share) <= tolerance) {
      continue;
    }
    return testing::AssertionFailure()
           << "query " << i << " reports " << sampled.tokens_read.data[i]
           << " tokens and a share of " << sampled.sampled_share.data[i] << ", not " << read
           << " and " << share;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Judge(const Scene& scene, const Sampled& sampled,
                               const kvs_sparse_options& sparse, double tolerance) {
  if (scene.queries.rows() == 0) return AllNear(sampled.positions, -1, 0);
  const bool must_be_dense = BudgetFor(sparse, scene.length) >= scene.end - scene.begin ||
                             scene.queries.rows() > KVS_MAX_SPARSE_QUERIES;
  const bool may_be_dense = must_be_dense || (sparse.flags & KVS_SPARSE_ALWAYS) == 0;
  if (sampled.dense ? !may_be_dense : must_be_dense) {
    return testing::AssertionFailure() << "dense is " << sampled.dense;
  }
  if (auto lawful = DrawIsLawful(scene, sampled, sparse); !lawful) return lawful;
  const Array bias = DrawBias(scene, sampled);
  const Attended expected = ReferenceAttention(scene.queries, scene.held, scene.rules, &bias);
  if (auto same = Matches(sampled.attended, expected, tolerance); !same) return same;
  return ReportsAreTrue(scene, sampled, bias, tolerance);
}

}  // namespace

kvs_sparse_options TokenBudget(int64_t tokens, uint64_t seed, kvs_sparse_rule rule) {
  auto sparse = Sized<kvs_sparse_options>();
  sparse.budget_tokens = tokens;
  sparse.seed = seed;
  sparse.rule = rule;
  sparse.flags = KVS_SPARSE_ALWAYS;
  return sparse;
}

kvs_sparse_options ShareBudget(double share) {
  kvs_sparse_options sparse = TokenBudget(0);
  sparse.budget_share = share;
  return sparse;
}

int64_t Sampled::Count(int64_t kv_head) const {
  return std::ranges::count_if(positions.Vector(0, kv_head), [](float at) { return at >= 0; });
}

std::vector<Sampled> AttendSparse(const Step& step, kvs_sparse_options sparse, int64_t capacity) {
  if (capacity == 0) capacity = RoomFor(step, sparse);
  StepTensors tensors(step);
  const int64_t count = std::ssize(step.requests);
  const Shape per_query = {tensors.rows(), step.requests.front().queries.heads()};
  const Shape per_draw = {count, step.requests.front().fresh.keys.heads(), capacity};
  Tensor dense(Shape{count}, Type::kBool, step.layout);
  Tensor tokens_read(per_query, Type::kInt32, step.layout);
  Tensor share(per_query, Type::kF32, step.layout);
  // Unwritten integers would read as -1, which is the padding.
  Tensor positions(Array(per_draw, -7), Type::kInt32, step.layout);
  Tensor probabilities(per_draw, Type::kF32, step.layout);
  sparse.dense = dense.get();
  sparse.tokens_read = tokens_read.get();
  sparse.sampled_share = share.get();
  sparse.positions = positions.get();
  sparse.probabilities = probabilities.get();
  Must(tensors.Call(kvs_batch_attend_sparse, &sparse));
  for (const Tensor* report : {&dense, &tokens_read, &share, &positions, &probabilities}) {
    EXPECT_TRUE(report->GuardsIntact());
  }
  std::vector<Sampled> results;
  for (int64_t i = 0; i < count; ++i) {
    const float flag = dense.Read().data[i];
    EXPECT_LE(flag, 1) << "dense was not written";
    results.push_back({tensors.ResultOf(i), flag == 1, tensors.RowsOf(i, tokens_read.Read()),
                       tensors.RowsOf(i, share.Read()), positions.Read().Rows(i, i + 1),
                       probabilities.Read().Rows(i, i + 1)});
  }
  return results;
}

Sampled AttendSparse(const Sequence& sequence, const Array& queries,
                     const kvs_sparse_options& sparse, const AttentionRules& rules) {
  Random unused(0);
  const Tokens none = GaussianTokens(sequence.Described(0), 0, unused);
  return AttendSparse({{{&sequence, queries, none}}, rules}, sparse).front();
}

testing::AssertionResult SameBits(const Sampled& actual, const Sampled& expected) {
  // The capacity depends on the rest of the batch.
  const int64_t width = std::min(actual.positions.dim(), expected.positions.dim());
  for (const auto list : {&Sampled::positions, &Sampled::probabilities}) {
    auto same =
        Identical((actual.*list).FirstChannels(width), (expected.*list).FirstChannels(width));
    if (!same) return same << " (the draw)";
  }
  for (const auto report : {&Sampled::tokens_read, &Sampled::sampled_share}) {
    if (auto same = Identical(actual.*report, expected.*report); !same) return same << " (reports)";
  }
  if (auto same = Identical(actual.attended.lse, expected.attended.lse); !same)
    return same << " (lse)";
  return Identical(actual.attended.output, expected.attended.output) << " (output)";
}

testing::AssertionResult MatchesItsDraw(const Step& step, const kvs_sparse_options& sparse) {
  std::vector<Scene> scenes;
  scenes.reserve(step.requests.size());
  for (const Request& request : step.requests) scenes.emplace_back(step, request);
  const std::vector<Sampled> results = AttendSparse(step, sparse);
  for (size_t i = 0; i < scenes.size(); ++i) {
    const Request& request = step.requests[i];
    const kvs_layer& layer = request.sequence->Described(step.layer);
    auto result = Judge(scenes[i], results[i], sparse, KernelTolerance(layer));
    const int64_t length = request.sequence->Length(step.layer);
    if (result && length != scenes[i].length - (step.append ? 0 : request.fresh.count())) {
      result = testing::AssertionFailure() << "the length is " << length;
    }
    if (!result) {
      return result << " [" << layer.keys << "/" << layer.values << ", index " << layer.index
                    << ", size " << layer.key_dim << ", member " << i << ": " << scenes[i].length
                    << " tokens, candidates " << scenes[i].begin << " to " << scenes[i].end << ", "
                    << request.queries.rows() << " queries, " << request.fresh.count()
                    << " new, rule " << sparse.rule << "]";
    }
  }
  return testing::AssertionSuccess();
}

Array EstimatedWeights(const Sequence& sequence, const Array& queries,
                       const AttentionRules& rules) {
  const Array scores = Index(sequence).Score(queries);
  const int64_t kv_heads = sequence.Described(0).kv_heads;
  const double scale = rules.scale != 0 ? rules.scale : 1 / std::sqrt(queries.dim());
  Array weights({kv_heads, scores.dim()});
  for (int64_t q_head = 0; q_head < queries.heads(); ++q_head) {
    std::vector<double> terms;
    double total = rules.sinks.empty() ? 0 : std::exp(rules.sinks[q_head]);
    for (const float raw : scores.Vector(0, q_head)) {
      const double score = scale * raw;
      terms.push_back(
          std::exp(rules.softcap != 0 ? rules.softcap * std::tanh(score / rules.softcap) : score));
      total += terms.back();
    }
    float* weight = weights.Vector(q_head / (queries.heads() / kv_heads)).data();
    for (const double term : terms) *weight++ += static_cast<float>(term / total);
  }
  return weights;
}

}  // namespace kvsift::test
