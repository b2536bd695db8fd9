// Shorthands for absl::Status.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"

namespace kvs {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

template <class... Args>
Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

template <class... Args>
Status OutOfRange(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::OutOfRangeError(absl::StrFormat(format, args...));
}

template <class... Args>
Status Exhausted(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::ResourceExhaustedError(absl::StrFormat(format, args...));
}

template <class... Args>
Status Unready(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::FailedPreconditionError(absl::StrFormat(format, args...));
}

inline Status CheckRange(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return OkStatus();
  return Invalid("%s is %d; it must be %d to %d", name, value, least, most);
}

}  // namespace kvs

#define KVS_TRY(expression)                                                           \
  do {                                                                                \
    if (::kvs::Status kvs_status = (expression); !kvs_status.ok()) return kvs_status; \
  } while (false)

#define KVS_JOIN_TOKENS(a, b) a##b
#define KVS_JOIN(a, b) KVS_JOIN_TOKENS(a, b)

// Moves a StatusOr's value into `target`, which may be a declaration, or returns its error.
#define KVS_ASSIGN(target, expression)                                                      \
  auto KVS_JOIN(kvs_result, __LINE__) = (expression);                                       \
  if (!KVS_JOIN(kvs_result, __LINE__).ok()) return KVS_JOIN(kvs_result, __LINE__).status(); \
  target = *std::move(KVS_JOIN(kvs_result, __LINE__))  // NOLINT(bugprone-macro-parentheses)
