// The lightning indexer: its scores against float64, and its top-k against a sort of those scores.
#include "kvsift/indexer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/distributions.h"
#include "support/entry_calls.h"
#include "support/errors.h"
#include "support/top_k.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Indexer);
using BadIndexer = ContextTest;

// A vector's length is at least 2^14 steps, and each value of both sides is off by 0.29 steps.
double WordError(int64_t dim) { return 0.29 * std::sqrt(2.0 * static_cast<double>(dim)) / 0x1p14; }

TEST_P(Indexer, ScoresARaggedBatchInEveryFormat) {
  const std::vector<Paging> pagings = {{"f32", 7},        {"f16", 1},
                                       {"bf16", 64},      {"fp4", 64},
                                       {"fp4", 5, true},  {"fp8_scaled", 3, true},
                                       {"fp8_scaled", 2}, {"fp8_latent", 100},
                                       {"fib4", 16},      {"fib3", 9, true}};
  for (const Paging& paging : pagings) {
    SCOPED_TRACE(paging.format);
    PagedEntries pages(context(), paging, RaggedIndexerEntries(128, random()));
    IndexerCall call = RaggedIndexerCall(19, 128, random());
    call.type = std::array{Type::kF32, Type::kF16, Type::kBf16}[paging.slots % 3];
    const Array expected = call.ExpectedColumns(pages, 140);
    const Array scores = call.Scores(context(), pages, 140);
    EXPECT_LT(RelativeError(scores, expected), paging.format == "f32" ? 1e-6 : WordError(128));
    for (size_t i = 0; i < scores.data.size(); ++i)
      ASSERT_TRUE(expected.data[i] != 0 || scores.data[i] == 0) << i;
    call.flags = KVS_INDEXER_F32_PRODUCTS;
    EXPECT_LT(RelativeError(call.Scores(context(), pages, 140), expected), 1e-6);
  }
}

TEST_P(Indexer, TakesAnyHeadCountAndSize) {
  for (const auto& [heads, dim] : {std::pair{1, 1}, {3, 40}, {64, 32}, {130, 24}, {2, 1024}}) {
    for (const char* format : {"f32", "bf16"}) {
      PagedEntries pages(context(), {format, 6}, RaggedIndexerEntries(dim, random()));
      const IndexerCall call = RaggedIndexerCall(heads, dim, random());
      EXPECT_LT(RelativeError(call.Scores(context(), pages, 134), call.ExpectedColumns(pages, 134)),
                2 * WordError(dim))  // So few scores scatter more.
          << heads << " heads of " << dim << " " << format;
    }
  }
}

// Stretching channels of the entries and shrinking the queries' changes no score.
TEST_P(Indexer, SmallChannelsKeepTheirPrecisionBesideLargeOnes) {
  for (const char* format : {"bf16", "f16", "fp8_scaled", "fp4"}) {
    for (const int64_t count : {4, 64}) {
      for (const float stretch : {0.003F, 300.0F}) {
        Array entries = Gaussian({90, 128}, random());
        ScaleChannels(entries, 64, count, stretch);
        PagedEntries pages(context(), {format}, {entries});
        IndexerCall call(2, 7, 128, random());
        ScaleChannels(call.queries, 64, count, 1 / stretch);
        EXPECT_LT(RelativeError(call.AllScores(context(), pages, 90),
                                IndexerScores(call.queries, call.weights, pages.Stored(0))),
                  WordError(128))
            << format << ", " << count << " channels times " << stretch;
      }
    }
  }
}

