/**
 * @file
 * @brief Choosing an attention kernel ahead of time, and running it without allocating.
 *
 * A plan is a pure function of a device's description and a shape, so it can be made for a device
 * that is not there. Besides the CPU's instruction sets, the rules cover NVIDIA's GPUs from
 * "sm_80", and AMD's "gfx90a", "gfx942" and "gfx1100". On a GPU, a sequence with one query, or with
 * at most 32 query rows for each KV head, goes to a decode kernel whatever else is in its batch.
 */
#ifndef KVSIFT_PLAN_H_
#define KVSIFT_PLAN_H_

#include "kvsift/keys.h"

/** @addtogroup plan
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** A kernel and its limits. It never changes, but concurrent runs each need their own workspace. */
typedef struct kvs_plan kvs_plan;

/** Describes a device. Planning ignores `failed_kernels`, `id` and `name`. */
typedef struct kvs_device_info {
  uint64_t struct_size; /**< `sizeof(kvs_device_info)`. */
  int64_t type;         /**< A #kvs_device_type. */
  /** An instruction set such as "avx2", or a GPU's such as "sm_90" or "gfx942". */
  const char* architecture;
  /** Threads, multiprocessors or compute units: 1 to 1,024. */
  int64_t processors;
  /** Shared memory that a GPU's block may take; by default, what its architecture has. */
  int64_t shared_bytes;
  /** #kvs_kernel_family bits: the families that are switched off, by request or by the
   * self-check. */
  uint64_t disabled_kernels;
  uint64_t failed_kernels; /**< The families that failed the self-check. */
  int64_t id;              /**< Which device of its type, for kvs_device::id. */
  const char* name;        /**< A GPU's product name; "" for a CPU. */
} kvs_device_info;

/** How well a device handles a format at a head size. */
enum kvs_support {
  KVS_UNSUPPORTED = 0, /**< Not at all. */
  KVS_SUPPORTED = 1,   /**< With a general kernel, which is slower. */
  KVS_TUNED = 2        /**< With a tuned kernel. */
};

/** The calls that a plan is for. */
typedef struct kvs_plan_shape {
  uint64_t struct_size; /**< `sizeof(kvs_plan_shape)`. */
  int64_t max_batch;    /**< The most sequences: 1 to 2^24. */
  int64_t max_queries;  /**< The most queries in a sequence; 1 by default. */
  int64_t max_keys;     /**< The most keys in a sequence: 1 to 2^31 - 1. */
  int64_t q_heads;      /**< A multiple of `kv_heads`. */
  int64_t kv_heads;     /**< 1 to 1,024. */
  int64_t key_dim;      /**< 1 to 1,024. */
  int64_t value_dim;    /**< Likewise; `key_dim` by default. */
  /** The keys' type, such as "f16", or the format of sealed pages if there are any. */
  const char* keys;
  const char* values; /**< Likewise; as `keys` by default. */
  int64_t window;     /**< The calls' window, or 0. It bounds the keys to be split. */
  int64_t splits;     /**< As in kvs_attend_options. */
  /** #KVS_ATTEND_DETERMINISTIC, #KVS_ATTEND_NAIVE or #KVS_ATTEND_HOPPER, for every run. */
  uint64_t flags;
  /** A #kvs_precision, for every run. A GPU's plan ignores it, and says so in its `kernel`. */
  int64_t precision;
  /** For runs with kvs_attend_options::sparse, their largest read budget. Give this or
   * `budget_share`, as in kvs_sparse_options; or neither. */
  int64_t budget_tokens;
  double budget_share; /**< See `budget_tokens`. */
  int64_t max_listed;  /**< For runs with kvs_keys::positions, their largest width; or 0. */
} kvs_plan_shape;

/** What kvs_plan_get_info() reports. */
typedef struct kvs_plan_info {
  uint64_t struct_size; /**< Set by the caller to `sizeof(kvs_plan_info)`. */
  const char* kernel;   /**< Such as "avx2 decode f16:f32 f16:f32". It lives as long as the plan. */
  /** What a run needs. It grows with the keys only for the naive kernel or a read budget, and on a
   * CPU by up to 48 MiB with `precision`. */
  int64_t workspace_bytes;
  int64_t max_batch;   /**< As planned. */
  int64_t max_queries; /**< As planned. */
  int64_t max_keys;    /**< As planned. */
  int64_t splits;      /**< The split-K count for a full batch at the longest lengths. */
  /** The largest split-K count of any run. It does not depend on `max_keys`, so one captured graph
   * serves every length. */
  int64_t max_splits;
  int64_t parts;        /**< On a CPU, how many parts kvs_plan_begin() makes; otherwise 0. */
  int64_t waves_per_eu; /**< On an AMD GPU, the kernel's occupancy hint; otherwise 0. */
} kvs_plan_info;

