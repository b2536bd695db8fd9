#include "cpu/pages.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/entry_pages.h"

namespace kvs::cpu {
namespace {

enum class Side : uint8_t { kKeys, kValues, kIndex };

const DeviceCodec* CodecOf(const PageKind& kind, Side side) {
  return side == Side::kKeys ? kind.keys : side == Side::kValues ? kind.values : kind.index;
}

const SideLayout& LayoutOf(const PageKind& kind, Side side) {
  return side == Side::kKeys     ? kind.layout.keys
         : side == Side::kValues ? kind.layout.values
                                 : kind.layout.index;
}

// One side of one head of one page.
struct Part {
  Part(const LayerStorage& layer, PageRef page, int64_t head, Side side)
      : codec(CpuCodec::Of(CodecOf(layer.KindOf(page), side))),
        layout(LayoutOf(layer.KindOf(page), side)),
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

class PageWorker {
 public:
  PageWorker(const Kernels& kernels, const LayerStorage& layer, const PageBuffers& buffers)
      : kernels_(kernels), layer_(layer), buffers_(buffers) {}

  // Decodes `count` tokens from `first` on.
  FloatRows Decode(const Part& part, int64_t first, int64_t count) const {
    DecodeRows(kernels_, part.codec, part.From(first), count, buffers_);
    const FloatRows rows = buffers_.Rows(count);
    if (part.mean() != nullptr) AddMean(part, rows, 1);
    return rows;
  }

  void Write(const PageWrite& write, int64_t head, Side side, const Tensor& input) const {
    const PageKind& kind = layer_.KindOf(write.target);
    const DeviceCodec* codec = CodecOf(kind, side);
    const bool encodes = codec != nullptr && codec->codec().format.compressed();
    const bool indexes = side == Side::kKeys && kind.index != nullptr;
    // Tokens always pass through the unsealed type, so the bytes do not depend on the chunking.
    const Codec& unsealed = CodecOf(layer_.kinds[0], side)->codec();
    uint8_t* verbatim =
        codec == nullptr || encodes ? nullptr : Part(layer_, write.target, head, side).Row(0);
    const Assembly assembly{unsealed.format.type(), unsealed.dim, verbatim, encodes || indexes};
    if (write.kept > 0 && write.source != write.target) {
      const Part source(layer_, write.source, head, side);
      if (source.format().compressed()) ClampTo(assembly.type, Decode(source, 0, write.kept));
      for (int token = 0; token < write.kept; ++token) {
        source.format().compressed() ? PlaceFloats(assembly, token)
                                     : Place(assembly, token, source.Row(token));
      }
    }
    for (int i = 0; i < write.added; ++i) {
      const uint8_t* from = input.At(write.first_row + i, head);
      if (input.type == assembly.type) {
        Place(assembly, write.kept + i, from);
        continue;
      }
      kernels_.widen(input.type, from, assembly.dim, Floats(write.kept + i));
      PlaceFloats(assembly, write.kept + i);
    }
    if (!assembly.wants_floats) return;

    const FloatRows rows = buffers_.Rows(write.kept + write.added);
    if (side == Side::kKeys)
      Centre(Part(layer_, write.target, head, indexes ? Side::kIndex : side), rows);
    // Only an index of its own has a last page that is sealed before it is full.
    std::fill(Floats(rows.count), Floats(kPageTokens), 0.0F);
    if (indexes) EncodeIndex(Part(layer_, write.target, head, Side::kIndex));
    if (encodes) Encode(Part(layer_, write.target, head, side), side == Side::kKeys);
  }

 private:
  // Where a page's tokens go as they arrive: into the page as they are, into floats, or both.
  struct Assembly {
    Type type;
    int64_t dim;
    uint8_t* verbatim;
    bool wants_floats;
  };

  float* Floats(int64_t token) const { return buffers_.floats + token * buffers_.stride; }

  // `row` has the assembly's type.
  void Place(const Assembly& to, int64_t token, const uint8_t* row) const {
    const int64_t bytes = to.dim * SizeOf(to.type);
    if (to.verbatim != nullptr) std::memcpy(to.verbatim + token * bytes, row, bytes);
    if (to.wants_floats) kernels_.widen(to.type, row, to.dim, Floats(token));
  }

