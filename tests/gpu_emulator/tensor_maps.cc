#include "gpu_emulator/tensor_maps.h"

#include <algorithm>
#include <cstring>

namespace kvs::emulator {
namespace {

constexpr uint64_t kMapMark = 0x70614D726F736E65;

}  // namespace

gpu::DriverResult EncodeTensor(const gpu::BoxedTensor& tensor, gpu::TensorMap* map) {
  const auto refusal = [](const char* why) {
    return gpu::DriverResult{gpu::DriverResult::kInvalid, why};
  };
  const auto bad_size = [](int64_t size) { return size < 1 || size > int64_t{1} << 32; };
  const auto bad_stride = [](int64_t bytes) { return bytes % 16 != 0 || bytes >> 40 != 0; };
  const auto bad_side = [](int32_t side) { return side < 1 || side > 256; };
  if (tensor.data == nullptr || reinterpret_cast<uintptr_t>(tensor.data) % 16 != 0)
    return refusal("a tensor map's data must be aligned to 16 bytes");
  if (std::ranges::any_of(tensor.shape, bad_size)) return refusal("a tensor map has a bad size");
  if (std::ranges::any_of(tensor.strides, bad_stride))
    return refusal("a tensor map has a bad stride");
  if (tensor.box[0] != 64 || std::ranges::any_of(tensor.box, bad_side))
    return refusal("a tensor map has a bad box");
  static_assert(sizeof(tensor) + sizeof(kMapMark) <= sizeof(*map));
  *map = {{kMapMark}};
  std::memcpy(&map->words[1], &tensor, sizeof(tensor));
  return {};
}

bool DecodeTensor(const gpu::TensorMap& map, gpu::BoxedTensor* tensor) {
  std::memcpy(tensor, &map.words[1], sizeof(*tensor));
  return map.words[0] == kMapMark;
}

}  // namespace kvs::emulator
