#include "fuzz/arguments/choices.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/numbers.h"

namespace kvsift::fuzz {
namespace {

constexpr int64_t kMostElements = 1 << 17;

int64_t Elements(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count = std::min(count * size, kMostElements + 1);
  return count;
}

kvs_device Device() {
  static const kvs_device device = [] {
    auto info = Sized<kvs_device_info>();
    Must(kvs_context_get_device_info(Context(), &info));
    return kvs_device{static_cast<int32_t>(info.type), static_cast<int32_t>(info.id)};
  }();
  return device;
}

}  // namespace

kvs_context* Context() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here writes the environment.
  static const auto context = MakeContext(std::getenv("KVSIFT_TEST_DEVICE"));
  return context.get();
}

void Choices::EndCall() {
  Succeeds(kvs_context_check(Context(), nullptr));
  held_.clear();
}

int64_t Choices::Below(int64_t end) {
  uint64_t value = 0;
  for (int64_t range = 1; range < end && !bytes_.empty(); range <<= 8) {
    value = value << 8 | bytes_.front();
    bytes_ = bytes_.subspan(1);
  }
  return end <= 1 ? 0 : static_cast<int64_t>(value % end);
}

int64_t Choices::Number(int64_t usual) {
  if (!Rarely()) return usual;
  return Pick<int64_t>({usual + 1, usual - 1, 0, -1, -2, 64, 1025, INT32_MAX, int64_t{1} << 31,
                        int64_t{1} << 32, int64_t{1} << 62, INT64_MAX, INT64_MIN});
}

float Choices::Real(float usual) {
  return Rarely() ? Pick<float>({0, -1, 1e-40F, 7e4F, 1e30F, 3e38F, INFINITY, -INFINITY, NAN})
                  : usual;
}

const char* Choices::Format() {
  if (Rarely())
    return Pick<const char*>({nullptr, "", "fib(0,1)", "fib(3,", "fib(2,99999)", "\xff\n"});
  return Pick({"fib4", "f16", "fib1", "f32", "bf16", "fp8", "fib2", "fib3", "fib5", "fib6", "fib8",
               "fp4", "fp8_scaled", "fp8_latent"});
}

const char* Choices::Text() {
  return Rarely() ? Pick({"\xc3", "kvsift.kind", "\x1b[2J\""})
                  : Pick<const char*>({nullptr, "", "a", "b"});
}

void Choices::Fill(Held& held, std::span<const int64_t> values) {
  const kvs_dtype dtype = held.view.dtype;
  const size_t size = dtype.bits / 8;
  const bool floats = dtype.code == KVS_TYPE_FLOAT || dtype.code == KVS_TYPE_BFLOAT;
  const size_t period = std::min(held.data.size() / size, values.empty() ? 37 : values.size());
  const float odd = floats ? Real(0.5F) : 0;
  for (size_t index = 0; index < period; ++index) {
    uint8_t* to = &held.data[index * size];
    const float real = index == period / 2 ? odd : static_cast<float>(index % 7) - 2.5F;
    const int64_t whole = values.empty() ? static_cast<int64_t>(index % 3) : values[index];
    if (!floats) {
      std::memcpy(to, &whole, size);
    } else if (size == 4) {
      kvs::StoreUnaligned(real, to);
    } else {
      const uint16_t half = std::isnan(real) ? 0x7E00 : kvs::ToF16(real);
      kvs::StoreUnaligned(dtype.code == KVS_TYPE_BFLOAT ? kvs::ToBf16(real) : half, to);
    }
  }
  for (size_t done = period * size; done > 0 && done < held.data.size(); done *= 2)
    std::memcpy(&held.data[done], held.data.data(), std::min(done, held.data.size() - done));
}

void Choices::Place(Held& held) {
  if (held.view.device.type == KVS_DEVICE_CPU) return;
  const int64_t bytes = std::ssize(held.data);
  Require(Make(held.on_gpu, [&](auto made) { return kvs_buffer_create(Context(), bytes, made); }),
          "a buffer");
  held.view.data = kvs_buffer_data(held.on_gpu.get());
  Must(kvs_copy_to_device(Context(), held.data.data(), bytes, held.view.data, nullptr));
}

