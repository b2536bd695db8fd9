#include "codec/codec.h"

#include <cmath>

namespace kvs {

StatusOr<Codec> Codec::Make(const Format& format, int64_t dim, uint64_t seed,
                            const Training& training) {
  KVS_TRY(CheckRange("dim", dim, 1, kMaxCodecDim));
  KVS_TRY(CheckPackedDim("dim", dim, format));
  Codec codec;
  codec.format = format;
  codec.dim = static_cast<int>(dim);
  codec.seed = seed;
  if (!format.fib()) return codec;
  if (dim % format.block_size != 0) {
    return Invalid("dim is %d; the block size k = %d of %s must divide it", dim, format.block_size,
                   format.name());
  }
  codec.rotation = Rotation(codec.dim, seed);
  if (format.encoding == Encoding::kFibTrained) {
    codec.codebook = TrainCodebook(codec.dim, format.block_size, format.codewords, training);
    return codec;
  }
  codec.grid = NamedGrid(format.encoding);
  codec.level_size =
      static_cast<float>(1 / (RowOf(format.encoding).unit * std::sqrt(static_cast<double>(dim))));
  for (const int16_t level : codec.grid.levels) {
    codec.codebook.push_back(static_cast<float>(level) * codec.level_size);
  }
  return codec;
}

}  // namespace kvs
