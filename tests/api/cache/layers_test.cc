// Layers that differ within one cache: windows, shared layers and values that are part of the keys.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "support/errors.h"
#include "support/reference.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

using Layers = ContextTest;
using Window = ContextTest;

TEST_F(Layers, InfoReportsDefaultsAndTheKernel) {
  auto layer = Sized<kvs_layer>();
  layer.kv_heads = 3;
  layer.key_dim = 40;
  layer.window = 99;
  const Cache cache(context(), {layer, Layer(3, 40, "fib4"), Layer(3, 40, "fib6", "fp8")});
  const kvs_layer_info info = cache.Info(0);
  EXPECT_EQ(info.kv_heads, 3);
  EXPECT_EQ(info.key_dim, 40);
  EXPECT_EQ(info.value_dim, 40);
  EXPECT_EQ(info.window, 99);
  EXPECT_EQ(info.sealed_page_bytes, cache.Info(1).sealed_page_bytes);
  EXPECT_STREQ(info.kernel, cache.Info(1).kernel);
  const std::string kernel = cache.Info(2).kernel;
  EXPECT_TRUE(kernel.starts_with(kvs_context_instruction_set(context()))) << kernel;
  EXPECT_NE(kernel.find("fib6"), std::string::npos) << kernel;
  EXPECT_NE(kernel.find("fp8"), std::string::npos) << kernel;
}

TEST_F(Layers, MixedLayersBehaveAsSeparateCachesWould) {
  const std::vector<kvs_layer> layers = {Layer(2, 32), WindowedLayer(Layer(4, 16, "f16"), 100),
                                         Layer(1, 72, "fib5", "fib3"), Layer(2, 32, "fp8", "bf16")};
  const Cache cache(context(), layers);
  const Sequence mixed = cache.NewSequence();
  std::vector<Tokens> appended(layers.size());
  for (int step = 0; step < 5; ++step) {
    for (int64_t i = 0; i < std::ssize(layers); ++i) {
      const Tokens tokens = GaussianTokens(layers[i], 70 + i, random());
      mixed.Append(tokens, i);
      appended[i].Extend(tokens);
    }
  }
  int64_t bytes = 0;
  for (int64_t i = 0; i < std::ssize(layers); ++i) {
    const Cache separate(context(), {layers[i]});
    const Sequence alone = separate.NewSequence(appended[i]);
    const Array queries = Gaussian({1, 4, layers[i].key_dim}, random());
    EXPECT_TRUE(Identical(mixed.Read(i), alone.Read())) << "layer " << i;
    EXPECT_TRUE(Identical(mixed.Attend(queries, nullptr, i).output, alone.Attend(queries).output));
    bytes += separate.BytesUsed();
  }
  EXPECT_EQ(cache.BytesUsed(), bytes);
}

TEST_F(Layers, SharedLayerReadsItsSourceAndStoresNothing) {
  const kvs_layer layer = Layer(2, 32);
  const Cache cache(context(), {Layer(1, 8), layer, SharedLayer(1)});
  const Cache unshared(context(), {Layer(1, 8), layer});
  const Tokens tokens = GaussianTokens(layer, 500, random());
  const Sequence sequence = cache.NewSequence();
  const Sequence twin = unshared.NewSequence();
  EXPECT_EQ(sequence.ReserveCost(500), twin.ReserveCost(500));
  sequence.Append(tokens, 1);
  twin.Append(tokens, 1);

  EXPECT_EQ(cache.BytesUsed(), unshared.BytesUsed());
  EXPECT_EQ(cache.Info(2).key_dim, 32);
  EXPECT_EQ(sequence.Length(2), 500);
  EXPECT_TRUE(Identical(sequence.Read(2), twin.Read(1)));
  const Array queries = Gaussian({3, 4, 32}, random());
  EXPECT_TRUE(Identical(sequence.Attend(queries, nullptr, 2).output,
                        twin.Attend(queries, nullptr, 1).output));
  EXPECT_TRUE(Invalid(sequence.TryAppend(tokens, 2), {"layer", "share"}));
}

