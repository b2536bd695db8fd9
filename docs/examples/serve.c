// A continuous-batching server for a toy model: arrivals, a shared system prompt, a full cache,
// preemption, context shift and a request that fails. It checks each result against exact
// attention.
#include <kvsift/kvsift.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kLayers = 2, kDim = 64, kPairs = kDim / 2 };  // One head.
enum { kRequests = 6, kChunk = 128, kSystemPrompt = 512, kContext = 832, kCapacity = 448 << 10 };
enum { kQuery, kKey, kValue, kPoison = -1 };

typedef struct {
  int arrival, question, answer;  // Its first step, and the tokens that it asks and gets.
  int done;
  int32_t ids[kContext + 1];
  int64_t count, cached;   // The ids so far, and how many of them the cache has.
  kvs_sequence* prefix;    // What it found in the store. Holding that keeps it from eviction.
  int64_t found;           // The prefix's length.
  kvs_sequence* sequence;  // Null unless it is running.
  void* saved;             // Its own pages, while it is preempted.
  int64_t saved_bytes;
} Request;

typedef struct {
  int count;
  Request* requests[kRequests];
  kvs_sequence* sequences[kRequests];
  int64_t tokens[kRequests];
} Batch;

static kvs_cache* cache;
static double frequencies[kPairs], worst_error;
static int hits, preemptions, resumptions, shifts, failures, finished;

static void require(int holds, const char* message) {
  if (holds) return;
  fprintf(stderr, "%s\n", message);
  abort();
}

static void check(kvs_error* error) { require(error == NULL, kvs_error_message(error)); }

// Whether a call lacked room, in which case it has changed nothing.
static int is_full(kvs_error* error) {
  if (kvs_error_code(error) != KVS_RESOURCE_EXHAUSTED) return check(error), 0;
  kvs_error_destroy(error);
  return 1;
}

// The toy model's projections, with RoPE. One token gives a NaN in the last layer.
static void project(int32_t id, int layer, int kind, int64_t position, float* row) {
  uint64_t state = ((uint64_t)id * kLayers + layer) * 3 + kind;
  for (int i = 0; i < kDim; ++i) {
    state = (state ^ state >> 29) * 6364136223846793005U + 1442695040888963407U;
    row[i] = id == kPoison && layer == kLayers - 1 ? NAN : (float)(state >> 40) / (1 << 22) - 2;
  }
  for (int i = 0; kind != kValue && i < kPairs; ++i) {
    const double angle = (double)position * frequencies[i], x = row[i], y = row[i + kPairs];
    row[i] = (float)(x * cos(angle) - y * sin(angle));
    row[i + kPairs] = (float)(x * sin(angle) + y * cos(angle));
  }
}

// Compares the output for the token at `last` with attention that uses no cache.
static void verify(const Request* request, int layer, int64_t last, const float* output) {
  float query[kDim], row[kDim];
  double exact[kDim] = {0}, total = 0, error = 0, norm = 0;
  project(request->ids[last], layer, kQuery, last, query);
  for (int64_t at = 0; at <= last; ++at) {
    double score = 0;
    project(request->ids[at], layer, kKey, at, row);
    for (int i = 0; i < kDim; ++i) score += query[i] * row[i];
    const double weight = exp(score / sqrt(kDim));
    project(request->ids[at], layer, kValue, at, row);
    for (int i = 0; i < kDim; ++i) exact[i] += weight * row[i];
    total += weight;
  }
  for (int i = 0; i < kDim; ++i) {
    error += pow(output[i] - exact[i] / total, 2);
    norm += pow(exact[i] / total, 2);
  }
  worst_error = fmax(worst_error, sqrt(error / norm));
  require(sqrt(error / norm) < 0.4, "an output is further from exact than 4 bits explain");
}

static kvs_prompt prompt_of(const Request* request, int64_t tokens) {
  return (kvs_prompt){
      .struct_size = sizeof(kvs_prompt), .token_ids = request->ids, .token_count = tokens};
}

static void admit(Request* request) {
  const kvs_prompt prompt = prompt_of(request, request->count - 1);  // The last gives the logits.
  check(kvs_prefix_find(cache, &prompt, &request->found, &request->prefix));
  check(kvs_sequence_fork(request->prefix, &request->sequence));
  request->cached = request->found;
  hits += request->found > 0;
}

