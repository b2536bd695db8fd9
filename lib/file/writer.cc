#include "file/writer.h"

#include <optional>

#include "file/block_form.h"
#include "file/checksum.h"

namespace kvs {

// Brings a section's chunks to the host, one at a time.
class FileWriter::PageGatherer {
 public:
  PageGatherer(const SavedChain& chain, const Section& section)
      : chain_(chain),
        section_(section),
        form_(*chain.storage, section.part != ChainPart::kUnsealed),
        staging_(
            std::make_unique_for_overwrite<uint8_t[]>(section.Rows(0).count * section.row_bytes)) {}

  StatusOr<std::span<const uint8_t>> Gather(Backend& backend, RowRange rows, Stream stream) {
    addresses_.resize(rows.count);
    for (int64_t row = 0; row < rows.count; ++row)
      addresses_[row] = chain_.Row(section_.part, rows.first + row);
    KVS_TRY(backend.CopyToHost({addresses_, section_.row_bytes}, staging_.get(), stream));
    for (int64_t row = 0; section_.holds_pages() && row < rows.count; ++row) {
      uint8_t* block = staging_.get() + row * form_.bytes();
      const int64_t page = chain_.PageOf(section_.part, rows.first + row);
      if (const int used = chain_.SlotsUsed(section_.part, rows.first + row); used < kPageTokens)
        form_.ClearUnused(block, used);
      // Refuse to save what a load would reject.
      if (const char* fault = form_.FindFault(block))
        return FailedPrecondition("%s has %s in page %d", chain_.name, fault, page);
    }
    return std::span<const uint8_t>(staging_.get(), rows.count * section_.row_bytes);
  }

 private:
  const SavedChain& chain_;
  const Section& section_;
  BlockForm form_;
  std::unique_ptr<uint8_t[]> staging_;
  std::vector<uint8_t*> addresses_;
};

StatusOr<FileWriter> FileWriter::Make(Backend& backend, Manifest manifest, Labels labels,
                                      std::span<const int32_t> token_ids) {
  KVS_TRY(CheckLabels(labels));
  manifest.labels = std::move(labels);
  manifest.token_count = std::ssize(token_ids);
  FileWriter writer;
  writer.backend_ = &backend;
  writer.token_ids_ = token_ids;
  writer.sections_ = SectionsOf(manifest);
  const Header header{MetadataOf(manifest), TensorsOf(writer.sections_)};
  KVS_ASSIGN(writer.header_, EncodeHeader(header));
  writer.bytes_ = std::ssize(writer.header_) + header.tensors.back().end;
  writer.manifest_ = std::move(manifest);
  return writer;
}

Status FileWriter::ToFile(const char* path, Progress progress, Stream stream) const {
  const auto write = [&]() -> Status {
    KVS_ASSIGN(const auto file, os::ReplacementFile::Create(path, bytes_));
    KVS_TRY(Write([&](int64_t offset, auto bytes) { return file->Write(offset, bytes); }, progress,
                  stream));
    return file->Commit();
  };
  const std::string subject = FileSubject(path);  // Nothing may fail after the commit.
  return About(subject, write());
}

Status FileWriter::ToMemory(uint8_t* buffer, Progress progress, Stream stream) const {
  const auto copy = [&](int64_t offset, std::span<const uint8_t> bytes) {
    std::memcpy(buffer + offset, bytes.data(), bytes.size());
    return OkStatus();
  };
  return Write(copy, progress, stream);
}

Status FileWriter::Write(Sink sink, Progress progress, Stream stream) const {
  const std::span<const uint8_t> header = BytesOf(std::span(header_));
  const uint64_t checksum = Checksum(header);
  KVS_TRY(sink(0, header));
  KVS_TRY(sink(std::ssize(header), BytesOf(std::span(&checksum, 1))));
  progress.total = bytes_;
  KVS_TRY(progress.Advance(sections_.empty() ? bytes_
                                             : std::ssize(header) + sections_[0].tensor.begin));
  for (const Section& section : sections_) KVS_TRY(WriteSection(section, sink, progress, stream));
  return OkStatus();
}

Status FileWriter::WriteSection(const Section& section, Sink sink, Progress& progress,
                                Stream stream) const {
  std::optional<PageGatherer> pages;
  if (section.chain >= 0) pages.emplace(manifest_.chains[section.chain], section);
  const auto bytes_of = [&](RowRange rows) -> StatusOr<std::span<const uint8_t>> {
    if (pages) return pages->Gather(*backend_, rows, stream);
    return (section.table.empty() ? BytesOf(token_ids_) : BytesOf(section.table))
        .subspan(rows.first * section.row_bytes, rows.count * section.row_bytes);
  };
  const int64_t data = std::ssize(header_);
  for (int64_t first = 0; first < section.chunks(); first += kBatchChunks) {
    uint64_t checksums[kBatchChunks];
    const int64_t count = std::min(kBatchChunks, section.chunks() - first);
    for (int64_t chunk = 0; chunk < count; ++chunk) {
      const RowRange rows = section.Rows(first + chunk);
      KVS_ASSIGN(const std::span<const uint8_t> bytes, bytes_of(rows));
      checksums[chunk] = Checksum(bytes);
      KVS_TRY(sink(data + section.tensor.begin + rows.first * section.row_bytes, bytes));
    }
    KVS_TRY(sink(data + (section.first_checksum + first) * kChecksumBytes,
                 BytesOf(std::span(checksums, count))));
    KVS_TRY(progress.Advance(section.Rows(first, count).count * section.row_bytes));
  }
  return OkStatus();
}

}  // namespace kvs
