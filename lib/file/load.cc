#include "file/load.h"

#include <algorithm>

namespace kvs {
namespace {

Status CheckIdentity(const Manifest& manifest, FileKind kind, const LoadOptions& options) {
  if (manifest.kind != kind)
    return FailedPrecondition("its kind is \"%s\", not \"%s\"", NameOf(manifest.kind),
                              NameOf(kind));
  const auto check = [](const char* name, std::string_view saved, std::string_view asked) {
    if (saved == asked) return OkStatus();
    return FailedPrecondition("it was saved with %s %s, but %s is %s", name, Quoted(saved), name,
                              Quoted(asked));
  };
  KVS_TRY(check("model", manifest.labels.model, options.model));
  return check("adapter", manifest.labels.adapter, options.adapter);
}

Status CheckSameLayers(const SavedFile& file, const LayerSet& layers) {
  const std::vector<LayerSpec>& saved = file.outline().layers->specs();
  if (saved.size() != layers.specs().size())
    return FailedPrecondition("it has %d layers, but the cache has %d", saved.size(),
                              layers.specs().size());
  for (size_t layer = 0; layer < saved.size(); ++layer) {
    KVS_TRY(CheckSameRope(file.outline(), layers, layer));
    const Record theirs = ShapeRecord(saved[layer]);
    const Record ours = ShapeRecord(layers.specs()[layer]);
    if (theirs == ours) continue;
    for (const Record* record : {&theirs, &ours}) {
      for (const auto& [name, value] : *record) {
        if (FieldText(theirs, name) == FieldText(ours, name)) continue;
        return FailedPrecondition("its layers[%d].%s is %s, but the cache's is %s", layer, name,
                                  FieldText(theirs, name), FieldText(ours, name));
      }
    }
  }
  const Manifest& manifest = file.manifest();
  if (manifest.recent_type != layers.options().recent_type) {
    return FailedPrecondition("its recent_format is %s, but the cache's is %s",
                              NameOf(manifest.recent_type), NameOf(layers.options().recent_type));
  }
  if (manifest.seed == layers.options().seed) return OkStatus();
  return FailedPrecondition("its seed is %d, but the cache's is %d", manifest.seed,
                            layers.options().seed);
}

Status CheckSameTables(const SavedFile& file, const CodecSet& codecs) {
  for (const Table& table : TablesOf(codecs)) {
    std::vector<float> saved(table.values.size());
    KVS_TRY(file.ReadTensor(table.name, BytesOf(std::span(saved))));
    if (!std::ranges::equal(saved, table.values))
      return FailedPrecondition("its %s differs from the one that this library makes", table.name);
  }
  return OkStatus();
}

bool LoadingEvicts(const SavedFile& file, Cache& cache) {
  const Cache::LockedPool pool(cache);
  const int64_t missing = file.PageBytes() - pool->bytes_free();
  return missing > 0 && missing <= pool->bytes_evictable();
}

// A trained codebook comes from the file, and is not trained again.
StatusOr<std::unique_ptr<DeviceCodec>> CodecOfFile(const SavedFile& file, Backend& backend,
                                                   const Format& format, int64_t dim) {
  const uint64_t seed = file.manifest().seed;
  if (format.encoding != Encoding::kFibTrained) return PrepareCodec(backend, format, dim, seed);
  Codec codec;
  codec.format = format;
  codec.dim = static_cast<int>(dim);
  codec.seed = seed;
  codec.rotation = Rotation(codec.dim, seed);
  codec.codebook.resize(int64_t{format.codewords} * format.block_size);
  KVS_TRY(file.ReadTensor(CodebookName(format, dim), BytesOf(std::span(codec.codebook))));
  return backend.Prepare(std::move(codec));
}

}  // namespace

Status LoadSequence(const SavedFile& file, const LoadOptions& options, Sequence& sequence,
                    Stream stream) {
  Cache& cache = sequence.cache();
  KVS_TRY(CheckIdentity(file.manifest(), FileKind::kSequence, options));
  KVS_TRY(CheckSameLayers(file, cache.layers()));
  // A damaged file or a cancelled load must not evict stored prefixes. So a load that would evict
  // verifies the whole file first; only that pass reports progress and can be cancelled.
  const bool evicts = LoadingEvicts(file, cache);
  KVS_TRY(evicts ? file.Verify(options.progress) : file.VerifyTables());
  KVS_TRY(CheckSameTables(file, cache.layers().codecs()));
  std::vector<ChainExtent> extents;
  for (const SavedChain& chain : file.manifest().chains) extents.push_back(chain.extent);
  KVS_TRY(sequence.Allocate(extents, file.manifest().labels.Names()));
  return file.ReadPages(cache.backend(), DescribeSequence(sequence).chains,
                        evicts ? Progress() : options.progress, stream);
}

StatusOr<Index> LoadKeySet(const SavedFile& file, const LoadOptions& options,
                           const std::shared_ptr<Backend>& backend, Stream stream) {
  KVS_TRY(CheckIdentity(file.manifest(), FileKind::kIndex, options));
  KVS_TRY(file.VerifyTables());
  const KeySet& outline = *file.outline().keys;
  const auto make = [&](const Format& format, int64_t dim) {
    return CodecOfFile(file, *backend, format, dim);
  };
  KVS_ASSIGN(auto keys, KeySet::Describe(outline.shape(), outline.options(), make));
  KVS_TRY(CheckSameTables(file, keys->codecs()));
  KVS_TRY(keys->Allocate(*backend));
  const Manifest target = DescribeKeySet(*keys, {0, outline.shape().heads}, 0);
  KVS_TRY(file.ReadPages(*backend, target.chains, options.progress, stream));
  return Index(backend, std::move(keys), file.outline().layer);
}

}  // namespace kvs
