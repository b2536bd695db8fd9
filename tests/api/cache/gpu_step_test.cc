// Steps and plain calls in graphs.
#include <gtest/gtest.h>

#include "api/stepper.h"
#include "api/streams.h"

namespace kvsift::test {
namespace {

using GpuGraphs = GpuTest;

TEST_F(GpuGraphs, AStepReplaysWithNewLengthsAndMembers) {
  Stepper stepper(context(), SteppedLayers(), {.max_batch = 4, .max_keys = 2000});
  const OwnStream stream(context());
  Twins sealing = stepper.NewTwins(190);
  Must(stepper.Begin({}, {}, stream.get()));
  Must(kvs_step_finish(stepper.step.get()));
  const OwnGraph graph = stream.Capture([&] { stepper.RunLayers(stream.get()); });
  const auto replay = [&](const std::vector<Twins*>& batch) {
    Must(stepper.Begin(batch, {}, stream.get()));
    Must(kvs_graph_launch(graph.get(), stream.get()));
    stepper.FinishAndCheck(stream.get());
  };
  replay({&sealing});
  Twins fork = sealing.Fork();
  Twins empty = stepper.NewTwins(0);
  replay({&empty, &fork, &sealing});
  Twins split = stepper.NewTwins(1100);
  replay({&sealing, &split, &empty, &fork});
  replay({});
  replay({&split, &fork});
}

// The limits are high enough for any GPU to look for shared prefixes.
TEST_F(GpuGraphs, AStepReplaysAsItsSharedPrefixesChange) {
  Stepper stepper(context(), {Layer(1, 64)},
                  {.max_batch = 6, .max_queries = 9, .max_keys = 1 << 16});
  stepper.key_gain = 30;
  const OwnStream stream(context());
  Twins root = stepper.NewTwins(510);
  Twins stranger = stepper.NewTwins(400);
  Twins fork = root.Fork();
  Twins third = root.Fork();
  Must(stepper.Begin({}, {}, stream.get()));
  Must(kvs_step_finish(stepper.step.get()));
  const OwnGraph graph = stream.Capture([&] { stepper.RunLayers(stream.get()); });
  const auto replay = [&](const std::vector<Twins*>& batch, const std::vector<int64_t>& counts) {
    Must(stepper.Begin(batch, counts, stream.get()));
    Must(kvs_graph_launch(graph.get(), stream.get()));
    stepper.FinishAndCheck(stream.get());
  };
  replay({&root, &stranger, &fork, &third}, {1, 1, 3, 2});
  replay({&stranger, &root}, {1, 2});
  Twins beams[] = {stranger.Fork(), fork.Fork()};
  replay({&beams[0], &fork, &beams[1], &stranger, &root, &third}, {9, 1, 8, 1, 1, 1});
}

TEST_F(GpuGraphs, AReplayOutsideABatchDoesNothing) {
  Stepper stepper(context(), {Layer(1, 64)}, {.max_batch = 1, .max_keys = 100});
  const OwnStream stream(context());
  Twins twins = stepper.NewTwins(10);
  Must(stepper.Begin({&twins}, {}, stream.get()));
  const OwnGraph graph = stream.Capture([&] { stepper.RunLayers(stream.get()); });
  Must(kvs_graph_launch(graph.get(), stream.get()));
  stepper.FinishAndCheck(stream.get());
  for (Tensor* tensor : {&stepper.keys[0], &stepper.outputs[0]}) {
    std::ranges::fill(tensor->bytes(), 0);
    tensor->get();
  }
  Must(kvs_graph_launch(graph.get(), stream.get()));
  Must(kvs_context_check(context(), stream.get()));
  EXPECT_TRUE(Identical(twins.stepped.Read(), twins.appended.Read()));
  EXPECT_TRUE(AllNear(stepper.outputs[0].Read(), 0, 0));
}

TEST_F(GpuGraphs, ASecondLaunchInABatchChangesNothing) {
  Stepper stepper(context(), {Layer(1, 64)}, {.max_batch = 3, .max_queries = 70, .max_keys = 600});
  stepper.key_gain = 30;
  const OwnStream stream(context());
  Twins twins[] = {stepper.NewTwins(100), stepper.NewTwins(191), stepper.NewTwins(256)};
  for (const int64_t count : {1, 70, 64}) {
    Must(stepper.Begin({&twins[0], &twins[1], &twins[2]}, {count, count, count}, stream.get()));
    const OwnGraph graph = stream.Capture([&] { stepper.RunLayers(stream.get()); });
    for (int launch = 0; launch < 2; ++launch) Must(kvs_graph_launch(graph.get(), stream.get()));
    stepper.FinishAndCheck(stream.get());
  }
}

// The lengths are those at which a step starts a page, fits divisors, seals, and does none of
// these.
TEST_F(GpuGraphs, AGraphThatWasNotLaunchedLeavesZerosAndIsReported) {
  const kvs_layer plain = Layer(1, 64);
  const std::vector<kvs_layer> layers = {plain, plain, plain, Layer(1, 64, "fib5")};
  Stepper stepper(context(), layers, {.max_batch = 6, .max_keys = 400});
  stepper.key_gain = 30;
  const OwnStream stream(context());
  stepper.NewTwins(400);  // Leaves its tokens in the free pages.
  std::deque<Twins> twins;
  std::vector<Twins*> batch;
  for (const int64_t length : {0, 10, 64, 127, 191, 255})
    batch.push_back(&twins.emplace_back(stepper.NewTwins(length)));
  Must(stepper.Begin({}, {}, stream.get()));
  Must(kvs_step_finish(stepper.step.get()));
  const OwnGraph graph = stream.Capture([&] { stepper.RunLayers(stream.get()); });
  Must(kvs_graph_launch(graph.get(), stream.get()));  // Outside a batch, so it does not count.

  Must(stepper.Begin(batch, {}, stream.get()));
  Must(stepper.TryAppend(1, stream.get()));
  Must(kvs_step_finish(stepper.step.get()));
  EXPECT_TRUE(
      Fails(kvs_context_check(context(), stream.get()), KVS_INVALID_ARGUMENT, {"launched"}));
  for (int64_t row = 0; row < std::ssize(batch); ++row) {
    for (int64_t layer = 0; layer < std::ssize(layers); ++layer) {
      const Array zeros({1, 1, 64});
      const Tokens given{stepper.keys[1].Read().Rows(row, row + 1),
                         stepper.values[1].Read().Rows(row, row + 1)};
      batch[row]->appended.Append(layer == 1 ? given : Tokens{zeros, zeros}, layer);
      EXPECT_TRUE(Identical(batch[row]->stepped.Read(layer), batch[row]->appended.Read(layer)));
    }
  }

  Must(stepper.Begin(batch, {}, stream.get()));
  Must(kvs_graph_launch(graph.get(), stream.get()));
  stepper.FinishAndCheck(stream.get());
}

TEST_F(GpuGraphs, ASparseStepReplaysWithRaggedRows) {
  Stepper stepper(context(), {IndexedLayer(Layer(1, 64))},
                  {.max_batch = 2, .max_queries = 3, .max_keys = 800, .max_rows = 4});
  auto sparse = Sized<kvs_sparse_options>();
  sparse.budget_tokens = 64;
  sparse.flags = KVS_SPARSE_ALWAYS;
  stepper.sparse = &sparse;
  const OwnStream stream(context());
  Twins sampled = stepper.NewTwins(637);
  Twins dense = stepper.NewTwins(20);
  Must(stepper.Begin({&dense}, {}, stream.get()));
  const OwnGraph graph = stream.Capture([&] { stepper.RunLayers(stream.get()); });
  Must(kvs_graph_launch(graph.get(), stream.get()));
  stepper.FinishAndCheck(stream.get());
  for (const std::vector<int64_t>& counts : {std::vector<int64_t>{3, 1}, {1, 2}}) {
    Must(stepper.Begin({&sampled, &dense}, counts, stream.get()));
    Must(kvs_graph_launch(graph.get(), stream.get()));
    stepper.FinishAndCheck(stream.get());
  }
}

TEST_F(GpuGraphs, WhatCannotBeReplayedIsRefusedAndTheCaptureSurvives) {
  const kvs_layer layer = Layer(1, 64);
  Stepper stepper(context(), {layer}, {.max_batch = 2, .max_keys = 100});
  const OwnStream stream(context());
  Twins twins = stepper.NewTwins(63);
  kvs_sequence* handle = twins.stepped.get();
  Tensor one(Array({1, 1, 64}, 1));
  Tensor copy(Shape{1, 1, 64});
  const kvs_tensor* row = one.get();
  void* target = copy.get()->data;
  float host = 0;
  const auto refused = [](kvs_error* error) {
    return Fails(error, KVS_FAILED_PRECONDITION, {"captur"});
  };
  const OwnGraph graph = stream.Capture([&] {
    void* captured = stream.get();
    EXPECT_TRUE(refused(kvs_batch_append(&handle, 1, nullptr, 0, row, row, captured)));
    EXPECT_TRUE(refused(kvs_sequence_read(handle, 0, 0, copy.get(), nullptr, captured)));
    EXPECT_TRUE(refused(kvs_step_begin(stepper.step.get(), &handle, 1, nullptr, captured)));
    EXPECT_TRUE(refused(kvs_copy_to_host(context(), row->data, 4, &host, captured)));
    EXPECT_TRUE(refused(kvs_copy_to_device(context(), &host, 3, target, captured)));
    EXPECT_TRUE(refused(kvs_context_check(context(), captured)));
    EXPECT_TRUE(refused(kvs_graph_begin(context(), captured)));
    EXPECT_TRUE(Invalid(kvs_step_append(stepper.step.get(), 0, row, row, captured), {"max_rows"}));
    Must(kvs_copy_on_device(context(), row->data, 256, target, captured));
  });
  EXPECT_TRUE(Identical(twins.stepped.Read(), twins.appended.Read()));
  EXPECT_TRUE(copy.Unwritten());
  Must(kvs_graph_launch(graph.get(), stream.get()));
  Must(kvs_context_check(context(), stream.get()));
  EXPECT_TRUE(AllNear(copy.Read(), 1, 0));

  kvs_graph* none = nullptr;
  EXPECT_TRUE(refused(kvs_graph_end(context(), stream.get(), &none)));
  EXPECT_TRUE(Invalid(kvs_graph_begin(context(), nullptr), {"default stream"}));
}

}  // namespace
}  // namespace kvsift::test
