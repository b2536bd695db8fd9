#include "file/descriptions.h"

#include "absl/strings/str_cat.h"
#include "file/pages/token_fields.h"
#include "file/position_fields.h"

namespace kvs {
namespace {

// A layer's extent as a file records it. With a compressor, `first` is that of its state layer.
struct RecordedExtent {
  int64_t length = 0;
  int64_t first = 0;
  int64_t sealed_pages = 0;
  int64_t survivors = 0;
  int64_t divisors = 0;
  RecordedShifts shifts{};
};

StatusOr<ChainExtent> ExtentOf(const Layer& layer, const RecordedExtent& held) {
  KVS_TRY(CheckRange("length", held.length, 0, kMaxTokens));
  KVS_TRY(CheckRange("first", held.first, 0, layer.window > 0 ? held.length : 0));
  const FreedPages freed = layer.FreedBefore(held.first / kPageTokens);
  if (held.first != freed.end * kPageTokens ||
      (layer.LeastLength(held.first) > held.length && held.shifts.cut_window == 0))
    return Invalid("first is %d; it must be a multiple of 64 before the window", held.first);
  ChainExtent extent{held.length, freed.end, {0, held.sealed_pages}};
  extent.kept_pages = freed.first;
  KVS_TRY(held.shifts.Complete(layer, extent));
  const int64_t most = layer.seals() ? extent.end_page() - extent.sealed.first : 0;
  KVS_TRY(CheckRange("sealed_pages", held.sealed_pages, 0, std::max<int64_t>(most, 0)));
  const int64_t after_sealed =
      held.length - (extent.sealed.first + held.sealed_pages) * kPageTokens;
  KVS_TRY(CheckRange(
      "survivors", held.survivors, 0,
      layer.storage.compresses() ? std::min(TokensInPage(after_sealed), kPageTokens - 1) : 0));
  KVS_TRY(CheckRange("divisors", held.divisors, 0, layer.storage.levels_keys() ? 1 : 0));
  if (held.shifts.opens_sealed > held.sealed_pages + held.survivors)
    return Invalid("opens_sealed is 1, but it has no sealed page");
  extent.survivors = static_cast<int>(held.survivors);
  extent.has_divisors = held.divisors != 0;
  return extent;
}

std::string ChainName(int64_t layer, bool state) {
  return absl::StrCat("layers.", layer, state ? ".state" : "");
}

Status ReadLayerRecord(const Record& record, std::span<const LayerSpec> earlier, LayerSpec& spec,
                       RecordedExtent& held) {
  RecordReader fields(record);
  spec.source = fields.OptionalNumber("source_layer");
  if (spec.source) return fields.Finish();
  spec.heads = fields.Number("kv_heads");
  spec.key_dim = fields.Number("key_dim");
  spec.value_dim = fields.Number("value_dim");
  spec.window = fields.Number("window");
  spec.keep_first = fields.Number("keep_first");
  KVS_TRY(ReadRope(fields, earlier, spec));
  spec.ratio = fields.Number("ratio");
  spec.keys = fields.RequiredFormat("keys", spec.ratio != 0);
  const std::optional<Format> values =
      spec.ratio == 0 ? fields.OptionalFormat("values") : std::nullopt;
  spec.values = values.value_or(Format());
  spec.values_in_keys = !values;
  spec.index = fields.OptionalFormat("index");
  held = {fields.Number("length"),    fields.Number("first"),    fields.Number("sealed_pages"),
          fields.Number("survivors"), fields.Number("divisors"), RecordedShifts(fields)};
  return fields.Finish();
}

Status AddChains(const LayerSet& layers, int64_t layer, const RecordedExtent& held,
                 Manifest& manifest) {
  const Layer* stored = &layers.stored()[layers.StoredIndex(layer)];
  const bool has_state = stored->has_state();
  KVS_ASSIGN(const ChainExtent extent, ExtentOf(stored[has_state ? 1 : 0], held));
  if (has_state) {
    manifest.chains.push_back(
        {ChainName(layer, false), &stored->storage, {stored->RowsAt(held.length), 0, {}}, 1});
    ++stored;
  }
  manifest.chains.push_back(
      {ChainName(layer, has_state), &stored->storage, extent, stored->storage.heads});
  return OkStatus();
}

StatusOr<Outline> CompleteSequence(Manifest& manifest) {
  const int64_t count = std::ssize(manifest.records);
  const auto about = [](int64_t layer) { return absl::StrCat("layers[", layer, "]"); };
  std::vector<LayerSpec> specs(count);
  std::vector<RecordedExtent> held(count);
  for (int64_t layer = 0; layer < count; ++layer)
    KVS_TRY(
        About(about(layer), ReadLayerRecord(manifest.records[layer], std::span(specs).first(layer),
                                            specs[layer], held[layer])));
  KVS_ASSIGN(LayerSet layers, LayerSet::Make(specs, manifest.settings, OutlineCodec));
  Outline outline;
  outline.layers = std::make_unique<LayerSet>(std::move(layers));
  manifest.codecs = &outline.layers->codecs();
  for (int64_t layer = 0; layer < count; ++layer) {
    if (specs[layer].source) continue;
    KVS_TRY(About(about(layer), AddChains(*outline.layers, layer, held[layer], manifest)));
    outline.tokens = std::max(outline.tokens, held[layer].length);
    outline.in_place = std::min(outline.in_place, manifest.chains.back().extent.shifts.in_place);
  }
  KVS_TRY(CheckRange("its start", manifest.start, 0, std::min(outline.tokens, outline.in_place)));
  manifest.LeaveOut(*outline.layers, manifest.start);
  return outline;
}

StatusOr<Outline> CompleteIndex(Manifest& manifest) {
  KVS_TRY(CheckRange("the number of layers", std::ssize(manifest.records), 1, 1));
  RecordReader fields(manifest.records[0]);
  const KeySetShape shape{fields.Number("length"), fields.Number("kv_heads"),
                          fields.Number("key_dim"), fields.Number("value_dim")};
  KeySetOptions options{
      fields.RequiredFormat("index"), {}, manifest.settings.seed, fields.Number("centred") != 0};
  if (shape.value_dim != 0) options.value_format = fields.RequiredFormat("values");
  const int64_t divisors = fields.Number("divisors");
  KVS_TRY(CheckRange("divisors", divisors, 0, shape.tokens > 0 ? 1 : 0));
  options.has_divisors = divisors != 0;
  Outline outline;
  outline.layer = fields.Number("layer");
  outline.tokens = shape.tokens;
  KVS_TRY(fields.Finish());
  KVS_ASSIGN(outline.keys, KeySet::Describe(shape, options, OutlineCodec));
  manifest.codecs = &outline.keys->codecs();
  manifest.chains = DescribeKeySet(*outline.keys, {0, shape.heads}, outline.layer).chains;
  return outline;
}

}  // namespace

Record ShapeRecord(const LayerSpec& spec) {
  if (spec.source) return {{"source_layer", *spec.source}};
  Record record{{"kv_heads", spec.heads},
                {"key_dim", spec.key_dim},
                {"value_dim", spec.value_dim},
                {"keys", spec.keys.name()}};
  if (!spec.values_in_keys) record.emplace_back("values", spec.values.name());
  if (spec.index) record.emplace_back("index", spec.index->name());
  record.emplace_back("window", spec.window);
  if (spec.keep_first > 0) record.emplace_back("keep_first", spec.keep_first);
  record.emplace_back("ratio", spec.ratio);
  return record;
}

Manifest DescribeSequence(const Sequence& sequence) {
  const LayerSet& layers = sequence.cache().layers();
  Manifest manifest;
  manifest.settings = layers.options();
  manifest.codecs = &layers.codecs();
  for (int64_t layer = 0; layer < std::ssize(layers.specs()); ++layer) {
    Record& record = manifest.records.emplace_back(ShapeRecord(layers.specs()[layer]));
    if (layers.specs()[layer].source) continue;
    const int stored = layers.StoredIndex(layer);
    const auto chains =
        sequence.chains().subspan(stored, layers.stored()[stored].has_state() ? 2 : 1);
    for (const PageChain& chain : chains) {
      const LayerStorage& storage = chain.layer().storage;
      manifest.chains.push_back({ChainName(layer, &chain != chains.data()), &storage,
                                 chain.Extent(), storage.heads, 0, &chain.table(),
                                 chain.reopened().survivors.page, chain.divisors().data()});
    }
    record.emplace_back("length", chains.back().length());
    record.emplace_back("first", chains.back().first_position());
    record.emplace_back("sealed_pages", chains.back().SealedPages().count);
    const ChainExtent& extent = manifest.chains.back().extent;
    if (extent.survivors > 0) record.emplace_back("survivors", int64_t{extent.survivors});
    if (extent.has_divisors) record.emplace_back("divisors", int64_t{1});
    WriteRope(layers.specs()[layer], std::span(layers.specs()).first(layer), record);
    WriteShifts(chains.back().layer(), extent, record);
  }
  return manifest;
}

StatusOr<Manifest> DescribeSequenceFrom(const Sequence& sequence, int64_t start, Stream stream) {
  if (start < 0 || start > sequence.LongestLength()) {
    return OutOfRange("start is %d; it must be 0 to the sequence's %d tokens", start,
                      sequence.LongestLength());
  }
  Manifest manifest = DescribeSequence(sequence);
  manifest.LeaveOut(sequence.cache().layers(), std::min(start, sequence.TokensInPlace()));
  for (size_t stored = 0; manifest.start > 0 && stored < manifest.chains.size(); ++stored) {
    SavedChain& chain = manifest.chains[stored];
    KVS_ASSIGN(chain.digests, PageDigests(sequence.cache(), sequence.chains()[stored],
                                          chain.LeftOutPages(), stream));
  }
  return manifest;
}

Manifest DescribeKeySet(const KeySet& keys, RowRange heads, int64_t layer) {
  const KeySetShape& shape = keys.shape();
  Manifest manifest;
  manifest.kind = FileKind::kIndex;
  manifest.settings.seed = keys.options().seed;
  manifest.codecs = &keys.codecs();
  Record record{
      {"kv_heads", heads.count}, {"key_dim", shape.key_dim}, {"value_dim", shape.value_dim}};
  if (const DeviceCodec* values = keys.storage().sealed().values)
    record.emplace_back("values", values->codec().format.name());
  record.emplace_back("index", keys.options().format.name());
  record.emplace_back("centred", int64_t{keys.options().centre});
  record.emplace_back("layer", layer);
  record.emplace_back("length", shape.tokens);
  if (keys.options().has_divisors) record.emplace_back("divisors", int64_t{1});
  manifest.records.push_back(std::move(record));
  const ChainExtent extent{.length = shape.tokens,
                           .sealed = {0, CeilDiv(shape.tokens, kPageTokens)},
                           .has_divisors = keys.options().has_divisors};
  manifest.chains.push_back({.name = "index",
                             .storage = &keys.storage(),
                             .extent = extent,
                             .heads = heads.count,
                             .first_head = heads.first,
                             .divisors = keys.divisors().data()});
  return manifest;
}

Status CheckSameRope(const LayerSet& saved, int64_t in_place, const LayerSet& layers,
                     int64_t layer) {
  const std::optional<Rope>& theirs = saved.specs()[layer].rope;
  const std::optional<Rope>& ours = layers.specs()[layer].rope;
  if (theirs == ours || (in_place == kInt64Max && !(theirs && ours))) return OkStatus();
  return FailedPrecondition("its layers[%d].rope differs from the cache's", layer);
}

StatusOr<Outline> CompleteManifest(Manifest& manifest) {
  return manifest.kind == FileKind::kSequence ? CompleteSequence(manifest)
                                              : CompleteIndex(manifest);
}

}  // namespace kvs
