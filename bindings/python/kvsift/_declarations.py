"""The C ABI. Made by `python -m bindings.generate`: do not edit."""

DECLARATIONS = r"""
typedef struct kvs_device kvs_device;
typedef struct kvs_dtype kvs_dtype;
typedef struct kvs_tensor kvs_tensor;
typedef struct kvs_attend_options kvs_attend_options;
typedef struct kvs_context_options kvs_context_options;
typedef struct kvs_rope kvs_rope;
typedef struct kvs_layer kvs_layer;
typedef struct kvs_cache_options kvs_cache_options;
typedef struct kvs_cache_usage kvs_cache_usage;
typedef struct kvs_layer_info kvs_layer_info;
typedef struct kvs_codec_options kvs_codec_options;
typedef struct kvs_codec_info kvs_codec_info;
typedef struct kvs_sparse_options kvs_sparse_options;
typedef struct kvs_step_options kvs_step_options;
typedef struct kvs_entry_pages kvs_entry_pages;
typedef struct kvs_transform kvs_transform;
typedef struct kvs_open_windows kvs_open_windows;
typedef struct kvs_index_options kvs_index_options;
typedef struct kvs_index_info kvs_index_info;
typedef struct kvs_metadata kvs_metadata;
typedef struct kvs_save_options kvs_save_options;
typedef struct kvs_load_options kvs_load_options;
typedef struct kvs_file_info kvs_file_info;
typedef struct kvs_indexer_rows kvs_indexer_rows;
typedef struct kvs_page_format_options kvs_page_format_options;
typedef struct kvs_seal_options kvs_seal_options;
typedef struct kvs_keys kvs_keys;
typedef struct kvs_latent_options kvs_latent_options;
typedef struct kvs_latent_keys kvs_latent_keys;
typedef struct kvs_adapter kvs_adapter;
typedef struct kvs_device_info kvs_device_info;
typedef struct kvs_plan_shape kvs_plan_shape;
typedef struct kvs_plan_info kvs_plan_info;
typedef struct kvs_content kvs_content;
typedef struct kvs_prompt kvs_prompt;
typedef struct kvs_prefix_usage kvs_prefix_usage;
typedef struct kvs_profile_layer kvs_profile_layer;

// Changes when the ABI breaks. It is the number in the SONAME.
#define KVS_VERSION_MAJOR 0

// Changes when the ABI grows.
#define KVS_VERSION_MINOR 1

// Changes with fixes.
#define KVS_VERSION_PATCH 0

// Sets an option to zero, where 0 would select a default that is not zero.
#define KVS_NONE -1

// Tokens in a page.
#define KVS_PAGE_TOKENS 64

// Each run of this many positions is sampled separately, and may add one token to the read budget.
#define KVS_WALK_TOKENS 4096

// A read budget given as a share is never less than this many tokens.
#define KVS_LEAST_SHARE_TOKENS 256

// A sequence with more queries than this in one call is attended densely.
#define KVS_MAX_SPARSE_QUERIES 16

// The version of the format that this release writes, and the newest that it reads.
#define KVS_FILE_VERSION 2

// In an int32 or int64 page table, `KVS_SEALED_PAGE + i` stands for page i of the sealed pool.
#define KVS_SEALED_PAGE -2147483648

// The highest rank of an adapter.
#define KVS_MAX_RANK 512

// The id of a row that has no adapter.
#define KVS_NO_ADAPTER -1

// Bytes in kvs_content::hash.
#define KVS_CONTENT_HASH_BYTES 32

// The version of the profiles that this release writes, and the newest that it reads.
#define KVS_PROFILE_VERSION 1

// Names the release. It cannot fail.
//
// Ownership: The text is the library's; do not free it.
//
// Thread safety: Any threads at once.
//
// Returns: The loaded library's version as "major.minor.patch", in static storage.
const char* kvs_version(void);

// Where memory lives, numbered as in DLPack.
enum kvs_device_type {
    // Host memory.
    KVS_DEVICE_CPU = 1,
    // An NVIDIA GPU.
    KVS_DEVICE_CUDA = 2,
    // Host memory that CUDA has pinned. Only a tensor can name it.
    KVS_DEVICE_CUDA_HOST = 3,
    // An AMD GPU.
    KVS_DEVICE_HIP = 10,
    // Host memory that HIP has pinned. Only a tensor can name it.
    KVS_DEVICE_HIP_HOST = 11,
};

// Families of element types, numbered as in DLPack.
enum kvs_type_code {
    // Signed integers.
    KVS_TYPE_INT = 0,
    // Unsigned integers.
    KVS_TYPE_UINT = 1,
    // IEEE floats: f16 and f32.
    KVS_TYPE_FLOAT = 2,
    // bf16.
    KVS_TYPE_BFLOAT = 4,
    // One byte, zero or not.
    KVS_TYPE_BOOL = 6,
    // fp8.
    KVS_TYPE_FLOAT8_E4M3FN = 10,
};

// A device.
struct kvs_device {
    // A kvs_device_type.
    int32_t type;
    // Which device of that type.
    int32_t id;
};

// An element type.
struct kvs_dtype {
    // A kvs_type_code.
    uint8_t code;
    // Bits in one element.
    uint8_t bits;
    // Must be 1.
    uint16_t lanes;
};

// A view of the caller's memory. A `DLTensor*` can be cast to a pointer to this.
//
// "Floats" in this API means f32, f16 or bf16. Elements are aligned to their size, and a vector's
// elements (the last axis) are adjacent unless a call says otherwise. Other axes may have any
// stride. An output overlaps neither itself nor an input. Floats are rounded to nearest even, and a
// result that is too large for its type becomes infinite.
struct kvs_tensor {
    // May be null only when there are no elements.
    void* data;
    // The context's; pinned memory counts as the CPU's.
    kvs_device device;
    // The number of axes.
    int32_t ndim;
    // The element type.
    kvs_dtype dtype;
    // `ndim` sizes, in host memory.
    const int64_t* shape;
    // `ndim` steps in elements, or null for compact row-major.
    const int64_t* strides;
    // Added to `data`.
    uint64_t byte_offset;
};

// Bits of kvs_attend_options::flags.
enum kvs_attend_flag {
    // On a cache, attend to the new keys, but do not keep them.
    KVS_ATTEND_NO_APPEND = 1,
    // A query sees later keys too.
    KVS_ATTEND_NOT_CAUSAL = 2,
    // A sequence gets the same bits whatever the thread count and the rest of the batch, on one
    // instruction set. They still depend on how a prompt is cut into chunks, and on a GPU on
    // whether rows are contiguous and aligned. Shared pages are then read by each sequence, not
    // once for the batch.
    KVS_ATTEND_DETERMINISTIC = 4,
    // Use the slow reference kernel: all scores, a softmax, then the product with the values. Not
    // for sparse or listed attention.
    KVS_ATTEND_NAIVE = 8,
    // Tree attention, for speculative decoding. A sequence's n queries and its last n keys belong
    // to draft tokens, and `mask` has columns for just those n keys. A parent comes before its
    // children, and a draft sees itself and its ancestors. For windows, chunks and ALiBi, a draft's
    // position is its parent's plus 1. Nothing is appended.
    KVS_ATTEND_TREE = 16,
    // Makes `chunk` add keys, not hide them, as in block-causal models: a query sees its whole
    // chunk, and also what the causal mask and `window` allow. Padding and hidden slots stay
    // hidden.
    KVS_ATTEND_CHUNK_REVEALS = 32,
    // Makes a bool `mask` add keys, not hide them: a query sees those that it marks, and also what
    // the causal mask, `window` and `chunk` allow. Padding and hidden slots stay hidden. Not with
    // KVS_ATTEND_TREE.
    KVS_ATTEND_MASK_REVEALS = 64,
    // On an NVIDIA Hopper GPU, use FlashAttention-3 for the calls that it can serve; a plan's
    // `kernel` tells which. It runs only on request. The first such call on a device runs its
    // self-check, and waits for that. Other devices ignore it.
    KVS_ATTEND_HOPPER = 128,
};

// What a prompt's keys and values are multiplied in.
enum kvs_precision {
    // Floats, or integers that lose little beside a sealed format's own error.
    KVS_PRECISION_DEFAULT = 0,
    // On a CPU, round queries, keys, values and weights to 8-bit integers, which makes a long
    // prompt faster. Keys are first centred, and their outlier channels scaled down, as for
    // sealing. On Gaussian inputs the relative error is about 2%, and it grows with the spread of
    // the scores. What a cache stores is not rounded. A GPU ignores the option.
    //
    // These are not rounded:
    //
    // a sequence's first 64 keys, and each run of 64 within 32 positions of a block of up to 192
    // queries, since they hold much of the weight;
    //
    // a sequence, or its last block, with under 96 query rows for each KV head (240 over fib6 and
    // fib8 pages), since packing would cost more than it saves;
    //
    // sealed pages whose values are a slice of their keys, and heads whose `key_dim + value_dim`
    // passes 1,706;
    //
    // a call that is naive, or reads a sample or a list of positions.
    //
    // Keys and values are packed once for all the queries, in up to 48 MiB of scratch. Any that do
    // not fit are packed again for each block of queries. Sealed pages with both sides in fib1 to
    // fib5 use the same kernel without this option, within FibQuant's bounds on the error.
    KVS_PRECISION_INT8 = 1,
};

// Options of an attention call. `count` is the number of sequences in its batch.
struct kvs_attend_options {
    // `sizeof(kvs_attend_options)`.
    uint64_t struct_size;
    // kvs_attend_flag bits.
    uint64_t flags;
    // Multiplies each score; `1 / sqrt(key_dim)` by default.
    float scale;
    // If not 0, a score s becomes `softcap * tanh(s / softcap)`.
    float softcap;
    // `[q_heads]` f32 attention sinks, or null: `exp(sink)` is added to its head's softmax
    // denominator.
    const kvs_tensor* sinks;
    // Output: the log-sum-exp (natural log) of each query head, as f32 in the queries' shape
    // without its last axis; or null.
    const kvs_tensor* lse;
    // On a cache, `count + 1` offsets of each sequence's rows in the new keys and values; or null
    // if they are the same as the queries' offsets.
    const int64_t* kv_offsets;
    // Split-K: splits each head's keys into this many parts, at most 256. By default, enough to
    // keep every thread busy.
    int64_t splits;
    // If not 0, the query at q sees only keys after `q - window`. This only masks old tokens. A
    // cache layer's own window applies as well, and frees them, so no mask can show them again.
    int64_t window;
    // If not 0, the query at q sees only keys k with `k / chunk == q / chunk`.
    int64_t chunk;
    // Padding: `[count, 2]` int32 or int64. A sequence's keys outside `[first, end)` are always
    // hidden; the others keep their positions. Or null.
    const kvs_tensor* key_ranges;
    // Bool, in which true is visible; or floats, finite or minus infinity, that are added to the
    // scores; or null. It may have any strides. An axis of size 1, or a missing first one, is
    // broadcast. Among floats only minus infinity hides a key. The type's lowest number also gives
    // a weight of 0, but its key is read, and a row of nothing else does not count as empty.
    //
    // If it has four axes, or the queries have a batch axis, it is
    // `[count, q_heads, queries, keys]`, sized for the longest sequence. Otherwise it is
    // `[q_heads, rows, keys]`, with a row for each packed query. Column j is then row j of packed
    // keys, or position j in any other layout.
    const kvs_tensor* mask;
    // ALiBi: `[q_heads]` f32, or null. `slope * |q - k|` is subtracted from each score.
    const kvs_tensor* alibi_slopes;
    // The most threads that this call may use. 0, or more than the context has, is all of them. A
    // GPU has no use for it.
    int64_t threads;
    // A kvs_precision.
    int64_t precision;
    // On a cache or in a step, `[rows, lists, width]` or null: the only cached positions that each
    // query attends to, under the rules of kvs_batch_attend_positions(). Not for a sparse call.
    const kvs_tensor* positions;
    // The same shape in f32, added to the scores of `positions`; or null.
    const kvs_tensor* bias;
    // A read budget, or null. With one, the call samples as kvs_batch_attend_sparse() and
    // kvs_attention_sparse() do. A plan's run takes its read budget here.
    const kvs_sparse_options* sparse;
};

// Why a call failed. The caller owns it, and any thread may read it.
typedef struct kvs_error kvs_error;

// Kinds of failure, numbered as Abseil and gRPC number them.
enum kvs_code {
    // No error.
    KVS_OK = 0,
    // The caller's progress function asked to stop.
    KVS_CANCELLED = 1,
    // A shape, type, option or value breaks a rule.
    KVS_INVALID_ARGUMENT = 3,
    // A file or folder does not exist.
    KVS_NOT_FOUND = 5,
    // The file system refused access.
    KVS_PERMISSION_DENIED = 7,
    // The cache's capacity, the memory or the disk is used up.
    KVS_RESOURCE_EXHAUSTED = 8,
    // The object's state does not allow the call.
    KVS_FAILED_PRECONDITION = 9,
    // A layer or position does not exist.
    KVS_OUT_OF_RANGE = 11,
    // This build or processor lacks what was asked for.
    KVS_UNIMPLEMENTED = 12,
    // A fault in kvsift, or a GPU has failed.
    KVS_INTERNAL = 13,
    // A GPU is not there, or a file failed in another way.
    KVS_UNAVAILABLE = 14,
    // A file is damaged, cut short or not kvsift's.
    KVS_DATA_LOSS = 15,
};

// Tells an error's kind. It cannot fail.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `error`: An error, or null.
//
// Returns: Its kvs_code; KVS_OK for null.
int32_t kvs_error_code(const kvs_error* error);

// Tells an error's cause. It cannot fail.
//
// Ownership: The text belongs to the error.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `error`: An error, or null.
//
// Returns: Text that names the argument, its value and the rule; "" for null. It lives as long as
// the error.
const char* kvs_error_message(const kvs_error* error);

// Tells which request of a batch an error is about, such as the one whose row holds a NaN. If
// several are at fault, it names one. On a GPU, kvs_context_check() names the first whose keys or
// values could not be stored, or whose listed positions were bad. It cannot fail.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `error`: An error, or null.
//
// Returns: An index into the call's `sequences`, or into those of its step; KVS_NONE for null, or
// if no one sequence is the cause.
int64_t kvs_error_sequence(const kvs_error* error);

// Frees an error. It cannot fail.
//
// Ownership: Takes the error.
//
// Thread safety: No other call may be using this error.
//
// Parameters:
//
// - `error`: An error, or null.
void kvs_error_destroy(kvs_error* error);

// A device and its threads. Any number of threads may share one; a call that finds the built-in
// workers busy runs on its own thread.
//
// The workers start on first use, spin for 100 microseconds after a call, and then sleep. They take
// none of the host's signals. A context with more threads than processors does not spin, and runs
// at most two for each processor. A child of `fork` starts its own workers when it first needs
// them. Workers inherit the CPU affinity of the thread that starts them if it covers at least
// `threads` processors, and otherwise run on any of the process's. On Windows, the library stays
// loaded once it has started a worker.
typedef struct kvs_context kvs_context;

// One share of a call's work.
//
// Parameters:
//
// - `task_data`: What kvsift passed to the parallel-for.
// - `index`: Which share to run.
typedef void (*kvs_task_fn)(void* task_data, int64_t index);

// A host's parallel-for. It calls `task(task_data, i)` once for each `i` in `[0, count)`, in any
// order and on any threads, and returns when all have returned. Tasks never wait for each other.
//
// Parameters:
//
// - `user_data`: kvs_context_options::parallel_for_data.
// - `count`: The number of tasks, at most kvs_context_options::threads.
// - `task`: The function to call.
// - `task_data`: Its first argument.
typedef void (*kvs_parallel_for_fn)(
    void* user_data,
    int64_t count,
    kvs_task_fn task,
    void* task_data);

// A host's limit on threads, such as `omp_get_max_threads`.
//
// Returns: How many threads the calling thread's parallel regions have.
typedef int32_t (*kvs_thread_count_fn)(void);

// A GPU's families of fast kernels. General kernels stand in for one that is switched off.
enum kvs_kernel_family {
    // FlashAttention-2.
    KVS_KERNELS_PREFILL = 1,
    // Split-K decode.
    KVS_KERNELS_DECODE = 2,
    // FlashAttention-3.
    KVS_KERNELS_HOPPER = 4,
    // The scan of a small index.
    KVS_KERNELS_SCAN = 8,
    // Indexer scores on matrix instructions.
    KVS_KERNELS_INDEXER = 16,
    // Latent attention on matrix instructions.
    KVS_KERNELS_LATENT = 32,
    // Vectorised matrix-vector products.
    KVS_KERNELS_GEMV = 64,
};

// Options of kvs_context_create().
struct kvs_context_options {
    // `sizeof(kvs_context_options)`.
    uint64_t struct_size;
    // "cpu", the default; or "cuda" or "hip", optionally with a device's number, as in "cuda:1". A
    // GPU ignores `threads`, `instruction_set`, `parallel_for` and `parallel_for_data`.
    const char* device;
    // Threads that work on a call, the caller's included: at most 1,024. By default, the processors
    // that this process may use, within the quotas of its cgroup and that group's parents, or of
    // its job on Windows. On macOS, efficiency cores are left out. Pinning only the calling thread
    // does not lower that. If OpenMP has pinned the caller, the processors are OpenMP's places, up
    // to `OMP_NUM_THREADS`.
    int64_t threads;
    // One of kvs_instruction_set()'s names. By default, the environment's `KVSIFT_ISA`, or else the
    // fastest.
    const char* instruction_set;
    // If set, kvsift starts no thread and calls this.
    kvs_parallel_for_fn parallel_for;
    // Passed to `parallel_for`.
    void* parallel_for_data;
    // kvs_kernel_family bits: a GPU's fast kernels that are never to be launched.
    uint64_t disabled_kernels;
};

// Lists the instruction sets that this build can run on this processor, fastest first. The names
// are "avx512vnni" (with VBMI), "avx512", "avx2", "ssse3", "neon_i8mm" (with bf16), "neon_dot" and
// "neon". It cannot fail.
//
// Ownership: The text is the library's; do not free it.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `index`: Counts from 0.
//
// Returns: A name in static storage, or null past the end.
const char* kvs_instruction_set(int64_t index);

// Measures the most memory that this process can use, as for choosing a cache's capacity: the
// machine's, within the limits of the process and of its cgroup and that group's parents, or its
// job on Windows.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `bytes`: Written. Receives the size, which includes what is in use.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_host_memory(int64_t* bytes);

// Makes a context. The first for a GPU loads its backend library, from beside this one or from the
// folder in `KVSIFT_BACKEND_PATH`, and checks each family of fast kernels on a small known case.
// kvs_device_info::failed_kernels reports the families that failed and were switched off.
//
// Ownership: The caller owns the new handle. `parallel_for` and its data must outlive it and all
// that is made from it.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `options`: Options, or null.
// - `context`: Written. Receives the handle; free it with kvs_context_destroy().
//
// Returns: Null; KVS_UNIMPLEMENTED for an unknown device, a missing backend library or an
// instruction set that the processor lacks; or KVS_UNAVAILABLE without a driver or such a GPU.
kvs_error* kvs_context_create(const kvs_context_options* options, kvs_context** context);

// Frees the handle. The threads stop once its codecs and caches are gone too. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `context`: A context, or null.
void kvs_context_destroy(kvs_context* context);

// Moves a context's work to the host's OpenMP threads, so that two pools do not compete for the
// processors. From now on each call, also on what was made from the context, runs on the calling
// thread's team and takes at most `count()` threads. The runtime is the one that `count`'s library
// uses. If that has none, and in a child of `fork`, where OpenMP may hang, the built-in workers run
// within the same count. A context with a `parallel_for` takes only the count, and a GPU's neither.
// If a busy machine keeps one of the team waiting for over a millisecond, short calls run on the
// caller's thread alone for a while.
//
// Ownership: `count` must outlive the context and all that is made from it.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: A context.
// - `count`: Called several times in each call, on the caller's thread.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_context_use_openmp(kvs_context* context, kvs_thread_count_fn count);

// Counts a context's threads. It cannot fail.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: A context.
//
// Returns: How many threads would work on this thread's next call; 0 for null.
int64_t kvs_context_threads(const kvs_context* context);

// Names a context's kernels. It cannot fail.
//
// Ownership: The text is the library's; do not free it.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: A context.
//
// Returns: The instruction set or GPU architecture that its kernels use, in static storage; "" for
// a null context.
const char* kvs_context_instruction_set(const kvs_context* context);

// A pool of pages. Different threads may use different sequences of one cache at once.
typedef struct kvs_cache kvs_cache;

// Bits of kvs_rope::flags.
enum kvs_rope_flag {
    // Pair i is channels `start + 2 * i` and the next, as in GPT-J. Otherwise it is `start + i` and
    // `start + i + frequency_count`, as in GPT-NeoX.
    KVS_ROPE_INTERLEAVED = 1,
};

// How a layer's rotary position embedding turns a key. One more position turns pair i by the angle
// `a = frequencies[i]`, which maps (x, y) to `(x cos a - y sin a, x sin a + y cos a)`.
struct kvs_rope {
    // `sizeof(kvs_rope)`.
    uint64_t struct_size;
    // `frequency_count` angles in host memory, in radians a position, of magnitude at most 2^20.
    const double* frequencies;
    // The number of pairs, at least 1.
    int64_t frequency_count;
    // The first of the `2 * frequency_count` channels that turn.
    int64_t start;
    // kvs_rope_flag bits.
    uint64_t flags;
};

// Bits of kvs_layer::flags.
enum kvs_layer_flag {
    // Cross-layer KV sharing: the layer stores nothing and reads kvs_layer::source_layer, whose
    // shape, formats and window it has. Its own `window` is 0 or the same, and its other fields are
    // not read. Attend to it after its source has appended, and pass no new keys.
    KVS_LAYER_SHARED = 1,
    // Values are the first `value_dim` channels of the keys, as in MLA, and are not stored. Calls
    // take a null `values`.
    KVS_LAYER_VALUES_IN_KEYS = 2,
};

// Describes one layer.
struct kvs_layer {
    // `sizeof(kvs_layer)`.
    uint64_t struct_size;
    // 1 to 1,024.
    int64_t kv_heads;
    // A multiple of 8, up to 1,024.
    int64_t key_dim;
    // Likewise; `key_dim` by default.
    int64_t value_dim;
    // The keys' format (see codec.h); "fib4" by default.
    const char* keys;
    // The values' format; "fib4" by default.
    const char* values;
    // If not 0, a query sees this many tokens, its own included, and older pages are freed. They
    // are freed during an append, so pass a long chunk's keys together with its queries: attending
    // after a separate append is refused if it needs a freed token. If other layers share this one,
    // old pages are kept until the next append so that those layers can read them, and `max_tokens`
    // sizes the layer as if it had no window.
    int64_t window;
    // kvs_layer_flag bits.
    uint64_t flags;
    // With KVS_LAYER_SHARED, the earlier layer to read.
    int64_t source_layer;
    // The FibQuant format of an index over the sealed keys, which sparse attention needs; or null.
    // With one, f32, f16 and bf16 pages are sealed too, though their tokens stay as they are.
    const char* index;
    // If not 0, makes this an entry layer, which stores one entry for every `ratio` tokens. Fill it
    // with kvs_batch_append() at ratio 1, or kvs_batch_compress() at 4 or 128. It has one head and
    // no index, its values are its keys' first channels, and only ratio 1 may have a window. `keys`
    // is "bf16" by default, and may be any codec's format but "fp8". The raw tokens that await
    // compression count against the capacity too.
    int64_t ratio;
    // How the model has turned the keys that it appends, for kvs_sequence_shift(); or null. With
    // KVS_LAYER_VALUES_IN_KEYS, its channels must follow the values'. The two channels of a pair
    // get one divisor. An entry layer takes none.
    const kvs_rope* rope;
    // With a `window`, every query also sees this many first tokens, whose pages are neither freed
    // nor sealed. A call's own window, chunks and masks can still hide them, and a search of the
    // index leaves them out once pages are freed. An entry layer keeps none.
    int64_t keep_first;
};

// Options of kvs_cache_create(). Give `budget_bytes` or `max_tokens`.
struct kvs_cache_options {
    // `sizeof(kvs_cache_options)`.
    uint64_t struct_size;
    // The capacity in bytes, at most 2^44. Memory is committed only as it is used, except on an AMD
    // GPU. On the CPU, so is address space.
    int64_t budget_bytes;
    // Sizes the capacity to hold this many tokens in every layer, in all sequences together.
    // Unsealed pages that a live sequence shares with the prefix store cannot be reused. So in a
    // nearly full cache, a sequence that has published may need up to `recent_tokens` of room
    // beyond this, and is refused without it.
    int64_t max_tokens;
    // With `max_tokens`, how many sequences those tokens may be spread over; 16 by default. It
    // sizes the capacity and limits nothing else.
    int64_t max_sequences;
    // The type of unsealed pages and page means: "f16", the default, or "bf16".
    const char* recent_format;
    // A page is sealed once this many tokens follow it; 64 by default, or KVS_NONE.
    int64_t recent_tokens;
    // Truncating by up to this many tokens restores the earlier state exactly, because no page is
    // sealed, or freed by a window, until this many more tokens have arrived; 64 by default, or
    // KVS_NONE.
    int64_t max_rollback;
    // Chooses the rotation.
    uint64_t seed;
};

// What kvs_cache_get_usage() reports. A page that sequences share counts once.
struct kvs_cache_usage {
    // Set by the caller to `sizeof(kvs_cache_usage)`.
    uint64_t struct_size;
    // In pages that are held or reserved: codes, scales, means, index.
    int64_t bytes_used;
    // The capacity less `bytes_used`.
    int64_t bytes_free;
    // Held or reserved, over all layers.
    int64_t unsealed_pages;
    // Held or reserved, over all layers.
    int64_t sealed_pages;
    // Live sequences.
    int64_t sequences;
};

// What kvs_cache_get_layer_info() reports. A shared layer reports its source.
struct kvs_layer_info {
    // Set by the caller to `sizeof(kvs_layer_info)`.
    uint64_t struct_size;
    // As described.
    int64_t kv_heads;
    // As described.
    int64_t key_dim;
    // As described, or its default.
    int64_t value_dim;
    // As described.
    int64_t window;
    // One unsealed page, all heads.
    int64_t unsealed_page_bytes;
    // One sealed page, all heads; 0 if the layer never seals.
    int64_t sealed_page_bytes;
    // The kernels that attend to its keys and values, such as "avx2 fib4:int8 fib4:int8". It lives
    // as long as the cache.
    const char* kernel;
    // As described.
    int64_t ratio;
    // As described, or 0 without a window.
    int64_t keep_first;
    // The index's format, or "". It lives as long as the cache.
    const char* index;
};

// Makes an empty cache.
//
// Ownership: The caller owns the new handle, which keeps the context alive.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device that holds the pages.
// - `layers`: `layer_count` pointers to descriptors; the same pointer may repeat.
// - `layer_count`: 1 to 4,096.
// - `options`: Options.
// - `cache`: Written. Receives the handle; free it with kvs_cache_destroy().
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_RESOURCE_EXHAUSTED if a GPU cannot reserve address
// space for the capacity.
kvs_error* kvs_cache_create(
    kvs_context* context,
    const kvs_layer* const* layers,
    int64_t layer_count,
    const kvs_cache_options* options,
    kvs_cache** cache);

// Frees the handle. The pages go once its sequences are gone too. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `cache`: A cache, or null.
void kvs_cache_destroy(kvs_cache* cache);

// Reports how much of the capacity is in use.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `cache`: A cache.
// - `usage`: Read and written. Filled up to its `struct_size`.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_cache_get_usage(const kvs_cache* cache, kvs_cache_usage* usage);

// Describes a layer.
//
// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `cache`: A cache.
// - `layer`: Counts from 0.
// - `info`: Read and written. Filled up to its `struct_size`.
//
// Returns: Null, KVS_INVALID_ARGUMENT or KVS_OUT_OF_RANGE.
kvs_error* kvs_cache_get_layer_info(const kvs_cache* cache, int64_t layer, kvs_layer_info* info);

// The keys and values of one request, in every layer; at most 2^31 - 1 tokens. While a call changes
// a sequence, no other may use it. Calls that only read it may run at once, and those include
// forking, publishing and saving it.
typedef struct kvs_sequence kvs_sequence;

// Makes an empty sequence, which holds no page.
//
// Ownership: The caller owns the new handle, which keeps the cache alive.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `cache`: A cache.
// - `sequence`: Written. Receives the handle; free it with kvs_sequence_destroy().
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_sequence_create(kvs_cache* cache, kvs_sequence** sequence);

// Makes a sequence with the same tokens. No page is copied until one of the two writes to it.
//
// Ownership: The caller owns the new handle, which keeps the cache alive.
//
// Thread safety: Any threads at once, while no call is changing `sequence`.
//
// Parameters:
//
// - `sequence`: The sequence to copy. It keeps its reservation; the fork has none.
// - `fork`: Written. Receives the handle; free it with kvs_sequence_destroy().
//
// Returns: Null, or KVS_RESOURCE_EXHAUSTED if `sequence` has a reservation and the capacity cannot
// cover the copy-on-write pages that the reservation now needs.
kvs_error* kvs_sequence_fork(kvs_sequence* sequence, kvs_sequence** fork);

// Frees a sequence, its reservation, and the pages that no other sequence shares. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `sequence`: A sequence, or null.
void kvs_sequence_destroy(kvs_sequence* sequence);

// Reports which positions a layer holds.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Reads the sequence: not while another call changes it.
//
// Parameters:
//
// - `sequence`: A sequence.
// - `layer`: Counts from 0.
// - `first`: Written. If not null, receives the oldest position held: 0 unless a window freed
//   pages. The layer's `keep_first` tokens are held besides.
// - `length`: Written. If not null, receives the number of tokens appended and not truncated. An
//   entry layer holds `length / ratio` entries.
//
// Returns: Null, KVS_INVALID_ARGUMENT or KVS_OUT_OF_RANGE.
kvs_error* kvs_sequence_extent(
    const kvs_sequence* sequence,
    int64_t layer,
    int64_t* first,
    int64_t* length);

// Says what destroying a sequence now would add to `bytes_free`: its reservation, and the pages
// that neither another sequence nor the prefix store holds.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Reads the sequence: not while another call changes it.
//
// Parameters:
//
// - `sequence`: A sequence.
// - `bytes`: Written. Receives the size.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_sequence_private_bytes(const kvs_sequence* sequence, int64_t* bytes);

// Cuts every layer to at most `length` tokens, and gives up any reservation. It needs no memory.
//
// The tokens that remain keep their values, however often it is cut. After a cut into a sealed
// page, the next append decodes that page into an unsealed one. The sequence holds both until the
// page is sealed again, when the remaining tokens get their old codes back. If fewer than 128
// tokens and no sealed page remain, the divisors are fitted again. Even a cut to 0 keeps the
// sequence's model, adapter and salt; see kvs_prompt.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Changes the sequence: no other call may be using it.
//
// Parameters:
//
// - `sequence`: A sequence.
// - `length`: 0 to the longest layer's length.
//
// Returns: Null, KVS_OUT_OF_RANGE, or KVS_FAILED_PRECONDITION if a window has freed tokens that the
// next query would see. A cut that leaves only `keep_first` tokens is always allowed.
kvs_error* kvs_sequence_truncate(kvs_sequence* sequence, int64_t length);

// Context shift: keeps the first tokens, drops those that follow, and moves the rest down, in every
// layer. The caller then uses the new positions, as with llama.cpp. It gives up any reservation.
//
// It frees whole pages, takes none and encodes nothing, so no error builds up. In a layer with a
// kvs_layer::rope, the moved keys count as turned back to their new positions, in attention, reads
// and searches. That is a pure rotation: a scale such as YaRN's is not applied again, and the
// frequencies must not change with the length. New keys are stored turned to match the last page,
// so shifting with a constant `keep` leaves only two runs of offsets. A channel that this turn
// takes beyond the page's range is clamped. A layer without a `rope` only loses the pages. With a
// `keep` of 0, the new first page may be a sealed one.
//
// What a window has freed stays hidden, even if the window now reaches back to it. Only the tokens
// that no shift has moved can be published as a prefix. A shifted sequence's file loads only into a
// cache with the same `rope`; before a shift, either cache may leave `rope` out.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Changes the sequence: no other call may be using it.
//
// Parameters:
//
// - `sequence`: A sequence without entry layers. It can drop 2^31 - 1 tokens in all.
// - `keep`: Tokens that stay in place, rounded up to whole pages; at least every `keep_first`.
// - `drop`: Tokens to drop, rounded up to whole pages.
// - `dropped`: Written. If not null, receives `drop` as it was rounded.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION, or KVS_OUT_OF_RANGE if a layer has
// fewer tokens than the two rounded counts together.
kvs_error* kvs_sequence_shift(kvs_sequence* sequence, int64_t keep, int64_t drop, int64_t* dropped);

// Decodes a range of tokens, or of an entry layer's entries.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Reads the sequence: not while another call changes it.
//
// Parameters:
//
// - `sequence`: A sequence.
// - `layer`: Counts from 0.
// - `first`: The first position to read.
// - `keys`: Output: `[tokens, kv_heads, key_dim]` floats, or null.
// - `values`: Output: `[tokens, kv_heads, value_dim]` floats, or null.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for tokens that are not held.
kvs_error* kvs_sequence_read(
    const kvs_sequence* sequence,
    int64_t layer,
    int64_t first,
    const kvs_tensor* keys,
    const kvs_tensor* values,
    void* stream);

// Says what kvs_batch_reserve() would add to `bytes_used`, and changes nothing.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Reads the sequences: not while another call changes one.
//
// Parameters:
//
// - `sequences`: The batch.
// - `count`: Its size.
// - `tokens`: For each sequence, how many tokens to make room for.
// - `bytes`: Written. Receives the cost, which may be more than is free.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_batch_reserve_cost(
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* tokens,
    int64_t* bytes);

// Sets aside pages for every layer of every sequence, or for none. Appending up to that many tokens
// to each layer, in any chunks, then cannot exhaust the capacity. Reserved pages that were not
// needed are freed when the last of those tokens is appended. A smaller request leaves a larger
// reservation as it is.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Changes the sequences: no other call may be using one.
//
// Parameters:
//
// - `sequences`: The batch.
// - `count`: Its size.
// - `tokens`: For each sequence, how many tokens to make room for.
//
// Returns: Null, KVS_INVALID_ARGUMENT or KVS_RESOURCE_EXHAUSTED.
kvs_error* kvs_batch_reserve(kvs_sequence* const* sequences, int64_t count, const int64_t* tokens);

// Bits of the flags of kvs_batch_begin().
enum kvs_batch_flag {
    // Only say what it would cost. The sequences are then only read.
    KVS_BATCH_COST_ONLY = 1,
};

// Begins an undoable batch: kvs_batch_reserve(), after which kvs_batch_undo() can return any of the
// sequences to this point. Until that or kvs_batch_finish(), each holds the pages that its appends
// replace or free, so this may cost more than a plain reservation. kvs_cache_options::max_tokens
// sets no room aside for those pages.
//
// Meanwhile a sequence takes at most its `tokens` in each layer, in any chunks, and also in a
// kvs_step. It can be read, saved and destroyed, but refuses every other change, and every call
// that would share its pages.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Changes the sequences: no other call may be using one.
//
// Parameters:
//
// - `sequences`: The batch.
// - `count`: Its size.
// - `tokens`: For each sequence, the most tokens that it will take.
// - `flags`: kvs_batch_flag bits.
// - `bytes`: Written. Receives what it adds to `bytes_used`. It may be null, except for a cost.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_RESOURCE_EXHAUSTED, or KVS_FAILED_PRECONDITION if a
// sequence is in such a batch already.
kvs_error* kvs_batch_begin(
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* tokens,
    uint64_t flags,
    int64_t* bytes);

// Keeps what the sequences were given since kvs_batch_begin(), and frees the pages that they held
// for an undo. It skips a sequence that is not in an undoable batch.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Changes the sequences: no other call may be using one.
//
// Parameters:
//
// - `sequences`: Any of the batch's sequences.
// - `count`: Their number.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_FAILED_PRECONDITION if one is in a step.
kvs_error* kvs_batch_finish(kvs_sequence* const* sequences, int64_t count);

// Returns sequences to exactly where kvs_batch_begin() found them, whichever layers they have been
// given since: the same pages, windows, open entries, divisors and reservation. It takes no page.
// The batch's other sequences keep their reservations, and can go on without these.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Changes the sequences: no other call may be using one.
//
// Parameters:
//
// - `sequences`: Any of the batch's sequences.
// - `count`: Their number.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_FAILED_PRECONDITION if one is in a step, or is not in
// an undoable batch.
kvs_error* kvs_batch_undo(kvs_sequence* const* sequences, int64_t count);

// Appends tokens to one layer of every sequence, or of none, and seals the pages that are due. Any
// pages that were not reserved come from the free capacity. The stored bytes do not depend on the
// chunking.
//
// Ownership: Borrows its arguments, and copies what it stores.
//
// Thread safety: Changes the sequences: no other call may be using one.
//
// Parameters:
//
// - `sequences`: The batch.
// - `count`: Its size.
// - `offsets`: Each sequence's rows.
// - `layer`: Counts from 0; not a shared layer, nor one with a ratio above 1.
// - `keys`: `[rows, kv_heads, key_dim]` floats.
// - `values`: `[rows, kv_heads, value_dim]` floats.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_OUT_OF_RANGE, KVS_RESOURCE_EXHAUSTED or KVS_INVALID_ARGUMENT, also for a value
// that is not finite or is too large: 65,504 for f16 pages, otherwise 2^100. A GPU stores such a
// value as 0 instead, and tells kvs_context_check().
kvs_error* kvs_batch_append(
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* offsets,
    int64_t layer,
    const kvs_tensor* keys,
    const kvs_tensor* values,
    void* stream);

// Attends to one layer of each sequence, straight from its pages. One row is a decode step and many
// are a chunk of prefill; a batch may mix them.
//
// New keys and values, if given, follow the cached ones. They are attended exactly as given, then
// appended as by kvs_batch_append(). Without them, the queries are those of the last tokens in the
// cache. A sequence may appear twice in a batch that appends nothing. If sequences with few queries
// share a prefix, its pages are read once for all of them.
//
// Ownership: Borrows its arguments, and copies what it stores.
//
// Thread safety: Changes the sequences if it appends, and then no other call may be using one.
// Otherwise it only reads them.
//
// Parameters:
//
// - `sequences`: The batch (see sequence.h).
// - `count`: Its size.
// - `offsets`: Each sequence's rows of `queries`.
// - `layer`: Counts from 0.
// - `queries`: `[rows, q_heads, key_dim]` finite floats; `q_heads` is a multiple of `kv_heads`.
// - `keys`: `[new_rows, kv_heads, key_dim]` floats, or null.
// - `values`: `[new_rows, kv_heads, value_dim]` floats, or null.
// - `options`: Options, or null.
// - `output`: Output: `[rows, q_heads, value_dim]` floats.
// - `stream`: The device's stream, or null.
//
// Returns: Null, an error of kvs_batch_append(), or KVS_FAILED_PRECONDITION if a window has freed
// tokens that a query would see.
kvs_error* kvs_batch_attend(
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* offsets,
    int64_t layer,
    const kvs_tensor* queries,
    const kvs_tensor* keys,
    const kvs_tensor* values,
    const kvs_attend_options* options,
    const kvs_tensor* output,
    void* stream);

// One format at one vector size. It never changes, so threads may share it.
typedef struct kvs_codec kvs_codec;

// What a FibQuant record keeps as its scale. u is the rotated unit vector, c its codewords.
enum kvs_scale_rule {
    // `|x|`, as published.
    KVS_SCALE_NORM = 0,
    // `|x| / (u.c)`: dot products do not shrink. Pages use this.
    KVS_SCALE_UNBIASED = 1,
    // `|x| (u.c) / |c|^2`: the least error.
    KVS_SCALE_LEAST_SQUARES = 2,
};

// Options of kvs_codec_create(). Only FibQuant formats read them.
struct kvs_codec_options {
    // `sizeof(kvs_codec_options)`.
    uint64_t struct_size;
    // Chooses the rotation.
    uint64_t seed;
    // A kvs_scale_rule.
    int32_t scale_rule;
    // If not 0, also encodes u times 0.93 and 1.07 and keeps the best cosine, as pages do for keys.
    int32_t search_gains;
    // Lloyd-Max restarts for "fib(k,N)": at most 64. By default 4, or fewer where training would
    // take more than seconds (N above about 2,000).
    int32_t restarts;
    // Lloyd-Max iterations in each restart: at most 1,000. By default 25, or fewer for a very large
    // N. KVS_NONE keeps the starting codebook.
    int32_t iterations;
};

// What kvs_codec_get_info() reports.
struct kvs_codec_info {
    // Set by the caller to `sizeof(kvs_codec_info)`.
    uint64_t struct_size;
    // Values in a vector.
    int64_t dim;
    // Bytes in an encoded vector, its scale included.
    int64_t record_bytes;
    // k; 0 unless the format is FibQuant.
    int64_t block_size;
    // N; 0 unless the format is FibQuant.
    int64_t codewords;
};

// Makes a codec. Named formats use built-in tables. "fib(k,N)" trains its codebook, on at least
// `30 N` samples. Training uses the system's maths library, so the last bits may differ between
// machines. A process keeps the last 16 codebooks that it trained.
//
// Ownership: The caller owns the new handle, which keeps the context alive.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device that encodes and decodes.
// - `format`: The format's name.
// - `dim`: Values in a vector: 1 to 16,384.
// - `options`: Options, or null.
// - `codec`: Written. Receives the handle; free it with kvs_codec_destroy().
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_codec_create(
    kvs_context* context,
    const char* format,
    int64_t dim,
    const kvs_codec_options* options,
    kvs_codec** codec);

// Frees a codec. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `codec`: A codec, or null.
void kvs_codec_destroy(kvs_codec* codec);

// Describes a codec.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `codec`: A codec.
// - `info`: Read and written. Filled up to its `struct_size`.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_codec_get_info(const kvs_codec* codec, kvs_codec_info* info);

// Gives a codec's codewords. It cannot fail.
//
// Ownership: The codebook belongs to the codec.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `codec`: A codec.
//
// Returns: Its `[codewords, block_size]` codebook in host memory, which lives as long as the codec;
// null unless the format is FibQuant.
const float* kvs_codec_codebook(const kvs_codec* codec);

// Encodes vectors. Named formats give the same bytes on every machine; to that end they find the
// nearest codeword after rounding each value to about 1 / 8,192 of the largest.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `codec`: A codec.
// - `vectors`: `[count, dim]` floats.
// - `records`: Output: `[count, record_bytes]` uint8.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT, also for a value that is not finite or is too large for
// the format: 65,504 for f16, 448 for fp8, 2^100 for FibQuant and the packed formats. A GPU encodes
// such a value as 0 instead, and tells kvs_context_check().
kvs_error* kvs_codec_encode(
    const kvs_codec* codec,
    const kvs_tensor* vectors,
    const kvs_tensor* records,
    void* stream);

// Decodes vectors.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `codec`: A codec.
// - `records`: `[count, record_bytes]` uint8.
// - `vectors`: Output: `[count, dim]` floats.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT, also for a FibQuant record with a code of N or more,
// padding that is not zero, or a scale that is negative or not finite. A GPU decodes such a record
// as zeros instead, and tells kvs_context_check().
kvs_error* kvs_codec_decode(
    const kvs_codec* codec,
    const kvs_tensor* records,
    const kvs_tensor* vectors,
    void* stream);

// Applies a FibQuant codec's rotation, which keeps lengths and dot products.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `codec`: A FibQuant codec.
// - `vectors`: `[count, dim]` floats.
// - `inverse`: If not 0, undoes the rotation.
// - `rotated`: Output: `[count, dim]` floats.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_codec_rotate(
    const kvs_codec* codec,
    const kvs_tensor* vectors,
    int32_t inverse,
    const kvs_tensor* rotated,
    void* stream);

// Memory on a context's device.
typedef struct kvs_buffer kvs_buffer;

// Recorded work, ready to be run again.
typedef struct kvs_graph kvs_graph;

// Waits for a stream, and reports the bad contents that this context's kernels have skipped since
// the last check. All of a context's streams share one status: to tell streams apart, give each a
// context.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: A context.
// - `stream`: The device's stream, or null.
//
// Returns: Null; KVS_INVALID_ARGUMENT, which names each kind of bad content and clears the status;
// KVS_FAILED_PRECONDITION during a capture; or KVS_INTERNAL if the device has failed.
kvs_error* kvs_context_check(kvs_context* context, void* stream);

// Reports a GPU's memory, as for choosing a cache's capacity.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: A context.
// - `bytes_free`: Written. If not null, receives how much is free.
// - `bytes_total`: Written. If not null, receives how much there is.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_UNIMPLEMENTED on a CPU.
kvs_error* kvs_context_get_memory(
    const kvs_context* context,
    int64_t* bytes_free,
    int64_t* bytes_total);

// Allocates memory, aligned to 256 bytes, with any contents.
//
// Ownership: The caller owns the new handle, which keeps the context alive.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device.
// - `bytes`: 0 to 2^44.
// - `buffer`: Written. Receives the handle; free it with kvs_buffer_destroy().
//
// Returns: Null, KVS_INVALID_ARGUMENT or KVS_RESOURCE_EXHAUSTED.
kvs_error* kvs_buffer_create(kvs_context* context, int64_t bytes, kvs_buffer** buffer);

// Waits for the device's work, and frees the memory. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `buffer`: A buffer, or null.
void kvs_buffer_destroy(kvs_buffer* buffer);

// Gives a buffer's address, for kvs_tensor::data and the copies. It cannot fail.
//
// Ownership: The memory belongs to the buffer.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `buffer`: A buffer.
//
// Returns: Its address on the device; null for null.
void* kvs_buffer_data(const kvs_buffer* buffer);

// Copies from the host, after the stream's earlier work. The host memory may be reused as soon as
// the call returns, which is usually before the stream reaches the copy.
//
// A capture records the bytes as they are now. It takes at most 65,536, and `to` and `bytes` must
// then be multiples of 4.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device.
// - `from`: Host memory.
// - `bytes`: How many to copy.
// - `to`: Device memory.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_RESOURCE_EXHAUSTED, or KVS_FAILED_PRECONDITION for a
// copy that cannot be captured.
kvs_error* kvs_copy_to_device(
    kvs_context* context,
    const void* from,
    int64_t bytes,
    void* to,
    void* stream);

// Copies to the host, after the stream's earlier work, and waits for it.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device.
// - `from`: Device memory.
// - `bytes`: How many to copy.
// - `to`: Host memory.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION during a capture, or KVS_INTERNAL if
// the device has failed.
kvs_error* kvs_copy_to_host(
    kvs_context* context,
    const void* from,
    int64_t bytes,
    void* to,
    void* stream);

// Queues a copy within the device. It can be captured.
//
// Ownership: Borrows the memory until the stream has finished.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device.
// - `from`: Device memory.
// - `bytes`: How many to copy.
// - `to`: Device memory that does not overlap `from`.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_copy_on_device(
    kvs_context* context,
    const void* from,
    int64_t bytes,
    void* to,
    void* stream);

// Makes a stream that does not synchronise with the default one.
//
// Ownership: The caller owns the new stream.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device.
// - `stream`: Written. Receives the vendor's handle, or null on a CPU; free it with
//   kvs_stream_destroy().
//
// Returns: Null, KVS_INVALID_ARGUMENT or KVS_RESOURCE_EXHAUSTED.
kvs_error* kvs_stream_create(kvs_context* context, void** stream);

// Frees a stream. Its queued work still runs. It cannot fail.
//
// Ownership: Takes the stream.
//
// Thread safety: No other call may be using this stream.
//
// Parameters:
//
// - `context`: A context of the stream's device.
// - `stream`: One of kvs_stream_create()'s, or null.
void kvs_stream_destroy(kvs_context* context, void* stream);

// Waits for a stream. Unlike kvs_context_check(), it leaves the status as it is.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: A context of the stream's device.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION during a capture, or KVS_INTERNAL if
// the device has failed.
kvs_error* kvs_stream_synchronize(kvs_context* context, void* stream);

// Makes work that is queued later on `stream` wait for all that is now queued on `earlier`. The
// host does not wait.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: A context of the streams' device.
// - `earlier`: The stream to wait for, or null.
// - `stream`: The stream that waits, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_FAILED_PRECONDITION if they differ and either is
// being captured.
kvs_error* kvs_stream_wait(kvs_context* context, void* earlier, void* stream);

// Starts recording a stream's work in place of running it.
//
// Calls on tensors alone can be captured, and so can a step (step.h). Other calls on a cache or an
// index are refused, since a replay would skip their work on the host.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Until the capture ends, only this thread may use the stream.
//
// Parameters:
//
// - `context`: A GPU's context.
// - `stream`: A stream that is not the default one.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION if it is being captured already, or
// KVS_UNIMPLEMENTED on a CPU.
kvs_error* kvs_graph_begin(kvs_context* context, void* stream);

// Ends the recording, even if it fails.
//
// Ownership: The caller owns the new handle, which keeps the context alive. The memory and handles
// that the recorded calls took must outlive its launches.
//
// Thread safety: Only the thread that began the capture.
//
// Parameters:
//
// - `context`: The context that began it.
// - `stream`: The stream being captured.
// - `graph`: Written. Receives the handle; free it with kvs_graph_destroy().
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION if there is no capture or something
// broke it, or KVS_UNIMPLEMENTED on a CPU.
kvs_error* kvs_graph_end(kvs_context* context, void* stream, kvs_graph** graph);

// Queues the recorded work, with the same addresses and options.
//
// Ownership: Borrows its arguments.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `graph`: A graph.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION during a capture, or KVS_INTERNAL if
// the device has failed.
kvs_error* kvs_graph_launch(kvs_graph* graph, void* stream);

// Frees a graph. Launches that are queued still run, and on AMD it may wait for them. It cannot
// fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `graph`: A graph, or null.
void kvs_graph_destroy(kvs_graph* graph);

// How sparse attention chooses tokens.
enum kvs_sparse_rule {
    // Draw each token with a probability p that follows its estimated weight, and divide its true
    // weight by p. The numerator and the denominator are then unbiased.
    KVS_RULE_SAMPLE = 0,
    // Keep the tokens with each query's largest estimated weights, and renormalise. This is biased,
    // since it drops the other tokens' attention.
    KVS_RULE_TOP_K = 1,
};

// Bits of kvs_sparse_options::flags.
enum kvs_sparse_flag {
    // Stay sparse even where dense attention would be faster.
    KVS_SPARSE_ALWAYS = 1,
};

// Options of kvs_batch_attend_sparse(). Give `budget_tokens` or `budget_share`.
struct kvs_sparse_options {
    // `sizeof(kvs_sparse_options)`.
    uint64_t struct_size;
    // How many sealed tokens each KV head reads for a query.
    int64_t budget_tokens;
    // The read budget as a fraction of each sequence's tokens, new ones included: above 0 and at
    // most 1. It is rounded to the nearest count, and raised to KVS_LEAST_SHARE_TOKENS.
    double budget_share;
    // Seeds the sampling, together with the layer, the KV head and the sequence's length.
    uint64_t seed;
    // A kvs_sparse_rule.
    int64_t rule;
    // kvs_sparse_flag bits.
    uint64_t flags;
    // Output: `[count]` bool, true for each sequence that was attended densely; or null.
    const kvs_tensor* dense;
    // Output: `[rows, q_heads]` int32, how many tokens each head read, exact ones included; or
    // null.
    const kvs_tensor* tokens_read;
    // Output: `[rows, q_heads]` f32, the share of each head's attention that rests on tokens drawn
    // with p below 1; or null. The larger it is, the noisier the output.
    const kvs_tensor* sampled_share;
    // Output: `[count, kv_heads, capacity]` int32, the drawn positions in rising order, padded with
    // -1; or null. It is all -1 for a dense sequence. `capacity` must be at least
    // `budget + ceil(tokens / KVS_WALK_TOKENS)`, or the sequence's length if that is less. For a
    // sequence with n queries, count the read budget n times; with less room, it is attended
    // densely.
    const kvs_tensor* positions;
    // Output: the same shape in f32, each drawn token's p, padded with 0; or null. It needs
    // `positions`.
    const kvs_tensor* probabilities;
};

// Estimates every sealed token's attention weight from the layer's index, samples as many of those
// tokens as the read budget allows, and attends to them and to all unsealed and new tokens. A
// sequence's queries share one sample for each KV head. A token's probability is the largest that
// any one query would give it, so n queries read between 1 and n times the read budget. With
// KVS_RULE_TOP_K they read every token that any of them would keep. On a CPU, each KV head in
// progress needs 4 bytes of scratch for each token, query and four query heads.
//
// A sealed page is a candidate for sampling if it is not all padding, and the causal mask, window
// and chunk let every query of the sequence see all of it. Any other visible token is attended
// exactly. A sequence is attended densely if the read budget covers its candidates, if it has more
// than KVS_MAX_SPARSE_QUERIES queries, if its draw might not fit in kvs_sparse_options::positions,
// or if dense attention is expected to be faster, which depends on the instruction set. For one
// seed and instruction set, a sequence that stays sparse gets the same bits whatever the thread
// count and the rest of the batch.
//
// A GPU draws other tokens than the CPU for the same seed. It ignores `splits` if any sequence in
// the batch might be sampled, and attends densely where a KV head has more than 8,192 query rows.
// Sampling takes it more launches, so without KVS_SPARSE_ALWAYS a whole batch goes dense unless it
// may save 256 KiB of reads for each of the device's processors. Scratch memory is sized for the
// longest sequence, a step's `max_keys` or the width of a caller's table; beyond 256 MiB, sequences
// take turns with it. In a step or over a caller's pages, a `positions` report with too little room
// for one query is cut short, and kvs_context_check() says so.
//
// Ownership: Borrows its arguments, and copies what it stores.
//
// Thread safety: Changes the sequences if it appends, and then no other call may be using one.
// Otherwise it only reads them.
//
// Parameters:
//
// - `sequences`: The batch (see sequence.h).
// - `count`: Its size.
// - `offsets`: Each sequence's rows of `queries`.
// - `layer`: A layer that has a kvs_layer::index.
// - `queries`: `[rows, q_heads, key_dim]` finite floats.
// - `keys`: `[new_rows, kv_heads, key_dim]` floats, or null.
// - `values`: `[new_rows, kv_heads, value_dim]` floats, or null.
// - `options`: Options, or null. `splits` applies to dense sequences only.
// - `sparse`: The read budget, and what to report.
// - `output`: Output: `[rows, q_heads, value_dim]` floats.
// - `stream`: The device's stream, or null.
//
// Returns: Null, an error of kvs_batch_attend(), KVS_INVALID_ARGUMENT for a read budget that is 0,
// negative or NaN, or KVS_FAILED_PRECONDITION if the layer has no index.
kvs_error* kvs_batch_attend_sparse(
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* offsets,
    int64_t layer,
    const kvs_tensor* queries,
    const kvs_tensor* keys,
    const kvs_tensor* values,
    const kvs_attend_options* options,
    const kvs_sparse_options* sparse,
    const kvs_tensor* output,
    void* stream);

// Attends to the cached tokens that the caller lists, and to any new keys. It needs no index.
//
// A listed token counts once for each time that it is listed, and is seen whatever the causal mask,
// a window or a chunk would say; padding, `mask` and ALiBi apply to it by its position. New keys
// are masked as in kvs_batch_attend().
//
// Ownership: Borrows its arguments, and copies what it stores.
//
// Thread safety: Changes the sequences if it appends, and then no other call may be using one.
// Otherwise it only reads them.
//
// Parameters:
//
// - `sequences`: The batch (see sequence.h).
// - `count`: Its size.
// - `offsets`: Each sequence's rows of `queries`.
// - `layer`: Counts from 0.
// - `queries`: `[rows, q_heads, key_dim]` finite floats.
// - `keys`: `[new_rows, kv_heads, key_dim]` floats, or null.
// - `values`: `[new_rows, kv_heads, value_dim]` floats, or null.
// - `options`: Options, or null.
// - `positions`: `[rows, lists, width]` int32 or int64, in any order; -1 is padding. `lists` is 1,
//   `kv_heads` or `q_heads`.
// - `bias`: The same shape in f32, added to the scores after any soft cap; finite or minus
//   infinity, except at padding, where it is not read. Or null.
// - `output`: Output: `[rows, q_heads, value_dim]` floats.
// - `stream`: The device's stream, or null.
//
// Returns: Null, an error of kvs_batch_attend(), or KVS_OUT_OF_RANGE for a position that the
// sequence does not hold. A GPU takes that as padding, and tells kvs_context_check().
kvs_error* kvs_batch_attend_positions(
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* offsets,
    int64_t layer,
    const kvs_tensor* queries,
    const kvs_tensor* keys,
    const kvs_tensor* values,
    const kvs_attend_options* options,
    const kvs_tensor* positions,
    const kvs_tensor* bias,
    const kvs_tensor* output,
    void* stream);

// Holds the current batch's description on the device, and the kernels' workspace.
typedef struct kvs_step kvs_step;

// Bits of kvs_step_options::flags.
enum kvs_step_flag {
    // Each batch is undoable until it ends, as after kvs_batch_begin(), which also tells the most
    // that it costs. To undo one later than that, call kvs_batch_begin() instead.
    KVS_STEP_UNDOABLE = 1,
};

// Options of kvs_step_create(). Kernels are launched for these limits, so keep them tight.
struct kvs_step_options {
    // `sizeof(kvs_step_options)`.
    uint64_t struct_size;
    // The most sequences: 1 to 65,535.
    int64_t max_batch;
    // The most new tokens in a sequence: 1, the default, to 65,536.
    int64_t max_queries;
    // The most tokens in a sequence, new ones included: 1 to 2^31 - 1.
    int64_t max_keys;
    // The most new tokens in all; `max_batch * max_queries` by default.
    int64_t max_rows;
    // On a GPU, memory for partial results; by default 32 to 160 MiB, as the limits grow. A call
    // that needs more allocates it in stream order, which in a graph adds nodes.
    int64_t workspace_bytes;
    // kvs_step_flag bits.
    uint64_t flags;
};

// Makes a step.
//
// Ownership: The caller owns the new handle, which keeps the cache alive.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `cache`: A cache.
// - `options`: Options.
// - `step`: Written. Receives the handle; free it with kvs_step_destroy().
//
// Returns: Null, KVS_INVALID_ARGUMENT or KVS_RESOURCE_EXHAUSTED.
kvs_error* kvs_step_create(kvs_cache* cache, const kvs_step_options* options, kvs_step** step);

// Finishes any batch that has begun, and frees the step. If a layer was neither appended nor ever
// captured, the batch is undone, as by kvs_step_undo(). It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle, or a sequence of its batch.
//
// Parameters:
//
// - `step`: A step, or null.
void kvs_step_destroy(kvs_step* step);

// Lengthens every layer of every sequence, or of none. Any pages that were not reserved come from
// the free capacity. Until kvs_step_finish(), those sequences refuse every call but
// kvs_sequence_extent() and kvs_sequence_destroy().
//
// Ownership: Keeps the sequences alive until the step finishes.
//
// Thread safety: Changes the step and the sequences: no other call may be using one.
//
// Parameters:
//
// - `step`: A step that has no batch.
// - `sequences`: Different sequences of the step's cache.
// - `count`: 0 to `max_batch`.
// - `offsets`: `count + 1` offsets of each sequence's rows, in host memory; or null for one each.
// - `stream`: The stream that the step's work will go to. It must last until the step finishes.
//
// Returns: Null; KVS_INVALID_ARGUMENT, also past a limit; KVS_RESOURCE_EXHAUSTED; or
// KVS_FAILED_PRECONDITION if a batch has begun, the stream is being captured, a window or a
// compressor's state would free tokens that the first new row needs, or a sequence's entry layers
// differ in length.
kvs_error* kvs_step_begin(
    kvs_step* step,
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* offsets,
    void* stream);

// Writes one layer's new tokens, and seals the pages that are due. Every layer that is not shared
// needs this exactly once for each batch; or kvs_compress(), if its ratio is above 1.
//
// Ownership: Borrows its arguments, and copies what it stores.
//
// Thread safety: Changes the step: no other call may be using it.
//
// Parameters:
//
// - `step`: A step that has a batch, unless the stream is being captured.
// - `layer`: Counts from 0; not a shared layer.
// - `keys`: `[rows, kv_heads, key_dim]` floats.
// - `values`: `[rows, kv_heads, value_dim]` floats; null if they are a slice of the keys.
// - `stream`: The stream that began the step, or one that is being captured.
//
// Returns: Null, KVS_OUT_OF_RANGE, KVS_FAILED_PRECONDITION, or KVS_INVALID_ARGUMENT, also for the
// values that kvs_batch_append() refuses. After an error it can be called again.
kvs_error* kvs_step_append(
    kvs_step* step,
    int64_t layer,
    const kvs_tensor* keys,
    const kvs_tensor* values,
    void* stream);

// Attends with the new tokens' queries, after kvs_step_append() on that layer or its source layer.
// The queries therefore see the new tokens as they are stored, not as they were given.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Changes the step: no other call may be using it.
//
// Parameters:
//
// - `step`: A step that has a batch, unless the stream is being captured.
// - `layer`: Counts from 0.
// - `queries`: `[rows, q_heads, key_dim]` floats.
// - `options`: Options, or null. A step keeps its tokens, so it refuses KVS_ATTEND_NO_APPEND and
//   KVS_ATTEND_TREE. It takes no `kv_offsets`. Its `positions` may list the new tokens too.
// - `sparse`: A read budget; or null to attend densely. A graph replays the same seed.
// - `output`: Output: `[rows, q_heads, value_dim]` floats.
// - `stream`: The stream that began the step, or one that is being captured.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_OUT_OF_RANGE or KVS_FAILED_PRECONDITION.
kvs_error* kvs_step_attend(
    kvs_step* step,
    int64_t layer,
    const kvs_tensor* queries,
    const kvs_attend_options* options,
    const kvs_sparse_options* sparse,
    const kvs_tensor* output,
    void* stream);

// Ends the batch, once all its work or its graph is queued, and frees the pages that it replaced.
// It does not wait for the device.
//
// A layer that was not appended gets zeros for its new tokens, so that its older ones are kept;
// kvs_step_undo() or a truncation takes them back. An undoable step undoes its batch instead. If
// that layer was ever captured, only the device can tell that no graph was launched, so it gets
// zeros in any step, and it is kvs_context_check() that reports it.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Changes the step and its sequences: no other call may be using one.
//
// Parameters:
//
// - `step`: A step that has a batch.
//
// Returns: Null; KVS_FAILED_PRECONDITION if it has no batch, its stream is being captured, or a
// layer was missed, in which case the batch has ended; or KVS_RESOURCE_EXHAUSTED, after which it
// can be called again.
kvs_error* kvs_step_finish(kvs_step* step);

// Takes back the batch's tokens, or one sequence's.
//
// With KVS_NONE it ends the batch. An undoable sequence returns exactly to where it became so, as
// with kvs_batch_undo(); any other is truncated, under the rules of kvs_sequence_truncate(). This
// also works just after a kvs_step_finish() that gave a layer zeros.
//
// With an index, the batch goes on without that sequence, which must be undoable, and is undone
// when the batch ends. Its rows keep their places, and from now on are neither read nor written, by
// a graph too. A call that it made fail can be made again as it was.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Changes the step and its sequences: no other call may be using one.
//
// Parameters:
//
// - `step`: A step that has a batch.
// - `index`: Into the `sequences` of kvs_step_begin(), as from kvs_error_sequence(); or KVS_NONE.
//
// Returns: Null; KVS_OUT_OF_RANGE; KVS_FAILED_PRECONDITION if it has no batch, its stream is being
// captured, or that sequence is not undoable; or KVS_RESOURCE_EXHAUSTED, after which it can be
// called again.
kvs_error* kvs_step_undo(kvs_step* step, int64_t index);

// The caller's entries. Entry e of request i is slot `e % slots` of `page_table[i, e / slots]`.
struct kvs_entry_pages {
    // `sizeof(kvs_entry_pages)`.
    uint64_t struct_size;
    // `[pages, slots, dim]` floats, with `dim` at most 1,024. With a codec, uint8 or fp8: its
    // records, or only their codes if `scales` is given. Slots that a call does not need may hold
    // anything.
    const kvs_tensor* pages;
    // `[requests, width]` integers. Ids that a call does not need may be anything.
    const kvs_tensor* page_table;
    // A packed or FibQuant codec of the same context, or null.
    const kvs_codec* codec;
    // The bytes that follow the codes in each record, if they are stored in a separate tensor:
    // `[pages, slots, bytes]` uint8, or for "fp8_scaled" `[pages, slots]` f32. Or null.
    const kvs_tensor* scales;
    // Null; or, in place of the fields above, a step whose batch has the entries in its `layer`.
    // The call is then one of the step's: it can be captured, and needs no `context`. It acts as
    // the `kvs_batch_` call does, so it takes no `offsets` or kvs_open_windows, and kvs_latent_keys
    // has only its two sets of pages. The layers that it reads must have been given the batch's
    // tokens, latents by kvs_step_append(). A GPU's top-k may fill rows past the batch's with -1.
    kvs_step* step;
    // With `step`, an entry layer.
    int64_t layer;
};

// Bits of kvs_transform::flags.
enum kvs_transform_flag {
    // Divide by the root mean square. `norm_weights` implies this.
    KVS_TRANSFORM_NORM = 1,
    // Multiply by Sylvester's Hadamard matrix / sqrt(dim). `dim` must be a power of two.
    KVS_TRANSFORM_HADAMARD = 2,
};

// Optional steps on a vector, in this order: RMS norm, RoPE, Hadamard, and rounding (`snap`).
struct kvs_transform {
    // `sizeof(kvs_transform)`.
    uint64_t struct_size;
    // kvs_transform_flag bits.
    uint64_t flags;
    // `[dim]` floats that multiply the normed vector, or null.
    const kvs_tensor* norm_weights;
    // RoPE: `[n]` f32, or null. At position p, pair i of adjacent channels among the last 2n is
    // rotated by `p * frequencies[i]` radians.
    const kvs_tensor* frequencies;
    // A packed format (see codec.h), or null. The result is quantised to it and decoded again.
    const char* snap;
    // Added to the mean square; 1e-6 by default.
    double epsilon;
};

// Transforms queries or latents.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `context`: The device.
// - `vectors`: `[rows, heads, dim]` finite floats, with `dim` at most 1,024.
// - `positions`: `[rows]` integers, which may be negative. Null without frequencies.
// - `transform`: What to do.
// - `output`: Output: the same shape, in floats.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_transform_vectors(
    kvs_context* context,
    const kvs_tensor* vectors,
    const kvs_tensor* positions,
    const kvs_transform* transform,
    const kvs_tensor* output,
    void* stream);

// Appends tokens to a layer of ratio 4 or 128, and stores a compressed entry for each window of
// `ratio` tokens that they complete. It changes every sequence or none, and the stored bytes do not
// depend on the chunking.
//
// Each channel of entry e is a mean of `values`, weighted by the softmax of `gates + bias`. At
// ratio 128 it pools tokens `[128 e, 128 e + 128)`, and `width` is the entries' size. At ratio 4
// `width` is twice that: it pools the upper half of the channels of tokens `[4 e, 4 e + 4)` with
// the lower half of the channels of the four tokens before. The mean is then transformed at
// position `e * ratio`.
//
// The sequence keeps the raw rows in f32 pages, which are forked, truncated and saved with it. They
// are freed as a window's pages are, so a cut deeper than `max_rollback` tokens may be refused.
//
// Ownership: Borrows its arguments, and copies what it stores.
//
// Thread safety: Changes the sequences: no other call may be using one.
//
// Parameters:
//
// - `sequences`: The batch (see sequence.h).
// - `count`: Its size.
// - `offsets`: Each sequence's rows.
// - `layer`: Counts from 0; not a shared layer.
// - `values`: `[rows, width]` finite floats.
// - `gates`: `[rows, width]` finite floats.
// - `bias`: `[ratio, width]` finite floats, by a token's place in its window; or null.
// - `transform`: Applied after pooling, or null. A layer in a packed format needs no `snap`.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or an error of kvs_batch_append().
kvs_error* kvs_batch_compress(
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* offsets,
    int64_t layer,
    const kvs_tensor* values,
    const kvs_tensor* gates,
    const kvs_tensor* bias,
    const kvs_transform* transform,
    void* stream);

// The compressor's state, in the caller's memory: the raw tokens of windows not yet complete.
struct kvs_open_windows {
    // `sizeof(kvs_open_windows)`.
    uint64_t struct_size;
    // 4 or 128.
    int64_t ratio;
    // Input and output: `[states, ring, 2 * width]` f32. Token p's values, then its gates, are kept
    // in row `p % ring`. `ring` is at least 8 at ratio 4 and 128 at ratio 128; each row beyond that
    // lets the caller roll back one more token, by passing a smaller length. To fork a request,
    // copy its ring.
    const kvs_tensor* state;
    // `[requests]` different integers: each request's index into `state`; or null for 0, 1, 2 and
    // on. A GPU takes at most 65,536.
    const kvs_tensor* state_ids;
    // `[requests]` integers: each request's length before this call.
    const kvs_tensor* lengths;
};

// kvs_batch_compress() into the caller's pages.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different pages and states.
//
// Parameters:
//
// - `context`: The device.
// - `values`: `[rows, width]` finite floats.
// - `gates`: `[rows, width]` finite floats.
// - `offsets`: `[requests + 1]`: each request's rows.
// - `bias`: `[ratio, width]` finite floats, or null.
// - `transform`: Applied after pooling, or null.
// - `open`: Updated: the ratio and the open windows. Null in a step.
// - `entries`: Output: where the entries go.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, also for an entry that is too large for f16 pages, or
// KVS_OUT_OF_RANGE for a bad page or state id or an entry beyond the page table.
kvs_error* kvs_compress(
    kvs_context* context,
    const kvs_tensor* values,
    const kvs_tensor* gates,
    const kvs_tensor* offsets,
    const kvs_tensor* bias,
    const kvs_transform* transform,
    const kvs_open_windows* open,
    const kvs_entry_pages* entries,
    void* stream);

// An index over a set of keys, which never changes, or a view of a sequence's. Threads may share
// one; using a view counts as reading its sequence.
typedef struct kvs_index kvs_index;

// Queries made ready for scanning. They never change, so threads may share them.
typedef struct kvs_query kvs_query;

// Bits of kvs_index_options::flags.
enum kvs_index_flag {
    // Store no means. Less accurate on real keys, which share an offset.
    KVS_INDEX_NO_CENTRING = 1,
};

// Options of kvs_index_create().
struct kvs_index_options {
    // `sizeof(kvs_index_options)`.
    uint64_t struct_size;
    // A FibQuant format; "fib1" by default. Codebooks with N up to 32 and at most 3 bits a value,
    // such as "fib1" and "fib(4,32)", are scanned fastest, through tables. A CPU scans the other
    // named formats in integers. Anything else is multiplied in f32, which is much slower.
    const char* format;
    // How to keep the values (see codec.h); by default, as given.
    const char* value_format;
    // Chooses the rotation.
    uint64_t seed;
    // kvs_index_flag bits.
    uint64_t flags;
    // A label that kvs_index_get_info() gives back.
    int64_t layer;
};

// What kvs_index_get_info() reports.
struct kvs_index_info {
    // Set by the caller to `sizeof(kvs_index_info)`.
    uint64_t struct_size;
    // The number of keys in each head.
    int64_t tokens;
    // The KV heads that it covers.
    int64_t heads;
    // The first of those: 0 unless one was selected.
    int64_t first_head;
    // The layer that it covers.
    int64_t layer;
    // Channels in a key.
    int64_t dim;
    // Channels in a value; 0 if it has none.
    int64_t value_dim;
    // The format's k.
    int64_t block_size;
    // The format's N.
    int64_t codewords;
    // Tokens `[first_coded, end_coded)` have codes: every token of a standalone index, or the
    // sealed pages of a sequence.
    int64_t first_coded;
    // See `first_coded`.
    int64_t end_coded;
    // Its codes, scales and means; not the values.
    int64_t bytes;
    // The scan, such as "avx2 fib1:table". It lives as long as the index.
    const char* kernel;
};

// How a query is scored against the keys' codes.
enum kvs_scoring {
    // The query is not quantised, which gives better recall.
    KVS_SCORING_UNQUANTISED = 0,
    // The query is encoded too, with its plain norm: `(R q).c` becomes `|q|` times a sum of entries
    // of the Gram table.
    KVS_SCORING_GRAM = 1,
};

// Builds an index over a copy of some keys.
//
// Ownership: The caller owns the new handle, which holds copies and keeps the context alive.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device that holds it.
// - `keys`: `[tokens, heads, dim]` finite floats: fewer than 2^31 tokens, which may be none; 1 to
//   1,024 heads; `dim` a multiple of 8, up to 1,024.
// - `values`: `[tokens, heads, value_dim]` floats, for kvs_index_search() to return; or null.
// - `options`: Options, or null.
// - `stream`: The device's stream, or null.
// - `index`: Written. Receives the handle; free it with kvs_index_destroy().
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_index_create(
    kvs_context* context,
    const kvs_tensor* keys,
    const kvs_tensor* values,
    const kvs_index_options* options,
    void* stream,
    kvs_index** index);

// Makes a view of the index in one layer of a sequence. It copies nothing, follows appends and
// truncation, and keeps the sequence's pages alive. Unsealed tokens get their true scores, and
// tokens that a window has freed get minus infinity and are never found.
//
// Ownership: The caller owns the new handle, which keeps what it views alive.
//
// Thread safety: Reads the sequence: not while another call changes it.
//
// Parameters:
//
// - `sequence`: A sequence.
// - `layer`: A layer that has a kvs_layer::index.
// - `index`: Written. Receives the handle; free it with kvs_index_destroy().
//
// Returns: Null, KVS_OUT_OF_RANGE, or KVS_FAILED_PRECONDITION if the layer has no index.
kvs_error* kvs_index_of_sequence(const kvs_sequence* sequence, int64_t layer, kvs_index** index);

// Makes a view of one head of an index. It copies nothing.
//
// Ownership: The caller owns the new handle, which keeps what it views alive.
//
// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
//
// Parameters:
//
// - `index`: An index.
// - `head`: Counts from 0 within `index`.
// - `view`: Written. Receives the handle; free it with kvs_index_destroy().
//
// Returns: Null, or KVS_OUT_OF_RANGE.
kvs_error* kvs_index_select_head(const kvs_index* index, int64_t head, kvs_index** view);

// Frees an index. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `index`: An index, or null.
void kvs_index_destroy(kvs_index* index);

// Describes an index.
//
// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
//
// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
//
// Parameters:
//
// - `index`: An index.
// - `info`: Read and written. Filled up to its `struct_size`.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_index_get_info(const kvs_index* index, kvs_index_info* info);

// Makes a codec with the index's codebook, rotation and scale rule.
//
// Ownership: The caller owns the new handle, which keeps the context alive.
//
// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
//
// Parameters:
//
// - `index`: An index.
// - `codec`: Written. Receives the handle; free it with kvs_codec_destroy().
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_index_codec(const kvs_index* index, kvs_codec** codec);

// Writes the Gram table: entry (i, j) is the dot product of codewords i and j.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
//
// Parameters:
//
// - `index`: An index.
// - `gram`: Output: `[codewords, codewords]` f32.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_index_gram(const kvs_index* index, const kvs_tensor* gram, void* stream);

// Unpacks the entries of one token or many. They are as stored, so no shift has turned them.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
//
// Parameters:
//
// - `index`: An index.
// - `first`: The first token to read.
// - `codes`: Output: `[count, heads, dim / block_size]` int32, or null.
// - `scales`: Output: `[count, heads]` f32, or null.
// - `means`: Output: `[count, heads, dim]` floats, the mean that each key was centred on; or null.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for tokens that have no codes.
kvs_error* kvs_index_read(
    const kvs_index* index,
    int64_t first,
    const kvs_tensor* codes,
    const kvs_tensor* scales,
    const kvs_tensor* means,
    void* stream);

// Gives the divisors by which the index scales down its keys' outlier channels. It waits for all
// queued work on the context's caches and indexes.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
//
// Parameters:
//
// - `index`: An index.
// - `divisors`: Written. Receives `[heads, dim]` floats in host memory.
// - `divisor_count`: `heads * dim`.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_index_read_divisors(const kvs_index* index, float* divisors, int64_t divisor_count);

// Prepares queries. They can be used with every index with the same context, format, size and seed
// whose head count divides `q_heads`; query head h reads the index's head `h / (q_heads / heads)`.
//
// Ownership: The caller owns the new handle, which holds copies and keeps the context alive.
//
// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
//
// Parameters:
//
// - `index`: An index.
// - `queries`: `[rows, q_heads, dim]` finite floats, which are copied.
// - `scoring`: A kvs_scoring.
// - `stream`: The device's stream, or null.
// - `query`: Written. Receives the handle; free it with kvs_query_destroy().
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_query_create(
    const kvs_index* index,
    const kvs_tensor* queries,
    int32_t scoring,
    void* stream,
    kvs_query** query);

// Frees prepared queries. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `query`: Queries, or null.
void kvs_query_destroy(kvs_query* query);

// Scores every token, for all heads in one pass. The scan rounds its tables, which adds an error of
// 1% to 2% of the scores' spread.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
//
// Parameters:
//
// - `index`: An index.
// - `query`: Prepared queries.
// - `scores`: Output: `[rows, q_heads, tokens]` f32.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_index_scores(
    const kvs_index* index,
    const kvs_query* query,
    const kvs_tensor* scores,
    void* stream);

// Finds the k best-scoring tokens for each query head, by the rules of kvs_top_k(). Places that are
// not filled get index -1, score minus infinity and a zero value.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
//
// Parameters:
//
// - `index`: An index.
// - `query`: Prepared queries.
// - `head_k`: `q_heads` counts in host memory, each 0 to k: how many tokens to find for that head.
//   Null finds k for all.
// - `indices`: Output: `[rows, q_heads, k]` int32 or int64.
// - `scores`: Output: `[rows, q_heads, k]` f32, or null.
// - `values`: Output: `[rows, q_heads, k, value_dim]` floats, the chosen values; or null.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_FAILED_PRECONDITION if `values` is given and the
// index has none.
kvs_error* kvs_index_search(
    const kvs_index* index,
    const kvs_query* query,
    const int64_t* head_k,
    const kvs_tensor* indices,
    const kvs_tensor* scores,
    const kvs_tensor* values,
    void* stream);

// A saved sequence or index, open for reading. It never changes, so threads may share it.
typedef struct kvs_file kvs_file;

// What a file holds.
enum kvs_file_kind {
    // Every layer of a sequence.
    KVS_FILE_SEQUENCE = 1,
    // An index over a set of keys, with any values.
    KVS_FILE_INDEX = 2,
};

// One item of the caller's own metadata.
struct kvs_metadata {
    // Unique, and not beginning with "kvsift.".
    const char* key;
    // Any text.
    const char* value;
};

// Receives a save's or a load's progress. It runs on the caller's thread, with no lock held.
//
// Parameters:
//
// - `user_data`: The options' `progress_data`.
// - `done`: Bytes so far.
// - `total`: Bytes in all.
//
// Returns: 0 to go on. Anything else ends the call with KVS_CANCELLED.
typedef int32_t (*kvs_progress_fn)(void* user_data, int64_t done, int64_t total);

// Options of the calls that save. Their text may take 1 MiB in all. `model` and `adapter` name only
// the file, and do not change the sequence.
struct kvs_save_options {
    // `sizeof(kvs_save_options)`.
    uint64_t struct_size;
    // Names the weights; by default the one it has, or "".
    const char* model;
    // Names any adapter; likewise.
    const char* adapter;
    // `metadata_count` items.
    const kvs_metadata* metadata;
    // At most 4,096.
    int64_t metadata_count;
    // `token_count` ids in host memory, to keep with the pages.
    const int32_t* token_ids;
    // Need not be the sequence's length.
    int64_t token_count;
    // Or null.
    kvs_progress_fn progress;
    // Passed to `progress`.
    void* progress_data;
    // If not 0, a sequence's file is partial: it leaves out the pages before this token, and must
    // be loaded onto a prefix that has them. It keeps the few that such a prefix has not yet
    // sealed, and any that a shift has moved. For the others it has a digest each, so a prefix that
    // was computed again will do only if it came out the same. If no page can be left out, the file
    // is whole.
    int64_t start;
};

// Options of the calls that load.
struct kvs_load_options {
    // `sizeof(kvs_load_options)`.
    uint64_t struct_size;
    // Must equal the file's; "" by default.
    const char* model;
    // Must equal the file's; "" by default.
    const char* adapter;
    // Or null.
    kvs_progress_fn progress;
    // Passed to `progress`.
    void* progress_data;
    // A sequence of the same cache, which the call only reads; or null. The new sequence shares the
    // pages that a partial file leaves out, and any others that `onto` has with the same bytes. It
    // must have the file's model, adapter and salt, or no names at all if the file has no salt. It
    // keeps its reservation, as when it is forked. If its window has freed tokens that no query
    // sees, the new sequence lacks them too.
    const kvs_sequence* onto;
};

// What kvs_file_get_info() reports. The pointers live as long as the file. `model`, `adapter` and
// `metadata` may hold control characters, so escape them before printing.
struct kvs_file_info {
    // Set by the caller to `sizeof(kvs_file_info)`.
    uint64_t struct_size;
    // A kvs_file_kind.
    int32_t kind;
    // The file format's version.
    int32_t version;
    // The size of the whole file.
    int64_t bytes;
    // What its pages take in a cache like its own, or a device.
    int64_t page_bytes;
    // The longest layer's length.
    int64_t tokens;
    // As saved.
    const char* model;
    // As saved.
    const char* adapter;
    // As saved, in the order of their keys.
    const kvs_metadata* metadata;
    // See `metadata`.
    int64_t metadata_count;
    // How many token ids were saved.
    int64_t token_count;
    // A JSON array of each layer's shape, formats and length.
    const char* layers;
    // A sequence's kvs_cache_options::recent_format; or "".
    const char* recent_format;
    // The seed of the rotation.
    uint64_t seed;
    // A partial file's kvs_save_options::start; 0 if it is whole.
    int64_t start;
};

// Saves a sequence, atomically and durably: even if the process or the machine crashes, `path`
// holds either what it held before or the whole new file, which is on the disk when the call
// returns. It only reads the sequence, and does not save a reservation. The file records the
// sequence's model, adapter, salt and contents; see kvs_prompt.
//
// The file is written beside `path`, flushed, and renamed over it. A killed save can leave a
// `.kvsift-*.tmp` file behind. On Linux and macOS, a replaced file keeps its group too. The group
// loses access if it cannot be kept, or if the old file has an access control list. Another user's
// file, in a folder that anyone can write to, is replaced by a private one. On Windows, a replaced
// file keeps its access list, a read-only file is not replaced, and only NTFS replaces a file that
// is open for reading.
//
// Unused slots are written as zeros, so a file holds no row of another sequence or of a truncated
// token. But a sealed page that was cut keeps the mean of all its keys, from which the sum of the
// removed ones can be estimated. To leave no trace of them, cut at a multiple of 64, and append the
// rest again.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Reads the sequence: not while another call changes it.
//
// Parameters:
//
// - `sequence`: A sequence.
// - `path`: A regular file to make or replace, or a symbolic link to one. A new file is private to
//   its owner, and a replaced one keeps its permissions.
// - `options`: Options, or null.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_OUT_OF_RANGE, KVS_FAILED_PRECONDITION if the sequence
// has another model or adapter than `options` gives, or a failure of the file system.
kvs_error* kvs_sequence_save(
    const kvs_sequence* sequence,
    const char* path,
    const kvs_save_options* options,
    void* stream);

// Writes the bytes of kvs_sequence_save() to host memory.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Reads the sequence: not while another call changes it.
//
// Parameters:
//
// - `sequence`: A sequence.
// - `buffer`: Where to write; or null, to ask only for the size.
// - `capacity`: The buffer's size.
// - `options`: Options, or null.
// - `stream`: The device's stream, or null.
// - `bytes`: Written. Receives the size that is needed, even if the buffer is too small.
//
// Returns: Null, or an error of kvs_sequence_save().
kvs_error* kvs_sequence_save_to_memory(
    const kvs_sequence* sequence,
    void* buffer,
    int64_t capacity,
    const kvs_save_options* options,
    void* stream,
    int64_t* bytes);

// Saves an index as kvs_sequence_save() does a sequence. A view of one head is saved as an index of
// one head.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `index`: An index over a set of keys.
// - `path`: A regular file to make or replace, or a symbolic link to one. A new file is private to
//   its owner, and a replaced one keeps its permissions.
// - `options`: Options, or null.
// - `stream`: The device's stream, or null.
//
// Returns: Null, an error of kvs_sequence_save(), or KVS_FAILED_PRECONDITION for a view of a
// sequence, which is saved with the sequence.
kvs_error* kvs_index_save(
    const kvs_index* index,
    const char* path,
    const kvs_save_options* options,
    void* stream);

// Writes the bytes of kvs_index_save() to host memory.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `index`: An index over a set of keys.
// - `buffer`: Where to write; or null, to ask only for the size.
// - `capacity`: The buffer's size.
// - `options`: Options, or null.
// - `stream`: The device's stream, or null.
// - `bytes`: Written. Receives the size that is needed, even if the buffer is too small.
//
// Returns: Null, KVS_INVALID_ARGUMENT or KVS_FAILED_PRECONDITION.
kvs_error* kvs_index_save_to_memory(
    const kvs_index* index,
    void* buffer,
    int64_t capacity,
    const kvs_save_options* options,
    void* stream,
    int64_t* bytes);

// Opens a file, and checks its header and its size. It reads no page.
//
// Ownership: The caller owns the new handle.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `path`: A regular file. Saving over it later does not affect the handle.
// - `file`: Written. Receives the handle; free it with kvs_file_destroy().
//
// Returns: Null, KVS_DATA_LOSS if it is damaged, cut short or not kvsift's, KVS_UNIMPLEMENTED if it
// is of a newer version, KVS_INVALID_ARGUMENT, or a failure of the file system.
kvs_error* kvs_file_open(const char* path, kvs_file** file);

// Opens a file that is in host memory.
//
// Ownership: The caller owns the new handle, which borrows `buffer` until it is freed.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `buffer`: Its bytes, which are not copied and must not change until the handle is freed.
// - `bytes`: Their number.
// - `file`: Written. Receives the handle; free it with kvs_file_destroy().
//
// Returns: Null, or an error of kvs_file_open().
kvs_error* kvs_file_open_memory(const void* buffer, int64_t bytes, kvs_file** file);

// Closes a file. What was loaded from it does not need it. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `file`: A file, or null.
void kvs_file_destroy(kvs_file* file);

// Describes a file.
//
// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `file`: A file.
// - `info`: Read and written. Filled up to its `struct_size`.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_file_get_info(const kvs_file* file, kvs_file_info* info);

// Reads the token ids that were saved.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `file`: A file.
// - `token_ids`: Written. Receives kvs_file_info::token_count ids.
// - `capacity`: How many it has room for.
//
// Returns: Null, KVS_INVALID_ARGUMENT or KVS_DATA_LOSS.
kvs_error* kvs_file_read_token_ids(const kvs_file* file, int32_t* token_ids, int64_t capacity);

// Checks every checksum and every page's contents, as loading does, in little memory.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `file`: A file.
// - `progress`: Or null.
// - `progress_data`: Passed to `progress`.
//
// Returns: Null; KVS_DATA_LOSS for a changed byte, a value that is not finite or a code that its
// codebook lacks; or a failure of the file system.
kvs_error* kvs_file_verify(const kvs_file* file, kvs_progress_fn progress, void* progress_data);

// Makes a sequence that gives the saved one's results, bit for bit on the same kernels, and has its
// model, adapter, salt and contents. Without `onto`, it shares the pages that the prefix store has
// for the file's token ids and names, as far as their bytes are the file's.
//
// A load that fails leaves the cache as it was. One that would evict stored prefixes therefore
// verifies the whole file first. Progress then follows that pass, and the load cannot be cancelled
// after it.
//
// A cache trains its own "fib(k,N)" codebooks, whose last bits can depend on the system's maths
// library, and refuses a file whose codebook differs. Use the named formats for sequences that move
// between machines.
//
// Ownership: The caller owns the new handle, which keeps the cache alive.
//
// Thread safety: Any threads at once, while no call is changing `onto`.
//
// Parameters:
//
// - `cache`: A cache with the same layers, `recent_format` and `seed`. Its device, capacity,
//   `recent_tokens` and `max_rollback` may differ. So may a layer's `index`: the file's is then
//   dropped, and the cache's is built from the stored keys.
// - `file`: A saved sequence.
// - `options`: Options, or null.
// - `stream`: The device's stream, or null.
// - `sequence`: Written. Receives the handle; free it with kvs_sequence_destroy().
//
// Returns: Null, an error of kvs_file_verify(), KVS_RESOURCE_EXHAUSTED, or KVS_FAILED_PRECONDITION
// if the file's kind, model, adapter or layers differ, or if it is partial and `onto` is null or
// has other keys, values or divisors than it was saved after.
kvs_error* kvs_sequence_load(
    kvs_cache* cache,
    const kvs_file* file,
    const kvs_load_options* options,
    void* stream,
    kvs_sequence** sequence);

// Moves a sequence to another cache, such as from a GPU's to the CPU's. It is as if the sequence
// were saved, loaded there and destroyed, but no file is made and the handle stays the same. It
// loses any reservation, and views of its indexes keep the old pages. To copy one, move a fork.
//
// Ownership: Borrows its arguments. The sequence then keeps `cache` alive, and not its old one.
//
// Thread safety: Changes the sequence: no other call may be using it, or changing `onto`.
//
// Parameters:
//
// - `sequence`: A sequence.
// - `cache`: A cache that could load it. If it is the sequence's own, nothing happens.
// - `onto`: A sequence of `cache` whose pages to share, as kvs_load_options::onto; or null.
// - `stream`: A stream of the sequence's device, or null.
// - `cache_stream`: A stream of the cache's device, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_RESOURCE_EXHAUSTED, or KVS_FAILED_PRECONDITION as in
// kvs_sequence_load().
kvs_error* kvs_sequence_move(
    kvs_sequence* sequence,
    kvs_cache* cache,
    const kvs_sequence* onto,
    void* stream,
    void* cache_stream);

// Makes an empty cache with the layers and the options of the one that a sequence was saved from.
//
// Ownership: The caller owns the new handle, which keeps the context alive and not the file.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device that holds the pages.
// - `file`: A saved sequence.
// - `options`: Options, or null. Fields that are 0 take the file's values, and `recent_format` and
//   `seed` can take no others. By default `max_tokens` is the file's tokens.
// - `cache`: Written. Receives the handle; free it with kvs_cache_destroy().
//
// Returns: Null, KVS_FAILED_PRECONDITION, or an error of kvs_cache_create().
kvs_error* kvs_cache_create_for_file(
    kvs_context* context,
    const kvs_file* file,
    const kvs_cache_options* options,
    kvs_cache** cache);

// Makes an index with the file's codes, codebook and rotation.
//
// Ownership: The caller owns the new handle, which holds copies and keeps the context alive.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device that is to hold it.
// - `file`: A saved index.
// - `options`: Options, or null.
// - `stream`: The device's stream, or null.
// - `index`: Written. Receives the handle; free it with kvs_index_destroy().
//
// Returns: Null, or an error of kvs_sequence_load().
kvs_error* kvs_index_load(
    kvs_context* context,
    const kvs_file* file,
    const kvs_load_options* options,
    void* stream,
    kvs_index** index);

// Bits of kvs_indexer_rows::flags.
enum kvs_indexer_flag {
    // Multiply in f32, whatever the entries' format.
    KVS_INDEXER_F32_PRODUCTS = 1,
};

// The queries, one row for each token. On a cache, `base` and `cutoff` may be null: the rows are
// then those of the layer's last tokens, and the row at position p sees `(p + 1) / ratio` entries.
struct kvs_indexer_rows {
    // `sizeof(kvs_indexer_rows)`.
    uint64_t struct_size;
    // kvs_indexer_flag bits.
    uint64_t flags;
    // `[rows, heads, dim]` finite floats.
    const kvs_tensor* queries;
    // `[rows, heads]` finite floats, with any scale folded in.
    const kvs_tensor* weights;
    // `[rows]` integers: a row sees the entries below this.
    const kvs_tensor* cutoff;
    // `[requests]` integers: each request's entries before this chunk. Top-k does not read it.
    const kvs_tensor* base;
};

// Scores the caller's entries. The output has two halves of `cap` columns. The first is for earlier
// chunks: column c scores entry c, if `c < base`. The second is for this chunk: column `cap + c`
// scores entry `base + c`, if `base + c < cutoff`. Unused columns get 0. Real scores can be
// negative, so mask the unused ones before ranking.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `context`: The device.
// - `rows`: The queries.
// - `offsets`: `[requests + 1]`: each request's rows (see entries.h).
// - `entries`: The entries.
// - `scores`: Output: `[rows, columns]` floats, with an even number of columns.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for a bad page id, or a base or cutoff
// beyond the entries or the columns.
kvs_error* kvs_indexer_scores(
    kvs_context* context,
    const kvs_indexer_rows* rows,
    const kvs_tensor* offsets,
    const kvs_entry_pages* entries,
    const kvs_tensor* scores,
    void* stream);

// Finds each row's k best entries below its cutoff, best first, in bounded scratch memory. Ties go
// to the lower entry, and NaN is never chosen. Places that a row cannot fill get -1 and minus
// infinity.
//
// A CPU keeps at most 1,024 of a row's scores at a time. A GPU keeps those of as many rows as fit
// in 128 MiB, or of one. It sizes a row by the page table's width, so a table much wider than its
// entries costs launches.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `context`: The device.
// - `rows`: The queries.
// - `offsets`: `[requests + 1]`: each request's rows (see entries.h).
// - `entries`: The entries.
// - `indices`: Output: `[rows, k]` integers.
// - `scores`: Output: `[rows, k]` f32, or null.
// - `stream`: The device's stream, or null.
//
// Returns: As kvs_indexer_scores().
kvs_error* kvs_indexer_top_k(
    kvs_context* context,
    const kvs_indexer_rows* rows,
    const kvs_tensor* offsets,
    const kvs_entry_pages* entries,
    const kvs_tensor* indices,
    const kvs_tensor* scores,
    void* stream);

// kvs_indexer_scores() over a cache.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Reads the sequences: not while another call changes one.
//
// Parameters:
//
// - `sequences`: The batch (see sequence.h). A sequence may appear twice.
// - `count`: Its size.
// - `offsets`: Each sequence's rows.
// - `layer`: An entry layer without a window.
// - `rows`: The queries.
// - `scores`: Output: `[rows, columns]` floats, with an even number of columns.
// - `stream`: The device's stream, or null.
//
// Returns: As kvs_indexer_scores(), or KVS_FAILED_PRECONDITION if the layer has fewer tokens than
// the rows.
kvs_error* kvs_batch_indexer_scores(
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* offsets,
    int64_t layer,
    const kvs_indexer_rows* rows,
    const kvs_tensor* scores,
    void* stream);

// kvs_indexer_top_k() over a cache.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Reads the sequences: not while another call changes one.
//
// Parameters:
//
// - `sequences`: The batch (see sequence.h). A sequence may appear twice.
// - `count`: Its size.
// - `offsets`: Each sequence's rows.
// - `layer`: An entry layer without a window.
// - `rows`: The queries.
// - `indices`: Output: `[rows, k]` integers.
// - `scores`: Output: `[rows, k]` f32, or null.
// - `stream`: The device's stream, or null.
//
// Returns: As kvs_batch_indexer_scores().
kvs_error* kvs_batch_indexer_top_k(
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* offsets,
    int64_t layer,
    const kvs_indexer_rows* rows,
    const kvs_tensor* indices,
    const kvs_tensor* scores,
    void* stream);

// How one layer's pages are sealed and indexed. It never changes, so threads may share it.
typedef struct kvs_page_format kvs_page_format;

// Options of kvs_page_format_create().
struct kvs_page_format_options {
    // `sizeof(kvs_page_format_options)`.
    uint64_t struct_size;
    // As in kvs_cache_options.
    const char* recent_format;
    // As in kvs_cache_options.
    uint64_t seed;
    // `[kv_heads, key_dim]` in host memory, each 1 to 2^20, from kvs_pages_fit_divisors(); or null
    // for none. Pages must be read with the divisors that sealed them, so store the two together.
    const float* divisors;
    // `kv_heads * key_dim`, or 0.
    int64_t divisor_count;
};

// Bits of kvs_seal_options::flags. Sealing each side alone, in either order, gives the bytes of one
// call.
enum kvs_seal_flag {
    // Seal the keys, with their mean and index, and leave the values' bytes. `values` is null.
    KVS_SEAL_KEYS_ONLY = 1,
    // Seal the values, and leave the other bytes. `keys` is null.
    KVS_SEAL_VALUES_ONLY = 2,
};

// Options of kvs_pages_seal_with().
struct kvs_seal_options {
    // `sizeof(kvs_seal_options)`.
    uint64_t struct_size;
    // At most one kvs_seal_flag.
    uint64_t flags;
    // `count` masks in host memory, in the order of `sources`; or null if every slot is live. Bit s
    // is set if slot s holds a token. A dead slot is not read, so it may hold anything, and takes
    // no part in the mean. It is stored as zeros, so a compressed key there reads as the page's
    // mean. Attention must hide it.
    const uint64_t* live_slots;
    // The most CPU threads for this call. 0, or more than the context has, is all of them.
    int64_t threads;
};

// Makes a page format. It seals new tokens to the bytes that a cache with these settings and
// divisors would hold.
//
// Ownership: The caller owns the new handle, which keeps the context alive.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: The device that holds the pages.
// - `layer`: A layer with a compressed format or an index, and no window.
// - `options`: Options, or null.
// - `format`: Written. Receives the handle; free it with kvs_page_format_destroy().
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_page_format_create(
    kvs_context* context,
    const kvs_layer* layer,
    const kvs_page_format_options* options,
    kvs_page_format** format);

// Frees a page format. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `format`: A page format, or null.
void kvs_page_format_destroy(kvs_page_format* format);

// Describes a page format. kvs_layer_info::sealed_page_bytes is the size of a page.
//
// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `format`: A page format.
// - `info`: Read and written. Filled up to its `struct_size`.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_page_format_get_info(const kvs_page_format* format, kvs_layer_info* info);

// Fits the divisors that scale down a layer's outlier key channels. They are 1 for ordinary
// channels. It waits for the stream.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `format`: A page format of that layer, with divisors or without.
// - `keys`: `[tokens, kv_heads, key_dim]` floats: a typical sequence from its start, 64 tokens or
//   more. A cache fits to the first 128. At most 1,024 are used, sampled from all that are given.
// - `divisors`: Written. Receives `[kv_heads, key_dim]` floats in host memory.
// - `divisor_count`: `kv_heads * key_dim`.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT, also for the values that kvs_batch_append() refuses.
kvs_error* kvs_pages_fit_divisors(
    const kvs_page_format* format,
    const kvs_tensor* keys,
    float* divisors,
    int64_t divisor_count,
    void* stream);

// Seals full pages, and indexes them if the format has an index.
//
// To change some slots of a sealed page, read it with kvs_pages_read(), overwrite them, and seal
// the result onto that page or onto a copy of its bytes. The unchanged tokens then keep their codes
// and the page keeps its mean, so their error does not grow. If the new keys lie so far from that
// mean that it would cost the page more than it saves, all its keys are encoded afresh. A page that
// is read and sealed whole onto any other page keeps its error too, but keys that are mixed from
// several pages onto a fresh one are encoded as new keys. A target of zero bytes is the quickest to
// seal onto.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different target pages.
//
// Parameters:
//
// - `format`: A page format.
// - `keys`: `[pages, 64, kv_heads, key_dim]` floats.
// - `values`: `[pages, 64, kv_heads, value_dim]` floats; null if they are a slice of the keys.
// - `sources`: `count` page indices into `keys`, in host memory; or null for the first `count`.
// - `targets`: `count` different page indices into `sealed`; likewise.
// - `count`: How many pages to seal.
// - `sealed`: Output: `[sealed_pages, sealed_page_bytes]` uint8, each page aligned to 16 bytes.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_OUT_OF_RANGE for a page outside its pool, or KVS_INVALID_ARGUMENT, also for
// the values that kvs_batch_append() refuses. If a format with FibQuant keys or an index has no
// divisors, it also refuses a page in which a key channel's standard deviation passes 16 times the
// median channel's root mean square. A GPU seals that page, and tells kvs_context_check().
kvs_error* kvs_pages_seal(
    const kvs_page_format* format,
    const kvs_tensor* keys,
    const kvs_tensor* values,
    const int64_t* sources,
    const int64_t* targets,
    int64_t count,
    const kvs_tensor* sealed,
    void* stream);

// Seals as kvs_pages_seal() does, but only one side of each page, only some of its slots, or on
// fewer threads.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different target pages.
//
// Parameters:
//
// - `format`: A page format.
// - `keys`: `[pages, 64, kv_heads, key_dim]` floats; null with KVS_SEAL_VALUES_ONLY.
// - `values`: `[pages, 64, kv_heads, value_dim]` floats; null with KVS_SEAL_KEYS_ONLY, or if they
//   are a slice of the keys.
// - `sources`: `count` page indices into the tensors, in host memory; or null for the first
//   `count`.
// - `targets`: `count` different page indices into `sealed`; likewise.
// - `count`: How many pages to seal.
// - `options`: Options, or null.
// - `sealed`: Output: `[sealed_pages, sealed_page_bytes]` uint8, each page aligned to 16 bytes.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or an error of kvs_pages_seal().
kvs_error* kvs_pages_seal_with(
    const kvs_page_format* format,
    const kvs_tensor* keys,
    const kvs_tensor* values,
    const int64_t* sources,
    const int64_t* targets,
    int64_t count,
    const kvs_seal_options* options,
    const kvs_tensor* sealed,
    void* stream);

// Decodes sealed pages, as when a sequence is cut back into one. A side that is not read need not
// have been sealed.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `format`: The format that sealed them.
// - `sealed`: `[sealed_pages, sealed_page_bytes]` uint8.
// - `sources`: `count` page indices into `sealed`, in host memory; or null for the first `count`.
// - `count`: How many pages to decode.
// - `keys`: Output: `[count * 64, kv_heads, key_dim]` floats, or null.
// - `values`: Output: `[count * 64, kv_heads, value_dim]` floats, or null.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT or KVS_OUT_OF_RANGE.
kvs_error* kvs_pages_read(
    const kvs_page_format* format,
    const kvs_tensor* sealed,
    const int64_t* sources,
    int64_t count,
    const kvs_tensor* keys,
    const kvs_tensor* values,
    void* stream);

// The keys and values of `count` sequences, in one of three layouts. Integers are on the context's
// device, and are int32 or int64 unless a field names one.
//
// | Layout | `keys` | Needs | May have |
// |---|---|---|---|
// | dense | `[count, tokens, kv_heads, key_dim]` | | `lengths` |
// | packed | `[rows, kv_heads, key_dim]` | `offsets`, unless `count` is 1 | |
// | paged | `[pages, slots, kv_heads, key_dim]` | `page_table`, `lengths` | `format` and later |
//
// Queries, masks, offsets and page ids in host memory are checked before any output is written.
// Keys and values are not checked, since that would cost as much as a decode step. A token that no
// query sees may hold anything, unless its page is sealed. Any other that is not finite can make
// its sequence's output NaN.
struct kvs_keys {
    // `sizeof(kvs_keys)`.
    uint64_t struct_size;
    // Floats or fp8, with 1 to 1,024 heads and channels.
    const kvs_tensor* keys;
    // Likewise, with `value_dim` channels; or null for the first `value_dim` channels of the keys,
    // as in MLA.
    const kvs_tensor* values;
    // f32 scales that multiply the keys, broadcast to their shape without its last axis; or null.
    const kvs_tensor* key_scales;
    // Likewise for `values`. Values that are a slice of the keys take the keys' scales.
    const kvs_tensor* value_scales;
    // `[count + 1]`: sequence i has rows `[offsets[i], offsets[i + 1])`. They never decrease.
    const kvs_tensor* offsets;
    // `[count]`: each sequence's tokens, fewer than 2^31.
    const kvs_tensor* lengths;
    // `[count, width]`: token t is in slot `t % slots` of page `page_table[i, t / slots]`. Entries
    // past a sequence's length, or that a window, chunk or padding hides from all its queries, are
    // not read. A page may be listed more than once.
    const kvs_tensor* page_table;
    // The format of the pages in `sealed`, or null. With one, `keys` and `values` have 64 slots a
    // page and no scales, and the page table may name sealed pages (see KVS_SEALED_PAGE). With the
    // same pages sealed under the same divisors, the results have the bits that a cache would give;
    // on a GPU, only if rows are contiguous and aligned to 16 bytes.
    const kvs_page_format* format;
    // `[sealed_pages, sealed_page_bytes]` uint8, from kvs_pages_seal(); or null.
    const kvs_tensor* sealed;
    // The layer's number. A sparse call hashes it into its seed, so that layers draw apart.
    int64_t layer;
    // `[count, width]` int64 with adjacent columns, for pages of up to 64 slots; or null. Slot s of
    // that entry of the table may be seen only if bit s is set, whatever else would reveal it.
    // Hidden slots keep their positions, so masks, windows and ALiBi count them. A page that shows
    // one slot costs as much as a full one. An entry whose mask is 0 is neither read nor checked.
    const kvs_tensor* slot_masks;
    // `[count, width]` int32 with adjacent columns, or null. That entry's keys are attended as if
    // `rope` had turned them by so many more positions: the query is turned back, and no key
    // changes. Masks, windows and ALiBi still go by the place in the table. Adjacent entries with
    // one offset form a run, and the query is turned again for each run, with float64 angles. If a
    // page's tokens have moved by different distances, list it once for each distance, with a mask
    // of those slots.
    const kvs_tensor* position_offsets;
    // Needed with `position_offsets`. If `values` is null, its channels must follow the values'.
    const kvs_rope* rope;
    // `[rows, lists, width]`, or null: the only positions that each packed query attends to, under
    // the rules of kvs_batch_attend_positions(). `slot_masks` hides listed tokens too. A window,
    // chunk or padding then spares no entry of the table from being checked. Not for a sparse call.
    const kvs_tensor* positions;
    // The same shape in f32, added to the scores of `positions`; or null.
    const kvs_tensor* bias;
};

// Attends to the caller's keys. If sequences with few queries begin with the same pages, that
// shared prefix is read once for all of them. Sequences and batches may be empty.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `context`: The device that holds the tensors.
// - `queries`: Finite floats: `[count, queries, q_heads, key_dim]`, or packed as
//   `[rows, q_heads, key_dim]`. `q_heads` is a multiple of `kv_heads`.
// - `offsets`: For packed queries, `[count + 1]` integers that start at 0, never decrease and end
//   at `rows`. Null for one sequence, or with a batch axis.
// - `keys`: The keys and values.
// - `options`: Options, or null.
// - `output`: Output: floats in the queries' shape, with `value_dim` channels.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for a page outside its pool or a listed
// position outside its sequence.
kvs_error* kvs_attention(
    kvs_context* context,
    const kvs_tensor* queries,
    const kvs_tensor* offsets,
    const kvs_keys* keys,
    const kvs_attend_options* options,
    const kvs_tensor* output,
    void* stream);

// kvs_batch_attend_sparse() over the caller's pages. Each sequence makes one draw from the shown
// slots of the sealed pages that all its queries see, wherever in its table they lie and whatever
// their offsets. `budget_share` is a share of the sequence's length, which counts hidden slots, so
// give `budget_tokens` if most slots are hidden. `tokens_read` leaves hidden slots out.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `context`: The device that holds the tensors.
// - `queries`: `[rows, q_heads, key_dim]` finite floats.
// - `offsets`: As for kvs_attention().
// - `keys`: Paged keys whose format has an index.
// - `options`: Options, or null.
// - `sparse`: The read budget, and what to report.
// - `output`: Output: `[rows, q_heads, value_dim]` floats.
// - `stream`: The device's stream, or null.
//
// Returns: Null, an error of kvs_attention(), or KVS_FAILED_PRECONDITION without an index.
kvs_error* kvs_attention_sparse(
    kvs_context* context,
    const kvs_tensor* queries,
    const kvs_tensor* offsets,
    const kvs_keys* keys,
    const kvs_attend_options* options,
    const kvs_sparse_options* sparse,
    const kvs_tensor* output,
    void* stream);

// Options of latent attention.
struct kvs_latent_options {
    // `sizeof(kvs_latent_options)`.
    uint64_t struct_size;
    // `[rows, k]` integers: each row's entries, with -1 as padding. An entry that is listed twice
    // counts twice. If null, a row takes every entry that it sees.
    const kvs_tensor* indices;
    // `[heads]` f32 attention sinks, or null: `exp(sink)` is added to its head's softmax
    // denominator.
    const kvs_tensor* sinks;
    // As kvs_transform::frequencies, to undo the output's RoPE at the row's position; or null.
    const kvs_tensor* frequencies;
    // Output: `[rows, heads]` f32, the log-sum-exp (natural log); or null.
    const kvs_tensor* lse;
    // Multiplies each score; `1 / sqrt(dim)` by default.
    double scale;
};

// Attends to a cache. The rows are those of each sequence's last tokens, and the row at position p
// sees `(p + 1) / ratio` entries, so the entry layer must have been given these tokens already.
//
// Ownership: Borrows its arguments, and copies what it stores.
//
// Thread safety: Changes the sequences if it appends, and then no other call may be using one.
// Otherwise it only reads them.
//
// Parameters:
//
// - `sequences`: The batch (see sequence.h).
// - `count`: Its size.
// - `offsets`: Each sequence's rows.
// - `window_layer`: An entry layer of ratio 1, or KVS_NONE. Without a window, a row sees all its
//   tokens so far.
// - `entry_layer`: An entry layer without a window, or KVS_NONE.
// - `queries`: `[rows, heads, dim]` finite floats.
// - `latents`: `[rows, dim]` floats for `window_layer`, which are appended, and attended as they
//   are stored; or null if they have been appended.
// - `options`: Options, or null.
// - `output`: Output: `[rows, heads, value_dim]` floats.
// - `stream`: The device's stream, or null.
//
// Returns: Null, an error of kvs_batch_append(), KVS_OUT_OF_RANGE for an index that is not stored,
// or KVS_FAILED_PRECONDITION if a layer lacks the rows' tokens or has freed a visible one.
kvs_error* kvs_batch_attend_latent(
    kvs_sequence* const* sequences,
    int64_t count,
    const int64_t* offsets,
    int64_t window_layer,
    int64_t entry_layer,
    const kvs_tensor* queries,
    const kvs_tensor* latents,
    const kvs_latent_options* options,
    const kvs_tensor* output,
    void* stream);

// The caller's keys for kvs_attention_latent(). The two sets of pages may differ in format.
struct kvs_latent_keys {
    // `sizeof(kvs_latent_keys)`.
    uint64_t struct_size;
    // One for each token, the rows' own included; or null.
    const kvs_entry_pages* latents;
    // How many latents a row sees; 0 for all so far.
    int64_t window;
    // `[rows]` integers: each row's position. It may be null without latents and frequencies.
    const kvs_tensor* positions;
    // The entries, or null.
    const kvs_entry_pages* entries;
    // `[rows]` integers: a row sees the entries below this. Null if there are indices.
    const kvs_tensor* cutoff;
};

// Attends to the caller's pages.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `context`: The device.
// - `queries`: `[rows, heads, dim]` finite floats.
// - `offsets`: `[requests + 1]`: each request's rows (see entries.h).
// - `keys`: The keys.
// - `options`: Options, or null.
// - `output`: Output: `[rows, heads, value_dim]` floats, with `value_dim` at most `dim`.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for a bad page id, or a position, index
// or cutoff beyond its page table.
kvs_error* kvs_attention_latent(
    kvs_context* context,
    const kvs_tensor* queries,
    const kvs_tensor* offsets,
    const kvs_latent_keys* keys,
    const kvs_latent_options* options,
    const kvs_tensor* output,
    void* stream);

// Bits of kvs_gemv()'s `flags`.
enum kvs_gemv_flag {
    // Add to `y`. Without this, `y` is not read.
    KVS_GEMV_ACCUMULATE = 1,
};

// A low-rank adapter (LoRA).
struct kvs_adapter {
    // `sizeof(kvs_adapter)`.
    uint64_t struct_size;
    // `[rank, inputs]`, with a rank of 1 to KVS_MAX_RANK.
    const kvs_tensor* a;
    // `[outputs, rank]`.
    const kvs_tensor* b;
    // The update is scaled by `alpha / rank`. It has no default: give the rank for a scale of 1.
    double alpha;
};

// Computes `y = A x` or `y += A x` for each row of `x`. `A` is read once for up to 16 rows. On a
// GPU that needs `a` and `x` of one 16-bit type, at least 128 inputs in a multiple of 8, and rows
// of `a` aligned to 16 bytes; otherwise `A` is read once for 8 rows.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `context`: The device that holds the tensors.
// - `a`: `[outputs, inputs]`, with any row stride. On the CPU it may be transposed, with a stride
//   of 1 on its first axis, and so may an adapter's matrices.
// - `x`: `[inputs]` or `[rows, inputs]`.
// - `flags`: kvs_gemv_flag bits.
// - `y`: Output: `[outputs]` or `[rows, outputs]`, with as many axes as `x`.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_gemv(
    kvs_context* context,
    const kvs_tensor* a,
    const kvs_tensor* x,
    uint64_t flags,
    const kvs_tensor* y,
    void* stream);

// Computes `y += (alpha / rank) B (A x)` for each row of `x`, with that row's adapter. Adapters may
// differ in rank, alpha and type. An adapter is read once for up to 16 of its rows, wherever they
// lie; on a GPU, once for its rows in each run of 8, so sorting the rows helps there. A GPU takes
// two launches for up to 64 adapters, and another for each further 70 or so. It leaves a row with a
// bad id alone, and tells kvs_context_check().
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `context`: The device that holds the tensors.
// - `adapters`: `count` pointers to descriptors. One that no row names may be null.
// - `count`: 0 to 65,536.
// - `ids`: `[rows]` int32 or int64: each row's index into `adapters`, or KVS_NO_ADAPTER to leave
//   the row as it is. If `count` is 1, null gives every row that adapter.
// - `x`: `[inputs]`, which is one row, or `[rows, inputs]`.
// - `y`: Updated: `[outputs]` or `[rows, outputs]`, with as many axes as `x`.
// - `stream`: The device's stream, or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for an id that names no adapter.
kvs_error* kvs_lora(
    kvs_context* context,
    const kvs_adapter* const* adapters,
    int64_t count,
    const kvs_tensor* ids,
    const kvs_tensor* x,
    const kvs_tensor* y,
    void* stream);

// Merges partial attention states (an output and its log-sum-exp) over disjoint sets of keys into
// the attention over all those keys. Give a sink to one part only. A part whose log-sum-exp is
// minus infinity is skipped, whatever its output holds; if all are, the result is 0 and minus
// infinity. The bits do not depend on the thread count.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `context`: The device that holds the tensors.
// - `outputs`: `[parts, rows, heads, dim]` floats. `parts` may be 0.
// - `lses`: `[parts, rows, heads]` f32 natural logs, finite or minus infinity.
// - `output`: Output: `[rows, heads, dim]` floats.
// - `lse`: Output: `[rows, heads]` f32, or null.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_merge_states(
    kvs_context* context,
    const kvs_tensor* outputs,
    const kvs_tensor* lses,
    const kvs_tensor* output,
    const kvs_tensor* lse,
    void* stream);

// A kernel and its limits. It never changes, but concurrent runs each need their own workspace.
typedef struct kvs_plan kvs_plan;

// Describes a device. Planning ignores `failed_kernels`, `id` and `name`.
struct kvs_device_info {
    // `sizeof(kvs_device_info)`.
    uint64_t struct_size;
    // A kvs_device_type.
    int64_t type;
    // An instruction set such as "avx2", or a GPU's such as "sm_90" or "gfx942".
    const char* architecture;
    // Threads, multiprocessors or compute units: 1 to 1,024.
    int64_t processors;
    // Shared memory that a GPU's block may take; by default, what its architecture has.
    int64_t shared_bytes;
    // kvs_kernel_family bits: the families that are switched off, by request or by the self-check.
    uint64_t disabled_kernels;
    // The families that failed the self-check.
    uint64_t failed_kernels;
    // Which device of its type, for kvs_device::id.
    int64_t id;
    // A GPU's product name; "" for a CPU.
    const char* name;
};

// How well a device handles a format at a head size.
enum kvs_support {
    // Not at all.
    KVS_UNSUPPORTED = 0,
    // With a general kernel, which is slower.
    KVS_SUPPORTED = 1,
    // With a tuned kernel.
    KVS_TUNED = 2,
};

// The calls that a plan is for.
struct kvs_plan_shape {
    // `sizeof(kvs_plan_shape)`.
    uint64_t struct_size;
    // The most sequences: 1 to 2^24.
    int64_t max_batch;
    // The most queries in a sequence; 1 by default.
    int64_t max_queries;
    // The most keys in a sequence: 1 to 2^31 - 1.
    int64_t max_keys;
    // A multiple of `kv_heads`.
    int64_t q_heads;
    // 1 to 1,024.
    int64_t kv_heads;
    // 1 to 1,024.
    int64_t key_dim;
    // Likewise; `key_dim` by default.
    int64_t value_dim;
    // The keys' type, such as "f16", or the format of sealed pages if there are any.
    const char* keys;
    // Likewise; as `keys` by default.
    const char* values;
    // The calls' window, or 0. It bounds the keys to be split.
    int64_t window;
    // As in kvs_attend_options.
    int64_t splits;
    // KVS_ATTEND_DETERMINISTIC, KVS_ATTEND_NAIVE or KVS_ATTEND_HOPPER, for every run.
    uint64_t flags;
    // A kvs_precision, for every run. A GPU's plan ignores it, and says so in its `kernel`.
    int64_t precision;
    // For runs with kvs_attend_options::sparse, their largest read budget. Give this or
    // `budget_share`, as in kvs_sparse_options; or neither.
    int64_t budget_tokens;
    // See `budget_tokens`.
    double budget_share;
    // For runs with kvs_keys::positions, their largest width; or 0.
    int64_t max_listed;
};

// What kvs_plan_get_info() reports.
struct kvs_plan_info {
    // Set by the caller to `sizeof(kvs_plan_info)`.
    uint64_t struct_size;
    // Such as "avx2 decode f16:f32 f16:f32". It lives as long as the plan.
    const char* kernel;
    // What a run needs. It grows with the keys only for the naive kernel or a read budget, and on a
    // CPU by up to 48 MiB with `precision`.
    int64_t workspace_bytes;
    // As planned.
    int64_t max_batch;
    // As planned.
    int64_t max_queries;
    // As planned.
    int64_t max_keys;
    // The split-K count for a full batch at the longest lengths.
    int64_t splits;
    // The largest split-K count of any run. It does not depend on `max_keys`, so one captured graph
    // serves every length.
    int64_t max_splits;
    // On a CPU, how many parts kvs_plan_begin() makes; otherwise 0.
    int64_t parts;
    // On an AMD GPU, the kernel's occupancy hint; otherwise 0.
    int64_t waves_per_eu;
};

// Describes a context's device. To plan for a host's own workers, change `processors`.
//
// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `context`: A context.
// - `info`: Read and written. Filled up to its `struct_size`. Its text is in static storage.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_context_get_device_info(const kvs_context* context, kvs_device_info* info);

// Says whether a device attends over a format at a head size.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `device`: A description.
// - `format`: A format (see codec.h).
// - `head_dim`: A positive head size.
// - `support`: Written. Receives a kvs_support.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_UNIMPLEMENTED for an unknown architecture.
kvs_error* kvs_device_supports(
    const kvs_device_info* device,
    const char* format,
    int64_t head_dim,
    int32_t* support);

// Makes a plan.
//
// Ownership: The caller owns the new handle.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `device`: A description.
// - `shape`: The calls that it is for.
// - `plan`: Written. Receives the handle; free it with kvs_plan_destroy().
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_UNIMPLEMENTED for an unknown architecture.
kvs_error* kvs_plan_create(
    const kvs_device_info* device,
    const kvs_plan_shape* shape,
    kvs_plan** plan);

// Frees a plan. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `plan`: A plan, or null.
void kvs_plan_destroy(kvs_plan* plan);

// Describes a plan.
//
// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `plan`: A plan.
// - `info`: Read and written. Filled up to its `struct_size`.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_plan_get_info(const kvs_plan* plan, kvs_plan_info* info);

// kvs_attention() within a plan's limits. Once the context's threads have started, a run that
// succeeds allocates nothing.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different workspaces and outputs.
//
// Parameters:
//
// - `context`: A context of the planned type and architecture.
// - `plan`: A plan.
// - `queries`: As for kvs_attention().
// - `offsets`: As for kvs_attention().
// - `keys`: As for kvs_attention(). On a GPU, a dense run with `slot_masks` or `position_offsets`
//   needs a plan with KVS_ATTEND_NAIVE.
// - `options`: Options, or null. `splits`, and the flags listed in kvs_plan_shape::flags, must be 0
//   or as planned.
// - `workspace`: At least `[workspace_bytes]` uint8, with any contents. It is overwritten.
// - `output`: As for kvs_attention().
// - `stream`: The device's stream, or null.
//
// Returns: Null, or an error of kvs_attention(); KVS_INVALID_ARGUMENT also for a call outside the
// plan or a short workspace.
kvs_error* kvs_plan_run(
    kvs_context* context,
    const kvs_plan* plan,
    const kvs_tensor* queries,
    const kvs_tensor* offsets,
    const kvs_keys* keys,
    const kvs_attend_options* options,
    const kvs_tensor* workspace,
    const kvs_tensor* output,
    void* stream);

// Starts a CPU run for the caller's own threads: it checks the arguments and records them in the
// workspace, and kvs_plan_run_part() does the work. The tensors' data, any page format and the
// workspace must stay as they are until all parts return.
//
// Ownership: Borrows the tensors' data, the context, the plan and any page format until all parts
// return.
//
// Thread safety: Any threads at once, with different workspaces and outputs.
//
// Parameters:
//
// - `context`: As for kvs_plan_run(). With one thread, it never starts another.
// - `plan`: A plan.
// - `queries`: As for kvs_attention().
// - `offsets`: As for kvs_attention().
// - `keys`: As for kvs_attention().
// - `options`: As for kvs_plan_run().
// - `workspace`: As for kvs_plan_run().
// - `output`: As for kvs_attention().
//
// Returns: Null, or an error of kvs_plan_run().
kvs_error* kvs_plan_begin(
    kvs_context* context,
    const kvs_plan* plan,
    const kvs_tensor* queries,
    const kvs_tensor* offsets,
    const kvs_keys* keys,
    const kvs_attend_options* options,
    const kvs_tensor* workspace,
    const kvs_tensor* output);

// Runs one part on the calling thread. Parts run in any order or at once, and never wait for each
// other; one that finishes early steals work from the others. The output is whole when all have
// returned. One part samples the whole of a KV head.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Different parts may run at once, after kvs_plan_begin() has returned.
//
// Parameters:
//
// - `plan`: The plan that began the run.
// - `workspace`: `[workspace_bytes]` uint8: the one given to kvs_plan_begin().
// - `part`: 0 to kvs_plan_info::parts - 1.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_FAILED_PRECONDITION if the workspace holds no run of
// this plan, or that part has been run.
kvs_error* kvs_plan_run_part(const kvs_plan* plan, const kvs_tensor* workspace, int64_t part);

// Identifies the input, such as an image, that a run of placeholder tokens stands for.
struct kvs_content {
    // The run's first position.
    int64_t first;
    // Its length, at least 1. It may reach past the prompt's end.
    int64_t count;
    // Such as SHA-256. Pad a shorter one with zeros.
    uint8_t hash[32];
};

// Everything that determines a sequence's keys and values, in host memory. Prompts share pages only
// if `model`, `adapter` and `salt` are each equal, and only up to the first difference in their
// token ids or contents. These are compared whole, not by a hash.
//
// A sequence and its forks remember the names (`model`, `adapter` and `salt`) and the contents that
// it was found, loaded or published with. A later publish or save uses those where the call leaves
// them out or gives them as empty, and is refused if the call gives different ones. It may add a
// name that the sequence lacks. To publish one prompt for several tenants, fork it first. The names
// outlast a miss and a cut to 0, so that a request can be retried. The contents past a cut are
// inherited too, unless the call gives its own.
struct kvs_prompt {
    // `sizeof(kvs_prompt)`.
    uint64_t struct_size;
    // `token_count` ids.
    const int32_t* token_ids;
    // 0 to 2^31 - 1.
    int64_t token_count;
    // Names the weights, in at most 65,536 bytes; "" by default.
    const char* model;
    // Likewise for any adapter. Name its weights, not its slot.
    const char* adapter;
    // Likewise, to keep tenants apart.
    const char* salt;
    // `content_count` runs, in order and not overlapping.
    const kvs_content* contents;
    // See `contents`.
    int64_t content_count;
};

// What kvs_prefix_get_usage() reports. The last four are totals since the cache was made.
struct kvs_prefix_usage {
    // Set by the caller to `sizeof(kvs_prefix_usage)`.
    uint64_t struct_size;
    // Stored prefixes.
    int64_t prefixes;
    // In the pages that they hold, each counted once.
    int64_t bytes_stored;
    // In stored pages that no sequence holds. A call can use these as well as `bytes_free`.
    int64_t bytes_evictable;
    // Calls of kvs_prefix_find() that made a sequence.
    int64_t lookups;
    // The sum of their prompts' lengths.
    int64_t tokens_asked;
    // The sum of their hits' lengths.
    int64_t tokens_found;
    // Evicted to make room, or by kvs_prefix_evict().
    int64_t bytes_evicted;
};

// Stores a sequence's first `token_count` tokens. It copies no page, and the sequence goes on as
// before. If the store already has pages for those tokens, sealed with the same divisors (see
// pages.h), it keeps those. Comparing divisors may wait for a GPU.
//
// A layer with a window or a compressor has freed its older tokens, so a hit can end only where the
// publisher still held the window before that point, which covers at least its last `max_rollback`
// tokens. Publish at each length that later requests will share, such as the end of a system
// prompt. Each such length keeps one window's pages.
//
// Ownership: Copies the prompt, and shares the sequence's pages.
//
// Thread safety: Reads the sequence: not while another call changes it.
//
// Parameters:
//
// - `sequence`: A sequence. It keeps its reservation.
// - `prompt`: Its tokens, or the first of them. Every layer must have reached that length.
// - `length`: Written. If not null, receives the length of the hit that this prompt now gives.
//
// Returns: Null, KVS_INVALID_ARGUMENT, KVS_OUT_OF_RANGE, KVS_FAILED_PRECONDITION if the sequence
// has another model, adapter, salt or contents, or an error of kvs_sequence_fork().
kvs_error* kvs_prefix_publish(kvs_sequence* sequence, const kvs_prompt* prompt, int64_t* length);

// Finds the longest stored prefix of a prompt from which every layer can resume. A hit ends at a
// multiple of KVS_PAGE_TOKENS or where a published prompt ended, unless that was within a sealed
// page. If it ends in sealed pages, its last 64 tokens have the format's error, where a fresh
// prefill would still hold them in 16 bits. The time that it takes depends on the prompt and not on
// the store.
//
// Ownership: The caller owns any new sequence, which keeps the cache alive.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `cache`: A cache.
// - `prompt`: A request. Leave out its last token, so that one remains to compute logits from.
// - `length`: Written. Receives the hit's length; 0 for none.
// - `sequence`: Written. Receives a sequence of that length, which shares the stored pages; free it
//   with kvs_sequence_destroy(). Or null, to get only the length, without marking the prefix as
//   recently used.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_prefix_find(
    kvs_cache* cache,
    const kvs_prompt* prompt,
    int64_t* length,
    kvs_sequence** sequence);

// Evicts the least recently used pages that no sequence holds.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `cache`: A cache.
// - `bytes`: How much to free; it stops sooner if nothing is left.
// - `freed`: Written. If not null, receives how much it freed.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_prefix_evict(kvs_cache* cache, int64_t bytes, int64_t* freed);

// Forgets every prefix, as after a change of weights. Sequences keep their pages.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `cache`: A cache.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_prefix_clear(kvs_cache* cache);

// Reports what the store holds and how often it has hit.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `cache`: A cache.
// - `usage`: Read and written. Filled up to its `struct_size`.
//
// Returns: Null, or KVS_INVALID_ARGUMENT.
kvs_error* kvs_prefix_get_usage(const kvs_cache* cache, kvs_prefix_usage* usage);

// A loaded profile. It never changes, so threads may share it.
typedef struct kvs_profile kvs_profile;

// One layer of a profile. Shapes and formats follow the rules of kvs_layer.
struct kvs_profile_layer {
    // Set by the caller to `sizeof(kvs_profile_layer)`.
    uint64_t struct_size;
    // 0 if the layer has no cache of its own. The other fields are then 0 or null.
    int64_t kv_heads;
    // The size of a key.
    int64_t key_dim;
    // The size of a value. To kvs_profile_save(), 0 is `key_dim`.
    int64_t value_dim;
    // The keys' format. To kvs_profile_save(), null is "fib4".
    const char* keys;
    // The values' format; likewise.
    const char* values;
    // As in kvs_sparse_options; 0 for dense attention.
    double budget_share;
};

// Loads a profile, and checks every layer.
//
// Ownership: The caller owns the new handle.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `path`: The file.
// - `profile`: Written. Receives the handle; free it with kvs_profile_destroy().
//
// Returns: Null; KVS_DATA_LOSS if the file is not a valid profile, with a message that names the
// file, the layer and the cause; KVS_UNIMPLEMENTED for a newer version; or a failure of the file
// system, as in file.h.
kvs_error* kvs_profile_load(const char* path, kvs_profile** profile);

// Frees a profile. It cannot fail.
//
// Ownership: Takes the handle.
//
// Thread safety: No other call may be using this handle.
//
// Parameters:
//
// - `profile`: A profile, or null.
void kvs_profile_destroy(kvs_profile* profile);

// Counts a profile's layers, those without a cache included. It cannot fail.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `profile`: A profile, or null.
//
// Returns: 1 to 4,096; 0 for null.
int64_t kvs_profile_layer_count(const kvs_profile* profile);

// Names the model that a profile was made for. It cannot fail.
//
// Ownership: The text belongs to the profile.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `profile`: A profile, or null.
//
// Returns: The name, or "". It may hold control characters, so escape them before printing.
const char* kvs_profile_model(const kvs_profile* profile);

// Describes one layer of a profile.
//
// Ownership: Borrows its arguments. The pointers in `info` belong to the profile.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `profile`: A profile.
// - `layer`: The layer's number in the model.
// - `info`: Read and written. Filled up to its `struct_size`.
//
// Returns: Null, KVS_INVALID_ARGUMENT or KVS_OUT_OF_RANGE.
kvs_error* kvs_profile_get_layer(
    const kvs_profile* profile,
    int64_t layer,
    kvs_profile_layer* info);

// Checks some layers and writes them as a profile. It replaces the file atomically, and a new file
// is private to its owner.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once.
//
// Parameters:
//
// - `path`: The file.
// - `layers`: `layer_count` pointers, one for each layer of the model.
// - `layer_count`: 1 to 4,096.
// - `model`: Names the model, in at most 4,096 bytes of UTF-8; or null.
//
// Returns: Null, KVS_INVALID_ARGUMENT, or a failure of the file system, as in file.h.
kvs_error* kvs_profile_save(
    const char* path,
    const kvs_profile_layer* const* layers,
    int64_t layer_count,
    const char* model);

// Finds the k largest scores of each row, largest first. Ties go to the lower index, and -0 equals
// +0. NaN is never chosen; minus infinity can be. Places that a row cannot fill get index -1 and
// value minus infinity. k is the width of `indices`, and may be 0 or exceed a row's length.
//
// Ownership: Borrows its arguments.
//
// Thread safety: Any threads at once, with different outputs.
//
// Parameters:
//
// - `context`: The device.
// - `scores`: `[rows, columns]` floats, with fewer than 2^31 columns.
// - `lengths`: `[rows]` int32 or int64, each 0 to `columns`: how much of each row counts. Or null.
// - `indices`: Output: `[rows, k]` int32 or int64.
// - `values`: Output: `[rows, k]` f32, or null.
// - `stream`: The device's stream, or null.
//
// Returns: Null, or KVS_INVALID_ARGUMENT. A GPU takes a row whose length is out of range as empty,
// and tells kvs_context_check().
kvs_error* kvs_top_k(
    kvs_context* context,
    const kvs_tensor* scores,
    const kvs_tensor* lengths,
    const kvs_tensor* indices,
    const kvs_tensor* values,
    void* stream);
"""

