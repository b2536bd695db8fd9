#include "cpu/vectors.h"

#include <algorithm>
#include <cstring>

namespace kvs::cpu {
namespace {

// Calls body(first row, row count, buffers) for each page's worth of rows.
template <class Body>
void ForEachBatch(Machine machine, const Tensor& vectors, int64_t nanoseconds_a_value, Body body) {
  const int64_t count = vectors.shape[0];
  const Workload work{CeilDiv(count, kPageTokens), vectors.elements() * nanoseconds_a_value,
                      BytesFor<VectorBuffers>(vectors.width())};
  machine.executor.ForEach(work, [&](int64_t batch, Arena arena) {
    const int64_t first = batch * kPageTokens;
    body(first, std::min<int64_t>(kPageTokens, count - first),
         VectorBuffers(arena, vectors.width()));
  });
}

void LoadRows(const Kernels& kernels, const Tensor& from, int64_t first, FloatRows rows) {
  for (int64_t row = 0; row < rows.count; ++row)
    kernels.widen(from.type, from.At(first + row), from.width(), rows.Row(row));
}

void StoreRows(const Kernels& kernels, FloatRows rows, const Tensor& to, int64_t first) {
  for (int64_t row = 0; row < rows.count; ++row)
    kernels.narrow(to.type, rows.Row(row), to.width(), to.At(first + row));
}

CodeRows RecordRows(const Codec& codec, const Tensor& records, int64_t first) {
  return {records.At(first), records.strides[0], records.At(first) + codec.row_bytes(),
          records.strides[0]};
}

}  // namespace

void DecodeRows(const Kernels& kernels, const CpuCodec& cpu_codec, CodeRows in, int64_t count,
                const VectorBuffers& buffers) {
  const Codec& codec = cpu_codec.codec();
  const FloatRows rows = buffers.Rows(count);
  for (int64_t row = 0; row < count; ++row) {
    // The copy has the slack and the alignment that a caller's row may lack.
    std::memcpy(buffers.bytes, in.codes + row * in.code_stride, codec.row_bytes());
    if (codec.format.fib()) {
      cpu_codec.ExpandRow(buffers.bytes, rows.Row(row));
    } else {
      kernels.widen(codec.format.type(), buffers.bytes, codec.dim, rows.Row(row));
    }
  }
  if (codec.format.fib()) kernels.rotate(codec.rotation, true, rows, buffers.scratch);
  for (int64_t row = 0; row < count && in.scales != nullptr; ++row) {
    const float scale = LoadFloat(Type::kBf16, in.scales + row * in.scale_stride);
    for (float& value : std::span(rows.Row(row), codec.dim)) value *= scale;
  }
}

void EncodeVectors(Machine machine, const CpuCodec& cpu_codec, EncodeRule rule,
                   const Tensor& vectors, const Tensor& records) {
  const Codec& codec = cpu_codec.codec();
  ForEachBatch(
      machine, vectors, 4, [&](int64_t first, int64_t count, const VectorBuffers& buffers) {
        const FloatRows rows = buffers.Rows(count);
        LoadRows(machine.kernels, vectors, first, rows);
        if (codec.format.fib()) {
          return machine.kernels.encode(cpu_codec, rule, rows, RecordRows(codec, records, first),
                                        buffers.scratch);
        }
        for (int64_t row = 0; row < count; ++row) {
          machine.kernels.narrow(codec.format.type(), rows.Row(row), codec.dim, buffers.bytes);
          std::memcpy(records.At(first + row), buffers.bytes, codec.row_bytes());
        }
      });
}

void DecodeVectors(Machine machine, const CpuCodec& codec, const Tensor& records,
                   const Tensor& vectors) {
  ForEachBatch(machine, vectors, 2,
               [&](int64_t first, int64_t count, const VectorBuffers& buffers) {
                 CodeRows in = RecordRows(codec.codec(), records, first);
                 if (!codec.codec().format.fib()) in.scales = nullptr;
                 DecodeRows(machine.kernels, codec, in, count, buffers);
                 StoreRows(machine.kernels, buffers.Rows(count), vectors, first);
               });
}

void RotateVectors(Machine machine, const Codec& codec, bool inverse, const Tensor& vectors,
                   const Tensor& rotated) {
  ForEachBatch(
      machine, vectors, 1, [&](int64_t first, int64_t count, const VectorBuffers& buffers) {
        LoadRows(machine.kernels, vectors, first, buffers.Rows(count));
        machine.kernels.rotate(codec.rotation, inverse, buffers.Rows(count), buffers.scratch);
        StoreRows(machine.kernels, buffers.Rows(count), rotated, first);
      });
}

}  // namespace kvs::cpu
