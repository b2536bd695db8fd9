/**
 * @file
 * @brief A decode step whose device work can be captured in a graph.
 *
 * kvs_step_begin() does the host's work for every layer: it takes pages, and writes the batch's
 * description to fixed addresses on the device. kvs_step_append() and kvs_step_attend() only queue
 * kernels that read that description. So they can be captured once, and replayed between any later
 * kvs_step_begin() and kvs_step_finish(), with other lengths and other sequences. On a CPU the same
 * calls run at once. A replay outside a batch does nothing.
 *
 * For entry layers, kvs_compress(), the indexer and kvs_attention_latent() are such calls too, when
 * their kvs_entry_pages name the step.
 *
 * In a capture, tensors have `max_rows` rows; otherwise, at least those of the batch. Rows past the
 * batch's are neither read nor written. Where an option has an axis for sequences, its size is
 * `max_batch`.
 */
#ifndef KVSIFT_STEP_H_
#define KVSIFT_STEP_H_

#include "kvsift/sparse.h"

/** @addtogroup step
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** Holds the current batch's description on the device, and the kernels' workspace. */
typedef struct kvs_step kvs_step;

/** Bits of kvs_step_options::flags. */
enum kvs_step_flag {
  /** Each batch is undoable until it ends, as after kvs_batch_begin(), which also tells the most
   * that it costs. To undo one later than that, call kvs_batch_begin() instead. */
  KVS_STEP_UNDOABLE = 1
};

/** Options of kvs_step_create(). Kernels are launched for these limits, so keep them tight. */
typedef struct kvs_step_options {
  uint64_t struct_size; /**< `sizeof(kvs_step_options)`. */
  int64_t max_batch;    /**< The most sequences: 1 to 65,535. */
  int64_t max_queries;  /**< The most new tokens in a sequence: 1, the default, to 65,536. */
  int64_t max_keys;     /**< The most tokens in a sequence, new ones included: 1 to 2^31 - 1. */
  int64_t max_rows;     /**< The most new tokens in all; `max_batch * max_queries` by default. */
  /** On a GPU, memory for partial results; by default 32 to 160 MiB, as the limits grow. A call
   * that needs more allocates it in stream order, which in a graph adds nodes. */
  int64_t workspace_bytes;
  uint64_t flags; /**< #kvs_step_flag bits. */
} kvs_step_options;

/**
 * Makes a step.
 * @param cache A cache.
 * @param options Options.
 * @param[out] step Receives the handle; free it with kvs_step_destroy().
 * @return Null, #KVS_INVALID_ARGUMENT or #KVS_RESOURCE_EXHAUSTED.
 * @ownership The caller owns the new handle, which keeps the cache alive.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_step_create(kvs_cache* cache, const kvs_step_options* options,
                                   kvs_step** step);

/**
 * Finishes any batch that has begun, and frees the step. If a layer was neither appended nor ever
 * captured, the batch is undone, as by kvs_step_undo(). It cannot fail.
 * @param step A step, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle, or a sequence of its batch.
 */
KVS_API void kvs_step_destroy(kvs_step* step);

/**
 * Lengthens every layer of every sequence, or of none. Any pages that were not reserved come from
 * the free capacity. Until kvs_step_finish(), those sequences refuse every call but
 * kvs_sequence_extent() and kvs_sequence_destroy().
 * @param step A step that has no batch.
 * @param sequences Different sequences of the step's cache.
 * @param count 0 to `max_batch`.
 * @param offsets `count + 1` offsets of each sequence's rows, in host memory; or null for one each.
 * @param stream The stream that the step's work will go to. It must last until the step finishes.
 * @return Null; #KVS_INVALID_ARGUMENT, also past a limit; #KVS_RESOURCE_EXHAUSTED; or
 *     #KVS_FAILED_PRECONDITION if a batch has begun, the stream is being captured, a window or a
 *     compressor's state would free tokens that the first new row needs, or a sequence's entry
 *     layers differ in length.
 * @ownership Keeps the sequences alive until the step finishes.
 * @thread_safety Changes the step and the sequences: no other call may be using one.
 */
KVS_API kvs_error* kvs_step_begin(kvs_step* step, kvs_sequence* const* sequences, int64_t count,
                                  const int64_t* offsets, void* stream);

