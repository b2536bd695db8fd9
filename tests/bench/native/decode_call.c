// C's side of sections/overhead.py. For each count that it reads, it makes that many calls, then
// prints the nanoseconds that each took and the first value of the output.
#include <kvsift/kvsift.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kTokens = 16, kHeads = 4, kDim = 64 };
static float data[kTokens * kDim];
static float output[kHeads * kDim];

#define FLOATS(start, rows, heads)                                                                \
  &(kvs_tensor) {                                                                                 \
    start, {KVS_DEVICE_CPU, 0}, 3, {KVS_TYPE_FLOAT, 32, 1}, (int64_t[]){rows, heads, kDim}, NULL, \
        0                                                                                         \
  }

static void check(kvs_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", kvs_error_message(error));
  abort();
}

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

int main(void) {
  const kvs_context_options threads = {.struct_size = sizeof threads, .threads = 1};
  const kvs_layer layer = {.struct_size = sizeof layer, .kv_heads = 1, .key_dim = kDim};
  const kvs_layer* layers[] = {&layer};
  const kvs_cache_options size = {.struct_size = sizeof size, .max_tokens = 1024};
  kvs_context* context = NULL;
  kvs_cache* cache = NULL;
  kvs_sequence* sequence = NULL;
  check(kvs_context_create(&threads, &context));
  check(kvs_cache_create(context, layers, 1, &size, &cache));
  check(kvs_sequence_create(cache, &sequence));
  for (int i = 0; i < kTokens * kDim; ++i) data[i] = (float)(i % 7) / 8;
  const kvs_tensor* cached = FLOATS(data, kTokens, 1);
  check(kvs_batch_append(&sequence, 1, NULL, 0, cached, cached, NULL));

  const kvs_attend_options options = {.struct_size = sizeof options, .flags = KVS_ATTEND_NO_APPEND};
  char line[32];
  while (fgets(line, sizeof line, stdin) != NULL) {
    const int64_t calls = strtoll(line, NULL, 10);
    const double start = nanoseconds();
    for (int64_t i = 0; i < calls; ++i) {
      check(kvs_batch_attend(&sequence, 1, NULL, 0, FLOATS(data, 1, kHeads), FLOATS(data, 1, 1),
                             FLOATS(data, 1, 1), &options, FLOATS(output, 1, kHeads), NULL));
    }
    printf("%f %.9g\n", (nanoseconds() - start) / (double)calls, output[0]);
    fflush(stdout);
  }
  kvs_sequence_destroy(sequence);
  kvs_cache_destroy(cache);
  kvs_context_destroy(context);
  return 0;
}
