/**
 * @file
 * @brief A compressed index, which estimates a query's dot product with every key.
 *
 * Each run of 64 keys is centred on its mean. The differences are divided by the head's divisors,
 * which are 1 except for outlier channels, and encoded with the least-squares scale. With R the
 * codec's rotation and c a key's codewords, the estimate is `q.mean + scale * (R (q *
 * divisors)).c`, with no `1 / sqrt(dim)`. A zero query scores 0.
 */
#ifndef KVSIFT_INDEX_H_
#define KVSIFT_INDEX_H_

#include "kvsift/codec.h"
#include "kvsift/sequence.h"

/** @addtogroup key_index
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/**
 * An index over a set of keys, which never changes, or a view of a sequence's. Threads may share
 * one; using a view counts as reading its sequence.
 */
typedef struct kvs_index kvs_index;

/** Queries made ready for scanning. They never change, so threads may share them. */
typedef struct kvs_query kvs_query;

/** Bits of kvs_index_options::flags. */
enum kvs_index_flag {
  /** Store no means. Less accurate on real keys, which share an offset. */
  KVS_INDEX_NO_CENTRING = 1
};

/** Options of kvs_index_create(). */
typedef struct kvs_index_options {
  uint64_t struct_size; /**< `sizeof(kvs_index_options)`. */
  /** A FibQuant format; "fib1" by default. Codebooks with N up to 32 and at most 3 bits a value,
   * such as "fib1" and "fib(4,32)", are scanned fastest, through tables. A CPU scans the other
   * named formats in integers. Anything else is multiplied in f32, which is much slower. */
  const char* format;
  const char* value_format; /**< How to keep the values (see codec.h); by default, as given. */
  uint64_t seed;            /**< Chooses the rotation. */
  uint64_t flags;           /**< #kvs_index_flag bits. */
  int64_t layer;            /**< A label that kvs_index_get_info() gives back. */
} kvs_index_options;

/** What kvs_index_get_info() reports. */
typedef struct kvs_index_info {
  uint64_t struct_size; /**< Set by the caller to `sizeof(kvs_index_info)`. */
  int64_t tokens;       /**< The number of keys in each head. */
  int64_t heads;        /**< The KV heads that it covers. */
  int64_t first_head;   /**< The first of those: 0 unless one was selected. */
  int64_t layer;        /**< The layer that it covers. */
  int64_t dim;          /**< Channels in a key. */
  int64_t value_dim;    /**< Channels in a value; 0 if it has none. */
  int64_t block_size;   /**< The format's k. */
  int64_t codewords;    /**< The format's N. */
  /** Tokens `[first_coded, end_coded)` have codes: every token of a standalone index, or the sealed
   * pages of a sequence. */
  int64_t first_coded;
  int64_t end_coded;  /**< See `first_coded`. */
  int64_t bytes;      /**< Its codes, scales and means; not the values. */
  const char* kernel; /**< The scan, such as "avx2 fib1:table". It lives as long as the index. */
} kvs_index_info;

/** How a query is scored against the keys' codes. */
enum kvs_scoring {
  /** The query is not quantised, which gives better recall. */
  KVS_SCORING_UNQUANTISED = 0,
  /** The query is encoded too, with its plain norm: `(R q).c` becomes `|q|` times a sum of entries
   * of the Gram table. */
  KVS_SCORING_GRAM = 1
};

/**
 * Builds an index over a copy of some keys.
 * @param context The device that holds it.
 * @param keys `[tokens, heads, dim]` finite floats: fewer than 2^31 tokens, which may be none; 1 to
 *     1,024 heads; `dim` a multiple of 8, up to 1,024.
 * @param values `[tokens, heads, value_dim]` floats, for kvs_index_search() to return; or null.
 * @param options Options, or null.
 * @param stream The device's stream, or null.
 * @param[out] index Receives the handle; free it with kvs_index_destroy().
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership The caller owns the new handle, which holds copies and keeps the context alive.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_index_create(kvs_context* context, const kvs_tensor* keys,
                                    const kvs_tensor* values, const kvs_index_options* options,
                                    void* stream, kvs_index** index);

/**
 * Makes a view of the index in one layer of a sequence. It copies nothing, follows appends and
 * truncation, and keeps the sequence's pages alive. Unsealed tokens get their true scores, and
 * tokens that a window has freed get minus infinity and are never found.
 * @param sequence A sequence.
 * @param layer A layer that has a kvs_layer::index.
 * @param[out] index Receives the handle; free it with kvs_index_destroy().
 * @return Null, #KVS_OUT_OF_RANGE, or #KVS_FAILED_PRECONDITION if the layer has no index.
 * @ownership The caller owns the new handle, which keeps what it views alive.
 * @thread_safety Reads the sequence: not while another call changes it.
 */
KVS_API kvs_error* kvs_index_of_sequence(const kvs_sequence* sequence, int64_t layer,
                                         kvs_index** index);

