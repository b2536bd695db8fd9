#include "cpu/attention/requests.h"

#include <limits>
#include <utility>

#include "backend/request_sizes.h"
#include "cpu/runtime/checks.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {
namespace {

constexpr int64_t kMostSequenceTokens = std::numeric_limits<int32_t>::max();
constexpr int64_t kFirstSealedEntry = std::numeric_limits<int32_t>::min();

// Sequence `index`'s rows of `packed`.
StatusOr<RowRange> RowsOf(const Tensor& offsets, int64_t index, const Tensor& packed) {
  const int64_t rows = packed.shape[1];
  if (!offsets.given()) return RowRange{0, rows};
  const int64_t begin = IntegerAt(offsets, index);
  const int64_t end = IntegerAt(offsets, index + 1);
  if (begin < 0)
    return Invalid("%s[%d] is %d; it must not be negative", offsets.name, index, begin);
  if (end < begin) {
    return Invalid("%s[%d] is %d, after %d; offsets must not decrease", offsets.name, index + 1,
                   end, begin);
  }
  if (end > rows) {
    return Invalid("%s[%d] is %d, which overruns the %d rows of %s", offsets.name, index + 1, end,
                   rows, packed.name);
  }
  return RowRange{begin, end - begin};
}

// Otherwise some rows of the output would not be written.
Status CheckCoversQueries(const CallerBatch& batch, const Tensor& queries) {
  const Tensor& offsets = batch.query_offsets;
  if (!offsets.given()) return OkStatus();
  if (const int64_t first = IntegerAt(offsets, 0); first != 0)
    return Invalid("%s[0] is %d; it must be 0", offsets.name, first);
  if (const int64_t last = IntegerAt(offsets, batch.count); last != queries.shape[1]) {
    return Invalid("%s[%d] is %d; the last offset must be the %d rows of %s", offsets.name,
                   batch.count, last, queries.shape[1], queries.name);
  }
  return OkStatus();
}

Status ReadKeys(const CallerBatch& batch, const AttentionArgs& args, AttentionRequest& request) {
  const Tensor& table = batch.page_table;
  if (!table.given()) {
    KVS_ASSIGN(request.new_rows, RowsOf(batch.key_offsets, request.index, args.new_rows.keys.rows));
  }
  if (!batch.lengths.given()) return OkStatus();
  const int64_t length = IntegerAt(batch.lengths, request.index);
  const int64_t room =
      table.given() ? SaturatingMul(table.width(), args.page_tokens()) : request.new_rows.count;
  if (length < 0 || length > room) {
    return Invalid("%s is %d; it must be 0 to the %d tokens that %s has room for",
                   batch.lengths.ElementName(request.index), length, room,
                   table.given() ? table.name : "keys");
  }
  (table.given() ? request.paged_tokens : request.new_rows.count) = length;
  if (table.elements() == 0) return OkStatus();
  request.table = PageList(table.At(request.index), table.strides[1]);
  request.marks = batch.MarksOf(request.index);
  return OkStatus();
}

Status CheckLimits(const CallerBatch& batch, const AttentionRequest& request) {
  if (request.queries.count > batch.max_queries) {
    return Invalid("queries has %d rows for sequence %d; the plan's max_queries is %d",
                   request.queries.count, request.index, batch.max_queries);
  }
  if (request.tokens() > batch.max_keys) {
    return Invalid("keys has %d tokens for sequence %d; the plan's max_keys is %d",
                   request.tokens(), request.index, batch.max_keys);
  }
  if (request.tokens() <= kMostSequenceTokens) return OkStatus();
  return Invalid("keys has %d tokens for sequence %d; a sequence holds at most %d",
                 request.tokens(), request.index, kMostSequenceTokens);
}

// The entries of the request's table that will be read, unless they show no slot.
Visible PagesRead(const AttentionArgs& args, const AttentionRequest& request) {
  const Visible reach = args.positions.given()
                            ? Visible{0, request.tokens()}
                            : request.Reach(args.mask).Within(Unpadded(args, request));
  if (request.queries.count == 0 || reach.size() == 0) return {0, 0};
  return {reach.begin / args.page_tokens(), CeilDiv(reach.end, args.page_tokens())};
}

Status CheckTable(const CallerBatch& batch, const AttentionArgs& args,
                  const AttentionRequest& request) {
  const Tensor& table = batch.page_table;
  const int64_t pages = args.pool.keys.rows.shape[0];
  const Visible read = PagesRead(args, request);
  for (int64_t entry = read.begin; entry < read.end; ++entry) {
    const int64_t id = IntegerAt(table, request.index, entry);
    if (id >= 0 ? id < pages
                : id >= kFirstSealedEntry && id < kFirstSealedEntry + batch.sealed_pages)
      continue;
    if (request.marks.Shown(entry) == 0) continue;
    return OutOfRange(
        "%s is %d; the pool has %d pages%s",
        table.ElementName(request.index * table.width() + entry), id, pages,
        batch.sealed_pages == 0
            ? ""
            : Formatted(", and %d sealed ones count from KVS_SEALED_PAGE", batch.sealed_pages));
  }
  return OkStatus();
}

// From the first to the last sealed page that will be read.
void FindSealedPages(const AttentionArgs& args, AttentionRequest& request) {
  Visible range = PagesRead(args, request);
  while (range.size() > 0 && request.SealedSlots(range.begin) == 0) ++range.begin;
  while (range.size() > 0 && request.SealedSlots(range.end - 1) == 0) --range.end;
  request.sealed = {range.begin, range.size()};
  for (int64_t entry = range.begin; entry < range.end; ++entry) {
    const SlotBits shown = request.SealedSlots(entry);
    if (shown == kEverySlot) continue;
    request.gaps.entries += shown == 0 ? 1 : 0;
    request.gaps.slots += CountSlots(~shown);
  }
}

}  // namespace

