// Context shift: what each kind of call makes of a shifted sequence, and what is refused.
#include <gtest/gtest.h>

#include <cmath>

#include "api/shifting.h"
#include "api/stepper.h"
#include "api/streams.h"
#include "support/index.h"
#include "support/sparse.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(ShiftedRuns);
using Shifts = ContextTest;
using GpuShifts = GpuTest;

// Three runs, which meet between sealed pages, and a cut page.
Sequence InThreeRuns(const Cache& cache, const kvs_layer& layer, Random& random, float gain = 1) {
  Sequence sequence = cache.NewSequence(StretchedTokens(layer, 500, gain, random));
  Shift(sequence, 256, 64);
  Shift(sequence, 128, 64);
  sequence.Append(StretchedTokens(layer, 90, gain, random));
  return sequence;
}

TEST_P(ShiftedRuns, DecodeAndPrefillMatchTheReference) {
  const Rope halves(32);
  const Rope some(8, 16, true);
  for (const auto& [format, rope] : {std::pair("fib4", &halves), {"f16", &some}, {"fp8", &some}}) {
    SCOPED_TRACE(format);
    const kvs_rope fields = rope->Fields();
    const kvs_layer layer = RopedLayer(Layer(1, 64, format), fields);
    const Cache cache(context(), {layer});
    const Sequence sequence = InThreeRuns(cache, layer, random());
    for (const uint64_t flags : {uint64_t{0}, uint64_t{KVS_ATTEND_NAIVE}}) {
      auto options = Sized<kvs_attend_options>();
      options.flags = flags;
      EXPECT_TRUE(AttendsToWhatItHolds(sequence, Gaussian({1, 4, 64}, random()), nullptr, options));
    }
    for (const int64_t rows : {1, 50}) {
      const Tokens fresh = GaussianTokens(layer, rows, random());
      EXPECT_TRUE(AttendsToWhatItHolds(sequence, Gaussian({rows, 2, 64}, random()), &fresh));
    }
  }
}

TEST_P(ShiftedRuns, QueriesAreTurnedBeforeTheyAreLevelled) {
  const Rope rope(32);
  const kvs_rope fields = rope.Fields();
  const kvs_layer layer = RopedLayer(IndexedLayer(Layer(1, 64)), fields);
  const Sequence sequence = InThreeRuns(Cache(context(), {layer}), layer, random(), 30);
  const Array divisors = Index(sequence).Divisors();
  EXPECT_GT(divisors.data[3], 2);
  EXPECT_EQ(divisors.data[3], divisors.data[3 + 32]);
  EXPECT_TRUE(AttendsToWhatItHolds(sequence, Gaussian({2, 2, 64}, random()).Scaled(0.1F)));
}

TEST_P(ShiftedRuns, ABatchMixesForksThatShiftedDifferently) {
  const Rope rope(32);
  const kvs_rope fields = rope.Fields();
  const kvs_layer layer = RopedLayer(Layer(1, 64), fields);
  std::vector<Sequence> batch;
  batch.push_back(Cache(context(), {layer}).NewSequence(GaussianTokens(layer, 700, random())));
  for (int fork = 0; fork < 3; ++fork) batch.push_back(batch[0].Fork());
  Shift(batch[1], 0, 64);
  Shift(batch[2], 0, 64);
  Shift(batch[3], 320, 64);
  Step step;
  for (const Sequence& sequence : batch)
    step.requests.push_back(GaussianRequest(sequence, 2, random(), 1, 1));
  step.append = false;
  StepTensors tensors(step);
  Must(tensors.Call(kvs_batch_attend));
  for (size_t index = 0; index < batch.size(); ++index) {
    Tokens all = batch[index].Read();
    all.Extend(step.requests[index].fresh);
    EXPECT_TRUE(Matches(tensors.ResultOf(index),
                        ReferenceAttention(step.requests[index].queries, all),
                        KernelTolerance(layer)));
  }
}

