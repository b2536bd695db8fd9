// A tool on libllama: decode MODEL SCRIPT LOGITS [no-flash]. It takes LLAMA_ARG_DEVICE as
// llama.cpp's tools do, runs the script's steps on one sequence, and writes each token's logits as
// floats.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

enum { kCells = 4096, kThreads = 2 };

static void require(bool done, const char* step) {
  if (done) return;
  fprintf(stderr, "cannot %s\n", step);
  exit(1);
}

static void append(struct llama_context* context, FILE* script, int count, FILE* logits) {
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  llama_token tokens[kCells];
  int8_t wanted[kCells];
  for (int index = 0; index < count; ++index)
    require(fscanf(script, "%d", &tokens[index]) == 1, "read a token");
  struct llama_batch batch = {.n_tokens = count, .token = tokens};
  batch.logits = memset(wanted, 1, count);
  require(llama_decode(context, batch) == 0, "decode");
  fwrite(llama_get_logits(context), sizeof(float) * vocabulary, count, logits);
}

static void save_clear_and_restore(struct llama_context* context) {
  const size_t size = llama_state_get_size(context);
  uint8_t* state = malloc(size);
  require(llama_state_get_data(context, state, size) == size, "save");
  llama_memory_clear(llama_get_memory(context), true);
  require(llama_state_set_data(context, state, size) == size, "restore");
  free(state);
}

int main(int count, char** words) {
  require(count >= 4, "run without a model, a script and a file for logits");
  ggml_backend_load_all();
  const char* name = getenv("LLAMA_ARG_DEVICE");
  require(name != NULL, "run without LLAMA_ARG_DEVICE");
  ggml_backend_dev_t devices[] = {ggml_backend_dev_by_name(name), NULL};
  require(devices[0] != NULL, "find the device");
  struct llama_model_params model_params = llama_model_default_params();
  model_params.devices = devices;
  model_params.n_gpu_layers = -1;
  struct llama_model* model = llama_model_load_from_file(words[1], model_params);
  require(model != NULL, "load the model");

  struct llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_batch = kCells;
  params.n_threads = params.n_threads_batch = kThreads;
  params.flash_attn_type =
      count > 4 ? LLAMA_FLASH_ATTN_TYPE_DISABLED : LLAMA_FLASH_ATTN_TYPE_ENABLED;
  struct llama_context* context = llama_init_from_model(model, params);
  FILE* script = fopen(words[2], "r");
  FILE* logits = fopen(words[3], "wb");
  require(context != NULL && script != NULL && logits != NULL, "start");

  char step[16];
  for (int number = 0; fscanf(script, "%15s %d", step, &number) == 2;) {
    if (strcmp(step, "append") == 0) {
      append(context, script, number, logits);
    } else if (strcmp(step, "drop") == 0) {  // Tokens after the first 4, closing the gap.
      llama_memory_seq_rm(llama_get_memory(context), 0, 4, 4 + number);
      llama_memory_seq_add(llama_get_memory(context), 0, 4 + number, -1, -number);
    } else {
      save_clear_and_restore(context);
    }
  }
  require(fclose(logits) == 0, "write the logits");
  llama_free(context);
  llama_model_free(model);
  return 0;
}
