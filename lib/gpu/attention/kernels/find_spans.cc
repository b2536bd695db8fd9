// Finds shared spans and cuts them into pieces. A thread stands for a request, and a span's first
// member, its leader, stands for the span.
#include "gpu/attention/kernels/attention_rows.h"
#include "gpu/attention/shared_spans_params.h"
#include "gpu/primitives/block_sums.h"

namespace kvs::gpu {
namespace {

constexpr int kSpanRequests = FindSpansParams::kRequests;

constexpr int64_t kComparedEntries = 8;

// Compares kComparedEntries of `entries`, `step` apart. Gives the first that differs, or their end.
// It loads them all before it uses any, so that the loads overlap.
KVS_DEVICE int64_t FirstDifference(const AttentionRequest& a, const AttentionRequest& b,
                                   Visible entries, int step) {
  struct Loaded {
    PageRef pages[kComparedEntries];
    int32_t offsets[kComparedEntries];
  };
  const auto entry = [&](int64_t at) {
    return std::min(entries.begin + at * step, entries.end - 1);
  };
  const auto load = [&](const AttentionRequest& request) {
    Loaded loaded{};
    KVS_UNROLL
    for (int at = 0; at < kComparedEntries; ++at) loaded.pages[at] = request.table[entry(at)];
    if (request.marks.offsets == nullptr) return loaded;
    KVS_UNROLL
    for (int at = 0; at < kComparedEntries; ++at)
      loaded.offsets[at] = request.marks.offsets[entry(at)];
    return loaded;
  };
  const Loaded of_a = load(a);
  const Loaded of_b = load(b);
  int64_t first = entries.end;
  KVS_UNROLL
  for (int at = kComparedEntries - 1; at >= 0; --at) {
    if (of_a.pages[at] != of_b.pages[at] || of_a.offsets[at] != of_b.offsets[at]) first = entry(at);
  }
  return first;
}

// Each array has an item for each request.
struct SpanLevel {
  int leaders[kSpanRequests];      // Of the span that it is a member of, or -1.
  int ranks[kSpanRequests];        // The queries of the members before it.
  uint32_t ends[kSpanRequests];    // Of the span that it leads.
  uint32_t totals[kSpanRequests];  // That span's queries.
};

struct SpanMemory {
  SpanLevel levels[kMostPrefixLevels];
  uint64_t
      keys[kSpanRequests];  // Equal if two requests may share the next tokens; 0 if one cannot.
  int queries[kSpanRequests];
  int limits[kSpanRequests];        // The tokens that all the members of its span have.
  uint32_t members[kSpanRequests];  // Of the span that it leads.
  int first_rows[kSpanRequests];
  int64_t sums[kSpanRequests / 32];
};

// Every thread must make each call that is not const.
class SpanFinder {
 public:
  explicit KVS_DEVICE SpanFinder(const FindSpansParams& params)
      : params_(params),
        memory_(*Shared<SpanMemory>()),
        first_(int64_t{BlockX()} * kSpanRequests),
        count_(static_cast<int>(std::min(params.count - first_, int64_t{kSpanRequests}))),
        own_(ThreadIndex()) {}

  KVS_DEVICE void Run() {
    const int tokens = own_ < count_ ? SharableTokens(Request(own_)) : 0;
    memory_.queries[own_] = tokens > 0 ? static_cast<int>(Request(own_).queries.count) : 0;
    if (own_ < count_) params_.shared[first_ + own_] = {};
    int levels = 0;
    while (levels < kMostPrefixLevels && FindLevel(levels, tokens)) ++levels;

    int64_t work = 0;
    for (int level = 0; level < levels; ++level) work += Leads(level) ? WorkOf(level, own_) : 0;
    if (levels > 0) work = BlockReduce<kSpanRequests>(work, Plus(), memory_.sums);
    for (int level = 0; level < levels; ++level) CutLevel(level, work);
    for (int piece = pieces_ + own_; piece < params_.room.pieces; piece += kSpanRequests)
      Piece(piece).queries = {};
  }

 private:
  KVS_DEVICE const AttentionRequest& Request(int index) const {
    return params_.requests[first_ + index];
  }
  KVS_DEVICE AttentionRequest& Piece(int index) const {
    return params_.pieces[int64_t{BlockX()} * params_.room.pieces + index];
  }
  KVS_DEVICE bool Leads(int level) const { return memory_.levels[level].leaders[own_] == own_; }

