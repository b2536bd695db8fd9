// Runs the list of attention cases on each of the CPU's instruction sets.
#include <gtest/gtest.h>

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

INSTANTIATE_TEST_SUITE_P(Kernels, ScenarioList,
                         testing::Combine(testing::ValuesIn(ScenarioFamilies()),
                                          testing::ValuesIn(InstructionSets())),
                         [](const auto& instance) {
                           return std::get<0>(instance.param).name +
                                  ("_" + std::get<1>(instance.param));
                         });

}  // namespace
}  // namespace kvsift::test
