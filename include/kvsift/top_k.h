/**
 * @file
 * @brief Exact top-k.
 */
#ifndef KVSIFT_TOP_K_H_
#define KVSIFT_TOP_K_H_

#include "kvsift/context.h"
#include "kvsift/tensor.h"

/** @addtogroup top_k
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Finds the k largest scores of each row, largest first. Ties go to the lower index, and -0 equals
 * +0. NaN is never chosen; minus infinity can be. Places that a row cannot fill get index -1 and
 * value minus infinity. k is the width of `indices`, and may be 0 or exceed a row's length.
 *
 * @param context The device.
 * @param scores `[rows, columns]` floats, with fewer than 2^31 columns.
 * @param lengths `[rows]` int32 or int64, each 0 to `columns`: how much of each row counts.
 *     Or null.
 * @param indices Output: `[rows, k]` int32 or int64.
 * @param values Output: `[rows, k]` f32, or null.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT. A GPU takes a row whose length is out of range as empty,
 *     and tells kvs_context_check().
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_top_k(kvs_context* context, const kvs_tensor* scores,
                             const kvs_tensor* lengths, const kvs_tensor* indices,
                             const kvs_tensor* values, void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_TOP_K_H_ */
