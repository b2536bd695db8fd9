// Checks a call's mask tensor and padding against its requests. See Backend for the contract.
#pragma once

#include "backend/attention_args.h"

namespace kvs::cpu {

Status CheckMasks(const AttentionArgs& args);

}  // namespace kvs::cpu
