// An open file with a checked header. Every read verifies its checksums and contents.
#pragma once

#include "file/block_form.h"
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

  // The tables and the token ids come first, and then the chains in order.
  const std::vector<Section>& sections() const { return sections_; }

  const Section* FindSection(const std::string& name) const;  // Or null.
  Status ReadRows(const Section& section, RowRange rows, uint8_t* to) const;
  // Reads a whole tensor, which the file has.
  Status ReadTensor(const std::string& name, std::span<uint8_t> to) const;
  Status Verify(Progress progress) const { return VerifySections(progress, true); }
  // Verifies the tensors before the chains'.
  Status VerifyTables() const { return VerifySections({}, false); }
  // Reads a section of pages or divisors straight to the device, into a chain like the file's.
  Status ReadSection(Backend& backend, const Section& section, const SavedChain& chain,
                     Progress& progress, Stream stream) const;

 private:
  // Reads chunk number `chunk` of a batch. Several threads may call it at once.
  using ChunkReader = absl::FunctionRef<Status(int64_t chunk, std::span<uint8_t> to)>;
  using BatchVisitor = absl::FunctionRef<Status(int64_t first_chunk, int64_t chunks, ChunkReader)>;

  explicit SavedFile(ByteSource source) : source_(std::move(source)) {}

  Status ReadHeader();
  Status Describe(Header header);
  Status VerifySections(Progress progress, bool pages) const;
  Status ReadChecksums(const Section& section, int64_t first_chunk, std::span<uint64_t> to) const;
  Status ReadChunk(const Section& section, const BlockForm* form, int64_t chunk, uint64_t checksum,
                   std::span<uint8_t> to) const;
  int64_t OffsetOf(const Section& section, int64_t row) const {
    return header_bytes_ + section.tensor.begin + row * section.row_bytes;
  }
  Status ForEachBatch(const Section& section, Progress& progress, BatchVisitor visit) const;

  ByteSource source_;
  int64_t header_bytes_ = 0;
  Outline outline_;
  Manifest manifest_;
  std::vector<Section> sections_;
};

}  // namespace kvs
