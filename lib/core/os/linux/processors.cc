#include "core/os/processors.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "core/os/linux/cgroup.h"
#include "core/os/os.h"

namespace kvs::os {
namespace {

struct Affinity {
  ProcessorSet processors;
  bool pinned_by_openmp = false;
};

// 0 is the calling thread.
ProcessorSet AffinityOf(pid_t thread) {
  ProcessorSet processors;
  cpu_set_t allowed;
  if (sched_getaffinity(thread, sizeof(allowed), &allowed) != 0) return processors;
  for (size_t id = 0; id < processors.size(); ++id) processors[id] = CPU_ISSET(id, &allowed);
  return processors;
}

// Python wheels bundle OpenMP runtimes under mangled names, outside dlsym's default scope.
std::vector<std::string> LoadedOpenMpRuntimes() {
  // Nothing may throw or open a library under the loader's lock, so the paths go to a fixed array.
  struct Found {
    std::array<const char*, 8> paths{};
    size_t count = 0;
  } found;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        auto& [paths, count] = *static_cast<Found*>(data);
        const std::string_view path = library->dlpi_name;
        const std::string_view name = path.substr(path.rfind('/') + 1);
        if (name.starts_with("libgomp") || name.starts_with("libomp") ||
            name.starts_with("libiomp")) {
          paths[count++] = library->dlpi_name;
        }
        return count == paths.size() ? 1 : 0;
      },
      &found);
  return {found.paths.begin(), found.paths.begin() + found.count};
}

void AddPlaces(void* runtime, std::vector<ProcessorSet>& places) {
  const auto count = reinterpret_cast<int (*)()>(dlsym(runtime, "omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(dlsym(runtime, "omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(runtime, "omp_get_place_proc_ids"));
  if (count == nullptr || size_of == nullptr || list == nullptr) return;
  for (int place = 0; place < count(); ++place) {
    std::vector<int> ids(size_of(place));
    list(place, ids.data());
    ProcessorSet& processors = places.emplace_back();
    for (const size_t id : ids) {
      if (id < processors.size()) processors[id] = true;
    }
  }
}

// OpenMP divides the process's affinity into places before it pins threads, so only they record
// that affinity. A query may start the runtime, so it is made only if pinning was requested.
std::vector<ProcessorSet> OpenMpPlaces() {
  constexpr std::array kPinning{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
  std::vector<ProcessorSet> places;
  if (std::ranges::none_of(kPinning,
                           [](const char* name) { return Environment(name).has_value(); }))
    return places;
  for (const std::string& path : LoadedOpenMpRuntimes()) {
    const std::unique_ptr<void, int (*)(void*)> runtime(
        dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
    if (runtime != nullptr) AddPlaces(runtime.get(), places);
  }
  return places;
}

Affinity FindAffinity() {
  const ProcessorSet caller = AffinityOf(0);
  const ProcessorSet main = AffinityOf(getpid());
  const std::vector<ProcessorSet> places = OpenMpPlaces();
  const bool pinned = std::ranges::any_of(
      places, [&](const ProcessorSet& place) { return place == caller || place == main; });
  Affinity affinity{caller | main, pinned};
  if (!pinned) return affinity;
  for (const ProcessorSet& place : places) affinity.processors |= place;
  return affinity;
}

}  // namespace

ProcessorSet ProcessAffinity() { return FindAffinity().processors; }

int UsableProcessors() {
  const auto [processors, pinned_by_openmp] = FindAffinity();
  auto count = static_cast<int64_t>(processors.count());
  if (count == 0) count = std::thread::hardware_concurrency();
  if (const auto threads = Environment("OMP_NUM_THREADS"); threads && pinned_by_openmp) {
    if (const int64_t asked = std::strtoll(threads->c_str(), nullptr, 10); asked > 0)
      count = std::min(count, asked);
  }
  return static_cast<int>(std::clamp<int64_t>(count, 1, CgroupProcessors()));
}

void WidenAffinity(const ProcessorSet& more, int threads) noexcept {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0 || CPU_COUNT(&allowed) >= threads)
    return;
  for (size_t id = 0; id < more.size(); ++id) {
    if (more[id]) CPU_SET(id, &allowed);
  }
  sched_setaffinity(0, sizeof(allowed), &allowed);
}

#ifdef __aarch64__
ArmFeatures FindArmFeatures() {
  return {.dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0,
          .i8mm = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0,
          .bf16 = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0};
}
#endif

}  // namespace kvs::os
