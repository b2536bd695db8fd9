#include "arguments.h"
#include "borrowed.h"
#include "structs.h"

using kvs::Device;
using kvs::Index;
using kvs::NotNull;
using kvs::Status;
using kvs::StatusOr;
using kvs::Tensor;
using kvs::ViewOf;

namespace {

using Made = StatusOr<std::unique_ptr<kvs_index>>;

Made HandleOf(Index index) { return std::make_unique<kvs_index>(kvs_index{std::move(index)}); }

kvs_error* WithIndex(const kvs_index* index, absl::FunctionRef<Status(const Index&, Device)> body) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(NotNull(index, "index"));
    return body(index->index, index->index.backend()->device());
  });
}

}  // namespace

kvs_error* kvs_index_create(kvs_context* context, const kvs_tensor* keys, const kvs_tensor* values,
                            const kvs_index_options* options, void* stream, kvs_index** index) {
  return kvs::Create(index, "index", [&]() -> Made {
    KVS_TRY(NotNull(context, "context"));
    KVS_ASSIGN(const kvs_index_options given, kvs::ReadStruct(options, "options"));
    KVS_TRY(kvs::CheckFlags("options.flags", given.flags, KVS_INDEX_NO_CENTRING));
    kvs::KeySetOptions settings;
    settings.seed = given.seed;
    settings.centre = (given.flags & KVS_INDEX_NO_CENTRING) == 0;
    KVS_ASSIGN(settings.format,
               kvs::Format::Parse(given.format != nullptr ? given.format : "fib1", "format"));
    if (given.value_format != nullptr) {
      KVS_ASSIGN(settings.value_format, kvs::Format::Parse(given.value_format, "value_format"));
    }
    KVS_ASSIGN(const Tensor key_view, ViewOf(keys, "keys", context->backend->device()));
    KVS_ASSIGN(const Tensor value_view, ViewOf(values, "values", context->backend->device()));
    KVS_ASSIGN(auto set,
               kvs::KeySet::Make(*context->backend, key_view, value_view, settings, stream));
    return HandleOf(Index(context->backend, std::move(set), given.layer));
  });
}

kvs_error* kvs_index_of_sequence(const kvs_sequence* sequence, int64_t layer, kvs_index** index) {
  return kvs::Create(index, "index", [&]() -> Made {
    KVS_TRY(NotNull(sequence, "sequence"));
    KVS_ASSIGN(const kvs::PageChain* chain, sequence->sequence->IndexedChainOf(layer));
    return HandleOf(Index(sequence->sequence, *chain, layer));
  });
}

kvs_error* kvs_index_select_head(const kvs_index* index, int64_t head, kvs_index** view) {
  return kvs::Create(view, "view", [&]() -> Made {
    KVS_TRY(NotNull(index, "index"));
    KVS_ASSIGN(Index selected, index->index.SelectHead(head));
    return std::make_unique<kvs_index>(kvs_index{std::move(selected), index->names});
  });
}

void kvs_index_destroy(kvs_index* index) { delete index; }

kvs_error* kvs_index_get_info(const kvs_index* index, kvs_index_info* info) {
  return WithIndex(index, [&](const Index& inner, Device) {
    const kvs::IndexView view = inner.View();
    const kvs::RowRange coded = inner.CodedTokens();
    return kvs::WriteStruct({.struct_size = 0,
                             .tokens = view.tokens,
                             .heads = view.heads,
                             .first_head = view.first_head,
                             .layer = inner.layer(),
                             .dim = inner.codec().dim,
                             .value_dim = view.layer->value_dim,
                             .block_size = inner.codec().format.block_size,
                             .codewords = inner.codec().format.codewords,
                             .first_coded = coded.first,
                             .end_coded = coded.first + coded.count,
                             .bytes = inner.Bytes(),
                             .kernel = inner.kernel_name().c_str()},
                            info, "info");
  });
}

kvs_error* kvs_index_codec(const kvs_index* index, kvs_codec** codec) {
  return kvs::Create(codec, "codec", [&]() -> StatusOr<std::unique_ptr<kvs_codec>> {
    KVS_TRY(NotNull(index, "index"));
    return kvs::CodecHandle(index->index.backend(), index->index.codec(), kvs::kIndexRule);
  });
}

kvs_error* kvs_index_gram(const kvs_index* index, const kvs_tensor* gram, void* stream) {
  return WithIndex(index, [&](const Index& inner, Device device) -> Status {
    KVS_ASSIGN(const Tensor view, ViewOf(gram, "gram", device));
    return kvs::GramTable(inner, view, stream);
  });
}

kvs_error* kvs_index_read(const kvs_index* index, int64_t first, const kvs_tensor* codes,
                          const kvs_tensor* scales, const kvs_tensor* means, void* stream) {
  return WithIndex(index, [&](const Index& inner, Device device) -> Status {
    kvs::IndexReadArgs args{};
    args.first = first;
    KVS_ASSIGN(args.codes, ViewOf(codes, "codes", device));
    KVS_ASSIGN(args.scales, ViewOf(scales, "scales", device));
    KVS_ASSIGN(args.means, ViewOf(means, "means", device));
    return kvs::ReadIndex(inner, args, stream);
  });
}

kvs_error* kvs_index_read_divisors(const kvs_index* index, float* divisors, int64_t divisor_count) {
  return WithIndex(index, [&](const Index& inner, Device) -> Status {
    KVS_ASSIGN(const auto read, kvs::DivisorsOf(divisors, divisor_count));
    return kvs::ReadDivisors(inner, read);
  });
}

kvs_error* kvs_query_create(const kvs_index* index, const kvs_tensor* queries, int32_t scoring,
                            void* stream, kvs_query** query) {
  return kvs::Create(query, "query", [&]() -> StatusOr<std::unique_ptr<kvs_query>> {
    KVS_TRY(NotNull(index, "index"));
    KVS_TRY(kvs::CheckRange("scoring", scoring, KVS_SCORING_UNQUANTISED, KVS_SCORING_GRAM));
    KVS_ASSIGN(const Tensor view, ViewOf(queries, "queries", index->index.backend()->device()));
    auto made = std::make_unique<kvs_query>();
    KVS_ASSIGN(made->queries,
               kvs::PrepareQueries(index->index, view, scoring == KVS_SCORING_GRAM, stream));
    return made;
  });
}

void kvs_query_destroy(kvs_query* query) { delete query; }

kvs_error* kvs_index_scores(const kvs_index* index, const kvs_query* query,
                            const kvs_tensor* scores, void* stream) {
  return WithIndex(index, [&](const Index& inner, Device device) -> Status {
    KVS_TRY(NotNull(query, "query"));
    KVS_ASSIGN(const Tensor view, ViewOf(scores, "scores", device));
    return kvs::ScoreIndex(inner, query->queries, view, stream);
  });
}

kvs_error* kvs_index_search(const kvs_index* index, const kvs_query* query, const int64_t* head_k,
                            const kvs_tensor* indices, const kvs_tensor* scores,
                            const kvs_tensor* values, void* stream) {
  return WithIndex(index, [&](const Index& inner, Device device) -> Status {
    KVS_TRY(NotNull(query, "query"));
    kvs::SearchArgs args;
    KVS_ASSIGN(args.indices, ViewOf(indices, "indices", device));
    KVS_ASSIGN(args.scores, ViewOf(scores, "scores", device));
    KVS_ASSIGN(args.values, ViewOf(values, "values", device));
    return kvs::SearchIndex(inner, query->queries, head_k, args, stream);
  });
}
