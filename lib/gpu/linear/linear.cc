#include "gpu/linear/linear.h"

#include <algorithm>
#include <vector>

#include "core/tensor_axes.h"
#include "gpu/linear/linear_params.h"

namespace kvs::gpu {
namespace {

constexpr int64_t kLeastTiledInputs = 128;

// Kernels loop over any outputs that a grid's second axis cannot hold.
int64_t OutputGroups(int64_t outputs, int64_t each) {
  return std::min(CeilDiv(outputs, each), Grid::kMaxYZ);
}

// The choice ignores the number of rows of x, so that a row gets the same bits in any batch.
bool SuitsTiledGemv(const Gpu& gpu, const Product& product) {
  const FloatMatrix& a = product.a;
  return gpu.Enabled(kGemvKernels) && a.type == product.x.type && product.inputs % 8 == 0 &&
         product.inputs >= kLeastTiledInputs && reinterpret_cast<uintptr_t>(a.data) % 16 == 0 &&
         a.stride % 16 == 0 && gpu.CanLaunch<TiledGemvParams>(static_cast<uint32_t>(a.type));
}

Status CheckNotTransposed(const Tensor& matrix) {
  if (!matrix.given() || matrix.elements() == 0 || HasAdjacentElements(matrix)) return OkStatus();
  return Invalid("%s has stride %d on its last axis; on a GPU it must be 1", matrix.name,
                 matrix.strides[1] / SizeOf(matrix.type));
}

}  // namespace

Status Gemv(Queue& queue, const GemvArgs& args) {
  KVS_TRY(CheckNotTransposed(args.a));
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
    KVS_TRY(CheckNotTransposed(a));
    KVS_TRY(CheckNotTransposed(b));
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

}  // namespace kvs::gpu
