// Makes sequences, indexes and caches from files, and sequences from those of other caches.
#pragma once

#include <string_view>

#include "file/saved_file.h"
#include "index/index.h"

namespace kvs {

struct LoadOptions {
  std::string_view model;
  std::string_view adapter;
  Progress progress;
  Sequence* onto = nullptr;
};

// `sequence` is empty. If this fails, it must be destroyed.
Status LoadSequence(const SavedFile& file, const LoadOptions& options, Sequence& sequence,
                    Stream stream);
// Likewise from `source`, whose device has `source_stream`.
Status CopySequence(const Sequence& source, Stream source_stream, Sequence* onto,
                    Sequence& sequence, Stream stream);
StatusOr<Index> LoadKeySet(const SavedFile& file, const LoadOptions& options,
                           const std::shared_ptr<Backend>& backend, Stream stream);

// `options` began as the file's settings. Without a capacity, it gets one that holds the file.
StatusOr<std::shared_ptr<Cache>> MakeCacheFor(const SavedFile& file,
                                              std::shared_ptr<Backend> backend,
                                              CacheOptions options);

}  // namespace kvs
