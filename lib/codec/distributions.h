// Quantiles that FibQuant's starting codebook needs.
#pragma once

namespace kvs {

// The x at which the regularised incomplete beta function I(x; a, b) reaches `probability`.
double BetaQuantile(double probability, double a, double b);

double GaussianQuantile(double probability);

}  // namespace kvs
