/**
 * @file
 * @brief Attention over a cache. attend_options.h has the rules.
 */
#ifndef KVSIFT_ATTENTION_H_
#define KVSIFT_ATTENTION_H_

#include "kvsift/attend_options.h"
#include "kvsift/sequence.h"

/** @addtogroup attention
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Attends to one layer of each sequence, straight from its pages. One row is a decode step and
 * many are a chunk of prefill; a batch may mix them.
 *
 * New keys and values, if given, follow the cached ones. They are attended exactly as given, then
 * appended as by kvs_batch_append(). Without them, the queries are those of the last tokens in the
 * cache. A sequence may appear twice in a batch that appends nothing. If sequences with few queries
 * share a prefix, its pages are read once for all of them.
 *
 * @param sequences The batch (see sequence.h).
 * @param count Its size.
 * @param offsets Each sequence's rows of `queries`.
 * @param layer Counts from 0.
 * @param queries `[rows, q_heads, key_dim]` finite floats; `q_heads` is a multiple of `kv_heads`.
 * @param keys `[new_rows, kv_heads, key_dim]` floats, or null.
 * @param values `[new_rows, kv_heads, value_dim]` floats, or null.
 * @param options Options, or null.
 * @param output Output: `[rows, q_heads, value_dim]` floats.
 * @param stream The device's stream, or null.
 * @return Null, an error of kvs_batch_append(), or #KVS_FAILED_PRECONDITION if a window has freed
 *     tokens that a query would see.
 * @ownership Borrows its arguments, and copies what it stores.
 * @thread_safety Changes the sequences if it appends, and then no other call may be using one.
 *     Otherwise it only reads them.
 */
KVS_API kvs_error* kvs_batch_attend(kvs_sequence* const* sequences, int64_t count,
                                    const int64_t* offsets, int64_t layer,
                                    const kvs_tensor* queries, const kvs_tensor* keys,
                                    const kvs_tensor* values, const kvs_attend_options* options,
                                    const kvs_tensor* output, void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_ATTENTION_H_ */
