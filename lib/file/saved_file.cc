#include "file/saved_file.h"

#include <algorithm>
#include <optional>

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

std::optional<BlockForm> FormOf(const Manifest& manifest, const Section& section) {
  if (!section.holds_pages()) return std::nullopt;
  return BlockForm(*manifest.chains[section.chain].storage, section.part != ChainPart::kUnsealed);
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

Status SavedFile::ReadChecksums(const Section& section, int64_t first_chunk,
                                std::span<uint64_t> to) const {
  return source_.Read(header_bytes_ + (section.first_checksum + first_chunk) * kChecksumBytes,
                      BytesOf(to));
}

Status SavedFile::ReadChunk(const Section& section, const BlockForm* form, int64_t chunk,
                            uint64_t checksum, std::span<uint8_t> to) const {
  const RowRange rows = section.Rows(chunk);
  const int64_t offset = OffsetOf(section, rows.first);
  KVS_TRY(source_.Read(offset, to));
  if (Checksum(to) == checksum) return CheckChunk(section, form, rows, to);
  return Damaged("it is damaged: bytes [%d, %d), in %s, do not match their checksum", offset,
                 offset + std::ssize(to), section.tensor.name);
}

Status SavedFile::ForEachBatch(const Section& section, Progress& progress,
                               BatchVisitor visit) const {
  const std::optional<BlockForm> form = FormOf(manifest_, section);
  for (int64_t first = 0; first < section.chunks(); first += kBatchChunks) {
    uint64_t checksums[kBatchChunks];
    const int64_t count = std::min(kBatchChunks, section.chunks() - first);
    KVS_TRY(ReadChecksums(section, first, std::span(checksums, count)));
    const RowRange batch = section.Rows(first, count);
    source_.WillRead(OffsetOf(section, batch.first), batch.count * section.row_bytes);
    KVS_TRY(visit(first, count, [&](int64_t chunk, std::span<uint8_t> to) {
      return ReadChunk(section, form ? &*form : nullptr, first + chunk, checksums[chunk], to);
    }));
    KVS_TRY(progress.Advance(batch.count * section.row_bytes));
  }
  return OkStatus();
}

const Section* SavedFile::FindSection(const std::string& name) const {
  const auto found = std::ranges::find_if(
      sections_, [&](const Section& each) { return each.tensor.name == name; });
  return found != sections_.end() ? &*found : nullptr;
}

// A chunk is checked whole, so one that the rows only overlap is read aside.
Status SavedFile::ReadRows(const Section& section, RowRange rows, uint8_t* to) const {
  const std::optional<BlockForm> form = FormOf(manifest_, section);
  source_.WillRead(OffsetOf(section, rows.first), rows.count * section.row_bytes);
  std::vector<uint8_t> aside;
  for (int64_t row = rows.first, end = rows.first + rows.count; row < end;) {
    const int64_t chunk = row / section.chunk_rows;
    const RowRange whole = section.Rows(chunk);
    const int64_t count = std::min(end, whole.first + whole.count) - row;
    const std::span wanted(to + (row - rows.first) * section.row_bytes, count * section.row_bytes);
    aside.resize(count < whole.count ? whole.count * section.row_bytes : 0);
    uint64_t checksum = 0;
    KVS_TRY(ReadChecksums(section, chunk, {&checksum, 1}));
    KVS_TRY(ReadChunk(section, form ? &*form : nullptr, chunk, checksum,
                      aside.empty() ? wanted : aside));
    if (!aside.empty())
      std::memcpy(wanted.data(), &aside[(row - whole.first) * section.row_bytes], wanted.size());
    row += count;
  }
  return OkStatus();
}

Status SavedFile::ReadTensor(const std::string& name, std::span<uint8_t> to) const {
  const Section& section = *FindSection(name);
  return ReadRows(section, {0, section.rows}, to.data());
}

Status SavedFile::VerifySections(Progress progress, bool pages) const {
  progress.total = source_.size();
  KVS_TRY(progress.Advance(sections_.empty() ? source_.size() : OffsetOf(sections_[0], 0)));
  std::vector<uint8_t> host;
  for (const Section& section : sections_) {
    if (section.chain >= 0 && !pages) break;
    KVS_TRY(ForEachBatch(section, progress, [&](int64_t first, int64_t chunks, ChunkReader read) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        host.resize(section.Rows(first + chunk).count * section.row_bytes);
        KVS_TRY(read(chunk, host));
      }
      return OkStatus();
    }));
  }
  return OkStatus();
}

Status SavedFile::ReadSection(Backend& backend, const Section& section, const SavedChain& chain,
                              Progress& progress, Stream stream) const {
  return ForEachBatch(section, progress, [&](int64_t first, int64_t chunks, ChunkReader read) {
    const std::vector<uint8_t*> addresses = chain.Rows(section.part, section.Rows(first, chunks));
    return backend.FillFromHost({{addresses, section.row_bytes}, section.chunk_rows, read}, stream);
  });
}

}  // namespace kvs
