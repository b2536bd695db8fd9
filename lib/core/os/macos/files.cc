#include "core/os/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "core/os/posix/system.h"

namespace kvs::os {

void InputFile::WillRead(int64_t offset, int64_t bytes) const {
  radvisory range{.ra_offset = offset,
                  .ra_count = static_cast<int>(std::min<int64_t>(bytes, INT_MAX))};
  fcntl(file_.get(), F_RDADVISE, &range);
}

bool GroupBitsAreMask(const char* /*path*/) { return false; }

// Every file has a name here, so a save that is killed leaves its temporary file.
Descriptor OpenUnnamedFile(int /*folder*/) { return Descriptor(); }

int NameFile(int /*file*/, int /*folder*/, const char* /*name*/) {
  errno = ENOTSUP;
  return -1;
}

int Preallocate(int file, int64_t bytes) {
  fstore_t room{.fst_flags = F_ALLOCATEALL,
                .fst_posmode = F_PEOFPOSMODE,
                .fst_offset = 0,
                .fst_length = bytes,
                .fst_bytesalloc = 0};
  return fcntl(file, F_PREALLOCATE, &room);
}

// The system starts by itself on a file that is written in order.
void StartWriteback(int /*file*/, int64_t /*offset*/, int64_t /*bytes*/) {}

// fsync() leaves the data in the drive's cache. It is all that SMB, NTFS and WebDAV offer, and they
// refuse F_FULLFSYNC with different errors. Any other error may mean that data was lost.
int FlushToDisk(int descriptor) {
  if (fcntl(descriptor, F_FULLFSYNC) == 0) return 0;
  const bool refused =
      errno == ENOTSUP || errno == EOPNOTSUPP || errno == ENOTTY || errno == EINVAL;
  return refused ? fsync(descriptor) : -1;
}

}  // namespace kvs::os
