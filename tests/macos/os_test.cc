// The parts of lib/core/os/macos that Linux can run: memory, and processors over a mock sysctl.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "core/os/processors.h"
#include "core/os/virtual_memory.h"

namespace {

// The bytes of each setting.
std::map<std::string, std::string> settings;

void SetNumber(const std::string& name, int value) {
  settings[name].assign(reinterpret_cast<const char*>(&value), sizeof(value));
}

}  // namespace

int sysctlbyname(const char* name, void* value, size_t* size, void* /*new_value*/,
                 size_t /*new_size*/) {
  const auto found = settings.find(name);
  if (found == settings.end() || found->second.size() > *size) return -1;
  *size = found->second.copy(static_cast<char*>(value), *size);
  return 0;
}

namespace kvs::os {
namespace {

struct Level {
  std::string name;  // Empty on macOS 12.
  int cores;
};

int UsableProcessorsOf(const std::vector<Level>& levels) {
  settings.clear();
  int count = 0;
  int cores = 0;
  for (const Level& level : levels) {
    const std::string prefix = "hw.perflevel" + std::to_string(count++);
    if (!level.name.empty()) settings[prefix + ".name"] = level.name + '\0';
    SetNumber(prefix + ".logicalcpu", level.cores);
    cores += level.cores;
  }
  SetNumber("hw.nperflevels", count);
  SetNumber("hw.logicalcpu", cores);
  EXPECT_EQ(ProcessAffinity().count(), static_cast<size_t>(cores));
  return UsableProcessors();
}

TEST(MacOs, ThreadsAreAsManyAsTheCoresThatAreNotForEfficiency) {
  EXPECT_EQ(UsableProcessorsOf({{"Performance", 8}, {"Efficiency", 2}}), 8);
  EXPECT_EQ(UsableProcessorsOf({{"Super", 6}, {"Performance", 12}}), 18);
  EXPECT_EQ(UsableProcessorsOf({{"Super", 2}, {"Performance", 4}, {"Efficiency", 6}}), 6);
  EXPECT_EQ(UsableProcessorsOf({{"", 4}, {"", 4}}), 4);

  settings.clear();
  EXPECT_EQ(UsableProcessors(), 1);
  SetNumber("hw.logicalcpu", 3);
  EXPECT_EQ(UsableProcessors(), 3);
}

TEST(MacOs, AFeatureIsThereOnlyIfItsSettingSaysSo) {
  settings.clear();
  SetNumber("hw.optional.arm.FEAT_DotProd", 1);
  SetNumber("hw.optional.arm.FEAT_I8MM", 0);
  const ArmFeatures m1 = FindArmFeatures();
  EXPECT_TRUE(m1.dot && !m1.i8mm && !m1.bf16);

  SetNumber("hw.optional.arm.FEAT_I8MM", 1);
  SetNumber("hw.optional.arm.FEAT_BF16", 1);
  const ArmFeatures m2 = FindArmFeatures();
  EXPECT_TRUE(m2.dot && m2.i8mm && m2.bf16);
}

TEST(MacOs, DiscardingFreesTheWholePagesAndLeavesThemWritable) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const std::unique_ptr<VirtualMemory> memory = *VirtualMemory::Reserve(4 * page);
  ASSERT_TRUE(memory->Open(0, 4 * page).ok());
  uint8_t* const data = memory->data();
  std::memset(data, 7, 4 * page);

  memory->Discard(1, 4 * page - 2);
  std::vector<uint8_t> resident(4);
  ASSERT_EQ(mincore(data, 4 * page, resident.data()), 0);
  EXPECT_EQ(resident, (std::vector<uint8_t>{1, 0, 0, 1}));
  std::memset(data + page, 7, 2 * page);
  EXPECT_EQ(std::count(data, data + 4 * page, 7), 4 * page);
}

}  // namespace
}  // namespace kvs::os
