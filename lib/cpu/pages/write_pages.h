// Appending to pages, and sealing them. See Backend for the contract.
#pragma once

#include "cpu/runtime/machine.h"

namespace kvs::cpu {

// The divisors have been fitted.
void WritePages(Machine machine, const WriteArgs& args);

// Carries out `args.fits`. The error is that of the first check to fail.
Status FitDivisors(Machine machine, const WriteArgs& args);

}  // namespace kvs::cpu
