// Writes the fixture on which Rust, Go and Python must give the bytes that C does: `fixture
// FOLDER`. Every input is a run of the floats in the file "noise", and every other file is a
// result.
#include <kvsift/kvsift.h>
#include <stdio.h>
#include <stdlib.h>

enum { kNoise = 100000, kDim = 64, kRoom = 1 << 18 };
static float noise[kNoise];
static float result[kRoom];
static float second_result[kRoom];
static const char* folder;

#define VIEW(data, code, bits, ...)                                                \
  &(kvs_tensor) {                                                                  \
    data, {KVS_DEVICE_CPU, 0}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
        {code, bits, 1}, (int64_t[]){__VA_ARGS__}, NULL, 0                         \
  }
#define FLOATS(data, ...) VIEW(data, KVS_TYPE_FLOAT, 32, __VA_ARGS__)
#define INTEGERS(data, ...) VIEW(data, KVS_TYPE_INT, 32, __VA_ARGS__)
#define NOISE(start, ...) FLOATS(noise + (start), __VA_ARGS__)

static void check(kvs_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", kvs_error_message(error));
  abort();
}

static void write_file(const char* name, const void* data, size_t count, size_t size) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE* file = fopen(path, "wb");
  if (file == NULL || fwrite(data, size, count, file) != count || fclose(file) != 0) {
    perror(path);
    abort();
  }
}

static void write_words(const char* name, const void* data, int count) {
  write_file(name, data, count, sizeof(float));
}

static void encode(kvs_context* context) {
  const kvs_codec_options options = {
      .struct_size = sizeof options, .seed = 3, .scale_rule = KVS_SCALE_UNBIASED};
  kvs_codec* codec = NULL;
  check(kvs_codec_create(context, "fib4", kDim, &options, &codec));
  check(kvs_codec_encode(codec, NOISE(0, 16, kDim), VIEW(result, KVS_TYPE_UINT, 8, 16, 34), NULL));
  write_file("records", result, 16, 34);
  kvs_codec_destroy(codec);
}

static void attend_to_a_cache(kvs_context* context) {
  const kvs_layer layer = {.struct_size = sizeof layer,
                           .kv_heads = 2,
                           .key_dim = kDim,
                           .values = "fib3",
                           .index = "fib1"};
  const kvs_layer* layers[] = {&layer};
  const kvs_cache_options size = {.struct_size = sizeof size, .max_tokens = 1024, .seed = 5};
  kvs_cache* cache = NULL;
  kvs_sequence* sequence = NULL;
  check(kvs_cache_create(context, layers, 1, &size, &cache));
  check(kvs_sequence_create(cache, &sequence));
  check(kvs_batch_append(&sequence, 1, NULL, 0, NOISE(0, 700, 2, kDim), NOISE(9001, 700, 2, kDim),
                         NULL));

  const kvs_attend_options options = {.struct_size = sizeof options,
                                      .scale = 0.25F,
                                      .softcap = 5,
                                      .sinks = NOISE(7, 4),
                                      .lse = FLOATS(second_result, 3, 4)};
  check(kvs_batch_attend(&sequence, 1, NULL, 0, NOISE(11, 3, 4, kDim), NOISE(13, 3, 2, kDim),
                         NOISE(17, 3, 2, kDim), &options, FLOATS(result, 3, 4, kDim), NULL));
  write_words("dense", result, 3 * 4 * kDim);
  write_words("dense_lse", second_result, 3 * 4);

  const kvs_sparse_options sparse = {
      .struct_size = sizeof sparse, .budget_tokens = 100, .seed = 9, .flags = KVS_SPARSE_ALWAYS};
  check(kvs_batch_attend_sparse(&sequence, 1, NULL, 0, NOISE(19, 1, 4, kDim), NULL, NULL, NULL,
                                &sparse, FLOATS(result, 1, 4, kDim), NULL));
  write_words("sparse", result, 4 * kDim);

  const kvs_metadata item = {"user", "fixture"};
  const kvs_save_options save = {.struct_size = sizeof save,
                                 .model = "model",
                                 .metadata = &item,
                                 .metadata_count = 1,
                                 .token_ids = (int32_t[]){4, 5, 6},
                                 .token_count = 3};
  int64_t bytes = 0;
  check(kvs_sequence_save_to_memory(sequence, result, sizeof result, &save, NULL, &bytes));
  write_file("sequence", result, bytes, 1);
  kvs_sequence_destroy(sequence);
  kvs_cache_destroy(cache);
}

