// What applications do to their streams between calls: destroy them, capture them, and break the
// capture. HIP is less forgiving of each than CUDA is.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <deque>
#include <filesystem>
#include <thread>

#include "api/streams.h"
#include "gpu/runtime/driver.h"
#include "kvsift/kvsift.h"
#include "support/cache.h"
#include "support/emulator.h"
#include "support/reference.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

// NOLINTBEGIN(performance-no-int-to-ptr)
void* const kLegacyStream = reinterpret_cast<void*>(1);
void* const kPerThreadStream = reinterpret_cast<void*>(2);
// NOLINTEND(performance-no-int-to-ptr)

class GpuStreams : public GpuTest {
 protected:
  // The backend library's driver, through which a test plays an application that calls the runtime.
  kvs::gpu::Driver& Vendor() const {
    const kvs_device_info device = DeviceOf(context());
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(kvs_context_create), &library);
    const char* named = std::getenv("KVSIFT_BACKEND_PATH");  // NOLINT(concurrency-mt-unsafe)
    const std::filesystem::path folder =
        named != nullptr ? named : std::filesystem::path(library.dli_fname).parent_path();
    const char* name = device.type == KVS_DEVICE_CUDA ? "libkvsift_cuda.so" : "libkvsift_hip.so";
    void* open = dlsym(dlopen((folder / name).c_str(), RTLD_NOW), kvs::gpu::kOpenDriverSymbol);
    kvs::gpu::Driver* driver = nullptr;
    kvs::gpu::DriverResult result;
    reinterpret_cast<kvs::gpu::OpenDriver*>(open)(kvs::gpu::kDriverVersion,
                                                  static_cast<int>(device.id), &driver, &result);
    return *driver;
  }

  int64_t FreeBytes() const {
    int64_t bytes = 0;
    Must(kvs_context_get_memory(context(), &bytes, nullptr));
    return bytes;
  }

  // Each append takes a page and changes a table, so it is ordered with every other stream.
  void CheckACacheOn(const Cache& cache, void* stream) {
    const Sequence sequence = cache.NewSequence();
    kvs_sequence* handle = sequence.get();
    Tensor keys(tokens_.keys);
    Tensor values(tokens_.values);
    Tensor queries(queries_);
    Tensor output(queries_.shape);
    for (int page = 0; page < 2; ++page)
      Must(kvs_batch_append(&handle, 1, nullptr, 0, keys.get(), values.get(), stream));
    Must(kvs_batch_attend(&handle, 1, nullptr, 0, queries.get(), nullptr, nullptr, nullptr,
                          output.get(), stream));
    Must(kvs_context_check(context(), stream));
    ExpectRight(output);
  }

  // Attention over the caller's tensors, which takes temporary memory and can be captured.
  struct OwnCall {
    explicit OwnCall(const GpuStreams& test)
        : context(test.context()),
          keys(test.tokens_.keys),
          values(test.tokens_.values),
          queries(test.queries_),
          output(test.queries_.shape) {
      for (Tensor* tensor : {&keys, &values, &queries, &output}) tensor->get();
    }

    kvs_error* Run(void* stream) const {
      auto given = Sized<kvs_keys>();
      given.keys = keys.get();
      given.values = values.get();
      return kvs_attention(context, queries.get(), nullptr, &given, nullptr, output.get(), stream);
    }

    kvs_context* context;
    Tensor keys, values, queries, output;
  };

  void ExpectRight(const Tensor& output) const {
    EXPECT_LE(RelativeError(output.Read(), ReferenceAttention(queries_, tokens_, {}).output), 1e-5);
  }

  const kvs_layer layer_ = Layer(1, 16, "f32");
  const Tokens tokens_ = GaussianTokens(layer_, kPage, random());
  const Array queries_ = Gaussian({1, 1, 16}, random());
};

TEST_F(GpuStreams, AStreamMayBeDestroyedAfterAnyCall) {
  const Cache cache(context(), {layer_});
  const Array large = Gaussian({3000}, random());  // Too large for a launch's arguments.
  Tensor copy(large.shape);
  const OwnCall call(*this);
  auto limits = Sized<kvs_step_options>();
  limits.max_batch = 256;
  limits.max_keys = 100;
  for (int round = 0; round < 6; ++round) {
    const OwnStream stream(context());
    kvs_step* step = nullptr;
    Must(kvs_step_create(cache.get(), &limits, &step));
    kvs_step_destroy(step);
    Must(kvs_copy_to_device(context(), large.data.data(), 4 * std::ssize(large.data),
                            copy.get()->data, stream.get()));
    Must(call.Run(stream.get()));
    CheckACacheOn(cache, stream.get());
  }
  EXPECT_TRUE(Identical(copy.Read(), large));
  ExpectRight(call.output);
}

