#include "core/os/linux/cgroup.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/arithmetic.h"
#include "core/os/posix/system.h"

namespace kvs::os {
namespace {

using Fields = std::vector<std::string>;

bool Lists(const std::string& comma_separated, const std::string& item) {
  return absl::c_linear_search(Fields(absl::StrSplit(comma_separated, ',')), item);
}

// The process's place in the hierarchy that has a controller.
struct Membership {
  bool version_1;
  std::string path;
};

// Lines are "id:controllers:path". A controller is in version 2's hierarchy, whose line lists none,
// unless a line of version 1 names it.
std::optional<Membership> MembershipOf(const std::string& controller) {
  std::optional<Membership> unified;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const Fields fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (Lists(fields[1], controller)) return Membership{true, fields[2]};
    if (fields[1].empty()) unified = Membership{false, fields[2]};
  }
  return unified;
}

// A path of /proc/self/mountinfo, without its escapes or a last slash.
std::string MountPath(const std::string& field) {
  if (field == "/") return "";
  return absl::StrReplaceAll(field,
                             {{"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}});
}

// The folders of the process's group and of those of its parents that are mounted.
std::vector<std::string> GroupFolders(const std::string& controller) {
  const std::optional<Membership> member = MembershipOf(controller);
  std::vector<std::string> folders;
  // Lines are "id parent device root mount-point options... - type source controllers".
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; member && std::getline(mounts, line);) {
    const Fields fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (member->version_1 ? type != "cgroup" || !Lists(fields.back(), controller)
                          : type != "cgroup2") {
      continue;
    }
    // A container's mount shows only the groups under `root`.
    const std::string root = MountPath(fields[3]);
    if (!(member->path + "/").starts_with(root + "/")) continue;
    folders.push_back(MountPath(fields[4]));
    for (const auto name : absl::StrSplit(member->path.substr(root.size()), '/', absl::SkipEmpty()))
      folders.push_back(folders.back() + "/" + std::string(name));
  }
  // Without /proc, or in a group that no mount shows, a container's own group is still here.
  if (folders.empty()) return {"/sys/fs/cgroup", "/sys/fs/cgroup/" + controller};
  return folders;
}

}  // namespace

// A file that is missing, or that says "max" or -1, sets no limit.
int64_t CgroupProcessors() {
  int64_t least = kInt64Max;
  for (const std::string& folder : GroupFolders("cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
      std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
      std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) least = std::min(least, (quota - 1) / period + 1);
  }
  return least;
}

int64_t ContainerMemoryBytes() {
  int64_t least = kInt64Max;
  for (const std::string& folder : GroupFolders("memory")) {
    for (const char* file : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
      int64_t bytes = 0;
      std::ifstream(folder + file) >> bytes;
      if (bytes > 0) least = std::min(least, bytes);
    }
  }
  return least;
}

}  // namespace kvs::os
