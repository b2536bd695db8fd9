// Turns a Status or an exception into a kvs_error, so that nothing is thrown across the ABI.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "core/status.h"
#include "kvsift/error.h"

namespace kvs {

kvs_error* Guard(absl::FunctionRef<Status()> body) noexcept;

inline Status NotNull(const void* pointer, const char* name) {
  return pointer != nullptr ? OkStatus() : Invalid("%s is null", name);
}

// Runs `make`, which returns StatusOr<unique_ptr<Handle>>, and hands its result to the caller.
template <class Handle, class Make>
kvs_error* Create(Handle** handle, const char* name, Make make) noexcept {
  return Guard([&]() -> Status {
    KVS_TRY(NotNull(handle, name));
    *handle = nullptr;
    KVS_ASSIGN(std::unique_ptr<Handle> made, make());
    *handle = made.release();
    return OkStatus();
  });
}

}  // namespace kvs
