// Writing and reading the pages of a cache's entry layers. See Backend for the contracts.
#pragma once

#include "cpu/runtime/machine.h"

namespace kvs::cpu {

void WriteEntryPages(Machine machine, const WriteArgs& args);
void ReadEntryPages(Machine machine, const ReadArgs& args);

}  // namespace kvs::cpu
