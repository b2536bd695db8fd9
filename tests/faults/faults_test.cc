// Fails each allocation and each disk operation of a call in turn. The call must say so, change
// nothing, leak nothing, and then work.
#include <gtest/gtest.h>

#include <cerrno>
#include <functional>
#include <optional>

#include "faults/injection.h"
#include "kvsift/kvsift.h"
#include "support/errors.h"
#include "support/index.h"
#include "support/store.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

constexpr int64_t kNewRows = 140;
constexpr int64_t kWindowLayer = 1;
constexpr int64_t kEntryLayer = 2;
constexpr int64_t kLatentLayer = 3;

// All that a call needs, so that only the library allocates while a fault is armed.
struct Scene {
  Scene() {
    Publish(sequence, PromptOf(stored_ids));
    Must(sequence.TryReserve(2));
  }

  static std::vector<kvs_layer> Layers() {
    return {IndexedLayer(Layer(1, 8)), WindowedLayer(Layer(1, 8, "f16"), 9),
            EntryLayer(8, "bf16", 4), WindowedLayer(EntryLayer(8, "f16", 1), 9)};
  }

  // What a caller could see change.
  std::string State() const {
    const kvs_cache_usage usage = model.cache().Usage();
    return Saved(sequence) + testing::PrintToString(std::vector{
                                 usage.bytes_used, usage.sequences, model.Stored().bytes_stored,
                                 model.HitLength(prompt), model.HitLength(PromptOf(stored_ids))});
  }

  Random random{1};
  const Ids ids = CountingIds(200);
  const Ids stored_ids = CountingIds(128);
  const kvs_prompt prompt = PromptOf(ids);
  const kvs_layer layer = Layers()[0];
  const Context context = MakeContext(2);
  const Model model{context.get(), Layers()};
  const Sequence sequence = model.Fed(ids);
  kvs_sequence* const handle = sequence.get();
  Tensor rows{Gaussian({kNewRows, 1, 8}, random)};
  Tensor flat_rows{Gaussian({kNewRows, 8}, random)};
  Tensor raw_rows{Gaussian({kNewRows, 16}, random)};
  Tensor outputs{Shape{kNewRows, 1, 8}};
  Tensor row{Gaussian({1, 1, 8}, random)};
  Tensor output{Shape{1, 1, 8}};
  Tensor weights{Array({1, 1}, 1)};
  Tensor chosen{Shape{1, 4}, Type::kInt32};
  Tensor positions{Array({1, 1, 4}, 3), Type::kInt32};
};

// Null in place of an error of that code.
kvs_error* Excusing(int32_t code, kvs_error* error) {
  if (kvs_error_code(error) != code) return error;
  kvs_error_destroy(error);
  return nullptr;
}

using Call = std::function<kvs_error*(Scene&)>;

// A failure may leave spare capacity behind, which would hide later allocations, so each trial has
// a new scene unless the call only reads it.
void FailEachUse(const Fault& fault, const Call& call, bool only_reads, int32_t code) {
  std::optional<Scene> scene(std::in_place);
  const std::string before = scene->State();
  ASSERT_TRUE(Succeeds(call(*scene)));
  const std::string after = scene->State();
  scene.reset();
  const int64_t allocations = LiveAllocations();
  int64_t spared = 0;
  for (bool struck = true; struck; ++spared) {
    if (!scene || !only_reads) scene.emplace();
    ArmFault(fault, spared);
    kvs_error* error = call(*scene);
    struck = DisarmFault();
    if (error != nullptr) {
      ASSERT_TRUE(struck && Fails(error, code, {})) << "use " << spared;
      if (only_reads) continue;
      ASSERT_TRUE(scene->State() == before) << "use " << spared;
      ASSERT_TRUE(Succeeds(call(*scene))) << "use " << spared;
    }
    ASSERT_TRUE(scene->State() == after) << "use " << spared;
  }
  scene.reset();
  EXPECT_GT(spared, 1) << "no fault struck";
  EXPECT_EQ(LiveAllocations(), allocations);
}

