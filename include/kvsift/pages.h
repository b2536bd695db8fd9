/**
 * @file
 * @brief Sealed pages in the caller's memory.
 *
 * An engine that owns its pages keeps two pools: its usual one, with 64 slots a page, and one of
 * sealed pages, which are plain bytes. It seals a full page when it sees fit, points its page table
 * at the result, and reuses the original. A cache leaves a sequence's first page and newest two
 * unsealed, which matters for quality.
 *
 * FibQuant has one scale for each vector, so a few outlier channels would cost the others their
 * precision. Each key channel is therefore divided by its own divisor before sealing. A cache fits
 * those divisors itself. For its own pages, an engine calls kvs_pages_fit_divisors() once for each
 * layer, and makes its page formats with the result.
 */
#ifndef KVSIFT_PAGES_H_
#define KVSIFT_PAGES_H_

#include "kvsift/cache.h"
#include "kvsift/tensor.h"

/** @addtogroup pages
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** In an int32 or int64 page table, `KVS_SEALED_PAGE + i` stands for page i of the sealed pool. */
#define KVS_SEALED_PAGE (-2147483647 - 1)

/** How one layer's pages are sealed and indexed. It never changes, so threads may share it. */
typedef struct kvs_page_format kvs_page_format;

/** Options of kvs_page_format_create(). */
typedef struct kvs_page_format_options {
  uint64_t struct_size;      /**< `sizeof(kvs_page_format_options)`. */
  const char* recent_format; /**< As in kvs_cache_options. */
  uint64_t seed;             /**< As in kvs_cache_options. */
  /** `[kv_heads, key_dim]` in host memory, each 1 to 2^20, from kvs_pages_fit_divisors(); or null
   * for none. Pages must be read with the divisors that sealed them, so store the two together. */
  const float* divisors;
  int64_t divisor_count; /**< `kv_heads * key_dim`, or 0. */
} kvs_page_format_options;

/** Bits of kvs_seal_options::flags. Sealing each side alone, in either order, gives the bytes of
 * one call. */
enum kvs_seal_flag {
  /** Seal the keys, with their mean and index, and leave the values' bytes. `values` is null. */
  KVS_SEAL_KEYS_ONLY = 1,
  /** Seal the values, and leave the other bytes. `keys` is null. */
  KVS_SEAL_VALUES_ONLY = 2
};

/** Options of kvs_pages_seal_with(). */
typedef struct kvs_seal_options {
  uint64_t struct_size; /**< `sizeof(kvs_seal_options)`. */
  uint64_t flags;       /**< At most one #kvs_seal_flag. */
  /** `count` masks in host memory, in the order of `sources`; or null if every slot is live. Bit s
   * is set if slot s holds a token. A dead slot is not read, so it may hold anything, and takes no
   * part in the mean. It is stored as zeros, so a compressed key there reads as the page's mean.
   * Attention must hide it. */
  const uint64_t* live_slots;
  /** The most CPU threads for this call. 0, or more than the context has, is all of them. */
  int64_t threads;
} kvs_seal_options;

