// Outlier key channels are levelled by default, and cost about what ordinary keys do.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "api/stepper.h"
#include "api/streams.h"
#include "support/index_files.h"
#include "support/outliers.h"
#include "support/sealed_pool.h"
#include "support/sparse.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Levelling);
using LevelledSequences = ContextTest;
using LevelledOwnPages = ContextTest;
using GpuLevelling = GpuTest;

constexpr float kGain = 100;
// Two channels of 64 at twice the usual spread add a sixth to the error.
constexpr double kMostErrorRatio = 1.5;

kvs_layer SliceLayer(kvs_layer layer, int64_t value_dim) {
  layer.flags |= KVS_LAYER_VALUES_IN_KEYS;
  layer.value_dim = value_dim;
  return layer;
}

// The error of the scores that `stored` keys give.
double KeyError(const Array& stored, const Array& given, float gain) {
  return RelativeError(Stretched(stored, given.heads(), 1 / gain),
                       Stretched(given, given.heads(), 1 / gain));
}

// By the definition in lib/codec/levelling.h, in float64, for [128, heads, dim] keys.
std::vector<double> ReferenceDivisors(const Array& keys) {
  std::vector<double> divisors;
  for (int64_t head = 0; head < keys.heads(); ++head) {
    std::vector<double> spreads(keys.dim());
    std::vector<double> magnitudes(keys.dim());
    for (int64_t i = 0; i < keys.dim(); ++i) {
      for (const auto& [begin, end] : {std::pair(1, 64), std::pair(64, 128)}) {
        double mean = 0;
        for (int token = begin; token < end; ++token) mean += keys.Vector(token, head)[i];
        for (int token = begin; token < end; ++token) {
          spreads[i] += std::pow(keys.Vector(token, head)[i] - mean / (end - begin), 2);
          magnitudes[i] += std::pow(keys.Vector(token, head)[i], 2);
        }
      }
    }
    const auto median_root = [](std::vector<double> squares) {
      std::ranges::sort(squares);
      return std::sqrt(squares[squares.size() / 2]);
    };
    const double usual = std::max(median_root(spreads), median_root(magnitudes) / 2);
    for (const double square : spreads) {
      const double ratio = std::sqrt(square) / usual;
      divisors.push_back(std::max(ratio / std::clamp(20 / ratio, 2.0, 4.0), 1.0));
    }
  }
  return divisors;
}

TEST_P(Levelling, DivisorsFollowTheirDefinition) {
  const kvs_layer layer = IndexedLayer(Layer(3, 40));
  for (const float gain : {1.0F, 4.6F, 7.0F, kGain}) {
    for (const float offset : {0.0F, 4.0F}) {
      Tokens tokens = StretchedTokens(layer, 200, gain, random());
      tokens.keys = Shifted(tokens.keys, Gaussian({1, 3, 40}, random()).Scaled(offset));
      tokens.keys.Vector(0)[9] = 5000;  // As a sink's.
      const Cache cache(context(), {layer});
      const std::vector<float> divisors = Index(cache.NewSequence(tokens)).Divisors().data;
      const std::vector<double> expected =
          ReferenceDivisors(RoundedTo(Type::kF16, tokens.keys.Rows(0, 128)));
      for (size_t i = 0; i < expected.size(); ++i)
        EXPECT_NEAR(divisors[i] / expected[i], 1, 1e-5) << gain << " " << offset << " " << i;
    }
  }
}

