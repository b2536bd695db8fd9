/**
 * @file
 * @brief Latent sparse attention, as in DeepSeek-V3.2 and V4.
 *
 * Every head of a row attends to the same keys: a sliding window of latents that ends at the row's
 * own token, and some entries. Either part may be left out, and a recent token may count through
 * both. A key's first `value_dim` channels are also its value. A row with no key gives output 0,
 * and its sink or minus infinity as log-sum-exp.
 *
 * With f32 or FibQuant keys the arithmetic is f32, and an output's relative error is under 1e-5.
 * With others, a CPU multiplies in 16-bit integers, and the error is under 1e-3. That holds even
 * where a few channels are far larger than the rest, since the CPU multiplies in f32 wherever
 * rounding would cost more.
 *
 * A GPU uses matrix instructions if the size is a multiple of 16 up to 576, `value_dim` is at most
 * 512, both parts or neither are f16, neither is f32 or FibQuant, and entries and queries are
 * aligned to 4 bytes. Anything else runs in f32, and is much slower. Pass bf16 queries and outputs,
 * or f16 ones with f16 entries: finer types double the products. On Gaussian data the error is
 * under 4e-3 with bf16 queries and outputs, 5e-4 if all is f16, and 1e-5 with f32 queries and
 * outputs.
 *
 * entries.h has the rules of ownership and threads.
 */
#ifndef KVSIFT_LATENT_H_
#define KVSIFT_LATENT_H_

#include "kvsift/entries.h"

/** @addtogroup latent
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** Options of latent attention. */
typedef struct kvs_latent_options {
  uint64_t struct_size; /**< `sizeof(kvs_latent_options)`. */
  /** `[rows, k]` integers: each row's entries, with -1 as padding. An entry that is listed twice
   * counts twice. If null, a row takes every entry that it sees. */
  const kvs_tensor* indices;
  /** `[heads]` f32 attention sinks, or null: `exp(sink)` is added to its head's softmax
   * denominator. */
  const kvs_tensor* sinks;
  /** As kvs_transform::frequencies, to undo the output's RoPE at the row's position; or null. */
  const kvs_tensor* frequencies;
  /** Output: `[rows, heads]` f32, the log-sum-exp (natural log); or null. */
  const kvs_tensor* lse;
  double scale; /**< Multiplies each score; `1 / sqrt(dim)` by default. */
} kvs_latent_options;

/**
 * Attends to a cache. The rows are those of each sequence's last tokens, and the row at position p
 * sees `(p + 1) / ratio` entries, so the entry layer must have been given these tokens already.
 * @param sequences The batch (see sequence.h).
 * @param count Its size.
 * @param offsets Each sequence's rows.
 * @param window_layer An entry layer of ratio 1, or #KVS_NONE. Without a window, a row sees all its
 *     tokens so far.
 * @param entry_layer An entry layer without a window, or #KVS_NONE.
 * @param queries `[rows, heads, dim]` finite floats.
 * @param latents `[rows, dim]` floats for `window_layer`, which are appended, and attended as they
 *     are stored; or null if they have been appended.
 * @param options Options, or null.
 * @param output Output: `[rows, heads, value_dim]` floats.
 * @param stream The device's stream, or null.
 * @return Null, an error of kvs_batch_append(), #KVS_OUT_OF_RANGE for an index that is not stored,
 *     or #KVS_FAILED_PRECONDITION if a layer lacks the rows' tokens or has freed a visible one.
 * @ownership Borrows its arguments, and copies what it stores.
 * @thread_safety Changes the sequences if it appends, and then no other call may be using one.
 *     Otherwise it only reads them.
 */
KVS_API kvs_error* kvs_batch_attend_latent(kvs_sequence* const* sequences, int64_t count,
                                           const int64_t* offsets, int64_t window_layer,
                                           int64_t entry_layer, const kvs_tensor* queries,
                                           const kvs_tensor* latents,
                                           const kvs_latent_options* options,
                                           const kvs_tensor* output, void* stream);

/** The caller's keys for kvs_attention_latent(). The two sets of pages may differ in format. */
typedef struct kvs_latent_keys {
  uint64_t struct_size;           /**< `sizeof(kvs_latent_keys)`. */
  const kvs_entry_pages* latents; /**< One for each token, the rows' own included; or null. */
  int64_t window;                 /**< How many latents a row sees; 0 for all so far. */
  /** `[rows]` integers: each row's position. It may be null without latents and frequencies. */
  const kvs_tensor* positions;
  const kvs_entry_pages* entries; /**< The entries, or null. */
  /** `[rows]` integers: a row sees the entries below this. Null if there are indices. */
  const kvs_tensor* cutoff;
} kvs_latent_keys;

/**
 * Attends to the caller's pages.
 * @param context The device.
 * @param queries `[rows, heads, dim]` finite floats.
 * @param offsets `[requests + 1]`: each request's rows (see entries.h).
 * @param keys The keys.
 * @param options Options, or null.
 * @param output Output: `[rows, heads, value_dim]` floats, with `value_dim` at most `dim`.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_OUT_OF_RANGE for a bad page id, or a position, index
 *     or cutoff beyond its page table.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_attention_latent(kvs_context* context, const kvs_tensor* queries,
                                        const kvs_tensor* offsets, const kvs_latent_keys* keys,
                                        const kvs_latent_options* options, const kvs_tensor* output,
                                        void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_LATENT_H_ */
