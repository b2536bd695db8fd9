// An index over a set of keys: what it stores, how it scores, and what a search returns.
#include "support/index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <string>

#include "support/errors.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(IndexScan);
using IndexContents = ContextTest;

constexpr kvs_scoring kScorings[] = {KVS_SCORING_UNQUANTISED, KVS_SCORING_GRAM};

void CheckFormat(kvs_context* context, const char* format, int64_t dim, Random& random) {
  SCOPED_TRACE(format);
  const Array keys = Shifted(Gaussian({139, 2, dim}, random), Gaussian({1, 2, dim}, random));
  const Index index(context, keys, IndexOptions(format, dim));
  EXPECT_TRUE(EntriesDescribe(index, keys));
  for (const kvs_scoring scoring : kScorings) {
    EXPECT_TRUE(ScoresFollowEntries(index, Gaussian({1, 8, dim}, random), scoring));
  }
}

// What a search owes: the stored value of each index, and zero for -1.
Array ValuesAt(const Array& indices, const Array& values) {
  Array chosen({indices.rows() * indices.heads(), indices.dim(), values.dim()});
  for (int64_t line = 0; line < chosen.rows(); ++line) {
    const int64_t head = line % indices.heads() / (indices.heads() / values.heads());
    for (int64_t place = 0; place < indices.dim(); ++place) {
      const auto token = static_cast<int64_t>(indices.data[line * indices.dim() + place]);
      if (token < 0) continue;
      std::ranges::copy(values.Vector(token, head), chosen.Vector(line, place).begin());
    }
  }
  return chosen;
}

TEST_P(IndexScan, NamedFormatsScoreAsTheirEntriesSay) {
  for (const char* format : {"fib1", "fib2", "fib4", "fib8"}) {
    for (const int64_t dim : {8, 72, 128, 576}) CheckFormat(context(), format, dim, random());
  }
  for (const char* format : {"fib3", "fib5", "fib6"}) CheckFormat(context(), format, 72, random());
}

TEST_P(IndexScan, BriefTour) {
  for (const char* format : {"fib1", "fib2", "fib(2,3)"})
    CheckFormat(context(), format, 128, random());
}

TEST_P(IndexScan, HeavyTrainedFormatsScoreAsTheirEntriesSay) {
  for (const char* format : {"fib(4,32)", "fib(2,8)", "fib(1,32)"}) {
    for (const int64_t dim : {8, 72, 128, 576}) CheckFormat(context(), format, dim, random());
  }
  CheckFormat(context(), "fib(8,256)", 72, random());
  CheckFormat(context(), "fib(3,5)", 72, random());
}

TEST_P(IndexScan, TakesAnyCountOfTokens) {
  for (const char* format : {"fib1", "fib2"}) {
    for (const int64_t tokens : {1, 2, 63, 64, 65, 4099}) {
      const Array keys = Gaussian({tokens, 1, 32}, random()).Rounded(kBfloat);
      const Index index(context(), keys, IndexOptions(format));
      EXPECT_TRUE(EntriesDescribe(index, keys));
      EXPECT_TRUE(ScoresFollowEntries(index, Gaussian({2, 2, 32}, random())));
    }
  }
}

TEST_P(IndexScan, TakesAnyCountOfQueries) {
  for (const char* format : {"fib1", "fib2"}) {
    const Index index(context(), Gaussian({100, 3, 40}, random()), IndexOptions(format));
    for (const int64_t group : {1, 2, 3, 5, 7, 17}) {
      for (const int64_t rows : {0, 1, 3}) {
        EXPECT_TRUE(ScoresFollowEntries(index, Gaussian({rows, 3 * group, 40}, random())));
      }
    }
  }
}

// A query along a key picks the largest entry of every table, which is what overflows a narrow sum.
TEST_P(IndexScan, QueriesThatMatchAKeyDoNotOverflow) {
  for (const char* format : {"fib1", "fib2", "fib4"}) {
    const Array keys = Gaussian({64, 1, 1024}, random());
    const Index index(context(), keys, IndexOptions(format));
    Array queries = keys.Rows(0, 2);
    queries.Extend(keys.Rows(2, 4).Scaled(-1));
    for (const kvs_scoring scoring : kScorings) {
      EXPECT_TRUE(ScoresFollowEntries(index, queries, scoring));
    }
  }
}

