#include "file/saved_file.h"

#include <algorithm>
#include <optional>

#include "file/block_form.h"
#include "file/checksum.h"

namespace kvs {
namespace {

Status CheckTensors(const std::vector<TensorEntry>& found, const std::vector<TensorEntry>& needed) {
  const auto [have, need] = std::ranges::mismatch(found, needed);
  const auto text = [](const std::vector<TensorEntry>& tensors, auto at) {
    if (at == tensors.end()) return std::string("nothing");
    return Formatted("%s %s in %d bytes", Quoted(at->name), TypeAndShape(*at), at->end - at->begin);
  };
  if (have == found.end() && need == needed.end()) return OkStatus();
  return Damaged("it has the tensor %s where its layers need %s", text(found, have),
                 text(needed, need));
}

Status CheckChunk(const Section& section, const BlockForm* form, RowRange rows,
                  std::span<const uint8_t> bytes) {
  if (section.tensor.dtype == "F32" && !AllFinite(Type::kF32, bytes.data(), std::ssize(bytes)))
    return Damaged("it is invalid: %s has a value that is not finite", section.tensor.name);
  for (size_t at = 0; section.part == ChainPart::kDivisors && at < bytes.size();
       at += sizeof(float)) {
    if (const auto divisor = LoadUnaligned<float>(&bytes[at]); !IsDivisor(divisor))
      return Damaged("it is invalid: %s has the value %g", section.tensor.name, divisor);
  }
  for (int64_t row = 0; form != nullptr && row < rows.count; ++row) {
    if (const char* fault = form->FindFault(&bytes[row * section.row_bytes])) {
      const int64_t heads = section.tensor.shape[1];
      return Damaged("it is invalid: %s[%d, %d] has %s", section.tensor.name,
                     (rows.first + row) / heads, (rows.first + row) % heads, fault);
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<SavedFile> SavedFile::Open(ByteSource source) {
  SavedFile file(std::move(source));
  KVS_TRY(About(file.source_.subject(), file.ReadHeader()));
  return file;
}

Status SavedFile::ReadHeader() {
  KVS_ASSIGN(const std::string bytes, ReadHeaderBytes(source_));
  KVS_ASSIGN(Header header, ParseHeader(bytes, source_.size()));
  KVS_TRY(CheckVersion(header.metadata).status());
  header_bytes_ = std::ssize(bytes);
  uint64_t checksum = 0;
  if (source_.size() < header_bytes_ + kChecksumBytes) return Damaged("it has no checksums");
  KVS_TRY(source_.Read(header_bytes_, BytesOf(std::span(&checksum, 1))));
  if (checksum != Checksum(BytesOf(std::span(bytes))))
    return Damaged("it is damaged: its header does not match its checksum");
  const Status status = Describe(std::move(header));
  return status.ok() ? status : Damaged("it is invalid: %s", status.message());
}

Status SavedFile::Describe(Header header) {
  KVS_ASSIGN(manifest_, ManifestOf(std::move(header.metadata)));
  KVS_ASSIGN(outline_, CompleteManifest(manifest_));
  const auto ids = std::ranges::find(header.tensors, kTokenIdsName, &TensorEntry::name);
  if (ids != header.tensors.end() && !ids->shape.empty()) manifest_.token_count = ids->shape[0];
  KVS_TRY(CheckRange("the number of token ids", manifest_.token_count, 0, kMaxTokens));
  sections_ = SectionsOf(manifest_);
  return CheckTensors(header.tensors, TensorsOf(sections_));
}

int64_t SavedFile::PageBytes() const {
  int64_t bytes = 0;
  for (const Section& section : sections_) {
    if (section.holds_pages()) bytes += section.tensor.end - section.tensor.begin;
  }
  return bytes;
}

Status SavedFile::ForEachBatch(const Section& section, Progress& progress,
                               BatchVisitor visit) const {
  std::optional<BlockForm> form;
  if (section.holds_pages())
    form.emplace(*manifest_.chains[section.chain].storage, section.part != ChainPart::kUnsealed);
  const auto offset_of = [&](RowRange rows) {
    return header_bytes_ + section.tensor.begin + rows.first * section.row_bytes;
  };
  for (int64_t first = 0; first < section.chunks(); first += kBatchChunks) {
    uint64_t checksums[kBatchChunks];
    const int64_t count = std::min(kBatchChunks, section.chunks() - first);
    KVS_TRY(source_.Read(header_bytes_ + (section.first_checksum + first) * kChecksumBytes,
                         BytesOf(std::span(checksums, count))));
    const RowRange batch = section.Rows(first, count);
    source_.WillRead(offset_of(batch), batch.count * section.row_bytes);
    KVS_TRY(visit(first, count, [&](int64_t chunk, std::span<uint8_t> to) -> Status {
      const RowRange rows = section.Rows(first + chunk);
      const int64_t offset = offset_of(rows);
      KVS_TRY(source_.Read(offset, to));
      if (Checksum(to) == checksums[chunk])
        return CheckChunk(section, form ? &*form : nullptr, rows, to);
      return Damaged("it is damaged: bytes [%d, %d), in %s, do not match their checksum", offset,
                     offset + std::ssize(to), section.tensor.name);
    }));
    KVS_TRY(progress.Advance(batch.count * section.row_bytes));
  }
  return OkStatus();
}

Status SavedFile::ReadOnHost(const Section& section, Progress& progress,
                             absl::FunctionRef<uint8_t*(int64_t)> place) const {
  return ForEachBatch(section, progress, [&](int64_t first, int64_t chunks, ChunkReader read) {
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const RowRange rows = section.Rows(first + chunk);
      KVS_TRY(read(
          chunk, std::span(place(rows.first * section.row_bytes), rows.count * section.row_bytes)));
    }
    return OkStatus();
  });
}

Status SavedFile::ReadTensor(const std::string& name, std::span<uint8_t> to) const {
  const auto section = std::ranges::find_if(
      sections_, [&](const Section& each) { return each.tensor.name == name; });
  Progress silent;
  return ReadOnHost(*section, silent, [&](int64_t offset) { return &to[offset]; });
}

Status SavedFile::VerifySections(Progress progress, bool pages) const {
  progress.total = source_.size();
  KVS_TRY(progress.Advance(sections_.empty() ? source_.size()
                                             : header_bytes_ + sections_[0].tensor.begin));
  std::vector<uint8_t> chunk;
  for (const Section& section : sections_) {
    if (section.chain >= 0 && !pages) break;
    chunk.resize(std::max<size_t>(chunk.size(), section.Rows(0).count * section.row_bytes));
    KVS_TRY(ReadOnHost(section, progress, [&](int64_t) { return chunk.data(); }));
  }
  return OkStatus();
}

Status SavedFile::ReadPages(Backend& backend, std::span<const SavedChain> chains, Progress progress,
                            Stream stream) const {
  progress.total = source_.size();
  const auto first_on_device =
      std::ranges::find_if(sections_, [](const Section& section) { return section.chain >= 0; });
  KVS_TRY(progress.Advance(first_on_device == sections_.end()
                               ? source_.size()
                               : header_bytes_ + first_on_device->tensor.begin));
  std::vector<uint8_t*> addresses;
  for (const Section& section : sections_) {
    const auto fill = [&](int64_t first, int64_t chunks, ChunkReader read) {
      const RowRange rows = section.Rows(first, chunks);
      addresses.resize(rows.count);
      for (int64_t row = 0; row < rows.count; ++row)
        addresses[row] = chains[section.chain].Row(section.part, rows.first + row);
      return backend.FillFromHost({{addresses, section.row_bytes}, section.chunk_rows, read},
                                  stream);
    };
    if (section.chain >= 0) KVS_TRY(ForEachBatch(section, progress, fill));
  }
  return OkStatus();
}

}  // namespace kvs
