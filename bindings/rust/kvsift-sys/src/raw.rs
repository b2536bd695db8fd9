// Made by `python -m bindings.generate`: do not edit.

use core::ffi::{c_char, c_void};
use core::marker::{PhantomData, PhantomPinned};
use core::mem::{offset_of, size_of, zeroed};

/// Changes when the ABI breaks. It is the number in the SONAME.
pub const KVS_VERSION_MAJOR: i64 = 0;

/// Changes when the ABI grows.
pub const KVS_VERSION_MINOR: i64 = 1;

/// Changes with fixes.
pub const KVS_VERSION_PATCH: i64 = 0;

/// Sets an option to zero, where 0 would select a default that is not zero.
pub const KVS_NONE: i64 = -1;

/// Tokens in a page.
pub const KVS_PAGE_TOKENS: i64 = 64;

/// Each run of this many positions is sampled separately, and may add one token to the read budget.
pub const KVS_WALK_TOKENS: i64 = 4096;

/// A read budget given as a share is never less than this many tokens.
pub const KVS_LEAST_SHARE_TOKENS: i64 = 256;

/// A sequence with more queries than this in one call is attended densely.
pub const KVS_MAX_SPARSE_QUERIES: i64 = 16;

/// The version of the format that this release writes, and the newest that it reads.
pub const KVS_FILE_VERSION: i64 = 2;

/// In an int32 or int64 page table, `KVS_SEALED_PAGE + i` stands for page i of the sealed pool.
pub const KVS_SEALED_PAGE: i64 = -2147483648;

/// The highest rank of an adapter.
pub const KVS_MAX_RANK: i64 = 512;

/// The id of a row that has no adapter.
pub const KVS_NO_ADAPTER: i64 = -1;

/// Bytes in kvs_content::hash.
pub const KVS_CONTENT_HASH_BYTES: i64 = 32;

/// The version of the profiles that this release writes, and the newest that it reads.
pub const KVS_PROFILE_VERSION: i64 = 1;

extern "C" {
    /// Names the release. It cannot fail.
    ///
    /// Ownership: The text is the library's; do not free it.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Returns: The loaded library's version as "major.minor.patch", in static storage.
    pub fn kvs_version() -> *const c_char;
}

/// Where memory lives, numbered as in DLPack.
pub type kvs_device_type = i32;
/// Host memory.
pub const KVS_DEVICE_CPU: kvs_device_type = 1;
/// An NVIDIA GPU.
pub const KVS_DEVICE_CUDA: kvs_device_type = 2;
/// Host memory that CUDA has pinned. Only a tensor can name it.
pub const KVS_DEVICE_CUDA_HOST: kvs_device_type = 3;
/// An AMD GPU.
pub const KVS_DEVICE_HIP: kvs_device_type = 10;
/// Host memory that HIP has pinned. Only a tensor can name it.
pub const KVS_DEVICE_HIP_HOST: kvs_device_type = 11;

/// Families of element types, numbered as in DLPack.
pub type kvs_type_code = i32;
/// Signed integers.
pub const KVS_TYPE_INT: kvs_type_code = 0;
/// Unsigned integers.
pub const KVS_TYPE_UINT: kvs_type_code = 1;
/// IEEE floats: f16 and f32.
pub const KVS_TYPE_FLOAT: kvs_type_code = 2;
/// bf16.
pub const KVS_TYPE_BFLOAT: kvs_type_code = 4;
/// One byte, zero or not.
pub const KVS_TYPE_BOOL: kvs_type_code = 6;
/// fp8.
pub const KVS_TYPE_FLOAT8_E4M3FN: kvs_type_code = 10;

/// A device.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_device {
    /// A kvs_device_type.
    pub r#type: i32,
    /// Which device of that type.
    pub id: i32,
}
impl Default for kvs_device {
    fn default() -> Self {
        unsafe { zeroed() }
    }
}
const _: () = {
    assert!(size_of::<kvs_device>() == 8);
    assert!(offset_of!(kvs_device, r#type) == 0);
    assert!(offset_of!(kvs_device, id) == 4);
};

/// An element type.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_dtype {
    /// A kvs_type_code.
    pub code: u8,
    /// Bits in one element.
    pub bits: u8,
    /// Must be 1.
    pub lanes: u16,
}
impl Default for kvs_dtype {
    fn default() -> Self {
        unsafe { zeroed() }
    }
}
const _: () = {
    assert!(size_of::<kvs_dtype>() == 4);
    assert!(offset_of!(kvs_dtype, code) == 0);
    assert!(offset_of!(kvs_dtype, bits) == 1);
    assert!(offset_of!(kvs_dtype, lanes) == 2);
};

/// A view of the caller's memory. A `DLTensor*` can be cast to a pointer to this.
///
/// "Floats" in this API means f32, f16 or bf16. Elements are aligned to their size, and a vector's
/// elements (the last axis) are adjacent unless a call says otherwise. Other axes may have any
/// stride. An output overlaps neither itself nor an input. Floats are rounded to nearest even, and
/// a result that is too large for its type becomes infinite.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_tensor {
    /// May be null only when there are no elements.
    pub data: *mut c_void,
    /// The context's; pinned memory counts as the CPU's.
    pub device: kvs_device,
    /// The number of axes.
    pub ndim: i32,
    /// The element type.
    pub dtype: kvs_dtype,
    /// `ndim` sizes, in host memory.
    pub shape: *const i64,
    /// `ndim` steps in elements, or null for compact row-major.
    pub strides: *const i64,
    /// Added to `data`.
    pub byte_offset: u64,
}
impl Default for kvs_tensor {
    fn default() -> Self {
        unsafe { zeroed() }
    }
}
const _: () = {
    assert!(size_of::<kvs_tensor>() == 48);
    assert!(offset_of!(kvs_tensor, data) == 0);
    assert!(offset_of!(kvs_tensor, device) == 8);
    assert!(offset_of!(kvs_tensor, ndim) == 16);
    assert!(offset_of!(kvs_tensor, dtype) == 20);
    assert!(offset_of!(kvs_tensor, shape) == 24);
    assert!(offset_of!(kvs_tensor, strides) == 32);
    assert!(offset_of!(kvs_tensor, byte_offset) == 40);
};

/// Bits of kvs_attend_options::flags.
pub type kvs_attend_flag = u64;
/// On a cache, attend to the new keys, but do not keep them.
pub const KVS_ATTEND_NO_APPEND: kvs_attend_flag = 1;
/// A query sees later keys too.
pub const KVS_ATTEND_NOT_CAUSAL: kvs_attend_flag = 2;
/// A sequence gets the same bits whatever the thread count and the rest of the batch, on one
/// instruction set. They still depend on how a prompt is cut into chunks, and on a GPU on whether
/// rows are contiguous and aligned. Shared pages are then read by each sequence, not once for the
/// batch.
pub const KVS_ATTEND_DETERMINISTIC: kvs_attend_flag = 4;
/// Use the slow reference kernel: all scores, a softmax, then the product with the values. Not for
/// sparse or listed attention.
pub const KVS_ATTEND_NAIVE: kvs_attend_flag = 8;
/// Tree attention, for speculative decoding. A sequence's n queries and its last n keys belong to
/// draft tokens, and `mask` has columns for just those n keys. A parent comes before its children,
/// and a draft sees itself and its ancestors. For windows, chunks and ALiBi, a draft's position is
/// its parent's plus 1. Nothing is appended.
pub const KVS_ATTEND_TREE: kvs_attend_flag = 16;
/// Makes `chunk` add keys, not hide them, as in block-causal models: a query sees its whole chunk,
/// and also what the causal mask and `window` allow. Padding and hidden slots stay hidden.
pub const KVS_ATTEND_CHUNK_REVEALS: kvs_attend_flag = 32;
/// Makes a bool `mask` add keys, not hide them: a query sees those that it marks, and also what the
/// causal mask, `window` and `chunk` allow. Padding and hidden slots stay hidden. Not with
/// KVS_ATTEND_TREE.
pub const KVS_ATTEND_MASK_REVEALS: kvs_attend_flag = 64;
/// On an NVIDIA Hopper GPU, use FlashAttention-3 for the calls that it can serve; a plan's `kernel`
/// tells which. It runs only on request. The first such call on a device runs its self-check, and
/// waits for that. Other devices ignore it.
pub const KVS_ATTEND_HOPPER: kvs_attend_flag = 128;

/// What a prompt's keys and values are multiplied in.
pub type kvs_precision = i32;
/// Floats, or integers that lose little beside a sealed format's own error.
pub const KVS_PRECISION_DEFAULT: kvs_precision = 0;
/// On a CPU, round queries, keys, values and weights to 8-bit integers, which makes a long prompt
/// faster. Keys are first centred, and their outlier channels scaled down, as for sealing. On
/// Gaussian inputs the relative error is about 2%, and it grows with the spread of the scores. What
/// a cache stores is not rounded. A GPU ignores the option.
///
/// These are not rounded:
///
/// a sequence's first 64 keys, and each run of 64 within 32 positions of a block of up to 192
/// queries, since they hold much of the weight;
///
/// a sequence, or its last block, with under 96 query rows for each KV head (240 over fib6 and fib8
/// pages), since packing would cost more than it saves;
///
/// sealed pages whose values are a slice of their keys, and heads whose `key_dim + value_dim`
/// passes 1,706;
///
/// a call that is naive, or reads a sample or a list of positions.
///
/// Keys and values are packed once for all the queries, in up to 48 MiB of scratch. Any that do not
/// fit are packed again for each block of queries. Sealed pages with both sides in fib1 to fib5 use
/// the same kernel without this option, within FibQuant's bounds on the error.
pub const KVS_PRECISION_INT8: kvs_precision = 1;

