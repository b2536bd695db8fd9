#include "codec/fibquant.h"

#include <cmath>
#include <numbers>

#include "core/os/os.h"

namespace kvs {
namespace {

// The hypergeometric series for I(x; a, b), whose terms shrink when x is below the mean.
double BetaSeries(double x, double a, double b, double log_beta) {
  double sum = 1;
  double term = 1;
  for (int n = 0; term > sum * 1e-16; ++n) {
    term *= x * (a + b + n) / (a + 1 + n);
    sum += term;
  }
  return sum / a * std::exp(a * std::log(x) + b * std::log1p(-x) - log_beta);
}

}  // namespace

double BetaQuantile(double probability, double a, double b) {
  const double log_beta = os::LogGamma(a) + os::LogGamma(b) - os::LogGamma(a + b);
  double low = 0;
  double high = 1;
  double x = a / (a + b);
  // Newton's method, kept inside a bracket.
  for (int step = 0; step < 200; ++step) {
    // The series converges from either side. Well past the mean, the upper one is the shorter.
    const bool lower = x < 0.5 && x * (a + b) < 4 * a + 40;
    const double below =
        lower ? BetaSeries(x, a, b, log_beta) : 1 - BetaSeries(1 - x, b, a, log_beta);
    (below < probability ? low : high) = x;
    const double density = std::exp((a - 1) * std::log(x) + (b - 1) * std::log1p(-x) - log_beta);
    const double next = x - (below - probability) / density;
    if (std::fabs(next - x) <= 1e-10 * x || high - low <= 1e-14 * x) break;
    x = next > low && next < high ? next : (low + high) / 2;
  }
  return x;
}

double GaussianQuantile(double probability) {
  const double tail = std::fmin(probability, 1 - probability);
  // Newton's method on the tail's logarithm, which is concave, descends from this bound.
  double z = std::sqrt(-2 * std::log(2 * tail));
  for (int step = 0; step < 50; ++step) {
    const double above = std::erfc(z / std::numbers::sqrt2) / 2;
    const double density = std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
    const double change = std::log(above / tail) * above / density;
    z += change;
    if (std::fabs(change) < 1e-7) break;
  }
  return probability < 0.5 ? -z : z;
}

}  // namespace kvs
