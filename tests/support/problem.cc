#include "support/problem.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace kvsift::test {
namespace {

Rope RopeOf(const Scenario& scenario) {
  const Heads& heads = scenario.heads;
  const bool interleaved = scenario.storage.marks.interleaved;
  if (heads.values == Values::kSlice)
    return Rope((heads.key_dim - heads.value_dim) / 2, heads.value_dim, interleaved);
  return interleaved ? Rope(heads.key_dim / 4, 3, true) : Rope(heads.key_dim / 2);
}

}  // namespace

kvs_layer LayerOf(const Scenario& scenario) {
  const Heads& heads = scenario.heads;
  kvs_layer layer = Layer(heads.kv_heads, heads.key_dim, scenario.storage.format.c_str());
  layer.value_dim = heads.value_dim;
  layer.flags = heads.values == Values::kOwn ? 0 : KVS_LAYER_VALUES_IN_KEYS;
  layer.window = scenario.storage.window;
  layer.index = scenario.storage.index;
  return layer;
}

Problem::Problem(Scenario described) : scenario(std::move(described)), rope(RopeOf(scenario)) {
  const Heads& heads = scenario.heads;
  std::map<int64_t, int64_t> repeats;
  int64_t rows = 0;
  int64_t key_rows = 0;
  for (const Prompt& prompt : scenario.prompts) {
    const int64_t seed = prompt.keys << 16 | prompt.queries;
    Random random(seed + (repeats[seed]++ << 48));
    PromptData data{.queries = Gaussian({prompt.queries, heads.q_heads(), heads.key_dim}, random),
                    .tokens = {},
                    .kept = {0, prompt.keys},
                    .depths = {},
                    .first_query = std::exchange(rows, rows + prompt.queries),
                    .first_key = std::exchange(key_rows, key_rows + prompt.keys)};
    if (prompt.shared > 0) data.tokens = prompts.at(prompt.parent).tokens.Rows(0, prompt.shared);
    data.tokens.Extend(GaussianTokens(LayerOf(scenario), prompt.keys - prompt.shared, random));
    Reshape(scenario.distribution, data.queries, data.tokens, random);
    data.queries = RoundedTo(scenario.form.input_type, data.queries);
    if (scenario.distribution != Distribution::kGaussian) data.drawn = data.tokens;
    if (scenario.scoring.padded) {
      data.kept = {random.Between(prompt.keys / 5, prompt.keys / 2),
                   prompt.keys - random.Between(0, std::min<int64_t>(prompt.keys / 4, 30))};
    }
    if (scenario.storage.marks.given()) DrawMarks(prompt, data, random);
    prompts.push_back(std::move(data));
  }
  slopes = sinks = Array({heads.q_heads()});
  for (int head = 0; head < heads.q_heads(); ++head) {
    slopes.data[head] = std::ldexp(0.75F, -3 - head % 7);
    sinks.data[head] = head == 2 ? -kInf : static_cast<float>(5 - 3 * (head % 4));
  }
  if (!scenario.scoring.mask.empty()) DrawMask();
}

// A shared prefix has its parent's.
void Problem::DrawMarks(const Prompt& prompt, PromptData& data, Random& random) const {
  const Marks& marks = scenario.storage.marks;
  const int64_t slots = scenario.storage.slots;
  constexpr int64_t kOffsets[] = {-37, 0, 1'000'003, 5, INT32_MIN, -37, INT32_MAX};
  for (int64_t entry = 0; entry * slots < prompt.keys; ++entry) {
    const bool inherited = (entry + 1) * slots <= prompt.shared;
    const auto some = static_cast<int64_t>(random.Bits() | 1);
    const int64_t masks[] = {some, -1, 0, some, -1, int64_t{1} << (slots - 1), -1, 0, 0, some};
    if (marks.slot_masks) {
      data.slot_masks.push_back(inherited ? prompts[prompt.parent].slot_masks[entry]
                                          : masks[(entry + prompt.keys) % std::ssize(masks)]);
    }
    if (marks.run > 0) {
      data.offsets.push_back(
          inherited ? prompts[prompt.parent].offsets[entry]
                    : kOffsets[(entry / marks.run + prompt.keys) % std::ssize(kOffsets)]);
    }
  }
}

