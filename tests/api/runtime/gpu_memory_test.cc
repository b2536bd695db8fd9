// A GPU's memory: wrong pointers, exhaustion, and pages that pass between streams and sizes.
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <fstream>
#include <iterator>
#include <string>

#include "api/streams.h"
#include "kvsift/kvsift.h"
#include "support/cache.h"
#include "support/emulator.h"
#include "support/store.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

class GpuMemoryUse : public GpuTest {
 protected:
  int64_t FreeBytes() const {
    int64_t bytes = 0;
    Must(kvs_context_get_memory(context(), &bytes, nullptr));
    return bytes;
  }

  static void AppendOn(const OwnStream& stream, const Sequence& sequence, Tensor& rows) {
    kvs_sequence* handle = sequence.get();
    Must(kvs_batch_append(&handle, 1, nullptr, 0, rows.get(), rows.get(), stream.get()));
  }

  const kvs_layer layer_ = Layer(1, 16, "f32");
};

TEST_F(GpuMemoryUse, AHostPointerIsRefusedWhateverItsLabel) {
  const Cache cache(context(), {layer_});
  const Sequence sequence = cache.NewSequence();
  kvs_sequence* handle = sequence.get();
  float host[16] = {};
  Tensor rows(Array({1, 1, 16}));
  kvs_tensor wrong = *rows.get();
  wrong.data = host;
  EXPECT_TRUE(Invalid(kvs_batch_append(&handle, 1, nullptr, 0, rows.get(), &wrong, nullptr),
                      {"values", "host pointer"}));
  wrong.device = {KVS_DEVICE_CPU, 0};
  EXPECT_TRUE(Invalid(kvs_batch_append(&handle, 1, nullptr, 0, &wrong, rows.get(), nullptr),
                      {"keys", "device"}));
  EXPECT_TRUE(
      Invalid(kvs_copy_to_device(context(), host, 4, host + 1, nullptr), {"to", "host pointer"}));
  EXPECT_EQ(sequence.Length(), 0);
}

TEST_F(GpuMemoryUse, ADeviceThatIsNotThereIsNamed) {
  const std::string given = GpuUnderTest();
  const std::string name = given.substr(0, given.find(':')) + ":4000";
  auto options = Sized<kvs_context_options>();
  options.device = name.c_str();
  kvs_context* none = nullptr;
  EXPECT_TRUE(Fails(kvs_context_create(&options, &none), KVS_UNAVAILABLE, {name}));
}

TEST_F(GpuMemoryUse, ExhaustionIsAnErrorAndLosesNothing) {
  kvs_buffer* none = nullptr;
  EXPECT_TRUE(Fails(kvs_buffer_create(context(), int64_t{1} << 44, &none), KVS_RESOURCE_EXHAUSTED,
                    {"device memory"}));
  const kvs_layer wide = Layer(64, 1024, "f32");
  const kvs_layer* layers[] = {&wide};
  const kvs_cache_options budget = Budget(2 * FreeBytes());
  kvs_cache* probe = nullptr;
  if (kvs_error* error = kvs_cache_create(context(), layers, 1, &budget, &probe)) {
    // This device takes the whole budget at once.
    EXPECT_TRUE(Fails(error, KVS_RESOURCE_EXHAUSTED, {"device memory"}));
    return;
  }
  kvs_cache_destroy(probe);
  const Cache cache(context(), {wide}, budget);
  const Tokens tokens = GaussianTokens(wide, 1, random());
  const Sequence sequence = cache.NewSequence(tokens);
  const int64_t page_bytes = cache.Info().unsealed_page_bytes;
  const int64_t before = FreeBytes();
  EXPECT_TRUE(Fails(sequence.TryReserve((before / page_bytes + 8) * kPage), KVS_RESOURCE_EXHAUSTED,
                    {"device memory"}));
  EXPECT_EQ(cache.BytesUsed(), page_bytes);
  EXPECT_GT(FreeBytes(), before / 2);
  EXPECT_TRUE(Identical(sequence.Read(), tokens));
}

