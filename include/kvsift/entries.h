/**
 * @file
 * @brief Entries: the single-head vectors that DeepSeek's indexer scores and its attention reads.
 *
 * They live in a cache's entry layers (kvs_layer::ratio), which the `kvs_batch_` calls take, or in
 * the caller's own pages. A call on the caller's pages takes `offsets`: `[requests + 1]` integers
 * that start at 0, never decrease and end at the number of rows. With one request they may be null.
 * "Integers" means int32 or int64, in the device's memory.
 *
 * These calls, and those of indexer.h and latent.h, only borrow their arguments. One that fails
 * writes nothing, but a GPU skips bad contents of tensors, and kvs_context_check() reports them.
 * Threads may call at once, unless one changes a sequence, page or state that another uses.
 *
 * What a GPU does with bad contents:
 *
 * - A query, weight, raw value or frequency that is not finite or is above 2^100 is taken as 0, and
 *   a bad sink is left out.
 * - A channel of a compressed entry that is too large for f16 pages is stored as 0.
 * - If a request's offsets are bad, its rows have no entries or keys, and are not compressed.
 * - If a `base`, `cutoff` or position is bad, the row has no entries, or no window.
 * - An entry whose index or page id is bad scores 0, and is not chosen, attended or stored.
 * - A request whose length or state id is bad, or whose state id is given twice, is not compressed.
 */
#ifndef KVSIFT_ENTRIES_H_
#define KVSIFT_ENTRIES_H_

#include "kvsift/codec.h"
#include "kvsift/step.h"

/** @addtogroup entries
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** The caller's entries. Entry e of request i is slot `e % slots` of `page_table[i, e / slots]`. */
typedef struct kvs_entry_pages {
  uint64_t struct_size; /**< `sizeof(kvs_entry_pages)`. */
  /** `[pages, slots, dim]` floats, with `dim` at most 1,024. With a codec, uint8 or fp8: its
   * records, or only their codes if `scales` is given. Slots that a call does not need may hold
   * anything. */
  const kvs_tensor* pages;
  /** `[requests, width]` integers. Ids that a call does not need may be anything. */
  const kvs_tensor* page_table;
  /** A packed or FibQuant codec of the same context, or null. */
  const kvs_codec* codec;
  /** The bytes that follow the codes in each record, if they are stored in a separate tensor:
   * `[pages, slots, bytes]` uint8, or for "fp8_scaled" `[pages, slots]` f32. Or null. */
  const kvs_tensor* scales;
  /**
   * Null; or, in place of the fields above, a step whose batch has the entries in its `layer`. The
   * call is then one of the step's: it can be captured, and needs no `context`. It acts as the
   * `kvs_batch_` call does, so it takes no `offsets` or kvs_open_windows, and kvs_latent_keys has
   * only its two sets of pages. The layers that it reads must have been given the batch's tokens,
   * latents by kvs_step_append(). A GPU's top-k may fill rows past the batch's with -1.
   */
  kvs_step* step;
  int64_t layer; /**< With `step`, an entry layer. */
} kvs_entry_pages;

/** Bits of kvs_transform::flags. */
enum kvs_transform_flag {
  KVS_TRANSFORM_NORM = 1, /**< Divide by the root mean square. `norm_weights` implies this. */
  /** Multiply by Sylvester's Hadamard matrix / sqrt(dim). `dim` must be a power of two. */
  KVS_TRANSFORM_HADAMARD = 2
};

/** Optional steps on a vector, in this order: RMS norm, RoPE, Hadamard, and rounding (`snap`). */
typedef struct kvs_transform {
  uint64_t struct_size;           /**< `sizeof(kvs_transform)`. */
  uint64_t flags;                 /**< #kvs_transform_flag bits. */
  const kvs_tensor* norm_weights; /**< `[dim]` floats that multiply the normed vector, or null. */
  /** RoPE: `[n]` f32, or null. At position p, pair i of adjacent channels among the last 2n is
   * rotated by `p * frequencies[i]` radians. */
  const kvs_tensor* frequencies;
  /** A packed format (see codec.h), or null. The result is quantised to it and decoded again. */
  const char* snap;
  double epsilon; /**< Added to the mean square; 1e-6 by default. */
} kvs_transform;

