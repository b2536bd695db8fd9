// What the plug-in exports: the calls of kvsift_ggml.h, and the one that ggml's loader looks for.
#include <cstdio>
#include <cstring>
#include <sstream>

#include "device.h"
#include "host_check.h"
#include "os/os.h"

namespace kvs_ggml {
namespace {

// Takes as much of a caller's struct as both sides know.
template <class Struct>
size_t SharedSize(const Struct& given) {
  return std::min<size_t>(given.struct_size, sizeof(Struct));
}

// Apple's libc++ has no from_chars() for floats.
double BudgetOf(const std::string& variable) {
  std::istringstream text(variable);
  text.imbue(std::locale::classic());
  double budget = 0;
  if (variable.empty() || ((text >> budget) && text.eof())) return budget;
  throw Failure("KVSIFT_BUDGET is '" + variable +
                "'; it must be a share such as 0.05, or a number of tokens");
}

// The device of a tool. It is never freed, since the tool's own static objects may still use it.
class LoadedDevice {
 public:
  LoadedDevice() {
    Log{}.Guard([&] {
      const std::string keys = os::Environment("KVSIFT_KEYS");
      const std::string values = os::Environment("KVSIFT_VALUES");
      const std::string profile = os::Environment("KVSIFT_PROFILE");
      auto options = Sized<kvsift_ggml_options>();
      options.keys = keys.c_str();
      options.values = values.c_str();
      options.budget = BudgetOf(os::Environment("KVSIFT_BUDGET"));
      options.profile = profile.c_str();
      device_ = kvsift_ggml_device_create(&options);
    });
  }

  ~LoadedDevice() {
    if (device_ == nullptr) return;
    constexpr double kMebibyte = 1 << 20;
    const Device& device = Device::Of(device_);
    const Usage peak = device.peak();
    std::fprintf(
        stderr, "kvsift: sealed %lld pages in %lld layers; at most %.1f MiB in place of %.1f MiB\n",
        static_cast<long long>(device.usage().pages_sealed), static_cast<long long>(peak.layers),
        static_cast<double>(peak.bytes) / kMebibyte,
        static_cast<double>(peak.f16_bytes) / kMebibyte);
  }

  ggml_backend_reg_t registry() const {
    return device_ != nullptr ? Device::Of(device_).registry() : nullptr;
  }

 private:
  ggml_backend_dev_t device_ = nullptr;
};

}  // namespace
}  // namespace kvs_ggml

using kvs_ggml::Device;

ggml_backend_device* kvsift_ggml_device_create(const kvsift_ggml_options* options) {
  kvsift_ggml_options given{};
  if (options != nullptr) std::memcpy(&given, options, kvs_ggml::SharedSize(*options));
  ggml_backend_dev_t device = nullptr;
  kvs_ggml::Log{given.log, given.log_data}.Guard([&] {
    kvs_ggml::CheckHost();
    device = (new Device(given))->handle();
  });
  return device;
}

void kvsift_ggml_device_destroy(ggml_backend_device* device) {
  if (device != nullptr) delete &Device::Of(device);
}

void kvsift_ggml_device_get_usage(ggml_backend_device* device, kvsift_ggml_usage* usage) {
  if (device == nullptr || usage == nullptr) return;
  const kvs_ggml::Usage now = Device::Of(device).usage();
  const kvsift_ggml_usage filled{usage->struct_size, now.layers, now.attentions,
                                 now.pages_sealed,   now.bytes,  now.f16_bytes - now.bytes};
  std::memcpy(usage, &filled, kvs_ggml::SharedSize(filled));
}

extern "C" KVSIFT_GGML_API ggml_backend_reg_t ggml_backend_init() {
  static const kvs_ggml::LoadedDevice loaded;
  return loaded.registry();
}
