#include "gpu/pages/gpu_codec.h"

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

  view.scanned_by_tables = IsScannedByTables(codec);
  view.span = codec.rotation.span;
  view.groups = codec.rotation.groups;
  view.level_size = codec.level_size;
  view.widening = codec.grid.widening;

  // The tables share one allocation. Those that the format lacks stay null.
  const auto for_each_table = [&](auto visit) {
    visit(codec.rotation.signs, view.signs);
    visit(codec.rotation.hartley, view.hartley);
    visit(codec.codebook, view.codebook);
    visit(codec.grid.levels, view.levels);
    visit(codec.grid.entries, view.grid_entries);
    visit(codec.grid.nearest_scalars, view.nearest_scalars);
  };
  std::vector<uint8_t> bytes;
  for_each_table([&]<class T>(const std::vector<T>& table, const T*) {
    const auto* first = reinterpret_cast<const uint8_t*>(table.data());
    bytes.insert(bytes.end(), first, first + table.size() * sizeof(T));
    bytes.resize(RoundUp(std::ssize(bytes), alignof(GridEntry)));
  });
  KVS_ASSIGN(made->tables_, gpu.CopyOf(bytes.data(), std::ssize(bytes)));
  const uint8_t* next = made->tables_.get();
  for_each_table([&]<class T>(const std::vector<T>& table, const T*& on_device) {
    if (!table.empty()) on_device = reinterpret_cast<const T*>(next);
    next += RoundUp(table.size() * sizeof(T), alignof(GridEntry));
  });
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
          {kind_of(layer.unsealed()), kind_of(layer.sealed())},
          layer.rope};
}

}  // namespace kvs::gpu
