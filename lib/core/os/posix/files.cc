#include "core/os/files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <string>
#include <system_error>

#include "core/os/file_parts.h"
#include "core/os/posix/system.h"

namespace kvs::os {
namespace {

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
    case EILSEQ:  // macOS takes only UTF-8 names.
      return StatusCode::kInvalidArgument;
    default:
      return StatusCode::kUnavailable;
  }
}

Status Failure(const char* action, int error = errno) {
  return {CodeOfError(error),
          Formatted("cannot %s: %s", action, std::generic_category().message(error))};
}

Status CheckRegular(const struct stat& facts) {
  return S_ISREG(facts.st_mode) ? OkStatus() : NotRegular(S_ISDIR(facts.st_mode));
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
void InheritAccess(int file, int folder, const char* path, const struct stat& old) {
  struct stat place {};
  if (fstat(folder, &place) != 0) return;
  // In a world-writable folder, another user may have planted the old file to gain access.
  if (old.st_uid != geteuid() && (place.st_mode & S_IWOTH) != 0) return;
  const bool same_group =
      fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0 && !GroupBitsAreMask(path);
  fchmod(file, old.st_mode & (S_IRWXU | S_IRWXO | (same_group ? S_IRWXG : 0)));
}

class PosixReplacement final : public ReplacementFile {
 public:
  ~PosixReplacement() override {
    if (has_temporary_name_) unlinkat(folder_.get(), temporary_name_.c_str(), 0);
  }

  Status Open(const char* path, int64_t bytes);
  Status Write(int64_t offset, std::span<const uint8_t> from) override;
  Status Commit() override;

 private:
  Status OpenFile();

  Descriptor folder_;
  Descriptor file_;
  std::string name_;
  std::string temporary_name_ = TemporaryName(getpid());
  bool has_temporary_name_ = false;
  int64_t flushed_ = 0;  // Writeback has been started for the bytes before this.
};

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
    const ssize_t count = Uninterrupted(
        [&] { return pread(file_.get(), to.data(), OneTransfer(to.size()), offset); });
    if (count < 0) return Failure("read it");
    if (count == 0) return CutShort();
    to = to.subspan(count);
    offset += count;
  }
  return OkStatus();
}

StatusOr<std::unique_ptr<ReplacementFile>> ReplacementFile::Create(const char* path,
                                                                   int64_t bytes) {
  auto made = std::make_unique<PosixReplacement>();
  KVS_TRY(made->Open(path, bytes));
  return made;
}

Status PosixReplacement::Open(const char* path, int64_t bytes) {
  struct stat old {};
  const bool replaces = stat(path, &old) == 0;
  if (!replaces && errno != ENOENT) return Failure("make it");
  if (replaces) KVS_TRY(CheckRegular(old));
  KVS_TRY(CheckSizeLimit(bytes));

  KVS_ASSIGN(const std::string target, FinalPath(path));
  const size_t name_start = target.rfind('/') + 1;
  name_ = target.substr(name_start);
  const std::string folder = name_start == 0 ? "." : target.substr(0, name_start);
  folder_ = Descriptor(
      Uninterrupted([&] { return open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); }));
  if (!folder_.valid()) return Failure("open its folder");
  KVS_TRY(OpenFile());
  if (replaces) InheritAccess(file_.get(), folder_.get(), path, old);
  // Learns of a full disk at once, where the file system can tell.
  if (Uninterrupted([&] { return Preallocate(file_.get(), bytes); }) != 0 &&
      CodeOfError(errno) == absl::StatusCode::kResourceExhausted) {
    return Failure("make room for it");
  }
  return OkStatus();
}

Status PosixReplacement::OpenFile() {
  file_ = OpenUnnamedFile(folder_.get());
  if (file_.valid()) return OkStatus();
  file_ = Descriptor(Uninterrupted([&] {
    return openat(folder_.get(), temporary_name_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL,
                  S_IRUSR | S_IWUSR);
  }));
  has_temporary_name_ = file_.valid();
  return has_temporary_name_ ? OkStatus() : Failure("make a file in its folder");
}

Status PosixReplacement::Write(int64_t offset, std::span<const uint8_t> from) {
  while (!from.empty()) {
    const ssize_t count = Uninterrupted(
        [&] { return pwrite(file_.get(), from.data(), OneTransfer(from.size()), offset); });
    if (count <= 0) return Failure("write it", count < 0 ? errno : EIO);
    from = from.subspan(count);
    offset += count;
  }
  // Start writeback this often, so that it overlaps with the rest of the save.
  constexpr int64_t kFlushBytes = int64_t{16} << 20;
  for (; offset - flushed_ >= kFlushBytes; flushed_ += kFlushBytes)
    StartWriteback(file_.get(), flushed_, kFlushBytes);
  return OkStatus();
}

Status PosixReplacement::Commit() {
  if (Uninterrupted([&] { return FlushToDisk(file_.get()); }) != 0) return Failure("write it");
  const int folder = folder_.get();
  const char* name = temporary_name_.c_str();
  if (!has_temporary_name_) {
    if (Uninterrupted([&] { return NameFile(file_.get(), folder, name); }) != 0)
      return Failure("name it");
    has_temporary_name_ = true;
  }
  if (Uninterrupted([&] { return renameat(folder, name, folder, name_.c_str()); }) != 0)
    return Failure("replace it");
  has_temporary_name_ = false;
  // Some file systems cannot flush a folder, and have no need to.
  if (Uninterrupted([&] { return FlushToDisk(folder); }) != 0 && errno != EINVAL)
    return Failure("flush its folder, so it may not outlast a power cut");
  return OkStatus();
}

}  // namespace kvs::os
