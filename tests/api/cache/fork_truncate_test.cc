// Copy-on-write forks, truncation, and the lifetimes of handles.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>

#include "support/errors.h"
#include "support/reference.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

using Fork = ContextTest;
using Lifetime = ContextTest;
KVSIFT_KERNEL_SUITE(Truncate);

Tokens EndToEnd(Tokens first, const Tokens& second) {
  first.Extend(second);
  return first;
}

TEST_F(Fork, CopiesNothingUntilAWriteAndThenOnlyTheOpenPage) {
  const kvs_layer layer = Layer(2, 32);
  const Cache cache(context(), {layer});
  const Sequence parent = cache.NewSequence(GaussianTokens(layer, 650, random()));
  const kvs_cache_usage before = cache.Usage();
  const Sequence child = parent.Fork();
  EXPECT_EQ(cache.BytesUsed(), before.bytes_used);
  EXPECT_EQ(cache.Usage().sequences, 2);
  EXPECT_TRUE(Identical(child.Read(), parent.Read()));

  child.Append(GaussianTokens(layer, 0, random()));
  EXPECT_EQ(cache.BytesUsed(), before.bytes_used);
  child.Append(GaussianTokens(layer, 1, random()));
  parent.Append(GaussianTokens(layer, 1, random()));  // Now the old page's only owner.
  EXPECT_EQ(cache.Usage().unsealed_pages, before.unsealed_pages + 1);
  EXPECT_EQ(cache.Usage().sealed_pages, before.sealed_pages);
}

TEST_F(Fork, BranchesMatchSequencesBuiltAlone) {
  for (const char* format : {"f16", "fib4"}) {
    const kvs_layer layer = Layer(2, 16, format);
    const Cache cache(context(), {layer});
    for (const int64_t prefix_length : {0, 1, 63, 64, 191, 192, 333}) {
      const Tokens prefix = GaussianTokens(layer, prefix_length, random());
      const Sequence parent = cache.NewSequence(prefix);
      const Tokens parent_before = parent.Read();
      const Sequence child = parent.Fork();
      const Tokens left = GaussianTokens(layer, 200, random());
      const Tokens right = GaussianTokens(layer, 150, random());
      child.Append(left);
      EXPECT_TRUE(Identical(parent.Read(), parent_before));
      parent.Append(right);
      EXPECT_TRUE(Identical(child.Read(), cache.NewSequence(EndToEnd(prefix, left)).Read()));
      EXPECT_TRUE(Identical(parent.Read(), cache.NewSequence(EndToEnd(prefix, right)).Read()));
    }
    EXPECT_EQ(cache.BytesUsed(), 0);
  }
}

TEST_F(Fork, BatchOfForksWritesToOneSharedPage) {
  const kvs_layer layer = Layer(1, 16);
  const Cache cache(context(), {layer});
  const Tokens prefix = GaussianTokens(layer, 319, random());
  std::vector<Sequence> beams;
  beams.push_back(cache.NewSequence(prefix));
  while (beams.size() < 4) beams.push_back(beams.front().Fork());
  const Tokens next = GaussianTokens(layer, 4, random());
  const int64_t offsets[] = {0, 1, 2, 3, 4};
  Must(kvs_batch_append(Handles(beams).data(), 4, offsets, 0, Tensor(next.keys).get(),
                        Tensor(next.values).get(), nullptr));
  for (int64_t i = 0; i < 4; ++i) {
    const Sequence alone = cache.NewSequence(EndToEnd(prefix, next.Rows(i, i + 1)));
    EXPECT_TRUE(Identical(beams[i].Read(), alone.Read())) << "beam " << i;
  }
  beams.clear();
  EXPECT_EQ(cache.BytesUsed(), 0);
}

TEST_F(Fork, SharedPagesLastUntilTheirLastOwner) {
  const kvs_layer layer = Layer(1, 16);
  const Cache cache(context(), {layer});
  Sequence parent = cache.NewSequence(GaussianTokens(layer, 400, random()));
  const Tokens stored = parent.Read();
  const int64_t bytes = cache.BytesUsed();
  Sequence child = parent.Fork();
  Sequence grandchild = child.Fork();
  parent.Destroy();
  child.Truncate(0);
  EXPECT_EQ(cache.BytesUsed(), bytes);
  cache.NewSequence(GaussianTokens(layer, 400, random()));  // Would overwrite pages freed early.
  EXPECT_TRUE(Identical(grandchild.Read(), stored));
  grandchild.Destroy();
  EXPECT_EQ(cache.BytesUsed(), 0);
}

TEST_P(Truncate, KeepsThePrefixAndFreesTheRest) {
  const kvs_layer layer = Layer(2, 16);
  const Cache cache(context(), {layer});
  const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 500, random()));
  const Tokens stored = sequence.Read();
  for (const int64_t length : {500, 499, 448, 400, 321, 320, 100, 64, 1, 0}) {
    sequence.Truncate(length);
    EXPECT_TRUE(Identical(sequence.Read(), stored.Rows(0, length)));
    const kvs_cache_usage usage = cache.Usage();
    EXPECT_EQ(usage.sealed_pages + usage.unsealed_pages, (length + kPage - 1) / kPage);
  }
  EXPECT_EQ(cache.BytesUsed(), 0);
}

TEST_P(Truncate, CutsEveryLayerToAtMostTheLength) {
  const kvs_layer layer = Layer(1, 16);
  const Sequence sequence =
      Cache(context(), {layer, layer, layer}).NewSequence(GaussianTokens(layer, 300, random()));
  sequence.Append(GaussianTokens(layer, 50, random()), 1);
  sequence.Truncate(120);
  EXPECT_EQ(sequence.Length(0), 120);
  EXPECT_EQ(sequence.Length(1), 50);
  EXPECT_EQ(sequence.Length(2), 0);
}