TEST_F(GpuStreams, ACacheWorksWhileAStreamThatUsedItIsCaptured) {
  const Cache cache(context(), {layer_});
  const OwnStream captured(context());
  const OwnStream other(context());
  const OwnCall call(*this);
  CheckACacheOn(cache, captured.get());
  const OwnGraph graph = captured.Capture([&] {
    Must(call.Run(captured.get()));
    CheckACacheOn(cache, other.get());
  });
  Must(kvs_graph_launch(graph.get(), captured.get()));
  CheckACacheOn(cache, captured.get());
  ExpectRight(call.output);
}

TEST_F(GpuStreams, TheLegacyAndPerThreadHandlesShareACache) {
  const Cache cache(context(), {layer_});
  const OwnStream stream(context());
  for (int round = 0; round < 2; ++round) {
    CheckACacheOn(cache, kLegacyStream);
    Must(kvs_stream_wait(context(), kLegacyStream, stream.get()));
    std::thread([&] { CheckACacheOn(cache, kPerThreadStream); }).join();
    CheckACacheOn(cache, stream.get());
  }
}

// No page changes hands between the batches, so only the step orders them.
TEST_F(GpuStreams, AStepsBatchesAreOrderedOnTwoStreamsOfOneHandle) {
  const Cache cache(context(), {layer_});
  const auto rows = [&](int64_t first, int64_t end) {
    return Tokens{tokens_.keys.Rows(first, end), tokens_.values.Rows(first, end)};
  };
  const Sequence sequence = cache.NewSequence(rows(0, kPage - 3));
  kvs_sequence* handle = sequence.get();
  const kvs_step_options limits{.struct_size = sizeof(limits), .max_batch = 1, .max_keys = kPage};
  kvs_step* step = nullptr;
  Must(kvs_step_create(cache.get(), &limits, &step));
  std::deque<Tensor> added;
  for (int64_t row = kPage - 3; row < kPage; ++row) {
    added.emplace_back(rows(row, row + 1).keys).get();
    added.emplace_back(rows(row, row + 1).values).get();
  }
  Tensor queries(queries_);
  Tensor output(queries_.shape);
  for (Tensor* tensor : {&queries, &output}) tensor->get();
  const auto run = [&](size_t batch) {
    Must(kvs_step_begin(step, &handle, 1, nullptr, kPerThreadStream));
    Must(kvs_step_append(step, 0, added[2 * batch].get(), added[2 * batch + 1].get(),
                         kPerThreadStream));
    if (batch == 2) {
      Must(kvs_step_attend(step, 0, queries.get(), nullptr, nullptr, output.get(),
                           kPerThreadStream));
    }
    Must(kvs_step_finish(step));
  };
  run(0);
  run(1);
  std::thread([&] {
    run(2);
    Must(kvs_context_check(context(), kPerThreadStream));
  }).join();
  ExpectRight(output);
  kvs_step_destroy(step);
}

TEST_F(GpuStreams, ABrokenCaptureIsReportedAndItsStreamWorksAfterwards) {
  const Cache cache(context(), {layer_});
  const OwnStream stream(context());
  const OwnCall call(*this);
  CheckACacheOn(cache, stream.get());
  for (int round = 0; round < 2; ++round) {
    Must(kvs_graph_begin(context(), stream.get()));
    Must(call.Run(stream.get()));
    EXPECT_FALSE(Vendor().Synchronize(stream.get()).ok());
    EXPECT_TRUE(Fails(call.Run(stream.get()), KVS_FAILED_PRECONDITION, {"captur"}));
    kvs_graph* none = nullptr;
    EXPECT_TRUE(Fails(kvs_graph_end(context(), stream.get(), &none), KVS_FAILED_PRECONDITION,
                      {"end the capture"}));
    CheckACacheOn(cache, stream.get());
  }
  const OwnGraph graph = stream.Capture([&] { Must(call.Run(stream.get())); });
  stream.Capture([&] {
    EXPECT_TRUE(
        Fails(kvs_graph_launch(graph.get(), stream.get()), KVS_FAILED_PRECONDITION, {"captur"}));
  });
  Must(kvs_graph_launch(graph.get(), stream.get()));
  Must(kvs_context_check(context(), stream.get()));
  ExpectRight(call.output);
}

