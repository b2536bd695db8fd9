// Saving and loading sequences and indexes.
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kvsift/sparse.h"
#include "support/errors.h"
#include "support/index_files.h"
#include "support/step.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(SavedPages);
using Files = ContextTest;

Array SparseOutput(const Sequence& sequence, const Array& queries) {
  auto sparse = Sized<kvs_sparse_options>();
  sparse.budget_tokens = 40;
  sparse.flags = KVS_SPARSE_ALWAYS;
  StepTensors call({{{&sequence, queries, TokensOfIds(sequence.Described(0), {})}}});
  Must(call.Call(kvs_batch_attend_sparse, &sparse));
  return call.ResultOf(0).output;
}

TEST_P(SavedPages, EveryFormatGivesTheSameBits) {
  for (const char* format : {"f32", "f16", "bf16", "fp8", "fib1", "fib2", "fib3", "fib4", "fib5",
                             "fib6", "fib8", "fib(2,5)"}) {
    const std::vector<kvs_layer> layers{IndexedLayer(Layer(2, 24, format))};
    const Model model(context(), layers);
    const Model other(context(), layers, Budget(1 << 20));
    for (const int64_t length : {1, 64, 333}) {
      SCOPED_TRACE(testing::Message() << format << ", " << length);
      const Sequence original = model.Fed(CountingIds(length));
      const Sequence loaded = other.Load(Saved(original));
      const Array query = Gaussian({1, 4, 24}, random());
      EXPECT_TRUE(Identical(loaded.Attend(query).output, original.Attend(query).output));
      EXPECT_TRUE(Identical(SparseOutput(loaded, query), SparseOutput(original, query)));
      EXPECT_EQ(other.cache().BytesUsed(), model.cache().BytesUsed());
    }
  }
}

TEST_P(SavedPages, ALoadedSequenceGoesOnAsTheOriginalWould) {
  std::vector<kvs_layer> layers = MixedLayers();
  layers.insert(layers.end(), {EntryLayer(32, "fp4", 128), EntryLayer(16, "fp8_scaled", 4),
                               WindowedLayer(EntryLayer(128, "fp8_latent", 1), 9)});
  const Model model(context(), layers);
  for (const int64_t length : {0, 3, 128, 450}) {
    SCOPED_TRACE(length);
    const Sequence original = model.Fed(CountingIds(length));
    const Sequence loaded = model.Load(Saved(original));
    EXPECT_EQ(model.Contents(loaded), model.Contents(original));
    for (const Sequence* sequence : {&original, &loaded}) {
      sequence->Truncate(length - length / 10);
      Must(model.TryFeed(*sequence, CountingIds(length + 150)));
    }
    EXPECT_TRUE(model.Holds(loaded, CountingIds(length + 150)));
    EXPECT_TRUE(Saved(loaded) == Saved(original));
  }
}

// The environment names the folder where the tests run apart from the checkout.
std::string FixturePath(const std::string& name) {
  const char* folder = std::getenv("KVSIFT_TEST_DATA");  // NOLINT(concurrency-mt-unsafe)
  return (folder == nullptr ? KVSIFT_TEST_DATA : folder) + ("/" + name);
}

// The fixture is MixedLayers() over CountingIds(270), with the labels below. It never changes.
TEST_P(SavedPages, TheVersionOneFixtureLoads) {
  const File file = OpenPath(FixturePath("sequence_v1.safetensors"));
  const kvs_file_info info = InfoOf(file);
  EXPECT_EQ(info.version, 1);
  ASSERT_EQ(info.metadata_count, 1);
  EXPECT_STREQ(info.metadata[0].value, "caf\xc3\xa9");
  auto options = Sized<kvs_load_options>();
  options.model = "mixed";
  const Model model(context(), MixedLayers());
  std::unique_ptr<Sequence> loaded;
  Must(model.TryLoad(file.get(), loaded, &options));
  const Sequence fresh = model.Fed(CountingIds(270));
  for (int64_t layer = 0; layer < 4; ++layer)
    EXPECT_TRUE(Identical(loaded->Read(layer), fresh.Read(layer))) << layer;
  Must(model.TryFeed(*loaded, CountingIds(300)));
  EXPECT_TRUE(model.Holds(*loaded, CountingIds(300)));
}

// Its keys and values are TokensOfIds(Layer(2, 8), CountingIds(70)).
TEST_P(SavedPages, TheVersionOneIndexLoads) {
  const Tokens tokens = TokensOfIds(Layer(2, 8), CountingIds(70));
  kvs_index_options options = IndexOptions("fib1", 7);
  options.value_format = "fib4";
  const Index index(context(), tokens.keys, options, &tokens.values);
  const std::string fixture = ReadWholeFile(FixturePath("index_v1.safetensors"));
  const Index loaded = LoadedIndex(context(), OpenBytes(fixture));
  EXPECT_TRUE(Identical(loaded.Read(), index.Read()));
  const Array queries = tokens.keys.Rows(0, 2);
  EXPECT_TRUE(Identical(loaded.Search(loaded.Prepare(queries), 70).values,
                        index.Search(index.Prepare(queries), 70).values));
}

