// For tests that need the GPU emulator itself.
#ifndef KVSIFT_TESTS_SUPPORT_EMULATOR_H_
#define KVSIFT_TESTS_SUPPORT_EMULATOR_H_

#include <cstdlib>
#include <string>

#include "support/context.h"
#include "support/plan.h"

namespace kvsift::test {

// The emulator reads its variables whenever a context is made.
class EmulatorVariable {
 public:
  EmulatorVariable(const std::string& name, const std::string& value)
      : name_("KVSIFT_EMULATOR_" + name) {
    setenv(name_.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  }
  EmulatorVariable(const EmulatorVariable&) = delete;
  EmulatorVariable& operator=(const EmulatorVariable&) = delete;
  ~EmulatorVariable() { unsetenv(name_.c_str()); }  // NOLINT(concurrency-mt-unsafe)

 private:
  std::string name_;
};

inline bool IsEmulated(kvs_context* context) {
  return DeviceOf(context).name == std::string("kvsift emulator");
}

class EmulatorTest : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && !IsEmulated(context())) GTEST_SKIP() << "the GPU is not emulated";
  }
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_EMULATOR_H_
