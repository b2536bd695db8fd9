#include "core/os/files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include <atomic>
#include <cerrno>
#include <chrono>
#include <climits>
#include <system_error>

namespace kvs::os {
namespace {

constexpr const char* kOwnDescriptors = "/proc/self/fd";

absl::StatusCode CodeOfError(int error) {
  using absl::StatusCode;
  switch (error) {
    case ENOENT:
    case ENOTDIR:
      return StatusCode::kNotFound;
    case EACCES:
    case EPERM:
    case EROFS:
      return StatusCode::kPermissionDenied;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
      return StatusCode::kResourceExhausted;
    case ENAMETOOLONG:
    case ELOOP:
      return StatusCode::kInvalidArgument;
    default:
      return StatusCode::kUnavailable;
  }
}

Status Failure(const char* action, int error = errno) {
  return {CodeOfError(error),
          Formatted("cannot %s: %s", action, std::generic_category().message(error))};
}

template <class Call>
auto Uninterrupted(Call call) {
  for (;;) {
    if (const auto result = call(); result >= 0 || errno != EINTR) return result;
  }
}

Status CheckRegular(const struct stat& facts) {
  if (S_ISREG(facts.st_mode)) return OkStatus();
  return Invalid("it is %s; a regular file is needed",
                 S_ISDIR(facts.st_mode) ? "a folder" : "a device, pipe or socket");
}

// Writing past RLIMIT_FSIZE raises SIGXFSZ, which would kill the host process.
Status CheckSizeLimit(int64_t bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || static_cast<rlim_t>(bytes) <= limit.rlim_cur)
    return OkStatus();
  return Exhausted("it needs %d bytes, and this process's files are limited to %d", bytes,
                   limit.rlim_cur);
}

// Follows symbolic links, even to a file that is not there yet, so that replacing keeps them.
StatusOr<std::string> FinalPath(std::string path) {
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks; ++links) {
    char target[PATH_MAX];
    const ssize_t size = readlink(path.c_str(), target, sizeof(target));
    if (size <= 0) return path;
    path.resize(target[0] == '/' ? 0 : path.rfind('/') + 1);
    path.append(target, size);
  }
  return Failure("follow it", ELOOP);
}

// Gives a private file the access that was granted to the one that it replaces, and never more.
void InheritAccess(int file, int folder, [[maybe_unused]] const char* path,
                   const struct stat& old) {
  struct stat place {};
  if (fstat(folder, &place) != 0) return;
  // In a world-writable folder, another user may have planted the old file to gain access.
  if (old.st_uid != geteuid() && (place.st_mode & S_IWOTH) != 0) return;
  bool same_group = fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0;
#ifdef __linux__
  // With an access control list, the group's bits are the list's mask and not the group's rights.
  same_group = same_group && getxattr(path, "system.posix_acl_access", nullptr, 0) <= 0;
#endif
  fchmod(file, old.st_mode & (S_IRWXU | S_IRWXO | (same_group ? S_IRWXG : 0)));
}

std::string TemporaryName() {
  static std::atomic<uint64_t> count{0};
  return Formatted(".kvsift-%x-%x-%x.tmp", getpid(),
                   std::chrono::system_clock::now().time_since_epoch().count(), ++count);
}

}  // namespace

Descriptor::~Descriptor() {
  if (valid()) close(number_);
}

StatusOr<InputFile> InputFile::Open(const char* path) {
  InputFile input;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  input.file_ = Descriptor(
      Uninterrupted([&] { return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY); }));
  struct stat facts {};
  if (!input.file_.valid() || fstat(input.file_.get(), &facts) != 0) return Failure("open it");
  KVS_TRY(CheckRegular(facts));
  input.size_ = facts.st_size;
  return input;
}

Status InputFile::Read(int64_t offset, std::span<uint8_t> to) const {
  while (!to.empty()) {
    const ssize_t count =
        Uninterrupted([&] { return pread(file_.get(), to.data(), to.size(), offset); });
    if (count < 0) return Failure("read it");
    if (count == 0) return absl::DataLossError("it was cut short after it was opened");
    to = to.subspan(count);
    offset += count;
  }
  return OkStatus();
}

void InputFile::WillRead([[maybe_unused]] int64_t offset, [[maybe_unused]] int64_t bytes) const {
#ifdef POSIX_FADV_WILLNEED
  posix_fadvise(file_.get(), offset, bytes, POSIX_FADV_WILLNEED);
#endif
}

