#include <string_view>

#include "absl/strings/escaping.h"
#include "cpu/cpu_backend.h"
#include "cpu/kernels.h"
#include "handles.h"
#include "structs.h"

using kvs::StatusOr;

const char* kvs_version(void) { return KVS_VERSION_TEXT; }

const char* kvs_instruction_set(int64_t index) {
  const auto sets = kvs::cpu::InstructionSets();
  return index >= 0 && index < std::ssize(sets) ? sets[index].name : nullptr;
}

kvs_error* kvs_context_create(const kvs_context_options* options, kvs_context** context) {
  return kvs::Create(context, "context", [&]() -> StatusOr<std::unique_ptr<kvs_context>> {
    KVS_ASSIGN(const kvs_context_options given, kvs::ReadStruct(options, "options"));
    if (given.device != nullptr && std::string_view(given.device) != "cpu") {
      return absl::UnimplementedError(kvs::Formatted(
          "device is \"%.60s\"; this build has only \"cpu\"", absl::CEscape(given.device)));
    }
    KVS_TRY(kvs::CheckRange("threads", given.threads, 0, kvs::cpu::kMaxThreads));
    kvs::cpu::Options cpu{
        static_cast<int>(given.threads), {}, {given.parallel_for, given.parallel_for_data}};
    if (given.instruction_set != nullptr) cpu.instruction_set = given.instruction_set;
    auto made = std::make_unique<kvs_context>();
    KVS_ASSIGN(made->backend, kvs::cpu::MakeBackend(cpu));
    return made;
  });
}

void kvs_context_destroy(kvs_context* context) { delete context; }

int64_t kvs_context_threads(const kvs_context* context) {
  return context == nullptr ? 0 : context->backend->threads();
}

const char* kvs_context_instruction_set(const kvs_context* context) {
  return context == nullptr ? "" : context->backend->instruction_set();
}
