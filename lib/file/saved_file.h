// An open file with a checked header. Every read verifies its checksums and contents.
#pragma once

#include "file/descriptions.h"
#include "file/progress.h"

namespace kvs {

class SavedFile {
 public:
  // Only Open's errors name the file.
  static StatusOr<SavedFile> Open(ByteSource source);

  const ByteSource& source() const { return source_; }
  const Manifest& manifest() const { return manifest_; }
  const Outline& outline() const { return outline_; }
  int64_t PageBytes() const;

  // Reads a whole tensor, which the file has.
  Status ReadTensor(const std::string& name, std::span<uint8_t> to) const;
  Status Verify(Progress progress) const { return VerifySections(progress, true); }
  // Verifies every tensor but the pages.
  Status VerifyTables() const { return VerifySections({}, false); }
  // `chains` must have the same extents as the file's.
  Status ReadPages(Backend& backend, std::span<const SavedChain> chains, Progress progress,
                   Stream stream) const;

 private:
  // Reads chunk number `chunk` of a batch. Several threads may call it at once.
  using ChunkReader = absl::FunctionRef<Status(int64_t chunk, std::span<uint8_t> to)>;
  using BatchVisitor = absl::FunctionRef<Status(int64_t first_chunk, int64_t chunks, ChunkReader)>;

  explicit SavedFile(ByteSource source) : source_(std::move(source)) {}

  Status ReadHeader();
  Status Describe(Header header);
  Status VerifySections(Progress progress, bool pages) const;
  Status ForEachBatch(const Section& section, Progress& progress, BatchVisitor visit) const;
  // Reads each chunk to the place that `place` gives for its offset in the tensor.
  Status ReadOnHost(const Section& section, Progress& progress,
                    absl::FunctionRef<uint8_t*(int64_t offset)> place) const;

  ByteSource source_;
  int64_t header_bytes_ = 0;
  Outline outline_;
  Manifest manifest_;
  std::vector<Section> sections_;
};

}  // namespace kvs
