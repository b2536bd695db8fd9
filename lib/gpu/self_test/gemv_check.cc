// The tiled matrix-vector product against exact sums.
#include <vector>

#include "gpu/linear/linear.h"
#include "gpu/self_test/self_check.h"

namespace kvs::gpu {
namespace {

// Small integers, whose products and sums are exact.
int KnownWeight(int64_t line, int64_t column) {
  return static_cast<int>((line * 7 + column * (column + line)) % 13) - 6;
}

StatusOr<bool> GemvAgreesIn(const Gpu& gpu, Type type) {
  constexpr int64_t kOutputs = 15;
  constexpr int64_t kRows = 14;
  constexpr int64_t kInputs = 200;
  std::vector<uint8_t> lines((kOutputs + kRows) * kInputs * 2);
  for (int64_t i = 0; i < (kOutputs + kRows) * kInputs; ++i)
    StoreFloat(type, static_cast<float>(KnownWeight(i / kInputs, i % kInputs)), &lines[2 * i]);
  std::vector<float> sums(kRows * kOutputs);
  const int64_t sum_bytes = std::ssize(sums) * 4;
  KVS_ASSIGN(const DeviceMemory in, gpu.CopyOf(lines.data(), std::ssize(lines)));
  KVS_ASSIGN(const DeviceMemory out, gpu.CopyOf(sums.data(), sum_bytes));
  const auto matrix = [](uint8_t* data, Type of, int64_t height, int64_t width) {
    return Tensor{"", data, of, 2, {height, width}, {width * SizeOf(of), SizeOf(of)}};
  };
  Queue queue(gpu, gpu.own_stream());
  KVS_TRY(Gemv(queue, {matrix(in.get(), type, kOutputs, kInputs),
                       matrix(in.get() + kOutputs * kInputs * 2, type, kRows, kInputs),
                       matrix(out.get(), Type::kF32, kRows, kOutputs)}));
  KVS_TRY(gpu.CopyToHost(out.get(), sum_bytes, sums.data(), queue.stream()));
  for (int64_t i = 0; i < kRows * kOutputs; ++i) {
    int expected = 0;
    for (int64_t column = 0; column < kInputs; ++column)
      expected += KnownWeight(i % kOutputs, column) * KnownWeight(kOutputs + i / kOutputs, column);
    if (sums[i] != static_cast<float>(expected)) return false;
  }
  return true;
}

}  // namespace

StatusOr<bool> GemvAgrees(const Gpu& gpu) {
  KVS_ASSIGN(const bool agrees, GemvAgreesIn(gpu, Type::kF16));
  return agrees ? GemvAgreesIn(gpu, Type::kBf16) : false;
}

}  // namespace kvs::gpu