TEST_P(Levelling, OutliersCostLittleInEveryFormat) {
  for (const kvs_layer& layer :
       {Layer(2, 64, "fib2"), Layer(2, 64, "fib4"), Layer(1, 128, "fib6", "f16"),
        Layer(1, 72, "fib3"), IndexedLayer(Layer(2, 64, "fp8")), Layer(1, 32, "fib(2,64)"),
        WindowedLayer(Layer(1, 64), 200), SliceLayer(Layer(2, 64), 32)}) {
    SCOPED_TRACE(testing::Message() << layer.keys << " " << layer.key_dim);
    const Cache cache(context(), {layer});
    const auto key_error = [&](float gain) {
      const Tokens tokens = StretchedTokens(layer, 450, gain, random());
      const Sequence sequence = cache.NewSequence(tokens);
      const Tokens stored = sequence.Read();
      // Decode, prefill and the naive kernel each prepare their own queries.
      for (const auto& [rows, flags] :
           {std::pair<int64_t, uint64_t>(1, 0), {20, 0}, {1, KVS_ATTEND_NAIVE}}) {
        const Array queries =
            Stretched(Gaussian({rows, 2 * layer.kv_heads, layer.key_dim}, random()), layer.kv_heads,
                      1 / gain);
        auto options = Sized<kvs_attend_options>();
        options.flags = flags;
        EXPECT_LE(
            RelativeError(sequence.Attend(queries, nullptr, 0, options).output,
                          ReferenceAttention(queries, stored, {.window = layer.window}).output),
            std::max(KernelTolerance(layer), 0.02))
            << rows << " " << flags;
      }
      return KeyError(stored.keys, tokens.keys.Rows(sequence.First(), 450), gain);
    };
    const double plain = key_error(1);
    EXPECT_LE(key_error(kGain), kMostErrorRatio * plain);
  }
}

TEST_P(Levelling, AKeyBiasThatRopeTurnsIsLevelled) {
  const kvs_layer layer = Layer(1, 64);
  const Cache cache(context(), {layer});
  const Tokens plain = GaussianTokens(layer, 640, random());
  Tokens biased = plain;
  for (int64_t token = 0; token < 640; ++token) {
    biased.keys.Vector(token)[3] += 80 * std::cos(0.3F * static_cast<float>(token));
    biased.keys.Vector(token)[20] += 80 * std::sin(0.3F * static_cast<float>(token));
  }
  const auto others_error = [&](const Tokens& tokens) {
    return RelativeError(Stretched(cache.NewSequence(tokens).Read().keys, 1, 0),
                         Stretched(tokens.keys, 1, 0));
  };
  EXPECT_LE(others_error(biased), kMostErrorRatio * others_error(plain));
}

TEST_P(Levelling, AStartOfLikeTokensLevelsNothing) {
  const kvs_layer layer = IndexedLayer(Layer(1, 64));
  const Cache cache(context(), {layer});
  for (const float size : {0.0F, 1.0F}) {
    for (const float turn : {0.0F, 1.0F}) {
      Tokens tokens = GaussianTokens(layer, 300, random());
      for (int64_t token = 0; token < 128; ++token) {
        for (int64_t i = 0; i < 64; ++i) {
          const float angle =
              turn * static_cast<float>(token) * std::pow(1e-5F, static_cast<float>(i % 32) / 32);
          tokens.keys.Vector(token)[i] = size * std::sin(angle + (i < 32 ? 0.8F : 2.4F));
        }
      }
      EXPECT_TRUE(AllNear(Index(cache.NewSequence(tokens)).Divisors(), 1, 0));
    }
  }
}

TEST_P(Levelling, TheLargestBf16KeysAreLevelled) {
  const kvs_layer layer = Layer(1, 64);
  kvs_cache_options options = Budget();
  options.recent_format = "bf16";
  Tokens tokens = StretchedTokens(layer, 320, kGain, random());
  tokens.keys = tokens.keys.Scaled(0x1p90F);
  const Array stored = Cache(context(), {layer}, options).NewSequence(tokens).Read().keys;
  EXPECT_LE(KeyError(stored.Scaled(0x1p-90F), tokens.keys.Scaled(0x1p-90F), kGain), 0.1);
}

