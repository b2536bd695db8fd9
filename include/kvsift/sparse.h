/**
 * @file
 * @brief Attention that reads only some of a cache's tokens.
 *
 * Both calls take the arguments of kvs_batch_attend(), and follow its rules. The read budget is the
 * number or share of tokens that sparse attention reads.
 */
#ifndef KVSIFT_SPARSE_H_
#define KVSIFT_SPARSE_H_

#include "kvsift/attention.h"

/** @addtogroup sparse
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** Each run of this many positions is sampled separately, and may add one token to the read
 * budget. */
#define KVS_WALK_TOKENS 4096

/** A read budget given as a share is never less than this many tokens. */
#define KVS_LEAST_SHARE_TOKENS 256

/** A sequence with more queries than this in one call is attended densely. */
#define KVS_MAX_SPARSE_QUERIES 16

/** How sparse attention chooses tokens. */
enum kvs_sparse_rule {
  /** Draw each token with a probability p that follows its estimated weight, and divide its true
   * weight by p. The numerator and the denominator are then unbiased. */
  KVS_RULE_SAMPLE = 0,
  /** Keep the tokens with each query's largest estimated weights, and renormalise. This is biased,
   * since it drops the other tokens' attention. */
  KVS_RULE_TOP_K = 1
};

/** Bits of kvs_sparse_options::flags. */
enum kvs_sparse_flag {
  /** Stay sparse even where dense attention would be faster. */
  KVS_SPARSE_ALWAYS = 1
};

/** Options of kvs_batch_attend_sparse(). Give `budget_tokens` or `budget_share`. */
typedef struct kvs_sparse_options {
  uint64_t struct_size;  /**< `sizeof(kvs_sparse_options)`. */
  int64_t budget_tokens; /**< How many sealed tokens each KV head reads for a query. */
  /** The read budget as a fraction of each sequence's tokens, new ones included: above 0 and at
   * most 1. It is rounded to the nearest count, and raised to #KVS_LEAST_SHARE_TOKENS. */
  double budget_share;
  /** Seeds the sampling, together with the layer, the KV head and the sequence's length. */
  uint64_t seed;
  int64_t rule;   /**< A #kvs_sparse_rule. */
  uint64_t flags; /**< #kvs_sparse_flag bits. */
  /** Output: `[count]` bool, true for each sequence that was attended densely; or null. */
  const kvs_tensor* dense;
  /** Output: `[rows, q_heads]` int32, how many tokens each head read, exact ones included; or
   * null. */
  const kvs_tensor* tokens_read;
  /** Output: `[rows, q_heads]` f32, the share of each head's attention that rests on tokens drawn
   * with p below 1; or null. The larger it is, the noisier the output. */
  const kvs_tensor* sampled_share;
  /** Output: `[count, kv_heads, capacity]` int32, the drawn positions in rising order, padded with
   * -1; or null. It is all -1 for a dense sequence. `capacity` must be at least
   * `budget + ceil(tokens / KVS_WALK_TOKENS)`, or the sequence's length if that is less. For a
   * sequence with n queries, count the read budget n times; with less room, it is attended
   * densely. */
  const kvs_tensor* positions;
  /** Output: the same shape in f32, each drawn token's p, padded with 0; or null. It needs
   * `positions`. */
  const kvs_tensor* probabilities;
} kvs_sparse_options;

