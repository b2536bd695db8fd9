// Publishing, finding and evicting prefixes.
#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

using Prefixes = ContextTest;

constexpr int64_t kPlainPageBytes = kPage * 2 * 8 * 2;

Model PlainModel(kvs_context* context, int64_t pages = 1000) {
  return {context, {Layer(1, 8, "f16")}, Budget(pages * kPlainPageBytes)};
}

void Store(const Model& model, const Ids& ids) { Publish(model.Fed(ids), PromptOf(ids)); }

TEST_F(Prefixes, AHitEndsAtTheLastEqualPageOrAtAPublishedEnd) {
  const Model model = PlainModel(context());
  EXPECT_EQ(model.Find(PromptOf(CountingIds(300))).Length(), 0);
  Store(model, CountingIds(150));
  for (const auto& [equal, hit] :
       {std::pair{0, 0}, {63, 0}, {64, 64}, {127, 64}, {149, 128}, {150, 150}, {400, 150}}) {
    for (const Ids& rest : {Ids{}, CountingIds(99, -500)}) {
      const Ids request = Joined(CountingIds(equal), rest);
      EXPECT_EQ(model.HitLength(PromptOf(request)), hit) << equal;
      EXPECT_TRUE(model.Holds(model.Find(PromptOf(request)), CountingIds(hit))) << equal;
    }
  }
  const kvs_prefix_usage usage = model.Stored();
  EXPECT_EQ(usage.lookups, 15);
  EXPECT_EQ(usage.tokens_found, 2 * (64 + 64 + 128 + 150 + 150));
  EXPECT_EQ(usage.bytes_evictable, 3 * kPlainPageBytes);
}

TEST_F(Prefixes, AContinuedHitIsWhatPrefillWouldGive) {
  const Model model(context(), MixedLayers());
  for (const int64_t length : {5, 64, 130, 501}) {
    const Ids shared = CountingIds(length, static_cast<int32_t>(length));
    Store(model, shared);
    for (const int32_t branch : {1000, 2000}) {
      const Ids request = Joined(shared, CountingIds(200, branch));
      const Sequence hit = model.Find(PromptOf(request));
      ASSERT_EQ(hit.Length(), length);
      Must(model.TryFeed(hit, request));
      EXPECT_TRUE(Saved(hit) == Saved(model.Fed(request))) << length;
    }
  }
}

TEST_F(Prefixes, ManyContinuationsCopyOnlyTheOpenPage) {
  const Model model(context(), {Layer(1, 8)});
  const Ids shared = CountingIds(1000);
  const Sequence first = model.Fed(shared);
  const kvs_cache_usage before = model.cache().Usage();
  Publish(first, PromptOf(shared));
  std::vector<Sequence> hits;
  hits.reserve(50);
  for (int32_t user = 0; user < 50; ++user) hits.push_back(model.Find(PromptOf(shared)));
  EXPECT_EQ(model.cache().BytesUsed(), before.bytes_used);
  for (int32_t user = 0; user < 50; ++user) Must(model.TryFeed(hits[user], Joined(shared, {user})));
  EXPECT_EQ(model.cache().Usage().sealed_pages, before.sealed_pages);
  EXPECT_EQ(model.cache().Usage().unsealed_pages, before.unsealed_pages + 50);
}

TEST_F(Prefixes, ThePublisherCannotChangeWhatIsStored) {
  const Model model = PlainModel(context());
  const Ids ids = CountingIds(100);
  const Sequence sequence = model.Fed(ids);
  Publish(sequence, PromptOf(ids));
  sequence.Truncate(10);
  Must(model.TryFeed(sequence, Joined(CountingIds(10), CountingIds(200, 7000))));
  EXPECT_TRUE(model.Holds(model.Find(PromptOf(ids)), ids));
}

TEST_F(Prefixes, EqualPromptsAreStoredOnce) {
  const Model model = PlainModel(context());
  for (const int64_t pages : {2, 1, 2, 3, 5}) Store(model, CountingIds(pages * kPage));
  EXPECT_EQ(model.Stored().prefixes, 1);
  Store(model, Joined(CountingIds(4 * kPage), CountingIds(kPage, -99)));
  EXPECT_EQ(model.cache().BytesUsed(), 6 * kPlainPageBytes);
}