  // The leader of the span that a request's span on `level` continues, and where that one ends.
  KVS_DEVICE int ParentOf(int level, int index) const {
    return level == 0 ? 0 : memory_.levels[level - 1].leaders[index];
  }
  KVS_DEVICE int BeginOf(int level, int index) const {
    return level == 0 ? 0
                      : static_cast<int>(memory_.levels[level - 1].ends[ParentOf(level, index)]);
  }

  // The whole tiles among so many of a table's entries.
  KVS_DEVICE int TokensOf(int64_t entries) const {
    return static_cast<int>(RoundDown(entries * params_.page_tokens, kPageTokens));
  }

  // Those before every query. A request with a bad mask has none: its table may be unchecked.
  KVS_DEVICE int SharableTokens(const AttentionRequest& request) const {
    const int64_t queries = request.queries.count;
    if (queries == 0 || queries > params_.member_queries ||
        Unpadded(params_.options, request).size() == 0)
      return 0;
    const int64_t before = std::clamp<int64_t>(request.QueryPosition(0), 0, request.paged_tokens);
    return TokensOf(before / params_.page_tokens);
  }

  // False if the level has no span. `tokens` are this request's sharable ones.
  KVS_DEVICE bool FindLevel(int level, int tokens) {
    SpanLevel& spans = memory_.levels[level];
    const int parent = ParentOf(level, own_);
    const int begin = parent < 0 ? tokens : BeginOf(level, own_);
    const bool joins = tokens - begin >= kLeastSharedTokens;
    const Visible entries{begin / params_.page_tokens,
                          CeilDiv(begin + kLeastSharedTokens, params_.page_tokens)};
    memory_.keys[own_] =
        joins ? uint64_t{parent + 1U} << 32 | Request(own_).table[entries.end - 1].id() : 0;
    spans.ends[own_] = tokens;
    spans.totals[own_] = memory_.members[own_] = 0;
    SyncBlock();
    const int leader = spans.leaders[own_] = joins ? FirstAlike(entries) : -1;
    if (joins) {
      AtomicAdd(&spans.totals[leader], memory_.queries[own_]);
      AtomicAdd(&memory_.members[leader], 1);
      AtomicMin(&spans.ends[leader], tokens);
    }
    if (BlockReduce<kSpanRequests>(int64_t{joins && leader != own_ ? 1 : 0}, Plus(),
                                   memory_.sums) == 0)
      return false;

    int rank = 0;
    for (int other = leader; joins && other < own_; ++other)
      rank += spans.leaders[other] == leader ? memory_.queries[other] : 0;
    spans.ranks[own_] = rank;
    memory_.limits[own_] = joins ? static_cast<int>(spans.ends[leader]) : 0;
    SyncBlock();
    for (int member = WarpIndex(); member < count_; member += kSpanRequests / kLanes)
      EndAtDifference(level, member);
    SyncBlock();
    if (joins && memory_.members[leader] < params_.least_members) spans.leaders[own_] = -1;
    SyncBlock();
    return true;
  }

  // The first request that has this one's key and these entries.
  KVS_DEVICE int FirstAlike(Visible entries) const {
    for (int other = 0; other < own_; ++other) {
      if (memory_.keys[other] != memory_.keys[own_]) continue;
      int64_t first = entries.begin;
      while (first < entries.end &&
             FirstDifference(Request(other), Request(own_), {first, entries.end}, 1) == entries.end)
        first += kComparedEntries;
      if (first >= entries.end) return other;
    }
    return own_;
  }

  // By a warp, which ends the member's span where its table and the leader's part.
  KVS_DEVICE void EndAtDifference(int level, int member) const {
    SpanLevel& spans = memory_.levels[level];
    const int leader = spans.leaders[member];
    if (leader < 0 || leader == member) return;
    const AttentionRequest own = Request(member);
    const AttentionRequest other = Request(leader);
    const int64_t entries = CeilDiv(memory_.limits[member], params_.page_tokens);
    for (int64_t first = BeginOf(level, member) / params_.page_tokens; first < entries;
         first += kComparedEntries * kLanes) {
      const int64_t common = FirstDifference(own, other, {first + LaneIndex(), entries}, kLanes);
      if (common < entries) AtomicMin(&spans.ends[leader], TokensOf(common));
      if (Ballot(common < entries) != 0) return;
    }
  }

