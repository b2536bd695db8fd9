#include "core/os/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/os/posix/system.h"

namespace kvs::os {
namespace {

constexpr const char* kOwnDescriptors = "/proc/self/fd";

}  // namespace

void InputFile::WillRead(int64_t offset, int64_t bytes) const {
  posix_fadvise(file_.get(), offset, bytes, POSIX_FADV_WILLNEED);
}

bool GroupBitsAreMask(const char* path) {
  return getxattr(path, "system.posix_acl_access", nullptr, 0) > 0;
}

Descriptor OpenUnnamedFile(int folder) {
  if (access(kOwnDescriptors, X_OK) != 0) return Descriptor();
  return Descriptor(Uninterrupted(
      [&] { return openat(folder, ".", O_WRONLY | O_CLOEXEC | O_TMPFILE, S_IRUSR | S_IWUSR); }));
}

int NameFile(int file, int folder, const char* name) {
  const std::string link = Formatted("%s/%d", kOwnDescriptors, file);
  return linkat(AT_FDCWD, link.c_str(), folder, name, AT_SYMLINK_FOLLOW);
}

int Preallocate(int file, int64_t bytes) { return fallocate(file, 0, 0, bytes); }

void StartWriteback(int file, int64_t offset, int64_t bytes) {
  sync_file_range(file, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

int FlushToDisk(int descriptor) { return fsync(descriptor); }

}  // namespace kvs::os
