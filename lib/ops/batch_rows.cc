#include "ops/batch_rows.h"

#include <algorithm>

#include "core/blame.h"

namespace kvs {
namespace {

// An empty tensor keeps its null data.
Tensor PartOf(Tensor tensor, RowRange rows, int axis) {
  if (tensor.data != nullptr) tensor.data += rows.first * tensor.strides[axis];
  tensor.shape[axis] = rows.count;
  return tensor;
}

// Restates an error about `run`'s part of `whole`, with the element's place in it and its owner.
Status NameOwner(const Status& error, const Tensor& whole, std::span<const RowRange> rows,
                 RowRange run, int axis) {
  const std::optional<int64_t> element = ElementOf(error);
  if (!element) return error;
  int64_t row_size = 1;
  for (int later = axis + 1; later < whole.rank; ++later) row_size *= whole.shape[later];
  const int64_t row = run.first + *element / row_size % run.count;
  const int64_t outer = *element / row_size / run.count;
  const int64_t in_whole = (outer * whole.shape[axis] + row) * row_size + *element % row_size;
  const auto owns = [row](const RowRange& own) { return row < own.first + own.count; };
  const int64_t owner = std::ranges::find_if(rows, owns) - rows.begin();
  const size_t name_size = PartOf(whole, run, axis).ElementName(*element).size();
  const std::string message =
      Formatted("%s%s%s", whole.ElementName(in_whole), error.message().substr(name_size),
                rows.size() > 1 ? Formatted(" (in sequences[%d])", owner) : "");
  return OfSequence(owner, Status(error.code(), message));
}

}  // namespace

Status CheckOwnedRows(const Tensor& tensor, OwnedRows rows,
                      absl::FunctionRef<Status(const Tensor&)> check, int axis) {
  if (!tensor.given()) return OkStatus();
  if (!rows) return check(tensor);
  for (auto next = rows->begin(); next != rows->end();) {
    RowRange run = *next++;
    for (; next != rows->end() && next->first == run.first + run.count; ++next)
      run.count += next->count;
    if (run.count == 0) continue;
    if (const Status status = check(PartOf(tensor, run, axis)); !status.ok())
      return NameOwner(status, tensor, *rows, run, axis);
  }
  return OkStatus();
}

}  // namespace kvs