bool Problem::Shows(size_t prompt, int64_t key) const {
  const std::vector<int64_t>& masks = prompts[prompt].slot_masks;
  const int64_t slots = scenario.storage.slots;
  return masks.empty() || (masks[key / slots] >> key % slots & 1) != 0;
}

bool Problem::MaskHasBatchAxis() const {
  return scenario.scoring.mask.size() == 4 || scenario.form.batch_axis;
}

bool Problem::MaskColumnsAreRows() const {
  return !MaskHasBatchAxis() && scenario.storage.source == Source::kPacked && !Has(KVS_ATTEND_TREE);
}

void Problem::DrawMask() {
  std::map<char, int64_t> sizes = {
      {'1', 1}, {'b', std::ssize(prompts)}, {'h', scenario.heads.q_heads()}};
  for (const Prompt& prompt : scenario.prompts) {
    const int64_t columns = Has(KVS_ATTEND_TREE) ? prompt.queries : prompt.keys;
    sizes['q'] =
        MaskHasBatchAxis() ? std::max(sizes['q'], prompt.queries) : sizes['q'] + prompt.queries;
    sizes['k'] = MaskColumnsAreRows() ? sizes['k'] + columns : std::max(sizes['k'], columns);
  }
  Shape shape;
  for (const char axis : scenario.scoring.mask) shape.push_back(sizes[axis]);
  mask = Array(shape);
  Random random(mask.data.size());
  if (Has(KVS_ATTEND_TREE)) {
    for (size_t prompt = 0; prompt < prompts.size(); ++prompt) DrawTree(prompt, random);
    return;
  }
  const bool boolean = scenario.scoring.mask_type == Type::kBool;
  for (size_t i = 0; i < mask.data.size(); ++i) {
    // Some tiles are hidden from every row, some are clear, and the others are mixed.
    const int64_t tile = static_cast<int64_t>(i) % mask.dim() / 64;
    const bool visible = tile % 4 != 1 && (tile % 4 == 3 || random.Between(0, 2) != 0);
    const float term = visible ? static_cast<float>(random.Between(-32, 32)) / 16 : -kInf;
    mask.data[i] = boolean ? static_cast<float>(visible) : term;
  }
}

void Problem::DrawTree(size_t prompt, Random& random) {
  std::vector<int64_t>& depths = prompts[prompt].depths;
  for (int64_t draft = 0; draft < scenario.prompts[prompt].queries; ++draft) {
    const int64_t parent = random.Between(std::max<int64_t>(-1, draft - 5), draft - 1);
    depths.push_back(parent < 0 ? 0 : depths[parent] + 1);
    for (int64_t other = 0; other <= parent; ++other) {
      mask.data[MaskIndex(prompt, 0, draft, other)] =
          mask.data[MaskIndex(prompt, 0, parent, other)];
    }
    mask.data[MaskIndex(prompt, 0, draft, draft)] = 1;
  }
}

size_t Problem::MaskIndex(size_t prompt, int64_t head, int64_t query, int64_t column) const {
  const int64_t at[] = {static_cast<int64_t>(prompt), head,
                        query + (MaskHasBatchAxis() ? 0 : prompts[prompt].first_query),
                        column + (MaskColumnsAreRows() ? prompts[prompt].first_key : 0)};
  size_t index = 0;
  size_t axis = std::size(at) - mask.shape.size();
  for (const int64_t size : mask.shape) {
    index = index * size + (size == 1 ? 0 : at[axis]);
    ++axis;
  }
  return index;
}

float Problem::MaskAt(size_t prompt, int64_t query, int64_t head, int64_t key) const {
  const Prompt& lengths = scenario.prompts[prompt];
  const int64_t column = Has(KVS_ATTEND_TREE) ? key - (lengths.keys - lengths.queries) : key;
  if (mask.shape.empty() || column < 0) return 0;
  const float value = mask.data[MaskIndex(prompt, head, query, column)];
  if (scenario.scoring.mask_type != Type::kBool) return value;
  return value != 0 ? 0 : -kInf;
}

int64_t Problem::PositionOf(size_t prompt, int64_t key) const {
  const int64_t root = scenario.prompts[prompt].keys - scenario.prompts[prompt].queries;
  return Has(KVS_ATTEND_TREE) && key >= root ? root + prompts[prompt].depths[key - root] : key;
}

int64_t Problem::QueryPosition(size_t prompt, int64_t query) const {
  const Prompt& lengths = scenario.prompts[prompt];
  return PositionOf(prompt, lengths.keys - lengths.queries + query);
}

