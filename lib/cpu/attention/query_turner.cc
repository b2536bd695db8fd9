#include "cpu/attention/query_turner.h"

#include <algorithm>
#include <utility>

#include "cpu/pages/turn.h"

namespace kvs::cpu {

void TurnQueries(const RopeRule& rope, int32_t offset, const QuerySet& queries) {
  const Turn turn(rope, -int64_t{offset});
  for (int64_t row = 0; row < queries.rows; ++row) turn.Apply(queries.plain + row * queries.stride);
}

void QueryTurner::Turn(int32_t offset, const AttendBuffers& buffers) {
  const QuerySet& queries = buffers.queries;
  const int64_t floats = queries.rows * queries.stride;
  std::exchange(saved_, true) ? std::copy_n(buffers.unturned, floats, queries.plain)
                              : std::copy_n(queries.plain, floats, buffers.unturned);
  offset_ = offset;
  TurnQueries(*buffers.rope, offset, queries);
}

}  // namespace kvs::cpu
