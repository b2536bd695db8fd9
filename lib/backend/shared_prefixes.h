// Finds the pages at the start of several requests' tables, so that they are read once.
#pragma once

#include <array>
#include <span>

#include "backend/attention_args.h"
#include "core/tables.h"

namespace kvs {

// Whether the call's options let its requests share a prefix.
bool MaySharePrefixes(const AttentionArgs& args);

// Positions that some requests all hold in the same pages, with the same marks.
struct SharedSpan {
  std::span<const int64_t> members;  // Indices into the call's requests.
  Visible range;
  int64_t rows;  // All the members', for one KV head.
};

// The spans that one request is a member of, which together cover its first `tokens`.
struct Membership {
  struct SpanRows {
    int64_t span;
    int64_t first_row;
  };

  std::array<SpanRows, kMostPrefixLevels> spans;
  int levels;
  int64_t tokens;
};

struct SharedPrefixes {
  // No span has more than `most_rows`.
  SharedPrefixes(const AttentionArgs& args, int64_t most_rows, Tables& tables);

  static int64_t MostSpans(int64_t requests) { return requests * kMostPrefixLevels; }
  static int64_t MostTableBytes(int64_t requests);

  std::span<SharedSpan> spans;
  std::span<Membership> memberships;  // [requests], or empty if nothing can be shared.
};

}  // namespace kvs
