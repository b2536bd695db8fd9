// Bad arguments to the calls that make and describe handles, and the growth of option structs.
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <limits>
#include <string>

#include "support/cache.h"
#include "support/codec.h"
#include "support/errors.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

using BadOptions = ContextTest;
using StructSize = ContextTest;
KVSIFT_KERNEL_SUITE(BadVectors);

// Calls `create` with a handle that is not null, checks that failure nulls it, and frees success.
template <typename Handle, typename Create>
kvs_error* TryCreate(void (*destroy)(Handle*), const Create& create) {
  char placeholder = 0;
  auto* handle = reinterpret_cast<Handle*>(&placeholder);
  kvs_error* error = create(&handle);
  EXPECT_EQ(handle == nullptr, error != nullptr);
  if (error == nullptr) destroy(handle);
  return error;
}

kvs_error* TryContext(const kvs_context_options* options) {
  return TryCreate(kvs_context_destroy, [&](auto out) { return kvs_context_create(options, out); });
}

kvs_error* TryCodec(kvs_context* context, const char* format, int64_t dim,
                    const kvs_codec_options* options = nullptr) {
  return TryCreate(kvs_codec_destroy,
                   [&](auto out) { return kvs_codec_create(context, format, dim, options, out); });
}

kvs_error* TryCache(kvs_context* context, const kvs_layer* const* layers, int64_t count,
                    const kvs_cache_options* options) {
  return TryCreate(kvs_cache_destroy, [&](auto out) {
    return kvs_cache_create(context, layers, count, options, out);
  });
}

kvs_error* TryCache(kvs_context* context, const kvs_layer& layer,
                    const kvs_cache_options& options) {
  const kvs_layer* pointer = &layer;
  return TryCache(context, &pointer, 1, &options);
}

template <typename Struct, typename Field, typename Value>
Struct With(Struct original, Field Struct::*field, Value value) {
  original.*field = static_cast<Field>(value);
  return original;
}

TEST_F(BadOptions, NullHandlesAreHarmlessWhereDocumented) {
  kvs_error_destroy(nullptr);
  kvs_context_destroy(nullptr);
  kvs_codec_destroy(nullptr);
  kvs_cache_destroy(nullptr);
  kvs_sequence_destroy(nullptr);
  EXPECT_EQ(kvs_error_code(nullptr), KVS_OK);
  EXPECT_STREQ(kvs_error_message(nullptr), "");
  EXPECT_EQ(kvs_context_threads(nullptr), 0);
  EXPECT_STREQ(kvs_context_instruction_set(nullptr), "");
  EXPECT_EQ(kvs_codec_codebook(nullptr), nullptr);
}

TEST_F(BadOptions, Context) {
  using Options = kvs_context_options;
  const auto with = [](auto field, auto value) {
    const Options options = With(Sized<Options>(), field, value);
    return TryContext(&options);
  };
  EXPECT_TRUE(Invalid(with(&Options::threads, -2), {"threads", "-2"}));
  EXPECT_TRUE(Invalid(with(&Options::threads, 1025), {"threads", "1025"}));
  EXPECT_TRUE(Fails(with(&Options::device, "abacus"), KVS_UNIMPLEMENTED, {"device", "abacus"}));
  EXPECT_TRUE(Fails(with(&Options::instruction_set, "mmx"), KVS_UNIMPLEMENTED, {"mmx"}));
  EXPECT_TRUE(Succeeds(with(&Options::device, "cpu")));
  EXPECT_TRUE(Invalid(kvs_context_create(nullptr, nullptr), {"context", "null"}));
}

