#include "arguments.h"
#include "backend/thread_limit.h"
#include "borrowed.h"
#include "keys.h"
#include "layers.h"
#include "structs.h"

using kvs::Status;
using kvs::StatusOr;
using kvs::Tensor;

namespace {

StatusOr<kvs::SealedSides> SidesOf(uint64_t flags) {
  constexpr uint64_t kBothFlags = KVS_SEAL_KEYS_ONLY | KVS_SEAL_VALUES_ONLY;
  KVS_TRY(kvs::CheckFlags("options.flags", flags, kBothFlags));
  if (flags == kBothFlags) {
    return kvs::Invalid(
        "options.flags has both KVS_SEAL_KEYS_ONLY and KVS_SEAL_VALUES_ONLY; to seal both sides, "
        "give neither");
  }
  if (flags == 0) return kvs::SealedSides::kBoth;
  return flags == KVS_SEAL_KEYS_ONLY ? kvs::SealedSides::kKeys : kvs::SealedSides::kValues;
}

}  // namespace

kvs_error* kvs_page_format_create(kvs_context* context, const kvs_layer* layer,
                                  const kvs_page_format_options* options,
                                  kvs_page_format** format) {
  return kvs::Create(format, "format", [&]() -> StatusOr<std::unique_ptr<kvs_page_format>> {
    KVS_TRY(kvs::NotNull(context, "context"));
    KVS_ASSIGN(const kvs::LayerSpec spec, kvs::SpecOf(layer, "layer"));
    KVS_ASSIGN(const kvs_page_format_options given, kvs::ReadStruct(options, "options"));
    kvs::CacheOptions settings;
    settings.seed = given.seed;
    KVS_ASSIGN(settings.recent_type, kvs::RecentTypeOf(given.recent_format));
    KVS_ASSIGN(const auto divisors, kvs::DivisorsOf(given.divisors, given.divisor_count));
    KVS_ASSIGN(kvs::PageFormat made,
               kvs::PageFormat::Make(context->backend, spec, settings, divisors));
    return std::make_unique<kvs_page_format>(kvs_page_format{std::move(made)});
  });
}

void kvs_page_format_destroy(kvs_page_format* format) { delete format; }

kvs_error* kvs_page_format_get_info(const kvs_page_format* format, kvs_layer_info* info) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(format, "format"));
    return kvs::WriteLayerInfo(format->format.layer(), info);
  });
}

kvs_error* kvs_pages_fit_divisors(const kvs_page_format* format, const kvs_tensor* keys,
                                  float* divisors, int64_t divisor_count, void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(format, "format"));
    KVS_ASSIGN(const Tensor view, kvs::ViewOf(keys, "keys", format->format.backend().device()));
    KVS_ASSIGN(const auto fitted, kvs::DivisorsOf(divisors, divisor_count));
    return format->format.FitDivisors(view, fitted, stream);
  });
}

kvs_error* kvs_pages_seal(const kvs_page_format* format, const kvs_tensor* keys,
                          const kvs_tensor* values, const int64_t* sources, const int64_t* targets,
                          int64_t count, const kvs_tensor* sealed, void* stream) {
  return kvs_pages_seal_with(format, keys, values, sources, targets, count, nullptr, sealed,
                             stream);
}

kvs_error* kvs_pages_seal_with(const kvs_page_format* format, const kvs_tensor* keys,
                               const kvs_tensor* values, const int64_t* sources,
                               const int64_t* targets, int64_t count,
                               const kvs_seal_options* options, const kvs_tensor* sealed,
                               void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(format, "format"));
    KVS_ASSIGN(const kvs_seal_options given, kvs::ReadStruct(options, "options"));
    KVS_ASSIGN(const kvs::SealedSides sides, SidesOf(given.flags));
    KVS_TRY(kvs::CheckThreadLimit(given.threads));
    const kvs::ThreadLimit limit(given.threads);
    const kvs::Device device = format->format.backend().device();
    KVS_ASSIGN(const Tensor key_view, kvs::ViewOf(keys, "keys", device));
    KVS_ASSIGN(const Tensor value_view, kvs::ViewOf(values, "values", device));
    KVS_ASSIGN(const Tensor sealed_view, kvs::ViewOf(sealed, "sealed", device));
    return format->format.Seal(key_view, value_view, {"sources", sources, count},
                               {"targets", targets, count}, {sides, given.live_slots}, sealed_view,
                               stream);
  });
}

kvs_error* kvs_pages_read(const kvs_page_format* format, const kvs_tensor* sealed,
                          const int64_t* sources, int64_t count, const kvs_tensor* keys,
                          const kvs_tensor* values, void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(format, "format"));
    const kvs::Device device = format->format.backend().device();
    KVS_ASSIGN(const Tensor sealed_view, kvs::ViewOf(sealed, "sealed", device));
    KVS_ASSIGN(const Tensor key_view, kvs::ViewOf(keys, "keys", device));
    KVS_ASSIGN(const Tensor value_view, kvs::ViewOf(values, "values", device));
    return format->format.Read(sealed_view, {"sources", sources, count}, key_view, value_view,
                               stream);
  });
}
