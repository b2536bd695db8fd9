/**
 * @file
 * @brief The tokens of one request: reserving, appending, forking, cutting and reading.
 *
 * A batch is `count` different sequences of one cache, with `count + 1` offsets in host memory.
 * Rows `[offsets[i], offsets[i + 1])` of a tensor belong to sequence i, so the offsets start at 0,
 * never decrease, and end at the number of rows. With one sequence they may be null.
 */
#ifndef KVSIFT_SEQUENCE_H_
#define KVSIFT_SEQUENCE_H_

#include "kvsift/cache.h"
#include "kvsift/tensor.h"

/** @addtogroup sequence
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The keys and values of one request, in every layer; at most 2^31 - 1 tokens. While a call changes
 * a sequence, no other may use it. Calls that only read it may run at once, and those include
 * forking, publishing and saving it.
 */
typedef struct kvs_sequence kvs_sequence;

/**
 * Makes an empty sequence, which holds no page.
 * @param cache A cache.
 * @param[out] sequence Receives the handle; free it with kvs_sequence_destroy().
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership The caller owns the new handle, which keeps the cache alive.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_sequence_create(kvs_cache* cache, kvs_sequence** sequence);

/**
 * Makes a sequence with the same tokens. No page is copied until one of the two writes to it.
 * @param sequence The sequence to copy. It keeps its reservation; the fork has none.
 * @param[out] fork Receives the handle; free it with kvs_sequence_destroy().
 * @return Null, or #KVS_RESOURCE_EXHAUSTED if `sequence` has a reservation and the capacity cannot
 *     cover the copy-on-write pages that the reservation now needs.
 * @ownership The caller owns the new handle, which keeps the cache alive.
 * @thread_safety Any threads at once, while no call is changing `sequence`.
 */
KVS_API kvs_error* kvs_sequence_fork(kvs_sequence* sequence, kvs_sequence** fork);

/**
 * Frees a sequence, its reservation, and the pages that no other sequence shares. It cannot fail.
 * @param sequence A sequence, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_sequence_destroy(kvs_sequence* sequence);

/**
 * Reports which positions a layer holds.
 * @param sequence A sequence.
 * @param layer Counts from 0.
 * @param[out] first If not null, receives the oldest position held: 0 unless a window freed pages.
 *     The layer's `keep_first` tokens are held besides.
 * @param[out] length If not null, receives the number of tokens appended and not truncated. An
 *     entry layer holds `length / ratio` entries.
 * @return Null, #KVS_INVALID_ARGUMENT or #KVS_OUT_OF_RANGE.
 * @ownership Borrows its arguments.
 * @thread_safety Reads the sequence: not while another call changes it.
 */
KVS_API kvs_error* kvs_sequence_extent(const kvs_sequence* sequence, int64_t layer, int64_t* first,
                                       int64_t* length);

/**
 * Says what destroying a sequence now would add to `bytes_free`: its reservation, and the pages
 * that neither another sequence nor the prefix store holds.
 * @param sequence A sequence.
 * @param[out] bytes Receives the size.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Reads the sequence: not while another call changes it.
 */
KVS_API kvs_error* kvs_sequence_private_bytes(const kvs_sequence* sequence, int64_t* bytes);

/**
 * Cuts every layer to at most `length` tokens, and gives up any reservation. It needs no memory.
 *
 * The tokens that remain keep their values, however often it is cut. After a cut into a sealed
 * page, the next append decodes that page into an unsealed one. The sequence holds both until the
 * page is sealed again, when the remaining tokens get their old codes back. If fewer than 128
 * tokens and no sealed page remain, the divisors are fitted again. Even a cut to 0 keeps the
 * sequence's model, adapter and salt; see kvs_prompt.
 *
 * @param sequence A sequence.
 * @param length 0 to the longest layer's length.
 * @return Null, #KVS_OUT_OF_RANGE, or #KVS_FAILED_PRECONDITION if a window has freed tokens that
 *     the next query would see. A cut that leaves only `keep_first` tokens is always allowed.
 * @ownership Borrows its arguments.
 * @thread_safety Changes the sequence: no other call may be using it.
 */