/**
 * Writes one layer's new tokens, and seals the pages that are due. Every layer that is not shared
 * needs this exactly once for each batch; or kvs_compress(), if its ratio is above 1.
 * @param step A step that has a batch, unless the stream is being captured.
 * @param layer Counts from 0; not a shared layer.
 * @param keys `[rows, kv_heads, key_dim]` floats.
 * @param values `[rows, kv_heads, value_dim]` floats; null if they are a slice of the keys.
 * @param stream The stream that began the step, or one that is being captured.
 * @return Null, #KVS_OUT_OF_RANGE, #KVS_FAILED_PRECONDITION, or #KVS_INVALID_ARGUMENT, also for the
 *     values that kvs_batch_append() refuses. After an error it can be called again.
 * @ownership Borrows its arguments, and copies what it stores.
 * @thread_safety Changes the step: no other call may be using it.
 */
KVS_API kvs_error* kvs_step_append(kvs_step* step, int64_t layer, const kvs_tensor* keys,
                                   const kvs_tensor* values, void* stream);

/**
 * Attends with the new tokens' queries, after kvs_step_append() on that layer or its source layer.
 * The queries therefore see the new tokens as they are stored, not as they were given.
 * @param step A step that has a batch, unless the stream is being captured.
 * @param layer Counts from 0.
 * @param queries `[rows, q_heads, key_dim]` floats.
 * @param options Options, or null. A step keeps its tokens, so it refuses #KVS_ATTEND_NO_APPEND and
 *     #KVS_ATTEND_TREE. It takes no `kv_offsets`. Its `positions` may list the new tokens too.
 * @param sparse A read budget; or null to attend densely. A graph replays the same seed.
 * @param output Output: `[rows, q_heads, value_dim]` floats.
 * @param stream The stream that began the step, or one that is being captured.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_OUT_OF_RANGE or #KVS_FAILED_PRECONDITION.
 * @ownership Borrows its arguments.
 * @thread_safety Changes the step: no other call may be using it.
 */
KVS_API kvs_error* kvs_step_attend(kvs_step* step, int64_t layer, const kvs_tensor* queries,
                                   const kvs_attend_options* options,
                                   const kvs_sparse_options* sparse, const kvs_tensor* output,
                                   void* stream);

/**
 * Ends the batch, once all its work or its graph is queued, and frees the pages that it replaced.
 * It does not wait for the device.
 *
 * A layer that was not appended gets zeros for its new tokens, so that its older ones are kept;
 * kvs_step_undo() or a truncation takes them back. An undoable step undoes its batch instead. If
 * that layer was ever captured, only the device can tell that no graph was launched, so it gets
 * zeros in any step, and it is kvs_context_check() that reports it.
 *
 * @param step A step that has a batch.
 * @return Null; #KVS_FAILED_PRECONDITION if it has no batch, its stream is being captured, or a
 *     layer was missed, in which case the batch has ended; or #KVS_RESOURCE_EXHAUSTED, after which
 *     it can be called again.
 * @ownership Borrows its arguments.
 * @thread_safety Changes the step and its sequences: no other call may be using one.
 */
KVS_API kvs_error* kvs_step_finish(kvs_step* step);

/**
 * Takes back the batch's tokens, or one sequence's.
 *
 * With #KVS_NONE it ends the batch. An undoable sequence returns exactly to where it became so, as
 * with kvs_batch_undo(); any other is truncated, under the rules of kvs_sequence_truncate(). This
 * also works just after a kvs_step_finish() that gave a layer zeros.
 *
 * With an index, the batch goes on without that sequence, which must be undoable, and is undone
 * when the batch ends. Its rows keep their places, and from now on are neither read nor written, by
 * a graph too. A call that it made fail can be made again as it was.
 *
 * @param step A step that has a batch.
 * @param index Into the `sequences` of kvs_step_begin(), as from kvs_error_sequence(); or
 *     #KVS_NONE.
 * @return Null; #KVS_OUT_OF_RANGE; #KVS_FAILED_PRECONDITION if it has no batch, its stream is being
 *     captured, or that sequence is not undoable; or #KVS_RESOURCE_EXHAUSTED, after which it can be
 *     called again.
 * @ownership Borrows its arguments.
 * @thread_safety Changes the step and its sequences: no other call may be using one.
 */
KVS_API kvs_error* kvs_step_undo(kvs_step* step, int64_t index);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_STEP_H_ */
