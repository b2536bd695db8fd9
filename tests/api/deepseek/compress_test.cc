// The transforms, the packed formats and the window compressor, against float64.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/entry_calls.h"
#include "support/errors.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Transform);
KVSIFT_KERNEL_SUITE(Compress);
using CompressRules = ContextTest;

kvs_error* TryTransform(kvs_context* context, const Array& vectors,
                        const std::vector<int64_t>& positions, const TransformSteps& steps,
                        Tensor& output) {
  Borrowed in;
  return kvs_transform_vectors(context, in.Floats(vectors), in.Integers(positions),
                               in.Transform(steps), output.get(), nullptr);
}

Array RunTransform(kvs_context* context, const Array& vectors, const TransformSteps& steps,
                   const std::vector<int64_t>& positions = {}) {
  Tensor output(vectors.shape);
  Must(TryTransform(context, vectors, positions, steps, output));
  return output.Read();
}

TransformSteps NormAndRope(int64_t dim, Random& random) {
  return {.norm_weights = Gaussian({dim}, random), .frequencies = RopeFrequencies(dim / 4)};
}

TEST_P(Transform, EachStepMatchesItsDefinition) {
  const std::vector<int64_t> positions = {0, 1, -77, 1048575};
  for (const int64_t dim : {4, 128}) {
    const Array vectors = Gaussian({4, 3, dim}, random());
    TransformSteps all = NormAndRope(dim, random());
    all.hadamard = true;
    for (const TransformSteps& steps : {TransformSteps{.norm = true},
                                        {.frequencies = all.frequencies},
                                        {.hadamard = true},
                                        all}) {
      EXPECT_LT(RelativeError(RunTransform(context(), vectors, steps, positions),
                              Transformed(vectors, positions, steps)),
                3e-7);
    }
  }
}

TEST_P(Transform, SnappingAndTheCodecsRoundAsDefined) {
  Array vectors({0, 1, 512});
  for (const float size : {0.0F, 1e-30F, 1e-5F, 1.0F, 300.0F, 1e28F})
    vectors.Extend(Gaussian({3, 1, 512}, random()).Scaled(size));
  for (const auto& [format, bytes] :
       {std::pair{"fp4", 272}, {"fp8_scaled", 516}, {"fp8_latent", 584}}) {
    const Array expected = Snapped(vectors, format);
    EXPECT_TRUE(Identical(RunTransform(context(), vectors, {.snap = format}), expected)) << format;
    const Codec codec(context(), format, 512);
    EXPECT_EQ(codec.info().record_bytes, bytes);
    Array rows = vectors;
    rows.shape = {vectors.rows(), 512};
    EXPECT_EQ(codec.Decode(codec.Encode(rows)).data, expected.data) << format;
  }
}

TEST_P(Transform, Fp4TiesGoToTheEvenCode) {
  Array vector({1, 32});
  std::ranges::copy(std::vector<float>{0.25, 0.75, 1.25, 1.75, 2.5, -3.5, 5, 6},
                    vector.data.begin());
  Records expected = {0x20, 0x42, 0xE4, 0x76};
  expected.resize(16);
  expected.push_back(127 + 3);
  EXPECT_EQ(Codec(context(), "fp4", 32).Encode(vector.Scaled(8)), expected);
}

TEST_P(Compress, MatchesFloat64AndDoesNotDependOnTheChunking) {
  for (const int64_t ratio : {4, 128}) {
    const Cache cache(context(), {EntryLayer(40, "f32", ratio)});
    RawRows rows = GaussianRawRows(399, ratio, 40, random());
    rows.gates.data[300] = 200;  // Its exponential is beyond f32.
    const TransformSteps steps = NormAndRope(40, random());
    const Sequence whole = cache.NewSequence();
    Must(TryCompress(whole, rows, 0, steps));
    EXPECT_LT(RelativeError(ReadEntries(whole), CompressedEntries(rows, steps)), 1e-6);

    const Sequence chunked = cache.NewSequence();
    for (const int64_t end : {1, 3, 4, 4, 5, 18, 127, 128, 129, 300, 383, 384, 399})
      Must(TryCompress(chunked, rows.Rows(chunked.Length(), end), 0, steps));
    EXPECT_TRUE(Identical(ReadEntries(chunked), ReadEntries(whole)));
  }
}

