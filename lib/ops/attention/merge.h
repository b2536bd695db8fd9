// Merging partial states. The public header gives the contract.
#pragma once

#include "backend/backend.h"

namespace kvs {

Status MergeStates(Backend& backend, const MergeArgs& args, Stream stream);

}  // namespace kvs