TEST_P(IndexScan, AQueryIsNotDrownedByALargerOne) {
  const Index index(context(), Gaussian({200, 1, 64}, random()), IndexOptions("fib1"));
  const Array small = Gaussian({1, 1, 64}, random()).Scaled(1e-4F);
  Array both = Gaussian({1, 1, 64}, random()).Scaled(1e4F);
  both.Extend(small);
  EXPECT_LE(RelativeError(index.Score(both).Rows(1, 2), index.Score(small)), 1e-6);
}

TEST_P(IndexScan, SelectedHeadIsAViewThatOutlivesItsIndex) {
  Index index(context(), Gaussian({150, 3, 32}, random()), IndexOptions("fib1"));
  const Array queries = Gaussian({2, 3, 32}, random());
  const Array scores = index.Score(queries);
  const Entries entries = index.Read();
  const Index head = index.Head(2).Head(0);
  index.Destroy();
  EXPECT_EQ(head.Info().heads, 1);
  EXPECT_EQ(head.Info().first_head, 2);
  EXPECT_TRUE(Identical(head.Read().codes, OneHead(entries.codes, 2)));
  EXPECT_LE(RelativeError(head.Score(OneHead(queries, 2)), OneHead(scores, 2)), 1e-6);
  EXPECT_TRUE(ScoresFollowEntries(head, queries));
}

TEST_P(IndexScan, PreparedQueriesServeEveryLikeIndexAgainAndAgain) {
  Index first(context(), Gaussian({70, 2, 32}, random()), IndexOptions("fib1", 9));
  const Index second(context(), Gaussian({333, 4, 32}, random()), IndexOptions("fib1", 9));
  const Array queries = Gaussian({2, 4, 32}, random());
  const Query query = first.Prepare(queries);
  EXPECT_TRUE(Identical(first.Score(query), first.Score(queries)));
  first.Destroy();
  const Array expected = second.Score(queries);
  for (const Layout layout : {Layout::kPadded, Layout::kHeadMajor, Layout::kReversedRows}) {
    EXPECT_TRUE(Identical(second.Score(query, layout), expected));
  }
  auto other = std::async(std::launch::async, [&] { return second.Score(query); });
  EXPECT_TRUE(Identical(second.Score(query), expected));
  EXPECT_TRUE(Identical(other.get(), expected));
}

TEST_P(IndexScan, SearchRanksTheScoresAndReturnsTheirValues) {
  const Array values = Gaussian({1500, 2, 24}, random());
  const Index index(context(), Gaussian({1500, 2, 32}, random()), IndexOptions("fib1"), &values);
  for (const kvs_scoring scoring : kScorings) {
    const Query query = index.Prepare(Gaussian({2, 4, 32}, random()), scoring);
    for (const int64_t k : {0, 1, 40, 1503}) {
      const Found found = index.Search(query, k, {}, k == 1 ? Type::kInt32 : Type::kInt64);
      EXPECT_TRUE(Identical(found.ranking, SortedTopK(index.Score(query), k))) << k;
      EXPECT_TRUE(Identical(found.values, ValuesAt(found.ranking.indices, values))) << k;
    }
  }
}

TEST_P(IndexScan, SearchTakesAKForEachHead) {
  const Array values = Gaussian({300, 2, 8}, random());
  const Index index(context(), Gaussian({300, 2, 32}, random()), IndexOptions("fib2"), &values);
  const Query query = index.Prepare(Gaussian({2, 4, 32}, random()));
  const std::vector<int64_t> head_k = {3, 0, 12, 1};
  Ranking expected = SortedTopK(index.Score(query), 12);
  for (int64_t row = 0; row < 2; ++row) {
    for (int64_t head = 0; head < 4; ++head) {
      std::ranges::fill(expected.indices.Vector(row, head).subspan(head_k[head]), -1);
      std::ranges::fill(expected.scores.Vector(row, head).subspan(head_k[head]), -kInf);
    }
  }
  const Found found = index.Search(query, 12, head_k);
  EXPECT_TRUE(Identical(found.ranking, expected));
  EXPECT_TRUE(Identical(found.values, ValuesAt(expected.indices, values)));
}

TEST_P(IndexScan, SearchDecodesCompressedValues) {
  const Array values = Gaussian({200, 2, 32}, random());
  kvs_index_options options = IndexOptions("fib1");
  for (const char* format : {"f16", "fp8", "fib4"}) {
    options.value_format = format;
    const Index index(context(), Gaussian({200, 2, 16}, random()), options, &values);
    const Index head = index.Head(1);
    const Found found = head.Search(head.Prepare(Gaussian({1, 2, 16}, random())), 150);
    const double error =
        RelativeError(found.values, ValuesAt(found.ranking.indices, OneHead(values, 1)));
    const double codec_error =
        Codec(context(), format, 32).RoundTripError(Gaussian({300, 32}, random()));
    EXPECT_NEAR(error / codec_error, 1, 0.15) << format;
  }
}

