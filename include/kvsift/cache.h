/**
 * @file
 * @brief A pool of pages that the layers and sequences of one model share.
 *
 * A page holds 64 tokens of one layer. In a layer whose format is fp8 or FibQuant, a sequence's
 * first page and its newest pages stay in 16 bits, and the others are sealed: keys are centred on
 * the page's mean, and keys and values are encoded. f32, f16 and bf16 are stored as they are. A
 * sealed page's bytes depend only on its own tokens, as rounded to the unsealed type, and on the
 * divisors (see pages.h) that the sequence fitted to its first 128 tokens. Chunking, forks, prefix
 * hits and files do not change them. A long append is sealed straight from the input, so it needs
 * no extra pages.
 *
 * A cache's capacity is the most memory that its pages may take. Page tables lie outside it, and
 * take 4 to 5 bytes for each page of each sequence, or twice that after a shift. So do a sequence's
 * divisors, which take 4 bytes for each key channel of each layer, and which its forks share.
 *
 * An entry layer (kvs_layer::ratio) holds DeepSeek's latents, compressed entries or indexer keys;
 * see entries.h. Its page holds 64 entries, which are encoded as they arrive and never sealed.
 */
#ifndef KVSIFT_CACHE_H_
#define KVSIFT_CACHE_H_

#include "kvsift/context.h"

/** @addtogroup cache
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** Tokens in a page. */
#define KVS_PAGE_TOKENS 64

/** A pool of pages. Different threads may use different sequences of one cache at once. */
typedef struct kvs_cache kvs_cache;

/** Bits of kvs_rope::flags. */
enum kvs_rope_flag {
  /** Pair i is channels `start + 2 * i` and the next, as in GPT-J. Otherwise it is `start + i` and
   * `start + i + frequency_count`, as in GPT-NeoX. */
  KVS_ROPE_INTERLEAVED = 1
};

/**
 * How a layer's rotary position embedding turns a key. One more position turns pair i by the angle
 * `a = frequencies[i]`, which maps (x, y) to `(x cos a - y sin a, x sin a + y cos a)`.
 */
typedef struct kvs_rope {
  uint64_t struct_size; /**< `sizeof(kvs_rope)`. */
  /** `frequency_count` angles in host memory, in radians a position, of magnitude at most 2^20. */
  const double* frequencies;
  int64_t frequency_count; /**< The number of pairs, at least 1. */
  int64_t start;           /**< The first of the `2 * frequency_count` channels that turn. */
  uint64_t flags;          /**< #kvs_rope_flag bits. */
} kvs_rope;

/** Bits of kvs_layer::flags. */
enum kvs_layer_flag {
  /** Cross-layer KV sharing: the layer stores nothing and reads kvs_layer::source_layer, whose
   * shape, formats and window it has. Its own `window` is 0 or the same, and its other fields are
   * not read. Attend to it after its source has appended, and pass no new keys. */
  KVS_LAYER_SHARED = 1,
  /** Values are the first `value_dim` channels of the keys, as in MLA, and are not stored. Calls
   * take a null `values`. */
  KVS_LAYER_VALUES_IN_KEYS = 2
};

/** Describes one layer. */
typedef struct kvs_layer {
  uint64_t struct_size; /**< `sizeof(kvs_layer)`. */
  int64_t kv_heads;     /**< 1 to 1,024. */
  int64_t key_dim;      /**< A multiple of 8, up to 1,024. */
  int64_t value_dim;    /**< Likewise; `key_dim` by default. */
  const char* keys;     /**< The keys' format (see codec.h); "fib4" by default. */
  const char* values;   /**< The values' format; "fib4" by default. */
  /** If not 0, a query sees this many tokens, its own included, and older pages are freed. They are
   * freed during an append, so pass a long chunk's keys together with its queries: attending after
   * a separate append is refused if it needs a freed token. If other layers share this one, old
   * pages are kept until the next append so that those layers can read them, and `max_tokens` sizes
   * the layer as if it had no window. */
  int64_t window;
  uint64_t flags;       /**< #kvs_layer_flag bits. */
  int64_t source_layer; /**< With #KVS_LAYER_SHARED, the earlier layer to read. */
  /** The FibQuant format of an index over the sealed keys, which sparse attention needs; or null.
   * With one, f32, f16 and bf16 pages are sealed too, though their tokens stay as they are. */
  const char* index;
  /** If not 0, makes this an entry layer, which stores one entry for every `ratio` tokens. Fill it
   * with kvs_batch_append() at ratio 1, or kvs_batch_compress() at 4 or 128. It has one head and no
   * index, its values are its keys' first channels, and only ratio 1 may have a window. `keys` is
   * "bf16" by default, and may be any codec's format but "fp8". The raw tokens that await
   * compression count against the capacity too. */
  int64_t ratio;
  /** How the model has turned the keys that it appends, for kvs_sequence_shift(); or null. With
   * #KVS_LAYER_VALUES_IN_KEYS, its channels must follow the values'. The two channels of a pair get
   * one divisor. An entry layer takes none. */
  const kvs_rope* rope;
  /** With a `window`, every query also sees this many first tokens, whose pages are neither freed
   * nor sealed. A call's own window, chunks and masks can still hide them, and a search of the
   * index leaves them out once pages are freed. An entry layer keeps none. */
  int64_t keep_first;
} kvs_layer;

