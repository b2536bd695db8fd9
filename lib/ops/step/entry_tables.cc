#include "ops/step/entry_tables.h"

#include "core/blame.h"
#include "ops/deepseek/entry_sources.h"

namespace kvs {

EntryTables::EntryTables(const Cache& cache, StepDescription& description, int64_t max_batch,
                         int64_t max_rows, int64_t max_keys)
    : cache_(cache),
      description_(description),
      max_batch_(max_batch),
      max_rows_(max_rows),
      max_keys_(max_keys),
      chains_(description.Add<EntryChain>(std::ssize(cache.stored_layers()), max_batch)),
      ranges_(description.Add<RowRange>(1, max_batch)),
      bases_(description.Add<int32_t>(kRatios.size(), max_batch)),
      by_row_(description.Add<int32_t>(kOwnerRow + 1, max_rows)) {}

Status EntryTables::Plan(Batch batch, std::span<const RowRange> rows) {
  const std::vector<Layer>& layers = cache_.stored_layers();
  const auto first =
      static_cast<size_t>(std::ranges::find_if(layers, &Layer::holds_entries) - layers.begin());
  lengths_.clear();
  for (int64_t index = 0; index < std::ssize(batch); ++index) {
    const int64_t length = lengths_.emplace_back(batch[index]->Tokens(first));
    for (size_t stored = first; stored < layers.size(); ++stored) {
      if (!layers[stored].holds_entries() || batch[index]->Tokens(stored) == length) continue;
      return OfSequence(index, FailedPrecondition("sequences[%d] has entry layers of %d and of %d "
                                                  "tokens; a step needs them equally long",
                                                  index, length, batch[index]->Tokens(stored)));
    }
  }
  for (size_t place = 1; place < kRatios.size(); ++place) {
    closed_[place].clear();
    for (int64_t index = 0, end = 0; index < std::ssize(batch); ++index) {
      const int64_t count = (lengths_[index] % kRatios[place] + rows[index].count) / kRatios[place];
      closed_[place].push_back({std::exchange(end, end + count), count});
    }
  }
  return OkStatus();
}

void EntryTables::Omit(size_t index) noexcept {
  for (RowRanges& closed : std::span(closed_).subspan(1)) {
    const int64_t count = std::exchange(closed[index].count, 0);
    for (size_t later = index + 1; later < closed.size(); ++later) closed[later].first -= count;
  }
}

void EntryTables::ChooseSlots(int64_t sequences, int64_t rows) noexcept {
  description_.Use(chains_, sequences);
  description_.Use(ranges_, sequences);
  description_.Use(bases_, sequences);
  description_.Use(by_row_, rows);
}

void EntryTables::Describe(Batch batch, std::span<const RowRange> rows) noexcept {
  description_.Set(ranges_, 0, rows);
  for (int64_t row = 0; row <= kOwnerRow; ++row) description_.Set(by_row_, row, {});
  for (size_t index = 0; index < batch.size(); ++index) {
    const std::span<const PageChain> chains = batch[index]->chains();
    for (int64_t stored = 0; stored < std::ssize(chains); ++stored)
      description_.OnHost(chains_, stored)[index] = EntryChainOf(chains[stored]);
    const auto set = [&](StepDescription::Table<int32_t> table, int64_t row, int64_t slot,
                         int64_t value) {
      description_.OnHost(table, row)[slot] = static_cast<int32_t>(value);
    };
    for (const int64_t ratio : kRatios)
      set(bases_, PlaceOf(ratio), static_cast<int64_t>(index), lengths_[index] / ratio);
    for (int64_t token = 0; token < rows[index].count; ++token) {
      const int64_t slot = rows[index].first + token;
      const int64_t position = lengths_[index] + token;
      for (const int64_t ratio : kRatios)
        set(by_row_, PlaceOf(ratio), slot, (position + 1) / ratio);
      set(by_row_, kPositionRow, slot, position);
      set(by_row_, kOwnerRow, slot, static_cast<int64_t>(index) + 1);
    }
  }
}

EntryPages EntryTables::Pages(int stored) const {
  const Layer& layer = cache_.stored_layers()[stored];
  EntryPages pages = CachedEntries(layer, Chains(stored));
  pages.most_in_step = layer.RowsAt(max_keys_);
  return pages;
}

Tensor EntryTables::IntegersOf(const char* name, StepDescription::Table<int32_t> table,
                               int64_t row) const {
  const std::span<int32_t> slots = description_.Slots(table, row);
  return {name, reinterpret_cast<uint8_t*>(slots.data()), Type::kI32, 1, {std::ssize(slots)}, {4}};
}

}  // namespace kvs
