// The inputs of one attention call on a batch, and the tensors that carry them.
#ifndef KVSIFT_TESTS_SUPPORT_STEP_H_
#define KVSIFT_TESTS_SUPPORT_STEP_H_

#include <cstdint>
#include <vector>

#include "support/cache.h"
#include "support/reference.h"
#include "support/tensor.h"

namespace kvsift::test {

// The only sequence of a new cache, holding Gaussian tokens.
Sequence Filled(kvs_context* context, const kvs_layer& layer, int64_t tokens, Random& random);

// One sequence's part of a call.
struct Request {
  const Sequence* sequence;
  Array queries;
  Tokens fresh;  // May have no rows.
};

Request GaussianRequest(const Sequence& sequence, int64_t q_heads, Random& random, int64_t rows = 1,
                        int64_t fresh = 0, int64_t layer = 0);

struct Step {
  std::vector<Request> requests;
  AttentionRules rules = {};  // The window comes from the layer.
  int64_t layer = 0;
  bool append = true;
  Layout layout = Layout::kCompact;  // Of the outputs.
};

// The arguments that every attention call shares.
class StepTensors {
 public:
  explicit StepTensors(const Step& step);

  // Passes them to `function`, with `extra` between the options and the output.
  template <typename Function, typename... Extra>
  kvs_error* Call(Function function, Extra... extra) {
    return function(handles_.data(), std::ssize(handles_), offsets_.data(), layer_, queries_.get(),
                    give_keys_ ? keys_.get() : nullptr, give_values_ ? values_.get() : nullptr,
                    &options_, extra..., output_.get(), nullptr);
  }

  int64_t rows() const { return offsets_.back(); }
  // One request's rows of an array that has a row for each query.
  Array RowsOf(size_t request, const Array& all) const;
  Attended ResultOf(size_t request) const;

 private:
  Request joined_;
  Tensor queries_;
  Tensor keys_;
  Tensor values_;
  Tensor sinks_;
  Tensor output_;
  Tensor lse_;
  int64_t layer_;
  bool give_keys_;
  bool give_values_;
  std::vector<kvs_sequence*> handles_;
  std::vector<int64_t> offsets_ = {0};
  std::vector<int64_t> kv_offsets_ = {0};
  kvs_attend_options options_ = Sized<kvs_attend_options>();
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_STEP_H_
