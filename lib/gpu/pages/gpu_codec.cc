#include "gpu/pages/gpu_codec.h"

#include <cstring>

namespace kvs::gpu {

CodecView CodecViewOf(const Format& format, int64_t dim) {
  CodecView view{format};
  view.dim = static_cast<int>(dim);
  view.row_bytes = static_cast<int>(format.RowBytes(dim));
  view.block_size = format.block_size;
  view.codewords = format.codewords;
  view.code_bits = format.fib() ? format.code_bits() : 0;
  return view;
}

StatusOr<std::unique_ptr<DeviceCodec>> GpuCodec::Make(const Gpu& gpu, Codec given) {
  std::unique_ptr<GpuCodec> made(new GpuCodec(std::move(given)));
  const Codec& codec = made->codec();
  CodecView& view = made->view_;
  view = CodecViewOf(codec.format, codec.dim);
  view.scale_bytes = static_cast<int>(codec.scale_bytes());
  if (!codec.format.fib()) return made;

  std::vector<uint8_t> tables;
  const auto place = [&tables](const auto& table) {
    const auto* first = reinterpret_cast<const uint8_t*>(table.data());
    const int64_t offset = RoundUp(std::ssize(tables), 16);
    tables.resize(offset);
    tables.insert(tables.end(), first, first + table.size() * sizeof(table[0]));
    return offset;
  };
  const int64_t signs = place(codec.rotation.signs);
  const int64_t hartley = place(codec.rotation.hartley);
  const int64_t codebook = place(codec.codebook);
  const int64_t levels = place(codec.grid.levels);
  const bool named = view.on_grid();
  const bool scalars = codec.format.block_size == 1;
  const int64_t search = !named    ? 0
                         : scalars ? place(NearestScalars(codec))
                                   : place(GridEntries(codec));
  KVS_ASSIGN(made->tables_, gpu.CopyOf(tables.data(), std::ssize(tables)));

  const uint8_t* base = made->tables_.get();
  view.scanned_by_tables = IsScannedByTables(codec);
  view.span = codec.rotation.span;
  view.groups = codec.rotation.groups;
  view.signs = reinterpret_cast<const float*>(base + signs);
  view.hartley = reinterpret_cast<const float*>(base + hartley);
  view.codebook = reinterpret_cast<const float*>(base + codebook);
  if (!named) return made;

  view.levels = reinterpret_cast<const int16_t*>(base + levels);
  view.level_size = codec.level_size;
  view.widening = codec.grid.widening;
  if (scalars) {
    view.nearest_scalars = base + search;
  } else {
    view.grid_entries = reinterpret_cast<const GridEntry*>(base + search);
  }
  return made;
}

LayerView LayerViewOf(const LayerStorage& layer) {
  const auto kind_of = [](const PageKind& kind) {
    return PageKindView{kind.base, kind.layout, CodecViewOf(kind.keys), CodecViewOf(kind.values),
                        CodecViewOf(kind.index)};
  };
  return {layer.heads,
          layer.key_dim,
          layer.value_dim,
          layer.values_in_keys,
          layer.mean_type,
          layer.zero_means,
          {kind_of(layer.unsealed()), kind_of(layer.sealed())}};
}

}  // namespace kvs::gpu
