// A scenario's seeded data, on the host, and what attend_options.h says that each query sees.
#ifndef KVSIFT_TESTS_SUPPORT_PROBLEM_H_
#define KVSIFT_TESTS_SUPPORT_PROBLEM_H_

#include <array>
#include <vector>

#include "support/reference.h"
#include "support/rope.h"
#include "support/scenario.h"

namespace kvsift::test {

struct PromptData {
  Array queries;
  Tokens tokens;                // Once they are placed, the values that are stored.
  std::array<int64_t, 2> kept;  // What padding leaves.
  std::vector<int64_t> depths;  // In a tree, each draft's count of ancestors.
  int64_t first_query = 0;      // Among all sequences' rows.
  int64_t first_key = 0;
  std::vector<bool> sealed = {};  // Once they are placed, for each page.
  Tokens drawn = {};              // Unless they are Gaussian, the tokens before they were placed.
  std::vector<int64_t> slot_masks = {};  // For each entry of its table, or none.
  std::vector<int64_t> offsets = {};     // Likewise. `tokens` are not turned by them.
};

// A sequence's queries and tokens depend on its lengths, not on its place in the batch.
class Problem {
 public:
  explicit Problem(Scenario described);

  // Whether its slot mask, if any, shows the key.
  bool Shows(size_t prompt, int64_t key) const;
  // Whether the key could be seen, for some contents of the mask and the slot masks.
  bool Reaches(size_t prompt, int64_t query, int64_t key) const;
  // What the mask and ALiBi alone add to a score. A mask that reveals adds nothing.
  float Term(size_t prompt, int64_t query, int64_t head, int64_t key) const;
  // `[queries, q_heads, keys]`, with minus infinity for all that is hidden.
  Array Bias(size_t prompt) const;
  Attended Expected(size_t prompt, const Array& bias) const;
  std::vector<Attended> Expected() const;
  // On other inputs than Gaussian, FibQuant's is 2%, or half of the codec's error if that is more.
  double Tolerance() const;

  Scenario scenario;
  std::vector<PromptData> prompts;
  Array mask;
  Array slopes;
  Array sinks;
  Rope rope;

 private:
  bool Has(uint64_t flag) const { return (scenario.scoring.flags & flag) != 0; }
  Attended AttendTo(Tokens tokens, size_t prompt, const Array& bias) const;
  bool MaskHasBatchAxis() const;
  bool MaskColumnsAreRows() const;
  void DrawMarks(const Prompt& prompt, PromptData& data, Random& random) const;
  void DrawMask();
  void DrawTree(size_t prompt, Random& random);
  size_t MaskIndex(size_t prompt, int64_t head, int64_t query, int64_t column) const;
  float MaskAt(size_t prompt, int64_t query, int64_t head, int64_t key) const;
  // A query counts as the key `keys - queries + query`.
  int64_t PositionOf(size_t prompt, int64_t key) const;
  int64_t QueryPosition(size_t prompt, int64_t query) const;
  bool Follows(size_t prompt, int64_t query, int64_t key) const;
};

// The layer that holds a scenario's tokens in a cache or in sealed pages.
kvs_layer LayerOf(const Scenario& scenario);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_PROBLEM_H_
