#include "cpu/deepseek/entry_reader.h"

#include <algorithm>

#include "core/tensor.h"

namespace kvs::cpu {

StatusOr<std::vector<RowRange>> RequestRows(const std::optional<StepRows>& step,
                                            const Tensor& row_offsets, int64_t requests,
                                            const Tensor& rows) {
  if (step) return std::vector(step->ranges.begin(), step->ranges.end());
  if (!row_offsets.given()) return std::vector<RowRange>{{0, rows.shape[0]}};
  const auto offset = [&](int64_t at) { return IntegerAt(row_offsets, at); };
  return RowsByOffsets<std::vector<RowRange>>(row_offsets.name, requests, offset, rows);
}

int64_t EntryReader::capacity() const {
  if (!pages_.table.given()) return pages_.chains[request_].length;
  return std::min<int64_t>(SaturatingMul(pages_.table.width(), pages_.slots()),
                           std::numeric_limits<int32_t>::max());
}

Status EntryReader::CheckCount(const Tensor& integers, int64_t element, int64_t value,
                               int64_t beyond) const {
  if (value >= 0 && value <= capacity() + beyond) return OkStatus();
  const std::string holder = pages_.table.given() ? Formatted("%s has room for", pages_.table.name)
                                                  : Formatted("sequences[%d] holds", request_);
  return OutOfRange("%s is %d; it must be 0 to %d, since %s %d entries",
                    integers.ElementName(element), value, capacity() + beyond, holder, capacity());
}

Status EntryReader::CheckPages(int64_t first, int64_t end) const {
  if (!pages_.table.given() || first >= end) return OkStatus();
  const int64_t slots = pages_.slots();
  for (int64_t page = first / slots; page * slots < end; ++page) {
    const int64_t id = IntegerAt(pages_.table, request_, page);
    if (id >= 0 && id < pages_.codes.shape[0]) continue;
    return OutOfRange("%s[%d, %d] is %d; a page id must be at least 0 and below the %d pages in %s",
                      pages_.table.name, request_, page, id, pages_.codes.shape[0],
                      pages_.codes.name);
  }
  return OkStatus();
}

CodeRows EntryReader::Locate(int64_t entry) const {
  const int64_t page = entry / pages_.slots();
  const int64_t slot = entry % pages_.slots();
  const int64_t id = pages_.table.given() ? IntegerAt(pages_.table, request_, page)
                                          : pages_.chains[request_].table[page].id();
  const int64_t stride = pages_.codes.strides[1];
  uint8_t* codes =
      pages_.table.given() ? pages_.codes.At(id, slot) : pages_.cached->Page(id) + slot * stride;
  if (pages_.scales.given())
    return {codes, stride, pages_.scales.At(id, slot), pages_.scales.strides[1]};
  return {codes, stride, codes + pages_.codec->codec().row_bytes(), stride};
}

void EntryReader::List(int64_t first, std::span<EntryRef> entries) const {
  while (!entries.empty()) {
    const CodeRows page = Locate(first);
    const int64_t count =
        std::min<int64_t>(pages_.slots() - first % pages_.slots(), std::ssize(entries));
    for (int64_t i = 0; i < count; ++i)
      entries[i] = {page.codes + i * page.code_stride, page.scales + i * page.scale_stride};
    first += count;
    entries = entries.subspan(count);
  }
}

}  // namespace kvs::cpu
