// C's side of tests/bench/features.py, which describes the calls and the protocol.
#include <kvsift/kvsift.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kBest = 16, kRank = 8, kSlots = 16, kWindow = 128, kRatio = 4 };

#define SIZED(type, ...) \
  &(type) { .struct_size = sizeof(type), __VA_ARGS__ }
#define TENSOR(start, code, bits, ...)                                              \
  &(kvs_tensor) {                                                                   \
    start, {KVS_DEVICE_CPU, 0}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
        {code, bits, 1}, (int64_t[]){__VA_ARGS__}, NULL, 0                          \
  }
#define IN(...) TENSOR(data, KVS_TYPE_FLOAT, 32, __VA_ARGS__)
#define OUT(...) TENSOR(output, KVS_TYPE_FLOAT, 32, __VA_ARGS__)
#define INTS(start, ...) TENSOR(start, KVS_TYPE_INT, 32, __VA_ARGS__)
#define BYTES(start, ...) TENSOR(start, KVS_TYPE_UINT, 8, __VA_ARGS__)
#define NO_APPEND SIZED(kvs_attend_options, .flags = KVS_ATTEND_NO_APPEND)

static int64_t tokens, heads, q_heads, dim, rows, batch;
static float *data, *output;
static int32_t *ids, *chosen;
static int64_t* counting;
static uint8_t *saved, *room;
static int64_t saved_bytes, workspace_bytes, record_bytes, page_bytes;
static kvs_context* context;
static kvs_cache *cache, *entry_cache;
static kvs_sequence *sequence, *entries, **forks;
static kvs_step* step;
static kvs_plan* plan;
static kvs_page_format* format;
static kvs_codec* codec;
static kvs_index* key_index;

static void check(kvs_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", kvs_error_message(error));
  abort();
}

static void attend(int64_t count) {
  check(kvs_batch_attend(&sequence, 1, NULL, 0, IN(count, q_heads, dim), IN(count, heads, dim),
                         IN(count, heads, dim), NO_APPEND, OUT(count, q_heads, dim), NULL));
}

static void decode(void) { attend(1); }

static void chunk(void) { attend(rows); }

static void sample(void) {
  check(kvs_batch_attend_sparse(
      &sequence, 1, NULL, 0, IN(1, q_heads, dim), IN(1, heads, dim), IN(1, heads, dim), NO_APPEND,
      SIZED(kvs_sparse_options, .budget_share = 0.05), OUT(1, q_heads, dim), NULL));
}

static void decode_batch(void) {
  check(kvs_batch_attend(forks, batch, counting, 0, IN(batch, q_heads, dim), IN(batch, heads, dim),
                         IN(batch, heads, dim), NO_APPEND, OUT(batch, q_heads, dim), NULL));
}

static void run_step(void) {
  check(kvs_step_begin(step, forks, batch, NULL, NULL));
  check(kvs_step_append(step, 0, IN(batch, heads, dim), IN(batch, heads, dim), NULL));
  check(kvs_step_attend(step, 0, IN(batch, q_heads, dim), NULL, NULL, OUT(batch, q_heads, dim),
                        NULL));
  check(kvs_step_finish(step));
  for (int64_t i = 0; i < batch; ++i) check(kvs_sequence_truncate(forks[i], tokens));
}

static kvs_sequence* filled(void) {
  kvs_sequence* made = NULL;
  check(kvs_sequence_create(cache, &made));
  check(kvs_batch_append(&made, 1, NULL, 0, IN(tokens, heads, dim), IN(tokens, heads, dim), NULL));
  return made;
}

static void append(void) { kvs_sequence_destroy(filled()); }

static void fork_sequence(void) {
  kvs_sequence* fork = NULL;
  check(kvs_sequence_fork(sequence, &fork));
  kvs_sequence_destroy(fork);
}

static void read_back(void) {
  check(kvs_sequence_read(sequence, 0, 0, OUT(tokens, heads, dim),
                          TENSOR(room, KVS_TYPE_FLOAT, 32, tokens, heads, dim), NULL));
}

static void save(void) {
  check(kvs_sequence_save_to_memory(sequence, NULL, 0, NULL, NULL, &saved_bytes));
  free(saved);
  saved = malloc(saved_bytes);
  check(kvs_sequence_save_to_memory(sequence, saved, saved_bytes, NULL, NULL, &saved_bytes));
}

static void load(void) {
  kvs_file* file = NULL;
  kvs_sequence* loaded = NULL;
  check(kvs_file_open_memory(saved, saved_bytes, &file));
  check(kvs_sequence_load(cache, file, NULL, NULL, &loaded));
  kvs_sequence_destroy(loaded);
  kvs_file_destroy(file);
}

