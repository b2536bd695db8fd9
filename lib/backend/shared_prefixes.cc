#include "backend/shared_prefixes.h"

#include <algorithm>
#include <tuple>

namespace kvs {
namespace {

// All that decides what an entry of a table adds to attention.
std::tuple<bool, uint32_t, SlotBits, int32_t> EntryOf(const AttentionRequest& request,
                                                      int64_t entry) {
  const SlotBits shown = request.marks.Shown(entry);
  if (shown == 0) return {};
  const PageRef page = request.table[entry];
  return {page.sealed(), page.id(), shown, request.marks.Offset(entry)};
}

class PrefixFinder {
 public:
  PrefixFinder(const AttentionArgs& args, int64_t most_rows, SharedPrefixes& found)
      : args_(args), most_rows_(most_rows), found_(found) {}

  int64_t Rows(int64_t request) const {
    return args_.requests[request].queries.count * args_.group();
  }

  bool Eligible(int64_t request) const {
    return Rows(request) > 0 && Rows(request) <= kMostSharingRows &&
           args_.requests[request].paged_tokens >= kLeastSharedTokens;
  }

  // Orders requests by their full pages, as words are ordered by their letters.
  bool Precedes(int64_t a, int64_t b) const {
    const int64_t page = CommonPages(a, b);
    if (page == FullPages(a) || page == FullPages(b))
      return std::pair(FullPages(a), a) < std::pair(FullPages(b), b);
    return EntryOf(args_.requests[a], page) < EntryOf(args_.requests[b], page);
  }

  int64_t CommonTokens(int64_t a, int64_t b) const {
    return RoundDown(CommonPages(a, b) * args_.page_tokens(), kPageTokens);
  }

  // `sorted` all share `covered` tokens, and common[i] is what sorted[i] shares with the next.
  void Divide(std::span<const int64_t> sorted, std::span<const int64_t> common, int64_t covered,
              int level) {
    for (size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
      int64_t shared = kInt64Max;
      for (; last + 1 < sorted.size() && common[last] >= covered + kLeastSharedTokens; ++last)
        shared = std::min(shared, common[last]);
      if (last == first) continue;
      const auto members = sorted.subspan(first, last + 1 - first);
      AddSpans(members, {covered, shared});
      if (level + 1 < kMostPrefixLevels) Divide(members, common.subspan(first), shared, level + 1);
    }
  }

  int64_t span_count() const { return span_count_; }

 private:
  int64_t FullPages(int64_t request) const {
    return args_.requests[request].paged_tokens / args_.page_tokens();
  }

  int64_t CommonPages(int64_t a, int64_t b) const {
    const AttentionRequest& first = args_.requests[a];
    const AttentionRequest& second = args_.requests[b];
    const int64_t pages = std::min(FullPages(a), FullPages(b));
    int64_t page = 0;
    if (first.marks.given() || second.marks.given()) {
      while (page < pages && EntryOf(first, page) == EntryOf(second, page)) ++page;
    } else {
      while (page < pages && first.table[page] == second.table[page]) ++page;
    }
    return page;
  }

  void AddSpans(std::span<const int64_t> members, Visible range) {
    while (!members.empty()) {
      size_t count = 0;
      int64_t rows = 0;
      for (; count < members.size() && rows + Rows(members[count]) <= most_rows_; ++count) {
        Membership& membership = found_.memberships[members[count]];
        membership.spans[membership.levels++] = {span_count_, rows};
        membership.tokens = range.end;
        rows += Rows(members[count]);
      }
      found_.spans[span_count_++] = {members.first(count), range, rows};
      members = members.subspan(count);
    }
  }

  const AttentionArgs& args_;
  int64_t most_rows_;
  SharedPrefixes& found_;
  int64_t span_count_ = 0;
};

}  // namespace

// Otherwise requests may see different parts of a prefix, and not hold the rest.
bool MaySharePrefixes(const AttentionArgs& args) {
  const Mask& mask = args.mask;
  return !args.deterministic && !args.naive && !args.positions.given() &&
         !args.key_ranges.given() && mask.layer_window == 0 && mask.window == 0 && mask.chunk == 0;
}

SharedPrefixes::SharedPrefixes(const AttentionArgs& args, int64_t most_rows, Tables& tables) {
  if (args.requests.size() < 2 || !MaySharePrefixes(args)) return;
  PrefixFinder finder(args, most_rows, *this);
  const int64_t requests = std::ssize(args.requests);
  std::span<int64_t> sorted = tables.Take<int64_t>(requests);
  int64_t count = 0;
  for (int64_t request = 0; request < requests; ++request) {
    if (finder.Eligible(request)) sorted[count++] = request;
  }
  if (count < 2) return;
  sorted = sorted.first(count);
  std::sort(sorted.begin(), sorted.end(),
            [&](int64_t a, int64_t b) { return finder.Precedes(a, b); });
  const std::span<int64_t> common = tables.Take<int64_t>(count - 1);
  for (int64_t at = 0; at + 1 < count; ++at)
    common[at] = finder.CommonTokens(sorted[at], sorted[at + 1]);
  if (std::ranges::max(common) < kLeastSharedTokens) return;
  memberships = tables.Take<Membership>(requests);
  spans = tables.Take<SharedSpan>(MostSpans(count));
  finder.Divide(sorted, common, 0, 0);
  spans = spans.first(finder.span_count());
}

int64_t SharedPrefixes::MostTableBytes(int64_t requests) {
  return 2 * Tables::BytesFor<int64_t>(requests) + Tables::BytesFor<Membership>(requests) +
         Tables::BytesFor<SharedSpan>(MostSpans(requests));
}

}  // namespace kvs
