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

StatusOr<EntryPages> EntryPagesOf(const kvs_entry_pages* entries, const Backend& backend,
                                  const EntryNames& names = {});

}  // namespace kvs
