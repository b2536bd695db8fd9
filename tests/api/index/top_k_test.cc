// Exact top-k against a stable sort, on the rows that defeat thresholds, samples and histograms.
#include "support/top_k.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "support/context.h"
#include "support/errors.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(TopK);

constexpr int64_t kColumns = 20011;

// `[1, columns]`.
template <typename Score>
Array RowOf(int64_t columns, Score score) {
  Array row({1, columns});
  for (int64_t i = 0; i < columns; ++i) row.data[i] = static_cast<float>(score(i));
  return row;
}

testing::AssertionResult RanksAtEveryDepth(kvs_context* context, const Array& scores) {
  return AgreesWithSort(context, scores, {1, 17, 300, 2048, scores.dim() - 1});
}

TEST_P(TopK, RanksRandomRowsOfEveryShortLength) {
  for (int64_t columns = 0; columns <= 70; ++columns) {
    EXPECT_TRUE(AgreesWithSort(context(), Gaussian({3, columns}, random()),
                               {0, 1, columns / 2, columns, columns + 5}));
  }
}

TEST_P(TopK, RanksLongRandomRows) {
  EXPECT_TRUE(RanksAtEveryDepth(context(), Gaussian({3, kColumns}, random())));
}

TEST_P(TopK, HeavyRowsOfAQuarterMillion) {
  EXPECT_TRUE(AgreesWithSort(context(), Gaussian({1, 262144}, random()), {1, 1024, 13107}));
  const Array steps = RowOf(262144, [](int64_t i) { return i / 100000; });
  EXPECT_TRUE(AgreesWithSort(context(), steps, {1024, 70000}));
}

TEST_P(TopK, RanksAQuarterOfTheScores) {
  Array row = Gaussian({1, kColumns}, random());
  EXPECT_TRUE(AgreesWithSort(context(), row, {255, 256, kColumns / 4}));
  for (int64_t i = 0; i < kColumns; ++i) {
    if (i % 5 != 0) row.data[i] = std::numeric_limits<float>::quiet_NaN();
  }
  EXPECT_TRUE(AgreesWithSort(context(), row, {kColumns / 6, kColumns / 4})) << "mostly NaN";
}

TEST_P(TopK, RanksSortedRows) {
  EXPECT_TRUE(RanksAtEveryDepth(context(), RowOf(kColumns, [](int64_t i) { return i - 9000; })));
  EXPECT_TRUE(RanksAtEveryDepth(context(), RowOf(kColumns, [](int64_t i) { return 9000 - i; })));
}

TEST_P(TopK, TiesGoToTheLowerIndex) {
  EXPECT_TRUE(
      RanksAtEveryDepth(context(), RowOf(kColumns, [](int64_t i) { return i / 3000 % 3; })));
  const auto few_levels = [&](int64_t) { return random().Between(-2, 2); };
  EXPECT_TRUE(RanksAtEveryDepth(context(), RowOf(kColumns, few_levels)));
  const auto mostly_zero = [&](int64_t) { return std::fmax(0, random().Gaussian() - 2.5); };
  EXPECT_TRUE(RanksAtEveryDepth(context(), RowOf(kColumns, mostly_zero)));
}

TEST_P(TopK, TenThousandZerosGiveTheFirstPositionsEveryTime) {
  Tensor zeros(Array({1, 10000}));
  for (int run = 0; run < 20; ++run) {
    Tensor indices(Shape{1, 2048}, Type::kInt32);
    Must(kvs_top_k(context(), zeros.get(), nullptr, indices.get(), nullptr, nullptr));
    ASSERT_TRUE(Identical(indices.Read(), RowOf(2048, [](int64_t i) { return i; })));
  }
}