static void find_prefix(void) {
  int64_t length = 0;
  kvs_sequence* found = NULL;
  check(kvs_prefix_find(cache, SIZED(kvs_prompt, .token_ids = ids, .token_count = tokens), &length,
                        &found));
  kvs_sequence_destroy(found);
}

static void prompt_in_int8(void) {
  const kvs_tensor* keys = IN(1, tokens, heads, dim);
  check(kvs_attention(context, IN(1, rows, q_heads, dim), NULL,
                      SIZED(kvs_keys, .keys = keys, .values = keys),
                      SIZED(kvs_attend_options, .precision = KVS_PRECISION_INT8),
                      OUT(1, rows, q_heads, dim), NULL));
}

static void own_pages(void) {
  const int64_t pages = tokens / kSlots;
  int32_t length = (int32_t)(pages * kSlots);
  const kvs_tensor* pool = IN(pages, kSlots, heads, dim);
  check(kvs_attention(context, IN(1, 1, q_heads, dim), NULL,
                      SIZED(kvs_keys, .keys = pool, .values = pool, .lengths = INTS(&length, 1),
                            .page_table = INTS(ids, 1, pages)),
                      NULL, OUT(1, 1, q_heads, dim), NULL));
}

static void run_plan(void) {
  const kvs_tensor* keys = IN(1, tokens, heads, dim);
  check(kvs_plan_run(context, plan, IN(1, 1, q_heads, dim), NULL,
                     SIZED(kvs_keys, .keys = keys, .values = keys), NULL,
                     BYTES(room, workspace_bytes), OUT(1, 1, q_heads, dim), NULL));
}

static void seal(void) {
  const int64_t pages = tokens / KVS_PAGE_TOKENS;
  const kvs_tensor* pool = IN(pages, KVS_PAGE_TOKENS, heads, dim);
  check(kvs_pages_seal(format, pool, pool, counting, counting, pages,
                       BYTES(room, pages, page_bytes), NULL));
}

static void encode(void) {
  check(kvs_codec_encode(codec, IN(tokens, dim), BYTES(room, tokens, record_bytes), NULL));
}

static void build_index(void) {
  kvs_index_destroy(key_index);
  check(kvs_index_create(context, IN(tokens, heads, dim), NULL, NULL, NULL, &key_index));
}

static void search(void) {
  kvs_query* query = NULL;
  check(kvs_query_create(key_index, IN(1, q_heads, dim), KVS_SCORING_UNQUANTISED, NULL, &query));
  check(kvs_index_search(key_index, query, NULL, INTS(chosen, 1, q_heads, kBest),
                         OUT(1, q_heads, kBest), NULL, NULL));
  kvs_query_destroy(query);
}

static void top_k(void) {
  check(kvs_top_k(context, IN(q_heads, tokens), NULL, INTS(chosen, q_heads, kBest),
                  OUT(q_heads, kBest), NULL));
}

static void gemv(void) {
  check(kvs_gemv(context, IN(tokens, heads * dim), IN(heads * dim), 0, OUT(tokens), NULL));
}

static void lora(void) {
  const kvs_adapter* adapter =
      SIZED(kvs_adapter, .a = IN(kRank, dim), .b = IN(tokens, kRank), .alpha = 1);
  check(kvs_lora(context, &adapter, 1, NULL, IN(dim), OUT(tokens), NULL));
}

static void merge(void) {
  check(kvs_merge_states(context, IN(2, rows, q_heads, dim), IN(2, rows, q_heads),
                         OUT(rows, q_heads, dim), NULL, NULL));
}

static void compress(void) {
  kvs_sequence_destroy(entries);
  check(kvs_sequence_create(entry_cache, &entries));
  check(kvs_batch_append(&entries, 1, NULL, 0, IN(tokens, 1, dim), NULL, NULL));
  check(kvs_batch_compress(&entries, 1, NULL, 1, IN(tokens, 2 * dim), IN(tokens, 2 * dim), NULL,
                           NULL, NULL));
}

static void indexer(void) {
  check(kvs_batch_indexer_top_k(
      &entries, 1, NULL, 1,
      SIZED(kvs_indexer_rows, .queries = IN(1, q_heads, dim), .weights = IN(1, q_heads)),
      INTS(chosen, 1, kBest), OUT(1, kBest), NULL));
}

static void latent(void) {
  check(kvs_batch_attend_latent(&entries, 1, NULL, 0, 1, IN(1, q_heads, dim), NULL, NULL,
                                OUT(1, q_heads, dim), NULL));
}

