// What only a GPU's kernels over entries do: their tiles and splits, graphs, and skipping bad
// input.
#include <gtest/gtest.h>

#include "kvsift/device.h"
#include "kvsift/plan.h"
#include "support/entry_calls.h"

namespace kvsift::test {
namespace {

using GpuIndexer = GpuTest;
using GpuLatent = GpuTest;
using GpuCompress = GpuTest;
using GpuEntries = GpuTest;

// Two bf16 terms hold 16 bits of an f32.
constexpr double kTwoTermError = 1e-5;

Context ContextWithout(uint64_t families) {
  auto options = Sized<kvs_context_options>();
  options.disabled_kernels = families;
  return MakeContext(options);
}

void Overwrite(Tensor& tensor, const Array& array, Type type) {
  tensor.bytes() = Tensor(array, type).bytes();
  tensor.get();
}

// Runs `call` once on a stream that is being captured.
class CapturedEntryCalls {
 public:
  template <class Call>
  CapturedEntryCalls(kvs_context* context, Call call) : context_(context) {
    Must(kvs_stream_create(context, &stream_));
    Must(kvs_graph_begin(context, stream_));
    call(stream_);
    Must(kvs_graph_end(context, stream_, &graph_));
  }
  CapturedEntryCalls(const CapturedEntryCalls&) = delete;
  CapturedEntryCalls& operator=(const CapturedEntryCalls&) = delete;
  ~CapturedEntryCalls() {
    kvs_graph_destroy(graph_);
    kvs_stream_destroy(context_, stream_);
  }

  void Replay() const {
    Must(kvs_graph_launch(graph_, stream_));
    Must(kvs_context_check(context_, stream_));
  }

