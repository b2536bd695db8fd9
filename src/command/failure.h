// How the command fails, and how it owns the library's handles.
#pragma once

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>

#include "core/status.h"
#include "kvsift/kvsift.h"

namespace kvs::command {

// The command line is wrong, as opposed to a file or the machine.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class Error = std::runtime_error, class... Args>
[[noreturn]] void Fail(const absl::FormatSpec<Args...>& format, const Args&... args) {
  throw Error(absl::StrFormat(format, args...));
}

inline void Require(const Status& status) {
  if (!status.ok()) Fail("%s", status.message());
}

inline void Complain(const std::string& message) {
  std::fprintf(stderr, "kvsift: %s\n", message.c_str());
}

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

inline void Check(kvs_error* error) {
  const Owned<kvs_error> owned(error, kvs_error_destroy);
  if (error != nullptr) throw std::runtime_error(kvs_error_message(error));
}

// Calls a constructor, whose last argument receives the handle.
template <class Handle, class Create, class... Args>
Owned<Handle> Own(void (*destroy)(Handle*), Create create, Args... args) {
  Handle* handle = nullptr;
  Check(create(args..., &handle));
  return {handle, destroy};
}

template <class Struct>
Struct Sized() {
  Struct sized{};
  sized.struct_size = sizeof(Struct);
  return sized;
}

}  // namespace kvs::command
