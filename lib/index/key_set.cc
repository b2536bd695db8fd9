#include "index/key_set.h"

#include <algorithm>

#include "backend/backend.h"
#include "cache/layer.h"

namespace kvs {
namespace {

StatusOr<KeySetShape> ShapeOfInputs(const Tensor& keys, const Tensor& values) {
  KVS_TRY(CheckFloats(keys, {kAnySize, kAnySize, kAnySize}, "[tokens, heads, dim]"));
  KeySetShape shape{keys.shape[0], keys.shape[1], keys.width(), 0, keys.type, values.type};
  if (!values.given()) return shape;
  KVS_TRY(
      CheckFloats(values, {keys.shape[0], keys.shape[1], kAnySize}, "[tokens, heads, value_dim]"));
  shape.value_dim = values.width();
  KVS_TRY(CheckSide("the value_dim of values", shape.value_dim, "value_format", Format()));
  return shape;
}

Status CheckKeySet(const KeySetShape& shape, const KeySetOptions& options) {
  KVS_TRY(CheckRange("the number of tokens in keys", shape.tokens, 0, kMaxTokens));
  KVS_TRY(CheckRange("the number of heads in keys", shape.heads, 1, kMaxHeads));
  KVS_TRY(CheckIndexFormat("format", options.format));
  KVS_TRY(CheckSide("the dim of keys", shape.key_dim, "format", options.format));
  if (shape.value_dim == 0) return OkStatus();
  return CheckSide("the value_dim of values", shape.value_dim, "value_format",
                   options.value_format.value_or(Format()));
}

}  // namespace

StatusOr<std::shared_ptr<KeySet>> KeySet::Make(Backend& backend, const Tensor& keys,
                                               const Tensor& values, const KeySetOptions& options,
                                               Stream stream) {
  const auto make = [&](const Format& format, int64_t dim) {
    return PrepareCodec(backend, format, dim, options.seed);
  };
  KVS_ASSIGN(const KeySetShape shape, ShapeOfInputs(keys, values));
  KVS_ASSIGN(auto set, Describe(shape, options, make));
  KVS_TRY(set->Allocate(backend));
  const bool f16_values = options.value_format == Format::Of(Type::kF16);
  KVS_TRY(CheckBeforeCoding(backend, keys, kMaxEncodable, stream));
  KVS_TRY(CheckBeforeCoding(backend, values, f16_values ? kF16Max : kMaxEncodable, stream));

  std::vector<PageWrite> writes;
  for (int64_t first = 0; first < shape.tokens; first += kPageTokens) {
    writes.push_back({PageRef(), PageRef(static_cast<uint32_t>(first / kPageTokens), true), 0,
                      TokensInPage(shape.tokens - first), first, set->divisors_.data()});
  }
  const DivisorFit fit{
      .divisors = set->divisors_.data(), .skips_first = true, .added = shape.tokens};
  const std::span fits(&fit, set->divisors_.given() ? 1 : 0);
  KVS_TRY(backend.WritePages({&set->storage_, writes, keys, values, {}, fits}, stream));
  return set;
}

// No page is ever unsealed. That layout only gives the type that inputs are rounded to.
StatusOr<std::shared_ptr<KeySet>> KeySet::Describe(const KeySetShape& shape,
                                                   const KeySetOptions& options,
                                                   CodecSet::Maker make) {
  KVS_TRY(CheckKeySet(shape, options));
  auto set = std::make_shared<KeySet>();
  set->shape_ = shape;
  set->options_ = options;
  if (shape.tokens == 0) set->options_.has_divisors = false;
  LayerStorage& storage = set->storage_;
  storage.heads = static_cast<int>(shape.heads);
  storage.key_dim = static_cast<int>(shape.key_dim);
  storage.value_dim = static_cast<int>(shape.value_dim);
  storage.pooled = true;
  storage.mean_type = Type::kBf16;
  storage.zero_means = !options.centre;
  auto& [unsealed, sealed] = storage.kinds;
  CodecSet& codecs = set->codecs_;
  KVS_ASSIGN(unsealed.keys, codecs.Get(Format::Of(shape.key_type), shape.key_dim, make));
  KVS_ASSIGN(sealed.index, codecs.Get(options.format, shape.key_dim, make));
  if (shape.value_dim > 0) {
    const Format given = Format::Of(shape.value_type);
    const Format format = options.value_format.value_or(given);
    KVS_ASSIGN(unsealed.values,
               codecs.Get(format.compressed() ? given : format, shape.value_dim, make));
    KVS_ASSIGN(sealed.values, codecs.Get(format, shape.value_dim, make));
  }
  sealed.layout = PageLayout(1, nullptr, shape.value_dim > 0 ? &sealed.values->codec() : nullptr,
                             &sealed.index->codec());
  return set;
}

// One head's pages follow each other, since a scan reads a head at a time.
Status KeySet::Allocate(Backend& backend) {
  PageKind& sealed = storage_.sealed();
  sealed.layout.head_bytes = sealed.layout.bytes * CeilDiv(shape_.tokens, kPageTokens);
  const int64_t bytes = sealed.layout.head_bytes * storage_.heads;
  if (bytes == 0) return OkStatus();
  KVS_ASSIGN(memory_, backend.ReserveAddresses(bytes));
  KVS_TRY(memory_->Commit(0, bytes));
  sealed.base = memory_->data();
  if (options_.has_divisors) {
    KVS_ASSIGN(divisors_, Divisors::Allocate(backend, storage_));
  }
  return OkStatus();
}

}  // namespace kvs
