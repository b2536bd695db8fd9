#include "support/sealed_pool.h"

#include <numeric>
#include <utility>

#include "support/errors.h"

namespace kvsift::test {
namespace {

PageFormat FormatWithDivisors(kvs_context* context, const kvs_layer& layer,
                              const std::vector<float>& divisors) {
  auto options = Sized<kvs_page_format_options>();
  options.divisors = divisors.empty() ? nullptr : divisors.data();
  options.divisor_count = std::ssize(divisors);
  kvs_page_format* made = nullptr;
  Must(kvs_page_format_create(context, &layer, &options, &made));
  return PageFormat(made);
}

}  // namespace

SealedPool::SealedPool(kvs_context* context, const kvs_layer& layer, int64_t pages,
                       const std::vector<float>& divisors)
    : context_(context),
      layer_(layer),
      pages_(pages),
      format_(FormatWithDivisors(context, layer, divisors)),
      bytes_(Shape{pages, SealedPageBytes(format_)}, Type::kBytes) {}

std::vector<float> SealedPool::FitDivisors(const Array& keys) const {
  std::vector<float> divisors(layer_.kv_heads * layer_.key_dim);
  Must(kvs_pages_fit_divisors(format(), Tensor(keys).get(), divisors.data(), std::ssize(divisors),
                              nullptr));
  return divisors;
}

kvs_error* SealedPool::TrySeal(Tokens tokens, Type type, Layout layout) {
  return TrySeal(std::move(tokens), Sized<kvs_seal_options>(), type, layout);
}

kvs_error* SealedPool::TrySeal(Tokens tokens, const kvs_seal_options& options, Type type,
                               Layout layout) {
  const int64_t count = tokens.count() / kPage;
  for (Array* side : {&tokens.keys, &tokens.values})
    side->shape = {count, kPage, layer_.kv_heads, side->dim()};
  const Tensor keys(tokens.keys, type, layout);
  const Tensor values(tokens.values, type, layout);
  const bool has_keys = options.flags != KVS_SEAL_VALUES_ONLY;
  const bool has_values = options.flags != KVS_SEAL_KEYS_ONLY && StoresValues();
  return kvs_pages_seal_with(format(), has_keys ? keys.get() : nullptr,
                             has_values ? values.get() : nullptr, nullptr, nullptr, count, &options,
                             bytes_.get(), nullptr);
}

Tokens SealedPool::Read() {
  const Tensor keys(Shape{pages_ * kPage, layer_.kv_heads, layer_.key_dim});
  const Tensor values(Shape{pages_ * kPage, layer_.kv_heads, ValueDim(layer_)});
  Must(kvs_pages_read(format(), bytes_.get(), nullptr, pages_, keys.get(), values.get(), nullptr));
  return {keys.Read(), values.Read()};
}

Array SealedPool::Attend(const Array& query, const kvs_attend_options* options) {
  std::vector<int64_t> table(pages_);
  std::iota(table.begin(), table.end(), int64_t{KVS_SEALED_PAGE});
  Inputs inputs;
  auto keys = Sized<kvs_keys>();
  keys.keys = inputs.Add(Shape{1, kPage, layer_.kv_heads, layer_.key_dim});
  if (StoresValues()) keys.values = inputs.Add(Shape{1, kPage, layer_.kv_heads, ValueDim(layer_)});
  keys.page_table = inputs.Add(Shape{1, pages_}, table, Type::kInt32);
  keys.lengths = inputs.AddIntegers({pages_ * kPage});
  keys.format = format();
  keys.sealed = bytes_.get();
  const Tensor output(Shape{1, query.heads(), ValueDim(layer_)});
  Must(kvs_attention(context_, inputs.Add(query), nullptr, &keys, options, output.get(), nullptr));
  return output.Read();
}

}  // namespace kvsift::test
