#include "file/writer.h"

#include "file/checksum.h"
#include "file/pages/gather.h"

namespace kvs {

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
  const SavedChain* chain = section.chain >= 0 ? &manifest_.chains[section.chain] : nullptr;
  const std::span<const uint8_t> on_host = chain != nullptr ? BytesOf(std::span(chain->digests))
                                           : section.table.empty() ? BytesOf(token_ids_)
                                                                   : BytesOf(section.table);
  const bool on_device = chain != nullptr && section.part != ChainPart::kLeftOut;
  const auto staging = std::make_unique_for_overwrite<uint8_t[]>(
      on_device ? section.Rows(0).count * section.row_bytes : 0);
  const auto bytes_of = [&](RowRange rows) -> StatusOr<std::span<const uint8_t>> {
    const size_t bytes = rows.count * section.row_bytes;
    if (!on_device) return on_host.subspan(rows.first * section.row_bytes, bytes);
    KVS_TRY(GatherRows(*backend_, *chain, section, rows, staging.get(), stream));
    return std::span<const uint8_t>(staging.get(), bytes);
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
