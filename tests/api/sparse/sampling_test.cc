// The draw itself: it repeats, follows the estimated weights, and is unbiased.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <set>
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

std::span<const float> Drawn(const Sampled& sampled, int64_t head) {
  return sampled.positions.Vector(0, head).first(sampled.Count(head));
}

// min(1, c * weight), with the c for which they sum to the budget.
std::vector<double> ChancesFor(std::span<const float> weights, double budget) {
  std::vector<double> chances(weights.size());
  double low = -50;  // Of log c.
  double high = 50;
  for (int step = 0; step < 40; ++step) {
    const double middle = (low + high) / 2;
    std::ranges::transform(weights, chances.begin(),
                           [c = std::exp(middle)](float w) { return std::min(1.0, c * w); });
    (std::accumulate(chances.begin(), chances.end(), 0.0) < budget ? low : high) = middle;
  }
  return chances;
}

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

// A soft cap that changes nothing takes the scan through floats, where it would weigh in 16 bits.
// Keys that grow, and scores that drift, raise that scan's bounds within a span.
TEST_P(Sampling, WeighsAlikeInWordsAndInFloats) {
  for (const auto& [dim, sharpness] : {std::pair{128, 3}, {72, 1}, {264, 2}, {64, 3000}}) {
    const kvs_layer layer = IndexedLayer(Layer(1, dim, "f16"));
    Tokens tokens = GaussianTokens(layer, 2300, random());
    for (int64_t token = 0; token < 2300; ++token) {
      for (float& value : tokens.keys.Vector(token, 0))
        value = (value + static_cast<float>(token / kPage % 3)) * (1 + token % 1024 / 512.0F) / 3;
    }
    const Sequence sequence = Cache(context(), {layer}).NewSequence(tokens);
    const Array queries = Gaussian({1, 5, dim}, random()).Scaled(static_cast<float>(sharpness));
    const Sampled words = AttendSparse(sequence, queries, TokenBudget(200));
    const Sampled floats = AttendSparse(sequence, queries, TokenBudget(200), {.softcap = 1e9});
    std::map<float, float> chances;
    for (int64_t i = 0; i < floats.Count(0); ++i)
      chances[floats.positions.data[i]] = floats.probabilities.data[i];
    int64_t shared = 0;
    for (int64_t i = 0; i < words.Count(0); ++i) {
      const auto other = chances.find(words.positions.data[i]);
      if (other == chances.end()) continue;
      EXPECT_NEAR(words.probabilities.data[i], other->second, 0.2 * other->second) << dim;
      ++shared;
    }
    EXPECT_GT(shared, 40) << dim;
  }
}

// Groups of 3 and 5 put rows of two queries among the four that are scanned together.
TEST_P(Sampling, ATokenHasTheLargestChanceThatAnyQueryGivesIt) {
  constexpr int64_t kCandidates = 66 * kPage;  // More than one walk.
  const Sequence sequence =
      Filled(context(), IndexedLayer(Layer(1, 32)), kCandidates + 2 * kPage, random());
  const AttentionRules rules{.causal = false};
  for (const auto& [count, group] : {std::pair{2, 5}, {5, 3}, {16, 1}}) {
    const Array queries = Gaussian({count, group, 32}, random()).Scaled(2);
    std::vector<double> largest(kCandidates);
    for (int64_t query = 0; query < count; ++query) {
      const Array weights = EstimatedWeights(sequence, queries.Rows(query, query + 1), rules);
      std::ranges::transform(ChancesFor(weights.Vector(0).subspan(kPage, kCandidates), 200),
                             largest, largest.begin(), std::ranges::max);
    }
    const Sampled sampled = AttendSparse(sequence, queries, TokenBudget(200), rules);
    const double expected = std::accumulate(largest.begin(), largest.end(), 0.0);
    EXPECT_NEAR(sampled.Count(0), expected, 0.03 * expected) << count;
    const float* chance = sampled.probabilities.data.data();
    for (const float position : Drawn(sampled, 0)) {
      const double wanted = largest[static_cast<size_t>(position) - kPage];
      ASSERT_NEAR(*chance++, wanted, 0.2 * wanted) << count << " queries, at " << position;
    }
  }
}

// A zero query's weights all tie.
TEST_P(Sampling, TopKOfSeveralQueriesKeepsWhatEachKeepsAlone) {
  const Sequence sequence = Filled(context(), IndexedLayer(Layer(1, 16)), 4500, random());
  Array queries = Gaussian({4, 3, 16}, random());
  std::fill_n(queries.data.begin(), 3 * 16, 0.0F);
  const auto kept = [&](const Array& some) {
    const Sampled sampled =
        AttendSparse(sequence, some, TokenBudget(300, 1, KVS_RULE_TOP_K), {.causal = false});
    return std::set(Drawn(sampled, 0).begin(), Drawn(sampled, 0).end());
  };
  std::set<float> apart;
  for (int64_t query = 0; query < 4; ++query) apart.merge(kept(queries.Rows(query, query + 1)));
  EXPECT_EQ(kept(queries), apart);
}

