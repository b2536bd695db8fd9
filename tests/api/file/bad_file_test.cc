// Files that are damaged, foreign or not the cache's, and saves that cannot finish.
#include <gtest/gtest.h>
#ifndef _WIN32
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <csignal>
#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "api/shifting.h"
#include "core/os/paths.h"
#include "support/errors.h"
#include "support/index.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

uint64_t HeaderEnd(const std::string& file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof(length));
  return sizeof(length) + length;
}

// Changes a header and mends its length and checksum, as docs/files.md specifies them.
std::string Reworded(const std::string& file, const std::string& from, const std::string& to) {
  std::string header = file.substr(0, HeaderEnd(file));
  header.replace(header.find(from), from.size(), to);
  const uint64_t length = header.size() - 8;
  std::memcpy(header.data(), &length, 8);
  const uint64_t checksum = XXH3_64bits(header.data(), header.size());
  return header + std::string(reinterpret_cast<const char*>(&checksum), 8) +
         file.substr(HeaderEnd(file) + 8);
}

// Every test ends by checking that its live sequence and its stored prefix are as they were.
class BadFiles : public ContextTest {
 protected:
  BadFiles() { Publish(model_.Fed(stored_ids_), PromptOf(stored_ids_)); }

  void SetUp() override { used_ = model_.cache().BytesUsed(); }

  void TearDown() override {
    EXPECT_EQ(model_.cache().BytesUsed(), used_);
    EXPECT_EQ(model_.cache().Usage().sequences, 1);
    EXPECT_EQ(model_.HitLength(PromptOf(stored_ids_)), 192);
    EXPECT_TRUE(Saved(live_, &labels_) == bytes_);
  }

  kvs_error* TryLoad(const std::string& bytes, const Model* into = nullptr,
                     const kvs_load_options* options = nullptr) const {
    kvs_file* opened = nullptr;
    if (kvs_error* error = kvs_file_open_memory(bytes.data(), std::ssize(bytes), &opened))
      return error;
    const File file(opened);
    std::unique_ptr<Sequence> loaded;
    return (into != nullptr ? *into : model_).TryLoad(opened, loaded, options);
  }

  kvs_error* TrySave(const std::string& path, const kvs_save_options* options = nullptr) const {
    return kvs_sequence_save(live_.get(), path.c_str(), options, nullptr);
  }

  static kvs_error* TryOpen(const std::string& path) {
    kvs_file* file = nullptr;
    kvs_error* error = kvs_file_open(path.c_str(), &file);
    kvs_file_destroy(file);
    return error;
  }

#ifndef _WIN32
  // Runs `body` in a child process, and returns its status.
  template <class Body>
  static int StatusOfChild(Body body) {
    const pid_t child = fork();
    if (child == 0) _exit(body());
    int status = -1;
    waitpid(child, &status, 0);
    return status;
  }
#endif

