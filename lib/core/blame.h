// What an error says besides its text: the element, and the sequence of a batch, that it is about.
#pragma once

#include <cstdint>
#include <optional>

#include "core/status.h"

namespace kvs {

// `element` counts in row-major order. The message begins with that element's name.
Status AtElement(int64_t element, Status error);
std::optional<int64_t> ElementOf(const Status& status);

Status OfSequence(int64_t index, Status error);
std::optional<int64_t> SequenceOf(const Status& status);

// For a check of one sequence, which may have passed.
inline Status Blame(int64_t index, Status status) {
  if (status.ok()) return status;
  return OfSequence(index, std::move(status));
}

}  // namespace kvs
