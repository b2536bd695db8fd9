// The small kernels that come before attention.
#include "gpu/attention/requests_params.h"

#include "gpu/attention/kernels/attention_rows.h"
#include "gpu/primitives/collectives.h"

namespace kvs::gpu {
namespace {

// A block makes one request. A sequence with bad contents gets no keys, or no queries.
struct RequestsKernel : KernelOf<RequestsParams, 128> {
  static constexpr int kSharedBytes = kThreads / 32 * sizeof(int);
  static constexpr int64_t kFirstSealedEntry = -(int64_t{1} << 31);

  static KVS_DEVICE void Run(const Params& params) {
    AttentionRequest request;
    request.index = BlockX();
    request.queries = Queries(params, request.index);
    ReadKeys(params, request);
    if (request.paged_tokens > 0 && request.queries.count > 0) CheckTable(params, request);
    if (ThreadIndex() == 0) params.requests[request.index] = request;
  }

  static KVS_DEVICE void Refuse(const Params& params, Fault fault) {
    if (ThreadIndex() == 0) Report(params.options.faults, fault);
  }

  static KVS_DEVICE RowRange Rows(const Params& params, const Tensor& offsets, int64_t index,
                                  int64_t rows) {
    if (!offsets.given()) return {0, rows};
    const int64_t begin = IntegerOf(offsets, index);
    const int64_t end = IntegerOf(offsets, index + 1);
    if (begin >= 0 && begin <= end && end <= rows) return {begin, end - begin};
    Refuse(params, Fault::kOffsets);
    return {};
  }

  static KVS_DEVICE RowRange Queries(const Params& params, int64_t index) {
    const CallerBatch& batch = params.batch;
    const RowRange rows = Rows(params, batch.query_offsets, index, params.query_rows);
    const bool gap = (index == 0 && rows.first != 0) ||
                     (index + 1 == batch.count && rows.first + rows.count != params.query_rows);
    if (gap || rows.count > batch.max_queries) Refuse(params, Fault::kOffsets);
    return rows.count <= batch.max_queries ? rows : RowRange();
  }

  static KVS_DEVICE void ReadKeys(const Params& params, AttentionRequest& request) {
    const CallerBatch& batch = params.batch;
    const Tensor& table = batch.page_table;
    if (!table.given())
      request.new_rows = Rows(params, batch.key_offsets, request.index, params.key_rows);
    const int64_t room = table.given() ? batch.max_keys : request.new_rows.count;
    int64_t length = batch.lengths.given() ? IntegerOf(batch.lengths, request.index) : room;
    if (length < 0 || length > room || length > batch.max_keys) {
      Refuse(params, Fault::kLength);
      length = 0;
    }
    if (table.given()) {
      request.paged_tokens = length;
      request.divisors = batch.divisors;
      request.table = PageList(table.At(request.index), table.strides[1]);
      request.marks = batch.MarksOf(request.index);
    } else {
      request.new_rows.count = length;
    }
  }

  static KVS_DEVICE void CheckTable(const Params& params, AttentionRequest& request) {
    const Visible reach =
        params.listed
            ? Visible{0, request.tokens()}
            : request.Reach(params.options.mask).Within(Unpadded(params.options, request));
    if (reach.size() == 0) return;
    const Visible read{reach.begin / params.key_rows, CeilDiv(reach.end, params.key_rows)};
    int bad = 0;
    for (int64_t entry = read.begin + ThreadIndex(); entry < read.end; entry += kThreads) {
      const int64_t id = IntegerOf(params.batch.page_table, request.index, entry);
      const bool sealed =
          id >= kFirstSealedEntry && id < kFirstSealedEntry + params.batch.sealed_pages;
      bad |= (id >= 0 ? id < params.pages : sealed) || request.marks.Shown(entry) == 0 ? 0 : 1;
    }
    if (BlockReduce<kThreads>(bad, Plus(), Shared<int>()) != 0) {
      Refuse(params, Fault::kPage);
      request.paged_tokens = 0;
    } else if (params.find_sealed) {
      FindSealedPages(read, request);
    }
  }

  // From the first to the last sealed page that is read.
  static KVS_DEVICE void FindSealedPages(Visible read, AttentionRequest& request) {
    int to_end = 0;  // From the first such entry to the end of `read`.
    int end = 0;
    int entries = 0;
    int hidden = 0;
    for (auto entry = static_cast<int>(read.begin) + ThreadIndex(); entry < read.end;
         entry += kThreads) {
      const SlotBits shown = request.SealedSlots(entry);
      if (shown == 0) continue;
      if (entries++ == 0) to_end = static_cast<int>(read.end) - entry;
      end = entry + 1;
      hidden += CountSlots(~shown);
    }
    entries = BlockReduce<kThreads>(entries, Plus(), Shared<int>());
    if (entries == 0) return;
    const int64_t first = read.end - BlockReduce<kThreads>(to_end, Larger(), Shared<int>());
    request.sealed = {first, BlockReduce<kThreads>(end, Larger(), Shared<int>()) - first};
    const int gaps = static_cast<int>(request.sealed.count) - entries;
    request.gaps = {gaps,
                    gaps * kPageTokens + BlockReduce<kThreads>(hidden, Plus(), Shared<int>())};
  }
};

// One warp's worth of requests at a time. A ragged batch then launches few idle blocks.
struct ListBlocksKernel : KernelOf<ListBlocksParams, 64> {
  static KVS_DEVICE void Run(const Params& params) {
    if (WarpIndex() != 0) return;
    int64_t listed = 0;
    for (int first = 0; first < params.requests; first += kLanes) {
      const int request = first + LaneIndex();
      const int64_t queries =
          request < params.requests ? params.blocks.requests[request].queries.count : 0;
      const int64_t count = params.blocks.Takes(queries) ? params.blocks.BlocksFor(queries) : 0;
      const int64_t end = listed + WarpRunningSum(count);
      for (int64_t at = end - count; at < std::min<int64_t>(end, params.capacity); ++at)
        params.list[at] = {request, static_cast<int>(at - (end - count))};
      listed = Shuffle(end, kLanes - 1);
    }
    // Only requests that overlap can need more.
    if (listed > params.capacity) Report(params.faults, Fault::kOffsets);
    for (int64_t at = listed + LaneIndex(); at < params.capacity; at += kLanes)
      params.list[at] = {-1, 0};
  }
};

const KernelList<RequestsKernel, ListBlocksKernel> kRequestKernels;

}  // namespace
}  // namespace kvs::gpu
