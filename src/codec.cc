#include "arguments.h"
#include "structs.h"

using kvs::Status;
using kvs::StatusOr;
using kvs::Tensor;

namespace {

StatusOr<kvs::Training> TrainingOf(const kvs_codec_options& options) {
  KVS_TRY(kvs::CheckRange("restarts", options.restarts, 0, 64));
  KVS_TRY(kvs::CheckRange("iterations", options.iterations, KVS_NONE, 1000));
  kvs::Training training;
  if (options.restarts != 0) training.restarts = options.restarts;
  if (options.iterations != 0) training.iterations = std::max(options.iterations, 0);
  return training;
}

// Calls run(input, output) with both tensors checked.
template <class Run>
kvs_error* Transform(const kvs_codec* codec, const kvs_tensor* input, const char* input_name,
                     const kvs_tensor* output, const char* output_name, Run run) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(codec, "codec"));
    KVS_ASSIGN(const Tensor from, kvs::ViewOf(input, input_name, codec->backend->device()));
    KVS_ASSIGN(const Tensor to, kvs::ViewOf(output, output_name, codec->backend->device()));
    return run(from, to);
  });
}

}  // namespace

StatusOr<std::unique_ptr<kvs_codec>> kvs::CodecHandle(const std::shared_ptr<Backend>& backend,
                                                      Codec codec, EncodeRule rule) {
  KVS_ASSIGN(auto prepared, backend->Prepare(std::move(codec)));
  return std::make_unique<kvs_codec>(kvs_codec{{backend, std::move(prepared), rule}});
}

kvs_error* kvs_codec_create(kvs_context* context, const char* format, int64_t dim,
                            const kvs_codec_options* options, kvs_codec** codec) {
  return kvs::Create(codec, "codec", [&]() -> StatusOr<std::unique_ptr<kvs_codec>> {
    KVS_TRY(kvs::NotNull(context, "context"));
    KVS_TRY(kvs::NotNull(format, "format"));
    KVS_ASSIGN(const kvs_codec_options given, kvs::ReadStruct(options, "options"));
    KVS_TRY(
        kvs::CheckRange("scale_rule", given.scale_rule, KVS_SCALE_NORM, KVS_SCALE_LEAST_SQUARES));
    KVS_ASSIGN(const kvs::Training training, TrainingOf(given));
    KVS_ASSIGN(const kvs::Format parsed, kvs::Format::ParseAny(format, "format"));
    KVS_ASSIGN(kvs::Codec built, kvs::Codec::Make(parsed, dim, given.seed, training));
    return kvs::CodecHandle(
        context->backend, std::move(built),
        {static_cast<kvs::ScaleRule>(given.scale_rule), given.search_gains != 0});
  });
}

void kvs_codec_destroy(kvs_codec* codec) { delete codec; }

kvs_error* kvs_codec_get_info(const kvs_codec* codec, kvs_codec_info* info) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(codec, "codec"));
    const kvs::Codec& inner = codec->codec();
    return kvs::WriteStruct(
        {0, inner.dim, inner.record_bytes(), inner.format.block_size, inner.format.codewords}, info,
        "info");
  });
}

const float* kvs_codec_codebook(const kvs_codec* codec) {
  return codec != nullptr && codec->codec().format.fib() ? codec->codec().codebook.data() : nullptr;
}

kvs_error* kvs_codec_encode(const kvs_codec* codec, const kvs_tensor* vectors,
                            const kvs_tensor* records, void* stream) {
  return Transform(
      codec, vectors, "vectors", records, "records",
      [&](const Tensor& from, const Tensor& to) { return codec->Encode(from, to, stream); });
}

kvs_error* kvs_codec_decode(const kvs_codec* codec, const kvs_tensor* records,
                            const kvs_tensor* vectors, void* stream) {
  return Transform(
      codec, records, "records", vectors, "vectors",
      [&](const Tensor& from, const Tensor& to) { return codec->Decode(from, to, stream); });
}

kvs_error* kvs_codec_rotate(const kvs_codec* codec, const kvs_tensor* vectors, int32_t inverse,
                            const kvs_tensor* rotated, void* stream) {
  return Transform(codec, vectors, "vectors", rotated, "rotated",
                   [&](const Tensor& from, const Tensor& to) {
                     return codec->Rotate(from, inverse != 0, to, stream);
                   });
}
