// Shorthands for absl::Status.
#pragma once

#include <new>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"

namespace kvs {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

struct FormatSink {
  friend void AbslFormatFlush(FormatSink* sink, absl::string_view part) noexcept {
    try {
      sink->text.append(part.data(), part.size());
    } catch (const std::bad_alloc&) {
      sink->out_of_memory = true;
    }
  }

  std::string text;
  bool out_of_memory = false;
};

// Use this and not absl::StrFormat, which allocates in a destructor and so ends the process if
// memory has run out.
template <class... Args>
std::string Formatted(const absl::FormatSpec<Args...>& format, const Args&... args) {
  FormatSink sink;
  absl::Format(&sink, format, args...);
  if (sink.out_of_memory) throw std::bad_alloc();
  return std::move(sink.text);
}

template <class... Args>
Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(Formatted(format, args...));
}

template <class... Args>
Status OutOfRange(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::OutOfRangeError(Formatted(format, args...));
}

template <class... Args>
Status Exhausted(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::ResourceExhaustedError(Formatted(format, args...));
}

template <class... Args>
Status FailedPrecondition(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::FailedPreconditionError(Formatted(format, args...));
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