TEST_P(ShiftedRuns, OneDrawSpansAllRunsAndFindsTheKeyThatMatters) {
  const Rope rope(32);
  const kvs_rope fields = rope.Fields();
  const kvs_layer layer = RopedLayer(IndexedLayer(Layer(1, 64)), fields);
  const Sequence sequence = InThreeRuns(Cache(context(), {layer}), layer, random());
  const Array keys = sequence.Read().keys;
  for (const int64_t position : {100, 150, 300}) {
    const Array query = keys.Rows(position, position + 1);
    const Sampled top = AttendSparse(sequence, query, TokenBudget(1, 1, KVS_RULE_TOP_K));
    EXPECT_EQ(top.positions.data[0], position);
    const Index index(sequence);
    const Array scores = index.Score(query);
    EXPECT_EQ(std::ranges::max_element(scores.data) - scores.data.begin(), position);
    EXPECT_EQ(index.Search(index.Prepare(query), 1).ranking.indices.data[0], position);
    EXPECT_NEAR(scores.data[0], Dot(query.Vector(0), keys.Vector(0)), 1e-3);
    EXPECT_NEAR(scores.data.back(), Dot(query.Vector(0), keys.Vector(keys.rows() - 1)), 1e-3);
  }
  EXPECT_TRUE(MatchesItsDraw({{GaussianRequest(sequence, 4, random(), 2, 2)}}, TokenBudget(60)));
}

TEST_P(ShiftedRuns, ListedPositionsMayComeInAnyOrder) {
  const Rope rope(32);
  const kvs_rope fields = rope.Fields();
  const kvs_layer layer = RopedLayer(Layer(1, 64), fields);
  const Sequence sequence = InThreeRuns(Cache(context(), {layer}), layer, random());
  const std::vector<int64_t> listed = {460, 3, 200, 130, 70, 300, 5, 191};
  Array bias({1, 2, sequence.Length()}, -kInf);
  for (const int64_t position : listed)
    bias.Vector(0, 0)[position] = bias.Vector(0, 1)[position] = 0;
  const Array queries = Gaussian({1, 2, 64}, random());
  Tensor output(queries.shape);
  kvs_sequence* handle = sequence.get();
  Must(kvs_batch_attend_positions(&handle, 1, nullptr, 0, Tensor(queries).get(), nullptr, nullptr,
                                  nullptr, Tensor({1, 1, 8}, listed, Type::kInt32).get(), nullptr,
                                  output.get(), nullptr));
  EXPECT_LE(
      RelativeError(output.Read(), ReferenceAttention(queries, sequence.Read(), {}, &bias).output),
      KernelTolerance(layer));
}

// As a model's, before RoPE: a few channels have an offset, and two that turn slowly are outliers.
Tokens ModelTokens(const kvs_layer& layer, int64_t count, Random& random) {
  Tokens tokens = GaussianTokens(layer, count, random);
  for (int64_t row = 0; row < count; ++row) {
    const std::span<float> key = tokens.keys.Vector(row);
    key[27] += 10;
    key[29] *= 20;
    key[62] *= 20;
  }
  return tokens;
}

TEST_F(Shifts, TheErrorAfterAThousandShiftsIsThatBeforeAnyHeavy) {
  constexpr int64_t kLength = 1024;
  const Rope rope(32);
  const kvs_rope fields = rope.Fields();
  for (const char* format : {"fib4", "f16"}) {
    const kvs_layer layer = RopedLayer(Layer(1, 64, format), fields);
    const Cache cache(context(), {layer});
    const Sequence sequence = cache.NewSequence();
    Tokens unturned = ModelTokens(layer, 0, random());
    const auto append = [&](int64_t count) {
      const Tokens tokens = ModelTokens(layer, count, random());
      sequence.Append({Turned(tokens.keys, rope, sequence.Length(), 1), tokens.values});
      unturned.Extend(tokens);
    };
    const Array queries = Gaussian({16, 16, 64}, random()).Scaled(0.2F);
    const auto errors = [&] {
      const Tokens exact{Turned(unturned.keys, rope, 0, 1), unturned.values};
      return std::pair(RelativeError(sequence.Read().keys, exact.keys),
                       RelativeError(sequence.Attend(queries).output,
                                     ReferenceAttention(queries, exact).output));
    };
    append(kLength);
    const auto [of_keys, of_output] = errors();
    const int64_t bytes = cache.BytesUsed();
    for (int shift = 0; shift < 1000; ++shift) {
      unturned = AfterShift(unturned, nullptr, kPage, Shift(sequence, 4, 1));
      append(kPage);
    }
    EXPECT_LE(errors().first, 1.1 * of_keys) << format;
    EXPECT_LE(errors().second, 1.1 * of_output) << format;
    EXPECT_EQ(cache.BytesUsed(), bytes);
  }
}

