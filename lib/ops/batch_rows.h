// Checks the contents of the rows that a batch's sequences own, and names the one at fault.
#pragma once

#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "backend/backend.h"

namespace kvs {

// Each sequence's rows, in order. There are gaps where sequences have left a step. It is not given
// for a caller's own batch, whose offsets are on the device, and then all the rows are checked.
using OwnedRows = std::optional<std::span<const RowRange>>;

// Applies one of a backend's checks. `rows` count along `axis`. An absent tensor passes.
Status CheckOwnedRows(const Tensor& tensor, OwnedRows rows,
                      absl::FunctionRef<Status(const Tensor&)> check, int axis = 0);

inline Status CheckRowMagnitudes(Backend& backend, const Tensor& floats, OwnedRows rows,
                                 float limit, Stream stream) {
  return CheckOwnedRows(floats, rows, [&](const Tensor& part) {
    return backend.CheckMagnitudes(part, limit, stream);
  });
}

// See CheckBeforeCoding.
inline Status CheckRowsBeforeCoding(Backend& backend, const Tensor& floats, OwnedRows rows,
                                    float limit, Stream stream) {
  return CheckOwnedRows(floats, rows, [&](const Tensor& part) {
    return CheckBeforeCoding(backend, part, limit, stream);
  });
}

}  // namespace kvs