TEST_P(Truncate, RollingBackLosesNothing) {
  const kvs_layer layer = Layer(1, 16);
  for (const int64_t rollback : {64, 150}) {
    kvs_cache_options options = Budget();
    options.max_rollback = rollback == 64 ? 0 : rollback;
    const Cache cache(context(), {layer}, options);
    const Tokens accepted = GaussianTokens(layer, 700, random());
    const Tokens expected = cache.NewSequence(accepted).Read();
    for (const int64_t kept : {255, 256, 257, 300, 319}) {
      for (const int64_t rejected : {int64_t{1}, rollback - 1, rollback}) {
        const Sequence sequence = cache.NewSequence(accepted.Rows(0, kept));
        sequence.Append(GaussianTokens(layer, rejected, random()));
        sequence.Truncate(kept);
        sequence.Append(accepted.Rows(kept, 700));
        EXPECT_TRUE(Identical(sequence.Read(), expected)) << kept << " + " << rejected;
      }
    }
  }
}

TEST_P(Truncate, AppendReopensASealedPageAndItsTokensKeepTheirCodes) {
  for (const char* format : {"fp8", "fib4", "fib5"}) {
    const kvs_layer layer = Layer(2, 24, format);
    const Cache cache(context(), {layer});
    const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 500, random()));
    const Sequence witness = sequence.Fork();
    const Tokens decoded = witness.Read();
    sequence.Truncate(150);
    const Tokens more = GaussianTokens(layer, 200, random());
    const Tokens reopened = EndToEnd(decoded.Rows(128, 150), more).Rounded(kHalf);

    sequence.Append(more.Rows(0, 5));
    EXPECT_TRUE(Identical(sequence.Read(), EndToEnd(decoded.Rows(0, 128), reopened.Rows(0, 27))));
    sequence.Append(more.Rows(5, 200));
    const Tokens fresh = cache.NewSequence(EndToEnd(decoded.Rows(0, 128), reopened)).Read();
    EXPECT_TRUE(Identical(sequence.Read().Rows(0, 150), decoded.Rows(0, 150))) << format;
    EXPECT_TRUE(Identical(sequence.Read().values.Rows(150, 192), fresh.values.Rows(150, 192)));
    EXPECT_TRUE(Identical(sequence.Read().Rows(192, 350), fresh.Rows(192, 350))) << format;
    EXPECT_TRUE(Identical(witness.Read(), decoded));

    witness.Truncate(150);
    witness.Append(more);  // Reopens and seals again in one call.
    EXPECT_TRUE(Identical(witness.Read(), sequence.Read())) << format;
  }
}

// Decoded values can overshoot the originals, and so pass the largest f16.
TEST_P(Truncate, ReopenedPageStaysFinite) {
  const kvs_layer layer = Layer(1, 64);
  Tokens tokens = GaussianTokens(layer, 400, random());
  for (float& key : tokens.keys.data) key = key < 0 ? -65504 : 65504;
  tokens.values = tokens.keys;
  const Sequence sequence = Cache(context(), {layer}).NewSequence(tokens);
  sequence.Truncate(150);
  sequence.Append(tokens.Rows(150, 151));
  EXPECT_LE(RelativeError(sequence.Read().keys, tokens.keys.Rows(0, 151)), 0.1);
  EXPECT_LE(RelativeError(sequence.Read().values, tokens.values.Rows(0, 151)), 0.1);
}

TEST_P(Truncate, AttendsWithNewKeysAfterACutIntoASealedPage) {
  const kvs_layer layer = Layer(1, 64);
  for (const int64_t rows : {1, 20}) {
    const Sequence sequence =
        Cache(context(), {layer}).NewSequence(GaussianTokens(layer, 600, random()));
    sequence.Truncate(333);
    const Tokens fresh = GaussianTokens(layer, rows, random());
    const Array queries = Gaussian({rows, 4, 64}, random());
    const Attended expected = ReferenceAttention(queries, EndToEnd(sequence.Read(), fresh));
    EXPECT_TRUE(Matches(sequence.Attend(queries, &fresh), expected, KernelTolerance(layer)));
  }
}

TEST_F(Lifetime, HandlesCanBeDestroyedInAnyOrder) {
  const kvs_layer layer = Layer(1, 16);
  const Tokens tokens = GaussianTokens(layer, 330, random());
  const Array queries = Gaussian({1, 2, 16}, random());
  std::array order = {0, 1, 2, 3};
  do {
    Context own_context = MakeContext();
    Cache cache(own_context.get(), {layer});
    Sequence parent = cache.NewSequence(tokens);
    Sequence child = parent.Fork();
    const Array expected = parent.Attend(queries).output;
    const std::array<std::function<void()>, 4> destroy = {
        [&] { own_context.reset(); }, [&] { cache.Destroy(); }, [&] { parent.Destroy(); },
        [&] { child.Destroy(); }};
    for (const int handle : order) {
      destroy[handle]();
      for (const Sequence* survivor : {&parent, &child}) {
        if (survivor->get() == nullptr) continue;
        EXPECT_TRUE(Identical(survivor->Attend(queries).output, expected));
        EXPECT_TRUE(Succeeds(survivor->Fork().TryAppend(tokens)));
      }
    }
  } while (std::ranges::next_permutation(order).found);
}

}  // namespace
}  // namespace kvsift::test
