#include "borrowed.h"
#include "file/load.h"
#include "file/writer.h"
#include "handles.h"
#include "layers.h"
#include "structs.h"

using kvs::CheckPath;
using kvs::FileWriter;
using kvs::NotNull;
using kvs::Status;
using kvs::StatusOr;

struct kvs_file {
  kvs::SavedFile file;
  std::string layers;
  std::vector<kvs_metadata> metadata;
};

namespace {

static_assert(KVS_FILE_VERSION == kvs::kFileVersion);

StatusOr<kvs::Labels> LabelsOf(const kvs_save_options& options) {
  size_t left = kvs::kMaxLabelBytes;
  const auto copy = [&](const char* text, const char* name) -> StatusOr<std::string> {
    const StatusOr<std::string_view> view = kvs::TextOf(text, name, left);
    if (!view.ok()) {
      return kvs::Invalid("%s is too long; model, adapter and metadata may have %d bytes in all",
                          name, kvs::kMaxLabelBytes);
    }
    left -= view->size();
    return std::string(*view);
  };
  kvs::Labels labels;
  KVS_ASSIGN(labels.model, copy(options.model, "model"));
  KVS_ASSIGN(labels.adapter, copy(options.adapter, "adapter"));
  KVS_ASSIGN(const auto items, kvs::ArrayOf(options.metadata, "metadata", options.metadata_count,
                                            "metadata_count", kvs::kMaxMetadataItems));
  for (const kvs_metadata& item : items) {
    if (item.key == nullptr || item.value == nullptr)
      return kvs::Invalid("metadata[%d] has a null key or value", &item - items.data());
    KVS_ASSIGN(std::string key, copy(item.key, "metadata"));
    KVS_ASSIGN(std::string value, copy(item.value, "metadata"));
    if (!labels.metadata.emplace(std::move(key), std::move(value)).second)
      return kvs::Invalid("metadata has the key %s twice", kvs::Quoted(item.key));
  }
  return labels;
}

struct Saving {
  FileWriter writer;
  kvs::Progress progress;
};

StatusOr<Saving> PrepareSave(kvs::Backend& backend, kvs::Manifest manifest,
                             const kvs::SequenceNames& kept, const kvs_save_options& given) {
  KVS_ASSIGN(kvs::Labels labels, LabelsOf(given));
  KVS_ASSIGN(const kvs::SequenceNames names, kept.With(labels.Names()));
  labels.SetNames(names.Over({}));
  KVS_ASSIGN(const auto token_ids, kvs::ArrayOf(given.token_ids, "token_ids", given.token_count,
                                                "token_count", kvs::kMaxTokens));
  KVS_ASSIGN(FileWriter writer,
             FileWriter::Make(backend, std::move(manifest), std::move(labels), token_ids));
  return Saving{std::move(writer), {given.progress, given.progress_data}};
}

StatusOr<Saving> PrepareSave(const kvs_sequence* sequence, const kvs_save_options* options,
                             kvs::Stream stream) {
  KVS_TRY(NotNull(sequence, "sequence"));
  const kvs::Sequence& inner = *sequence->sequence;
  KVS_TRY(inner.CheckNotInStep());
  KVS_ASSIGN(const kvs_save_options given, kvs::ReadStruct(options, "options"));
  KVS_ASSIGN(kvs::Manifest manifest, kvs::DescribeSequenceFrom(inner, given.start, stream));
  return PrepareSave(inner.cache().backend(), std::move(manifest), inner.names(), given);
}

StatusOr<Saving> PrepareSave(const kvs_index* index, const kvs_save_options* options, kvs::Stream) {
  KVS_TRY(NotNull(index, "index"));
  KVS_ASSIGN(const kvs_save_options given, kvs::ReadStruct(options, "options"));
  if (given.start != 0) return kvs::Invalid("start is %d; an index is saved whole", given.start);
  const kvs::Index& inner = index->index;
  if (inner.key_set() == nullptr)
    return kvs::FailedPrecondition(
        "index is a view of a sequence; save the sequence, which includes it");
  const kvs::IndexView view = inner.View();
  return PrepareSave(
      *inner.backend(),
      kvs::DescribeKeySet(*inner.key_set(), {view.first_head, view.heads}, inner.layer()),
      index->names, given);
}

template <class Handle>
kvs_error* SaveToFile(const Handle* handle, const char* path, const kvs_save_options* options,
                      void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(CheckPath(path));
    KVS_ASSIGN(const Saving saving, PrepareSave(handle, options, stream));
    return saving.writer.ToFile(path, saving.progress, stream);
  });
}

