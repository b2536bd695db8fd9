// The bytes of one layer's pages, in 16 bits or sealed. Keys and values are sealed apart, since a
// restored state brings every layer's keys before any values.
#pragma once

#include <span>
#include <vector>

#include "block_pool.h"
#include "cell_map.h"
#include "page_formats.h"

namespace kvs_ggml {

class PageStore : public PageKeeper {
 public:
  // How attention names a page.
  struct Entry {
    int32_t id;       // In a kvs_keys::page_table.
    int format;       // Of a sealed page; otherwise -1.
    SlotBits usable;  // Slots whose keys and values are all there, and finite.
  };

  PageStore(kvs_context* context, const LayerShape& shape, const LayerSettings& settings);

  const PageFormats& formats() const { return formats_; }
  int64_t bytes_used() const { return unsealed_.bytes_used() + sealed_.bytes_used(); }
  int64_t pages_sealed() const { return pages_sealed_; }
  int64_t pages_due() const { return std::ssize(due_); }

  // [pages, 64, heads, dim] f16 and [pages, bytes]. They last until the store next changes.
  View UnsealedPool(Side side) const;
  View SealedPool() const;
  Entry EntryOf(int32_t page);

  void Add(int32_t page) override;
  void Move(Place from, Place to) override;
  void Retire(int32_t page) override;
  void Drop(int32_t page) override;

  // Makes one side of a slot unusable until it is written. It cannot fail.
  void Forget(Place place, Side side) {
    pages_[place.page()].usable[side] &= ~SlotBit(place.slot());
  }
  void Write(Place place, Side side, const Half* row);
  // An unusable slot reads as NaN.
  void Read(Place place, Side side, Half* row);
  // `to` is new.
  void Copy(int32_t from, int32_t to);

  // Seals the retired pages. With `awaits_values`, values that are still missing are waited for.
  void Seal(const CellMap& map, bool awaits_values, int threads);
  void Clear();

 private:
  enum class State : uint8_t { kEmpty, kUnsealed, kSealed };
  struct Stored {
    int32_t unsealed = BlockPool::kNone;
    int32_t sealed = BlockPool::kNone;
    int format = -1;
    bool retired = false;
    bool due = false;
    State state[kSides] = {};
    SlotBits usable[kSides] = {};
  };

  Half* Rows(const Stored& page, Side side) const {
    return reinterpret_cast<Half*>(unsealed_.At(page.unsealed, side));
  }
  void MarkDue(int32_t page);
  void Unseal(int32_t page, Side side);
  void Decode(const Stored& page, Side side, Half* rows) const;
  void SealSide(const CellMap& map, std::span<const int32_t> pages, Side side, int threads);
  int ChooseFormat(const CellMap& map, std::span<const int32_t> pages);

  LayerShape shape_;
  bool seals_;
  PageFormats formats_;
  BlockPool unsealed_;
  BlockPool sealed_;
  std::vector<Stored> pages_;
  std::vector<int32_t> due_;  // It has room for every page.
  int64_t pages_sealed_ = 0;

  // The last side that Read decoded, since llama.cpp may ask for a cell at a time.
  std::vector<Half> decoded_;
  std::pair<int32_t, Side> decoded_side_{-1, kKeys};
};

}  // namespace kvs_ggml
