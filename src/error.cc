#include <new>
#include <stdexcept>
#include <string>

#include "barrier.h"
#include "core/blame.h"

struct kvs_error {
  int32_t code;
  std::string message;
  int64_t sequence = KVS_NONE;
};

namespace kvs {
namespace {

// Reporting that memory ran out must not need any; the message fits in the string itself.
kvs_error* OutOfMemory() noexcept {
  static kvs_error error{KVS_RESOURCE_EXHAUSTED, "out of memory"};
  return &error;
}

Status Catching(absl::FunctionRef<Status()> body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& exception) {
    return absl::InternalError(exception.what());
  } catch (...) {
    return absl::InternalError("an unknown exception was thrown");
  }
}

}  // namespace

kvs_error* Guard(absl::FunctionRef<Status()> body) noexcept {
  try {
    const Status status = Catching(body);
    return status.ok()
               ? nullptr
               : new kvs_error{static_cast<int32_t>(status.code()), std::string(status.message()),
                               SequenceOf(status).value_or(KVS_NONE)};
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

}  // namespace kvs

int32_t kvs_error_code(const kvs_error* error) { return error == nullptr ? KVS_OK : error->code; }

const char* kvs_error_message(const kvs_error* error) {
  return error == nullptr ? "" : error->message.c_str();
}

int64_t kvs_error_sequence(const kvs_error* error) {
  return error == nullptr ? KVS_NONE : error->sequence;
}

void kvs_error_destroy(kvs_error* error) {
  if (error != kvs::OutOfMemory()) delete error;
}
