// The draw itself: it repeats, follows the estimated weights, and is unbiased.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/sparse.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Sampling);

// Gathers samples of an estimator.
class Tally {
 public:
  void Add(double sample) {
    count_ += 1;
    sum_ += sample;
    squares_ += sample * sample;
  }
  double Mean() const { return sum_ / count_; }
  double StandardError() const {
    return std::sqrt((squares_ / count_ - Mean() * Mean()) / (count_ - 1));
  }

 private:
  double count_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

TEST_P(Sampling, SameBitsWhateverTheThreadsAndTheBatch) {
  const kvs_layer layer = IndexedLayer(Layer(2, 16));
  const Tokens tokens = GaussianTokens(layer, 9000, random());
  const Array queries = Gaussian({2, 6, 16}, random());
  for (const kvs_sparse_rule rule : {KVS_RULE_SAMPLE, KVS_RULE_TOP_K}) {
    const kvs_sparse_options sparse = TokenBudget(700, 42, rule);
    std::vector<Sampled> results;
    for (const int64_t threads : {1, 2, 5}) {
      const Cache cache(MakeContext(threads, GetParam().c_str()).get(), {layer});
      const Sequence sequence = cache.NewSequence(tokens);
      const Sequence sparse_mate = cache.NewSequence(tokens.Rows(100, 1500));
      const Sequence dense_mate = cache.NewSequence(tokens.Rows(0, 300));
      results.push_back(AttendSparse(sequence, queries, sparse));
      const Step batch{{GaussianRequest(dense_mate, 6, random()),
                        GaussianRequest(sparse_mate, 6, random(), 3),
                        {&sequence, queries, tokens.Rows(0, 0)}}};
      results.push_back(AttendSparse(batch, sparse).back());
    }
    ASSERT_FALSE(results[0].dense);
    for (size_t i = 1; i < results.size(); ++i) EXPECT_TRUE(SameBits(results[i], results[0])) << i;
  }
}

// Zero queries make every weight equal, so that only the hash tells two draws apart.
TEST_P(Sampling, SeedLayerHeadAndLengthEachChangeTheDraw) {
  const kvs_layer layer = IndexedLayer(Layer(2, 8));
  const Sequence sequence =
      Cache(context(), {layer, SharedLayer(0)}).NewSequence(GaussianTokens(layer, 9000, random()));
  const auto draw = [&](uint64_t seed, int64_t in_layer = 0, int64_t head = 0) {
    Request request = GaussianRequest(sequence, 2, random());
    request.queries = Array({1, 2, 8});
    const Sampled sampled =
        AttendSparse({.requests = {request}, .layer = in_layer}, TokenBudget(100, seed))[0];
    const std::span<const float> positions = sampled.positions.Vector(0, head);
    return std::vector(positions.begin(), positions.end());
  };
  const std::vector<float> first = draw(1);
  EXPECT_EQ(draw(1), first);
  EXPECT_NE(draw(2), first);
  EXPECT_NE(draw(1 + (uint64_t{1} << 40)), first);
  EXPECT_NE(draw(1, 1), first);
  EXPECT_NE(draw(1, 0, 1), first);
  sequence.Append(GaussianTokens(layer, 1, random()));
  EXPECT_NE(draw(1), first);
}

// The exponential may be rough, so the weights need only be followed to within a quarter.
TEST_P(Sampling, ProbabilitiesAndTopKFollowTheEstimatedWeights) {
  const kvs_layer layer = IndexedLayer(Layer(2, 32));
  const Sequence sequence = Filled(context(), layer, 5000, random());
  const Array queries = Gaussian({1, 6, 32}, random()).Scaled(2);
  for (const AttentionRules& rules :
       {AttentionRules{}, {.scale = -0.1F}, {.softcap = 2}, {.sinks = {15, 0, 0, 0, 12, 12}}}) {
    Array weights = EstimatedWeights(sequence, queries, rules);
    const Sampled sampled = AttendSparse(sequence, queries, TokenBudget(500), rules);
    const Sampled kept =
        AttendSparse(sequence, queries, TokenBudget(500, 1, KVS_RULE_TOP_K), rules);
    for (int64_t head = 0; head < 2; ++head) {
      const std::span<float> weight = weights.Vector(head);
      std::vector<float> ratios;
      for (int64_t i = 0, count = sampled.Count(head); i < count; ++i) {
        const float p = sampled.probabilities.Vector(0, head)[i];
        if (p < 1)
          ratios.push_back(p / weight[static_cast<size_t>(sampled.positions.Vector(0, head)[i])]);
      }
      ASSERT_GT(ratios.size(), 100U);
      EXPECT_LE(std::ranges::max(ratios), 1.25 * std::ranges::min(ratios));

      float least_kept = kInf;
      for (const float position : kept.positions.Vector(0, head).first(500)) {
        least_kept = std::min(least_kept, std::exchange(weight[static_cast<size_t>(position)], 0));
      }
      const std::span<float> candidates =
          weight.subspan(kPage, (5000 - 64) / kPage * kPage - kPage);
      EXPECT_LE(std::ranges::max(candidates), 1.25 * least_kept);
    }
  }
}

// One key has logit 8 and V = 1. The other 32,767 have logit 0 and V = 0.
TEST_P(Sampling, HeavyNeedleKeepsItsShareWhereTopKInflatesIt) {
  constexpr int64_t kLength = 32768;
  constexpr int64_t kNeedle = 20001;
  Tokens tokens{Array({kLength, 1, 64}), Array({kLength, 1, 64})};
  std::ranges::fill(tokens.keys.Vector(kNeedle), 1);
  std::ranges::fill(tokens.values.Vector(kNeedle), 1);
  const Array query({1, 1, 64}, 1);
  const Sequence sequence =
      Cache(context(), {IndexedLayer(Layer(1, 64, "f16"))}).NewSequence(tokens);
  const double needle = std::exp(8);
  const double dense = needle / (needle + kLength - 1);
  EXPECT_TRUE(AllNear(sequence.Attend(query).output, dense, 1e-3));
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const Sampled sampled = AttendSparse(sequence, query, TokenBudget(512, seed));
    EXPECT_FALSE(sampled.dense);
    EXPECT_TRUE(AllNear(sampled.attended.output, dense, 0.02)) << "seed " << seed;
    EXPECT_GT(sampled.sampled_share.data[0], 0.85);
  }
  // Top-k reads its budget and the two unsealed pages.
  const Sampled kept = AttendSparse(sequence, query, TokenBudget(512, 0, KVS_RULE_TOP_K));
  EXPECT_TRUE(AllNear(kept.attended.output, needle / (needle + 511 + 2 * kPage), 1e-3));
}

