// Matrix-vector products and adapters. See Backend for the contracts.
#pragma once

#include "backend/linear_arguments.h"
#include "cpu/machine.h"

namespace kvs::cpu {

void Gemv(Machine machine, const GemvArgs& args);
Status Lora(Machine machine, const LoraArgs& args);

}  // namespace kvs::cpu
