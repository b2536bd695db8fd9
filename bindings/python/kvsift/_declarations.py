"""The C ABI. Made by bindings/generate/python_declarations.py: do not edit."""

DECLARATIONS = """
#define KVS_VERSION_MAJOR 0
#define KVS_VERSION_MINOR 1
#define KVS_VERSION_PATCH 0
#define KVS_NONE -1
const char* kvs_version(void);
enum kvs_device_type {
    KVS_DEVICE_CPU = 1,
    KVS_DEVICE_CUDA = 2,
    KVS_DEVICE_HIP = 10
};
enum kvs_type_code {
    KVS_TYPE_INT = 0,
    KVS_TYPE_UINT = 1,
    KVS_TYPE_FLOAT = 2,
    KVS_TYPE_BFLOAT = 4,
    KVS_TYPE_BOOL = 6,
    KVS_TYPE_FLOAT8_E4M3FN = 10
};
typedef struct kvs_device {
    int32_t type;
    int32_t id;
} kvs_device;
typedef struct kvs_dtype {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} kvs_dtype;
typedef struct kvs_tensor {
    void* data;
    kvs_device device;
    int32_t ndim;
    kvs_dtype dtype;
    const int64_t* shape;
    const int64_t* strides;
    uint64_t byte_offset;
} kvs_tensor;
enum kvs_attend_flag {
    KVS_ATTEND_NO_APPEND = 1,
    KVS_ATTEND_NOT_CAUSAL = 2,
    KVS_ATTEND_DETERMINISTIC = 4,
    KVS_ATTEND_NAIVE = 8,
    KVS_ATTEND_TREE = 16,
    KVS_ATTEND_CHUNK_REVEALS = 32,
    KVS_ATTEND_MASK_REVEALS = 64
};
typedef struct kvs_attend_options {
    uint64_t struct_size;
    uint64_t flags;
    float scale;
    float softcap;
    const kvs_tensor* sinks;
    const kvs_tensor* lse;
    const int64_t* kv_offsets;
    int64_t splits;
    int64_t window;
    int64_t chunk;
    const kvs_tensor* key_ranges;
    const kvs_tensor* mask;
    const kvs_tensor* alibi_slopes;
} kvs_attend_options;
typedef struct kvs_error kvs_error;
enum kvs_code {
    KVS_OK = 0,
    KVS_CANCELLED = 1,
    KVS_INVALID_ARGUMENT = 3,
    KVS_NOT_FOUND = 5,
    KVS_PERMISSION_DENIED = 7,
    KVS_RESOURCE_EXHAUSTED = 8,
    KVS_FAILED_PRECONDITION = 9,
    KVS_OUT_OF_RANGE = 11,
    KVS_UNIMPLEMENTED = 12,
    KVS_INTERNAL = 13,
    KVS_UNAVAILABLE = 14,
    KVS_DATA_LOSS = 15
};
int32_t kvs_error_code(const kvs_error* error);
const char* kvs_error_message(const kvs_error* error);
void kvs_error_destroy(kvs_error* error);
typedef struct kvs_context kvs_context;
typedef void (*kvs_task_fn)(void* task_data, int64_t index);
typedef void (*kvs_parallel_for_fn)(void* user_data, int64_t count, kvs_task_fn task,
    void* task_data);
typedef struct kvs_context_options {
    uint64_t struct_size;
    const char* device;
    int64_t threads;
    const char* instruction_set;
    kvs_parallel_for_fn parallel_for;
    void* parallel_for_data;
} kvs_context_options;
const char* kvs_instruction_set(int64_t index);
kvs_error* kvs_context_create(const kvs_context_options* options, kvs_context** context);
void kvs_context_destroy(kvs_context* context);
int64_t kvs_context_threads(const kvs_context* context);
const char* kvs_context_instruction_set(const kvs_context* context);
#define KVS_PAGE_TOKENS 64
typedef struct kvs_cache kvs_cache;
enum kvs_layer_flag {
    KVS_LAYER_SHARED = 1,
    KVS_LAYER_VALUES_IN_KEYS = 2
};
typedef struct kvs_layer {
    uint64_t struct_size;
    int64_t kv_heads;
    int64_t key_dim;
    int64_t value_dim;
    const char* keys;
    const char* values;
    int64_t window;
    uint64_t flags;
    int64_t source_layer;
    const char* index;
    int64_t ratio;
} kvs_layer;
typedef struct kvs_cache_options {
    uint64_t struct_size;
    int64_t budget_bytes;
    int64_t max_tokens;
    int64_t max_sequences;
    const char* recent_format;
    int64_t recent_tokens;
    int64_t max_rollback;
    uint64_t seed;
} kvs_cache_options;
typedef struct kvs_cache_usage {
    uint64_t struct_size;
    int64_t bytes_used;
    int64_t bytes_free;
    int64_t unsealed_pages;
    int64_t sealed_pages;
    int64_t sequences;
} kvs_cache_usage;
typedef struct kvs_layer_info {
    uint64_t struct_size;
    int64_t kv_heads;
    int64_t key_dim;
    int64_t value_dim;
    int64_t window;
    int64_t unsealed_page_bytes;
    int64_t sealed_page_bytes;
    const char* kernel;
    int64_t ratio;
} kvs_layer_info;
kvs_error* kvs_cache_create(kvs_context* context, const kvs_layer* const* layers,
    int64_t layer_count, const kvs_cache_options* options,
    kvs_cache** cache);
void kvs_cache_destroy(kvs_cache* cache);
kvs_error* kvs_cache_get_usage(const kvs_cache* cache, kvs_cache_usage* usage);
kvs_error* kvs_cache_get_layer_info(const kvs_cache* cache, int64_t layer,
    kvs_layer_info* info);
typedef struct kvs_sequence kvs_sequence;
kvs_error* kvs_sequence_create(kvs_cache* cache, kvs_sequence** sequence);
kvs_error* kvs_sequence_fork(kvs_sequence* sequence, kvs_sequence** fork);
void kvs_sequence_destroy(kvs_sequence* sequence);
kvs_error* kvs_sequence_extent(const kvs_sequence* sequence, int64_t layer, int64_t* first,
    int64_t* length);
kvs_error* kvs_sequence_truncate(kvs_sequence* sequence, int64_t length);
kvs_error* kvs_sequence_read(const kvs_sequence* sequence, int64_t layer, int64_t first,
    const kvs_tensor* keys, const kvs_tensor* values,
    void* stream);
kvs_error* kvs_batch_reserve_cost(kvs_sequence* const* sequences, int64_t count,
    const int64_t* tokens, int64_t* bytes);
kvs_error* kvs_batch_reserve(kvs_sequence* const* sequences, int64_t count,
    const int64_t* tokens);
kvs_error* kvs_batch_append(kvs_sequence* const* sequences, int64_t count,
    const int64_t* offsets, int64_t layer, const kvs_tensor* keys,
    const kvs_tensor* values, void* stream);
kvs_error* kvs_batch_attend(kvs_sequence* const* sequences, int64_t count,
    const int64_t* offsets, int64_t layer,
    const kvs_tensor* queries, const kvs_tensor* keys,
    const kvs_tensor* values, const kvs_attend_options* options,
    const kvs_tensor* output, void* stream);
typedef struct kvs_codec kvs_codec;
enum kvs_scale_rule {
    KVS_SCALE_NORM = 0,
    KVS_SCALE_UNBIASED = 1,
    KVS_SCALE_LEAST_SQUARES = 2
};
typedef struct kvs_codec_options {
    uint64_t struct_size;
    uint64_t seed;
    int32_t scale_rule;
    int32_t search_gains;
    int32_t restarts;
    int32_t iterations;
} kvs_codec_options;
typedef struct kvs_codec_info {
    uint64_t struct_size;
    int64_t dim;
    int64_t record_bytes;
    int64_t block_size;
    int64_t codewords;
} kvs_codec_info;
kvs_error* kvs_codec_create(kvs_context* context, const char* format, int64_t dim,
    const kvs_codec_options* options, kvs_codec** codec);
void kvs_codec_destroy(kvs_codec* codec);
kvs_error* kvs_codec_get_info(const kvs_codec* codec, kvs_codec_info* info);
const float* kvs_codec_codebook(const kvs_codec* codec);
kvs_error* kvs_codec_encode(const kvs_codec* codec, const kvs_tensor* vectors,
    const kvs_tensor* records, void* stream);
kvs_error* kvs_codec_decode(const kvs_codec* codec, const kvs_tensor* records,
    const kvs_tensor* vectors, void* stream);
kvs_error* kvs_codec_rotate(const kvs_codec* codec, const kvs_tensor* vectors,
    int32_t inverse, const kvs_tensor* rotated, void* stream);
typedef struct kvs_entry_pages {
    uint64_t struct_size;
    const kvs_tensor* pages;
    const kvs_tensor* page_table;
    const kvs_codec* codec;
    const kvs_tensor* scales;
} kvs_entry_pages;
enum kvs_transform_flag {
    KVS_TRANSFORM_NORM = 1,
    KVS_TRANSFORM_HADAMARD = 2
};
typedef struct kvs_transform {
    uint64_t struct_size;
    uint64_t flags;
    const kvs_tensor* norm_weights;
    const kvs_tensor* frequencies;
    const char* snap;
    double epsilon;
} kvs_transform;
kvs_error* kvs_transform_vectors(kvs_context* context, const kvs_tensor* vectors,
    const kvs_tensor* positions,
    const kvs_transform* transform, const kvs_tensor* output,
    void* stream);
kvs_error* kvs_batch_compress(kvs_sequence* const* sequences, int64_t count,
    const int64_t* offsets, int64_t layer,
    const kvs_tensor* values, const kvs_tensor* gates,
    const kvs_tensor* bias, const kvs_transform* transform,
    void* stream);
typedef struct kvs_open_windows {
    uint64_t struct_size;
    int64_t ratio;
    const kvs_tensor* state;
    const kvs_tensor* state_ids;
    const kvs_tensor* lengths;
} kvs_open_windows;
kvs_error* kvs_compress(kvs_context* context, const kvs_entry_pages* entries,
    const kvs_open_windows* open, const kvs_tensor* row_offsets,
    const kvs_tensor* values, const kvs_tensor* gates,
    const kvs_tensor* bias, const kvs_transform* transform,
    void* stream);
typedef struct kvs_index kvs_index;
typedef struct kvs_query kvs_query;
enum kvs_index_flag {
    KVS_INDEX_NO_CENTRING = 1
};
typedef struct kvs_index_options {
    uint64_t struct_size;
    const char* format;
    const char* value_format;
    uint64_t seed;
    uint64_t flags;
    int64_t layer;
} kvs_index_options;
typedef struct kvs_index_info {
    uint64_t struct_size;
    int64_t tokens;
    int64_t heads;
    int64_t first_head;
    int64_t layer;
    int64_t dim;
    int64_t value_dim;
    int64_t block_size;
    int64_t codewords;
    int64_t first_coded;
    int64_t end_coded;
    int64_t bytes;
    const char* kernel;
} kvs_index_info;
enum kvs_scoring {
    KVS_SCORING_UNQUANTISED = 0,
    KVS_SCORING_GRAM = 1
};
kvs_error* kvs_index_create(kvs_context* context, const kvs_tensor* keys,
    const kvs_tensor* values, const kvs_index_options* options,
    void* stream, kvs_index** index);
kvs_error* kvs_index_of_sequence(const kvs_sequence* sequence, int64_t layer,
    kvs_index** index);
kvs_error* kvs_index_select_head(const kvs_index* index, int64_t head, kvs_index** view);
void kvs_index_destroy(kvs_index* index);
kvs_error* kvs_index_get_info(const kvs_index* index, kvs_index_info* info);
kvs_error* kvs_index_codec(const kvs_index* index, kvs_codec** codec);
kvs_error* kvs_index_gram(const kvs_index* index, const kvs_tensor* gram, void* stream);
kvs_error* kvs_index_read(const kvs_index* index, int64_t first, const kvs_tensor* codes,
    const kvs_tensor* scales, const kvs_tensor* means, void* stream);
kvs_error* kvs_query_create(const kvs_index* index, const kvs_tensor* queries,
    int32_t scoring, void* stream, kvs_query** query);
void kvs_query_destroy(kvs_query* query);
kvs_error* kvs_index_score(const kvs_index* index, const kvs_query* query,
    const kvs_tensor* scores, void* stream);
kvs_error* kvs_index_search(const kvs_index* index, const kvs_query* query,
    const int64_t* head_k, const kvs_tensor* indices,
    const kvs_tensor* scores, const kvs_tensor* values,
    void* stream);
#define KVS_FILE_VERSION 1
typedef struct kvs_file kvs_file;
enum kvs_file_kind {
    KVS_FILE_SEQUENCE = 1,
    KVS_FILE_INDEX = 2
};
typedef struct kvs_metadata {
    const char* key;
    const char* value;
} kvs_metadata;
typedef int32_t (*kvs_progress_fn)(void* user_data, int64_t done, int64_t total);
typedef struct kvs_save_options {
    uint64_t struct_size;
    const char* model;
    const char* adapter;
    const kvs_metadata* metadata;
    int64_t metadata_count;
    const int32_t* token_ids;
    int64_t token_count;
    kvs_progress_fn progress;
    void* progress_data;
} kvs_save_options;
typedef struct kvs_load_options {
    uint64_t struct_size;
    const char* model;
    const char* adapter;
    kvs_progress_fn progress;
    void* progress_data;
} kvs_load_options;
typedef struct kvs_file_info {
    uint64_t struct_size;
    int32_t kind;
    int32_t version;
    int64_t bytes;
    int64_t page_bytes;
    int64_t tokens;
    const char* model;
    const char* adapter;
    const kvs_metadata* metadata;
    int64_t metadata_count;
    int64_t token_count;
    const char* layers;
    const char* recent_format;
    uint64_t seed;
} kvs_file_info;
kvs_error* kvs_sequence_save(const kvs_sequence* sequence, const char* path,
    const kvs_save_options* options, void* stream);
kvs_error* kvs_sequence_save_to_memory(const kvs_sequence* sequence, void* buffer,
    int64_t capacity, const kvs_save_options* options,
    void* stream, int64_t* bytes);
kvs_error* kvs_index_save(const kvs_index* index, const char* path,
    const kvs_save_options* options, void* stream);
kvs_error* kvs_index_save_to_memory(const kvs_index* index, void* buffer, int64_t capacity,
    const kvs_save_options* options, void* stream,
    int64_t* bytes);
kvs_error* kvs_file_open(const char* path, kvs_file** file);
kvs_error* kvs_file_open_memory(const void* buffer, int64_t bytes, kvs_file** file);
void kvs_file_destroy(kvs_file* file);
kvs_error* kvs_file_get_info(const kvs_file* file, kvs_file_info* info);
kvs_error* kvs_file_read_token_ids(const kvs_file* file, int32_t* token_ids,
    int64_t capacity);
kvs_error* kvs_file_verify(const kvs_file* file, kvs_progress_fn progress,
    void* progress_data);
kvs_error* kvs_sequence_load(kvs_cache* cache, const kvs_file* file,
    const kvs_load_options* options, void* stream,
    kvs_sequence** sequence);
kvs_error* kvs_index_load(kvs_context* context, const kvs_file* file,
    const kvs_load_options* options, void* stream, kvs_index** index);
enum kvs_indexer_flag {
    KVS_INDEXER_F32_PRODUCTS = 1
};
typedef struct kvs_indexer_rows {
    uint64_t struct_size;
    uint64_t flags;
    const kvs_tensor* queries;
    const kvs_tensor* weights;
    const kvs_tensor* cutoff;
    const kvs_tensor* base;
} kvs_indexer_rows;
kvs_error* kvs_indexer_scores(kvs_context* context, const kvs_entry_pages* entries,
    const kvs_tensor* row_offsets, const kvs_indexer_rows* rows,
    const kvs_tensor* scores, void* stream);
kvs_error* kvs_indexer_top_k(kvs_context* context, const kvs_entry_pages* entries,
    const kvs_tensor* row_offsets, const kvs_indexer_rows* rows,
    const kvs_tensor* indices, const kvs_tensor* scores,
    void* stream);
kvs_error* kvs_batch_indexer_scores(kvs_sequence* const* sequences, int64_t count,
    const int64_t* offsets, int64_t layer,
    const kvs_indexer_rows* rows, const kvs_tensor* scores,
    void* stream);
kvs_error* kvs_batch_indexer_top_k(kvs_sequence* const* sequences, int64_t count,
    const int64_t* offsets, int64_t layer,
    const kvs_indexer_rows* rows, const kvs_tensor* indices,
    const kvs_tensor* scores, void* stream);
#define KVS_SEALED_PAGE -2147483648
typedef struct kvs_page_format kvs_page_format;
typedef struct kvs_page_format_options {
    uint64_t struct_size;
    const char* recent_format;
    uint64_t seed;
} kvs_page_format_options;
kvs_error* kvs_page_format_create(kvs_context* context, const kvs_layer* layer,
    const kvs_page_format_options* options,
    kvs_page_format** format);
void kvs_page_format_destroy(kvs_page_format* format);
kvs_error* kvs_page_format_get_info(const kvs_page_format* format, kvs_layer_info* info);
kvs_error* kvs_pages_seal(const kvs_page_format* format, const kvs_tensor* keys,
    const kvs_tensor* values, const int64_t* sources,
    const int64_t* targets, int64_t count, const kvs_tensor* sealed,
    void* stream);
kvs_error* kvs_pages_read(const kvs_page_format* format, const kvs_tensor* sealed,
    const int64_t* sources, int64_t count, const kvs_tensor* keys,
    const kvs_tensor* values, void* stream);
#define KVS_WALK_TOKENS 4096
#define KVS_LEAST_SHARE_TOKENS 256
enum kvs_sparse_rule {
    KVS_RULE_SAMPLE = 0,
    KVS_RULE_TOP_K = 1
};
enum kvs_sparse_flag {
    KVS_SPARSE_ALWAYS = 1
};
typedef struct kvs_sparse_options {
    uint64_t struct_size;
    int64_t budget_tokens;
    double budget_share;
    uint64_t seed;
    int32_t rule;
    uint32_t flags;
    const kvs_tensor* dense;
    const kvs_tensor* tokens_read;
    const kvs_tensor* sampled_share;
    const kvs_tensor* positions;
    const kvs_tensor* probabilities;
} kvs_sparse_options;
kvs_error* kvs_batch_attend_sparse(kvs_sequence* const* sequences, int64_t count,
    const int64_t* offsets, int64_t layer,
    const kvs_tensor* queries, const kvs_tensor* keys,
    const kvs_tensor* values,
    const kvs_attend_options* options,
    const kvs_sparse_options* sparse,
    const kvs_tensor* output, void* stream);
kvs_error* kvs_batch_attend_positions(kvs_sequence* const* sequences, int64_t count,
    const int64_t* offsets, int64_t layer,
    const kvs_tensor* queries, const kvs_tensor* keys,
    const kvs_tensor* values,
    const kvs_attend_options* options,
    const kvs_tensor* positions, const kvs_tensor* bias,
    const kvs_tensor* output, void* stream);
typedef struct kvs_keys {
    uint64_t struct_size;
    const kvs_tensor* keys;
    const kvs_tensor* values;
    const kvs_tensor* key_scales;
    const kvs_tensor* value_scales;
    const kvs_tensor* offsets;
    const kvs_tensor* lengths;
    const kvs_tensor* page_table;
    const kvs_page_format* format;
    const kvs_tensor* sealed;
    int64_t layer;
} kvs_keys;
kvs_error* kvs_attention(kvs_context* context, const kvs_tensor* queries,
    const kvs_tensor* offsets, const kvs_keys* keys,
    const kvs_attend_options* options, const kvs_tensor* output,
    void* stream);
kvs_error* kvs_attention_sparse(kvs_context* context, const kvs_tensor* queries,
    const kvs_tensor* offsets, const kvs_keys* keys,
    const kvs_attend_options* options,
    const kvs_sparse_options* sparse, const kvs_tensor* output,
    void* stream);
typedef struct kvs_latent_options {
    uint64_t struct_size;
    const kvs_tensor* indices;
    const kvs_tensor* sinks;
    const kvs_tensor* frequencies;
    const kvs_tensor* lse;
    double scale;
} kvs_latent_options;
kvs_error* kvs_batch_latent_attention(kvs_sequence* const* sequences, int64_t count,
    const int64_t* offsets, int64_t window_layer,
    int64_t entry_layer, const kvs_tensor* queries,
    const kvs_tensor* latents,
    const kvs_latent_options* options,
    const kvs_tensor* output, void* stream);
typedef struct kvs_latent_keys {
    uint64_t struct_size;
    const kvs_entry_pages* latents;
    int64_t window;
    const kvs_tensor* positions;
    const kvs_entry_pages* entries;
    const kvs_tensor* cutoff;
} kvs_latent_keys;
kvs_error* kvs_latent_attention(kvs_context* context, const kvs_latent_keys* keys,
    const kvs_tensor* row_offsets, const kvs_tensor* queries,
    const kvs_latent_options* options, const kvs_tensor* output,
    void* stream);
#define KVS_MAX_RANK 512
#define KVS_NO_ADAPTER -1
enum kvs_gemv_flag {
    KVS_GEMV_ACCUMULATE = 1
};
typedef struct kvs_adapter {
    uint64_t struct_size;
    const kvs_tensor* a;
    const kvs_tensor* b;
    double alpha;
} kvs_adapter;
kvs_error* kvs_gemv(kvs_context* context, const kvs_tensor* a, const kvs_tensor* x,
    uint64_t flags, const kvs_tensor* y, void* stream);
kvs_error* kvs_lora(kvs_context* context, const kvs_adapter* const* adapters, int64_t count,
    const kvs_tensor* ids, const kvs_tensor* x, const kvs_tensor* y,
    void* stream);
kvs_error* kvs_merge_states(kvs_context* context, const kvs_tensor* outputs,
    const kvs_tensor* lses, const kvs_tensor* output,
    const kvs_tensor* lse, void* stream);
typedef struct kvs_plan kvs_plan;
typedef struct kvs_device_info {
    uint64_t struct_size;
    int64_t type;
    const char* architecture;
    int64_t processors;
    int64_t shared_bytes;
} kvs_device_info;
enum kvs_support {
    KVS_UNSUPPORTED = 0,
    KVS_SUPPORTED = 1,
    KVS_TUNED = 2
};
typedef struct kvs_plan_shape {
    uint64_t struct_size;
    int64_t max_batch;
    int64_t max_queries;
    int64_t max_keys;
    int64_t q_heads;
    int64_t kv_heads;
    int64_t key_dim;
    int64_t value_dim;
    const char* keys;
    const char* values;
    int64_t window;
    int64_t splits;
    uint64_t flags;
} kvs_plan_shape;
typedef struct kvs_plan_info {
    uint64_t struct_size;
    const char* kernel;
    int64_t workspace_bytes;
    int64_t max_batch;
    int64_t max_queries;
    int64_t max_keys;
    int64_t splits;
    int64_t max_splits;
    int64_t parts;
    int64_t waves_per_eu;
} kvs_plan_info;
kvs_error* kvs_context_get_device_info(const kvs_context* context, kvs_device_info* info);
kvs_error* kvs_device_supports(const kvs_device_info* device, const char* format,
    int64_t head_dim, int32_t* support);
kvs_error* kvs_plan_create(const kvs_device_info* device, const kvs_plan_shape* shape,
    kvs_plan** plan);
void kvs_plan_destroy(kvs_plan* plan);
kvs_error* kvs_plan_get_info(const kvs_plan* plan, kvs_plan_info* info);
kvs_error* kvs_plan_run(kvs_context* context, const kvs_plan* plan,
    const kvs_tensor* queries, const kvs_tensor* offsets,
    const kvs_keys* keys, const kvs_attend_options* options,
    const kvs_tensor* workspace, const kvs_tensor* output,
    void* stream);
kvs_error* kvs_plan_begin(kvs_context* context, const kvs_plan* plan,
    const kvs_tensor* queries, const kvs_tensor* offsets,
    const kvs_keys* keys, const kvs_attend_options* options,
    const kvs_tensor* workspace, const kvs_tensor* output);
kvs_error* kvs_plan_run_part(const kvs_plan* plan, const kvs_tensor* workspace,
    int64_t part);
#define KVS_CONTENT_HASH_BYTES 32
typedef struct kvs_content {
    int64_t first;
    int64_t count;
    uint8_t hash[KVS_CONTENT_HASH_BYTES];
} kvs_content;
typedef struct kvs_prompt {
    uint64_t struct_size;
    const int32_t* token_ids;
    int64_t token_count;
    const char* model;
    const char* adapter;
    const char* salt;
    const kvs_content* contents;
    int64_t content_count;
} kvs_prompt;
typedef struct kvs_prefix_usage {
    uint64_t struct_size;
    int64_t prefixes;
    int64_t bytes_stored;
    int64_t bytes_evictable;
    int64_t lookups;
    int64_t tokens_asked;
    int64_t tokens_found;
    int64_t bytes_evicted;
} kvs_prefix_usage;
kvs_error* kvs_prefix_publish(kvs_sequence* sequence, const kvs_prompt* prompt,
    int64_t* length);
kvs_error* kvs_prefix_find(kvs_cache* cache, const kvs_prompt* prompt, int64_t* length,
    kvs_sequence** sequence);
kvs_error* kvs_prefix_evict(kvs_cache* cache, int64_t bytes, int64_t* freed);
kvs_error* kvs_prefix_clear(kvs_cache* cache);
kvs_error* kvs_prefix_get_usage(const kvs_cache* cache, kvs_prefix_usage* usage);
kvs_error* kvs_top_k(kvs_context* context, const kvs_tensor* scores,
    const kvs_tensor* lengths, const kvs_tensor* indices,
    const kvs_tensor* values, void* stream);
"""