TEST_P(Compress, StoresEntriesPackedAsTheyAre) {
  const Cache cache(context(),
                    {EntryLayer(128, "f32", 4), EntryLayer(128, "fp4", 4),
                     EntryLayer(128, "fp8_latent", 4), EntryLayer(512, "fp8_latent", 128)});
  EXPECT_EQ(cache.Info(1).unsealed_page_bytes, 68 * kPage);
  EXPECT_EQ(cache.Info(3).unsealed_page_bytes, 584 * kPage);
  const RawRows rows = GaussianRawRows(1030, 4, 128, random());
  const Sequence sequence = cache.NewSequence();
  for (const int64_t layer : {0, 1, 2})
    Must(TryCompress(sequence, rows, layer, {.norm = true, .hadamard = true}));
  EXPECT_TRUE(Identical(ReadEntries(sequence, 1), Snapped(ReadEntries(sequence), "fp4")));
  EXPECT_TRUE(Identical(ReadEntries(sequence, 2), Snapped(ReadEntries(sequence), "fp8_latent")));
  EXPECT_EQ(cache.Usage().sealed_pages, 0);
}

// Forks, cuts and ragged batches at random, beside the tokens that each sequence should have.
TEST_F(CompressRules, OpenWindowsFollowForksAndTruncation) {
  for (const int64_t ratio : {4, 128}) {
    const Cache cache(context(), {EntryLayer(8, "f32", ratio)});
    const RawRows none = GaussianRawRows(0, ratio, 8, random());
    std::vector<Sequence> sequences;
    sequences.reserve(3);
    for (int i = 0; i < 3; ++i) sequences.push_back(cache.NewSequence());
    std::vector<RawRows> tokens(3, none);
    std::vector<int64_t> longest(3);
    for (int step = 0; step < 30; ++step) {
      RawRows batch = none;
      std::vector<int64_t> offsets = {0};
      for (size_t i = 0; i < 3; ++i) {
        const RawRows more = GaussianRawRows(random().Between(0, 90), ratio, 8, random());
        for (RawRows* rows : {&batch, &tokens[i]}) {
          rows->values.Extend(more.values);
          rows->gates.Extend(more.gates);
        }
        offsets.push_back(batch.values.rows());
        longest[i] = std::max(longest[i], tokens[i].values.rows());
      }
      Borrowed in;
      Must(kvs_batch_compress(Handles(sequences).data(), 3, offsets.data(), 0,
                              in.Floats(batch.values), in.Floats(batch.gates), in.Floats(none.bias),
                              nullptr, nullptr));
      const int64_t from = random().Between(0, 2);
      const int64_t to = random().Between(0, 2);
      sequences[to] = sequences[from].Fork();
      longest[to] = longest[from];
      const int64_t length =
          random().Between(std::max<int64_t>(longest[to] - 64, 0), sequences[to].Length());
      sequences[to].Truncate(length);
      tokens[to] = tokens[from].Rows(0, length);
    }
    for (size_t i = 0; i < 3; ++i)
      EXPECT_LT(RelativeError(ReadEntries(sequences[i]), CompressedEntries(tokens[i], {})), 1e-6);
    sequences.clear();
    EXPECT_EQ(cache.BytesUsed(), 0);
  }
}

TEST_F(CompressRules, ACutIsRefusedOnceItsRawRowsAreGone) {
  const Cache cache(context(), {EntryLayer(8, "f32", 128)});
  const RawRows rows = GaussianRawRows(1000, 128, 8, random());
  const Sequence sequence = cache.NewSequence();
  Must(TryCompress(sequence, rows));
  const Array before = ReadEntries(sequence);
  EXPECT_TRUE(Fails(kvs_sequence_truncate(sequence.get(), 300), KVS_FAILED_PRECONDITION, {"300"}));
  EXPECT_EQ(sequence.Length(), 1000);
  for (const int64_t length : {936, 0}) {
    sequence.Truncate(length);
    Must(TryCompress(sequence, rows.Rows(length, 1000)));
    EXPECT_TRUE(Identical(ReadEntries(sequence), before));
  }
}

