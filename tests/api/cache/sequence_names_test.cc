// A sequence keeps the names that it was found, loaded or published under.
#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

class SequenceNames : public ContextTest {
 protected:
  SequenceNames() {
    named.model = "m";
    named.adapter = "lora";
    named.salt = "tenant \xff";
    named.contents = &image;
    named.content_count = 1;
    loading.model = named.model;
    loading.adapter = named.adapter;
  }

  // Publishing with no names must give a hit under all of them, and under no fewer.
  void ExpectInherited(const Sequence& sequence) {
    Must(kvs_prefix_clear(model.cache().get()));
    EXPECT_EQ(Publish(sequence, bare), 192);
    EXPECT_EQ(model.HitLength(named), 192);
    for (const auto field : {&kvs_prompt::model, &kvs_prompt::adapter, &kvs_prompt::salt}) {
      kvs_prompt fewer = named;
      fewer.*field = nullptr;
      EXPECT_EQ(model.HitLength(fewer), 0);
    }
    kvs_prompt no_image = named;
    no_image.content_count = 0;
    EXPECT_EQ(model.HitLength(no_image), 64);
  }

  const Model model{context(), {Layer(1, 16)}};
  const Ids ids = CountingIds(192);
  const kvs_content image{64, 70, {7}};
  const kvs_prompt bare = PromptOf(ids);
  kvs_prompt named = bare;
  kvs_load_options loading = Sized<kvs_load_options>();
};

TEST_F(SequenceNames, PublishersHitsMissesForksAndFilesKeepThem) {
  const Sequence miss = model.Find(named);
  miss.Truncate(0);  // It cuts nothing.
  Must(model.TryFeed(miss, ids));
  ExpectInherited(miss);
  const Sequence publisher = model.Fed(ids);
  Publish(publisher, named);
  ExpectInherited(publisher);
  const Sequence hit = model.Find(named);
  ExpectInherited(hit);
  ExpectInherited(hit.Fork());

  const std::string bytes = Saved(hit);
  std::unique_ptr<Sequence> loaded;
  EXPECT_TRUE(
      Fails(model.TryLoad(OpenBytes(bytes).get(), loaded), KVS_FAILED_PRECONDITION, {"model"}));
  Must(model.TryLoad(OpenBytes(bytes).get(), loaded, &loading));
  ExpectInherited(*loaded);
  EXPECT_TRUE(Saved(*loaded) == bytes);
  EXPECT_EQ(InfoOf(OpenBytes(bytes)).metadata_count, 0);
}

TEST_F(SequenceNames, OthersAreRefusedAndChangeNothing) {
  const Sequence sequence = model.Fed(ids);
  Publish(sequence, named);
  const auto refuses = [&](const kvs_prompt& prompt, const char* word) {
    return Fails(kvs_prefix_publish(sequence.get(), &prompt, nullptr), KVS_FAILED_PRECONDITION,
                 {word});
  };
  for (const auto& [field, name] : {std::pair(&kvs_prompt::model, "model"),
                                    {&kvs_prompt::adapter, "adapter"},
                                    {&kvs_prompt::salt, "salt"}}) {
    kvs_prompt other = bare;
    other.*field = "other";
    EXPECT_TRUE(refuses(other, name));
  }
  for (const kvs_content& content : {kvs_content{64, 70, {8}}, {60, 10, {7}}, {133, 5, {7}}}) {
    kvs_prompt other = named;
    other.contents = &content;
    EXPECT_TRUE(refuses(other, "contents"));
  }
  auto saving = Sized<kvs_save_options>();
  saving.adapter = "other";
  int64_t size = 0;
  EXPECT_TRUE(
      Fails(kvs_sequence_save_to_memory(sequence.get(), nullptr, 0, &saving, nullptr, &size),
            KVS_FAILED_PRECONDITION, {"adapter"}));
  EXPECT_EQ(model.Stored().prefixes, 1);
  ExpectInherited(sequence);
}

TEST_F(SequenceNames, ASaveNamesOnlyItsFile) {
  const Sequence sequence = model.Fed(ids);
  auto saving = Sized<kvs_save_options>();
  for (const char* name : {"first", "second", ""}) {
    saving.model = name;
    EXPECT_STREQ(InfoOf(OpenBytes(Saved(sequence, &saving))).model, name);
  }
}

TEST_F(SequenceNames, LaterContentsJoinAndReplaceCutOnes) {
  const Sequence sequence = model.Fed(ids);
  Publish(sequence, named);
  Must(kvs_prefix_clear(model.cache().get()));
  const kvs_content both[] = {image, {140, 5, {9}}};
  kvs_prompt prompt = bare;
  prompt.contents = &both[1];
  prompt.content_count = 1;
  Publish(sequence, prompt);
  prompt = named;
  prompt.contents = both;
  prompt.content_count = 2;
  EXPECT_EQ(model.HitLength(prompt), 192);
  EXPECT_EQ(model.HitLength(named), 128);

  sequence.Truncate(140);
  Must(model.TryFeed(sequence, ids));
  Publish(sequence, named);
  ExpectInherited(sequence);
}

TEST_F(SequenceNames, ContentsThatAShiftMovedAreReplacedAfterALoadToo) {
  const Ids all = CountingIds(256);
  const Sequence sequence = model.Fed(all);
  const kvs_content before{130, 100, {9}};
  const kvs_content after{66, 100, {9}};
  kvs_prompt prompt = PromptOf(all);
  prompt.contents = &before;
  prompt.content_count = 1;
  Publish(sequence, prompt);
  Must(kvs_prefix_clear(model.cache().get()));
  Must(kvs_sequence_shift(sequence.get(), 64, 64, nullptr));
  const Sequence loaded = model.Load(Saved(sequence));
  prompt.token_count = 192;
  prompt.contents = &after;
  EXPECT_EQ(Publish(sequence, prompt), 64);
  EXPECT_EQ(Publish(loaded, prompt), 64);
}

TEST_F(SequenceNames, ARetryAfterAnyCutKeepsThem) {
  for (const int64_t cut : {0, 10, 64, 100}) {
    const Sequence sequence = model.Fed(ids);
    Publish(sequence, named);
    sequence.Truncate(cut);
    Must(model.TryFeed(sequence, ids));
    ExpectInherited(sequence);
  }
}

}  // namespace
}  // namespace kvsift::test
