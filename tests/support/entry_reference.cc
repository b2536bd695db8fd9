#include "support/entry_reference.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>

namespace kvsift::test {
namespace {

float NearestFp4(float value) {
  static constexpr std::array<float, 8> kGrid = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  size_t code = 0;
  while (code + 1 < kGrid.size()) {
    const float middle = (kGrid[code] + kGrid[code + 1]) / 2;
    if (std::fabs(value) < middle || (std::fabs(value) == middle && code % 2 == 0)) break;
    ++code;
  }
  return std::copysign(kGrid[code], value);
}

void SnapGroup(std::span<float> group, bool fp4) {
  float largest = fp4 ? 6 * 0x1p-126F : 1e-4F;
  for (const float value : group) largest = std::max(largest, std::fabs(value));
  const float limit = fp4 ? 6 : 448;
  const float wanted = largest * (1 / limit);
  const auto scale = static_cast<float>(std::exp2(std::ceil(std::log2(double{wanted}))));
  for (float& value : group) {
    const float scaled = std::clamp(value / scale, -limit, limit);
    value = scale * (fp4 ? NearestFp4(scaled) : kFp8.Round(scaled));
  }
}

void TransformVector(std::span<float> vector, int64_t position, const TransformSteps& steps) {
  const int64_t dim = std::ssize(vector);
  std::vector<double> x(vector.begin(), vector.end());
  const bool weighted = !steps.norm_weights.data.empty();
  const double rms = std::sqrt(Dot(vector, vector) / static_cast<double>(dim) + 1e-6);
  for (int64_t i = 0; i < dim && (steps.norm || weighted); ++i)
    x[i] *= (weighted ? steps.norm_weights.data[i] : 1) / rms;
  int64_t channel = dim - 2 * std::ssize(steps.frequencies.data);
  for (const double frequency : steps.frequencies.data) {
    const auto turned = std::complex(x[channel], x[channel + 1]) *
                        std::polar(1.0, static_cast<double>(position) * frequency);
    x[channel++] = turned.real();
    x[channel++] = turned.imag();
  }
  for (size_t i = 0; i < x.size(); ++i) {
    double sum = 0;
    for (size_t j = 0; j < x.size() && steps.hadamard; ++j)
      sum += std::popcount(i & j) % 2 == 0 ? x[j] : -x[j];
    vector[i] = static_cast<float>(steps.hadamard ? sum / std::sqrt(dim) : x[i]);
  }
}

}  // namespace

RawRows GaussianRawRows(int64_t tokens, int64_t ratio, int64_t dim, Random& random) {
  const int64_t width = ratio == 4 ? 2 * dim : dim;
  return {Gaussian({tokens, width}, random), Gaussian({tokens, width}, random),
          Gaussian({ratio, width}, random)};
}

Array RopeFrequencies(int64_t pairs) {
  Array frequencies({pairs});
  for (int64_t i = 0; i < pairs; ++i)
    frequencies.data[i] = std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(pairs));
  return frequencies;
}

Array Snapped(Array vectors, std::string_view format) {
  const int64_t dim = vectors.dim();
  const int64_t group = format == "fp4" ? 32 : format == "fp8_latent" ? 64 : dim;
  for (int64_t first = 0; first < std::ssize(vectors.data); first += group) {
    const std::span values = std::span(vectors.data).subspan(first, group);
    if (format == "fp8_latent" && (first + group) % dim == 0) {
      for (float& value : values) value = kBfloat.Round(value);
    } else {
      SnapGroup(values, format == "fp4");
    }
  }
  return vectors;
}

Array Transformed(Array vectors, const std::vector<int64_t>& positions,
                  const TransformSteps& steps) {
  for (int64_t row = 0; row < vectors.rows(); ++row) {
    for (int64_t head = 0; head < vectors.heads(); ++head)
      TransformVector(vectors.Vector(row, head), positions[row], steps);
  }
  return steps.snap != nullptr ? Snapped(vectors, steps.snap) : vectors;
}

Array CompressedEntries(const RawRows& rows, const TransformSteps& steps) {
  const int64_t ratio = rows.bias.rows();
  const int64_t overlap = ratio == 4 ? 4 : 0;
  const int64_t dim = rows.values.dim() / (ratio == 4 ? 2 : 1);
  Array entries({rows.values.rows() / ratio, dim});
  std::vector<int64_t> positions;
  for (int64_t entry = 0; entry < entries.rows(); ++entry) {
    const int64_t own = positions.emplace_back(entry * ratio);
    for (int64_t channel = 0; channel < dim; ++channel) {
      double total = 0;
      double weighted = 0;
      for (int64_t token = std::max<int64_t>(own - overlap, 0); token < own + ratio; ++token) {
        const int64_t column = channel + (overlap > 0 && token >= own ? dim : 0);
        const double weight = std::exp(double{rows.gates.Vector(token)[column]} +
                                       rows.bias.Vector(token % ratio)[column]);
        total += weight;
        weighted += weight * rows.values.Vector(token)[column];
      }
      entries.Vector(entry)[channel] = static_cast<float>(weighted / total);
    }
  }
  return Transformed(entries, positions, steps);
}

Array IndexerScores(const Array& queries, const Array& weights, const Array& entries) {
  Array scores({queries.rows(), entries.rows()});
  for (int64_t row = 0; row < queries.rows(); ++row) {
    for (int64_t entry = 0; entry < entries.rows(); ++entry) {
      double sum = 0;
      for (int64_t head = 0; head < queries.heads(); ++head) {
        sum += weights.Vector(row)[head] *
               std::max(Dot(queries.Vector(row, head), entries.Vector(entry)), 0.0);
      }
      scores.Vector(row)[entry] = static_cast<float>(sum);
    }
  }
  return scores;
}

LatentResult LatentAttention(const Array& queries, const std::vector<Array>& keys,
                             const Array& sinks, double scale, int64_t value_dim) {
  LatentResult result{Array({queries.rows(), queries.heads(), value_dim}),
                      Array({queries.rows(), queries.heads()})};
  for (int64_t row = 0; row < queries.rows(); ++row) {
    for (int64_t head = 0; head < queries.heads(); ++head) {
      double total = sinks.data.empty() ? 0 : std::exp(double{sinks.data[head]});
      std::vector<double> sums(value_dim);
      for (int64_t key = 0; key < keys[row].rows(); ++key) {
        const std::span<const float> latent = keys[row].Vector(key);
        const double weight = std::exp(scale * Dot(queries.Vector(row, head), latent));
        total += weight;
        for (int64_t i = 0; i < value_dim; ++i) sums[i] += weight * latent[i];
      }
      std::ranges::transform(sums, result.output.Vector(row, head).begin(),
                             [&](double sum) { return total > 0 ? sum / total : 0; });
      result.lse.Vector(row)[head] = static_cast<float>(std::log(total));
    }
  }
  return result;
}

}  // namespace kvsift::test
