// The CPU's fused decode kernel against the float64 reference, and which calls it takes.
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "support/context.h"
#include "support/plan.h"
#include "support/scenario_list.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(FusedDecode);

Storage InCache(const char* format) {
  return {.source = Source::kCache, .format = format, .fresh = true};
}

// The groups fill one to four passes of rows, and the heads whole and partial panels of codes.
TEST_P(FusedDecode, EveryFormatHeadSizeAndGroup) {
  const Heads shapes[] = {{1, 1, 256}, {1, 2, 64},       {1, 3, 128},     {1, 4, 128},
                          {1, 4, 64},  {1, 7, 192, 256}, {1, 8, 64, 192}, {1, 13, 128, 64}};
  for (const char* format : {"f16", "bf16", "fib2", "fib3", "fib4", "fib5"}) {
    for (const Heads& heads : shapes)
      EXPECT_TRUE(Holds(context(), {InCache(format), {{1, 333}}, {.splits = 1}, heads}));
  }
}

TEST_P(FusedDecode, MasksAndLogitsHeavy) {
  const Scoring scorings[] = {
      {.window = 150, .softcap = 2},
      {.padded = true, .mask = "bhqk", .sinks = true},
      {.mask = "b1qk", .mask_type = Type::kF16, .alibi = true, .splits = 2},
      {.flags = KVS_ATTEND_TREE, .mask = "b1qk"},
  };
  for (const Storage& storage : {InCache("fib4"), InCache("bf16"), {Source::kPaged, "f16", 16}}) {
    for (const Scoring& scoring : scorings)
      EXPECT_TRUE(Holds(context(), {storage, {{1, 400}, {3, 270}}, scoring, {2, 2, 64}}));
  }
}

// Hidden slots hold NaN, and the queries turn while a page's last panel still waits.
TEST_P(FusedDecode, MarksAndSharedPrefixesHeavy) {
  for (Storage storage : {Storage{Source::kMixed, "fib4"}, Storage{Source::kMixed, "fib2"},
                          Storage{Source::kPaged, "bf16", 16}, Storage{Source::kPaged, "f16", 7}}) {
    const Heads heads{2, 4, 128};
    EXPECT_TRUE(Holds(context(), {storage, {{1, 330}, {1, 300, 256}, {1, 270, 256}}, {}, heads}));
    storage.marks = {.slot_masks = true, .run = 2};
    EXPECT_TRUE(Holds(context(), {storage, {{1, 650}, {2, 70}}, {}, heads}));
  }
}

// These take several heads at once, except where channels are not adjacent.
TEST_P(FusedDecode, ACallersLayouts) {
  for (const Layout layout : {Layout::kCompact, Layout::kHeadMajor, Layout::kTransposed}) {
    for (const Storage& storage : {Storage{Source::kPaged, "bf16", 16, layout},
                                   Storage{Source::kPaged, "f16", 5, layout, Scales::kPerToken},
                                   Storage{Source::kDense, "f16", 64, layout}}) {
      EXPECT_TRUE(Holds(context(), {storage, {{1, 150}, {2, 17}}, {}, {3, 3, 64, 128}}));
    }
  }
}

TEST_P(FusedDecode, ValuesThatAreASliceOfTheKeys) {
  for (const char* format : {"bf16", "fib4"}) {
    EXPECT_TRUE(
        Holds(context(), {InCache(format), {{1, 400}}, {}, {1, 5, 192, 128, Values::kSlice}}));
  }
}

// A maximum that rises must also shrink the products that are still waiting.
TEST_P(FusedDecode, PeaksAndRisingLogitsHeavy) {
  for (const Distribution distribution :
       {Distribution::kHeavyTails, Distribution::kHighPeaks, Distribution::kSlowRise}) {
    for (const char* format : {"bf16", "fib4"}) {
      EXPECT_TRUE(Holds(
          context(), {InCache(format), {{1, 4500}}, {.splits = 1}, {1, 4, 128}, {}, distribution}));
    }
  }
}

bool IsFused(const char* keys, const char* values, int64_t dim, int64_t group, int64_t queries) {
  auto device = Sized<kvs_device_info>();
  device.type = KVS_DEVICE_CPU;
  device.architecture = "avx2";
  device.processors = 2;
  auto shape = Sized<kvs_plan_shape>();
  shape.max_batch = shape.kv_heads = 1;
  shape.max_queries = queries;
  shape.max_keys = 4096;
  shape.q_heads = group;
  shape.key_dim = dim;
  shape.keys = keys;
  shape.values = values;
  return std::string(Plan(device, shape).Info().kernel).starts_with("avx2 fused ");
}

TEST(FusedDecodePlans, NameTheKernelOnlyWhereItRuns) {
  EXPECT_TRUE(IsFused("fib4", "fib4", 128, 4, 1));
  EXPECT_TRUE(IsFused("bf16", "fib2", 64, 16, 1));
  EXPECT_TRUE(IsFused("fib5", "f16", 256, 4, 4));
  EXPECT_FALSE(IsFused("fib4", "fib4", 128, 4, 5));
  EXPECT_FALSE(IsFused("fib4", "fib4", 128, 17, 1));
  EXPECT_FALSE(IsFused("fib4", "fib4", 96, 4, 1));
  EXPECT_FALSE(IsFused("fib4", "fib8", 128, 4, 1));
  EXPECT_FALSE(IsFused("f32", "f32", 128, 4, 1));
}

}  // namespace
}  // namespace kvsift::test
