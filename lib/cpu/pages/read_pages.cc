#include "cpu/pages/read_pages.h"

#include <algorithm>

#include "cpu/deepseek/entries.h"

namespace kvs::cpu {

FloatRows DecodeTokens(const Kernels& kernels, const LayerStorage& layer, const Part& part,
                       const float* divisors, RowRange slots, const PageBuffers& buffers) {
  DecodeRows(kernels, part.codec, part.From(slots.first), slots.count, buffers);
  const FloatRows rows = buffers.Rows(slots.count);
  if (part.mean() == nullptr) return rows;
  kernels.widen(layer.mean_type, part.mean(), part.dim(), buffers.mean);
  for (int64_t token = 0; token < rows.count; ++token) {
    const std::span row(rows.Row(token), part.dim());
    if (part.format().fib()) MultiplyByDivisors(divisors, row);
    for (size_t i = 0; i < row.size(); ++i) row[i] += buffers.mean[i];
  }
  return rows;
}

void ReadPages(Machine machine, const ReadArgs& args) {
  const LayerStorage& layer = *args.layer;
  if (layer.unsealed().layout.entries) return ReadEntryPages(machine, args);
  const int64_t first_page = args.first / kPageTokens;
  const int64_t end = args.first + args.count;
  const Workload work{(CeilDiv(end, kPageTokens) - first_page) * layer.heads,
                      args.keys.elements() + args.values.elements(), BytesFor<PageBuffers>(layer)};
  machine.executor.ForEach(work, [&](int64_t item, Arena arena) {
    const int64_t page = first_page + item / layer.heads;
    const int64_t head = item % layer.heads;
    const int64_t first = std::max(args.first, page * kPageTokens);
    const int64_t count = std::min(end, (page + 1) * kPageTokens) - first;
    const PageBuffers buffers(arena, layer);
    const float* divisors = DivisorsOfHead(args.divisors, head, layer.key_dim);
    const Turn turn(layer.rope, args.offsets != nullptr ? args.offsets[page] : 0);
    for (const Tensor* out : {&args.keys, &args.values}) {
      if (!out->given()) continue;
      const Part part(layer, args.table[page], head,
                      out == &args.values ? Side::kValues : Side::kKeys);
      const FloatRows rows = DecodeTokens(machine.kernels, layer, part, divisors,
                                          {first % kPageTokens, count}, buffers);
      for (int64_t i = 0; i < count; ++i) {
        if (out == &args.keys && turn.given()) {
          turn.Apply(rows.Row(i));
          ClampTo(out->type, std::span(rows.Row(i), out->width()));
        }
        machine.kernels.narrow(out->type, rows.Row(i), out->width(),
                               out->At(first - args.first + i, head));
      }
    }
  });
}

void ReadIndex(Machine machine, const IndexView& index, const IndexReadArgs& args) {
  const Codec& codec = index.codec().codec();
  const bool transposed = IsScannedByTables(codec);
  const Workload work{args.count, args.count * index.heads * codec.dim,
                      BytesFor<PageBuffers>(*index.layer)};
  machine.executor.ForEach(work, [&](int64_t row, Arena arena) {
    const PageBuffers buffers(arena, *index.layer);
    const int64_t slot = (args.first + row) % kPageTokens;
    for (int64_t head = 0; head < index.heads; ++head) {
      const Part part(*index.layer, index.Page((args.first + row) / kPageTokens),
                      index.first_head + head, Side::kIndex);
      const uint8_t* codes = transposed ? part.Row(0) + slot : part.Row(slot);
      for (int64_t block = 0; args.codes.given() && block < codec.blocks(); ++block) {
        StoreUnaligned(
            UnpackCode(codes, block, codec.format.code_bits(), transposed ? kPageTokens : 1),
            args.codes.At(row, head, block));
      }
      if (args.scales.given())
        StoreUnaligned(LoadFloat(Type::kBf16, part.From(slot).scales), args.scales.At(row, head));
      if (!args.means.given()) continue;
      machine.kernels.widen(index.layer->mean_type, part.mean(), codec.dim, buffers.mean);
      machine.kernels.narrow(args.means.type, buffers.mean, codec.dim, args.means.At(row, head));
    }
  });
}

const float* DecodeValue(const Kernels& kernels, const IndexView& index, int64_t position,
                         int64_t head, const PageBuffers& buffers) {
  const LayerStorage& layer = *index.layer;
  const Part part(layer, index.Page(position / kPageTokens), head, Side::kValues);
  return DecodeTokens(kernels, layer, part, DivisorsOfHead(index.divisors, head, layer.key_dim),
                      {position % kPageTokens, 1}, buffers)
      .data;
}

}  // namespace kvs::cpu