/**
 * Makes a view of one head of an index. It copies nothing.
 * @param index An index.
 * @param head Counts from 0 within `index`.
 * @param[out] view Receives the handle; free it with kvs_index_destroy().
 * @return Null, or #KVS_OUT_OF_RANGE.
 * @ownership The caller owns the new handle, which keeps what it views alive.
 * @thread_safety Any threads at once; for a view, not while another call changes its sequence.
 */
KVS_API kvs_error* kvs_index_select_head(const kvs_index* index, int64_t head, kvs_index** view);

/**
 * Frees an index. It cannot fail.
 * @param index An index, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_index_destroy(kvs_index* index);

/**
 * Describes an index.
 * @param index An index.
 * @param[in,out] info Filled up to its `struct_size`.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments. The pointers in `info` belong to the library.
 * @thread_safety Any threads at once; for a view, not while another call changes its sequence.
 */
KVS_API kvs_error* kvs_index_get_info(const kvs_index* index, kvs_index_info* info);

/**
 * Makes a codec with the index's codebook, rotation and scale rule.
 * @param index An index.
 * @param[out] codec Receives the handle; free it with kvs_codec_destroy().
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership The caller owns the new handle, which keeps the context alive.
 * @thread_safety Any threads at once; for a view, not while another call changes its sequence.
 */
KVS_API kvs_error* kvs_index_codec(const kvs_index* index, kvs_codec** codec);

/**
 * Writes the Gram table: entry (i, j) is the dot product of codewords i and j.
 * @param index An index.
 * @param gram Output: `[codewords, codewords]` f32.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once; for a view, not while another call changes its sequence.
 */
KVS_API kvs_error* kvs_index_gram(const kvs_index* index, const kvs_tensor* gram, void* stream);

/**
 * Unpacks the entries of one token or many. They are as stored, so no shift has turned them.
 * @param index An index.
 * @param first The first token to read.
 * @param codes Output: `[count, heads, dim / block_size]` int32, or null.
 * @param scales Output: `[count, heads]` f32, or null.
 * @param means Output: `[count, heads, dim]` floats, the mean that each key was centred on;
 *     or null.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_OUT_OF_RANGE for tokens that have no codes.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once; for a view, not while another call changes its sequence.
 */
KVS_API kvs_error* kvs_index_read(const kvs_index* index, int64_t first, const kvs_tensor* codes,
                                  const kvs_tensor* scales, const kvs_tensor* means, void* stream);

/**
 * Gives the divisors by which the index scales down its keys' outlier channels. It waits for all
 * queued work on the context's caches and indexes.
 * @param index An index.
 * @param[out] divisors Receives `[heads, dim]` floats in host memory.
 * @param divisor_count `heads * dim`.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once; for a view, not while another call changes its sequence.
 */
KVS_API kvs_error* kvs_index_read_divisors(const kvs_index* index, float* divisors,
                                           int64_t divisor_count);

/**
 * Prepares queries. They can be used with every index with the same context, format, size and seed
 * whose head count divides `q_heads`; query head h reads the index's head `h / (q_heads / heads)`.
 * @param index An index.
 * @param queries `[rows, q_heads, dim]` finite floats, which are copied.
 * @param scoring A #kvs_scoring.
 * @param stream The device's stream, or null.
 * @param[out] query Receives the handle; free it with kvs_query_destroy().
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership The caller owns the new handle, which holds copies and keeps the context alive.
 * @thread_safety Any threads at once; for a view, not while another call changes its sequence.
 */
KVS_API kvs_error* kvs_query_create(const kvs_index* index, const kvs_tensor* queries,
                                    int32_t scoring, void* stream, kvs_query** query);

/**
 * Frees prepared queries. It cannot fail.
 * @param query Queries, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_query_destroy(kvs_query* query);

/**
 * Scores every token, for all heads in one pass. The scan rounds its tables, which adds an error
 * of 1% to 2% of the scores' spread.
 * @param index An index.
 * @param query Prepared queries.
 * @param scores Output: `[rows, q_heads, tokens]` f32.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once; for a view, not while another call changes its sequence.
 */
KVS_API kvs_error* kvs_index_scores(const kvs_index* index, const kvs_query* query,
                                    const kvs_tensor* scores, void* stream);

/**
 * Finds the k best-scoring tokens for each query head, by the rules of kvs_top_k(). Places that are
 * not filled get index -1, score minus infinity and a zero value.
 * @param index An index.
 * @param query Prepared queries.
 * @param head_k `q_heads` counts in host memory, each 0 to k: how many tokens to find for that
 *     head. Null finds k for all.
 * @param indices Output: `[rows, q_heads, k]` int32 or int64.
 * @param scores Output: `[rows, q_heads, k]` f32, or null.
 * @param values Output: `[rows, q_heads, k, value_dim]` floats, the chosen values; or null.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_FAILED_PRECONDITION if `values` is given and the
 *     index has none.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once; for a view, not while another call changes its sequence.
 */
KVS_API kvs_error* kvs_index_search(const kvs_index* index, const kvs_query* query,
                                    const int64_t* head_k, const kvs_tensor* indices,
                                    const kvs_tensor* scores, const kvs_tensor* values,
                                    void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_INDEX_H_ */
