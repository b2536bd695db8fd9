/**
 * @file
 * @brief Profiles: files that give each layer of a model its formats and its read budget.
 *
 * A profile is a JSON file of at most 4 MiB, which may be edited by hand. It records each layer's
 * shape, so that an engine can refuse one that was made for another model. It is UTF-8, with or
 * without a byte-order mark, and holds one object with these fields, in any order:
 *
 * - `kvsift_profile`: the version, #KVS_PROFILE_VERSION.
 * - `model`: an optional name.
 * - `layers`: an item for each layer of the model, from layer 0. An item is `null` if the layer has
 *   no cache of its own. Otherwise it has `kv_heads`, `key_dim`, `value_dim`, `keys`, `values` and
 *   `budget_share`, as in kvs_profile_layer. A `budget_share` that is absent, `null` or 0 means
 *   dense attention.
 *
 * A field that is missing, unknown, repeated or out of range is refused.
 */
#ifndef KVSIFT_PROFILE_H_
#define KVSIFT_PROFILE_H_

#include "kvsift/error.h"

/** @addtogroup profile
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** The version of the profiles that this release writes, and the newest that it reads. */
#define KVS_PROFILE_VERSION 1

/** A loaded profile. It never changes, so threads may share it. */
typedef struct kvs_profile kvs_profile;

/** One layer of a profile. Shapes and formats follow the rules of kvs_layer. */
typedef struct kvs_profile_layer {
  uint64_t struct_size; /**< Set by the caller to `sizeof(kvs_profile_layer)`. */
  /** 0 if the layer has no cache of its own. The other fields are then 0 or null. */
  int64_t kv_heads;
  int64_t key_dim;     /**< The size of a key. */
  int64_t value_dim;   /**< The size of a value. To kvs_profile_save(), 0 is `key_dim`. */
  const char* keys;    /**< The keys' format. To kvs_profile_save(), null is "fib4". */
  const char* values;  /**< The values' format; likewise. */
  double budget_share; /**< As in kvs_sparse_options; 0 for dense attention. */
} kvs_profile_layer;

/**
 * Loads a profile, and checks every layer.
 * @param path The file.
 * @param[out] profile Receives the handle; free it with kvs_profile_destroy().
 * @return Null; #KVS_DATA_LOSS if the file is not a valid profile, with a message that names the
 *     file, the layer and the cause; #KVS_UNIMPLEMENTED for a newer version; or a failure of the
 *     file system, as in file.h.
 * @ownership The caller owns the new handle.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_profile_load(const char* path, kvs_profile** profile);

/**
 * Frees a profile. It cannot fail.
 * @param profile A profile, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_profile_destroy(kvs_profile* profile);

/**
 * Counts a profile's layers, those without a cache included. It cannot fail.
 * @param profile A profile, or null.
 * @return 1 to 4,096; 0 for null.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API int64_t kvs_profile_layer_count(const kvs_profile* profile);

/**
 * Names the model that a profile was made for. It cannot fail.
 * @param profile A profile, or null.
 * @return The name, or "". It may hold control characters, so escape them before printing.
 * @ownership The text belongs to the profile.
 * @thread_safety Any threads at once.
 */
KVS_API const char* kvs_profile_model(const kvs_profile* profile);

/**
 * Describes one layer of a profile.
 * @param profile A profile.
 * @param layer The layer's number in the model.
 * @param[in,out] info Filled up to its `struct_size`.
 * @return Null, #KVS_INVALID_ARGUMENT or #KVS_OUT_OF_RANGE.
 * @ownership Borrows its arguments. The pointers in `info` belong to the profile.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_profile_get_layer(const kvs_profile* profile, int64_t layer,
                                         kvs_profile_layer* info);

/**
 * Checks some layers and writes them as a profile. It replaces the file atomically, and a new file
 * is private to its owner.
 * @param path The file.
 * @param layers `layer_count` pointers, one for each layer of the model.
 * @param layer_count 1 to 4,096.
 * @param model Names the model, in at most 4,096 bytes of UTF-8; or null.
 * @return Null, #KVS_INVALID_ARGUMENT, or a failure of the file system, as in file.h.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_profile_save(const char* path, const kvs_profile_layer* const* layers,
                                    int64_t layer_count, const char* model);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_PROFILE_H_ */
