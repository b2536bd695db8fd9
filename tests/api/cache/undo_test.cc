// Undoable batches, and errors that name a request, on any device.
#include <gtest/gtest.h>

#include "api/stepper.h"
#include "api/streams.h"
#include "support/entry_calls.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

using Undo = ContextTest;

kvs_error* TryBegin(const std::vector<kvs_sequence*>& batch, const std::vector<int64_t>& tokens) {
  return kvs_batch_begin(batch.data(), std::ssize(batch), tokens.data(), 0, nullptr);
}

kvs_error* TryUndo(const std::vector<kvs_sequence*>& batch) {
  return kvs_batch_undo(batch.data(), std::ssize(batch));
}

void Finish(const std::vector<kvs_sequence*>& batch) {
  Must(kvs_batch_finish(batch.data(), std::ssize(batch)));
}

int64_t BeginCost(const std::vector<kvs_sequence*>& batch, const std::vector<int64_t>& tokens) {
  int64_t bytes = -1;
  Must(
      kvs_batch_begin(batch.data(), std::ssize(batch), tokens.data(), KVS_BATCH_COST_ONLY, &bytes));
  return bytes;
}

// Frees the error.
int64_t SequenceOf(kvs_error* error) {
  const int64_t index = error != nullptr ? kvs_error_sequence(error) : -2;
  kvs_error_destroy(error);
  return index;
}

// A CPU refuses bad contents at once, and a GPU reports them later.
int64_t Culprit(kvs_context* context, kvs_error* error, void* stream = nullptr) {
  return SequenceOf(error != nullptr ? error : kvs_context_check(context, stream));
}

void Spoil(Tensor& floats, int64_t element) {
  std::fill_n(floats.bytes().begin() + 4 * element, 4, 0xFF);
  floats.get();
}

// Every way in which an append replaces or frees a page.
std::vector<kvs_layer> EveryKindOfLayer() {
  std::vector<kvs_layer> layers = MixedLayers();
  layers.insert(layers.end(),
                {WindowedLayer(Layer(1, 8, "f16"), 9), EntryLayer(8, "f16", 128),
                 EntryLayer(8, "bf16", 1, 20), WindowedLayer(Layer(1, 8), 200), SharedLayer(8)});
  layers[5].keep_first = layers[8].keep_first = 70;
  return layers;
}

// Sequences that take undoable batches, each beside a twin that is given only what was kept.
class UndoSimulation {
 public:
  UndoSimulation(kvs_context* context, const kvs_cache_options& options, uint64_t seed)
      : model_(context, EveryKindOfLayer(), options),
        twin_model_(context, EveryKindOfLayer(), options),
        random_(seed) {
    for (size_t index = 0; index < ids_.size(); ++index) {
      sequences_.push_back(model_.cache().NewSequence());
      twins_.push_back(twin_model_.cache().NewSequence());
    }
  }

  void Step() {
    Rearrange();
    const std::vector<kvs_sequence*> batch = Handles(sequences_);
    std::vector<int64_t> tokens;
    for (size_t index = 0; index < batch.size(); ++index)
      tokens.push_back(random_.Between(0, random_.Between(0, 1) == 0 ? 2 : 220));
    const int64_t used = model_.cache().BytesUsed();
    const int64_t most = used + BeginCost(batch, tokens);
    ASSERT_EQ(model_.cache().BytesUsed(), used);
    Must(TryBegin(batch, tokens));
    ASSERT_EQ(model_.cache().BytesUsed(), most);
    for (size_t index = 0; index < batch.size(); ++index) {
      const Ids ids = Joined(ids_[index], CountingIds(tokens[index], ++next_id_));
      const bool fails = random_.Between(0, 1) == 0;
      Feed(sequences_[index], ids, fails);
      ASSERT_LE(model_.cache().BytesUsed(), most) << "an append took more than was reserved";
      if (fails) Must(TryUndo({batch[index]}));
      if (!fails) Must(twin_model_.TryFeed(twins_[index], ids_[index] = ids));
    }
    Finish(batch);
    for (size_t index = 0; index < batch.size(); ++index)
      ASSERT_TRUE(Saved(sequences_[index]) == Saved(twins_[index])) << "sequence " << index;
    ASSERT_EQ(model_.cache().BytesUsed(), twin_model_.cache().BytesUsed());
  }

