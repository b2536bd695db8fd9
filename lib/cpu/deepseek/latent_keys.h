// Finds the keys of one row of latent attention, a tile at a time.
#pragma once

#include <array>

#include "cpu/deepseek/entry_reader.h"

namespace kvs::cpu {

// A row's tiles are those of its window, then those of its list of entries, padding included.
struct LatentRow {
  int64_t window_tiles() const { return CeilDiv(window.count, kTileTokens); }
  int64_t tiles() const { return window_tiles() + CeilDiv(entries, kTileTokens); }

  int64_t request = 0;
  int64_t row = 0;
  RowRange window;  // Positions.
  int64_t entries = 0;
};

class LatentKeys {
 public:
  // Starts at the first of the row's tiles [begin, end) that is not all padding.
  LatentKeys(const LatentArgs& args, const LatentRow& row, int64_t begin, int64_t end);

  // The current tile's keys, all of one format; none once it is past the last.
  std::span<const EntryRef> found() const { return std::span(found_).first(count_); }
  const CpuCodec& codec() const { return *codec_; }

  // Moves to the next tile, and queues its lines.
  void Advance();
  PrefetchQueue& queue() { return queue_; }

 private:
  void FindTile(int64_t tile);
  EntryRef Latent(int64_t position) const;

  const LatentArgs& args_;
  const LatentRow& row_;
  int64_t next_;
  int64_t end_;

  const CpuCodec* codec_ = nullptr;
  int count_ = 0;
  std::array<EntryRef, kTileTokens> found_;
  PrefetchQueue queue_;
};

}  // namespace kvs::cpu