TEST_F(BadOptions, CodecFormatAndSize) {
  for (const char* format : {"",
                             "q4_0",
                             "fib",
                             "fib0",
                             "fib7",
                             "fib44",
                             "FIB4",
                             "fib(",
                             "fib(2)",
                             "fib(2,)",
                             "fib(2,16",
                             "fib(2,16)x",
                             "fib(0,16)",
                             "fib(-2,16)",
                             "fib(2,1)",
                             "fib(2,65537)",
                             "fib(512,4)",
                             "fib(3,16)",
                             "fib(2,99999999999999999999)",
                             "fib(4294967298,16)"}) {
    EXPECT_TRUE(Invalid(TryCodec(context(), format, 512), {format})) << format;
  }
  for (const int64_t dim : {int64_t{0}, int64_t{-8}, int64_t{16386}, int64_t{1} << 32}) {
    EXPECT_TRUE(Invalid(TryCodec(context(), "fib4", dim), {"dim", std::to_string(dim)}));
  }
  EXPECT_TRUE(Invalid(TryCodec(context(), "fib2", 6), {"fib2", "6"}));
  EXPECT_TRUE(Invalid(TryCodec(context(), nullptr, 8), {"format", "null"}));
  EXPECT_TRUE(Invalid(TryCodec(nullptr, "fib4", 8), {"context", "null"}));
  EXPECT_TRUE(Invalid(kvs_codec_create(context(), "fib4", 8, nullptr, nullptr), {"codec", "null"}));
}

TEST_F(BadOptions, CodecOptions) {
  using Options = kvs_codec_options;
  const auto with = [&](auto field, auto value) {
    const Options options = With(Sized<Options>(), field, value);
    return TryCodec(context(), "fib(2,4)", 8, &options);
  };
  EXPECT_TRUE(Invalid(with(&Options::scale_rule, 3), {"scale_rule", "3"}));
  EXPECT_TRUE(Invalid(with(&Options::restarts, 65), {"restarts", "65"}));
  EXPECT_TRUE(Invalid(with(&Options::restarts, -2), {"restarts", "-2"}));
  EXPECT_TRUE(Invalid(with(&Options::iterations, 1001), {"iterations", "1001"}));
  EXPECT_TRUE(Invalid(with(&Options::iterations, -2), {"iterations", "-2"}));
}

TEST_F(BadOptions, Layer) {
  const auto with = [&](auto field, auto value) {
    return TryCache(context(), With(Layer(2, 64), field, value), Budget());
  };
  for (const int64_t heads : {int64_t{0}, int64_t{-1}, int64_t{1025}, INT64_MAX}) {
    EXPECT_TRUE(Invalid(with(&kvs_layer::kv_heads, heads), {"kv_heads", std::to_string(heads)}));
  }
  for (const int64_t dim : {int64_t{-8}, int64_t{12}, int64_t{1032}, (int64_t{1} << 32) + 64}) {
    EXPECT_TRUE(Invalid(with(&kvs_layer::key_dim, dim), {"key_dim", std::to_string(dim)}));
    EXPECT_TRUE(Invalid(with(&kvs_layer::value_dim, dim), {"value_dim", std::to_string(dim)}));
  }
  EXPECT_TRUE(Invalid(with(&kvs_layer::key_dim, 0), {"key_dim"}));
  EXPECT_TRUE(Invalid(with(&kvs_layer::keys, "int4"), {"keys", "int4"}));
  EXPECT_TRUE(Invalid(with(&kvs_layer::values, "fib(3,8)"), {"values", "fib(3,8)"}));
  EXPECT_TRUE(Invalid(with(&kvs_layer::window, -5), {"window", "-5"}));
  EXPECT_TRUE(Invalid(with(&kvs_layer::flags, 64), {"flags"}));

  kvs_layer sliced = With(Layer(1, 64), &kvs_layer::flags, KVS_LAYER_VALUES_IN_KEYS);
  sliced.value_dim = 72;
  EXPECT_TRUE(Invalid(TryCache(context(), sliced, Budget()), {"value_dim", "72"}));
}