/**
 * Makes a page format. It seals new tokens to the bytes that a cache with these settings and
 * divisors would hold.
 * @param context The device that holds the pages.
 * @param layer A layer with a compressed format or an index, and no window.
 * @param options Options, or null.
 * @param[out] format Receives the handle; free it with kvs_page_format_destroy().
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership The caller owns the new handle, which keeps the context alive.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_page_format_create(kvs_context* context, const kvs_layer* layer,
                                          const kvs_page_format_options* options,
                                          kvs_page_format** format);

/**
 * Frees a page format. It cannot fail.
 * @param format A page format, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_page_format_destroy(kvs_page_format* format);

/**
 * Describes a page format. kvs_layer_info::sealed_page_bytes is the size of a page.
 * @param format A page format.
 * @param[in,out] info Filled up to its `struct_size`.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments. The pointers in `info` belong to the library.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_page_format_get_info(const kvs_page_format* format, kvs_layer_info* info);

/**
 * Fits the divisors that scale down a layer's outlier key channels. They are 1 for ordinary
 * channels. It waits for the stream.
 * @param format A page format of that layer, with divisors or without.
 * @param keys `[tokens, kv_heads, key_dim]` floats: a typical sequence from its start, 64 tokens or
 *     more. A cache fits to the first 128. At most 1,024 are used, sampled from all that are given.
 * @param[out] divisors Receives `[kv_heads, key_dim]` floats in host memory.
 * @param divisor_count `kv_heads * key_dim`.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT, also for the values that kvs_batch_append() refuses.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_pages_fit_divisors(const kvs_page_format* format, const kvs_tensor* keys,
                                          float* divisors, int64_t divisor_count, void* stream);

/**
 * Seals full pages, and indexes them if the format has an index.
 *
 * To change some slots of a sealed page, read it with kvs_pages_read(), overwrite them, and seal
 * the result onto that page or onto a copy of its bytes. The unchanged tokens then keep their codes
 * and the page keeps its mean, so their error does not grow. If the new keys lie so far from that
 * mean that it would cost the page more than it saves, all its keys are encoded afresh. A page that
 * is read and sealed whole onto any other page keeps its error too, but keys that are mixed from
 * several pages onto a fresh one are encoded as new keys. A target of zero bytes is the quickest to
 * seal onto.
 *
 * @param format A page format.
 * @param keys `[pages, 64, kv_heads, key_dim]` floats.
 * @param values `[pages, 64, kv_heads, value_dim]` floats; null if they are a slice of the keys.
 * @param sources `count` page indices into `keys`, in host memory; or null for the first `count`.
 * @param targets `count` different page indices into `sealed`; likewise.
 * @param count How many pages to seal.
 * @param sealed Output: `[sealed_pages, sealed_page_bytes]` uint8, each page aligned to 16 bytes.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_OUT_OF_RANGE for a page outside its pool, or #KVS_INVALID_ARGUMENT, also for
 *     the values that kvs_batch_append() refuses. If a format with FibQuant keys or an index has no
 *     divisors, it also refuses a page in which a key channel's standard deviation passes 16 times
 *     the median channel's root mean square. A GPU seals that page, and tells kvs_context_check().
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different target pages.
 */
KVS_API kvs_error* kvs_pages_seal(const kvs_page_format* format, const kvs_tensor* keys,
                                  const kvs_tensor* values, const int64_t* sources,
                                  const int64_t* targets, int64_t count, const kvs_tensor* sealed,
                                  void* stream);

/**
 * Seals as kvs_pages_seal() does, but only one side of each page, only some of its slots, or on
 * fewer threads.
 * @param format A page format.
 * @param keys `[pages, 64, kv_heads, key_dim]` floats; null with #KVS_SEAL_VALUES_ONLY.
 * @param values `[pages, 64, kv_heads, value_dim]` floats; null with #KVS_SEAL_KEYS_ONLY, or if
 *     they are a slice of the keys.
 * @param sources `count` page indices into the tensors, in host memory; or null for the first
 *     `count`.
 * @param targets `count` different page indices into `sealed`; likewise.
 * @param count How many pages to seal.
 * @param options Options, or null.
 * @param sealed Output: `[sealed_pages, sealed_page_bytes]` uint8, each page aligned to 16 bytes.
 * @param stream The device's stream, or null.
 * @return Null, or an error of kvs_pages_seal().
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different target pages.
 */
KVS_API kvs_error* kvs_pages_seal_with(const kvs_page_format* format, const kvs_tensor* keys,
                                       const kvs_tensor* values, const int64_t* sources,
                                       const int64_t* targets, int64_t count,
                                       const kvs_seal_options* options, const kvs_tensor* sealed,
                                       void* stream);

/**
 * Decodes sealed pages, as when a sequence is cut back into one. A side that is not read need not
 * have been sealed.
 * @param format The format that sealed them.
 * @param sealed `[sealed_pages, sealed_page_bytes]` uint8.
 * @param sources `count` page indices into `sealed`, in host memory; or null for the first `count`.
 * @param count How many pages to decode.
 * @param keys Output: `[count * 64, kv_heads, key_dim]` floats, or null.
 * @param values Output: `[count * 64, kv_heads, value_dim]` floats, or null.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT or #KVS_OUT_OF_RANGE.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_pages_read(const kvs_page_format* format, const kvs_tensor* sealed,
                                  const int64_t* sources, int64_t count, const kvs_tensor* keys,
                                  const kvs_tensor* values, void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_PAGES_H_ */