TEST_P(Levelling, AnIndexScoresAsWellAsWithoutOutliers) {
  const kvs_layer layer = IndexedLayer(Layer(2, 64, "f16"));
  const Tokens plain = GaussianTokens(layer, 400, random());
  const Array plain_queries = Gaussian({2, 4, 64}, random());
  Array exact({2, 4, 400});
  for (int64_t row = 0; row < 2; ++row) {
    for (int64_t head = 0; head < 4; ++head) {
      for (int64_t token = 0; token < 400; ++token) {
        exact.Vector(row, head)[token] = static_cast<float>(
            Dot(plain_queries.Vector(row, head), plain.keys.Vector(token, head / 2)));
      }
    }
  }
  const Tokens tokens{Stretched(plain.keys, 2, kGain), plain.values};
  const Array queries = Stretched(plain_queries, 2, 1 / kGain);
  const Cache cache(context(), {layer});
  const Sequence sequence = cache.NewSequence(tokens);
  const Index view(sequence);
  EXPECT_LE(RelativeError(view.Score(queries), exact),
            1.2 * RelativeError(Index(cache.NewSequence(plain)).Score(plain_queries), exact));
  EXPECT_TRUE(ScoresFollowEntries(view, queries, KVS_SCORING_UNQUANTISED, &sequence));

  const Index ordinary(context(), plain.keys, IndexOptions("fib1"));
  const Index levelled(context(), tokens.keys, IndexOptions("fib1"));
  // A query serves any index, whichever prepared it.
  const Array scores = levelled.Score(ordinary.Prepare(queries));
  EXPECT_LE(RelativeError(scores, exact),
            1.2 * RelativeError(ordinary.Score(plain_queries), exact));
  EXPECT_TRUE(
      Identical(ordinary.Score(levelled.Prepare(plain_queries)), ordinary.Score(plain_queries)));
  EXPECT_TRUE(ScoresFollowEntries(levelled, queries, KVS_SCORING_GRAM));
  EXPECT_TRUE(
      Identical(LoadedIndex(context(), OpenBytes(SavedIndex(levelled))).Score(queries), scores));
  const Index second = LoadedIndex(context(), OpenBytes(SavedIndex(levelled.Head(1))));
  EXPECT_TRUE(Identical(second.Divisors(), OneHead(levelled.Divisors(), 1)));
  EXPECT_TRUE(ScoresFollowEntries(levelled.Head(1), OneHead(queries, 3)));
  EXPECT_EQ(levelled.Search(levelled.Prepare(queries), 1).ranking.scores.data[0],
            std::ranges::max(scores.Vector(0, 0)));
}

TEST_P(Levelling, SamplingFindsANeedle) {
  for (const kvs_layer& layer :
       {IndexedLayer(Layer(2, 64)), SliceLayer(IndexedLayer(Layer(2, 64)), 32)}) {
    Tokens tokens = GaussianTokens(layer, 1500, random());
    const Array queries = Gaussian({1, 2, 64}, random());
    for (int64_t head = 0; head < 2; ++head) {
      for (int64_t i = 0; i < 64; ++i)
        tokens.keys.Vector(700, head)[i] = 1.5F * queries.Vector(0, head)[i];
    }
    tokens.keys = Stretched(tokens.keys, 2, kGain);
    const Cache cache(context(), {layer});
    const Sequence sequence = cache.NewSequence(tokens);
    const Array asked = Stretched(queries, 2, 1 / kGain);
    const Array expected = ReferenceAttention(asked, sequence.Read()).output;
    for (const uint64_t seed : {1, 2, 3}) {
      const Sampled sampled = AttendSparse(sequence, asked, TokenBudget(64, seed));
      EXPECT_FALSE(sampled.dense);
      EXPECT_LE(RelativeError(sampled.attended.output, expected), 0.05);
    }
    if (layer.flags == 0) continue;
    const Index index(sequence);
    const Array found = index.Search(index.Prepare(asked), 1).values;
    EXPECT_LE(RelativeError(found.Rows(1, 2), OneHead(sequence.Read().values.Rows(700, 701), 1)),
              1e-6);
  }
}

TEST_P(Levelling, EachSequenceOfABatchHasItsOwnDivisors) {
  const kvs_layer layer = Layer(2, 64);
  const Cache cache(context(), {layer});
  const Sequence stretched = cache.NewSequence(StretchedTokens(layer, 520, kGain, random()));
  const Sequence plain = cache.NewSequence(GaussianTokens(layer, 400, random()));
  const Sequence fork = stretched.Fork();
  Step step;
  for (const Sequence* sequence : {&stretched, &plain, &fork}) {
    Request request = GaussianRequest(*sequence, 4, random());
    if (sequence != &plain) request.queries = Stretched(request.queries, 2, 1 / kGain);
    step.requests.push_back(request);
  }
  StepTensors tensors(step);
  Must(tensors.Call(kvs_batch_attend));
  for (size_t index = 0; index < 3; ++index) {
    const Request& request = step.requests[index];
    EXPECT_LE(RelativeError(tensors.ResultOf(index).output,
                            ReferenceAttention(request.queries, request.sequence->Read()).output),
              0.02);
  }
}

