#include "core/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"

namespace kvs {
namespace {

std::string Bracketed(absl::Span<const int64_t> sizes) {
  const auto append = [](std::string* text, int64_t size) {
    *text += size == kAnySize ? "any" : absl::StrCat(size);
  };
  return absl::StrCat("[", absl::StrJoin(sizes, ", ", append), "]");
}

// The addresses from a tensor's first byte to past its last.
struct Extent {
  uintptr_t begin;
  int64_t bytes;
};

// Axes whose stride is `skipped_stride` are left out.
Extent ExtentOf(const Tensor& tensor, int64_t skipped_stride = 0) {
  Extent extent{reinterpret_cast<uintptr_t>(tensor.data), SizeOf(tensor.type)};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.strides[axis] == skipped_stride) continue;
    const int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis];
    if (reach < 0) extent.begin += reach;
    extent.bytes += std::abs(reach);
  }
  return extent;
}

bool OverlapsItself(const Tensor& tensor) {
  std::array<std::pair<int64_t, int64_t>, Tensor::kMaxRank> axes{};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    axes[axis] = {std::abs(tensor.strides[axis]), tensor.shape[axis]};
  }
  std::sort(axes.begin(), axes.end());
  int64_t inner_bytes = SizeOf(tensor.type);
  for (const auto& [stride, size] : axes) {
    if (size <= 1) continue;
    if (stride < inner_bytes) return true;
    inner_bytes += (size - 1) * stride;
  }
  return false;
}

bool Overlap(const Tensor& a, const Tensor& b) {
  const Extent whole_a = ExtentOf(a);
  const Extent whole_b = ExtentOf(b);
  if (whole_a.begin >= whole_b.begin + whole_b.bytes ||
      whole_b.begin >= whole_a.begin + whole_a.bytes) {
    return false;
  }
  // Column slices of one buffer, such as a fused projection's, interleave without touching.
  const int64_t period = a.strides[0];
  if (period <= 0 || period != b.strides[0]) return true;
  const Extent row_a = ExtentOf(a, period);
  const Extent row_b = ExtentOf(b, period);
  const int64_t gap = (static_cast<int64_t>(row_b.begin - row_a.begin) % period + period) % period;
  return gap < row_a.bytes || gap + row_b.bytes > period;
}

}  // namespace

std::string Tensor::ElementName(int64_t index) const {
  std::array<int64_t, kMaxRank> position{};
  for (int axis = rank - 1; axis >= 0; --axis) {
    position[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return name + Bracketed(absl::MakeConstSpan(position.data(), rank));
}

Status CheckShape(const Tensor& tensor, std::initializer_list<int64_t> shape, const char* axes) {
  if (!tensor.given()) return Invalid("%s is null; it must be a %s tensor", tensor.name, axes);
  const auto sizes = absl::MakeConstSpan(tensor.shape.data(), tensor.rank);
  const auto fits = [](int64_t size, int64_t wanted) {
    return wanted == kAnySize || size == wanted;
  };
  if (!std::equal(sizes.begin(), sizes.end(), shape.begin(), shape.end(), fits)) {
    return Invalid("%s has shape %s; it must be %s = %s", tensor.name, Bracketed(sizes), axes,
                   Bracketed(shape));
  }
  const int64_t stride = tensor.strides[tensor.rank - 1] / SizeOf(tensor.type);
  if (stride != 1 && tensor.width() > 1 && tensor.elements() > 0) {
    return Invalid("%s has stride %d on its last axis; it must be 1", tensor.name, stride);
  }
  return OkStatus();
}

Status CheckFloats(const Tensor& tensor, std::initializer_list<int64_t> shape, const char* axes) {
  if (!IsFloat(tensor.type)) {
    return Invalid("%s has type %s; it must be f32, f16 or bf16", tensor.name, NameOf(tensor.type));
  }
  return CheckShape(tensor, shape, axes);
}

Status CheckTyped(const Tensor& tensor, Type type, std::initializer_list<int64_t> shape,
                  const char* axes) {
  if (tensor.given() && tensor.type != type) {
    return Invalid("%s has type %s; it must be %s", tensor.name, NameOf(tensor.type), NameOf(type));
  }
  return CheckShape(tensor, shape, axes);
}

Status CheckIndices(const Tensor& tensor, std::initializer_list<int64_t> shape, const char* axes) {
  if (tensor.given() && !IsIndex(tensor.type)) {
    return Invalid("%s has type %s; it must be int32 or int64", tensor.name, NameOf(tensor.type));
  }
  return CheckShape(tensor, shape, axes);
}

Status CheckOutputs(std::initializer_list<const Tensor*> outputs,
                    std::initializer_list<const Tensor*> inputs) {
  for (const Tensor* output : outputs) {
    if (output->elements() == 0) continue;
    if (OverlapsItself(*output))
      return Invalid("%s has strides that make its elements overlap", output->name);
    for (const auto& others : {inputs, outputs}) {
      for (const Tensor* other : others) {
        if (other == output || other->elements() == 0 || !Overlap(*output, *other)) continue;
        return Invalid("%s overlaps %s; an output needs memory of its own", output->name,
                       other->name);
      }
    }
  }
  return OkStatus();
}

}  // namespace kvs
