/**
 * @file
 * @brief Attention over keys and values in the caller's memory. attend_options.h has the rules.
 *
 * Here queries, keys, values, scales and the output may have any stride on any axis, so a
 * head-major tensor is passed as a transposed view. Adjacent channels are fastest.
 */
#ifndef KVSIFT_KEYS_H_
#define KVSIFT_KEYS_H_

#include "kvsift/pages.h"
#include "kvsift/sparse.h"

/** @addtogroup keys
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The keys and values of `count` sequences, in one of three layouts. Integers are on the context's
 * device, and are int32 or int64 unless a field names one.
 *
 * | Layout | `keys` | Needs | May have |
 * |---|---|---|---|
 * | dense | `[count, tokens, kv_heads, key_dim]` | | `lengths` |
 * | packed | `[rows, kv_heads, key_dim]` | `offsets`, unless `count` is 1 | |
 * | paged | `[pages, slots, kv_heads, key_dim]` | `page_table`, `lengths` | `format` and later |
 *
 * Queries, masks, offsets and page ids in host memory are checked before any output is written.
 * Keys and values are not checked, since that would cost as much as a decode step. A token that no
 * query sees may hold anything, unless its page is sealed. Any other that is not finite can make
 * its sequence's output NaN.
 */
typedef struct kvs_keys {
  uint64_t struct_size; /**< `sizeof(kvs_keys)`. */
  /** Floats or fp8, with 1 to 1,024 heads and channels. */
  const kvs_tensor* keys;
  /** Likewise, with `value_dim` channels; or null for the first `value_dim` channels of the keys,
   * as in MLA. */
  const kvs_tensor* values;
  /** f32 scales that multiply the keys, broadcast to their shape without its last axis; or null. */
  const kvs_tensor* key_scales;
  /** Likewise for `values`. Values that are a slice of the keys take the keys' scales. */
  const kvs_tensor* value_scales;
  /** `[count + 1]`: sequence i has rows `[offsets[i], offsets[i + 1])`. They never decrease. */
  const kvs_tensor* offsets;
  /** `[count]`: each sequence's tokens, fewer than 2^31. */
  const kvs_tensor* lengths;
  /** `[count, width]`: token t is in slot `t % slots` of page `page_table[i, t / slots]`. Entries
   * past a sequence's length, or that a window, chunk or padding hides from all its queries, are
   * not read. A page may be listed more than once. */
  const kvs_tensor* page_table;
  /** The format of the pages in `sealed`, or null. With one, `keys` and `values` have 64 slots a
   * page and no scales, and the page table may name sealed pages (see #KVS_SEALED_PAGE). With the
   * same pages sealed under the same divisors, the results have the bits that a cache would give;
   * on a GPU, only if rows are contiguous and aligned to 16 bytes. */
  const kvs_page_format* format;
  /** `[sealed_pages, sealed_page_bytes]` uint8, from kvs_pages_seal(); or null. */
  const kvs_tensor* sealed;
  /** The layer's number. A sparse call hashes it into its seed, so that layers draw apart. */
  int64_t layer;
  /** `[count, width]` int64 with adjacent columns, for pages of up to 64 slots; or null. Slot s of
   * that entry of the table may be seen only if bit s is set, whatever else would reveal it. Hidden
   * slots keep their positions, so masks, windows and ALiBi count them. A page that shows one slot
   * costs as much as a full one. An entry whose mask is 0 is neither read nor checked. */
  const kvs_tensor* slot_masks;
  /** `[count, width]` int32 with adjacent columns, or null. That entry's keys are attended as if
   * `rope` had turned them by so many more positions: the query is turned back, and no key changes.
   * Masks, windows and ALiBi still go by the place in the table. Adjacent entries with one offset
   * form a run, and the query is turned again for each run, with float64 angles. If a page's tokens
   * have moved by different distances, list it once for each distance, with a mask of those
   * slots. */
  const kvs_tensor* position_offsets;
  /** Needed with `position_offsets`. If `values` is null, its channels must follow the values'. */
  const kvs_rope* rope;
  /** `[rows, lists, width]`, or null: the only positions that each packed query attends to, under
   * the rules of kvs_batch_attend_positions(). `slot_masks` hides listed tokens too. A window,
   * chunk or padding then spares no entry of the table from being checked. Not for a sparse
   * call. */
  const kvs_tensor* positions;
  /** The same shape in f32, added to the scores of `positions`; or null. */
  const kvs_tensor* bias;
} kvs_keys;

/**
 * Attends to the caller's keys. If sequences with few queries begin with the same pages, that
 * shared prefix is read once for all of them. Sequences and batches may be empty.
 * @param context The device that holds the tensors.
 * @param queries Finite floats: `[count, queries, q_heads, key_dim]`, or packed as
 *     `[rows, q_heads, key_dim]`. `q_heads` is a multiple of `kv_heads`.
 * @param offsets For packed queries, `[count + 1]` integers that start at 0, never decrease and end
 *     at `rows`. Null for one sequence, or with a batch axis.
 * @param keys The keys and values.
 * @param options Options, or null.
 * @param output Output: floats in the queries' shape, with `value_dim` channels.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_OUT_OF_RANGE for a page outside its pool or a
 *     listed position outside its sequence.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_attention(kvs_context* context, const kvs_tensor* queries,
                                 const kvs_tensor* offsets, const kvs_keys* keys,
                                 const kvs_attend_options* options, const kvs_tensor* output,
                                 void* stream);

/**
 * kvs_batch_attend_sparse() over the caller's pages. Each sequence makes one draw from the shown
 * slots of the sealed pages that all its queries see, wherever in its table they lie and whatever
 * their offsets. `budget_share` is a share of the sequence's length, which counts hidden slots, so
 * give `budget_tokens` if most slots are hidden. `tokens_read` leaves hidden slots out.
 * @param context The device that holds the tensors.
 * @param queries `[rows, q_heads, key_dim]` finite floats.
 * @param offsets As for kvs_attention().
 * @param keys Paged keys whose format has an index.
 * @param options Options, or null.
 * @param sparse The read budget, and what to report.
 * @param output Output: `[rows, q_heads, value_dim]` floats.
 * @param stream The device's stream, or null.
 * @return Null, an error of kvs_attention(), or #KVS_FAILED_PRECONDITION without an index.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_attention_sparse(kvs_context* context, const kvs_tensor* queries,
                                        const kvs_tensor* offsets, const kvs_keys* keys,
                                        const kvs_attend_options* options,
                                        const kvs_sparse_options* sparse, const kvs_tensor* output,
                                        void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_KEYS_H_ */