// Each of these keeps every element within the data, or is too absurd to be accepted.
void Choices::Spoil(Held& held) {
  kvs_tensor& view = held.view;
  const int64_t axis = Below(view.ndim);
  view.strides = held.strides.data();
  switch (Below(11)) {
    case 0:
      held.strides[axis] = 0;
      break;
    case 1:
      view.byte_offset =
          std::max<int64_t>(held.shape[axis] - 1, 0) * held.strides[axis] * view.dtype.bits / 8;
      held.strides[axis] = -held.strides[axis];
      break;
    case 2:
      std::swap(held.shape[0], held.shape[axis]);
      std::swap(held.strides[0], held.strides[axis]);
      break;
    case 3:
      held.shape[axis] = Pick<int64_t>({-1, int64_t{1} << 57, INT64_MAX, INT64_MIN});
      break;
    case 4:
      held.strides[axis] = Pick<int64_t>({int64_t{1} << 57, INT64_MAX, INT64_MIN});
      break;
    case 5:
      view.ndim = Pick({0, -1, 5, INT32_MAX});
      break;
    case 6:
      view.data = nullptr;
      break;
    case 7:
      view.shape = nullptr;
      break;
    case 8:
      view.device = {Pick<int32_t>({KVS_DEVICE_CUDA, KVS_DEVICE_CPU, 0}), 1};
      break;
    case 9:
      view.byte_offset = view.dtype.bits > 8 ? 1 : ~uint64_t{0};
      break;
    default:
      view.dtype.lanes = 2;
  }
}

const kvs_tensor* Choices::Typed(Shape shape, kvs_dtype dtype, std::span<const int64_t> values) {
  const int64_t fault = Rarely() ? Below(8) : -1;
  if (fault == 0) return nullptr;
  if (fault == 1) shape[Below(std::ssize(shape))] = Pick<int64_t>({0, 1, 2, 3, 7, 8, 65});
  if (fault == 2 && shape.size() > 1) shape.pop_back();
  if (fault == 3 && shape.size() < 4) shape.insert(shape.begin(), 1);
  if (fault == 4) dtype = Pick({kF32, kI32, kU8, kBool, kFp8, {KVS_TYPE_UINT, 64, 1}});
  for (int64_t& size : shape) size = std::clamp<int64_t>(size, 0, kMostElements);
  if (Elements(shape) > kMostElements) return nullptr;

  Held& held = held_.emplace_back(Held{shape, shape, {}, {}});
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) held.strides[axis] = stride;
  held.data.resize(stride * dtype.bits / 8);
  held.view = {
      held.data.data(), Device(), static_cast<int32_t>(shape.size()), dtype, held.shape.data(),
      nullptr,          0};
  Fill(held, values);
  Place(held);
  if (fault > 4) Spoil(held);
  return &held.view;
}

const kvs_tensor* Choices::Floats(Shape shape) {
  return Typed(std::move(shape), Pick({kF32, {KVS_TYPE_FLOAT, 16, 1}, {KVS_TYPE_BFLOAT, 16, 1}}));
}

const kvs_tensor* Choices::Integers(Shape shape, const std::vector<int64_t>& values) {
  std::vector<int64_t> spoilt = values;
  for (int64_t& value : spoilt) value = Number(value);
  return Typed(std::move(shape), Pick({kI32, {KVS_TYPE_INT, 64, 1}}), spoilt);
}

const kvs_tensor* Choices::Indices(Shape shape, int64_t end) {
  return Integers(std::move(shape), {Below(end), Below(end), Below(end + 1) - 1});
}

const kvs_tensor* Choices::Workspace(int64_t bytes) {
  Held& held = held_.emplace_back(Held{{bytes}, {}, {}, {}});
  held.data.resize(std::max<int64_t>(bytes, 0), 0xA5);
  held.view = {held.data.data(), Device(), 1, kU8, held.shape.data(), nullptr, 0};
  Place(held);
  return &held.view;
}

std::vector<int64_t> Choices::Offsets(int64_t count, int64_t rows) {
  std::vector<int64_t> offsets(count + 1, rows);
  for (int64_t index = count - 1; index >= 0; --index)
    offsets[index] = index == 0 ? 0 : offsets[index + 1] - Below(offsets[index + 1] + 1);
  return offsets;
}

}  // namespace kvsift::fuzz
