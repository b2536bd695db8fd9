/**
 * @file
 * @brief The version, and the conventions that every call follows.
 *
 * - A call that can fail returns a kvs_error, or null on success. A failed call changes no cache
 *   and sets any handle that it would have returned to null.
 * - Inputs come first, then options, outputs, the stream, and any result that is returned by
 *   pointer. A call on the caller's memory takes the new rows, their offsets, and then the stored
 *   keys or entries; a `kvs_batch_` call begins with its sequences, their offsets and the layer.
 * - An option struct begins with `struct_size`; set it to the struct's `sizeof` and zero the rest.
 *   Zero means default, and a null pointer to options means every default.
 * - Descriptors and strings are borrowed for the call, tensor data until its stream has finished.
 * - `stream` is the device's stream, or null for the default one. The CPU ignores it and finishes
 *   its work before it returns.
 * - A handle keeps its parents alive, so handles can be destroyed in any order.
 */
#ifndef KVSIFT_BASE_H_
#define KVSIFT_BASE_H_

#include <stdint.h>

/** @addtogroup base
 * @{ */

/** Changes when the ABI breaks. It is the number in the SONAME. */
#define KVS_VERSION_MAJOR 0
/** Changes when the ABI grows. */
#define KVS_VERSION_MINOR 1
/** Changes with fixes. */
#define KVS_VERSION_PATCH 0

/** Sets an option to zero, where 0 would select a default that is not zero. */
#define KVS_NONE (-1)

/** Marks an exported function. Windows needs no mark, to link the DLL or the static library. */
#if defined(__GNUC__) && !defined(_WIN32)
#define KVS_API __attribute__((visibility("default")))
#else
#define KVS_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Names the release. It cannot fail.
 * @return The loaded library's version as "major.minor.patch", in static storage.
 * @ownership The text is the library's; do not free it.
 * @thread_safety Any threads at once.
 */
KVS_API const char* kvs_version(void);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_BASE_H_ */
