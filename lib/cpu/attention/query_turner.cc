#include "cpu/attention/query_turner.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kvs::cpu {

void TurnQueries(const RopeRule& rope, int32_t offset, const float* unturned,
                 const QuerySet& queries) {
  float cosines[RopeRule::kMostPairs];
  float sines[RopeRule::kMostPairs];
  for (int64_t pair = 0; pair < rope.pairs; ++pair) {
    // In f64, since an f32 angle is off by up to 0.03 radians at a million positions.
    const double angle = offset * rope.frequencies[pair];
    cosines[pair] = static_cast<float>(std::cos(angle));
    sines[pair] = static_cast<float>(std::sin(angle));
  }
  for (int64_t row = 0; row < queries.rows; ++row) {
    const float* from = unturned + row * queries.stride;
    float* to = queries.plain + row * queries.stride;
    for (int64_t pair = 0; pair < rope.pairs; ++pair) {
      const float x = from[rope.First(pair)];
      const float y = from[rope.Second(pair)];
      to[rope.First(pair)] = x * cosines[pair] + y * sines[pair];
      to[rope.Second(pair)] = y * cosines[pair] - x * sines[pair];
    }
  }
}

void QueryTurner::Turn(int32_t offset, const AttendBuffers& buffers) {
  const QuerySet& queries = buffers.queries;
  if (!std::exchange(saved_, true))
    std::copy_n(queries.plain, queries.rows * queries.stride, buffers.unturned);
  offset_ = offset;
  TurnQueries(*buffers.rope, offset, buffers.unturned, queries);
}

}  // namespace kvs::cpu
