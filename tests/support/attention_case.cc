#include "support/attention_case.h"

#include <algorithm>

#include "support/errors.h"

namespace kvsift::test {
namespace {

double Tolerance(const AttentionCase& spec) {
  double tolerance = KernelTolerance(spec.layer);
  if (std::string_view(spec.recent_format) == "bf16") {
    tolerance = std::max(tolerance, KernelTolerance("bf16"));
  }
  return tolerance + RoundingError(spec.output_type);
}

// The sequences and inputs of a case.
struct Batch {
  Batch(const Cache& cache, const AttentionCase& spec) {
    Random random(spec.layer.key_dim * 1000 + spec.group);
    fresh = GaussianTokens(spec.layer, 0, random);
    for (const Member& member : spec.members) {
      sequences.push_back(cache.NewSequence(GaussianTokens(spec.layer, member.cached, random)));
      const Tokens drawn = GaussianTokens(spec.layer, member.fresh, random);
      const Tokens added{RoundedTo(spec.input_type, drawn.keys),
                         RoundedTo(spec.input_type, drawn.values)};
      fresh.Extend(added);
      visible.push_back(sequences.back().Read());
      visible.back().Extend(added);
      offsets.push_back(offsets.back() + member.queries);
      kv_offsets.push_back(fresh.count());
    }
    const Shape shape = {offsets.back(), spec.layer.kv_heads * spec.group, spec.layer.key_dim};
    queries = RoundedTo(spec.input_type, Gaussian(shape, random));
  }

  std::vector<Sequence> sequences;
  std::vector<Tokens> visible;  // For each member: the stored tokens, then the new ones.
  std::vector<int64_t> offsets = {0};
  std::vector<int64_t> kv_offsets = {0};
  Tokens fresh;
  Array queries;
};

void Attend(const AttentionCase& spec, const Batch& batch, Tensor& output, Tensor& lse) {
  Array sink_values({std::ssize(spec.rules.sinks)});
  sink_values.data = spec.rules.sinks;
  Tensor sinks(sink_values, Type::kF32, spec.layout);
  Tensor queries(batch.queries, spec.input_type, spec.layout);
  Tensor keys(batch.fresh.keys, spec.input_type, spec.layout);
  Tensor values(batch.fresh.values, spec.input_type, spec.layout);
  const bool give_keys = batch.fresh.count() > 0;
  const bool give_values = give_keys && (spec.layer.flags & KVS_LAYER_VALUES_IN_KEYS) == 0;

  auto options = Sized<kvs_attend_options>();
  options.flags = spec.rules.causal ? 0 : KVS_ATTEND_NOT_CAUSAL;
  options.scale = spec.rules.scale;
  options.softcap = spec.rules.softcap;
  options.sinks = spec.rules.sinks.empty() ? nullptr : sinks.get();
  options.lse = lse.get();
  options.splits = spec.splits;
  if (give_keys && batch.kv_offsets != batch.offsets) options.kv_offsets = batch.kv_offsets.data();
  Must(kvs_batch_attend(Handles(batch.sequences).data(), std::ssize(batch.sequences),
                        batch.offsets.data(), 0, queries.get(), give_keys ? keys.get() : nullptr,
                        give_values ? values.get() : nullptr, &options, output.get(), nullptr));
}

Cache CacheFor(kvs_context* context, const AttentionCase& spec) {
  kvs_cache_options options = Budget();
  options.recent_format = spec.recent_format;
  return {context, {spec.layer}, options};
}

testing::AssertionResult MatchesIn(const Cache& cache, const AttentionCase& spec) {
  const Batch batch(cache, spec);
  const int64_t rows = batch.queries.rows();
  const int64_t q_heads = batch.queries.heads();
  Tensor output(Shape{rows, q_heads, batch.fresh.values.dim()}, spec.output_type, spec.layout);
  Tensor lse(Shape{rows, q_heads}, Type::kF32, spec.layout);
  Attend(spec, batch, output, lse);
  if (!output.GuardsIntact() || !lse.GuardsIntact()) {
    return testing::AssertionFailure() << "guard bytes were overwritten";
  }

  AttentionRules rules = spec.rules;
  rules.window = spec.layer.window;
  const Attended all{output.Read(), lse.Read()};
  for (size_t i = 0; i < spec.members.size(); ++i) {
    const Member& member = spec.members[i];
    const int64_t begin = batch.offsets[i];
    const int64_t end = batch.offsets[i + 1];
    auto result =
        Matches({all.output.Rows(begin, end), all.lse.Rows(begin, end)},
                ReferenceAttention(batch.queries.Rows(begin, end), batch.visible[i], rules),
                Tolerance(spec));
    if (result && batch.sequences[i].Length() != member.cached + member.fresh) {
      result = testing::AssertionFailure() << "the length is " << batch.sequences[i].Length();
    }
    if (!result) {
      return result << " [" << cache.Info().kernel << ", size " << spec.layer.key_dim << ", group "
                    << spec.group << ", member " << i << ": " << member.cached << " cached, "
                    << member.queries << " queries, " << member.fresh << " new]";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace

testing::AssertionResult MatchesReference(kvs_context* context, const AttentionCase& spec) {
  return MatchesIn(CacheFor(context, spec), spec);
}

testing::AssertionResult MatchesOnEveryPath(kvs_context* context, AttentionCase spec,
                                            int64_t cached, int64_t chunk) {
  const Cache cache = CacheFor(context, spec);
  for (const Member member : {Member{cached, 1, 0}, Member{cached, 1, 1}, Member{cached, chunk, 0},
                              Member{cached, chunk, chunk}}) {
    spec.members = {member};
    if (auto result = MatchesIn(cache, spec); !result) return result;
  }
  return testing::AssertionSuccess();
}

}  // namespace kvsift::test
