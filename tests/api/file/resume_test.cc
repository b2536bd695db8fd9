// Preempting a request: what it frees, partial files, shared pages on loading, and moves.
#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/outliers.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

class Resume : public ContextTest {
 protected:
  // A fork of `prefix`, which has `ids`, with `count` tokens of its own.
  static Sequence Continued(const Model& model, const Sequence& prefix, const Ids& ids,
                            int64_t count) {
    Sequence request = prefix.Fork();
    Must(model.TryFeed(request, Joined(ids, CountingIds(count, 5000))));
    return request;
  }

  // The load must also leave the cache as it was.
  static testing::AssertionResult Refuses(const Model& model, const std::string& bytes,
                                          const Sequence* onto, const char* cause,
                                          kvs_load_options options = Sized<kvs_load_options>()) {
    const kvs_cache_usage before = model.cache().Usage();
    options.onto = onto != nullptr ? onto->get() : nullptr;
    std::unique_ptr<Sequence> loaded;
    kvs_error* error = model.TryLoad(OpenBytes(bytes).get(), loaded, &options);
    EXPECT_EQ(model.cache().BytesUsed(), before.bytes_used);
    EXPECT_EQ(model.cache().Usage().sequences, before.sequences);
    return Fails(error, KVS_FAILED_PRECONDITION, {cause});
  }

  const Ids ids_ = CountingIds(640);
};

TEST_F(Resume, PrivateBytesAreWhatClosingFrees) {
  const Model model(context(), MixedLayers());
  std::vector<Sequence> sequences;
  sequences.push_back(model.Fed(ids_));
  EXPECT_EQ(sequences[0].PrivateBytes(), model.cache().BytesUsed());
  Publish(sequences[0], PromptOf(CountingIds(128)));
  sequences.push_back(sequences[0].Fork());
  EXPECT_EQ(sequences[1].PrivateBytes(), 0);
  sequences.push_back(Continued(model, sequences[0], ids_, 100));
  Must(sequences.back().TryReserve(300));
  for (Sequence& sequence : sequences) {
    const int64_t expected = model.cache().BytesUsed() - sequence.PrivateBytes();
    sequence.Destroy();
    EXPECT_EQ(model.cache().BytesUsed(), expected);
  }
}

TEST_F(Resume, ARequestComesBackAHundredTimesIntoTheRoomThatItFreed) {
  const Ids ids = CountingIds(8192);
  const std::vector layers{IndexedLayer(Layer(1, 16))};
  int64_t needed = 0;
  {
    const Model roomy(context(), layers);
    const Sequence prefix = roomy.Fed(ids);
    const Sequence request = Continued(roomy, prefix, ids, 100);
    needed = roomy.cache().BytesUsed();
  }
  const Model model(context(), layers, Budget(needed));
  const Sequence prefix = model.Fed(ids);
  Sequence request = Continued(model, prefix, ids, 100);
  const std::string whole = Saved(request);
  const int64_t own = request.PrivateBytes();
  for (int round = 0; round < 100; ++round) {
    const std::string bytes = SavedFrom(request, 8192);
    ASSERT_EQ(InfoOf(OpenBytes(bytes)).page_bytes, own);
    ASSERT_EQ(InfoOf(OpenBytes(bytes)).start, 8192);
    request.Destroy();
    request = model.Load(bytes, &prefix);
    ASSERT_EQ(request.PrivateBytes(), own);
  }
  EXPECT_TRUE(Saved(request) == whole);
}