 private:
  // Leaves shared last pages, and cuts into sealed ones.
  void Rearrange() {
    const int64_t to = random_.Between(0, 2);
    const int64_t from = random_.Between(0, 2);
    if (random_.Between(0, 2) == 0) {
      sequences_[to] = sequences_[from].Fork();
      twins_[to] = twins_[from].Fork();
      ids_[to] = ids_[from];
    }
    const int64_t held = std::ssize(ids_[from]);
    const int64_t length = held > 600 ? 0 : std::max<int64_t>(held - random_.Between(0, 60), 0);
    if (CodeOf(kvs_sequence_truncate(sequences_[from].get(), length)) != KVS_OK) return;
    twins_[from].Truncate(length);
    ids_[from].resize(length);
  }

  // A sequence that fails gets only some layers, and some of its tokens. A layer with readers keeps
  // its last chunk, so one that is kept gets the twin's single chunk.
  void Feed(const Sequence& sequence, const Ids& ids, bool fails) {
    for (int64_t layer = 0; layer < model_.layers(); ++layer) {
      for (int chunk = 0; fails && chunk < 2; ++chunk) {
        const int64_t length = random_.Between(sequence.Length(layer), std::ssize(ids));
        model_.FeedLayer(sequence, {ids.begin(), ids.begin() + length}, layer);
      }
      if (!fails || random_.Between(0, 1) == 0) model_.FeedLayer(sequence, ids, layer);
    }
  }

  Model model_;
  Model twin_model_;
  Random random_;
  std::array<Ids, 3> ids_;
  std::vector<Sequence> sequences_;
  std::vector<Sequence> twins_;
  int32_t next_id_ = 0;
};

TEST_F(Undo, LeavesNoTraceOfRandomBatches) {
  kvs_cache_options eager = Budget();
  eager.recent_tokens = eager.max_rollback = KVS_NONE;
  const int steps = GpuUnderTest() != nullptr ? 3 : 120;
  for (const kvs_cache_options& options : {Budget(), eager}) {
    UndoSimulation simulation(context(), options, options.max_rollback + 2);
    for (int step = 0; step < steps; ++step) {
      SCOPED_TRACE(testing::Message() << "step " << step);
      ASSERT_NO_FATAL_FAILURE(simulation.Step());
    }
  }
}

TEST_F(Undo, RestoresACutSealedPageAndForgetsNewDivisors) {
  const kvs_layer layer = Layer(1, 16);
  const Cache cache(context(), {layer});
  for (const int64_t cut : {40, 100}) {
    const Tokens start = GaussianTokens(layer, cut == 40 ? cut : 300, random());
    const Tokens more = GaussianTokens(layer, 200, random());
    const Sequence sequence = cache.NewSequence(start);
    const Sequence twin = cache.NewSequence(start);
    for (const Sequence* each : {&sequence, &twin}) each->Truncate(cut);
    // The second round starts from a reopened page.
    for (const auto& [first, end] : {std::pair(0, 3), std::pair(3, 200)}) {
      const int64_t used = cache.BytesUsed();
      Must(TryBegin({sequence.get()}, {250}));
      sequence.Append(StretchedTokens(layer, 250, 50, random()));
      Must(TryUndo({sequence.get()}));
      EXPECT_EQ(cache.BytesUsed(), used);
      EXPECT_TRUE(Saved(sequence) == Saved(twin));
      for (const Sequence* each : {&sequence, &twin}) each->Append(more.Rows(first, end));
    }
    EXPECT_TRUE(Saved(sequence) == Saved(twin));
  }
}

TEST_F(Undo, RestoresAShiftedWindowWhoseTableHasGrown) {
  const double frequencies[] = {1, 0.1};
  const kvs_rope rope{sizeof(rope), frequencies, 2};
  kvs_layer layer = WindowedLayer(Layer(1, 8), 300);
  layer.rope = &rope;
  const Cache cache(context(), {layer});
  const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 330, random()));
  Must(kvs_sequence_shift(sequence.get(), 64, 64, nullptr));
  const Tokens before = sequence.Read();
  Must(TryBegin({sequence.get()}, {900}));
  EXPECT_TRUE(Fails(kvs_sequence_shift(sequence.get(), 64, 64, nullptr), KVS_FAILED_PRECONDITION,
                    {"undoable batch"}));
  for (int chunk = 0; chunk < 3; ++chunk) sequence.Append(GaussianTokens(layer, 300, random()));
  Must(TryUndo({sequence.get()}));
  EXPECT_TRUE(Identical(sequence.Read(), before));
}