/**
 * Transforms queries or latents.
 * @param context The device.
 * @param vectors `[rows, heads, dim]` finite floats, with `dim` at most 1,024.
 * @param positions `[rows]` integers, which may be negative. Null without frequencies.
 * @param transform What to do.
 * @param output Output: the same shape, in floats.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_transform_vectors(kvs_context* context, const kvs_tensor* vectors,
                                         const kvs_tensor* positions,
                                         const kvs_transform* transform, const kvs_tensor* output,
                                         void* stream);

/**
 * Appends tokens to a layer of ratio 4 or 128, and stores a compressed entry for each window of
 * `ratio` tokens that they complete. It changes every sequence or none, and the stored bytes do not
 * depend on the chunking.
 *
 * Each channel of entry e is a mean of `values`, weighted by the softmax of `gates + bias`. At
 * ratio 128 it pools tokens `[128 e, 128 e + 128)`, and `width` is the entries' size. At ratio 4
 * `width` is twice that: it pools the upper half of the channels of tokens `[4 e, 4 e + 4)` with
 * the lower half of the channels of the four tokens before. The mean is then transformed at
 * position `e * ratio`.
 *
 * The sequence keeps the raw rows in f32 pages, which are forked, truncated and saved with it. They
 * are freed as a window's pages are, so a cut deeper than `max_rollback` tokens may be refused.
 *
 * @param sequences The batch (see sequence.h).
 * @param count Its size.
 * @param offsets Each sequence's rows.
 * @param layer Counts from 0; not a shared layer.
 * @param values `[rows, width]` finite floats.
 * @param gates `[rows, width]` finite floats.
 * @param bias `[ratio, width]` finite floats, by a token's place in its window; or null.
 * @param transform Applied after pooling, or null. A layer in a packed format needs no `snap`.
 * @param stream The device's stream, or null.
 * @return Null, or an error of kvs_batch_append().
 * @ownership Borrows its arguments, and copies what it stores.
 * @thread_safety Changes the sequences: no other call may be using one.
 */
KVS_API kvs_error* kvs_batch_compress(kvs_sequence* const* sequences, int64_t count,
                                      const int64_t* offsets, int64_t layer,
                                      const kvs_tensor* values, const kvs_tensor* gates,
                                      const kvs_tensor* bias, const kvs_transform* transform,
                                      void* stream);

/** The compressor's state, in the caller's memory: the raw tokens of windows not yet complete. */
typedef struct kvs_open_windows {
  uint64_t struct_size; /**< `sizeof(kvs_open_windows)`. */
  int64_t ratio;        /**< 4 or 128. */
  /** Input and output: `[states, ring, 2 * width]` f32. Token p's values, then its gates, are kept
   * in row `p % ring`. `ring` is at least 8 at ratio 4 and 128 at ratio 128; each row beyond that
   * lets the caller roll back one more token, by passing a smaller length. To fork a request, copy
   * its ring. */
  const kvs_tensor* state;
  /** `[requests]` different integers: each request's index into `state`; or null for 0, 1, 2 and
   * on. A GPU takes at most 65,536. */
  const kvs_tensor* state_ids;
  const kvs_tensor* lengths; /**< `[requests]` integers: each request's length before this call. */
} kvs_open_windows;

/**
 * kvs_batch_compress() into the caller's pages.
 * @param context The device.
 * @param values `[rows, width]` finite floats.
 * @param gates `[rows, width]` finite floats.
 * @param offsets `[requests + 1]`: each request's rows.
 * @param bias `[ratio, width]` finite floats, or null.
 * @param transform Applied after pooling, or null.
 * @param open Updated: the ratio and the open windows. Null in a step.
 * @param entries Output: where the entries go.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, also for an entry that is too large for f16 pages, or
 *     #KVS_OUT_OF_RANGE for a bad page or state id or an entry beyond the page table.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different pages and states.
 */
KVS_API kvs_error* kvs_compress(kvs_context* context, const kvs_tensor* values,
                                const kvs_tensor* gates, const kvs_tensor* offsets,
                                const kvs_tensor* bias, const kvs_transform* transform,
                                const kvs_open_windows* open, const kvs_entry_pages* entries,
                                void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_ENTRIES_H_ */
