/**
 * @file
 * @brief The lightning indexer of DeepSeek-V3.2 and V4.
 *
 * Row t scores an entry as the sum over heads h of `weights[t, h] * relu(queries[t, h] . entry)`,
 * so the heads may be split across devices and the scores summed. A score does not depend on the
 * batch or the threads.
 *
 * f32 entries are multiplied in f32. With others, a GPU keeps 16 bits of each query value. A CPU
 * rounds both sides to 16-bit integers, which moves a score by about 2e-4 of a typical one at size
 * 128; but "fp4" entries with queries snapped to FP4 (kvs_transform::snap) are multiplied exactly
 * in 8-bit integers, which is faster, unless an entry's scales differ by more than 4 times. A
 * vector in which over 3/8 of the channels would keep fewer than 8 bits is multiplied in f32. On
 * Gaussian data the relative error is under 1e-6 in f32 and for snapped FP4, under 3e-4 in 16-bit
 * integers at size 128 (it grows with the root of the size), and under 1e-5 on a GPU.
 *
 * A GPU uses matrix instructions if the size is 32, 64, 96 or 128, the format is neither f32 nor
 * FibQuant, and entries and queries are aligned to 4 bytes. Anything else runs in f32, and is much
 * slower. Pass bf16 queries, f16 ones with f16 entries, or snapped FP4 ones: finer types double the
 * products.
 *
 * entries.h has the rules of ownership and threads.
 */
#ifndef KVSIFT_INDEXER_H_
#define KVSIFT_INDEXER_H_

#include "kvsift/entries.h"

/** @addtogroup indexer
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** Bits of kvs_indexer_rows::flags. */
enum kvs_indexer_flag {
  KVS_INDEXER_F32_PRODUCTS = 1 /**< Multiply in f32, whatever the entries' format. */
};

/**
 * The queries, one row for each token. On a cache, `base` and `cutoff` may be null: the rows are
 * then those of the layer's last tokens, and the row at position p sees `(p + 1) / ratio` entries.
 */
typedef struct kvs_indexer_rows {
  uint64_t struct_size;      /**< `sizeof(kvs_indexer_rows)`. */
  uint64_t flags;            /**< #kvs_indexer_flag bits. */
  const kvs_tensor* queries; /**< `[rows, heads, dim]` finite floats. */
  const kvs_tensor* weights; /**< `[rows, heads]` finite floats, with any scale folded in. */
  const kvs_tensor* cutoff;  /**< `[rows]` integers: a row sees the entries below this. */
  /** `[requests]` integers: each request's entries before this chunk. Top-k does not read it. */
  const kvs_tensor* base;
} kvs_indexer_rows;

/**
 * Scores the caller's entries. The output has two halves of `cap` columns. The first is for earlier
 * chunks: column c scores entry c, if `c < base`. The second is for this chunk: column `cap + c`
 * scores entry `base + c`, if `base + c < cutoff`. Unused columns get 0. Real scores can be
 * negative, so mask the unused ones before ranking.
 * @param context The device.
 * @param rows The queries.
 * @param offsets `[requests + 1]`: each request's rows (see entries.h).
 * @param entries The entries.
 * @param scores Output: `[rows, columns]` floats, with an even number of columns.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_OUT_OF_RANGE for a bad page id, or a base or cutoff
 *     beyond the entries or the columns.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_indexer_scores(kvs_context* context, const kvs_indexer_rows* rows,
                                      const kvs_tensor* offsets, const kvs_entry_pages* entries,
                                      const kvs_tensor* scores, void* stream);

/**
 * Finds each row's k best entries below its cutoff, best first, in bounded scratch memory. Ties go
 * to the lower entry, and NaN is never chosen. Places that a row cannot fill get -1 and minus
 * infinity.
 *
 * A CPU keeps at most 1,024 of a row's scores at a time. A GPU keeps those of as many rows as fit
 * in 128 MiB, or of one. It sizes a row by the page table's width, so a table much wider than its
 * entries costs launches.
 * @param context The device.
 * @param rows The queries.
 * @param offsets `[requests + 1]`: each request's rows (see entries.h).
 * @param entries The entries.
 * @param indices Output: `[rows, k]` integers.
 * @param scores Output: `[rows, k]` f32, or null.
 * @param stream The device's stream, or null.
 * @return As kvs_indexer_scores().
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_indexer_top_k(kvs_context* context, const kvs_indexer_rows* rows,
                                     const kvs_tensor* offsets, const kvs_entry_pages* entries,
                                     const kvs_tensor* indices, const kvs_tensor* scores,
                                     void* stream);

/**
 * kvs_indexer_scores() over a cache.
 * @param sequences The batch (see sequence.h). A sequence may appear twice.
 * @param count Its size.
 * @param offsets Each sequence's rows.
 * @param layer An entry layer without a window.
 * @param rows The queries.
 * @param scores Output: `[rows, columns]` floats, with an even number of columns.
 * @param stream The device's stream, or null.
 * @return As kvs_indexer_scores(), or #KVS_FAILED_PRECONDITION if the layer has fewer tokens than
 *     the rows.
 * @ownership Borrows its arguments.
 * @thread_safety Reads the sequences: not while another call changes one.
 */
KVS_API kvs_error* kvs_batch_indexer_scores(kvs_sequence* const* sequences, int64_t count,
                                            const int64_t* offsets, int64_t layer,
                                            const kvs_indexer_rows* rows, const kvs_tensor* scores,
                                            void* stream);

/**
 * kvs_indexer_top_k() over a cache.
 * @param sequences The batch (see sequence.h). A sequence may appear twice.
 * @param count Its size.
 * @param offsets Each sequence's rows.
 * @param layer An entry layer without a window.
 * @param rows The queries.
 * @param indices Output: `[rows, k]` integers.
 * @param scores Output: `[rows, k]` f32, or null.
 * @param stream The device's stream, or null.
 * @return As kvs_batch_indexer_scores().
 * @ownership Borrows its arguments.
 * @thread_safety Reads the sequences: not while another call changes one.
 */
KVS_API kvs_error* kvs_batch_indexer_top_k(kvs_sequence* const* sequences, int64_t count,
                                           const int64_t* offsets, int64_t layer,
                                           const kvs_indexer_rows* rows, const kvs_tensor* indices,
                                           const kvs_tensor* scores, void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_INDEXER_H_ */
