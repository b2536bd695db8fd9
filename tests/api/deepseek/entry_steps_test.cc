// Entry layers in a step, on any device. On a GPU, one graph serves every batch.
#include <gtest/gtest.h>

#include "api/streams.h"
#include "support/entry_calls.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

// Runs a DeepSeek-V4 block in a step, and on twin sequences by the calls on a batch.
class EntrySteps : public ContextTest {
 protected:
  static constexpr int64_t kDim = 32;
  static constexpr int64_t kHeads = 2;
  static constexpr int64_t kRows = 12;
  static constexpr int64_t kColumns = 160;
  static constexpr int64_t kBest = 5;
  static constexpr int64_t kWindow = 0;  // The layers.
  static constexpr int64_t kFine = 1;
  static constexpr int64_t kCoarse = 2;

  static bool AllNaN(const Array& array) {
    return std::ranges::all_of(array.data, [](float value) { return std::isnan(value); });
  }

  void Prepare(const char* format, const std::vector<int64_t>& lengths,
               uint64_t flags = KVS_STEP_UNDOABLE) {
    const std::vector layers{EntryLayer(kDim, format, 1, 16), EntryLayer(kDim, format, 4),
                             EntryLayer(kDim, format, 128)};
    model_.emplace(context(), layers);
    stream_.emplace(context());
    const kvs_step_options limits{sizeof(limits), 4, 9, 320, kRows, 1 << 20, flags};
    kvs_step* made = nullptr;
    Must(kvs_step_create(model_->cache().get(), &limits, &made));
    step_.reset(made);
    for (const int64_t length : lengths) {
      stepped_.push_back(model_->Fed(CountingIds(length)));
      twins_.push_back(stepped_.back().Fork());
    }
    for (const Shape& shape : {Shape{kRows, 1, kDim},
                               {kRows, 2 * kDim},
                               {kRows, kDim},
                               {kRows, kHeads, kDim},
                               {kRows, kHeads}})
      inputs_.emplace_back(shape);
    for (const Shape& shape :
         {Shape{kRows, kColumns}, {kRows, kHeads, kDim}, {kRows, kHeads, kDim}})
      outputs_.emplace_back(shape);
    outputs_.emplace_back(Shape{kRows, kBest}, Type::kInt32);
  }

  // Rows past the batch's hold NaN.
  kvs_error* Begin(const std::vector<int64_t>& members, const std::vector<int64_t>& counts) {
    members_ = members;
    offsets_ = {0};
    std::vector<kvs_sequence*> handles;
    for (size_t index = 0; index < members.size(); ++index) {
      handles.push_back(stepped_[members[index]].get());
      offsets_.push_back(offsets_.back() + counts[index]);
    }
    for (Tensor& tensor : inputs_) {
      const Array fresh = Gaussian(tensor.Read().shape, random()).Rows(0, offsets_.back());
      std::ranges::fill(tensor.bytes(), 0xFF);
      std::copy_n(reinterpret_cast<const uint8_t*>(fresh.data.data()), 4 * fresh.data.size(),
                  tensor.bytes().begin());
      tensor.get();
    }
    for (Tensor& tensor : outputs_) {
      std::ranges::fill(tensor.bytes(), 0xFF);
      tensor.get();
    }
    return kvs_step_begin(step_.get(), handles.data(), std::ssize(handles), offsets_.data(),
                          stream_->get());
  }

  kvs_entry_pages InStep(int64_t layer) const {
    return {.struct_size = sizeof(kvs_entry_pages), .step = step_.get(), .layer = layer};
  }

  kvs_error* TryCompress(int64_t layer) {
    const kvs_entry_pages entries = InStep(layer);
    const kvs_tensor* raw = inputs_[layer].get();
    return kvs_compress(nullptr, raw, raw, nullptr, nullptr, nullptr, nullptr, &entries,
                        stream_->get());
  }

  kvs_error* TryAttend(int64_t layer) {
    const kvs_entry_pages latents = InStep(kWindow);
    const kvs_entry_pages entries = InStep(layer);
    const kvs_latent_keys keys{
        .struct_size = sizeof(keys), .latents = &latents, .entries = &entries};
    auto options = Sized<kvs_latent_options>();
    if (layer == kFine) options.indices = outputs_[kIndices].get();
    return kvs_attention_latent(context(), inputs_[kQueries].get(), nullptr, &keys, &options,
                                outputs_[layer].get(), stream_->get());
  }