TEST_P(IndexScan, EmptyIndexFindsNothing) {
  const Array values({0, 2, 8});
  const Index index(context(), Array({0, 2, 16}), IndexOptions("fib1"), &values);
  EXPECT_EQ(index.Info().tokens, 0);
  const Query query = index.Prepare(Gaussian({1, 2, 16}, random()));
  EXPECT_TRUE(index.Score(query).data.empty());
  const Found found = index.Search(query, 3);
  EXPECT_TRUE(AllNear(found.ranking.indices, -1, 0));
  EXPECT_TRUE(AllNear(found.ranking.scores, -kInf, 0));
  EXPECT_TRUE(AllNear(found.values, 0, 0));
}

TEST_P(IndexScan, ZeroQueriesAndZeroKeysScoreZero) {
  for (const char* format : {"fib1", "fib2", "fib8"}) {
    const Index index(context(), Gaussian({100, 1, 16}, random()), IndexOptions(format));
    const Index zeros(context(), Array({100, 1, 16}), IndexOptions(format));
    for (const kvs_scoring scoring : kScorings) {
      const Query zero = index.Prepare(Array({1, 1, 16}), scoring);
      EXPECT_TRUE(AllNear(index.Score(zero), 0, 0)) << format;
      EXPECT_EQ(index.Search(zero, 3).ranking.indices.data, std::vector<float>({0, 1, 2}));
      EXPECT_TRUE(AllNear(zeros.Score(zeros.Prepare(Array({1, 1, 16}, 1), scoring)), 0, 0));
    }
  }
}

// Each query is a key plus as much noise again.
TEST_P(IndexScan, FindsPlantedNeighbours) {
  const Array keys = Gaussian({1000, 1, 128}, random());
  const Index index(context(), keys, IndexOptions("fib1"));
  const Array queries = Shifted(keys.Rows(0, 20), Gaussian({1, 1, 128}, random()));
  EXPECT_TRUE(
      Identical(index.Search(index.Prepare(queries), 1).ranking.indices, CountingRows(20, 1)));
}

// The error of an index's scores against the true dot products.
double ScoreError(const Index& index, const Array& keys, const Array& queries,
                  kvs_scoring scoring = KVS_SCORING_UNQUANTISED) {
  Array errors = index.Score(index.Prepare(queries, scoring));
  for (int64_t row = 0; row < queries.rows(); ++row) {
    for (int64_t token = 0; token < keys.rows(); ++token) {
      errors.Vector(row)[token] -= static_cast<float>(Dot(queries.Vector(row), keys.Vector(token)));
    }
  }
  return std::sqrt(Dot(errors.data, errors.data));
}

TEST_F(IndexContents, CentringRemovesAnOffsetOfNorm600) {
  const Array keys = Gaussian({1024, 1, 128}, random());
  const Array moved = Shifted(keys, Gaussian({1, 1, 128}, random()).Scaled(53));
  const Array queries = Gaussian({8, 1, 128}, random());
  kvs_index_options options = IndexOptions("fib1");
  const double plain = ScoreError(Index(context(), keys, options), keys, queries);
  EXPECT_LE(ScoreError(Index(context(), moved, options), moved, queries), 1.1 * plain);

  options.flags = KVS_INDEX_NO_CENTRING;
  const Index uncentred(context(), moved, options);
  EXPECT_GE(ScoreError(uncentred, moved, queries), 10 * plain);
  EXPECT_TRUE(AllNear(uncentred.Read().means, 0, 0));
  EXPECT_TRUE(ScoresFollowEntries(Index(context(), keys, options), queries));
}

TEST_F(IndexContents, UnquantisedQueriesScoreBetterThanGramRows) {
  const Array keys = Gaussian({500, 1, 64}, random());
  const Array queries = Gaussian({8, 1, 64}, random());
  const Index index(context(), keys, IndexOptions("fib1"));
  EXPECT_LT(ScoreError(index, keys, queries),
            0.9 * ScoreError(index, keys, queries, KVS_SCORING_GRAM));
}