TEST_P(SavedPages, AnIndexGivesTheSameSearches) {
  const Tokens tokens = GaussianTokens(Layer(3, 16), 200, random());
  const Array queries = Gaussian({2, 3, 16}, random());
  for (const char* format : {"fib1", "fib4", "fib(4,24)"}) {
    SCOPED_TRACE(format);
    kvs_index_options options = IndexOptions(format, 5);
    options.value_format = "fp8";
    options.layer = 9;
    const Index index(context(), tokens.keys, options, &tokens.values);
    const Index loaded = LoadedIndex(context(), OpenBytes(SavedIndex(index)));
    EXPECT_EQ(loaded.Info().layer, 9);
    EXPECT_TRUE(Identical(loaded.Score(queries), index.Score(queries)));
    EXPECT_TRUE(Identical(loaded.Search(loaded.Prepare(queries), 5).values,
                          index.Search(index.Prepare(queries), 5).values));
    const Index head = LoadedIndex(context(), OpenBytes(SavedIndex(index.Head(2))));
    EXPECT_TRUE(Identical(head.Read(), index.Head(2).Read()));
  }
}

TEST_F(Files, AFileIsTheSameOnEveryInstructionSet) {
  std::vector<kvs_layer> layers = MixedLayers();
  layers.pop_back();  // The compressor's arithmetic is not specified to the bit.
  const std::string expected = Saved(Model(context(), layers).Fed(CountingIds(400)));
  for (const std::string& name : InstructionSets()) {
    const Model model(MakeContext(1, name.c_str()).get(), layers);
    EXPECT_TRUE(Saved(model.Fed(CountingIds(400))) == expected) << name;
    EXPECT_TRUE(Saved(model.Load(expected)) == expected) << name;
  }
}

TEST_F(Files, AFileHoldsNothingOfTokensThatWereCut) {
  const Model model(context(), {Layer(2, 8), EntryLayer(8, "bf16", 4)});
  const Sequence cut = model.Fed(Joined(CountingIds(70), CountingIds(30, 900)));
  cut.Truncate(70);
  Must(cut.TryReserve(500));
  EXPECT_TRUE(Saved(cut) == Saved(model.Fed(CountingIds(70))));
}

TEST_F(Files, LayersMayHaveDifferentLengthsAndEndWithinASealedPage) {
  const Model model(context(), {Layer(1, 8), Layer(1, 8, "fp8")});
  const Sequence original = model.Fed(CountingIds(400));
  original.Truncate(100);
  original.Append(GaussianTokens(Layer(1, 8), 5, random()), 1);
  const Sequence loaded = model.Load(Saved(original));
  EXPECT_EQ(loaded.Length(0), 100);
  EXPECT_EQ(loaded.Length(1), 105);
  EXPECT_EQ(model.Contents(loaded), model.Contents(original));
}

TEST_F(Files, ALargeFileLoadsIntoScatteredPages) {
  const Model model(context(), {Layer(3, 64, "f32")});
  const Sequence original = model.Fed(CountingIds(1500));
  std::vector<Sequence> holes;
  holes.reserve(20);
  for (int page = 0; page < 20; ++page) holes.push_back(model.Fed({page}));
  for (int page = 0; page < 20; page += 2) holes[page].Destroy();
  EXPECT_EQ(model.Contents(model.Load(Saved(original))), model.Contents(original));
  for (int page = 1; page < 20; page += 2) EXPECT_TRUE(model.Holds(holes[page], {page}));
}

TEST_F(Files, LabelsAndTokenIdsComeBack) {
  const Model model(context(), MixedLayers());
  const Ids ids = CountingIds(200, -5);
  const Sequence sequence = model.Fed(ids);
  const kvs_metadata items[] = {{"z", "line\n\"two\"\\"}, {"", "\xf0\x9f\x99\x82"}};
  const kvs_save_options options{sizeof(options), "m", "a", items, 2, ids.data(), 200, {}, {}, 0};
  const Folder folder;
  Must(kvs_sequence_save(sequence.get(), (folder / "a").c_str(), &options, nullptr));
  EXPECT_TRUE(ReadWholeFile(folder / "a") == Saved(sequence, &options));

  const File file = OpenPath(folder / "a");
  const kvs_file_info info = InfoOf(file);
  EXPECT_EQ(info.kind, KVS_FILE_SEQUENCE);
  EXPECT_EQ(info.tokens, 200);
  EXPECT_EQ(info.page_bytes, model.cache().BytesUsed());
  EXPECT_STREQ(info.model, "m");
  EXPECT_STREQ(info.adapter, "a");
  ASSERT_EQ(info.metadata_count, 2);
  EXPECT_STREQ(info.metadata[0].value, items[1].value);
  EXPECT_STREQ(info.metadata[1].value, items[0].value);
  Ids read(info.token_count);
  EXPECT_TRUE(Invalid(kvs_file_read_token_ids(file.get(), read.data(), 199), {"capacity"}));
  Must(kvs_file_read_token_ids(file.get(), read.data(), 200));
  EXPECT_EQ(read, ids);
}

