// Exact top-k. The public header gives the contract.
#pragma once

#include "backend/backend.h"

namespace kvs {

Status TopK(Backend& backend, const TopKArgs& args, Stream stream);

}  // namespace kvs
