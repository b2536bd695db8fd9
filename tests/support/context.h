// An owning context, and the fixture that runs a suite on every instruction set.
#ifndef KVSIFT_TESTS_SUPPORT_CONTEXT_H_
#define KVSIFT_TESTS_SUPPORT_CONTEXT_H_

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "kvsift/context.h"
#include "support/device_under_test.h"
#include "support/numbers.h"

namespace kvsift::test {

template <auto kDestroy>
struct Destroyer {
  template <typename Handle>
  void operator()(Handle* handle) const {
    kDestroy(handle);
  }
};

// A zeroed option or report struct with its `struct_size` set.
template <typename Struct>
Struct Sized() {
  Struct sized{};
  sized.struct_size = sizeof(Struct);
  return sized;
}

// Calls a constructor, and destroys what it makes.
template <class Handle, class Create, class... Args>
kvs_error* MakeAndDestroy(void (*destroy)(Handle*), Create create, Args... args) {
  Handle* handle = nullptr;
  kvs_error* error = create(args..., &handle);
  destroy(handle);
  return error;
}

// Fails the test if kernels have skipped bad contents that it never asked about.
void CheckAndDestroy(kvs_context* context);

using Context = std::unique_ptr<kvs_context, Destroyer<CheckAndDestroy>>;

// On the device under test, unless the options name one.
Context MakeContext(const kvs_context_options& options);
Context MakeContext(int64_t threads = 2, const char* instruction_set = nullptr);

// On a GPU, only "gpu".
std::vector<std::string> InstructionSets();

// For rules that do not depend on the kernels.
class ContextTest : public testing::Test {
 protected:
  explicit ContextTest(const char* instruction_set = nullptr)
      : context_(MakeContext(2, instruction_set)) {}

  kvs_context* context() const { return context_.get(); }
  Random& random() { return random_; }

 private:
  Context context_;
  Random random_{2024};
};

// For what only a GPU has.
class GpuTest : public ContextTest {
 protected:
  void SetUp() override {
    if (GpuUnderTest() == nullptr) GTEST_SKIP() << "KVSIFT_TEST_DEVICE names no GPU";
  }

  // Waits for the default stream, and takes the status.
  kvs_error* Status() const { return kvs_context_check(context(), nullptr); }
};

class KernelTest : public ContextTest, public testing::WithParamInterface<std::string> {
 protected:
  KernelTest() : ContextTest(GetParam().c_str()) {}
};

// Declares a suite of TEST_P tests, each of which runs on every instruction set.
#define KVSIFT_KERNEL_SUITE(Suite)                                               \
  using Suite = KernelTest; /* NOLINT(bugprone-macro-parentheses) */             \
  INSTANTIATE_TEST_SUITE_P(Kernels, Suite, testing::ValuesIn(InstructionSets()), \
                           [](const auto& instance) { return instance.param; })

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_CONTEXT_H_
