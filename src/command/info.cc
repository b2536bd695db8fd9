#include "codec/format_table.h"
#include "command/commands.h"
#include "command/failure.h"

namespace kvs::command {
namespace {

constexpr int64_t kUsualHeadDim = 128;

Report KernelOf(kvs_context* context, const kvs_device_info& device, const char* format) {
  auto layer = Sized<kvs_layer>();
  layer.kv_heads = 1;
  layer.key_dim = kUsualHeadDim;
  layer.keys = layer.values = format;
  const kvs_layer* layers[] = {&layer};
  auto options = Sized<kvs_cache_options>();
  options.max_tokens = 1;
  const auto cache = Own(kvs_cache_destroy, kvs_cache_create, context, layers, 1, &options);
  auto info = Sized<kvs_layer_info>();
  Check(kvs_cache_get_layer_info(cache.get(), 0, &info));
  int32_t support = 0;
  Check(kvs_device_supports(&device, format, kUsualHeadDim, &support));
  const int64_t page =
      info.sealed_page_bytes > 0 ? info.sealed_page_bytes : info.unsealed_page_bytes;
  return {{"format", format},
          {"head_dim", kUsualHeadDim},
          {"bits_a_value", 8.0 * page / (2 * kUsualHeadDim * KVS_PAGE_TOKENS)},
          {"tuned", support == KVS_TUNED},
          {"kernel", info.kernel}};
}

// A vendor's GPUs, or why its first does not open. Without its backend library there is no row.
void AddGpus(const char* vendor, Report& devices) {
  for (int id = 0;; ++id) {
    const std::string name = absl::StrFormat("%s:%d", vendor, id);
    auto options = Sized<kvs_context_options>();
    options.device = name.c_str();
    kvs_context* made = nullptr;
    const Owned<kvs_error> error(kvs_context_create(&options, &made), kvs_error_destroy);
    const Owned<kvs_context> context(made, kvs_context_destroy);
    if (error != nullptr) {
      if (id == 0 && kvs_error_code(error.get()) != KVS_UNIMPLEMENTED)
        devices.push_back(Report{{"device", name}, {"error", kvs_error_message(error.get())}});
      return;
    }
    auto device = Sized<kvs_device_info>();
    Check(kvs_context_get_device_info(made, &device));
    devices.push_back(Report{{"device", name},
                             {"instruction_set", device.architecture},
                             {"name", device.name},
                             {"processors", device.processors},
                             {"failed_kernels", device.failed_kernels}});
  }
}

}  // namespace

Report Info() {
  const auto context = Own(kvs_context_destroy, kvs_context_create, nullptr);
  auto device = Sized<kvs_device_info>();
  Check(kvs_context_get_device_info(context.get(), &device));
  Report report{{"version", kvs_version()}, {"file_version", KVS_FILE_VERSION}};
  for (int64_t index = 0; kvs_instruction_set(index) != nullptr; ++index)
    report["instruction_sets"].push_back(kvs_instruction_set(index));
  report["devices"].push_back(Report{
      {"device", "cpu"}, {"instruction_set", device.architecture}, {"threads", device.processors}});
  for (const char* vendor : {"cuda", "hip"}) AddGpus(vendor, report["devices"]);
  for (const FormatRow& row : kFormats) {
    if (row.traits.kind == FormatKind::kElements || row.traits.on_grid())
      report["kernels"].push_back(KernelOf(context.get(), device, row.name));
  }
  return report;
}

}  // namespace kvs::command