TEST_F(Resume, AnyStartOfAnyLayersGivesTheSameSequence) {
  std::vector<kvs_layer> layers = MixedLayers();
  kvs_layer sinks = WindowedLayer(Layer(1, 8), 100);
  sinks.keep_first = 70;
  layers.insert(layers.end(), {sinks, Layer(1, 8, "f16"), IndexedLayer(Layer(1, 8, "bf16"))});
  const Model model(context(), layers);
  for (const int64_t shared : {0, 30, 64, 130, 600}) {
    const Ids ids = CountingIds(shared);
    const Sequence prefix = model.Fed(ids);
    for (const int64_t own : {0, 5, 200}) {
      const Sequence request = Continued(model, prefix, ids, own);
      for (const int64_t start : {shared, shared / 2}) {
        SCOPED_TRACE(testing::Message() << shared << " + " << own << " from " << start);
        const Sequence loaded = model.Load(SavedFrom(request, start), &prefix);
        EXPECT_TRUE(Saved(loaded) == Saved(request));
        const Ids longer = Joined(ids, CountingIds(own + 100, 5000));
        Must(model.TryFeed(loaded, longer));
        EXPECT_TRUE(model.Holds(loaded, longer));
      }
    }
    EXPECT_TRUE(model.Holds(prefix, ids));
  }
}

TEST_F(Resume, ThePrefixMayHaveGrownOrBeenComputedAgain) {
  const Model model(context(), {Layer(2, 8), IndexedLayer(Layer(1, 8, "f16"))});
  const Sequence request = Continued(model, model.Fed(ids_), ids_, 10);
  const std::string bytes = SavedFrom(request, 640);
  for (const int64_t length : {640, 1000}) {
    const Sequence prefix = model.Fed(CountingIds(length));
    EXPECT_TRUE(Saved(model.Load(bytes, &prefix)) == Saved(request));
  }
}

TEST_F(Resume, AHitWhoseWindowHasMovedOnIsStillThePrefix) {
  for (const char* format : {"fib4", "f16"}) {
    for (const int64_t keep_first : {0, 70}) {
      SCOPED_TRACE(testing::Message() << format << ", keep_first " << keep_first);
      kvs_layer windowed = WindowedLayer(Layer(1, 8, format), 200);
      windowed.keep_first = keep_first;
      const Model model(context(), {windowed, Layer(1, 8)});
      const Sequence request = Continued(model, model.Fed(ids_), ids_, 5);
      const Ids longer = CountingIds(660);
      Publish(model.Fed(longer), PromptOf(longer));
      const Sequence hit = model.Find(PromptOf(ids_));
      ASSERT_GT(hit.First(), request.First());

      const std::string bytes = SavedFrom(request, 640);
      const Sequence loaded = model.Load(bytes, &hit);
      EXPECT_EQ(loaded.First(), hit.First());
      const Ids all = Joined(ids_, CountingIds(105, 5000));
      for (const Sequence* each : {&request, &loaded}) Must(model.TryFeed(*each, all));
      EXPECT_TRUE(Saved(loaded) == Saved(request));

      const Sequence too_far = model.Fed(CountingIds(1000));
      EXPECT_TRUE(Refuses(model, bytes, &too_far, "does not hold"));
    }
  }
}

TEST_F(Resume, ThePrefixKeepsItsReservation) {
  const Model model(context(), {WindowedLayer(Layer(1, 8), 200)});
  for (const int64_t start : {0, 640}) {
    const Sequence prefix = model.Fed(ids_);
    Must(prefix.TryReserve(400));
    const Sequence loaded = model.Load(SavedFrom(prefix, start), &prefix);
    const int64_t reserved = model.cache().BytesUsed();
    for (int64_t length = 650; length <= 1040; length += 10) {
      model.FeedLayer(prefix, CountingIds(length), 0);
      ASSERT_LE(model.cache().BytesUsed(), reserved) << length;
    }
  }
}

