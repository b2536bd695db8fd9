#include "file/manifest.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "file/block_form.h"
#include "file/checksum.h"

namespace kvs {
namespace {

// Small enough to be checked while it is in the second-level cache.
constexpr int64_t kChunkBytes = int64_t{256} << 10;

constexpr const char* kOwnPrefix = "kvsift.";
constexpr const char* kVersionKey = "kvsift.version";
constexpr const char* kKindKey = "kvsift.kind";
constexpr const char* kModelKey = "kvsift.model";
constexpr const char* kAdapterKey = "kvsift.adapter";
constexpr const char* kSaltKey = "kvsift.salt";
constexpr const char* kContentsKey = "kvsift.contents";
constexpr const char* kSeedKey = "kvsift.seed";
constexpr const char* kRecentKey = "kvsift.recent_format";
constexpr const char* kRecentTokensKey = "kvsift.recent_tokens";
constexpr const char* kRollbackKey = "kvsift.max_rollback";
constexpr const char* kStartKey = "kvsift.start";
constexpr const char* kLayersKey = "kvsift.layers";

// Metadata must be text, so a salt and hashes, which may be any bytes, are in hexadecimal.
std::optional<std::string> FromHex(const std::string& text) {
  if (text.size() % 2 != 0) return std::nullopt;
  std::string bytes;
  for (const char* pair = text.data(); pair != text.data() + text.size(); pair += 2) {
    uint8_t byte = 0;
    if (std::from_chars(pair, pair + 2, byte, 16).ptr != pair + 2) return std::nullopt;
    bytes.push_back(static_cast<char>(byte));
  }
  return bytes;
}

Status ParseSalt(const std::string& text, std::string& salt) {
  std::optional<std::string> bytes = FromHex(text);
  if (!bytes || bytes->find('\0') != std::string::npos)
    return Damaged("it is not a name in hexadecimal");
  salt = *std::move(bytes);
  return OkStatus();
}

// "first:count:hash" for each, with commas between.
std::string ContentsText(std::span<const Content> contents) {
  return absl::StrJoin(contents, ",", [](std::string* text, const Content& content) {
    absl::StrAppend(text, content.first, ":", content.count, ":",
                    absl::BytesToHexString(std::string(content.hash.begin(), content.hash.end())));
  });
}

Status ParseContents(const std::string& text, std::vector<Content>& contents) {
  for (const absl::string_view run : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    const std::vector<std::string> fields = absl::StrSplit(run, absl::MaxSplits(':', 2));
    Content& content = contents.emplace_back();
    const std::optional<std::string> hash = FromHex(fields.back());
    if (fields.size() != 3 || !absl::SimpleAtoi(fields[0], &content.first) ||
        !absl::SimpleAtoi(fields[1], &content.count) || !hash ||
        hash->size() != content.hash.size()) {
      return Damaged("%s is not first:count:hash", Quoted({run.data(), run.size()}));
    }
    std::ranges::copy(*hash, content.hash.begin());
  }
  return CheckContents(contents);
}

Section MakeSection(std::string name, const char* dtype, int64_t element_bytes,
                    std::vector<int64_t> shape) {
  Section section;
  const int64_t width = shape.size() > 1 ? shape.back() : 1;
  int64_t elements = 1;
  for (const int64_t size : shape) elements *= size;
  section.rows = elements / width;
  section.row_bytes = width * element_bytes;
  section.chunk_rows = std::max<int64_t>(kChunkBytes / section.row_bytes, 1);
  section.tensor = {std::move(name), dtype, std::move(shape)};
  return section;
}

void AddChainSections(const Manifest& manifest, std::vector<Section>& sections) {
  for (int index = 0; index < std::ssize(manifest.chains); ++index) {
    const SavedChain& chain = manifest.chains[index];
    const auto add = [&](ChainPart part, Section section) {
      section.chain = index;
      section.part = part;
      sections.push_back(std::move(section));
    };
    const auto add_pages = [&](ChainPart part, const char* suffix, int64_t pages) {
      if (pages == 0) return;
      const BlockForm form(*chain.storage, part != ChainPart::kUnsealed);
      add(part, MakeSection(chain.name + suffix, "U8", 1, {pages, chain.heads, form.bytes()}));
    };
    add_pages(ChainPart::kUnsealed, ".unsealed",
              chain.extent.pages()[kUnsealed] - chain.left_out[kUnsealed]);
    add_pages(ChainPart::kSealed, ".sealed",
              chain.extent.pages()[kSealed] - chain.left_out[kSealed]);
    add_pages(ChainPart::kSurvivors, ".survivors", chain.extent.survivors > 0 ? 1 : 0);
    if (chain.extent.has_divisors) {
      add(ChainPart::kDivisors,
          MakeSection(chain.name + ".divisors", "F32", 4, {chain.heads, chain.storage->key_dim}));
    }
    if (const int64_t pages = chain.left_out[kUnsealed] + chain.left_out[kSealed]; pages > 0)
      add(ChainPart::kLeftOut, MakeSection(chain.name + ".left_out", "U64", 8, {pages}));
  }
}

// The pages before this one are the same in every sequence that has the same first `tokens`. Those
// that a sequence of just that length has not yet sealed are not.
int64_t SettledPages(const Layer& layer, int64_t tokens) {
  const int64_t full = layer.RowsAt(tokens) / kPageTokens;
  if (!layer.seals()) return full;
  return std::min(full, std::max(layer.SealEnd(full * kPageTokens), layer.ExactPages()));
}

}  // namespace

const char* NameOf(FileKind kind) { return kind == FileKind::kSequence ? "sequence" : "index"; }

void Labels::SetNames(const Prompt& prompt) {
  model = prompt.names[kModelName];
  adapter = prompt.names[kAdapterName];
  salt = prompt.names[kSaltName];
  contents.assign(prompt.contents.begin(), prompt.contents.end());
}

Status CheckLabels(const Labels& labels) {
  KVS_TRY(CheckRange("metadata_count", std::ssize(labels.metadata), 0, kMaxMetadataItems));
  int64_t bytes = 0;
  bool has_null = false;
  const auto add = [&](const std::string& text) {
    bytes += std::ssize(text);
    has_null |= text.find('\0') != std::string::npos;
  };
  add(labels.model);
  add(labels.adapter);
  for (const auto& [key, value] : labels.metadata) {
    if (key.starts_with(kOwnPrefix))
      return Invalid("metadata has the key %s; keys that begin so are kvsift's", Quoted(key));
    add(key);
    add(value);
  }
  if (has_null) return Invalid("model, adapter or metadata has a null character");
  return CheckRange("the size of model, adapter and metadata", bytes, 0, kMaxLabelBytes);
}

std::vector<uint8_t*> SavedChain::Rows(ChainPart part, RowRange rows) const {
  std::vector<uint8_t*> addresses(rows.count);
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const int64_t head = first_head + row % heads;
    addresses[row - rows.first] =
        part == ChainPart::kDivisors
            ? reinterpret_cast<uint8_t*>(divisors + head * storage->key_dim)
            : storage->HeadBlock(PageAt(part, row), head);
  }
  return addresses;
}

