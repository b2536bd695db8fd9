/**
 * @file
 * @brief Merging attention over separate sets of keys.
 */
#ifndef KVSIFT_MERGE_H_
#define KVSIFT_MERGE_H_

#include "kvsift/context.h"
#include "kvsift/tensor.h"

/** @addtogroup merge
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Merges partial attention states (an output and its log-sum-exp) over disjoint sets of keys into
 * the attention over all those keys. Give a sink to one part only. A part whose log-sum-exp is
 * minus infinity is skipped, whatever its output holds; if all are, the result is 0 and minus
 * infinity. The bits do not depend on the thread count.
 * @param context The device that holds the tensors.
 * @param outputs `[parts, rows, heads, dim]` floats. `parts` may be 0.
 * @param lses `[parts, rows, heads]` f32 natural logs, finite or minus infinity.
 * @param output Output: `[rows, heads, dim]` floats.
 * @param lse Output: `[rows, heads]` f32, or null.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different outputs.
 */
KVS_API kvs_error* kvs_merge_states(kvs_context* context, const kvs_tensor* outputs,
                                    const kvs_tensor* lses, const kvs_tensor* output,
                                    const kvs_tensor* lse, void* stream);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_MERGE_H_ */
