// A job's limits, as a container sets them. Wine keeps none, so the system's answer is replaced.
#include <gtest/gtest.h>
#include <windows.h>

#include <array>
#include <cstring>

#include "support/context.h"
#include "support/errors.h"

namespace kvsift::test {
namespace {

JOBOBJECT_EXTENDED_LIMIT_INFORMATION job_limits;
std::array<DWORD, 2> job_cpu_rate;  // The flags, and hundredths of a percent of the machine.

extern "C" BOOL __wrap_QueryInformationJobObject(HANDLE, JOBOBJECTINFOCLASS kind, void* answer,
                                                 DWORD size, DWORD*) {
  const bool rate = kind == JobObjectCpuRateControlInformation;
  if (size != (rate ? sizeof(job_cpu_rate) : sizeof(job_limits))) return FALSE;
  std::memcpy(answer, rate ? static_cast<void*>(&job_cpu_rate) : &job_limits, size);
  return TRUE;
}

TEST(Jobs, ACapOnProcessorTimeLimitsTheThreads) {
  const auto threads = [](DWORD flags, DWORD rate) {
    job_cpu_rate = {flags, rate};
    return kvs_context_threads(MakeContext(0).get());
  };
  const DWORD one = 10'000 / GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  const int64_t all = threads(0, 0);
  EXPECT_EQ(threads(0x5, one), 1) << "a hard cap";
  EXPECT_EQ(threads(0x5, one + 1), std::min<int64_t>(all, 2));
  EXPECT_EQ(threads(0x11, MAKELONG(1, one + 1)), std::min<int64_t>(all, 2)) << "a range";
  EXPECT_EQ(threads(0x3, 1), all) << "a weight";
  job_cpu_rate = {};
}

TEST(Jobs, TheTighterLimitOnMemoryCounts) {
  const auto usable = [](DWORD flags) {
    job_limits.BasicLimitInformation.LimitFlags = flags;
    int64_t bytes = 0;
    Must(kvs_host_memory(&bytes));
    return bytes;
  };
  job_limits.ProcessMemoryLimit = 2'000'000;
  job_limits.JobMemoryLimit = 3'000'000;
  EXPECT_EQ(usable(JOB_OBJECT_LIMIT_JOB_MEMORY), 3'000'000);
  EXPECT_EQ(usable(JOB_OBJECT_LIMIT_JOB_MEMORY | JOB_OBJECT_LIMIT_PROCESS_MEMORY), 2'000'000);
  EXPECT_GT(usable(0), 3'000'000);
}

}  // namespace
}  // namespace kvsift::test
