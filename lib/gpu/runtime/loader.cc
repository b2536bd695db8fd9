#include "gpu/runtime/gpu_backend.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "core/os/files.h"
#include "core/os/os.h"
#include "core/portable.h"
#include "gpu/runtime/gpu.h"

// A program that links the static library may define this, as Rust's do, to name a folder for
// the backends that do not lie beside it.
extern "C" {
KVS_WEAK const char* kvsift_backend_folder = nullptr;
}

namespace kvs::gpu {
namespace {

constexpr int32_t kCudaType = 2;
constexpr int32_t kHipType = 10;

}  // namespace

StatusOr<Device> ParseDevice(std::string_view name) {
  const size_t colon = name.find(':');
  const std::string_view family = name.substr(0, colon);
  const std::string number(colon == std::string_view::npos ? "0" : name.substr(colon + 1));
  int32_t id = 0;
  if ((family == "cuda" || family == "hip") && std::ranges::all_of(number, absl::ascii_isdigit) &&
      absl::SimpleAtoi(number, &id)) {
    return Device{family == "cuda" ? kCudaType : kHipType, id};
  }
  return absl::UnimplementedError(
      Formatted("device is \"%s\"; it must be \"cpu\", \"cuda\" or \"hip\", or a GPU's with its "
                "number, as in \"cuda:1\"",
                absl::CEscape(std::string(name.substr(0, 60)))));
}

StatusOr<Driver*> LoadDriver(Device device) {
  const char* family = device.type == kCudaType ? "cuda" : "hip";
  const std::string file = os::LibraryFileName(Formatted("kvsift_%s", family));
  std::string folder = os::OwnFolder();
  if (kvsift_backend_folder != nullptr &&
      !os::InputFile::Open((folder + "/" + file).c_str()).ok()) {
    folder = kvsift_backend_folder;
  }
  const std::string path = os::Environment("KVSIFT_BACKEND_PATH").value_or(folder) + "/" + file;
  const StatusOr<void*> symbol = os::LoadSymbol(path, kOpenDriverSymbol);
  if (!symbol.ok()) {
    return absl::UnimplementedError(
        Formatted("device \"%s\" needs a backend library, which did not load: %s. Put "
                  "%s beside libkvsift, or name its folder in KVSIFT_BACKEND_PATH",
                  family, symbol.status().message(), file));
  }
  Driver* driver = nullptr;
  DriverResult result;
  reinterpret_cast<OpenDriver*> (*symbol)(kDriverVersion, device.id, &driver, &result);
  KVS_TRY(StatusOf(result, Formatted("open device \"%s:%d\"", family, device.id).c_str()));
  return driver;
}

}  // namespace kvs::gpu