TEST_F(GpuMemoryUse, APageIsReusedOnlyAfterItsReaders) {
  const Cache cache(context(), {layer_}, Budget(kPage * 16 * 4 * 2));  // One page.
  const OwnStream reader(context());
  const OwnStream writer(context());
  Tensor ones(Array({kPage, 1, 16}, 1));
  Tensor twos(Array({kPage, 1, 16}, 2));
  Tensor read(Shape{kPage, 1, 16});
  for (Tensor* tensor : {&ones, &twos, &read}) tensor->get();
  Sequence first = cache.NewSequence();
  AppendOn(reader, first, ones);
  Must(kvs_sequence_read(first.get(), 0, 0, read.get(), nullptr, reader.get()));
  first.Destroy();
  const Sequence second = cache.NewSequence();
  AppendOn(writer, second, twos);
  Must(kvs_context_check(context(), writer.get()));
  Must(kvs_context_check(context(), reader.get()));
  EXPECT_TRUE(AllNear(read.Read(), 1, 0));
  EXPECT_TRUE(AllNear(second.Read().keys, 2, 0));
}

TEST_F(GpuMemoryUse, ATableChangesOnlyAfterItsReaders) {
  const Cache cache(context(), {layer_});
  const OwnStream stream(context());
  Tensor ones(Array({3, 1, 16}, 1));
  Tensor twos(Array({20 * kPage, 1, 16}, 2));
  Tensor read(Shape{3, 1, 16});
  for (Tensor* tensor : {&ones, &twos, &read}) tensor->get();
  const Sequence sequence = cache.NewSequence();
  AppendOn(stream, sequence, ones);
  const Sequence keeper = sequence.Fork();
  Must(kvs_sequence_read(sequence.get(), 0, 0, read.get(), nullptr, stream.get()));
  sequence.Truncate(0);
  AppendOn(stream, sequence, twos);
  Must(kvs_context_check(context(), stream.get()));
  EXPECT_TRUE(AllNear(read.Read(), 1, 0));
  EXPECT_TRUE(AllNear(sequence.Read().values, 2, 0));
}

TEST_F(GpuMemoryUse, ManyShortLivedStreamsShareACache) {
  const Cache cache(context(), {layer_});
  const Sequence sequence = cache.NewSequence();
  Tensor ones(Array({2, 1, 16}, 1));
  std::deque<OwnStream> streams;
  for (int round = 0; round < 80; ++round) {
    AppendOn(streams.emplace_back(context()), sequence, ones);
    Must(kvs_context_check(context(), streams.back().get()));
    if (streams.size() > 40) streams.pop_front();
  }
  EXPECT_TRUE(Identical(sequence.Read().keys, Array({160, 1, 16}, 1)));
}

TEST_F(GpuMemoryUse, FreePagesGiveTheirMemoryToAnotherSize) {
  const kvs_layer first = Layer(8, 128, "f32");
  const kvs_layer second = Layer(4, 128, "f32");
  // Twelve of the pieces that are mapped, which on a real card take 32 MiB each.
  const int64_t bytes = int64_t{IsEmulated(context()) ? 12 : 384} << 20;
  const Cache cache(context(), {first, second}, Budget(4 * bytes));
  const int64_t before = FreeBytes();
  const auto fill = [&](int64_t layer, int64_t heads, float value) {
    const Array rows({bytes / (heads * 128 * 8), heads, 128}, value);
    const Sequence sequence = cache.NewSequence();
    sequence.Append({rows, rows}, layer);
    Tensor last(Shape{1, heads, 128});
    Must(kvs_sequence_read(sequence.get(), layer, rows.rows() - 1, nullptr, last.get(), nullptr));
    EXPECT_TRUE(AllNear(last.Read(), value, 0));
  };
  fill(0, 8, 1);
  const int64_t taken = before - FreeBytes();
  fill(1, 4, 2);
  EXPECT_LT(before - FreeBytes(), taken + bytes / 2);
  fill(0, 8, 3);
}

TEST_F(GpuMemoryUse, ACacheOfSeveralPageSizesTakesNoMoreThanItsBudget) {
  constexpr int64_t kBudget = int64_t{1} << 30;
  const int64_t before = FreeBytes();
  const Cache cache(context(), {Layer(8, 128), Layer(8, 128, "fib2"), Layer(4, 128, "f16")},
                    Budget(kBudget));
  const Sequence sequence = cache.NewSequence();
  Must(sequence.TryReserve(100 * kPage));
  EXPECT_LE(before - FreeBytes(), kBudget + kBudget / 32);  // Codecs and tables are not pages.
}

