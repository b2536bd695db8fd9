// Matrix-vector products and adapters.
#pragma once

#include "backend/linear_args.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

// A short form of a tensor with two axes, of which the last is contiguous.
struct FloatMatrix {
  constexpr FloatMatrix() = default;
  constexpr explicit FloatMatrix(const Tensor& tensor)
      : data(tensor.data), stride(tensor.strides[0]), type(tensor.type) {}

  constexpr uint8_t* Row(int64_t row) const { return data + row * stride; }

  uint8_t* data = nullptr;
  int64_t stride = 0;
  Type type = Type::kF32;
};

// y = scale * a x, or +=, for each row of x.
struct Product {
  FloatMatrix a;  // [outputs, inputs]
  FloatMatrix x;
  FloatMatrix y;
  int64_t outputs = 0;
  int64_t inputs = 0;
  float scale = 1;
  bool accumulate = false;
};

// How the general kernels split a product. It depends only on `inputs`, so sums are reproducible.
struct ProductSplit {
  static constexpr int kThreads = 128;
  static constexpr int kRows = 8;     // Of x, for one reading of the matrix.
  static constexpr int kOutputs = 4;  // For each thread.

  // Each thread reads at least 16 weights of an output.
  constexpr explicit ProductSplit(int64_t inputs) {
    while (width < kThreads && int64_t{32} * width <= inputs) width *= 2;
  }

  constexpr int teams() const { return kThreads / width; }
  constexpr int block_outputs() const { return kOutputs * teams(); }

  int width = 1;  // The threads that share an output.
};

// Grid: (groups of rows, groups of outputs).
struct GemvParams {
  static constexpr char kName[] = "gemv";

  Product product;
  int64_t rows;
};

// Likewise, on matrix instructions. The variant is the 16-bit type of both a and x. Rows of a are
// aligned to 16 bytes, and inputs are a multiple of 8.
struct TiledGemvParams {
  static constexpr char kName[] = "tiled_gemv";
  static constexpr int kSide = 16;  // A block's rows, and its outputs.

  Product product;
  int64_t rows;
};

struct AdapterView {
  FloatMatrix a;
  FloatMatrix b;
  int rank = 0;  // 0 in an empty slot.
  float scale = 0;
};

// Grid: (rows, groups of outputs).
struct LoraParams {
  static constexpr char kName[] = "lora";
  static constexpr int kMostListed = 64;

  bool up = false;  // False: inner = A x. True: y += B inner.
  FloatMatrix x;
  FloatMatrix inner;  // [rows, the highest rank] f32
  FloatMatrix y;
  int64_t rows = 0;
  int64_t inputs = 0;
  int64_t outputs = 0;
  Tensor ids;
  FaultWord faults;
  int64_t count = 0;
  const AdapterView* uploaded = nullptr;
  AdapterView listed[kMostListed];  // The adapters, unless they are uploaded.
};

}  // namespace kvs::gpu
