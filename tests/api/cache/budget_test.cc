// Byte accounting, reservations, and sizing a budget from max_tokens.
#include <gtest/gtest.h>

#include <algorithm>

#include "support/cache.h"
#include "support/errors.h"
#include "support/plan.h"
#include "support/process.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

using Accounting = ContextTest;
using Reservation = ContextTest;
using MaxTokens = ContextTest;

constexpr int64_t kMebibyte = int64_t{1} << 20;

// Sealed, windowed and never-sealed layers that take the same tokens.
std::vector<kvs_layer> LayersOfEachKind() {
  return {Layer(1, 16), WindowedLayer(Layer(1, 16, "fp8"), 200), Layer(1, 16, "f32"),
          WindowedLayer(Layer(1, 16, "f16"), 70)};
}

kvs_error* AppendToEveryLayer(const Sequence& sequence, int64_t count, int64_t layers = 4) {
  const Array ones({count, 1, 16}, 1);
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (kvs_error* error = sequence.TryAppend({ones, ones}, layer)) return error;
  }
  return nullptr;
}

// Appends `count` tokens to every layer, in random chunks of at most `largest_chunk`.
kvs_error* AppendInChunks(const Sequence& sequence, int64_t count, int64_t largest_chunk,
                          Random& random, int64_t layers = 4) {
  while (count > 0) {
    const int64_t chunk = std::min(count, random.Between(1, largest_chunk));
    if (kvs_error* error = AppendToEveryLayer(sequence, chunk, layers)) return error;
    count -= chunk;
  }
  return nullptr;
}

// Takes whatever is free, down to less than a sealed page where it can.
void Exhaust(const Cache& cache, std::vector<Sequence>& hogs) {
  const Array token({1, 1, 16});
  const Array page({kPage, 1, 16});
  const auto fits = [](kvs_error* error) { return CodeOf(error) == KVS_OK; };
  hogs.push_back(cache.NewSequence());
  while (fits(hogs.back().TryAppend({page, page}))) {
  }
  do {
    hogs.push_back(cache.NewSequence());
  } while (fits(hogs.back().TryAppend({token, token})));
}

TEST_F(Accounting, PageSizesAreCodesScalesAndMeans) {
  for (const auto& [format, code_bytes] : {std::pair{"fib1", 16},
                                           {"fib2", 32},
                                           {"fib3", 48},
                                           {"fib4", 64},
                                           {"fib5", 80},
                                           {"fib6", 96},
                                           {"fib8", 128}}) {
    const kvs_layer_info info = Cache(context(), {Layer(8, 128, format)}).Info();
    EXPECT_EQ(info.unsealed_page_bytes, 8 * kPage * 2 * 256) << format;
    EXPECT_EQ(info.sealed_page_bytes, 8 * (kPage * 2 * (code_bytes + 2) + 256)) << format;
  }
  EXPECT_EQ(Cache(context(), {Layer(8, 128, "f32", "f16")}).Info().unsealed_page_bytes,
            8 * kPage * (512 + 256));
}

TEST_F(Accounting, UsageIsTheSumOfThePages) {
  const kvs_layer layer = Layer(3, 40, "fib5", "fib3");
  const int64_t budget = 10 * kMebibyte + 123;
  const Cache cache(context(), {layer}, Budget(budget));
  const kvs_layer_info info = cache.Info();
  std::vector<Sequence> sequences;
  int64_t unsealed = 0;
  int64_t sealed = 0;
  for (const int64_t length : {0, 1, 64, 65, 191, 192, 1000}) {
    sequences.push_back(cache.NewSequence(GaussianTokens(layer, length, random())));
    const int64_t due = std::max<int64_t>(0, length / kPage - 2);
    sealed += due;
    unsealed += (length + kPage - 1) / kPage - due;
    const kvs_cache_usage usage = cache.Usage();
    EXPECT_EQ(usage.sealed_pages, sealed);
    EXPECT_EQ(usage.unsealed_pages, unsealed);
    EXPECT_EQ(usage.bytes_used,
              sealed * info.sealed_page_bytes + unsealed * info.unsealed_page_bytes);
    EXPECT_EQ(usage.bytes_free, budget - usage.bytes_used);
    EXPECT_EQ(usage.sequences, std::ssize(sequences));
  }
  sequences.clear();
  EXPECT_EQ(cache.Usage().bytes_free, budget);
  EXPECT_EQ(cache.Usage().sequences, 0);
}