  KVS_DEVICE int TokensOfSpan(int level, int leader) const {
    return static_cast<int>(memory_.levels[level].ends[leader]) - BeginOf(level, leader);
  }
  KVS_DEVICE int RowPiecesOf(int level, int leader) const {
    return static_cast<int>(
        CeilDiv(memory_.levels[level].totals[leader], params_.room.piece_queries));
  }
  KVS_DEVICE int64_t WorkOf(int level, int leader) const {
    return int64_t{TokensOfSpan(level, leader)} * RowPiecesOf(level, leader);
  }
  // A span gets the share of the wanted pieces that it has of all the spans' `work`.
  KVS_DEVICE int KeyPiecesOf(int level, int leader, int64_t work) const {
    const int64_t tokens = TokensOfSpan(level, leader);
    const int64_t pieces =
        std::min(params_.room.wanted_pieces * tokens / work, tokens / kLeastSplitTokens);
    return static_cast<int>(std::clamp<int64_t>(pieces, 1, params_.room.key_pieces));
  }

  KVS_DEVICE void CutLevel(int level, int64_t work) {
    const SpanLevel& spans = memory_.levels[level];
    const int leader = spans.leaders[own_];
    const int key_pieces = leader >= 0 ? KeyPiecesOf(level, leader, work) : 0;
    const int queries = leader >= 0 ? static_cast<int>(spans.totals[leader]) : 0;
    int* const sums = reinterpret_cast<int*>(memory_.sums);
    const auto pieces =
        SumOverBlock<kSpanRequests>(Leads(level) ? key_pieces * RowPiecesOf(level, own_) : 0, sums);
    const auto rows = SumOverBlock<kSpanRequests>(Leads(level) ? key_pieces * queries : 0, sums);
    memory_.first_rows[own_] = BlockX() * params_.room.rows + rows_ + rows.before;
    SyncBlock();
    if (Leads(level)) WritePieces(level, key_pieces, pieces_ + pieces.before);
    if (leader >= 0) {
      Join({memory_.first_rows[leader] + spans.ranks[own_], queries, key_pieces},
           static_cast<int>(spans.ends[leader]));
    }
    pieces_ += pieces.total;
    rows_ += rows.total;
  }

  // Those of the span that this request leads, from the index `next` on.
  KVS_DEVICE void WritePieces(int level, int key_pieces, int next) const {
    const int64_t queries = memory_.levels[level].totals[own_];
    const int64_t tiles = TokensOfSpan(level, own_) / kPageTokens;
    const int64_t most = params_.room.piece_queries;
    AttentionRequest piece = Request(own_);
    piece.new_rows = {};
    piece.index = 0;
    piece.paged_tokens = BeginOf(level, own_);
    for (int at = 0; at < key_pieces; ++at) {
      piece.first_held = piece.paged_tokens;
      piece.paged_tokens = BeginOf(level, own_) + tiles * (at + 1) / key_pieces * kPageTokens;
      for (int64_t first = 0; first < queries; first += most) {
        piece.queries = {memory_.first_rows[own_] + at * queries + first,
                         std::min(most, queries - first)};
        Piece(next++) = piece;
      }
    }
  }

  // Gives this request's queries their rows in a span that reaches to `end`.
  KVS_DEVICE void Join(SpanStates states, int end) const {
    SharedTokens& shared = params_.shared[first_ + own_];
    shared.count = end;
    shared.spans[shared.levels++] = states;
    const auto batch = static_cast<int32_t>(Request(own_).index);
    const auto row = static_cast<int32_t>(Request(own_).queries.first);
    for (int piece = 0; piece < states.pieces; ++piece) {
      for (int query = 0; query < memory_.queries[own_]; ++query) {
        params_.rows[states.first_row + piece * states.row_stride + query] = {
            static_cast<int32_t>(first_ + own_), query, batch, row + query};
      }
    }
  }

  const FindSpansParams& params_;
  SpanMemory& memory_;
  int64_t first_;  // The block's first request.
  int count_;
  int own_;
  int pieces_ = 0;  // Made so far.
  int rows_ = 0;
};

struct FindSpansKernel : KernelOf<FindSpansParams, kSpanRequests> {
  static constexpr int kSharedBytes = sizeof(SpanMemory);

  static KVS_DEVICE void Run(const Params& params) { SpanFinder(params).Run(); }
};

const KernelList<FindSpansKernel> kFindSpansKernels;

}  // namespace
}  // namespace kvs::gpu
