// Finding a row's request and a request's entries, whatever the offsets and page tables hold.
#pragma once

#include <algorithm>

#include "gpu/deepseek/entries_params.h"
#include "gpu/primitives/codes.h"

namespace kvs::gpu {

// Replaces a value that is not finite or is too large with 0, and remembers to report it.
class ValueFilter {
 public:
  KVS_DEVICE float operator()(float value) {
    const bool sound = fabsf(value) <= kMaxEncodable;
    spoiled_ |= !sound;
    return sound ? value : 0;
  }
  KVS_DEVICE void ReportTo(FaultWord faults) const {
    if (spoiled_) Report(faults, Fault::kValue);
  }

 private:
  bool spoiled_ = false;
};

KVS_DEVICE int64_t FirstRowOf(const RaggedRows& ragged, int64_t request) {
  return ragged.offsets.given() ? IntegerOf(ragged.offsets, request) : request * ragged.rows;
}

// None if its offsets are out of order or out of range.
KVS_DEVICE RowRange RowsOfRequest(const RaggedRows& ragged, int64_t request) {
  if (ragged.ranges != nullptr) return ragged.ranges[request];
  const int64_t first = FirstRowOf(ragged, request);
  const int64_t end = FirstRowOf(ragged, request + 1);
  if (first < 0 || end < first || end > ragged.rows) return {};
  return {first, end - first};
}

// The last request for which `begun` holds, or 0.
template <class Begun>
KVS_DEVICE int64_t LastRequestThat(const RaggedRows& ragged, Begun begun) {
  int64_t low = 0;
  for (int64_t high = ragged.requests; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (begun(middle) ? low : high) = middle;
  }
  return low;
}

// Whether a step's batch leaves the row out. `owners` is null outside a step.
KVS_DEVICE bool IsUnusedRow(const int32_t* owners, int64_t row) {
  return owners != nullptr && owners[row] == 0;
}

// The request that owns a row, or -1. Decode has one row for each request, and needs no search.
KVS_DEVICE int RequestOfRow(const RaggedRows& ragged, int64_t row) {
  if (ragged.owners != nullptr) return ragged.owners[row] - 1;
  const auto holds = [&](int64_t request) {
    if (request >= ragged.requests) return false;
    const RowRange rows = RowsOfRequest(ragged, request);
    return row >= rows.first && row < rows.first + rows.count;
  };
  if (holds(row)) return static_cast<int>(row);
  const int64_t found =
      LastRequestThat(ragged, [&](int64_t request) { return FirstRowOf(ragged, request) <= row; });
  return holds(found) ? static_cast<int>(found) : -1;
}

// For the threads of one block.
KVS_DEVICE void ReportBadOffsets(const RaggedRows& ragged, int threads, FaultWord faults) {
  if (ragged.ranges != nullptr) return;
  KVS_NO_UNROLL
  for (int64_t i = ThreadIndex(); i <= ragged.requests; i += threads) {
    const int64_t offset = FirstRowOf(ragged, i);
    const bool ordered = i == 0 ? offset == 0 : offset >= FirstRowOf(ragged, i - 1);
    if (!ordered || (i == ragged.requests && offset != ragged.rows))
      Report(faults, Fault::kOffsets);
  }
}

KVS_DEVICE int EntryCapacity(const EntrySource& source, int request) {
  if (!source.table.given()) return static_cast<int>(source.chains[request].length);
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  const int64_t width = source.table.shape[1];
  const int64_t room = (width < kMost ? width : kMost) * source.codes.shape[1];
  return static_cast<int>(room < kMost ? room : kMost);
}

// `entry` is below the capacity. The codes are null if its page id is out of range.
KVS_DEVICE StoredRow LocateEntry(const EntrySource& source, int request, uint32_t entry) {
  const auto slots = static_cast<uint32_t>(source.codes.shape[1]);
  const uint32_t page = entry / slots;
  const uint32_t slot = entry - page * slots;
  const int64_t id = source.table.given() ? IntegerOf(source.table, request, page)
                                          : source.chains[request].table[page].id();
  if (id < 0 || id >= source.codes.shape[0]) return {};
  uint8_t* codes = source.codes.At(id, slot);
  if (source.scales.given()) return {codes, source.scales.At(id, slot)};
  return RecordRow(source.codec, codes);
}

}  // namespace kvs::gpu
