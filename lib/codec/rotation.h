// The seeded orthogonal transform that FibQuant applies before it quantises.
#pragma once

#include <cstdint>
#include <vector>

namespace kvs {

// With dim = groups * span, where span is a power of two and groups is odd:
//   1. multiply by `signs`, which also carry 1 / sqrt(dim);
//   2. apply a Hadamard transform to each run of `span` values;
//   3. mix the runs with a Hartley transform, whose entry (i, j) is hartley[i * j % groups].
// Steps 2 and 3 commute and are symmetric, so the inverse is steps 2, 3 and 1. Unlike a cropped or
// overlapped Hadamard matrix, this spreads every input over every output at any size.
struct Rotation {
  Rotation() = default;
  Rotation(int dim, uint64_t seed);

  int span = 0;
  int groups = 0;
  std::vector<float> signs;    // [dim]
  std::vector<float> hartley;  // [groups]
};

}  // namespace kvs
