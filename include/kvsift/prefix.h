/**
 * @file
 * @brief A cache's prefix store, which lets a request begin from the pages of an earlier one.
 *
 * The store shares pages as a fork does, and keeps them after their sequences are gone. They count
 * in `bytes_used`. When a call needs more than is free, pages that no sequence holds are evicted,
 * least recently used first and from the end of a prompt towards its start. If evicting them all
 * would not free enough, none is evicted. A call that is refused evicts nothing.
 *
 * The store's own tables lie outside the cache's capacity. They take about 500 bytes for each 64
 * distinct tokens, and for each stored prefix about 50 bytes a page plus 4 for each layer.
 *
 * Any thread may make these calls at any time. Publishing counts as reading its sequence.
 */
#ifndef KVSIFT_PREFIX_H_
#define KVSIFT_PREFIX_H_

#include "kvsift/sequence.h"

/** @addtogroup prefix
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** Bytes in kvs_content::hash. */
#define KVS_CONTENT_HASH_BYTES 32

/** Identifies the input, such as an image, that a run of placeholder tokens stands for. */
typedef struct kvs_content {
  int64_t first; /**< The run's first position. */
  int64_t count; /**< Its length, at least 1. It may reach past the prompt's end. */
  uint8_t hash[KVS_CONTENT_HASH_BYTES]; /**< Such as SHA-256. Pad a shorter one with zeros. */
} kvs_content;

/**
 * Everything that determines a sequence's keys and values, in host memory. Prompts share pages only
 * if `model`, `adapter` and `salt` are each equal, and only up to the first difference in their
 * token ids or contents. These are compared whole, not by a hash.
 *
 * A sequence and its forks remember the names (`model`, `adapter` and `salt`) and the contents that
 * it was found, loaded or published with. A later publish or save uses those where the call leaves
 * them out or gives them as empty, and is refused if the call gives different ones. It may add a
 * name that the sequence lacks. To publish one prompt for several tenants, fork it first. The names
 * outlast a miss and a cut to 0, so that a request can be retried. The contents past a cut are
 * inherited too, unless the call gives its own.
 */
typedef struct kvs_prompt {
  uint64_t struct_size;        /**< `sizeof(kvs_prompt)`. */
  const int32_t* token_ids;    /**< `token_count` ids. */
  int64_t token_count;         /**< 0 to 2^31 - 1. */
  const char* model;           /**< Names the weights, in at most 65,536 bytes; "" by default. */
  const char* adapter;         /**< Likewise for any adapter. Name its weights, not its slot. */
  const char* salt;            /**< Likewise, to keep tenants apart. */
  const kvs_content* contents; /**< `content_count` runs, in order and not overlapping. */
  int64_t content_count;       /**< See `contents`. */
} kvs_prompt;

/** What kvs_prefix_get_usage() reports. The last four are totals since the cache was made. */
typedef struct kvs_prefix_usage {
  uint64_t struct_size; /**< Set by the caller to `sizeof(kvs_prefix_usage)`. */
  int64_t prefixes;     /**< Stored prefixes. */
  int64_t bytes_stored; /**< In the pages that they hold, each counted once. */
  /** In stored pages that no sequence holds. A call can use these as well as `bytes_free`. */
  int64_t bytes_evictable;
  int64_t lookups;       /**< Calls of kvs_prefix_find() that made a sequence. */
  int64_t tokens_asked;  /**< The sum of their prompts' lengths. */
  int64_t tokens_found;  /**< The sum of their hits' lengths. */
  int64_t bytes_evicted; /**< Evicted to make room, or by kvs_prefix_evict(). */
} kvs_prefix_usage;

/**
 * Stores a sequence's first `token_count` tokens. It copies no page, and the sequence goes on as
 * before. If the store already has pages for those tokens, sealed with the same divisors (see
 * pages.h), it keeps those. Comparing divisors may wait for a GPU.
 *
 * A layer with a window or a compressor has freed its older tokens, so a hit can end only where the
 * publisher still held the window before that point, which covers at least its last `max_rollback`
 * tokens. Publish at each length that later requests will share, such as the end of a system
 * prompt. Each such length keeps one window's pages.
 *
 * @param sequence A sequence. It keeps its reservation.
 * @param prompt Its tokens, or the first of them. Every layer must have reached that length.
 * @param[out] length If not null, receives the length of the hit that this prompt now gives.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_OUT_OF_RANGE, #KVS_FAILED_PRECONDITION if the sequence
 *     has another model, adapter, salt or contents, or an error of kvs_sequence_fork().
 * @ownership Copies the prompt, and shares the sequence's pages.
 * @thread_safety Reads the sequence: not while another call changes it.
 */
KVS_API kvs_error* kvs_prefix_publish(kvs_sequence* sequence, const kvs_prompt* prompt,
                                      int64_t* length);

/**
 * Finds the longest stored prefix of a prompt from which every layer can resume. A hit ends at a
 * multiple of #KVS_PAGE_TOKENS or where a published prompt ended, unless that was within a sealed
 * page. If it ends in sealed pages, its last 64 tokens have the format's error, where a fresh
 * prefill would still hold them in 16 bits. The time that it takes depends on the prompt and not on
 * the store.
 * @param cache A cache.
 * @param prompt A request. Leave out its last token, so that one remains to compute logits from.
 * @param[out] length Receives the hit's length; 0 for none.
 * @param[out] sequence Receives a sequence of that length, which shares the stored pages; free it
 *     with kvs_sequence_destroy(). Or null, to get only the length, without marking the prefix as
 *     recently used.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership The caller owns any new sequence, which keeps the cache alive.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_prefix_find(kvs_cache* cache, const kvs_prompt* prompt, int64_t* length,
                                   kvs_sequence** sequence);

/**
 * Evicts the least recently used pages that no sequence holds.
 * @param cache A cache.
 * @param bytes How much to free; it stops sooner if nothing is left.
 * @param[out] freed If not null, receives how much it freed.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_prefix_evict(kvs_cache* cache, int64_t bytes, int64_t* freed);

/**
 * Forgets every prefix, as after a change of weights. Sequences keep their pages.
 * @param cache A cache.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_prefix_clear(kvs_cache* cache);

/**
 * Reports what the store holds and how often it has hit.
 * @param cache A cache.
 * @param[in,out] usage Filled up to its `struct_size`.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_prefix_get_usage(const kvs_cache* cache, kvs_prefix_usage* usage);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_PREFIX_H_ */