PageRef SavedChain::PageAt(ChainPart part, int64_t row) const {
  if (part == ChainPart::kSurvivors) return survivors;
  const int64_t page = PageOf(part, row);
  return table != nullptr ? (*table)[page] : PageRef(static_cast<uint32_t>(page), true);
}

int64_t SavedChain::PageOf(ChainPart part, int64_t row) const {
  if (part == ChainPart::kSurvivors) return extent.sealed.first + extent.sealed.count;
  const int kind = static_cast<int>(part);
  return extent.PageOf(kind, left_out[kind] + row / heads);
}

std::vector<int64_t> SavedChain::LeftOutPages() const {
  std::vector<int64_t> pages(left_out[kUnsealed] + left_out[kSealed]);
  for (int64_t held = 0; held < std::ssize(pages); ++held)
    pages[held] = extent.freed().PageAfter(held);
  return pages;
}

int SavedChain::SlotsUsed(ChainPart part, int64_t row) const {
  return part == ChainPart::kSurvivors
             ? extent.survivors
             : TokensInPage(extent.length - PageOf(part, row) * kPageTokens);
}

void Manifest::LeaveOut(const LayerSet& layers, int64_t tokens) {
  start = 0;
  for (size_t stored = 0; stored < chains.size(); ++stored) {
    const ChainExtent& extent = chains[stored].extent;
    const int64_t end =
        std::min(SettledPages(layers.stored()[stored], tokens), extent.length / kPageTokens);
    const int64_t held = extent.freed().HeldBefore(end);
    const int64_t sealed = std::clamp<int64_t>(end - extent.sealed.first, 0, extent.sealed.count);
    chains[stored].left_out = {held - sealed, sealed};
    if (held > 0) start = tokens;
  }
}

