// Prefills a prompt, forks it, and decodes one token. A model would supply q, k and v.
#include <kvsift/kvsift.h>
#include <stdio.h>
#include <stdlib.h>

enum { kTokens = 1000, kQueryHeads = 8, kKvHeads = 2, kDim = 64 };
static float q[kTokens][kQueryHeads][kDim], out[kTokens][kQueryHeads][kDim];
static float k[kTokens][kKvHeads][kDim], v[kTokens][kKvHeads][kDim];

static void check(kvs_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", kvs_error_message(error));
  abort();
}

// A view of f32 `[rows, heads, kDim]`.
#define TENSOR(data, rows, heads)                                                                  \
  &(kvs_tensor) {                                                                                  \
    data, {KVS_DEVICE_CPU, 0}, 3, {KVS_TYPE_FLOAT, 32, 1}, (int64_t[]){rows, heads, kDim}, NULL, 0 \
  }

// Attends to layer 0 of the sequence and to the new tokens, then appends them.
static void attend(kvs_sequence* sequence, int64_t rows) {
  check(kvs_batch_attend(&sequence, 1, NULL, 0, TENSOR(q, rows, kQueryHeads),
                         TENSOR(k, rows, kKvHeads), TENSOR(v, rows, kKvHeads), NULL,
                         TENSOR(out, rows, kQueryHeads), NULL));
}

int main(void) {
  const kvs_layer layer = {.struct_size = sizeof layer,
                           .kv_heads = kKvHeads,
                           .key_dim = kDim,
                           .keys = "fib4",
                           .values = "fib4"};
  const kvs_layer* layers[] = {&layer};
  const kvs_cache_options options = {.struct_size = sizeof options, .max_tokens = 32768};
  kvs_context* context = NULL;
  kvs_cache* cache = NULL;
  kvs_sequence* prompt = NULL;
  kvs_sequence* branch = NULL;
  check(kvs_context_create(NULL, &context));
  check(kvs_cache_create(context, layers, 1, &options, &cache));
  check(kvs_sequence_create(cache, &prompt));

  attend(prompt, kTokens);                    // Prefill.
  check(kvs_sequence_fork(prompt, &branch));  // Shares the prompt's pages.
  attend(branch, 1);                          // Decode.

  kvs_cache_usage usage = {.struct_size = sizeof usage};
  check(kvs_cache_get_usage(cache, &usage));
  printf("%d sequences share %d KiB\n", (int)usage.sequences, (int)(usage.bytes_used / 1024));

  kvs_sequence_destroy(branch);
  kvs_sequence_destroy(prompt);
  kvs_cache_destroy(cache);
  kvs_context_destroy(context);
  return 0;
}