TEST_P(Sampling, HeavyNumeratorAndDenominatorAreUnbiased) {
  const kvs_layer layer = IndexedLayer(Layer(1, 16, "f32"));
  Tokens tokens = GaussianTokens(layer, 4700, random());
  // Values that rise, or repeat with the walk's stride, expose a draw that favours some places.
  for (int64_t token = 0; token < tokens.count(); ++token) {
    tokens.values.Vector(token)[0] = static_cast<float>(token) / 4700;
    tokens.values.Vector(token)[1] = token % 16 == 0 ? 1 : 0;
    tokens.values.Vector(token)[2] = token % 64 == 63 ? 1 : 0;
  }
  const Sequence sequence = Cache(context(), {layer}).NewSequence(tokens);
  for (const float gain : {0.0F, 1.2F}) {
    const Array query = Gaussian({1, 1, 16}, random()).Scaled(gain);
    const Attended dense = ReferenceAttention(query, tokens);
    Tally denominator;
    std::vector<Tally> numerators(16);
    for (uint64_t seed = 0; seed < 1000; ++seed) {
      const Attended drawn = AttendSparse(sequence, query, TokenBudget(140, seed)).attended;
      const double ratio = std::exp(drawn.lse.data[0] - dense.lse.data[0]);
      denominator.Add(ratio);
      for (size_t i = 0; i < 16; ++i) numerators[i].Add(ratio * drawn.output.data[i]);
    }
    EXPECT_LT(denominator.StandardError(), 0.005);
    EXPECT_NEAR(denominator.Mean(), 1, 4.5 * denominator.StandardError() + 1e-5) << gain;
    for (size_t i = 0; i < 16; ++i) {
      EXPECT_LT(numerators[i].StandardError(), 0.01);
      EXPECT_NEAR(numerators[i].Mean(), dense.output.data[i],
                  4.5 * numerators[i].StandardError() + 1e-5)
          << "gain " << gain << ", channel " << i;
    }
  }
}

TEST_P(Sampling, ALargerBudgetLowersTheErrorAndTheSampledShare) {
  const kvs_layer layer = IndexedLayer(Layer(2, 32, "f16"));
  const Sequence sequence = Filled(context(), layer, 4000, random());
  const Array queries = Gaussian({1, 4, 32}, random()).Scaled(2);
  const Array dense = sequence.Attend(queries).output;
  const Sampled tight = AttendSparse(sequence, queries, TokenBudget(50));
  const Sampled ample = AttendSparse(sequence, queries, TokenBudget(2000));
  EXPECT_LT(RelativeError(ample.attended.output, dense),
            RelativeError(tight.attended.output, dense) / 4);
  for (size_t head = 0; head < 4; ++head) {
    EXPECT_LT(ample.sampled_share.data[head], tight.sampled_share.data[head]);
  }
}

}  // namespace
}  // namespace kvsift::test