TEST_F(Accounting, BudgetHoldsToTheByte) {
  const kvs_layer layer = Layer(1, 16, "f16");
  const int64_t page_bytes = Cache(context(), {layer}).Info().unsealed_page_bytes;
  const Tokens tokens = GaussianTokens(layer, 5 * kPage, random());
  EXPECT_TRUE(
      Succeeds(Cache(context(), {layer}, Budget(5 * page_bytes)).NewSequence().TryAppend(tokens)));
  EXPECT_TRUE(
      Fails(Cache(context(), {layer}, Budget(5 * page_bytes - 1)).NewSequence().TryAppend(tokens),
            KVS_RESOURCE_EXHAUSTED, {"budget"}));
}

TEST_F(Accounting, BytesFreedByOneLayerServeAnother) {
  const std::vector<kvs_layer> layers = {Layer(1, 16, "f16"), Layer(3, 40, "f32")};
  const Cache cache(context(), layers, Budget(kMebibyte));
  for (const int64_t layer : {0, 1, 0, 1}) {
    const int64_t pages = kMebibyte / cache.Info(layer).unsealed_page_bytes;
    const Array zeros({pages * kPage, layers[layer].kv_heads, layers[layer].key_dim});
    EXPECT_TRUE(Succeeds(cache.NewSequence().TryAppend({zeros, zeros}, layer)));
  }
}

TEST_F(Accounting, MemoryIsCommittedAsItIsUsedHeavy) {
  const kvs_layer layer = Layer(8, 128);
  const Tokens block = GaussianTokens(layer, 256, random());
  Tensor keys(block.keys);
  Tensor values(block.values);
  const int64_t at_start = ResidentBytes();
  const Cache cache(context(), {layer}, Budget(int64_t{64} << 30));
  const Sequence sequence = cache.NewSequence();
  const Sequence idle = cache.NewSequence();
  Must(idle.TryReserve(1 << 20));
  const int64_t reserved = cache.BytesUsed();
  const int64_t when_empty = ResidentBytes();
  EXPECT_LT(when_empty - at_start, 16 * kMebibyte);

  kvs_sequence* handle = sequence.get();
  while (sequence.Length() < 32768) {
    Must(kvs_batch_append(&handle, 1, nullptr, 0, keys.get(), values.get(), nullptr));
  }
  // The allowance covers huge pages, scratch and a sanitizer's own records.
  const int64_t used = cache.BytesUsed() - reserved;
  EXPECT_GT(ResidentBytes() - when_empty, used / 2);
  EXPECT_LT(ResidentBytes() - when_empty, used + used / 4 + 16 * kMebibyte);
}

TEST_F(Reservation, CostIsWhatReservingAdds) {
  const Cache cache(context(), LayersOfEachKind());
  for (const int64_t held : {0, 1, 64, 191, 500}) {
    for (const int64_t wanted : {0, 1, 63, 64, 65, 1000}) {
      std::vector<Sequence> batch;
      batch.push_back(cache.NewSequence());
      Must(AppendToEveryLayer(batch[0], held));
      batch.push_back(batch[0].Fork());
      batch.push_back(cache.NewSequence());
      const int64_t tokens[] = {wanted, wanted, 7};
      const int64_t before = cache.BytesUsed();
      int64_t cost = -1;
      Must(kvs_batch_reserve_cost(Handles(batch).data(), 3, tokens, &cost));
      EXPECT_EQ(cache.BytesUsed(), before);
      Must(kvs_batch_reserve(Handles(batch).data(), 3, tokens));
      EXPECT_EQ(cache.BytesUsed(), before + cost) << held << " held, " << wanted << " wanted";
      EXPECT_EQ(batch[0].Length(), held);
    }
  }
  EXPECT_EQ(cache.BytesUsed(), 0);
}