  // A token that fitted in f16 can decode to a little more.
  static void ClampTo(Type type, FloatRows rows) {
    if (type != Type::kF16) return;
    for (float& value : std::span(rows.data, rows.count * rows.stride))
      value = std::clamp(value, -kF16Max, kF16Max);
  }

  void PlaceFloats(const Assembly& to, int64_t token) const {
    kernels_.narrow(to.type, Floats(token), to.dim, buffers_.bytes);
    Place(to, token, buffers_.bytes);
  }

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
    const float share = 1 / static_cast<float>(rows.count);
    for (int64_t token = 0; token < rows.count && !layer_.zero_means; ++token) {
      const float* row = rows.Row(token);
      for (int64_t i = 0; i < dim; ++i) buffers_.mean[i] += row[i] * share;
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

  void Encode(const Part& part, bool search_gains) const {
    const FloatRows rows = buffers_.Rows(kPageTokens);
    if (!part.format().fib()) return EncodeFp8(part, rows);
    kernels_.encode(part.codec, {ScaleRule::kUnbiased, search_gains}, rows, part.From(0),
                    buffers_.scratch);
  }

  void EncodeIndex(const Part& part) const {
    const bool transposed = IsScannedByTables(part.codec.codec());
    CodeRows out = part.From(0);
    if (transposed) out.codes = buffers_.index_rows;
    kernels_.encode(part.codec, kIndexRule, buffers_.Rows(kPageTokens), out, buffers_.scratch);
    uint8_t* column = part.Row(0);
    for (int64_t byte = 0; transposed && byte < out.code_stride; ++byte) {
      for (int64_t token = 0; token < kPageTokens; ++token)
        *column++ = out.codes[token * out.code_stride + byte];
    }
  }

  const Kernels& kernels_;
  const LayerStorage& layer_;
  const PageBuffers& buffers_;
};

}  // namespace

void WritePages(Machine machine, const WriteArgs& args) {
  const LayerStorage& layer = *args.layer;
  if (layer.kinds[0].layout.entries) return WriteEntryPages(machine, args);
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
  machine.executor.ForEachInPasses(
      work, sealed_tokens > 0 ? 2 : 1, [&](int pass, int64_t item, Arena arena) {
        const PageWrite& write = args.writes[item / layer.heads];
        if (write.target.sealed() != (sealed_tokens > 0 && pass == 0)) return;
        const PageBuffers buffers(arena, layer);
        const PageWorker worker(machine.kernels, layer, buffers);
        worker.Write(write, item % layer.heads, Side::kKeys, args.keys);
        if (args.values.given())
          worker.Write(write, item % layer.heads, Side::kValues, args.values);
      });
}

void ReadPages(Machine machine, const ReadArgs& args) {
  const LayerStorage& layer = *args.layer;
  if (layer.kinds[0].layout.entries) return ReadEntryPages(machine, args);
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
    const PageWorker worker(machine.kernels, layer, buffers);
    for (const Tensor* out : {&args.keys, &args.values}) {
      if (!out->given()) continue;
      const Part part(layer, args.table[page], head,
                      out == &args.values ? Side::kValues : Side::kKeys);
      const FloatRows rows = worker.Decode(part, first % kPageTokens, count);
      for (int64_t i = 0; i < count; ++i) {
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
      for (int64_t byte = 0; byte < part.layout.row_bytes; ++byte) {
        buffers.bytes[byte] =
            transposed ? part.Row(0)[byte * kPageTokens + slot] : part.Row(slot)[byte];
      }
      for (int64_t block = 0; args.codes.given() && block < codec.blocks(); ++block) {
        StoreUnaligned(UnpackCode(buffers.bytes, block, codec.format.code_bits()),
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

const float* DecodeValue(const Kernels& kernels, const LayerStorage& layer, PageRef page,
                         int64_t head, int64_t slot, const PageBuffers& buffers) {
  return PageWorker(kernels, layer, buffers)
      .Decode(Part(layer, page, head, Side::kValues), slot, 1)
      .data;
}

}  // namespace kvs::cpu