/// Options of an attention call. `count` is the number of sequences in its batch.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_attend_options {
    /// `sizeof(kvs_attend_options)`.
    pub struct_size: u64,
    /// kvs_attend_flag bits.
    pub flags: u64,
    /// Multiplies each score; `1 / sqrt(key_dim)` by default.
    pub scale: f32,
    /// If not 0, a score s becomes `softcap * tanh(s / softcap)`.
    pub softcap: f32,
    /// `[q_heads]` f32 attention sinks, or null: `exp(sink)` is added to its head's softmax
    /// denominator.
    pub sinks: *const kvs_tensor,
    /// Output: the log-sum-exp (natural log) of each query head, as f32 in the queries' shape
    /// without its last axis; or null.
    pub lse: *const kvs_tensor,
    /// On a cache, `count + 1` offsets of each sequence's rows in the new keys and values; or null
    /// if they are the same as the queries' offsets.
    pub kv_offsets: *const i64,
    /// Split-K: splits each head's keys into this many parts, at most 256. By default, enough to
    /// keep every thread busy.
    pub splits: i64,
    /// If not 0, the query at q sees only keys after `q - window`. This only masks old tokens. A
    /// cache layer's own window applies as well, and frees them, so no mask can show them again.
    pub window: i64,
    /// If not 0, the query at q sees only keys k with `k / chunk == q / chunk`.
    pub chunk: i64,
    /// Padding: `[count, 2]` int32 or int64. A sequence's keys outside `[first, end)` are always
    /// hidden; the others keep their positions. Or null.
    pub key_ranges: *const kvs_tensor,
    /// Bool, in which true is visible; or floats, finite or minus infinity, that are added to the
    /// scores; or null. It may have any strides. An axis of size 1, or a missing first one, is
    /// broadcast. Among floats only minus infinity hides a key. The type's lowest number also gives
    /// a weight of 0, but its key is read, and a row of nothing else does not count as empty.
    ///
    /// If it has four axes, or the queries have a batch axis, it is
    /// `[count, q_heads, queries, keys]`, sized for the longest sequence. Otherwise it is
    /// `[q_heads, rows, keys]`, with a row for each packed query. Column j is then row j of packed
    /// keys, or position j in any other layout.
    pub mask: *const kvs_tensor,
    /// ALiBi: `[q_heads]` f32, or null. `slope * |q - k|` is subtracted from each score.
    pub alibi_slopes: *const kvs_tensor,
    /// The most threads that this call may use. 0, or more than the context has, is all of them. A
    /// GPU has no use for it.
    pub threads: i64,
    /// A kvs_precision.
    pub precision: i64,
    /// On a cache or in a step, `[rows, lists, width]` or null: the only cached positions that each
    /// query attends to, under the rules of kvs_batch_attend_positions(). Not for a sparse call.
    pub positions: *const kvs_tensor,
    /// The same shape in f32, added to the scores of `positions`; or null.
    pub bias: *const kvs_tensor,
    /// A read budget, or null. With one, the call samples as kvs_batch_attend_sparse() and
    /// kvs_attention_sparse() do. A plan's run takes its read budget here.
    pub sparse: *const kvs_sparse_options,
}
impl Default for kvs_attend_options {
    fn default() -> Self {
        Self { struct_size: 136, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_attend_options>() == 136);
    assert!(offset_of!(kvs_attend_options, struct_size) == 0);
    assert!(offset_of!(kvs_attend_options, flags) == 8);
    assert!(offset_of!(kvs_attend_options, scale) == 16);
    assert!(offset_of!(kvs_attend_options, softcap) == 20);
    assert!(offset_of!(kvs_attend_options, sinks) == 24);
    assert!(offset_of!(kvs_attend_options, lse) == 32);
    assert!(offset_of!(kvs_attend_options, kv_offsets) == 40);
    assert!(offset_of!(kvs_attend_options, splits) == 48);
    assert!(offset_of!(kvs_attend_options, window) == 56);
    assert!(offset_of!(kvs_attend_options, chunk) == 64);
    assert!(offset_of!(kvs_attend_options, key_ranges) == 72);
    assert!(offset_of!(kvs_attend_options, mask) == 80);
    assert!(offset_of!(kvs_attend_options, alibi_slopes) == 88);
    assert!(offset_of!(kvs_attend_options, threads) == 96);
    assert!(offset_of!(kvs_attend_options, precision) == 104);
    assert!(offset_of!(kvs_attend_options, positions) == 112);
    assert!(offset_of!(kvs_attend_options, bias) == 120);
    assert!(offset_of!(kvs_attend_options, sparse) == 128);
};

/// Why a call failed. The caller owns it, and any thread may read it.
#[repr(C)]
pub struct kvs_error {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// Kinds of failure, numbered as Abseil and gRPC number them.
pub type kvs_code = i32;
/// No error.
pub const KVS_OK: kvs_code = 0;
/// The caller's progress function asked to stop.
pub const KVS_CANCELLED: kvs_code = 1;
/// A shape, type, option or value breaks a rule.
pub const KVS_INVALID_ARGUMENT: kvs_code = 3;
/// A file or folder does not exist.
pub const KVS_NOT_FOUND: kvs_code = 5;
/// The file system refused access.
pub const KVS_PERMISSION_DENIED: kvs_code = 7;
/// The cache's capacity, the memory or the disk is used up.
pub const KVS_RESOURCE_EXHAUSTED: kvs_code = 8;
/// The object's state does not allow the call.
pub const KVS_FAILED_PRECONDITION: kvs_code = 9;
/// A layer or position does not exist.
pub const KVS_OUT_OF_RANGE: kvs_code = 11;
/// This build or processor lacks what was asked for.
pub const KVS_UNIMPLEMENTED: kvs_code = 12;
/// A fault in kvsift, or a GPU has failed.
pub const KVS_INTERNAL: kvs_code = 13;
/// A GPU is not there, or a file failed in another way.
pub const KVS_UNAVAILABLE: kvs_code = 14;
/// A file is damaged, cut short or not kvsift's.
pub const KVS_DATA_LOSS: kvs_code = 15;

extern "C" {
    /// Tells an error's kind. It cannot fail.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `error`: An error, or null.
    ///
    /// Returns: Its kvs_code; KVS_OK for null.
    pub fn kvs_error_code(error: *const kvs_error) -> i32;
}

extern "C" {
    /// Tells an error's cause. It cannot fail.
    ///
    /// Ownership: The text belongs to the error.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `error`: An error, or null.
    ///
    /// Returns: Text that names the argument, its value and the rule; "" for null. It lives as long
    /// as the error.
    pub fn kvs_error_message(error: *const kvs_error) -> *const c_char;
}

extern "C" {
    /// Tells which request of a batch an error is about, such as the one whose row holds a NaN. If
    /// several are at fault, it names one. On a GPU, kvs_context_check() names the first whose keys
    /// or values could not be stored, or whose listed positions were bad. It cannot fail.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `error`: An error, or null.
    ///
    /// Returns: An index into the call's `sequences`, or into those of its step; KVS_NONE for null,
    /// or if no one sequence is the cause.
    pub fn kvs_error_sequence(error: *const kvs_error) -> i64;
}

extern "C" {
    /// Frees an error. It cannot fail.
    ///
    /// Ownership: Takes the error.
    ///
    /// Thread safety: No other call may be using this error.
    ///
    /// Parameters:
    ///
    /// - `error`: An error, or null.
    pub fn kvs_error_destroy(error: *mut kvs_error);
}

/// A device and its threads. Any number of threads may share one; a call that finds the built-in
/// workers busy runs on its own thread.
///
/// The workers start on first use, spin for 100 microseconds after a call, and then sleep. They
/// take none of the host's signals. A context with more threads than processors does not spin, and
/// runs at most two for each processor. A child of `fork` starts its own workers when it first
/// needs them. Workers inherit the CPU affinity of the thread that starts them if it covers at
/// least `threads` processors, and otherwise run on any of the process's. On Windows, the library
/// stays loaded once it has started a worker.
#[repr(C)]
pub struct kvs_context {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// One share of a call's work.
///
/// Parameters:
///
/// - `task_data`: What kvsift passed to the parallel-for.
/// - `index`: Which share to run.
pub type kvs_task_fn = Option<unsafe extern "C" fn(task_data: *mut c_void, index: i64)>;

/// A host's parallel-for. It calls `task(task_data, i)` once for each `i` in `[0, count)`, in any
/// order and on any threads, and returns when all have returned. Tasks never wait for each other.
///
/// Parameters:
///
/// - `user_data`: kvs_context_options::parallel_for_data.
/// - `count`: The number of tasks, at most kvs_context_options::threads.
/// - `task`: The function to call.
/// - `task_data`: Its first argument.
pub type kvs_parallel_for_fn = Option<unsafe extern "C" fn(user_data: *mut c_void, count: i64, task: kvs_task_fn, task_data: *mut c_void)>;

/// A host's limit on threads, such as `omp_get_max_threads`.
///
/// Returns: How many threads the calling thread's parallel regions have.
pub type kvs_thread_count_fn = Option<unsafe extern "C" fn() -> i32>;

/// A GPU's families of fast kernels. General kernels stand in for one that is switched off.
pub type kvs_kernel_family = i32;
/// FlashAttention-2.
pub const KVS_KERNELS_PREFILL: kvs_kernel_family = 1;
/// Split-K decode.
pub const KVS_KERNELS_DECODE: kvs_kernel_family = 2;
/// FlashAttention-3.
pub const KVS_KERNELS_HOPPER: kvs_kernel_family = 4;
/// The scan of a small index.
pub const KVS_KERNELS_SCAN: kvs_kernel_family = 8;
/// Indexer scores on matrix instructions.
pub const KVS_KERNELS_INDEXER: kvs_kernel_family = 16;
/// Latent attention on matrix instructions.
pub const KVS_KERNELS_LATENT: kvs_kernel_family = 32;
/// Vectorised matrix-vector products.
pub const KVS_KERNELS_GEMV: kvs_kernel_family = 64;

/// Options of kvs_context_create().
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_context_options {
    /// `sizeof(kvs_context_options)`.
    pub struct_size: u64,
    /// "cpu", the default; or "cuda" or "hip", optionally with a device's number, as in "cuda:1". A
    /// GPU ignores `threads`, `instruction_set`, `parallel_for` and `parallel_for_data`.
    pub device: *const c_char,
    /// Threads that work on a call, the caller's included: at most 1,024. By default, the
    /// processors that this process may use, within the quotas of its cgroup and that group's
    /// parents, or of its job on Windows. On macOS, efficiency cores are left out. Pinning only the
    /// calling thread does not lower that. If OpenMP has pinned the caller, the processors are
    /// OpenMP's places, up to `OMP_NUM_THREADS`.
    pub threads: i64,
    /// One of kvs_instruction_set()'s names. By default, the environment's `KVSIFT_ISA`, or else
    /// the fastest.
    pub instruction_set: *const c_char,
    /// If set, kvsift starts no thread and calls this.
    pub parallel_for: kvs_parallel_for_fn,
    /// Passed to `parallel_for`.
    pub parallel_for_data: *mut c_void,
    /// kvs_kernel_family bits: a GPU's fast kernels that are never to be launched.
    pub disabled_kernels: u64,
}
impl Default for kvs_context_options {
    fn default() -> Self {
        Self { struct_size: 56, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_context_options>() == 56);
    assert!(offset_of!(kvs_context_options, struct_size) == 0);
    assert!(offset_of!(kvs_context_options, device) == 8);
    assert!(offset_of!(kvs_context_options, threads) == 16);
    assert!(offset_of!(kvs_context_options, instruction_set) == 24);
    assert!(offset_of!(kvs_context_options, parallel_for) == 32);
    assert!(offset_of!(kvs_context_options, parallel_for_data) == 40);
    assert!(offset_of!(kvs_context_options, disabled_kernels) == 48);
};

extern "C" {
    /// Lists the instruction sets that this build can run on this processor, fastest first. The
    /// names are "avx512vnni" (with VBMI), "avx512", "avx2", "ssse3", "neon_i8mm" (with bf16),
    /// "neon_dot" and "neon". It cannot fail.
    ///
    /// Ownership: The text is the library's; do not free it.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `index`: Counts from 0.
    ///
    /// Returns: A name in static storage, or null past the end.
    pub fn kvs_instruction_set(index: i64) -> *const c_char;
}

extern "C" {
    /// Measures the most memory that this process can use, as for choosing a cache's capacity: the
    /// machine's, within the limits of the process and of its cgroup and that group's parents, or
    /// its job on Windows.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `bytes`: Written. Receives the size, which includes what is in use.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_host_memory(bytes: *mut i64) -> *mut kvs_error;
}

extern "C" {
    /// Makes a context. The first for a GPU loads its backend library, from beside this one or from
    /// the folder in `KVSIFT_BACKEND_PATH`, and checks each family of fast kernels on a small known
    /// case. kvs_device_info::failed_kernels reports the families that failed and were switched
    /// off.
    ///
    /// Ownership: The caller owns the new handle. `parallel_for` and its data must outlive it and
    /// all that is made from it.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `options`: Options, or null.
    /// - `context`: Written. Receives the handle; free it with kvs_context_destroy().
    ///
    /// Returns: Null; KVS_UNIMPLEMENTED for an unknown device, a missing backend library or an
    /// instruction set that the processor lacks; or KVS_UNAVAILABLE without a driver or such a GPU.
    pub fn kvs_context_create(
        options: *const kvs_context_options,
        context: *mut *mut kvs_context,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Frees the handle. The threads stop once its codecs and caches are gone too. It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `context`: A context, or null.
    pub fn kvs_context_destroy(context: *mut kvs_context);
}

extern "C" {
    /// Moves a context's work to the host's OpenMP threads, so that two pools do not compete for
    /// the processors. From now on each call, also on what was made from the context, runs on the
    /// calling thread's team and takes at most `count()` threads. The runtime is the one that
    /// `count`'s library uses. If that has none, and in a child of `fork`, where OpenMP may hang,
    /// the built-in workers run within the same count. A context with a `parallel_for` takes only
    /// the count, and a GPU's neither. If a busy machine keeps one of the team waiting for over a
    /// millisecond, short calls run on the caller's thread alone for a while.
    ///
    /// Ownership: `count` must outlive the context and all that is made from it.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: A context.
    /// - `count`: Called several times in each call, on the caller's thread.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_context_use_openmp(
        context: *mut kvs_context,
        count: kvs_thread_count_fn,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Counts a context's threads. It cannot fail.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: A context.
    ///
    /// Returns: How many threads would work on this thread's next call; 0 for null.
    pub fn kvs_context_threads(context: *const kvs_context) -> i64;
}

extern "C" {
    /// Names a context's kernels. It cannot fail.
    ///
    /// Ownership: The text is the library's; do not free it.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: A context.
    ///
    /// Returns: The instruction set or GPU architecture that its kernels use, in static storage; ""
    /// for a null context.
    pub fn kvs_context_instruction_set(context: *const kvs_context) -> *const c_char;
}

/// A pool of pages. Different threads may use different sequences of one cache at once.
#[repr(C)]
pub struct kvs_cache {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// Bits of kvs_rope::flags.
pub type kvs_rope_flag = u64;
/// Pair i is channels `start + 2 * i` and the next, as in GPT-J. Otherwise it is `start + i` and
/// `start + i + frequency_count`, as in GPT-NeoX.
pub const KVS_ROPE_INTERLEAVED: kvs_rope_flag = 1;

/// How a layer's rotary position embedding turns a key. One more position turns pair i by the angle
/// `a = frequencies[i]`, which maps (x, y) to `(x cos a - y sin a, x sin a + y cos a)`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_rope {
    /// `sizeof(kvs_rope)`.
    pub struct_size: u64,
    /// `frequency_count` angles in host memory, in radians a position, of magnitude at most 2^20.
    pub frequencies: *const f64,
    /// The number of pairs, at least 1.
    pub frequency_count: i64,
    /// The first of the `2 * frequency_count` channels that turn.
    pub start: i64,
    /// kvs_rope_flag bits.
    pub flags: u64,
}
impl Default for kvs_rope {
    fn default() -> Self {
        Self { struct_size: 40, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_rope>() == 40);
    assert!(offset_of!(kvs_rope, struct_size) == 0);
    assert!(offset_of!(kvs_rope, frequencies) == 8);
    assert!(offset_of!(kvs_rope, frequency_count) == 16);
    assert!(offset_of!(kvs_rope, start) == 24);
    assert!(offset_of!(kvs_rope, flags) == 32);
};

/// Bits of kvs_layer::flags.
pub type kvs_layer_flag = u64;
/// Cross-layer KV sharing: the layer stores nothing and reads kvs_layer::source_layer, whose shape,
/// formats and window it has. Its own `window` is 0 or the same, and its other fields are not read.
/// Attend to it after its source has appended, and pass no new keys.
pub const KVS_LAYER_SHARED: kvs_layer_flag = 1;
/// Values are the first `value_dim` channels of the keys, as in MLA, and are not stored. Calls take
/// a null `values`.
pub const KVS_LAYER_VALUES_IN_KEYS: kvs_layer_flag = 2;

/// Describes one layer.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_layer {
    /// `sizeof(kvs_layer)`.
    pub struct_size: u64,
    /// 1 to 1,024.
    pub kv_heads: i64,
    /// A multiple of 8, up to 1,024.
    pub key_dim: i64,
    /// Likewise; `key_dim` by default.
    pub value_dim: i64,
    /// The keys' format (see codec.h); "fib4" by default.
    pub keys: *const c_char,
    /// The values' format; "fib4" by default.
    pub values: *const c_char,
    /// If not 0, a query sees this many tokens, its own included, and older pages are freed. They
    /// are freed during an append, so pass a long chunk's keys together with its queries: attending
    /// after a separate append is refused if it needs a freed token. If other layers share this
    /// one, old pages are kept until the next append so that those layers can read them, and
    /// `max_tokens` sizes the layer as if it had no window.
    pub window: i64,
    /// kvs_layer_flag bits.
    pub flags: u64,
    /// With KVS_LAYER_SHARED, the earlier layer to read.
    pub source_layer: i64,
    /// The FibQuant format of an index over the sealed keys, which sparse attention needs; or null.
    /// With one, f32, f16 and bf16 pages are sealed too, though their tokens stay as they are.
    pub index: *const c_char,
    /// If not 0, makes this an entry layer, which stores one entry for every `ratio` tokens. Fill
    /// it with kvs_batch_append() at ratio 1, or kvs_batch_compress() at 4 or 128. It has one head
    /// and no index, its values are its keys' first channels, and only ratio 1 may have a window.
    /// `keys` is "bf16" by default, and may be any codec's format but "fp8". The raw tokens that
    /// await compression count against the capacity too.
    pub ratio: i64,
    /// How the model has turned the keys that it appends, for kvs_sequence_shift(); or null. With
    /// KVS_LAYER_VALUES_IN_KEYS, its channels must follow the values'. The two channels of a pair
    /// get one divisor. An entry layer takes none.
    pub rope: *const kvs_rope,
    /// With a `window`, every query also sees this many first tokens, whose pages are neither freed
    /// nor sealed. A call's own window, chunks and masks can still hide them, and a search of the
    /// index leaves them out once pages are freed. An entry layer keeps none.
    pub keep_first: i64,
}
impl Default for kvs_layer {
    fn default() -> Self {
        Self { struct_size: 104, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_layer>() == 104);
    assert!(offset_of!(kvs_layer, struct_size) == 0);
    assert!(offset_of!(kvs_layer, kv_heads) == 8);
    assert!(offset_of!(kvs_layer, key_dim) == 16);
    assert!(offset_of!(kvs_layer, value_dim) == 24);
    assert!(offset_of!(kvs_layer, keys) == 32);
    assert!(offset_of!(kvs_layer, values) == 40);
    assert!(offset_of!(kvs_layer, window) == 48);
    assert!(offset_of!(kvs_layer, flags) == 56);
    assert!(offset_of!(kvs_layer, source_layer) == 64);
    assert!(offset_of!(kvs_layer, index) == 72);
    assert!(offset_of!(kvs_layer, ratio) == 80);
    assert!(offset_of!(kvs_layer, rope) == 88);
    assert!(offset_of!(kvs_layer, keep_first) == 96);
};

/// Options of kvs_cache_create(). Give `budget_bytes` or `max_tokens`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_cache_options {
    /// `sizeof(kvs_cache_options)`.
    pub struct_size: u64,
    /// The capacity in bytes, at most 2^44. Memory is committed only as it is used, except on an
    /// AMD GPU. On the CPU, so is address space.
    pub budget_bytes: i64,
    /// Sizes the capacity to hold this many tokens in every layer, in all sequences together.
    /// Unsealed pages that a live sequence shares with the prefix store cannot be reused. So in a
    /// nearly full cache, a sequence that has published may need up to `recent_tokens` of room
    /// beyond this, and is refused without it.
    pub max_tokens: i64,
    /// With `max_tokens`, how many sequences those tokens may be spread over; 16 by default. It
    /// sizes the capacity and limits nothing else.
    pub max_sequences: i64,
    /// The type of unsealed pages and page means: "f16", the default, or "bf16".
    pub recent_format: *const c_char,
    /// A page is sealed once this many tokens follow it; 64 by default, or KVS_NONE.
    pub recent_tokens: i64,
    /// Truncating by up to this many tokens restores the earlier state exactly, because no page is
    /// sealed, or freed by a window, until this many more tokens have arrived; 64 by default, or
    /// KVS_NONE.
    pub max_rollback: i64,
    /// Chooses the rotation.
    pub seed: u64,
}
impl Default for kvs_cache_options {
    fn default() -> Self {
        Self { struct_size: 64, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_cache_options>() == 64);
    assert!(offset_of!(kvs_cache_options, struct_size) == 0);
    assert!(offset_of!(kvs_cache_options, budget_bytes) == 8);
    assert!(offset_of!(kvs_cache_options, max_tokens) == 16);
    assert!(offset_of!(kvs_cache_options, max_sequences) == 24);
    assert!(offset_of!(kvs_cache_options, recent_format) == 32);
    assert!(offset_of!(kvs_cache_options, recent_tokens) == 40);
    assert!(offset_of!(kvs_cache_options, max_rollback) == 48);
    assert!(offset_of!(kvs_cache_options, seed) == 56);
};

/// What kvs_cache_get_usage() reports. A page that sequences share counts once.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_cache_usage {
    /// Set by the caller to `sizeof(kvs_cache_usage)`.
    pub struct_size: u64,
    /// In pages that are held or reserved: codes, scales, means, index.
    pub bytes_used: i64,
    /// The capacity less `bytes_used`.
    pub bytes_free: i64,
    /// Held or reserved, over all layers.
    pub unsealed_pages: i64,
    /// Held or reserved, over all layers.
    pub sealed_pages: i64,
    /// Live sequences.
    pub sequences: i64,
}
impl Default for kvs_cache_usage {
    fn default() -> Self {
        Self { struct_size: 48, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_cache_usage>() == 48);
    assert!(offset_of!(kvs_cache_usage, struct_size) == 0);
    assert!(offset_of!(kvs_cache_usage, bytes_used) == 8);
    assert!(offset_of!(kvs_cache_usage, bytes_free) == 16);
    assert!(offset_of!(kvs_cache_usage, unsealed_pages) == 24);
    assert!(offset_of!(kvs_cache_usage, sealed_pages) == 32);
    assert!(offset_of!(kvs_cache_usage, sequences) == 40);
};

/// What kvs_cache_get_layer_info() reports. A shared layer reports its source.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_layer_info {
    /// Set by the caller to `sizeof(kvs_layer_info)`.
    pub struct_size: u64,
    /// As described.
    pub kv_heads: i64,
    /// As described.
    pub key_dim: i64,
    /// As described, or its default.
    pub value_dim: i64,
    /// As described.
    pub window: i64,
    /// One unsealed page, all heads.
    pub unsealed_page_bytes: i64,
    /// One sealed page, all heads; 0 if the layer never seals.
    pub sealed_page_bytes: i64,
    /// The kernels that attend to its keys and values, such as "avx2 fib4:int8 fib4:int8". It lives
    /// as long as the cache.
    pub kernel: *const c_char,
    /// As described.
    pub ratio: i64,
    /// As described, or 0 without a window.
    pub keep_first: i64,
    /// The index's format, or "". It lives as long as the cache.
    pub index: *const c_char,
}
impl Default for kvs_layer_info {
    fn default() -> Self {
        Self { struct_size: 88, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_layer_info>() == 88);
    assert!(offset_of!(kvs_layer_info, struct_size) == 0);
    assert!(offset_of!(kvs_layer_info, kv_heads) == 8);
    assert!(offset_of!(kvs_layer_info, key_dim) == 16);
    assert!(offset_of!(kvs_layer_info, value_dim) == 24);
    assert!(offset_of!(kvs_layer_info, window) == 32);
    assert!(offset_of!(kvs_layer_info, unsealed_page_bytes) == 40);
    assert!(offset_of!(kvs_layer_info, sealed_page_bytes) == 48);
    assert!(offset_of!(kvs_layer_info, kernel) == 56);
    assert!(offset_of!(kvs_layer_info, ratio) == 64);
    assert!(offset_of!(kvs_layer_info, keep_first) == 72);
    assert!(offset_of!(kvs_layer_info, index) == 80);
};

extern "C" {
    /// Makes an empty cache.
    ///
    /// Ownership: The caller owns the new handle, which keeps the context alive.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that holds the pages.
    /// - `layers`: `layer_count` pointers to descriptors; the same pointer may repeat.
    /// - `layer_count`: 1 to 4,096.
    /// - `options`: Options.
    /// - `cache`: Written. Receives the handle; free it with kvs_cache_destroy().
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_RESOURCE_EXHAUSTED if a GPU cannot reserve
    /// address space for the capacity.
    pub fn kvs_cache_create(
        context: *mut kvs_context,
        layers: *const *const kvs_layer,
        layer_count: i64,
        options: *const kvs_cache_options,
        cache: *mut *mut kvs_cache,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Frees the handle. The pages go once its sequences are gone too. It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `cache`: A cache, or null.
    pub fn kvs_cache_destroy(cache: *mut kvs_cache);
}

extern "C" {
    /// Reports how much of the capacity is in use.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `cache`: A cache.
    /// - `usage`: Read and written. Filled up to its `struct_size`.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_cache_get_usage(
        cache: *const kvs_cache,
        usage: *mut kvs_cache_usage,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Describes a layer.
    ///
    /// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `cache`: A cache.
    /// - `layer`: Counts from 0.
    /// - `info`: Read and written. Filled up to its `struct_size`.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT or KVS_OUT_OF_RANGE.
    pub fn kvs_cache_get_layer_info(
        cache: *const kvs_cache,
        layer: i64,
        info: *mut kvs_layer_info,
    ) -> *mut kvs_error;
}

/// The keys and values of one request, in every layer; at most 2^31 - 1 tokens. While a call
/// changes a sequence, no other may use it. Calls that only read it may run at once, and those
/// include forking, publishing and saving it.
#[repr(C)]
pub struct kvs_sequence {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

extern "C" {
    /// Makes an empty sequence, which holds no page.
    ///
    /// Ownership: The caller owns the new handle, which keeps the cache alive.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `cache`: A cache.
    /// - `sequence`: Written. Receives the handle; free it with kvs_sequence_destroy().
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_sequence_create(
        cache: *mut kvs_cache,
        sequence: *mut *mut kvs_sequence,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Makes a sequence with the same tokens. No page is copied until one of the two writes to it.
    ///
    /// Ownership: The caller owns the new handle, which keeps the cache alive.
    ///
    /// Thread safety: Any threads at once, while no call is changing `sequence`.
    ///
    /// Parameters:
    ///
    /// - `sequence`: The sequence to copy. It keeps its reservation; the fork has none.
    /// - `fork`: Written. Receives the handle; free it with kvs_sequence_destroy().
    ///
    /// Returns: Null, or KVS_RESOURCE_EXHAUSTED if `sequence` has a reservation and the capacity
    /// cannot cover the copy-on-write pages that the reservation now needs.
    pub fn kvs_sequence_fork(
        sequence: *mut kvs_sequence,
        fork: *mut *mut kvs_sequence,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Frees a sequence, its reservation, and the pages that no other sequence shares. It cannot
    /// fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence, or null.
    pub fn kvs_sequence_destroy(sequence: *mut kvs_sequence);
}

extern "C" {
    /// Reports which positions a layer holds.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Reads the sequence: not while another call changes it.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence.
    /// - `layer`: Counts from 0.
    /// - `first`: Written. If not null, receives the oldest position held: 0 unless a window freed
    ///   pages. The layer's `keep_first` tokens are held besides.
    /// - `length`: Written. If not null, receives the number of tokens appended and not truncated.
    ///   An entry layer holds `length / ratio` entries.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT or KVS_OUT_OF_RANGE.
    pub fn kvs_sequence_extent(
        sequence: *const kvs_sequence,
        layer: i64,
        first: *mut i64,
        length: *mut i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Says what destroying a sequence now would add to `bytes_free`: its reservation, and the
    /// pages that neither another sequence nor the prefix store holds.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Reads the sequence: not while another call changes it.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence.
    /// - `bytes`: Written. Receives the size.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_sequence_private_bytes(
        sequence: *const kvs_sequence,
        bytes: *mut i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Cuts every layer to at most `length` tokens, and gives up any reservation. It needs no
    /// memory.
    ///
    /// The tokens that remain keep their values, however often it is cut. After a cut into a sealed
    /// page, the next append decodes that page into an unsealed one. The sequence holds both until
    /// the page is sealed again, when the remaining tokens get their old codes back. If fewer than
    /// 128 tokens and no sealed page remain, the divisors are fitted again. Even a cut to 0 keeps
    /// the sequence's model, adapter and salt; see kvs_prompt.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Changes the sequence: no other call may be using it.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence.
    /// - `length`: 0 to the longest layer's length.
    ///
    /// Returns: Null, KVS_OUT_OF_RANGE, or KVS_FAILED_PRECONDITION if a window has freed tokens
    /// that the next query would see. A cut that leaves only `keep_first` tokens is always allowed.
    pub fn kvs_sequence_truncate(sequence: *mut kvs_sequence, length: i64) -> *mut kvs_error;
}

extern "C" {
    /// Context shift: keeps the first tokens, drops those that follow, and moves the rest down, in
    /// every layer. The caller then uses the new positions, as with llama.cpp. It gives up any
    /// reservation.
    ///
    /// It frees whole pages, takes none and encodes nothing, so no error builds up. In a layer with
    /// a kvs_layer::rope, the moved keys count as turned back to their new positions, in attention,
    /// reads and searches. That is a pure rotation: a scale such as YaRN's is not applied again,
    /// and the frequencies must not change with the length. New keys are stored turned to match the
    /// last page, so shifting with a constant `keep` leaves only two runs of offsets. A channel
    /// that this turn takes beyond the page's range is clamped. A layer without a `rope` only loses
    /// the pages. With a `keep` of 0, the new first page may be a sealed one.
    ///
    /// What a window has freed stays hidden, even if the window now reaches back to it. Only the
    /// tokens that no shift has moved can be published as a prefix. A shifted sequence's file loads
    /// only into a cache with the same `rope`; before a shift, either cache may leave `rope` out.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Changes the sequence: no other call may be using it.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence without entry layers. It can drop 2^31 - 1 tokens in all.
    /// - `keep`: Tokens that stay in place, rounded up to whole pages; at least every `keep_first`.
    /// - `drop`: Tokens to drop, rounded up to whole pages.
    /// - `dropped`: Written. If not null, receives `drop` as it was rounded.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION, or KVS_OUT_OF_RANGE if a layer
    /// has fewer tokens than the two rounded counts together.
    pub fn kvs_sequence_shift(
        sequence: *mut kvs_sequence,
        keep: i64,
        drop: i64,
        dropped: *mut i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Decodes a range of tokens, or of an entry layer's entries.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Reads the sequence: not while another call changes it.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence.
    /// - `layer`: Counts from 0.
    /// - `first`: The first position to read.
    /// - `keys`: Output: `[tokens, kv_heads, key_dim]` floats, or null.
    /// - `values`: Output: `[tokens, kv_heads, value_dim]` floats, or null.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for tokens that are not held.
    pub fn kvs_sequence_read(
        sequence: *const kvs_sequence,
        layer: i64,
        first: i64,
        keys: *const kvs_tensor,
        values: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Says what kvs_batch_reserve() would add to `bytes_used`, and changes nothing.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Reads the sequences: not while another call changes one.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch.
    /// - `count`: Its size.
    /// - `tokens`: For each sequence, how many tokens to make room for.
    /// - `bytes`: Written. Receives the cost, which may be more than is free.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_batch_reserve_cost(
        sequences: *const *mut kvs_sequence,
        count: i64,
        tokens: *const i64,
        bytes: *mut i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Sets aside pages for every layer of every sequence, or for none. Appending up to that many
    /// tokens to each layer, in any chunks, then cannot exhaust the capacity. Reserved pages that
    /// were not needed are freed when the last of those tokens is appended. A smaller request
    /// leaves a larger reservation as it is.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Changes the sequences: no other call may be using one.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch.
    /// - `count`: Its size.
    /// - `tokens`: For each sequence, how many tokens to make room for.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT or KVS_RESOURCE_EXHAUSTED.
    pub fn kvs_batch_reserve(
        sequences: *const *mut kvs_sequence,
        count: i64,
        tokens: *const i64,
    ) -> *mut kvs_error;
}

/// Bits of the flags of kvs_batch_begin().
pub type kvs_batch_flag = u64;
/// Only say what it would cost. The sequences are then only read.
pub const KVS_BATCH_COST_ONLY: kvs_batch_flag = 1;

extern "C" {
    /// Begins an undoable batch: kvs_batch_reserve(), after which kvs_batch_undo() can return any
    /// of the sequences to this point. Until that or kvs_batch_finish(), each holds the pages that
    /// its appends replace or free, so this may cost more than a plain reservation.
    /// kvs_cache_options::max_tokens sets no room aside for those pages.
    ///
    /// Meanwhile a sequence takes at most its `tokens` in each layer, in any chunks, and also in a
    /// kvs_step. It can be read, saved and destroyed, but refuses every other change, and every
    /// call that would share its pages.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Changes the sequences: no other call may be using one.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch.
    /// - `count`: Its size.
    /// - `tokens`: For each sequence, the most tokens that it will take.
    /// - `flags`: kvs_batch_flag bits.
    /// - `bytes`: Written. Receives what it adds to `bytes_used`. It may be null, except for a
    ///   cost.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_RESOURCE_EXHAUSTED, or KVS_FAILED_PRECONDITION if a
    /// sequence is in such a batch already.
    pub fn kvs_batch_begin(
        sequences: *const *mut kvs_sequence,
        count: i64,
        tokens: *const i64,
        flags: u64,
        bytes: *mut i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Keeps what the sequences were given since kvs_batch_begin(), and frees the pages that they
    /// held for an undo. It skips a sequence that is not in an undoable batch.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Changes the sequences: no other call may be using one.
    ///
    /// Parameters:
    ///
    /// - `sequences`: Any of the batch's sequences.
    /// - `count`: Their number.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_FAILED_PRECONDITION if one is in a step.
    pub fn kvs_batch_finish(sequences: *const *mut kvs_sequence, count: i64) -> *mut kvs_error;
}

extern "C" {
    /// Returns sequences to exactly where kvs_batch_begin() found them, whichever layers they have
    /// been given since: the same pages, windows, open entries, divisors and reservation. It takes
    /// no page. The batch's other sequences keep their reservations, and can go on without these.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Changes the sequences: no other call may be using one.
    ///
    /// Parameters:
    ///
    /// - `sequences`: Any of the batch's sequences.
    /// - `count`: Their number.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_FAILED_PRECONDITION if one is in a step, or is
    /// not in an undoable batch.
    pub fn kvs_batch_undo(sequences: *const *mut kvs_sequence, count: i64) -> *mut kvs_error;
}

extern "C" {
    /// Appends tokens to one layer of every sequence, or of none, and seals the pages that are due.
    /// Any pages that were not reserved come from the free capacity. The stored bytes do not depend
    /// on the chunking.
    ///
    /// Ownership: Borrows its arguments, and copies what it stores.
    ///
    /// Thread safety: Changes the sequences: no other call may be using one.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch.
    /// - `count`: Its size.
    /// - `offsets`: Each sequence's rows.
    /// - `layer`: Counts from 0; not a shared layer, nor one with a ratio above 1.
    /// - `keys`: `[rows, kv_heads, key_dim]` floats.
    /// - `values`: `[rows, kv_heads, value_dim]` floats.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_OUT_OF_RANGE, KVS_RESOURCE_EXHAUSTED or KVS_INVALID_ARGUMENT, also for a
    /// value that is not finite or is too large: 65,504 for f16 pages, otherwise 2^100. A GPU
    /// stores such a value as 0 instead, and tells kvs_context_check().
    pub fn kvs_batch_append(
        sequences: *const *mut kvs_sequence,
        count: i64,
        offsets: *const i64,
        layer: i64,
        keys: *const kvs_tensor,
        values: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Attends to one layer of each sequence, straight from its pages. One row is a decode step and
    /// many are a chunk of prefill; a batch may mix them.
    ///
    /// New keys and values, if given, follow the cached ones. They are attended exactly as given,
    /// then appended as by kvs_batch_append(). Without them, the queries are those of the last
    /// tokens in the cache. A sequence may appear twice in a batch that appends nothing. If
    /// sequences with few queries share a prefix, its pages are read once for all of them.
    ///
    /// Ownership: Borrows its arguments, and copies what it stores.
    ///
    /// Thread safety: Changes the sequences if it appends, and then no other call may be using one.
    /// Otherwise it only reads them.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch (see sequence.h).
    /// - `count`: Its size.
    /// - `offsets`: Each sequence's rows of `queries`.
    /// - `layer`: Counts from 0.
    /// - `queries`: `[rows, q_heads, key_dim]` finite floats; `q_heads` is a multiple of
    ///   `kv_heads`.
    /// - `keys`: `[new_rows, kv_heads, key_dim]` floats, or null.
    /// - `values`: `[new_rows, kv_heads, value_dim]` floats, or null.
    /// - `options`: Options, or null.
    /// - `output`: Output: `[rows, q_heads, value_dim]` floats.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, an error of kvs_batch_append(), or KVS_FAILED_PRECONDITION if a window has
    /// freed tokens that a query would see.
    pub fn kvs_batch_attend(
        sequences: *const *mut kvs_sequence,
        count: i64,
        offsets: *const i64,
        layer: i64,
        queries: *const kvs_tensor,
        keys: *const kvs_tensor,
        values: *const kvs_tensor,
        options: *const kvs_attend_options,
        output: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// One format at one vector size. It never changes, so threads may share it.
#[repr(C)]
pub struct kvs_codec {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// What a FibQuant record keeps as its scale. u is the rotated unit vector, c its codewords.
pub type kvs_scale_rule = i32;
/// `|x|`, as published.
pub const KVS_SCALE_NORM: kvs_scale_rule = 0;
/// `|x| / (u.c)`: dot products do not shrink. Pages use this.
pub const KVS_SCALE_UNBIASED: kvs_scale_rule = 1;
/// `|x| (u.c) / |c|^2`: the least error.
pub const KVS_SCALE_LEAST_SQUARES: kvs_scale_rule = 2;

/// Options of kvs_codec_create(). Only FibQuant formats read them.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_codec_options {
    /// `sizeof(kvs_codec_options)`.
    pub struct_size: u64,
    /// Chooses the rotation.
    pub seed: u64,
    /// A kvs_scale_rule.
    pub scale_rule: i32,
    /// If not 0, also encodes u times 0.93 and 1.07 and keeps the best cosine, as pages do for
    /// keys.
    pub search_gains: i32,
    /// Lloyd-Max restarts for "fib(k,N)": at most 64. By default 4, or fewer where training would
    /// take more than seconds (N above about 2,000).
    pub restarts: i32,
    /// Lloyd-Max iterations in each restart: at most 1,000. By default 25, or fewer for a very
    /// large N. KVS_NONE keeps the starting codebook.
    pub iterations: i32,
}
impl Default for kvs_codec_options {
    fn default() -> Self {
        Self { struct_size: 32, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_codec_options>() == 32);
    assert!(offset_of!(kvs_codec_options, struct_size) == 0);
    assert!(offset_of!(kvs_codec_options, seed) == 8);
    assert!(offset_of!(kvs_codec_options, scale_rule) == 16);
    assert!(offset_of!(kvs_codec_options, search_gains) == 20);
    assert!(offset_of!(kvs_codec_options, restarts) == 24);
    assert!(offset_of!(kvs_codec_options, iterations) == 28);
};

/// What kvs_codec_get_info() reports.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_codec_info {
    /// Set by the caller to `sizeof(kvs_codec_info)`.
    pub struct_size: u64,
    /// Values in a vector.
    pub dim: i64,
    /// Bytes in an encoded vector, its scale included.
    pub record_bytes: i64,
    /// k; 0 unless the format is FibQuant.
    pub block_size: i64,
    /// N; 0 unless the format is FibQuant.
    pub codewords: i64,
}
impl Default for kvs_codec_info {
    fn default() -> Self {
        Self { struct_size: 40, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_codec_info>() == 40);
    assert!(offset_of!(kvs_codec_info, struct_size) == 0);
    assert!(offset_of!(kvs_codec_info, dim) == 8);
    assert!(offset_of!(kvs_codec_info, record_bytes) == 16);
    assert!(offset_of!(kvs_codec_info, block_size) == 24);
    assert!(offset_of!(kvs_codec_info, codewords) == 32);
};

extern "C" {
    /// Makes a codec. Named formats use built-in tables. "fib(k,N)" trains its codebook, on at
    /// least `30 N` samples. Training uses the system's maths library, so the last bits may differ
    /// between machines. A process keeps the last 16 codebooks that it trained.
    ///
    /// Ownership: The caller owns the new handle, which keeps the context alive.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that encodes and decodes.
    /// - `format`: The format's name.
    /// - `dim`: Values in a vector: 1 to 16,384.
    /// - `options`: Options, or null.
    /// - `codec`: Written. Receives the handle; free it with kvs_codec_destroy().
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_codec_create(
        context: *mut kvs_context,
        format: *const c_char,
        dim: i64,
        options: *const kvs_codec_options,
        codec: *mut *mut kvs_codec,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Frees a codec. It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `codec`: A codec, or null.
    pub fn kvs_codec_destroy(codec: *mut kvs_codec);
}

extern "C" {
    /// Describes a codec.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `codec`: A codec.
    /// - `info`: Read and written. Filled up to its `struct_size`.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_codec_get_info(codec: *const kvs_codec, info: *mut kvs_codec_info) -> *mut kvs_error;
}

extern "C" {
    /// Gives a codec's codewords. It cannot fail.
    ///
    /// Ownership: The codebook belongs to the codec.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `codec`: A codec.
    ///
    /// Returns: Its `[codewords, block_size]` codebook in host memory, which lives as long as the
    /// codec; null unless the format is FibQuant.
    pub fn kvs_codec_codebook(codec: *const kvs_codec) -> *const f32;
}

extern "C" {
    /// Encodes vectors. Named formats give the same bytes on every machine; to that end they find
    /// the nearest codeword after rounding each value to about 1 / 8,192 of the largest.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `codec`: A codec.
    /// - `vectors`: `[count, dim]` floats.
    /// - `records`: Output: `[count, record_bytes]` uint8.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT, also for a value that is not finite or is too large
    /// for the format: 65,504 for f16, 448 for fp8, 2^100 for FibQuant and the packed formats. A
    /// GPU encodes such a value as 0 instead, and tells kvs_context_check().
    pub fn kvs_codec_encode(
        codec: *const kvs_codec,
        vectors: *const kvs_tensor,
        records: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Decodes vectors.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `codec`: A codec.
    /// - `records`: `[count, record_bytes]` uint8.
    /// - `vectors`: Output: `[count, dim]` floats.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT, also for a FibQuant record with a code of N or more,
    /// padding that is not zero, or a scale that is negative or not finite. A GPU decodes such a
    /// record as zeros instead, and tells kvs_context_check().
    pub fn kvs_codec_decode(
        codec: *const kvs_codec,
        records: *const kvs_tensor,
        vectors: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Applies a FibQuant codec's rotation, which keeps lengths and dot products.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `codec`: A FibQuant codec.
    /// - `vectors`: `[count, dim]` floats.
    /// - `inverse`: If not 0, undoes the rotation.
    /// - `rotated`: Output: `[count, dim]` floats.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_codec_rotate(
        codec: *const kvs_codec,
        vectors: *const kvs_tensor,
        inverse: i32,
        rotated: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// Memory on a context's device.
#[repr(C)]
pub struct kvs_buffer {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// Recorded work, ready to be run again.
#[repr(C)]
pub struct kvs_graph {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

extern "C" {
    /// Waits for a stream, and reports the bad contents that this context's kernels have skipped
    /// since the last check. All of a context's streams share one status: to tell streams apart,
    /// give each a context.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: A context.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null; KVS_INVALID_ARGUMENT, which names each kind of bad content and clears the
    /// status; KVS_FAILED_PRECONDITION during a capture; or KVS_INTERNAL if the device has failed.
    pub fn kvs_context_check(context: *mut kvs_context, stream: *mut c_void) -> *mut kvs_error;
}

extern "C" {
    /// Reports a GPU's memory, as for choosing a cache's capacity.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: A context.
    /// - `bytes_free`: Written. If not null, receives how much is free.
    /// - `bytes_total`: Written. If not null, receives how much there is.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_UNIMPLEMENTED on a CPU.
    pub fn kvs_context_get_memory(
        context: *const kvs_context,
        bytes_free: *mut i64,
        bytes_total: *mut i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Allocates memory, aligned to 256 bytes, with any contents.
    ///
    /// Ownership: The caller owns the new handle, which keeps the context alive.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `bytes`: 0 to 2^44.
    /// - `buffer`: Written. Receives the handle; free it with kvs_buffer_destroy().
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT or KVS_RESOURCE_EXHAUSTED.
    pub fn kvs_buffer_create(
        context: *mut kvs_context,
        bytes: i64,
        buffer: *mut *mut kvs_buffer,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Waits for the device's work, and frees the memory. It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `buffer`: A buffer, or null.
    pub fn kvs_buffer_destroy(buffer: *mut kvs_buffer);
}

extern "C" {
    /// Gives a buffer's address, for kvs_tensor::data and the copies. It cannot fail.
    ///
    /// Ownership: The memory belongs to the buffer.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `buffer`: A buffer.
    ///
    /// Returns: Its address on the device; null for null.
    pub fn kvs_buffer_data(buffer: *const kvs_buffer) -> *mut c_void;
}

extern "C" {
    /// Copies from the host, after the stream's earlier work. The host memory may be reused as soon
    /// as the call returns, which is usually before the stream reaches the copy.
    ///
    /// A capture records the bytes as they are now. It takes at most 65,536, and `to` and `bytes`
    /// must then be multiples of 4.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `from`: Host memory.
    /// - `bytes`: How many to copy.
    /// - `to`: Device memory.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_RESOURCE_EXHAUSTED, or KVS_FAILED_PRECONDITION for
    /// a copy that cannot be captured.
    pub fn kvs_copy_to_device(
        context: *mut kvs_context,
        from: *const c_void,
        bytes: i64,
        to: *mut c_void,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Copies to the host, after the stream's earlier work, and waits for it.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `from`: Device memory.
    /// - `bytes`: How many to copy.
    /// - `to`: Host memory.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION during a capture, or
    /// KVS_INTERNAL if the device has failed.
    pub fn kvs_copy_to_host(
        context: *mut kvs_context,
        from: *const c_void,
        bytes: i64,
        to: *mut c_void,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Queues a copy within the device. It can be captured.
    ///
    /// Ownership: Borrows the memory until the stream has finished.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `from`: Device memory.
    /// - `bytes`: How many to copy.
    /// - `to`: Device memory that does not overlap `from`.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_copy_on_device(
        context: *mut kvs_context,
        from: *const c_void,
        bytes: i64,
        to: *mut c_void,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Makes a stream that does not synchronise with the default one.
    ///
    /// Ownership: The caller owns the new stream.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `stream`: Written. Receives the vendor's handle, or null on a CPU; free it with
    ///   kvs_stream_destroy().
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT or KVS_RESOURCE_EXHAUSTED.
    pub fn kvs_stream_create(context: *mut kvs_context, stream: *mut *mut c_void) -> *mut kvs_error;
}

extern "C" {
    /// Frees a stream. Its queued work still runs. It cannot fail.
    ///
    /// Ownership: Takes the stream.
    ///
    /// Thread safety: No other call may be using this stream.
    ///
    /// Parameters:
    ///
    /// - `context`: A context of the stream's device.
    /// - `stream`: One of kvs_stream_create()'s, or null.
    pub fn kvs_stream_destroy(context: *mut kvs_context, stream: *mut c_void);
}

extern "C" {
    /// Waits for a stream. Unlike kvs_context_check(), it leaves the status as it is.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: A context of the stream's device.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION during a capture, or
    /// KVS_INTERNAL if the device has failed.
    pub fn kvs_stream_synchronize(context: *mut kvs_context, stream: *mut c_void) -> *mut kvs_error;
}

extern "C" {
    /// Makes work that is queued later on `stream` wait for all that is now queued on `earlier`.
    /// The host does not wait.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: A context of the streams' device.
    /// - `earlier`: The stream to wait for, or null.
    /// - `stream`: The stream that waits, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_FAILED_PRECONDITION if they differ and either is
    /// being captured.
    pub fn kvs_stream_wait(
        context: *mut kvs_context,
        earlier: *mut c_void,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Starts recording a stream's work in place of running it.
    ///
    /// Calls on tensors alone can be captured, and so can a step (step.h). Other calls on a cache
    /// or an index are refused, since a replay would skip their work on the host.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Until the capture ends, only this thread may use the stream.
    ///
    /// Parameters:
    ///
    /// - `context`: A GPU's context.
    /// - `stream`: A stream that is not the default one.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION if it is being captured
    /// already, or KVS_UNIMPLEMENTED on a CPU.
    pub fn kvs_graph_begin(context: *mut kvs_context, stream: *mut c_void) -> *mut kvs_error;
}

extern "C" {
    /// Ends the recording, even if it fails.
    ///
    /// Ownership: The caller owns the new handle, which keeps the context alive. The memory and
    /// handles that the recorded calls took must outlive its launches.
    ///
    /// Thread safety: Only the thread that began the capture.
    ///
    /// Parameters:
    ///
    /// - `context`: The context that began it.
    /// - `stream`: The stream being captured.
    /// - `graph`: Written. Receives the handle; free it with kvs_graph_destroy().
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION if there is no capture or
    /// something broke it, or KVS_UNIMPLEMENTED on a CPU.
    pub fn kvs_graph_end(
        context: *mut kvs_context,
        stream: *mut c_void,
        graph: *mut *mut kvs_graph,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Queues the recorded work, with the same addresses and options.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `graph`: A graph.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_FAILED_PRECONDITION during a capture, or
    /// KVS_INTERNAL if the device has failed.
    pub fn kvs_graph_launch(graph: *mut kvs_graph, stream: *mut c_void) -> *mut kvs_error;
}

extern "C" {
    /// Frees a graph. Launches that are queued still run, and on AMD it may wait for them. It
    /// cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `graph`: A graph, or null.
    pub fn kvs_graph_destroy(graph: *mut kvs_graph);
}

/// How sparse attention chooses tokens.
pub type kvs_sparse_rule = i32;
/// Draw each token with a probability p that follows its estimated weight, and divide its true
/// weight by p. The numerator and the denominator are then unbiased.
pub const KVS_RULE_SAMPLE: kvs_sparse_rule = 0;
/// Keep the tokens with each query's largest estimated weights, and renormalise. This is biased,
/// since it drops the other tokens' attention.
pub const KVS_RULE_TOP_K: kvs_sparse_rule = 1;

/// Bits of kvs_sparse_options::flags.
pub type kvs_sparse_flag = u64;
/// Stay sparse even where dense attention would be faster.
pub const KVS_SPARSE_ALWAYS: kvs_sparse_flag = 1;

/// Options of kvs_batch_attend_sparse(). Give `budget_tokens` or `budget_share`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_sparse_options {
    /// `sizeof(kvs_sparse_options)`.
    pub struct_size: u64,
    /// How many sealed tokens each KV head reads for a query.
    pub budget_tokens: i64,
    /// The read budget as a fraction of each sequence's tokens, new ones included: above 0 and at
    /// most 1. It is rounded to the nearest count, and raised to KVS_LEAST_SHARE_TOKENS.
    pub budget_share: f64,
    /// Seeds the sampling, together with the layer, the KV head and the sequence's length.
    pub seed: u64,
    /// A kvs_sparse_rule.
    pub rule: i64,
    /// kvs_sparse_flag bits.
    pub flags: u64,
    /// Output: `[count]` bool, true for each sequence that was attended densely; or null.
    pub dense: *const kvs_tensor,
    /// Output: `[rows, q_heads]` int32, how many tokens each head read, exact ones included; or
    /// null.
    pub tokens_read: *const kvs_tensor,
    /// Output: `[rows, q_heads]` f32, the share of each head's attention that rests on tokens drawn
    /// with p below 1; or null. The larger it is, the noisier the output.
    pub sampled_share: *const kvs_tensor,
    /// Output: `[count, kv_heads, capacity]` int32, the drawn positions in rising order, padded
    /// with -1; or null. It is all -1 for a dense sequence. `capacity` must be at least
    /// `budget + ceil(tokens / KVS_WALK_TOKENS)`, or the sequence's length if that is less. For a
    /// sequence with n queries, count the read budget n times; with less room, it is attended
    /// densely.
    pub positions: *const kvs_tensor,
    /// Output: the same shape in f32, each drawn token's p, padded with 0; or null. It needs
    /// `positions`.
    pub probabilities: *const kvs_tensor,
}
impl Default for kvs_sparse_options {
    fn default() -> Self {
        Self { struct_size: 88, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_sparse_options>() == 88);
    assert!(offset_of!(kvs_sparse_options, struct_size) == 0);
    assert!(offset_of!(kvs_sparse_options, budget_tokens) == 8);
    assert!(offset_of!(kvs_sparse_options, budget_share) == 16);
    assert!(offset_of!(kvs_sparse_options, seed) == 24);
    assert!(offset_of!(kvs_sparse_options, rule) == 32);
    assert!(offset_of!(kvs_sparse_options, flags) == 40);
    assert!(offset_of!(kvs_sparse_options, dense) == 48);
    assert!(offset_of!(kvs_sparse_options, tokens_read) == 56);
    assert!(offset_of!(kvs_sparse_options, sampled_share) == 64);
    assert!(offset_of!(kvs_sparse_options, positions) == 72);
    assert!(offset_of!(kvs_sparse_options, probabilities) == 80);
};

extern "C" {
    /// Estimates every sealed token's attention weight from the layer's index, samples as many of
    /// those tokens as the read budget allows, and attends to them and to all unsealed and new
    /// tokens. A sequence's queries share one sample for each KV head. A token's probability is the
    /// largest that any one query would give it, so n queries read between 1 and n times the read
    /// budget. With KVS_RULE_TOP_K they read every token that any of them would keep. On a CPU,
    /// each KV head in progress needs 4 bytes of scratch for each token, query and four query
    /// heads.
    ///
    /// A sealed page is a candidate for sampling if it is not all padding, and the causal mask,
    /// window and chunk let every query of the sequence see all of it. Any other visible token is
    /// attended exactly. A sequence is attended densely if the read budget covers its candidates,
    /// if it has more than KVS_MAX_SPARSE_QUERIES queries, if its draw might not fit in
    /// kvs_sparse_options::positions, or if dense attention is expected to be faster, which depends
    /// on the instruction set. For one seed and instruction set, a sequence that stays sparse gets
    /// the same bits whatever the thread count and the rest of the batch.
    ///
    /// A GPU draws other tokens than the CPU for the same seed. It ignores `splits` if any sequence
    /// in the batch might be sampled, and attends densely where a KV head has more than 8,192 query
    /// rows. Sampling takes it more launches, so without KVS_SPARSE_ALWAYS a whole batch goes dense
    /// unless it may save 256 KiB of reads for each of the device's processors. Scratch memory is
    /// sized for the longest sequence, a step's `max_keys` or the width of a caller's table; beyond
    /// 256 MiB, sequences take turns with it. In a step or over a caller's pages, a `positions`
    /// report with too little room for one query is cut short, and kvs_context_check() says so.
    ///
    /// Ownership: Borrows its arguments, and copies what it stores.
    ///
    /// Thread safety: Changes the sequences if it appends, and then no other call may be using one.
    /// Otherwise it only reads them.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch (see sequence.h).
    /// - `count`: Its size.
    /// - `offsets`: Each sequence's rows of `queries`.
    /// - `layer`: A layer that has a kvs_layer::index.
    /// - `queries`: `[rows, q_heads, key_dim]` finite floats.
    /// - `keys`: `[new_rows, kv_heads, key_dim]` floats, or null.
    /// - `values`: `[new_rows, kv_heads, value_dim]` floats, or null.
    /// - `options`: Options, or null. `splits` applies to dense sequences only.
    /// - `sparse`: The read budget, and what to report.
    /// - `output`: Output: `[rows, q_heads, value_dim]` floats.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, an error of kvs_batch_attend(), KVS_INVALID_ARGUMENT for a read budget that
    /// is 0, negative or NaN, or KVS_FAILED_PRECONDITION if the layer has no index.
    pub fn kvs_batch_attend_sparse(
        sequences: *const *mut kvs_sequence,
        count: i64,
        offsets: *const i64,
        layer: i64,
        queries: *const kvs_tensor,
        keys: *const kvs_tensor,
        values: *const kvs_tensor,
        options: *const kvs_attend_options,
        sparse: *const kvs_sparse_options,
        output: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Attends to the cached tokens that the caller lists, and to any new keys. It needs no index.
    ///
    /// A listed token counts once for each time that it is listed, and is seen whatever the causal
    /// mask, a window or a chunk would say; padding, `mask` and ALiBi apply to it by its position.
    /// New keys are masked as in kvs_batch_attend().
    ///
    /// Ownership: Borrows its arguments, and copies what it stores.
    ///
    /// Thread safety: Changes the sequences if it appends, and then no other call may be using one.
    /// Otherwise it only reads them.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch (see sequence.h).
    /// - `count`: Its size.
    /// - `offsets`: Each sequence's rows of `queries`.
    /// - `layer`: Counts from 0.
    /// - `queries`: `[rows, q_heads, key_dim]` finite floats.
    /// - `keys`: `[new_rows, kv_heads, key_dim]` floats, or null.
    /// - `values`: `[new_rows, kv_heads, value_dim]` floats, or null.
    /// - `options`: Options, or null.
    /// - `positions`: `[rows, lists, width]` int32 or int64, in any order; -1 is padding. `lists`
    ///   is 1, `kv_heads` or `q_heads`.
    /// - `bias`: The same shape in f32, added to the scores after any soft cap; finite or minus
    ///   infinity, except at padding, where it is not read. Or null.
    /// - `output`: Output: `[rows, q_heads, value_dim]` floats.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, an error of kvs_batch_attend(), or KVS_OUT_OF_RANGE for a position that the
    /// sequence does not hold. A GPU takes that as padding, and tells kvs_context_check().
    pub fn kvs_batch_attend_positions(
        sequences: *const *mut kvs_sequence,
        count: i64,
        offsets: *const i64,
        layer: i64,
        queries: *const kvs_tensor,
        keys: *const kvs_tensor,
        values: *const kvs_tensor,
        options: *const kvs_attend_options,
        positions: *const kvs_tensor,
        bias: *const kvs_tensor,
        output: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// Holds the current batch's description on the device, and the kernels' workspace.
#[repr(C)]
pub struct kvs_step {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// Bits of kvs_step_options::flags.
pub type kvs_step_flag = u64;
/// Each batch is undoable until it ends, as after kvs_batch_begin(), which also tells the most that
/// it costs. To undo one later than that, call kvs_batch_begin() instead.
pub const KVS_STEP_UNDOABLE: kvs_step_flag = 1;

/// Options of kvs_step_create(). Kernels are launched for these limits, so keep them tight.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_step_options {
    /// `sizeof(kvs_step_options)`.
    pub struct_size: u64,
    /// The most sequences: 1 to 65,535.
    pub max_batch: i64,
    /// The most new tokens in a sequence: 1, the default, to 65,536.
    pub max_queries: i64,
    /// The most tokens in a sequence, new ones included: 1 to 2^31 - 1.
    pub max_keys: i64,
    /// The most new tokens in all; `max_batch * max_queries` by default.
    pub max_rows: i64,
    /// On a GPU, memory for partial results; by default 32 to 160 MiB, as the limits grow. A call
    /// that needs more allocates it in stream order, which in a graph adds nodes.
    pub workspace_bytes: i64,
    /// kvs_step_flag bits.
    pub flags: u64,
}
impl Default for kvs_step_options {
    fn default() -> Self {
        Self { struct_size: 56, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_step_options>() == 56);
    assert!(offset_of!(kvs_step_options, struct_size) == 0);
    assert!(offset_of!(kvs_step_options, max_batch) == 8);
    assert!(offset_of!(kvs_step_options, max_queries) == 16);
    assert!(offset_of!(kvs_step_options, max_keys) == 24);
    assert!(offset_of!(kvs_step_options, max_rows) == 32);
    assert!(offset_of!(kvs_step_options, workspace_bytes) == 40);
    assert!(offset_of!(kvs_step_options, flags) == 48);
};

extern "C" {
    /// Makes a step.
    ///
    /// Ownership: The caller owns the new handle, which keeps the cache alive.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `cache`: A cache.
    /// - `options`: Options.
    /// - `step`: Written. Receives the handle; free it with kvs_step_destroy().
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT or KVS_RESOURCE_EXHAUSTED.
    pub fn kvs_step_create(
        cache: *mut kvs_cache,
        options: *const kvs_step_options,
        step: *mut *mut kvs_step,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Finishes any batch that has begun, and frees the step. If a layer was neither appended nor
    /// ever captured, the batch is undone, as by kvs_step_undo(). It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle, or a sequence of its batch.
    ///
    /// Parameters:
    ///
    /// - `step`: A step, or null.
    pub fn kvs_step_destroy(step: *mut kvs_step);
}

extern "C" {
    /// Lengthens every layer of every sequence, or of none. Any pages that were not reserved come
    /// from the free capacity. Until kvs_step_finish(), those sequences refuse every call but
    /// kvs_sequence_extent() and kvs_sequence_destroy().
    ///
    /// Ownership: Keeps the sequences alive until the step finishes.
    ///
    /// Thread safety: Changes the step and the sequences: no other call may be using one.
    ///
    /// Parameters:
    ///
    /// - `step`: A step that has no batch.
    /// - `sequences`: Different sequences of the step's cache.
    /// - `count`: 0 to `max_batch`.
    /// - `offsets`: `count + 1` offsets of each sequence's rows, in host memory; or null for one
    ///   each.
    /// - `stream`: The stream that the step's work will go to. It must last until the step
    ///   finishes.
    ///
    /// Returns: Null; KVS_INVALID_ARGUMENT, also past a limit; KVS_RESOURCE_EXHAUSTED; or
    /// KVS_FAILED_PRECONDITION if a batch has begun, the stream is being captured, a window or a
    /// compressor's state would free tokens that the first new row needs, or a sequence's entry
    /// layers differ in length.
    pub fn kvs_step_begin(
        step: *mut kvs_step,
        sequences: *const *mut kvs_sequence,
        count: i64,
        offsets: *const i64,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Writes one layer's new tokens, and seals the pages that are due. Every layer that is not
    /// shared needs this exactly once for each batch; or kvs_compress(), if its ratio is above 1.
    ///
    /// Ownership: Borrows its arguments, and copies what it stores.
    ///
    /// Thread safety: Changes the step: no other call may be using it.
    ///
    /// Parameters:
    ///
    /// - `step`: A step that has a batch, unless the stream is being captured.
    /// - `layer`: Counts from 0; not a shared layer.
    /// - `keys`: `[rows, kv_heads, key_dim]` floats.
    /// - `values`: `[rows, kv_heads, value_dim]` floats; null if they are a slice of the keys.
    /// - `stream`: The stream that began the step, or one that is being captured.
    ///
    /// Returns: Null, KVS_OUT_OF_RANGE, KVS_FAILED_PRECONDITION, or KVS_INVALID_ARGUMENT, also for
    /// the values that kvs_batch_append() refuses. After an error it can be called again.
    pub fn kvs_step_append(
        step: *mut kvs_step,
        layer: i64,
        keys: *const kvs_tensor,
        values: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Attends with the new tokens' queries, after kvs_step_append() on that layer or its source
    /// layer. The queries therefore see the new tokens as they are stored, not as they were given.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Changes the step: no other call may be using it.
    ///
    /// Parameters:
    ///
    /// - `step`: A step that has a batch, unless the stream is being captured.
    /// - `layer`: Counts from 0.
    /// - `queries`: `[rows, q_heads, key_dim]` floats.
    /// - `options`: Options, or null. A step keeps its tokens, so it refuses KVS_ATTEND_NO_APPEND
    ///   and KVS_ATTEND_TREE. It takes no `kv_offsets`. Its `positions` may list the new tokens
    ///   too.
    /// - `sparse`: A read budget; or null to attend densely. A graph replays the same seed.
    /// - `output`: Output: `[rows, q_heads, value_dim]` floats.
    /// - `stream`: The stream that began the step, or one that is being captured.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_OUT_OF_RANGE or KVS_FAILED_PRECONDITION.
    pub fn kvs_step_attend(
        step: *mut kvs_step,
        layer: i64,
        queries: *const kvs_tensor,
        options: *const kvs_attend_options,
        sparse: *const kvs_sparse_options,
        output: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Ends the batch, once all its work or its graph is queued, and frees the pages that it
    /// replaced. It does not wait for the device.
    ///
    /// A layer that was not appended gets zeros for its new tokens, so that its older ones are
    /// kept; kvs_step_undo() or a truncation takes them back. An undoable step undoes its batch
    /// instead. If that layer was ever captured, only the device can tell that no graph was
    /// launched, so it gets zeros in any step, and it is kvs_context_check() that reports it.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Changes the step and its sequences: no other call may be using one.
    ///
    /// Parameters:
    ///
    /// - `step`: A step that has a batch.
    ///
    /// Returns: Null; KVS_FAILED_PRECONDITION if it has no batch, its stream is being captured, or
    /// a layer was missed, in which case the batch has ended; or KVS_RESOURCE_EXHAUSTED, after
    /// which it can be called again.
    pub fn kvs_step_finish(step: *mut kvs_step) -> *mut kvs_error;
}

extern "C" {
    /// Takes back the batch's tokens, or one sequence's.
    ///
    /// With KVS_NONE it ends the batch. An undoable sequence returns exactly to where it became so,
    /// as with kvs_batch_undo(); any other is truncated, under the rules of
    /// kvs_sequence_truncate(). This also works just after a kvs_step_finish() that gave a layer
    /// zeros.
    ///
    /// With an index, the batch goes on without that sequence, which must be undoable, and is
    /// undone when the batch ends. Its rows keep their places, and from now on are neither read nor
    /// written, by a graph too. A call that it made fail can be made again as it was.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Changes the step and its sequences: no other call may be using one.
    ///
    /// Parameters:
    ///
    /// - `step`: A step that has a batch.
    /// - `index`: Into the `sequences` of kvs_step_begin(), as from kvs_error_sequence(); or
    ///   KVS_NONE.
    ///
    /// Returns: Null; KVS_OUT_OF_RANGE; KVS_FAILED_PRECONDITION if it has no batch, its stream is
    /// being captured, or that sequence is not undoable; or KVS_RESOURCE_EXHAUSTED, after which it
    /// can be called again.
    pub fn kvs_step_undo(step: *mut kvs_step, index: i64) -> *mut kvs_error;
}

/// The caller's entries. Entry e of request i is slot `e % slots` of `page_table[i, e / slots]`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_entry_pages {
    /// `sizeof(kvs_entry_pages)`.
    pub struct_size: u64,
    /// `[pages, slots, dim]` floats, with `dim` at most 1,024. With a codec, uint8 or fp8: its
    /// records, or only their codes if `scales` is given. Slots that a call does not need may hold
    /// anything.
    pub pages: *const kvs_tensor,
    /// `[requests, width]` integers. Ids that a call does not need may be anything.
    pub page_table: *const kvs_tensor,
    /// A packed or FibQuant codec of the same context, or null.
    pub codec: *const kvs_codec,
    /// The bytes that follow the codes in each record, if they are stored in a separate tensor:
    /// `[pages, slots, bytes]` uint8, or for "fp8_scaled" `[pages, slots]` f32. Or null.
    pub scales: *const kvs_tensor,
    /// Null; or, in place of the fields above, a step whose batch has the entries in its `layer`.
    /// The call is then one of the step's: it can be captured, and needs no `context`. It acts as
    /// the `kvs_batch_` call does, so it takes no `offsets` or kvs_open_windows, and
    /// kvs_latent_keys has only its two sets of pages. The layers that it reads must have been
    /// given the batch's tokens, latents by kvs_step_append(). A GPU's top-k may fill rows past the
    /// batch's with -1.
    pub step: *mut kvs_step,
    /// With `step`, an entry layer.
    pub layer: i64,
}
impl Default for kvs_entry_pages {
    fn default() -> Self {
        Self { struct_size: 56, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_entry_pages>() == 56);
    assert!(offset_of!(kvs_entry_pages, struct_size) == 0);
    assert!(offset_of!(kvs_entry_pages, pages) == 8);
    assert!(offset_of!(kvs_entry_pages, page_table) == 16);
    assert!(offset_of!(kvs_entry_pages, codec) == 24);
    assert!(offset_of!(kvs_entry_pages, scales) == 32);
    assert!(offset_of!(kvs_entry_pages, step) == 40);
    assert!(offset_of!(kvs_entry_pages, layer) == 48);
};

/// Bits of kvs_transform::flags.
pub type kvs_transform_flag = u64;
/// Divide by the root mean square. `norm_weights` implies this.
pub const KVS_TRANSFORM_NORM: kvs_transform_flag = 1;
/// Multiply by Sylvester's Hadamard matrix / sqrt(dim). `dim` must be a power of two.
pub const KVS_TRANSFORM_HADAMARD: kvs_transform_flag = 2;

/// Optional steps on a vector, in this order: RMS norm, RoPE, Hadamard, and rounding (`snap`).
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_transform {
    /// `sizeof(kvs_transform)`.
    pub struct_size: u64,
    /// kvs_transform_flag bits.
    pub flags: u64,
    /// `[dim]` floats that multiply the normed vector, or null.
    pub norm_weights: *const kvs_tensor,
    /// RoPE: `[n]` f32, or null. At position p, pair i of adjacent channels among the last 2n is
    /// rotated by `p * frequencies[i]` radians.
    pub frequencies: *const kvs_tensor,
    /// A packed format (see codec.h), or null. The result is quantised to it and decoded again.
    pub snap: *const c_char,
    /// Added to the mean square; 1e-6 by default.
    pub epsilon: f64,
}
impl Default for kvs_transform {
    fn default() -> Self {
        Self { struct_size: 48, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_transform>() == 48);
    assert!(offset_of!(kvs_transform, struct_size) == 0);
    assert!(offset_of!(kvs_transform, flags) == 8);
    assert!(offset_of!(kvs_transform, norm_weights) == 16);
    assert!(offset_of!(kvs_transform, frequencies) == 24);
    assert!(offset_of!(kvs_transform, snap) == 32);
    assert!(offset_of!(kvs_transform, epsilon) == 40);
};

extern "C" {
    /// Transforms queries or latents.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `vectors`: `[rows, heads, dim]` finite floats, with `dim` at most 1,024.
    /// - `positions`: `[rows]` integers, which may be negative. Null without frequencies.
    /// - `transform`: What to do.
    /// - `output`: Output: the same shape, in floats.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_transform_vectors(
        context: *mut kvs_context,
        vectors: *const kvs_tensor,
        positions: *const kvs_tensor,
        transform: *const kvs_transform,
        output: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Appends tokens to a layer of ratio 4 or 128, and stores a compressed entry for each window
    /// of `ratio` tokens that they complete. It changes every sequence or none, and the stored
    /// bytes do not depend on the chunking.
    ///
    /// Each channel of entry e is a mean of `values`, weighted by the softmax of `gates + bias`. At
    /// ratio 128 it pools tokens `[128 e, 128 e + 128)`, and `width` is the entries' size. At ratio
    /// 4 `width` is twice that: it pools the upper half of the channels of tokens `[4 e, 4 e + 4)`
    /// with the lower half of the channels of the four tokens before. The mean is then transformed
    /// at position `e * ratio`.
    ///
    /// The sequence keeps the raw rows in f32 pages, which are forked, truncated and saved with it.
    /// They are freed as a window's pages are, so a cut deeper than `max_rollback` tokens may be
    /// refused.
    ///
    /// Ownership: Borrows its arguments, and copies what it stores.
    ///
    /// Thread safety: Changes the sequences: no other call may be using one.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch (see sequence.h).
    /// - `count`: Its size.
    /// - `offsets`: Each sequence's rows.
    /// - `layer`: Counts from 0; not a shared layer.
    /// - `values`: `[rows, width]` finite floats.
    /// - `gates`: `[rows, width]` finite floats.
    /// - `bias`: `[ratio, width]` finite floats, by a token's place in its window; or null.
    /// - `transform`: Applied after pooling, or null. A layer in a packed format needs no `snap`.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or an error of kvs_batch_append().
    pub fn kvs_batch_compress(
        sequences: *const *mut kvs_sequence,
        count: i64,
        offsets: *const i64,
        layer: i64,
        values: *const kvs_tensor,
        gates: *const kvs_tensor,
        bias: *const kvs_tensor,
        transform: *const kvs_transform,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// The compressor's state, in the caller's memory: the raw tokens of windows not yet complete.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_open_windows {
    /// `sizeof(kvs_open_windows)`.
    pub struct_size: u64,
    /// 4 or 128.
    pub ratio: i64,
    /// Input and output: `[states, ring, 2 * width]` f32. Token p's values, then its gates, are
    /// kept in row `p % ring`. `ring` is at least 8 at ratio 4 and 128 at ratio 128; each row
    /// beyond that lets the caller roll back one more token, by passing a smaller length. To fork a
    /// request, copy its ring.
    pub state: *const kvs_tensor,
    /// `[requests]` different integers: each request's index into `state`; or null for 0, 1, 2 and
    /// on. A GPU takes at most 65,536.
    pub state_ids: *const kvs_tensor,
    /// `[requests]` integers: each request's length before this call.
    pub lengths: *const kvs_tensor,
}
impl Default for kvs_open_windows {
    fn default() -> Self {
        Self { struct_size: 40, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_open_windows>() == 40);
    assert!(offset_of!(kvs_open_windows, struct_size) == 0);
    assert!(offset_of!(kvs_open_windows, ratio) == 8);
    assert!(offset_of!(kvs_open_windows, state) == 16);
    assert!(offset_of!(kvs_open_windows, state_ids) == 24);
    assert!(offset_of!(kvs_open_windows, lengths) == 32);
};

extern "C" {
    /// kvs_batch_compress() into the caller's pages.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different pages and states.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `values`: `[rows, width]` finite floats.
    /// - `gates`: `[rows, width]` finite floats.
    /// - `offsets`: `[requests + 1]`: each request's rows.
    /// - `bias`: `[ratio, width]` finite floats, or null.
    /// - `transform`: Applied after pooling, or null.
    /// - `open`: Updated: the ratio and the open windows. Null in a step.
    /// - `entries`: Output: where the entries go.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, also for an entry that is too large for f16 pages, or
    /// KVS_OUT_OF_RANGE for a bad page or state id or an entry beyond the page table.
    pub fn kvs_compress(
        context: *mut kvs_context,
        values: *const kvs_tensor,
        gates: *const kvs_tensor,
        offsets: *const kvs_tensor,
        bias: *const kvs_tensor,
        transform: *const kvs_transform,
        open: *const kvs_open_windows,
        entries: *const kvs_entry_pages,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// An index over a set of keys, which never changes, or a view of a sequence's. Threads may share
/// one; using a view counts as reading its sequence.
#[repr(C)]
pub struct kvs_index {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// Queries made ready for scanning. They never change, so threads may share them.
#[repr(C)]
pub struct kvs_query {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// Bits of kvs_index_options::flags.
pub type kvs_index_flag = u64;
/// Store no means. Less accurate on real keys, which share an offset.
pub const KVS_INDEX_NO_CENTRING: kvs_index_flag = 1;

/// Options of kvs_index_create().
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_index_options {
    /// `sizeof(kvs_index_options)`.
    pub struct_size: u64,
    /// A FibQuant format; "fib1" by default. Codebooks with N up to 32 and at most 3 bits a value,
    /// such as "fib1" and "fib(4,32)", are scanned fastest, through tables. A CPU scans the other
    /// named formats in integers. Anything else is multiplied in f32, which is much slower.
    pub format: *const c_char,
    /// How to keep the values (see codec.h); by default, as given.
    pub value_format: *const c_char,
    /// Chooses the rotation.
    pub seed: u64,
    /// kvs_index_flag bits.
    pub flags: u64,
    /// A label that kvs_index_get_info() gives back.
    pub layer: i64,
}
impl Default for kvs_index_options {
    fn default() -> Self {
        Self { struct_size: 48, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_index_options>() == 48);
    assert!(offset_of!(kvs_index_options, struct_size) == 0);
    assert!(offset_of!(kvs_index_options, format) == 8);
    assert!(offset_of!(kvs_index_options, value_format) == 16);
    assert!(offset_of!(kvs_index_options, seed) == 24);
    assert!(offset_of!(kvs_index_options, flags) == 32);
    assert!(offset_of!(kvs_index_options, layer) == 40);
};

/// What kvs_index_get_info() reports.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_index_info {
    /// Set by the caller to `sizeof(kvs_index_info)`.
    pub struct_size: u64,
    /// The number of keys in each head.
    pub tokens: i64,
    /// The KV heads that it covers.
    pub heads: i64,
    /// The first of those: 0 unless one was selected.
    pub first_head: i64,
    /// The layer that it covers.
    pub layer: i64,
    /// Channels in a key.
    pub dim: i64,
    /// Channels in a value; 0 if it has none.
    pub value_dim: i64,
    /// The format's k.
    pub block_size: i64,
    /// The format's N.
    pub codewords: i64,
    /// Tokens `[first_coded, end_coded)` have codes: every token of a standalone index, or the
    /// sealed pages of a sequence.
    pub first_coded: i64,
    /// See `first_coded`.
    pub end_coded: i64,
    /// Its codes, scales and means; not the values.
    pub bytes: i64,
    /// The scan, such as "avx2 fib1:table". It lives as long as the index.
    pub kernel: *const c_char,
}
impl Default for kvs_index_info {
    fn default() -> Self {
        Self { struct_size: 104, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_index_info>() == 104);
    assert!(offset_of!(kvs_index_info, struct_size) == 0);
    assert!(offset_of!(kvs_index_info, tokens) == 8);
    assert!(offset_of!(kvs_index_info, heads) == 16);
    assert!(offset_of!(kvs_index_info, first_head) == 24);
    assert!(offset_of!(kvs_index_info, layer) == 32);
    assert!(offset_of!(kvs_index_info, dim) == 40);
    assert!(offset_of!(kvs_index_info, value_dim) == 48);
    assert!(offset_of!(kvs_index_info, block_size) == 56);
    assert!(offset_of!(kvs_index_info, codewords) == 64);
    assert!(offset_of!(kvs_index_info, first_coded) == 72);
    assert!(offset_of!(kvs_index_info, end_coded) == 80);
    assert!(offset_of!(kvs_index_info, bytes) == 88);
    assert!(offset_of!(kvs_index_info, kernel) == 96);
};

/// How a query is scored against the keys' codes.
pub type kvs_scoring = i32;
/// The query is not quantised, which gives better recall.
pub const KVS_SCORING_UNQUANTISED: kvs_scoring = 0;
/// The query is encoded too, with its plain norm: `(R q).c` becomes `|q|` times a sum of entries of
/// the Gram table.
pub const KVS_SCORING_GRAM: kvs_scoring = 1;

extern "C" {
    /// Builds an index over a copy of some keys.
    ///
    /// Ownership: The caller owns the new handle, which holds copies and keeps the context alive.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that holds it.
    /// - `keys`: `[tokens, heads, dim]` finite floats: fewer than 2^31 tokens, which may be none; 1
    ///   to 1,024 heads; `dim` a multiple of 8, up to 1,024.
    /// - `values`: `[tokens, heads, value_dim]` floats, for kvs_index_search() to return; or null.
    /// - `options`: Options, or null.
    /// - `stream`: The device's stream, or null.
    /// - `index`: Written. Receives the handle; free it with kvs_index_destroy().
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_index_create(
        context: *mut kvs_context,
        keys: *const kvs_tensor,
        values: *const kvs_tensor,
        options: *const kvs_index_options,
        stream: *mut c_void,
        index: *mut *mut kvs_index,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Makes a view of the index in one layer of a sequence. It copies nothing, follows appends and
    /// truncation, and keeps the sequence's pages alive. Unsealed tokens get their true scores, and
    /// tokens that a window has freed get minus infinity and are never found.
    ///
    /// Ownership: The caller owns the new handle, which keeps what it views alive.
    ///
    /// Thread safety: Reads the sequence: not while another call changes it.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence.
    /// - `layer`: A layer that has a kvs_layer::index.
    /// - `index`: Written. Receives the handle; free it with kvs_index_destroy().
    ///
    /// Returns: Null, KVS_OUT_OF_RANGE, or KVS_FAILED_PRECONDITION if the layer has no index.
    pub fn kvs_index_of_sequence(
        sequence: *const kvs_sequence,
        layer: i64,
        index: *mut *mut kvs_index,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Makes a view of one head of an index. It copies nothing.
    ///
    /// Ownership: The caller owns the new handle, which keeps what it views alive.
    ///
    /// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
    ///
    /// Parameters:
    ///
    /// - `index`: An index.
    /// - `head`: Counts from 0 within `index`.
    /// - `view`: Written. Receives the handle; free it with kvs_index_destroy().
    ///
    /// Returns: Null, or KVS_OUT_OF_RANGE.
    pub fn kvs_index_select_head(
        index: *const kvs_index,
        head: i64,
        view: *mut *mut kvs_index,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Frees an index. It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `index`: An index, or null.
    pub fn kvs_index_destroy(index: *mut kvs_index);
}

extern "C" {
    /// Describes an index.
    ///
    /// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
    ///
    /// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
    ///
    /// Parameters:
    ///
    /// - `index`: An index.
    /// - `info`: Read and written. Filled up to its `struct_size`.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_index_get_info(index: *const kvs_index, info: *mut kvs_index_info) -> *mut kvs_error;
}

extern "C" {
    /// Makes a codec with the index's codebook, rotation and scale rule.
    ///
    /// Ownership: The caller owns the new handle, which keeps the context alive.
    ///
    /// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
    ///
    /// Parameters:
    ///
    /// - `index`: An index.
    /// - `codec`: Written. Receives the handle; free it with kvs_codec_destroy().
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_index_codec(index: *const kvs_index, codec: *mut *mut kvs_codec) -> *mut kvs_error;
}

extern "C" {
    /// Writes the Gram table: entry (i, j) is the dot product of codewords i and j.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
    ///
    /// Parameters:
    ///
    /// - `index`: An index.
    /// - `gram`: Output: `[codewords, codewords]` f32.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_index_gram(
        index: *const kvs_index,
        gram: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Unpacks the entries of one token or many. They are as stored, so no shift has turned them.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
    ///
    /// Parameters:
    ///
    /// - `index`: An index.
    /// - `first`: The first token to read.
    /// - `codes`: Output: `[count, heads, dim / block_size]` int32, or null.
    /// - `scales`: Output: `[count, heads]` f32, or null.
    /// - `means`: Output: `[count, heads, dim]` floats, the mean that each key was centred on; or
    ///   null.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for tokens that have no codes.
    pub fn kvs_index_read(
        index: *const kvs_index,
        first: i64,
        codes: *const kvs_tensor,
        scales: *const kvs_tensor,
        means: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Gives the divisors by which the index scales down its keys' outlier channels. It waits for
    /// all queued work on the context's caches and indexes.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
    ///
    /// Parameters:
    ///
    /// - `index`: An index.
    /// - `divisors`: Written. Receives `[heads, dim]` floats in host memory.
    /// - `divisor_count`: `heads * dim`.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_index_read_divisors(
        index: *const kvs_index,
        divisors: *mut f32,
        divisor_count: i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Prepares queries. They can be used with every index with the same context, format, size and
    /// seed whose head count divides `q_heads`; query head h reads the index's head
    /// `h / (q_heads / heads)`.
    ///
    /// Ownership: The caller owns the new handle, which holds copies and keeps the context alive.
    ///
    /// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
    ///
    /// Parameters:
    ///
    /// - `index`: An index.
    /// - `queries`: `[rows, q_heads, dim]` finite floats, which are copied.
    /// - `scoring`: A kvs_scoring.
    /// - `stream`: The device's stream, or null.
    /// - `query`: Written. Receives the handle; free it with kvs_query_destroy().
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_query_create(
        index: *const kvs_index,
        queries: *const kvs_tensor,
        scoring: i32,
        stream: *mut c_void,
        query: *mut *mut kvs_query,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Frees prepared queries. It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `query`: Queries, or null.
    pub fn kvs_query_destroy(query: *mut kvs_query);
}

extern "C" {
    /// Scores every token, for all heads in one pass. The scan rounds its tables, which adds an
    /// error of 1% to 2% of the scores' spread.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
    ///
    /// Parameters:
    ///
    /// - `index`: An index.
    /// - `query`: Prepared queries.
    /// - `scores`: Output: `[rows, q_heads, tokens]` f32.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_index_scores(
        index: *const kvs_index,
        query: *const kvs_query,
        scores: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Finds the k best-scoring tokens for each query head, by the rules of kvs_top_k(). Places
    /// that are not filled get index -1, score minus infinity and a zero value.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once; for a view, not while another call changes its sequence.
    ///
    /// Parameters:
    ///
    /// - `index`: An index.
    /// - `query`: Prepared queries.
    /// - `head_k`: `q_heads` counts in host memory, each 0 to k: how many tokens to find for that
    ///   head. Null finds k for all.
    /// - `indices`: Output: `[rows, q_heads, k]` int32 or int64.
    /// - `scores`: Output: `[rows, q_heads, k]` f32, or null.
    /// - `values`: Output: `[rows, q_heads, k, value_dim]` floats, the chosen values; or null.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_FAILED_PRECONDITION if `values` is given and the
    /// index has none.
    pub fn kvs_index_search(
        index: *const kvs_index,
        query: *const kvs_query,
        head_k: *const i64,
        indices: *const kvs_tensor,
        scores: *const kvs_tensor,
        values: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// A saved sequence or index, open for reading. It never changes, so threads may share it.
#[repr(C)]
pub struct kvs_file {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// What a file holds.
pub type kvs_file_kind = i32;
/// Every layer of a sequence.
pub const KVS_FILE_SEQUENCE: kvs_file_kind = 1;
/// An index over a set of keys, with any values.
pub const KVS_FILE_INDEX: kvs_file_kind = 2;

/// One item of the caller's own metadata.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_metadata {
    /// Unique, and not beginning with "kvsift.".
    pub key: *const c_char,
    /// Any text.
    pub value: *const c_char,
}
impl Default for kvs_metadata {
    fn default() -> Self {
        unsafe { zeroed() }
    }
}
const _: () = {
    assert!(size_of::<kvs_metadata>() == 16);
    assert!(offset_of!(kvs_metadata, key) == 0);
    assert!(offset_of!(kvs_metadata, value) == 8);
};

/// Receives a save's or a load's progress. It runs on the caller's thread, with no lock held.
///
/// Parameters:
///
/// - `user_data`: The options' `progress_data`.
/// - `done`: Bytes so far.
/// - `total`: Bytes in all.
///
/// Returns: 0 to go on. Anything else ends the call with KVS_CANCELLED.
pub type kvs_progress_fn = Option<unsafe extern "C" fn(user_data: *mut c_void, done: i64, total: i64) -> i32>;

/// Options of the calls that save. Their text may take 1 MiB in all. `model` and `adapter` name
/// only the file, and do not change the sequence.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_save_options {
    /// `sizeof(kvs_save_options)`.
    pub struct_size: u64,
    /// Names the weights; by default the one it has, or "".
    pub model: *const c_char,
    /// Names any adapter; likewise.
    pub adapter: *const c_char,
    /// `metadata_count` items.
    pub metadata: *const kvs_metadata,
    /// At most 4,096.
    pub metadata_count: i64,
    /// `token_count` ids in host memory, to keep with the pages.
    pub token_ids: *const i32,
    /// Need not be the sequence's length.
    pub token_count: i64,
    /// Or null.
    pub progress: kvs_progress_fn,
    /// Passed to `progress`.
    pub progress_data: *mut c_void,
    /// If not 0, a sequence's file is partial: it leaves out the pages before this token, and must
    /// be loaded onto a prefix that has them. It keeps the few that such a prefix has not yet
    /// sealed, and any that a shift has moved. For the others it has a digest each, so a prefix
    /// that was computed again will do only if it came out the same. If no page can be left out,
    /// the file is whole.
    pub start: i64,
}
impl Default for kvs_save_options {
    fn default() -> Self {
        Self { struct_size: 80, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_save_options>() == 80);
    assert!(offset_of!(kvs_save_options, struct_size) == 0);
    assert!(offset_of!(kvs_save_options, model) == 8);
    assert!(offset_of!(kvs_save_options, adapter) == 16);
    assert!(offset_of!(kvs_save_options, metadata) == 24);
    assert!(offset_of!(kvs_save_options, metadata_count) == 32);
    assert!(offset_of!(kvs_save_options, token_ids) == 40);
    assert!(offset_of!(kvs_save_options, token_count) == 48);
    assert!(offset_of!(kvs_save_options, progress) == 56);
    assert!(offset_of!(kvs_save_options, progress_data) == 64);
    assert!(offset_of!(kvs_save_options, start) == 72);
};

/// Options of the calls that load.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_load_options {
    /// `sizeof(kvs_load_options)`.
    pub struct_size: u64,
    /// Must equal the file's; "" by default.
    pub model: *const c_char,
    /// Must equal the file's; "" by default.
    pub adapter: *const c_char,
    /// Or null.
    pub progress: kvs_progress_fn,
    /// Passed to `progress`.
    pub progress_data: *mut c_void,
    /// A sequence of the same cache, which the call only reads; or null. The new sequence shares
    /// the pages that a partial file leaves out, and any others that `onto` has with the same
    /// bytes. It must have the file's model, adapter and salt, or no names at all if the file has
    /// no salt. It keeps its reservation, as when it is forked. If its window has freed tokens that
    /// no query sees, the new sequence lacks them too.
    pub onto: *const kvs_sequence,
}
impl Default for kvs_load_options {
    fn default() -> Self {
        Self { struct_size: 48, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_load_options>() == 48);
    assert!(offset_of!(kvs_load_options, struct_size) == 0);
    assert!(offset_of!(kvs_load_options, model) == 8);
    assert!(offset_of!(kvs_load_options, adapter) == 16);
    assert!(offset_of!(kvs_load_options, progress) == 24);
    assert!(offset_of!(kvs_load_options, progress_data) == 32);
    assert!(offset_of!(kvs_load_options, onto) == 40);
};

/// What kvs_file_get_info() reports. The pointers live as long as the file. `model`, `adapter` and
/// `metadata` may hold control characters, so escape them before printing.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_file_info {
    /// Set by the caller to `sizeof(kvs_file_info)`.
    pub struct_size: u64,
    /// A kvs_file_kind.
    pub kind: i32,
    /// The file format's version.
    pub version: i32,
    /// The size of the whole file.
    pub bytes: i64,
    /// What its pages take in a cache like its own, or a device.
    pub page_bytes: i64,
    /// The longest layer's length.
    pub tokens: i64,
    /// As saved.
    pub model: *const c_char,
    /// As saved.
    pub adapter: *const c_char,
    /// As saved, in the order of their keys.
    pub metadata: *const kvs_metadata,
    /// See `metadata`.
    pub metadata_count: i64,
    /// How many token ids were saved.
    pub token_count: i64,
    /// A JSON array of each layer's shape, formats and length.
    pub layers: *const c_char,
    /// A sequence's kvs_cache_options::recent_format; or "".
    pub recent_format: *const c_char,
    /// The seed of the rotation.
    pub seed: u64,
    /// A partial file's kvs_save_options::start; 0 if it is whole.
    pub start: i64,
}
impl Default for kvs_file_info {
    fn default() -> Self {
        Self { struct_size: 112, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_file_info>() == 112);
    assert!(offset_of!(kvs_file_info, struct_size) == 0);
    assert!(offset_of!(kvs_file_info, kind) == 8);
    assert!(offset_of!(kvs_file_info, version) == 12);
    assert!(offset_of!(kvs_file_info, bytes) == 16);
    assert!(offset_of!(kvs_file_info, page_bytes) == 24);
    assert!(offset_of!(kvs_file_info, tokens) == 32);
    assert!(offset_of!(kvs_file_info, model) == 40);
    assert!(offset_of!(kvs_file_info, adapter) == 48);
    assert!(offset_of!(kvs_file_info, metadata) == 56);
    assert!(offset_of!(kvs_file_info, metadata_count) == 64);
    assert!(offset_of!(kvs_file_info, token_count) == 72);
    assert!(offset_of!(kvs_file_info, layers) == 80);
    assert!(offset_of!(kvs_file_info, recent_format) == 88);
    assert!(offset_of!(kvs_file_info, seed) == 96);
    assert!(offset_of!(kvs_file_info, start) == 104);
};

extern "C" {
    /// Saves a sequence, atomically and durably: even if the process or the machine crashes, `path`
    /// holds either what it held before or the whole new file, which is on the disk when the call
    /// returns. It only reads the sequence, and does not save a reservation. The file records the
    /// sequence's model, adapter, salt and contents; see kvs_prompt.
    ///
    /// The file is written beside `path`, flushed, and renamed over it. A killed save can leave a
    /// `.kvsift-*.tmp` file behind. On Linux and macOS, a replaced file keeps its group too. The
    /// group loses access if it cannot be kept, or if the old file has an access control list.
    /// Another user's file, in a folder that anyone can write to, is replaced by a private one. On
    /// Windows, a replaced file keeps its access list, a read-only file is not replaced, and only
    /// NTFS replaces a file that is open for reading.
    ///
    /// Unused slots are written as zeros, so a file holds no row of another sequence or of a
    /// truncated token. But a sealed page that was cut keeps the mean of all its keys, from which
    /// the sum of the removed ones can be estimated. To leave no trace of them, cut at a multiple
    /// of 64, and append the rest again.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Reads the sequence: not while another call changes it.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence.
    /// - `path`: A regular file to make or replace, or a symbolic link to one. A new file is
    ///   private to its owner, and a replaced one keeps its permissions.
    /// - `options`: Options, or null.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_OUT_OF_RANGE, KVS_FAILED_PRECONDITION if the
    /// sequence has another model or adapter than `options` gives, or a failure of the file system.
    pub fn kvs_sequence_save(
        sequence: *const kvs_sequence,
        path: *const c_char,
        options: *const kvs_save_options,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Writes the bytes of kvs_sequence_save() to host memory.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Reads the sequence: not while another call changes it.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence.
    /// - `buffer`: Where to write; or null, to ask only for the size.
    /// - `capacity`: The buffer's size.
    /// - `options`: Options, or null.
    /// - `stream`: The device's stream, or null.
    /// - `bytes`: Written. Receives the size that is needed, even if the buffer is too small.
    ///
    /// Returns: Null, or an error of kvs_sequence_save().
    pub fn kvs_sequence_save_to_memory(
        sequence: *const kvs_sequence,
        buffer: *mut c_void,
        capacity: i64,
        options: *const kvs_save_options,
        stream: *mut c_void,
        bytes: *mut i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Saves an index as kvs_sequence_save() does a sequence. A view of one head is saved as an
    /// index of one head.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `index`: An index over a set of keys.
    /// - `path`: A regular file to make or replace, or a symbolic link to one. A new file is
    ///   private to its owner, and a replaced one keeps its permissions.
    /// - `options`: Options, or null.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, an error of kvs_sequence_save(), or KVS_FAILED_PRECONDITION for a view of a
    /// sequence, which is saved with the sequence.
    pub fn kvs_index_save(
        index: *const kvs_index,
        path: *const c_char,
        options: *const kvs_save_options,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Writes the bytes of kvs_index_save() to host memory.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `index`: An index over a set of keys.
    /// - `buffer`: Where to write; or null, to ask only for the size.
    /// - `capacity`: The buffer's size.
    /// - `options`: Options, or null.
    /// - `stream`: The device's stream, or null.
    /// - `bytes`: Written. Receives the size that is needed, even if the buffer is too small.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT or KVS_FAILED_PRECONDITION.
    pub fn kvs_index_save_to_memory(
        index: *const kvs_index,
        buffer: *mut c_void,
        capacity: i64,
        options: *const kvs_save_options,
        stream: *mut c_void,
        bytes: *mut i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Opens a file, and checks its header and its size. It reads no page.
    ///
    /// Ownership: The caller owns the new handle.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `path`: A regular file. Saving over it later does not affect the handle.
    /// - `file`: Written. Receives the handle; free it with kvs_file_destroy().
    ///
    /// Returns: Null, KVS_DATA_LOSS if it is damaged, cut short or not kvsift's, KVS_UNIMPLEMENTED
    /// if it is of a newer version, KVS_INVALID_ARGUMENT, or a failure of the file system.
    pub fn kvs_file_open(path: *const c_char, file: *mut *mut kvs_file) -> *mut kvs_error;
}

extern "C" {
    /// Opens a file that is in host memory.
    ///
    /// Ownership: The caller owns the new handle, which borrows `buffer` until it is freed.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `buffer`: Its bytes, which are not copied and must not change until the handle is freed.
    /// - `bytes`: Their number.
    /// - `file`: Written. Receives the handle; free it with kvs_file_destroy().
    ///
    /// Returns: Null, or an error of kvs_file_open().
    pub fn kvs_file_open_memory(
        buffer: *const c_void,
        bytes: i64,
        file: *mut *mut kvs_file,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Closes a file. What was loaded from it does not need it. It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `file`: A file, or null.
    pub fn kvs_file_destroy(file: *mut kvs_file);
}

extern "C" {
    /// Describes a file.
    ///
    /// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `file`: A file.
    /// - `info`: Read and written. Filled up to its `struct_size`.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_file_get_info(file: *const kvs_file, info: *mut kvs_file_info) -> *mut kvs_error;
}

extern "C" {
    /// Reads the token ids that were saved.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `file`: A file.
    /// - `token_ids`: Written. Receives kvs_file_info::token_count ids.
    /// - `capacity`: How many it has room for.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT or KVS_DATA_LOSS.
    pub fn kvs_file_read_token_ids(
        file: *const kvs_file,
        token_ids: *mut i32,
        capacity: i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Checks every checksum and every page's contents, as loading does, in little memory.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `file`: A file.
    /// - `progress`: Or null.
    /// - `progress_data`: Passed to `progress`.
    ///
    /// Returns: Null; KVS_DATA_LOSS for a changed byte, a value that is not finite or a code that
    /// its codebook lacks; or a failure of the file system.
    pub fn kvs_file_verify(
        file: *const kvs_file,
        progress: kvs_progress_fn,
        progress_data: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Makes a sequence that gives the saved one's results, bit for bit on the same kernels, and
    /// has its model, adapter, salt and contents. Without `onto`, it shares the pages that the
    /// prefix store has for the file's token ids and names, as far as their bytes are the file's.
    ///
    /// A load that fails leaves the cache as it was. One that would evict stored prefixes therefore
    /// verifies the whole file first. Progress then follows that pass, and the load cannot be
    /// cancelled after it.
    ///
    /// A cache trains its own "fib(k,N)" codebooks, whose last bits can depend on the system's
    /// maths library, and refuses a file whose codebook differs. Use the named formats for
    /// sequences that move between machines.
    ///
    /// Ownership: The caller owns the new handle, which keeps the cache alive.
    ///
    /// Thread safety: Any threads at once, while no call is changing `onto`.
    ///
    /// Parameters:
    ///
    /// - `cache`: A cache with the same layers, `recent_format` and `seed`. Its device, capacity,
    ///   `recent_tokens` and `max_rollback` may differ. So may a layer's `index`: the file's is
    ///   then dropped, and the cache's is built from the stored keys.
    /// - `file`: A saved sequence.
    /// - `options`: Options, or null.
    /// - `stream`: The device's stream, or null.
    /// - `sequence`: Written. Receives the handle; free it with kvs_sequence_destroy().
    ///
    /// Returns: Null, an error of kvs_file_verify(), KVS_RESOURCE_EXHAUSTED, or
    /// KVS_FAILED_PRECONDITION if the file's kind, model, adapter or layers differ, or if it is
    /// partial and `onto` is null or has other keys, values or divisors than it was saved after.
    pub fn kvs_sequence_load(
        cache: *mut kvs_cache,
        file: *const kvs_file,
        options: *const kvs_load_options,
        stream: *mut c_void,
        sequence: *mut *mut kvs_sequence,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Moves a sequence to another cache, such as from a GPU's to the CPU's. It is as if the
    /// sequence were saved, loaded there and destroyed, but no file is made and the handle stays
    /// the same. It loses any reservation, and views of its indexes keep the old pages. To copy
    /// one, move a fork.
    ///
    /// Ownership: Borrows its arguments. The sequence then keeps `cache` alive, and not its old
    /// one.
    ///
    /// Thread safety: Changes the sequence: no other call may be using it, or changing `onto`.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence.
    /// - `cache`: A cache that could load it. If it is the sequence's own, nothing happens.
    /// - `onto`: A sequence of `cache` whose pages to share, as kvs_load_options::onto; or null.
    /// - `stream`: A stream of the sequence's device, or null.
    /// - `cache_stream`: A stream of the cache's device, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_RESOURCE_EXHAUSTED, or KVS_FAILED_PRECONDITION as
    /// in kvs_sequence_load().
    pub fn kvs_sequence_move(
        sequence: *mut kvs_sequence,
        cache: *mut kvs_cache,
        onto: *const kvs_sequence,
        stream: *mut c_void,
        cache_stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Makes an empty cache with the layers and the options of the one that a sequence was saved
    /// from.
    ///
    /// Ownership: The caller owns the new handle, which keeps the context alive and not the file.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that holds the pages.
    /// - `file`: A saved sequence.
    /// - `options`: Options, or null. Fields that are 0 take the file's values, and `recent_format`
    ///   and `seed` can take no others. By default `max_tokens` is the file's tokens.
    /// - `cache`: Written. Receives the handle; free it with kvs_cache_destroy().
    ///
    /// Returns: Null, KVS_FAILED_PRECONDITION, or an error of kvs_cache_create().
    pub fn kvs_cache_create_for_file(
        context: *mut kvs_context,
        file: *const kvs_file,
        options: *const kvs_cache_options,
        cache: *mut *mut kvs_cache,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Makes an index with the file's codes, codebook and rotation.
    ///
    /// Ownership: The caller owns the new handle, which holds copies and keeps the context alive.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that is to hold it.
    /// - `file`: A saved index.
    /// - `options`: Options, or null.
    /// - `stream`: The device's stream, or null.
    /// - `index`: Written. Receives the handle; free it with kvs_index_destroy().
    ///
    /// Returns: Null, or an error of kvs_sequence_load().
    pub fn kvs_index_load(
        context: *mut kvs_context,
        file: *const kvs_file,
        options: *const kvs_load_options,
        stream: *mut c_void,
        index: *mut *mut kvs_index,
    ) -> *mut kvs_error;
}

/// Bits of kvs_indexer_rows::flags.
pub type kvs_indexer_flag = u64;
/// Multiply in f32, whatever the entries' format.
pub const KVS_INDEXER_F32_PRODUCTS: kvs_indexer_flag = 1;

/// The queries, one row for each token. On a cache, `base` and `cutoff` may be null: the rows are
/// then those of the layer's last tokens, and the row at position p sees `(p + 1) / ratio` entries.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_indexer_rows {
    /// `sizeof(kvs_indexer_rows)`.
    pub struct_size: u64,
    /// kvs_indexer_flag bits.
    pub flags: u64,
    /// `[rows, heads, dim]` finite floats.
    pub queries: *const kvs_tensor,
    /// `[rows, heads]` finite floats, with any scale folded in.
    pub weights: *const kvs_tensor,
    /// `[rows]` integers: a row sees the entries below this.
    pub cutoff: *const kvs_tensor,
    /// `[requests]` integers: each request's entries before this chunk. Top-k does not read it.
    pub base: *const kvs_tensor,
}
impl Default for kvs_indexer_rows {
    fn default() -> Self {
        Self { struct_size: 48, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_indexer_rows>() == 48);
    assert!(offset_of!(kvs_indexer_rows, struct_size) == 0);
    assert!(offset_of!(kvs_indexer_rows, flags) == 8);
    assert!(offset_of!(kvs_indexer_rows, queries) == 16);
    assert!(offset_of!(kvs_indexer_rows, weights) == 24);
    assert!(offset_of!(kvs_indexer_rows, cutoff) == 32);
    assert!(offset_of!(kvs_indexer_rows, base) == 40);
};

extern "C" {
    /// Scores the caller's entries. The output has two halves of `cap` columns. The first is for
    /// earlier chunks: column c scores entry c, if `c < base`. The second is for this chunk: column
    /// `cap + c` scores entry `base + c`, if `base + c < cutoff`. Unused columns get 0. Real scores
    /// can be negative, so mask the unused ones before ranking.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `rows`: The queries.
    /// - `offsets`: `[requests + 1]`: each request's rows (see entries.h).
    /// - `entries`: The entries.
    /// - `scores`: Output: `[rows, columns]` floats, with an even number of columns.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for a bad page id, or a base or
    /// cutoff beyond the entries or the columns.
    pub fn kvs_indexer_scores(
        context: *mut kvs_context,
        rows: *const kvs_indexer_rows,
        offsets: *const kvs_tensor,
        entries: *const kvs_entry_pages,
        scores: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Finds each row's k best entries below its cutoff, best first, in bounded scratch memory.
    /// Ties go to the lower entry, and NaN is never chosen. Places that a row cannot fill get -1
    /// and minus infinity.
    ///
    /// A CPU keeps at most 1,024 of a row's scores at a time. A GPU keeps those of as many rows as
    /// fit in 128 MiB, or of one. It sizes a row by the page table's width, so a table much wider
    /// than its entries costs launches.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `rows`: The queries.
    /// - `offsets`: `[requests + 1]`: each request's rows (see entries.h).
    /// - `entries`: The entries.
    /// - `indices`: Output: `[rows, k]` integers.
    /// - `scores`: Output: `[rows, k]` f32, or null.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: As kvs_indexer_scores().
    pub fn kvs_indexer_top_k(
        context: *mut kvs_context,
        rows: *const kvs_indexer_rows,
        offsets: *const kvs_tensor,
        entries: *const kvs_entry_pages,
        indices: *const kvs_tensor,
        scores: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// kvs_indexer_scores() over a cache.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Reads the sequences: not while another call changes one.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch (see sequence.h). A sequence may appear twice.
    /// - `count`: Its size.
    /// - `offsets`: Each sequence's rows.
    /// - `layer`: An entry layer without a window.
    /// - `rows`: The queries.
    /// - `scores`: Output: `[rows, columns]` floats, with an even number of columns.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: As kvs_indexer_scores(), or KVS_FAILED_PRECONDITION if the layer has fewer tokens
    /// than the rows.
    pub fn kvs_batch_indexer_scores(
        sequences: *const *mut kvs_sequence,
        count: i64,
        offsets: *const i64,
        layer: i64,
        rows: *const kvs_indexer_rows,
        scores: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// kvs_indexer_top_k() over a cache.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Reads the sequences: not while another call changes one.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch (see sequence.h). A sequence may appear twice.
    /// - `count`: Its size.
    /// - `offsets`: Each sequence's rows.
    /// - `layer`: An entry layer without a window.
    /// - `rows`: The queries.
    /// - `indices`: Output: `[rows, k]` integers.
    /// - `scores`: Output: `[rows, k]` f32, or null.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: As kvs_batch_indexer_scores().
    pub fn kvs_batch_indexer_top_k(
        sequences: *const *mut kvs_sequence,
        count: i64,
        offsets: *const i64,
        layer: i64,
        rows: *const kvs_indexer_rows,
        indices: *const kvs_tensor,
        scores: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// How one layer's pages are sealed and indexed. It never changes, so threads may share it.
#[repr(C)]
pub struct kvs_page_format {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// Options of kvs_page_format_create().
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_page_format_options {
    /// `sizeof(kvs_page_format_options)`.
    pub struct_size: u64,
    /// As in kvs_cache_options.
    pub recent_format: *const c_char,
    /// As in kvs_cache_options.
    pub seed: u64,
    /// `[kv_heads, key_dim]` in host memory, each 1 to 2^20, from kvs_pages_fit_divisors(); or null
    /// for none. Pages must be read with the divisors that sealed them, so store the two together.
    pub divisors: *const f32,
    /// `kv_heads * key_dim`, or 0.
    pub divisor_count: i64,
}
impl Default for kvs_page_format_options {
    fn default() -> Self {
        Self { struct_size: 40, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_page_format_options>() == 40);
    assert!(offset_of!(kvs_page_format_options, struct_size) == 0);
    assert!(offset_of!(kvs_page_format_options, recent_format) == 8);
    assert!(offset_of!(kvs_page_format_options, seed) == 16);
    assert!(offset_of!(kvs_page_format_options, divisors) == 24);
    assert!(offset_of!(kvs_page_format_options, divisor_count) == 32);
};

/// Bits of kvs_seal_options::flags. Sealing each side alone, in either order, gives the bytes of
/// one call.
pub type kvs_seal_flag = u64;
/// Seal the keys, with their mean and index, and leave the values' bytes. `values` is null.
pub const KVS_SEAL_KEYS_ONLY: kvs_seal_flag = 1;
/// Seal the values, and leave the other bytes. `keys` is null.
pub const KVS_SEAL_VALUES_ONLY: kvs_seal_flag = 2;

/// Options of kvs_pages_seal_with().
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_seal_options {
    /// `sizeof(kvs_seal_options)`.
    pub struct_size: u64,
    /// At most one kvs_seal_flag.
    pub flags: u64,
    /// `count` masks in host memory, in the order of `sources`; or null if every slot is live. Bit
    /// s is set if slot s holds a token. A dead slot is not read, so it may hold anything, and
    /// takes no part in the mean. It is stored as zeros, so a compressed key there reads as the
    /// page's mean. Attention must hide it.
    pub live_slots: *const u64,
    /// The most CPU threads for this call. 0, or more than the context has, is all of them.
    pub threads: i64,
}
impl Default for kvs_seal_options {
    fn default() -> Self {
        Self { struct_size: 32, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_seal_options>() == 32);
    assert!(offset_of!(kvs_seal_options, struct_size) == 0);
    assert!(offset_of!(kvs_seal_options, flags) == 8);
    assert!(offset_of!(kvs_seal_options, live_slots) == 16);
    assert!(offset_of!(kvs_seal_options, threads) == 24);
};

extern "C" {
    /// Makes a page format. It seals new tokens to the bytes that a cache with these settings and
    /// divisors would hold.
    ///
    /// Ownership: The caller owns the new handle, which keeps the context alive.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that holds the pages.
    /// - `layer`: A layer with a compressed format or an index, and no window.
    /// - `options`: Options, or null.
    /// - `format`: Written. Receives the handle; free it with kvs_page_format_destroy().
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_page_format_create(
        context: *mut kvs_context,
        layer: *const kvs_layer,
        options: *const kvs_page_format_options,
        format: *mut *mut kvs_page_format,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Frees a page format. It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `format`: A page format, or null.
    pub fn kvs_page_format_destroy(format: *mut kvs_page_format);
}

extern "C" {
    /// Describes a page format. kvs_layer_info::sealed_page_bytes is the size of a page.
    ///
    /// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `format`: A page format.
    /// - `info`: Read and written. Filled up to its `struct_size`.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_page_format_get_info(
        format: *const kvs_page_format,
        info: *mut kvs_layer_info,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Fits the divisors that scale down a layer's outlier key channels. They are 1 for ordinary
    /// channels. It waits for the stream.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `format`: A page format of that layer, with divisors or without.
    /// - `keys`: `[tokens, kv_heads, key_dim]` floats: a typical sequence from its start, 64 tokens
    ///   or more. A cache fits to the first 128. At most 1,024 are used, sampled from all that are
    ///   given.
    /// - `divisors`: Written. Receives `[kv_heads, key_dim]` floats in host memory.
    /// - `divisor_count`: `kv_heads * key_dim`.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT, also for the values that kvs_batch_append() refuses.
    pub fn kvs_pages_fit_divisors(
        format: *const kvs_page_format,
        keys: *const kvs_tensor,
        divisors: *mut f32,
        divisor_count: i64,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Seals full pages, and indexes them if the format has an index.
    ///
    /// To change some slots of a sealed page, read it with kvs_pages_read(), overwrite them, and
    /// seal the result onto that page or onto a copy of its bytes. The unchanged tokens then keep
    /// their codes and the page keeps its mean, so their error does not grow. If the new keys lie
    /// so far from that mean that it would cost the page more than it saves, all its keys are
    /// encoded afresh. A page that is read and sealed whole onto any other page keeps its error
    /// too, but keys that are mixed from several pages onto a fresh one are encoded as new keys. A
    /// target of zero bytes is the quickest to seal onto.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different target pages.
    ///
    /// Parameters:
    ///
    /// - `format`: A page format.
    /// - `keys`: `[pages, 64, kv_heads, key_dim]` floats.
    /// - `values`: `[pages, 64, kv_heads, value_dim]` floats; null if they are a slice of the keys.
    /// - `sources`: `count` page indices into `keys`, in host memory; or null for the first
    ///   `count`.
    /// - `targets`: `count` different page indices into `sealed`; likewise.
    /// - `count`: How many pages to seal.
    /// - `sealed`: Output: `[sealed_pages, sealed_page_bytes]` uint8, each page aligned to 16
    ///   bytes.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_OUT_OF_RANGE for a page outside its pool, or KVS_INVALID_ARGUMENT, also
    /// for the values that kvs_batch_append() refuses. If a format with FibQuant keys or an index
    /// has no divisors, it also refuses a page in which a key channel's standard deviation passes
    /// 16 times the median channel's root mean square. A GPU seals that page, and tells
    /// kvs_context_check().
    pub fn kvs_pages_seal(
        format: *const kvs_page_format,
        keys: *const kvs_tensor,
        values: *const kvs_tensor,
        sources: *const i64,
        targets: *const i64,
        count: i64,
        sealed: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Seals as kvs_pages_seal() does, but only one side of each page, only some of its slots, or
    /// on fewer threads.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different target pages.
    ///
    /// Parameters:
    ///
    /// - `format`: A page format.
    /// - `keys`: `[pages, 64, kv_heads, key_dim]` floats; null with KVS_SEAL_VALUES_ONLY.
    /// - `values`: `[pages, 64, kv_heads, value_dim]` floats; null with KVS_SEAL_KEYS_ONLY, or if
    ///   they are a slice of the keys.
    /// - `sources`: `count` page indices into the tensors, in host memory; or null for the first
    ///   `count`.
    /// - `targets`: `count` different page indices into `sealed`; likewise.
    /// - `count`: How many pages to seal.
    /// - `options`: Options, or null.
    /// - `sealed`: Output: `[sealed_pages, sealed_page_bytes]` uint8, each page aligned to 16
    ///   bytes.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or an error of kvs_pages_seal().
    pub fn kvs_pages_seal_with(
        format: *const kvs_page_format,
        keys: *const kvs_tensor,
        values: *const kvs_tensor,
        sources: *const i64,
        targets: *const i64,
        count: i64,
        options: *const kvs_seal_options,
        sealed: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Decodes sealed pages, as when a sequence is cut back into one. A side that is not read need
    /// not have been sealed.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `format`: The format that sealed them.
    /// - `sealed`: `[sealed_pages, sealed_page_bytes]` uint8.
    /// - `sources`: `count` page indices into `sealed`, in host memory; or null for the first
    ///   `count`.
    /// - `count`: How many pages to decode.
    /// - `keys`: Output: `[count * 64, kv_heads, key_dim]` floats, or null.
    /// - `values`: Output: `[count * 64, kv_heads, value_dim]` floats, or null.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT or KVS_OUT_OF_RANGE.
    pub fn kvs_pages_read(
        format: *const kvs_page_format,
        sealed: *const kvs_tensor,
        sources: *const i64,
        count: i64,
        keys: *const kvs_tensor,
        values: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// The keys and values of `count` sequences, in one of three layouts. Integers are on the context's
/// device, and are int32 or int64 unless a field names one.
///
/// | Layout | `keys` | Needs | May have |
/// |---|---|---|---|
/// | dense | `[count, tokens, kv_heads, key_dim]` | | `lengths` |
/// | packed | `[rows, kv_heads, key_dim]` | `offsets`, unless `count` is 1 | |
/// | paged | `[pages, slots, kv_heads, key_dim]` | `page_table`, `lengths` | `format` and later |
///
/// Queries, masks, offsets and page ids in host memory are checked before any output is written.
/// Keys and values are not checked, since that would cost as much as a decode step. A token that no
/// query sees may hold anything, unless its page is sealed. Any other that is not finite can make
/// its sequence's output NaN.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_keys {
    /// `sizeof(kvs_keys)`.
    pub struct_size: u64,
    /// Floats or fp8, with 1 to 1,024 heads and channels.
    pub keys: *const kvs_tensor,
    /// Likewise, with `value_dim` channels; or null for the first `value_dim` channels of the keys,
    /// as in MLA.
    pub values: *const kvs_tensor,
    /// f32 scales that multiply the keys, broadcast to their shape without its last axis; or null.
    pub key_scales: *const kvs_tensor,
    /// Likewise for `values`. Values that are a slice of the keys take the keys' scales.
    pub value_scales: *const kvs_tensor,
    /// `[count + 1]`: sequence i has rows `[offsets[i], offsets[i + 1])`. They never decrease.
    pub offsets: *const kvs_tensor,
    /// `[count]`: each sequence's tokens, fewer than 2^31.
    pub lengths: *const kvs_tensor,
    /// `[count, width]`: token t is in slot `t % slots` of page `page_table[i, t / slots]`. Entries
    /// past a sequence's length, or that a window, chunk or padding hides from all its queries, are
    /// not read. A page may be listed more than once.
    pub page_table: *const kvs_tensor,
    /// The format of the pages in `sealed`, or null. With one, `keys` and `values` have 64 slots a
    /// page and no scales, and the page table may name sealed pages (see KVS_SEALED_PAGE). With the
    /// same pages sealed under the same divisors, the results have the bits that a cache would
    /// give; on a GPU, only if rows are contiguous and aligned to 16 bytes.
    pub format: *const kvs_page_format,
    /// `[sealed_pages, sealed_page_bytes]` uint8, from kvs_pages_seal(); or null.
    pub sealed: *const kvs_tensor,
    /// The layer's number. A sparse call hashes it into its seed, so that layers draw apart.
    pub layer: i64,
    /// `[count, width]` int64 with adjacent columns, for pages of up to 64 slots; or null. Slot s
    /// of that entry of the table may be seen only if bit s is set, whatever else would reveal it.
    /// Hidden slots keep their positions, so masks, windows and ALiBi count them. A page that shows
    /// one slot costs as much as a full one. An entry whose mask is 0 is neither read nor checked.
    pub slot_masks: *const kvs_tensor,
    /// `[count, width]` int32 with adjacent columns, or null. That entry's keys are attended as if
    /// `rope` had turned them by so many more positions: the query is turned back, and no key
    /// changes. Masks, windows and ALiBi still go by the place in the table. Adjacent entries with
    /// one offset form a run, and the query is turned again for each run, with float64 angles. If a
    /// page's tokens have moved by different distances, list it once for each distance, with a mask
    /// of those slots.
    pub position_offsets: *const kvs_tensor,
    /// Needed with `position_offsets`. If `values` is null, its channels must follow the values'.
    pub rope: *const kvs_rope,
    /// `[rows, lists, width]`, or null: the only positions that each packed query attends to, under
    /// the rules of kvs_batch_attend_positions(). `slot_masks` hides listed tokens too. A window,
    /// chunk or padding then spares no entry of the table from being checked. Not for a sparse
    /// call.
    pub positions: *const kvs_tensor,
    /// The same shape in f32, added to the scores of `positions`; or null.
    pub bias: *const kvs_tensor,
}
impl Default for kvs_keys {
    fn default() -> Self {
        Self { struct_size: 128, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_keys>() == 128);
    assert!(offset_of!(kvs_keys, struct_size) == 0);
    assert!(offset_of!(kvs_keys, keys) == 8);
    assert!(offset_of!(kvs_keys, values) == 16);
    assert!(offset_of!(kvs_keys, key_scales) == 24);
    assert!(offset_of!(kvs_keys, value_scales) == 32);
    assert!(offset_of!(kvs_keys, offsets) == 40);
    assert!(offset_of!(kvs_keys, lengths) == 48);
    assert!(offset_of!(kvs_keys, page_table) == 56);
    assert!(offset_of!(kvs_keys, format) == 64);
    assert!(offset_of!(kvs_keys, sealed) == 72);
    assert!(offset_of!(kvs_keys, layer) == 80);
    assert!(offset_of!(kvs_keys, slot_masks) == 88);
    assert!(offset_of!(kvs_keys, position_offsets) == 96);
    assert!(offset_of!(kvs_keys, rope) == 104);
    assert!(offset_of!(kvs_keys, positions) == 112);
    assert!(offset_of!(kvs_keys, bias) == 120);
};

extern "C" {
    /// Attends to the caller's keys. If sequences with few queries begin with the same pages, that
    /// shared prefix is read once for all of them. Sequences and batches may be empty.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that holds the tensors.
    /// - `queries`: Finite floats: `[count, queries, q_heads, key_dim]`, or packed as
    ///   `[rows, q_heads, key_dim]`. `q_heads` is a multiple of `kv_heads`.
    /// - `offsets`: For packed queries, `[count + 1]` integers that start at 0, never decrease and
    ///   end at `rows`. Null for one sequence, or with a batch axis.
    /// - `keys`: The keys and values.
    /// - `options`: Options, or null.
    /// - `output`: Output: floats in the queries' shape, with `value_dim` channels.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for a page outside its pool or a
    /// listed position outside its sequence.
    pub fn kvs_attention(
        context: *mut kvs_context,
        queries: *const kvs_tensor,
        offsets: *const kvs_tensor,
        keys: *const kvs_keys,
        options: *const kvs_attend_options,
        output: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// kvs_batch_attend_sparse() over the caller's pages. Each sequence makes one draw from the
    /// shown slots of the sealed pages that all its queries see, wherever in its table they lie and
    /// whatever their offsets. `budget_share` is a share of the sequence's length, which counts
    /// hidden slots, so give `budget_tokens` if most slots are hidden. `tokens_read` leaves hidden
    /// slots out.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that holds the tensors.
    /// - `queries`: `[rows, q_heads, key_dim]` finite floats.
    /// - `offsets`: As for kvs_attention().
    /// - `keys`: Paged keys whose format has an index.
    /// - `options`: Options, or null.
    /// - `sparse`: The read budget, and what to report.
    /// - `output`: Output: `[rows, q_heads, value_dim]` floats.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, an error of kvs_attention(), or KVS_FAILED_PRECONDITION without an index.
    pub fn kvs_attention_sparse(
        context: *mut kvs_context,
        queries: *const kvs_tensor,
        offsets: *const kvs_tensor,
        keys: *const kvs_keys,
        options: *const kvs_attend_options,
        sparse: *const kvs_sparse_options,
        output: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// Options of latent attention.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_latent_options {
    /// `sizeof(kvs_latent_options)`.
    pub struct_size: u64,
    /// `[rows, k]` integers: each row's entries, with -1 as padding. An entry that is listed twice
    /// counts twice. If null, a row takes every entry that it sees.
    pub indices: *const kvs_tensor,
    /// `[heads]` f32 attention sinks, or null: `exp(sink)` is added to its head's softmax
    /// denominator.
    pub sinks: *const kvs_tensor,
    /// As kvs_transform::frequencies, to undo the output's RoPE at the row's position; or null.
    pub frequencies: *const kvs_tensor,
    /// Output: `[rows, heads]` f32, the log-sum-exp (natural log); or null.
    pub lse: *const kvs_tensor,
    /// Multiplies each score; `1 / sqrt(dim)` by default.
    pub scale: f64,
}
impl Default for kvs_latent_options {
    fn default() -> Self {
        Self { struct_size: 48, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_latent_options>() == 48);
    assert!(offset_of!(kvs_latent_options, struct_size) == 0);
    assert!(offset_of!(kvs_latent_options, indices) == 8);
    assert!(offset_of!(kvs_latent_options, sinks) == 16);
    assert!(offset_of!(kvs_latent_options, frequencies) == 24);
    assert!(offset_of!(kvs_latent_options, lse) == 32);
    assert!(offset_of!(kvs_latent_options, scale) == 40);
};

extern "C" {
    /// Attends to a cache. The rows are those of each sequence's last tokens, and the row at
    /// position p sees `(p + 1) / ratio` entries, so the entry layer must have been given these
    /// tokens already.
    ///
    /// Ownership: Borrows its arguments, and copies what it stores.
    ///
    /// Thread safety: Changes the sequences if it appends, and then no other call may be using one.
    /// Otherwise it only reads them.
    ///
    /// Parameters:
    ///
    /// - `sequences`: The batch (see sequence.h).
    /// - `count`: Its size.
    /// - `offsets`: Each sequence's rows.
    /// - `window_layer`: An entry layer of ratio 1, or KVS_NONE. Without a window, a row sees all
    ///   its tokens so far.
    /// - `entry_layer`: An entry layer without a window, or KVS_NONE.
    /// - `queries`: `[rows, heads, dim]` finite floats.
    /// - `latents`: `[rows, dim]` floats for `window_layer`, which are appended, and attended as
    ///   they are stored; or null if they have been appended.
    /// - `options`: Options, or null.
    /// - `output`: Output: `[rows, heads, value_dim]` floats.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, an error of kvs_batch_append(), KVS_OUT_OF_RANGE for an index that is not
    /// stored, or KVS_FAILED_PRECONDITION if a layer lacks the rows' tokens or has freed a visible
    /// one.
    pub fn kvs_batch_attend_latent(
        sequences: *const *mut kvs_sequence,
        count: i64,
        offsets: *const i64,
        window_layer: i64,
        entry_layer: i64,
        queries: *const kvs_tensor,
        latents: *const kvs_tensor,
        options: *const kvs_latent_options,
        output: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// The caller's keys for kvs_attention_latent(). The two sets of pages may differ in format.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_latent_keys {
    /// `sizeof(kvs_latent_keys)`.
    pub struct_size: u64,
    /// One for each token, the rows' own included; or null.
    pub latents: *const kvs_entry_pages,
    /// How many latents a row sees; 0 for all so far.
    pub window: i64,
    /// `[rows]` integers: each row's position. It may be null without latents and frequencies.
    pub positions: *const kvs_tensor,
    /// The entries, or null.
    pub entries: *const kvs_entry_pages,
    /// `[rows]` integers: a row sees the entries below this. Null if there are indices.
    pub cutoff: *const kvs_tensor,
}
impl Default for kvs_latent_keys {
    fn default() -> Self {
        Self { struct_size: 48, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_latent_keys>() == 48);
    assert!(offset_of!(kvs_latent_keys, struct_size) == 0);
    assert!(offset_of!(kvs_latent_keys, latents) == 8);
    assert!(offset_of!(kvs_latent_keys, window) == 16);
    assert!(offset_of!(kvs_latent_keys, positions) == 24);
    assert!(offset_of!(kvs_latent_keys, entries) == 32);
    assert!(offset_of!(kvs_latent_keys, cutoff) == 40);
};

extern "C" {
    /// Attends to the caller's pages.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `queries`: `[rows, heads, dim]` finite floats.
    /// - `offsets`: `[requests + 1]`: each request's rows (see entries.h).
    /// - `keys`: The keys.
    /// - `options`: Options, or null.
    /// - `output`: Output: `[rows, heads, value_dim]` floats, with `value_dim` at most `dim`.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for a bad page id, or a position,
    /// index or cutoff beyond its page table.
    pub fn kvs_attention_latent(
        context: *mut kvs_context,
        queries: *const kvs_tensor,
        offsets: *const kvs_tensor,
        keys: *const kvs_latent_keys,
        options: *const kvs_latent_options,
        output: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// Bits of kvs_gemv()'s `flags`.
pub type kvs_gemv_flag = u64;
/// Add to `y`. Without this, `y` is not read.
pub const KVS_GEMV_ACCUMULATE: kvs_gemv_flag = 1;

/// A low-rank adapter (LoRA).
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_adapter {
    /// `sizeof(kvs_adapter)`.
    pub struct_size: u64,
    /// `[rank, inputs]`, with a rank of 1 to KVS_MAX_RANK.
    pub a: *const kvs_tensor,
    /// `[outputs, rank]`.
    pub b: *const kvs_tensor,
    /// The update is scaled by `alpha / rank`. It has no default: give the rank for a scale of 1.
    pub alpha: f64,
}
impl Default for kvs_adapter {
    fn default() -> Self {
        Self { struct_size: 32, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_adapter>() == 32);
    assert!(offset_of!(kvs_adapter, struct_size) == 0);
    assert!(offset_of!(kvs_adapter, a) == 8);
    assert!(offset_of!(kvs_adapter, b) == 16);
    assert!(offset_of!(kvs_adapter, alpha) == 24);
};

extern "C" {
    /// Computes `y = A x` or `y += A x` for each row of `x`. `A` is read once for up to 16 rows. On
    /// a GPU that needs `a` and `x` of one 16-bit type, at least 128 inputs in a multiple of 8, and
    /// rows of `a` aligned to 16 bytes; otherwise `A` is read once for 8 rows.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that holds the tensors.
    /// - `a`: `[outputs, inputs]`, with any row stride. On the CPU it may be transposed, with a
    ///   stride of 1 on its first axis, and so may an adapter's matrices.
    /// - `x`: `[inputs]` or `[rows, inputs]`.
    /// - `flags`: kvs_gemv_flag bits.
    /// - `y`: Output: `[outputs]` or `[rows, outputs]`, with as many axes as `x`.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_gemv(
        context: *mut kvs_context,
        a: *const kvs_tensor,
        x: *const kvs_tensor,
        flags: u64,
        y: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Computes `y += (alpha / rank) B (A x)` for each row of `x`, with that row's adapter.
    /// Adapters may differ in rank, alpha and type. An adapter is read once for up to 16 of its
    /// rows, wherever they lie; on a GPU, once for its rows in each run of 8, so sorting the rows
    /// helps there. A GPU takes two launches for up to 64 adapters, and another for each further 70
    /// or so. It leaves a row with a bad id alone, and tells kvs_context_check().
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that holds the tensors.
    /// - `adapters`: `count` pointers to descriptors. One that no row names may be null.
    /// - `count`: 0 to 65,536.
    /// - `ids`: `[rows]` int32 or int64: each row's index into `adapters`, or KVS_NO_ADAPTER to
    ///   leave the row as it is. If `count` is 1, null gives every row that adapter.
    /// - `x`: `[inputs]`, which is one row, or `[rows, inputs]`.
    /// - `y`: Updated: `[outputs]` or `[rows, outputs]`, with as many axes as `x`.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_OUT_OF_RANGE for an id that names no adapter.
    pub fn kvs_lora(
        context: *mut kvs_context,
        adapters: *const *const kvs_adapter,
        count: i64,
        ids: *const kvs_tensor,
        x: *const kvs_tensor,
        y: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Merges partial attention states (an output and its log-sum-exp) over disjoint sets of keys
    /// into the attention over all those keys. Give a sink to one part only. A part whose
    /// log-sum-exp is minus infinity is skipped, whatever its output holds; if all are, the result
    /// is 0 and minus infinity. The bits do not depend on the thread count.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: The device that holds the tensors.
    /// - `outputs`: `[parts, rows, heads, dim]` floats. `parts` may be 0.
    /// - `lses`: `[parts, rows, heads]` f32 natural logs, finite or minus infinity.
    /// - `output`: Output: `[rows, heads, dim]` floats.
    /// - `lse`: Output: `[rows, heads]` f32, or null.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_merge_states(
        context: *mut kvs_context,
        outputs: *const kvs_tensor,
        lses: *const kvs_tensor,
        output: *const kvs_tensor,
        lse: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

/// A kernel and its limits. It never changes, but concurrent runs each need their own workspace.
#[repr(C)]
pub struct kvs_plan {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// Describes a device. Planning ignores `failed_kernels`, `id` and `name`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_device_info {
    /// `sizeof(kvs_device_info)`.
    pub struct_size: u64,
    /// A kvs_device_type.
    pub r#type: i64,
    /// An instruction set such as "avx2", or a GPU's such as "sm_90" or "gfx942".
    pub architecture: *const c_char,
    /// Threads, multiprocessors or compute units: 1 to 1,024.
    pub processors: i64,
    /// Shared memory that a GPU's block may take; by default, what its architecture has.
    pub shared_bytes: i64,
    /// kvs_kernel_family bits: the families that are switched off, by request or by the self-check.
    pub disabled_kernels: u64,
    /// The families that failed the self-check.
    pub failed_kernels: u64,
    /// Which device of its type, for kvs_device::id.
    pub id: i64,
    /// A GPU's product name; "" for a CPU.
    pub name: *const c_char,
}
impl Default for kvs_device_info {
    fn default() -> Self {
        Self { struct_size: 72, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_device_info>() == 72);
    assert!(offset_of!(kvs_device_info, struct_size) == 0);
    assert!(offset_of!(kvs_device_info, r#type) == 8);
    assert!(offset_of!(kvs_device_info, architecture) == 16);
    assert!(offset_of!(kvs_device_info, processors) == 24);
    assert!(offset_of!(kvs_device_info, shared_bytes) == 32);
    assert!(offset_of!(kvs_device_info, disabled_kernels) == 40);
    assert!(offset_of!(kvs_device_info, failed_kernels) == 48);
    assert!(offset_of!(kvs_device_info, id) == 56);
    assert!(offset_of!(kvs_device_info, name) == 64);
};

/// How well a device handles a format at a head size.
pub type kvs_support = i32;
/// Not at all.
pub const KVS_UNSUPPORTED: kvs_support = 0;
/// With a general kernel, which is slower.
pub const KVS_SUPPORTED: kvs_support = 1;
/// With a tuned kernel.
pub const KVS_TUNED: kvs_support = 2;

/// The calls that a plan is for.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_plan_shape {
    /// `sizeof(kvs_plan_shape)`.
    pub struct_size: u64,
    /// The most sequences: 1 to 2^24.
    pub max_batch: i64,
    /// The most queries in a sequence; 1 by default.
    pub max_queries: i64,
    /// The most keys in a sequence: 1 to 2^31 - 1.
    pub max_keys: i64,
    /// A multiple of `kv_heads`.
    pub q_heads: i64,
    /// 1 to 1,024.
    pub kv_heads: i64,
    /// 1 to 1,024.
    pub key_dim: i64,
    /// Likewise; `key_dim` by default.
    pub value_dim: i64,
    /// The keys' type, such as "f16", or the format of sealed pages if there are any.
    pub keys: *const c_char,
    /// Likewise; as `keys` by default.
    pub values: *const c_char,
    /// The calls' window, or 0. It bounds the keys to be split.
    pub window: i64,
    /// As in kvs_attend_options.
    pub splits: i64,
    /// KVS_ATTEND_DETERMINISTIC, KVS_ATTEND_NAIVE or KVS_ATTEND_HOPPER, for every run.
    pub flags: u64,
    /// A kvs_precision, for every run. A GPU's plan ignores it, and says so in its `kernel`.
    pub precision: i64,
    /// For runs with kvs_attend_options::sparse, their largest read budget. Give this or
    /// `budget_share`, as in kvs_sparse_options; or neither.
    pub budget_tokens: i64,
    /// See `budget_tokens`.
    pub budget_share: f64,
    /// For runs with kvs_keys::positions, their largest width; or 0.
    pub max_listed: i64,
}
impl Default for kvs_plan_shape {
    fn default() -> Self {
        Self { struct_size: 136, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_plan_shape>() == 136);
    assert!(offset_of!(kvs_plan_shape, struct_size) == 0);
    assert!(offset_of!(kvs_plan_shape, max_batch) == 8);
    assert!(offset_of!(kvs_plan_shape, max_queries) == 16);
    assert!(offset_of!(kvs_plan_shape, max_keys) == 24);
    assert!(offset_of!(kvs_plan_shape, q_heads) == 32);
    assert!(offset_of!(kvs_plan_shape, kv_heads) == 40);
    assert!(offset_of!(kvs_plan_shape, key_dim) == 48);
    assert!(offset_of!(kvs_plan_shape, value_dim) == 56);
    assert!(offset_of!(kvs_plan_shape, keys) == 64);
    assert!(offset_of!(kvs_plan_shape, values) == 72);
    assert!(offset_of!(kvs_plan_shape, window) == 80);
    assert!(offset_of!(kvs_plan_shape, splits) == 88);
    assert!(offset_of!(kvs_plan_shape, flags) == 96);
    assert!(offset_of!(kvs_plan_shape, precision) == 104);
    assert!(offset_of!(kvs_plan_shape, budget_tokens) == 112);
    assert!(offset_of!(kvs_plan_shape, budget_share) == 120);
    assert!(offset_of!(kvs_plan_shape, max_listed) == 128);
};

/// What kvs_plan_get_info() reports.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_plan_info {
    /// Set by the caller to `sizeof(kvs_plan_info)`.
    pub struct_size: u64,
    /// Such as "avx2 decode f16:f32 f16:f32". It lives as long as the plan.
    pub kernel: *const c_char,
    /// What a run needs. It grows with the keys only for the naive kernel or a read budget, and on
    /// a CPU by up to 48 MiB with `precision`.
    pub workspace_bytes: i64,
    /// As planned.
    pub max_batch: i64,
    /// As planned.
    pub max_queries: i64,
    /// As planned.
    pub max_keys: i64,
    /// The split-K count for a full batch at the longest lengths.
    pub splits: i64,
    /// The largest split-K count of any run. It does not depend on `max_keys`, so one captured
    /// graph serves every length.
    pub max_splits: i64,
    /// On a CPU, how many parts kvs_plan_begin() makes; otherwise 0.
    pub parts: i64,
    /// On an AMD GPU, the kernel's occupancy hint; otherwise 0.
    pub waves_per_eu: i64,
}
impl Default for kvs_plan_info {
    fn default() -> Self {
        Self { struct_size: 80, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_plan_info>() == 80);
    assert!(offset_of!(kvs_plan_info, struct_size) == 0);
    assert!(offset_of!(kvs_plan_info, kernel) == 8);
    assert!(offset_of!(kvs_plan_info, workspace_bytes) == 16);
    assert!(offset_of!(kvs_plan_info, max_batch) == 24);
    assert!(offset_of!(kvs_plan_info, max_queries) == 32);
    assert!(offset_of!(kvs_plan_info, max_keys) == 40);
    assert!(offset_of!(kvs_plan_info, splits) == 48);
    assert!(offset_of!(kvs_plan_info, max_splits) == 56);
    assert!(offset_of!(kvs_plan_info, parts) == 64);
    assert!(offset_of!(kvs_plan_info, waves_per_eu) == 72);
};

extern "C" {
    /// Describes a context's device. To plan for a host's own workers, change `processors`.
    ///
    /// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `context`: A context.
    /// - `info`: Read and written. Filled up to its `struct_size`. Its text is in static storage.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_context_get_device_info(
        context: *const kvs_context,
        info: *mut kvs_device_info,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Says whether a device attends over a format at a head size.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `device`: A description.
    /// - `format`: A format (see codec.h).
    /// - `head_dim`: A positive head size.
    /// - `support`: Written. Receives a kvs_support.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_UNIMPLEMENTED for an unknown architecture.
    pub fn kvs_device_supports(
        device: *const kvs_device_info,
        format: *const c_char,
        head_dim: i64,
        support: *mut i32,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Makes a plan.
    ///
    /// Ownership: The caller owns the new handle.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `device`: A description.
    /// - `shape`: The calls that it is for.
    /// - `plan`: Written. Receives the handle; free it with kvs_plan_destroy().
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_UNIMPLEMENTED for an unknown architecture.
    pub fn kvs_plan_create(
        device: *const kvs_device_info,
        shape: *const kvs_plan_shape,
        plan: *mut *mut kvs_plan,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Frees a plan. It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `plan`: A plan, or null.
    pub fn kvs_plan_destroy(plan: *mut kvs_plan);
}

extern "C" {
    /// Describes a plan.
    ///
    /// Ownership: Borrows its arguments. The pointers in `info` belong to the library.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `plan`: A plan.
    /// - `info`: Read and written. Filled up to its `struct_size`.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_plan_get_info(plan: *const kvs_plan, info: *mut kvs_plan_info) -> *mut kvs_error;
}

extern "C" {
    /// kvs_attention() within a plan's limits. Once the context's threads have started, a run that
    /// succeeds allocates nothing.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different workspaces and outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: A context of the planned type and architecture.
    /// - `plan`: A plan.
    /// - `queries`: As for kvs_attention().
    /// - `offsets`: As for kvs_attention().
    /// - `keys`: As for kvs_attention(). On a GPU, a dense run with `slot_masks` or
    ///   `position_offsets` needs a plan with KVS_ATTEND_NAIVE.
    /// - `options`: Options, or null. `splits`, and the flags listed in kvs_plan_shape::flags, must
    ///   be 0 or as planned.
    /// - `workspace`: At least `[workspace_bytes]` uint8, with any contents. It is overwritten.
    /// - `output`: As for kvs_attention().
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or an error of kvs_attention(); KVS_INVALID_ARGUMENT also for a call outside
    /// the plan or a short workspace.
    pub fn kvs_plan_run(
        context: *mut kvs_context,
        plan: *const kvs_plan,
        queries: *const kvs_tensor,
        offsets: *const kvs_tensor,
        keys: *const kvs_keys,
        options: *const kvs_attend_options,
        workspace: *const kvs_tensor,
        output: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Starts a CPU run for the caller's own threads: it checks the arguments and records them in
    /// the workspace, and kvs_plan_run_part() does the work. The tensors' data, any page format and
    /// the workspace must stay as they are until all parts return.
    ///
    /// Ownership: Borrows the tensors' data, the context, the plan and any page format until all
    /// parts return.
    ///
    /// Thread safety: Any threads at once, with different workspaces and outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: As for kvs_plan_run(). With one thread, it never starts another.
    /// - `plan`: A plan.
    /// - `queries`: As for kvs_attention().
    /// - `offsets`: As for kvs_attention().
    /// - `keys`: As for kvs_attention().
    /// - `options`: As for kvs_plan_run().
    /// - `workspace`: As for kvs_plan_run().
    /// - `output`: As for kvs_attention().
    ///
    /// Returns: Null, or an error of kvs_plan_run().
    pub fn kvs_plan_begin(
        context: *mut kvs_context,
        plan: *const kvs_plan,
        queries: *const kvs_tensor,
        offsets: *const kvs_tensor,
        keys: *const kvs_keys,
        options: *const kvs_attend_options,
        workspace: *const kvs_tensor,
        output: *const kvs_tensor,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Runs one part on the calling thread. Parts run in any order or at once, and never wait for
    /// each other; one that finishes early steals work from the others. The output is whole when
    /// all have returned. One part samples the whole of a KV head.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Different parts may run at once, after kvs_plan_begin() has returned.
    ///
    /// Parameters:
    ///
    /// - `plan`: The plan that began the run.
    /// - `workspace`: `[workspace_bytes]` uint8: the one given to kvs_plan_begin().
    /// - `part`: 0 to kvs_plan_info::parts - 1.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or KVS_FAILED_PRECONDITION if the workspace holds no
    /// run of this plan, or that part has been run.
    pub fn kvs_plan_run_part(
        plan: *const kvs_plan,
        workspace: *const kvs_tensor,
        part: i64,
    ) -> *mut kvs_error;
}

/// Identifies the input, such as an image, that a run of placeholder tokens stands for.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_content {
    /// The run's first position.
    pub first: i64,
    /// Its length, at least 1. It may reach past the prompt's end.
    pub count: i64,
    /// Such as SHA-256. Pad a shorter one with zeros.
    pub hash: [u8; 32],
}
impl Default for kvs_content {
    fn default() -> Self {
        unsafe { zeroed() }
    }
}
const _: () = {
    assert!(size_of::<kvs_content>() == 48);
    assert!(offset_of!(kvs_content, first) == 0);
    assert!(offset_of!(kvs_content, count) == 8);
    assert!(offset_of!(kvs_content, hash) == 16);
};

/// Everything that determines a sequence's keys and values, in host memory. Prompts share pages
/// only if `model`, `adapter` and `salt` are each equal, and only up to the first difference in
/// their token ids or contents. These are compared whole, not by a hash.
///
/// A sequence and its forks remember the names (`model`, `adapter` and `salt`) and the contents
/// that it was found, loaded or published with. A later publish or save uses those where the call
/// leaves them out or gives them as empty, and is refused if the call gives different ones. It may
/// add a name that the sequence lacks. To publish one prompt for several tenants, fork it first.
/// The names outlast a miss and a cut to 0, so that a request can be retried. The contents past a
/// cut are inherited too, unless the call gives its own.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_prompt {
    /// `sizeof(kvs_prompt)`.
    pub struct_size: u64,
    /// `token_count` ids.
    pub token_ids: *const i32,
    /// 0 to 2^31 - 1.
    pub token_count: i64,
    /// Names the weights, in at most 65,536 bytes; "" by default.
    pub model: *const c_char,
    /// Likewise for any adapter. Name its weights, not its slot.
    pub adapter: *const c_char,
    /// Likewise, to keep tenants apart.
    pub salt: *const c_char,
    /// `content_count` runs, in order and not overlapping.
    pub contents: *const kvs_content,
    /// See `contents`.
    pub content_count: i64,
}
impl Default for kvs_prompt {
    fn default() -> Self {
        Self { struct_size: 64, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_prompt>() == 64);
    assert!(offset_of!(kvs_prompt, struct_size) == 0);
    assert!(offset_of!(kvs_prompt, token_ids) == 8);
    assert!(offset_of!(kvs_prompt, token_count) == 16);
    assert!(offset_of!(kvs_prompt, model) == 24);
    assert!(offset_of!(kvs_prompt, adapter) == 32);
    assert!(offset_of!(kvs_prompt, salt) == 40);
    assert!(offset_of!(kvs_prompt, contents) == 48);
    assert!(offset_of!(kvs_prompt, content_count) == 56);
};

/// What kvs_prefix_get_usage() reports. The last four are totals since the cache was made.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_prefix_usage {
    /// Set by the caller to `sizeof(kvs_prefix_usage)`.
    pub struct_size: u64,
    /// Stored prefixes.
    pub prefixes: i64,
    /// In the pages that they hold, each counted once.
    pub bytes_stored: i64,
    /// In stored pages that no sequence holds. A call can use these as well as `bytes_free`.
    pub bytes_evictable: i64,
    /// Calls of kvs_prefix_find() that made a sequence.
    pub lookups: i64,
    /// The sum of their prompts' lengths.
    pub tokens_asked: i64,
    /// The sum of their hits' lengths.
    pub tokens_found: i64,
    /// Evicted to make room, or by kvs_prefix_evict().
    pub bytes_evicted: i64,
}
impl Default for kvs_prefix_usage {
    fn default() -> Self {
        Self { struct_size: 64, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_prefix_usage>() == 64);
    assert!(offset_of!(kvs_prefix_usage, struct_size) == 0);
    assert!(offset_of!(kvs_prefix_usage, prefixes) == 8);
    assert!(offset_of!(kvs_prefix_usage, bytes_stored) == 16);
    assert!(offset_of!(kvs_prefix_usage, bytes_evictable) == 24);
    assert!(offset_of!(kvs_prefix_usage, lookups) == 32);
    assert!(offset_of!(kvs_prefix_usage, tokens_asked) == 40);
    assert!(offset_of!(kvs_prefix_usage, tokens_found) == 48);
    assert!(offset_of!(kvs_prefix_usage, bytes_evicted) == 56);
};

extern "C" {
    /// Stores a sequence's first `token_count` tokens. It copies no page, and the sequence goes on
    /// as before. If the store already has pages for those tokens, sealed with the same divisors
    /// (see pages.h), it keeps those. Comparing divisors may wait for a GPU.
    ///
    /// A layer with a window or a compressor has freed its older tokens, so a hit can end only
    /// where the publisher still held the window before that point, which covers at least its last
    /// `max_rollback` tokens. Publish at each length that later requests will share, such as the
    /// end of a system prompt. Each such length keeps one window's pages.
    ///
    /// Ownership: Copies the prompt, and shares the sequence's pages.
    ///
    /// Thread safety: Reads the sequence: not while another call changes it.
    ///
    /// Parameters:
    ///
    /// - `sequence`: A sequence. It keeps its reservation.
    /// - `prompt`: Its tokens, or the first of them. Every layer must have reached that length.
    /// - `length`: Written. If not null, receives the length of the hit that this prompt now gives.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, KVS_OUT_OF_RANGE, KVS_FAILED_PRECONDITION if the
    /// sequence has another model, adapter, salt or contents, or an error of kvs_sequence_fork().
    pub fn kvs_prefix_publish(
        sequence: *mut kvs_sequence,
        prompt: *const kvs_prompt,
        length: *mut i64,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Finds the longest stored prefix of a prompt from which every layer can resume. A hit ends at
    /// a multiple of KVS_PAGE_TOKENS or where a published prompt ended, unless that was within a
    /// sealed page. If it ends in sealed pages, its last 64 tokens have the format's error, where a
    /// fresh prefill would still hold them in 16 bits. The time that it takes depends on the prompt
    /// and not on the store.
    ///
    /// Ownership: The caller owns any new sequence, which keeps the cache alive.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `cache`: A cache.
    /// - `prompt`: A request. Leave out its last token, so that one remains to compute logits from.
    /// - `length`: Written. Receives the hit's length; 0 for none.
    /// - `sequence`: Written. Receives a sequence of that length, which shares the stored pages;
    ///   free it with kvs_sequence_destroy(). Or null, to get only the length, without marking the
    ///   prefix as recently used.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_prefix_find(
        cache: *mut kvs_cache,
        prompt: *const kvs_prompt,
        length: *mut i64,
        sequence: *mut *mut kvs_sequence,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Evicts the least recently used pages that no sequence holds.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `cache`: A cache.
    /// - `bytes`: How much to free; it stops sooner if nothing is left.
    /// - `freed`: Written. If not null, receives how much it freed.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_prefix_evict(cache: *mut kvs_cache, bytes: i64, freed: *mut i64) -> *mut kvs_error;
}

extern "C" {
    /// Forgets every prefix, as after a change of weights. Sequences keep their pages.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `cache`: A cache.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_prefix_clear(cache: *mut kvs_cache) -> *mut kvs_error;
}

extern "C" {
    /// Reports what the store holds and how often it has hit.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `cache`: A cache.
    /// - `usage`: Read and written. Filled up to its `struct_size`.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT.
    pub fn kvs_prefix_get_usage(
        cache: *const kvs_cache,
        usage: *mut kvs_prefix_usage,
    ) -> *mut kvs_error;
}

/// A loaded profile. It never changes, so threads may share it.
#[repr(C)]
pub struct kvs_profile {
    _data: (),
    _opaque: PhantomData<(*mut u8, PhantomPinned)>,
}

/// One layer of a profile. Shapes and formats follow the rules of kvs_layer.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kvs_profile_layer {
    /// Set by the caller to `sizeof(kvs_profile_layer)`.
    pub struct_size: u64,
    /// 0 if the layer has no cache of its own. The other fields are then 0 or null.
    pub kv_heads: i64,
    /// The size of a key.
    pub key_dim: i64,
    /// The size of a value. To kvs_profile_save(), 0 is `key_dim`.
    pub value_dim: i64,
    /// The keys' format. To kvs_profile_save(), null is "fib4".
    pub keys: *const c_char,
    /// The values' format; likewise.
    pub values: *const c_char,
    /// As in kvs_sparse_options; 0 for dense attention.
    pub budget_share: f64,
}
impl Default for kvs_profile_layer {
    fn default() -> Self {
        Self { struct_size: 56, ..unsafe { zeroed() } }
    }
}
const _: () = {
    assert!(size_of::<kvs_profile_layer>() == 56);
    assert!(offset_of!(kvs_profile_layer, struct_size) == 0);
    assert!(offset_of!(kvs_profile_layer, kv_heads) == 8);
    assert!(offset_of!(kvs_profile_layer, key_dim) == 16);
    assert!(offset_of!(kvs_profile_layer, value_dim) == 24);
    assert!(offset_of!(kvs_profile_layer, keys) == 32);
    assert!(offset_of!(kvs_profile_layer, values) == 40);
    assert!(offset_of!(kvs_profile_layer, budget_share) == 48);
};

extern "C" {
    /// Loads a profile, and checks every layer.
    ///
    /// Ownership: The caller owns the new handle.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `path`: The file.
    /// - `profile`: Written. Receives the handle; free it with kvs_profile_destroy().
    ///
    /// Returns: Null; KVS_DATA_LOSS if the file is not a valid profile, with a message that names
    /// the file, the layer and the cause; KVS_UNIMPLEMENTED for a newer version; or a failure of
    /// the file system, as in file.h.
    pub fn kvs_profile_load(path: *const c_char, profile: *mut *mut kvs_profile) -> *mut kvs_error;
}

extern "C" {
    /// Frees a profile. It cannot fail.
    ///
    /// Ownership: Takes the handle.
    ///
    /// Thread safety: No other call may be using this handle.
    ///
    /// Parameters:
    ///
    /// - `profile`: A profile, or null.
    pub fn kvs_profile_destroy(profile: *mut kvs_profile);
}

extern "C" {
    /// Counts a profile's layers, those without a cache included. It cannot fail.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `profile`: A profile, or null.
    ///
    /// Returns: 1 to 4,096; 0 for null.
    pub fn kvs_profile_layer_count(profile: *const kvs_profile) -> i64;
}

extern "C" {
    /// Names the model that a profile was made for. It cannot fail.
    ///
    /// Ownership: The text belongs to the profile.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `profile`: A profile, or null.
    ///
    /// Returns: The name, or "". It may hold control characters, so escape them before printing.
    pub fn kvs_profile_model(profile: *const kvs_profile) -> *const c_char;
}

extern "C" {
    /// Describes one layer of a profile.
    ///
    /// Ownership: Borrows its arguments. The pointers in `info` belong to the profile.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `profile`: A profile.
    /// - `layer`: The layer's number in the model.
    /// - `info`: Read and written. Filled up to its `struct_size`.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT or KVS_OUT_OF_RANGE.
    pub fn kvs_profile_get_layer(
        profile: *const kvs_profile,
        layer: i64,
        info: *mut kvs_profile_layer,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Checks some layers and writes them as a profile. It replaces the file atomically, and a new
    /// file is private to its owner.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once.
    ///
    /// Parameters:
    ///
    /// - `path`: The file.
    /// - `layers`: `layer_count` pointers, one for each layer of the model.
    /// - `layer_count`: 1 to 4,096.
    /// - `model`: Names the model, in at most 4,096 bytes of UTF-8; or null.
    ///
    /// Returns: Null, KVS_INVALID_ARGUMENT, or a failure of the file system, as in file.h.
    pub fn kvs_profile_save(
        path: *const c_char,
        layers: *const *const kvs_profile_layer,
        layer_count: i64,
        model: *const c_char,
    ) -> *mut kvs_error;
}

extern "C" {
    /// Finds the k largest scores of each row, largest first. Ties go to the lower index, and -0
    /// equals +0. NaN is never chosen; minus infinity can be. Places that a row cannot fill get
    /// index -1 and value minus infinity. k is the width of `indices`, and may be 0 or exceed a
    /// row's length.
    ///
    /// Ownership: Borrows its arguments.
    ///
    /// Thread safety: Any threads at once, with different outputs.
    ///
    /// Parameters:
    ///
    /// - `context`: The device.
    /// - `scores`: `[rows, columns]` floats, with fewer than 2^31 columns.
    /// - `lengths`: `[rows]` int32 or int64, each 0 to `columns`: how much of each row counts. Or
    ///   null.
    /// - `indices`: Output: `[rows, k]` int32 or int64.
    /// - `values`: Output: `[rows, k]` f32, or null.
    /// - `stream`: The device's stream, or null.
    ///
    /// Returns: Null, or KVS_INVALID_ARGUMENT. A GPU takes a row whose length is out of range as
    /// empty, and tells kvs_context_check().
    pub fn kvs_top_k(
        context: *mut kvs_context,
        scores: *const kvs_tensor,
        lengths: *const kvs_tensor,
        indices: *const kvs_tensor,
        values: *const kvs_tensor,
        stream: *mut c_void,
    ) -> *mut kvs_error;
}