// No query reads the large channel, and the ordinary entries keep the scores that they had.
TEST_P(Indexer, AFewEntriesMayHaveALargeChannel) {
  Array entries = Gaussian({1100, 128}, random());
  IndexerCall call(2, 7, 128, random());
  ScaleChannels(call.queries, 5, 1, 0);
  PagedEntries ordinary(context(), {"bf16"}, {entries});
  for (int64_t entry = 1; entry < entries.rows(); entry += 9) entries.Vector(entry)[5] = 5000;
  PagedEntries pages(context(), {"bf16"}, {entries});
  const Array scores = call.AllScores(context(), pages, 1100);
  EXPECT_LT(RelativeError(scores, IndexerScores(call.queries, call.weights, pages.Stored(0))),
            WordError(128));
  EXPECT_EQ(scores.data[2], call.AllScores(context(), ordinary, 1100).data[2]);
}

// The groups of some entries and heads differ too much in scale for bytes, or even sum past a word.
TEST_P(Indexer, Fp4ProductsAreExact) {
  for (const int64_t dim : {32, 128, 256}) {
    Array entries = Gaussian({200, dim}, random());
    for (int64_t entry = 40; entry < 200; entry += 20) {
      for (float& value : entries.Vector(entry).first(32)) value *= static_cast<float>(entry) / 20;
    }
    std::ranges::fill(entries.Vector(7), 6);
    std::ranges::fill(entries.Vector(7).first(32), 1.5);
    std::ranges::fill(entries.Vector(8), 0);
    IndexerCall call(4, 20, dim, random());
    for (float& value : call.queries.Vector(1, 3).first(32)) value *= 32;
    std::ranges::fill(call.queries.Vector(2, 5), 6);
    call.queries.Vector(2, 5)[0] = 0.5;
    std::ranges::fill(call.queries.Vector(3, 0), 0);
    call.queries = Snapped(call.queries, "fp4");
    PagedEntries pages(context(), {"fp4"}, {entries});
    EXPECT_LT(RelativeError(call.AllScores(context(), pages, 200),
                            IndexerScores(call.queries, call.weights, pages.Stored(0))),
              3e-7);
  }
}

TEST_P(Indexer, EachEntryKeepsItsPrecisionAtAnyMagnitude) {
  for (const float size : {1e-25F, 1e-3F, 1e25F}) {
    Array entries = Gaussian({39, 64}, random()).Scaled(size);
    entries.Extend(Gaussian({1, 64}, random()));
    PagedEntries pages(context(), {"bf16"}, {entries});
    const IndexerCall call(1, 8, 64, random());
    const Array expected = IndexerScores(call.queries, call.weights, pages.Stored(0));
    EXPECT_LT(RelativeError(call.AllScores(context(), pages, 40).FirstChannels(39),
                            expected.FirstChannels(39)),
              WordError(64));
  }
}

TEST_P(Indexer, SharesOfTheHeadsAddUp) {
  PagedEntries pages(context(), {"bf16"}, {Gaussian({50, 64}, random())});
  const IndexerCall whole(1, 24, 64, random());
  Array sum({1, 50});
  for (const int64_t first : {0, 8, 16}) {
    IndexerCall share(1, 8, 64, random());
    std::copy_n(&whole.queries.data[first * 64], 8 * 64, share.queries.data.begin());
    std::copy_n(&whole.weights.data[first], 8, share.weights.data.begin());
    const Array part = share.AllScores(context(), pages, 50);
    std::ranges::transform(sum.data, part.data, sum.data.begin(), std::plus());
  }
  EXPECT_LT(RelativeError(sum, whole.AllScores(context(), pages, 50)), 1e-6);
}

TEST_P(Indexer, TopKIsASortOfTheLiveScores) {
  // The repeats tie, and negative weights put every live score below a dead column's 0.
  Array entries = Gaussian({3000, 32}, random());
  entries.Extend(entries.Rows(0, 2200));
  PagedEntries pages(context(), {"fp4", 48}, {entries});
  const Context alone = MakeContext(1, GetParam().c_str());
  PagedEntries other_pages(alone.get(), {"fp4", 7}, {entries});
  for (const std::vector<int64_t>& cutoff :
       {std::vector<int64_t>{5200}, {0, 1, 5, 299, 1024, 1025, 4000, 5199, 5200, 3, 5200}}) {
    IndexerCall call(std::ssize(cutoff), 32, 32, random());
    call.queries = Snapped(call.queries, "fp4");
    for (float& weight : call.weights.data) weight = -std::fabs(weight);
    call.cutoff = cutoff;
    const Array scores = call.AllScores(alone.get(), other_pages, 5200);
    for (const int64_t k : {1, 300, 6000})
      EXPECT_TRUE(Identical(call.TopK(context(), pages, k), SortedTopK(scores, k, cutoff))) << k;
  }
}