Visible Unpadded(const AttentionArgs& args, const AttentionRequest& request) {
  const Visible all{0, request.tokens()};
  const Tensor& ranges = args.key_ranges;
  if (!ranges.given()) return all;
  return all.Within({IntegerAt(ranges, request.index, 0), IntegerAt(ranges, request.index, 1)});
}

Status CheckRequests(const AttentionArgs& args) {
  KVS_TRY(CheckRequestSizes(args));
  const Tensor& ranges = args.key_ranges;
  for (int64_t index = 0; ranges.given() && index < std::ssize(args.requests); ++index) {
    const int64_t first = IntegerAt(ranges, index, 0);
    const int64_t end = IntegerAt(ranges, index, 1);
    if ((first >= 0 && first <= end) || args.requests[index].queries.count == 0) continue;
    return OfSequence(index, Invalid("%s[%d] is [%d, %d); a range needs 0 <= first <= end",
                                     ranges.name, index, first, end));
  }
  return args.positions.given() ? CheckPositions(args) : OkStatus();
}

Status ReadBatch(std::span<AttentionRequest> requests, AttentionArgs& args) {
  const CallerBatch& batch = *std::exchange(args.batch, nullptr);
  for (int64_t index = 0; index < batch.count; ++index) {
    AttentionRequest& request = requests[index];
    request.index = index;
    request.divisors = batch.divisors;
    KVS_ASSIGN(request.queries, RowsOf(batch.query_offsets, index, args.queries));
    KVS_TRY(Blame(index, ReadKeys(batch, args, request)));
    KVS_TRY(Blame(index, CheckLimits(batch, request)));
  }
  KVS_TRY(CheckCoversQueries(batch, args.queries));
  args.requests = requests;
  KVS_TRY(CheckRequests(args));
  if (!batch.page_table.given()) return OkStatus();
  for (AttentionRequest& request : requests) {
    KVS_TRY(Blame(request.index, CheckTable(batch, args, request)));
    if (args.sparse != nullptr) FindSealedPages(args, request);
  }
  return OkStatus();
}

}  // namespace kvs::cpu
