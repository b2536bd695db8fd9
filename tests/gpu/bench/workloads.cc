#include "gpu/bench/workloads.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace kvsift::bench {

double Difference(const std::vector<float>& found, const std::vector<float>& expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(double{found[i]} - expected[i], 2);
    size += std::pow(double{expected[i]}, 2);
  }
  if (!std::isfinite(error) || size == 0) throw std::runtime_error("an output is not finite, or 0");
  return std::sqrt(error / size);
}

Result TimeCopy(Device& device, const Work& work) {
  const Array from = device.Random({work.length / 2});
  const Array to = device.Empty(kBf16, {work.length / 2});
  const auto copy = [&](int64_t) {
    Must(kvs_copy_on_device(device.context(), from.data(), to.bytes(), to.data(), device.stream()));
  };
  return {device.Time(1, copy), 2.0 * static_cast<double>(to.bytes())};
}

// Of every KV head's vectors.
Result TimeEncode(Device& device, const Work& work) {
  const auto codec = Make(kvs_codec_destroy, [&](kvs_codec** made) {
    return kvs_codec_create(device.context(), work.format.c_str(), work.dim, nullptr, made);
  });
  auto format = Sized<kvs_codec_info>();
  Must(kvs_codec_get_info(codec.get(), &format));
  const int64_t count = work.rows * work.length * work.kv_heads;
  const auto vectors = Copies(work, [&] { return device.Random({count, work.dim}); });
  const Array records = device.Empty(kU8, {count, format.record_bytes});
  const Timing timing = device.Time(work.copies, [&](int64_t copy) {
    Must(kvs_codec_encode(codec.get(), vectors[copy].get(), records.get(), device.stream()));
  });
  return {timing, static_cast<double>(vectors[0].bytes() + records.bytes())};
}

Result TimeGemv(Device& device, const Work& work) {
  const auto matrices = Copies(work, [&] { return device.Random({work.rows, work.length}); });
  const Array x = device.Random({work.length});
  const Array y = device.Empty(kBf16, {work.rows});
  Result result{device.Time(work.copies, [&](int64_t copy) {
    Must(kvs_gemv(device.context(), matrices[copy].get(), x.get(), 0, y.get(), device.stream()));
  })};
  result.bytes = static_cast<double>(matrices[0].bytes());

  const int64_t count = std::min<int64_t>(work.rows, 64);
  const std::vector<float> rows = device.Read(matrices.back().Rows(work.rows - count, count));
  const std::vector<float> inputs = device.Read(x);
  std::vector<float> expected(count);
  for (int64_t row = 0; row < count; ++row)
    expected[row] = std::inner_product(inputs.begin(), inputs.end(), &rows[row * work.length], 0.0);
  result.difference = Difference(device.Read(y.Rows(work.rows - count, count)), expected);
  return result;
}

// The best 1,024 of each row.
Result TimeTopK(Device& device, const Work& work) {
  const int64_t k = std::min<int64_t>(work.length, 1024);
  const auto scores = Copies(work, [&] { return device.Random({work.rows, work.length}); });
  const Array indices = device.Empty(kI32, {work.rows, k});
  const Array values = device.Empty(kF32, {work.rows, k});
  Result result{device.Time(work.copies, [&](int64_t copy) {
    Must(kvs_top_k(device.context(), scores[copy].get(), nullptr, indices.get(), values.get(),
                   device.stream()));
  })};
  result.bytes = static_cast<double>(scores[0].bytes());
  std::vector<float> expected = device.Read(scores.back().Rows(0, 1));
  std::ranges::sort(expected, std::greater<>());
  expected.resize(k);
  result.difference = Difference(device.Read(values.Rows(0, 1)), expected);
  return result;
}

}  // namespace kvsift::bench