// Each row gives nearly all its attention to a token of its own. They are twice one query's budget.
TEST_P(Sampling, SixteenDraftsEachFindTheirNeedles) {
  const kvs_layer layer = IndexedLayer(Layer(1, 64, "f16"));
  Tokens tokens = GaussianTokens(layer, 2100, random());
  const Array queries = Gaussian({16, 4, 64}, random());
  for (int64_t row = 0; row < 64; ++row) {
    const std::span<const float> query = queries.Vector(row / 4, row % 4);
    const float square = std::inner_product(query.begin(), query.end(), query.begin(), 0.0F);
    std::ranges::transform(query, tokens.keys.Vector(70 + 29 * row).begin(),
                           [&](float value) { return value * 8 * 16 / square; });
  }
  const Sequence sequence = Cache(context(), {layer}).NewSequence(tokens);
  const Sampled sampled = AttendSparse(sequence, queries, TokenBudget(32));
  ASSERT_FALSE(sampled.dense);
  EXPECT_LT(RelativeError(sampled.attended.output, ReferenceAttention(queries, tokens).output),
            0.01);
}

// Zero queries give every candidate the same chance, which is when a fixed stride would fall into
// step. Each channel is a wave or a train of pulses, and each head makes a draw of its own.
TEST_P(Sampling, PeriodicValuesSpreadAtMostTwiceAsMuchAsUnderIndependentDraws) {
  constexpr int64_t kCandidates = 2048;
  constexpr int64_t kLength = kCandidates + 2 * kPage;
  constexpr int64_t kHeads = 8;
  constexpr int64_t kPeriods[] = {2, 3, 4, 5, 8, 10, 16, 20, 24, 32, 40, 64, 96, 128, 256, 1024};
  Tokens tokens{Array({kLength, kHeads, 32}), Array({kLength, kHeads, 32})};
  for (int64_t row = 0; row < kLength * kHeads; ++row) {
    float* value = tokens.values.Vector(row / kHeads, row % kHeads).data();
    for (const int64_t period : kPeriods) {
      const float phase = static_cast<float>(row / kHeads % period) / static_cast<float>(period);
      *value++ = std::cos(2 * std::numbers::pi_v<float> * phase);
      *value++ = phase == 0 ? 1 : 0;
    }
  }
  const Sequence sequence =
      Cache(context(), {IndexedLayer(Layer(kHeads, 32, "f32"))}).NewSequence(tokens);
  const Array exact = ReferenceAttention(Array({1, kHeads, 32}), tokens).output;
  for (const auto& [budget, queries] : {std::pair{64, 1}, {205, 1}, {1024, 1}, {64, 2}}) {
    std::vector<double> squares(32);  // The mean squared error of 64 draws.
    for (uint64_t seed = 0; seed < 8; ++seed) {
      const Array output =
          AttendSparse(sequence, Array({queries, kHeads, 32}), TokenBudget(budget, seed))
              .attended.output.Rows(queries - 1, queries);
      for (size_t i = 0; i < output.data.size(); ++i)
        squares[i % 32] += std::pow(output.data[i] - exact.data[i], 2) / 64;
    }
    const double chance = static_cast<double>(budget) / kCandidates;
    for (size_t channel = 0; channel < 32; ++channel) {
      double independent = 0;
      for (int64_t token = kPage; token < kPage + kCandidates; ++token) {
        const double deviation = tokens.values.Vector(token)[channel] - exact.data[channel];
        independent += std::pow(deviation / kLength, 2) * (1 - chance) / chance;
      }
      EXPECT_LE(std::sqrt(squares[channel]), 2 * std::sqrt(independent))
          << "budget " << budget << ", period " << kPeriods[channel / 2];
    }
  }
}

// Heads that hold the same keys draw with the same chances, which run from small to certain.
TEST_P(Sampling, EachTokenIsDrawnAsOftenAsItsChanceSays) {
  constexpr int64_t kLength = 12 * kPage;
  constexpr int64_t kHeads = 16;
  constexpr int64_t kSeeds = 50;
  const auto for_each_head = [](const Array& one) {
    Array all({one.rows(), kHeads, one.dim()});
    for (int64_t row = 0; row < one.rows() * kHeads; ++row)
      std::ranges::copy(one.Vector(row / kHeads), all.Vector(row / kHeads, row % kHeads).begin());
    return all;
  };
  const Array keys = for_each_head(Gaussian({kLength, 1, 8}, random()));
  const Sequence sequence =
      Cache(context(), {IndexedLayer(Layer(kHeads, 8, "f32"))}).NewSequence({keys, keys});
  for (const int64_t count : {1, 2}) {
    const Array queries = for_each_head(Gaussian({count, 1, 8}, random()));
    std::vector<double> times(kLength);
    std::vector<double> chances(kLength);
    for (uint64_t seed = 0; seed < kSeeds; ++seed) {
      const Sampled sampled = AttendSparse(sequence, queries, TokenBudget(300, seed));
      for (size_t i = 0; i < sampled.positions.data.size(); ++i) {
        if (sampled.positions.data[i] < 0) continue;
        const auto token = static_cast<size_t>(sampled.positions.data[i]);
        times[token] += 1;
        chances[token] = sampled.probabilities.data[i];
      }
    }
    Tally squares;
    for (size_t token = 0; token < kLength; ++token) {
      const double expected = chances[token] * kHeads * kSeeds;
      const double variance = expected * (1 - chances[token]);
      ASSERT_NEAR(times[token], expected, 5 * std::sqrt(variance) + (variance > 0 ? 3 : 0));
      if (variance > 10) squares.Add(std::pow(times[token] - expected, 2) / variance);
    }
    EXPECT_LT(squares.Mean(), 1.3) << count;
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