# In bytes, as the C compiler has them.
SIZES = {
    "kvs_device": 8,
    "kvs_dtype": 4,
    "kvs_tensor": 48,
    "kvs_attend_options": 136,
    "kvs_context_options": 56,
    "kvs_rope": 40,
    "kvs_layer": 104,
    "kvs_cache_options": 64,
    "kvs_cache_usage": 48,
    "kvs_layer_info": 88,
    "kvs_codec_options": 32,
    "kvs_codec_info": 40,
    "kvs_sparse_options": 88,
    "kvs_step_options": 56,
    "kvs_entry_pages": 56,
    "kvs_transform": 48,
    "kvs_open_windows": 40,
    "kvs_index_options": 48,
    "kvs_index_info": 104,
    "kvs_metadata": 16,
    "kvs_save_options": 80,
    "kvs_load_options": 48,
    "kvs_file_info": 112,
    "kvs_indexer_rows": 48,
    "kvs_page_format_options": 40,
    "kvs_seal_options": 32,
    "kvs_keys": 128,
    "kvs_latent_options": 48,
    "kvs_latent_keys": 48,
    "kvs_adapter": 32,
    "kvs_device_info": 72,
    "kvs_plan_shape": 136,
    "kvs_plan_info": 80,
    "kvs_content": 48,
    "kvs_prompt": 64,
    "kvs_prefix_usage": 64,
    "kvs_profile_layer": 56,
}
OFFSETS = {
    "kvs_device": {
        "type": 0,
        "id": 4,
    },
    "kvs_dtype": {
        "code": 0,
        "bits": 1,
        "lanes": 2,
    },
    "kvs_tensor": {
        "data": 0,
        "device": 8,
        "ndim": 16,
        "dtype": 20,
        "shape": 24,
        "strides": 32,
        "byte_offset": 40,
    },
    "kvs_attend_options": {
        "struct_size": 0,
        "flags": 8,
        "scale": 16,
        "softcap": 20,
        "sinks": 24,
        "lse": 32,
        "kv_offsets": 40,
        "splits": 48,
        "window": 56,
        "chunk": 64,
        "key_ranges": 72,
        "mask": 80,
        "alibi_slopes": 88,
        "threads": 96,
        "precision": 104,
        "positions": 112,
        "bias": 120,
        "sparse": 128,
    },
    "kvs_context_options": {
        "struct_size": 0,
        "device": 8,
        "threads": 16,
        "instruction_set": 24,
        "parallel_for": 32,
        "parallel_for_data": 40,
        "disabled_kernels": 48,
    },
    "kvs_rope": {
        "struct_size": 0,
        "frequencies": 8,
        "frequency_count": 16,
        "start": 24,
        "flags": 32,
    },
    "kvs_layer": {
        "struct_size": 0,
        "kv_heads": 8,
        "key_dim": 16,
        "value_dim": 24,
        "keys": 32,
        "values": 40,
        "window": 48,
        "flags": 56,
        "source_layer": 64,
        "index": 72,
        "ratio": 80,
        "rope": 88,
        "keep_first": 96,
    },
    "kvs_cache_options": {
        "struct_size": 0,
        "budget_bytes": 8,
        "max_tokens": 16,
        "max_sequences": 24,
        "recent_format": 32,
        "recent_tokens": 40,
        "max_rollback": 48,
        "seed": 56,
    },
    "kvs_cache_usage": {
        "struct_size": 0,
        "bytes_used": 8,
        "bytes_free": 16,
        "unsealed_pages": 24,
        "sealed_pages": 32,
        "sequences": 40,
    },
    "kvs_layer_info": {
        "struct_size": 0,
        "kv_heads": 8,
        "key_dim": 16,
        "value_dim": 24,
        "window": 32,
        "unsealed_page_bytes": 40,
        "sealed_page_bytes": 48,
        "kernel": 56,
        "ratio": 64,
        "keep_first": 72,
        "index": 80,
    },
    "kvs_codec_options": {
        "struct_size": 0,
        "seed": 8,
        "scale_rule": 16,
        "search_gains": 20,
        "restarts": 24,
        "iterations": 28,
    },
    "kvs_codec_info": {
        "struct_size": 0,
        "dim": 8,
        "record_bytes": 16,
        "block_size": 24,
        "codewords": 32,
    },
    "kvs_sparse_options": {
        "struct_size": 0,
        "budget_tokens": 8,
        "budget_share": 16,
        "seed": 24,
        "rule": 32,
        "flags": 40,
        "dense": 48,
        "tokens_read": 56,
        "sampled_share": 64,
        "positions": 72,
        "probabilities": 80,
    },
    "kvs_step_options": {
        "struct_size": 0,
        "max_batch": 8,
        "max_queries": 16,
        "max_keys": 24,
        "max_rows": 32,
        "workspace_bytes": 40,
        "flags": 48,
    },
    "kvs_entry_pages": {
        "struct_size": 0,
        "pages": 8,
        "page_table": 16,
        "codec": 24,
        "scales": 32,
        "step": 40,
        "layer": 48,
    },
    "kvs_transform": {
        "struct_size": 0,
        "flags": 8,
        "norm_weights": 16,
        "frequencies": 24,
        "snap": 32,
        "epsilon": 40,
    },
    "kvs_open_windows": {
        "struct_size": 0,
        "ratio": 8,
        "state": 16,
        "state_ids": 24,
        "lengths": 32,
    },
    "kvs_index_options": {
        "struct_size": 0,
        "format": 8,
        "value_format": 16,
        "seed": 24,
        "flags": 32,
        "layer": 40,
    },
    "kvs_index_info": {
        "struct_size": 0,
        "tokens": 8,
        "heads": 16,
        "first_head": 24,
        "layer": 32,
        "dim": 40,
        "value_dim": 48,
        "block_size": 56,
        "codewords": 64,
        "first_coded": 72,
        "end_coded": 80,
        "bytes": 88,
        "kernel": 96,
    },
    "kvs_metadata": {
        "key": 0,
        "value": 8,
    },
    "kvs_save_options": {
        "struct_size": 0,
        "model": 8,
        "adapter": 16,
        "metadata": 24,
        "metadata_count": 32,
        "token_ids": 40,
        "token_count": 48,
        "progress": 56,
        "progress_data": 64,
        "start": 72,
    },
    "kvs_load_options": {
        "struct_size": 0,
        "model": 8,
        "adapter": 16,
        "progress": 24,
        "progress_data": 32,
        "onto": 40,
    },
    "kvs_file_info": {
        "struct_size": 0,
        "kind": 8,
        "version": 12,
        "bytes": 16,
        "page_bytes": 24,
        "tokens": 32,
        "model": 40,
        "adapter": 48,
        "metadata": 56,
        "metadata_count": 64,
        "token_count": 72,
        "layers": 80,
        "recent_format": 88,
        "seed": 96,
        "start": 104,
    },
    "kvs_indexer_rows": {
        "struct_size": 0,
        "flags": 8,
        "queries": 16,
        "weights": 24,
        "cutoff": 32,
        "base": 40,
    },
    "kvs_page_format_options": {
        "struct_size": 0,
        "recent_format": 8,
        "seed": 16,
        "divisors": 24,
        "divisor_count": 32,
    },
    "kvs_seal_options": {
        "struct_size": 0,
        "flags": 8,
        "live_slots": 16,
        "threads": 24,
    },
    "kvs_keys": {
        "struct_size": 0,
        "keys": 8,
        "values": 16,
        "key_scales": 24,
        "value_scales": 32,
        "offsets": 40,
        "lengths": 48,
        "page_table": 56,
        "format": 64,
        "sealed": 72,
        "layer": 80,
        "slot_masks": 88,
        "position_offsets": 96,
        "rope": 104,
        "positions": 112,
        "bias": 120,
    },
    "kvs_latent_options": {
        "struct_size": 0,
        "indices": 8,
        "sinks": 16,
        "frequencies": 24,
        "lse": 32,
        "scale": 40,
    },
    "kvs_latent_keys": {
        "struct_size": 0,
        "latents": 8,
        "window": 16,
        "positions": 24,
        "entries": 32,
        "cutoff": 40,
    },
    "kvs_adapter": {
        "struct_size": 0,
        "a": 8,
        "b": 16,
        "alpha": 24,
    },
    "kvs_device_info": {
        "struct_size": 0,
        "type": 8,
        "architecture": 16,
        "processors": 24,
        "shared_bytes": 32,
        "disabled_kernels": 40,
        "failed_kernels": 48,
        "id": 56,
        "name": 64,
    },
    "kvs_plan_shape": {
        "struct_size": 0,
        "max_batch": 8,
        "max_queries": 16,
        "max_keys": 24,
        "q_heads": 32,
        "kv_heads": 40,
        "key_dim": 48,
        "value_dim": 56,
        "keys": 64,
        "values": 72,
        "window": 80,
        "splits": 88,
        "flags": 96,
        "precision": 104,
        "budget_tokens": 112,
        "budget_share": 120,
        "max_listed": 128,
    },
    "kvs_plan_info": {
        "struct_size": 0,
        "kernel": 8,
        "workspace_bytes": 16,
        "max_batch": 24,
        "max_queries": 32,
        "max_keys": 40,
        "splits": 48,
        "max_splits": 56,
        "parts": 64,
        "waves_per_eu": 72,
    },
    "kvs_content": {
        "first": 0,
        "count": 8,
        "hash": 16,
    },
    "kvs_prompt": {
        "struct_size": 0,
        "token_ids": 8,
        "token_count": 16,
        "model": 24,
        "adapter": 32,
        "salt": 40,
        "contents": 48,
        "content_count": 56,
    },
    "kvs_prefix_usage": {
        "struct_size": 0,
        "prefixes": 8,
        "bytes_stored": 16,
        "bytes_evictable": 24,
        "lookups": 32,
        "tokens_asked": 40,
        "tokens_found": 48,
        "bytes_evicted": 56,
    },
    "kvs_profile_layer": {
        "struct_size": 0,
        "kv_heads": 8,
        "key_dim": 16,
        "value_dim": 24,
        "keys": 32,
        "values": 40,
        "budget_share": 48,
    },
}