 private:
  kvs_context* context_;
  void* stream_ = nullptr;
  kvs_graph* graph_ = nullptr;
};

TEST_F(GpuIndexer, TilesTakeEachTypeOfQueryAtAnyMagnitude) {
  for (const auto& [format, dim, type, size] : {std::tuple{"f16", 128, Type::kF32, 1e20F},
                                                {"f16", 96, Type::kF16, 1e-3F},
                                                {"bf16", 64, Type::kBf16, 1e-20F},
                                                {"fp8_latent", 128, Type::kF16, 1.0F},
                                                {"fp4", 128, Type::kF32, 1e20F}}) {
    PagedEntries pages(context(), {format, 24}, RaggedIndexerEntries(dim, random()));
    IndexerCall call = RaggedIndexerCall(17, dim, random());
    call.queries = call.queries.Scaled(size);
    call.type = type;
    EXPECT_LT(RelativeError(call.Scores(context(), pages, 140), call.ExpectedColumns(pages, 140)),
              kTwoTermError)
        << format;
  }
}

// So many rows share blocks, across the ends of requests, and so few blocks stride over entries.
TEST_F(GpuIndexer, RowsThatShareABlockScoreAsTheyDoAlone) {
  PagedEntries pages(context(), {"fp8_scaled", 4096},
                     {Gaussian({300, 32}, random()), Gaussian({40, 32}, random())});
  IndexerCall call(70, 2, 32, random());
  call.type = Type::kBf16;
  call.offsets = {0, 33, 70};
  call.base = {0, 0};
  for (int64_t row = 0; row < 70; ++row) call.cutoff.push_back(row == 5 ? 300 : row % 40);
  const Array scores = call.Scores(context(), pages, 600);
  EXPECT_LT(RelativeError(scores, call.ExpectedColumns(pages, 600)), 1e-6);
  Array live({70, 300});
  for (int64_t row = 0; row < 70; ++row)
    std::ranges::copy(scores.Vector(row).last(300), live.Vector(row).begin());
  EXPECT_TRUE(Identical(call.TopK(context(), pages, 8), SortedTopK(live, 8, call.cutoff)));
}

// The table has room for 2^23 entries, so scratch holds the scores of only three rows.
TEST_F(GpuIndexer, TopKTakesItsRowsInRunsThatFitItsScratch) {
  const Array entry = Gaussian({1, 1, 32}, random());
  Tensor stored(entry);
  Tensor table(Array({1, 1}), Type::kInt32);
  const Shape repeated = {1, 1 << 23, 32};
  const Shape strides = {0, 0, 1};
  stored.get()->shape = repeated.data();
  stored.get()->strides = strides.data();
  auto pages = Sized<kvs_entry_pages>();
  pages.pages = stored.get();
  pages.page_table = table.get();
  IndexerCall call(4, 3, 32, random());
  call.cutoff = {1, 3, 0, 2};
  Borrowed in;
  const kvs_indexer_rows rows = call.Describe(in);
  Tensor indices(Shape{4, 2}, Type::kInt32);
  Tensor scores(Shape{4, 2});
  Must(kvs_indexer_top_k(context(), &rows, nullptr, &pages, indices.get(), scores.get(), nullptr));
  EXPECT_EQ(indices.Read().data, (std::vector<float>{0, -1, 0, 1, -1, -1, 0, 1}));
  Array one = entry;
  one.shape = {1, 32};
  EXPECT_NEAR(scores.Read().data[7], IndexerScores(call.queries, call.weights, one).data[3], 1e-4);
}

TEST_F(GpuIndexer, ANegativeScaleComesBeforeTheRelu) {
  PagedEntries pages(context(), {"fp8_scaled", 1}, {Gaussian({3, 32}, random())});
  const int64_t scale = 36 * pages.PageId(0, 1) + 32;
  pages.bytes()[scale + 3] |= 0x80;
  pages.bytes()[scale + 1] = 0x35;  // Nor is it a power of two.
  const IndexerCall call(1, 8, 32, random());
  EXPECT_LT(RelativeError(call.AllScores(context(), pages, 3),
                          IndexerScores(call.queries, call.weights, pages.Stored(0))),
            kTwoTermError);
}

TEST_F(GpuIndexer, SkipsAndReportsBadContents) {
  for (const char* format : {"bf16", "f32"}) {
    PagedEntries pages(context(), {format, 8}, RaggedIndexerEntries(32, random()));
    const IndexerCall good = RaggedIndexerCall(2, 32, random());
    const Array expected = good.Scores(context(), pages, 140);
    IndexerCall call = good;
    // The rows from `first` to `end` score nothing, and the others are as before.
    const auto skips = [&](int64_t first, int64_t end, const char* fault) {
      Array scores = expected;
      for (int64_t row = first; row < end; ++row) std::ranges::fill(scores.Vector(row), 0);
      EXPECT_TRUE(Identical(std::exchange(call, good).Scores(context(), pages, 140), scores));
      return Invalid(Status(), {fault});
    };
    for (const int64_t base : {-1, 71, 1 << 30}) {
      call.base[0] = base;
      EXPECT_TRUE(skips(0, 3, "cutoff")) << base;
    }
    for (const int64_t cutoff : {int64_t{-1}, int64_t{71}, (int64_t{1} << 40) + (1 << 20)}) {
      call.cutoff[4] = cutoff;
      EXPECT_TRUE(skips(4, 5, "cutoff")) << cutoff;
    }
    for (const int64_t last : {6, 2, -5, 1 << 30}) {
      call.offsets[3] = last;
      EXPECT_TRUE(skips(3, 5, "offsets")) << last;
    }
    std::ranges::fill(call.weights.Vector(1), kNaN);
    EXPECT_TRUE(skips(1, 2, "finite"));
    for (const int64_t head : {0, 1}) std::ranges::fill(call.queries.Vector(2, head), kInf);
    EXPECT_TRUE(skips(2, 3, "finite"));
    for (const int32_t id : {-1, 30}) {
      pages.PageId(2, 0) = pages.PageId(2, 1) = id;
      EXPECT_TRUE(skips(4, 5, "page"));
      EXPECT_TRUE(Identical(good.TopK(context(), pages, 3).indices.Rows(4, 5), Array({1, 3}, -1)));
      EXPECT_TRUE(Invalid(Status(), {"page"}));
    }
  }
}

// With bf16 queries and outputs, a head is one row and its weights are rounded to bf16.
TEST_F(GpuLatent, TilesTakeDeepSeeksShapes) {
  for (const auto& [format, dim, type, tolerance] :
       {std::tuple{"fp8_latent", 576, Type::kBf16, 4e-3},
        {"fp8_latent", 512, Type::kF32, kTwoTermError},
        {"f16", 576, Type::kF16, 5e-4},
        {"f16", 80, Type::kF32, kTwoTermError}}) {
    SCOPED_TRACE(format);
    PagedEntries latents(context(), {format}, {Gaussian({20, dim}, random())});
    PagedEntries entries(context(), {format, 7}, {Gaussian({50, dim}, random())});
    LatentCall call(1, 9, dim, random());
    call.value_dim = std::min(dim, 512);
    call.type = type;
    call.tolerance = tolerance;
    call.offsets = {0, 1};
    call.positions = {19};
    call.frequencies = RopeFrequencies(32);
    call.Choose(33, 50, random());
    Must(call.TryPages(context(), &latents, &entries));
    call.Check({latents.Stored(0)}, {entries.Stored(0)});
  }
}

// Rows enough to fill the device take blocks of 32 rows, and each goes through all its keys: past
// tiles of padding, and past the eight tiles that it locates at once.
TEST_F(GpuLatent, ALargeBatchIsNotSplit) {
  auto device = Sized<kvs_device_info>();
  Must(kvs_context_get_device_info(context(), &device));
  const int64_t rows = device.processors / 2 + 1;
  for (const auto& [format, type, heads] :
       {std::tuple{"fp8_scaled", Type::kBf16, 31}, {"f16", Type::kF32, 13}}) {
    PagedEntries entries(context(), {format}, {Gaussian({90, 48}, random())});
    LatentCall call(rows, heads, 48, random());
    call.type = type;
    call.tolerance = type == Type::kBf16 ? 4e-3 : kTwoTermError;
    call.offsets = {0, rows};
    call.Choose(300, 90, random());
    std::fill(call.indices.data.begin() + 300, call.indices.data.end(), -1);
    std::fill_n(call.indices.data.begin() + 60, 180, -1);
    Must(call.TryPages(context(), nullptr, &entries));
    call.Check({}, {entries.Stored(0)});
  }
}

TEST_F(GpuLatent, SkipsAndReportsBadContents) {
  for (const char* format : {"bf16", "f32"}) {
    PagedEntries pages(context(), {format, 4}, {Gaussian({8, 16}, random())});
    LatentCall good(2, 2, 16, random());
    good.offsets = {0, 2};
    good.positions = {6, 7};
    good.indices = Array({2, 1}, -1);
    LatentCall call = good;
    // It gives what `same` would, over the latents or not.
    const auto skips = [&](LatentCall same, bool latents, const char* fault) {
      Must(call.TryPages(context(), &pages, &pages));
      same.result = std::exchange(call, good).result;
      same.Check(latents ? std::vector{pages.Stored(0)} : std::vector<Array>(), {pages.Stored(0)});
      return Invalid(Status(), {fault});
    };
    for (const float index : {-2.0F, 12.0F, 1e9F, 8.0F}) {
      call.indices.data[1] = index;
      EXPECT_TRUE(skips(good, true, index == 8 ? "page" : "index")) << index;
    }
    call.indices = {};
    call.cutoff = {-1, 13};
    EXPECT_TRUE(skips(good, true, "cutoff"));
    call.indices.data = {3, 4};
    LatentCall same = call;
    call.positions = {-1, 12};
    EXPECT_TRUE(skips(same, false, "position"));
    same = good;
    same.sinks.data[0] = -kInf;
    call.sinks.data[0] = kNaN;
    EXPECT_TRUE(skips(same, true, "finite"));
    same = good;
    same.queries.data[20] = 0;
    call.queries.data[20] = kInf;
    EXPECT_TRUE(skips(same, true, "finite"));
    call.offsets = {0, 3};
    Must(call.TryPages(context(), &pages, &pages));
    EXPECT_TRUE(Identical(call.result.output, Array({2, 2, 16})));
    EXPECT_TRUE(Invalid(Status(), {"offsets"}));
  }
}

TEST_F(GpuCompress, SkipsAndReportsABadRequestAndKeepsTheOther) {
  const RawRows rows = GaussianRawRows(40, 4, 32, random());
  PagedCompressor alone(context(), {"f32", 2}, 4, 16);
  Must(alone.Try(rows, {0, 0}, {8, 0}));
  for (const auto& [ring, length, fault] :
       {std::tuple{0, 20, "length"}, {3, 0, "ring"}, {-1, 0, "ring"}}) {
    PagedCompressor compressor(context(), {"f32", 2}, 4, 16);
    compressor.state_ids[1] = ring;
    Must(compressor.Try(rows, {0, length}, {8, length + 8}));
    EXPECT_TRUE(Invalid(Status(), {fault}));
    EXPECT_EQ(compressor.pages.bytes(), alone.pages.bytes());
    EXPECT_EQ(compressor.state.bytes(), alone.state.bytes());
  }

  PagedCompressor compressor(context(), {"f32", 2}, 4, 16);
  compressor.state_ids = {1, 1};
  Must(compressor.Try(rows, {0, 0}, {8, 8}));
  EXPECT_TRUE(Invalid(Status(), {"ring"}));
  EXPECT_TRUE(compressor.state.Unwritten());
  compressor.state_ids = {2, 0};
  Must(compressor.Try(rows, {0, 0}, {8, 20}));
  EXPECT_TRUE(Invalid(Status(), {"page"}));
  EXPECT_TRUE(Identical(compressor.pages.Stored(0), alone.pages.Stored(0)));

  RawRows spoiled = rows;
  spoiled.gates.data[40] = kNaN;
  Must(compressor.Try(spoiled, {0, 0}, {8, 0}));
  EXPECT_TRUE(Invalid(Status(), {"finite"}));
  spoiled.gates.data[40] = 0;
  EXPECT_LT(RelativeError(compressor.pages.Stored(0).Rows(0, 2),
                          CompressedEntries(spoiled.Rows(0, 8), {})),
            1e-6);
}

TEST_F(GpuCompress, StaysWithinItsRowsWhateverTheOffsets) {
  const RawRows rows = GaussianRawRows(8, 4, 32, random());
  for (const std::vector<int64_t>& offsets :
       {std::vector<int64_t>{0, 9, 8}, {-4, -1, 8}, {0, 1 << 30, 1 << 30}}) {
    PagedCompressor compressor(context(), {"f32", 2}, 4, 16);
    Borrowed in;
    auto open = Sized<kvs_open_windows>();
    open.ratio = 4;
    open.state = compressor.state.get();
    open.lengths = in.Integers({0, 0});
    Must(kvs_compress(context(), in.Floats(rows.values), in.Floats(rows.gates),
                      in.Integers(offsets), nullptr, nullptr, &open, compressor.pages.get(),
                      nullptr));
    EXPECT_TRUE(Invalid(Status(), {"offsets"}));
    EXPECT_TRUE(compressor.state.Unwritten());
  }
}

// Otherwise the general kernels would pass the other tests in their place.
TEST_F(GpuEntries, TheTiledKernelsPassTheirSelfChecks) {
  auto device = Sized<kvs_device_info>();
  Must(kvs_context_get_device_info(context(), &device));
  EXPECT_EQ(device.disabled_kernels & (KVS_KERNELS_INDEXER | KVS_KERNELS_LATENT), 0);
}

TEST_F(GpuEntries, TheGeneralKernelsStandInForFamiliesThatAreOff) {
  const Context general = ContextWithout(KVS_KERNELS_INDEXER | KVS_KERNELS_LATENT);
  PagedEntries pages(general.get(), {"fp8_latent"}, {Gaussian({20, 128}, random())});
  const IndexerCall scoring(1, 3, 128, random());
  EXPECT_LT(RelativeError(scoring.AllScores(general.get(), pages, 20),
                          IndexerScores(scoring.queries, scoring.weights, pages.Stored(0))),
            1e-6);
  LatentCall call(1, 3, 128, random());
  call.offsets = {0, 1};
  call.cutoff = {20};
  call.tolerance = 1e-6;
  Must(call.TryPages(general.get(), nullptr, &pages));
  call.Check({}, {pages.Stored(0)});
}

// Sizes that are no power of two take more shared memory to rotate, and 1,020 nearly all of AMD's.
TEST_F(GpuEntries, TheGeneralKernelsTakeTheWidestEntries) {
  for (const auto& [format, dim] : {std::pair{"fib4", 40}, {"fib4", 1020}, {"fp8_latent", 1024}}) {
    PagedEntries pages(context(), {format, 3}, {Gaussian({9, dim}, random())});
    const IndexerCall scoring(1, 3, dim, random());
    EXPECT_LT(RelativeError(scoring.AllScores(context(), pages, 9),
                            IndexerScores(scoring.queries, scoring.weights, pages.Stored(0))),
              1e-5)
        << dim;
    LatentCall call(1, 3, dim, random());
    call.offsets = {0, 1};
    call.cutoff = {9};
    call.frequencies = RopeFrequencies(dim / 2);
    call.positions = {70};
    call.tolerance = 1e-5;
    Must(call.TryPages(context(), nullptr, &pages));
    call.Check({}, {pages.Stored(0)});
  }
}

// Each replay compresses four more tokens, snaps the queries, chooses entries and attends to them.
TEST_F(GpuEntries, AStepOverTheCallersPagesReplaysInAGraph) {
  const RawRows raw = GaussianRawRows(12, 4, 32, random());
  PagedEntries pages(context(), {"bf16", 40}, {Array({3, 32})});
  Tensor state(Shape{1, 8, 128});
  Tensor values(Shape{4, 64});
  Tensor gates(Shape{4, 64});
  Tensor length(Shape{1}, Type::kInt32);
  Tensor cutoff(Shape{1}, Type::kInt32);
  Tensor snapped(Shape{1, 3, 32});
  Tensor indices(Shape{1, 2}, Type::kInt32);
  Tensor output(Shape{1, 3, 32});
  const IndexerCall scoring(1, 3, 32, random());
  Borrowed in;
  const kvs_tensor* bias = in.Floats(raw.bias);
  const kvs_transform* snap = in.Transform({.snap = "fp4"});
  kvs_indexer_rows rows = scoring.Describe(in);
  const kvs_tensor* queries = std::exchange(rows.queries, snapped.get());
  rows.cutoff = cutoff.get();
  auto open = Sized<kvs_open_windows>();
  open.ratio = 4;
  open.state = state.get();
  open.lengths = length.get();
  auto keys = Sized<kvs_latent_keys>();
  keys.entries = pages.get();
  auto options = Sized<kvs_latent_options>();
  options.indices = indices.get();
  for (Tensor* tensor : {&values, &gates, &output}) tensor->get();
  const CapturedEntryCalls step(context(), [&](void* stream) {
    Must(kvs_compress(context(), values.get(), gates.get(), nullptr, bias, nullptr, &open,
                      pages.get(), stream));
    Must(kvs_transform_vectors(context(), queries, nullptr, snap, snapped.get(), stream));
    Must(kvs_indexer_top_k(context(), &rows, nullptr, pages.get(), indices.get(), nullptr, stream));
    Must(kvs_attention_latent(context(), queries, nullptr, &keys, &options, output.get(), stream));
  });

  for (const int64_t end : {4, 8, 12}) {
    Overwrite(values, raw.values.Rows(end - 4, end), Type::kF32);
    Overwrite(gates, raw.gates.Rows(end - 4, end), Type::kF32);
    Overwrite(length, Array({1}, static_cast<float>(end - 4)), Type::kInt32);
    Overwrite(cutoff, Array({1}, static_cast<float>(end) / 4), Type::kInt32);
    step.Replay();
    const Array entries = pages.Stored(0).Rows(0, end / 4);
    pages.get();
    EXPECT_LT(RelativeError(entries, CompressedEntries(raw.Rows(0, end), {})),
              RoundingError(Type::kBf16));
    const Array best =
        SortedTopK(IndexerScores(Snapped(scoring.queries, "fp4"), scoring.weights, entries), 2)
            .indices;
    EXPECT_TRUE(Identical(indices.Read(), best));
    Array chosen({0, 32});
    for (const float index : best.data) {
      if (index >= 0)
        chosen.Extend(entries.Rows(static_cast<int64_t>(index), static_cast<int64_t>(index) + 1));
    }
    EXPECT_LT(
        RelativeError(output.Read(),
                      LatentAttention(scoring.queries, {chosen}, {}, 1 / std::sqrt(32), 32).output),
        kTwoTermError);
  }
}

TEST_F(GpuEntries, ACallOnACacheIsRefusedInACaptureAndLeavesNothingInTheGraph) {
  const Cache cache(context(), {EntryLayer(16, "bf16", 1, 8)});
  const Sequence sequence = cache.NewSequence();
  kvs_sequence* self = sequence.get();
  Borrowed in;
  const kvs_tensor* queries = in.Floats(Gaussian({1, 1, 16}, random()));
  const kvs_tensor* latents = in.Floats(Array({1, 16}, kNaN));  // Any kernel would report it.
  Tensor output(Shape{1, 1, 16});
  output.get();
  const CapturedEntryCalls calls(context(), [&](void* stream) {
    EXPECT_TRUE(Fails(kvs_batch_attend_latent(&self, 1, nullptr, 0, -1, queries, latents, nullptr,
                                              output.get(), stream),
                      KVS_FAILED_PRECONDITION, {"captured"}));
  });
  calls.Replay();
  EXPECT_EQ(sequence.Length(), 0);
  EXPECT_TRUE(output.Unwritten());
}

// Its temporary buffers are made, filled and freed on another stream than the caller's.
TEST_F(GpuEntries, ACacheGivesTheSameOnAStreamOfTheCallers) {
  const Cache cache(context(), {EntryLayer(32, "bf16", 1, 8), EntryLayer(32, "bf16", 4)});
  const RawRows raw = GaussianRawRows(5, 4, 32, random());
  Borrowed in;
  const kvs_tensor* values = in.Floats(raw.values);
  const kvs_tensor* gates = in.Floats(raw.gates);
  const kvs_tensor* queries = in.Floats(Gaussian({5, 2, 32}, random()));
  const kvs_tensor* latents = in.Floats(Gaussian({5, 32}, random()));
  void* own = nullptr;
  Must(kvs_stream_create(context(), &own));
  std::vector<Array> outputs;
  for (void* stream : {own, static_cast<void*>(nullptr)}) {
    const Sequence sequence = cache.NewSequence();
    kvs_sequence* self = sequence.get();
    Tensor output(Shape{5, 2, 32});
    for (int step = 0; step < 2; ++step) {
      Must(kvs_batch_compress(&self, 1, nullptr, 1, values, gates, nullptr, nullptr, stream));
      Must(kvs_batch_attend_latent(&self, 1, nullptr, 0, 1, queries, latents, nullptr, output.get(),
                                   stream));
    }
    Must(kvs_context_check(context(), stream));
    outputs.push_back(output.Read());
  }
  kvs_stream_destroy(context(), own);
  EXPECT_TRUE(Identical(outputs[0], outputs[1]));
}

}  // namespace
}  // namespace kvsift::test
