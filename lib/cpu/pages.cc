#include "cpu/pages.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/vectors.h"

namespace kvs::cpu {
namespace {

// The keys or the values of one head of one page.
struct Part {
  Part(const LayerStorage& layer, PageRef page, int64_t head, bool of_values)
      : codec(CpuCodec::Of(of_values ? layer.KindOf(page).values : layer.KindOf(page).keys)),
        layout(of_values ? layer.KindOf(page).layout.values : layer.KindOf(page).layout.keys),
        block(layer.HeadBlock(page, head)) {}

  const Format& format() const { return codec.codec().format; }
  int64_t dim() const { return codec.codec().dim; }
  uint8_t* Row(int64_t token) const { return block + layout.rows + token * layout.row_bytes; }
  uint8_t* mean() const {
    return layout.mean == SideLayout::kAbsent ? nullptr : block + layout.mean;
  }

  CodeRows From(int64_t token) const {
    uint8_t* scales = format().compressed() ? block + layout.scales + token * kScaleBytes : nullptr;
    return {Row(token), layout.row_bytes, scales, kScaleBytes};
  }

  const CpuCodec& codec;
  const SideLayout& layout;
  uint8_t* block;
};

struct PageBuffers : VectorBuffers {
  PageBuffers(Arena& arena, const LayerStorage& layer)
      : VectorBuffers(arena, std::max(layer.key_dim, layer.value_dim)),
        mean(arena.Take<float>(layer.key_dim)) {}

  float* mean;
};

class PageWorker {
 public:
  PageWorker(const Kernels& kernels, const LayerStorage& layer, Arena arena)
      : kernels_(kernels), layer_(layer), buffers_(arena, layer) {}

  // Decodes `count` tokens from `first` on.
  FloatRows Decode(const Part& part, int64_t first, int64_t count) const {
    DecodeRows(kernels_, part.codec, part.From(first), count, buffers_);
    const FloatRows rows = buffers_.Rows(count);
    if (part.mean() != nullptr) AddMean(part, rows, 1);
    return rows;
  }

  void Write(const PageWrite& write, int64_t head, bool of_values, const Tensor& input) const {
    const Part target(layer_, write.target, head, of_values);
    const int64_t dim = target.dim();
    const bool encodes = target.format().compressed();
    // Tokens always pass through the unsealed type, so the bytes do not depend on the chunking.
    const Type type = encodes ? layer_.mean_type : target.format().type();
    const FloatRows rows = buffers_.Rows(kPageTokens);
    const auto keep_row = [&](int64_t token) {
      kernels_.narrow(type, rows.Row(token), dim, encodes ? buffers_.bytes : target.Row(token));
      if (encodes) kernels_.widen(type, buffers_.bytes, dim, rows.Row(token));
    };

    if (write.kept > 0 && write.source != write.target) {
      const Part source(layer_, write.source, head, of_values);
      if (!encodes && source.format() == target.format()) {
        std::memcpy(target.Row(0), source.Row(0), write.kept * target.layout.row_bytes);
      } else {
        Decode(source, 0, write.kept);
        for (int token = 0; token < write.kept && source.format().compressed(); ++token)
          keep_row(token);
      }
    }
    for (int i = 0; i < write.added; ++i) {
      const uint8_t* from = input.At(write.first_row + i, head);
      if (input.type != type) {
        kernels_.widen(input.type, from, dim, rows.Row(write.kept + i));
        keep_row(write.kept + i);
      } else if (encodes) {
        kernels_.widen(type, from, dim, rows.Row(write.kept + i));
      } else {
        std::memcpy(target.Row(write.kept + i), from, target.layout.row_bytes);
      }
    }
    if (encodes) Seal(target, rows);
  }

 private:
  void AddMean(const Part& part, FloatRows rows, float sign) const {
    const int64_t dim = part.dim();
    kernels_.widen(layer_.mean_type, part.mean(), dim, buffers_.mean);
    for (int64_t token = 0; token < rows.count; ++token) {
      float* row = rows.Row(token);
      for (int64_t i = 0; i < dim; ++i) row[i] += sign * buffers_.mean[i];
    }
  }

