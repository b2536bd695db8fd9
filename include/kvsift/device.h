/**
 * @file
 * @brief Device memory, streams and graphs, so that a program needs no vendor's headers.
 *
 * These are a convenience. Every call takes any device pointer, and any `cudaStream_t` or
 * `hipStream_t`, of the context's device. On a CPU, buffers are host memory and the only stream is
 * null, so one program serves every device.
 *
 * On a GPU a call checks shapes and options, queues its work and returns. It does not read device
 * memory, so unlike the CPU it cannot refuse bad contents, such as a NaN or a page id out of range.
 * Its kernels skip them, never read or write out of bounds, and leave a status for
 * kvs_context_check().
 */
#ifndef KVSIFT_DEVICE_H_
#define KVSIFT_DEVICE_H_

#include "kvsift/context.h"

/** @addtogroup device
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** Memory on a context's device. */
typedef struct kvs_buffer kvs_buffer;

/** Recorded work, ready to be run again. */
typedef struct kvs_graph kvs_graph;

/**
 * Waits for a stream, and reports the bad contents that this context's kernels have skipped since
 * the last check. All of a context's streams share one status: to tell streams apart, give each a
 * context.
 * @param context A context.
 * @param stream The device's stream, or null.
 * @return Null; #KVS_INVALID_ARGUMENT, which names each kind of bad content and clears the status;
 *     #KVS_FAILED_PRECONDITION during a capture; or #KVS_INTERNAL if the device has failed.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_context_check(kvs_context* context, void* stream);

/**
 * Reports a GPU's memory, as for choosing a cache's capacity.
 * @param context A context.
 * @param[out] bytes_free If not null, receives how much is free.
 * @param[out] bytes_total If not null, receives how much there is.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_UNIMPLEMENTED on a CPU.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_context_get_memory(const kvs_context* context, int64_t* bytes_free,
                                          int64_t* bytes_total);

/**
 * Allocates memory, aligned to 256 bytes, with any contents.
 * @param context The device.
 * @param bytes 0 to 2^44.
 * @param[out] buffer Receives the handle; free it with kvs_buffer_destroy().
 * @return Null, #KVS_INVALID_ARGUMENT or #KVS_RESOURCE_EXHAUSTED.
 * @ownership The caller owns the new handle, which keeps the context alive.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_buffer_create(kvs_context* context, int64_t bytes, kvs_buffer** buffer);

/**
 * Waits for the device's work, and frees the memory. It cannot fail.
 * @param buffer A buffer, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_buffer_destroy(kvs_buffer* buffer);

/**
 * Gives a buffer's address, for kvs_tensor::data and the copies. It cannot fail.
 * @param buffer A buffer.
 * @return Its address on the device; null for null.
 * @ownership The memory belongs to the buffer.
 * @thread_safety Any threads at once.
 */
KVS_API void* kvs_buffer_data(const kvs_buffer* buffer);

/**
 * Copies from the host, after the stream's earlier work. The host memory may be reused as soon as
 * the call returns, which is usually before the stream reaches the copy.
 *
 * A capture records the bytes as they are now. It takes at most 65,536, and `to` and `bytes` must
 * then be multiples of 4.
 *
 * @param context The device.
 * @param from Host memory.
 * @param bytes How many to copy.
 * @param to Device memory.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_RESOURCE_EXHAUSTED, or #KVS_FAILED_PRECONDITION for a
 *     copy that cannot be captured.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_copy_to_device(kvs_context* context, const void* from, int64_t bytes,
                                      void* to, void* stream);

/**
 * Copies to the host, after the stream's earlier work, and waits for it.
 * @param context The device.
 * @param from Device memory.
 * @param bytes How many to copy.
 * @param to Host memory.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_FAILED_PRECONDITION during a capture, or #KVS_INTERNAL
 *     if the device has failed.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_copy_to_host(kvs_context* context, const void* from, int64_t bytes, void* to,
                                    void* stream);

/**
 * Queues a copy within the device. It can be captured.
 * @param context The device.
 * @param from Device memory.
 * @param bytes How many to copy.
 * @param to Device memory that does not overlap `from`.
 * @param stream The device's stream, or null.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows the memory until the stream has finished.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_copy_on_device(kvs_context* context, const void* from, int64_t bytes,
                                      void* to, void* stream);

/**
 * Makes a stream that does not synchronise with the default one.
 * @param context The device.
 * @param[out] stream Receives the vendor's handle, or null on a CPU; free it with
 *     kvs_stream_destroy().
 * @return Null, #KVS_INVALID_ARGUMENT or #KVS_RESOURCE_EXHAUSTED.
 * @ownership The caller owns the new stream.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_stream_create(kvs_context* context, void** stream);

/**
 * Frees a stream. Its queued work still runs. It cannot fail.
 * @param context A context of the stream's device.
 * @param stream One of kvs_stream_create()'s, or null.
 * @ownership Takes the stream.
 * @thread_safety No other call may be using this stream.
 */
KVS_API void kvs_stream_destroy(kvs_context* context, void* stream);

/**
 * Waits for a stream. Unlike kvs_context_check(), it leaves the status as it is.
 * @param context A context of the stream's device.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_FAILED_PRECONDITION during a capture, or #KVS_INTERNAL
 *     if the device has failed.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_stream_synchronize(kvs_context* context, void* stream);

/**
 * Makes work that is queued later on `stream` wait for all that is now queued on `earlier`. The
 * host does not wait.
 * @param context A context of the streams' device.
 * @param earlier The stream to wait for, or null.
 * @param stream The stream that waits, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, or #KVS_FAILED_PRECONDITION if they differ and either is
 *     being captured.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_stream_wait(kvs_context* context, void* earlier, void* stream);

/**
 * Starts recording a stream's work in place of running it.
 *
 * Calls on tensors alone can be captured, and so can a step (step.h). Other calls on a cache or an
 * index are refused, since a replay would skip their work on the host.
 *
 * @param context A GPU's context.
 * @param stream A stream that is not the default one.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_FAILED_PRECONDITION if it is being captured already, or
 *     #KVS_UNIMPLEMENTED on a CPU.
 * @ownership Borrows its arguments.
 * @thread_safety Until the capture ends, only this thread may use the stream.
 */
KVS_API kvs_error* kvs_graph_begin(kvs_context* context, void* stream);

/**
 * Ends the recording, even if it fails.
 * @param context The context that began it.
 * @param stream The stream being captured.
 * @param[out] graph Receives the handle; free it with kvs_graph_destroy().
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_FAILED_PRECONDITION if there is no capture or something
 *     broke it, or #KVS_UNIMPLEMENTED on a CPU.
 * @ownership The caller owns the new handle, which keeps the context alive. The memory and handles
 *     that the recorded calls took must outlive its launches.
 * @thread_safety Only the thread that began the capture.
 */
KVS_API kvs_error* kvs_graph_end(kvs_context* context, void* stream, kvs_graph** graph);

/**
 * Queues the recorded work, with the same addresses and options.
 * @param graph A graph.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_FAILED_PRECONDITION during a capture, or #KVS_INTERNAL
 *     if the device has failed.
 * @ownership Borrows its arguments.
 * @thread_safety No other call may be using this handle.
 */
KVS_API kvs_error* kvs_graph_launch(kvs_graph* graph, void* stream);

/**
 * Frees a graph. Launches that are queued still run, and on AMD it may wait for them. It cannot
 * fail.
 * @param graph A graph, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_graph_destroy(kvs_graph* graph);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_DEVICE_H_ */