KVS_API kvs_error* kvs_sequence_truncate(kvs_sequence* sequence, int64_t length);

/**
 * Context shift: keeps the first tokens, drops those that follow, and moves the rest down, in every
 * layer. The caller then uses the new positions, as with llama.cpp. It gives up any reservation.
 *
 * It frees whole pages, takes none and encodes nothing, so no error builds up. In a layer with a
 * kvs_layer::rope, the moved keys count as turned back to their new positions, in attention, reads
 * and searches. That is a pure rotation: a scale such as YaRN's is not applied again, and the
 * frequencies must not change with the length. New keys are stored turned to match the last page,
 * so shifting with a constant `keep` leaves only two runs of offsets. A channel that this turn
 * takes beyond the page's range is clamped. A layer without a `rope` only loses the pages. With a
 * `keep` of 0, the new first page may be a sealed one.
 *
 * What a window has freed stays hidden, even if the window now reaches back to it. Only the tokens
 * that no shift has moved can be published as a prefix. A shifted sequence's file loads only into a
 * cache with the same `rope`; before a shift, either cache may leave `rope` out.
 *
 * @param sequence A sequence without entry layers. It can drop 2^31 - 1 tokens in all.
 * @param keep Tokens that stay in place, rounded up to whole pages; at least every `keep_first`.
 * @param drop Tokens to drop, rounded up to whole pages.
 * @param[out] dropped If not null, receives `drop` as it was rounded.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_FAILED_PRECONDITION, or #KVS_OUT_OF_RANGE if a layer
 *     has fewer tokens than the two rounded counts together.
 * @ownership Borrows its arguments.
 * @thread_safety Changes the sequence: no other call may be using it.
 */
KVS_API kvs_error* kvs_sequence_shift(kvs_sequence* sequence, int64_t keep, int64_t drop,
                                      int64_t* dropped);

/**
 * Decodes a range of tokens, or of an entry layer's entries.
 * @param sequence A sequence.
 * @param layer Counts from 0.
 * @param first The first position to read.
 * @param keys Output: `[tokens, kv_heads, key_dim]` floats, or null.
 * @param values Output: `[tokens, kv_heads, value_dim]` floats, or null.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_OUT_OF_RANGE for tokens that are not held.
 * @ownership Borrows its arguments.
 * @thread_safety Reads the sequence: not while another call changes it.
 */
KVS_API kvs_error* kvs_sequence_read(const kvs_sequence* sequence, int64_t layer, int64_t first,
                                     const kvs_tensor* keys, const kvs_tensor* values,
                                     void* stream);

/**
 * Says what kvs_batch_reserve() would add to `bytes_used`, and changes nothing.
 * @param sequences The batch.
 * @param count Its size.
 * @param tokens For each sequence, how many tokens to make room for.
 * @param[out] bytes Receives the cost, which may be more than is free.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Reads the sequences: not while another call changes one.
 */
KVS_API kvs_error* kvs_batch_reserve_cost(kvs_sequence* const* sequences, int64_t count,
                                          const int64_t* tokens, int64_t* bytes);

/**
 * Sets aside pages for every layer of every sequence, or for none. Appending up to that many tokens
 * to each layer, in any chunks, then cannot exhaust the capacity. Reserved pages that were not
 * needed are freed when the last of those tokens is appended. A smaller request leaves a larger
 * reservation as it is.
 * @param sequences The batch.
 * @param count Its size.
 * @param tokens For each sequence, how many tokens to make room for.
 * @return Null, #KVS_INVALID_ARGUMENT or #KVS_RESOURCE_EXHAUSTED.
 * @ownership Borrows its arguments.
 * @thread_safety Changes the sequences: no other call may be using one.
 */
