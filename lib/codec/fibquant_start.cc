#include <algorithm>
#include <cmath>
#include <numbers>

#include "codec/fibquant.h"

namespace kvs {
namespace {

double Radius(int dim, int k, double quantile) {
  if (k == dim) return 1;
  const double beta = 1 + static_cast<double>(k) / (k + 2) * (dim - k - 2) / 2;
  return std::sqrt(BetaQuantile(quantile, k / 2.0, beta));
}

// The inverse powers of the root in (1, 2) of phi^(k+1) = phi + 1.
std::vector<double> KroneckerSteps(int k) {
  double phi = 1.5;
  for (int step = 0; step < 100; ++step) phi = std::pow(1 + phi, 1.0 / (k + 1));
  std::vector<double> steps(k);
  for (int j = 0; j < k; ++j) steps[j] = std::pow(phi, -(j + 1));
  return steps;
}

std::vector<double> Direction(int index, int n, const std::vector<double>& kronecker_steps) {
  const double turn = std::numbers::pi * (3 - std::sqrt(5.0)) * index;
  if (kronecker_steps.size() == 2) return {std::cos(turn), std::sin(turn)};
  if (kronecker_steps.size() == 3) {
    const double z = 1 - (2.0 * index + 1) / n;
    const double ring = std::sqrt(1 - z * z);
    return {ring * std::cos(turn), ring * std::sin(turn), z};
  }
  std::vector<double> direction;
  double square = 0;
  for (const double step : kronecker_steps) {
    const double fraction = std::fmod((index + 0.5) * step, 1.0);
    direction.push_back(GaussianQuantile(std::clamp(fraction, 1e-12, 1 - 1e-12)));
    square += direction.back() * direction.back();
  }
  for (double& value : direction) value /= std::sqrt(square);
  return direction;
}

}  // namespace

std::vector<float> StartingCodebook(int dim, int k, int n) {
  std::vector<float> codebook;
  codebook.reserve(static_cast<size_t>(n) * k);
  const std::vector<double> kronecker_steps = KroneckerSteps(k);
  for (int i = 0; i < n; ++i) {
    const double quantile = (i + 0.5) / n;
    if (k == 1) {
      // A line has two directions, so the radii are mirrored.
      const double side = 2 * quantile - 1;
      const double radius = 2 * i + 1 == n ? 0 : Radius(dim, k, std::fabs(side));
      codebook.push_back(static_cast<float>(std::copysign(radius, side)));
      continue;
    }
    const double radius = Radius(dim, k, quantile);
    for (const double value : Direction(i, n, kronecker_steps)) {
      codebook.push_back(static_cast<float>(radius * value));
    }
  }
  return codebook;
}

}  // namespace kvs
