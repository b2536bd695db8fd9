#include "support/cache.h"

#include <algorithm>
#include <utility>

#include "support/errors.h"
#include "support/tensor.h"

namespace kvsift::test {

int64_t ValueDim(const kvs_layer& layer) {
  return layer.value_dim != 0 ? layer.value_dim : layer.key_dim;
}

Tokens Tokens::Rows(int64_t begin, int64_t end) const {
  return {keys.Rows(begin, end), values.Rows(begin, end)};
}

Tokens Tokens::Rounded(const FloatFormat& format) const {
  return {keys.Rounded(format), values.Rounded(format)};
}

void Tokens::Extend(const Tokens& more) {
  keys.Extend(more.keys);
  values.Extend(more.values);
}

Tokens GaussianTokens(const kvs_layer& layer, int64_t count, Random& random) {
  Tokens tokens;
  tokens.keys = Gaussian({count, layer.kv_heads, layer.key_dim}, random);
  tokens.values = (layer.flags & KVS_LAYER_VALUES_IN_KEYS) != 0
                      ? tokens.keys.FirstChannels(ValueDim(layer))
                      : Gaussian({count, layer.kv_heads, ValueDim(layer)}, random);
  return tokens;
}

testing::AssertionResult Identical(const Tokens& actual, const Tokens& expected) {
  if (auto keys = Identical(actual.keys, expected.keys); !keys) return keys << " (keys)";
  return Identical(actual.values, expected.values) << " (values)";
}

kvs_layer Layer(int64_t kv_heads, int64_t dim, const char* keys, const char* values) {
  auto layer = Sized<kvs_layer>();
  layer.kv_heads = kv_heads;
  layer.key_dim = dim;
  layer.keys = keys;
  layer.values = values != nullptr ? values : keys;
  return layer;
}

kvs_layer WindowedLayer(kvs_layer layer, int64_t window) {
  layer.window = window;
  return layer;
}

kvs_layer IndexedLayer(kvs_layer layer, const char* index) {
  layer.index = index;
  return layer;
}

kvs_layer SharedLayer(int64_t source) {
  auto layer = Sized<kvs_layer>();
  layer.flags = KVS_LAYER_SHARED;
  layer.source_layer = source;
  return layer;
}

kvs_layer EntryLayer(int64_t dim, const char* format, int64_t ratio, int64_t window) {
  auto layer = Sized<kvs_layer>();
  layer.kv_heads = 1;
  layer.key_dim = dim;
  layer.keys = format;
  layer.window = window;
  layer.flags = KVS_LAYER_VALUES_IN_KEYS;
  layer.ratio = ratio;
  return layer;
}

kvs_cache_options Budget(int64_t bytes) {
  auto options = Sized<kvs_cache_options>();
  options.budget_bytes = bytes;
  return options;
}

Sequence::Sequence(kvs_sequence* handle, std::vector<kvs_layer> layers)
    : handle_(handle), layers_(std::move(layers)) {}

int64_t Sequence::First(int64_t layer) const {
  int64_t first = -1;
  Must(kvs_sequence_extent(get(), layer, &first, nullptr));
  return first;
}

int64_t Sequence::Length(int64_t layer) const {
  int64_t length = -1;
  Must(kvs_sequence_extent(get(), layer, nullptr, &length));
  return length;
}

int64_t Sequence::PrivateBytes() const {
  int64_t bytes = -1;
  Must(kvs_sequence_private_bytes(get(), &bytes));
  return bytes;
}

Sequence Sequence::Fork() const {
  kvs_sequence* fork = nullptr;
  Must(kvs_sequence_fork(get(), &fork));
  return {fork, layers_};
}

bool Sequence::StoresValues(int64_t layer) const {
  return (layers_.at(layer).flags & KVS_LAYER_VALUES_IN_KEYS) == 0;
}

kvs_error* Sequence::TryAppend(const Tokens& tokens, int64_t layer) const {
  kvs_sequence* self = get();
  Tensor keys(tokens.keys);
  Tensor values(tokens.values);
  return kvs_batch_append(&self, 1, nullptr, layer, keys.get(),
                          StoresValues(layer) ? values.get() : nullptr, nullptr);
}

void Sequence::Append(const Tokens& tokens, int64_t layer) const { Must(TryAppend(tokens, layer)); }

void Sequence::Truncate(int64_t length) const { Must(kvs_sequence_truncate(get(), length)); }

kvs_error* Sequence::TryReserve(int64_t tokens) const {
  kvs_sequence* self = get();
  return kvs_batch_reserve(&self, 1, &tokens);
}

int64_t Sequence::ReserveCost(int64_t tokens) const {
  kvs_sequence* self = get();
  int64_t bytes = -1;
  Must(kvs_batch_reserve_cost(&self, 1, &tokens, &bytes));
  return bytes;
}

Tokens Sequence::Read(int64_t layer) const {
  const kvs_layer& described = layers_.at(layer);
  const int64_t held = Length(layer) / std::max<int64_t>(described.ratio, 1) - First(layer);
  Tensor keys(Shape{held, described.kv_heads, described.key_dim});
  Tensor values(Shape{held, described.kv_heads, ValueDim(described)});
  Must(kvs_sequence_read(get(), layer, First(layer), keys.get(), values.get(), nullptr));
  return {keys.Read(), values.Read()};
}

Attended Sequence::Attend(const Array& queries, const Tokens* fresh, int64_t layer,
                          kvs_attend_options options) const {
  kvs_sequence* self = get();
  Tensor output(Shape{queries.rows(), queries.heads(), ValueDim(layers_.at(layer))});
  Tensor lse(Shape{queries.rows(), queries.heads()});
  options.lse = lse.get();
  if (fresh == nullptr) {
    Must(kvs_batch_attend(&self, 1, nullptr, layer, Tensor(queries).get(), nullptr, nullptr,
                          &options, output.get(), nullptr));
    return {output.Read(), lse.Read()};
  }
  const int64_t kv_offsets[] = {0, fresh->count()};
  if (fresh->count() != queries.rows()) options.kv_offsets = kv_offsets;
  Tensor values(fresh->values);
  Must(kvs_batch_attend(&self, 1, nullptr, layer, Tensor(queries).get(), Tensor(fresh->keys).get(),
                        StoresValues(layer) ? values.get() : nullptr, &options, output.get(),
                        nullptr));
  return {output.Read(), lse.Read()};
}

Cache::Cache(kvs_context* context, std::vector<kvs_layer> layers, const kvs_cache_options& options)
    : layers_(std::move(layers)) {
  std::vector<const kvs_layer*> pointers;
  pointers.reserve(layers_.size());
  for (const kvs_layer& layer : layers_) pointers.push_back(&layer);
  kvs_cache* cache = nullptr;
  Must(kvs_cache_create(context, pointers.data(), std::ssize(pointers), &options, &cache));
  handle_.reset(cache);
  for (kvs_layer& layer : layers_) {
    if ((layer.flags & KVS_LAYER_SHARED) != 0) layer = layers_.at(layer.source_layer);
  }
}

kvs_cache_usage Cache::Usage() const {
  auto usage = Sized<kvs_cache_usage>();
  Must(kvs_cache_get_usage(get(), &usage));
  return usage;
}

kvs_layer_info Cache::Info(int64_t layer) const {
  auto info = Sized<kvs_layer_info>();
  Must(kvs_cache_get_layer_info(get(), layer, &info));
  return info;
}

Sequence Cache::NewSequence() const {
  kvs_sequence* sequence = nullptr;
  Must(kvs_sequence_create(get(), &sequence));
  return {sequence, layers_};
}

Sequence Cache::NewSequence(const Tokens& tokens) const {
  Sequence sequence = NewSequence();
  sequence.Append(tokens);
  return sequence;
}

std::vector<kvs_sequence*> Handles(const std::vector<Sequence>& sequences) {
  std::vector<kvs_sequence*> handles;
  handles.reserve(sequences.size());
  for (const Sequence& sequence : sequences) handles.push_back(sequence.get());
  return handles;
}

}  // namespace kvsift::test