TEST_F(CompressRules, AFailedCallChangesNothing) {
  const Cache cache(context(), {EntryLayer(8, "f16", 4), EntryLayer(8, "f16", 1)}, Budget(1 << 16));
  const RawRows rows = GaussianRawRows(20000, 4, 8, random());
  const Sequence sequence = cache.NewSequence();
  Must(TryCompress(sequence, rows.Rows(0, 7)));
  const int64_t used = cache.BytesUsed();
  RawRows next = rows.Rows(7, 300);
  EXPECT_TRUE(Fails(TryCompress(sequence, rows), KVS_RESOURCE_EXHAUSTED, {"bytes"}));
  EXPECT_TRUE(Invalid(TryCompress(sequence, next, 1), {"ratio 1"}));
  EXPECT_TRUE(Invalid(sequence.TryAppend({Array({1, 1, 8}), Array({1, 1, 8})}), {"ratio"}));
  EXPECT_TRUE(Invalid(TryCompress(sequence, next, 0, {.frequencies = Array({5})}), {"pairs"}));
  EXPECT_TRUE(Invalid(TryCompress(sequence, next, 0, {.snap = "bf16"}), {"snap"}));
  if (GpuUnderTest() == nullptr) {  // A GPU skips bad contents.
    EXPECT_TRUE(Invalid(TryCompress(sequence, {next.values.Scaled(1e6), next.gates, next.bias}),
                        {"entries"}));
    next.gates.data.back() = kInf;
    EXPECT_TRUE(Invalid(TryCompress(sequence, next), {"gates"}));
  }
  EXPECT_EQ(cache.BytesUsed(), used);
  Must(TryCompress(sequence, rows.Rows(7, 40)));
  EXPECT_LT(RelativeError(ReadEntries(sequence), CompressedEntries(rows.Rows(0, 40), {})), 1e-3);
}

TEST_F(CompressRules, UnsupportedRatiosAndSizesAreRefused) {
  const kvs_layer layer = EntryLayer(8, "f32", 8);
  const kvs_layer* layers = &layer;
  const kvs_cache_options options = Budget();
  kvs_cache* cache = nullptr;
  EXPECT_TRUE(Invalid(kvs_cache_create(context(), &layers, 1, &options, &cache), {"ratio", "128"}));
  const Array vectors({1, 1, 24});
  Tensor output(vectors.shape);
  EXPECT_TRUE(Invalid(TryTransform(context(), vectors, {}, {.hadamard = true}, output), {"24"}));
  EXPECT_TRUE(Invalid(TryTransform(context(), vectors, {}, {.snap = "fp4"}, output), {"32"}));
  EXPECT_TRUE(Invalid(TryTransform(context(), vectors, {}, {.frequencies = Array({2})}, output),
                      {"positions"}));
  EXPECT_TRUE(output.Unwritten());
}

TEST_P(Compress, TheCallersPagesGetWhatACacheStores) {
  for (const int64_t ratio : {4, 128}) {
    for (const Paging& paging : {Paging{"bf16", 3}, {"fp4", 2, true}, {"fib4", 64}}) {
      const RawRows rows = GaussianRawRows(390, ratio, 32, random());
      PagedCompressor compressor(context(), paging, ratio, 390);
      Must(compressor.Try(rows, {0, 0}, {3, 200}));
      Must(compressor.Try(GaussianRawRows(390, ratio, 32, random()), {3, 200}, {3, 205}));
      Must(compressor.Try(rows, {3, 200}, {255, 201}));  // Takes those five back.
      Must(compressor.Try(rows, {255, 201}, {390, 390}));
      const Sequence sequence =
          Cache(context(), {EntryLayer(32, paging.format.c_str(), ratio)}).NewSequence();
      Must(TryCompress(sequence, rows));
      for (const int64_t request : {0, 1})
        EXPECT_TRUE(Identical(compressor.pages.Stored(request), ReadEntries(sequence)));
    }
  }
}

TEST_F(CompressRules, BadPagesAndRingsAreRefusedBeforeAnythingIsWritten) {
  const RawRows rows = GaussianRawRows(40, 4, 32, random());
  PagedCompressor compressor(context(), {"f32", 2}, 4, 16);
  const std::vector<uint8_t> before = compressor.pages.bytes();
  EXPECT_TRUE(Fails(compressor.Try(rows, {0, 0}, {8, 20}), KVS_OUT_OF_RANGE, {"page_table[1, 2]"}));
  EXPECT_TRUE(
      Fails(compressor.Try(rows, {0, 20}, {8, 28}), KVS_OUT_OF_RANGE, {"lengths[1] is 20"}));
  compressor.state_ids = {0, 3};
  EXPECT_TRUE(Fails(compressor.Try(rows, {0, 0}, {8, 8}), KVS_OUT_OF_RANGE, {"state_ids[1] is 3"}));
  compressor.state_ids = {1, 1};
  EXPECT_TRUE(Invalid(compressor.Try(rows, {0, 0}, {8, 8}), {"state_ids", "twice"}));
  compressor.ratio = 8;
  EXPECT_TRUE(Invalid(compressor.Try(rows, {0, 0}, {8, 8}), {"ratio is 8", "4 or 128"}));
  EXPECT_EQ(compressor.pages.bytes(), before);
  EXPECT_TRUE(compressor.state.Unwritten());
}

}  // namespace
}  // namespace kvsift::test
