// Refusing bad contents of tensors. See Backend for the contracts.
#pragma once

#include "backend/attention_args.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

Status CheckMagnitudes(Machine machine, const Tensor& floats, float limit);
Status CheckLogits(Machine machine, const Tensor& logits);
Status CheckRecords(const Codec& codec, const Tensor& records);
Status CheckPositions(const AttentionArgs& args);
Status CheckLengths(const Tensor& lengths, int64_t most);

}  // namespace kvs::cpu
