#include "support/scenario_list.h"

#include "support/errors.h"
#include "support/plan.h"
#include "support/random_scenario.h"

namespace kvsift::test {
namespace {

using Scenarios = std::vector<Scenario>;

constexpr uint64_t kBothWays = KVS_ATTEND_NOT_CAUSAL;
constexpr Layout kStridedLayouts[] = {Layout::kPadded, Layout::kHeadMajor, Layout::kReversedRows,
                                      Layout::kTransposed};
const Heads kSmallHeads{.key_dim = 16};

std::vector<Prompt> BriefPrompts() { return {{1, 333}, {11, 70}}; }
std::vector<Prompt> EvenPrompts() { return {{9, 200}, {9, 131}, {9, 9}}; }
std::vector<Prompt> DraftPrompts() { return {{1, 300}, {7, 387}, {0, 5}, {70, 100}, {5, 5}}; }

Scenarios OnEverySource(const std::vector<Scoring>& scorings,
                        const std::vector<Prompt>& prompts = RaggedPrompts()) {
  Scenarios list;
  for (const Scoring& scoring : scorings) {
    for (const Storage& storage : EverySource()) {
      // FibQuant's tolerance is for ordinary head sizes.
      list.push_back({storage, prompts, scoring, storage.format == "fib4" ? Heads{} : kSmallHeads});
    }
  }
  return list;
}

Scenarios StridedTensors() {
  Scenarios list;
  for (const Layout layout : kStridedLayouts) {
    for (const char* type : {"f32", "f16"}) {
      const Storage dense{.format = type, .layout = layout};
      list.push_back({dense, EvenPrompts(), {}, {}, {.batch_axis = true, .layout = layout}});
      list.push_back({dense, {{1, 90}, {1, 90}}, {.splits = 2}, {}, {.batch_axis = true}});
      list.push_back({{.source = Source::kPacked, .format = type, .layout = layout},
                      BriefPrompts(),
                      {},
                      {},
                      {.layout = layout}});
    }
  }
  return list;
}

Scenarios QueryTypes() {
  Scenarios list;
  for (const Type input : {Type::kF32, Type::kF16, Type::kBf16}) {
    for (const Type output : {Type::kF32, Type::kF16, Type::kBf16}) {
      for (const Layout layout : {Layout::kPadded, Layout::kTransposed}) {
        list.push_back({{}, BriefPrompts(), {}, {.key_dim = 20}, {false, input, output, layout}});
      }
    }
  }
  for (const Source source : {Source::kPacked, Source::kPaged}) {
    list.push_back({{.source = source}, EvenPrompts(), {}, {}, {.batch_axis = true}});
  }
  return list;
}

Scenarios HeadShapes() {
  Scenarios list;
  for (const char* type : {"f32", "f16", "bf16", "fp8"}) {
    for (const int64_t dim : {1, 3, 7, 12, 17, 33, 72, 100, 257}) {
      const Storage storage{
          .source = dim % 2 == 0 ? Source::kPaged : Source::kPacked, .format = type, .slots = 16};
      list.push_back({storage, {{2, 130}, {11, 64}}, {}, {.kv_heads = 1, .key_dim = dim}});
    }
  }
  for (const Heads& heads : {Heads{1, 1, 64}, Heads{3, 7, 24}, Heads{1, 71, 16}, Heads{17, 1, 8},
                             Heads{2, 2, 192, 128}, Heads{2, 2, 5, 44}, Heads{1, 1, 1024}}) {
    list.push_back({{}, {{1, 100}, {10, 70}}, {}, heads});
  }
  return list;
}

Scenarios PagePools() {
  Scenarios list;
  for (const int64_t slots : {1, 7, 16, 64, 256}) {
    for (const char* type : {"f32", "f16", "bf16", "fp8"}) {
      for (const Layout layout : {Layout::kCompact, Layout::kHeadMajor}) {
        const Type integers = layout == Layout::kCompact ? Type::kInt32 : Type::kInt64;
        list.push_back({{Source::kPaged, type, slots, layout, Scales::kNone, integers},
                        {{1, 257}, {11, 70}, {2, 16}}});
      }
    }
  }
  list.push_back({{Source::kPaged, "f16", 100, Layout::kTransposed}, BriefPrompts()});
  list.push_back({{Source::kPaged, "f32", 48, Layout::kReversedRows}, BriefPrompts()});
  return list;
}

Scenarios ScaledKeys() {
  Scenarios list;
  for (const Scales scales : {Scales::kPerTensor, Scales::kPerHead, Scales::kPerToken}) {
    for (const Source source : {Source::kDense, Source::kPacked, Source::kPaged}) {
      list.push_back({{source, "fp8", 16, Layout::kCompact, scales}, BriefPrompts()});
      list.push_back({{source, "f32", 7, Layout::kHeadMajor, scales},
                      BriefPrompts(),
                      {.window = 50, .softcap = 2}});
    }
    list.push_back({{Source::kPaged, "f16", 16, Layout::kTransposed, scales}, BriefPrompts()});
  }
  return list;
}

Scenarios SealedTables() {
  Scenarios list;
  for (const char* format : {"fp8", "fib1", "fib2", "fib3", "fib4", "fib5", "fib6", "fib8"}) {
    list.push_back({{Source::kMixed, format}, {{1, 384}, {11, 150}, {1, 20}}, {}, {2, 4, 64}});
  }
  list.push_back({{Source::kMixed, "fib4", 64, Layout::kHeadMajor, Scales::kNone, Type::kInt64},
                  BriefPrompts(),
                  {},
                  {2, 4, 96, 64}});
  list.push_back({{.source = Source::kMixed, .format = "f16", .index = "fib1"}, BriefPrompts()});
  return list;
}

Scenarios LatentHeads() {
  const std::vector<Prompt> prompts = {{1, 270}, {3, 66}};
  const Heads slice{1, 16, 576, 512, Values::kSlice};
  return {
      {{}, prompts, {}, slice},
      {{Source::kPacked, "f16"}, prompts, {}, {1, 2, 576, 512, Values::kView}},
      {{Source::kPaged, "bf16", 16}, prompts, {.scale = 0.07F}, slice},
      {{Source::kPaged, "fp8", 64, Layout::kCompact, Scales::kPerToken}, prompts, {}, slice},
      {{Source::kMixed, "fib4"}, prompts, {}, slice},
      {{.source = Source::kCache, .format = "fib4", .fresh = true}, prompts, {}, slice},
      {{.layout = Layout::kTransposed}, prompts, {}, {2, 2, 21, 13, Values::kSlice}},
  };
}

Scenarios PositionMasks() {
  return OnEverySource({
      {},
      {.flags = kBothWays},
      {.window = 1},
      {.window = 100},
      {.flags = kBothWays, .window = 40},
      {.chunk = 50},
      {.flags = kBothWays, .chunk = 128},
      {.padded = true},
      {.flags = kBothWays, .padded = true},
      {.window = 90, .chunk = 200, .padded = true},
      {.flags = KVS_ATTEND_CHUNK_REVEALS, .chunk = 48},
      {.flags = KVS_ATTEND_CHUNK_REVEALS, .window = 20, .chunk = 100, .padded = true},
  });
}

Scenarios TensorMasks() {
  return OnEverySource({
      {.flags = kBothWays, .mask = "bhqk"},
      {.mask = "b1qk", .mask_type = Type::kF32},
      {.mask = "1hqk", .mask_type = Type::kBf16, .mask_layout = Layout::kTransposed},
      {.window = 200, .padded = true, .mask = "b11k"},
      {.flags = kBothWays, .mask = "hqk", .mask_type = Type::kF16, .mask_layout = Layout::kPadded},
      {.chunk = 300, .mask = "qk", .mask_layout = Layout::kTransposed},
      {.flags = KVS_ATTEND_MASK_REVEALS, .window = 30, .padded = true, .mask = "bhqk"},
      {.flags = KVS_ATTEND_MASK_REVEALS | KVS_ATTEND_CHUNK_REVEALS, .chunk = 9, .mask = "qk"},
  });
}

Scenarios BroadcastMasks() {
  Scenarios list;
  for (const char* axes : {"bhq1", "11qk", "1h1k", "b111", "hqk", "h1k", "1qk", "qk", "q1", "k"}) {
    for (const bool batch_axis : {false, true}) {
      for (const Type type : {Type::kBool, Type::kF32}) {
        list.push_back({{.source = type == Type::kBool ? Source::kPacked : Source::kDense},
                        EvenPrompts(),
                        {.flags = kBothWays, .mask = axes, .mask_type = type},
                        kSmallHeads,
                        {.batch_axis = batch_axis}});
      }
    }
  }
  return list;
}

Scenarios DraftTrees() {
  constexpr uint64_t kTree = KVS_ATTEND_TREE;
  Scenarios list = OnEverySource(
      {
          {.flags = kTree, .mask = "b1qk"},
          {.flags = kTree, .window = 3, .mask = "b1qk", .sinks = true},
          {.flags = kTree, .window = 80, .mask = "b1qk", .alibi = true, .splits = 3},
          {.flags = kTree, .chunk = 32, .padded = true, .mask = "b1qk"},
          {.flags = kTree | KVS_ATTEND_NAIVE, .window = 10, .mask = "b1qk", .alibi = true},
      },
      DraftPrompts());
  for (const Storage& storage : EverySource()) {
    list.push_back({storage, {{12, 330}}, {.flags = kTree, .mask = "qk", .alibi = true}});
  }
  return list;
}

Scenarios ScoreOptions() {
  return OnEverySource({
      {.alibi = true},
      {.flags = kBothWays, .alibi = true, .softcap = 2},
      {.sinks = true, .scale = 0.1F},
      {.mask = "b1qk", .mask_type = Type::kF32, .sinks = true, .softcap = 1},
      {.sinks = true, .splits = 256},
      {.window = 250, .padded = true, .mask = "hqk", .alibi = true, .sinks = true, .splits = 3},
      {.flags = KVS_ATTEND_DETERMINISTIC, .window = 250, .alibi = true, .sinks = true},
  });
}

Scenarios NaiveKernel() {
  constexpr uint64_t kNaive = KVS_ATTEND_NAIVE;
  Scenarios list = OnEverySource({
      {.flags = kNaive},
      {.flags = kNaive | kBothWays,
       .window = 200,
       .padded = true,
       .mask = "bhqk",
       .mask_type = Type::kF32,
       .alibi = true,
       .sinks = true,
       .softcap = 2},
      {.flags = kNaive | KVS_ATTEND_MASK_REVEALS, .chunk = 50, .mask = "qk"},
  });
  list.push_back({{Source::kPaged, "fp8", 7, Layout::kTransposed, Scales::kPerToken},
                  BriefPrompts(),
                  {.flags = kNaive},
                  {2, 3, 21, 13, Values::kSlice},
                  {.output_type = Type::kBf16, .layout = Layout::kTransposed}});
  list.push_back({{Source::kMixed, "fib4"},
                  BriefPrompts(),
                  {.flags = kNaive},
                  {1, 4, 64, 32, Values::kSlice}});
  return list;
}

// Nothing reveals what a layer's own window hides.
Scenarios WindowedLayers() {
  const Storage storage{.source = Source::kCache, .format = "f32", .fresh = true, .window = 100};
  Scenarios list;
  for (const Scoring& scoring : {
           Scoring{.window = 30},
           Scoring{.flags = kBothWays, .window = 300, .alibi = true},
           Scoring{.flags = KVS_ATTEND_CHUNK_REVEALS, .chunk = 256},
           Scoring{.flags = KVS_ATTEND_MASK_REVEALS, .window = 10, .mask = "b1qk"},
           Scoring{.flags = KVS_ATTEND_TREE, .mask = "b1qk"},
           Scoring{.flags = KVS_ATTEND_NAIVE, .padded = true},
       }) {
    list.push_back({storage, DraftPrompts(), scoring});
  }
  return list;
}

Scenarios SharedPrefixes() {
  // Sequences 0, 2 and 5 share more than the others do, and 3 is a stranger among them.
  const std::vector<Prompt> nested = {{1, 900},          {1, 460, 450},   {2, 840, 830},
                                      {1, 200},          {0, 448, 448},   {1, 835, 832, 2},
                                      {40, 500, 448, 1}, {1, 450, 449, 1}};
  std::vector<Prompt> many(40, {1, 403, 400});
  many.front() = {1, 401};
  Scenarios list;
  for (const Storage& storage : EverySource()) {
    if (storage.source == Source::kDense || storage.source == Source::kPacked) continue;
    for (const Scoring& scoring : {
             Scoring{},
             Scoring{.alibi = true, .sinks = true, .softcap = 3, .splits = 3},
             Scoring{.window = 420},
             Scoring{.padded = true, .mask = "bhqk"},
             Scoring{.flags = KVS_ATTEND_TREE, .mask = "b1qk"},
         }) {
      list.push_back({storage, nested, scoring, {1, 4, 32}});
    }
    list.push_back({storage, many, {}, {2, 4, 32}, {.layout = Layout::kPadded}});
    // Each of these queries sees only part of the pages that it shares.
    if (!storage.fresh) list.push_back({storage, {{4, 512}, {4, 512, 512}, {3, 512, 512}}});
  }
  return list;
}

Scenarios EmptyBatches() {
  Scenarios list;
  for (const std::vector<Prompt>& prompts : std::vector<std::vector<Prompt>>{
           {}, {{0, 0}}, {{3, 0}}, {{0, 70}}, {{2, 0}, {0, 0}, {1, 0}}}) {
    const Scenarios some =
        OnEverySource({{},
                       {.padded = true, .mask = "bhqk", .sinks = true, .splits = 4},
                       {.flags = KVS_ATTEND_NAIVE}},
                      prompts);
    list.insert(list.end(), some.begin(), some.end());
  }
  list.push_back({{}, {}, {}, {}, {.batch_axis = true}});
  list.push_back({{}, {{0, 4}, {0, 4}}, {}, {}, {.batch_axis = true}});
  return list;
}

// One KV head of 64 in a cache. bf16 keys meet bf16 queries, as in a model.
Scenario Drawn(Distribution distribution, const std::string& format, Prompt prompt, int64_t group) {
  return {{Source::kCache, format},
          {prompt},
          {},
          {1, group, 64},
          {.input_type = format == "bf16" ? Type::kBf16 : Type::kF32},
          distribution};
}

Scenarios UnevenInputs(const std::vector<const char*>& formats, Prompt prompt, int64_t group) {
  using enum Distribution;
  Scenarios list;
  for (const Distribution distribution :
       {kHeavyTails, kOffsets, kOutlierChannels, kPeaks, kHighPeaks, kOneChannel}) {
    for (const char* format : formats) list.push_back(Drawn(distribution, format, prompt, group));
  }
  return list;
}

Scenarios UnevenDecode() {
  return UnevenInputs({"f32", "f16", "bf16", "fib4", "fib6"}, {1, 1100}, 4);
}

Scenarios UnevenPrefill() {
  return UnevenInputs({"f32", "f16", "bf16", "fp8", "fib2", "fib4", "fib5", "fib8"}, {26, 2100}, 2);
}

// One worker, or one warp, takes enough keys to set its sums aside, while their maximum rises.
Scenarios LongRuns() {
  Scenarios list = {Drawn(Distribution::kSlowRise, "f32", {1, 140'000}, 1),
                    Drawn(Distribution::kSlowRise, "f16", {1, 140'000}, 1),
                    Drawn(Distribution::kSlowRise, "fib4", {1, 140'000}, 1),
                    Drawn(Distribution::kHeavyTails, "fp8", {33, 34'000}, 1)};
  for (Scenario& scenario : list) scenario.scoring.splits = 1;
  return list;
}

Scenarios Mixtures() {
  Random random(1);
  Scenarios list(100);
  for (Scenario& scenario : list) scenario = RandomScenario(random);
  return list;
}

}  // namespace

testing::AssertionResult Holds(kvs_context* context, const Scenario& scenario) {
  const std::string described = " [" + Describe(scenario) + "]";
  PlacedCall call(context, scenario);
  const std::vector<Attended> expected = call.problem.Expected();
  if (auto ran = Succeeds(call.Attend()); !ran) return ran << described;
  if (auto direct = call.Gave(expected); !direct || scenario.storage.source == Source::kCache) {
    return direct;
  }
  call.ClearResults();
  PlannedCall planned(call);
  if (auto ran = Succeeds(planned.Run()); !ran) return ran << " with a plan" << described;
  if (!planned.workspace.GuardsIntact()) {
    return testing::AssertionFailure() << "the workspace was overrun" << described;
  }
  return call.Gave(expected) << " with a plan";
}

std::vector<Storage> EverySource() {
  return {
      {.source = Source::kDense, .layout = Layout::kHeadMajor},
      {.source = Source::kPacked, .integers = Type::kInt64},
      {.source = Source::kPaged, .slots = 7},
      {.source = Source::kPaged, .format = "f16", .slots = 16, .integers = Type::kInt64},
      {.source = Source::kMixed, .format = "fib4"},
      {.source = Source::kCache},
      {.source = Source::kCache, .format = "fib4", .fresh = true},
  };
}

std::vector<Prompt> RaggedPrompts() {
  return {{1, 397}, {0, 5}, {3, 129}, {2, 0}, {7, 3}, {70, 100}, {9, 270}};
}

std::vector<ScenarioFamily> ScenarioFamilies() {
  return {
      {"StridedTensors", StridedTensors},
      {"QueryTypes", QueryTypes},
      {"HeadShapes", HeadShapes},
      {"PagePools", PagePools},
      {"ScaledKeys", ScaledKeys},
      {"SealedTables", SealedTables},
      {"LatentHeads", LatentHeads},
      {"PositionMasksHeavy", PositionMasks},
      {"TensorMasksHeavy", TensorMasks},
      {"BroadcastMasks", BroadcastMasks},
      {"DraftTreesHeavy", DraftTrees},
      {"ScoreOptionsHeavy", ScoreOptions},
      {"NaiveKernelHeavy", NaiveKernel},
      {"WindowedLayers", WindowedLayers},
      {"SharedPrefixesHeavy", SharedPrefixes},
      {"EmptyBatches", EmptyBatches},
      {"UnevenDecode", UnevenDecode},
      {"UnevenPrefillHeavy", UnevenPrefill},
      {"LongRunsHeavy", LongRuns},
      {"Mixtures", Mixtures},
  };
}

}  // namespace kvsift::test