TEST_P(Indexer, TopKFindsScoresThatOnlyRiseOrFall) {
  Array entries({5000, 8});
  for (int64_t entry = 0; entry < 5000; ++entry)
    entries.Vector(entry)[0] = static_cast<float>(entry);
  PagedEntries pages(context(), {"f32"}, {entries});
  IndexerCall call(3, 1, 8, random());
  call.queries = Array({3, 1, 8}, 1);
  call.weights.data = {1, -1, 0};
  call.cutoff = {5000, 5000, 5000};
  EXPECT_TRUE(Identical(call.TopK(context(), pages, 700),
                        SortedTopK(IndexerScores(call.queries, call.weights, entries), 700)));
}

TEST_P(Indexer, AnEntryOfNanSpoilsOnlyItselfAndIsNeverChosen) {
  for (const char* format : {"f32", "bf16", "fp8_scaled", "fp4"}) {
    PagedEntries pages(context(), {format, 1}, {Gaussian({9, 64}, random())});
    IndexerCall call(1, 4, 64, random());
    call.queries = Snapped(call.queries, "fp4");
    call.cutoff = {9};
    Array scores = call.AllScores(context(), pages, 9);
    scores.data[4] = kNaN;
    pages.PageId(0, 4) = 0;  // A spare page.
    EXPECT_TRUE(Identical(call.TopK(context(), pages, 9), SortedTopK(scores, 9))) << format;
  }
}

TEST_P(Indexer, ACacheScoresItsLastTokensAsPagesDo) {
  const Cache cache(context(), {EntryLayer(64, "fp4", 4)});
  std::vector<Sequence> sequences;
  std::vector<Array> entries;
  for (const int64_t tokens : {301, 3}) {
    sequences.push_back(cache.NewSequence());
    Must(TryCompress(sequences.back(), GaussianRawRows(tokens, 4, 64, random())));
    entries.push_back(ReadEntries(sequences.back()));
  }
  IndexerCall call(8, 5, 64, random());
  Borrowed in;
  const kvs_indexer_rows rows = call.Describe(in);
  call.offsets = {0, 6, 8};
  Tensor scores(Shape{8, 150});
  Tensor indices(Shape{8, 10}, Type::kInt64);
  const std::vector<kvs_sequence*> batch = Handles(sequences);
  Must(kvs_batch_indexer_scores(batch.data(), 2, call.offsets.data(), 0, &rows, scores.get(),
                                nullptr));
  Must(kvs_batch_indexer_top_k(batch.data(), 2, call.offsets.data(), 0, &rows, indices.get(),
                               nullptr, nullptr));
  call.base = {73, 0};
  call.cutoff = {74, 74, 74, 74, 75, 75, 0, 0};
  PagedEntries pages(context(), {"fp4"}, entries);
  EXPECT_TRUE(Identical(scores.Read(), call.Scores(context(), pages, 150)));
  EXPECT_TRUE(Identical(indices.Read(), call.TopK(context(), pages, 10).indices));
}