TEST_F(Shifts, ItNeedsNoFreePageAndLeavesForksAlone) {
  const Rope rope(8);
  const kvs_rope fields = rope.Fields();
  const kvs_layer layer = RopedLayer(Layer(1, 16, "f32"), fields);
  const Cache cache(context(), {layer},
                    Budget(4 * Cache(context(), {layer}).Info().unsealed_page_bytes));
  const Tokens tokens = GaussianTokens(layer, 250, random());
  const Sequence sequence = cache.NewSequence(tokens);
  Sequence fork = sequence.Fork();
  ASSERT_EQ(cache.Usage().bytes_free, 0);
  EXPECT_EQ(Shift(sequence, 0, 0), 0);
  EXPECT_EQ(Shift(sequence, 1, 65), 128);
  EXPECT_LE(RelativeError(sequence.Read().keys, AfterShift(tokens, &rope, 64, 128).keys), 1e-6);
  EXPECT_TRUE(Identical(fork.Read(), tokens));
  fork.Destroy();
  EXPECT_EQ(cache.Usage().unsealed_pages, 2);
}

TEST_F(Shifts, StepsGiveWhatAppendsDo) {
  const Rope rope(32);
  const kvs_rope fields = rope.Fields();
  const kvs_layer layer = RopedLayer(IndexedLayer(Layer(1, 64)), fields);
  Stepper stepper(context(), {layer, SharedLayer(0), KeepingLayer(layer, 300, 4)},
                  {.max_batch = 2, .max_queries = 3, .max_keys = 600});
  Twins twins[] = {stepper.NewTwins(510), stepper.NewTwins(100)};
  const kvs_sparse_options sparse = TokenBudget(50);
  for (const int64_t keep : {128, 64}) {
    for (const Sequence* sequence : {&twins[0].stepped, &twins[0].appended})
      Shift(*sequence, keep, 64);
    Must(stepper.Begin({&twins[0], &twins[1]}, {3, 1}));
    EXPECT_TRUE(Fails(kvs_sequence_shift(twins[0].stepped.get(), 64, 64, nullptr),
                      KVS_FAILED_PRECONDITION, {"in a step"}));
    stepper.RunLayers();
    stepper.FinishAndCheck();
    stepper.sparse = &sparse;
  }
}

TEST_F(GpuShifts, AGraphSeesShiftsThatFollowItsCapture) {
  const Rope rope(64);
  const kvs_rope fields = rope.Fields();
  Stepper stepper(context(), {RopedLayer(Layer(1, 128), fields)},
                  {.max_batch = 1, .max_keys = 600});
  const OwnStream stream(context());
  Twins twins = stepper.NewTwins(511);
  const OwnGraph graph = stream.Capture([&] { stepper.RunLayers(stream.get()); });
  for (const int64_t keep : {256, 128, 0}) {
    for (const Sequence* sequence : {&twins.stepped, &twins.appended}) Shift(*sequence, keep, 64);
    Must(stepper.Begin({&twins}, {}, stream.get()));
    Must(kvs_graph_launch(graph.get(), stream.get()));
    stepper.FinishAndCheck(stream.get());
  }
}

TEST_F(Shifts, OnlyTheTokensKeptInPlaceAreAPrefix) {
  const Model model(context(), {Layer(1, 16)});
  const Ids ids = CountingIds(400);
  const Sequence sequence = model.Fed(ids);
  Shift(sequence, 128, 64);
  const Ids moved = Joined(CountingIds(128), CountingIds(208, 192));
  EXPECT_EQ(Publish(sequence.Fork(), PromptOf(moved)), 128);
  EXPECT_EQ(Publish(model.Load(Saved(sequence)), PromptOf(moved)), 128);
  sequence.Truncate(128);
  Must(model.TryFeed(sequence, ids));
  EXPECT_EQ(Publish(sequence, PromptOf(ids)), 400);
}

TEST_F(Shifts, AFileNeedsItsRopeOnceItIsShifted) {
  const Rope rope(8);
  const Rope other(8, 0, true);
  const kvs_rope fields[] = {rope.Fields(), other.Fields()};
  const kvs_layer layer = Layer(1, 16);
  const Model plain(context(), {layer, layer});
  const Model roped(context(), {RopedLayer(layer, fields[0]), RopedLayer(layer, fields[0])});
  const Model wrong(context(), {RopedLayer(layer, fields[0]), RopedLayer(layer, fields[1])});
  const auto refuses = [](const Model& model, const Sequence& sequence, const char* field) {
    std::unique_ptr<Sequence> loaded;
    const std::string bytes = Saved(sequence);
    return Fails(model.TryLoad(OpenBytes(bytes).get(), loaded), KVS_FAILED_PRECONDITION, {field});
  };
  const Sequence sequence = roped.Load(Saved(plain.Fed(CountingIds(300))));
  EXPECT_EQ(plain.Contents(plain.Load(Saved(sequence))), roped.Contents(sequence));
  EXPECT_TRUE(refuses(wrong, sequence, "layers[1].rope"));
  Shift(sequence, 64, 64);
  EXPECT_TRUE(refuses(plain, sequence, "layers[0].rope"));
  EXPECT_EQ(roped.Contents(roped.Load(Saved(sequence))), roped.Contents(sequence));
}