TEST_F(IndexContents, InfoGivesTheShapeAndDefaults) {
  kvs_index_options options = IndexOptions(nullptr);
  options.layer = 17;
  const Array values({130, 3, 16});
  const Index index(context(), Gaussian({130, 3, 40}, random()), options, &values);
  const kvs_index_info info = index.Info();
  const Codec fib1(context(), "fib1", 40);
  EXPECT_EQ(Shape({info.tokens, info.heads, info.dim, info.value_dim}), Shape({130, 3, 40, 16}));
  EXPECT_EQ(Shape({info.layer, info.first_head, info.first_coded, info.end_coded}),
            Shape({17, 0, 0, 130}));
  EXPECT_EQ(info.block_size, fib1.info().block_size);
  EXPECT_EQ(info.codewords, fib1.info().codewords);
  EXPECT_TRUE(Identical(index.MakeCodec().Codebook(), fib1.Codebook()));
  const std::string kernel = info.kernel;
  EXPECT_TRUE(kernel.starts_with(kvs_context_instruction_set(context()))) << kernel;
  EXPECT_NE(kernel.find("fib1"), std::string::npos) << kernel;
}

TEST_F(IndexContents, Fib1TakesAtMost24BytesAToken) {
  const Index index(context(), Array({1024, 2, 128}), IndexOptions("fib1"));
  EXPECT_LE(index.Info().bytes, 24 * 1024 * 2);
  EXPECT_GE(index.Info().bytes, (16 + 2) * 1024 * 2);
  EXPECT_EQ(index.Head(1).Info().bytes, index.Info().bytes / 2);
}

TEST_F(IndexContents, ItsCodecHasTheSeedAndTheLeastSquaresScale) {
  const Array vectors = Gaussian({50, 32}, random());
  auto options = Sized<kvs_codec_options>();
  options.seed = 5;
  options.scale_rule = KVS_SCALE_LEAST_SQUARES;
  const Index index(context(), Array({1, 1, 32}), IndexOptions("fib2", 5));
  EXPECT_EQ(index.MakeCodec().Encode(vectors),
            Codec(context(), "fib2", 32, options).Encode(vectors));
}

TEST_F(IndexContents, GramTableHoldsTheCodewordsDotProducts) {
  for (const char* format : {"fib1", "fib2", "fib(2,7)"}) {
    const Index index(context(), Array({1, 1, 16}), IndexOptions(format));
    const Array codebook = index.MakeCodec().Codebook();
    Array expected({codebook.rows(), codebook.rows()});
    for (int64_t i = 0; i < codebook.rows(); ++i) {
      for (int64_t j = 0; j < codebook.rows(); ++j) {
        expected.Vector(i)[j] = static_cast<float>(Dot(codebook.Vector(i), codebook.Vector(j)));
      }
    }
    Tensor gram(expected.shape, Type::kF32, Layout::kPadded);
    Must(kvs_index_gram(index.get(), gram.get(), nullptr));
    EXPECT_LE(RelativeError(gram.Read(), expected), 1e-6) << format;
    EXPECT_TRUE(gram.GuardsIntact());
  }
}

TEST_F(IndexContents, ReadsAnyRangeAndAnyPart) {
  const Index index(context(), Gaussian({200, 2, 24}, random()), IndexOptions("fib1"));
  const Entries all = index.Read();
  for (const auto& [begin, end] : {std::pair{0, 1}, {63, 130}, {199, 200}, {200, 200}}) {
    EXPECT_TRUE(Identical(
        index.Read(begin, end - begin),
        {all.codes.Rows(begin, end), all.scales.Rows(begin, end), all.means.Rows(begin, end)}));
  }
  Tensor scales(Shape{10, 2});
  Must(kvs_index_read(index.get(), 60, nullptr, scales.get(), nullptr, nullptr));
  EXPECT_TRUE(Identical(scales.Read(), all.scales.Rows(60, 70)));
}

TEST_P(IndexScan, EntriesDependOnlyOnTheKeysValues) {
  const Array keys = Gaussian({150, 2, 40}, random()).Rounded(kBfloat).Rounded(kHalf);
  const Context portable = MakeContext(1, InstructionSets().back().c_str());
  const Entries expected = Index(portable.get(), keys, IndexOptions("fib1")).Read();
  for (const Type type : {Type::kF32, Type::kF16, Type::kBf16}) {
    kvs_index* handle = nullptr;
    Must(kvs_index_create(context(), Tensor(keys, type, Layout::kHeadMajor).get(), nullptr, nullptr,
                          nullptr, &handle));
    EXPECT_TRUE(Identical(Index(handle).Read(), expected));
  }
}

}  // namespace
}  // namespace kvsift::test
