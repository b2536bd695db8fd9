// Runs the list of attention cases on each of the CPU's instruction sets.
#include <gtest/gtest.h>

#include <string>
#include <tuple>

#include "support/context.h"
#include "support/scenario_list.h"

namespace kvsift::test {
namespace {

using ScenarioList = testing::TestWithParam<std::tuple<ScenarioFamily, std::string>>;

TEST_P(ScenarioList, MatchesTheReference) {
  const auto& [family, instruction_set] = GetParam();
  const Context context = MakeContext(3, instruction_set.c_str());
  TestDevice device(context.get());
  for (const Scenario& scenario : family.list()) EXPECT_TRUE(Holds(device, scenario));
}

// Slow runs, under a sanitizer or an emulator, take only the fastest set.
std::string NameOfFamily(const testing::TestParamInfo<ScenarioList::ParamType>& instance) {
  const auto& [family, instruction_set] = instance.param;
  const bool fastest = instruction_set == InstructionSets().front();
  return family.name + ("_" + instruction_set) + (fastest ? "" : "_Heavy");
}

INSTANTIATE_TEST_SUITE_P(Kernels, ScenarioList,
                         testing::Combine(testing::ValuesIn(ScenarioFamilies()),
                                          testing::ValuesIn(InstructionSets())),
                         NameOfFamily);

}  // namespace
}  // namespace kvsift::test