TEST_F(Prefixes, ModelAdapterAndSaltEachKeepPromptsApart) {
  const Model model = PlainModel(context());
  const Ids ids = CountingIds(64);
  const auto named = [&](const char* weights, const char* adapter, const char* salt) {
    return kvs_prompt{sizeof(kvs_prompt), ids.data(), 64, weights, adapter, salt, nullptr, 0};
  };
  Publish(model.Fed(ids), named("ab", "c", nullptr));
  EXPECT_EQ(model.HitLength(named("ab", "c", "")), 64);
  for (const kvs_prompt& other : {named("a", "bc", ""), named("ab", "", "c"), named("ab", "c", "d"),
                                  named(nullptr, nullptr, nullptr)}) {
    EXPECT_EQ(model.HitLength(other), 0);
  }
}

TEST_F(Prefixes, ImagesBehindEqualTokensDiffer) {
  const Model model = PlainModel(context());
  const Ids ids(300, 7);
  const auto showing = [&](const std::vector<kvs_content>& contents) {
    kvs_prompt prompt = PromptOf(ids);
    prompt.contents = contents.data();
    prompt.content_count = std::ssize(contents);
    return prompt;
  };
  const kvs_content cat{70, 100, {1}};
  const kvs_content dog{260, 20, {2}};
  kvs_content other_dog = dog;
  other_dog.hash[KVS_CONTENT_HASH_BYTES - 1] = 1;
  Publish(model.Fed(ids), showing({cat, dog}));
  EXPECT_EQ(model.HitLength(showing({cat, dog})), 300);
  EXPECT_EQ(model.HitLength(showing({cat, other_dog})), 256);
  EXPECT_EQ(model.HitLength(showing({{70, 100, {9}}, dog})), 64);
  EXPECT_EQ(model.HitLength(showing({{71, 100, {1}}, dog})), 64);
  EXPECT_EQ(model.HitLength(showing({})), 64);
}

TEST_F(Prefixes, AWindowResumesOnlyWhereItsTokensAreKept) {
  const Model model(context(), {Layer(1, 8), WindowedLayer(Layer(1, 8, "f16"), 40)});
  const Sequence sequence = model.Fed(CountingIds(130));
  Publish(sequence, PromptOf(CountingIds(130)));
  Must(model.TryFeed(sequence, CountingIds(1000)));
  EXPECT_EQ(Publish(sequence, PromptOf(CountingIds(600))), 130);
  EXPECT_EQ(Publish(sequence, PromptOf(CountingIds(1000))), 1000);
  for (const auto& [asked, hit] : {std::pair{100, 64}, {900, 130}, {999, 960}, {1200, 1000}}) {
    const Sequence found = model.Find(PromptOf(CountingIds(asked)));
    ASSERT_TRUE(model.Holds(found, CountingIds(hit))) << asked;
    const Tokens next = GaussianTokens(Layer(1, 8), 1, random());
    EXPECT_NO_THROW(found.Attend(next.keys, &next, 1));
  }
}

TEST_F(Prefixes, AHitNeverEndsWithinASealedPage) {
  const Model model(context(), {Layer(1, 8)});
  EXPECT_EQ(Publish(model.Fed(CountingIds(500)), PromptOf(CountingIds(150))), 128);
}

TEST_F(Prefixes, WantOfRoomEvictsTheLeastRecentlyUsedFromItsEnd) {
  const Model model = PlainModel(context(), 9);
  const Ids prompts[] = {CountingIds(192, 0), CountingIds(192, 1000), CountingIds(192, 2000)};
  for (const Ids& ids : prompts) Store(model, ids);
  model.Find(PromptOf(prompts[0]));
  model.HitLength(PromptOf(prompts[1]));  // Asking is not a use.
  const auto hits = [&] {
    std::vector<int64_t> lengths;
    for (const Ids& ids : prompts) lengths.push_back(model.HitLength(PromptOf(ids)));
    return lengths;
  };
  const Sequence growing = model.Fed(CountingIds(128, 3000));
  EXPECT_EQ(hits(), (std::vector<int64_t>{192, 64, 192}));
  Must(model.TryFeed(growing, CountingIds(256, 3000)));
  EXPECT_EQ(hits(), (std::vector<int64_t>{192, 0, 128}));
  EXPECT_EQ(model.Stored().bytes_evicted, 4 * kPlainPageBytes);

  EXPECT_TRUE(Fails(growing.TryReserve(6 * kPage), KVS_RESOURCE_EXHAUSTED, {"evictable"}));
  EXPECT_EQ(hits(), (std::vector<int64_t>{192, 0, 128}));
}

