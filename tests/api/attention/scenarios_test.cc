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
  for (const Scenario& scenario : family.list()) EXPECT_TRUE(Holds(context.get(), scenario));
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

KVSIFT_KERNEL_SUITE(Bf16Prefill);

// These are multiplied as pairs, where the processor or the sanitized build has that instruction.
TEST_P(Bf16Prefill, MatchesTheReference) {
  const Scoring scorings[] = {{.scale = -0.07F}, {.window = 33, .softcap = 2}, {.mask = "bhqk"}};
  for (const Source source : {Source::kPacked, Source::kPaged, Source::kCache}) {
    for (const Scoring& scoring : scorings) {
      EXPECT_TRUE(Holds(context(), {{source, "bf16", source == Source::kPaged ? 7 : 64},
                                    {{31, 135}, {5, 5}},
                                    scoring,
                                    {1, 2, 48, 80},
                                    {.input_type = Type::kBf16}}));
    }
  }
}

}  // namespace
}  // namespace kvsift::test