std::string CodebookName(const Format& format, int64_t dim) {
  return absl::StrCat("codebook.", dim, ".", format.name());
}

std::vector<Table> TablesOf(const CodecSet& codecs) {
  std::map<std::string, Table> named;
  const auto add = [&](const std::string& name, std::vector<int64_t> shape,
                       std::span<const float> values) {
    named.try_emplace(name, Table{name, std::move(shape), values});
  };
  for (const auto& prepared : codecs.all()) {
    const Codec& codec = prepared->codec();
    if (!codec.format.fib()) continue;
    add(CodebookName(codec.format, codec.dim), {codec.format.codewords, codec.format.block_size},
        codec.codebook);
    const std::string rotation = absl::StrCat("rotation.", codec.dim);
    add(rotation + ".signs", {codec.dim}, codec.rotation.signs);
    add(rotation + ".hartley", {codec.dim / (codec.dim & -codec.dim)}, codec.rotation.hartley);
  }
  std::vector<Table> tables;
  tables.reserve(named.size());
  for (auto& [name, table] : named) tables.push_back(std::move(table));
  return tables;
}

StatusOr<std::unique_ptr<DeviceCodec>> OutlineCodec(const Format& format, int64_t dim) {
  Codec codec;
  codec.format = format;
  codec.dim = static_cast<int>(dim);
  return std::make_unique<DeviceCodec>(std::move(codec));
}

std::vector<Section> SectionsOf(const Manifest& manifest) {
  std::vector<Section> sections;
  for (Table& table : TablesOf(*manifest.codecs)) {
    sections.push_back(MakeSection(std::move(table.name), "F32", 4, std::move(table.shape)));
    sections.back().table = table.values;
  }
  if (manifest.token_count > 0)
    sections.push_back(MakeSection(kTokenIdsName, "I32", 4, {manifest.token_count}));
  AddChainSections(manifest, sections);

  int64_t checksums = 1;  // The header's comes first.
  for (Section& section : sections)
    section.first_checksum = std::exchange(checksums, checksums + section.chunks());
  int64_t end = checksums * kChecksumBytes;
  for (Section& section : sections) {
    section.tensor.begin = end;
    section.tensor.end = end = SaturatingAdd(end, section.rows * section.row_bytes);
  }
  return sections;
}

std::span<const Section> SectionsOfChain(std::span<const Section> sections, int chain) {
  return {std::ranges::lower_bound(sections, chain, {}, &Section::chain),
          std::ranges::upper_bound(sections, chain, {}, &Section::chain)};
}

std::vector<TensorEntry> TensorsOf(const std::vector<Section>& sections) {
  const int64_t count =
      sections.empty() ? 1 : sections.back().first_checksum + sections.back().chunks();
  std::vector<TensorEntry> tensors{{kChecksumsName, "U64", {count}, 0, count * kChecksumBytes}};
  for (const Section& section : sections) tensors.push_back(section.tensor);
  return tensors;
}

