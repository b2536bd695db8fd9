#include "support/index.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "support/errors.h"

namespace kvsift::test {
namespace {

// `[rows * heads, dim]`, as codecs take them.
Array Flat(Array array) {
  array.shape = {array.rows() * array.heads(), array.dim()};
  return array;
}

// `[count, heads, dim]`: each entry's codewords times its scale, still rotated.
Array ScaledCodewords(const Codec& codec, const Entries& entries) {
  Array joined(entries.means.shape);
  const int64_t blocks = entries.codes.dim();
  float* next = joined.data.data();
  for (int64_t i = 0; i < std::ssize(entries.codes.data); ++i) {
    const auto code = static_cast<int64_t>(entries.codes.data[i]);
    if (code < 0 || code >= codec.info().codewords) throw std::out_of_range("no such codeword");
    for (const float value : codec.Codeword(code))
      *next++ = entries.scales.data[i / blocks] * value;
  }
  return joined;
}

// `[rows, q_heads, dim]`: what meets the keys' codewords.
Array RotatedQueries(const Codec& codec, const Array& queries, kvs_scoring scoring) {
  const Array flat = Flat(queries);
  Array rotated = codec.Rotate(flat);
  if (scoring == KVS_SCORING_GRAM) {
    const Records records = codec.Encode(flat);
    for (int64_t i = 0; i < flat.rows(); ++i) {
      const auto norm = static_cast<float>(std::sqrt(Dot(flat.Vector(i), flat.Vector(i))));
      std::ranges::copy(codec.Codewords(codec.Unpack(records, i)).Scaled(norm).data,
                        rotated.Vector(i).begin());
    }
  }
  rotated.shape = queries.shape;
  return rotated;
}

// `[count, heads, dim]`: the mean of the page that each key is in.
Array PageMeans(const Array& keys) {
  Array means(keys.shape);
  const int64_t width = keys.heads() * keys.dim();
  for (int64_t begin = 0; begin < keys.rows(); begin += kPage) {
    const int64_t end = std::min(begin + kPage, keys.rows());
    for (int64_t channel = 0; channel < width; ++channel) {
      double sum = 0;
      for (int64_t row = begin; row < end; ++row) sum += keys.data[row * width + channel];
      const auto mean = static_cast<float>(sum / static_cast<double>(end - begin));
      for (int64_t row = begin; row < end; ++row) means.data[row * width + channel] = mean;
    }
  }
  return means;
}

Array TimesDivisors(Array queries, const Array& divisors) {
  for (int64_t line = 0; line < queries.rows() * queries.heads(); ++line) {
    const int64_t head = line % queries.heads();
    const std::span<float> query = queries.Vector(line / queries.heads(), head);
    std::ranges::transform(query, divisors.Vector(0, head * divisors.heads() / queries.heads()),
                           query.begin(), std::multiplies());
  }
  return queries;
}

}  // namespace

kvs_index_options IndexOptions(const char* format, uint64_t seed) {
  auto options = Sized<kvs_index_options>();
  options.format = format;
  options.seed = seed;
  return options;
}

testing::AssertionResult Identical(const Entries& actual, const Entries& expected) {
  if (auto same = Identical(actual.codes, expected.codes); !same) return same << " (codes)";
  if (auto same = Identical(actual.scales, expected.scales); !same) return same << " (scales)";
  return Identical(actual.means, expected.means) << " (means)";
}

Index::Index(kvs_context* context, const Array& keys, const kvs_index_options& options,
             const Array* values) {
  Tensor value_tensor(values != nullptr ? *values : Array({0}));
  kvs_index* index = nullptr;
  Must(kvs_index_create(context, Tensor(keys).get(),
                        values != nullptr ? value_tensor.get() : nullptr, &options, nullptr,
                        &index));
  handle_.reset(index);
}

Index::Index(const Sequence& sequence, int64_t layer) {
  kvs_index* index = nullptr;
  Must(kvs_index_of_sequence(sequence.get(), layer, &index));
  handle_.reset(index);
}

kvs_index_info Index::Info() const {
  auto info = Sized<kvs_index_info>();
  Must(kvs_index_get_info(get(), &info));
  return info;
}

Index Index::Head(int64_t head) const {
  kvs_index* view = nullptr;
  Must(kvs_index_select_head(get(), head, &view));
  return Index(view);
}

Codec Index::MakeCodec() const {
  kvs_codec* codec = nullptr;
  Must(kvs_index_codec(get(), &codec));
  return Codec(codec);
}

Entries Index::Read(int64_t first, int64_t count) const {
  const kvs_index_info info = Info();
  Tensor codes(Shape{count, info.heads, info.dim / info.block_size}, Type::kInt32);
  Tensor scales(Shape{count, info.heads});
  Tensor means(Shape{count, info.heads, info.dim});
  Must(kvs_index_read(get(), first, codes.get(), scales.get(), means.get(), nullptr));
  return {codes.Read(), scales.Read(), means.Read()};
}

Entries Index::Read() const {
  const kvs_index_info info = Info();
  return Read(info.first_coded, info.end_coded - info.first_coded);
}

Array Index::Divisors() const {
  const kvs_index_info info = Info();
  Array divisors({1, info.heads, info.dim});
  Must(kvs_index_read_divisors(get(), divisors.data.data(), std::ssize(divisors.data)));
  return divisors;
}

Query Index::Prepare(const Array& queries, kvs_scoring scoring) const {
  kvs_query* handle = nullptr;
  Must(kvs_query_create(get(), Tensor(queries).get(), scoring, nullptr, &handle));
  return {decltype(Query::handle)(handle), queries.rows(), queries.heads()};
}

Array Index::Score(const Query& query, Layout layout) const {
  Tensor scores(Shape{query.rows, query.heads, Info().tokens}, Type::kF32, layout);
  Must(kvs_index_scores(get(), query.get(), scores.get(), nullptr));
  EXPECT_TRUE(scores.GuardsIntact());
  return scores.Read();
}

Found Index::Search(const Query& query, int64_t k, const std::vector<int64_t>& head_k,
                    Type integer_type) const {
  const int64_t value_dim = Info().value_dim;
  Tensor indices(Shape{query.rows, query.heads, k}, integer_type, Layout::kPadded);
  Tensor scores(Shape{query.rows, query.heads, k});
  Tensor values(Shape{query.rows, query.heads, k, value_dim});
  Must(kvs_index_search(get(), query.get(), head_k.empty() ? nullptr : head_k.data(), indices.get(),
                        scores.get(), value_dim > 0 ? values.get() : nullptr, nullptr));
  EXPECT_TRUE(indices.GuardsIntact());
  Found found{{indices.Read(), scores.Read()}, values.Read()};
  found.values.shape = {query.rows * query.heads, k, value_dim};
  return found;
}

testing::AssertionResult ScoresFollowEntries(const Index& index, const Array& queries,
                                             kvs_scoring scoring, const Sequence* sequence,
                                             int64_t layer) {
  const kvs_index_info info = index.Info();
  const Codec codec = index.MakeCodec();
  const Entries entries = index.Read();
  const Array codewords = ScaledCodewords(codec, entries);
  const Array rotated = RotatedQueries(codec, TimesDivisors(queries, index.Divisors()), scoring);
  const Array held = sequence != nullptr ? sequence->Read(layer).keys : Array();
  const int64_t first_held = sequence != nullptr ? sequence->First(layer) : 0;
  const Array scores = index.Score(index.Prepare(queries, scoring));

  double squared_error = 0;
  double allowed = 0;
  for (int64_t line = 0; line < queries.rows() * queries.heads(); ++line) {
    const int64_t row = line / queries.heads();
    const int64_t q_head = line % queries.heads();
    const int64_t head = q_head / (queries.heads() / info.heads);
    const std::span<const float> query = queries.Vector(row, q_head);
    for (int64_t token = 0; token < info.tokens; ++token) {
      const double score = scores.Vector(row, q_head)[token];
      if (token >= info.first_coded && token < info.end_coded) {
        const int64_t entry = token - info.first_coded;
        const double centre = Dot(query, entries.means.Vector(entry, head));
        const double rest = Dot(rotated.Vector(row, q_head), codewords.Vector(entry, head));
        squared_error += std::pow(score - centre - rest, 2);
        allowed += std::pow(0.02 * rest, 2) + 1e-10 * (centre * centre + Dot(query, query));
        continue;
      }
      const double exact =
          token < first_held ? -kInf
                             : Dot(query, held.Vector(token - first_held, info.first_head + head));
      if (score == exact || std::fabs(score - exact) <= 1e-5 * Dot(query, query)) continue;
      return testing::AssertionFailure()
             << "token " << token << " has no codes and scores " << score << ", not " << exact;
    }
  }
  if (squared_error <= allowed) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "the error is " << std::sqrt(squared_error / allowed) << " times that allowed ["
         << info.kernel << ", size " << info.dim << ", " << info.tokens << " tokens, "
         << queries.rows() << " x " << queries.heads() << " queries, scoring " << scoring << "]";
}

testing::AssertionResult EntriesDescribe(const Index& index, const Array& keys) {
  const kvs_index_info info = index.Info();
  const Codec codec = index.MakeCodec();
  const Entries entries = index.Read();
  Array centred = keys.Rows(info.first_coded, info.end_coded);
  // Means are kept in 16 bits, of which bf16 is the coarser.
  if (const double error = RelativeError(entries.means, PageMeans(centred)); !(error <= 0x1p-8)) {
    return testing::AssertionFailure() << "the means' error is " << error;
  }
  for (size_t i = 0; i < centred.data.size(); ++i) centred.data[i] -= entries.means.data[i];
  centred = Flat(centred);
  const Array decoded = codec.Rotate(Flat(ScaledCodewords(codec, entries)), true);
  const double error = RelativeError(decoded, centred);
  const double codec_error = codec.RoundTripError(centred);
  if (error <= 1.01 * codec_error) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "the error is " << error << " and the codec's " << codec_error << " [" << info.kernel
         << ", size " << info.dim << ", " << info.tokens << " tokens]";
}

Array OneHead(const Array& array, int64_t head) {
  Array part({array.rows(), 1, array.dim()});
  for (int64_t row = 0; row < array.rows(); ++row) {
    std::ranges::copy(array.Vector(row, head), part.Vector(row).begin());
  }
  return part;
}

Array Shifted(Array array, const Array& offset) {
  for (size_t i = 0; i < array.data.size(); ++i)
    array.data[i] += offset.data[i % offset.data.size()];
  return array;
}

}  // namespace kvsift::test
