#include "cpu/latent_tiles.h"

#include <algorithm>
#include <cstring>

namespace kvs::cpu {
namespace {

constexpr int kLatentLinesPerStep = 8;

}  // namespace

LatentTiles::LatentTiles(const Kernels& kernels, const LatentArgs& args, const LatentRow& row,
                         int64_t begin, int64_t end, const VectorBuffers& buffers)
    : kernels_(kernels),
      args_(args),
      row_(row),
      buffers_(buffers),
      next_(begin),
      end_(end),
      queue_(kLatentLinesPerStep) {
  FindKeys();
}

EntryRef LatentTiles::Latent(int64_t position) const {
  const EntryReader reader(args_.latents, row_.request);
  if (position < reader.capacity()) return reader.At(position);
  const int64_t own = row_.window.first + row_.window.count - 1;
  const uint8_t* record = args_.new_records.At(row_.row - (own - position));
  return {record, record + reader.codec().codec().row_bytes()};
}

void LatentTiles::FindKeys() {
  count_ = 0;
  queue_.Clear();
  if (next_ >= end_) return;
  const bool in_window = next_ < row_.window.count;
  codec_ = &CpuCodec::Of((in_window ? args_.latents : args_.entries).codec);
  const EntryReader entries(args_.entries, row_.request);
  for (const int64_t end = in_window ? std::min(end_, row_.window.count) : end_;
       next_ < end && count_ < kTileTokens; ++next_) {
    const int64_t place = next_ - row_.window.count;
    if (in_window) {
      found_[count_++] = Latent(row_.window.first + next_);
    } else if (!args_.indices.given()) {
      found_[count_++] = entries.At(place);
    } else if (const int64_t entry = IntegerAt(args_.indices, row_.row, place); entry >= 0) {
      found_[count_++] = entries.At(entry);
    }
  }
  for (const EntryRef key : std::span(found_).first(count_)) {
    queue_.Add(key.codes, codec_->codec().row_bytes());
    if (codec_->codec().format.compressed()) queue_.Add(key.scales, 1);
  }
}

TileSide LatentTiles::Gather() const {
  const Codec& codec = codec_->codec();
  const FloatRows rows = buffers_.Rows(count_);
  const bool plain = !codec.format.compressed();
  for (int key = 0; key < count_; ++key) {
    if (plain) {
      std::memcpy(rows.Row(key), found_[key].codes, codec.row_bytes());
    } else {
      kernels_.expand_entry(*codec_, found_[key], rows.Row(key));
    }
  }
  if (codec.format.fib()) kernels_.rotate(codec.rotation, true, rows, buffers_.scratch);
  return {.rows = reinterpret_cast<const uint8_t*>(rows.data),
          .stride = rows.stride * SizeOf(Type::kF32),
          .encoding = plain ? codec.format.encoding : Encoding::kF32};
}

const Tile* LatentTiles::Next() {
  if (count_ == 0) return nullptr;
  queue_.Drain();
  tile_.count = count_;
  tile_.keys = Gather();
  tile_.keys.queue = &queue_;
  tile_.values = tile_.keys;
  FindKeys();
  return &tile_;
}

}  // namespace kvs::cpu
