#include "core/os/files.h"

#include <windows.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "core/os/file_parts.h"
#include "core/os/windows/access.h"
#include "core/os/windows/text.h"

namespace kvs::os {
namespace {

// As on other systems, others may use, replace or delete a file that is open here.
constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

absl::StatusCode CodeOfError(DWORD error) {
  using absl::StatusCode;
  constexpr DWORD kQuotaExceeded = 1295;  // ERROR_DISK_QUOTA_EXCEEDED, which MinGW lacks.
  switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME:
    case ERROR_DIRECTORY:
      return StatusCode::kNotFound;
    case ERROR_ACCESS_DENIED:
    case ERROR_NETWORK_ACCESS_DENIED:
    case ERROR_PRIVILEGE_NOT_HELD:
    case ERROR_WRITE_PROTECT:
      return StatusCode::kPermissionDenied;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL:
    case kQuotaExceeded:
    case ERROR_FILE_TOO_LARGE:
    case ERROR_TOO_MANY_OPEN_FILES:
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_NO_SYSTEM_RESOURCES:
      return StatusCode::kResourceExhausted;
    case ERROR_INVALID_NAME:
    case ERROR_BAD_PATHNAME:
    case ERROR_FILENAME_EXCED_RANGE:
    case ERROR_CANT_RESOLVE_FILENAME:
      return StatusCode::kInvalidArgument;
    default:
      return StatusCode::kUnavailable;
  }
}

Status Failure(const char* action, DWORD error = GetLastError()) {
  const bool in_use = error == ERROR_SHARING_VIOLATION || error == ERROR_LOCK_VIOLATION;
  return {CodeOfError(error),
          Formatted("cannot %s: %s", action,
                    in_use ? "it is open in another process, or in this one" : ErrorText(error))};
}

// Virus scanners and indexers hold a new file for a moment, so this tries for half a second.
// `attempt` returns its error, or 0.
template <class Attempt>
DWORD OnceFree(Attempt attempt) {
  for (DWORD milliseconds = 1;; milliseconds *= 2) {
    const DWORD error = attempt();
    if (error != ERROR_SHARING_VIOLATION || milliseconds > 256) return error;
    Sleep(milliseconds);
  }
}

HANDLE HandleOf(const Descriptor& file) { return LongToHandle(file.get()); }

// It opens a folder too, so that a message can say what it is.
DWORD OpenExisting(const std::wstring& path, DWORD access, Descriptor& file) {
  const HANDLE handle = CreateFileW(path.c_str(), access, kShareAll, nullptr, OPEN_EXISTING,
                                    FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (handle == INVALID_HANDLE_VALUE) return GetLastError();
  file = Descriptor(HandleToLong(handle));
  return 0;
}

StatusOr<int64_t> RegularSize(const Descriptor& file) {
  if (GetFileType(HandleOf(file)) != FILE_TYPE_DISK) return NotRegular(false);
  FILE_STANDARD_INFO facts{};
  if (!GetFileInformationByHandleEx(HandleOf(file), FileStandardInfo, &facts, sizeof(facts)))
    return Failure("open it");
  if (facts.Directory) return NotRegular(true);
  return facts.EndOfFile.QuadPart;
}

OVERLAPPED AtOffset(int64_t offset) {
  OVERLAPPED at{};
  at.Offset = static_cast<DWORD>(offset);
  at.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return at;
}

// What a save to `path` replaces or makes. It follows symbolic links, so that they are kept.
StatusOr<std::wstring> FinalPath(const char* path) {
  KVS_ASSIGN(std::wstring target, SystemPath(path));
  // A colon would name a stream within another file.
  if (target.find_first_of(L"<>:\"|?*", target.rfind(L'\\')) != std::wstring::npos)
    return Invalid("its name has one of < > : \" | ? *, which Windows forbids");
  const DWORD attributes = GetFileAttributesW(target.c_str());
  if (attributes == INVALID_FILE_ATTRIBUTES) {
    if (GetLastError() != ERROR_FILE_NOT_FOUND) return Failure("make it");
    return target;
  }
  if ((attributes & FILE_ATTRIBUTE_DIRECTORY) != 0) return NotRegular(true);
  if ((attributes & FILE_ATTRIBUTE_READONLY) != 0)
    return absl::PermissionDeniedError("cannot replace it: it is read-only");
  if ((attributes & FILE_ATTRIBUTE_REPARSE_POINT) == 0) return target;
  Descriptor old;
  if (const DWORD error = OpenExisting(target, 0, old)) return Failure("follow it", error);
  target = FilledText([&](wchar_t* text, DWORD size) {
    return GetFinalPathNameByHandleW(HandleOf(old), text, size, 0);
  });
  if (target.empty()) return Failure("follow it");
  return target;
}

bool IsOnLocalDrive(const std::wstring& folder) {
  std::wstring volume(folder.size() + MAX_PATH, L'\0');
  if (!GetVolumePathNameW(folder.c_str(), volume.data(), volume.size())) return false;
  const UINT kind = GetDriveTypeW(volume.c_str());
  return kind == DRIVE_FIXED || kind == DRIVE_REMOVABLE;
}

// Until it is committed, a local file is marked for the system to delete once its handle closes.
// Some network drives cannot write a file that has that mark.
class WindowsReplacement final : public ReplacementFile {
 public:
  ~WindowsReplacement() override {
    if (file_.valid() && !committed_) DeleteOnClose(true);
  }

  Status Open(const char* path, int64_t bytes) {
    KVS_ASSIGN(target_, FinalPath(path));
    const std::wstring folder = target_.substr(0, target_.rfind(L'\\') + 1);
    const std::wstring temporary = folder + Wide(TemporaryName(GetCurrentProcessId()));
    SecurityDescriptor access = AccessFor(target_, folder);
    if (access.empty()) return Failure("make it private");
    SECURITY_ATTRIBUTES security{sizeof(security), access.data(), FALSE};
    file_ = Descriptor(
        HandleToLong(CreateFileW(temporary.c_str(), GENERIC_WRITE | DELETE, kShareAll, &security,
                                 CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr)));
    if (!file_.valid()) return Failure("make a file in its folder");
    marked_ = IsOnLocalDrive(folder) && DeleteOnClose(true) == 0;
    // Learns of a full disk at once.
    FILE_END_OF_FILE_INFO end{};
    end.EndOfFile.QuadPart = bytes;
    if (const DWORD error = Set(FileEndOfFileInfo, &end, sizeof(end)))
      return Failure("make room for it", error);
    return OkStatus();
  }

  Status Write(int64_t offset, std::span<const uint8_t> from) override {
    while (!from.empty()) {
      OVERLAPPED at = AtOffset(offset);
      DWORD count = 0;
      if (!WriteFile(HandleOf(file_), from.data(), OneTransfer(from.size()), &count, &at))
        return Failure("write it");
      if (count == 0) return Failure("write it", ERROR_WRITE_FAULT);
      from = from.subspan(count);
      offset += count;
    }
    return OkStatus();
  }

  Status Commit() override {
    if (!FlushFileBuffers(HandleOf(file_))) return Failure("write it");
    if (const DWORD error = marked_ ? DeleteOnClose(false) : 0) return Failure("keep it", error);
    if (const DWORD error = OnceFree([&] { return Rename(); })) return Failure("replace it", error);
    committed_ = true;
    // This flushes the record of its new name.
    if (!FlushFileBuffers(HandleOf(file_)))
      return Failure("flush its folder, so it may not outlast a power cut");
    return OkStatus();
  }

 private:
  // These three return the error, or 0.
  DWORD Set(FILE_INFO_BY_HANDLE_CLASS kind, void* value, size_t bytes) const {
    return SetFileInformationByHandle(HandleOf(file_), kind, value, bytes) ? 0 : GetLastError();
  }

  DWORD DeleteOnClose(bool deleting) const {
    FILE_DISPOSITION_INFO disposition{deleting};
    return Set(FileDispositionInfo, &disposition, sizeof(disposition));
  }

  DWORD Rename() const {
    // FileRenameInfoEx and its flags, which not every SDK has.
    constexpr int kRenameWithFlags = 22;
    constexpr DWORD kReplace = 0x1, kEvenIfOpen = 0x2;
    std::vector<uint8_t> request(sizeof(FILE_RENAME_INFO) + target_.size() * sizeof(wchar_t));
    auto& rename = *reinterpret_cast<FILE_RENAME_INFO*>(request.data());
    rename.FileNameLength = target_.size() * sizeof(wchar_t);
    std::ranges::copy(target_, +rename.FileName);
    const auto attempt = [&](int kind, DWORD flags) {
      std::memcpy(&rename, &flags, sizeof(flags));
      return Set(static_cast<FILE_INFO_BY_HANDLE_CLASS>(kind), &rename, request.size());
    };
    // Only NTFS replaces a file that readers still have open. Others refuse the request itself.
    if (attempt(kRenameWithFlags, kReplace | kEvenIfOpen) == 0) return 0;
    const DWORD error = attempt(FileRenameInfo, kReplace);
    if (error != ERROR_ACCESS_DENIED) return error;
    // Windows says that of a file in use too. Lacking the right, one could not open it to delete
    // it.
    Descriptor old;
    const DWORD cause = OpenExisting(target_, DELETE, old);
    return cause == 0 || cause == ERROR_SHARING_VIOLATION ? ERROR_SHARING_VIOLATION : error;
  }

  Descriptor file_;
  std::wstring target_;
  bool marked_ = false;
  bool committed_ = false;
};

}  // namespace

Descriptor::~Descriptor() {
  if (valid()) CloseHandle(HandleOf(*this));
}

StatusOr<InputFile> InputFile::Open(const char* path) {
  KVS_ASSIGN(const std::wstring full, SystemPath(path));
  InputFile input;
  if (const DWORD error = OnceFree([&] { return OpenExisting(full, GENERIC_READ, input.file_); }))
    return Failure("open it", error);
  KVS_ASSIGN(input.size_, RegularSize(input.file_));
  return input;
}

Status InputFile::Read(int64_t offset, std::span<uint8_t> to) const {
  while (!to.empty()) {
    OVERLAPPED at = AtOffset(offset);
    DWORD count = 0;
    if (!ReadFile(HandleOf(file_), to.data(), OneTransfer(to.size()), &count, &at) &&
        GetLastError() != ERROR_HANDLE_EOF) {
      return Failure("read it");
    }
    if (count == 0) return CutShort();
    to = to.subspan(count);
    offset += count;
  }
  return OkStatus();
}

// Windows takes no such hint. Its cache reads ahead by itself.
void InputFile::WillRead(int64_t, int64_t) const {}

StatusOr<std::unique_ptr<ReplacementFile>> ReplacementFile::Create(const char* path,
                                                                   int64_t bytes) {
  auto made = std::make_unique<WindowsReplacement>();
  KVS_TRY(made->Open(path, bytes));
  return made;
}

}  // namespace kvs::os