// A reader attends after its source has appended the chunk, so the source must not yet have freed
// what the chunk's first query sees.
TEST_F(Layers, FieldsThatSharingWouldDropAreRefused) {
  const kvs_layer source = WindowedLayer(Layer(1, 16), 100);
  const auto create = [&](const kvs_layer& last) {
    const kvs_layer* layers[] = {&source, &source, &last};
    const kvs_cache_options options = Budget();
    return MakeAndDestroy(kvs_cache_destroy, kvs_cache_create, context(), layers, 3, &options);
  };
  EXPECT_TRUE(Succeeds(create(WindowedLayer(SharedLayer(1), 100))));
  EXPECT_TRUE(
      Invalid(create(WindowedLayer(SharedLayer(1), 50)), {"layers[2].window is 50", "100"}));
  kvs_layer unflagged = source;
  unflagged.source_layer = 1;
  EXPECT_TRUE(Invalid(create(unflagged), {"layers[2].source_layer", "KVS_LAYER_SHARED"}));
}

TEST_F(Layers, SharedWindowedLayerCanAttendToAWholeChunk) {
  const kvs_layer layer = WindowedLayer(Layer(1, 16, "f32"), 100);
  const Cache cache(context(), {layer, SharedLayer(0)});
  const Sequence sequence = cache.NewSequence();
  Tokens all;
  for (const int64_t rows : {400, 1, 300, 1}) {
    const Tokens fresh = GaussianTokens(layer, rows, random());
    all.Extend(fresh);
    sequence.Append(fresh);
    const Array queries = Gaussian({rows, 2, 16}, random());
    EXPECT_TRUE(Matches(sequence.Attend(queries, nullptr, 1),
                        ReferenceAttention(queries, all, {.window = 100}), KernelTolerance(layer)));
  }
  EXPECT_GE(sequence.First(1), sequence.Length(1) - 100 - 64 - kPage);
}

TEST_F(Layers, ValuesInKeysAreASliceAndTakeNoRoom) {
  kvs_layer layer = Layer(1, 128);
  layer.value_dim = 96;
  layer.flags = KVS_LAYER_VALUES_IN_KEYS;
  const Cache cache(context(), {layer});
  EXPECT_EQ(cache.Info().unsealed_page_bytes, kPage * 128 * 2);
  EXPECT_EQ(cache.Info().sealed_page_bytes, kPage * 66 + 256);

  const Tokens tokens = GaussianTokens(layer, 400, random());
  const Sequence sequence = cache.NewSequence(tokens);
  const Tokens stored = sequence.Read();
  EXPECT_TRUE(Identical(stored.values, stored.keys.FirstChannels(96)));
  EXPECT_LE(RelativeError(stored.keys, tokens.keys), 0.1);
  kvs_sequence* handle = sequence.get();
  EXPECT_TRUE(Invalid(kvs_batch_append(&handle, 1, nullptr, 0, Tensor(tokens.keys).get(),
                                       Tensor(tokens.values).get(), nullptr),
                      {"values"}));
}

TEST_F(Window, FreesPagesOnceNoRollbackCanNeedThem) {
  for (const char* format : {"f16", "fib4"}) {
    for (const int64_t window : {1, 100, 256}) {
      const kvs_layer layer = WindowedLayer(Layer(1, 16, format), window);
      const Tokens tokens = GaussianTokens(layer, 900, random());
      const Cache cache(context(), {layer});
      const Sequence sequence = cache.NewSequence();
      const Sequence unbounded = Cache(context(), {Layer(1, 16, format)}).NewSequence();
      while (sequence.Length() < 800) {
        const int64_t length = sequence.Length() + random().Between(1, 100);
        unbounded.Append(tokens.Rows(sequence.Length(), length));
        sequence.Append(tokens.Rows(sequence.Length(), length));
        // The oldest token that the next query sees after the deepest lossless rollback.
        const int64_t needed = std::max<int64_t>(0, length - 64 - (window - 1));
        const int64_t first = sequence.First();
        ASSERT_LE(first, needed) << "window " << window << ", length " << length;
        ASSERT_GE(first, needed - kPage) << "window " << window << ", length " << length;
        EXPECT_EQ(cache.Usage().sealed_pages + cache.Usage().unsealed_pages,
                  (length + kPage - 1) / kPage - first / kPage);
        EXPECT_TRUE(Identical(sequence.Read(), unbounded.Read().Rows(first, length)));
      }
    }
  }
}