template <class Handle>
kvs_error* SaveToMemory(const Handle* handle, void* buffer, int64_t capacity,
                        const kvs_save_options* options, void* stream, int64_t* bytes) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(NotNull(bytes, "bytes"));
    KVS_ASSIGN(const Saving saving, PrepareSave(handle, options, stream));
    *bytes = saving.writer.bytes();
    if (buffer == nullptr) return kvs::OkStatus();
    if (capacity < *bytes)
      return kvs::Invalid("capacity is %d; it needs %d bytes", capacity, *bytes);
    return saving.writer.ToMemory(static_cast<uint8_t*>(buffer), saving.progress, stream);
  });
}

StatusOr<std::unique_ptr<kvs_file>> FileHandle(kvs::ByteSource source) {
  KVS_ASSIGN(kvs::SavedFile file, kvs::SavedFile::Open(std::move(source)));
  auto made = std::make_unique<kvs_file>(kvs_file{std::move(file), {}, {}});
  const kvs::Manifest& manifest = made->file.manifest();
  made->layers = kvs::EncodeRecords(manifest.records);
  for (const auto& [key, value] : manifest.labels.metadata)
    made->metadata.push_back({key.c_str(), value.c_str()});
  return made;
}

StatusOr<kvs::LoadOptions> LoadOptionsOf(const kvs_load_options* options) {
  KVS_ASSIGN(const kvs_load_options given, kvs::ReadStruct(options, "options"));
  kvs::LoadOptions result;
  KVS_ASSIGN(result.model, kvs::TextOf(given.model, "model", kvs::kMaxLabelBytes));
  KVS_ASSIGN(result.adapter, kvs::TextOf(given.adapter, "adapter", kvs::kMaxLabelBytes));
  result.progress = {given.progress, given.progress_data};
  if (given.onto != nullptr) result.onto = given.onto->sequence.get();
  return result;
}

Status AboutFile(const kvs_file* file, const Status& status) {
  return kvs::About(file->file.source().subject(), status);
}

}  // namespace

kvs_error* kvs_sequence_save(const kvs_sequence* sequence, const char* path,
                             const kvs_save_options* options, void* stream) {
  return SaveToFile(sequence, path, options, stream);
}

kvs_error* kvs_sequence_save_to_memory(const kvs_sequence* sequence, void* buffer, int64_t capacity,
                                       const kvs_save_options* options, void* stream,
                                       int64_t* bytes) {
  return SaveToMemory(sequence, buffer, capacity, options, stream, bytes);
}

kvs_error* kvs_index_save(const kvs_index* index, const char* path, const kvs_save_options* options,
                          void* stream) {
  return SaveToFile(index, path, options, stream);
}

kvs_error* kvs_index_save_to_memory(const kvs_index* index, void* buffer, int64_t capacity,
                                    const kvs_save_options* options, void* stream, int64_t* bytes) {
  return SaveToMemory(index, buffer, capacity, options, stream, bytes);
}

kvs_error* kvs_file_open(const char* path, kvs_file** file) {
  return kvs::Create(file, "file", [&]() -> StatusOr<std::unique_ptr<kvs_file>> {
    KVS_TRY(CheckPath(path));
    KVS_ASSIGN(kvs::ByteSource source, kvs::ByteSource::Open(path));
    return FileHandle(std::move(source));
  });
}

kvs_error* kvs_file_open_memory(const void* buffer, int64_t bytes, kvs_file** file) {
  return kvs::Create(file, "file", [&]() -> StatusOr<std::unique_ptr<kvs_file>> {
    KVS_ASSIGN(const auto memory, kvs::ArrayOf(static_cast<const uint8_t*>(buffer), "buffer", bytes,
                                               "bytes", kvs::kInt64Max));
    return FileHandle(kvs::ByteSource(memory));
  });
}

void kvs_file_destroy(kvs_file* file) { delete file; }

kvs_error* kvs_file_get_info(const kvs_file* file, kvs_file_info* info) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(NotNull(file, "file"));
    const kvs::Manifest& manifest = file->file.manifest();
    return kvs::WriteStruct({.struct_size = 0,
                             .kind = static_cast<int32_t>(manifest.kind),
                             .version = manifest.version,
                             .bytes = file->file.source().size(),
                             .page_bytes = file->file.PageBytes(),
                             .tokens = file->file.outline().tokens,
                             .model = manifest.labels.model.c_str(),
                             .adapter = manifest.labels.adapter.c_str(),
                             .metadata = file->metadata.data(),
                             .metadata_count = std::ssize(file->metadata),
                             .token_count = manifest.token_count,
                             .layers = file->layers.c_str(),
                             .recent_format = manifest.kind == kvs::FileKind::kSequence
                                                  ? kvs::NameOf(manifest.settings.recent_type)
                                                  : "",
                             .seed = manifest.settings.seed,
                             .start = manifest.start},
                            info, "info");
  });
}

