#include "gpu/linear.h"

#include <algorithm>
#include <vector>

#include "gpu/params/linear.h"

namespace kvs::gpu {
namespace {

// Kernels loop over any outputs that a grid's second axis cannot hold.
int64_t OutputGroups(int64_t outputs, int64_t each) {
  return std::min<int64_t>(CeilDiv(outputs, each), 65'535);
}

// The rows of x have no say, so that each gets the same bits in any batch.
bool SuitsTiledGemv(const Gpu& gpu, const Product& product) {
  const FloatMatrix& a = product.a;
  return gpu.Enabled(kGemvKernels) && a.type == product.x.type && product.inputs % 8 == 0 &&
         product.inputs >= 128 && reinterpret_cast<uintptr_t>(a.data) % 16 == 0 &&
         a.stride % 16 == 0 && gpu.CanLaunch<TiledGemvParams>(static_cast<uint32_t>(a.type));
}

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
  KVS_TRY(StatusOf(gpu.driver().Copy(sums.data(), out.get(), sum_bytes, queue.stream()),
                   "read the self-check's result"));
  KVS_TRY(StatusOf(gpu.driver().Synchronize(queue.stream()), "run the self-check"));
  for (int64_t i = 0; i < kRows * kOutputs; ++i) {
    int expected = 0;
    for (int64_t column = 0; column < kInputs; ++column)
      expected += KnownWeight(i % kOutputs, column) * KnownWeight(kOutputs + i / kOutputs, column);
    if (sums[i] != static_cast<float>(expected)) return false;
  }
  return true;
}

}  // namespace

Status Gemv(Queue& queue, const GemvArgs& args) {
  const int64_t rows = args.x.shape[0];
  const Product product{FloatMatrix(args.a), FloatMatrix(args.x), FloatMatrix(args.y),
                        args.y.width(),      args.x.width(),      1,
                        args.accumulate};
  if (SuitsTiledGemv(queue.gpu(), product)) {
    constexpr int kSide = TiledGemvParams::kSide;
    return queue.Launch(TiledGemvParams{product, rows},
                        {CeilDiv(rows, kSide), OutputGroups(product.outputs, kSide)},
                        static_cast<uint32_t>(args.a.type));
  }
  return queue.Launch(
      GemvParams{product, rows},
      {CeilDiv(rows, ProductSplit::kRows),
       OutputGroups(product.outputs, ProductSplit(product.inputs).block_outputs())});
}

Status Lora(Queue& queue, const LoraArgs& args) {
  if (args.y.elements() == 0) return OkStatus();
  LoraParams params;
  params.x = FloatMatrix(args.x);
  params.y = FloatMatrix(args.y);
  params.rows = args.x.shape[0];
  params.inputs = args.x.width();
  params.outputs = args.y.width();
  params.ids = args.ids;
  params.faults = queue.faults();
  params.count = std::ssize(args.adapters);

  std::vector<AdapterView> many(params.count > LoraParams::kMostListed ? params.count : 0);
  AdapterView* view = many.empty() ? params.listed : many.data();
  int highest_rank = 1;
  for (const auto& [a, b, scale] : args.adapters) {
    *view = {FloatMatrix(a), FloatMatrix(b), static_cast<int>(a.shape[0]), scale};
    highest_rank = std::max(highest_rank, (view++)->rank);
  }
  if (!many.empty()) {
    KVS_ASSIGN(params.uploaded, queue.Upload<AdapterView>(many));
  }
  params.inner.stride = RoundUp(highest_rank, 4) * 4;
  KVS_ASSIGN(params.inner.data,
             queue.Scratch<uint8_t>(SaturatingMul(params.rows, params.inner.stride)));

  KVS_TRY(queue.Launch(
      params,
      {params.rows, OutputGroups(highest_rank, ProductSplit(params.inputs).block_outputs())}));
  params.up = true;
  return queue.Launch(
      params,
      {params.rows, OutputGroups(params.outputs, ProductSplit(highest_rank).block_outputs())});
}

StatusOr<bool> GemvAgrees(const Gpu& gpu) {
  KVS_ASSIGN(const bool agrees, GemvAgreesIn(gpu, Type::kF16));
  return agrees ? GemvAgreesIn(gpu, Type::kBf16) : false;
}

}  // namespace kvs::gpu
