// Turns a kernel's bad or misaligned access into a failure of its block.
#pragma once

namespace kvs::emulator {

// Any other fault still goes to the handler that the process had.
void CatchTraps();

}  // namespace kvs::emulator
