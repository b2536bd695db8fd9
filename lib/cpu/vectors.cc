#include "cpu/vectors.h"

#include <algorithm>
#include <atomic>
#include <cmath>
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

// Joins the last axes while they are contiguous, so that vectors are long.
Tensor Flattened(Tensor tensor) {
  constexpr int64_t kLongEnough = 1024;
  while (tensor.rank > 2 && tensor.width() < kLongEnough &&
         tensor.strides[tensor.rank - 2] == tensor.width() * SizeOf(tensor.type)) {
    tensor.shape[tensor.rank - 2] *= tensor.width();
    tensor.strides[tensor.rank - 2] = SizeOf(tensor.type);
    --tensor.rank;
  }
  return tensor;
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

Status CheckMagnitudes(Machine machine, const Tensor& floats, float limit) {
  if (floats.elements() == 0) return OkStatus();
  const Tensor flat = Flattened(floats);
  const int64_t count = flat.vectors();
  const int64_t batch = CeilDiv(1 << 16, flat.width());
  std::atomic<int64_t> first_bad{count};
  machine.executor.ForEach({CeilDiv(count, batch), flat.elements() / 4}, [&](int64_t item, Arena) {
    for (int64_t at = item * batch; at < std::min(item * batch + batch, first_bad.load()); ++at) {
      if (machine.kernels.within(flat.type, flat.Vector(at), flat.width(), limit)) continue;
      int64_t known = first_bad;
      while (at < known && !first_bad.compare_exchange_weak(known, at)) {
      }
    }
  });
  for (int64_t i = 0; first_bad < count && i < flat.width(); ++i) {
    const float value = LoadFloat(flat.type, flat.Vector(first_bad) + i * SizeOf(flat.type));
    if (std::fabs(value) <= limit) continue;
    const std::string element = floats.ElementName(first_bad * flat.width() + i);
    if (!std::isfinite(value)) return Invalid("%s is %g; it must be finite", element, value);
    return Invalid("%s is %g, which is too large: its format holds magnitudes up to %g%s", element,
                   value, limit, limit == kF16Max ? " (f16's range; bf16 holds more)" : "");
  }
  return OkStatus();
}

Status CheckLogits(const Tensor& logits) {
  for (int64_t i = 0; i < logits.elements(); ++i) {
    const float value = LoadFloat(logits.type, logits.At(i));
    if (value < kInfinity) continue;
    return Invalid("%s is %g; it must be finite or minus infinity", logits.ElementName(i), value);
  }
  return OkStatus();
}

Status CheckRecords(const Codec& codec, const Tensor& records) {
  if (!codec.format.fib()) return OkStatus();
  const int bits = codec.format.code_bits();
  const auto codewords = static_cast<uint32_t>(codec.format.codewords);
  const int64_t row_bytes = codec.row_bytes();
  const int last_bits = codec.blocks() * bits % 8;
  for (int64_t row = 0; row < records.shape[0]; ++row) {
    const uint8_t* record = records.At(row);
    for (int block = 0; !std::has_single_bit(codewords) && block < codec.blocks(); ++block) {
      if (const uint32_t code = UnpackCode(record, block, bits); code >= codewords) {
        return Invalid("%s[%d] has code %d; codes must be below N = %d", records.name, row, code,
                       codewords);
      }
    }
    if (last_bits != 0 && record[row_bytes - 1] >> last_bits != 0) {
      return Invalid("%s[%d] has padding bits that are not zero", records.name, row);
    }
    if (const float scale = LoadFloat(Type::kBf16, record + row_bytes);
        !(scale >= 0 && scale < kInfinity)) {
      return Invalid("%s[%d] has scale %g; it must be finite and not negative", records.name, row,
                     scale);
    }
  }
  return OkStatus();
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