static const struct {
  const char* name;
  void (*call)(void);
} kFeatures[] = {
    {"decode", decode},     {"chunk", chunk},   {"sample", sample},      {"batch", decode_batch},
    {"step", run_step},     {"append", append}, {"fork", fork_sequence}, {"read", read_back},
    {"save", save},         {"load", load},     {"prefix", find_prefix}, {"int8", prompt_in_int8},
    {"pages", own_pages},   {"plan", run_plan}, {"seal", seal},          {"encode", encode},
    {"index", build_index}, {"search", search}, {"top-k", top_k},        {"gemv", gemv},
    {"lora", lora},         {"merge", merge},   {"compress", compress},  {"indexer", indexer},
    {"latent", latent},
};

static void allocate(void) {
  const int64_t count = 2 * (tokens * heads + rows * q_heads) * dim;
  data = calloc(count, sizeof *data);
  output = calloc(count, sizeof *output);
  room = calloc(count + (1 << 22), sizeof(float));
  ids = calloc(tokens, sizeof *ids);
  counting = calloc(tokens, sizeof *counting);
  chosen = calloc(q_heads * kBest, sizeof *chosen);
  forks = calloc(batch, sizeof(kvs_sequence*));
  for (uint32_t i = 0; i < count; ++i) {
    const uint32_t hash = i * 2654435761U;
    data[i] = (float)((hash ^ hash >> 15) * 2246822519U >> 16) / 32768 - 1;
  }
  for (int32_t i = 0; i < tokens; ++i) counting[i] = ids[i] = i;
}

static void make_caches(void) {
  const kvs_layer* layer = SIZED(kvs_layer, .kv_heads = heads, .key_dim = dim, .index = "fib1");
  const kvs_layer* entry_layers[] = {
      SIZED(kvs_layer, .kv_heads = 1, .key_dim = dim, .ratio = 1, .window = kWindow),
      SIZED(kvs_layer, .kv_heads = 1, .key_dim = dim, .ratio = kRatio)};
  const kvs_cache_options* size = SIZED(kvs_cache_options, .budget_bytes = 1 << 30);
  check(kvs_cache_create(context, &layer, 1, size, &cache));
  check(kvs_cache_create(context, entry_layers, 2, size, &entry_cache));
  check(kvs_page_format_create(context, layer, NULL, &format));
  kvs_layer_info* info = SIZED(kvs_layer_info, );
  check(kvs_page_format_get_info(format, info));
  page_bytes = info->sealed_page_bytes;

  sequence = filled();
  int64_t length = 0;
  check(kvs_prefix_publish(sequence, SIZED(kvs_prompt, .token_ids = ids, .token_count = tokens),
                           &length));
  for (int64_t i = 0; i < batch; ++i) check(kvs_sequence_fork(sequence, &forks[i]));
  check(kvs_step_create(cache, SIZED(kvs_step_options, .max_batch = batch, .max_keys = tokens + 1),
                        &step));
  save();
  compress();
}

static void make_others(void) {
  kvs_device_info* device = SIZED(kvs_device_info, );
  check(kvs_context_get_device_info(context, device));
  check(kvs_plan_create(device,
                        SIZED(kvs_plan_shape, .max_batch = 1, .max_queries = 1, .max_keys = tokens,
                              .q_heads = q_heads, .kv_heads = heads, .key_dim = dim, .keys = "f32"),
                        &plan));
  kvs_plan_info* plan_info = SIZED(kvs_plan_info, );
  check(kvs_plan_get_info(plan, plan_info));
  workspace_bytes = plan_info->workspace_bytes;
  check(kvs_codec_create(context, "fib4", dim, NULL, &codec));
  kvs_codec_info* codec_info = SIZED(kvs_codec_info, );
  check(kvs_codec_get_info(codec, codec_info));
  record_bytes = codec_info->record_bytes;
  build_index();
}

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

int main(int count, char** arguments) {
  int64_t* const sizes[] = {&tokens, &heads, &q_heads, &dim, &rows, &batch};
  if (count != 1 + sizeof sizes / sizeof *sizes) return 2;
  for (int i = 1; i < count; ++i) *sizes[i - 1] = strtoll(arguments[i], NULL, 10);
  check(kvs_context_create(SIZED(kvs_context_options, .threads = 1), &context));
  allocate();
  make_caches();
  make_others();

  char line[64];
  while (fgets(line, sizeof line, stdin) != NULL) {
    char* name = NULL;
    const int64_t calls = strtoll(line, &name, 10);
    name = strtok(name, " \n");
    for (size_t i = 0; i < sizeof kFeatures / sizeof *kFeatures; ++i) {
      if (strcmp(name, kFeatures[i].name) != 0) continue;
      output[0] = 0;
      const double start = nanoseconds();
      for (int64_t call = 0; call < calls; ++call) kFeatures[i].call();
      printf("%f %.9g\n", (nanoseconds() - start) / (double)calls, output[0]);
      fflush(stdout);
    }
  }
  return 0;
}
