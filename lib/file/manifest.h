// What a file holds, and from that, which tensors it has and where they lie. docs/files.md
// specifies the format.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cache/layer_set.h"
#include "cache/page_chain.h"
#include "cache/prompt.h"
#include "file/records.h"
#include "file/safetensors.h"

namespace kvs {

inline constexpr int kFileVersion = 2;
inline constexpr int64_t kMaxMetadataItems = 4096;
inline constexpr int64_t kMaxLabelBytes = int64_t{1} << 20;

// Numbered as kvs_file_kind.
enum class FileKind : uint8_t { kSequence = 1, kIndex = 2 };

const char* NameOf(FileKind kind);

// The metadata that the caller supplies.
struct Labels {
  Prompt Names() const { return {{}, {model, adapter, salt}, contents}; }
  void SetNames(const Prompt& prompt);

  std::string model;
  std::string adapter;
  Metadata metadata;
  std::string salt;  // These two come only from a sequence's names.
  std::vector<Content> contents;
};

Status CheckLabels(const Labels& labels);

// A stored layer's tensors, in file order. The first two have the numbers of the page kinds.
enum class ChainPart : uint8_t { kUnsealed, kSealed, kSurvivors, kDivisors, kLeftOut };

// Some heads of one stored layer.
struct SavedChain {
  // The device addresses of rows of one part: a head's block of a page, or a head's divisors.
  std::vector<uint8_t*> Rows(ChainPart part, RowRange rows) const;
  // For a row of pages: the page, its place in the table, and how many of its slots hold tokens.
  PageRef PageAt(ChainPart part, int64_t row) const;
  int64_t PageOf(ChainPart part, int64_t row) const;
  int SlotsUsed(ChainPart part, int64_t row) const;
  // Their places in the table, rising.
  std::vector<int64_t> LeftOutPages() const;

  std::string name;
  const LayerStorage* storage;
  ChainExtent extent;
  int64_t heads;
  int64_t first_head = 0;
  const PageTable* table = nullptr;  // Null if the pages lie in order.
  PageRef survivors{};
  float* divisors = nullptr;
  PageCounts left_out{};            // A partial file lacks so many first pages of each kind.
  std::vector<uint64_t> digests{};  // Of those, when saving.
};

struct Manifest {
  // Makes it a partial file, unless no page lies before `tokens` that it could leave out.
  void LeaveOut(const LayerSet& layers, int64_t tokens);

  int version = kFileVersion;
  FileKind kind = FileKind::kSequence;
  Labels labels;
  int64_t token_count = 0;
  CacheOptions settings;  // With no capacity. An index has only the seed.
  int64_t start = 0;      // Of a partial file.
  std::vector<Record> records;
  std::vector<SavedChain> chains;
  const CodecSet* codecs = nullptr;
};

// A codebook, or a part of a rotation. `values` is empty if its codec is only an outline.
struct Table {
  std::string name;
  std::vector<int64_t> shape;
  std::span<const float> values;
};

// In the order of their names.
std::vector<Table> TablesOf(const CodecSet& codecs);
std::string CodebookName(const Format& format, int64_t dim);

// A codec that has its sizes but no tables, which is enough to lay pages out.
StatusOr<std::unique_ptr<DeviceCodec>> OutlineCodec(const Format& format, int64_t dim);

// A tensor, cut into chunks of whole rows. Each chunk has a checksum.
struct Section {
  int64_t chunks() const { return CeilDiv(rows, chunk_rows); }
  bool holds_pages() const { return chain >= 0 && part <= ChainPart::kSurvivors; }
  RowRange Rows(int64_t first_chunk, int64_t chunks = 1) const {
    const int64_t first = first_chunk * chunk_rows;
    return {first, std::min(rows - first, chunks * chunk_rows)};
  }

  TensorEntry tensor;
  int64_t rows = 0;
  int64_t row_bytes = 0;
  int64_t chunk_rows = 0;
  int64_t first_checksum = 0;

  std::span<const float> table;
  int chain = -1;  // For a layer's data, its index in the manifest's chains.
  ChainPart part = ChainPart::kUnsealed;
};

inline constexpr const char* kChecksumsName = "checksums";
inline constexpr const char* kTokenIdsName = "token_ids";

// Every tensor but the checksums, which lie before them all.
std::vector<Section> SectionsOf(const Manifest& manifest);
std::span<const Section> SectionsOfChain(std::span<const Section> sections, int chain);
std::vector<TensorEntry> TensorsOf(const std::vector<Section>& sections);

Metadata MetadataOf(const Manifest& manifest);
// Refuses a foreign or newer file. Call it before checking the header's checksum.
StatusOr<int> CheckVersion(const Metadata& metadata);
// Fills every field but the chains, the codecs and the token count.
StatusOr<Manifest> ManifestOf(Metadata metadata);

}  // namespace kvs