TEST_F(BadOptions, LayerList) {
  const kvs_cache_options options = Budget();
  const kvs_layer good = Layer(1, 8);
  for (const int64_t source : {-1, 1, 2}) {
    const kvs_layer shared = SharedLayer(source);
    const kvs_layer* const layers[] = {&good, &shared, &good};
    EXPECT_TRUE(Invalid(TryCache(context(), layers, 3, &options), {"source_layer"})) << source;
  }
  std::vector<const kvs_layer*> layers(4097, &good);
  EXPECT_TRUE(Succeeds(TryCache(context(), layers.data(), 4096, &options)));
  for (const int64_t count : {0, -1, 4097}) {
    EXPECT_TRUE(Invalid(TryCache(context(), layers.data(), count, &options), {"layer_count"}));
  }
  EXPECT_TRUE(Invalid(TryCache(nullptr, layers.data(), 1, &options), {"context", "null"}));
  EXPECT_TRUE(Invalid(TryCache(context(), nullptr, 1, &options), {"layers", "null"}));
  EXPECT_TRUE(Invalid(TryCache(context(), layers.data(), 1, nullptr), {"options|budget_bytes"}));
  EXPECT_TRUE(Invalid(kvs_cache_create(context(), layers.data(), 1, &options, nullptr), {"cache"}));
  layers[1] = nullptr;
  EXPECT_TRUE(Invalid(TryCache(context(), layers.data(), 2, &options), {"layers[1]", "null"}));
}

TEST_F(BadOptions, Cache) {
  using Options = kvs_cache_options;
  const auto with = [&](const Options& base, auto field, auto value) {
    return TryCache(context(), Layer(1024, 1024), With(base, field, value));
  };
  const Options by_tokens = With(Sized<Options>(), &Options::max_tokens, 100);
  EXPECT_TRUE(Invalid(with(Budget(), &Options::budget_bytes, 0), {"budget_bytes", "max_tokens"}));
  EXPECT_TRUE(Invalid(with(Budget(), &Options::budget_bytes, -7), {"budget_bytes", "-7"}));
  EXPECT_TRUE(Invalid(with(Budget(), &Options::budget_bytes, INT64_MAX), {"budget_bytes"}));
  EXPECT_TRUE(Invalid(with(Budget(), &Options::recent_format, "f32"), {"recent_format", "f32"}));
  EXPECT_TRUE(Invalid(with(Budget(), &Options::recent_tokens, -2), {"recent_tokens", "-2"}));
  EXPECT_TRUE(Invalid(with(Budget(), &Options::max_rollback, -2), {"max_rollback", "-2"}));
  for (const int64_t size : {int64_t{-7}, int64_t{1} << 40, INT64_MAX}) {
    EXPECT_TRUE(Invalid(with(by_tokens, &Options::max_tokens, size), {"max_tokens"})) << size;
  }
  EXPECT_TRUE(Invalid(with(by_tokens, &Options::max_sequences, -7), {"max_sequences", "-7"}));
}

// Sums such as `length - window - max_rollback` must not wrap.
TEST_F(BadOptions, LargestWaitsAndWindowsAreRefusedOrMeanNever) {
  const Tokens tokens = GaussianTokens(Layer(1, 8), 400, random());
  for (const int64_t huge : {int64_t{INT32_MAX}, INT64_MAX}) {
    const kvs_layer layer = WindowedLayer(Layer(1, 8), huge);
    auto options = Sized<kvs_cache_options>();
    options.max_tokens = 400;
    options.recent_tokens = huge;
    options.max_rollback = huge;
    if (kvs_error* error = TryCache(context(), layer, options)) {
      EXPECT_TRUE(Invalid(error, {"window|recent_tokens|max_rollback"}));
      continue;
    }
    EXPECT_TRUE(Identical(Cache(context(), {layer}, options).NewSequence(tokens).Read(),
                          tokens.Rounded(kHalf)));
  }
}

TEST_F(BadOptions, Reports) {
  const Cache cache(context(), {Layer(1, 8)});
  auto usage = Sized<kvs_cache_usage>();
  auto layer_info = Sized<kvs_layer_info>();
  auto codec_info = Sized<kvs_codec_info>();
  EXPECT_TRUE(Invalid(kvs_cache_get_usage(nullptr, &usage), {"cache", "null"}));
  EXPECT_TRUE(Invalid(kvs_cache_get_usage(cache.get(), nullptr), {"usage", "null"}));
  EXPECT_TRUE(Invalid(kvs_cache_get_layer_info(nullptr, 0, &layer_info), {"cache", "null"}));
  EXPECT_TRUE(Invalid(kvs_cache_get_layer_info(cache.get(), 0, nullptr), {"info", "null"}));
  EXPECT_TRUE(
      Fails(kvs_cache_get_layer_info(cache.get(), 1, &layer_info), KVS_OUT_OF_RANGE, {"layer"}));
  EXPECT_TRUE(Invalid(kvs_codec_get_info(nullptr, &codec_info), {"codec", "null"}));
  EXPECT_TRUE(Invalid(kvs_codec_get_info(Codec(context(), "f16", 8).get(), nullptr), {"info"}));
}

