// A stable sort by integer keys, several times as fast as std::sort from a few hundred items on.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>
#include <span>

#include "core/arithmetic.h"

namespace kvs::cpu {

// Orders fewer than 2^32 items by rising key(item), a uint32_t. `spare` has room for them all.
template <class Item, class Key>
void RadixSort(std::span<Item> items, Item* spare, const Key& key) {
  constexpr int kMostDigitBits = 11;  // The counts stay in the first-level cache.
  if (std::ranges::is_sorted(items, {}, key)) return;
  uint32_t least = UINT32_MAX;
  uint32_t most = 0;
  for (const Item& item : items) {
    least = std::min<uint32_t>(least, key(item));
    most = std::max<uint32_t>(most, key(item));
  }
  const auto bits = static_cast<int64_t>(std::bit_width(most - least));
  const int64_t widest = std::clamp<int64_t>(std::bit_width(items.size()), 4, kMostDigitBits);
  const int64_t digit_bits = CeilDiv(bits, CeilDiv(bits, widest));
  const uint32_t digits = 1U << digit_bits;
  std::array<uint32_t, size_t{1} << kMostDigitBits> places;
  std::span<Item> from = items;
  std::span<Item> to(spare, items.size());
  for (int64_t shift = 0; shift < bits; shift += digit_bits, std::swap(from, to)) {
    const auto digit = [&](const Item& item) {
      return (key(item) - least) >> shift & (digits - 1);
    };
    std::fill_n(places.begin(), digits, 0);
    for (const Item& item : from) ++places[digit(item)];
    std::exclusive_scan(places.begin(), places.begin() + digits, places.begin(), 0U);
    for (const Item item : from) to[places[digit(item)]++] = item;
  }
  if (from.data() != items.data()) std::ranges::copy(from, items.begin());
}

}  // namespace kvs::cpu
