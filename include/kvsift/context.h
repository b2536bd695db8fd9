/**
 * @file
 * @brief A device and its threads.
 */
#ifndef KVSIFT_CONTEXT_H_
#define KVSIFT_CONTEXT_H_

#include "kvsift/error.h"

/** @addtogroup context
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A device and its threads. Any number of threads may share one; a call that finds the built-in
 * workers busy runs on its own thread.
 *
 * The workers start on first use, spin for 100 microseconds after a call, and then sleep. They take
 * none of the host's signals. A context with more threads than processors does not spin, and runs
 * at most two for each processor. A child of `fork` starts its own workers when it first needs
 * them. Workers inherit the CPU affinity of the thread that starts them if it covers at least
 * `threads` processors, and otherwise run on any of the process's. On Windows, the library stays
 * loaded once it has started a worker.
 */
typedef struct kvs_context kvs_context;

/**
 * One share of a call's work.
 * @param task_data What kvsift passed to the parallel-for.
 * @param index Which share to run.
 */
typedef void (*kvs_task_fn)(void* task_data, int64_t index);

/**
 * A host's parallel-for. It calls `task(task_data, i)` once for each `i` in `[0, count)`, in any
 * order and on any threads, and returns when all have returned. Tasks never wait for each other.
 * @param user_data kvs_context_options::parallel_for_data.
 * @param count The number of tasks, at most kvs_context_options::threads.
 * @param task The function to call.
 * @param task_data Its first argument.
 */
typedef void (*kvs_parallel_for_fn)(void* user_data, int64_t count, kvs_task_fn task,
                                    void* task_data);

/**
 * A host's limit on threads, such as `omp_get_max_threads`.
 * @return How many threads the calling thread's parallel regions have.
 */
typedef int32_t (*kvs_thread_count_fn)(void);

/** A GPU's families of fast kernels. General kernels stand in for one that is switched off. */
enum kvs_kernel_family {
  KVS_KERNELS_PREFILL = 1,  /**< FlashAttention-2. */
  KVS_KERNELS_DECODE = 2,   /**< Split-K decode. */
  KVS_KERNELS_HOPPER = 4,   /**< FlashAttention-3. */
  KVS_KERNELS_SCAN = 8,     /**< The scan of a small index. */
  KVS_KERNELS_INDEXER = 16, /**< Indexer scores on matrix instructions. */
  KVS_KERNELS_LATENT = 32,  /**< Latent attention on matrix instructions. */
  KVS_KERNELS_GEMV = 64     /**< Vectorised matrix-vector products. */
};

/** Options of kvs_context_create(). */
typedef struct kvs_context_options {
  uint64_t struct_size; /**< `sizeof(kvs_context_options)`. */
  /** "cpu", the default; or "cuda" or "hip", optionally with a device's number, as in "cuda:1". A
   * GPU ignores `threads`, `instruction_set`, `parallel_for` and `parallel_for_data`. */
  const char* device;
  /** Threads that work on a call, the caller's included: at most 1,024. By default, the processors
   * that this process may use, within the quotas of its cgroup and that group's parents, or of its
   * job on Windows. On macOS, efficiency cores are left out. Pinning only the calling thread does
   * not lower that. If OpenMP has pinned the caller, the processors are OpenMP's places, up to
   * `OMP_NUM_THREADS`. */
  int64_t threads;
  /** One of kvs_instruction_set()'s names. By default, the environment's `KVSIFT_ISA`, or else the
   * fastest. */
  const char* instruction_set;
  kvs_parallel_for_fn parallel_for; /**< If set, kvsift starts no thread and calls this. */
  void* parallel_for_data;          /**< Passed to `parallel_for`. */
  /** #kvs_kernel_family bits: a GPU's fast kernels that are never to be launched. */
  uint64_t disabled_kernels;
} kvs_context_options;

/**
 * Lists the instruction sets that this build can run on this processor, fastest first. The names
 * are "avx512vnni" (with VBMI), "avx512", "avx2", "ssse3", "neon_i8mm" (with bf16), "neon_dot" and
 * "neon". It cannot fail.
 * @param index Counts from 0.
 * @return A name in static storage, or null past the end.
 * @ownership The text is the library's; do not free it.
 * @thread_safety Any threads at once.
 */
KVS_API const char* kvs_instruction_set(int64_t index);

/**
 * Measures the most memory that this process can use, as for choosing a cache's capacity: the
 * machine's, within the limits of the process and of its cgroup and that group's parents, or its
 * job on Windows.
 * @param[out] bytes Receives the size, which includes what is in use.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_host_memory(int64_t* bytes);

/**
 * Makes a context. The first for a GPU loads its backend library, from beside this one or from the
 * folder in `KVSIFT_BACKEND_PATH`, and checks each family of fast kernels on a small known case.
 * kvs_device_info::failed_kernels reports the families that failed and were switched off.
 * @param options Options, or null.
 * @param[out] context Receives the handle; free it with kvs_context_destroy().
 * @return Null; #KVS_UNIMPLEMENTED for an unknown device, a missing backend library or an
 *     instruction set that the processor lacks; or #KVS_UNAVAILABLE without a driver or such a GPU.
 * @ownership The caller owns the new handle. `parallel_for` and its data must outlive it and all
 *     that is made from it.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_context_create(const kvs_context_options* options, kvs_context** context);

/**
 * Frees the handle. The threads stop once its codecs and caches are gone too. It cannot fail.
 * @param context A context, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_context_destroy(kvs_context* context);

/**
 * Moves a context's work to the host's OpenMP threads, so that two pools do not compete for the
 * processors. From now on each call, also on what was made from the context, runs on the calling
 * thread's team and takes at most `count()` threads. The runtime is the one that `count`'s library
 * uses. If that has none, and in a child of `fork`, where OpenMP may hang, the built-in workers run
 * within the same count. A context with a `parallel_for` takes only the count, and a GPU's neither.
 * If a busy machine keeps one of the team waiting for over a millisecond, short calls run on the
 * caller's thread alone for a while.
 * @param context A context.
 * @param count Called several times in each call, on the caller's thread.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership `count` must outlive the context and all that is made from it.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_context_use_openmp(kvs_context* context, kvs_thread_count_fn count);

/**
 * Counts a context's threads. It cannot fail.
 * @param context A context.
 * @return How many threads would work on this thread's next call; 0 for null.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API int64_t kvs_context_threads(const kvs_context* context);

/**
 * Names a context's kernels. It cannot fail.
 * @param context A context.
 * @return The instruction set or GPU architecture that its kernels use, in static storage; "" for a
 *     null context.
 * @ownership The text is the library's; do not free it.
 * @thread_safety Any threads at once.
 */
KVS_API const char* kvs_context_instruction_set(const kvs_context* context);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_CONTEXT_H_ */
