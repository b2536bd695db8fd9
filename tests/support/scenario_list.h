// The attention cases that every backend must pass.
#ifndef KVSIFT_TESTS_SUPPORT_SCENARIO_LIST_H_
#define KVSIFT_TESTS_SUPPORT_SCENARIO_LIST_H_

#include <vector>

#include "support/context.h"
#include "support/scenario.h"

namespace kvsift::test {

struct ScenarioFamily {
  const char* name;
  std::vector<Scenario> (*list)();
};

// Slow runs leave out those named Heavy, whose features the mixtures also have.
std::vector<ScenarioFamily> ScenarioFamilies();

// Makes the call, and on the caller's memory makes it again through the tightest plan. A failure
// describes the scenario.
testing::AssertionResult Holds(kvs_context* context, const Scenario& scenario);

// One of each source of keys, each with some awkward feature.
std::vector<Storage> EverySource();
// Decode steps, chunks of prefill, empty sequences and one with more queries than keys.
std::vector<Prompt> RaggedPrompts();

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_SCENARIO_LIST_H_