TEST_F(Resume, AShiftedRequestLeavesOutOnlyWhatStayedInPlace) {
  const double frequencies[] = {1, 0.1, 0.01, 0.001};
  auto rope = Sized<kvs_rope>();
  rope.frequencies = frequencies;
  rope.frequency_count = 4;
  kvs_layer layer = Layer(1, 8);
  layer.rope = &rope;
  const Model model(context(), {layer});
  const Sequence prefix = model.Fed(ids_);
  for (const int64_t keep : {0, 256, 640}) {
    const Sequence request = Continued(model, prefix, ids_, 400);
    Must(kvs_sequence_shift(request.get(), keep, 128, nullptr));
    const std::string bytes = SavedFrom(request, 640);
    EXPECT_EQ(InfoOf(OpenBytes(bytes)).start, keep);
    EXPECT_TRUE(Saved(model.Load(bytes, &prefix)) == Saved(request));

    kvs_cache* made = nullptr;
    Must(kvs_cache_create_for_file(context(), OpenBytes(bytes).get(), nullptr, &made));
    const Sequence moved = request.Fork();
    Must(kvs_sequence_move(moved.get(), made, nullptr, nullptr, nullptr));
    kvs_cache_destroy(made);
    EXPECT_TRUE(Identical(moved.Read(), request.Read()));
  }
}

TEST_F(Resume, NoPrefixOrAWrongOneIsRefused) {
  const Model model(context(), MixedLayers());
  const Sequence prefix = model.Fed(ids_);
  const std::string bytes = SavedFrom(Continued(model, prefix, ids_, 20), 640);
  EXPECT_TRUE(Refuses(model, bytes, nullptr, "partial"));
  const Sequence shorter = model.Fed(CountingIds(300));
  EXPECT_TRUE(Refuses(model, bytes, &shorter, "does not hold tokens [256, 320) of layers.0"));
  const Sequence past_the_window = model.Fed(CountingIds(1000));
  EXPECT_TRUE(Refuses(model, bytes, &past_the_window, "of layers.1"));
  Ids other_ids = ids_;
  other_ids[400] = -1;
  const Sequence other = model.Fed(other_ids);
  EXPECT_TRUE(Refuses(model, bytes, &other, "other keys or values in tokens [384, 448)"));

  const Sequence foreign = Model(context(), MixedLayers()).Fed(ids_);
  auto options = Sized<kvs_load_options>();
  options.onto = foreign.get();
  std::unique_ptr<Sequence> loaded;
  EXPECT_TRUE(Invalid(model.TryLoad(OpenBytes(bytes).get(), loaded, &options), {"another cache"}));
}

// A page that was shared when it was checked may since have been written again.
TEST_F(Resume, APrefixThatWasOverwrittenIsRefused) {
  const Model model(context(), {Layer(1, 8, "f16")});
  const Sequence prefix = model.Fed(ids_);
  const std::string bytes = SavedFrom(Continued(model, prefix, ids_, 20), 640);
  prefix.Truncate(630);
  Must(model.TryFeed(prefix, Joined(CountingIds(630), CountingIds(10))));
  EXPECT_TRUE(Refuses(model, bytes, &prefix, "[576, 640)"));
}

// Doubling an outlier channel doubles its divisor, and leaves the codes as they are.
TEST_F(Resume, OtherDivisorsAreRefused) {
  const kvs_layer layer = Layer(1, 32);
  const Model model(context(), {layer});
  Tokens tokens = StretchedTokens(layer, 640, 100, random());
  for (int64_t row = 0; row < kPage; ++row) {
    for (const int64_t channel : {3, 20}) tokens.keys.Vector(row)[channel] = 0;
  }
  const std::string bytes = SavedFrom(model.cache().NewSequence(tokens), 640);
  tokens.keys = Stretched(tokens.keys, 1, 2);
  const Sequence other = model.cache().NewSequence(tokens);
  EXPECT_TRUE(Refuses(model, bytes, &other, "other divisors"));
}

