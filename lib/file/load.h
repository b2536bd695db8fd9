// Makes sequences and indexes from files.
#pragma once

#include <string_view>

#include "file/saved_file.h"
#include "index/index.h"

namespace kvs {

struct LoadOptions {
  std::string_view model;
  std::string_view adapter;
  Progress progress;
};

// `sequence` is empty. If this fails, it must be destroyed.
Status LoadSequence(const SavedFile& file, const LoadOptions& options, Sequence& sequence,
                    Stream stream);
StatusOr<Index> LoadKeySet(const SavedFile& file, const LoadOptions& options,
                           const std::shared_ptr<Backend>& backend, Stream stream);

}  // namespace kvs