TEST_P(BadVectors, NotFiniteOrTooLarge) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const auto& [format, limit] : {std::pair{"f32", std::numeric_limits<float>::max()},
                                      {"f16", 65504.0F},
                                      {"fp8", 448.0F},
                                      {"fib4", 0x1p100F}}) {
    const Codec codec(context(), format, 22);
    for (const int64_t index : {0, 21, 300 * 22 - 1}) {
      const auto encode = [&](float value) {
        Array vectors({300, 22}, 1);
        vectors.data[index] = value;
        Tensor records(Shape{300, codec.info().record_bytes}, Type::kBytes);
        return kvs_codec_encode(codec.get(), Tensor(vectors).get(), records.get(), nullptr);
      };
      EXPECT_TRUE(Succeeds(encode(-limit))) << format;
      for (const float value : {std::nanf(""), kInfinity, -kInfinity, limit * 1.1F}) {
        EXPECT_TRUE(Invalid(encode(value), {"vectors"})) << format << ", " << value;
      }
    }
  }
  // The largest f32 would round to an infinite bf16.
  EXPECT_TRUE(
      Invalid(kvs_codec_encode(Codec(context(), "bf16", 8).get(),
                               Tensor(Array({1, 8}, std::numeric_limits<float>::max())).get(),
                               Tensor(Shape{1, 16}, Type::kBytes).get(), nullptr),
              {"vectors"}));
}

TEST_P(BadVectors, WrongTensors) {
  const Codec fib4(context(), "fib4", 8);
  const kvs_codec* codec = fib4.get();
  Tensor vectors(Array({2, 8}));
  Tensor records(Array({2, 6}), Type::kBytes);
  Tensor wide(Array({2, 16}));
  Tensor tall(Array({3, 8}));
  Tensor floats(Array({2, 6}));
  EXPECT_TRUE(Invalid(kvs_codec_encode(nullptr, vectors.get(), records.get(), nullptr), {"codec"}));
  EXPECT_TRUE(Invalid(kvs_codec_encode(codec, nullptr, records.get(), nullptr), {"vectors"}));
  EXPECT_TRUE(Invalid(kvs_codec_encode(codec, vectors.get(), nullptr, nullptr), {"records"}));
  EXPECT_TRUE(
      Invalid(kvs_codec_encode(codec, wide.get(), records.get(), nullptr), {"vectors", "16"}));
  EXPECT_TRUE(Invalid(kvs_codec_encode(codec, tall.get(), records.get(), nullptr), {"records"}));
  EXPECT_TRUE(Invalid(kvs_codec_encode(codec, vectors.get(), floats.get(), nullptr), {"records"}));
  EXPECT_TRUE(Invalid(kvs_codec_decode(nullptr, records.get(), vectors.get(), nullptr), {"codec"}));
  EXPECT_TRUE(Invalid(kvs_codec_decode(codec, records.get(), tall.get(), nullptr), {"vectors"}));
  EXPECT_TRUE(Invalid(kvs_codec_rotate(nullptr, vectors.get(), 0, tall.get(), nullptr), {"codec"}));
  EXPECT_TRUE(Invalid(kvs_codec_rotate(codec, vectors.get(), 0, tall.get(), nullptr), {"rotated"}));
  EXPECT_TRUE(Invalid(kvs_codec_rotate(codec, tall.get(), 0, tall.get(), nullptr), {"overlap"}));
  EXPECT_TRUE(Invalid(kvs_codec_rotate(Codec(context(), "f16", 8).get(), vectors.get(), 0,
                                       Tensor(Shape{2, 8}).get(), nullptr),
                      {"f16|FibQuant"}));
  EXPECT_TRUE(fib4.Encode(Array({0, 8})).empty());
}