StatusOr<std::unique_ptr<ReplacementFile>> ReplacementFile::Create(const char* path,
                                                                   int64_t bytes) {
  struct stat old {};
  const bool replaces = stat(path, &old) == 0;
  if (!replaces && errno != ENOENT) return Failure("make it");
  if (replaces) KVS_TRY(CheckRegular(old));
  KVS_TRY(CheckSizeLimit(bytes));

  std::unique_ptr<ReplacementFile> made(new ReplacementFile);
  KVS_ASSIGN(const std::string target, FinalPath(path));
  const size_t name_start = target.rfind('/') + 1;
  made->name_ = target.substr(name_start);
  made->temporary_name_ = TemporaryName();
  const std::string folder = name_start == 0 ? "." : target.substr(0, name_start);
  made->folder_ = Descriptor(
      Uninterrupted([&] { return open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); }));
  if (!made->folder_.valid()) return Failure("open its folder");
  KVS_TRY(made->OpenFile());
  if (replaces) InheritAccess(made->file_.get(), made->folder_.get(), path, old);
#ifdef __linux__
  // Learns of a full disk at once, where the file system can tell.
  if (Uninterrupted([&] { return fallocate(made->file_.get(), 0, 0, bytes); }) != 0 &&
      CodeOfError(errno) == absl::StatusCode::kResourceExhausted) {
    return Failure("make room for it");
  }
#endif
  return made;
}

Status ReplacementFile::OpenFile() {
  const auto open_as = [&](const char* name, int flags) {
    file_ = Descriptor(Uninterrupted([&] {
      return openat(folder_.get(), name, O_WRONLY | O_CLOEXEC | flags, S_IRUSR | S_IWUSR);
    }));
    return file_.valid();
  };
#ifdef O_TMPFILE
  if (access(kOwnDescriptors, X_OK) == 0 && open_as(".", O_TMPFILE)) return OkStatus();
#endif
  has_temporary_name_ = open_as(temporary_name_.c_str(), O_CREAT | O_EXCL);
  return has_temporary_name_ ? OkStatus() : Failure("make a file in its folder");
}

ReplacementFile::~ReplacementFile() {
  if (has_temporary_name_) unlinkat(folder_.get(), temporary_name_.c_str(), 0);
}

Status ReplacementFile::Write(int64_t offset, std::span<const uint8_t> from) {
  while (!from.empty()) {
    const ssize_t count =
        Uninterrupted([&] { return pwrite(file_.get(), from.data(), from.size(), offset); });
    if (count <= 0) return Failure("write it", count < 0 ? errno : EIO);
    from = from.subspan(count);
    offset += count;
  }
#ifdef SYNC_FILE_RANGE_WRITE
  // Start writeback this often, so that it overlaps with the rest of the save.
  constexpr int64_t kFlushBytes = int64_t{16} << 20;
  for (; offset - flushed_ >= kFlushBytes; flushed_ += kFlushBytes)
    sync_file_range(file_.get(), flushed_, kFlushBytes, SYNC_FILE_RANGE_WRITE);
#endif
  return OkStatus();
}

Status ReplacementFile::Commit() {
  if (Uninterrupted([&] { return fsync(file_.get()); }) != 0) return Failure("write it");
  const int folder = folder_.get();
  const char* name = temporary_name_.c_str();
  if (!has_temporary_name_) {
    const std::string link = Formatted("%s/%d", kOwnDescriptors, file_.get());
    if (Uninterrupted(
            [&] { return linkat(AT_FDCWD, link.c_str(), folder, name, AT_SYMLINK_FOLLOW); }) != 0)
      return Failure("name it");
    has_temporary_name_ = true;
  }
  if (Uninterrupted([&] { return renameat(folder, name, folder, name_.c_str()); }) != 0)
    return Failure("replace it");
  has_temporary_name_ = false;
  // Some file systems cannot flush a folder, and have no need to.
  if (Uninterrupted([&] { return fsync(folder); }) != 0 && errno != EINVAL)
    return Failure("flush its folder, so it may not outlast a power cut");
  return OkStatus();
}

bool IsTerminal(int descriptor) { return isatty(descriptor) != 0; }

}  // namespace kvs::os
