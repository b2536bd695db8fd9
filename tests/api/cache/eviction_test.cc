// A call that is refused evicts no stored prefix, and the same call with good input does.
#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "kvsift/kvsift.h"
#include "support/errors.h"
#include "support/store.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

constexpr int64_t kStoredTokens = 8 * kPage;

// A cache that is full, of one stored prefix, and an empty sequence.
struct FullCache {
  FullCache(kvs_context* context, const std::vector<kvs_layer>& layers)
      : model(context, layers,
              Budget(Model(context, layers).Fed(Ids()).ReserveCost(kStoredTokens))),
        sequence(model.cache().NewSequence()),
        handle(sequence.get()) {
    Publish(model.Fed(ids), PromptOf(ids));
  }

  // Runs a call that must fail with `code`.
  void ExpectKept(int32_t code, const std::function<kvs_error*()>& call) const {
    const int64_t used = model.cache().BytesUsed();
    EXPECT_EQ(CodeOf(call()), code);
    EXPECT_EQ(model.HitLength(PromptOf(ids)), kStoredTokens);
    EXPECT_EQ(model.Stored().bytes_evicted, 0);
    EXPECT_EQ(model.cache().BytesUsed(), used);
  }

  void ExpectEvicts(kvs_error* error) const {
    EXPECT_TRUE(Succeeds(error));
    EXPECT_GT(model.Stored().bytes_evicted, 0);
  }

  Ids ids = CountingIds(kStoredTokens);
  Model model;
  Sequence sequence;
  kvs_sequence* handle;
};

Array WithLast(Array array, float value) {
  array.data.back() = value;
  return array;
}

using Eviction = ContextTest;

TEST_F(Eviction, SparedByBadContentsOfAnAppend) {
  const FullCache full(context(), {Layer(1, 16)});
  const Tokens good = GaussianTokens(Layer(1, 16), 6 * kPage, random());
  for (const Tokens& bad : {Tokens{WithLast(good.keys, NAN), good.values},
                            Tokens{good.keys, WithLast(good.values, 1e9)}}) {
    full.ExpectKept(KVS_INVALID_ARGUMENT, [&] { return full.sequence.TryAppend(bad); });
  }
  full.ExpectEvicts(full.sequence.TryAppend(good));
  EXPECT_TRUE(
      Identical(full.sequence.Read(), Cache(context(), {Layer(1, 16)}).NewSequence(good).Read()));
}

TEST_F(Eviction, SparedByBadContentsOfAttentionThatAppends) {
  const FullCache full(context(), {Layer(1, 16, "f32")});
  const Array good = Gaussian({2 * kPage, 1, 16}, random());
  const Array bad = WithLast(good, INFINITY);
  auto options = Sized<kvs_attend_options>();
  const auto attend = [&](const Array& queries, const Array& keys) {
    return kvs_batch_attend(&full.handle, 1, nullptr, 0, Tensor(queries).get(), Tensor(keys).get(),
                            Tensor(good).get(), &options, Tensor(good.shape).get(), nullptr);
  };
  full.ExpectKept(KVS_INVALID_ARGUMENT, [&] { return attend(bad, good); });
  full.ExpectKept(KVS_INVALID_ARGUMENT, [&] { return attend(good, bad); });
  const Tensor narrow_mask(Array({2 * kPage, 5}), Type::kBool);
  options.mask = narrow_mask.get();
  full.ExpectKept(KVS_INVALID_ARGUMENT, [&] { return attend(good, good); });
  options.mask = nullptr;
  full.ExpectEvicts(attend(good, good));
  EXPECT_TRUE(Identical(full.sequence.Read(), {good, good}));
}

TEST_F(Eviction, SparedByLatentAttentionThatLacksItsEntries) {
  const FullCache full(context(), {EntryLayer(32, "bf16", 1), EntryLayer(32, "bf16", 1)});
  const Tensor queries(Gaussian({kPage, 2, 32}, random()));
  const Tensor latents(Gaussian({kPage, 32}, random()));
  const auto attend = [&](int64_t entry_layer) {
    return kvs_batch_attend_latent(&full.handle, 1, nullptr, 0, entry_layer, queries.get(),
                                   latents.get(), nullptr, Tensor(Shape{kPage, 2, 32}).get(),
                                   nullptr);
  };
  full.ExpectKept(KVS_FAILED_PRECONDITION, [&] { return attend(1); });
  full.ExpectEvicts(attend(KVS_NONE));
}

TEST_F(Eviction, SparedByBadContentsOfCompressedEntries) {
  const FullCache full(context(), {EntryLayer(32, "f16", 4)});
  const auto compress = [&](float value) {
    const Array raw({kStoredTokens, 64}, value);
    return kvs_batch_compress(&full.handle, 1, nullptr, 0, Tensor(raw).get(),
                              Tensor(Array(raw.shape)).get(), nullptr, nullptr, nullptr);
  };
  // Only the pooled entries are too large for their format.
  full.ExpectKept(KVS_INVALID_ARGUMENT, [&] { return compress(1e6); });
  full.ExpectEvicts(compress(1));
}

TEST_F(Eviction, SparedByAStepThatALaterLayerRefuses) {
  const kvs_layer plain = Layer(1, 16, "f16");
  for (const auto& [second, rows, code] :
       {std::tuple{plain, kStoredTokens + 1, KVS_RESOURCE_EXHAUSTED},
        {WindowedLayer(plain, 10), 5 * kPage, KVS_FAILED_PRECONDITION}}) {
    const FullCache full(context(), {plain, second});
    const kvs_step_options limits{sizeof(limits), 1, 1000, 1000, 0, 1024};
    kvs_step* made = nullptr;
    Must(kvs_step_create(full.model.cache().get(), &limits, &made));
    const std::unique_ptr<kvs_step, Destroyer<kvs_step_destroy>> step(made);
    const auto begin = [&](int64_t count) {
      const int64_t offsets[] = {0, count};
      return kvs_step_begin(step.get(), &full.handle, 1, offsets, nullptr);
    };
    full.ExpectKept(code, [&, count = rows] { return begin(count); });
    full.ExpectEvicts(begin(kPage));
  }
}

TEST_F(Eviction, SparedByADamagedFileOrACancelledLoad) {
  const std::vector<kvs_layer> layers = {Layer(1, 16)};
  const FullCache full(context(), layers);
  const std::string good = Saved(Model(context(), layers).Fed(CountingIds(6 * kPage, 9000)));
  std::string damaged = good;
  damaged[damaged.size() - 100] ^= 1;
  std::unique_ptr<Sequence> loaded;
  full.ExpectKept(KVS_DATA_LOSS,
                  [&] { return full.model.TryLoad(OpenBytes(damaged).get(), loaded); });
  auto options = Sized<kvs_load_options>();
  options.progress = [](void*, int64_t done, int64_t total) -> int32_t { return done == total; };
  full.ExpectKept(KVS_CANCELLED,
                  [&] { return full.model.TryLoad(OpenBytes(good).get(), loaded, &options); });
  full.ExpectEvicts(full.model.TryLoad(OpenBytes(good).get(), loaded));
}

}  // namespace
}  // namespace kvsift::test