  void RunBlock() {
    void* stream = stream_->get();
    Must(kvs_step_append(step_.get(), kWindow, inputs_[kWindow].get(), nullptr, stream));
    for (const int64_t layer : {kFine, kCoarse}) Must(TryCompress(layer));
    const kvs_entry_pages fine = InStep(kFine);
    const kvs_indexer_rows rows{sizeof(rows), 0, inputs_[kQueries].get(), inputs_[kWeights].get()};
    Must(kvs_indexer_scores(context(), &rows, nullptr, &fine, outputs_[kScores].get(), stream));
    Must(kvs_indexer_top_k(nullptr, &rows, nullptr, &fine, outputs_[kIndices].get(), nullptr,
                           stream));
    for (const int64_t layer : {kFine, kCoarse}) Must(TryAttend(layer));
  }

  void RunAndCheck(int64_t withdrawn = -1) {
    if (GpuUnderTest() == nullptr) {
      RunBlock();
    } else {
      if (graph_ == nullptr) graph_ = stream_->Capture([&] { RunBlock(); });
      Must(kvs_graph_launch(graph_.get(), stream_->get()));
    }
    Must(kvs_step_finish(step_.get()));
    Must(kvs_context_check(context(), stream_->get()));
    for (int64_t index = 0; index < std::ssize(members_); ++index) {
      SCOPED_TRACE(testing::Message() << "sequence " << index);
      if (index == withdrawn) ExpectUnwritten(offsets_[index], offsets_[index + 1]);
      if (index != withdrawn && offsets_[index] < offsets_[index + 1]) CheckRows(index);
      EXPECT_TRUE(Saved(stepped_[members_[index]]) == Saved(twins_[members_[index]]));
    }
    ExpectUnwritten(offsets_.back(), kRows);
  }

  void ExpectUnwritten(int64_t first, int64_t end) {
    for (const int64_t output : {kScores, kFine, kCoarse})
      EXPECT_TRUE(AllNaN(outputs_[output].Read().Rows(first, end)));
  }

  // The twin takes the same rows. Attention is judged by the float64 reference.
  void CheckRows(int64_t index) {
    const auto own = [&](Tensor& all) {
      return all.Read().Rows(offsets_[index], offsets_[index + 1]);
    };
    const Sequence& twin = twins_[members_[index]];
    kvs_sequence* handle = twin.get();
    const int64_t length = twin.Length();
    const int64_t rows = offsets_[index + 1] - offsets_[index];
    AppendEntries(twin, own(inputs_[kWindow]), kWindow);
    for (const int64_t layer : {kFine, kCoarse})
      Must(test::TryCompress(twin, {own(inputs_[layer]), own(inputs_[layer]), {}}, layer));

    Borrowed in;
    const kvs_indexer_rows asked{sizeof(asked), 0, in.Floats(own(inputs_[kQueries])),
                                 in.Floats(own(inputs_[kWeights]))};
    Tensor scores(Shape{rows, kColumns});
    Tensor best(Shape{rows, kBest}, Type::kInt32);
    Must(kvs_batch_indexer_scores(&handle, 1, nullptr, kFine, &asked, scores.get(), nullptr));
    Must(kvs_batch_indexer_top_k(&handle, 1, nullptr, kFine, &asked, best.get(), nullptr, nullptr));
    EXPECT_TRUE(Identical(own(outputs_[kScores]), scores.Read()));
    EXPECT_TRUE(Identical(own(outputs_[kIndices]), best.Read()));

    Array latents({twin.First(kWindow), kDim});
    latents.Extend(ReadEntries(twin, kWindow));
    for (const int64_t layer : {kFine, kCoarse}) {
      std::vector<Array> keys;
      const Array entries = ReadEntries(twin, layer);
      const Array chosen = best.Read();
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t end = length + row + 1;
        Array& seen = keys.emplace_back(latents.Rows(std::max<int64_t>(end - 16, 0), end));
        if (layer == kCoarse) seen.Extend(entries.Rows(0, end / 128));
        for (const float place : chosen.Vector(row)) {
          const auto entry = static_cast<int64_t>(place);
          if (layer == kFine && entry >= 0) seen.Extend(entries.Rows(entry, entry + 1));
        }
      }
      const LatentResult expected = LatentAttention(
          own(inputs_[kQueries]), keys, Array({kHeads}, -1e30F), 1 / std::sqrt(kDim), kDim);
      EXPECT_LT(RelativeError(own(outputs_[layer]), expected.output), 1e-3);
    }
  }

  // Each layer's input and attention output have its number; these are the others.
  static constexpr int64_t kQueries = 3;
  static constexpr int64_t kWeights = 4;
  static constexpr int64_t kScores = 0;
  static constexpr int64_t kIndices = 3;

  std::optional<Model> model_;
  std::optional<OwnStream> stream_;
  std::vector<Sequence> stepped_;
  std::vector<Sequence> twins_;
  std::unique_ptr<kvs_step, Destroyer<kvs_step_destroy>> step_;
  OwnGraph graph_;
  std::deque<Tensor> inputs_;
  std::deque<Tensor> outputs_;
  std::vector<int64_t> members_;
  std::vector<int64_t> offsets_;
};

