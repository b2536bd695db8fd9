#include "support/step.h"

namespace kvsift::test {
namespace {

Request Joined(const std::vector<Request>& requests) {
  Request joined{requests.front().sequence, {}, {}};
  for (const Request& request : requests) {
    joined.queries.Extend(request.queries);
    joined.fresh.Extend(request.fresh);
  }
  return joined;
}

Array Sinks(const AttentionRules& rules) {
  Array sinks({std::ssize(rules.sinks)});
  sinks.data = rules.sinks;
  return sinks;
}

}  // namespace

Sequence Filled(kvs_context* context, const kvs_layer& layer, int64_t tokens, Random& random) {
  return Cache(context, {layer}).NewSequence(GaussianTokens(layer, tokens, random));
}

Request GaussianRequest(const Sequence& sequence, int64_t q_heads, Random& random, int64_t rows,
                        int64_t fresh, int64_t layer) {
  const kvs_layer& described = sequence.Described(layer);
  return {&sequence, Gaussian({rows, q_heads, described.key_dim}, random),
          GaussianTokens(described, fresh, random)};
}

StepTensors::StepTensors(const Step& step)
    : joined_(Joined(step.requests)),
      queries_(joined_.queries),
      keys_(joined_.fresh.keys),
      values_(joined_.fresh.values),
      sinks_(Sinks(step.rules)),
      output_(Shape{joined_.queries.rows(), joined_.queries.heads(), joined_.fresh.values.dim()},
              Type::kF32, step.layout),
      lse_(Shape{joined_.queries.rows(), joined_.queries.heads()}, Type::kF32, step.layout),
      layer_(step.layer),
      give_keys_(joined_.fresh.count() > 0),
      give_values_(give_keys_ && joined_.sequence->StoresValues(step.layer)) {
  for (const Request& request : step.requests) {
    handles_.push_back(request.sequence->get());
    offsets_.push_back(offsets_.back() + request.queries.rows());
    kv_offsets_.push_back(kv_offsets_.back() + request.fresh.count());
  }
  if (!step.rules.causal) options_.flags |= KVS_ATTEND_NOT_CAUSAL;
  if (!step.append) options_.flags |= KVS_ATTEND_NO_APPEND;
  options_.scale = step.rules.scale;
  options_.softcap = step.rules.softcap;
  options_.sinks = step.rules.sinks.empty() ? nullptr : sinks_.get();
  options_.lse = lse_.get();
  if (give_keys_ && kv_offsets_ != offsets_) options_.kv_offsets = kv_offsets_.data();
}

Array StepTensors::RowsOf(size_t request, const Array& all) const {
  return all.Rows(offsets_[request], offsets_[request + 1]);
}

Attended StepTensors::ResultOf(size_t request) const {
  EXPECT_TRUE(output_.GuardsIntact() && lse_.GuardsIntact());
  return {RowsOf(request, output_.Read()), RowsOf(request, lse_.Read())};
}

}  // namespace kvsift::test
