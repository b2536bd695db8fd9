// Attention against the float64 reference over the stored values: formats, shapes and batches.
#include <gtest/gtest.h>

#include <array>
#include <span>
#include <utility>

#include "support/attention_case.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Attention);

constexpr std::array kEveryFormat = {"f32",  "f16",  "bf16", "fp8",  "fib1", "fib2",
                                     "fib3", "fib4", "fib5", "fib6", "fib8", "fib(4,32)"};
// One format of each kind of storage.
constexpr std::array kSomeFormats = {"f32", "f16", "fp8", "fib3", "fib4"};

TEST_P(Attention, EveryFormat) {
  for (const char* format : kEveryFormat) {
    EXPECT_TRUE(MatchesOnEveryPath(context(), {.layer = Layer(2, 128, format)}));
  }
}

// Reaches each format's kernels with little enough work for an emulator.
TEST_P(Attention, BriefTour) {
  for (const int64_t dim : {72, 128}) {
    for (const char* format : std::span(kEveryFormat).first(kEveryFormat.size() - 1)) {
      const AttentionCase spec{
          .layer = Layer(1, dim, format), .group = 3, .members = {{192, 1, 1}, {192, 3, 3}}};
      EXPECT_TRUE(MatchesReference(context(), spec));
    }
  }
}

TEST_P(Attention, EveryPairOfFormatsHeavy) {
  for (const char* keys : kEveryFormat) {
    for (const char* values : kEveryFormat) {
      const AttentionCase spec{.layer = Layer(1, 64, keys, values),
                               .members = {{525, 1, 1}, {397, 18, 18}}};
      EXPECT_TRUE(MatchesReference(context(), spec));
    }
  }
}

TEST_P(Attention, TrainedFormatsWithUnusualBlocksAndWidthsHeavy) {
  for (const char* format : {"fib(1,5)", "fib(2,50)", "fib(3,20)", "fib(8,16)", "fib(2,300)"}) {
    EXPECT_TRUE(MatchesOnEveryPath(context(), {.layer = Layer(1, 48, format)}, 333)) << format;
  }
}

TEST_P(Attention, AwkwardHeadSizes) {
  for (const int64_t dim : {8, 24, 72, 80}) {
    for (const char* format : kEveryFormat) {
      EXPECT_TRUE(MatchesOnEveryPath(context(), {.layer = Layer(1, dim, format)}, 333, 9));
    }
  }
}

TEST_P(Attention, LargeHeadSizesHeavy) {
  for (const int64_t dim : {96, 192, 256, 576, 1024}) {
    for (const char* format : {"f32", "bf16", "fp8", "fib2", "fib4", "fib5", "fib8"}) {
      AttentionCase spec{.layer = Layer(1, dim, format), .members = {{333, 1, 1}}};
      EXPECT_TRUE(MatchesReference(context(), spec));
      spec.members = {{269, 10, 10}};
      EXPECT_TRUE(MatchesReference(context(), spec));
    }
  }
}

TEST_P(Attention, EveryHeadSizeHeavy) {
  for (int64_t dim = 8; dim <= 576; dim += 8) {
    const AttentionCase spec{.layer = Layer(1, dim), .members = {{269, 1, 1}, {200, 9, 9}}};
    EXPECT_TRUE(MatchesReference(context(), spec));
  }
}

TEST_P(Attention, ValueWidthDiffersFromKeyWidth) {
  for (const auto& [key_dim, value_dim] : {std::pair{192, 128}, {32, 72}}) {
    for (const char* format : kSomeFormats) {
      kvs_layer layer = Layer(1, key_dim, format);
      layer.value_dim = value_dim;
      EXPECT_TRUE(MatchesOnEveryPath(context(), {.layer = layer}, 333, 9));
    }
  }
}

TEST_P(Attention, ValuesInKeys) {
  for (const auto& [key_dim, value_dim] : {std::pair{576, 512}, {64, 64}, {80, 24}}) {
    for (const char* format : {"f16", "fp8", "fib4"}) {
      kvs_layer layer = Layer(1, key_dim, format);
      layer.value_dim = value_dim;
      layer.flags = KVS_LAYER_VALUES_IN_KEYS;
      EXPECT_TRUE(MatchesOnEveryPath(context(), {.layer = layer}, 333, 9));
    }
  }
}

TEST_P(Attention, QueryToKvHeadRatios) {
  for (const int64_t group : {1, 2, 3, 4, 5, 7, 8, 32, 71}) {
    for (const char* format : {"f32", "f16", "fib4"}) {
      const AttentionCase spec{.layer = Layer(group < 8 ? 3 : 1, 32, format), .group = group};
      EXPECT_TRUE(MatchesOnEveryPath(context(), spec, 333, 5));
    }
  }
}

TEST_P(Attention, LengthsAroundPageBoundaries) {
  for (const char* format : {"f32", "f16", "fib4"}) {
    for (const int64_t cached : {1, 2, 15, 63, 64, 65, 127, 128, 191, 192, 193, 255, 256, 320}) {
      EXPECT_TRUE(MatchesOnEveryPath(context(), {.layer = Layer(1, 32, format)}, cached, 3));
    }
  }
}

