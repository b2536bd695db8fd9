#include "support/process.h"

#include <fstream>
#include <stdexcept>
#include <string>

namespace kvsift::test {
namespace {

int64_t StatusField(const std::string& name) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name)) return std::stoll(line.substr(name.size()));
  }
  throw std::runtime_error("/proc/self/status has no " + name);
}

}  // namespace

int64_t ResidentBytes() { return StatusField("VmRSS:") * 1024; }

int64_t AddressBytes() { return StatusField("VmSize:") * 1024; }

int64_t DataBytes() { return StatusField("VmData:") * 1024; }

int64_t HugePageEligibleBytes() {
  std::ifstream ranges("/proc/self/smaps");
  int64_t total = 0;
  int64_t size = 0;
  for (std::string line; std::getline(ranges, line);) {
    if (line.starts_with("Size:")) size = std::stoll(line.substr(5)) * 1024;
    if (line.starts_with("VmFlags:") && line.find(" hg") != std::string::npos) total += size;
  }
  return total;
}

int64_t ThreadCount() { return StatusField("Threads:"); }

}  // namespace kvsift::test
