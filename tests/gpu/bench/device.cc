#include "gpu/bench/device.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>

namespace kvsift::bench {
namespace {

int64_t Product(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace

void Must(kvs_error* error) {
  if (error == nullptr) return;
  const std::string message = kvs_error_message(error);
  kvs_error_destroy(error);
  throw std::runtime_error(message);
}

Array::Array(std::shared_ptr<kvs_buffer> buffer, kvs_device device, kvs_dtype type,
             std::vector<int64_t> shape)
    : buffer_(std::move(buffer)), shape_(std::move(shape)) {
  tensor_.data = kvs_buffer_data(buffer_.get());
  tensor_.device = device;
  tensor_.dtype = type;
}

const kvs_tensor* Array::get() const {
  tensor_.ndim = static_cast<int32_t>(shape_.size());
  tensor_.shape = shape_.data();
  return &tensor_;
}

int64_t Array::size() const { return Product(shape_); }

Array Array::Rows(int64_t first, int64_t count) const {
  Array rows = *this;
  rows.tensor_.data = data() + bytes() / shape_[0] * first;
  rows.shape_[0] = count;
  return rows;
}

Array Array::Reshaped(std::vector<int64_t> shape) const {
  Array reshaped = *this;
  reshaped.shape_ = std::move(shape);
  return reshaped;
}

Device::Device(const char* name, double sample_seconds) : sample_seconds_(sample_seconds) {
  auto options = Sized<kvs_context_options>();
  options.device = name;
  Must(kvs_context_create(&options, &context_));
  Must(kvs_context_get_device_info(context_, &info_));
  Must(kvs_stream_create(context_, &stream_));
}

Device::~Device() {
  kvs_stream_destroy(context_, stream_);
  kvs_context_destroy(context_);
}

Array Device::Empty(kvs_dtype type, std::vector<int64_t> shape) const {
  kvs_buffer* buffer = nullptr;
  Must(kvs_buffer_create(context_, Product(shape) * type.bits / 8, &buffer));
  const kvs_device device{static_cast<int32_t>(info_.type), static_cast<int32_t>(info_.id)};
  return {{buffer, kvs_buffer_destroy}, device, type, std::move(shape)};
}

Array Device::Random(std::vector<int64_t> shape) {
  constexpr int64_t kPeriod = 1'000'003;  // A prime, so that the repeats make no equal rows.
  Array array = Empty(kBf16, std::move(shape));
  std::mt19937 random(++seed_);
  std::normal_distribution<float> normal;
  std::vector<uint16_t> values(std::min(array.size(), kPeriod));
  for (uint16_t& value : values) value = std::bit_cast<uint32_t>(normal(random)) >> 16;
  int64_t filled = 2 * std::ssize(values);
  Must(kvs_copy_to_device(context_, values.data(), filled, array.data(), stream_));
  for (; filled < array.bytes(); filled *= 2) {
    Must(kvs_copy_on_device(context_, array.data(), std::min(filled, array.bytes() - filled),
                            array.data() + filled, stream_));
  }
  return array;
}

Array Device::Integers(const std::vector<int32_t>& values) const {
  Array array = Empty(kI32, {std::ssize(values)});
  Must(kvs_copy_to_device(context_, values.data(), array.bytes(), array.data(), stream_));
  return array;
}

std::vector<float> Device::Read(const Array& array) const {
  std::vector<float> values(array.size());
  std::vector<uint16_t> halves(array.get()->dtype.bits == 16 ? array.size() : 0);
  void* host = halves.empty() ? static_cast<void*>(values.data()) : halves.data();
  Must(kvs_copy_to_host(context_, array.data(), array.bytes(), host, stream_));
  Wait();
  std::ranges::transform(halves, values.begin(),
                         [](uint32_t half) { return std::bit_cast<float>(half << 16); });
  return values;
}

Timing Device::Time(int64_t count, const std::function<void(int64_t)>& call) const {
  const bool once = sample_seconds_ == 0;
  if (!once) call(0);  // Loads the kernels.
  Must(kvs_graph_begin(context_, stream_));
  for (int64_t index = 0; index < count; ++index) call(index);
  kvs_graph* made = nullptr;
  Must(kvs_graph_end(context_, stream_, &made));
  const std::unique_ptr<kvs_graph, void (*)(kvs_graph*)> graph(made, kvs_graph_destroy);

  const auto seconds_each = [&](int64_t launches) {
    Wait();
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < launches; ++i) Must(kvs_graph_launch(graph.get(), stream_));
    Wait();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return taken.count() / static_cast<double>(launches * count);
  };
  const double first = seconds_each(1);
  if (once) return {first, first, first};
  const auto launches = 1 + static_cast<int64_t>(sample_seconds_ / (seconds_each(1) * count));
  seconds_each(launches);  // Raises the clocks.
  std::vector<double> samples(9);
  for (double& sample : samples) sample = seconds_each(launches);
  std::ranges::sort(samples);
  return {samples[samples.size() / 2], samples.front(), samples.back()};
}

}  // namespace kvsift::bench