TEST_F(Prefixes, PagesThatASequenceHoldsAreNotEvicted) {
  const Model model = PlainModel(context());
  Store(model, CountingIds(256));
  const Sequence hit = model.Find(PromptOf(CountingIds(130)));
  EXPECT_EQ(model.Evict(), 2 * kPlainPageBytes);
  EXPECT_EQ(model.HitLength(PromptOf(CountingIds(256))), 128);
  Must(kvs_prefix_clear(model.cache().get()));
  EXPECT_EQ(model.HitLength(PromptOf(CountingIds(256))), 0);
  EXPECT_TRUE(model.Holds(hit, CountingIds(128)));
}

TEST_F(Prefixes, PublishingKeepsAReservationGoodOrDoesNothing) {
  const Ids ids = CountingIds(10);
  const Model roomy = PlainModel(context(), 2);
  const Sequence reserved = roomy.Fed(ids);
  Must(reserved.TryReserve(5));
  Publish(reserved, PromptOf(ids));
  EXPECT_EQ(roomy.cache().Usage().bytes_free, 0);
  EXPECT_TRUE(Succeeds(roomy.TryFeed(reserved, CountingIds(15))));

  const Model full = PlainModel(context(), 1);
  const Sequence cramped = full.Fed(ids);
  Must(cramped.TryReserve(5));
  const kvs_prompt prompt = PromptOf(ids);
  EXPECT_EQ(CodeOf(kvs_prefix_publish(cramped.get(), &prompt, nullptr)), KVS_RESOURCE_EXHAUSTED);
  EXPECT_EQ(full.Stored().prefixes, 0);
  EXPECT_TRUE(Succeeds(full.TryFeed(cramped, CountingIds(15))));
}

TEST_F(Prefixes, BadPromptsAreNamed) {
  const Model model = PlainModel(context());
  const Ids ids = CountingIds(100);
  const Sequence sequence = model.Fed(CountingIds(99));
  kvs_prompt prompt = PromptOf(ids);
  const auto publish = [&] { return kvs_prefix_publish(sequence.get(), &prompt, nullptr); };
  EXPECT_TRUE(Fails(publish(), KVS_OUT_OF_RANGE, {"token_count is 100", "99 tokens"}));
  prompt.token_count = -1;
  EXPECT_TRUE(Invalid(publish(), {"token_count is -1"}));
  prompt = {sizeof(prompt), nullptr, 5, {}, {}, {}, {}, 0};
  EXPECT_TRUE(Invalid(publish(), {"token_ids is null"}));
  const std::string long_name(65537, 'x');
  prompt = {sizeof(prompt), ids.data(), 5, {}, {}, long_name.c_str(), {}, 0};
  EXPECT_TRUE(Invalid(publish(), {"salt", "65536"}));
  const kvs_content runs[] = {{0, 5, {}}, {4, 1, {}}, {9, 0, {}}};
  prompt = {sizeof(prompt), ids.data(), 5, {}, {}, {}, runs, 2};
  EXPECT_TRUE(Invalid(publish(), {"contents[1].first is 4"}));
  prompt.contents = &runs[1];
  EXPECT_TRUE(Invalid(publish(), {"contents[1].count is 0"}));
  EXPECT_TRUE(Invalid(kvs_prefix_evict(model.cache().get(), -1, nullptr), {"bytes is -1"}));
  EXPECT_EQ(model.Stored().prefixes, 0);
}

}  // namespace
}  // namespace kvsift::test