// A struct as a newer header would declare it.
template <typename Struct>
struct Grown {
  explicit Grown(const Struct& base, uint64_t added) : known(base), unknown(added) {
    known.struct_size = sizeof(Grown);
  }
  Struct known;
  uint64_t unknown;
};

template <typename Struct, typename Call>
void ExpectGrowable(const Struct& base, const Call& call) {
  const Grown<Struct> zero_tail(base, 0);
  const Grown<Struct> used_tail(base, 1);
  const Struct unsized = With(base, &Struct::struct_size, 0);
  EXPECT_TRUE(Succeeds(call(&zero_tail.known)));
  EXPECT_NE(CodeOf(call(&used_tail.known)), KVS_OK);
  EXPECT_TRUE(Invalid(call(&unsized), {"struct_size"}));
}

TEST_F(StructSize, LargerOptionsAreAcceptedOnlyIfTheRestIsZero) {
  const kvs_layer layer = Layer(1, 8);
  ExpectGrowable(Sized<kvs_context_options>(), TryContext);
  ExpectGrowable(Sized<kvs_codec_options>(),
                 [&](auto options) { return TryCodec(context(), "fib4", 8, options); });
  ExpectGrowable(layer, [&](auto grown) { return TryCache(context(), *grown, Budget()); });
  ExpectGrowable(Budget(), [&](auto options) { return TryCache(context(), layer, *options); });
  const Sequence sequence = Cache(context(), {layer}).NewSequence();
  ExpectGrowable(Sized<kvs_attend_options>(), [&](auto options) {
    kvs_sequence* handle = sequence.get();
    return kvs_batch_attend(&handle, 1, nullptr, 0, Tensor(Array({1, 1, 8})).get(), nullptr,
                            nullptr, options, Tensor(Shape{1, 1, 8}).get(), nullptr);
  });
}

TEST_F(StructSize, FieldsBeyondAnOlderSizeAreNotRead) {
  kvs_layer layer = Layer(2, 64, "nonsense");
  layer.struct_size = offsetof(kvs_layer, keys);
  layer.window = -5;
  kvs_cache_options options = Budget();
  options.struct_size = offsetof(kvs_cache_options, max_tokens);
  options.recent_format = "nonsense";
  const kvs_layer_info info = Cache(context(), {layer}, options).Info();
  EXPECT_EQ(info.window, 0);
  EXPECT_EQ(info.sealed_page_bytes, Cache(context(), {Layer(2, 64)}).Info().sealed_page_bytes);

  auto context_options = Sized<kvs_context_options>();
  context_options.struct_size = offsetof(kvs_context_options, instruction_set);
  context_options.threads = 3;
  context_options.instruction_set = "nonsense";
  EXPECT_EQ(kvs_context_threads(MakeContext(context_options).get()), 3);
}

TEST_F(StructSize, ReportsStopAtTheCallersSize) {
  const Cache cache(context(), {Layer(3, 8)}, Budget(1 << 20));
  kvs_cache_usage usage{offsetof(kvs_cache_usage, unsealed_pages), -9, -9, -9, -9, -9};
  Must(kvs_cache_get_usage(cache.get(), &usage));
  EXPECT_EQ(usage.struct_size, offsetof(kvs_cache_usage, unsealed_pages));
  EXPECT_EQ(usage.bytes_free, 1 << 20);
  EXPECT_EQ(usage.unsealed_pages, -9);

  kvs_codec_info info{offsetof(kvs_codec_info, record_bytes), -9, -9, -9, -9};
  Must(kvs_codec_get_info(Codec(context(), "fib4", 8).get(), &info));
  EXPECT_EQ(info.dim, 8);
  EXPECT_EQ(info.record_bytes, -9);

  Grown<kvs_layer_info> grown(Sized<kvs_layer_info>(), 0);
  Must(kvs_cache_get_layer_info(cache.get(), 0, &grown.known));
  EXPECT_EQ(grown.known.kv_heads, 3);
  EXPECT_EQ(grown.unknown, 0U);

  usage.struct_size = 0;
  EXPECT_TRUE(Invalid(kvs_cache_get_usage(cache.get(), &usage), {"struct_size"}));
}

}  // namespace
}  // namespace kvsift::test