TEST_F(Reservation, IsAllOrNothing) {
  const int64_t tokens[] = {300, 1, 700};
  const auto three_sequences = [](const Cache& cache) {
    std::vector<Sequence> batch;
    while (batch.size() < 3) batch.push_back(cache.NewSequence());
    return batch;
  };
  int64_t cost = 0;
  Must(kvs_batch_reserve_cost(Handles(three_sequences(Cache(context(), LayersOfEachKind()))).data(),
                              3, tokens, &cost));

  const Cache tight(context(), LayersOfEachKind(), Budget(cost - 1));
  const std::vector<Sequence> refused = three_sequences(tight);
  EXPECT_TRUE(Fails(kvs_batch_reserve(Handles(refused).data(), 3, tokens), KVS_RESOURCE_EXHAUSTED,
                    {"budget"}));
  EXPECT_EQ(tight.BytesUsed(), 0);

  // On AMD the sizes share one block, in which each may lose part of a page.
  int64_t gaps = 0;
  for (int64_t layer = 0; layer < 4 && DeviceOf(context()).type == KVS_DEVICE_HIP; ++layer)
    gaps += tight.Info(layer).unsealed_page_bytes + tight.Info(layer).sealed_page_bytes;
  const Cache exact(context(), LayersOfEachKind(), Budget(cost + gaps));
  const std::vector<Sequence> granted = three_sequences(exact);
  Must(kvs_batch_reserve(Handles(granted).data(), 3, tokens));
  EXPECT_EQ(exact.Usage().bytes_free, gaps);
  for (size_t i = 0; i < 3; ++i) EXPECT_TRUE(Succeeds(AppendToEveryLayer(granted[i], tokens[i])));
}

// Others take every free byte after each chunk, so only the reservation can supply the next.
TEST_F(Reservation, CoversAnyChunkingAfterForksAndDeepCuts) {
  for (int trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    const Cache cache(context(), LayersOfEachKind(), Budget(kMebibyte));
    const Sequence sequence = cache.NewSequence();
    const bool deep_cut = trial % 3 == 0;
    const int64_t layers = deep_cut ? 1 : 4;  // A window would refuse the cut.
    Must(AppendToEveryLayer(sequence, random().Between(0, 500), layers));
    if (deep_cut) sequence.Truncate(sequence.Length() / 2);
    std::vector<Sequence> others;
    if (trial % 4 == 1) others.push_back(sequence.Fork());
    int64_t left = random().Between(1, 500);
    Must(sequence.TryReserve(left));
    if (trial % 4 == 2) others.push_back(sequence.Fork());
    const int64_t largest_chunk = trial % 5 == 0 ? 3 : 250;
    while (left > 0) {
      Exhaust(cache, others);
      const int64_t chunk = std::min(left, random().Between(1, largest_chunk));
      ASSERT_TRUE(Succeeds(AppendToEveryLayer(sequence, chunk))) << left << " left";
      left -= chunk;
    }
  }
}

TEST_F(Reservation, SurvivesAForkPartWayThrough) {
  for (int trial = 0; trial < 10; ++trial) {
    const Cache cache(context(), LayersOfEachKind(), Budget(kMebibyte));
    const Sequence sequence = cache.NewSequence();
    Must(sequence.TryReserve(600));
    const int64_t before_fork = random().Between(1, 599);
    Must(AppendInChunks(sequence, before_fork, 100, random()));
    std::vector<Sequence> others;
    others.push_back(sequence.Fork());
    Exhaust(cache, others);
    ASSERT_TRUE(Succeeds(AppendInChunks(sequence, 600 - before_fork, 100, random())))
        << "forked at " << before_fork;
  }
}

TEST_F(Reservation, ForkFailsWholeIfItWouldBreakOne) {
  const Cache cache(context(), {Layer(1, 16, "f16")}, Budget(kMebibyte));
  const Sequence sequence = cache.NewSequence();
  Must(AppendToEveryLayer(sequence, 10, 1));
  Must(sequence.TryReserve(5));
  std::vector<Sequence> hogs;
  Exhaust(cache, hogs);
  const kvs_cache_usage before = cache.Usage();
  kvs_sequence* fork = sequence.get();
  EXPECT_TRUE(Fails(kvs_sequence_fork(sequence.get(), &fork), KVS_RESOURCE_EXHAUSTED, {"budget"}));
  EXPECT_EQ(fork, nullptr);
  EXPECT_EQ(cache.BytesUsed(), before.bytes_used);
  EXPECT_EQ(cache.Usage().sequences, before.sequences);
  EXPECT_TRUE(Succeeds(AppendToEveryLayer(sequence, 5, 1)));
  EXPECT_EQ(sequence.Fork().Length(), 15);  // With nothing reserved, a fork needs no memory.
}

