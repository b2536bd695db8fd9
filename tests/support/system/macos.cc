#include <libproc.h>
#include <mach/vm_prot.h>
#include <unistd.h>

#include <stdexcept>

#include "support/process.h"

namespace kvsift::test {
namespace {

proc_taskinfo Task() {
  proc_taskinfo task{};
  if (proc_pidinfo(getpid(), PROC_PIDTASKINFO, 0, &task, sizeof(task)) <= 0)
    throw std::runtime_error("the system does not describe this process");
  return task;
}

}  // namespace

int64_t ResidentBytes() { return static_cast<int64_t>(Task().pti_resident_size); }

int64_t AddressBytes() { return static_cast<int64_t>(Task().pti_virtual_size); }

int64_t DataBytes() {
  uint64_t total = 0;
  proc_regioninfo region{};
  // Each call gives the first region at or after an address.
  while (proc_pidinfo(getpid(), PROC_PIDREGIONINFO, region.pri_address + region.pri_size, &region,
                      sizeof(region)) > 0) {
    if ((region.pri_protection & VM_PROT_WRITE) != 0) total += region.pri_size;
  }
  return static_cast<int64_t>(total);
}

int64_t HugePageEligibleBytes() { return 0; }

int64_t ThreadCount() { return Task().pti_threadnum; }

}  // namespace kvsift::test