TEST_F(Undo, CostsThePagesThatAPlainReservationWouldReuse) {
  const kvs_layer layer = WindowedLayer(Layer(1, 8, "f16"), 64);
  const Cache cache(context(), {layer});
  const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 320, random()));
  const int64_t page = cache.Info().unsealed_page_bytes;
  EXPECT_EQ(sequence.ReserveCost(1000), page);
  EXPECT_EQ(BeginCost({sequence.get()}, {1000}), 3 * page);
  sequence.Append(GaussianTokens(layer, 1, random()));
  EXPECT_EQ(BeginCost({sequence.get()}, {1}), 0) << "a decode step copies no page";
}

TEST_F(Undo, KeepsAnEarlierReservation) {
  const std::vector layers{Layer(1, 8), WindowedLayer(Layer(1, 8, "f16"), 70)};
  const Model model(context(), layers);
  Ids ids = CountingIds(300);
  const Sequence sequence = model.Fed(ids);
  Must(sequence.TryReserve(900));
  const int64_t reserved = model.cache().BytesUsed();
  for (int round = 0; round < 8; ++round) {
    const int64_t used = model.cache().BytesUsed();
    const Ids more = CountingIds(std::ssize(ids) + 150);
    Must(TryBegin({sequence.get()}, {150}));
    for (const int64_t layer : {0, 1}) model.FeedLayer(sequence, more, layer);
    if (round % 2 == 0) {
      Must(TryUndo({sequence.get()}));
      EXPECT_EQ(model.cache().BytesUsed(), used);
    } else {
      Finish({sequence.get()});
      ids = more;
    }
  }
  const int64_t most = std::max(reserved, model.cache().BytesUsed());
  while (ids.size() < 1200) {
    ids = CountingIds(std::ssize(ids) + 50);
    for (const int64_t layer : {0, 1}) model.FeedLayer(sequence, ids, layer);
    EXPECT_LE(model.cache().BytesUsed(), most);
  }
  EXPECT_TRUE(model.Holds(sequence, ids));
}

