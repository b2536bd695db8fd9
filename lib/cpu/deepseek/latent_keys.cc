#include "cpu/deepseek/latent_keys.h"

#include <algorithm>

namespace kvs::cpu {

LatentKeys::LatentKeys(const LatentArgs& args, const LatentRow& row, int64_t begin, int64_t end)
    : args_(args), row_(row), next_(begin), end_(end) {
  Advance();
}

EntryRef LatentKeys::Latent(int64_t position) const {
  const EntryReader reader(args_.latents, row_.request);
  if (position < reader.capacity()) return reader.At(position);
  const int64_t own = row_.window.first + row_.window.count - 1;
  const uint8_t* record = args_.new_records.At(row_.row - (own - position));
  return {record, record + reader.codec().codec().row_bytes()};
}

void LatentKeys::FindTile(int64_t tile) {
  const bool in_window = tile < row_.window_tiles();
  codec_ = &CpuCodec::Of((in_window ? args_.latents : args_.entries).codec);
  const int64_t first = (in_window ? tile : tile - row_.window_tiles()) * kTileTokens;
  const int64_t end = std::min(first + kTileTokens, in_window ? row_.window.count : row_.entries);
  const EntryReader entries(args_.entries, row_.request);
  for (int64_t place = first; place < end; ++place) {
    if (in_window) {
      found_[count_++] = Latent(row_.window.first + place);
    } else if (!args_.indices.given()) {
      found_[count_++] = entries.At(place);
    } else if (const int64_t entry = IntegerAt(args_.indices, row_.row, place); entry >= 0) {
      found_[count_++] = entries.At(entry);
    }
  }
}

void LatentKeys::Advance() {
  count_ = 0;
  while (count_ == 0 && next_ < end_) FindTile(next_++);
  queue_.Clear();
  for (const EntryRef key : found()) {
    queue_.Add(key.codes, codec_->codec().row_bytes());
    if (codec_->codec().format.compressed()) queue_.Add(key.scales);
  }
}

}  // namespace kvs::cpu
