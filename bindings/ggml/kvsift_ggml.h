/**
 * @file
 * @brief The llama.cpp plug-in's own calls, for a program that gives each model its own settings.
 *
 * llama.cpp's tools need none of these: they load the plug-in from `GGML_BACKEND_PATH`, and it
 * takes its options from the environment.
 */
#ifndef KVSIFT_GGML_H_
#define KVSIFT_GGML_H_

#include <stdint.h>

#if !defined(_WIN32)
#define KVSIFT_GGML_API __attribute__((visibility("default")))
#elif defined(ggml_kvsift_EXPORTS)
#define KVSIFT_GGML_API __declspec(dllexport)
#else
#define KVSIFT_GGML_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_backend_device;

/** Receives one line. `code` is the #kvs_code of a failure, or 0 for a notice. */
typedef void (*kvsift_ggml_log_fn)(void* user_data, int32_t code, const char* line);

/** Options of kvsift_ggml_device_create(). Zero means the default. */
typedef struct kvsift_ggml_options {
  uint64_t struct_size;   /**< `sizeof(kvsift_ggml_options)`. */
  const char* keys;       /**< The keys' format; "fib4" by default. */
  const char* values;     /**< The values' format; "fib4" by default. */
  double budget;          /**< The read budget: a share up to 1, or else a count. 0 is dense. */
  const char* profile;    /**< The UTF-8 path of a profile, in place of `keys` and `values`. */
  kvsift_ggml_log_fn log; /**< Called from any thread. By default, lines go to stderr. */
  void* log_data;         /**< Passed to `log`. */
} kvsift_ggml_options;

/** What a device's caches hold, over all their layers. */
typedef struct kvsift_ggml_usage {
  uint64_t struct_size; /**< Set by the caller to `sizeof(kvsift_ggml_usage)`. */
  int64_t layers;       /**< Layers whose keys and values are in kvsift's pages. */
  int64_t attentions;   /**< Attention calls that kvsift has served so far. */
  int64_t pages_sealed; /**< Pages sealed so far. */
  int64_t bytes_used;   /**< In pages now. */
  int64_t bytes_saved;  /**< What the same cells take in f16, less `bytes_used`. */
} kvsift_ggml_usage;

/**
 * Makes a device for `llama_model_params::devices`. It joins no registry, so other models are not
 * affected. Returns null, and logs the cause, for bad options or a llama.cpp that does not match.
 */
KVSIFT_GGML_API struct ggml_backend_device* kvsift_ggml_device_create(
    const kvsift_ggml_options* options);

/** Frees a device, or null, after the models and contexts that use it. */
KVSIFT_GGML_API void kvsift_ggml_device_destroy(struct ggml_backend_device* device);

/** Fills `usage` up to its `struct_size`. Any thread may call this at any time. */
KVSIFT_GGML_API void kvsift_ggml_device_get_usage(struct ggml_backend_device* device,
                                                  kvsift_ggml_usage* usage);

#ifdef __cplusplus
}
#endif

#endif /* KVSIFT_GGML_H_ */
