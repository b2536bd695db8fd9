#include "host_check.h"

#include <string_view>
#include <utility>

#include "ggml-backend-impl.h"
#include "team.h"

namespace kvs_ggml {
namespace {

// In rising order, so that a host with fewer operations differs before it is asked past its last.
constexpr std::pair<ggml_op, std::string_view> kOperations[] = {
    {GGML_OP_RESHAPE, "RESHAPE"},
    {GGML_OP_VIEW, "VIEW"},
    {GGML_OP_PERMUTE, "PERMUTE"},
    {GGML_OP_TRANSPOSE, "TRANSPOSE"},
    {GGML_OP_SET_ROWS, "SET_ROWS"},
    {GGML_OP_ROPE, "ROPE"},
    {GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT"},
};

// Each struct has a table of functions and then a field whose value is known, which lies elsewhere
// if the table has another length.
bool LayoutsMatch() {
  ggml_backend_dev_t device = CpuDevice();
  if (device->reg != ggml_backend_dev_backend_reg(device)) return false;
  const Owned<ggml_backend, ggml_backend_free> backend(ggml_backend_dev_init(device, nullptr));
  if (!backend || backend->device != device) return false;

  alignas(64) uint8_t bytes[2 * sizeof(ggml_tensor) + 256];
  const Owned<ggml_backend_buffer, ggml_backend_buffer_free> buffer(
      ggml_backend_cpu_buffer_from_ptr(bytes, sizeof(bytes)));
  if (buffer->buft != ggml_backend_buffer_get_type(buffer.get())) return false;

  struct {
    ggml_backend_buffer_type type;
    void* beyond[16];
  } probe{{{}, device, nullptr}, {}};
  if (ggml_backend_buft_get_device(&probe.type) != device) return false;

  const Owned<ggml_context, ggml_free> context(ggml_init({sizeof(bytes), bytes, true}));
  ggml_tensor* tensor = ggml_new_tensor_1d(context.get(), GGML_TYPE_F16, 1);
  return ggml_get_name(tensor) == tensor->name;
}

std::string FirstDifference() {
  const int version = ggml_backend_dev_backend_reg(CpuDevice())->api_version;
  if (version != GGML_BACKEND_API_VERSION) {
    return "its backend API is version " + std::to_string(version) + ", not " +
           std::to_string(GGML_BACKEND_API_VERSION);
  }
  for (const auto& [operation, name] : kOperations) {
    if (name != ggml_op_name(operation)) return "it gives " + std::string(name) + " another number";
  }
  return LayoutsMatch() ? "" : "its structs have other layouts";
}

}  // namespace

void CheckHost() {
  const std::string difference = FirstDifference();
  if (difference.empty()) return;
  throw Failure(
      "the plug-in was built for another llama.cpp than this one (ggml " +
          std::string(ggml_version()) + "): " + difference +
          ". Rebuild it in kvsift's folder with `make llama LLAMA_CPP_DIR=<this llama.cpp>`",
      KVS_FAILED_PRECONDITION);
}

}  // namespace kvs_ggml