TEST_F(Undo, RefusesWhatItCouldNotTakeBack) {
  const kvs_layer layer = Layer(1, 8);
  const Cache cache(context(), {layer}, Budget(40'000));
  Sequence sequence = cache.NewSequence(GaussianTokens(layer, 190, random()));
  Sequence other = cache.NewSequence();
  const auto unready = [](kvs_error* error, const char* word) {
    return Fails(error, KVS_FAILED_PRECONDITION, {word});
  };
  const int64_t used = cache.BytesUsed();
  EXPECT_TRUE(Fails(TryBegin({sequence.get()}, {100'000}), KVS_RESOURCE_EXHAUSTED, {"budget"}));
  EXPECT_TRUE(unready(TryUndo({sequence.get()}), "nothing to undo"));
  EXPECT_EQ(cache.BytesUsed(), used);
  kvs_sequence* handle = sequence.get();
  const int64_t one = 1;
  EXPECT_TRUE(Invalid(kvs_batch_begin(&handle, 1, &one, 2, nullptr), {"flags"}));
  EXPECT_TRUE(Invalid(kvs_batch_begin(&handle, 1, &one, KVS_BATCH_COST_ONLY, nullptr), {"bytes"}));

  Must(TryBegin({handle}, {5}));
  sequence.Append(GaussianTokens(layer, 3, random()));
  kvs_sequence* fork = nullptr;
  const Ids ids = CountingIds(64);
  const kvs_prompt prompt = PromptOf(ids);
  EXPECT_TRUE(unready(sequence.TryAppend(GaussianTokens(layer, 3, random())), "2 left"));
  for (kvs_error* error : {kvs_sequence_fork(handle, &fork), kvs_sequence_truncate(handle, 1),
                           kvs_prefix_publish(handle, &prompt, nullptr), sequence.TryReserve(1),
                           TryBegin({handle}, {1})})
    EXPECT_TRUE(unready(error, "undoable batch"));
  EXPECT_EQ(SequenceOf(TryUndo({handle, other.get()})), 1);
  EXPECT_EQ(sequence.Length(), 193);
  int64_t own = 0;
  Must(kvs_sequence_private_bytes(handle, &own));
  EXPECT_EQ(own, cache.BytesUsed());
  sequence.Destroy();
  EXPECT_EQ(cache.BytesUsed(), 0);
}

TEST_F(Undo, AnErrorNamesTheRequestAndTheOthersGoOn) {
  const kvs_layer layer = Layer(1, 64);
  const Model model(context(), {layer, layer});
  std::vector<Sequence> sequences;
  for (const int64_t length : {191, 0, 127, 5}) sequences.push_back(model.Fed(CountingIds(length)));
  std::vector<kvs_sequence*> batch = Handles(sequences);
  const std::string before = Saved(sequences[2]);
  Tensor rows(Gaussian({6, 1, 64}, random()));
  Tensor spoilt(rows.Read());
  Spoil(spoilt, 4 * 64 + 9);
  Tensor output(Shape{6, 1, 64});
  const auto attend = [&](int64_t number, std::vector<int64_t> offsets, const Tensor& values) {
    return kvs_batch_attend(batch.data(), 4, offsets.data(), number, rows.get(), rows.get(),
                            values.get(), nullptr, output.get(), nullptr);
  };
  Must(TryBegin(batch, {3, 0, 2, 1}));
  Must(attend(0, {0, 3, 3, 5, 6}, rows));
  kvs_error* error = attend(1, {0, 3, 3, 5, 6}, spoilt);
  if (GpuUnderTest() == nullptr) {
    EXPECT_STREQ(kvs_error_message(error),
                 "values[4, 0, 9] is -nan; it must be finite (in sequences[2])");
  }
  ASSERT_EQ(Culprit(context(), error), 2);
  Must(TryUndo({batch[2]}));
  EXPECT_TRUE(Saved(sequences[2]) == before);
  for (const int index : {0, 3}) {
    const int64_t lacking = sequences[index].Length(0) - sequences[index].Length(1);
    sequences[index].Append(GaussianTokens(layer, lacking, random()), 1);
  }
  Finish(batch);
  EXPECT_EQ(sequences[0].Length(1), 194);
  Must(kvs_context_check(context(), nullptr));
}

TEST_F(Undo, AnErrorNamesTheRequestWhoseQueryIsNotFinite) {
  for (const char* format : {"fib4", "f16", "bf16", "f32"}) {
    const Model model(context(), {Layer(1, 64, format)});
    std::vector<Sequence> sequences;
    for (const int64_t length : {50, 200, 50}) sequences.push_back(model.Fed(CountingIds(length)));
    for (const int64_t rows : {1, 40}) {
      const int64_t offsets[] = {0, 1, 1 + rows, 2 + rows};
      Tensor queries(Gaussian({2 + rows, 1, 64}, random()));
      Spoil(queries, rows * 64 + 9);
      Tensor output(Shape{2 + rows, 1, 64});
      EXPECT_EQ(Culprit(context(),
                        kvs_batch_attend(Handles(sequences).data(), 3, offsets, 0, queries.get(),
                                         nullptr, nullptr, nullptr, output.get(), nullptr)),
                1)
          << format << rows;
    }
  }
}

TEST_F(Undo, EveryErrorOfOneRequestNamesIt) {
  if (GpuUnderTest() != nullptr) GTEST_SKIP() << "a GPU does not refuse contents";
  const Model model(context(), {Layer(1, 8), EntryLayer(8, "f16", 4), EntryLayer(8, "f16", 1)});
  std::vector<Sequence> sequences;
  sequences.reserve(3);
  for (int index = 0; index < 3; ++index) sequences.push_back(model.Fed(CountingIds(11)));
  const std::vector<kvs_sequence*> batch = Handles(sequences);
  const std::vector<int64_t> offsets{0, 2, 3, 4};
  const auto bad_in = [&](const Shape& shape, int64_t element, float value = kNaN) {
    Array array(shape);
    array.data[element] = value;
    return array;
  };
  const Array good({4, 1, 8});
  const auto attend = [&](const Array& queries, const Array& mask, const Array& positions = {}) {
    Borrowed in;
    auto options = Sized<kvs_attend_options>();
    options.mask = in.Floats(mask);
    options.positions = in.Floats(positions, Type::kInt32);
    return SequenceOf(kvs_batch_attend(batch.data(), 3, offsets.data(), 0, in.Floats(queries),
                                       nullptr, nullptr, &options, in.Floats(good), nullptr));
  };
  EXPECT_EQ(attend(bad_in({4, 1, 8}, 16), {}), 1);
  EXPECT_EQ(attend(good, bad_in({4, 11}, 34)), 2);
  EXPECT_EQ(attend(good, bad_in({3, 1, 2, 11}, 22)), 1);
  EXPECT_EQ(attend(good, bad_in({1, 11}, 3)), KVS_NONE);
  EXPECT_EQ(attend(good, {}, bad_in({4, 1, 2}, 5, 11)), 1);
  EXPECT_EQ(attend(Array({4, 1, 16}), {}), KVS_NONE);

  const auto compress = [&](const Array& values) {
    Borrowed in;
    return SequenceOf(kvs_batch_compress(batch.data(), 3, offsets.data(), 1, in.Floats(values),
                                         in.Floats(Array({4, 16})), nullptr, nullptr, nullptr));
  };
  EXPECT_EQ(compress(bad_in({4, 16}, 48)), 2);
  EXPECT_EQ(compress(bad_in({4, 16}, 40, 1e9)), 1) << "its entry is too large for f16";
  LatentCall latent(4, 1, 8, random());
  latent.offsets = offsets;
  latent.indices = bad_in({4, 1}, 3, 2);
  EXPECT_EQ(SequenceOf(latent.TryCache(batch, 2, 1)), 2);
  EXPECT_EQ(SequenceOf(TryBegin(batch, {1, -1, 1})), 1);
  EXPECT_EQ(SequenceOf(TryBegin({batch[0], batch[1], batch[0]}, {1, 1, 1})), 2);
  EXPECT_EQ(kvs_error_sequence(nullptr), KVS_NONE);
}

// The lengths are those at which a step seals, fits divisors, and frees a window's page.
class UndoSteps : public ContextTest {
 protected:
  void Prepare(uint64_t flags) {
    stepper_.emplace(context(), SteppedLayers(),
                     kvs_step_options{.max_batch = 4, .max_keys = 300, .flags = flags});
    stepper_->key_gain = 30;
    for (const int64_t length : {191, 127, 167}) {
      batch_.push_back(&twins_.emplace_back(stepper_->NewTwins(length)));
    }
  }

  void ExpectUntouched() const {
    for (const Twins& twins : twins_) EXPECT_TRUE(Saved(twins.stepped) == Saved(twins.appended));
  }

  kvs_step* step() const { return stepper_->step.get(); }

  std::optional<Stepper> stepper_;
  std::deque<Twins> twins_;
  std::vector<Twins*> batch_;
};

TEST_F(UndoSteps, ReturnExactlyToWhereTheyBegan) {
  Prepare(KVS_STEP_UNDOABLE);
  const int64_t used = stepper_->cache.BytesUsed();
  for (const int layers : {0, 1, 2}) {
    Must(stepper_->Begin(batch_, {}));
    if (layers > 0) Must(stepper_->TryAppend(0));
    if (layers > 1) Must(stepper_->TryAppend(2));
    if (layers == 1) {
      EXPECT_TRUE(Fails(kvs_step_finish(step()), KVS_FAILED_PRECONDITION, {"undone"}));
    } else {
      Must(kvs_step_undo(step(), KVS_NONE));
    }
    ExpectUntouched();
    EXPECT_EQ(stepper_->cache.BytesUsed(), used);
  }
  EXPECT_TRUE(Fails(kvs_step_undo(step(), KVS_NONE), KVS_FAILED_PRECONDITION, {"no batch"}));
  Must(stepper_->Begin(batch_, {}));
  stepper_->RunLayers();
  stepper_->FinishAndCheck();
  EXPECT_TRUE(Fails(kvs_step_undo(step(), KVS_NONE), KVS_FAILED_PRECONDITION, {"no batch"}));
}

TEST_F(UndoSteps, AreTruncatedIfTheyAreNotUndoable) {
  Prepare(0);
  for (const bool finished : {false, true}) {
    Must(stepper_->Begin(batch_, {}));
    Must(stepper_->TryAppend(0));
    EXPECT_TRUE(Fails(kvs_step_undo(step(), 1), KVS_FAILED_PRECONDITION, {"KVS_STEP_UNDOABLE"}));
    EXPECT_TRUE(Fails(kvs_step_undo(step(), 3), KVS_OUT_OF_RANGE, {"index", "3"}));
    if (finished) {
      EXPECT_TRUE(Fails(kvs_step_finish(step()), KVS_FAILED_PRECONDITION, {"zeros"}));
    }
    Must(kvs_step_undo(step(), KVS_NONE));
    for (const Twins& twins : twins_) {
      for (const int64_t layer : {0, 2})
        EXPECT_EQ(twins.stepped.Length(layer), twins.appended.Length(layer));
    }
    EXPECT_TRUE(Identical(twins_[1].stepped.Read(), twins_[1].appended.Read()));
  }
}

TEST_F(UndoSteps, CanBeUndoneLaterWithinAnUndoableBatch) {
  Prepare(0);
  const std::vector<kvs_sequence*> handles{twins_[0].stepped.get(), twins_[1].stepped.get(),
                                           twins_[2].stepped.get()};
  Must(TryBegin(handles, {2, 2, 2}));
  for (int draft = 0; draft < 2; ++draft) {
    Must(stepper_->Begin(batch_, {}));
    stepper_->RunLayers();
    EXPECT_TRUE(Fails(TryUndo(handles), KVS_FAILED_PRECONDITION, {"in a step"}));
    Must(kvs_step_finish(step()));
  }
  EXPECT_TRUE(Fails(stepper_->Begin(batch_, {}), KVS_FAILED_PRECONDITION, {"0 left"}));
  Must(TryUndo(handles));
  ExpectUntouched();
}

TEST_F(UndoSteps, GoOnWithoutTheRequestThatFailed) {
  Prepare(KVS_STEP_UNDOABLE);
  Must(stepper_->Begin(batch_, {}));
  for (auto* tensors : {&stepper_->keys, &stepper_->queries})
    Spoil((*tensors)[0], (*tensors)[0].get()->shape[1] * 64);
  Must(stepper_->TryAppend(2));
  ASSERT_EQ(Culprit(context(), stepper_->TryAppend(0)), 1);
  stepper_->Withdraw(1);
  if (GpuUnderTest() == nullptr) Must(stepper_->TryAppend(0));
  for (const int64_t layer : {0, 1, 2}) Must(stepper_->TryAttend(layer));
  stepper_->FinishAndCheck();
  ExpectUntouched();
}

TEST_F(UndoSteps, NameTheRequestWhoseQueryIsNotFinite) {
  Prepare(KVS_STEP_UNDOABLE);
  Must(stepper_->Begin(batch_, {}));
  Spoil(stepper_->queries[0], stepper_->queries[0].get()->shape[1] * 64);
  Must(stepper_->TryAppend(0));
  EXPECT_EQ(Culprit(context(), stepper_->TryAttend(0)), 1);
  Must(kvs_step_undo(step(), KVS_NONE));
}

TEST_F(UndoSteps, LeaveARequestOutOfAGraph) {
  if (GpuUnderTest() == nullptr) GTEST_SKIP() << "a CPU has no graphs";
  Prepare(KVS_STEP_UNDOABLE);
  const OwnStream stream(context());
  Must(stepper_->Begin(batch_, {}, stream.get()));
  const OwnGraph graph = stream.Capture([&] { stepper_->RunLayers(stream.get()); });
  Spoil(stepper_->values[2], int64_t{2} * 64);
  ASSERT_EQ(Culprit(context(), kvs_graph_launch(graph.get(), stream.get()), stream.get()), 2);
  Must(kvs_step_undo(step(), KVS_NONE));
  ExpectUntouched();

  Must(stepper_->Begin(batch_, {}, stream.get()));
  Spoil(stepper_->keys[0], 0);
  stepper_->Withdraw(0);
  Must(kvs_graph_launch(graph.get(), stream.get()));
  stepper_->FinishAndCheck(stream.get());
  ExpectUntouched();
}

}  // namespace
}  // namespace kvsift::test