// Windows of up to 64 tokens can free the first page before the second is full.
TEST_F(LevelledSequences, ChunkingForksCutsAndFilesGiveTheSameBytes) {
  for (const int64_t window : {0, 8, 64, 65, 150}) {
    for (const int64_t recent : {int64_t{KVS_NONE}, int64_t{64}}) {
      SCOPED_TRACE(testing::Message() << "window " << window << ", recent " << recent);
      const kvs_layer layer = WindowedLayer(IndexedLayer(Layer(1, 32)), window);
      kvs_cache_options options = Budget();
      options.recent_tokens = options.max_rollback = recent;
      const Model model(context(), {layer}, options);
      const Tokens tokens = StretchedTokens(layer, 330, kGain, random());
      const Sequence whole = model.cache().NewSequence(tokens);
      EXPECT_GT(Index(whole).Divisors().Vector(0)[3], kGain / 4);
      for (const int64_t chunk : {37, 64, 127}) {
        Sequence sequence = model.cache().NewSequence();
        for (int64_t first = 0; first < 330; first += chunk) {
          sequence.Append(tokens.Rows(first, std::min<int64_t>(first + chunk, 330)));
          sequence = first / chunk % 2 == 0 ? sequence.Fork() : model.Load(Saved(sequence));
          if (recent == KVS_NONE || first + chunk + 60 > 330) continue;
          sequence.Append(GaussianTokens(layer, 60, random()));
          sequence.Truncate(first + chunk);
        }
        EXPECT_TRUE(Saved(sequence) == Saved(whole)) << chunk;
      }
    }
  }
}

TEST_F(LevelledSequences, AHitOrACutThatLeavesNoSealedPageFitsAgain) {
  const kvs_layer layer = Layer(1, 32);
  const Model model(context(), {layer});
  const Tokens plain = GaussianTokens(layer, 400, random());
  Tokens turning = plain.Rows(0, 64);
  turning.Extend(StretchedTokens(layer, 336, kGain, random()));
  const std::string expected = Saved(model.cache().NewSequence(turning));

  const Sequence cut = model.cache().NewSequence(plain);
  const Ids ids = CountingIds(400);
  Publish(cut, PromptOf(ids));
  cut.Truncate(64);
  const Sequence hit = model.Find(PromptOf(CountingIds(100)));
  for (const Sequence* sequence : {&cut, &hit}) {
    sequence->Append(turning.Rows(64, 400));
    EXPECT_TRUE(Saved(*sequence) == expected);
  }

  // The store has both now, and a longer hit brings the divisors of its pages.
  const Ids other = Joined(CountingIds(64), CountingIds(336, 1000));
  Publish(hit, PromptOf(other));
  const Sequence longer = model.Find(PromptOf(Ids(other.begin(), other.begin() + 200)));
  longer.Append(turning.Rows(longer.Length(), 400));
  EXPECT_TRUE(Saved(longer) == expected);
}

// Engines compute the same prompt to different bits in different batches.
TEST_F(LevelledSequences, TheStoreJoinsSealedPagesOnlyUnderEqualDivisors) {
  const kvs_layer layer = Layer(1, 32);
  const Tokens tokens = StretchedTokens(layer, 640, kGain, random());
  for (const float change : {1.0F, 0.3F}) {
    const Model model(context(), {layer});
    Tokens first = tokens.Rows(0, 128);
    first.keys = Stretched(first.keys, 1, change);
    first.Extend(tokens.Rows(128, 400));
    const Sequence earlier = model.cache().NewSequence(first);
    const Ids ids = CountingIds(640);
    Publish(earlier, PromptOf(CountingIds(400)));
    const Sequence later = model.cache().NewSequence(tokens);
    Publish(later, PromptOf(ids));
    const Sequence hit = model.Find(PromptOf(ids));
    EXPECT_TRUE(Identical(hit.Read().Rows(64, 640), later.Read().Rows(64, 640)));
    // Where pages were joined, the hit's are the earlier sequence's.
    const int64_t before = model.cache().Usage().sealed_pages;
    later.Truncate(0);
    EXPECT_EQ(before - model.cache().Usage().sealed_pages, change == 1 ? 4 : 0);
  }
}