TEST_F(Reservation, LeftoversGoWithTheLastTokenATruncationOrTheSequence) {
  const Cache cache(context(), LayersOfEachKind());
  const Cache unreserved(context(), LayersOfEachKind());
  const Sequence twin = unreserved.NewSequence();
  Must(AppendToEveryLayer(twin, 700));

  Sequence sequence = cache.NewSequence();
  Must(sequence.TryReserve(700));
  const int64_t reserved = cache.BytesUsed();
  EXPECT_EQ(sequence.ReserveCost(100), 0);
  Must(sequence.TryReserve(100));
  EXPECT_EQ(cache.BytesUsed(), reserved);
  Must(AppendInChunks(sequence, 700, 90, random()));
  EXPECT_EQ(cache.BytesUsed(), unreserved.BytesUsed());

  Must(sequence.TryReserve(5000));
  sequence.Truncate(700);
  EXPECT_EQ(cache.BytesUsed(), unreserved.BytesUsed());
  Must(sequence.TryReserve(5000));
  sequence.Destroy();
  EXPECT_EQ(cache.BytesUsed(), 0);
}

TEST_F(Reservation, TruncatingNeedsNoMemory) {
  const Cache cache(context(), {Layer(1, 16)}, Budget(kMebibyte / 4));
  const Sequence sequence = cache.NewSequence();
  Must(AppendToEveryLayer(sequence, 500, 1));
  std::vector<Sequence> others;
  others.push_back(sequence.Fork());
  Exhaust(cache, others);
  EXPECT_TRUE(Succeeds(kvs_sequence_truncate(sequence.get(), 150)));
  EXPECT_TRUE(Fails(AppendToEveryLayer(sequence, 1, 1), KVS_RESOURCE_EXHAUSTED, {"budget"}));
  EXPECT_TRUE(Identical(sequence.Read(), others.front().Read().Rows(0, 150)));
}

TEST_F(MaxTokens, HoldsThatManyHoweverTheyAreSpread) {
  for (int trial = 0; trial < 150; ++trial) {
    auto options = Sized<kvs_cache_options>();
    options.max_tokens = random().Between(1, trial % 2 == 0 ? 300 : 3000);
    options.max_sequences = trial % 5 == 0 ? 0 : random().Between(1, 6);
    options.recent_tokens = trial % 7 == 0 ? 200 : 0;
    // A layer alone cannot borrow slack from the others.
    std::vector<kvs_layer> layers = LayersOfEachKind();
    if (trial % 3 != 0) layers = {layers[random().Between(0, 3)]};
    const Cache cache(context(), layers, options);
    SCOPED_TRACE(testing::Message()
                 << "trial " << trial << ": " << options.max_tokens << " tokens");

    std::vector<Sequence> sequences;
    int64_t left = options.max_tokens;
    for (int64_t slots = options.max_sequences == 0 ? 16 : options.max_sequences; slots > 0;
         --slots) {
      // Lengths just past a page boundary waste the most.
      const int64_t share = slots == 1 ? left : std::min(left, random().Between(0, 4) * kPage + 1);
      sequences.push_back(cache.NewSequence());
      if (trial % 4 == 0) {
        ASSERT_TRUE(Succeeds(sequences.back().TryReserve(share)));
      }
      ASSERT_TRUE(Succeeds(AppendInChunks(sequences.back(), share, trial % 8 < 4 ? 40 : 3000,
                                          random(), std::ssize(layers))));
      left -= share;
    }
  }
}

TEST_F(MaxTokens, CountsSealedPagesAtTheirOwnSize) {
  auto options = Sized<kvs_cache_options>();
  options.max_tokens = 131072;
  options.max_sequences = 1;
  const int64_t dense = Cache(context(), {Layer(8, 128, "f16")}, options).Usage().bytes_free;
  EXPECT_GE(dense, options.max_tokens * 8 * 512);
  EXPECT_LE(Cache(context(), {Layer(8, 128)}, options).Usage().bytes_free * 7, dense * 2);
}

}  // namespace
}  // namespace kvsift::test