/**
 * Estimates every sealed token's attention weight from the layer's index, samples as many of those
 * tokens as the read budget allows, and attends to them and to all unsealed and new tokens. A
 * sequence's queries share one sample for each KV head. A token's probability is the largest that
 * any one query would give it, so n queries read between 1 and n times the read budget. With
 * #KVS_RULE_TOP_K they read every token that any of them would keep. On a CPU, each KV head in
 * progress needs 4 bytes of scratch for each token, query and four query heads.
 *
 * A sealed page is a candidate for sampling if it is not all padding, and the causal mask, window
 * and chunk let every query of the sequence see all of it. Any other visible token is attended
 * exactly. A sequence is attended densely if the read budget covers its candidates, if it has more
 * than #KVS_MAX_SPARSE_QUERIES queries, if its draw might not fit in kvs_sparse_options::positions,
 * or if dense attention is expected to be faster, which depends on the instruction set. For one
 * seed and instruction set, a sequence that stays sparse gets the same bits whatever the thread
 * count and the rest of the batch.
 *
 * A GPU draws other tokens than the CPU for the same seed. It ignores `splits` if any sequence in
 * the batch might be sampled, and attends densely where a KV head has more than 8,192 query rows.
 * Sampling takes it more launches, so without #KVS_SPARSE_ALWAYS a whole batch goes dense unless it
 * may save 256 KiB of reads for each of the device's processors. Scratch memory is sized for the
 * longest sequence, a step's `max_keys` or the width of a caller's table; beyond 256 MiB, sequences
 * take turns with it. In a step or over a caller's pages, a `positions` report with too little room
 * for one query is cut short, and kvs_context_check() says so.
 *
 * @param sequences The batch (see sequence.h).
 * @param count Its size.
 * @param offsets Each sequence's rows of `queries`.
 * @param layer A layer that has a kvs_layer::index.
 * @param queries `[rows, q_heads, key_dim]` finite floats.
 * @param keys `[new_rows, kv_heads, key_dim]` floats, or null.
 * @param values `[new_rows, kv_heads, value_dim]` floats, or null.
 * @param options Options, or null. `splits` applies to dense sequences only.
 * @param sparse The read budget, and what to report.
 * @param output Output: `[rows, q_heads, value_dim]` floats.
 * @param stream The device's stream, or null.
 * @return Null, an error of kvs_batch_attend(), #KVS_INVALID_ARGUMENT for a read budget that is 0,
 *     negative or NaN, or #KVS_FAILED_PRECONDITION if the layer has no index.
 * @ownership Borrows its arguments, and copies what it stores.
 * @thread_safety Changes the sequences if it appends, and then no other call may be using one.
 *     Otherwise it only reads them.
 */
KVS_API kvs_error* kvs_batch_attend_sparse(kvs_sequence* const* sequences, int64_t count,
                                           const int64_t* offsets, int64_t layer,
                                           const kvs_tensor* queries, const kvs_tensor* keys,
                                           const kvs_tensor* values,
                                           const kvs_attend_options* options,
                                           const kvs_sparse_options* sparse,
                                           const kvs_tensor* output, void* stream);

/**
 * Attends to the cached tokens that the caller lists, and to any new keys. It needs no index.
 *
 * A listed token counts once for each time that it is listed, and is seen whatever the causal mask,
 * a window or a chunk would say; padding, `mask` and ALiBi apply to it by its position. New keys
 * are masked as in kvs_batch_attend().
 *
 * @param sequences The batch (see sequence.h).
 * @param count Its size.
 * @param offsets Each sequence's rows of `queries`.
 * @param layer Counts from 0.
 * @param queries `[rows, q_heads, key_dim]` finite floats.
 * @param keys `[new_rows, kv_heads, key_dim]` floats, or null.
 * @param values `[new_rows, kv_heads, value_dim]` floats, or null.
 * @param options Options, or null.
 * @param positions `[rows, lists, width]` int32 or int64, in any order; -1 is padding. `lists`
 *     is 1, `kv_heads` or `q_heads`.
 * @param bias The same shape in f32, added to the scores after any soft cap; finite or minus
 *     infinity, except at padding, where it is not read. Or null.
 * @param output Output: `[rows, q_heads, value_dim]` floats.
 * @param stream The device's stream, or null.
 * @return Null, an error of kvs_batch_attend(), or #KVS_OUT_OF_RANGE for a position that the
 *     sequence does not hold. A GPU takes that as padding, and tells kvs_context_check().
 * @ownership Borrows its arguments, and copies what it stores.
 * @thread_safety Changes the sequences if it appends, and then no other call may be using one.
 *     Otherwise it only reads them.
 */
KVS_API kvs_error* kvs_batch_attend_positions(kvs_sequence* const* sequences, int64_t count,
                                              const int64_t* offsets, int64_t layer,
                                              const kvs_tensor* queries, const kvs_tensor* keys,
                                              const kvs_tensor* values,
                                              const kvs_attend_options* options,
                                              const kvs_tensor* positions, const kvs_tensor* bias,
                                              const kvs_tensor* output, void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_SPARSE_H_ */
