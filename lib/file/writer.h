// Writes a manifest and the pages that it points to.
#pragma once

#include "file/manifest.h"
#include "file/progress.h"

namespace kvs {

class FileWriter {
 public:
  static StatusOr<FileWriter> Make(Backend& backend, Manifest manifest, Labels labels,
                                   std::span<const int32_t> token_ids);

  int64_t bytes() const { return bytes_; }

  Status ToFile(const char* path, Progress progress, Stream stream) const;
  // `buffer` has room for bytes().
  Status ToMemory(uint8_t* buffer, Progress progress, Stream stream) const;

 private:
  using Sink = absl::FunctionRef<Status(int64_t offset, std::span<const uint8_t> bytes)>;

  FileWriter() = default;

  Status Write(Sink sink, Progress progress, Stream stream) const;
  Status WriteSection(const Section& section, Sink sink, Progress& progress, Stream stream) const;

  Backend* backend_ = nullptr;
  Manifest manifest_;
  std::span<const int32_t> token_ids_;
  std::vector<Section> sections_;
  std::string header_;
  int64_t bytes_ = 0;
};

}  // namespace kvs