TEST_F(LevelledSequences, AStepFitsThem) {
  Stepper stepper(context(), {Layer(2, 64), WindowedLayer(Layer(2, 64), 100)},
                  {.max_batch = 2, .max_queries = 70, .max_keys = 400});
  stepper.key_gain = kGain;
  Twins one = stepper.NewTwins(126);
  Twins other = stepper.NewTwins(100);
  for (const std::vector<int64_t>& counts : {std::vector<int64_t>{1, 27}, {1, 60}, {64, 10}}) {
    Must(stepper.Begin({&one, &other}, counts));
    stepper.RunLayers();
    stepper.FinishAndCheck();
  }
  EXPECT_TRUE(Saved(one.stepped) == Saved(one.appended));
}

TEST_F(GpuLevelling, AReplayedStepFitsThemAndSealsAtOnce) {
  Stepper stepper(context(), {Layer(2, 64)}, {.max_batch = 2, .max_queries = 70, .max_keys = 400});
  stepper.key_gain = kGain;
  const OwnStream stream(context());
  Twins one = stepper.NewTwins(126);
  Twins other = stepper.NewTwins(127);
  Must(stepper.Begin({}, {}, stream.get()));
  Must(kvs_step_finish(stepper.step.get()));
  const OwnGraph graph = stream.Capture([&] { stepper.RunLayers(stream.get()); });
  for (const std::vector<int64_t>& counts : {std::vector<int64_t>{1, 70}, {1, 1}, {64, 1}}) {
    Must(stepper.Begin({&one, &other}, counts, stream.get()));
    Must(kvs_graph_launch(graph.get(), stream.get()));
    stepper.FinishAndCheck(stream.get());
  }
  EXPECT_TRUE(Saved(other.stepped) == Saved(other.appended));
}

TEST_F(GpuLevelling, GivesTheCpusBytes) {
  auto options = Sized<kvs_context_options>();
  options.device = "cpu";
  const Context cpu = MakeContext(options);
  const kvs_layer layer = IndexedLayer(Layer(2, 72));
  Tokens tokens = StretchedTokens(layer, 330, 7, random());
  const Model on_gpu(context(), {layer});
  const Model on_cpu(cpu.get(), {layer});
  const std::string start = Saved(on_gpu.cache().NewSequence(tokens.Rows(0, 100)));
  const Sequence theirs = on_cpu.Load(start);
  const Sequence ours = on_gpu.Load(start);
  Tokens rest = tokens.Rows(100, 330);
  int64_t shape[] = {230, 2, 72};
  const auto on_host = [&](Array& side) {
    return kvs_tensor{
        side.data.data(), {KVS_DEVICE_CPU, 0}, 3, DtypeOf(Type::kF32), shape, nullptr, 0};
  };
  const kvs_tensor keys = on_host(rest.keys);
  const kvs_tensor values = on_host(rest.values);
  kvs_sequence* handle = theirs.get();
  for (const int64_t cut : {150, 170}) {
    Must(kvs_batch_append(&handle, 1, nullptr, 0, &keys, &values, nullptr));
    ours.Append(rest);
    EXPECT_TRUE(Saved(ours) == Saved(theirs));
    for (const Sequence* sequence : {&ours, &theirs}) sequence->Truncate(cut);
  }
}

TEST_F(LevelledOwnPages, FittedDivisorsGiveWhatACacheHolds) {
  for (const kvs_layer& layer : {IndexedLayer(Layer(2, 64)), SliceLayer(Layer(2, 64), 32)}) {
    const Tokens tokens = StretchedTokens(layer, 320, kGain, random());
    const std::vector<float> divisors =
        SealedPool(context(), layer, 1).FitDivisors(tokens.keys.Rows(0, 128));
    SealedPool pool(context(), layer, 3, divisors);
    Must(pool.TrySeal(tokens.Rows(64, 256)));
    const Tokens stored = pool.Read();
    EXPECT_TRUE(
        Identical(stored, Cache(context(), {layer}).NewSequence(tokens).Read().Rows(64, 256)));
    const Array query = Stretched(Gaussian({1, 4, 64}, random()), 2, 1 / kGain);
    EXPECT_LE(RelativeError(pool.Attend(query), ReferenceAttention(query, stored).output), 0.02);
  }
}

