/**
 * @file
 * @brief Saving sequences and indexes to files or memory, loading them, and moving sequences.
 *
 * A file is in the safetensors format, has a checksum over every byte, and does not depend on the
 * device. The same contents and options always give the same bytes. Text is UTF-8, and so are
 * paths, on Windows too. There a name with a character that Windows reserves is refused.
 *
 * A failure of the file system gives #KVS_NOT_FOUND, #KVS_PERMISSION_DENIED,
 * #KVS_RESOURCE_EXHAUSTED for a full disk, or #KVS_UNAVAILABLE. These calls wait for `stream`. On
 * Windows, a call waits half a second for a file that another process holds without sharing it, and
 * then gives #KVS_UNAVAILABLE. Messages escape any text that comes from a file.
 *
 * Checksums detect accidents, not forgery: a forged file loads safely, but holds the forger's keys.
 */
#ifndef KVSIFT_FILE_H_
#define KVSIFT_FILE_H_

#include "kvsift/index.h"

/** @addtogroup file
 * @{ */

#ifdef __cplusplus
extern "C" {
#endif

/** The version of the format that this release writes, and the newest that it reads. */
#define KVS_FILE_VERSION 2

/** A saved sequence or index, open for reading. It never changes, so threads may share it. */
typedef struct kvs_file kvs_file;

/** What a file holds. */
enum kvs_file_kind {
  KVS_FILE_SEQUENCE = 1, /**< Every layer of a sequence. */
  KVS_FILE_INDEX = 2     /**< An index over a set of keys, with any values. */
};

/** One item of the caller's own metadata. */
typedef struct kvs_metadata {
  const char* key;   /**< Unique, and not beginning with "kvsift.". */
  const char* value; /**< Any text. */
} kvs_metadata;

/**
 * Receives a save's or a load's progress. It runs on the caller's thread, with no lock held.
 * @param user_data The options' `progress_data`.
 * @param done Bytes so far.
 * @param total Bytes in all.
 * @return 0 to go on. Anything else ends the call with #KVS_CANCELLED.
 */
typedef int32_t (*kvs_progress_fn)(void* user_data, int64_t done, int64_t total);

/** Options of the calls that save. Their text may take 1 MiB in all. `model` and `adapter` name
 * only the file, and do not change the sequence. */
typedef struct kvs_save_options {
  uint64_t struct_size;         /**< `sizeof(kvs_save_options)`. */
  const char* model;            /**< Names the weights; by default the one it has, or "". */
  const char* adapter;          /**< Names any adapter; likewise. */
  const kvs_metadata* metadata; /**< `metadata_count` items. */
  int64_t metadata_count;       /**< At most 4,096. */
  const int32_t* token_ids;     /**< `token_count` ids in host memory, to keep with the pages. */
  int64_t token_count;          /**< Need not be the sequence's length. */
  kvs_progress_fn progress;     /**< Or null. */
  void* progress_data;          /**< Passed to `progress`. */
  /** If not 0, a sequence's file is partial: it leaves out the pages before this token, and must be
   * loaded onto a prefix that has them. It keeps the few that such a prefix has not yet sealed, and
   * any that a shift has moved. For the others it has a digest each, so a prefix that was computed
   * again will do only if it came out the same. If no page can be left out, the file is whole. */
  int64_t start;
} kvs_save_options;

/** Options of the calls that load. */
typedef struct kvs_load_options {
  uint64_t struct_size;     /**< `sizeof(kvs_load_options)`. */
  const char* model;        /**< Must equal the file's; "" by default. */
  const char* adapter;      /**< Must equal the file's; "" by default. */
  kvs_progress_fn progress; /**< Or null. */
  void* progress_data;      /**< Passed to `progress`. */
  /** A sequence of the same cache, which the call only reads; or null. The new sequence shares the
   * pages that a partial file leaves out, and any others that `onto` has with the same bytes. It
   * must have the file's model, adapter and salt, or no names at all if the file has no salt. It
   * keeps its reservation, as when it is forked. If its window has freed tokens that no query sees,
   * the new sequence lacks them too. */
  const kvs_sequence* onto;
} kvs_load_options;

/**
 * What kvs_file_get_info() reports. The pointers live as long as the file. `model`, `adapter` and
 * `metadata` may hold control characters, so escape them before printing.
 */
typedef struct kvs_file_info {
  uint64_t struct_size;         /**< Set by the caller to `sizeof(kvs_file_info)`. */
  int32_t kind;                 /**< A #kvs_file_kind. */
  int32_t version;              /**< The file format's version. */
  int64_t bytes;                /**< The size of the whole file. */
  int64_t page_bytes;           /**< What its pages take in a cache like its own, or a device. */
  int64_t tokens;               /**< The longest layer's length. */
  const char* model;            /**< As saved. */
  const char* adapter;          /**< As saved. */
  const kvs_metadata* metadata; /**< As saved, in the order of their keys. */
  int64_t metadata_count;       /**< See `metadata`. */
  int64_t token_count;          /**< How many token ids were saved. */
  const char* layers;           /**< A JSON array of each layer's shape, formats and length. */
  const char* recent_format;    /**< A sequence's kvs_cache_options::recent_format; or "". */
  uint64_t seed;                /**< The seed of the rotation. */
  int64_t start;                /**< A partial file's kvs_save_options::start; 0 if it is whole. */
} kvs_file_info;

/**
 * Saves a sequence, atomically and durably: even if the process or the machine crashes, `path`
 * holds either what it held before or the whole new file, which is on the disk when the call
 * returns. It only reads the sequence, and does not save a reservation. The file records the
 * sequence's model, adapter, salt and contents; see kvs_prompt.
 *
 * The file is written beside `path`, flushed, and renamed over it. A killed save can leave a
 * `.kvsift-*.tmp` file behind. On Linux and macOS, a replaced file keeps its group too. The group
 * loses access if it cannot be kept, or if the old file has an access control list. Another user's
 * file, in a folder that anyone can write to, is replaced by a private one. On Windows, a replaced
 * file keeps its access list, a read-only file is not replaced, and only NTFS replaces a file that
 * is open for reading.
 *
 * Unused slots are written as zeros, so a file holds no row of another sequence or of a truncated
 * token. But a sealed page that was cut keeps the mean of all its keys, from which the sum of the
 * removed ones can be estimated. To leave no trace of them, cut at a multiple of 64, and append the
 * rest again.
 * @param sequence A sequence.
 * @param path A regular file to make or replace, or a symbolic link to one. A new file is private
 *     to its owner, and a replaced one keeps its permissions.
 * @param options Options, or null.
 * @param stream The device's stream, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_OUT_OF_RANGE, #KVS_FAILED_PRECONDITION if the sequence
 *     has another model or adapter than `options` gives, or a failure of the file system.
 * @ownership Borrows its arguments.
 * @thread_safety Reads the sequence: not while another call changes it.
 */
KVS_API kvs_error* kvs_sequence_save(const kvs_sequence* sequence, const char* path,
                                     const kvs_save_options* options, void* stream);

/**
 * Writes the bytes of kvs_sequence_save() to host memory.
 * @param sequence A sequence.
 * @param buffer Where to write; or null, to ask only for the size.
 * @param capacity The buffer's size.
 * @param options Options, or null.
 * @param stream The device's stream, or null.
 * @param[out] bytes Receives the size that is needed, even if the buffer is too small.
 * @return Null, or an error of kvs_sequence_save().
 * @ownership Borrows its arguments.
 * @thread_safety Reads the sequence: not while another call changes it.
 */
KVS_API kvs_error* kvs_sequence_save_to_memory(const kvs_sequence* sequence, void* buffer,
                                               int64_t capacity, const kvs_save_options* options,
                                               void* stream, int64_t* bytes);

/**
 * Saves an index as kvs_sequence_save() does a sequence. A view of one head is saved as an index of
 * one head.
 * @param index An index over a set of keys.
 * @param path A regular file to make or replace, or a symbolic link to one. A new file is private
 *     to its owner, and a replaced one keeps its permissions.
 * @param options Options, or null.
 * @param stream The device's stream, or null.
 * @return Null, an error of kvs_sequence_save(), or #KVS_FAILED_PRECONDITION for a view of a
 *     sequence, which is saved with the sequence.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_index_save(const kvs_index* index, const char* path,
                                  const kvs_save_options* options, void* stream);

/**
 * Writes the bytes of kvs_index_save() to host memory.
 * @param index An index over a set of keys.
 * @param buffer Where to write; or null, to ask only for the size.
 * @param capacity The buffer's size.
 * @param options Options, or null.
 * @param stream The device's stream, or null.
 * @param[out] bytes Receives the size that is needed, even if the buffer is too small.
 * @return Null, #KVS_INVALID_ARGUMENT or #KVS_FAILED_PRECONDITION.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_index_save_to_memory(const kvs_index* index, void* buffer, int64_t capacity,
                                            const kvs_save_options* options, void* stream,
                                            int64_t* bytes);

/**
 * Opens a file, and checks its header and its size. It reads no page.
 * @param path A regular file. Saving over it later does not affect the handle.
 * @param[out] file Receives the handle; free it with kvs_file_destroy().
 * @return Null, #KVS_DATA_LOSS if it is damaged, cut short or not kvsift's, #KVS_UNIMPLEMENTED if
 *     it is of a newer version, #KVS_INVALID_ARGUMENT, or a failure of the file system.
 * @ownership The caller owns the new handle.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_file_open(const char* path, kvs_file** file);

/**
 * Opens a file that is in host memory.
 * @param buffer Its bytes, which are not copied and must not change until the handle is freed.
 * @param bytes Their number.
 * @param[out] file Receives the handle; free it with kvs_file_destroy().
 * @return Null, or an error of kvs_file_open().
 * @ownership The caller owns the new handle, which borrows `buffer` until it is freed.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_file_open_memory(const void* buffer, int64_t bytes, kvs_file** file);

/**
 * Closes a file. What was loaded from it does not need it. It cannot fail.
 * @param file A file, or null.
 * @ownership Takes the handle.
 * @thread_safety No other call may be using this handle.
 */
KVS_API void kvs_file_destroy(kvs_file* file);

/**
 * Describes a file.
 * @param file A file.
 * @param[in,out] info Filled up to its `struct_size`.
 * @return Null, or #KVS_INVALID_ARGUMENT.
 * @ownership Borrows its arguments. The pointers in `info` belong to the library.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_file_get_info(const kvs_file* file, kvs_file_info* info);

/**
 * Reads the token ids that were saved.
 * @param file A file.
 * @param[out] token_ids Receives kvs_file_info::token_count ids.
 * @param capacity How many it has room for.
 * @return Null, #KVS_INVALID_ARGUMENT or #KVS_DATA_LOSS.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_file_read_token_ids(const kvs_file* file, int32_t* token_ids,
                                           int64_t capacity);

/**
 * Checks every checksum and every page's contents, as loading does, in little memory.
 * @param file A file.
 * @param progress Or null.
 * @param progress_data Passed to `progress`.
 * @return Null; #KVS_DATA_LOSS for a changed byte, a value that is not finite or a code that its
 *     codebook lacks; or a failure of the file system.
 * @ownership Borrows its arguments.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_file_verify(const kvs_file* file, kvs_progress_fn progress,
                                   void* progress_data);

/**
 * Makes a sequence that gives the saved one's results, bit for bit on the same kernels, and has its
 * model, adapter, salt and contents. Without `onto`, it shares the pages that the prefix store has
 * for the file's token ids and names, as far as their bytes are the file's.
 *
 * A load that fails leaves the cache as it was. One that would evict stored prefixes therefore
 * verifies the whole file first. Progress then follows that pass, and the load cannot be cancelled
 * after it.
 *
 * A cache trains its own "fib(k,N)" codebooks, whose last bits can depend on the system's maths
 * library, and refuses a file whose codebook differs. Use the named formats for sequences that move
 * between machines.
 * @param cache A cache with the same layers, `recent_format` and `seed`. Its device, capacity,
 *     `recent_tokens` and `max_rollback` may differ. So may a layer's `index`: the file's is then
 *     dropped, and the cache's is built from the stored keys.
 * @param file A saved sequence.
 * @param options Options, or null.
 * @param stream The device's stream, or null.
 * @param[out] sequence Receives the handle; free it with kvs_sequence_destroy().
 * @return Null, an error of kvs_file_verify(), #KVS_RESOURCE_EXHAUSTED, or
 *     #KVS_FAILED_PRECONDITION if the file's kind, model, adapter or layers differ, or if it is
 *     partial and `onto` is null or has other keys, values or divisors than it was saved after.
 * @ownership The caller owns the new handle, which keeps the cache alive.
 * @thread_safety Any threads at once, while no call is changing `onto`.
 */
KVS_API kvs_error* kvs_sequence_load(kvs_cache* cache, const kvs_file* file,
                                     const kvs_load_options* options, void* stream,
                                     kvs_sequence** sequence);

/**
 * Moves a sequence to another cache, such as from a GPU's to the CPU's. It is as if the sequence
 * were saved, loaded there and destroyed, but no file is made and the handle stays the same. It
 * loses any reservation, and views of its indexes keep the old pages. To copy one, move a fork.
 * @param sequence A sequence.
 * @param cache A cache that could load it. If it is the sequence's own, nothing happens.
 * @param onto A sequence of `cache` whose pages to share, as kvs_load_options::onto; or null.
 * @param stream A stream of the sequence's device, or null.
 * @param cache_stream A stream of the cache's device, or null.
 * @return Null, #KVS_INVALID_ARGUMENT, #KVS_RESOURCE_EXHAUSTED, or #KVS_FAILED_PRECONDITION as in
 *     kvs_sequence_load().
 * @ownership Borrows its arguments. The sequence then keeps `cache` alive, and not its old one.
 * @thread_safety Changes the sequence: no other call may be using it, or changing `onto`.
 */
KVS_API kvs_error* kvs_sequence_move(kvs_sequence* sequence, kvs_cache* cache,
                                     const kvs_sequence* onto, void* stream, void* cache_stream);

/**
 * Makes an empty cache with the layers and the options of the one that a sequence was saved from.
 * @param context The device that holds the pages.
 * @param file A saved sequence.
 * @param options Options, or null. Fields that are 0 take the file's values, and `recent_format`
 *     and `seed` can take no others. By default `max_tokens` is the file's tokens.
 * @param[out] cache Receives the handle; free it with kvs_cache_destroy().
 * @return Null, #KVS_FAILED_PRECONDITION, or an error of kvs_cache_create().
 * @ownership The caller owns the new handle, which keeps the context alive and not the file.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_cache_create_for_file(kvs_context* context, const kvs_file* file,
                                             const kvs_cache_options* options, kvs_cache** cache);

/**
 * Makes an index with the file's codes, codebook and rotation.
 * @param context The device that is to hold it.
 * @param file A saved index.
 * @param options Options, or null.
 * @param stream The device's stream, or null.
 * @param[out] index Receives the handle; free it with kvs_index_destroy().
 * @return Null, or an error of kvs_sequence_load().
 * @ownership The caller owns the new handle, which holds copies and keeps the context alive.
 * @thread_safety Any threads at once.
 */
KVS_API kvs_error* kvs_index_load(kvs_context* context, const kvs_file* file,
                                  const kvs_load_options* options, void* stream, kvs_index** index);

#ifdef __cplusplus
}
#endif

/** @} */

#endif /* KVSIFT_FILE_H_ */