TEST_F(Window, RunsForEverInASmallBudget) {
  const kvs_layer layer = WindowedLayer(Layer(1, 16), 128);
  const int64_t page_bytes = Cache(context(), {layer}).Info().unsealed_page_bytes;
  const Sequence sequence = Cache(context(), {layer}, Budget(8 * page_bytes)).NewSequence();
  const Tokens tokens = GaussianTokens(layer, 50, random());
  for (int step = 0; step < 400; ++step) ASSERT_TRUE(Succeeds(sequence.TryAppend(tokens)));
  EXPECT_EQ(sequence.Length(), 20000);
}

TEST_F(Window, RollbackStillSeesAWholeWindow) {
  const kvs_layer layer = WindowedLayer(Layer(1, 16, "f32"), 100);
  const Cache cache(context(), {layer});
  const Tokens tokens = GaussianTokens(layer, 500, random());
  for (int64_t length = 410; length < 480; ++length) {
    const Sequence sequence = cache.NewSequence(tokens.Rows(0, length));
    sequence.Truncate(length - 64);
    const Tokens next = tokens.Rows(length - 64, length - 63);
    const Array query = Gaussian({1, 1, 16}, random());
    EXPECT_TRUE(Matches(sequence.Attend(query, &next),
                        ReferenceAttention(query, tokens.Rows(0, length - 63), {.window = 100}),
                        KernelTolerance(layer)));
  }
}

TEST_F(Window, RefusesWhatNeedsFreedTokens) {
  const kvs_layer layer = WindowedLayer(Layer(1, 16), 100);
  const Cache cache(context(), {Layer(1, 16), layer});
  const Tokens tokens = GaussianTokens(layer, 600, random());
  const Sequence sequence = cache.NewSequence(tokens);
  sequence.Append(tokens, 1);
  const int64_t first = sequence.First(1);
  const int64_t bytes = cache.BytesUsed();
  kvs_sequence* handle = sequence.get();

  EXPECT_TRUE(
      Fails(kvs_sequence_truncate(handle, first + 98), KVS_FAILED_PRECONDITION, {"window"}));
  Tensor key(Shape{1, 1, 16});
  EXPECT_TRUE(Fails(kvs_sequence_read(handle, 1, first - 1, key.get(), nullptr, nullptr),
                    KVS_OUT_OF_RANGE, {"first"}));
  const int64_t most_rows = 600 - first - 99;
  const Array queries({most_rows + 1, 1, 16});
  EXPECT_TRUE(Fails(kvs_batch_attend(&handle, 1, nullptr, 1, Tensor(queries).get(), nullptr,
                                     nullptr, nullptr, Tensor(queries.shape).get(), nullptr),
                    KVS_FAILED_PRECONDITION, {"window"}));
  EXPECT_EQ(sequence.Length(0), 600);
  EXPECT_EQ(cache.BytesUsed(), bytes);

  const Array allowed = queries.Rows(0, most_rows);
  EXPECT_TRUE(Matches(sequence.Attend(allowed, nullptr, 1),
                      ReferenceAttention(allowed, sequence.Read(1), {.window = 100}),
                      KernelTolerance(layer)));
  EXPECT_TRUE(Succeeds(kvs_sequence_truncate(handle, first + 99)));
}

// The next query, at position 0, sees no earlier token.
TEST_F(Window, TruncatingToNothingStartsAfresh) {
  const kvs_layer layer = WindowedLayer(Layer(1, 16), 100);
  const Cache cache(context(), {layer});
  const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 600, random()));
  sequence.Truncate(0);
  EXPECT_EQ(cache.BytesUsed(), 0);
  const Tokens tokens = GaussianTokens(layer, 150, random());
  sequence.Append(tokens);
  EXPECT_TRUE(Identical(sequence.Read(), tokens.Rounded(kHalf)));
}

TEST_F(Window, ForkKeepsPagesThatItsParentHasLeft) {
  const kvs_layer layer = WindowedLayer(Layer(1, 16), 200);
  const Cache cache(context(), {layer});
  const Sequence parent = cache.NewSequence(GaussianTokens(layer, 400, random()));
  const Sequence child = parent.Fork();
  const Tokens stored = child.Read();
  for (int step = 0; step < 10; ++step) parent.Append(GaussianTokens(layer, 90, random()));
  EXPECT_TRUE(Identical(child.Read(), stored));
}

}  // namespace
}  // namespace kvsift::test
