#include "cpu/deepseek/transform.h"

#include <cmath>

#include "cpu/deepseek/entries.h"
#include "cpu/deepseek/entry_reader.h"

namespace kvs::cpu {
namespace {

// A constant stride lets the compiler vectorise the first, short stages.
template <class Stride>
void Butterflies(std::span<float> values, Stride stride) {
  for (size_t first = 0; first + stride < values.size(); first += 2 * stride) {
    for (size_t i = 0; i < stride; ++i) {
      const float a = values[first + i];
      const float b = values[first + i + stride];
      values[first + i] = a + b;
      values[first + i + stride] = a - b;
    }
  }
}

void Hadamard(std::span<float> values) {
  Butterflies(values, std::integral_constant<size_t, 1>());
  Butterflies(values, std::integral_constant<size_t, 2>());
  Butterflies(values, std::integral_constant<size_t, 4>());
  for (size_t stride = 8; stride < values.size(); stride *= 2) Butterflies(values, stride);
  const float scale = 1 / std::sqrt(static_cast<float>(values.size()));
  for (float& value : values) value *= scale;
}

struct TransformBuffers {
  TransformBuffers(Arena& arena, const TransformArgs& args)
      : transformer(arena, args.transform, args.vectors.width()),
        values(arena.Take<float>(args.vectors.width())) {}

  VectorTransformer transformer;
  float* values;
};

}  // namespace

// In f32, an angle would be off by up to 0.03 radians at a million tokens.
void Rope::MoveTo(double position) const {
  for (int64_t pair = 0; pair < frequencies_.elements(); ++pair) {
    const double angle = position * LoadUnaligned<float>(frequencies_.At(pair));
    angles_[2 * pair] = static_cast<float>(std::cos(angle));
    angles_[2 * pair + 1] = static_cast<float>(std::sin(angle));
  }
}

void Rope::Apply(std::span<float> values) const {
  const std::span<float> tail = values.last(2 * frequencies_.elements());
  for (size_t i = 0; i < tail.size(); i += 2) {
    const float real = tail[i];
    const float imaginary = tail[i + 1];
    tail[i] = real * angles_[i] - imaginary * angles_[i + 1];
    tail[i + 1] = imaginary * angles_[i] + real * angles_[i + 1];
  }
}

void VectorTransformer::Normalise(const Kernels& kernels, std::span<float> values) const {
  // Separate sums overlap their additions.
  std::array<double, 8> sums{};
  size_t i = 0;
  for (; i + sums.size() <= values.size(); i += sums.size()) {
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += double{values[i + j]} * values[i + j];
  }
  double squares = 0;
  for (; i < values.size(); ++i) squares += double{values[i]} * values[i];
  for (const double sum : sums) squares += sum;
  const double mean = squares / static_cast<double>(dim_) + transform_.epsilon;
  const auto scale = static_cast<float>(std::min<double>(1 / std::sqrt(mean), kF32Max));
  for (float& value : values) value *= scale;
  const Tensor& weights = transform_.norm_weights;
  if (!weights.given()) return;
  kernels.widen(weights.type, weights.data, dim_, weights_);
  for (i = 0; i < values.size(); ++i) values[i] *= weights_[i];
}

void VectorTransformer::Apply(const Kernels& kernels, float* values) const {
  const std::span vector(values, dim_);
  if (transform_.norm) Normalise(kernels, vector);
  rope_.Apply(vector);
  if (transform_.hadamard) Hadamard(vector);
  if (transform_.snap == nullptr) return;
  uint8_t* scales = record_ + transform_.snap->codec().row_bytes();
  PackRow(kernels, transform_.snap->codec(), values, record_, scales);
  kernels.expand_entry(CpuCodec::Of(transform_.snap), {record_, scales}, values);
}

void TransformVectors(Machine machine, const TransformArgs& args) {
  const int64_t dim = args.vectors.width();
  const Workload work{args.vectors.shape[0], 2 * args.vectors.elements(),
                      BytesFor<TransformBuffers>(args)};
  machine.executor.ForEach(work, [&](int64_t row, Arena arena) {
    const TransformBuffers buffers(arena, args);
    if (args.positions.given()) buffers.transformer.MoveTo(IntegerAt(args.positions, row));
    for (int64_t head = 0; head < args.vectors.shape[1]; ++head) {
      machine.kernels.widen(args.vectors.type, args.vectors.At(row, head), dim, buffers.values);
      buffers.transformer.Apply(machine.kernels, buffers.values);
      machine.kernels.narrow(args.output.type, buffers.values, dim, args.output.At(row, head));
    }
  });
}

}  // namespace kvs::cpu
