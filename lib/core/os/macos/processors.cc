#include "core/os/processors.h"

#include <sys/sysctl.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "core/status.h"

namespace kvs::os {
namespace {

// 0 if the system has no such setting.
int SystemNumber(const std::string& name) {
  int value = 0;
  size_t size = sizeof(value);
  return sysctlbyname(name.c_str(), &value, &size, nullptr, 0) == 0 ? value : 0;
}

// Levels run from the fastest cores down. Some chips have two fast levels, and no efficiency cores.
// macOS 12 does not name them, and knows no such chip.
bool IsFastLevel(int level) {
  char name[64] = {};
  size_t size = sizeof(name) - 1;
  if (sysctlbyname(Formatted("hw.perflevel%d.name", level).c_str(), name, &size, nullptr, 0) != 0)
    return level == 0;
  return std::string_view(name) != "Efficiency";
}

}  // namespace

// Threads cannot be pinned, so each may run anywhere.
ProcessorSet ProcessAffinity() {
  ProcessorSet processors;
  const int count = std::min<int>(SystemNumber("hw.logicalcpu"), processors.size());
  for (int id = 0; id < count; ++id) processors[id] = true;
  return processors;
}

// A call would wait for the part that an efficiency core took.
int UsableProcessors() {
  int count = 0;
  for (int level = 0; level < SystemNumber("hw.nperflevels") && IsFastLevel(level); ++level)
    count += SystemNumber(Formatted("hw.perflevel%d.logicalcpu", level));
  return count > 0 ? count : std::max(SystemNumber("hw.logicalcpu"), 1);
}

void WidenAffinity(const ProcessorSet& /*more*/, int /*threads*/) noexcept {}

ArmFeatures FindArmFeatures() {
  return {.dot = SystemNumber("hw.optional.arm.FEAT_DotProd") != 0,
          .i8mm = SystemNumber("hw.optional.arm.FEAT_I8MM") != 0,
          .bf16 = SystemNumber("hw.optional.arm.FEAT_BF16") != 0};
}

}  // namespace kvs::os