// The lengths are near those at which windows close, pages open, and the state frees a page.
TEST_F(EntrySteps, MatchTheCallsOnABatch) {
  Prepare("bf16", {0, 126, 254, 134});
  using Batch = std::pair<std::vector<int64_t>, std::vector<int64_t>>;
  for (const auto& [members, counts] :
       {Batch{{1, 2, 0}, {1, 1, 1}}, Batch{{2, 3, 0, 1}, {1, 0, 9, 2}}, Batch{},
        Batch{{3, 2}, {7, 5}}}) {
    Must(Begin(members, counts));
    RunAndCheck();
  }
}

TEST_F(EntrySteps, GoOnWithoutTheRequestThatFailed) {
  Prepare("f32", {3, 127, 255});
  Must(Begin({0, 1, 2}, {2, 5, 1}));
  for (const int64_t input : {kFine, kQueries}) {
    std::fill_n(inputs_[input].bytes().begin() + int64_t{4} * 3 * 2 * kDim, 4, 0xFF);
    inputs_[input].get();
  }
  if (GpuUnderTest() == nullptr) {
    kvs_error* error = TryCompress(kFine);
    EXPECT_EQ(kvs_error_sequence(error), 1);
    EXPECT_TRUE(Invalid(error, {"values[3, 0]"}));
  }
  Must(kvs_step_undo(step_.get(), 1));
  RunAndCheck(1);
}

// The forks share their last pages, so the missed layers have older rows to move.
TEST_F(EntrySteps, KeepOlderEntriesWhenABatchIsTruncatedAway) {
  Prepare("bf16", {127, 254}, 0);
  Must(Begin({0, 1}, {3, 2}));
  if (GpuUnderTest() != nullptr) graph_ = stream_->Capture([&] { RunBlock(); });
  Must(kvs_step_undo(step_.get(), KVS_NONE));
  EXPECT_EQ(CodeOf(kvs_context_check(context(), stream_->get())) != KVS_OK, graph_ != nullptr)
      << "only a graph that was not launched is reported";
  Must(Begin({1, 0}, {4, 2}));
  RunAndCheck();
}

TEST_F(EntrySteps, RefuseCallsOutOfOrderAndWhatAStepHasItself) {
  Prepare("bf16", {7});
  const auto unready = [](kvs_error* error, const char* word) {
    return Fails(error, KVS_FAILED_PRECONDITION, {word});
  };
  EXPECT_TRUE(unready(TryCompress(kFine), "kvs_step_begin"));
  Must(Begin({0}, {1}));
  EXPECT_TRUE(unready(TryAttend(kCoarse), "kvs_step_append"));
  void* stream = stream_->get();
  const kvs_tensor* latents = inputs_[kWindow].get();
  EXPECT_TRUE(Invalid(kvs_step_append(step_.get(), kFine, latents, nullptr, stream), {"ratio 4"}));
  Must(kvs_step_append(step_.get(), kWindow, latents, nullptr, stream));
  EXPECT_TRUE(unready(TryAttend(kCoarse), "kvs_compress"));
  EXPECT_TRUE(Invalid(TryCompress(kWindow), {"ratio 1"}));
  Must(TryCompress(kFine));
  EXPECT_TRUE(unready(TryCompress(kFine), "already"));

  kvs_entry_pages entries = InStep(kCoarse);
  const kvs_tensor* raw = inputs_[kCoarse].get();
  const auto open = Sized<kvs_open_windows>();
  const auto compress = [&](const kvs_tensor* offsets, const kvs_open_windows* windows) {
    return kvs_compress(context(), raw, raw, offsets, nullptr, nullptr, windows, &entries, stream);
  };
  EXPECT_TRUE(Invalid(compress(raw, nullptr), {"offsets", "step"}));
  EXPECT_TRUE(Invalid(compress(nullptr, &open), {"open", "step"}));
  entries.pages = raw;
  EXPECT_TRUE(Invalid(compress(nullptr, nullptr), {"pages", "step"}));
  EXPECT_TRUE(unready(kvs_step_finish(step_.get()), "1 layers"));
  EXPECT_TRUE(Saved(stepped_[0]) == Saved(twins_[0]));

  AppendEntries(stepped_[0], Array({1, kDim}), kWindow);
  EXPECT_TRUE(unready(Begin({0}, {1}), "equally long"));
}

}  // namespace
}  // namespace kvsift::test