KVS_API kvs_error* kvs_batch_reserve(kvs_sequence* const* sequences, int64_t count,
                                     const int64_t* tokens);

/** Bits of the flags of kvs_batch_begin(). */
enum kvs_batch_flag {
  KVS_BATCH_COST_ONLY = 1 /**< Only say what it would cost. The sequences are then only read. */
};

/**
 * Begins an undoable batch: kvs_batch_reserve(), after which kvs_batch_undo() can return any of the
 * sequences to this point. Until that or kvs_batch_finish(), each holds the pages that its appends
 * replace or free, so this may cost more than a plain reservation. kvs_cache_options::max_tokens
 * sets no room aside for those pages.
 *
 * Meanwhile a sequence takes at most its `tokens` in each layer, in any chunks, and also in a
 * #kvs_step. It can be read, saved and destroyed, but refuses every other change, and every call
 * that would share its pages.
 *
 * @param sequences The batch.
 * @param count Its size.
 * @param tokens For each sequence, the most tokens that it will take.
 * @param flags #kvs_batch_flag bits.
 * @param[out] bytes Receives what it adds to `bytes_used`. It may be null, except for a cost.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_RESOURCE_EXHAUSTED, or #KVS_FAILED_PRECONDITION if a
 *     sequence is in such a batch already.
 * @ownership Borrows its arguments.
 * @thread_safety Changes the sequences: no other call may be using one.
 */
KVS_API kvs_error* kvs_batch_begin(kvs_sequence* const* sequences, int64_t count,
                                   const int64_t* tokens, uint64_t flags, int64_t* bytes);

/**
 * Keeps what the sequences were given since kvs_batch_begin(), and frees the pages that they held
 * for an undo. It skips a sequence that is not in an undoable batch.
 * @param sequences Any of the batch's sequences.
 * @param count Their number.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_FAILED_PRECONDITION if one is in a step.
 * @ownership Borrows its arguments.
 * @thread_safety Changes the sequences: no other call may be using one.
 */
KVS_API kvs_error* kvs_batch_finish(kvs_sequence* const* sequences, int64_t count);

/**
 * Returns sequences to exactly where kvs_batch_begin() found them, whichever layers they have been
 * given since: the same pages, windows, open entries, divisors and reservation. It takes no page.
 * The batch's other sequences keep their reservations, and can go on without these.
 * @param sequences Any of the batch's sequences.
 * @param count Their number.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_FAILED_PRECONDITION if one is in a step, or is not
 *     in an undoable batch.
 * @ownership Borrows its arguments.
 * @thread_safety Changes the sequences: no other call may be using one.
 */
KVS_API kvs_error* kvs_batch_undo(kvs_sequence* const* sequences, int64_t count);

/**
 * Appends tokens to one layer of every sequence, or of none, and seals the pages that are due. Any
 * pages that were not reserved come from the free capacity. The stored bytes do not depend on the
 * chunking.
 * @param sequences The batch.
 * @param count Its size.
 * @param offsets Each sequence's rows.
 * @param layer Counts from 0; not a shared layer, nor one with a ratio above 1.
 * @param keys `[rows, kv_heads, key_dim]` floats.
 * @param values `[rows, kv_heads, value_dim]` floats.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_OUT_OF_RANGE, #KVS_RESOURCE_EXHAUSTED or #KVS_INVALID_ARGUMENT, also for a
 *     value that is not finite or is too large: 65,504 for f16 pages, otherwise 2^100. A GPU stores
 *     such a value as 0 instead, and tells kvs_context_check().
 * @ownership Borrows its arguments, and copies what it stores.
 * @thread_safety Changes the sequences: no other call may be using one.
 */
KVS_API kvs_error* kvs_batch_append(kvs_sequence* const* sequences, int64_t count,
                                    const int64_t* offsets, int64_t layer, const kvs_tensor* keys,
                                    const kvs_tensor* values, void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_SEQUENCE_H_ */