TEST_F(Files, SavingKeepsLinksPermissionsAndOpenHandles) {
#ifdef _WIN32
  GTEST_SKIP() << "Windows has no modes; tests/windows checks access lists";
#else
  const Model model(context(), {Layer(1, 8)});
  const Folder folder;
  ASSERT_EQ(symlink("target", (folder / "link").c_str()), 0);
  Must(kvs_sequence_save(model.Fed({1}).get(), (folder / "link").c_str(), nullptr, nullptr));
  ASSERT_EQ(chmod((folder / "target").c_str(), 0664), 0);
  const File old = OpenPath(folder / "link");
  Must(kvs_sequence_save(model.Fed({1, 2}).get(), (folder / "link").c_str(), nullptr, nullptr));

  EXPECT_EQ(folder.Names(), (std::vector<std::string>{"link", "target"}));
  EXPECT_EQ(InfoOf(OpenPath(folder / "target")).tokens, 2);
  EXPECT_TRUE(Succeeds(kvs_file_verify(old.get(), nullptr, nullptr)));
  struct stat facts {};
  ASSERT_EQ(stat((folder / "target").c_str(), &facts), 0);
  EXPECT_EQ(facts.st_mode & 0777, 0664U);
#endif
}

TEST_F(Files, NewOnesArePrivateWhateverTheUmask) {
#ifdef _WIN32
  GTEST_SKIP() << "Windows has no modes; tests/windows checks access lists";
#else
  const Model model(context(), {Layer(1, 8)});
  const Folder folder;
  const mode_t original = umask(0);
  kvs_error* error =
      kvs_sequence_save(model.Fed({1}).get(), (folder / "new").c_str(), nullptr, nullptr);
  umask(original);
  Must(error);
  struct stat facts {};
  ASSERT_EQ(stat((folder / "new").c_str(), &facts), 0);
  EXPECT_EQ(facts.st_mode & 0777, 0600U);
#endif
}

TEST_F(Files, ReplacingKeepsTheGroupButNotAStrangersPermissionsInAnOpenFolder) {
#ifdef _WIN32
  GTEST_SKIP() << "Windows has no modes; tests/windows checks access lists";
#else
  const Model model(context(), {Layer(1, 8)});
  const Folder folder;
  const std::string path = folder / "theirs";
  constexpr unsigned kStranger = 54321;
  for (const auto& [folder_mode, kept_mode] : {std::pair{0770U, 0660U}, {0777U, 0600U}}) {
    WriteWholeFile(path, "");
    if (chown(path.c_str(), kStranger, kStranger) != 0) GTEST_SKIP() << "it cannot give files away";
    ASSERT_EQ(chmod(path.c_str(), 0660), 0);
    ASSERT_EQ(chmod((folder / ".").c_str(), folder_mode), 0);
    Must(kvs_sequence_save(model.Fed({1}).get(), path.c_str(), nullptr, nullptr));
    struct stat facts {};
    ASSERT_EQ(stat(path.c_str(), &facts), 0);
    EXPECT_EQ(facts.st_mode & 0777, kept_mode);
    EXPECT_EQ(facts.st_gid == kStranger, kept_mode == 0660U);
  }
#endif
}

TEST_F(Files, ProgressRisesToTheSizeAndCanCancel) {
  struct Watcher {
    int64_t stop_at = INT64_MAX;
    int64_t done = 0;
  } watcher;
  const kvs_progress_fn watch = [](void* data, int64_t done, int64_t total) -> int32_t {
    auto& seen = *static_cast<Watcher*>(data);
    EXPECT_TRUE(done >= seen.done && done <= total);
    return (seen.done = done) >= seen.stop_at;
  };
  const Model model(context(), MixedLayers());
  const Sequence sequence = model.Fed(CountingIds(300));
  const std::string bytes = Saved(sequence);
  const int64_t used = model.cache().BytesUsed();
  const Folder folder;
  const kvs_save_options saving{sizeof(saving), {}, {}, {}, 0, {}, 0, watch, &watcher, 0};
  const kvs_load_options loading{sizeof(loading), {}, {}, watch, &watcher, nullptr};
  std::unique_ptr<Sequence> loaded;
  const auto each_call = [&](int64_t stop_at, int32_t code) {
    for (int call = 0; call < 3; ++call) {
      watcher = {stop_at, 0};
      kvs_error* error =
          call == 0   ? kvs_sequence_save(sequence.get(), (folder / "a").c_str(), &saving, nullptr)
          : call == 1 ? kvs_file_verify(OpenBytes(bytes).get(), watch, &watcher)
                      : model.TryLoad(OpenBytes(bytes).get(), loaded, &loading);
      EXPECT_EQ(CodeOf(error), code);
      EXPECT_EQ(watcher.done == std::ssize(bytes), code == KVS_OK);
    }
  };
  each_call(std::ssize(bytes) / 2, KVS_CANCELLED);
  EXPECT_TRUE(folder.Names().empty());
  EXPECT_EQ(model.cache().BytesUsed(), used);
  each_call(INT64_MAX, KVS_OK);
}

}  // namespace
}  // namespace kvsift::test