/**
 * Describes a context's device. To plan for a host's own workers, change `processors`.
 * @param context A context.
 * @param[in,out] info Filled up to its `struct_size`. Its text is in static storage.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments. The pointers in `info` belong to the library.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_context_get_device_info(const kvs_context* context, kvs_device_info* info);

/**
 * Says whether a device attends over a format at a head size.
 * @param device A description.
 * @param format A format (see codec.h).
 * @param head_dim A positive head size.
 * @param[out] support Receives a #kvs_support.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_UNIMPLEMENTED for an unknown architecture.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_device_supports(const kvs_device_info* device, const char* format,
                                       int64_t head_dim, int32_t* support);

/**
 * Makes a plan.
 * @param device A description.
 * @param shape The calls that it is for.
 * @param[out] plan Receives the handle; free it with kvs_plan_destroy().
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_UNIMPLEMENTED for an unknown architecture.
 * @ownership The caller owns the new handle.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_plan_create(const kvs_device_info* device, const kvs_plan_shape* shape,
                                   kvs_plan** plan);

/**
 * Frees a plan. It cannot fail.
 * @param plan A plan, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_plan_destroy(kvs_plan* plan);

/**
 * Describes a plan.
 * @param plan A plan.
 * @param[in,out] info Filled up to its `struct_size`.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments. The pointers in `info` belong to the library.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_plan_get_info(const kvs_plan* plan, kvs_plan_info* info);

/**
 * kvs_attention() within a plan's limits. Once the context's threads have started, a run that
 * succeeds allocates nothing.
 * @param context A context of the planned type and architecture.
 * @param plan A plan.
 * @param queries As for kvs_attention().
 * @param offsets As for kvs_attention().
 * @param keys As for kvs_attention(). On a GPU, a dense run with `slot_masks` or `position_offsets`
 *     needs a plan with #KVS_ATTEND_NAIVE.
 * @param options Options, or null. `splits`, and the flags listed in kvs_plan_shape::flags, must be
 *     0 or as planned.
 * @param workspace At least `[workspace_bytes]` uint8, with any contents. It is overwritten.
 * @param output As for kvs_attention().
 * @param stream The device's stream, or null.
 * @return Null, or an error of kvs_attention(); #KVS_INVALID_ARGUMENT also for a call outside the
 *     plan or a short workspace.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once, with different workspaces and outputs.
 */
KVS_API kvs_error* kvs_plan_run(kvs_context* context, const kvs_plan* plan,
                                const kvs_tensor* queries, const kvs_tensor* offsets,
                                const kvs_keys* keys, const kvs_attend_options* options,
                                const kvs_tensor* workspace, const kvs_tensor* output,
                                void* stream);

/**
 * Starts a CPU run for the caller's own threads: it checks the arguments and records them in the
 * workspace, and kvs_plan_run_part() does the work. The tensors' data, any page format and the
 * workspace must stay as they are until all parts return.
 * @param context As for kvs_plan_run(). With one thread, it never starts another.
 * @param plan A plan.
 * @param queries As for kvs_attention().
 * @param offsets As for kvs_attention().
 * @param keys As for kvs_attention().
 * @param options As for kvs_plan_run().
 * @param workspace As for kvs_plan_run().
 * @param output As for kvs_attention().
 * @return Null, or an error of kvs_plan_run().
 * @ownership Borrows the tensors' data, the context, the plan and any page format until all parts
 *     return.
 * @thread_safety Any threads at once, with different workspaces and outputs.
 */
KVS_API kvs_error* kvs_plan_begin(kvs_context* context, const kvs_plan* plan,
                                  const kvs_tensor* queries, const kvs_tensor* offsets,
                                  const kvs_keys* keys, const kvs_attend_options* options,
                                  const kvs_tensor* workspace, const kvs_tensor* output);

/**
 * Runs one part on the calling thread. Parts run in any order or at once, and never wait for each
 * other; one that finishes early steals work from the others. The output is whole when all have
 * returned. One part samples the whole of a KV head.
 * @param plan The plan that began the run.
 * @param workspace `[workspace_bytes]` uint8: the one given to kvs_plan_begin().
 * @param part 0 to kvs_plan_info::parts - 1.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_FAILED_PRECONDITION if the workspace holds no run of
 *     this plan, or that part has been run.
 * @ownership Borrows its arguments.
 * @thread_safety Different parts may run at once, after kvs_plan_begin() has returned.
 */
KVS_API kvs_error* kvs_plan_run_part(const kvs_plan* plan, const kvs_tensor* workspace,
                                     int64_t part);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_PLAN_H_ */
