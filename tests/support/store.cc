#include "support/store.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>
#include <stdexcept>

#include "core/os/paths.h"
#include "kvsift/entries.h"
#include "support/errors.h"
#include "support/tensor.h"

namespace kvsift::test {

using kvs::os::PathOf;
using kvs::os::TextOf;
namespace {

int64_t RawWidth(const kvs_layer& layer) { return (layer.ratio == 4 ? 2 : 1) * layer.key_dim; }

// With equal gates, an entry is the mean of its window's upper halves and the last one's lower.
Array PooledEntries(const kvs_layer& layer, const Ids& ids) {
  const Array raw = TokensOfIds(layer, ids, 0, RawWidth(layer)).keys;
  Array entries({raw.rows() / layer.ratio, 1, layer.key_dim});
  for (int64_t entry = 0; entry < entries.rows(); ++entry) {
    const int64_t own = entry * layer.ratio;
    const int64_t first = layer.ratio == 4 ? std::max<int64_t>(own - 4, 0) : own;
    for (int64_t token = first; token < own + layer.ratio; ++token) {
      const auto row = raw.Vector(token).subspan(token < own ? 0 : raw.dim() - layer.key_dim);
      for (int64_t channel = 0; channel < layer.key_dim; ++channel)
        entries.Vector(entry)[channel] += row[channel] / (own + layer.ratio - first);
    }
  }
  return entries;
}

}  // namespace

Ids CountingIds(int64_t count, int32_t first) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

Ids Joined(Ids start, const Ids& rest) {
  start.insert(start.end(), rest.begin(), rest.end());
  return start;
}

std::vector<kvs_layer> MixedLayers() {
  kvs_layer latent = Layer(1, 16, "fib6");
  latent.value_dim = 8;
  latent.flags = KVS_LAYER_VALUES_IN_KEYS;
  return {IndexedLayer(Layer(2, 8, "fib4", "fib5")), WindowedLayer(Layer(1, 8, "fp8"), 70),
          SharedLayer(0), latent, EntryLayer(8, "bf16", 4)};
}

Tokens TokensOfIds(const kvs_layer& layer, const Ids& ids, int64_t first, int64_t width) {
  const int64_t rows = std::ssize(ids) - first;
  Tokens tokens{Array({rows, layer.kv_heads, width != 0 ? width : layer.key_dim}),
                Array({rows, layer.kv_heads, ValueDim(layer)})};
  uint64_t history = layer.window;
  for (int64_t position = 0; position < std::ssize(ids); ++position) {
    history = Random(history + static_cast<uint32_t>(ids[position])).Bits();
    Random random(history);
    for (Array* array : {&tokens.keys, &tokens.values}) {
      for (int64_t head = 0; position >= first && head < layer.kv_heads; ++head) {
        for (float& value : array->Vector(position - first, head))
          value = static_cast<float>(random.Between(-128, 128)) / 64;
      }
    }
  }
  if ((layer.flags & KVS_LAYER_VALUES_IN_KEYS) != 0)
    tokens.values = tokens.keys.FirstChannels(ValueDim(layer));
  return tokens;
}

Model::Model(kvs_context* context, const std::vector<kvs_layer>& layers,
             const kvs_cache_options& options)
    : given_(layers), routed_(layers), cache_(context, layers, options) {
  for (kvs_layer& layer : routed_) {
    if ((layer.flags & KVS_LAYER_SHARED) != 0) layer = routed_.at(layer.source_layer);
  }
}

kvs_prefix_usage Model::Stored() const {
  auto usage = Sized<kvs_prefix_usage>();
  Must(kvs_prefix_get_usage(cache_.get(), &usage));
  return usage;
}

kvs_error* Model::TryFeed(const Sequence& sequence, const Ids& ids) const {
  if (kvs_error* error = sequence.TryReserve(std::ssize(ids) - sequence.Length())) return error;
  for (int64_t index = 0; index < layers(); ++index) FeedLayer(sequence, ids, index);
  return nullptr;
}

void Model::FeedLayer(const Sequence& sequence, const Ids& ids, int64_t index) const {
  const kvs_layer& layer = given_[index];
  const int64_t length = sequence.Length(index);
  if ((layer.flags & KVS_LAYER_SHARED) != 0) return;
  if (layer.ratio <= 1) return sequence.Append(TokensOfIds(layer, ids, length), index);
  Array raw = TokensOfIds(layer, ids, length, RawWidth(layer)).keys;
  raw.shape = {raw.rows(), raw.dim()};
  kvs_sequence* handle = sequence.get();
  Must(kvs_batch_compress(&handle, 1, nullptr, index, Tensor(raw).get(),
                          Tensor(Array(raw.shape)).get(), nullptr, nullptr, nullptr));
}

Sequence Model::Fed(const Ids& ids) const {
  Sequence sequence = cache_.NewSequence();
  Must(TryFeed(sequence, ids));
  return sequence;
}

std::vector<float> Model::Contents(const Sequence& sequence) const {
  std::vector<float> all;
  for (int64_t layer = 0; layer < layers(); ++layer) {
    const Tokens held = sequence.Read(layer);
    all.insert(all.end(), held.keys.data.begin(), held.keys.data.end());
    all.insert(all.end(), held.values.data.begin(), held.values.data.end());
  }
  return all;
}

testing::AssertionResult Model::Holds(const Sequence& sequence, const Ids& ids) const {
  // Another prompt's row is off by about 1.4, and 4 bits a value by about 0.1.
  constexpr double kLargestSquaredError = 0.5 * 0.5;
  for (int64_t index = 0; index < layers(); ++index) {
    const kvs_layer& layer = routed_[index];
    const int64_t first = sequence.First(index);
    const int64_t needed = layer.window == 0 ? 0 : std::ssize(ids) + 1 - layer.window;
    if (sequence.Length(index) != std::ssize(ids) || first > std::max<int64_t>(needed, 0)) {
      return testing::AssertionFailure() << "layer " << index << " holds " << first << " to "
                                         << sequence.Length(index) << " of " << ids.size();
    }
    const Array held = sequence.Read(index).keys;
    const Array given =
        layer.ratio > 1 ? PooledEntries(layer, ids) : TokensOfIds(layer, ids, first).keys;
    for (int64_t row = 0; row < held.rows(); ++row) {
      const auto actual = held.Vector(row);
      const auto expected = given.Vector(row);
      const double norm = Dot(expected, expected);
      const double error = Dot(actual, actual) - 2 * Dot(actual, expected) + norm;
      if (!(error <= kLargestSquaredError * norm))
        return testing::AssertionFailure()
               << "layer " << index << " differs in row " << first + row;
    }
  }
  return testing::AssertionSuccess();
}

kvs_error* Model::TryLoad(const kvs_file* file, std::unique_ptr<Sequence>& loaded,
                          const kvs_load_options* options) const {
  kvs_sequence* handle = nullptr;
  kvs_error* error = kvs_sequence_load(cache_.get(), file, options, nullptr, &handle);
  EXPECT_EQ(handle == nullptr, error != nullptr);
  loaded = handle == nullptr ? nullptr : std::make_unique<Sequence>(handle, routed_);
  return error;
}

Sequence Model::Load(const std::string& bytes, const Sequence* onto) const {
  auto options = Sized<kvs_load_options>();
  options.onto = onto != nullptr ? onto->get() : nullptr;
  std::unique_ptr<Sequence> loaded;
  Must(TryLoad(OpenBytes(bytes).get(), loaded, &options));
  return std::move(*loaded);
}

Sequence Model::Find(const kvs_prompt& prompt) const {
  kvs_sequence* handle = nullptr;
  int64_t length = -1;
  Must(kvs_prefix_find(cache_.get(), &prompt, &length, &handle));
  Sequence hit(handle, routed_);
  EXPECT_EQ(hit.Length(), length);
  return hit;
}

int64_t Model::HitLength(const kvs_prompt& prompt) const {
  int64_t length = -1;
  Must(kvs_prefix_find(cache_.get(), &prompt, &length, nullptr));
  return length;
}

int64_t Model::Evict(int64_t bytes) const {
  int64_t freed = -1;
  Must(kvs_prefix_evict(cache_.get(), bytes, &freed));
  return freed;
}

kvs_prompt PromptOf(const Ids& ids) {
  auto prompt = Sized<kvs_prompt>();
  prompt.token_ids = ids.data();
  prompt.token_count = std::ssize(ids);
  return prompt;
}

int64_t Publish(const Sequence& sequence, const kvs_prompt& prompt) {
  int64_t length = -1;
  Must(kvs_prefix_publish(sequence.get(), &prompt, &length));
  return length;
}

std::string Saved(const Sequence& sequence, const kvs_save_options* options) {
  int64_t size = 0;
  Must(kvs_sequence_save_to_memory(sequence.get(), nullptr, 0, options, nullptr, &size));
  std::string bytes(size, '?');
  Must(kvs_sequence_save_to_memory(sequence.get(), bytes.data(), size, options, nullptr, &size));
  return bytes;
}

std::string SavedFrom(const Sequence& sequence, int64_t start, const Ids& ids) {
  auto options = Sized<kvs_save_options>();
  options.start = start;
  options.token_ids = ids.data();
  options.token_count = std::ssize(ids);
  return Saved(sequence, &options);
}

File OpenBytes(const std::string& bytes) {
  kvs_file* file = nullptr;
  Must(kvs_file_open_memory(bytes.data(), std::ssize(bytes), &file));
  return File(file);
}

File OpenPath(const std::string& path) {
  kvs_file* file = nullptr;
  Must(kvs_file_open(path.c_str(), &file));
  return File(file);
}

kvs_file_info InfoOf(const File& file) {
  auto info = Sized<kvs_file_info>();
  Must(kvs_file_get_info(file.get(), &info));
  return info;
}

std::string ReadWholeFile(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(PathOf(path), std::ios::binary).rdbuf();
  return bytes.str();
}

void WriteWholeFile(const std::string& path, const std::string& bytes) {
  std::ofstream(PathOf(path), std::ios::binary) << bytes;
}

Folder::Folder() {
  do {
    path_ = TextOf(std::filesystem::path(testing::TempDir())) + "kvsift é 缓存 " +
            std::to_string(std::random_device()());
  } while (!std::filesystem::create_directory(PathOf(path_)));
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(PathOf(path_), ignored);
}

std::vector<std::string> Folder::Names() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(PathOf(path_)))
    names.push_back(TextOf(entry.path().filename()));
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace kvsift::test
