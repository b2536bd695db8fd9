/**
 * @file
 * @brief Attention over a cache.
 *
 * Query head h reads KV head `h / (q_heads / kv_heads)`. A score is scaled, then capped, then
 * masked. The causal mask aligns at the bottom right: a sequence's last query sees its last key.
 * A row that sees no key gives output 0 and a log-sum-exp of minus infinity (or its sink).
 */
#ifndef KVSIFT_ATTENTION_H_
#define KVSIFT_ATTENTION_H_

#include "kvsift/sequence.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Bits of kvs_attend_options::flags. */
enum kvs_attend_flag {
  KVS_ATTEND_NO_APPEND = 1, /**< Attend to the new keys and values, but do not keep them. */
  KVS_ATTEND_NOT_CAUSAL = 2 /**< A query sees later keys too. */
};

/** Options of kvs_batch_attend(). */
typedef struct kvs_attend_options {
  uint64_t struct_size; /**< `sizeof(kvs_attend_options)`. */
  uint64_t flags;       /**< #kvs_attend_flag bits. */
  float scale;          /**< Multiplies each score; `1 / sqrt(key_dim)` by default. */
  float softcap;        /**< If not 0, a score s becomes `softcap * tanh(s / softcap)`. */
  /** `[q_heads]` f32 logits, each of which joins its head's denominator once; or null. */
  const kvs_tensor* sinks;
  /** Output: `[rows, q_heads]` f32, the natural log of each denominator; or null. */
  const kvs_tensor* lse;
  /** Each sequence's rows of the new keys and values, if they differ from the queries'. */
  const int64_t* kv_offsets;
  /** Splits each head's keys into this many parts, at most 256. By default, enough to keep every
   * thread busy. */
  int64_t splits;
} kvs_attend_options;

/**
 * Attends to one layer of each sequence, straight from its pages. One row is a decode step and
 * many are a chunk of prefill; a batch may mix them.
 *
 * New keys and values, if given, follow the cached ones. They are attended exactly as given, then
 * appended as by kvs_batch_append(). Without them, the queries are those of the last tokens in the
 * cache. A sequence may appear twice in a batch that appends nothing.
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
 */
KVS_API kvs_error* kvs_batch_attend(kvs_sequence* const* sequences, int64_t count,
                                    const int64_t* offsets, int64_t layer,
                                    const kvs_tensor* queries, const kvs_tensor* keys,
                                    const kvs_tensor* values, const kvs_attend_options* options,
                                    const kvs_tensor* output, void* stream);

#ifdef __cplusplus
}
#endif

#endif /* KVSIFT_ATTENTION_H_ */