/** Options of kvs_cache_create(). Give `budget_bytes` or `max_tokens`. */
typedef struct kvs_cache_options {
  uint64_t struct_size; /**< `sizeof(kvs_cache_options)`. */
  /** The capacity in bytes, at most 2^44. Memory is committed only as it is used, except on an AMD
   * GPU. On the CPU, so is address space. */
  int64_t budget_bytes;
  /** Sizes the capacity to hold this many tokens in every layer, in all sequences together.
   * Unsealed pages that a live sequence shares with the prefix store cannot be reused. So in a
   * nearly full cache, a sequence that has published may need up to `recent_tokens` of room beyond
   * this, and is refused without it. */
  int64_t max_tokens;
  /** With `max_tokens`, how many sequences those tokens may be spread over; 16 by default. It sizes
   * the capacity and limits nothing else. */
  int64_t max_sequences;
  /** The type of unsealed pages and page means: "f16", the default, or "bf16". */
  const char* recent_format;
  /** A page is sealed once this many tokens follow it; 64 by default, or #KVS_NONE. */
  int64_t recent_tokens;
  /** Truncating by up to this many tokens restores the earlier state exactly, because no page is
   * sealed, or freed by a window, until this many more tokens have arrived; 64 by default, or
   * #KVS_NONE. */
  int64_t max_rollback;
  uint64_t seed; /**< Chooses the rotation. */
} kvs_cache_options;

/** What kvs_cache_get_usage() reports. A page that sequences share counts once. */
typedef struct kvs_cache_usage {
  uint64_t struct_size;   /**< Set by the caller to `sizeof(kvs_cache_usage)`. */
  int64_t bytes_used;     /**< In pages that are held or reserved: codes, scales, means, index. */
  int64_t bytes_free;     /**< The capacity less `bytes_used`. */
  int64_t unsealed_pages; /**< Held or reserved, over all layers. */
  int64_t sealed_pages;   /**< Held or reserved, over all layers. */
  int64_t sequences;      /**< Live sequences. */
} kvs_cache_usage;

/** What kvs_cache_get_layer_info() reports. A shared layer reports its source. */
typedef struct kvs_layer_info {
  uint64_t struct_size;        /**< Set by the caller to `sizeof(kvs_layer_info)`. */
  int64_t kv_heads;            /**< As described. */
  int64_t key_dim;             /**< As described. */
  int64_t value_dim;           /**< As described, or its default. */
  int64_t window;              /**< As described. */
  int64_t unsealed_page_bytes; /**< One unsealed page, all heads. */
  int64_t sealed_page_bytes;   /**< One sealed page, all heads; 0 if the layer never seals. */
  /** The kernels that attend to its keys and values, such as "avx2 fib4:int8 fib4:int8". It lives
   * as long as the cache. */
  const char* kernel;
  int64_t ratio;      /**< As described. */
  int64_t keep_first; /**< As described, or 0 without a window. */
  const char* index;  /**< The index's format, or "". It lives as long as the cache. */
} kvs_layer_info;

/**
 * Makes an empty cache.
 * @param context The device that holds the pages.
 * @param layers `layer_count` pointers to descriptors; the same pointer may repeat.
 * @param layer_count 1 to 4,096.
 * @param options Options.
 * @param[out] cache Receives the handle; free it with kvs_cache_destroy().
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_RESOURCE_EXHAUSTED if a GPU cannot reserve address
 *     space for the capacity.
 * @ownership The caller owns the new handle, which keeps the context alive.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_cache_create(kvs_context* context, const kvs_layer* const* layers,
                                    int64_t layer_count, const kvs_cache_options* options,
                                    kvs_cache** cache);

/**
 * Frees the handle. The pages go once its sequences are gone too. It cannot fail.
 * @param cache A cache, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_cache_destroy(kvs_cache* cache);

/**
 * Reports how much of the capacity is in use.
 * @param cache A cache.
 * @param[in,out] usage Filled up to its `struct_size`.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_cache_get_usage(const kvs_cache* cache, kvs_cache_usage* usage);

/**
 * Describes a layer.
 * @param cache A cache.
 * @param layer Counts from 0.
 * @param[in,out] info Filled up to its `struct_size`.
 * @return Null, #KVS_INVALID_ARGUMENT or #KVS_OUT_OF_RANGE.
 * @ownership Borrows its arguments. The pointers in `info` belong to the library.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_cache_get_layer_info(const kvs_cache* cache, int64_t layer,
                                            kvs_layer_info* info);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_CACHE_H_ */
