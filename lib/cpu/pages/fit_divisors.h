// Fits and checks the divisors that level key channels.
#pragma once

#include "cpu/runtime/machine.h"

namespace kvs::cpu {

// Carries out `args.fits`. The error is that of the first check to fail.
Status FitDivisors(Machine machine, const WriteArgs& args);

}  // namespace kvs::cpu
