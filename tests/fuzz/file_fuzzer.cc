// Opens, verifies and loads a file, and then uses whatever loads.
//
// Checksums would stop nearly every mutation, so they are mended first. An input that begins with
// '[' is a recipe instead: a file's layers, a line break, and bytes to fill its pages with.
// If those begin with '<', the file is partial.
#include <algorithm>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "file/checksum.h"
#include "file/saved_file.h"
#include "fuzz/fuzz.h"

namespace kvsift::fuzz {
namespace {

kvs_context* Context() {
  static const auto context = MakeContext("cpu");
  return context.get();
}

constexpr int64_t kMostBytes = 1 << 20;
constexpr int64_t kMostScores = 1 << 16;

std::span<const uint8_t> Bytes(std::string_view text) { return kvs::BytesOf(std::span(text)); }

void MendChecksums(std::string& file) {
  const auto header = kvs::ReadHeaderBytes(kvs::ByteSource(Bytes(file)));
  if (!header.ok() || file.size() < header->size() + kvs::kChecksumBytes) return;
  char* const data = file.data() + header->size();
  kvs::StoreUnaligned(kvs::Checksum(Bytes(*header)), data);
  const auto saved = kvs::SavedFile::Open(kvs::ByteSource(Bytes(file)));
  if (!saved.ok()) return;
  for (const kvs::Section& section : kvs::SectionsOf(saved->manifest())) {
    for (int64_t chunk = 0; chunk < section.chunks(); ++chunk) {
      const kvs::RowRange rows = section.Rows(chunk);
      const std::string_view bytes(data + section.tensor.begin + rows.first * section.row_bytes,
                                   rows.count * section.row_bytes);
      kvs::StoreUnaligned(kvs::Checksum(Bytes(bytes)),
                          data + (section.first_checksum + chunk) * kvs::kChecksumBytes);
    }
  }
}

// Gives the tables that a load compares their true values. A trained codebook keeps its filling.
void WriteTables(const kvs::Manifest& manifest, const std::vector<kvs::Section>& sections,
                 char* data) {
  kvs::CodecSet codecs;
  const auto make = [](const kvs::Format& format, int64_t dim) {
    kvs::Codec codec = (*kvs::OutlineCodec(format, dim))->codec();
    codec.rotation = kvs::Rotation(codec.dim, 0);
    if (format.encoding != kvs::Encoding::kFibTrained) codec = *kvs::Codec::Make(format, dim, 0);
    return std::make_unique<kvs::DeviceCodec>(std::move(codec));
  };
  for (const auto& outline : manifest.codecs->all())
    codecs.Get(outline->codec().format, outline->codec().dim, make).IgnoreError();
  for (size_t index = 0; const kvs::Table& table : kvs::TablesOf(codecs)) {
    std::ranges::copy(kvs::BytesOf(table.values), data + sections[index++].tensor.begin);
  }
}

std::string FileOfRecipe(std::string_view recipe) {
  const std::string_view layers = recipe.substr(0, recipe.find('\n'));
  const std::string_view filling = recipe.substr(std::min(layers.size() + 1, recipe.size()));
  const auto records = kvs::ParseRecords(layers);
  if (!records.ok()) return {};
  kvs::Manifest manifest;
  manifest.records = *records;
  if (layers.find("centred") != std::string_view::npos) manifest.kind = kvs::FileKind::kIndex;
  if (filling.size() % 2 != 0) manifest.settings.recent_type = kvs::Type::kBf16;
  if (filling.starts_with('<') && manifest.kind == kvs::FileKind::kSequence) manifest.start = 200;
  const auto outline = kvs::CompleteManifest(manifest);
  if (!outline.ok()) return {};
  const std::vector<kvs::Section> sections = kvs::SectionsOf(manifest);
  const kvs::Header header{kvs::MetadataOf(manifest), kvs::TensorsOf(sections)};
  std::string file = *kvs::EncodeHeader(header);
  const size_t data = file.size();
  if (header.tensors.back().end > kMostBytes) return file;
  const size_t size = data + header.tensors.back().end;
  if (!filling.empty()) file += filling;
  while (file.size() < size && !filling.empty()) file.append(file, data);
  file.resize(size);
  WriteTables(manifest, sections, file.data() + data);
  return file;
}

// Compact tensors, which last as long as this.
class Tensors {
 public:
  const kvs_tensor* Floats(std::vector<int64_t> shape) {
    return Add(std::move(shape), KVS_TYPE_FLOAT);
  }
  const kvs_tensor* Integers(std::vector<int64_t> shape) {
    return Add(std::move(shape), KVS_TYPE_INT);
  }

 private:
  struct Held {
    std::vector<int64_t> shape;
    std::vector<float> data;
    kvs_tensor view;
  };