TEST_F(LevelledOwnPages, ALongFitSamplesEveryPart) {
  const kvs_layer layer = Layer(1, 32);
  Tokens tokens = GaussianTokens(layer, 2000, random());
  tokens.Extend(StretchedTokens(layer, 1001, kGain, random()));
  const std::vector<float> divisors = SealedPool(context(), layer, 1).FitDivisors(tokens.keys);
  for (int64_t i = 0; i < 32; ++i) EXPECT_EQ(divisors[i] > 10, IsOutlier(0, i)) << i;
}

TEST_F(LevelledOwnPages, WithoutDivisorsOutliersAreRefused) {
  const kvs_layer layer = Layer(2, 64);
  Tokens tokens = StretchedTokens(layer, 128, 10, random());
  EXPECT_TRUE(Succeeds(SealedPool(context(), layer, 2).TrySeal(tokens)));
  tokens.Extend(StretchedTokens(layer, 64, 25, random()));
  EXPECT_TRUE(Succeeds(SealedPool(context(), Layer(2, 64, "fp8"), 3).TrySeal(tokens)));
  EXPECT_TRUE(Succeeds(kvs_context_check(context(), nullptr)));
  for (const Layout layout : {Layout::kCompact, Layout::kHeadMajor}) {
    SealedPool pool(context(), layer, 3);
    kvs_error* error = pool.TrySeal(tokens, Type::kF32, layout);
    if (GpuUnderTest() != nullptr) {
      Must(error);
      EXPECT_TRUE(Invalid(kvs_context_check(context(), nullptr), {"kvs_pages_fit_divisors"}));
      continue;
    }
    EXPECT_TRUE(Invalid(error, {"page 2", "channel 3", "head 0", "kvs_pages_fit_divisors"}));
    EXPECT_TRUE(pool.bytes().Unwritten());
  }
}

TEST_F(LevelledOwnPages, PaddingIsNoOutlier) {
  const kvs_layer layer = Layer(1, 64);
  Tokens tokens = GaussianTokens(layer, 192, random());
  for (int64_t token = 0; token < 192; ++token) {
    const int64_t used = token < 64 ? 16 : token < 66 ? 64 : 0;
    std::ranges::fill(tokens.keys.Vector(token).subspan(used), 0.0F);
  }
  EXPECT_TRUE(Succeeds(SealedPool(context(), layer, 3).TrySeal(tokens)));
}

TEST_F(LevelledOwnPages, BadDivisorsAreNamed) {
  const kvs_layer layer = Layer(1, 8);
  std::vector<float> divisors(8, 1);
  const auto make = [&](const float* given, int64_t count) {
    auto options = Sized<kvs_page_format_options>();
    options.divisors = given;
    options.divisor_count = count;
    return MakeAndDestroy(kvs_page_format_destroy, kvs_page_format_create, context(), &layer,
                          &options);
  };
  EXPECT_TRUE(Invalid(make(divisors.data(), 7), {"divisor_count is 7", "8"}));
  EXPECT_TRUE(Invalid(make(divisors.data(), 0), {"divisor_count is 0"}));
  EXPECT_TRUE(Invalid(make(nullptr, 8), {"divisors is null"}));
  for (const float bad : {0.5F, -2.0F, 0x1p21F, NAN}) {
    divisors[5] = bad;
    EXPECT_TRUE(Invalid(make(divisors.data(), 8), {"divisors[5]"}));
  }
  const SealedPool pool(context(), layer, 1);
  const auto fit = [&](const Shape& shape, int64_t count) {
    return kvs_pages_fit_divisors(pool.format(), Tensor(Array(shape)).get(), divisors.data(), count,
                                  nullptr);
  };
  EXPECT_TRUE(Invalid(fit({63, 1, 8}, 8), {"tokens", "64"}));
  EXPECT_TRUE(Invalid(fit({64, 2, 8}, 8), {"keys"}));
  EXPECT_TRUE(Invalid(fit({64, 1, 8}, 4), {"divisor_count is 4"}));
  const Index index(context(), Array({3, 1, 8}), IndexOptions("fib1"));
  EXPECT_TRUE(
      Invalid(kvs_index_read_divisors(index.get(), divisors.data(), 4), {"divisor_count is 4"}));
}

}  // namespace
}  // namespace kvsift::test
