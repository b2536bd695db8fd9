// Which keys a query sees by their positions alone.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/arithmetic.h"

namespace kvs {

// The positions [begin, end). It is empty if `end` is not above `begin`.
struct Visible {
  constexpr Visible Within(Visible other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  constexpr int64_t size() const { return std::max<int64_t>(end - begin, 0); }

  int64_t begin;
  int64_t end;
};

// Neither Begin nor End falls as the position rises. A query's position is negative if there are
// more queries than keys.
//
// A window that keeps the first tokens shows two ranges, which are attended apart and merged. This
// mask shows the later one, and OfKeptTokens() the earlier.
struct Mask {
  constexpr Mask OfKeptTokens() const {
    Mask kept = *this;
    kept.layer_window = kept.keep_first = 0;
    kept.layer_end = keep_first;
    return kept;
  }

  // The layer's window hides the positions outside this, so no mask can show them.
  constexpr Visible Held(int64_t position, int64_t tokens) const {
    return {std::max(WindowBegin(layer_window, position), keep_first), std::min(tokens, layer_end)};
  }

  constexpr int64_t Begin(int64_t position) const {
    int64_t begin = WindowBegin(window, position);
    if (chunk > 0 && position >= 0) {
      const int64_t first = RoundDown(position, chunk);
      begin = chunk_reveals ? std::min(begin, first) : std::max(begin, first);
    }
    return std::max(begin, Held(position, 0).begin);
  }

  constexpr int64_t End(int64_t position, int64_t tokens) const {
    int64_t end = causal ? std::max<int64_t>(position + 1, 0) : tokens;
    if (chunk > 0) {
      const int64_t last = position < 0 ? 0 : std::min(RoundDown(position, chunk) + chunk, tokens);
      end = chunk_reveals ? std::max(end, last) : std::min(end, last);
    }
    return std::min(end, layer_end);
  }

  static constexpr int64_t WindowBegin(int64_t size, int64_t position) {
    return size > 0 && position >= size ? position - size + 1 : 0;
  }

  bool causal = true;
  int64_t layer_window = 0;  // Windows count the query's own token; 0 for none.
  int64_t keep_first = 0;    // The layer's.
  int64_t layer_end = kInt64Max;
  int64_t window = 0;
  int64_t chunk = 0;
  bool chunk_reveals = false;
  bool tensor_reveals = false;
  bool tree = false;  // The tensor covers the last keys, which are the queries' own.
};

}  // namespace kvs
