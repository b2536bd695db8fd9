#include "support/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>

#include "support/codec.h"

namespace kvsift::test {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

double LogSumExp(const std::vector<double>& scores, double sink) {
  double largest = sink;
  for (const double score : scores) largest = std::max(largest, score);
  if (largest == kMinusInfinity) return kMinusInfinity;
  double sum = std::exp(sink - largest);
  for (const double score : scores) sum += std::exp(score - largest);
  return largest + std::log(sum);
}

double CodecError(const std::string& format) {
  static std::mutex mutex;
  static std::map<std::string, double> measured;
  const std::lock_guard lock(mutex);
  if (!measured.contains(format)) {
    Random random(1);
    const Codec codec(MakeContext(1).get(), format, 96);
    measured[format] = codec.RoundTripError(Gaussian({256, 96}, random));
  }
  return measured[format];
}

}  // namespace

Attended ReferenceAttention(const Array& queries, const Tokens& tokens, const AttentionRules& rules,
                            const Array* bias) {
  const int64_t value_dim = tokens.values.dim();
  const int64_t group = queries.heads() / tokens.keys.heads();
  const double scale = rules.scale != 0 ? rules.scale : 1 / std::sqrt(queries.dim());
  Attended result{Array({queries.rows(), queries.heads(), value_dim}),
                  Array({queries.rows(), queries.heads()})};
  for (int64_t row = 0; row < queries.rows(); ++row) {
    const int64_t position = tokens.count() - queries.rows() + row;
    const int64_t begin = rules.window > 0 ? std::max<int64_t>(0, position + 1 - rules.window) : 0;
    const int64_t end = rules.causal ? position + 1 : tokens.count();
    for (int64_t head = 0; head < queries.heads(); ++head) {
      const std::span<const float> query = queries.Vector(row, head);
      std::vector<double> scores;
      for (int64_t token = begin; token < end; ++token) {
        scores.push_back(bias != nullptr ? bias->Vector(row, head)[token] : 0);
        if (scores.back() == kMinusInfinity) continue;
        const double score = scale * Dot(query, tokens.keys.Vector(token, head / group));
        scores.back() +=
            rules.softcap != 0 ? rules.softcap * std::tanh(score / rules.softcap) : score;
      }
      const double lse =
          LogSumExp(scores, rules.sinks.empty() ? kMinusInfinity : rules.sinks[head]);
      std::vector<double> sum(value_dim);
      for (int64_t token = begin; token < end; ++token) {
        if (scores[token - begin] == kMinusInfinity) continue;
        const double weight = std::exp(scores[token - begin] - lse);
        const float* value = tokens.values.Vector(token, head / group).data();
        for (double& channel : sum) channel += weight * *value++;
      }
      std::ranges::transform(sum, result.output.Vector(row, head).begin(),
                             [](double channel) { return static_cast<float>(channel); });
      result.lse.Vector(row)[head] = static_cast<float>(lse);
    }
  }
  return result;
}

double KernelTolerance(const std::string& format) {
  if (format == "f32") return 1e-5;
  if (format == "f16") return 2e-3;
  if (format == "bf16" || format == "fp8") return 1e-2;
  return std::min(0.015, CodecError(format) / 4);
}

double KernelTolerance(const kvs_layer& layer) {
  return std::max(KernelTolerance(layer.keys), KernelTolerance(layer.values));
}

testing::AssertionResult Matches(const Attended& actual, const Attended& expected,
                                 double tolerance) {
  const double error = RelativeError(actual.output, expected.output);
  if (!(error <= tolerance)) {
    return testing::AssertionFailure()
           << "the output's error " << error << " exceeds " << tolerance;
  }
  for (size_t i = 0; i < expected.lse.data.size(); ++i) {
    const double got = actual.lse.data[i];
    const double wanted = expected.lse.data[i];
    const double allowed = std::isinf(wanted) ? 0 : tolerance * std::max(1.0, std::fabs(wanted));
    if (got == wanted || std::fabs(got - wanted) <= allowed) continue;
    return testing::AssertionFailure() << "lse " << i << " is " << got << ", expected " << wanted;
  }
  return testing::AssertionSuccess();
}

}  // namespace kvsift::test
