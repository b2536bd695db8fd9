// Brings a sequence's or an index's rows to the host, as a file holds them.
#pragma once

#include "file/manifest.h"

namespace kvs {

// Unused slots become zeros. It refuses a page that a load would refuse.
Status GatherRows(Backend& backend, const SavedChain& chain, const Section& section, RowRange rows,
                  uint8_t* host, Stream stream);

}  // namespace kvs
