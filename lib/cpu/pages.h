// Writing, sealing and reading pages. See Backend for the contracts.
#pragma once

#include "cpu/machine.h"

namespace kvs::cpu {

void WritePages(Machine machine, const WriteArgs& args);
void ReadPages(Machine machine, const ReadArgs& args);

}  // namespace kvs::cpu
