// Matrix-vector products and adapters. See Backend for the contracts.
#pragma once

#include "backend/linear_args.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

void Gemv(Machine machine, const GemvArgs& args);
Status Lora(Machine machine, const LoraArgs& args);

}  // namespace kvs::cpu
