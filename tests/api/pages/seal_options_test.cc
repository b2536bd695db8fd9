// Sealing one side of a page, only its live slots, or on fewer threads.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "support/errors.h"
#include "support/outliers.h"
#include "support/sealed_pool.h"

namespace kvsift::test {
namespace {

using SealOptions = ContextTest;

constexpr std::array<uint64_t, 3> kLiveSlots = {0x00F0'5A5A'FFFF'0006, ~uint64_t{0}, 0};

std::vector<kvs_layer> LayersOfEachLayout() {
  kvs_layer narrow = Layer(2, 32, "fib5", "fib3");
  narrow.value_dim = 24;
  return {IndexedLayer(Layer(2, 32)), narrow, IndexedLayer(Layer(1, 32, "fp8"), "fib4"),
          IndexedLayer(Layer(1, 32, "f16", "fib2")), Layer(1, 32, "fib6", "f16")};
}

kvs_seal_options SealingWith(uint64_t flags, const uint64_t* live_slots = nullptr) {
  auto options = Sized<kvs_seal_options>();
  options.flags = flags;
  options.live_slots = live_slots;
  return options;
}

bool IsLiveRow(int64_t row) { return (kLiveSlots[row / kPage] >> row % kPage & 1) != 0; }

Tokens WithDeadRows(Tokens tokens, float value) {
  for (int64_t row = 0; row < tokens.count(); ++row) {
    for (int64_t head = 0; head < tokens.keys.heads() && !IsLiveRow(row); ++head) {
      std::ranges::fill(tokens.keys.Vector(row, head), value);
      std::ranges::fill(tokens.values.Vector(row, head), value);
    }
  }
  return tokens;
}

TEST_F(SealOptions, EachSideAloneInEitherOrderGivesTheBytesOfOneCall) {
  for (const kvs_layer& layer : LayersOfEachLayout()) {
    SCOPED_TRACE(layer.keys);
    const Tokens tokens = GaussianTokens(layer, 2 * kPage, random());
    SealedPool whole(context(), layer, 2);
    Must(whole.TrySeal(tokens));
    const Tokens expected = whole.Read();
    for (const bool keys_first : {true, false}) {
      const Layout layout = keys_first ? Layout::kCompact : Layout::kHeadMajor;
      const auto seal = [&](SealedPool& pool, bool keys) {
        const uint64_t side = keys ? KVS_SEAL_KEYS_ONLY : KVS_SEAL_VALUES_ONLY;
        Must(pool.TrySeal(tokens, SealingWith(side), Type::kF32, layout));
      };
      SealedPool apart(context(), layer, 2);
      seal(apart, keys_first);
      const Array& side = keys_first ? expected.keys : expected.values;
      const Tensor read(side.shape);
      Must(kvs_pages_read(apart.format(), apart.bytes().get(), nullptr, 2,
                          keys_first ? read.get() : nullptr, keys_first ? nullptr : read.get(),
                          nullptr));
      EXPECT_TRUE(Identical(read.Read(), side));
      seal(apart, !keys_first);
      EXPECT_EQ(apart.bytes().bytes(), whole.bytes().bytes());
    }
  }
}

TEST_F(SealOptions, DeadSlotsLeaveNoTrace) {
  for (const kvs_layer& layer : LayersOfEachLayout()) {
    SCOPED_TRACE(layer.keys);
    const Tokens tokens = GaussianTokens(layer, 3 * kPage, random());
    const kvs_seal_options options = SealingWith(0, kLiveSlots.data());
    SealedPool expected(context(), layer, 3);
    Must(expected.TrySeal(tokens, options));
    for (const float junk : {NAN, INFINITY, 1e30F}) {
      SealedPool pool(context(), layer, 3);
      Must(pool.TrySeal(WithDeadRows(tokens, junk), options, Type::kF32,
                        junk == INFINITY ? Layout::kHeadMajor : Layout::kCompact));
      EXPECT_EQ(pool.bytes().bytes(), expected.bytes().bytes()) << junk;
    }
    const Tokens stored = expected.Read();
    EXPECT_TRUE(Identical(stored.values, WithDeadRows(stored, 0).values));
    EXPECT_TRUE(AllNear(stored.keys.Rows(2 * kPage, 3 * kPage), 0, 0));
    EXPECT_LE(RelativeError(WithDeadRows(stored, 0).keys, WithDeadRows(tokens, 0).keys), 0.1);
  }
}

TEST_F(SealOptions, TheMeanIsThatOfTheLiveKeys) {
  const kvs_layer layer = Layer(1, 32);
  Tokens tokens = GaussianTokens(layer, kPage, random());
  for (float& key : tokens.keys.data) key += 20;
  std::vector<double> sums(32);
  int live = 0;
  for (int64_t row = 0; row < kPage; ++row) {
    if (!IsLiveRow(row)) continue;
    ++live;
    for (int i = 0; i < 32; ++i) sums[i] += tokens.keys.Vector(row)[i];
  }
  SealedPool pool(context(), layer, 1);
  Must(pool.TrySeal(tokens, SealingWith(0, kLiveSlots.data())));
  const Array dead_key = pool.Read().keys.Rows(0, 1);
  for (int i = 0; i < 32; ++i) EXPECT_NEAR(dead_key.data[i], sums[i] / live, 0x1p-6) << i;
}

TEST_F(SealOptions, ASlotThatDiesDoesNotSurvive) {
  const kvs_layer layer = IndexedLayer(Layer(2, 32));
  SealedPool pool(context(), layer, 1);
  Must(pool.TrySeal(GaussianTokens(layer, kPage, random())));
  const Tokens before = pool.Read();
  Must(pool.TrySeal(before, SealingWith(0, kLiveSlots.data())));
  const Tokens after = pool.Read();
  EXPECT_TRUE(Identical(after.values, WithDeadRows(before, 0).values));
  EXPECT_TRUE(Identical(WithDeadRows(after, 0).keys, WithDeadRows(before, 0).keys));
  EXPECT_TRUE(Identical(after.keys.Rows(0, 1), after.keys.Rows(63, 64)));
}

TEST_F(SealOptions, AttentionThatHidesDeadSlotsSeesOnlyTheLiveOnes) {
  const kvs_layer layer = Layer(1, 32, "fib8");
  const Tokens tokens = GaussianTokens(layer, 3 * kPage, random());
  SealedPool pool(context(), layer, 3);
  Must(pool.TrySeal(WithDeadRows(tokens, NAN), SealingWith(0, kLiveSlots.data())));
  const Array query = Gaussian({1, 1, 32}, random());
  Array visible({1, 3 * kPage});
  std::vector<double> sums(32);
  double total = 0;
  for (int64_t row = 0; row < 3 * kPage; ++row) {
    if (!IsLiveRow(row)) continue;
    visible.data[row] = 1;
    const double weight = std::exp(Dot(query.data, tokens.keys.Vector(row)) / std::sqrt(32.0));
    total += weight;
    for (int i = 0; i < 32; ++i) sums[i] += weight * tokens.values.Vector(row)[i];
  }
  Array expected({1, 1, 32});
  for (int i = 0; i < 32; ++i) expected.data[i] = static_cast<float>(sums[i] / total);
  const Tensor mask(visible, Type::kBool);
  auto options = Sized<kvs_attend_options>();
  options.mask = mask.get();
  EXPECT_LE(RelativeError(pool.Attend(query, &options), expected), 0.03);
}

TEST_F(SealOptions, OnlyLiveSlotsAreCheckedForOutliers) {
  const kvs_layer layer = Layer(1, 32);
  const Tokens stretched = StretchedTokens(layer, kPage, 100, random());
  Tokens mixed = GaussianTokens(layer, 32, random());
  mixed.Extend(stretched.Rows(32, kPage));
  SealedPool pool(context(), layer, 1);
  const uint64_t plain_half = 0xFFFF'FFFF;
  const uint64_t stretched_half = ~plain_half;
  Must(pool.TrySeal(mixed, SealingWith(0, &plain_half)));
  Must(pool.TrySeal(mixed, SealingWith(KVS_SEAL_VALUES_ONLY)));
  Must(kvs_context_check(context(), nullptr));
  kvs_error* error = pool.TrySeal(mixed, SealingWith(KVS_SEAL_KEYS_ONLY, &stretched_half));
  EXPECT_TRUE(
      Invalid(error != nullptr ? error : kvs_context_check(context(), nullptr), {"outlier"}));
}

TEST_F(SealOptions, BadOptionsChangeNothing) {
  const kvs_layer layer = Layer(1, 32);
  SealedPool pool(context(), layer, 1);
  const Tensor page(Array({1, kPage, 1, 32}, 1));
  const auto seal = [&](SealedPool& onto, const Tensor* keys, const Tensor* values, uint64_t flags,
                        int64_t threads = 0, int64_t count = 1) {
    kvs_seal_options options = SealingWith(flags);
    options.threads = threads;
    return kvs_pages_seal_with(onto.format(), keys != nullptr ? keys->get() : nullptr,
                               values != nullptr ? values->get() : nullptr, nullptr, nullptr, count,
                               &options, onto.bytes().get(), nullptr);
  };
  EXPECT_TRUE(Invalid(seal(pool, &page, &page, 3), {"flags", "both"}));
  EXPECT_TRUE(Invalid(seal(pool, &page, &page, 4), {"flags", "unknown"}));
  EXPECT_TRUE(Invalid(seal(pool, &page, &page, 0, -1), {"threads", "-1"}));
  EXPECT_TRUE(Invalid(seal(pool, &page, &page, KVS_SEAL_KEYS_ONLY), {"values must be null"}));
  EXPECT_TRUE(Invalid(seal(pool, &page, &page, KVS_SEAL_VALUES_ONLY), {"keys must be null"}));
  EXPECT_TRUE(Invalid(seal(pool, nullptr, nullptr, KVS_SEAL_KEYS_ONLY), {"keys"}));
  EXPECT_TRUE(Invalid(seal(pool, nullptr, nullptr, KVS_SEAL_VALUES_ONLY), {"values"}));
  EXPECT_TRUE(Invalid(seal(pool, nullptr, &page, 0), {"keys"}));
  EXPECT_TRUE(Fails(seal(pool, nullptr, &page, KVS_SEAL_VALUES_ONLY, 0, 2), KVS_OUT_OF_RANGE,
                    {"values has 1 pages"}));
  EXPECT_TRUE(pool.bytes().Unwritten());

  kvs_layer latent = layer;
  latent.flags = KVS_LAYER_VALUES_IN_KEYS;
  SealedPool latents(context(), latent, 1);
  EXPECT_TRUE(Invalid(seal(latents, nullptr, &page, KVS_SEAL_VALUES_ONLY), {"slice"}));
  EXPECT_TRUE(Succeeds(seal(latents, &page, nullptr, KVS_SEAL_KEYS_ONLY)));
}

TEST(SealOptionsOnCpu, ALiveValueThatIsNotFiniteIsNamed) {
  const UseCpu cpu;
  const kvs_layer layer = Layer(2, 32);
  Random random(1);
  Tokens tokens = WithDeadRows(GaussianTokens(layer, kPage, random), NAN);
  tokens.values.Vector(17, 1)[5] = INFINITY;
  const Context context = MakeContext();
  SealedPool pool(context.get(), layer, 1);
  EXPECT_TRUE(Invalid(pool.TrySeal(tokens, SealingWith(0, kLiveSlots.data())),
                      {"page 0, slot 17", "values[1, 5]", "finite"}));
  EXPECT_TRUE(pool.bytes().Unwritten());
}

// The pages are large enough that their check is shared among threads too.
TEST(SealOptionsOnCpu, ThreadsLimitsTheTasksAndChangesNoByte) {
  const UseCpu cpu;
  int64_t most_tasks = 0;
  auto settings = Sized<kvs_context_options>();
  settings.threads = 4;
  settings.parallel_for_data = &most_tasks;
  settings.parallel_for = [](void* most, int64_t count, kvs_task_fn task, void* task_data) {
    *static_cast<int64_t*>(most) = std::max(*static_cast<int64_t*>(most), count);
    for (int64_t index = 0; index < count; ++index) task(task_data, index);
  };
  const Context context = MakeContext(settings);
  const kvs_layer layer = Layer(32, 128);
  Random random(1);
  const Tokens tokens = GaussianTokens(layer, kPage, random);
  std::vector<uint8_t> first;
  for (const auto& [threads, tasks] : {std::pair{0, 4}, {1, 0}, {2, 2}, {1000, 4}}) {
    SealedPool pool(context.get(), layer, 1);
    kvs_seal_options options = SealingWith(0);
    options.threads = threads;
    most_tasks = 0;
    Must(pool.TrySeal(tokens, options));
    EXPECT_EQ(most_tasks, tasks) << threads;
    if (first.empty()) first = pool.bytes().bytes();
    EXPECT_TRUE(pool.bytes().bytes() == first) << threads;
  }
}

}  // namespace
}  // namespace kvsift::test
