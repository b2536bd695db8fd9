// Finding entries in pages, and checking the tables and offsets that lead to them.
#pragma once

#include <string>
#include <vector>

#include "backend/deepseek_args.h"
#include "cpu/runtime/kernels.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

// Each request's share of `rows`.
StatusOr<std::vector<RowRange>> RequestRows(const std::optional<StepRows>& step,
                                            const Tensor& row_offsets, int64_t requests,
                                            const Tensor& rows);

// The entries of one request.
class EntryReader {
 public:
  EntryReader(const EntryPages& pages, int64_t request) : pages_(pages), request_(request) {}

  const CpuCodec& codec() const { return CpuCodec::Of(pages_.codec); }
  // What is stored, or what the page table has room for.
  int64_t capacity() const;

  // Refuses integers[element] unless it is 0 to capacity() + `beyond`.
  Status CheckCount(const Tensor& integers, int64_t element, int64_t value,
                    int64_t beyond = 0) const;
  // Refuses a bad id for the pages of entries [first, end), which are within the capacity.
  Status CheckPages(int64_t first, int64_t end) const;

  CodeRows Locate(int64_t entry) const;
  EntryRef At(int64_t entry) const {
    const CodeRows found = Locate(entry);
    return {found.codes, found.scales};
  }
  void List(int64_t first, std::span<EntryRef> entries) const;

 private:
  const EntryPages& pages_;
  int64_t request_;
};

}  // namespace kvs::cpu