static void preempt(Request* request) {
  const kvs_save_options rest = {.struct_size = sizeof rest, .start = request->found};
  int64_t* bytes = &request->saved_bytes;
  check(kvs_sequence_save_to_memory(request->sequence, NULL, 0, &rest, NULL, bytes));
  request->saved = malloc(*bytes);
  require(request->saved != NULL, "out of memory");
  check(kvs_sequence_save_to_memory(request->sequence, request->saved, *bytes, &rest, NULL, bytes));
  kvs_sequence_destroy(request->sequence);
  request->sequence = NULL;
  ++preemptions;
}

static void resume(Request* request) {
  const kvs_load_options options = {.struct_size = sizeof options, .onto = request->prefix};
  kvs_file* file = NULL;
  check(kvs_file_open_memory(request->saved, request->saved_bytes, &file));
  const int full = is_full(kvs_sequence_load(cache, file, &options, NULL, &request->sequence));
  kvs_file_destroy(file);
  if (full) return;
  free(request->saved);
  request->saved = NULL;
  ++resumptions;
}

// Keeps the system prompt, and drops the oldest half of the rest.
static void shift(Request* request) {
  int64_t dropped = 0;
  const int64_t half = (request->cached - kSystemPrompt) / 2;
  check(kvs_sequence_shift(request->sequence, kSystemPrompt, half, &dropped));
  request->cached -= dropped;
  request->count -= dropped;
  int32_t* rest = request->ids + kSystemPrompt;
  memmove(rest, rest + dropped, (request->count - kSystemPrompt) * sizeof *rest);
  ++shifts;
}

static void retire(Request* request) {
  kvs_sequence_destroy(request->sequence);
  kvs_sequence_destroy(request->prefix);
  request->sequence = NULL;
  request->done = 1;
  ++finished;
}

static Request* take(Batch* batch, int64_t index) {
  Request* taken = batch->requests[index];
  for (--batch->count; index < batch->count; ++index) {
    batch->requests[index] = batch->requests[index + 1];
    batch->sequences[index] = batch->sequences[index + 1];
    batch->tokens[index] = batch->tokens[index + 1];
  }
  return taken;
}

// Reserves the whole step's pages, and preempts the request that frees most until they fit.
static void begin(Batch* batch) {
  while (is_full(kvs_batch_begin(batch->sequences, batch->count, batch->tokens, 0, NULL))) {
    require(batch->count > 1, "the cache is too small for one request");
    int64_t victim = 1, most = 0, bytes = 0;  // Never the oldest, so that one always finishes.
    for (int i = 1; i < batch->count; ++i) {
      check(kvs_sequence_private_bytes(batch->sequences[i], &bytes));
      if (bytes >= most) victim = i, most = bytes;
    }
    preempt(take(batch, victim));
  }
}

// A view of f32 `[rows, 1 head, kDim]`.
#define ROWS(data, rows)                                                                       \
  &(kvs_tensor) {                                                                              \
    data, {KVS_DEVICE_CPU, 0}, 3, {KVS_TYPE_FLOAT, 32, 1}, (int64_t[]){rows, 1, kDim}, NULL, 0 \
  }

// Packs every request's rows, attends to the cache and to them, and appends them.
static kvs_error* run_layer(const Batch* batch, int layer) {
  static float qkv[3][kRequests * kChunk][kDim], out[kRequests * kChunk][kDim];
  int64_t offsets[kRequests + 1] = {0}, rows = 0;
  for (int i = 0; i < batch->count; ++i) {
    const Request* request = batch->requests[i];
    for (int64_t at = request->cached; at < request->cached + batch->tokens[i]; ++at, ++rows) {
      for (int kind = 0; kind < 3; ++kind)
        project(request->ids[at], layer, kind, at, qkv[kind][rows]);
    }
    offsets[i + 1] = rows;
  }
  kvs_error* error =
      kvs_batch_attend(batch->sequences, batch->count, offsets, layer, ROWS(qkv[kQuery], rows),
                       ROWS(qkv[kKey], rows), ROWS(qkv[kValue], rows), NULL, ROWS(out, rows), NULL);
  for (int i = 0; error == NULL && i < batch->count; ++i) {
    const Request* request = batch->requests[i];
    verify(request, layer, request->cached + batch->tokens[i] - 1, out[offsets[i + 1] - 1]);
  }
  return error;
}

