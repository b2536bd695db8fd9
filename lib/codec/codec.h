// Everything that defines one format at one vector size. Host data only; a backend runs it.
#pragma once

#include <cstdint>
#include <vector>

#include "codec/fibquant.h"
#include "codec/format.h"
#include "codec/grid.h"
#include "codec/packed.h"
#include "codec/rotation.h"

namespace kvs {

struct Codec {
  static StatusOr<Codec> Make(const Format& format, int64_t dim, uint64_t seed,
                              const Training& training = {});

  int blocks() const { return dim / format.block_size; }
  int64_t row_bytes() const { return format.RowBytes(dim); }
  int64_t scale_bytes() const {
    if (format.packed()) return PackedBytesOf(format.encoding, dim).scales;
    return format.fib() ? kScaleBytes : 0;
  }
  int64_t record_bytes() const { return row_bytes() + scale_bytes(); }

  Format format;
  int dim = 0;
  uint64_t seed = 0;

  // FibQuant only.
  Rotation rotation;
  std::vector<float> codebook;  // [N, k]

  // Named formats only: codebook = grid.levels * level_size.
  Grid grid;
  float level_size = 0;
};

}  // namespace kvs