TEST_F(Resume, NamesAreNeverCrossed) {
  const Model model(context(), {Layer(1, 8)});
  const kvs_content image{64, 70, {7}};
  const kvs_content other_image{64, 70, {8}};
  const kvs_prompt named{sizeof(named), ids_.data(), 640, "m", "lora", "tenant", &image, 1};
  const kvs_load_options loading{sizeof(loading), "m", "lora", nullptr, nullptr, nullptr};
  const auto published = [&](const kvs_prompt& prompt) {
    Sequence prefix = model.Fed(ids_);
    Publish(prefix, prompt);
    return prefix;
  };
  const Sequence request = Continued(model, published(named), ids_, 100);
  const std::string partial = SavedFrom(request, 640);
  const std::string whole = SavedFrom(request, 0, ids_);
  Must(kvs_prefix_clear(model.cache().get()));

  const auto expect_apart = [&](const kvs_prompt& prompt, const char* word) {
    const Sequence prefix = published(prompt);
    EXPECT_TRUE(Refuses(model, partial, &prefix, word, loading));
    std::unique_ptr<Sequence> loaded;
    Must(model.TryLoad(OpenBytes(whole).get(), loaded, &loading));
    return loaded->PrivateBytes() == InfoOf(OpenBytes(whole)).page_bytes;
  };
  for (const auto& [field, word] : {std::pair(&kvs_prompt::model, "model"),
                                    {&kvs_prompt::adapter, "adapter"},
                                    {&kvs_prompt::salt, "salt"}}) {
    for (const char* name : {"other", ""}) {
      kvs_prompt other = named;
      other.*field = name;
      EXPECT_TRUE(expect_apart(other, word)) << word << " " << name;
    }
  }
  EXPECT_TRUE(expect_apart(PromptOf(ids_), "salt"));
  kvs_prompt other = named;
  other.contents = &other_image;
  expect_apart(other, "contents");
}

TEST_F(Resume, AWholeFileSharesTheStoresEqualPages) {
  const Model model(context(), MixedLayers());
  Publish(model.Fed(ids_), PromptOf(ids_));
  Sequence request = Continued(model, model.Find(PromptOf(ids_)), ids_, 100);
  const int64_t own = request.PrivateBytes();
  const std::string bytes = SavedFrom(request, 0, ids_);
  request.Destroy();
  const Sequence loaded = model.Load(bytes);
  EXPECT_EQ(loaded.PrivateBytes(), own);
  EXPECT_TRUE(SavedFrom(loaded, 0, ids_) == bytes);
  EXPECT_EQ(model.Stored().lookups, 1);

  // The ids only say where to look, so a file with other keys keeps them.
  const Ids others = Joined(CountingIds(300), CountingIds(340));
  const Sequence impostor = model.Load(SavedFrom(model.Fed(others), 0, ids_));
  EXPECT_TRUE(model.Holds(impostor, others));
}

TEST_F(Resume, AHitThatCannotBeSharedCanBeEvicted) {
  const std::vector layers{Layer(1, 8)};
  const Ids others = CountingIds(640, 7);
  const std::string bytes = SavedFrom(Model(context(), layers).Fed(others), 0, ids_);
  const Model model(context(), layers, Budget(InfoOf(OpenBytes(bytes)).page_bytes));
  Publish(model.cache().NewSequence(TokensOfIds(layers[0], ids_)), PromptOf(ids_));
  EXPECT_TRUE(model.Holds(model.Load(bytes), others));
}

TEST_F(Resume, DamageIsFoundInPagesThatAreSharedOrLeftOut) {
  const Model model(context(), {Layer(1, 8)});
  const Sequence prefix = model.Fed(ids_);
  Publish(prefix, PromptOf(ids_));
  const int64_t used = model.cache().BytesUsed();
  for (const int64_t start : {0, 640}) {
    const std::string bytes = SavedFrom(prefix, start, ids_);
    auto options = Sized<kvs_load_options>();
    options.onto = start > 0 ? prefix.get() : nullptr;
    const int64_t pages = InfoOf(OpenBytes(bytes)).page_bytes;
    for (int64_t back = 1; back < pages; back += 71) {
      std::string damaged = bytes;
      damaged[bytes.size() - back] ^= 1;
      std::unique_ptr<Sequence> loaded;
      ASSERT_TRUE(Fails(model.TryLoad(OpenBytes(damaged).get(), loaded, &options), KVS_DATA_LOSS,
                        {"checksum"}));
    }
  }
  EXPECT_EQ(model.cache().BytesUsed(), used);
}

