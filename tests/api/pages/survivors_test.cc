// The tokens that survive a cut or an overwrite keep their codes, however often it happens.
#include <gtest/gtest.h>

#include <algorithm>

#include "api/stepper.h"
#include "support/index.h"
#include "support/outliers.h"
#include "support/sealed_pool.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

using Survivors = ContextTest;

// The emulator is slow, and a turn that changes no bit proves as much as a hundred.
int64_t Turns() { return GpuUnderTest() != nullptr ? 4 : 100; }

std::vector<kvs_layer> SurvivingLayers() {
  kvs_layer slice = Layer(1, 32, "fib3");
  slice.flags = KVS_LAYER_VALUES_IN_KEYS;
  slice.value_dim = 16;
  return {IndexedLayer(Layer(2, 32)), IndexedLayer(Layer(1, 32, "fp8"), "fib4"),
          IndexedLayer(Layer(1, 32, "f16", "fib2")), Layer(1, 32, "fib6", "f16"), slice};
}

TEST_F(Survivors, AnsweringAndCuttingBackChangesNothing) {
  for (const kvs_layer& layer : SurvivingLayers()) {
    for (const int64_t prompt : {100, 232}) {
      SCOPED_TRACE(testing::Message() << layer.keys << ", a prompt of " << prompt);
      const Model model(context(), {layer});
      Sequence sequence =
          model.cache().NewSequence(StretchedTokens(layer, prompt + 150, 30, random()));
      const Tokens first = sequence.Read().Rows(0, prompt);
      sequence.Truncate(prompt);
      const int64_t bytes = model.cache().BytesUsed();
      for (int64_t turn = 0; turn < Turns(); ++turn) {
        // The page is sealed again at once, or after it has been open, forked or saved.
        const Tokens answer = StretchedTokens(layer, 150, 30, random());
        const int64_t opening = turn % 4 == 0 ? 0 : 10;
        sequence.Append(answer.Rows(0, opening));
        if (turn % 4 == 2) sequence = sequence.Fork();
        if (turn % 4 == 3) sequence = model.Load(Saved(sequence));
        if (opening > 0) {
          EXPECT_TRUE(Identical(sequence.Read().Rows(prompt, prompt + opening),
                                answer.Rows(0, opening).Rounded(kHalf)));
        }
        sequence.Append(answer.Rows(opening, 150));
        sequence.Truncate(prompt);
        ASSERT_TRUE(Identical(sequence.Read(), first)) << turn;
        ASSERT_EQ(model.cache().BytesUsed(), bytes);
      }
    }
  }
}

TEST_F(Survivors, TheIndexKeepsItsCodesAndNewTokensAreEncodedWell) {
  const kvs_layer layer = IndexedLayer(Layer(2, 64));
  const Cache cache(context(), {layer});
  const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 400, random()));
  const Index index(sequence);
  const Entries before = index.Read(128, 20);
  sequence.Truncate(160);
  sequence.Append(GaussianTokens(layer, 5, random()));
  sequence.Truncate(148);  // Fewer survive.
  const Tokens answer = GaussianTokens(layer, 150, random());
  sequence.Append(answer);
  EXPECT_TRUE(Identical(index.Read(128, 20), before));
  EXPECT_LE(RelativeError(sequence.Read().keys.Rows(148, 192), answer.keys.Rows(0, 44)), 0.1);
}

TEST_F(Survivors, APrefixOfAReopenedPageKeepsThem) {
  const kvs_layer layer = Layer(1, 32);
  const Model model(context(), {layer});
  Sequence sequence = model.cache().NewSequence(GaussianTokens(layer, 400, random()));
  const Tokens first = sequence.Read().Rows(0, 150);
  const Ids ids = CountingIds(151);
  for (int64_t turn = 0; turn < Turns(); ++turn) {
    Must(kvs_prefix_clear(model.cache().get()));
    sequence.Truncate(150);
    sequence.Append(GaussianTokens(layer, 1, random()));
    ASSERT_EQ(Publish(sequence, PromptOf(ids)), 151);
    sequence = model.Find(PromptOf(ids));
    sequence.Append(GaussianTokens(layer, 150, random()));
    ASSERT_TRUE(Identical(sequence.Read().Rows(0, 150), first));
  }
  sequence.Destroy();
  model.Evict();
  EXPECT_EQ(model.cache().BytesUsed(), 0);
}

