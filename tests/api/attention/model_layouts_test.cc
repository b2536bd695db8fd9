// Caches driven as engines drive them: a model whose layers differ, and speculative decoding.
#include <gtest/gtest.h>

#include <algorithm>

#include "support/reference.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(ModelLayouts);

// A layer's stored tokens, with zeros for any that are gone.
Tokens HeldTokens(const Sequence& sequence, int64_t layer) {
  const Tokens held = sequence.Read(layer);
  Shape freed = held.keys.shape;
  freed.front() = sequence.First(layer);
  Tokens all{Array(freed), Array(freed)};
  all.Extend(held);
  return all;
}

// Layers 3 and 4 read the keys of layers 1 and 2, as the late layers of Gemma do.
TEST_P(ModelLayouts, WindowedGlobalAndSharedLayersInOneCacheHeavy) {
  constexpr int64_t kWindow = 100;
  const kvs_layer local = WindowedLayer(Layer(8, 256), kWindow);
  const Cache cache(context(), {local, local, Layer(2, 512), SharedLayer(1), SharedLayer(2)});
  const Sequence sequence = cache.NewSequence();
  for (const int64_t rows : {330, 1, 70, 2, 1}) {
    for (int64_t layer = 0; layer < 5; ++layer) {
      const kvs_layer& described = sequence.Described(layer);
      const bool stores = layer < 3;
      const Array queries = Gaussian({rows, 8, described.key_dim}, random());
      const Tokens fresh = GaussianTokens(described, stores ? rows : 0, random());
      Tokens seen = HeldTokens(sequence, layer);
      seen.Extend(fresh);
      const Attended result = sequence.Attend(queries, stores ? &fresh : nullptr, layer);
      const int64_t first = std::max<int64_t>(rows - 3, 0);
      EXPECT_TRUE(
          Matches({result.output.Rows(first, rows), result.lse.Rows(first, rows)},
                  ReferenceAttention(queries.Rows(first, rows), seen, {.window = described.window}),
                  KernelTolerance(described)))
          << "layer " << layer << ", " << rows << " rows";
    }
  }
  // Of 404 tokens, a window and a rollback need those from 241, and the newest 84 are unsealed.
  for (const int64_t layer : {0, 1, 3}) EXPECT_EQ(sequence.First(layer), 3 * kPage);
  EXPECT_EQ(sequence.First(4), 0);
  const kvs_layer_info windowed = cache.Info(0);
  const kvs_layer_info global = cache.Info(2);
  EXPECT_EQ(cache.BytesUsed(),
            2 * (2 * windowed.sealed_page_bytes + 2 * windowed.unsealed_page_bytes) +
                4 * global.sealed_page_bytes + 3 * global.unsealed_page_bytes);
}

// Each draft must get what decoding its own branch, one token at a time, would give.
TEST_P(ModelLayouts, DraftTreeEqualsDecodingEachBranch) {
  const std::vector<int64_t> parents = {-1, 0, 0, 1, -1, 2, 5};
  const int64_t drafts = std::ssize(parents);
  Array ancestors({drafts, drafts});
  for (int64_t draft = 0; draft < drafts; ++draft) {
    for (int64_t at = draft; at >= 0; at = parents[at]) ancestors.Vector(draft)[at] = 1;
  }
  Tensor mask(ancestors, Type::kBool);
  Tensor slopes(Array({2}, 0.25));
  auto plain = Sized<kvs_attend_options>();
  plain.alibi_slopes = slopes.get();
  kvs_attend_options tree = plain;
  tree.flags = KVS_ATTEND_TREE;
  tree.mask = mask.get();
  for (const int64_t window : {0, 3, 90}) {
    const kvs_layer layer = WindowedLayer(Layer(1, 32, "f32"), window);
    const Cache cache(context(), {layer});
    const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 382, random()));
    const Tokens before = sequence.Read();
    const int64_t bytes = cache.BytesUsed();
    const Tokens fresh = GaussianTokens(layer, drafts, random());
    const Array queries = Gaussian({drafts, 2, 32}, random());
    const Attended result = sequence.Attend(queries, &fresh, 0, tree);
    EXPECT_TRUE(Identical(sequence.Read(), before));
    EXPECT_EQ(cache.BytesUsed(), bytes);

    std::vector<Sequence> branches;
    for (int64_t draft = 0; draft < drafts; ++draft) {
      branches.push_back((parents[draft] < 0 ? sequence : branches[parents[draft]]).Fork());
      const Tokens token = fresh.Rows(draft, draft + 1);
      EXPECT_TRUE(Matches({result.output.Rows(draft, draft + 1), result.lse.Rows(draft, draft + 1)},
                          branches.back().Attend(queries.Rows(draft, draft + 1), &token, 0, plain),
                          KernelTolerance(layer)))
          << "draft " << draft << ", window " << window;
    }
  }
}

}  // namespace
}  // namespace kvsift::test
