// Every struct that begins with struct_size, at every size that an older header could give it.
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "kvsift/kvsift.h"
#include "support/cache.h"
#include "support/errors.h"
#include "support/sealed_pool.h"
#include "support/store.h"
#include "support/tensor.h"

namespace kvsift::test {
namespace {

// As a pointer, a count or some flags, these bytes would crash a call or have it refused.
constexpr int kBeyondTheStruct = 0xA5;

template <typename Struct>
Struct CutTo(Struct whole, size_t size, int filler) {
  std::memset(reinterpret_cast<char*>(&whole) + size, filler, sizeof(Struct) - size);
  return whole;
}

// An older struct must act as today's does with its newer fields at 0.
template <typename Struct>
void ExpectOlderOptions(Struct whole, const std::function<kvs_error*(const Struct*)>& call) {
  whole.struct_size = sizeof(Struct);
  EXPECT_TRUE(Succeeds(call(&whole)));
  for (size_t size = sizeof(uint64_t); size < sizeof(Struct); size += sizeof(uint64_t)) {
    const Struct zeroed = CutTo(whole, size, 0);
    Struct older = CutTo(whole, size, kBeyondTheStruct);
    older.struct_size = size;
    EXPECT_EQ(TakeMessage(call(&older)), TakeMessage(call(&zeroed))) << size << " bytes";
  }
}

// An older report gets the fields that it has, and not a byte more.
template <typename Struct>
void ExpectOlderReports(const std::function<kvs_error*(Struct*)>& call) {
  auto whole = Sized<Struct>();
  Must(call(&whole));
  for (size_t size = sizeof(uint64_t); size < sizeof(Struct); size += sizeof(uint64_t)) {
    Struct expected = CutTo(whole, size, kBeyondTheStruct);
    Struct older = CutTo(whole, 0, kBeyondTheStruct);
    expected.struct_size = older.struct_size = size;
    EXPECT_TRUE(Succeeds(call(&older)));
    using Bytes = std::array<uint8_t, sizeof(Struct)>;
    EXPECT_EQ(std::bit_cast<Bytes>(older), std::bit_cast<Bytes>(expected)) << size << " bytes";
  }
}

class OlderStructs : public ContextTest {
 protected:
  kvs_layer layer_ = IndexedLayer(Layer(1, 8));
  kvs_cache_options budget_ = Budget(1 << 20);
  Cache cache_{context(), {layer_}, budget_};
  Sequence sequence_ = cache_.NewSequence(GaussianTokens(layer_, 3, random()));
  kvs_sequence* handle_ = sequence_.get();
  Tensor vector_{Array({1, 1, 8})};
  Tensor output_{Shape{1, 1, 8}};
};

TEST_F(OlderStructs, OfContextsAndCodecs) {
  ExpectOlderOptions<kvs_context_options>({.threads = 1}, [](auto options) {
    return MakeAndDestroy(kvs_context_destroy, kvs_context_create, options);
  });
  ExpectOlderOptions<kvs_codec_options>({.seed = 1}, [&](auto options) {
    return MakeAndDestroy(kvs_codec_destroy, kvs_codec_create, context(), "fib4", 8, options);
  });
  kvs_codec* codec = nullptr;
  Must(kvs_codec_create(context(), "fib4", 8, nullptr, &codec));
  ExpectOlderReports<kvs_codec_info>([&](auto info) { return kvs_codec_get_info(codec, info); });
  kvs_codec_destroy(codec);
}

TEST_F(OlderStructs, OfCachesAndPrefixes) {
  const auto create = [&](const kvs_layer* layer, const kvs_cache_options* options) {
    return MakeAndDestroy(kvs_cache_destroy, kvs_cache_create, context(), &layer, 1, options);
  };
  ExpectOlderOptions<kvs_layer>(layer_, [&](auto layer) { return create(layer, &budget_); });
  ExpectOlderOptions<kvs_cache_options>(budget_,
                                        [&](auto given) { return create(&layer_, given); });
  ExpectOlderOptions<kvs_page_format_options>({.seed = 1}, [&](auto options) {
    return MakeAndDestroy(kvs_page_format_destroy, kvs_page_format_create, context(), &layer_,
                          options);
  });
  const std::array<int32_t, 3> ids = {1, 2, 3};
  ExpectOlderOptions<kvs_prompt>({.token_ids = ids.data(), .token_count = 3}, [&](auto prompt) {
    return kvs_prefix_publish(handle_, prompt, nullptr);
  });
  const kvs_cache* cache = cache_.get();
  ExpectOlderReports<kvs_cache_usage>([&](auto out) { return kvs_cache_get_usage(cache, out); });
  ExpectOlderReports<kvs_prefix_usage>([&](auto out) { return kvs_prefix_get_usage(cache, out); });
  ExpectOlderReports<kvs_layer_info>(
      [&](auto info) { return kvs_cache_get_layer_info(cache, 0, info); });
}

TEST_F(OlderStructs, OfAttention) {
  const kvs_tensor* vector = vector_.get();
  ExpectOlderOptions<kvs_attend_options>({.scale = 1}, [&](auto options) {
    return kvs_batch_attend(&handle_, 1, nullptr, 0, vector, nullptr, nullptr, options,
                            output_.get(), nullptr);
  });
  ExpectOlderOptions<kvs_sparse_options>({.budget_tokens = 8}, [&](auto sparse) {
    return kvs_batch_attend_sparse(&handle_, 1, nullptr, 0, vector, nullptr, nullptr, nullptr,
                                   sparse, output_.get(), nullptr);
  });
  ExpectOlderOptions<kvs_keys>({.keys = vector, .values = vector}, [&](auto keys) {
    return kvs_attention(context(), vector, nullptr, keys, nullptr, output_.get(), nullptr);
  });
  const double frequency = 1;
  ExpectOlderOptions<kvs_rope>({.frequencies = &frequency, .frequency_count = 1}, [&](auto rope) {
    const kvs_keys keys{
        .struct_size = sizeof(kvs_keys), .keys = vector, .values = vector, .rope = rope};
    return kvs_attention(context(), vector, nullptr, &keys, nullptr, output_.get(), nullptr);
  });
}

TEST_F(OlderStructs, OfSteps) {
  ExpectOlderOptions<kvs_step_options>({.max_batch = 1, .max_keys = 8}, [&](auto options) {
    return MakeAndDestroy(kvs_step_destroy, kvs_step_create, cache_.get(), options);
  });
}

TEST_F(OlderStructs, OfPlans) {
  const auto describe = [&](auto info) { return kvs_context_get_device_info(context(), info); };
  ExpectOlderReports<kvs_device_info>(describe);
  auto device = Sized<kvs_device_info>();
  Must(describe(&device));
  auto shape = Sized<kvs_plan_shape>();
  shape.max_batch = shape.max_keys = shape.q_heads = shape.kv_heads = shape.key_dim = 8;
  shape.keys = "f16";
  ExpectOlderOptions<kvs_device_info>(device, [&](auto given) {
    return MakeAndDestroy(kvs_plan_destroy, kvs_plan_create, given, &shape);
  });
  ExpectOlderOptions<kvs_plan_shape>(shape, [&](auto given) {
    return MakeAndDestroy(kvs_plan_destroy, kvs_plan_create, &device, given);
  });
  kvs_plan* plan = nullptr;
  Must(kvs_plan_create(&device, &shape, &plan));
  ExpectOlderReports<kvs_plan_info>([&](auto info) { return kvs_plan_get_info(plan, info); });
  kvs_plan_destroy(plan);
}

TEST_F(OlderStructs, OfIndexes) {
  ExpectOlderOptions<kvs_index_options>({.seed = 1}, [&](auto options) {
    return MakeAndDestroy(kvs_index_destroy, kvs_index_create, context(), vector_.get(), nullptr,
                          options, nullptr);
  });
  kvs_index* index = nullptr;
  Must(kvs_index_of_sequence(handle_, 0, &index));
  ExpectOlderReports<kvs_index_info>([&](auto info) { return kvs_index_get_info(index, info); });
  kvs_index_destroy(index);
}

TEST_F(OlderStructs, OfFiles) {
  std::vector<char> buffer(1 << 16);
  int64_t bytes = 0;
  const auto save = [&](const kvs_save_options* options) {
    return kvs_sequence_save_to_memory(handle_, buffer.data(), 1 << 16, options, nullptr, &bytes);
  };
  ExpectOlderOptions<kvs_save_options>({.model = "a", .adapter = "b"}, save);
  kvs_file* file = nullptr;
  Must(kvs_file_open_memory(buffer.data(), bytes, &file));
  ExpectOlderReports<kvs_file_info>([&](auto info) { return kvs_file_get_info(file, info); });
  ExpectOlderOptions<kvs_load_options>({.model = "a", .adapter = "b"}, [&](auto options) {
    return MakeAndDestroy(kvs_sequence_destroy, kvs_sequence_load, cache_.get(), file, options,
                          nullptr);
  });
  kvs_file_destroy(file);
}

TEST_F(OlderStructs, OfSealing) {
  SealedPool pool(context(), layer_, 1);
  Tensor page(Array({1, kPage, 1, 8}));
  ExpectOlderOptions<kvs_seal_options>({.threads = 1}, [&](auto options) {
    return kvs_pages_seal_with(pool.format(), page.get(), page.get(), nullptr, nullptr, 1, options,
                               pool.bytes().get(), nullptr);
  });
}

TEST_F(OlderStructs, OfProfiles) {
  const Folder folder;
  const std::string path = folder / "profile.json";
  ExpectOlderOptions<kvs_profile_layer>({.kv_heads = 1, .key_dim = 8}, [&](auto layer) {
    return kvs_profile_save(path.c_str(), &layer, 1, nullptr);
  });
  kvs_profile* profile = nullptr;
  Must(kvs_profile_load(path.c_str(), &profile));
  ExpectOlderReports<kvs_profile_layer>(
      [&](auto info) { return kvs_profile_get_layer(profile, 0, info); });
  kvs_profile_destroy(profile);
}

TEST_F(OlderStructs, OfAdapters) {
  Tensor matrix(Array({8, 8}));
  Tensor x(Array({1, 8}));
  Tensor y(Array({1, 8}));
  ExpectOlderOptions<kvs_adapter>({.a = matrix.get(), .b = matrix.get(), .alpha = 8}, [&](auto a) {
    return kvs_lora(context(), &a, 1, nullptr, x.get(), y.get(), nullptr);
  });
}

TEST_F(OlderStructs, OfEntries) {
  Tensor pages(Array({1, 4, 8}));
  Tensor table(Array({1, 1}), Type::kInt32);
  Tensor zero(Array({1}), Type::kInt32);
  Tensor weights(Array({1, 1}));
  Tensor best(Shape{1, 1}, Type::kInt32);
  Tensor state(Array({1, 8, 32}));
  Tensor row(Array({1, 16}));
  const kvs_tensor* vector = vector_.get();
  const kvs_entry_pages entries = {sizeof(entries), pages.get(), table.get(), nullptr, nullptr};
  const kvs_indexer_rows rows = {sizeof(rows), 0, vector, weights.get(), zero.get(), nullptr};
  const kvs_latent_keys keys = {sizeof(keys), &entries, 0, zero.get(), nullptr, nullptr};
  const auto search = [&](const kvs_entry_pages* in, const kvs_indexer_rows* of) {
    return kvs_indexer_top_k(context(), of, nullptr, in, best.get(), nullptr, nullptr);
  };
  const auto attend = [&](const kvs_latent_keys* to, const kvs_latent_options* options) {
    return kvs_attention_latent(context(), vector, nullptr, to, options, output_.get(), nullptr);
  };
  ExpectOlderOptions<kvs_entry_pages>(entries, [&](auto given) { return search(given, &rows); });
  ExpectOlderOptions<kvs_indexer_rows>(rows, [&](auto given) { return search(&entries, given); });
  ExpectOlderOptions<kvs_latent_keys>(keys, [&](auto given) { return attend(given, nullptr); });
  ExpectOlderOptions<kvs_latent_options>({.scale = 1}, [&](auto of) { return attend(&keys, of); });
  ExpectOlderOptions<kvs_transform>({.flags = KVS_TRANSFORM_NORM}, [&](auto transform) {
    return kvs_transform_vectors(context(), vector, nullptr, transform, output_.get(), nullptr);
  });
  const kvs_open_windows windows = {0, 4, state.get(), nullptr, zero.get()};
  ExpectOlderOptions<kvs_open_windows>(windows, [&](auto open) {
    return kvs_compress(context(), row.get(), row.get(), nullptr, nullptr, nullptr, open, &entries,
                        nullptr);
  });
}

}  // namespace
}  // namespace kvsift::test