void FailEachAllocation(const char* name, const Call& call, bool only_reads = false) {
  SCOPED_TRACE(name);
  for (const bool lasting : {false, true})
    FailEachUse({Resource::kMemory, ENOMEM, lasting}, call, only_reads, KVS_RESOURCE_EXHAUSTED);
}

TEST(Allocations, OfConstructors) {
  const auto each = [](const char* name, const Call& call) {
    FailEachAllocation(name, call, true);
  };
  each("context",
       [](Scene&) { return MakeAndDestroy(kvs_context_destroy, kvs_context_create, nullptr); });
  each("codec", [](Scene& s) {
    return MakeAndDestroy(kvs_codec_destroy, kvs_codec_create, s.context.get(), "fib4", 24,
                          nullptr);
  });
  each("cache", [](Scene& s) {
    const kvs_layer* layers[] = {&s.layer, &s.layer};
    const kvs_cache_options options = Budget();
    return MakeAndDestroy(kvs_cache_destroy, kvs_cache_create, s.context.get(), layers, 2,
                          &options);
  });
  each("buffer", [](Scene& s) {
    return MakeAndDestroy(kvs_buffer_destroy, kvs_buffer_create, s.context.get(), 1000);
  });
  each("page format", [](Scene& s) {
    return MakeAndDestroy(kvs_page_format_destroy, kvs_page_format_create, s.context.get(),
                          &s.layer, nullptr);
  });
  each("index", [](Scene& s) {
    return MakeAndDestroy(kvs_index_destroy, kvs_index_create, s.context.get(), s.rows.get(),
                          s.rows.get(), nullptr, nullptr);
  });
  each("plan", [](Scene&) {
    const kvs_device_info device{
        sizeof(device), KVS_DEVICE_CPU, kvs_instruction_set(0), 2, 0, 0, 0, 0, ""};
    const kvs_plan_shape shape{sizeof(shape), 1, 1, 99, 4, 2, 8, 8, "f16", "f16", 0, 0, 0};
    return MakeAndDestroy(kvs_plan_destroy, kvs_plan_create, &device, &shape);
  });
}

