#include "rope.h"

#include <cmath>

namespace kvs_ggml {
namespace {

// Places in a RoPE node's op_params. Older versions have no offset, and leave a 0 there.
constexpr int kChannelsParam = 1;
constexpr int kModeParam = 2;
constexpr int kOffsetParam = 15;

std::pair<int64_t, int64_t> PairOf(const Rope& rope, int64_t pair) {
  if (rope.interleaved) return {2 * pair, 2 * pair + 1};
  return {pair, pair + std::ssize(rope.frequencies)};
}

ggml_tensor Vector(ggml_type type, int64_t size, void* data) {
  ggml_tensor vector{};
  vector.type = type;
  vector.data = data;
  std::ranges::fill(vector.ne, 1);
  vector.ne[0] = size;
  std::ranges::fill(vector.nb, size * ggml_type_size(type));
  vector.nb[0] = ggml_type_size(type);
  return vector;
}

// Has ggml turn (1, 0) in each pair by one position, which covers every way of scaling frequencies.
// Only the angle is kept: the keys were given any magnitude when they were first turned.
void MeasureFrequencies(const ggml_tensor& shift, Team& team, Rope& rope) {
  const int64_t pairs = std::ssize(rope.frequencies);
  std::vector<float> channels(2 * pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) channels[PairOf(rope, pair).first] = 1;
  int32_t position = 1;
  ggml_tensor input = Vector(GGML_TYPE_F32, 2 * pairs, channels.data());
  ggml_tensor positions = Vector(GGML_TYPE_I32, 1, &position);
  ggml_tensor node = input;
  node.op = GGML_OP_ROPE;
  std::ranges::copy(shift.op_params, node.op_params);
  node.op_params[kOffsetParam] = 0;
  node.src[0] = &input;
  node.src[1] = &positions;
  node.src[2] = shift.src[2];
  team.Run(&node);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const auto [x, y] = PairOf(rope, pair);
    rope.frequencies[pair] = std::atan2(double{channels[y]}, double{channels[x]});
  }
}

}  // namespace

std::optional<Rope> Rope::Of(const ggml_tensor& shift, const ggml_tensor& keys,
                             const LayerShape& shape, Team& team) {
  const int32_t mode = shift.op_params[kModeParam];
  const int64_t channels = shift.op_params[kChannelsParam];
  const auto view_start = static_cast<int64_t>(shift.view_offs / sizeof(Half));
  Rope rope{std::vector<double>(channels / 2), view_start + shift.op_params[kOffsetParam],
            mode == GGML_ROPE_TYPE_NORMAL};
  const bool whole = shift.data == shift.src[0]->data && shift.ne[1] == shape.heads &&
                     shift.nb[1] == shape.key_dim * sizeof(Half) && shift.nb[2] == keys.nb[1] &&
                     shift.ne[2] == ggml_nrows(&keys) && shift.ne[3] == 1;
  const bool turns_values = shape.values_in_keys && rope.start < shape.value_dim;
  if (!whole || turns_values || rope.start + channels > shape.key_dim) return std::nullopt;
  if (!rope.interleaved && mode != GGML_ROPE_TYPE_NEOX) return std::nullopt;
  MeasureFrequencies(shift, team, rope);
  return rope;
}

kvs_rope Rope::Describe() const {
  auto rope = Sized<kvs_rope>();
  rope.frequencies = frequencies.data();
  rope.frequency_count = std::ssize(frequencies);
  rope.start = start;
  rope.flags = interleaved ? KVS_ROPE_INTERLEAVED : 0;
  return rope;
}

void KeyTurner::Turn(Half* row, int64_t distance) {
  if (distance == 0) return;
  const int64_t pairs = std::ssize(rope_.frequencies);
  if (distance != distance_) {
    cosines_.resize(pairs);
    sines_.resize(pairs);
    channels_.resize(2 * pairs);
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const double angle = rope_.frequencies[pair] * static_cast<double>(distance);
      cosines_[pair] = static_cast<float>(std::cos(angle));
      sines_[pair] = static_cast<float>(std::sin(angle));
    }
    distance_ = distance;
  }
  for (int64_t head = 0; head < shape_.heads; ++head) {
    Half* turned = row + head * shape_.key_dim + rope_.start;
    ggml_fp16_to_fp32_row(turned, channels_.data(), 2 * pairs);
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const auto [i, j] = PairOf(rope_, pair);
      const float x = channels_[i];
      const float y = channels_[j];
      channels_[i] = x * cosines_[pair] - y * sines_[pair];
      channels_[j] = x * sines_[pair] + y * cosines_[pair];
    }
    ggml_fp32_to_fp16_row(channels_.data(), turned, 2 * pairs);
  }
}

}  // namespace kvs_ggml