// The causal mask, the window and the chunk.
bool Problem::Follows(size_t prompt, int64_t query, int64_t key) const {
  const Scoring& scoring = scenario.scoring;
  const int64_t q = QueryPosition(prompt, query);
  const int64_t k = PositionOf(prompt, key);
  const bool near =
      (Has(KVS_ATTEND_NOT_CAUSAL) || k <= q) && (scoring.window == 0 || k > q - scoring.window);
  if (scoring.chunk == 0) return near;
  const bool same_chunk = q >= 0 && q / scoring.chunk == k / scoring.chunk;
  return Has(KVS_ATTEND_CHUNK_REVEALS) ? near || same_chunk : near && same_chunk;
}

bool Problem::Reaches(size_t prompt, int64_t query, int64_t key) const {
  const int64_t layer_window = scenario.storage.window;
  if (key < prompts[prompt].kept[0] || key >= prompts[prompt].kept[1]) return false;
  if (layer_window != 0 && PositionOf(prompt, key) <= QueryPosition(prompt, query) - layer_window) {
    return false;
  }
  return Has(KVS_ATTEND_MASK_REVEALS) || Follows(prompt, query, key);
}

float Problem::Term(size_t prompt, int64_t query, int64_t head, int64_t key) const {
  const float masked = Has(KVS_ATTEND_MASK_REVEALS) ? 0 : MaskAt(prompt, query, head, key);
  if (!scenario.scoring.alibi) return masked;
  const int64_t distance = std::abs(QueryPosition(prompt, query) - PositionOf(prompt, key));
  return masked - slopes.data[head] * static_cast<float>(distance);
}

Array Problem::Bias(size_t prompt) const {
  const Prompt& lengths = scenario.prompts[prompt];
  Array bias({lengths.queries, scenario.heads.q_heads(), lengths.keys}, -kInf);
  for (int64_t query = 0; query < lengths.queries; ++query) {
    for (int64_t key = 0; key < lengths.keys; ++key) {
      if (!Reaches(prompt, query, key) || !Shows(prompt, key)) continue;
      const bool follows = Follows(prompt, query, key);
      for (int64_t head = 0; head < bias.heads(); ++head) {
        if (!follows && MaskAt(prompt, query, head, key) != 0) continue;
        bias.Vector(query, head)[key] = Term(prompt, query, head, key);
      }
    }
  }
  return bias;
}

Attended Problem::AttendTo(Tokens tokens, size_t prompt, const Array& bias) const {
  const std::vector<int64_t>& offsets = prompts[prompt].offsets;
  for (int64_t key = 0; !offsets.empty() && key < tokens.count(); ++key) {
    for (int64_t head = 0; head < tokens.keys.heads(); ++head)
      rope.Turn(tokens.keys.Vector(key, head), offsets[key / scenario.storage.slots]);
  }
  const Scoring& scoring = scenario.scoring;
  const AttentionRules rules{.scale = scoring.scale,
                             .softcap = scoring.softcap,
                             .causal = false,
                             .sinks = scoring.sinks ? sinks.data : std::vector<float>()};
  return ReferenceAttention(prompts[prompt].queries, tokens, rules, &bias);
}

Attended Problem::Expected(size_t prompt, const Array& bias) const {
  return AttendTo(prompts[prompt].tokens, prompt, bias);
}

std::vector<Attended> Problem::Expected() const {
  std::vector<Attended> expected(prompts.size());
  for (size_t i = 0; i < prompts.size(); ++i) expected[i] = Expected(i, Bias(i));
  return expected;
}

double Problem::Tolerance() const {
  const std::string& format = scenario.storage.format;
  const double rounding = RoundingError(scenario.form.output_type);
  // Queries, keys, values and weights are each rounded by about 1%.
  if (scenario.scoring.precision == KVS_PRECISION_INT8) return 0.025 + rounding;
  if (scenario.distribution == Distribution::kGaussian || !format.starts_with("fib"))
    return KernelTolerance(format) + rounding;
  double codec_error = kInf;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const Array bias = Bias(i);
    codec_error = std::min(codec_error, RelativeError(Expected(i, bias).output,
                                                      AttendTo(prompts[i].drawn, i, bias).output));
  }
  return std::max(0.02, codec_error / 2) + rounding;
}

}  // namespace kvsift::test
