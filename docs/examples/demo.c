// Shows what each format and budget costs and saves on a real model's attention, then times a long
// context.
//
//   kvsift_demo TRACE [TIMED_TOKENS]
//
// A trace is "KVSTRACE", five little-endian uint32 (tokens, query_tokens, q_heads, kv_heads,
// head_dim), then f16 Q [query_tokens, q_heads, dim], K and V [tokens, kv_heads, dim]. The queries
// are those of the last tokens.
#define _POSIX_C_SOURCE 200809L  // For clock_gettime.

#include <inttypes.h>
#include <kvsift/kvsift.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

// The timed shape is one layer of Llama-3-8B.
enum { kQueryHeads = 32, kKvHeads = 8, kDim = 128, kTimedTokens = 131072 };
enum { kFillChunk = 1024, kTimedSteps = 21 };

// `[rows, heads, dim]` of f16 or f32.
typedef struct {
  void* data;
  int64_t shape[3];
  uint8_t bits;
} Array;

typedef struct {
  Array queries;
  Array keys;
  Array values;
} Trace;

// How to store a cache and attend to it.
typedef struct {
  const char* keys;
  const char* values;
  const char* index;  // Null for dense attention.
  double budget;      // A share of the context.
  int32_t rule;
} Method;

// A cache of one layer, with one sequence.
typedef struct {
  kvs_cache* cache;
  kvs_sequence* sequence;
  const Method* method;
} Store;

static void fail(const char* subject, const char* problem) {
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe): only the main thread calls this.
}

static void check(kvs_error* error) {
  if (error != NULL) fail("kvsift", kvs_error_message(error));
}

static size_t element_count(const Array* array) {
  return (size_t)(array->shape[0] * array->shape[1] * array->shape[2]);
}

static Array new_array(int64_t rows, int64_t heads, int64_t dim, uint8_t bits) {
  Array array = {NULL, {rows, heads, dim}, bits};
  array.data = calloc(element_count(&array), bits / 8);
  if (array.data == NULL) fail("demo", "out of memory");
  return array;
}

static Array rows_of(const Array* array, int64_t first, int64_t count) {
  Array part = *array;
  part.data = (char*)array->data + first * array->shape[1] * array->shape[2] * array->bits / 8;
  part.shape[0] = count;
  return part;
}

static kvs_tensor tensor_of(const Array* array) {
  const kvs_tensor tensor = {.data = array->data,
                             .device = {KVS_DEVICE_CPU, 0},
                             .ndim = 3,
                             .dtype = {KVS_TYPE_FLOAT, array->bits, 1},
                             .shape = array->shape};
  return tensor;
}

static Array read_array(FILE* file, const char* path, int64_t rows, int64_t heads, int64_t dim) {
  const Array array = new_array(rows, heads, dim, 16);
  if (fread(array.data, 2, element_count(&array), file) != element_count(&array)) {
    fail(path, "the trace is cut short");
  }
  return array;
}

static Trace read_trace(const char* path) {
  FILE* file = fopen(path, "rb");
  if (file == NULL) fail(path, "cannot be opened");
  char magic[8];
  struct {
    uint32_t tokens, query_tokens, q_heads, kv_heads, dim;
  } header;
  if (fread(magic, sizeof magic, 1, file) != 1 || memcmp(magic, "KVSTRACE", sizeof magic) != 0 ||
      fread(&header, sizeof header, 1, file) != 1) {
    fail(path, "not a trace");
  }
  if (header.query_tokens == 0 || header.query_tokens > header.tokens || header.q_heads > 1024 ||
      header.kv_heads == 0 || header.kv_heads > header.q_heads || header.dim == 0 ||
      header.dim > 1024) {
    fail(path, "the trace's sizes are impossible");
  }
  Trace trace;
  trace.queries = read_array(file, path, header.query_tokens, header.q_heads, header.dim);
  trace.keys = read_array(file, path, header.tokens, header.kv_heads, header.dim);
  trace.values = read_array(file, path, header.tokens, header.kv_heads, header.dim);
  fclose(file);
  return trace;
}

static Store new_store(kvs_context* context, const Array* like, const Method* method,
                       int64_t tokens) {
  const kvs_layer layer = {.struct_size = sizeof layer,
                           .kv_heads = like->shape[1],
                           .key_dim = like->shape[2],
                           .keys = method->keys,
                           .values = method->values,
                           .index = method->index};
  const kvs_layer* layers[] = {&layer};
  const kvs_cache_options options = {.struct_size = sizeof options, .max_tokens = tokens};
  Store store = {.method = method};
  check(kvs_cache_create(context, layers, 1, &options, &store.cache));
  check(kvs_sequence_create(store.cache, &store.sequence));
  return store;
}