TEST_F(BadIndexer, IsRefusedBeforeAnythingIsWritten) {
  PagedEntries pages(context(), {"bf16", 8}, RaggedIndexerEntries(16, random()));
  const IndexerCall good = RaggedIndexerCall(2, 16, random());
  IndexerCall call = good;
  const auto attempt = [&](int64_t columns = 200) {
    Tensor scores(Shape{5, columns});
    kvs_error* error = std::exchange(call, good).TryScores(context(), pages, scores);
    EXPECT_TRUE(scores.Unwritten());
    return error;
  };
  EXPECT_TRUE(Invalid(attempt(141), {"141", "even"}));
  EXPECT_TRUE(Fails(attempt(132), KVS_OUT_OF_RANGE, {"base[0] is 67", "132 columns"}));
  call.base[0] = 2;
  EXPECT_TRUE(Fails(attempt(134), KVS_OUT_OF_RANGE, {"cutoff[2] is 71", "134 columns"}));
  call.base[2] = -1;
  EXPECT_TRUE(Fails(attempt(), KVS_OUT_OF_RANGE, {"base[2] is -1"}));
  call.base[0] = 81;
  EXPECT_TRUE(Fails(attempt(), KVS_OUT_OF_RANGE, {"base[0] is 81", "80 entries"}));
  call.cutoff[4] = 81;
  EXPECT_TRUE(Fails(attempt(), KVS_OUT_OF_RANGE, {"cutoff[4] is 81", "80 entries"}));
  call.cutoff[4] = 17;
  EXPECT_TRUE(Fails(attempt(), KVS_OUT_OF_RANGE, {"page_table[2, 2] is -1"}));
  call.offsets = {0, 4, 3, 5};
  EXPECT_TRUE(Invalid(attempt(), {"offsets[2] is 3"}));
  call.offsets = {0, 3, 3, 6};
  EXPECT_TRUE(Invalid(attempt(), {"offsets[3] is 6"}));
  call.offsets = {};
  EXPECT_TRUE(Invalid(attempt(), {"offsets"}));
  call.cutoff = {};
  EXPECT_TRUE(Invalid(attempt(), {"cutoff"}));
  call.queries.data.back() = kNaN;
  EXPECT_TRUE(Invalid(attempt(), {"queries"}));
  call.weights = Array({5, 3});
  EXPECT_TRUE(Invalid(attempt(), {"weights"}));
  call.flags = 2;
  EXPECT_TRUE(Invalid(attempt(), {"flags"}));
  pages.PageId(2, 1) = 30;
  EXPECT_TRUE(Fails(attempt(), KVS_OUT_OF_RANGE, {"page_table[2, 1] is 30"}));
}

TEST_F(BadIndexer, NeedsTheEntriesOfAWholeEntryLayer) {
  const Cache cache(context(),
                    {EntryLayer(16, "bf16", 1), EntryLayer(16, "bf16", 1, 8), Layer(1, 16)});
  const Sequence sequence = cache.NewSequence();
  kvs_sequence* self = sequence.get();
  IndexerCall call(2, 2, 16, random());
  Tensor indices(Shape{2, 4}, Type::kInt32);
  const auto attempt = [&](int64_t layer) {
    Borrowed in;
    const kvs_indexer_rows rows = call.Describe(in);
    return kvs_batch_indexer_top_k(&self, 1, nullptr, layer, &rows, indices.get(), nullptr,
                                   nullptr);
  };
  AppendEntries(sequence, Gaussian({1, 16}, random()));
  EXPECT_TRUE(Fails(attempt(0), KVS_FAILED_PRECONDITION, {"2 rows", "1 tokens"}));
  EXPECT_TRUE(Invalid(attempt(1), {"window"}));
  EXPECT_TRUE(Invalid(attempt(2), {"ratio"}));
  call.cutoff = {1, 2};
  if (GpuUnderTest() != nullptr) {
    Must(attempt(0));
    EXPECT_TRUE(Invalid(kvs_context_check(context(), nullptr), {"cutoff"}));
    EXPECT_EQ(indices.Read().data, (std::vector<float>{0, -1, -1, -1, -1, -1, -1, -1}));
    return;
  }
  EXPECT_TRUE(Fails(attempt(0), KVS_OUT_OF_RANGE, {"cutoff[1] is 2", "holds 1"}));
  EXPECT_TRUE(indices.Unwritten());
}

}  // namespace
}  // namespace kvsift::test
