// A GPU writes the CPU's bytes and reads the CPU's values, and survives contents that the CPU
// refuses.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/errors.h"
#include "support/index_files.h"
#include "support/store.h"

namespace kvsift::test {
namespace {

using GpuCodecs = GpuTest;
using GpuPages = GpuTest;

// Runs `work` with a new context on the CPU.
template <class Work>
auto DoneOnCpu(Work work) {
  const UseCpu cpu;
  return work(MakeContext().get());
}

// Among ordinary rows: zeros, tiny and huge values, a constant, and one channel alone.
Array AwkwardVectors(int64_t count, int64_t dim, float largest, Random& random) {
  Array vectors = Gaussian({count, dim}, random);
  for (int64_t i = 0; i < dim; ++i) {
    vectors.Vector(0)[i] = i % 2 == 0 ? 0.0F : -0.0F;
    vectors.Vector(1)[i] *= 0x1p-101F;
    vectors.Vector(2)[i] *= 0x1p-130F;
    vectors.Vector(3)[i] *= largest / 8;
    vectors.Vector(4)[i] = 1;
    vectors.Vector(5)[i] = i == dim / 2 ? -largest : 0;
  }
  return vectors;
}

void ExpectTheCpusCodec(kvs_context* gpu, const char* format, const Array& vectors) {
  SCOPED_TRACE(testing::Message() << format << " at size " << vectors.dim());
  const bool fib = std::string_view(format).starts_with("fib");
  auto options = Sized<kvs_codec_options>();
  options.scale_rule = fib ? KVS_SCALE_UNBIASED : 0;
  options.search_gains = fib ? 1 : 0;
  options.iterations = std::string_view(format).starts_with("fib(") ? 1 : 0;
  const auto run = [&](kvs_context* context) {
    const Codec codec(context, format, vectors.dim(), options);
    const Records records = codec.Encode(vectors);
    Array floats = codec.Decode(records);
    if (fib) floats.Extend(codec.Rotate(vectors));
    if (fib) floats.Extend(codec.Rotate(vectors, true));
    return std::pair(records, floats);
  };
  const auto [records, floats] = run(gpu);
  const auto [cpu_records, cpu_floats] = DoneOnCpu(run);
  EXPECT_TRUE(records == cpu_records);
  EXPECT_TRUE(Identical(floats, cpu_floats));
}

TEST_F(GpuCodecs, EveryFormatHasTheCpusBits) {
  for (const int64_t dim : {12, 128}) {
    const Array vectors = AwkwardVectors(19, dim, 0x1p100F, random());
    for (const char* format : kNamedFibFormats) ExpectTheCpusCodec(context(), format, vectors);
    for (const char* format : {"f32", "bf16", "fp8_scaled", "fib(4,11)", "fib(2,600)"})
      ExpectTheCpusCodec(context(), format, vectors);
  }
  for (const char* format : {"fib5", "fib(1,3)", "fib(7,32)", "fp8_scaled"})
    ExpectTheCpusCodec(context(), format, AwkwardVectors(9, 21, 0x1p100F, random()));
  for (const char* format : {"fp4", "fp8_latent"})
    ExpectTheCpusCodec(context(), format, AwkwardVectors(19, 576, 0x1p100F, random()));
  ExpectTheCpusCodec(context(), "f16", AwkwardVectors(19, 21, 65504, random()));
  ExpectTheCpusCodec(context(), "fp8", AwkwardVectors(19, 21, 448, random()));
  ExpectTheCpusCodec(context(), "fib8", AwkwardVectors(6, 1, 1, random()));
}

TEST_F(GpuCodecs, VectorsTooLongForSharedMemory) {
  ExpectTheCpusCodec(context(), "fib6", Gaussian({21, 16384}, random()));
  ExpectTheCpusCodec(context(), "fib2", Gaussian({3, 12288}, random()));
}

TEST_F(GpuCodecs, ABadValueIsReportedAndTakenAsZero) {
  for (const auto& [format, bad] : {std::pair("fib4", kNaN),
                                    {"fib8", 0x1p101F},
                                    {"fp4", -kInf},
                                    {"f16", 65505.0F},
                                    {"fp8", -449.0F},
                                    {"f32", kInf}}) {
    const Codec codec(context(), format, 32);
    Array vectors = Gaussian({3, 32}, random());
    vectors.data.back() = 0;
    const Records expected = codec.Encode(vectors);
    Must(Status());
    vectors.data.back() = bad;
    EXPECT_TRUE(codec.Encode(vectors) == expected) << format;
    EXPECT_TRUE(Invalid(Status(), {"not finite or is too large"})) << format;
  }
}

TEST_F(GpuCodecs, ABadRecordIsReportedAndDecodesToZero) {
  // Six codes of three bits, six bits of padding, and the scale.
  const Codec codec(context(), "fib(2,5)", 12);
  const Records good = codec.Encode(Gaussian({3, 12}, random()));
  ASSERT_EQ(good.size(), 15U);
  Array expected = codec.Decode(good);
  Must(Status());
  std::ranges::fill(expected.Vector(1), 0.0F);
  for (const auto& [byte, bits] : {std::pair(5, 0x07), {7, 0x04}, {9, 0x80}, {9, 0x7F}}) {
    Records bad = good;
    bad[byte] |= bits;
    if (byte == 9) bad[8] |= 0x80;
    EXPECT_TRUE(Identical(codec.Decode(bad), expected)) << byte;
    EXPECT_TRUE(Invalid(Status(), {"bad code or scale"})) << byte;
  }
}

// The file after each of: a prompt, a token, a fork's own token, and cuts into a sealed page that
// are followed by few tokens and by enough to seal it again.
std::vector<std::string> FilesOfOneLife(const Model& model) {
  std::vector<std::string> files;
  const auto feed = [&](const Sequence& sequence, int64_t length) {
    Must(model.TryFeed(sequence, CountingIds(length)));
    files.push_back(Saved(sequence));
  };
  const Sequence sequence = model.cache().NewSequence();
  feed(sequence, 191);
  feed(sequence, 192);
  feed(sequence, 197);
  feed(sequence.Fork(), 198);
  for (const int64_t length : {104, 193}) {
    const Sequence fork = sequence.Fork();
    fork.Truncate(101);
    feed(fork, length);
  }
  return files;
}

void ExpectTheCpusPages(kvs_context* gpu, const std::vector<kvs_layer>& layers,
                        const kvs_cache_options& options = Budget(1 << 24)) {
  const Model model(gpu, layers, options);
  const std::vector<std::string> files = FilesOfOneLife(model);
  const auto [cpu_files, cpu_contents] = DoneOnCpu([&](kvs_context* cpu) {
    const Model twin(cpu, layers, options);
    return std::pair(FilesOfOneLife(twin), twin.Contents(twin.Load(files.back())));
  });
  for (size_t i = 0; i < files.size(); ++i) EXPECT_TRUE(files[i] == cpu_files[i]) << "file " << i;
  EXPECT_TRUE(model.Contents(model.Load(cpu_files.back())) == cpu_contents);
}

TEST_F(GpuPages, EveryFormatHasTheCpusBytes) {
  for (const auto& [keys, values, index] : {std::tuple("fib4", "fib3", "fib1"),
                                            {"fib2", "fib5", "fib4"},
                                            {"fib6", "f32", "fib2"},
                                            {"fib8", "fp8", "fib(2,5)"},
                                            {"fp8", "fib1", "fib5"},
                                            {"bf16", "fib(3,10)", "fib1"}}) {
    SCOPED_TRACE(keys);
    ExpectTheCpusPages(context(), {IndexedLayer(Layer(1, 24, keys, values), index)});
  }
}

TEST_F(GpuPages, HeadsSlicesAndRecentTypesHaveTheCpusBytes) {
  kvs_layer sliced = Layer(1, 72);
  sliced.value_dim = 64;
  sliced.flags = KVS_LAYER_VALUES_IN_KEYS;
  kvs_layer unequal = Layer(3, 8, "fib4", "f16");
  unequal.value_dim = 16;
  kvs_cache_options options = Budget(1 << 24);
  options.recent_format = "bf16";
  ExpectTheCpusPages(context(), {sliced, unequal, Layer(2, 8, "f32")}, options);
}

TEST_F(GpuPages, WideHeadsHaveTheCpusBytes) {
  ExpectTheCpusPages(context(), {IndexedLayer(Layer(1, 1024, "fib8", "fib2"))});
  ExpectTheCpusPages(context(), {Layer(1, 576, "fib5", "fp8")});
}

TEST_F(GpuPages, EntriesHaveTheCpusBytes) {
  ExpectTheCpusPages(context(), {EntryLayer(96, "fp4", 1), EntryLayer(8, "fp8_scaled", 1),
                                 EntryLayer(128, "fp8_latent", 1), EntryLayer(8, "fib3", 1),
                                 EntryLayer(8, "f16", 1)});
}

TEST_F(GpuPages, AnIndexHasTheCpusBytesAndLoadsOnEither) {
  const Tokens tokens = GaussianTokens(Layer(2, 16), 70, random());
  for (const char* values : {"fib4", "fp8", "f16"}) {
    kvs_index_options options = IndexOptions(values[1] == 'i' ? "fib1" : "fib4");
    options.value_format = values;
    const auto save = [&](kvs_context* context) {
      return SavedIndex(Index(context, tokens.keys, options, &tokens.values));
    };
    const std::string file = save(context());
    EXPECT_TRUE(file == DoneOnCpu(save)) << values;
    const auto read = [&](kvs_context* context) {
      return LoadedIndex(context, OpenBytes(file)).Read();
    };
    EXPECT_TRUE(Identical(read(context()), DoneOnCpu(read))) << values;
  }
}

TEST_F(GpuPages, MoreWritesThanOneLaunchHolds) {
  const kvs_layer layer = Layer(1, 8, "fp8");
  const Tokens tokens = GaussianTokens(layer, 116 * kPage, random());
  for (const kvs_layer& each : {layer, Layer(1, 8, "f16")}) {
    const auto save = [&](kvs_context* context) {
      return Saved(Cache(context, {each}, Budget(1 << 20)).NewSequence(tokens));
    };
    EXPECT_TRUE(save(context()) == DoneOnCpu(save));
  }
}

TEST_F(GpuPages, ABadValueIsReportedAndStoredAsZero) {
  const kvs_layer layer = IndexedLayer(Layer(1, 8));
  const Cache cache(context(), {layer}, Budget(1 << 20));
  Tokens clean = GaussianTokens(layer, 3 * kPage, random());
  // Page 1 is sealed at once, and the others are not.
  clean.keys.Vector(70)[7] = clean.values.Vector(127)[0] = clean.keys.Vector(191)[3] = 0;
  const std::string expected = Saved(cache.NewSequence(clean));
  Must(Status());
  for (int place = 0; place < 3; ++place) {
    Tokens bad = clean;
    if (place == 0) bad.keys.Vector(70)[7] = kNaN;
    if (place == 1) bad.values.Vector(127)[0] = -kInf;
    if (place == 2) bad.keys.Vector(191)[3] = 65505;
    EXPECT_TRUE(Saved(cache.NewSequence(bad)) == expected) << place;
    EXPECT_TRUE(Invalid(Status(), {"not finite or is too large"})) << place;
  }
}

TEST_F(GpuPages, ABadEntryIsReportedAndStoredAsZero) {
  const Cache cache(context(), {EntryLayer(32, "fp4", 1)}, Budget(1 << 20));
  Tokens entries = GaussianTokens(Layer(1, 32), 3, random());
  entries.keys.data[40] = 0;
  const std::string expected = Saved(cache.NewSequence(entries));
  entries.keys.data[40] = kInf;
  EXPECT_TRUE(Saved(cache.NewSequence(entries)) == expected);
  EXPECT_TRUE(Invalid(Status(), {"not finite or is too large"}));
}

}  // namespace
}  // namespace kvsift::test