static void search(kvs_context* context) {
  kvs_index* index = NULL;
  kvs_query* query = NULL;
  check(kvs_index_create(context, NOISE(0, 500, 2, kDim), NULL, NULL, NULL, &index));
  check(kvs_query_create(index, NOISE(23, 1, 4, kDim), KVS_SCORING_UNQUANTISED, NULL, &query));
  check(kvs_index_search(index, query, NULL, INTEGERS(second_result, 1, 4, 10),
                         FLOATS(result, 1, 4, 10), NULL, NULL));
  write_words("search_scores", result, 4 * 10);
  kvs_query_destroy(query);
  kvs_index_destroy(index);

  check(kvs_top_k(context, NOISE(0, 2, 1000), NULL, INTEGERS(result, 2, 10), NULL, NULL));
  write_words("top_k", result, 2 * 10);
}

static void attend_to_tensors(kvs_context* context) {
  const kvs_keys keys = {
      .struct_size = sizeof keys, .keys = NOISE(0, 90, 2, kDim), .values = NOISE(29, 90, 2, kDim)};
  const kvs_attend_options options = {
      .struct_size = sizeof options, .window = 40, .chunk = 64, .alibi_slopes = NOISE(31, 4)};
  check(kvs_attention(context, NOISE(37, 30, 4, kDim), NULL, &keys, &options,
                      FLOATS(result, 30, 4, kDim), NULL));
  write_words("attention", result, 30 * 4 * kDim);

  check(kvs_merge_states(context, NOISE(0, 3, 2, 4, kDim), NOISE(41, 3, 2, 4),
                         FLOATS(result, 2, 4, kDim), NULL, NULL));
  write_words("merged", result, 2 * 4 * kDim);
}

static void multiply(kvs_context* context) {
  const kvs_adapter adapter = {sizeof adapter, NOISE(43, 8, kDim), NOISE(47, 48, 8), 16};
  const kvs_adapter* adapters[] = {&adapter};
  check(kvs_gemv(context, NOISE(0, 48, kDim), NOISE(53, 2, kDim), 0, FLOATS(result, 2, 48), NULL));
  check(kvs_lora(context, adapters, 1, NULL, NOISE(53, 2, kDim), FLOATS(result, 2, 48), NULL));
  write_words("adapted", result, 2 * 48);
}

static void attend_to_entries(kvs_context* context) {
  int32_t table[] = {2, 0, 1};
  int32_t cutoff[] = {40, 45};
  const kvs_entry_pages entries = {.struct_size = sizeof entries,
                                   .pages = NOISE(0, 3, 16, kDim),
                                   .page_table = INTEGERS(table, 1, 3)};
  const kvs_indexer_rows rows = {.struct_size = sizeof rows,
                                 .queries = NOISE(59, 2, 4, kDim),
                                 .weights = NOISE(61, 2, 4),
                                 .cutoff = INTEGERS(cutoff, 2)};
  check(
      kvs_indexer_top_k(context, &rows, NULL, &entries, INTEGERS(second_result, 2, 8), NULL, NULL));
  write_words("entries", second_result, 2 * 8);

  const kvs_latent_keys keys = {.struct_size = sizeof keys, .entries = &entries};
  const kvs_latent_options options = {.struct_size = sizeof options,
                                      .indices = INTEGERS(second_result, 2, 8),
                                      .sinks = NOISE(67, 4)};
  check(kvs_attention_latent(context, NOISE(71, 2, 4, kDim), NULL, &keys, &options,
                             FLOATS(result, 2, 4, kDim), NULL));
  write_words("latent", result, 2 * 4 * kDim);
}

int main(int count, char** arguments) {
  if (count != 2) {
    fprintf(stderr, "usage: fixture FOLDER\n");
    return 2;
  }
  folder = arguments[1];
  uint32_t state = 1;
  for (int i = 0; i < kNoise; ++i) {
    state = state * 1664525U + 1013904223U;
    noise[i] = (float)(state >> 8) / (1 << 23) - 1;
  }
  write_words("noise", noise, kNoise);

  const kvs_context_options options = {.struct_size = sizeof options, .threads = 1};
  kvs_context* context = NULL;
  check(kvs_context_create(&options, &context));
  encode(context);
  attend_to_a_cache(context);
  search(context);
  attend_to_tensors(context);
  multiply(context);
  attend_to_entries(context);
  kvs_context_destroy(context);
  return 0;
}
