// cp.async. A copy may land at any time between its start and the wait for it, so here it does
// both: the start spoils the destination, and only the wait brings the bytes.
#pragma once

#include <cstdint>

namespace kvs::emulator {

// Those of the running thread.
void FinishChunkCopies();
// Those of every thread, after a failure.
void DropChunkCopies();
// The bytes that copies have read since the last call.
int64_t TakeCopiedBytes();

}  // namespace kvs::emulator