kvs_error* kvs_file_read_token_ids(const kvs_file* file, int32_t* token_ids, int64_t capacity) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(NotNull(file, "file"));
    const int64_t count = file->file.manifest().token_count;
    if (capacity < count)
      return kvs::Invalid("capacity is %d; the file has %d ids", capacity, count);
    if (count == 0) return kvs::OkStatus();
    KVS_TRY(NotNull(token_ids, "token_ids"));
    return AboutFile(
        file, file->file.ReadTensor(kvs::kTokenIdsName, kvs::BytesOf(std::span(token_ids, count))));
  });
}

kvs_error* kvs_file_verify(const kvs_file* file, kvs_progress_fn progress, void* progress_data) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(NotNull(file, "file"));
    return AboutFile(file, file->file.Verify({progress, progress_data}));
  });
}

kvs_error* kvs_sequence_load(kvs_cache* cache, const kvs_file* file,
                             const kvs_load_options* options, void* stream,
                             kvs_sequence** sequence) {
  return kvs::Create(sequence, "sequence", [&]() -> StatusOr<std::unique_ptr<kvs_sequence>> {
    KVS_TRY(NotNull(cache, "cache"));
    KVS_TRY(NotNull(file, "file"));
    KVS_ASSIGN(const kvs::LoadOptions given, LoadOptionsOf(options));
    auto made = kvs::EmptySequence(cache->cache);
    KVS_TRY(AboutFile(file, kvs::LoadSequence(file->file, given, *made->sequence, stream)));
    return made;
  });
}

kvs_error* kvs_sequence_move(kvs_sequence* sequence, kvs_cache* cache, const kvs_sequence* onto,
                             void* stream, void* cache_stream) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(NotNull(sequence, "sequence"));
    KVS_TRY(NotNull(cache, "cache"));
    const kvs::Sequence& source = *sequence->sequence;
    KVS_TRY(source.CheckNotUndoable());
    if (&source.cache() == cache->cache.get()) return kvs::OkStatus();
    auto moved = std::make_shared<kvs::Sequence>(cache->cache);
    kvs::Sequence* prefix = onto != nullptr ? onto->sequence.get() : nullptr;
    const Status status = kvs::CopySequence(source, stream, prefix, *moved, cache_stream);
    if (!status.ok()) return kvs::About("the sequence", status);
    sequence->sequence = std::move(moved);
    return kvs::OkStatus();
  });
}

kvs_error* kvs_cache_create_for_file(kvs_context* context, const kvs_file* file,
                                     const kvs_cache_options* options, kvs_cache** cache) {
  return kvs::Create(cache, "cache", [&]() -> StatusOr<std::unique_ptr<kvs_cache>> {
    KVS_TRY(NotNull(context, "context"));
    KVS_TRY(NotNull(file, "file"));
    KVS_ASSIGN(const kvs::CacheOptions given,
               kvs::CacheOptionsOf(options, file->file.manifest().settings));
    auto made = kvs::MakeCacheFor(file->file, context->backend, given);
    KVS_TRY(AboutFile(file, made.status()));
    return std::make_unique<kvs_cache>(kvs_cache{*std::move(made)});
  });
}

kvs_error* kvs_index_load(kvs_context* context, const kvs_file* file,
                          const kvs_load_options* options, void* stream, kvs_index** index) {
  return kvs::Create(index, "index", [&]() -> StatusOr<std::unique_ptr<kvs_index>> {
    KVS_TRY(NotNull(context, "context"));
    KVS_TRY(NotNull(file, "file"));
    KVS_ASSIGN(const kvs::LoadOptions given, LoadOptionsOf(options));
    StatusOr<kvs::Index> loaded = kvs::LoadKeySet(file->file, given, context->backend, stream);
    KVS_TRY(AboutFile(file, loaded.status()));
    KVS_ASSIGN(auto names, kvs::SequenceNames().With(file->file.manifest().labels.Names()));
    return std::make_unique<kvs_index>(kvs_index{*std::move(loaded), std::move(names)});
  });
}