TEST_F(Shifts, ABadShiftNamesItsCauseAndChangesNothing) {
  const kvs_layer layer = Layer(1, 16);
  const Cache cache(context(), {layer, KeepingLayer(layer, 500, 100)});
  const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 400, random()));
  sequence.Append(GaussianTokens(layer, 300, random()), 1);
  const std::string before = Saved(sequence);
  int64_t dropped = -7;
  const auto shift = [&](int64_t keep, int64_t drop) {
    return kvs_sequence_shift(sequence.get(), keep, drop, &dropped);
  };
  EXPECT_TRUE(Fails(shift(128, 500), KVS_OUT_OF_RANGE, {"past the end", "400"}));
  EXPECT_TRUE(Fails(shift(100, 130), KVS_OUT_OF_RANGE, {"128", "192", "layer 1", "300"}));
  EXPECT_TRUE(Invalid(shift(64, 64), {"keep", "keep_first = 100"}));
  EXPECT_TRUE(Invalid(shift(-1, 64), {"keep is -1"}));
  EXPECT_TRUE(Invalid(shift(128, INT64_MAX), {"drop is"}));
  EXPECT_TRUE(Invalid(kvs_sequence_shift(nullptr, 0, 64, &dropped), {"sequence"}));
  EXPECT_EQ(dropped, -7);
  EXPECT_TRUE(Saved(sequence) == before);

  const Sequence entries = Cache(context(), {EntryLayer(64, "bf16", 1)}).NewSequence();
  EXPECT_TRUE(Fails(kvs_sequence_shift(entries.get(), 0, 0, nullptr), KVS_FAILED_PRECONDITION,
                    {"layer 0 holds entries"}));
}

TEST_F(Shifts, ARopeMustFitItsLayer) {
  const auto make = [&](kvs_layer layer, const Rope& rope) {
    const kvs_rope fields = rope.Fields();
    layer.rope = &fields;
    const kvs_layer* pointer = &layer;
    const kvs_cache_options options = Budget();
    return MakeAndDestroy(kvs_cache_destroy, kvs_cache_create, context(), &pointer, 1, &options);
  };
  EXPECT_TRUE(Invalid(make(Layer(1, 16), Rope(9)), {"layers[0]", "18 channels", "key_dim = 16"}));
  EXPECT_TRUE(Invalid(make(Layer(1, 16), Rope(4, 9)), {"start = 9"}));
  EXPECT_TRUE(Invalid(make(Layer(1, 16), Rope(0)), {"layers[0]", "frequency_count"}));
  EXPECT_TRUE(Invalid(make(EntryLayer(64, "bf16", 1), Rope(4)), {"entry layer"}));
  kvs_layer latent = Layer(1, 32);
  latent.value_dim = 24;
  latent.flags = KVS_LAYER_VALUES_IN_KEYS;
  EXPECT_TRUE(Invalid(make(latent, Rope(4, 16)), {"values, which must not turn"}));
  Rope rope(4);
  rope.frequencies[2] = NAN;
  EXPECT_TRUE(Invalid(make(Layer(1, 16), rope), {"frequencies[2]"}));
}

TEST_F(Shifts, AKeyThatTurnsPastTheRangeOfItsPageIsClamped) {
  const Rope rope(4);
  const kvs_rope fields = rope.Fields();
  const kvs_layer layer = RopedLayer(Layer(1, 8, "f16"), fields);
  const Sequence sequence =
      Cache(context(), {layer}).NewSequence(GaussianTokens(layer, 65, random()));
  Shift(sequence, 0, 64);
  sequence.Append({ConstantRows({65000}, 8), ConstantRows({1}, 8)});
  EXPECT_TRUE(AllNear(sequence.Read().keys, 0, 65504 * std::sqrt(2.0)));
}

}  // namespace
}  // namespace kvsift::test