TEST_F(GpuStreams, AForkThatIsNotJoinedIsReportedAndHarmsNoOtherStream) {
  kvs::gpu::Driver& vendor = Vendor();
  const OwnCall call(*this);
  {
    const OwnStream fork(context());
    const OwnStream origin(context());
    void* event = nullptr;
    ASSERT_TRUE(vendor.CreateEvent(&event).ok());
    Must(kvs_graph_begin(context(), origin.get()));
    Must(call.Run(origin.get()));
    EXPECT_TRUE(vendor.Record(event, origin.get()).ok() && vendor.MakeWait(fork.get(), event).ok());
    Must(call.Run(fork.get()));
    kvs_graph* none = nullptr;
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_TRUE(Fails(kvs_graph_end(context(), origin.get(), &none), KVS_FAILED_PRECONDITION,
                        {"captur"}));
    }
    vendor.DestroyEvent(event);
  }
  CheckACacheOn(Cache(context(), {layer_}), OwnStream(context()).get());
}

TEST_F(GpuStreams, TheApplicationsGraphKeepsItsTemporaryMemory) {
  kvs::gpu::Driver& vendor = Vendor();
  const OwnStream stream(context());
  const OwnCall call(*this);
  void* graph = nullptr;
  ASSERT_TRUE(vendor.BeginCapture(stream.get()).ok());
  Must(call.Run(stream.get()));
  ASSERT_TRUE(vendor.EndCapture(stream.get(), &graph).ok());
  // Each of these frees temporary memory.
  stream.Capture([&] { Must(call.Run(stream.get())); });
  kvs_buffer* none = nullptr;
  EXPECT_TRUE(Fails(kvs_buffer_create(context(), int64_t{1} << 44, &none), KVS_RESOURCE_EXHAUSTED,
                    {"device memory"}));
  EXPECT_TRUE(vendor.LaunchGraph(graph, stream.get()).ok());
  Must(kvs_context_check(context(), stream.get()));
  ExpectRight(call.output);
  vendor.DestroyGraph(graph);
}

// A real card's free memory moves with other processes, and in steps of megabytes.
class EmulatedStreams : public GpuStreams {
 protected:
  void SetUp() override {
    GpuStreams::SetUp();
    if (!IsSkipped() && !IsEmulated(context())) GTEST_SKIP() << "the GPU is not emulated";
  }
};

TEST_F(EmulatedStreams, AHundredCallsAndGraphsTakeTheMemoryOfAFew) {
  const OwnCall call(*this);
  int64_t before = 0;
  for (int round = 0; round < 100; ++round) {
    if (round == 10) before = FreeBytes();
    const OwnStream stream(context());
    for (int queued = 0; queued < 1 + round / 40; ++queued) Must(call.Run(stream.get()));
    const OwnGraph graph = stream.Capture([&] { Must(call.Run(stream.get())); });
    Must(kvs_graph_launch(graph.get(), stream.get()));
    Must(kvs_context_check(context(), stream.get()));
  }
  EXPECT_GE(FreeBytes(), before);
  ExpectRight(call.output);
}

TEST_F(EmulatedStreams, AFullDeviceIsAnErrorAndEverythingWorksAfterwards) {
  const Cache cache(context(), {layer_});
  const Sequence sequence = cache.NewSequence();
  kvs_sequence* handle = sequence.get();
  const OwnStream stream(context());
  const OwnCall call(*this);
  const auto exhausted = [](kvs_error* error) {
    return Fails(error, KVS_RESOURCE_EXHAUSTED, {"device memory"});
  };
  kvs_buffer* rest = nullptr;
  Must(kvs_buffer_create(context(), FreeBytes(), &rest));
  EXPECT_TRUE(exhausted(call.Run(stream.get())));
  EXPECT_TRUE(exhausted(
      kvs_batch_append(&handle, 1, nullptr, 0, call.keys.get(), call.values.get(), stream.get())));
  stream.Capture([&] { EXPECT_TRUE(exhausted(call.Run(stream.get()))); });
  kvs_buffer_destroy(rest);
  EXPECT_EQ(cache.BytesUsed(), 0);
  sequence.Append(tokens_);
  EXPECT_TRUE(Identical(sequence.Read(), tokens_));
  CheckACacheOn(cache, stream.get());
}

}  // namespace
}  // namespace kvsift::test
