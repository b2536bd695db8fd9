// FibQuant's codebook construction (Lee and Kim, arXiv 2605.11478). Codebooks are [N, k], for
// blocks of a uniform unit vector of size `dim`.
#pragma once

#include <optional>
#include <vector>

namespace kvs {

// Spherical-Beta radii along Fibonacci (k of 2 or 3) or Kronecker directions.
std::vector<float> StartingCodebook(int dim, int k, int n);

// Unset fields take the published values, cut down where those would take more than seconds.
struct Training {
  std::optional<int> restarts;
  std::optional<int> iterations;
};

// The starting codebook, refined by Lloyd-Max from several random turns.
std::vector<float> TrainCodebook(int dim, int k, int n, const Training& training);

// The x at which the regularised incomplete beta function I(x; a, b) reaches `probability`.
double BetaQuantile(double probability, double a, double b);

double GaussianQuantile(double probability);

}  // namespace kvs
