#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "codec/fibquant.h"
#include "core/arithmetic.h"
#include "core/numbers.h"
#include "core/portable.h"
#include "core/random.h"

namespace kvs {
namespace {

constexpr int kPublishedRestarts = 4;
constexpr int kPublishedIterations = 25;
constexpr int64_t kSamplesPerCodeword = 30;
constexpr int64_t kLeastSampleValues = 1 << 17;   // Small codebooks overfit 30 samples a codeword.
constexpr int64_t kDefaultWork = 80'000'000'000;  // Sample, codeword and value triples: seconds.
constexpr int kBatch = 32;  // Samples compared with one codeword at once, so that loops vectorise.

// Marsaglia and Tsang's method.
double ChiSquare(int degrees, Random& random) {
  if (degrees == 0) return 0;
  if (degrees == 1) return std::pow(random.Gaussian(), 2);
  const double d = degrees / 2.0 - 1.0 / 3;
  while (true) {
    const double z = random.Gaussian();
    const double v = std::pow(1 + z / std::sqrt(9 * d), 3);
    if (v > 0 && std::log(random.Uniform()) < z * z / 2 + d * (1 - v + std::log(v)))
      return 2 * d * v;
  }
}

// Fills `vector` with Gaussians and returns its squared length.
double FillGaussian(std::vector<double>& vector, Random& random) {
  for (double& value : vector) value = random.Gaussian();
  return std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0);
}

// Turns every codeword by k random reflections.
void Turn(std::vector<float>& codebook, int k, Random& random) {
  std::vector<double> normal(k);
  for (int reflection = 0; reflection < k; ++reflection) {
    const double square = FillGaussian(normal, random);
    for (auto word = codebook.begin(); word != codebook.end(); word += k) {
      const double along = 2 * std::inner_product(normal.begin(), normal.end(), word, 0.0) / square;
      for (int j = 0; j < k; ++j) word[j] -= static_cast<float>(along * normal[j]);
    }
  }
}

class Lloyd {
 public:
  Lloyd(int dim, int k, int64_t samples, Random& random)
      : k_(k), count_(samples), values_(samples * k), cells_(samples), errors_(samples) {
    std::vector<double> block(k);
    for (int64_t sample = 0; sample < count_; ++sample) {
      const double square = FillGaussian(block, random);
      const double length = std::sqrt(square + ChiSquare(dim - k, random));
      for (int j = 0; j < k; ++j) Value(sample, j) = static_cast<float>(block[j] / length);
    }
  }

  // Gives each sample to its nearest codeword, and returns the summed squared error.
  double Assign(const std::vector<float>& codebook) {
    const auto n = static_cast<int32_t>(codebook.size() / k_);
    for (int64_t first = 0; first < count_; first += kBatch) {
      std::array<float, kBatch> least;
      std::array<int32_t, kBatch> nearest{};
      least.fill(kInfinity);
      for (int32_t word = 0; word < n; ++word) {
        std::array<float, kBatch> distance{};
        for (int64_t j = 0; j < k_; ++j) {
          const float* column = &Value(first, j);
          const float centre = codebook[word * k_ + j];
          for (int i = 0; i < kBatch; ++i)
            distance[i] += (column[i] - centre) * (column[i] - centre);
        }
        KVS_UNROLL_BY(1)
        for (int i = 0; i < kBatch; ++i) {
          nearest[i] = std::max(nearest[i], word & -static_cast<int32_t>(distance[i] < least[i]));
          least[i] = std::min(least[i], distance[i]);
        }
      }
      std::copy(least.begin(), least.end(), errors_.begin() + first);
      std::copy(nearest.begin(), nearest.end(), cells_.begin() + first);
    }
    return std::accumulate(errors_.begin(), errors_.end(), 0.0);
  }

  // Moves each codeword to its cell's mean. An empty cell splits the cell with the most error.
  void Update(std::vector<float>& codebook) {
    std::vector<Cell> cells(codebook.size() / k_);
    std::vector<double> sums(codebook.size());
    for (int64_t sample = 0; sample < count_; ++sample) {
      Cell& cell = cells[cells_[sample]];
      if (cell.count++ == 0 || errors_[sample] > errors_[cell.farthest]) cell.farthest = sample;
      cell.error += errors_[sample];
      for (int j = 0; j < k_; ++j) sums[cells_[sample] * k_ + j] += Value(sample, j);
    }
    for (size_t i = 0; i < codebook.size(); ++i) {
      const int64_t count = cells[i / k_].count;
      if (count > 0) codebook[i] = static_cast<float>(sums[i] / static_cast<double>(count));
    }
    const auto gain = [](const Cell& cell) { return cell.count >= 2 ? cell.error : 0; };
    for (size_t empty = 0; empty < cells.size(); ++empty) {
      if (cells[empty].count > 0) continue;
      const auto worst = std::ranges::max_element(cells, {}, gain);
      if (gain(*worst) == 0) return;
      Split(worst->farthest, &codebook[(worst - cells.begin()) * k_], &codebook[empty * k_]);
      worst->error = 0;
    }
  }

 private:
  struct Cell {
    int64_t count = 0;
    int64_t farthest = 0;
    double error = 0;
  };

  float& Value(int64_t sample, int64_t j) {
    return values_[(sample / kBatch * k_ + j) * kBatch + sample % kBatch];
  }

  void Split(int64_t towards, float* crowded, float* empty) {
    for (int j = 0; j < k_; ++j) {
      const float nudge = 0.01F * (Value(towards, j) - crowded[j]);
      empty[j] = crowded[j] + nudge;
      crowded[j] -= nudge;
    }
  }

  int64_t k_;
  int64_t count_;
  std::vector<float> values_;  // [count / kBatch, k, kBatch]
  std::vector<int32_t> cells_;
  std::vector<float> errors_;
};

}  // namespace

std::vector<float> TrainCodebook(int dim, int k, int n, const Training& training) {
  const std::vector<float> start = StartingCodebook(dim, k, n);
  const int64_t samples =
      RoundUp(std::max(kSamplesPerCodeword * n, kLeastSampleValues / (k + 3)), kBatch);
  const int64_t passes = kDefaultWork / (samples * n * (k + 2));
  const auto restarts = training.restarts.value_or(
      std::clamp<int64_t>(passes / kPublishedIterations, 1, kPublishedRestarts));
  const auto iterations =
      training.iterations.value_or(std::min<int64_t>(passes, kPublishedIterations));
  std::vector<float> best = start;
  if (iterations == 0) return best;

  Random random(static_cast<uint64_t>(n) * 1024 + k);
  Lloyd lloyd(dim, k, samples, random);
  double least_error = kInfinity;
  for (int restart = 0; restart < restarts; ++restart) {
    std::vector<float> codebook = start;
    if (restart > 0) Turn(codebook, k, random);
    for (int iteration = 0; iteration < iterations; ++iteration) {
      lloyd.Assign(codebook);
      lloyd.Update(codebook);
    }
    if (const double error = restarts > 1 ? lloyd.Assign(codebook) : 0; error < least_error) {
      least_error = error;
      best = std::move(codebook);
    }
  }
  return best;
}

}  // namespace kvs
