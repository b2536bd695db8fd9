#include "support/random_scenario.h"

#include <algorithm>
#include <initializer_list>

#include "kvsift/attend_options.h"

namespace kvsift::test {
namespace {

bool OneIn(int64_t count, Random& random) { return random.Between(1, count) == 1; }

template <typename Choice>
Choice AnyOf(std::initializer_list<Choice> choices, Random& random) {
  return choices.begin()[random.Between(0, std::ssize(choices) - 1)];
}

Layout RandomLayout(Random& random) {
  return static_cast<Layout>(random.Between(0, static_cast<int64_t>(Layout::kTransposed)));
}

Storage RandomStorage(Random& random) {
  Storage storage{
      .source = static_cast<Source>(random.Between(0, static_cast<int64_t>(Source::kCache))),
      .format = OneIn(3, random) ? "f16" : "f32",
      .integers = OneIn(2, random) ? Type::kInt32 : Type::kInt64};
  if (storage.source == Source::kCache || storage.source == Source::kMixed) {
    storage.fresh = storage.source == Source::kCache && OneIn(2, random);
    storage.index = "fib1";  // So that pages are sealed.
    return storage;
  }
  storage.slots = AnyOf({1, 5, 16, 64, 100}, random);
  storage.layout = RandomLayout(random);
  if (OneIn(4, random)) storage.scales = Scales::kPerToken;
  return storage;
}

std::vector<Prompt> RandomPrompts(const Storage& storage, bool drafts, Random& random) {
  const bool paged = storage.source != Source::kDense && storage.source != Source::kPacked;
  std::vector<Prompt> prompts(random.Between(1, 4));
  for (size_t i = 0; i < prompts.size(); ++i) {
    Prompt& prompt = prompts[i];
    prompt.queries = AnyOf({0, 1, 1, 2, 5, 35}, random);
    prompt.keys = (drafts ? prompt.queries : 0) + random.Between(0, OneIn(3, random) ? 70 : 450);
    if (i == 0 || !paged || OneIn(2, random)) continue;
    prompt.parent = random.Between(0, static_cast<int64_t>(i) - 1);
    const Prompt& parent = prompts[prompt.parent];
    const int64_t cached = parent.keys - (storage.fresh ? parent.queries : 0);
    prompt.shared = std::clamp<int64_t>(cached, 0, prompt.keys);
  }
  return prompts;
}

}  // namespace

Scoring RandomScoring(Random& random) {
  Scoring scoring{.flags = OneIn(3, random) ? uint64_t{KVS_ATTEND_NOT_CAUSAL} : 0,
                  .window = OneIn(3, random) ? AnyOf({2, 64, 65, 300}, random) : 0,
                  .chunk = OneIn(4, random) ? AnyOf({3, 64, 100, 384}, random) : 0,
                  .padded = OneIn(3, random),
                  .mask = AnyOf({"", "", "bhqk", "b1qk", "b11k", "hqk", "qk"}, random),
                  .mask_type = AnyOf({Type::kBool, Type::kBool, Type::kF32, Type::kBf16}, random),
                  .mask_layout = RandomLayout(random),
                  .alibi = OneIn(3, random),
                  .sinks = OneIn(3, random),
                  .softcap = OneIn(3, random) ? 2.0F : 0,
                  .splits = OneIn(3, random) ? random.Between(1, 5) : 0};
  if (scoring.chunk != 0 && OneIn(3, random)) scoring.flags |= KVS_ATTEND_CHUNK_REVEALS;
  if (OneIn(6, random)) scoring.flags |= KVS_ATTEND_DETERMINISTIC;
  if (OneIn(5, random)) {
    scoring.flags |= KVS_ATTEND_TREE;
    scoring.mask = "b1qk";
    scoring.mask_type = Type::kBool;
  } else if (!scoring.mask.empty() && scoring.mask_type == Type::kBool && OneIn(3, random)) {
    scoring.flags |= KVS_ATTEND_MASK_REVEALS;
  }
  return scoring;
}

Scenario RandomScenario(Random& random) {
  Scenario scenario{RandomStorage(random), {}, RandomScoring(random)};
  const bool drafts = (scenario.scoring.flags & KVS_ATTEND_TREE) != 0;
  scenario.prompts = RandomPrompts(scenario.storage, drafts, random);
  if (OneIn(8, random)) scenario.scoring.flags |= KVS_ATTEND_NAIVE;
  const int64_t kv_heads = OneIn(15, random) ? 17 : random.Between(1, 3);
  scenario.heads = {kv_heads, kv_heads > 3 ? 1 : AnyOf({1, 3, 4, 9}, random),
                    AnyOf({16, 16, 24}, random), 16,
                    OneIn(5, random) ? Values::kSlice : Values::kOwn};
  if (scenario.storage.source != Source::kCache) scenario.form.layout = RandomLayout(random);
  return scenario;
}

}  // namespace kvsift::test