TEST_F(Resume, AStartOutsideTheSequenceIsRefused) {
  const Sequence sequence = Model(context(), {Layer(1, 8)}).Fed(ids_);
  auto options = Sized<kvs_save_options>();
  for (const int64_t start : {-1, 641}) {
    options.start = start;
    int64_t size = 0;
    EXPECT_TRUE(
        Fails(kvs_sequence_save_to_memory(sequence.get(), nullptr, 0, &options, nullptr, &size),
              KVS_OUT_OF_RANGE, {"start", "640"}));
  }
}

TEST_F(Resume, ASequenceMovesToTheCpuAndBack) {
  const Model model(context(), MixedLayers());
  auto on_cpu = Sized<kvs_context_options>();
  on_cpu.device = "cpu";
  const Context cpu = MakeContext(on_cpu);
  const Model spare(cpu.get(), MixedLayers());
  kvs_prompt prompt = PromptOf(ids_);
  prompt.salt = "tenant";
  const Sequence prefix = model.Fed(ids_);
  Publish(prefix, prompt);
  const int64_t idle = model.cache().BytesUsed();
  const Sequence request = Continued(model, prefix, ids_, 100);
  const std::string whole = Saved(request);
  const int64_t busy = model.cache().BytesUsed();
  const auto move = [&](const Model& to, const Sequence* onto = nullptr) {
    return kvs_sequence_move(request.get(), to.cache().get(), onto ? onto->get() : nullptr, nullptr,
                             nullptr);
  };
  EXPECT_TRUE(
      Fails(move(Model(cpu.get(), MixedLayers(), Budget(9000))), KVS_RESOURCE_EXHAUSTED, {}));
  EXPECT_TRUE(Fails(move(Model(cpu.get(), {Layer(1, 8)})), KVS_FAILED_PRECONDITION, {"5 layers"}));
  EXPECT_TRUE(Invalid(move(spare, &prefix), {"another cache"}));
  Must(move(model));
  EXPECT_EQ(model.cache().BytesUsed(), busy);

  Must(move(spare));
  EXPECT_EQ(model.cache().BytesUsed(), idle);
  EXPECT_TRUE(Saved(request) == whole);
  Must(move(model, &prefix));
  EXPECT_EQ(model.cache().BytesUsed(), busy);
  EXPECT_EQ(spare.cache().BytesUsed(), 0);
  EXPECT_TRUE(Saved(request) == whole);
}

TEST_F(Resume, ACacheIsMadeFromAFilesSettings) {
  const kvs_cache_options settings{sizeof(settings), 1 << 24, 0, 0, "bf16", 300, KVS_NONE, 7};
  std::vector<kvs_layer> layers = MixedLayers();
  layers[1].keep_first = 4;
  const Model model(context(), layers, settings);
  for (const int64_t length : {0, 640}) {
    const Sequence original = model.Fed(CountingIds(length));
    const std::string bytes = Saved(original);
    kvs_cache* cache = nullptr;
    kvs_sequence* loaded = nullptr;
    Must(kvs_cache_create_for_file(context(), OpenBytes(bytes).get(), nullptr, &cache));
    Must(kvs_sequence_load(cache, OpenBytes(bytes).get(), nullptr, nullptr, &loaded));
    kvs_cache_destroy(cache);
    EXPECT_TRUE(Saved(Sequence(loaded, layers)) == bytes);
  }
  const auto make = [&](const char* name, const kvs_cache_options& options) {
    const File file = OpenPath(std::string(KVSIFT_TEST_DATA "/") + name + ".safetensors");
    return MakeAndDestroy(kvs_cache_destroy, kvs_cache_create_for_file, context(), file.get(),
                          &options);
  };
  EXPECT_TRUE(Succeeds(make("sequence_v1", Budget())));
  EXPECT_TRUE(Fails(make("index_v2", Budget()), KVS_FAILED_PRECONDITION, {"index"}));
  kvs_cache_options reseeded = Budget();
  reseeded.seed = 12345;
  EXPECT_TRUE(Fails(make("sequence_v2", reseeded), KVS_FAILED_PRECONDITION, {"seed"}));
}

}  // namespace
}  // namespace kvsift::test
