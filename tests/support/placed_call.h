// A scenario's whole call, on a context, judged by the reference.
#ifndef KVSIFT_TESTS_SUPPORT_PLACED_CALL_H_
#define KVSIFT_TESTS_SUPPORT_PLACED_CALL_H_

#include <optional>
#include <string_view>
#include <vector>

#include "support/placed_keys.h"

namespace kvsift::test {

class PlacedCall {
 public:
  PlacedCall(kvs_context* context, Problem made);
  PlacedCall(kvs_context* context, const Scenario& scenario)
      : PlacedCall(context, Problem(scenario)) {}

  // kvs_attention() or kvs_batch_attend(), or their sparse forms.
  kvs_error* Attend();
  kvs_error* AttendSparse(const kvs_sparse_options& sparse);

  // For a cache: passes the arguments to `function`, with `extra` before the output.
  template <typename Function, typename... Extra>
  kvs_error* OnCache(Function function, Extra... extra) {
    return function(Handles(sequences).data(), std::ssize(sequences), host_offsets_.data(), 0,
                    queries, new_keys_, new_values_, &options, extra..., output, nullptr);
  }

  kvs_context* context() const { return context_; }
  // Makes a new, unwritten output and log-sum-exp.
  void ClearResults();
  std::vector<Attended> Results();
  // Each sequence's output and log-sum-exp, and the guard bytes.
  testing::AssertionResult Gave(const std::vector<Attended>& expected);
  testing::AssertionResult MatchesReference() { return Gave(problem.Expected()); }
  bool Unwritten();
  // Whether Attend() finds a page or a position out of range, which a GPU reports afterwards.
  testing::AssertionResult FindsOutOfRange(std::string_view word);

  Problem problem;
  std::vector<Sequence> sequences;  // For a cache.
  // The arguments, which a test may spoil.
  Inputs inputs;
  kvs_tensor* queries = nullptr;
  kvs_tensor* offsets = nullptr;
  kvs_keys keys{};
  kvs_attend_options options = Sized<kvs_attend_options>();
  kvs_tensor* output = nullptr;

 private:
  void PlaceQueries();
  void PlaceOptions();
  void FillCache();
  void Append(const Sequence& sequence, const Tokens& tokens);
  Tokens Stored(const Sequence& sequence);

  kvs_context* context_;
  std::optional<PlacedKeys> placed_keys_;
  std::optional<Tensor> output_;
  std::optional<Tensor> lse_;
  std::vector<int64_t> host_offsets_ = {0};
  std::vector<int64_t> new_offsets_ = {0};
  kvs_tensor* new_keys_ = nullptr;
  kvs_tensor* new_values_ = nullptr;
};

testing::AssertionResult Identical(const Attended& actual, const Attended& expected);
testing::AssertionResult Identical(const std::vector<Attended>& actual,
                                   const std::vector<Attended>& expected);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_PLACED_CALL_H_