  const kvs_layer layer_ = IndexedLayer(Layer(1, 8, "fib1"));
  const Ids ids_ = CountingIds(192);
  const Ids stored_ids_ = CountingIds(192, 1000);
  const kvs_save_options labels_{sizeof(labels_), {}, {}, {}, 0, ids_.data(), 9, {}, {}, 0};
  // Room for two such sequences and not three, so that a load has to evict.
  const Model model_{context(), {layer_}, Budget(13'000)};
  const Sequence live_ = model_.Fed(ids_);
  const std::string bytes_ = Saved(live_, &labels_);
  const Folder folder_;
  int64_t used_ = 0;
};

TEST_F(BadFiles, EveryShorterOrLongerLengthIsRefused) {
  EXPECT_TRUE(Fails(TryLoad(""), KVS_DATA_LOSS, {"empty"}));
  for (size_t size = 1; size < bytes_.size(); ++size)
    ASSERT_TRUE(Fails(TryLoad(bytes_.substr(0, size)), KVS_DATA_LOSS, {"cut short"})) << size;
  EXPECT_TRUE(Fails(TryLoad(bytes_ + '\0'), KVS_DATA_LOSS, {"too long"}));
}

TEST_F(BadFiles, AFlippedByteAnywhereIsFound) {
  ASSERT_LT(model_.cache().Usage().bytes_free, InfoOf(OpenBytes(bytes_)).page_bytes);
  const Model roomy(context(), {layer_});
  const size_t version = bytes_.find(R"("kvsift.version":"1")") + 18;
  for (size_t at = 0; at < bytes_.size(); ++at) {
    std::string flipped = bytes_;
    flipped[at] = static_cast<char>(flipped[at] ^ (at == version ? 1 : 1 << at % 8));
    for (const Model* into : {&model_, &roomy})
      ASSERT_TRUE(Fails(TryLoad(flipped, into), KVS_DATA_LOSS, {"damaged|cut short|too long"}))
          << at;
  }
  EXPECT_EQ(roomy.cache().BytesUsed(), 0);
}

TEST_F(BadFiles, ANewerVersionIsNamed) {
  EXPECT_TRUE(Fails(TryLoad(Reworded(bytes_, R"(version":"2")", R"(version":"3")")),
                    KVS_UNIMPLEMENTED, {"version 3", "newer"}));
}

TEST_F(BadFiles, AbsurdClaimsAreRefusedEvenWithTrueChecksums) {
  struct Case {
    const char* from;
    std::string to;
    const char* cause;
  };
  for (const auto& [from, to, cause] : std::vector<Case>{
           {R"(length\":192)", R"(length\":2147483647)", "where its layers need"},
           {R"(length\":192)", R"(length\":9223372036854775807)", "length is"},
           {R"(divisors\":1)", R"(divisors\":2)", "divisors is 2"},
           {R"(divisors\":1)", R"(divisors\":0)", "where its layers need"},
           {R"(divisors\":1)", R"(survivors\":64)", "survivors is 64"},
           {R"("kvsift.seed")", R"("kvsift.salt":"7","kvsift.seed")", "hexadecimal"},
           {R"("kvsift.seed")", R"("kvsift.salt":"6100","kvsift.seed")", "hexadecimal"},
           {R"("kvsift.seed")", R"("kvsift.contents":"1:2:ab","kvsift.seed")", "first:count:hash"},
           {R"(length\":192)", R"(length\":-1)", "length is -1"},
           {R"(length\":192)", R"(length\":1e400)", "JSON"},
           {R"(kv_heads\":1)", R"(kv_heads\":4000000000)", "kv_heads is"},
           {R"(key_dim\":8)", R"(key_dim\":1024)", "where its layers need"},
           {R"(sealed_pages\":1)", R"(sealed_pages\":3)", "sealed_pages is 3"},
           {R"(first\":0)", R"(first\":64)", "first is 64"},
           {R"(keys\":\"fib1)", R"x(keys\":\"fib(8,65536))x", "where its layers need"},
           {R"("shape":[9])", R"("shape":[99999999999999])", "token ids"},
           {R"("shape":[9])", R"("shape":[18446744073709551615])", "absurd"},
           {R"("data_offsets":[0,)", R"("data_offsets":[0,99999999999)", "must begin at"},
           {R"("shape":[9])", R"("shape":)" + std::string(100'000, '['), "nests"}}) {
    EXPECT_TRUE(Fails(TryLoad(Reworded(bytes_, from, to)), KVS_DATA_LOSS, {cause})) << cause;
  }
  std::string huge = bytes_;
  huge[7] = 0x7F;
  EXPECT_TRUE(Fails(TryLoad(huge), KVS_DATA_LOSS, {"absurd header"}));
}

TEST_F(BadFiles, RunsThatNoShiftLeavesAreRefusedEvenWithTrueChecksums) {
  const Rope rope(1);
  const kvs_rope fields = rope.Fields();
  const Model model(context(), {RopedLayer(Layer(1, 8), fields)});
  const Sequence sequence = model.Fed(CountingIds(400));
  Shift(sequence, 64, 64);
  const std::string file = Saved(sequence);
  for (const auto& [from, to, cause] :
       {std::tuple("0:0,1:-64", "0:0,1:64", "offsets has"),
        {"0:0,1:-64", "0:0,9:-64", "offsets has"},
        {"0:0,1:-64", "0:-64", "offsets has"},
        {"0:0,1:-64", "1:-64", "offsets has"},
        {"0:0,1:-64", "0:0,1:-2147483648", "offsets has"},
        {R"(in_place\":64)", R"(in_place\":640)", "in_place is 640"},
        {R"(in_place\":64)", R"(in_place\":64,\"opens_sealed\":1)", "opens_sealed is 1"},
        {R"(in_place\":64)", R"(in_place\":64,\"cut_window\":1)", "cut_window is 1"},
        {R"(rope\":\"1)", R"(rope\":\"1,x)", "rope is not a list"},
        {R"(rope_start\":0)", R"(rope_start\":7)", "start = 7"},
        {R"(rope_start\":0)", R"(rope_layer\":0)", "rope_layer is 0"}}) {
    EXPECT_TRUE(Fails(TryLoad(Reworded(file, from, to), &model), KVS_DATA_LOSS, {cause})) << to;
  }
  const Sequence old = model.Load(Reworded(file, "1:-64", "1:-2147483584"));
  EXPECT_TRUE(Fails(kvs_sequence_shift(old.get(), 64, 64, nullptr), KVS_OUT_OF_RANGE, {"in all"}));
}

TEST_F(BadFiles, ValuesThatNoEncoderWritesAreRefusedEvenWithTrueChecksums) {
  const Model plain(context(), {Layer(1, 8, "f16")});
  std::string file = Saved(plain.Fed({1}));
  const size_t page = HeaderEnd(file) + 16;
  file[page + 1] = 0x7E;
  const uint64_t checksum = XXH3_64bits(&file[page], file.size() - page);
  std::memcpy(&file[page - 8], &checksum, 8);
  EXPECT_TRUE(Fails(TryLoad(file, &plain), KVS_DATA_LOSS, {"layers.0.unsealed", "not finite"}));
}

TEST_F(BadFiles, OtherKindsOfFileAreNamed) {
  EXPECT_TRUE(
      Fails(TryLoad("PK\x03\x04 an archive"), KVS_DATA_LOSS, {"not a safetensors", "\\x03"}));
  EXPECT_TRUE(
      Fails(TryLoad(std::string("\2\0\0\0\0\0\0\0{}", 10)), KVS_DATA_LOSS, {"not kvsift's"}));
  const Index index(context(), Gaussian({5, 1, 8}, random()), IndexOptions("fib1"));
  Must(kvs_index_save(index.get(), (folder_ / "index").c_str(), nullptr, nullptr));
  EXPECT_TRUE(Fails(TryLoad(ReadWholeFile(folder_ / "index")), KVS_FAILED_PRECONDITION, {"index"}));
  kvs_index* loaded = nullptr;
  EXPECT_TRUE(Fails(kvs_index_load(context(), OpenBytes(bytes_).get(), nullptr, nullptr, &loaded),
                    KVS_FAILED_PRECONDITION, {"sequence"}));
  EXPECT_TRUE(
      Fails(kvs_index_save(Index(live_).get(), (folder_ / "view").c_str(), nullptr, nullptr),
            KVS_FAILED_PRECONDITION, {"view of a sequence"}));
}

TEST_F(BadFiles, AnotherShapeIsNamed) {
  const auto refuses = [&](const std::vector<kvs_layer>& layers, const char* cause,
                           const kvs_cache_options& options = Budget()) {
    const Model other(context(), layers, options);
    EXPECT_TRUE(Fails(TryLoad(bytes_, &other), KVS_FAILED_PRECONDITION, {cause}));
  };
  refuses({layer_, layer_}, "1 layers, but the cache has 2");
  refuses({IndexedLayer(Layer(2, 8, "fib1"))}, "kv_heads is 1, but the cache's is 2");
  refuses({IndexedLayer(Layer(1, 16, "fib1"))}, "key_dim is 8");
  refuses({IndexedLayer(Layer(1, 8, "fib1", "fib2"))}, "values is \"fib1\"");
  refuses({WindowedLayer(layer_, 9)}, "window is 0");
  kvs_cache_options options = Budget();
  options.seed = 1;
  refuses({layer_}, "seed is 0", options);
  options.recent_format = "bf16";
  refuses({layer_}, "recent_format is f16", options);

  const Model small(context(), {layer_}, Budget(3000));
  EXPECT_TRUE(Fails(TryLoad(bytes_, &small), KVS_RESOURCE_EXHAUSTED, {"budget"}));
}

TEST_F(BadFiles, AnotherModelOrAdapterIsRefusedInEscapedText) {
  const kvs_save_options names{sizeof(names), "a\x1b[2J", "tuned", {}, 0, {}, 0, {}, {}, 0};
  const std::string file = Saved(live_, &names);
  EXPECT_TRUE(Fails(TryLoad(file), KVS_FAILED_PRECONDITION, {R"(model "a\x1b[2J")"}));
  kvs_load_options options{sizeof(options), names.model, "other", {}, {}, {}};
  EXPECT_TRUE(Fails(TryLoad(file, nullptr, &options), KVS_FAILED_PRECONDITION,
                    {"adapter \"tuned\"", "\"other\""}));
  EXPECT_TRUE(Fails(TryLoad(bytes_, nullptr, &options), KVS_FAILED_PRECONDITION, {"model"}));
}

TEST_F(BadFiles, BadLabelsAreRefusedBeforeAnyFileIsMade) {
  const std::string long_text((1 << 20) + 1, 'x');
  const auto refuses = [&](const std::vector<kvs_metadata>& items, const char* cause) {
    const kvs_save_options options{
        sizeof(options), {}, {}, items.data(), std::ssize(items), {}, 0, {}, {}, 0};
    EXPECT_TRUE(Invalid(TrySave(folder_ / "a", &options), {cause}));
  };
  refuses({{"kvsift.model", ""}}, "kvsift's");
  refuses({{"a", "1"}, {"a", "2"}}, "twice");
  refuses({{"a", nullptr}}, "null");
  refuses({{"a", "\xff"}}, "UTF-8");
  refuses({{"a", long_text.c_str()}}, "too long");
  refuses(std::vector<kvs_metadata>(4097), "metadata_count is 4097");
  EXPECT_TRUE(folder_.Names().empty());

  char buffer[100] = {};
  int64_t needed = 0;
  EXPECT_TRUE(
      Invalid(kvs_sequence_save_to_memory(live_.get(), buffer, 100, &labels_, nullptr, &needed),
              {"capacity"}));
  EXPECT_EQ(needed, std::ssize(bytes_));
}

TEST_F(BadFiles, BadPathsAreNamed) {
#ifdef _WIN32
  const std::string pipe = R"(\\.\pipe\kvsift)";
#else
  const std::string pipe = folder_ / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  ASSERT_EQ(symlink("loop", (folder_ / "loop").c_str()), 0);
  EXPECT_TRUE(Invalid(TrySave(folder_ / "loop"), {"loop"}));
  EXPECT_TRUE(Invalid(TryOpen(folder_ / "loop"), {"loop"}));
#endif
  for (const bool saving : {false, true}) {
    const auto attempt = [&](const std::string& path) {
      return saving ? TrySave(path) : TryOpen(path);
    };
    EXPECT_TRUE(Fails(attempt(folder_ / "absent/a\x7F"), KVS_NOT_FOUND, {"absent/a\\x7f"}));
    EXPECT_TRUE(Invalid(attempt(folder_ / ""), {"a folder"}));
    EXPECT_TRUE(Invalid(attempt(pipe), {"regular file"}));
    EXPECT_TRUE(Invalid(attempt(""), {"empty"}));
  }
}

TEST_F(BadFiles, AFileThatShrinksOnceOpenIsAnError) {
  WriteWholeFile(folder_ / "a", bytes_);
  const File file = OpenPath(folder_ / "a");
  std::filesystem::resize_file(kvs::os::PathOf(folder_ / "a"), bytes_.size() - 100);
  std::unique_ptr<Sequence> loaded;
  EXPECT_TRUE(Fails(model_.TryLoad(file.get(), loaded), KVS_DATA_LOSS, {"cut short"}));
}

// Passing that limit would raise SIGXFSZ. tests/faults has the full disk.
TEST_F(BadFiles, ALimitOnFileSizesLeavesTheOldFileAndTheProcess) {
#ifdef _WIN32
  GTEST_SKIP() << "Windows has no limit on a process's files";
#else
  WriteWholeFile(folder_ / "a", "old");
  EXPECT_EQ(StatusOfChild([&] {
              const rlimit limit{1000, 1000};
              setrlimit(RLIMIT_FSIZE, &limit);
              return Fails(TrySave(folder_ / "a"), KVS_RESOURCE_EXHAUSTED, {"limited"}) ? 0 : 1;
            }),
            0);
  EXPECT_EQ(ReadWholeFile(folder_ / "a"), "old");
#endif
}

TEST_F(BadFiles, AKillAtAnyStageOfASaveLeavesTheOldFile) {
#ifdef _WIN32
  GTEST_SKIP() << "it needs fork(); tests/windows kills a save in its own way";
#else
  WriteWholeFile(folder_ / "a", "old");
  int stage = 0;
  for (;; ++stage) {
    int left = stage;
    kvs_save_options options = labels_;
    options.progress_data = &left;
    options.progress = [](void* data, int64_t, int64_t) {
      return (*static_cast<int*>(data))-- == 0 ? raise(SIGKILL) : 0;
    };
    const int status = StatusOfChild([&] { return CodeOf(TrySave(folder_ / "a", &options)); });
    if (status == 0) break;
    ASSERT_TRUE(WIFSIGNALED(status));
    ASSERT_EQ(ReadWholeFile(folder_ / "a"), "old");
  }
  EXPECT_GT(stage, 4);
  EXPECT_TRUE(ReadWholeFile(folder_ / "a") == bytes_);
#endif
}

}  // namespace
}  // namespace kvsift::test
