#include "index/key_set.h"

#include <algorithm>

#include "cache/layer.h"

namespace kvs {
namespace {

Status CheckInputs(const Tensor& keys, const Tensor& values, const KeySetOptions& options) {
  KVS_TRY(CheckFloats(keys, {kAnySize, kAnySize, kAnySize}, "[tokens, heads, dim]"));
  KVS_TRY(CheckRange("the number of tokens in keys", keys.shape[0], 0, kMaxTokens));
  KVS_TRY(CheckRange("the number of heads in keys", keys.shape[1], 1, kMaxHeads));
  KVS_TRY(CheckIndexFormat("format", options.format));
  KVS_TRY(CheckSide("the dim of keys", keys.width(), "format", options.format));
  if (!values.given()) return OkStatus();
  KVS_TRY(
      CheckFloats(values, {keys.shape[0], keys.shape[1], kAnySize}, "[tokens, heads, value_dim]"));
  return CheckSide("the value_dim of values", values.width(), "value_format",
                   options.value_format.value_or(Format()));
}

}  // namespace

StatusOr<std::shared_ptr<KeySet>> KeySet::Make(Backend& backend, const Tensor& keys,
                                               const Tensor& values, const KeySetOptions& options,
                                               Stream stream) {
  KVS_TRY(CheckInputs(keys, values, options));
  auto set = std::make_shared<KeySet>();
  KVS_TRY(set->Describe(backend, keys, values, options));
  KVS_TRY(set->Allocate(backend));
  const bool f16_values = options.value_format == Format::Of(Type::kF16);
  KVS_TRY(backend.CheckMagnitudes(keys, kMaxEncodable, stream));
  KVS_TRY(backend.CheckMagnitudes(values, f16_values ? kF16Max : kMaxEncodable, stream));

  std::vector<PageWrite> writes;
  for (int64_t first = 0; first < set->tokens_; first += kPageTokens) {
    writes.push_back({PageRef(), PageRef(static_cast<uint32_t>(first / kPageTokens), true), 0,
                      static_cast<int>(std::min<int64_t>(kPageTokens, set->tokens_ - first)),
                      first});
  }
  KVS_TRY(backend.WritePages({&set->storage_, writes, keys, values}, stream));
  return set;
}

StatusOr<const DeviceCodec*> KeySet::AddCodec(Backend& backend, const Format& format, int64_t dim,
                                              uint64_t seed) {
  KVS_ASSIGN(Codec codec, Codec::Make(format, dim, seed));
  KVS_ASSIGN(auto prepared, backend.Prepare(std::move(codec)));
  return codecs_.emplace_back(std::move(prepared)).get();
}

// No page is ever unsealed; that kind only names the types that tokens pass through.
Status KeySet::Describe(Backend& backend, const Tensor& keys, const Tensor& values,
                        const KeySetOptions& options) {
  tokens_ = keys.shape[0];
  storage_.heads = static_cast<int>(keys.shape[1]);
  storage_.key_dim = static_cast<int>(keys.width());
  storage_.mean_type = Type::kBf16;
  storage_.zero_means = !options.centre;
  auto& [unsealed, sealed] = storage_.kinds;
  KVS_ASSIGN(unsealed.keys, AddCodec(backend, Format::Of(keys.type), keys.width(), 0));
  KVS_ASSIGN(sealed.index, AddCodec(backend, options.format, keys.width(), options.seed));
  if (values.given()) {
    storage_.value_dim = static_cast<int>(values.width());
    const Format format = options.value_format.value_or(Format::Of(values.type));
    KVS_ASSIGN(unsealed.values,
               AddCodec(backend, format.compressed() ? Format::Of(values.type) : format,
                        values.width(), 0));
    KVS_ASSIGN(sealed.values, AddCodec(backend, format, values.width(), options.seed));
  }
  sealed.layout = PageLayout(1, nullptr, values.given() ? &sealed.values->codec() : nullptr,
                             &sealed.index->codec());
  return OkStatus();
}

// One head's pages follow each other, since a scan reads a head at a time.
Status KeySet::Allocate(Backend& backend) {
  PageKind& sealed = storage_.kinds[1];
  sealed.layout.head_bytes = sealed.layout.bytes * CeilDiv(tokens_, kPageTokens);
  const int64_t bytes = sealed.layout.head_bytes * storage_.heads;
  if (bytes == 0) return OkStatus();
  KVS_ASSIGN(memory_, backend.ReserveAddresses(bytes));
  sealed.base = memory_->data();
  return memory_->Commit(0, bytes);
}

}  // namespace kvs