// A request that fails is undone in the layers that it has passed, and the others go on.
static void forward(Batch* batch) {
  for (int layer = 0; layer < kLayers && batch->count > 0;) {
    kvs_error* error = run_layer(batch, layer);
    const int64_t culprit = kvs_error_sequence(error);
    if (culprit == KVS_NONE) {
      check(error);
      ++layer;
      continue;
    }
    printf("a request fails: %s\n", kvs_error_message(error));
    kvs_error_destroy(error);
    Request* request = take(batch, culprit);
    check(kvs_batch_undo(&request->sequence, 1));
    request->ids[request->count - 1] = 0;  // It tries again with another last token.
    ++failures;
  }
  check(kvs_batch_finish(batch->sequences, batch->count));
}

static void advance(Request* request, int64_t tokens) {
  request->cached += tokens;
  if (request->found == 0 && request->cached == kSystemPrompt) {
    const kvs_prompt system = prompt_of(request, kSystemPrompt);
    check(kvs_prefix_publish(request->sequence, &system, NULL));
  }
  if (request->cached < request->count) return;
  request->ids[request->count++] = 1000 + request->answer;  // A model would sample it.
  if (--request->answer == 0) retire(request);
}

// `freed` says whether a request has ended since the last step.
static void step(Request* requests, int now, int freed) {
  Batch batch = {0};
  for (Request* request = requests; request < requests + kRequests; ++request) {
    if (request->done || request->arrival > now) continue;
    if (request->prefix == NULL) admit(request);
    if (request->saved != NULL && freed) resume(request);
    if (request->sequence == NULL) continue;
    if (request->count > kContext) shift(request);
    const int64_t waiting = request->count - request->cached;
    batch.requests[batch.count] = request;
    batch.sequences[batch.count] = request->sequence;
    batch.tokens[batch.count++] = waiting < kChunk ? waiting : kChunk;
  }
  begin(&batch);
  forward(&batch);
  for (int i = 0; i < batch.count; ++i) advance(batch.requests[i], batch.tokens[i]);
}

int main(void) {
  static Request requests[kRequests] = {{.arrival = 0, .question = 90, .answer = 40},
                                        {.arrival = 5, .question = 300, .answer = 50},
                                        {.arrival = 6, .question = 150, .answer = 30},
                                        {.arrival = 7, .question = 40, .answer = 20},
                                        {.arrival = 9, .question = 200, .answer = 30},
                                        {.arrival = 12, .question = 100, .answer = 20}};
  for (int i = 0; i < kRequests; ++i) {
    requests[i].count = kSystemPrompt + requests[i].question;
    for (int at = 0; at < requests[i].count; ++at)
      requests[i].ids[at] = at < kSystemPrompt ? at : (i + 2) * 1000 + at;
  }
  requests[3].ids[requests[3].count - 1] = kPoison;
  for (int i = 0; i < kPairs; ++i) frequencies[i] = pow(10000, -(double)i / kPairs);

  const kvs_rope rope = {
      .struct_size = sizeof rope, .frequencies = frequencies, .frequency_count = kPairs};
  const kvs_layer layer = {
      .struct_size = sizeof layer, .kv_heads = 1, .key_dim = kDim, .rope = &rope};  // In fib4.
  const kvs_layer* layers[kLayers] = {&layer, &layer};
  const kvs_cache_options options = {.struct_size = sizeof options, .budget_bytes = kCapacity};
  kvs_context* context = NULL;
  check(kvs_context_create(NULL, &context));
  check(kvs_cache_create(context, layers, kLayers, &options, &cache));

  for (int now = 0, seen = 0; finished < kRequests; ++now) {
    require(now < 1000, "the server is stuck");
    const int freed = finished > seen;
    seen = finished;
    step(requests, now, freed);
  }
  printf("%d hits, %d preempted, %d resumed, %d shifted, %d undone; worst error %.0f%%\n", hits,
         preemptions, resumptions, shifts, failures, 100 * worst_error);
  require(hits && preemptions && shifts && failures, "the workload no longer shows everything");

  kvs_cache_usage usage = {.struct_size = sizeof usage};
  check(kvs_prefix_clear(cache));
  check(kvs_cache_get_usage(cache, &usage));
  require(usage.bytes_used == 0, "pages have leaked");
  kvs_cache_destroy(cache);
  kvs_context_destroy(context);
  return 0;
}
