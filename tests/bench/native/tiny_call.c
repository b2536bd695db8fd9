// Calls kvs_attention() from C, for one query of one head.
#include "kvsift/kvsift.h"

typedef kvs_error* (*AttentionFunction)(kvs_context*, const kvs_tensor*, const kvs_tensor*,
                                        const kvs_keys*, const kvs_attend_options*,
                                        const kvs_tensor*, void*);

static kvs_tensor floats(float* data, const int64_t* shape) {
  return (kvs_tensor){data, {KVS_DEVICE_CPU, 0}, 3, {KVS_TYPE_FLOAT, 32, 1}, shape, 0, 0};
}

// `attention` is the function of the library that the benchmark has loaded. `key_data` and
// `value_data` are [tokens, dim], and the others [dim].
kvs_error* repeat_tiny_call(AttentionFunction attention, kvs_context* context, float* query_data,
                            float* key_data, float* value_data, float* output_data, int64_t tokens,
                            int64_t dim, int64_t repeats) {
  const int64_t row_shape[] = {1, 1, dim};
  const int64_t key_shape[] = {tokens, 1, dim};
  kvs_error* error = 0;
  for (int64_t i = 0; i < repeats && !error; ++i) {
    const kvs_tensor query = floats(query_data, row_shape);
    const kvs_tensor key_rows = floats(key_data, key_shape);
    const kvs_tensor value_rows = floats(value_data, key_shape);
    const kvs_tensor output = floats(output_data, row_shape);
    const kvs_keys keys = {.struct_size = sizeof keys, .keys = &key_rows, .values = &value_rows};
    error = attention(context, &query, 0, &keys, 0, &output, 0);
  }
  return error;
}
