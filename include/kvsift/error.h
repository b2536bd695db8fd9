/**
 * @file
 * @brief Error objects.
 */
#ifndef KVSIFT_ERROR_H_
#define KVSIFT_ERROR_H_

#include "kvsift/base.h"

/** @addtogroup error
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** Why a call failed. The caller owns it, and any thread may read it. */
typedef struct kvs_error kvs_error;

/** Kinds of failure, numbered as Abseil and gRPC number them. */
enum kvs_code {
  KVS_OK = 0,                  /**< No error. */
  KVS_CANCELLED = 1,           /**< The caller's progress function asked to stop. */
  KVS_INVALID_ARGUMENT = 3,    /**< A shape, type, option or value breaks a rule. */
  KVS_NOT_FOUND = 5,           /**< A file or folder does not exist. */
  KVS_PERMISSION_DENIED = 7,   /**< The file system refused access. */
  KVS_RESOURCE_EXHAUSTED = 8,  /**< The cache's capacity, the memory or the disk is used up. */
  KVS_FAILED_PRECONDITION = 9, /**< The object's state does not allow the call. */
  KVS_OUT_OF_RANGE = 11,       /**< A layer or position does not exist. */
  KVS_UNIMPLEMENTED = 12,      /**< This build or processor lacks what was asked for. */
  KVS_INTERNAL = 13,           /**< A fault in kvsift, or a GPU has failed. */
  KVS_UNAVAILABLE = 14,        /**< A GPU is not there, or a file failed in another way. */
  KVS_DATA_LOSS = 15           /**< A file is damaged, cut short or not kvsift's. */
};

/**
 * Tells an error's kind. It cannot fail.
 * @param error An error, or null.
 * @return Its #kvs_code; #KVS_OK for null.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API int32_t kvs_error_code(const kvs_error* error);

/**
 * Tells an error's cause. It cannot fail.
 * @param error An error, or null.
 * @return Text that names the argument, its value and the rule; "" for null. It lives as long as
 *     the error.
 * @ownership The text belongs to the error.
 * @thread_safety Any threads at once.
 */
KVS_API const char* kvs_error_message(const kvs_error* error);

/**
 * Tells which request of a batch an error is about, such as the one whose row holds a NaN. If
 * several are at fault, it names one. On a GPU, kvs_context_check() names the first whose keys or
 * values could not be stored, or whose listed positions were bad. It cannot fail.
 * @param error An error, or null.
 * @return An index into the call's `sequences`, or into those of its step; #KVS_NONE for null, or
 *     if no one sequence is the cause.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API int64_t kvs_error_sequence(const kvs_error* error);

/**
 * Frees an error. It cannot fail.
 * @param error An error, or null.
 * @ownership Takes the error.
 * @thread_safety No other call may be using this error.
 */
KVS_API void kvs_error_destroy(kvs_error* error);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_ERROR_H_ */
