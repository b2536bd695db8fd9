#include "cpu/deepseek/latent_tiles.h"

namespace kvs::cpu {

TileSide LatentTiles::Gather() const {
  const Codec& codec = keys_.codec().codec();
  const FloatRows rows = buffers_.Rows(std::ssize(keys_.found()));
  for (int key = 0; key < rows.count; ++key)
    kernels_.expand_entry(keys_.codec(), keys_.found()[key], rows.Row(key));
  if (codec.format.fib()) kernels_.rotate(codec.rotation, true, rows, buffers_.scratch);
  return {.rows = reinterpret_cast<const uint8_t*>(rows.data),
          .stride = rows.stride * SizeOf(Type::kF32),
          .encoding = Encoding::kF32};
}

const Tile* LatentTiles::Next() {
  if (keys_.found().empty()) return nullptr;
  keys_.queue().Drain();
  tile_.count = static_cast<int>(keys_.found().size());
  tile_.keys = Gather();
  tile_.keys.queue = &keys_.queue();
  tile_.values = tile_.keys;
  keys_.Advance();
  return &tile_;
}

}  // namespace kvs::cpu