TEST_F(GpuMemoryUse, MaxTokensFitInAnySpreadOnceTheStoreIsFull) {
  auto options = Sized<kvs_cache_options>();
  options.max_tokens = 16 * kPage;
  options.max_sequences = 4;
  const Model model(context(), {Layer(1, 16), Layer(1, 16, "fib2")}, options);
  int32_t first_id = 0;
  for (const int64_t count : {1, 1, 1, 4, 2, 4, 1}) {
    std::vector<Ids> prompts;
    std::vector<Sequence> sequences;
    for (int64_t index = 0; index < count; ++index) {
      prompts.push_back(CountingIds(options.max_tokens / count, first_id += 10'000));
      sequences.push_back(model.Fed(prompts.back()));
    }
    for (int64_t index = 0; index < count; ++index) {
      EXPECT_TRUE(model.Holds(sequences[index], prompts[index]));
      Publish(sequences[index], PromptOf(prompts[index]));
    }
  }
  EXPECT_GT(model.Stored().bytes_evicted, 0);
}

using PinnedMemory = EmulatorTest;

// A large batch is described through it, and kvs_step_begin cannot fail once it has begun one.
TEST_F(PinnedMemory, IsTakenWhenAStepIsMade) {
  const auto limits = kvs_step_options{.struct_size = sizeof(kvs_step_options),
                                       .max_batch = 64,
                                       .max_keys = 64,
                                       .workspace_bytes = 1};
  const Context own = MakeContext();
  const Cache cache(own.get(), {Layer(1, 64)});
  std::vector<Sequence> sequences;
  while (std::ssize(sequences) < limits.max_batch) sequences.push_back(cache.NewSequence());
  const auto unpinned = [](const auto& call) {
    const EmulatorVariable none("PINNED", "0");
    MakeContext();
    kvs_error* error = call();
    const EmulatorVariable some("PINNED", "1");
    MakeContext();
    return error;
  };
  kvs_step* step = nullptr;
  const auto make = [&] { return kvs_step_create(cache.get(), &limits, &step); };
  EXPECT_TRUE(Fails(unpinned(make), KVS_RESOURCE_EXHAUSTED, {"pinned"}));
  Must(make());
  EXPECT_TRUE(Succeeds(unpinned([&] {
    return kvs_step_begin(step, Handles(sequences).data(), limits.max_batch, nullptr, nullptr);
  })));
  kvs_step_destroy(step);
}

// Each mapping and unmapping makes the host wait for the device.
class GpuMappings : public EmulatorTest {
 protected:
  void TearDown() override { std::remove(log_.c_str()); }

  int64_t Count(const std::string& call) const {
    std::ifstream lines(log_);
    return std::count(std::istream_iterator<std::string>(lines), {}, call);
  }

  const std::string log_ = testing::TempDir() + "kvsift_mappings_" + std::to_string(getpid());
  const EmulatorVariable variable_{"MAPPING_LOG", log_};
};

// The emulator's granule is a 32nd of a real one, so this is a cache of 2 GiB.
TEST_F(GpuMappings, AreRareWhileACacheGrowsAndWhileRequestsComeAndGo) {
  constexpr int64_t kBudget = 64 << 20;
  if (DeviceOf(context()).type != KVS_DEVICE_CUDA) GTEST_SKIP() << "only CUDA maps memory";
  const Context logging = MakeContext();
  const Cache cache(logging.get(), {Layer(2, 64)}, Budget(kBudget));
  std::deque<Sequence> sequences;
  int64_t calls = 0;
  const auto admit = [&] {
    sequences.push_back(cache.NewSequence());
    for (int page = 1; page <= 40; ++page, ++calls) Must(sequences.back().TryReserve(page * kPage));
  };
  while (cache.BytesUsed() < kBudget / 10 * 9) admit();
  const int64_t grown = Count("map");
  EXPECT_GT(calls, 4000);
  EXPECT_GT(grown, 0);
  EXPECT_LE(grown, 40);
  for (int round = 0; round < 100; ++round) {
    sequences.pop_front();
    admit();
  }
  EXPECT_EQ(Count("map"), grown);
  EXPECT_EQ(Count("unmap"), 0);
}

}  // namespace
}  // namespace kvsift::test
