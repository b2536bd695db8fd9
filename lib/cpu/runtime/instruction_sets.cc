// The list is in lib/CMakeLists.txt, which defines KVS_KNOWN_SETS as every set's name, and
// KVS_BUILT_SETS as KVS_SET(name, what it needs) for each set that it compiles kernels for.
#include <algorithm>
#include <array>

#include "core/os/processors.h"
#include "cpu/runtime/kernels.h"
#include "hwy/targets.h"

namespace kvs::cpu {
namespace {

#if HWY_ARCH_ARM
constexpr int64_t kArmBaseline = 0;
constexpr int64_t kArmDot = 1;
constexpr int64_t kArmI8mmAndBf16 = 2;

int64_t ProcessorFeatures() {
  const os::ArmFeatures has = os::FindArmFeatures();
  return (has.dot ? kArmDot : kArmBaseline) |
         (has.i8mm && has.bf16 ? kArmI8mmAndBf16 : kArmBaseline);
}
#else
int64_t ProcessorFeatures() { return hwy::SupportedTargets(); }
#endif

}  // namespace

#define KVS_SET(name, needs)     \
  namespace name {               \
  extern const Kernels kKernels; \
  }
KVS_BUILT_SETS
#undef KVS_SET

std::span<const InstructionSet> InstructionSets() {
#define KVS_SET(name, needs) InstructionSet{#name, &name::kKernels, needs},
  static std::array sets{KVS_BUILT_SETS};
#undef KVS_SET
  static const auto end = std::remove_if(sets.begin(), sets.end(), [](const InstructionSet& set) {
    return (set.needs & ~ProcessorFeatures()) != 0;
  });
  return {sets.begin(), end};
}

bool IsInstructionSet(std::string_view name) {
  constexpr std::string_view kNames[] = {KVS_KNOWN_SETS};
  return std::ranges::find(kNames, name) != std::end(kNames);
}

}  // namespace kvs::cpu
