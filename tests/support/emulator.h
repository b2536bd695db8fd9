// For tests that need the GPU emulator itself.
#ifndef KVSIFT_TESTS_SUPPORT_EMULATOR_H_
#define KVSIFT_TESTS_SUPPORT_EMULATOR_H_

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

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

// A file to which the emulator logs, once a context has been made.
class EmulatorLog {
 public:
  explicit EmulatorLog(const std::string& name)
      : path_(testing::TempDir() + "kvsift_" + name + std::to_string(getpid())),
        variable_(name, path_) {}
  ~EmulatorLog() { std::remove(path_.c_str()); }

  // What it logs of `work`, which must wait for its kernels.
  template <class Entry, class Work>
  std::vector<Entry> During(const Work& work) const {
    std::remove(path_.c_str());
    work();
    std::ifstream lines(path_);
    return {std::istream_iterator<Entry>(lines), std::istream_iterator<Entry>()};
  }

 private:
  std::string path_;
  EmulatorVariable variable_;
};

inline constexpr std::string_view kEmulatorName = "kvsift emulator";

// Perhaps behind a mock of a vendor's runtime, which adds to its name.
inline bool IsEmulated(kvs_context* context) {
  return std::string_view(DeviceOf(context).name).starts_with(kEmulatorName);
}

// For tests that set its variables. A mock reads those only once in a process.
class EmulatorTest : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && DeviceOf(context()).name != kEmulatorName)
      GTEST_SKIP() << "it needs the emulator's settings";
  }
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_EMULATOR_H_