TEST_P(Attention, ChunkSizes) {
  for (const char* format : {"f32", "fib4"}) {
    for (const int64_t rows : {2, 3, 4, 8, 16, 17, 63, 64, 65, 150}) {
      AttentionCase spec{.layer = Layer(1, 32, format), .group = 2, .members = {{300, rows, rows}}};
      EXPECT_TRUE(MatchesReference(context(), spec));
      spec.members = {{300, rows, 0}};
      EXPECT_TRUE(MatchesReference(context(), spec));
    }
  }
}

// Without new keys, the diagonal of the causal mask crosses sealed pages.
TEST_P(Attention, WholePrompt) {
  for (const char* format : kSomeFormats) {
    AttentionCase spec{.layer = Layer(1, 32, format), .group = 2, .members = {{0, 341, 341}}};
    EXPECT_TRUE(MatchesReference(context(), spec));
    spec.members = {{341, 341, 0}};
    EXPECT_TRUE(MatchesReference(context(), spec));
  }
}

TEST_P(Attention, LongContextHeavy) {
  for (const char* format : {"f32", "f16", "fib4", "fib8"}) {
    const AttentionCase spec{.layer = Layer(1, 128, format), .members = {{8269, 1, 1}}};
    EXPECT_TRUE(MatchesReference(context(), spec));
  }
}

TEST_P(Attention, RaggedBatchMixesDecodePrefillAndEmptyMembers) {
  for (const char* format : kSomeFormats) {
    AttentionCase spec{.layer = Layer(2, 32, format), .group = 3};
    spec.members = {{0, 0, 0},     {400, 1, 1}, {0, 70, 70}, {200, 0, 0},
                    {330, 21, 21}, {0, 1, 1},   {5, 0, 0}};
    EXPECT_TRUE(MatchesReference(context(), spec));
    spec.members = {{400, 1, 0}, {0, 2, 0}, {0, 0, 0}, {3, 7, 0}, {330, 40, 0}, {64, 0, 0}};
    EXPECT_TRUE(MatchesReference(context(), spec));
  }
}

TEST_P(Attention, NewKeysHaveTheirOwnOffsets) {
  for (const char* format : {"f32", "fib4"}) {
    const AttentionCase spec{
        .layer = Layer(2, 32, format),
        .members = {{300, 1, 90}, {300, 20, 3}, {330, 4, 0}, {10, 0, 200}, {0, 5, 2}}};
    EXPECT_TRUE(MatchesReference(context(), spec));
  }
}

TEST_P(Attention, Splits) {
  for (const char* format : {"f32", "fib4"}) {
    for (const int64_t splits : {1, 2, 3, 7, 64, 256}) {
      const AttentionCase spec{.layer = Layer(1, 32, format), .splits = splits};
      EXPECT_TRUE(MatchesOnEveryPath(context(), spec, 700)) << splits << " splits";
    }
  }
}

TEST_P(Attention, ThreadCounts) {
  for (const int64_t threads : {1, 3, 16}) {
    const Context other = MakeContext(threads, GetParam().c_str());
    for (const char* format : {"f32", "fib4"}) {
      const AttentionCase spec{.layer = Layer(1, 32, format),
                               .members = {{3000, 1, 1}, {300, 40, 40}, {7, 1, 1}}};
      EXPECT_TRUE(MatchesReference(other.get(), spec)) << threads << " threads";
    }
  }
}

TEST_P(Attention, StridedTensorsKeepTheirGuardBytes) {
  for (const Layout layout : {Layout::kPadded, Layout::kHeadMajor, Layout::kReversedRows}) {
    for (const Type type : {Type::kF32, Type::kF16}) {
      for (const char* format : {"f32", "fib4"}) {
        const AttentionCase spec{.layer = Layer(2, 24, format),
                                 .members = {{333, 1, 1}, {270, 19, 19}},
                                 .input_type = type,
                                 .output_type = type,
                                 .layout = layout};
        EXPECT_TRUE(MatchesReference(context(), spec)) << "layout " << static_cast<int>(layout);
      }
    }
  }
}

TEST_P(Attention, EveryInputAndOutputType) {
  for (const Type input : {Type::kF32, Type::kF16, Type::kBf16}) {
    for (const Type output : {Type::kF32, Type::kF16, Type::kBf16}) {
      for (const char* format : {"f32", "fib4"}) {
        const AttentionCase spec{.layer = Layer(1, 40, format),
                                 .members = {{333, 1, 1}, {270, 19, 19}},
                                 .input_type = input,
                                 .output_type = output};
        EXPECT_TRUE(MatchesReference(context(), spec))
            << "types " << static_cast<int>(input) << " and " << static_cast<int>(output);
      }
    }
  }
}

TEST_P(Attention, Bf16RecentPages) {
  for (const char* format : {"fp8", "fib2", "fib4"}) {
    const AttentionCase spec{.layer = Layer(1, 64, format), .recent_format = "bf16"};
    EXPECT_TRUE(MatchesOnEveryPath(context(), spec));
  }
}

}  // namespace
}  // namespace kvsift::test
