// Who may use a saved file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kvs::os {

// The bytes of a self-relative SECURITY_DESCRIPTOR.
using SecurityDescriptor = std::vector<uint8_t>;

// The access list of the file at `path`, which lies in `folder`; for a new file, one that admits
// only the caller's user. Empty if the system refuses, and GetLastError() then says why.
SecurityDescriptor AccessFor(const std::wstring& path, const std::wstring& folder);

}  // namespace kvs::os
