// Turns the ABI's description of a caller's entries into the library's.
#pragma once

#include "arguments.h"
#include "backend/deepseek_args.h"

namespace kvs {

// What messages call a kvs_entry_pages and its tensors.
struct EntryNames {
  const char* whole = "entries";
  const char* pages = "pages";
  const char* table = "page_table";
  const char* scales = "scales";
};

// A kvs_entry_pages that names a layer of a step.
struct StepLayer {
  Step* step = nullptr;  // Null if it is null, or describes the caller's pages.
  int64_t layer = 0;
};

// The context's backend. It may be null if `entries` has a step.
StatusOr<Backend*> BackendFor(const kvs_context* context, const kvs_entry_pages* entries);
// With a step, `offsets` must be null.
StatusOr<StepLayer> StepLayerOf(const kvs_entry_pages* entries, const Backend& backend,
                                const kvs_tensor* offsets, const char* name = "entries");

StatusOr<EntryPages> EntryPagesOf(const kvs_entry_pages* entries, const Backend& backend,
                                  const EntryNames& names = {});

}  // namespace kvs
