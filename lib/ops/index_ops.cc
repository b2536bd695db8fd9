#include "ops/index_ops.h"

#include "ops/batch.h"

namespace kvs {
namespace {

constexpr int64_t kMaxQueries = int64_t{1} << 24;

Status CheckScan(const Index& index, const Queries& queries) {
  KVS_TRY(index.CheckReadable());
  const Codec& codec = index.codec();
  if (queries.backend != index.backend())
    return Invalid("query was prepared in another context than the index's");
  if (queries.format != codec.format || queries.dim != codec.dim || queries.seed != codec.seed) {
    return Invalid(
        "query was prepared for format %s, dim %d and seed %d; the index has format %s, dim %d and "
        "seed %d",
        queries.format.name(), queries.dim, queries.seed, codec.format.name(), codec.dim,
        codec.seed);
  }
  return CheckHeadRatio("query", queries.prepared->heads(), index.View().heads);
}

}  // namespace

StatusOr<Queries> PrepareQueries(const Index& index, const Tensor& queries, bool quantise,
                                 Stream stream) {
  const Codec& codec = index.codec();
  KVS_TRY(CheckFloats(queries, {kAnySize, kAnySize, codec.dim}, "[rows, q_heads, dim]"));
  KVS_TRY(CheckHeadRatio("queries", queries.shape[1], index.View().heads));
  KVS_TRY(CheckRange("rows times q_heads of queries", queries.vectors(), 0, kMaxQueries));
  KVS_TRY(index.backend()->CheckMagnitudes(queries, kMaxEncodable, stream));
  KVS_ASSIGN(auto prepared,
             index.backend()->PrepareQueries(index.View().codec(), queries, quantise, stream));
  return Queries{index.backend(), codec.format, codec.dim, codec.seed, std::move(prepared)};
}

Status ScoreIndex(const Index& index, const Queries& queries, const Tensor& scores, Stream stream) {
  KVS_TRY(CheckScan(index, queries));
  const IndexView view = index.View();
  KVS_TRY(CheckTyped(scores, Type::kF32,
                     {queries.prepared->rows(), queries.prepared->heads(), view.tokens},
                     "[rows, q_heads, tokens]"));
  KVS_TRY(CheckOutputs({&scores}, {}));
  return index.backend()->ScoreIndex(view, *queries.prepared, scores, stream);
}

Status SearchIndex(const Index& index, const Queries& queries, const int64_t* head_k,
                   SearchArgs args, Stream stream) {
  KVS_TRY(CheckScan(index, queries));
  const IndexView view = index.View();
  const int64_t rows = queries.prepared->rows();
  const int64_t heads = queries.prepared->heads();
  KVS_TRY(CheckIndices(args.indices, {rows, heads, kAnySize}, "[rows, q_heads, k]"));
  const int64_t k = args.indices.width();
  if (args.scores.given())
    KVS_TRY(CheckTyped(args.scores, Type::kF32, {rows, heads, k}, "[rows, q_heads, k]"));
  if (args.values.given()) {
    if (view.layer->value_dim == 0)
      return FailedPrecondition("values is given, but the index was made without values");
    KVS_TRY(CheckFloats(args.values, {rows, heads, k, view.layer->value_dim},
                        "[rows, q_heads, k, value_dim]"));
  }
  KVS_TRY(CheckOutputs({&args.indices, &args.scores, &args.values}, {}));
  if (head_k != nullptr) args.head_k = std::span(head_k, heads);
  for (size_t head = 0; head < args.head_k.size(); ++head) {
    if (head_k[head] < 0 || head_k[head] > k)
      return Invalid("head_k[%d] is %d; it must be 0 to k = %d", head, head_k[head], k);
  }
  return index.backend()->SearchIndex(view, *queries.prepared, args, stream);
}

Status ReadIndex(const Index& index, IndexReadArgs args, Stream stream) {
  KVS_TRY(index.CheckReadable());
  const IndexView view = index.View();
  const int64_t count = (args.codes.given()    ? args.codes
                         : args.scales.given() ? args.scales
                                               : args.means)
                            .shape[0];
  if (args.codes.given())
    KVS_TRY(CheckTyped(args.codes, Type::kI32, {count, view.heads, index.codec().blocks()},
                       "[count, heads, dim / block_size]"));
  if (args.scales.given())
    KVS_TRY(CheckTyped(args.scales, Type::kF32, {count, view.heads}, "[count, heads]"));
  if (args.means.given())
    KVS_TRY(CheckFloats(args.means, {count, view.heads, index.codec().dim}, "[count, heads, dim]"));
  KVS_TRY(CheckOutputs({&args.codes, &args.scales, &args.means}, {}));
  const RowRange coded = index.CodedTokens();
  if (args.first < coded.first || args.first > coded.first + coded.count - count) {
    return OutOfRange("first is %d and %d tokens were asked for; tokens [%d, %d) have codes",
                      args.first, count, coded.first, coded.first + coded.count);
  }
  args.count = count;
  return index.backend()->ReadIndex(view, args, stream);
}

Status ReadDivisors(const Index& index, std::span<float> divisors) {
  KVS_TRY(index.CheckReadable());
  const IndexView view = index.View();
  const int64_t dim = index.codec().dim;
  if (std::ssize(divisors) != view.heads * dim) {
    return Invalid("divisor_count is %d; it must be heads * dim = %d", divisors.size(),
                   view.heads * dim);
  }
  return index.divisors().CopyToHost(view.first_head * dim, divisors);
}

Status GramTable(const Index& index, const Tensor& gram, Stream stream) {
  const int64_t codewords = index.codec().format.codewords;
  KVS_TRY(CheckTyped(gram, Type::kF32, {codewords, codewords}, "[codewords, codewords]"));
  KVS_TRY(CheckOutputs({&gram}, {}));
  return index.backend()->GramTable(index.View().codec(), gram, stream);
}

}  // namespace kvs
