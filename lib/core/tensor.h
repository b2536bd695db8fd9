// The checks of tensors' shapes, types and overlaps.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>

#include "core/status.h"
#include "core/tensor_view.h"

namespace kvs {

// In an expected shape, matches every size.
inline constexpr int64_t kAnySize = -1;

// Checks that the tensor is given, has that shape, and has adjacent elements on its last axis.
// `axes` names the axes for the message.
Status CheckShape(const Tensor& tensor, std::initializer_list<int64_t> shape, const char* axes);
Status CheckFloats(const Tensor& tensor, std::initializer_list<int64_t> shape, const char* axes);
Status CheckIndices(const Tensor& tensor, std::initializer_list<int64_t> shape, const char* axes);
Status CheckTyped(const Tensor& tensor, Type type, std::initializer_list<int64_t> shape,
                  const char* axes);

// Checks that no byte of the outputs that are given is written twice or belongs to an input.
Status CheckOutputs(std::initializer_list<const Tensor*> outputs,
                    std::initializer_list<const Tensor*> inputs);

// The {first, count} of each sequence's rows, given offset(0) to offset(count), which it checks.
template <class Ranges, class Offset>
StatusOr<Ranges> RowsByOffsets(const char* name, int64_t count, Offset offset, const Tensor& rows) {
  int64_t end = offset(0);
  if (end != 0) return Invalid("%s[0] is %d; it must be 0", name, end);
  Ranges ranges(count);
  for (int64_t at = 1; at <= count; ++at) {
    const int64_t first = std::exchange(end, offset(at));
    if (end < first)
      return Invalid("%s[%d] is %d, after %d; offsets must not decrease", name, at, end, first);
    ranges[at - 1] = {first, end - first};
  }
  if (end == rows.shape[0]) return ranges;
  return Invalid("%s[%d] is %d; the last offset must be the %d rows of %s", name, count, end,
                 rows.shape[0], rows.name);
}

}  // namespace kvs
