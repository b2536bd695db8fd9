// What the options of kvs_batch_attend() do, and what a call leaves in the cache.
#include <gtest/gtest.h>

#include <array>

#include "support/attention_case.h"
#include "support/errors.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(AttentionOptions);

constexpr std::array kFormats = {"f32", "f16", "fp8", "fib2", "fib4", "fib6"};

TEST_P(AttentionOptions, Scale) {
  for (const char* format : kFormats) {
    const AttentionCase spec{.layer = Layer(1, 64, format), .rules = {.scale = 0.07F}};
    EXPECT_TRUE(MatchesOnEveryPath(context(), spec));
  }
}

TEST_P(AttentionOptions, Softcap) {
  for (const char* format : kFormats) {
    for (const float cap : {0.5F, 50.0F}) {
      const AttentionCase spec{.layer = Layer(1, 32, format), .rules = {.softcap = cap}};
      EXPECT_TRUE(MatchesOnEveryPath(context(), spec)) << "cap " << cap;
    }
  }
}

TEST_P(AttentionOptions, SinksJoinTheDenominatorOnce) {
  for (const char* format : {"f32", "fib4"}) {
    for (const int64_t splits : {0, 5}) {
      const AttentionCase spec{.layer = Layer(2, 32, format),
                               .group = 3,
                               .rules = {.sinks = {6, -3, 0, 8, 120, -120}},
                               .splits = splits};
      EXPECT_TRUE(MatchesOnEveryPath(context(), spec));
    }
  }
}

TEST_P(AttentionOptions, RowWithNoKeyReportsItsSink) {
  const AttentionCase spec{.layer = Layer(1, 32, "f32"),
                           .group = 2,
                           .members = {{0, 1, 0}, {2, 5, 0}},
                           .rules = {.sinks = {1.5F, -2}}};
  EXPECT_TRUE(MatchesReference(context(), spec));
}

TEST_P(AttentionOptions, NotCausal) {
  for (const char* format : {"f32", "fib4"}) {
    AttentionCase spec{.layer = Layer(1, 32, format), .rules = {.causal = false}};
    EXPECT_TRUE(MatchesOnEveryPath(context(), spec, 333, 70));
    spec.members = {{3, 9, 0}, {0, 2, 0}};
    EXPECT_TRUE(MatchesReference(context(), spec));
  }
}

TEST_P(AttentionOptions, Windows) {
  for (const char* format : {"f32", "f16", "fib4"}) {
    for (const int64_t window : {1, 2, 63, 64, 65, 200, 300, 5000}) {
      AttentionCase spec{.layer = WindowedLayer(Layer(1, 32, format), window), .group = 2};
      EXPECT_TRUE(MatchesOnEveryPath(context(), spec, 525, 33)) << "window " << window;
      spec.members = {{0, 210, 210}, {400, 140, 140}};
      EXPECT_TRUE(MatchesReference(context(), spec)) << "window " << window;
    }
  }
}

TEST_P(AttentionOptions, AllTogether) {
  for (const char* format : kFormats) {
    const AttentionCase spec{.layer = WindowedLayer(Layer(2, 72, format), 290),
                             .group = 2,
                             .members = {{600, 1, 1}, {0, 0, 0}, {410, 23, 23}},
                             .rules = {.scale = 0.1F, .softcap = 2, .sinks = {4, 5, -1, 6}},
                             .splits = 3,
                             .input_type = Type::kBf16,
                             .layout = Layout::kHeadMajor};
    EXPECT_TRUE(MatchesReference(context(), spec));
  }
}

// The page mean's share of a score must be in place before the cap, the sink and the log-sum-exp.
TEST_P(AttentionOptions, PageMeansCountInCapsSinksAndSlicedValues) {
  for (const bool values_in_keys : {false, true}) {
    for (const char* format : {"fp8", "fib4"}) {
      kvs_layer layer = Layer(1, 64, format);
      layer.value_dim = 48;
      layer.flags = values_in_keys ? KVS_LAYER_VALUES_IN_KEYS : 0;
      Tokens tokens = GaussianTokens(layer, 8 * kPage, random());
      const Array offsets = Gaussian({8, 1, 64}, random());
      for (int64_t token = 0; token < tokens.count(); ++token) {
        const float* offset = offsets.Vector(token / kPage).data();
        for (float& channel : tokens.keys.Vector(token)) channel += 2 * *offset++;
      }
      const Sequence sequence = Cache(context(), {layer}).NewSequence(tokens);
      Tensor sinks(Array({4}, 6));
      auto options = Sized<kvs_attend_options>();
      options.softcap = 3;
      options.sinks = sinks.get();
      for (const int64_t rows : {1, 40}) {
        const Array queries = Gaussian({rows, 4, 64}, random());
        const Attended expected =
            ReferenceAttention(queries, sequence.Read(), {.softcap = 3, .sinks = {6, 6, 6, 6}});
        EXPECT_TRUE(Matches(sequence.Attend(queries, nullptr, 0, options), expected,
                            KernelTolerance(layer)))
            << format << ", " << rows << " rows, values in keys " << values_in_keys;
      }
    }
  }
}

