#include "cpu/pages/vectors.h"

#include <algorithm>
#include <cstring>

#include "cpu/deepseek/entries.h"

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
    } else if (codec.format.packed()) {
      kernels.expand_entry(cpu_codec, {buffers.bytes, in.scales + row * in.scale_stride},
                           rows.Row(row));
    } else {
      kernels.widen(codec.format.type(), buffers.bytes, codec.dim, rows.Row(row));
    }
  }
  if (codec.format.packed()) return;
  if (codec.format.fib()) kernels.rotate(codec.rotation, true, rows, buffers.scratch);
  for (int64_t row = 0; row < count && in.scales != nullptr; ++row) {
    const float scale = LoadFloat(Type::kBf16, in.scales + row * in.scale_stride);
    for (float& value : std::span(rows.Row(row), codec.dim)) value *= scale;
  }
}

void EncodeRows(const Kernels& kernels, const CpuCodec& cpu_codec, EncodeRule rule, int64_t count,
                const VectorBuffers& buffers, CodeRows out) {
  const Codec& codec = cpu_codec.codec();
  const FloatRows rows = buffers.Rows(count);
  if (codec.format.fib()) return kernels.encode(cpu_codec, rule, rows, out, buffers.scratch);
  for (int64_t row = 0; row < count; ++row) {
    if (codec.format.packed()) {
      PackRow(kernels, codec, rows.Row(row), buffers.bytes, out.scales + row * out.scale_stride);
    } else {
      kernels.narrow(codec.format.type(), rows.Row(row), codec.dim, buffers.bytes);
    }
    std::memcpy(out.codes + row * out.code_stride, buffers.bytes, codec.row_bytes());
  }
}

void EncodeVectors(Machine machine, const CpuCodec& codec, EncodeRule rule, const Tensor& vectors,
                   const Tensor& records) {
  ForEachBatch(machine, vectors, 4,
               [&](int64_t first, int64_t count, const VectorBuffers& buffers) {
                 LoadRows(machine.kernels, vectors, first, buffers.Rows(count));
                 EncodeRows(machine.kernels, codec, rule, count, buffers,
                            RecordRows(codec.codec(), records.At(first), records.strides[0]));
               });
}

void DecodeVectors(Machine machine, const CpuCodec& codec, const Tensor& records,
                   const Tensor& vectors) {
  ForEachBatch(
      machine, vectors, 2, [&](int64_t first, int64_t count, const VectorBuffers& buffers) {
        const CodeRows in = RecordRows(codec.codec(), records.At(first), records.strides[0]);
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
