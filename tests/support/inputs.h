// Keeps a call's tensors alive.
#ifndef KVSIFT_TESTS_SUPPORT_INPUTS_H_
#define KVSIFT_TESTS_SUPPORT_INPUTS_H_

#include <deque>
#include <utility>

#include "support/tensor.h"

namespace kvsift::test {

class Inputs {
 public:
  template <typename... Args>
  kvs_tensor* Add(Args&&... args) {
    return tensors_.emplace_back(std::forward<Args>(args)...).get();
  }
  kvs_tensor* AddIntegers(const std::vector<int64_t>& list, Type type = Type::kInt32) {
    return Add(Shape{std::ssize(list)}, list, type);
  }

 private:
  std::deque<Tensor> tensors_;
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_INPUTS_H_
