#include "support/placed_call.h"

#include <algorithm>
#include <utility>

#include "support/errors.h"
#include "support/index.h"

namespace kvsift::test {

PlacedCall::PlacedCall(kvs_context* context, Problem made)
    : problem(std::move(made)), context_(context) {
  PlaceQueries();
  PlaceOptions();
  if (problem.scenario.storage.source == Source::kCache) {
    FillCache();
  } else {
    keys = placed_keys_.emplace(context, problem).fields;
  }
}

void PlacedCall::PlaceQueries() {
  const auto& [storage, prompts, scoring, heads, form, distribution] = problem.scenario;
  Array all({0, heads.q_heads(), heads.key_dim});
  for (const PromptData& data : problem.prompts) {
    all.Extend(data.queries);
    host_offsets_.push_back(all.rows());
  }
  if (form.batch_axis) {
    all.shape.front() = prompts.empty() ? 1 : prompts.front().queries;
    all.shape.insert(all.shape.begin(), std::ssize(prompts));
  } else if (prompts.size() != 1) {
    offsets = inputs.AddIntegers(host_offsets_, storage.integers);
  }
  queries = inputs.Add(all, form.input_type, form.layout);
  ClearResults();
}

void PlacedCall::ClearResults() {
  const QueryForm& form = problem.scenario.form;
  Shape shape(queries->shape, queries->shape + queries->ndim);
  shape.back() = problem.scenario.heads.value_dim;
  output = output_.emplace(shape, form.output_type, form.layout).get();
  shape.pop_back();
  const Layout lse_layout = form.layout == Layout::kCompact ? form.layout : Layout::kPadded;
  options.lse = lse_.emplace(shape, Type::kF32, lse_layout).get();
}

void PlacedCall::PlaceOptions() {
  const Scoring& scoring = problem.scenario.scoring;
  options.flags = scoring.flags;
  options.scale = scoring.scale;
  options.softcap = scoring.softcap;
  options.splits = scoring.splits;
  options.precision = scoring.precision;
  options.window = scoring.window;
  options.chunk = scoring.chunk;
  if (scoring.sinks) options.sinks = inputs.Add(problem.sinks);
  if (scoring.alibi) options.alibi_slopes = inputs.Add(problem.slopes);
  if (!scoring.mask.empty()) {
    options.mask = inputs.Add(problem.mask, scoring.mask_type, scoring.mask_layout);
  }
  if (!scoring.padded) return;
  std::vector<int64_t> ranges;
  for (const PromptData& data : problem.prompts) {
    ranges.insert(ranges.end(), data.kept.begin(), data.kept.end());
  }
  options.key_ranges =
      inputs.Add(Shape{std::ssize(problem.prompts), 2}, ranges, problem.scenario.storage.integers);
}

void PlacedCall::Append(const Sequence& sequence, const Tokens& tokens) {
  kvs_sequence* handle = sequence.get();
  Must(kvs_batch_append(&handle, 1, nullptr, 0, inputs.Add(tokens.keys),
                        sequence.StoresValues(0) ? inputs.Add(tokens.values) : nullptr, nullptr));
}

// Tokens that a window has freed are NaN.
Tokens PlacedCall::Stored(const Sequence& sequence) {
  const Heads& heads = problem.scenario.heads;
  const int64_t first = sequence.First();
  Tokens stored{Array({first, heads.kv_heads, heads.key_dim}, kNaN),
                Array({first, heads.kv_heads, heads.value_dim}, kNaN)};
  stored.Extend(sequence.Read());
  return stored;
}

void PlacedCall::FillCache() {
  const Scenario& scenario = problem.scenario;
  const Cache cache(context_, {LayerOf(scenario)});
  Tokens all_new;
  // FlashAttention-3 takes only keys of the queries' type.
  const Type fresh_type =
      (scenario.scoring.flags & KVS_ATTEND_HOPPER) != 0 ? scenario.form.input_type : Type::kF32;
  for (size_t i = 0; i < scenario.prompts.size(); ++i) {
    const Prompt& prompt = scenario.prompts[i];
    PromptData& data = problem.prompts[i];
    const int64_t cached = scenario.storage.fresh
                               ? std::max(prompt.shared, prompt.keys - prompt.queries)
                               : prompt.keys;
    sequences.push_back(prompt.shared > 0 ? sequences[prompt.parent].Fork() : cache.NewSequence());
    sequences[i].Truncate(prompt.shared);
    Append(sequences[i], data.tokens.Rows(prompt.shared, cached));
    const Tokens exact = data.tokens.Rows(cached, prompt.keys);
    const Tokens fresh{RoundedTo(fresh_type, exact.keys), RoundedTo(fresh_type, exact.values)};
    data.tokens = Stored(sequences[i]);
    data.tokens.Extend(fresh);
    all_new.Extend(fresh);
    new_offsets_.push_back(all_new.count());
    if (scenario.storage.index == nullptr) continue;
    const kvs_index_info info = Index(sequences[i], 0).Info();
    for (int64_t begin = 0; begin < prompt.keys; begin += kPage) {
      data.sealed.push_back(begin >= info.first_coded && begin < info.end_coded);
    }
  }
  if (!scenario.storage.fresh || sequences.empty()) return;
  new_keys_ = inputs.Add(all_new.keys, fresh_type);
  if (scenario.heads.values == Values::kOwn) new_values_ = inputs.Add(all_new.values, fresh_type);
  options.kv_offsets = new_offsets_.data();
}

kvs_error* PlacedCall::Attend() {
  if (!placed_keys_) return OnCache(kvs_batch_attend);
  return kvs_attention(context_, queries, offsets, &keys, &options, output, nullptr);
}

kvs_error* PlacedCall::AttendSparse(const kvs_sparse_options& sparse) {
  if (!placed_keys_) return OnCache(kvs_batch_attend_sparse, &sparse);
  return kvs_attention_sparse(context_, queries, offsets, &keys, &options, &sparse, output,
                              nullptr);
}

std::vector<Attended> PlacedCall::Results() {
  const Heads& heads = problem.scenario.heads;
  Attended all{output_->Read(), lse_->Read()};
  all.output.shape = {host_offsets_.back(), heads.q_heads(), heads.value_dim};
  all.lse.shape = {host_offsets_.back(), heads.q_heads()};
  std::vector<Attended> results;
  for (size_t i = 0; i + 1 < host_offsets_.size(); ++i) {
    results.push_back({all.output.Rows(host_offsets_[i], host_offsets_[i + 1]),
                       all.lse.Rows(host_offsets_[i], host_offsets_[i + 1])});
  }
  return results;
}

testing::AssertionResult PlacedCall::Gave(const std::vector<Attended>& expected) {
  if (!output_->GuardsIntact() || !lse_->GuardsIntact()) {
    return testing::AssertionFailure() << "guard bytes were overwritten";
  }
  const std::vector<Attended> results = Results();
  for (size_t i = 0; i < results.size(); ++i) {
    const Prompt& prompt = problem.scenario.prompts[i];
    if (auto same = Matches(results[i], expected.at(i), problem.Tolerance()); !same) {
      return same << " in sequence " << i << ", " << prompt.queries << " queries over "
                  << prompt.keys << " [" << Describe(problem.scenario) << "]";
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult PlacedCall::FindsOutOfRange(std::string_view word) {
  if (GpuUnderTest() == nullptr) return Fails(Attend(), KVS_OUT_OF_RANGE, {word});
  Must(Attend());
  return Invalid(kvs_context_check(context_, nullptr), {word});
}

bool PlacedCall::Unwritten() { return output_->Unwritten() && lse_->Unwritten(); }

testing::AssertionResult Identical(const Attended& actual, const Attended& expected) {
  if (auto outputs = Identical(actual.output, expected.output); !outputs) return outputs;
  return Identical(actual.lse, expected.lse) << " (lse)";
}

testing::AssertionResult Identical(const std::vector<Attended>& actual,
                                   const std::vector<Attended>& expected) {
  for (size_t i = 0; i < std::max(actual.size(), expected.size()); ++i) {
    if (auto same = Identical(actual.at(i), expected.at(i)); !same) {
      return same << " in sequence " << i;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace kvsift::test
