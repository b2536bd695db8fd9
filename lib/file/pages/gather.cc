#include "file/pages/gather.h"

#include "file/block_form.h"

namespace kvs {

Status GatherRows(Backend& backend, const SavedChain& chain, const Section& section, RowRange rows,
                  uint8_t* host, Stream stream) {
  KVS_TRY(backend.CopyToHost({chain.Rows(section.part, rows), section.row_bytes}, host, stream));
  if (!section.holds_pages()) return OkStatus();
  const BlockForm form(*chain.storage, section.part != ChainPart::kUnsealed);
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row, host += form.bytes()) {
    if (const int used = chain.SlotsUsed(section.part, row); used < kPageTokens)
      form.ClearUnused(host, used);
    if (const char* fault = form.FindFault(host)) {
      return FailedPrecondition("%s has %s in page %d", chain.name, fault,
                                chain.PageOf(section.part, row));
    }
  }
  return OkStatus();
}

}  // namespace kvs
