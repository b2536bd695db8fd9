#include "core/os/windows/access.h"

#include <windows.h>

#include <algorithm>
#include <array>

namespace kvs::os {
namespace {

// The caller's user (TokenUser), or the owner of the files that it makes (TokenOwner).
class CallerId {
 public:
  explicit CallerId(TOKEN_INFORMATION_CLASS kind) {
    HANDLE token = nullptr;
    if (!OpenThreadToken(GetCurrentThread(), TOKEN_QUERY, TRUE, &token) &&
        !OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token)) {
      return;
    }
    DWORD size = 0;
    GetTokenInformation(token, kind, answer_.data(), sizeof(answer_), &size);
    CloseHandle(token);
  }
  CallerId(const CallerId&) = delete;
  CallerId& operator=(const CallerId&) = delete;

  // Null if the system refused.
  PSID get() const { return answer_[0]; }

 private:
  // Either answer starts with a pointer to the id, which lies after it.
  std::array<PSID, (sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE) / sizeof(PSID) + 1> answer_{};
};

// Empty if it cannot be read.
SecurityDescriptor SecurityOf(const std::wstring& path, SECURITY_INFORMATION parts) {
  DWORD size = 0;
  GetFileSecurityW(path.c_str(), parts, nullptr, 0, &size);
  SecurityDescriptor security(size);
  if (!GetFileSecurityW(path.c_str(), parts, security.data(), size, &size)) security.clear();
  return security;
}

bool CallerOwns(const std::wstring& path) {
  SecurityDescriptor security = SecurityOf(path, OWNER_SECURITY_INFORMATION);
  PSID owner = nullptr;
  BOOL defaulted = FALSE;
  if (!security.empty()) GetSecurityDescriptorOwner(security.data(), &owner, &defaulted);
  return owner != nullptr && std::ranges::any_of(std::array{TokenUser, TokenOwner}, [&](auto kind) {
           const CallerId caller(kind);
           return caller.get() != nullptr && EqualSid(owner, caller.get());
         });
}

bool AnyUserMayAddFiles(const std::wstring& folder) {
  SecurityDescriptor security = SecurityOf(folder, DACL_SECURITY_INFORMATION);
  PACL list = nullptr;
  BOOL present = FALSE;
  BOOL defaulted = FALSE;
  if (!security.empty()) GetSecurityDescriptorDacl(security.data(), &present, &list, &defaulted);
  if (list == nullptr) return true;
  void* entry = nullptr;
  for (DWORD index = 0; GetAce(list, index, &entry); ++index) {
    auto& grant = *static_cast<ACCESS_ALLOWED_ACE*>(entry);
    if (grant.Header.AceType != ACCESS_ALLOWED_ACE_TYPE || (grant.Mask & FILE_ADD_FILE) == 0)
      continue;
    for (const auto crowd :
         {WinWorldSid, WinAuthenticatedUserSid, WinBuiltinUsersSid, WinInteractiveSid}) {
      if (IsWellKnownSid(&grant.SidStart, crowd)) return true;
    }
  }
  return false;
}

SecurityDescriptor PrivateAccess() {
  const CallerId user(TokenUser);
  if (user.get() == nullptr) return {};
  // Outside a domain, a file server knows the caller by another id, which it makes the owner.
  SID owner{SID_REVISION, 1, {SECURITY_CREATOR_SID_AUTHORITY}, {SECURITY_CREATOR_OWNER_RIGHTS_RID}};
  constexpr size_t kEntryBytes = sizeof(ACCESS_ALLOWED_ACE) + SECURITY_MAX_SID_SIZE;
  alignas(DWORD) uint8_t room[sizeof(ACL) + 2 * kEntryBytes];
  const auto list = reinterpret_cast<PACL>(room);
  SECURITY_DESCRIPTOR parts;
  DWORD size = sizeof(parts) + sizeof(room);
  SecurityDescriptor security(size);
  const bool made = InitializeAcl(list, sizeof(room), ACL_REVISION) &&
                    AddAccessAllowedAce(list, ACL_REVISION, FILE_ALL_ACCESS, user.get()) &&
                    AddAccessAllowedAce(list, ACL_REVISION, FILE_ALL_ACCESS, &owner) &&
                    InitializeSecurityDescriptor(&parts, SECURITY_DESCRIPTOR_REVISION) &&
                    SetSecurityDescriptorDacl(&parts, TRUE, list, FALSE) &&
                    // It inherits nothing from its folder.
                    SetSecurityDescriptorControl(&parts, SE_DACL_PROTECTED, SE_DACL_PROTECTED) &&
                    MakeSelfRelativeSD(&parts, security.data(), &size);
  if (!made) security.clear();
  return security;
}

}  // namespace

SecurityDescriptor AccessFor(const std::wstring& path, const std::wstring& folder) {
  SecurityDescriptor old = SecurityOf(path, DACL_SECURITY_INFORMATION);
  // In a folder that is open to all, another user may have planted the old file to gain access.
  if (!old.empty() && (CallerOwns(path) || !AnyUserMayAddFiles(folder))) return old;
  return PrivateAccess();
}

}  // namespace kvs::os
