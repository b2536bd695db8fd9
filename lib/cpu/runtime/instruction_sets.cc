// The list is in lib/CMakeLists.txt, which defines KVS_KNOWN_SETS as every set's name, and
// KVS_BUILT_SETS as KVS_SET(name, Highway target) for each set that it compiles kernels for.
#include <algorithm>
#include <array>

#include "cpu/runtime/kernels.h"
#include "hwy/targets.h"

namespace kvs::cpu {

#define KVS_SET(name, target)    \
  namespace name {               \
  extern const Kernels kKernels; \
  }
KVS_BUILT_SETS
#undef KVS_SET

std::span<const InstructionSet> InstructionSets() {
#define KVS_SET(name, target) InstructionSet{#name, &name::kKernels, target},
  static std::array sets{KVS_BUILT_SETS};
#undef KVS_SET
  static const auto end = std::remove_if(sets.begin(), sets.end(), [](const InstructionSet& set) {
    return (set.highway_target & ~hwy::SupportedTargets()) != 0;
  });
  return {sets.begin(), end};
}

bool IsInstructionSet(std::string_view name) {
  constexpr std::string_view kNames[] = {KVS_KNOWN_SETS};
  return std::ranges::find(kNames, name) != std::end(kNames);
}

}  // namespace kvs::cpu
