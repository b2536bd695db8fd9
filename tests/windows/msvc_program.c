// A user of the DLL, in both C and C++, which needs no C library. Its exit status is 0 on success.
#include <kvsift/kvsift.h>

#ifdef __cplusplus
extern "C" {
#endif

__declspec(dllimport) void ExitProcess(unsigned status);
int _fltused;  // The C library would define it.

enum { kTokens = 200, kDim = 64 };
static float zeros[kTokens][kDim], values[kTokens][kDim], output[kTokens][kDim];
static int64_t shape[] = {kTokens, 1, kDim};
static kvs_layer layer;
static kvs_cache_options options;

static void check(const kvs_error* error) {
  if (error) ExitProcess(1);
}

static kvs_tensor view(void* data) {
  const kvs_tensor tensor = {data, {KVS_DEVICE_CPU, 0}, 3, {KVS_TYPE_FLOAT, 32, 1}, shape, 0, 0};
  return tensor;
}

void start(void) {
  const kvs_layer* layers[] = {&layer};
  kvs_context* context = 0;
  kvs_cache* cache = 0;
  kvs_sequence* sequence = 0;
  layer.struct_size = sizeof layer;
  layer.kv_heads = 1;
  layer.key_dim = kDim;
  layer.keys = layer.values = "f32";
  options.struct_size = sizeof options;
  options.max_tokens = 1024;
  check(kvs_context_create(0, &context));
  check(kvs_cache_create(context, layers, 1, &options, &cache));
  check(kvs_sequence_create(cache, &sequence));

  // With equal scores, row t is the mean of the values 0 to t.
  for (int token = 0; token < kTokens; ++token) values[token][0] = (float)token;
  const kvs_tensor q = view(zeros), v = view(values);
  kvs_tensor out = view(output);
  check(kvs_batch_attend(&sequence, 1, 0, 0, &q, &q, &v, 0, &out, 0));
  for (int token = 0; token < kTokens; ++token) {
    const float error = output[token][0] - (float)token / 2;
    if (!(error * error < 1e-6f)) ExitProcess(2);
  }
  ExitProcess(0);
}

#ifdef __cplusplus
}
#endif