  void Centre(const Part& part, FloatRows rows) const {
    const int64_t dim = part.dim();
    std::fill_n(buffers_.mean, dim, 0.0F);
    for (int64_t token = 0; token < kPageTokens; ++token) {
      const float* row = rows.Row(token);
      for (int64_t i = 0; i < dim; ++i) buffers_.mean[i] += row[i] * (1.0F / kPageTokens);
    }
    const int64_t bytes = dim * SizeOf(layer_.mean_type);
    kernels_.narrow(layer_.mean_type, buffers_.mean, dim, part.mean());
    std::memset(part.mean() + bytes, 0, RoundUp(bytes, kCacheLine) - bytes);
    AddMean(part, rows, -1);
  }

  // Each row is scaled by the power of two that brings its largest magnitude into [128, 256).
  void EncodeFp8(const Part& part, FloatRows rows) const {
    for (int64_t token = 0; token < kPageTokens; ++token) {
      const std::span row(rows.Row(token), part.dim());
      int32_t exponent = std::bit_cast<int32_t>(1 / kMaxEncodable);
      for (const float value : row)
        exponent = std::max(exponent, std::bit_cast<int32_t>(value) & 0x7F800000);
      const float scale = std::bit_cast<float>(exponent) / 128;
      const float inverse = 1 / scale;
      for (float& value : row) value *= inverse;
      kernels_.narrow(Type::kFp8, row.data(), part.dim(), part.Row(token));
      StoreFloat(Type::kBf16, scale, part.From(token).scales);
    }
  }

  void Seal(const Part& part, FloatRows rows) const {
    const bool of_keys = part.mean() != nullptr;
    if (of_keys) Centre(part, rows);
    if (!part.format().fib()) return EncodeFp8(part, rows);
    kernels_.encode(part.codec, {ScaleRule::kUnbiased, of_keys}, rows, part.From(0),
                    buffers_.scratch);
  }

  const Kernels& kernels_;
  const LayerStorage& layer_;
  PageBuffers buffers_;
};

}  // namespace

void WritePages(Machine machine, const WriteArgs& args) {
  const LayerStorage& layer = *args.layer;
  int64_t sealed_tokens = 0;
  int64_t copied_tokens = 0;
  for (const PageWrite& write : args.writes) {
    (write.target.sealed() ? sealed_tokens : copied_tokens) +=
        write.added + (write.source == write.target ? 0 : write.kept);
  }
  const int64_t values = int64_t{layer.heads} * (layer.key_dim + layer.value_dim);
  // Both passes share one lease, so that the second cannot fail after the first has written.
  const Workload work{std::ssize(args.writes) * layer.heads,
                      values * (4 * sealed_tokens + copied_tokens / 2),
                      BytesFor<PageBuffers>(layer)};
  machine.executor.ForEachInPasses(work, sealed_tokens > 0 ? 2 : 1,
                                   [&](int pass, int64_t item, Arena arena) {
                                     const PageWrite& write = args.writes[item / layer.heads];
                                     if (write.target.sealed() != (sealed_tokens > 0 && pass == 0))
                                       return;
                                     const PageWorker worker(machine.kernels, layer, arena);
                                     worker.Write(write, item % layer.heads, false, args.keys);
                                     if (!layer.values_in_keys)
                                       worker.Write(write, item % layer.heads, true, args.values);
                                   });
}

void ReadPages(Machine machine, const ReadArgs& args) {
  const LayerStorage& layer = *args.layer;
  const int64_t first_page = args.first / kPageTokens;
  const int64_t end = args.first + args.count;
  const Workload work{(CeilDiv(end, kPageTokens) - first_page) * layer.heads,
                      args.keys.elements() + args.values.elements(), BytesFor<PageBuffers>(layer)};
  machine.executor.ForEach(work, [&](int64_t item, Arena arena) {
    const int64_t page = first_page + item / layer.heads;
    const int64_t head = item % layer.heads;
    const int64_t first = std::max(args.first, page * kPageTokens);
    const int64_t count = std::min(end, (page + 1) * kPageTokens) - first;
    const PageWorker worker(machine.kernels, layer, arena);
    for (const Tensor* out : {&args.keys, &args.values}) {
      if (!out->given()) continue;
      const Part part(layer, args.table[page], head, out == &args.values);
      const FloatRows rows = worker.Decode(part, first % kPageTokens, count);
      for (int64_t i = 0; i < count; ++i) {
        machine.kernels.narrow(out->type, rows.Row(i), out->width(),
                               out->At(first - args.first + i, head));
      }
    }
  });
}

}  // namespace kvs::cpu
