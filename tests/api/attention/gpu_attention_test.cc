// A GPU's prefill and decode kernels on every mask, source and format, and on bad contents.
#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "kvsift/sparse.h"
#include "support/attention_case.h"
#include "support/errors.h"
#include "support/plan.h"
#include "support/scenario_list.h"

namespace kvsift::test {
namespace {

class GpuAttention : public GpuTest {
 protected:
  // The first two decode, and the last is a chunk of prefill.
  static std::vector<Prompt> TiledPrompts() { return {{1, 333}, {3, 70}, {19, 270}}; }

  void ExpectHolds(const Scenario& scenario) {
    PlacedCall call(context(), scenario);
    ASSERT_TRUE(Succeeds(call.Attend())) << Describe(scenario);
    EXPECT_TRUE(call.MatchesReference());
  }

  // The spoilt call is reported, and the last sequence, which is sound, gets its result.
  void ExpectReported(const char* clue, const Scenario& scenario,
                      const std::function<void(PlacedCall&)>& spoil) {
    for (const uint64_t flags : {0, int{KVS_ATTEND_NAIVE}}) {
      PlacedCall call(context(), scenario);
      call.options.flags |= flags;
      spoil(call);
      ASSERT_TRUE(Succeeds(call.Attend())) << clue;
      EXPECT_TRUE(Invalid(Status(), {clue}));
      EXPECT_TRUE(
          Matches(call.Results().back(), call.problem.Expected().back(), call.problem.Tolerance()))
          << clue;
    }
  }
};

// Otherwise the general kernel could pass every test below.
TEST_F(GpuAttention, TheTiledKernelsRunAndAreNamed) {
  EXPECT_EQ(DeviceOf(context()).disabled_kernels, 0);
  const Scenario scenario{{Source::kPaged, "f16", 16}, TiledPrompts(), {}, {1, 2, 128}};
  const auto run = [&](uint64_t disabled) {
    auto options = Sized<kvs_context_options>();
    options.disabled_kernels = disabled;
    const Context own = MakeContext(options);
    const std::string name = Cache(own.get(), {Layer(1, 128)}).Info().kernel;
    EXPECT_EQ(name.find("decode") == std::string::npos, (disabled & KVS_KERNELS_DECODE) != 0);
    EXPECT_EQ(name.find("prefill") == std::string::npos, (disabled & KVS_KERNELS_PREFILL) != 0);
    PlacedCall call(own.get(), scenario);
    Must(PlannedCall(call).Run());
    EXPECT_TRUE(call.MatchesReference());
    return call.Results();
  };
  const std::vector<Attended> tiled = run(0);
  const std::vector<Attended> no_decode = run(KVS_KERNELS_DECODE);
  const std::vector<Attended> no_prefill = run(KVS_KERNELS_PREFILL);
  EXPECT_FALSE(Identical(no_decode[0], tiled[0]));
  EXPECT_TRUE(Identical(no_decode[2], tiled[2]));
  EXPECT_TRUE(Identical(no_prefill[0], tiled[0]));
  EXPECT_FALSE(Identical(no_prefill[2], tiled[2]));
}

TEST_F(GpuAttention, EveryFormatAtEachTileWidth) {
  for (const int64_t dim : {64, 128, 256}) {
    for (const char* format : {"f16", "bf16", "fp8", "fib4"}) {
      const Source source = format[1] == 'i' ? Source::kMixed : Source::kPaged;
      ExpectHolds({{source, format},
                   {{1, 200}, {17, 140}},
                   {},
                   {1, 2, dim},
                   {.input_type = Type::kBf16, .output_type = Type::kF16}});
    }
  }
  for (const char* format : {"fp8", "fib1", "fib2", "fib3", "fib5", "fib6", "fib8"})
    ExpectHolds({{Source::kMixed, format}, {{1, 200}, {17, 140}}, {}, {1, 2, 128}});
}

// Each format and size has its own way of reading a lane's share of a row. Eleven rows fill one
// block of NVIDIA's kernel, and under half of another.
TEST_F(GpuAttention, EveryCodeAtEachWidthInDecode) {
  for (const int64_t dim : {64, 128, 256}) {
    for (const char* format : {"fp8", "fib1", "fib2", "fib3", "fib4", "fib5", "fib6", "fib8"})
      ExpectHolds({{Source::kMixed, format}, {{1, 200}}, {}, {1, 11, dim}});
  }
}

// NVIDIA's warps leave these sizes to the decode kernel that AMD's GPUs use too.
TEST_F(GpuAttention, DecodesHeadsThatArePaddedOrUnlike) {
  for (const Heads& heads : {Heads{1, 4, 96}, {1, 4, 128, 64}, {1, 4, 192, 128}}) {
    for (const char* format : {"bf16", "fp8", "fib4", "fib5"})
      ExpectHolds({{Source::kCache, format}, {{1, 333}, {3, 270}}, {.window = 250}, heads});
  }
}

TEST_F(GpuAttention, UnlikeSidesAndWidestCodes) {
  const std::pair<const char*, const char*> pairs[] = {
      {"fib5", "fib4"}, {"fib4", "f16"}, {"bf16", "fib4"}, {"fp8", "bf16"}, {"fib8", "fib2"}};
  for (const auto& [keys, values] : pairs) {
    for (const int64_t dim : {128, 256}) {
      EXPECT_TRUE(MatchesReference(context(), {.layer = Layer(1, dim, keys, values),
                                               .group = 2,
                                               .members = {{270, 1, 1}, {260, 17, 17}},
                                               .input_type = Type::kBf16}));
    }
  }
}

TEST_F(GpuAttention, EveryMaskOnEachKindOfPass) {
  constexpr uint64_t kTree = KVS_ATTEND_TREE;
  const Scoring scorings[] = {
      {.window = 90, .chunk = 200, .padded = true, .alibi = true, .sinks = true, .softcap = 2},
      {.flags = KVS_ATTEND_NOT_CAUSAL, .mask = "bhqk", .splits = 2},
      {.mask = "b1qk", .mask_type = Type::kF32, .alibi = true},
      {.mask = "hqk", .mask_type = Type::kBf16, .mask_layout = Layout::kTransposed},
      {.flags = KVS_ATTEND_MASK_REVEALS | KVS_ATTEND_CHUNK_REVEALS, .chunk = 9, .mask = "qk"},
      {.flags = kTree, .window = 80, .mask = "b1qk", .alibi = true},
  };
  const Storage storages[] = {
      {.source = Source::kPacked, .format = "bf16"},
      {Source::kPaged, "fp8", 7, Layout::kCompact, Scales::kPerToken},
      {.source = Source::kCache, .format = "fib4", .fresh = true},
  };
  for (const Scoring& scoring : scorings) {
    for (const Storage& storage : storages) {
      ExpectHolds({storage, TiledPrompts(), scoring, {1, 2, 64}});
    }
  }
  ExpectHolds({storages[0], TiledPrompts(), scorings[0], {1, 2, 128}});
  ExpectHolds({storages[0], TiledPrompts(), scorings[5], {1, 2, 128}});
}

// A block lists 128 tiles at a time, and scores at most 64 means at a time. Eight warps judge
// 8,192 tokens at a time.
TEST_F(GpuAttention, OneBlockTakesManyRoundsOfTiles) {
  for (const int64_t dim : {56, 64})
    ExpectHolds({{Source::kMixed, "fib4"}, {{1, 8400}}, {.splits = 1}, {1, 1, dim}});
  ExpectHolds({{Source::kMixed, "fib4"}, {{33, 1200}}, {.splits = 1}, {1, 1, 64}});
}

TEST_F(GpuAttention, OneLongChunkAmongManyDecodes) {
  std::vector<Prompt> prompts(70, {1, 3});
  prompts[40] = {150, 150};
  prompts[66] = {10, 12};
  EXPECT_TRUE(Holds(context(), {{Source::kPacked, "f16"}, prompts, {}, {2, 4, 8}}));
}

TEST_F(GpuAttention, DeterministicBitsIgnoreTheBatch) {
  const Storage storage{.source = Source::kCache, .format = "fib4", .fresh = true};
  for (const Prompt& prompt : {Prompt{1, 800}, Prompt{20, 20}}) {
    Scenario scenario{storage,
                      {prompt},
                      {.flags = KVS_ATTEND_DETERMINISTIC, .sinks = true},
                      {1, 2, 128},
                      {.input_type = Type::kF16}};
    PlacedCall alone(context(), scenario);
    scenario.prompts = {{18, 300}, prompt, {1, 1100}};
    PlacedCall together(context(), scenario);
    Must(alone.Attend());
    Must(together.Attend());
    EXPECT_TRUE(Identical(together.Results()[1], alone.Results()[0]));
  }
}

TEST_F(GpuAttention, BadPagesAndLengthsAreReported) {
  const std::vector<Prompt> prompts = {{1, 64}, {17, 64}, {1, 0}};
  const Scenario paged{{Source::kMixed, "fib4"}, prompts, {}, {1, 2, 16}};
  for (const int64_t id :
       {int64_t{-1}, int64_t{99999}, int64_t{1} << 32, INT32_MIN + int64_t{99}}) {
    ExpectReported("page", paged, [id](PlacedCall& call) {
      call.keys.page_table = call.inputs.Add(Shape{3, 1}, Shape{id, id, id}, Type::kInt64);
    });
  }
  for (const Source source : {Source::kDense, Source::kPaged}) {
    for (const int64_t length : {int64_t{-1}, int64_t{9999}, int64_t{1} << 32}) {
      ExpectReported(
          "length", {{source, "f16"}, {{1, 9}, {17, 20}, {2, 30}}}, [=](PlacedCall& call) {
            call.keys.lengths = call.inputs.AddIntegers({length, length, 30}, Type::kInt64);
          });
    }
  }
}

TEST_F(GpuAttention, BadOffsetsAreReported) {
  const Scenario packed{{Source::kPacked, "f16"}, {{1, 9}, {17, 20}, {2, 30}}};
  for (const int64_t bad : {int64_t{-1}, int64_t{60}, INT64_MAX, INT64_MIN}) {
    ExpectReported("offsets", packed, [=](PlacedCall& call) {
      call.offsets = call.inputs.AddIntegers({0, bad, 18, 20}, Type::kInt64);
    });
    ExpectReported("offsets", packed, [=](PlacedCall& call) {
      call.keys.offsets = call.inputs.AddIntegers({0, bad, 29, 59}, Type::kInt64);
    });
  }
}

TEST_F(GpuAttention, BadMasksAreReported) {
  const Scenario paged{{Source::kPaged, "f16", 16}, {{1, 90}, {17, 200}, {2, 30}}};
  ExpectReported("key range", paged, [](PlacedCall& call) {
    call.options.key_ranges = call.inputs.Add(Shape{3, 2}, Shape{-5, 9, 9, 3, 0, 30}, Type::kInt32);
  });
  ExpectReported("mask", paged, [](PlacedCall& call) {
    call.options.mask = call.inputs.Add(Array({30}, 1), Type::kBool);
  });
  ExpectReported("not finite", paged, [](PlacedCall& call) {
    Array terms({200});
    terms.data[50] = kNaN;
    call.options.mask = call.inputs.Add(terms);
  });
}

TEST_F(GpuAttention, CallsBeyondAPlanAreReported) {
  for (const auto limit : {&kvs_plan_shape::max_queries, &kvs_plan_shape::max_keys}) {
    PlacedCall call(context(), {{Source::kPaged, "f16", 16}, {{1, 9}, {17, 600}, {2, 30}}});
    kvs_plan_shape shape = TightShape(call.problem.scenario);
    shape.*limit -= 1;
    Must(PlannedCall(call, DeviceOf(context()), shape).Run());
    EXPECT_TRUE(Invalid(Status(), {"skipped"}));
  }
}

// A bad entry counts as padding.
TEST_F(GpuAttention, BadListsAreReported) {
  for (const char* format : {"f32", "fib4"}) {
    PlacedCall call(context(), {{Source::kCache, format}, {{1, 400}}});
    const auto attend = [&](int64_t position, float bias) {
      Array biases({1, 1, 3});
      biases.data[1] = bias;
      Must(call.OnCache(kvs_batch_attend_positions,
                        call.inputs.Add(Shape{1, 1, 3}, Shape{100, position, 399}, Type::kInt64),
                        call.inputs.Add(biases)));
      return call.Results();
    };
    const std::vector<Attended> padded = attend(-1, 0);
    EXPECT_TRUE(Succeeds(Status()));
    for (const int64_t position : {int64_t{-2}, int64_t{400}, int64_t{1} << 32}) {
      EXPECT_TRUE(Identical(attend(position, 0), padded));
      EXPECT_TRUE(Invalid(Status(), {"position"}));
    }
    for (const float bias : {kNaN, kInf}) {
      EXPECT_TRUE(Identical(attend(7, bias), padded));
      EXPECT_TRUE(Invalid(Status(), {"not finite"}));
    }
  }
}

}  // namespace
}  // namespace kvsift::test