// An f32 tolerance shows that they are neither rounded to 16 bits nor encoded.
TEST_P(AttentionOptions, NewKeysAreAttendedExactlyAsGiven) {
  for (const char* format : {"bf16", "fib1"}) {
    const kvs_layer layer = Layer(1, 32, format);
    for (const int64_t rows : {1, 300}) {
      const Tokens fresh = GaussianTokens(layer, 300, random());
      const Array queries = Gaussian({rows, 2, 32}, random());
      EXPECT_TRUE(Matches(Cache(context(), {layer}).NewSequence().Attend(queries, &fresh),
                          ReferenceAttention(queries, fresh), KernelTolerance("f32")));
    }
  }
}

TEST_P(AttentionOptions, AttendingStoresWhatAppendingWould) {
  const kvs_layer layer = Layer(2, 32);
  const Cache cache(context(), {layer});
  const Tokens tokens = GaussianTokens(layer, 400, random());
  const Sequence sequence = cache.NewSequence();
  for (const int64_t rows : {190, 1, 1, 1, 207}) {
    const Tokens fresh = tokens.Rows(sequence.Length(), sequence.Length() + rows);
    sequence.Attend(Gaussian({rows, 2, 32}, random()), &fresh);
  }
  EXPECT_TRUE(Identical(sequence.Read(), cache.NewSequence(tokens).Read()));
}

TEST_P(AttentionOptions, NoAppendLeavesTheCacheAlone) {
  const kvs_layer layer = Layer(2, 32);
  const Cache cache(context(), {layer});
  const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 380, random()));
  const Tokens before = sequence.Read();
  const int64_t bytes_before = cache.BytesUsed();
  const Tokens drafts = GaussianTokens(layer, 9, random());
  const Array queries = Gaussian({9, 4, 32}, random());
  auto options = Sized<kvs_attend_options>();
  options.flags = KVS_ATTEND_NO_APPEND;

  const Attended drafted = sequence.Attend(queries, &drafts, 0, options);
  EXPECT_TRUE(Identical(sequence.Read(), before));
  EXPECT_EQ(cache.BytesUsed(), bytes_before);
  EXPECT_TRUE(Identical(drafted.output, sequence.Attend(queries, &drafts).output));
}

TEST_P(AttentionOptions, SequenceMayRepeatInABatchThatAppendsNothing) {
  const kvs_layer layer = Layer(1, 32, "f32");
  const Sequence sequence =
      Cache(context(), {layer}).NewSequence(GaussianTokens(layer, 100, random()));
  kvs_sequence* const twice[] = {sequence.get(), sequence.get()};
  const int64_t offsets[] = {0, 2, 5};
  const Array queries = Gaussian({5, 2, 32}, random());
  Tensor output(queries.shape);
  Must(kvs_batch_attend(twice, 2, offsets, 0, Tensor(queries).get(), nullptr, nullptr, nullptr,
                        output.get(), nullptr));
  Array expected = ReferenceAttention(queries.Rows(0, 2), sequence.Read()).output;
  expected.Extend(ReferenceAttention(queries.Rows(2, 5), sequence.Read()).output);
  EXPECT_LE(RelativeError(output.Read(), expected), KernelTolerance(layer));
}

TEST_P(AttentionOptions, RepeatedCallsGiveTheSameBits) {
  const kvs_layer layer = Layer(1, 64);
  const Sequence sequence =
      Cache(context(), {layer}).NewSequence(GaussianTokens(layer, 3000, random()));
  const Array queries = Gaussian({1, 4, 64}, random());
  const Attended first = sequence.Attend(queries);
  for (int run = 0; run < 20; ++run) {
    EXPECT_TRUE(Identical(sequence.Attend(queries).output, first.output));
  }
}

// With no recent window and no rollback, a page is sealed as soon as it is full.
TEST_P(AttentionOptions, NewestPageMayBeSealed) {
  const kvs_layer layer = Layer(1, 64);
  kvs_cache_options options = Budget();
  options.recent_tokens = KVS_NONE;
  options.max_rollback = KVS_NONE;
  const Sequence sequence =
      Cache(context(), {layer}, options).NewSequence(GaussianTokens(layer, 4 * kPage, random()));
  for (const int64_t rows : {1, 3, 30}) {
    const Array queries = Gaussian({rows, 4, 64}, random());
    EXPECT_TRUE(Matches(sequence.Attend(queries), ReferenceAttention(queries, sequence.Read()),
                        KernelTolerance(layer)));
  }
}

}  // namespace
}  // namespace kvsift::test
