// A DLL that plays three parts beside kvsift.dll: a GPU's backend, LLVM's OpenMP runtime, and a
// plug-in whose static destructor ends a context.
#include <cstdarg>
#include <cstdlib>

#include "gpu/runtime/driver.h"
#include "kvsift/context.h"

namespace {

int next_team = 1;
int members_run = 0;

struct Held {
  ~Held() {
    if (context != nullptr) destroy(context);
  }

  kvs_context* context = nullptr;
  decltype(&kvs_context_destroy) destroy = nullptr;
} held;

}  // namespace

extern "C" {

void kvs_open_driver(int, int, kvs::gpu::Driver**, kvs::gpu::DriverResult* result) {
  *result = {kvs::gpu::DriverResult::kUnavailable, "the guest has no GPU"};
}

int omp_get_max_threads() { return 3; }
int __kmpc_global_thread_num(void*) { return 0; }
void __kmpc_push_num_threads(void*, int, int threads) { next_team = threads; }

void __kmpc_fork_call(void*, int count, void (*member)(int*, int*, void*, void*), ...) {
  if (count != 2) std::abort();
  va_list arguments;
  va_start(arguments, member);
  void* first = va_arg(arguments, void*);
  void* second = va_arg(arguments, void*);
  va_end(arguments);
  for (int id = 0; id < next_team; ++id, ++members_run) member(&id, &id, first, second);
  next_team = 1;
}

int MembersRun() { return members_run; }

void Hold(kvs_context* context, decltype(&kvs_context_destroy) destroy) {
  held.context = context;
  held.destroy = destroy;
}

}  // extern "C"
