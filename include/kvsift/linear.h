/**
 * @file
 * @brief Matrix-vector products and low-rank adapters.
 *
 * Tensors are floats, each of its own type. Sums and `A x` are f32, and `y` is rounded once. Floats
 * are not checked: NaN and infinity pass through as in IEEE arithmetic. On one instruction set, a
 * row of `y` gets the same bits whatever the thread count and the other rows.
 */
#ifndef KVSIFT_LINEAR_H_
#define KVSIFT_LINEAR_H_

#include "kvsift/context.h"
#include "kvsift/tensor.h"

/** @addtogroup linear
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** The highest rank of an adapter. */
#define KVS_MAX_RANK 512

/** The id of a row that has no adapter. */
#define KVS_NO_ADAPTER (-1)

/** Bits of kvs_gemv()'s `flags`. */
enum kvs_gemv_flag {
  KVS_GEMV_ACCUMULATE = 1 /**< Add to `y`. Without this, `y` is not read. */
};

/** A low-rank adapter (LoRA). */
typedef struct kvs_adapter {
  uint64_t struct_size; /**< `sizeof(kvs_adapter)`. */
  const kvs_tensor* a;  /**< `[rank, inputs]`, with a rank of 1 to #KVS_MAX_RANK. */
  const kvs_tensor* b;  /**< `[outputs, rank]`. */
  /** The update is scaled by `alpha / rank`. It has no default: give the rank for a scale of 1. */
  double alpha;
} kvs_adapter;

/**
 * Computes `y = A x` or `y += A x` for each row of `x`. `A` is read once for up to 16 rows. On a
 * GPU that needs `a` and `x` of one 16-bit type, at least 128 inputs in a multiple of 8, and rows
 * of `a` aligned to 16 bytes; otherwise `A` is read once for 8 rows.
 * @param context The device that holds the tensors.
 * @param a `[outputs, inputs]`, with any row stride. On the CPU it may be transposed, with a
 *     stride of 1 on its first axis, and so may an adapter's matrices.
 * @param x `[inputs]` or `[rows, inputs]`.
 * @param flags #kvs_gemv_flag bits.
 * @param y Output: `[outputs]` or `[rows, outputs]`, with as many axes as `x`.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_gemv(kvs_context* context, const kvs_tensor* a, const kvs_tensor* x,
                            uint64_t flags, const kvs_tensor* y, void* stream);

/**
 * Computes `y += (alpha / rank) B (A x)` for each row of `x`, with that row's adapter. Adapters may
 * differ in rank, alpha and type. An adapter is read once for up to 16 of its rows, wherever they
 * lie; on a GPU, once for its rows in each run of 8, so sorting the rows helps there. A GPU takes
 * two launches for up to 64 adapters, and another for each further 70 or so. It leaves a row with a
 * bad id alone, and tells kvs_context_check().
 * @param context The device that holds the tensors.
 * @param adapters `count` pointers to descriptors. One that no row names may be null.
 * @param count 0 to 65,536.
 * @param ids `[rows]` int32 or int64: each row's index into `adapters`, or #KVS_NO_ADAPTER to leave
 *     the row as it is. If `count` is 1, null gives every row that adapter.
 * @param x `[inputs]`, which is one row, or `[rows, inputs]`.
 * @param y Updated: `[outputs]` or `[rows, outputs]`, with as many axes as `x`.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_OUT_OF_RANGE for an id that names no adapter.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_lora(kvs_context* context, const kvs_adapter* const* adapters, int64_t count,
                            const kvs_tensor* ids, const kvs_tensor* x, const kvs_tensor* y,
                            void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_LINEAR_H_ */
