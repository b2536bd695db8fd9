#include "support/distributions.h"

#include <cmath>

namespace kvsift::test {
namespace {

// Adds amount(row) * direction to each vector of each row.
template <typename Amount>
void AddAlong(Array& vectors, const Array& direction, Amount amount) {
  for (int64_t row = 0; row < vectors.rows(); ++row) {
    const float factor = amount(row);
    for (int64_t head = 0; head < vectors.heads(); ++head) {
      const float* along = direction.data.data();
      for (float& value : vectors.Vector(row, head)) value += factor * *along++;
    }
  }
}

void AddOffset(Array& vectors, float size, Random& random) {
  AddAlong(vectors, Gaussian({vectors.dim()}, random), [size](int64_t) { return size; });
}

void DrawLengths(Array& vectors, float spread, Random& random) {
  for (int64_t row = 0; row < vectors.rows(); ++row) {
    for (int64_t head = 0; head < vectors.heads(); ++head) {
      const float length = std::exp(spread * random.Gaussian());
      for (float& value : vectors.Vector(row, head)) value *= length;
    }
  }
}

// Gives each token about logit(token), from every query. Without noise, only channel 0 is used.
template <typename Logit>
void SetLogits(Array& queries, Array& keys, float noise, Random& random, Logit logit) {
  Array direction = Gaussian({keys.dim()}, random);
  if (noise == 0) ScaleChannels(direction, 1, keys.dim() - 1, 0);
  direction =
      direction.Scaled(static_cast<float>(1 / std::sqrt(Dot(direction.data, direction.data))));
  queries = queries.Scaled(noise);
  keys = keys.Scaled(noise);
  AddAlong(queries, direction, [&](int64_t) { return std::sqrt(static_cast<float>(keys.dim())); });
  AddAlong(keys, direction, logit);
}

void AddPeaks(float gap, float noise, Array& queries, Tokens& tokens, Random& random) {
  const auto is_peak = [](int64_t token) { return token % kPage == 7; };
  SetLogits(queries, tokens.keys, noise, random,
            [&](int64_t token) { return is_peak(token) ? gap : 0; });
  AddAlong(tokens.values, Gaussian({tokens.values.dim()}, random),
           [&](int64_t token) { return is_peak(token) ? 0.0F : 2.0F; });
}

}  // namespace

void ScaleChannels(Array& vectors, int64_t first, int64_t count, float factor) {
  for (auto vector = vectors.data.begin(); vector != vectors.data.end(); vector += vectors.dim()) {
    for (float& value : std::span(vector + first, count)) value *= factor;
  }
}

void Reshape(Distribution distribution, Array& queries, Tokens& tokens, Random& random) {
  switch (distribution) {
    case Distribution::kGaussian:
      return;
    case Distribution::kHeavyTails:
      queries = queries.Scaled(2);
      DrawLengths(tokens.keys, 0.3F, random);
      return DrawLengths(tokens.values, 1, random);
    case Distribution::kOffsets:
      AddOffset(tokens.keys, 4, random);
      return AddOffset(tokens.values, 30, random);
    case Distribution::kOutlierChannels:
      ScaleChannels(queries, 0, 3, 10);
      return ScaleChannels(tokens.values, 2, 3, 50);
    case Distribution::kPeaks:
      return AddPeaks(7, 0.1F, queries, tokens, random);
    case Distribution::kHighPeaks:
      return AddPeaks(10, 0.1F, queries, tokens, random);
    case Distribution::kOneChannel:
      return AddPeaks(7, 0, queries, tokens, random);
    case Distribution::kSlowRise:
      return SetLogits(queries, tokens.keys, 1e-3F, random, [&](int64_t token) {
        return 4 * static_cast<float>(token) / static_cast<float>(tokens.count());
      });
  }
}

}  // namespace kvsift::test
