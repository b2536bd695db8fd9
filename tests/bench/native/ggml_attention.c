// One decode step of ggml's CPU flash attention, over memory that the caller owns.
#include <ggml-cpu.h>
#include <ggml.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  struct ggml_context* context;
  struct ggml_cgraph* graph;
  struct ggml_cplan plan;
} Step;

static enum ggml_type type_named(const char* name) {
  if (strcmp(name, "q8_0") == 0) return GGML_TYPE_Q8_0;
  if (strcmp(name, "q4_0") == 0) return GGML_TYPE_Q4_0;
  return GGML_TYPE_F16;
}

int64_t peer_row_bytes(const char* type, int64_t dim) {
  return (int64_t)ggml_row_size(type_named(type), dim);
}

void peer_quantize(const char* type, const float* rows, int64_t count, int64_t dim, void* packed) {
  ggml_cpu_init();
  ggml_quantize_chunk(type_named(type), rows, packed, 0, count, dim, NULL);
}

// The pool lasts as long as the process.
struct ggml_threadpool* peer_new_pool(int64_t threads) {
  struct ggml_threadpool_params params = ggml_threadpool_params_default((int)threads);
  return ggml_threadpool_new(&params);
}

static struct ggml_tensor* view_of(struct ggml_context* context, enum ggml_type type, void* data,
                                   int64_t heads, int64_t rows, int64_t dim) {
  struct ggml_tensor* tensor = ggml_new_tensor_3d(context, type, dim, rows, heads);
  tensor->data = data;
  return tensor;
}

// `query` and `output` are f32 `[q_heads, dim]`; `keys` and `values` are `[kv_heads, tokens]` rows.
// Returns null if there is no memory.
Step* peer_new_step(struct ggml_threadpool* pool, int64_t threads, const char* type, void* query,
                    void* keys, void* values, void* output, int64_t q_heads, int64_t kv_heads,
                    int64_t tokens, int64_t dim) {
  Step* step = malloc(sizeof(Step));
  if (step == NULL) return NULL;
  const struct ggml_init_params params = {
      .mem_size = 8 * ggml_tensor_overhead() + ggml_graph_overhead(), .no_alloc = true};
  step->context = ggml_init(params);
  struct ggml_tensor* result = ggml_flash_attn_ext(
      step->context, view_of(step->context, GGML_TYPE_F32, query, q_heads, 1, dim),
      view_of(step->context, type_named(type), keys, kv_heads, tokens, dim),
      view_of(step->context, type_named(type), values, kv_heads, tokens, dim), NULL,
      1 / sqrtf((float)dim), 0, 0);
  result->data = output;
  step->graph = ggml_new_graph(step->context);
  ggml_build_forward_expand(step->graph, result);
  step->plan = ggml_graph_plan(step->graph, (int)threads, pool);
  step->plan.work_data = malloc(step->plan.work_size + 1);
  if (step->plan.work_data != NULL) return step;
  ggml_free(step->context);
  free(step);
  return NULL;
}

// Returns 0 on success.
int peer_run_step(Step* step) { return ggml_graph_compute(step->graph, &step->plan); }
