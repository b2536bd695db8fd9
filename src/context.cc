#include <string_view>

#include "core/os/os.h"
#include "cpu/runtime/cpu_backend.h"
#include "cpu/runtime/kernels.h"
#include "gpu/runtime/gpu_backend.h"
#include "handles.h"
#include "structs.h"

using kvs::StatusOr;

static_assert(uint64_t{KVS_KERNELS_PREFILL} == kvs::kPrefillKernels &&
              uint64_t{KVS_KERNELS_DECODE} == kvs::kDecodeKernels &&
              uint64_t{KVS_KERNELS_HOPPER} == kvs::kHopperKernels &&
              uint64_t{KVS_KERNELS_SCAN} == kvs::kScanKernels &&
              uint64_t{KVS_KERNELS_INDEXER} == kvs::kIndexerKernels &&
              uint64_t{KVS_KERNELS_LATENT} == kvs::kLatentKernels &&
              uint64_t{KVS_KERNELS_GEMV} == kvs::kGemvKernels);

const char* kvs_version(void) { return KVS_VERSION_TEXT; }

const char* kvs_instruction_set(int64_t index) {
  const auto sets = kvs::cpu::InstructionSets();
  return index >= 0 && index < std::ssize(sets) ? sets[index].name : nullptr;
}

kvs_error* kvs_host_memory(int64_t* bytes) {
  return kvs::Guard([&]() -> kvs::Status {
    KVS_TRY(kvs::NotNull(bytes, "bytes"));
    *bytes = kvs::os::UsableMemoryBytes();
    return kvs::OkStatus();
  });
}

kvs_error* kvs_context_create(const kvs_context_options* options, kvs_context** context) {
  return kvs::Create(context, "context", [&]() -> StatusOr<std::unique_ptr<kvs_context>> {
    KVS_ASSIGN(const kvs_context_options given, kvs::ReadStruct(options, "options"));
    KVS_TRY(kvs::CheckFlags("disabled_kernels", given.disabled_kernels, kvs::kEveryKernelFamily));
    auto made = std::make_unique<kvs_context>();
    if (given.device != nullptr && std::string_view(given.device) != "cpu") {
      KVS_ASSIGN(made->backend, kvs::gpu::MakeBackend(given.device, given.disabled_kernels));
      return made;
    }
    KVS_TRY(kvs::CheckRange("threads", given.threads, 0, kvs::cpu::kMaxThreads));
    kvs::cpu::Options cpu{
        static_cast<int>(given.threads), {}, {given.parallel_for, given.parallel_for_data}};
    if (given.instruction_set != nullptr) cpu.instruction_set = given.instruction_set;
    KVS_ASSIGN(made->backend, kvs::cpu::MakeBackend(cpu));
    return made;
  });
}

void kvs_context_destroy(kvs_context* context) { delete context; }

kvs_error* kvs_context_use_openmp(kvs_context* context, kvs_thread_count_fn count) {
  return kvs::Guard([&]() -> kvs::Status {
    KVS_TRY(kvs::NotNull(context, "context"));
    KVS_TRY(kvs::NotNull(reinterpret_cast<const void*>(count), "count"));
    kvs::cpu::UseOpenMp(*context->backend, count);
    return kvs::OkStatus();
  });
}

int64_t kvs_context_threads(const kvs_context* context) {
  return context == nullptr ? 0 : context->backend->threads();
}

const char* kvs_context_instruction_set(const kvs_context* context) {
  return context == nullptr ? "" : context->backend->instruction_set();
}