TEST(Allocations, OfSequencesAndPrefixes) {
  FailEachAllocation(
      "fork",
      [](Scene& s) { return MakeAndDestroy(kvs_sequence_destroy, kvs_sequence_fork, s.handle); },
      true);
  FailEachAllocation("reserve", [](Scene& s) { return s.sequence.TryReserve(70'000); });
  FailEachAllocation("publish",
                     [](Scene& s) { return kvs_prefix_publish(s.handle, &s.prompt, nullptr); });
  FailEachAllocation("find", [](Scene& s) {
    int64_t length = 0;
    return MakeAndDestroy(kvs_sequence_destroy, kvs_prefix_find, s.model.cache().get(), &s.prompt,
                          &length);
  });
}

TEST(Allocations, OfAnUndoableBatch) {
  FailEachAllocation("begin, append and undo", [](Scene& s) {
    kvs_error* error = kvs_batch_begin(&s.handle, 1, &kNewRows, 0, nullptr);
    if (error != nullptr) return error;
    for (int64_t layer = 0; layer <= kWindowLayer && error == nullptr; ++layer)
      error = kvs_batch_append(&s.handle, 1, nullptr, layer, s.rows.get(), s.rows.get(), nullptr);
    if (error == nullptr) {
      error = kvs_batch_compress(&s.handle, 1, nullptr, kEntryLayer, s.raw_rows.get(),
                                 s.raw_rows.get(), nullptr, nullptr, nullptr);
    }
    EXPECT_EQ(kvs_batch_undo(&s.handle, 1), nullptr) << "it needs no memory";
    return error;
  });
  FailEachAllocation("an undoable step", [](Scene& s) {
    const kvs_step_options limits{sizeof(limits), 1, 60, 300, 0, 0, KVS_STEP_UNDOABLE};
    const int64_t offsets[] = {0, 60};
    kvs_step* step = nullptr;
    kvs_error* error = kvs_step_create(s.model.cache().get(), &limits, &step);
    if (error == nullptr) error = kvs_step_begin(step, &s.handle, 1, offsets, nullptr);
    if (error == nullptr) error = kvs_step_append(step, 0, s.rows.get(), s.rows.get(), nullptr);
    const kvs_entry_pages entries{
        .struct_size = sizeof(entries), .step = step, .layer = kEntryLayer};
    const kvs_tensor* raw = s.raw_rows.get();
    if (error == nullptr)
      error =
          kvs_compress(nullptr, raw, raw, nullptr, nullptr, nullptr, nullptr, &entries, nullptr);
    kvs_step_destroy(step);
    return error;
  });
}

TEST(Allocations, OfAppendsAndAttention) {
  for (const int64_t layer : {int64_t{0}, kWindowLayer}) {
    FailEachAllocation("append", [=](Scene& s) {
      return kvs_batch_append(&s.handle, 1, nullptr, layer, s.rows.get(), s.rows.get(), nullptr);
    });
    FailEachAllocation("attend", [=](Scene& s) {
      return kvs_batch_attend(&s.handle, 1, nullptr, layer, s.rows.get(), s.rows.get(),
                              s.rows.get(), nullptr, s.outputs.get(), nullptr);
    });
  }
  FailEachAllocation("sparse", [](Scene& s) {
    auto sparse = Sized<kvs_sparse_options>();
    sparse.budget_tokens = 9;
    sparse.flags = KVS_SPARSE_ALWAYS;
    return kvs_batch_attend_sparse(&s.handle, 1, nullptr, 0, s.row.get(), s.row.get(), s.row.get(),
                                   nullptr, &sparse, s.output.get(), nullptr);
  });
  FailEachAllocation("positions", [](Scene& s) {
    return kvs_batch_attend_positions(&s.handle, 1, nullptr, 0, s.row.get(), s.row.get(),
                                      s.row.get(), nullptr, s.positions.get(), nullptr,
                                      s.output.get(), nullptr);
  });
  FailEachAllocation("the caller's keys", [](Scene& s) {
    auto keys = Sized<kvs_keys>();
    keys.keys = s.rows.get();
    return kvs_attention(s.context.get(), s.rows.get(), nullptr, &keys, nullptr, s.outputs.get(),
                         nullptr);
  });
}

// Returns what a step leaves. It appends to one layer, and its finish gives zeros to two others.
// A call that the fault refuses is made again.
std::string StepDespite(const Fault& fault, int64_t spared, bool& struck) {
  Random random{1};
  const Context context = MakeContext(1);
  // The last is empty and wide, so that the finish needs more scratch memory half way through.
  const std::vector layers{Layer(1, 8), Layer(1, 8), Layer(1, 512)};
  const Cache cache(context.get(), layers);
  const Sequence sequence = cache.NewSequence();
  for (const int64_t layer : {0, 1})
    sequence.Append(GaussianTokens(layers[layer], 130, random), layer);
  kvs_sequence* handle = sequence.get();
  Tensor rows{Gaussian({kNewRows, 1, 8}, random)};
  Tensor outputs{Shape{kNewRows, 1, 8}};
  const kvs_step_options limits{sizeof(limits), 1, kNewRows, 300, 0, 0};
  const int64_t offsets[] = {0, kNewRows};
  kvs_step* step = nullptr;
  const std::function<kvs_error*()> calls[] = {
      [&] { return kvs_step_create(cache.get(), &limits, &step); },
      [&] { return kvs_step_begin(step, &handle, 1, offsets, nullptr); },
      [&] { return kvs_step_append(step, 0, rows.get(), rows.get(), nullptr); },
      [&] {
        return kvs_step_attend(step, 0, rows.get(), nullptr, nullptr, outputs.get(), nullptr);
      },
      [&] { return Excusing(KVS_FAILED_PRECONDITION, kvs_step_finish(step)); }};
  ArmFault(fault, spared);
  for (const auto& call : calls) {
    kvs_error* error = call();
    if (error == nullptr) continue;
    EXPECT_TRUE(DisarmFault());
    EXPECT_TRUE(Fails(error, KVS_RESOURCE_EXHAUSTED, {}));
    EXPECT_TRUE(Succeeds(call()));
  }
  struck = DisarmFault();
  kvs_step_destroy(step);
  const std::vector<uint8_t>& attended = outputs.bytes();
  return Saved(sequence) + std::to_string(cache.BytesUsed()) +
         std::string(attended.begin(), attended.end());
}

TEST(Allocations, OfAStep) {
  bool struck = false;
  const std::string expected = StepDespite({Resource::kDisk, EIO, false}, 0, struck);
  const int64_t allocations = LiveAllocations();
  for (const bool lasting : {false, true}) {
    int64_t spared = 0;
    for (struck = true; struck; ++spared) {
      ASSERT_TRUE(StepDespite({Resource::kMemory, ENOMEM, lasting}, spared, struck) == expected)
          << "use " << spared;
    }
    EXPECT_GT(spared, 1) << "no fault struck";
  }
  EXPECT_EQ(LiveAllocations(), allocations);
}

TEST(Allocations, OfEntryLayers) {
  FailEachAllocation("compress", [](Scene& s) {
    return kvs_batch_compress(&s.handle, 1, nullptr, kEntryLayer, s.raw_rows.get(),
                              s.raw_rows.get(), nullptr, nullptr, nullptr);
  });
  FailEachAllocation("latent attention", [](Scene& s) {
    return kvs_batch_attend_latent(&s.handle, 1, nullptr, kLatentLayer, KVS_NONE, s.rows.get(),
                                   s.flat_rows.get(), nullptr, s.outputs.get(), nullptr);
  });
  FailEachAllocation("indexer", [](Scene& s) {
    const kvs_indexer_rows rows{sizeof(rows), 0, s.row.get(), s.weights.get(), nullptr, nullptr};
    return kvs_batch_indexer_top_k(&s.handle, 1, nullptr, kEntryLayer, &rows, s.chosen.get(),
                                   nullptr, nullptr);
  });
}

TEST(Allocations, OfAnErrorsMessage) {
  const Call refused = [](Scene& s) {
    return Excusing(KVS_INVALID_ARGUMENT,
                    kvs_batch_append(&s.handle, 1, nullptr, 0, s.raw_rows.get(), nullptr, nullptr));
  };
  FailEachAllocation("a wrong shape", refused, true);
  const Call blamed = [](Scene& s) {
    std::fill_n(s.row.bytes().begin(), 4, 0xFF);
    return Excusing(KVS_INVALID_ARGUMENT,
                    kvs_batch_append(&s.handle, 1, nullptr, 0, s.row.get(), s.row.get(), nullptr));
  };
  FailEachAllocation("a request's NaN", blamed, true);
}

class FileFaults : public testing::Test {
 protected:
  FileFaults() {
    const Scene scene;
    bytes_ = Saved(scene.sequence);
    WriteWholeFile(saved_path_, bytes_);
  }

  kvs_error* Load(Scene& scene) const {
    kvs_file* opened = nullptr;
    if (kvs_error* error = kvs_file_open(saved_path_.c_str(), &opened)) return error;
    return MakeAndDestroy(kvs_sequence_destroy, kvs_sequence_load, scene.model.cache().get(),
                          File(opened).get(), nullptr, nullptr);
  }

  // Only the flush of the folder comes after the replacement.
  void FailEachUseOfASave(const Fault& fault, int32_t code) {
    const Scene scene;
    const std::string path = folder_ / "replaced";
    int failures = 0;
    for (int64_t spared = 0, struck = 1; struck != 0; ++spared) {
      WriteWholeFile(path, "old");
      ArmFault(fault, spared);
      kvs_error* error = kvs_sequence_save(scene.handle, path.c_str(), nullptr, nullptr);
      struck = DisarmFault() ? 1 : 0;
      const std::string message = kvs_error_message(error);
      const bool replaced =
          error == nullptr || message.find("flush its folder") != std::string::npos;
      failures += error != nullptr ? 1 : 0;
      ASSERT_TRUE(error == nullptr || Fails(error, code, {})) << "use " << spared;
      ASSERT_TRUE(ReadWholeFile(path) == (replaced ? bytes_ : "old")) << "use " << spared;
      ASSERT_EQ(folder_.Names(), (std::vector<std::string>{"replaced", "saved"}));
    }
    EXPECT_EQ(failures == 0, code == KVS_OK);
  }

  const Folder folder_;
  const std::string saved_path_ = folder_ / "saved";
  std::string bytes_;
};

TEST_F(FileFaults, ASaveWithoutMemoryLeavesTheOldFile) {
  FailEachUseOfASave({Resource::kMemory, ENOMEM, true}, KVS_RESOURCE_EXHAUSTED);
}

TEST_F(FileFaults, AFullOrBrokenDiskLeavesTheOldFile) {
  FailEachUseOfASave({Resource::kDisk, ENOSPC, true}, KVS_RESOURCE_EXHAUSTED);
  FailEachUseOfASave({Resource::kDisk, EIO, false}, KVS_UNAVAILABLE);
}

TEST_F(FileFaults, AFailedLoadLeavesTheCache) {
  const Call load = [&](Scene& scene) { return Load(scene); };
  FailEachAllocation("load", load, true);
  FailEachUse({Resource::kDisk, EIO, false}, load, false, KVS_UNAVAILABLE);
}

TEST_F(FileFaults, AFailedLoadOntoAPrefixLeavesTheCache) {
  // Without the index, so that the load builds one.
  std::vector<kvs_layer> layers = Scene::Layers();
  layers[0].index = nullptr;
  const Sequence request = Model(MakeContext().get(), layers).Fed(CountingIds(300));
  for (const int64_t start : {0, 200}) {
    WriteWholeFile(folder_ / "request", SavedFrom(request, start, CountingIds(300)));
    const File file = OpenPath(folder_ / "request");
    const Call load = [&](Scene& s) {
      auto options = Sized<kvs_load_options>();
      options.onto = start > 0 ? s.handle : nullptr;
      return MakeAndDestroy(kvs_sequence_destroy, kvs_sequence_load, s.model.cache().get(),
                            file.get(), &options, nullptr);
    };
    FailEachAllocation("load", load, true);
    FailEachUse({Resource::kDisk, EIO, false}, load, true, KVS_UNAVAILABLE);
  }
}

TEST_F(FileFaults, AFailedMoveOrPartialSaveLeavesTheSequence) {
  const File file = OpenBytes(bytes_);
  FailEachAllocation("move", [&](Scene& s) {
    kvs_cache* cache = nullptr;
    kvs_error* error = kvs_cache_create_for_file(s.context.get(), file.get(), nullptr, &cache);
    if (error == nullptr) error = kvs_sequence_move(s.handle, cache, nullptr, nullptr, nullptr);
    kvs_cache_destroy(cache);
    return error;
  });
  const Call save = [&](Scene& s) {
    auto options = Sized<kvs_save_options>();
    options.start = 128;
    int64_t size = 0;
    return kvs_sequence_save_to_memory(s.handle, nullptr, 0, &options, nullptr, &size);
  };
  FailEachAllocation("partial save", save, true);
}

TEST_F(FileFaults, AnInterruptedCallIsRepeated) {
#ifdef _WIN32
  GTEST_SKIP() << "no signal interrupts a call on Windows";
#else
  FailEachUseOfASave({Resource::kDisk, EINTR, false}, KVS_OK);
  FailEachUse(
      {Resource::kDisk, EINTR, false}, [&](Scene& s) { return Load(s); }, true, KVS_OK);
#endif
}

TEST_F(FileFaults, AnIndexWithoutMemoryIsNotLoaded) {
  const File file = OpenPath(KVSIFT_TEST_DATA "/index_v1.safetensors");
  FailEachAllocation(
      "index",
      [&](Scene& s) {
        return MakeAndDestroy(kvs_index_destroy, kvs_index_load, s.context.get(), file.get(),
                              nullptr, nullptr);
      },
      true);
}

}  // namespace
}  // namespace kvsift::test
