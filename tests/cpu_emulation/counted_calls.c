// The calls that count_neon.sh counts, on one KV head of the standard shape. Each lies between two
// calls of CountingMark, and prints its name and the tokens that its count is to be divided by.
#include <kvsift/kvsift.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kGroup = 4, kDim = 128, kCached = 4096, kChunk = 64, kPrompt = 512 };
enum { kValues = kCached * kDim };
static float floats[kValues];
static uint16_t bf16s[kValues];
static float output[kPrompt * kGroup * kDim];

#define TENSOR(start, type, rows, heads)                                                           \
  &(kvs_tensor) {                                                                                  \
    start, {KVS_DEVICE_CPU, 0}, 3, {type, 8 * sizeof *(start), 1}, (int64_t[]){rows, heads, kDim}, \
        NULL, 0                                                                                    \
  }
#define FLOATS(start, rows, heads) TENSOR(start, KVS_TYPE_FLOAT, rows, heads)
#define BF16S(start, rows, heads) TENSOR(start, KVS_TYPE_BFLOAT, rows, heads)

__attribute__((noipa)) void CountingMark(void) {}

static void Check(kvs_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", kvs_error_message(error));
  abort();
}

#define COUNT(name, tokens, call)    \
  do {                               \
    CountingMark();                  \
    Check(call);                     \
    CountingMark();                  \
    printf("%d %s\n", tokens, name); \
  } while (0)

int main(void) {
  uint32_t random = 1;
  for (int i = 0; i < kValues; ++i) {
    random = random * 1664525 + 1013904223;
    floats[i] = (float)(int32_t)random * 0x1p-30F;
    memcpy(bf16s + i, (char*)(floats + i) + 2, 2);
  }
  const kvs_context_options threads = {.struct_size = sizeof threads, .threads = 1};
  const kvs_layer layer = {.struct_size = sizeof layer, .kv_heads = 1, .key_dim = kDim};
  const kvs_layer* layers[] = {&layer};
  const kvs_cache_options size = {.struct_size = sizeof size, .max_tokens = kCached};
  kvs_context* context = NULL;
  kvs_cache* cache = NULL;
  kvs_sequence* sequence = NULL;
  Check(kvs_context_create(&threads, &context));
  Check(kvs_cache_create(context, layers, 1, &size, &cache));
  Check(kvs_sequence_create(cache, &sequence));
  const kvs_tensor* cached = FLOATS(floats, kCached, 1);
  Check(kvs_batch_append(&sequence, 1, NULL, 0, cached, cached, NULL));

  kvs_attend_options options = {.struct_size = sizeof options};
#define OVER_CACHE(rows)                                                                          \
  kvs_batch_attend(&sequence, 1, (int64_t[]){0, rows}, 0, FLOATS(floats + 1, rows, kGroup), NULL, \
                   NULL, &options, FLOATS(output, rows, kGroup), NULL)
  Check(OVER_CACHE(1));  // The first call also allocates and binds symbols.
  COUNT("fib4 decode, a cached token", kCached, OVER_CACHE(1));
  COUNT("fib4 chunk of 64, a cached token", kCached, OVER_CACHE(kChunk));

  const kvs_keys keys = {.struct_size = sizeof keys,
                         .keys = BF16S(bf16s, kPrompt, 1),
                         .values = BF16S(bf16s + 1, kPrompt, 1)};
#define PROMPT                                                                     \
  kvs_attention(context, BF16S(bf16s + 2, kPrompt, kGroup), NULL, &keys, &options, \
                FLOATS(output, kPrompt, kGroup), NULL)
  COUNT("bf16 prompt of 512, a token", kPrompt, PROMPT);
  options.precision = KVS_PRECISION_INT8;
  COUNT("the same in int8", kPrompt, PROMPT);

  kvs_sequence_destroy(sequence);
  kvs_cache_destroy(cache);
  kvs_context_destroy(context);
  return 0;
}
