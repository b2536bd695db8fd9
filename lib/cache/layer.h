// One layer of a cache: how its pages are stored, and when they are sealed and freed.
//
// An entry layer (ratio > 0) has one row, an entry, for each `ratio` tokens. Its pages hold whole
// records and are never sealed. With a ratio above 1, the next stored layer is its state: a hidden,
// windowed f32 layer whose keys and values are the compressor's raw rows, one for each token. No
// layer of the model is routed to it, but otherwise it is an ordinary PageChain.
//
// To save, resume or share a sequence, treat every chain alike, and mind the units. A chain's
// length, positions, pages and reservation count its own rows, so an entry chain's length is always
// Layer::RowsAt(the length of its state), and one of its pages spans 64 * ratio tokens. Public
// lengths count tokens: Sequence::Tokens and Sequence::Truncate convert. Appending at token n needs
// the state's last `window` - 1 rows before n, as with any window.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backend/arguments.h"

namespace kvs {

inline constexpr int64_t kMaxLayers = 4096;
inline constexpr int64_t kMaxHeads = 1024;
inline constexpr int64_t kMaxHeadDim = 1024;
inline constexpr int64_t kMaxTokens = (int64_t{1} << 31) - 1;
inline constexpr int64_t kFitPages = 2;  // A sequence's divisors come from its first pages.

// Owns a RopeRule's frequencies.
struct Rope {
  bool operator==(const Rope&) const = default;
  RopeRule Rule() const {
    return {frequencies.data(), std::ssize(frequencies), start, interleaved};
  }

  std::vector<double> frequencies;
  int64_t start = 0;
  bool interleaved = false;
};

struct LayerSpec {
  int64_t heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  Format keys;
  Format values;
  std::optional<Format> index;
  int64_t window = 0;
  bool values_in_keys = false;
  int64_t ratio = 0;              // Tokens for each entry, or 0 unless it is an entry layer.
  std::optional<int64_t> source;  // Cross-layer sharing: the layer whose pages it reads.
  int64_t keep_first = 0;         // 0 without a window.
  std::optional<Rope> rope;
};

// Checks the head size of the keys or the values, and that `format` can hold such vectors.
Status CheckSide(const char* dim_name, int64_t dim, const char* format_name, const Format& format);
Status CheckIndexFormat(const char* name, const Format& format);
// Checks a given one's frequencies, and that it turns no channel of the values or past the keys.
Status CheckRope(const RopeRule& rope, const LayerStorage& layer);

// At ratio 4, an entry pools the window before its own too, and raw rows are twice as wide.
constexpr int64_t WindowsPooled(int64_t ratio) { return ratio == 4 ? 2 : 1; }

using PageCounts = std::array<int64_t, kPageKinds>;

// The entries [first, end) of a page table, whose pages a window has freed. It keeps those before.
struct FreedPages {
  int64_t count() const { return end - first; }
  bool Has(int64_t page) const { return page >= first && page < end; }
  // The first page from `page` on that is held.
  int64_t Skip(int64_t page) const { return Has(page) ? end : page; }
  // These two are inverses: how many held pages come before `page`, and the page after that many.
  int64_t HeldBefore(int64_t page) const {
    return page - std::clamp<int64_t>(page - first, 0, count());
  }
  int64_t PageAfter(int64_t held) const { return held < first ? held : held + count(); }

  int64_t first = 0;
  int64_t end = 0;
};

struct Layer {
  bool seals() const { return storage.sealed().keys != nullptr; }
  bool holds_entries() const { return ratio > 0; }
  bool has_state() const { return ratio > 1; }
  // The rows (tokens or entries) that the layer holds for a sequence of `tokens`.
  int64_t RowsAt(int64_t tokens) const { return has_state() ? tokens / ratio : tokens; }
  int ClassOf(PageRef page) const { return size_classes[page.kind()]; }

  int64_t Bytes(const PageCounts& pages) const {
    return SaturatingAdd(SaturatingMul(pages[kUnsealed], storage.unsealed().layout.bytes),
                         SaturatingMul(pages[kSealed], storage.sealed().layout.bytes));
  }

  // A window never frees the first KeptPages, and the first ExactPages are never sealed.
  int64_t KeptPages() const { return CeilDiv(keep_first, kPageTokens); }
  int64_t ExactPages() const { return std::max<int64_t>(KeptPages(), seals() ? 1 : 0); }
  FreedPages FreedBefore(int64_t oldest_page) const {
    return oldest_page > KeptPages() ? FreedPages{KeptPages(), oldest_page} : FreedPages();
  }

  // In a sequence of `length` tokens, pages [ExactPages, SealEnd) are due to be sealed.
  int64_t SealEnd(int64_t length) const {
    return seals() ? std::max<int64_t>(length - seal_delay, 0) / kPageTokens : 0;
  }

  // Divisors are fitted to pages [FirstFitPage, kFitPages). A narrow window skips page 0, which it
  // may free before page 1 is full.
  int64_t FirstFitPage() const { return window > 0 && window <= kPageTokens ? 1 : 0; }
  // The positions to fit on. Only a loaded chain can have left those pages behind with no divisors.
  RowRange FitTokens(int64_t oldest_page) const {
    const int64_t first = std::max(FirstFitPage(), oldest_page);
    return {first * kPageTokens, std::max<int64_t>(kFitPages - first, 1) * kPageTokens};
  }

  // The window's oldest page once an append has raised the length from `before` to `after`; 0 if it
  // has freed none.
  int64_t OldestKept(int64_t before, int64_t after) const {
    if (window == 0) return 0;
    const int64_t earliest = has_readers ? std::min(after - rollback, before) : after - rollback;
    return FreedBefore((earliest - window) / kPageTokens).end;
  }

  // The least length, other than 0, that a chain can be cut to after freeing the positions before
  // `first`. At least one token stays, so that the table ends in a page that exists.
  int64_t LeastLength(int64_t first) const {
    return first == 0 ? 0 : first + std::max<int64_t>(window - 1, 1);
  }

  // The most pages that a sequence holds, however long it is, not counting ExactPages.
  int64_t MostPages() const {
    return window == 0 || has_readers ? kMaxTokens : CeilDiv(window + rollback, kPageTokens) + 1;
  }

  // The most unsealed pages that a sequence holds, likewise.
  int64_t MostRecentPages() const {
    return std::min(MostPages(),
                    seals() ? CeilDiv(seal_delay + kPageTokens - 1, kPageTokens) : kMaxTokens);
  }

  LayerStorage storage;
  std::array<int, 2> size_classes{};
  int64_t window = 0;
  int64_t keep_first = 0;
  int64_t ratio = 0;
  int64_t rollback = 0;
  int64_t seal_delay = 0;    // Tokens that must follow a page before it is sealed.
  bool has_readers = false;  // Shared layers read it, so a chunk must outlive its own append.
  float key_limit = 0;       // The largest magnitudes that it can store.
  float value_limit = 0;
  std::string kernel_name;
  std::string index_name;
};

// Refuses a layer without an index. `number` names it in the message.
Status CheckIndexed(const Layer& layer, int64_t number);

}  // namespace kvs