static void free_store(const Store* store) {
  kvs_sequence_destroy(store->sequence);
  kvs_cache_destroy(store->cache);
}

static int64_t bytes_used(const Store* store) {
  kvs_cache_usage usage = {.struct_size = sizeof usage};
  check(kvs_cache_get_usage(store->cache, &usage));
  return usage.bytes_used;
}

static void append(const Store* store, Array keys, Array values) {
  const kvs_tensor k = tensor_of(&keys);
  const kvs_tensor v = tensor_of(&values);
  check(kvs_batch_append(&store->sequence, 1, NULL, 0, &k, &v, NULL));
}

static void attend(const Store* store, Array queries, Array output) {
  const kvs_tensor q = tensor_of(&queries);
  const kvs_tensor out = tensor_of(&output);
  if (store->method->index == NULL) {
    check(kvs_batch_attend(&store->sequence, 1, NULL, 0, &q, NULL, NULL, NULL, &out, NULL));
    return;
  }
  // Without the flag, a short context might go dense, and its row would not show sampling.
  const kvs_sparse_options sparse = {.struct_size = sizeof sparse,
                                     .budget_share = store->method->budget,
                                     .rule = store->method->rule,
                                     .flags = KVS_SPARSE_ALWAYS};
  check(kvs_batch_attend_sparse(&store->sequence, 1, NULL, 0, &q, NULL, NULL, NULL, &sparse, &out,
                                NULL));
}

static void print_method_headings(void) { printf("  keys  values index      reads      "); }

static void print_method(const Method* method) {
  printf("  %-5s %-6s ", method->keys, method->values);
  if (method->index == NULL) {
    printf("%-10s %-11s", "-", "all");
  } else {
    printf("%-10s %2.0f%% %-7s", method->index, 100 * method->budget,
           method->rule == KVS_RULE_TOP_K ? "top-k" : "sampled");
  }
}

// Decodes the trace's queries one at a time, as a model would. Returns the cache's final bytes.
static int64_t replay(kvs_context* context, const Trace* trace, const Method* method,
                      const Array* output) {
  const int64_t tokens = trace->keys.shape[0];
  const int64_t prompt = tokens - trace->queries.shape[0];
  const Store store = new_store(context, &trace->keys, method, tokens);
  append(&store, rows_of(&trace->keys, 0, prompt), rows_of(&trace->values, 0, prompt));
  for (int64_t token = prompt; token < tokens; ++token) {
    append(&store, rows_of(&trace->keys, token, 1), rows_of(&trace->values, token, 1));
    attend(&store, rows_of(&trace->queries, token - prompt, 1), rows_of(output, token - prompt, 1));
  }
  const int64_t bytes = bytes_used(&store);
  free_store(&store);
  return bytes;
}

static double relative_error(const Array* actual, const Array* exact) {
  const float* got = actual->data;
  const float* wanted = exact->data;
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < element_count(exact); ++i) {
    error += (double)(got[i] - wanted[i]) * (got[i] - wanted[i]);
    norm += (double)wanted[i] * wanted[i];
  }
  return sqrt(error / norm);
}

static void compare_methods(kvs_context* context, const Trace* trace) {
  static const Method kExact = {.keys = "f32", .values = "f32"};
  static const Method kMethods[] = {{.keys = "f16", .values = "f16"},
                                    {.keys = "bf16", .values = "bf16"},
                                    {.keys = "fp8", .values = "fp8"},
                                    {.keys = "fib8", .values = "fib8"},
                                    {.keys = "fib6", .values = "fib6"},
                                    {.keys = "fib5", .values = "fib5"},
                                    {.keys = "fib5", .values = "fib4"},
                                    {.keys = "fib4", .values = "fib4"},
                                    {.keys = "fib3", .values = "fib3"},
                                    {.keys = "fib2", .values = "fib2"},
                                    {.keys = "fib1", .values = "fib1"},
                                    {"f16", "f16", "fib1", 0.1, KVS_RULE_TOP_K},
                                    {"f16", "f16", "fib1", 0.1, KVS_RULE_SAMPLE},
                                    {"f16", "f16", "fib(4,32)", 0.1, KVS_RULE_SAMPLE},
                                    {"f16", "f16", "fib2", 0.1, KVS_RULE_SAMPLE},
                                    {"fib4", "fib4", "fib1", 0.1, KVS_RULE_SAMPLE},
                                    {"fib4", "fib4", "fib1", 0.25, KVS_RULE_SAMPLE}};
  const int64_t* shape = trace->queries.shape;
  const Array exact = new_array(shape[0], shape[1], shape[2], 32);
  const Array output = new_array(shape[0], shape[1], shape[2], 32);
  const double f16_bytes = (double)replay(context, trace, &kExact, &exact) / 2;

  printf("A real layer: %" PRId64 " tokens, %" PRId64 " query heads, %" PRId64
         " KV heads of size %" PRId64 ".\n",
         trace->keys.shape[0], shape[1], trace->keys.shape[1], shape[2]);
  printf("Bytes count the whole cache, with its 16-bit first and recent pages and any index.\n");
  printf("Error is the relative L2 error of the last %" PRId64 " outputs, against f32.\n\n",
         shape[0]);
  print_method_headings();
  printf("      bytes  smaller    error\n");
  for (size_t i = 0; i < COUNT(kMethods); ++i) {
    const int64_t bytes = replay(context, trace, &kMethods[i], &output);
    print_method(&kMethods[i]);
    printf(" %10" PRId64 "  %6.2fx  %6.2f%%\n", bytes, f16_bytes / (double)bytes,
           100 * relative_error(&output, &exact));
  }
  free(exact.data);
  free(output.data);
}