TEST_P(TopK, SeparatesScoresThatDifferInTheLastBit) {
  for (const double base : {1.0, -1.0}) {
    Array row =
        RowOf(kColumns, [&](int64_t) { return base * (1 + 0x1p-23 * random().Between(0, 40)); });
    EXPECT_TRUE(RanksAtEveryDepth(context(), row));
    row.data[777] = std::numeric_limits<float>::max();
    row.data[778] = std::numeric_limits<float>::lowest();
    EXPECT_TRUE(RanksAtEveryDepth(context(), row)) << "with outliers";
  }
  const auto subnormal = [&](int64_t) { return 0x1p-149 * random().Between(-50, 50); };
  EXPECT_TRUE(RanksAtEveryDepth(context(), RowOf(kColumns, subnormal)));
}

// A threshold guessed from every nth score sees only the peaks, or none of them.
TEST_P(TopK, PeriodicRowsDoNotMisleadIt) {
  for (const int64_t period : {2, 16, 61, 64, 256, 1024}) {
    for (const int height : {100, -100}) {
      const auto peaks = [&](int64_t i) { return (i % period == 0 ? height : 0) + i % 97 * 0.01; };
      EXPECT_TRUE(AgreesWithSort(context(), RowOf(16384, peaks), {10, 100, 1100})) << period;
    }
  }
}

TEST_P(TopK, TheTwoZerosTie) {
  for (const int64_t columns : {int64_t{9}, kColumns}) {
    const auto zeros = [&](int64_t) { return (random().Bits() & 1) != 0 ? 0.0F : -0.0F; };
    EXPECT_TRUE(RanksAtEveryDepth(context(), RowOf(columns, zeros)));
  }
}

TEST_P(TopK, NanIsNeverChosenAndInfinitiesAre) {
  const float specials[] = {kNaN, -kNaN, kInf, -kInf};
  for (const int64_t columns : {int64_t{37}, kColumns}) {
    for (const int64_t choices : {4, 100}) {
      const auto mixed = [&](int64_t) {
        const int64_t choice = random().Between(0, choices);
        return choice < 4 ? specials[choice] : random().Gaussian();
      };
      EXPECT_TRUE(RanksAtEveryDepth(context(), RowOf(columns, mixed)));
    }
    for (const float special : specials) {
      Array row({1, columns}, special);
      EXPECT_TRUE(RanksAtEveryDepth(context(), row)) << special;
      row.data.back() = 1;
      EXPECT_TRUE(RanksAtEveryDepth(context(), row)) << special;
    }
  }
}

TEST_P(TopK, TakesEveryTypeAndLayout) {
  for (const Type type : {Type::kF32, Type::kF16, Type::kBf16}) {
    Array scores = RoundedTo(type, Gaussian({2, 5003}, random()));
    scores.data[5] = kNaN;
    scores.data[6] = -kInf;
    scores.data[5002] = kInf;
    EXPECT_TRUE(AgreesWithSort(context(), scores, {3, 500, 5003},
                               {{}, type, Type::kInt64, Layout::kPadded}));
    EXPECT_TRUE(
        AgreesWithSort(context(), scores, {64}, {{}, type, Type::kInt32, Layout::kReversedRows}));
  }
}

TEST_P(TopK, IgnoresWhatLiesBeyondARowsLength) {
  const std::vector<int64_t> lengths = {6000, 0, 1, 15, 64, 65, 4097, 5999};
  Array scores = Gaussian({std::ssize(lengths), 6000}, random());
  for (int64_t row = 0; row < scores.rows(); ++row) {
    for (float& score : scores.Vector(row).subspan(lengths[row])) score = kInf;
  }
  for (const Type type : {Type::kInt32, Type::kInt64}) {
    EXPECT_TRUE(AgreesWithSort(context(), scores, {0, 1, 64, 700}, {lengths, Type::kF32, type}));
  }
}

TEST_P(TopK, TakesNoRowsOrMany) {
  EXPECT_TRUE(AgreesWithSort(context(), Array({0, 100}), {0, 5}));
  const Context five_threads = MakeContext(5, GetParam().c_str());
  EXPECT_TRUE(AgreesWithSort(five_threads.get(), Gaussian({301, 130}, random()), {8}));
}

}  // namespace
}  // namespace kvsift::test
