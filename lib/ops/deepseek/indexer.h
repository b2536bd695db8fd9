// The lightning indexer. The public header gives the contracts.
#pragma once

#include "ops/deepseek/entry_sources.h"

namespace kvs {

// On a caller's pages. `selects` asks for top-k.
Status RunIndexer(Backend& backend, IndexerArgs args, bool selects, Stream stream);
// On a cache, which supplies the entries and the offsets, and any missing base and cutoff.
Status RunIndexer(Batch batch, const int64_t* offsets, int64_t layer, IndexerArgs args,
                  bool selects, Stream stream);

}  // namespace kvs