TEST_F(Survivors, AWindowFreesTheirPage) {
  const kvs_layer layer = WindowedLayer(Layer(1, 32), 100);
  kvs_cache_options options = Budget();
  options.recent_tokens = options.max_rollback = KVS_NONE;
  const Cache cache(context(), {layer}, options);
  const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 192, random()));
  sequence.Truncate(180);
  sequence.Append(GaussianTokens(layer, 1, random()));
  sequence.Append(GaussianTokens(layer, 459, random()));
  EXPECT_EQ(cache.BytesUsed(), 2 * cache.Info().sealed_page_bytes);
}

TEST_F(Survivors, AStepKeepsThem) {
  Stepper stepper(context(), {Layer(1, 64)}, {.max_batch = 1, .max_queries = 64, .max_keys = 500});
  Twins twins = stepper.NewTwins(330);
  const Tokens first = twins.stepped.Read().Rows(0, 150);
  for (const Sequence* sequence : {&twins.stepped, &twins.appended}) sequence->Truncate(150);
  for (const int64_t rows : {1, 64, 64}) {
    Must(stepper.Begin({&twins}, {rows}));
    stepper.RunLayers();
    stepper.FinishAndCheck();
  }
  EXPECT_TRUE(Identical(twins.stepped.Read().Rows(0, 150), first));
}

TEST_F(Survivors, AFileHoldsNoRowOfATokenThatWasCut) {
  const kvs_layer layer = IndexedLayer(Layer(1, 32));
  const Cache cache(context(), {layer});
  const Tokens tokens = GaussianTokens(layer, 400, random());
  const Tokens answer = GaussianTokens(layer, 3, random());
  const auto saved_after_cut = [&](const Tokens& given) {
    const Sequence sequence = cache.NewSequence(given);
    sequence.Truncate(170);
    sequence.Append(answer);
    sequence.Truncate(150);
    return Saved(sequence);
  };
  // Only the values differ, since the page's mean comes from all its keys.
  Tokens secret = tokens;
  secret.values = tokens.values.Rows(0, 150);
  secret.values.Extend(Gaussian({250, 1, 32}, random()));
  EXPECT_TRUE(saved_after_cut(secret) == saved_after_cut(tokens));
}

TEST_F(Survivors, OverwritingSlotsOfOwnPagesChangesNoOther) {
  for (const kvs_layer& layer : SurvivingLayers()) {
    SCOPED_TRACE(layer.keys);
    const Tokens tokens = StretchedTokens(layer, 128, 30, random());
    SealedPool pool(context(), layer, 2, SealedPool(context(), layer, 1).FitDivisors(tokens.keys));
    Must(pool.TrySeal(tokens));
    const Tokens first = pool.Read();
    const auto is_overwritten = [](int64_t slot) { return slot % 3 == 1 || slot > 64; };
    for (int64_t turn = 0; turn < Turns(); ++turn) {
      const Tokens fresh = StretchedTokens(layer, 128, 30, random());
      const auto overwritten = [&](const Tokens& base, const Tokens& over) {
        Tokens mixed;
        for (int64_t slot = 0; slot < 128; ++slot)
          mixed.Extend((is_overwritten(slot) ? over : base).Rows(slot, slot + 1));
        return mixed;
      };
      // A side that is not compressed would be changed by the narrower type itself.
      const bool verbatim = std::string(layer.keys) == "f16" || std::string(layer.values) == "f16";
      const Type type = turn % 3 == 0 || verbatim ? Type::kF32
                        : turn % 3 == 1           ? Type::kF16
                                                  : Type::kBf16;
      const Tokens given = overwritten(pool.Read(), fresh);
      Must(pool.TrySeal(given, type, turn % 2 == 0 ? Layout::kCompact : Layout::kHeadMajor));
      const Tokens stored = pool.Read();
      ASSERT_TRUE(Identical(stored, overwritten(first, stored))) << turn;
      ASSERT_LE(RelativeError(stored.values, given.values), 0.4) << turn;
    }
  }
}

TEST_F(Survivors, WhatATargetHeldChangesNoByteOfAnotherPage) {
  const kvs_layer layer = IndexedLayer(Layer(2, 32));
  Tokens tokens = GaussianTokens(layer, 64, random());
  tokens.keys = Shifted(tokens.keys, Array({1, 2, 32}, 3));
  std::ranges::fill(tokens.keys.Vector(63), 0.0F);
  SealedPool fresh(context(), layer, 1);
  Must(fresh.TrySeal(tokens));
  SealedPool reused(context(), layer, 1);
  std::ranges::fill(reused.bytes().bytes(), 0);
  for (const bool was_sealed : {false, true}) {
    if (was_sealed) Must(reused.TrySeal(GaussianTokens(layer, 64, random())));
    Must(reused.TrySeal(tokens));
    EXPECT_EQ(reused.bytes().bytes(), fresh.bytes().bytes());
  }
}

}  // namespace
}  // namespace kvsift::test