  const kvs_tensor* Add(std::vector<int64_t> shape, uint8_t code) {
    Held& held = held_.emplace_back(Held{std::move(shape), {}, {}});
    int64_t count = 1;
    for (const int64_t size : held.shape) count *= size;
    held.data.assign(count, 0.75F);
    held.view = {held.data.data(),
                 {KVS_DEVICE_CPU, 0},
                 static_cast<int32_t>(held.shape.size()),
                 {code, 32, 1},
                 held.shape.data(),
                 nullptr,
                 0};
    return &held.view;
  }

  std::deque<Held> held_;
};

void UseIndex(const kvs_index* index) {
  auto info = Sized<kvs_index_info>();
  Must(kvs_index_get_info(index, &info));
  if (info.tokens * info.heads > kMostScores) return;
  Tensors make;
  for (const int32_t scoring : {KVS_SCORING_UNQUANTISED, KVS_SCORING_GRAM}) {
    Query query;
    if (!Make(query, [&](auto made) {
          return kvs_query_create(index, make.Floats({1, info.heads, info.dim}), scoring, nullptr,
                                  made);
        })) {
      continue;
    }
    Must(kvs_index_scores(index, query.get(), make.Floats({1, info.heads, info.tokens}), nullptr));
    Must(kvs_index_search(
        index, query.get(), nullptr, make.Integers({1, info.heads, 3}),
        make.Floats({1, info.heads, 3}),
        info.value_dim > 0 ? make.Floats({1, info.heads, 3, info.value_dim}) : nullptr, nullptr));
  }
}

void UseLayer(const kvs_cache* cache, kvs_sequence* sequence, int64_t layer, bool has_values) {
  auto info = Sized<kvs_layer_info>();
  Must(kvs_cache_get_layer_info(cache, layer, &info));
  int64_t first = 0;
  int64_t length = 0;
  Must(kvs_sequence_extent(sequence, layer, &first, &length));
  const int64_t heads = info.kv_heads;
  const int64_t held = length / std::max<int64_t>(info.ratio, 1) - first;
  if (length > kMostScores || heads * (info.key_dim + info.value_dim) > 2048) return;
  Tensors make;
  Must(kvs_sequence_read(sequence, layer, first, make.Floats({held, heads, info.key_dim}),
                         make.Floats({held, heads, info.value_dim}), nullptr));
  const auto attend = [&](int64_t rows, auto call, auto... extra) {
    Succeeds(call(&sequence, 1, nullptr, layer, make.Floats({rows, heads, info.key_dim}), nullptr,
                  nullptr, nullptr, extra..., make.Floats({rows, heads, info.value_dim}), nullptr));
  };
  attend(1, kvs_batch_attend);
  attend(9, kvs_batch_attend);
  auto sparse = Sized<kvs_sparse_options>();
  sparse.budget_tokens = 20;
  sparse.flags = KVS_SPARSE_ALWAYS;
  for (sparse.rule = KVS_RULE_SAMPLE; sparse.rule <= KVS_RULE_TOP_K; ++sparse.rule)
    attend(1, kvs_batch_attend_sparse, &sparse);
  if (Index view;
      Make(view, [&](auto made) { return kvs_index_of_sequence(sequence, layer, made); }))
    UseIndex(view.get());
  for (const int64_t rows : {1, 70}) {
    Succeeds(kvs_batch_append(
        &sequence, 1, nullptr, layer, make.Floats({rows, heads, info.key_dim}),
        has_values ? make.Floats({rows, heads, info.value_dim}) : nullptr, nullptr));
  }
}

Cache CacheFor(const kvs_file* file) {
  auto options = Sized<kvs_cache_options>();
  options.budget_bytes = 8 * kMostBytes;
  kvs_cache* cache = nullptr;
  Must(kvs_cache_create_for_file(Context(), file, &options, &cache));
  return Cache(cache);
}

// `bytes` must outlive it. Null if it is refused.
File Opened(const std::string& bytes) {
  File file;
  Make(file,
       [&](auto made) { return kvs_file_open_memory(bytes.data(), std::ssize(bytes), made); });
  return file;
}

// Null if it is refused.
Sequence Loaded(kvs_cache* cache, const kvs_file* file, const kvs_sequence* onto) {
  auto info = Sized<kvs_file_info>();
  Must(kvs_file_get_info(file, &info));
  const kvs_load_options options{sizeof(options), info.model, info.adapter, nullptr, nullptr, onto};
  Sequence sequence;
  Make(sequence,
       [&](auto made) { return kvs_sequence_load(cache, file, &options, nullptr, made); });
  return sequence;
}

void LoadOntoItself(kvs_cache* cache, const kvs_sequence* sequence, int64_t start) {
  auto options = Sized<kvs_save_options>();
  options.start = start;
  int64_t size = 0;
  Must(kvs_sequence_save_to_memory(sequence, nullptr, 0, &options, nullptr, &size));
  std::string bytes(size, 0);
  Must(kvs_sequence_save_to_memory(sequence, bytes.data(), size, &options, nullptr, &size));
  Require(Loaded(cache, Opened(bytes).get(), sequence) != nullptr, "a sequence is its own prefix");
}

// A file of zeros with the same layers. With `reindexed`, they are empty, and have an index only
// where they had none.
std::string ZerosLike(const kvs::SavedFile& saved, bool reindexed) {
  std::vector<kvs::Record> records = saved.manifest().records;
  for (size_t layer = 0; reindexed && layer < records.size(); ++layer) {
    kvs::LayerSpec spec = saved.outline().layers->specs()[layer];
    const bool adds = !spec.index && spec.ratio == 0;
    spec.index = adds ? std::optional(*kvs::Format::Parse("fib1", "index")) : std::nullopt;
    records[layer] = kvs::ShapeRecord(spec);
  }
  const bool bf16 = saved.manifest().settings.recent_type == kvs::Type::kBf16;
  std::string file =
      FileOfRecipe(kvs::EncodeRecords(records) + '\n' + std::string(bf16 ? 1 : 0, 0));
  MendChecksums(file);
  return file;
}

void UseSequence(const kvs_cache* cache, kvs_sequence* sequence, const kvs::LayerSet& layers,
                 int64_t tokens) {
  Sequence fork;
  Make(fork, [&](auto made) { return kvs_sequence_fork(sequence, made); });
  Succeeds(kvs_sequence_truncate(sequence, std::max<int64_t>(tokens - tokens % 97, 0)));
  Succeeds(kvs_sequence_shift(sequence, tokens % 3 * 64, 64, nullptr));
  const int64_t more = 71;
  Succeeds(kvs_batch_reserve(&sequence, 1, &more));
  for (int64_t layer = 0; layer < std::min<int64_t>(std::ssize(layers.specs()), 4); ++layer) {
    for (kvs_sequence* each : {sequence, fork.get()})
      UseLayer(cache, each, layer, !layers.specs()[layer].values_in_keys);
  }
}

void Load(const std::string& bytes) {
  const File file = Opened(bytes);
  if (file == nullptr) return;
  auto info = Sized<kvs_file_info>();
  Must(kvs_file_get_info(file.get(), &info));
  std::vector<int32_t> ids(info.token_count);
  Succeeds(kvs_file_read_token_ids(file.get(), ids.data(), info.token_count));
  const bool valid = Succeeds(kvs_file_verify(file.get(), nullptr, nullptr));
  auto options = Sized<kvs_load_options>();
  options.model = info.model;
  options.adapter = info.adapter;

  Index index;
  if (Make(index, [&](auto made) {
        return kvs_index_load(Context(), file.get(), &options, nullptr, made);
      })) {
    Require(valid, "only what verifies loads");
    UseIndex(index.get());
  }
  if (info.kind != KVS_FILE_SEQUENCE) return;
  const auto saved = kvs::SavedFile::Open(kvs::ByteSource(Bytes(bytes)));
  const kvs::LayerSet& layers = *saved->outline().layers;
  for (const auto& codec : layers.codecs().all()) {
    if (codec->codec().format.encoding == kvs::Encoding::kFibTrained) return;  // Too slow to train.
  }
  const Cache cache = CacheFor(file.get());
  const auto use = [&](const kvs_cache* holder, const Sequence& sequence) {
    Require(valid || sequence == nullptr, "only what verifies loads");
    if (sequence != nullptr && info.tokens <= kMostScores)
      UseSequence(holder, sequence.get(), layers, info.tokens);
  };
  if (const Sequence sequence = Loaded(cache.get(), file.get(), nullptr)) {
    Require(UsageOf(cache.get()).bytes_used == info.page_bytes, "a load's size");
    if (info.tokens <= kMostScores) LoadOntoItself(cache.get(), sequence.get(), info.tokens);
    use(cache.get(), sequence);
  }
  if (const std::string zeros = ZerosLike(*saved, false); const File prefix = Opened(zeros))
    use(cache.get(),
        Loaded(cache.get(), file.get(), Loaded(cache.get(), prefix.get(), nullptr).get()));
  if (const std::string empty = ZerosLike(*saved, true); const File settings = Opened(empty)) {
    const Cache other = CacheFor(settings.get());
    use(other.get(), Loaded(other.get(), file.get(), nullptr));
  }
  Require(UsageOf(cache.get()).bytes_used == 0, "no page leaks");
}

}  // namespace
}  // namespace kvsift::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace kvsift::fuzz;
  std::string file(data, data + size);
  if (file.starts_with('[')) {
    file = FileOfRecipe(file);
  } else {
    Load(file);
  }
  MendChecksums(file);
  Load(file);
  return 0;
}
