// Seeded mixtures of features, for the combinations that nobody thought to list.
#ifndef KVSIFT_TESTS_SUPPORT_RANDOM_SCENARIO_H_
#define KVSIFT_TESTS_SUPPORT_RANDOM_SCENARIO_H_

#include "support/numbers.h"
#include "support/scenario.h"

namespace kvsift::test {

Scoring RandomScoring(Random& random);
// Its formats are f32 and f16, whose tolerances are tight enough to show one wrong key.
Scenario RandomScenario(Random& random);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_RANDOM_SCENARIO_H_