// Uniform in [-1, 1), from a linear congruential generator.
static Array random_array(int64_t rows, int64_t heads, uint64_t state) {
  const Array array = new_array(rows, heads, kDim, 32);
  for (size_t i = 0; i < element_count(&array); ++i) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    ((float*)array.data)[i] = (float)(state >> 40) * 0x1p-23F - 1;
  }
  return array;
}

static double now_in_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static int compare_doubles(const void* left, const void* right) {
  const double a = *(const double*)left;
  const double b = *(const double*)right;
  return (a > b) - (a < b);
}

static void time_decode(kvs_context* context, int64_t tokens) {
  static const Method kMethods[] = {{.keys = "f16", .values = "f16"},
                                    {.keys = "fib4", .values = "fib4"},
                                    {"fib4", "fib4", "fib1", 0.05, KVS_RULE_SAMPLE}};
  const Array keys = random_array(kFillChunk, kKvHeads, 1);
  const Array values = random_array(kFillChunk, kKvHeads, 2);
  const Array query = random_array(1, kQueryHeads, 3);
  const Array output = new_array(1, kQueryHeads, kDim, 32);
  printf("\nOne decode step over %" PRId64
         " random tokens: %d query heads, %d KV heads of size %d,\n",
         tokens, kQueryHeads, kKvHeads, kDim);
  printf("%" PRId64 " threads, %s. The median of %d steps.\n\n", kvs_context_threads(context),
         kvs_context_instruction_set(context), kTimedSteps);
  fflush(stdout);

  Store stores[COUNT(kMethods)];
  for (size_t i = 0; i < COUNT(kMethods); ++i) {
    stores[i] = new_store(context, &keys, &kMethods[i], tokens);
    for (int64_t left = tokens; left > 0; left -= kFillChunk) {
      const int64_t rows = left < kFillChunk ? left : kFillChunk;
      append(&stores[i], rows_of(&keys, 0, rows), rows_of(&values, 0, rows));
    }
  }
  // Taking turns keeps each cache from staying in the processor's caches.
  double times[COUNT(kMethods)][kTimedSteps];
  for (int step = 0; step < kTimedSteps; ++step) {
    for (size_t i = 0; i < COUNT(kMethods); ++i) {
      const double start = now_in_milliseconds();
      attend(&stores[i], query, output);
      times[i][step] = now_in_milliseconds() - start;
    }
  }
  print_method_headings();
  printf("       MiB       ms   faster\n");
  for (size_t i = 0; i < COUNT(kMethods); ++i) {
    qsort(times[i], kTimedSteps, sizeof(double), compare_doubles);
    const double median = times[i][kTimedSteps / 2];
    print_method(&kMethods[i]);
    printf("  %8.1f  %7.2f  %6.2fx\n", (double)bytes_used(&stores[i]) / (1 << 20), median,
           times[0][kTimedSteps / 2] / median);
    free_store(&stores[i]);
  }
  free(keys.data);
  free(values.data);
  free(query.data);
  free(output.data);
}

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) fail("usage", "kvsift_demo TRACE [TIMED_TOKENS]");
  int64_t timed_tokens = kTimedTokens;
  if (argc == 3) {
    char* end = NULL;
    timed_tokens = strtoll(argv[2], &end, 10);
    if (timed_tokens <= 0 || *end != '\0') fail(argv[2], "not a positive count of tokens");
  }
  const Trace trace = read_trace(argv[1]);
  kvs_context* context = NULL;
  check(kvs_context_create(NULL, &context));

  printf("kvsift %s\n\n", kvs_version());
  compare_methods(context, &trace);
  time_decode(context, timed_tokens);

  kvs_context_destroy(context);
  free(trace.queries.data);
  free(trace.keys.data);
  free(trace.values.data);
  return 0;
}
