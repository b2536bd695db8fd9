#include "file/load.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "file/pages/chain_loader.h"
#include "file/pages/gather.h"

namespace kvs {
namespace {

Status CheckKind(const Manifest& manifest, FileKind kind) {
  if (manifest.kind == kind) return OkStatus();
  return FailedPrecondition("its kind is \"%s\", not \"%s\"", NameOf(manifest.kind), NameOf(kind));
}

Status CheckIdentity(const Manifest& manifest, FileKind kind, const LoadOptions& options) {
  KVS_TRY(CheckKind(manifest, kind));
  const auto check = [](const char* name, std::string_view saved, std::string_view asked) {
    if (saved == asked) return OkStatus();
    return FailedPrecondition("it was saved with %s %s, but %s is %s", name, Quoted(saved), name,
                              Quoted(asked));
  };
  KVS_TRY(check("model", manifest.labels.model, options.model));
  return check("adapter", manifest.labels.adapter, options.adapter);
}

Status CheckSameSettings(const CacheOptions& saved, const CacheOptions& ours) {
  if (saved.recent_type != ours.recent_type) {
    return FailedPrecondition("its recent_format is %s, but the cache's is %s",
                              NameOf(saved.recent_type), NameOf(ours.recent_type));
  }
  if (saved.seed == ours.seed) return OkStatus();
  return FailedPrecondition("its seed is %d, but the cache's is %d", saved.seed, ours.seed);
}

Record ShapeWithoutIndex(LayerSpec spec) {
  spec.index.reset();
  return ShapeRecord(spec);
}

Status CheckSameLayers(const PageSource& source, const LayerSet& layers) {
  const std::vector<LayerSpec>& saved = source.layers.specs();
  if (saved.size() != layers.specs().size())
    return FailedPrecondition("it has %d layers, but the cache has %d", saved.size(),
                              layers.specs().size());
  for (size_t layer = 0; layer < saved.size(); ++layer) {
    KVS_TRY(CheckSameRope(source.layers, source.in_place, layers, layer));
    const Record theirs = ShapeWithoutIndex(saved[layer]);
    const Record ours = ShapeWithoutIndex(layers.specs()[layer]);
    if (theirs == ours) continue;
    for (const Record* record : {&theirs, &ours}) {
      for (const auto& [name, value] : *record) {
        if (FieldText(theirs, name) == FieldText(ours, name)) continue;
        return FailedPrecondition("its layers[%d].%s is %s, but the cache's is %s", layer, name,
                                  FieldText(theirs, name), FieldText(ours, name));
      }
    }
  }
  return CheckSameSettings(source.layers.options(), layers.options());
}

Status CheckSameTables(const SavedFile& file, const CodecSet& codecs) {
  for (const Table& table : TablesOf(codecs)) {
    if (file.FindSection(table.name) == nullptr) continue;  // An index that is to be built.
    std::vector<float> saved(table.values.size());
    KVS_TRY(file.ReadTensor(table.name, BytesOf(std::span(saved))));
    if (!std::ranges::equal(saved, table.values))
      return FailedPrecondition("its %s differs from the one that this library makes", table.name);
  }
  return OkStatus();
}

// A save may give a model and an adapter to a sequence that had no names, and so had its prefix.
Status CheckOnto(const Sequence& onto, const Cache& cache, const Prompt& names, int64_t start) {
  if (&onto.cache() != &cache) return Invalid("onto is a sequence of another cache");
  KVS_TRY(onto.CheckNotUndoable());
  const SequenceNames kept = onto.names();
  const Prompt theirs = kept.Over({});
  const bool unnamed = theirs.names == Prompt().names;
  for (size_t field = unnamed ? kSaltName : kModelName; field < kPromptNames; ++field) {
    if (theirs.names[field] != names.names[field])
      return FailedPrecondition("its %s differs from that of onto", kPromptFields[field]);
  }
  for (const Content& content : theirs.contents) {
    if (content.first < start && std::ranges::find(names.contents, content) == names.contents.end())
      return FailedPrecondition("onto has other contents at position %d", content.first);
  }
  return OkStatus();
}

// Gives an empty sequence the store's hit for the file's token ids, if there is one.
Status FindStoredPrefix(const SavedFile& file, Sequence& hit) {
  Cache& cache = hit.cache();
  const auto store_is_empty = [&] {
    const Cache::LockedPool pool(cache);
    return cache.prefixes().size() == 0;
  };
  std::vector<int32_t> ids(std::min(file.manifest().token_count, file.outline().tokens));
  if (ids.empty() || store_is_empty()) return OkStatus();
  KVS_TRY(file.ReadRows(*file.FindSection(kTokenIdsName), {0, std::ssize(ids)},
                        BytesOf(std::span(ids)).data()));
  Prompt prompt = file.manifest().labels.Names();
  prompt.token_ids = ids;
  const Cache::LockedPool pool(cache);
  return cache.prefixes().Peek(cache.backend(), *pool, prompt, hit.chains());
}

// Adds or drops a reference to each shared page.
void ForEachShared(Cache& cache, std::span<const LoadedChain> chains,
                   void (PagePool::*change)(int, uint32_t)) {
  const Cache::LockedPool pool(cache);
  for (size_t stored = 0; stored < chains.size(); ++stored) {
    for (const PageRef page : chains[stored].shared) {
      if (page.exists()) (*pool.*change)(cache.stored_layers()[stored].ClassOf(page), page.id());
    }
  }
}

bool LoadingEvicts(Cache& cache, std::span<const LoadedChain> chains) {
  int64_t bytes = 0;
  for (size_t stored = 0; stored < chains.size(); ++stored)
    bytes = SaturatingAdd(bytes, cache.stored_layers()[stored].Bytes(chains[stored].NewPages()));
  return Cache::LockedPool(cache)->MayEvict(bytes);
}

// The source's layers have been checked.
Status LoadChains(const PageSource& source, Sequence* onto, Progress progress, Sequence& sequence,
                  Stream stream) {
  Cache& cache = sequence.cache();
  const Prompt names = source.manifest.labels.Names();
  std::optional<Sequence> hit;
  if (onto != nullptr) {
    KVS_TRY(CheckOnto(*onto, cache, names, source.manifest.start));
  } else if (source.manifest.start > 0) {
    return FailedPrecondition(
        "it is partial: it was saved with start %d, so onto must give the prefix that it leaves "
        "out",
        source.manifest.start);
  } else if (source.file != nullptr) {
    KVS_TRY(FindStoredPrefix(*source.file, hit.emplace(sequence.shared_cache())));
  }
  const Sequence* prefix = hit && hit->LongestLength() > 0 ? &*hit : onto;

  std::vector<ChainLoader> loaders;
  std::vector<LoadedChain> chains;
  for (int stored = 0; stored < std::ssize(sequence.chains()); ++stored) {
    ChainLoader& loader = loaders.emplace_back(source, stored, cache, stream);
    if (prefix != nullptr) loader.FollowWindow(prefix->chains()[stored]);
    KVS_TRY(loader.Plan());
    if (prefix != nullptr) KVS_TRY(loader.Share(prefix->chains()[stored], progress));
    chains.push_back(loader.loaded());
  }
  // Hold only the pages that will be shared, so that the rest of a hit can be evicted.
  ForEachShared(cache, chains, &PagePool::Share);
  const absl::Cleanup release = [&] { ForEachShared(cache, chains, &PagePool::Release); };
  hit.reset();

  // A damaged file or a cancelled load must not evict stored prefixes. So a load that would evict
  // verifies the whole file first; only that pass reports progress and can be cancelled.
  if (source.file != nullptr && LoadingEvicts(cache, chains)) {
    for (const ChainLoader& loader : loaders) KVS_TRY(loader.Verify(progress));
    progress = {};
  }
  KVS_TRY(sequence.Allocate(chains, names));
  for (size_t stored = 0; stored < loaders.size(); ++stored)
    KVS_TRY(loaders[stored].Fill(sequence.chains()[stored], progress));
  return onto != nullptr ? onto->RenewReservation(*Cache::LockedPool(cache)) : OkStatus();
}

// A trained codebook comes from the file, and is not trained again.
StatusOr<std::unique_ptr<DeviceCodec>> CodecOfFile(const SavedFile& file, Backend& backend,
                                                   const Format& format, int64_t dim) {
  const uint64_t seed = file.manifest().settings.seed;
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
  KVS_TRY(CheckIdentity(file.manifest(), FileKind::kSequence, options));
  const auto read = [&](const Section& section, RowRange rows, uint8_t* host) {
    return file.ReadRows(section, rows, host);
  };
  const PageSource source{file.manifest(),
                          *file.outline().layers,
                          file.outline().in_place,
                          file.sections(),
                          read,
                          &file};
  const LayerSet& layers = sequence.cache().layers();
  KVS_TRY(CheckSameLayers(source, layers));
  KVS_TRY(file.VerifyTables());
  KVS_TRY(CheckSameTables(file, layers.codecs()));
  Progress progress = options.progress;
  progress.total = file.source().size();
  KVS_TRY(progress.Advance(progress.total - file.PageBytes()));
  return LoadChains(source, options.onto, progress, sequence, stream);
}

Status CopySequence(const Sequence& source, Stream source_stream, Sequence* onto,
                    Sequence& sequence, Stream stream) {
  Manifest manifest = DescribeSequence(source);
  manifest.labels.SetNames(source.names().Over({}));
  const std::vector<Section> sections = SectionsOf(manifest);
  const auto read = [&](const Section& section, RowRange rows, uint8_t* host) {
    return GatherRows(source.cache().backend(), manifest.chains[section.chain], section, rows, host,
                      source_stream);
  };
  const PageSource pages{manifest, source.cache().layers(), source.TokensInPlace(), sections, read};
  KVS_TRY(CheckSameLayers(pages, sequence.cache().layers()));
  return LoadChains(pages, onto, {}, sequence, stream);
}

StatusOr<Index> LoadKeySet(const SavedFile& file, const LoadOptions& options,
                           const std::shared_ptr<Backend>& backend, Stream stream) {
  if (options.onto != nullptr) return Invalid("onto is given; only a sequence has a prefix");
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
  Progress progress = options.progress;
  progress.total = file.source().size();
  const auto on_device = SectionsOfChain(file.sections(), 0);
  int64_t bytes = 0;
  for (const Section& section : on_device) bytes += section.rows * section.row_bytes;
  KVS_TRY(progress.Advance(progress.total - bytes));
  for (const Section& section : on_device)
    KVS_TRY(file.ReadSection(*backend, section, target.chains[0], progress, stream));
  return Index(backend, std::move(keys), file.outline().layer);
}

StatusOr<std::shared_ptr<Cache>> MakeCacheFor(const SavedFile& file,
                                              std::shared_ptr<Backend> backend,
                                              CacheOptions options) {
  KVS_TRY(CheckKind(file.manifest(), FileKind::kSequence));
  KVS_TRY(CheckSameSettings(file.manifest().settings, options));
  if (options.budget_bytes == 0 && options.max_tokens == 0) {
    options.max_tokens = std::max<int64_t>(file.outline().tokens, 1);
    options.least_budget = file.PageBytes();
  }
  return Cache::Make(std::move(backend), file.outline().layers->specs(), options);
}

}  // namespace kvs