Metadata MetadataOf(const Manifest& manifest) {
  Metadata metadata = manifest.labels.metadata;
  metadata[kVersionKey] = absl::StrCat(kFileVersion);
  metadata[kKindKey] = NameOf(manifest.kind);
  metadata[kModelKey] = manifest.labels.model;
  metadata[kAdapterKey] = manifest.labels.adapter;
  if (!manifest.labels.salt.empty())
    metadata[kSaltKey] = absl::BytesToHexString(manifest.labels.salt);
  if (!manifest.labels.contents.empty())
    metadata[kContentsKey] = ContentsText(manifest.labels.contents);
  metadata[kSeedKey] = absl::StrCat(manifest.settings.seed);
  if (manifest.kind == FileKind::kSequence)
    metadata[kRecentKey] = NameOf(manifest.settings.recent_type);
  const auto add_unless = [&](const char* key, int64_t value, int64_t usual) {
    if (value != usual) metadata[key] = absl::StrCat(value);
  };
  add_unless(kRecentTokensKey, manifest.settings.recent_tokens, kPageTokens);
  add_unless(kRollbackKey, manifest.settings.max_rollback, kPageTokens);
  add_unless(kStartKey, manifest.start, 0);
  metadata[kLayersKey] = EncodeRecords(manifest.records);
  return metadata;
}

StatusOr<int> CheckVersion(const Metadata& metadata) {
  const auto found = metadata.find(kVersionKey);
  if (found == metadata.end())
    return Damaged("it is not kvsift's, or is damaged: its metadata has no %s", kVersionKey);
  int64_t version = 0;
  if (!absl::SimpleAtoi(found->second, &version) || version < 1)
    return Damaged("it is damaged: its version is %s", Quoted(found->second));
  if (version <= kFileVersion) return static_cast<int>(version);
  return absl::UnimplementedError(Formatted(
      "it is of version %d, which is newer than this release reads (%d)", version, kFileVersion));
}

StatusOr<Manifest> ManifestOf(Metadata metadata) {
  const auto take = [&](const char* key) {
    auto item = metadata.extract(key);
    return item ? std::move(item.mapped()) : std::string();
  };
  Manifest manifest;
  KVS_ASSIGN(manifest.version, CheckVersion(metadata));
  metadata.erase(kVersionKey);
  const std::string kind = take(kKindKey);
  if (kind == NameOf(FileKind::kIndex)) manifest.kind = FileKind::kIndex;
  if (kind != NameOf(manifest.kind)) return Damaged("%s is %s", kKindKey, Quoted(kind));
  if (const std::string seed = take(kSeedKey); !absl::SimpleAtoi(seed, &manifest.settings.seed))
    return Damaged("%s is %s", kSeedKey, Quoted(seed));
  if (manifest.kind == FileKind::kSequence) {
    const std::string recent = take(kRecentKey);
    if (recent == NameOf(Type::kBf16)) manifest.settings.recent_type = Type::kBf16;
    if (recent != NameOf(manifest.settings.recent_type))
      return Damaged("%s is %s", kRecentKey, Quoted(recent));
    const auto take_count = [&](const char* key, int64_t& count) {
      const std::string text = take(key);
      if (text.empty() || absl::SimpleAtoi(text, &count))
        return CheckRange(key, count, 0, kMaxTokens);
      return Damaged("%s is %s", key, Quoted(text));
    };
    KVS_TRY(take_count(kRecentTokensKey, manifest.settings.recent_tokens));
    KVS_TRY(take_count(kRollbackKey, manifest.settings.max_rollback));
    KVS_TRY(take_count(kStartKey, manifest.start));
  }
  auto records = ParseRecords(take(kLayersKey));
  KVS_TRY(About(kLayersKey, records.status()));
  manifest.records = *std::move(records);
  manifest.labels.model = take(kModelKey);
  manifest.labels.adapter = take(kAdapterKey);
  KVS_TRY(About(kSaltKey, ParseSalt(take(kSaltKey), manifest.labels.salt)));
  KVS_TRY(About(kContentsKey, ParseContents(take(kContentsKey), manifest.labels.contents)));
  manifest.labels.metadata = std::move(metadata);
  KVS_TRY(CheckLabels(manifest.labels));
  return manifest;
}

}  // namespace kvs
