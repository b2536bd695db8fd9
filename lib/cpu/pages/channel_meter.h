// Measures one head's key channels over some pages, for fitting divisors.
#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "codec/levelling.h"
#include "cpu/runtime/scratch.h"

namespace kvs::cpu {

class ChannelMeter {
 public:
  ChannelMeter(Arena& arena, int dim)
      : dim_(dim),
        key_(arena.Take<float>(dim)),
        sums_(arena.Take<ChannelSums>(dim)),
        spreads_(arena.Take<float>(dim)),
        magnitudes_(arena.Take<float>(dim)) {}

  void Reset() { std::fill_n(sums_, dim_, ChannelSums()); }

  // Write a key here, and then add it.
  float* key() const { return key_; }
  void AddKey(double scale = 1) {
    for (int i = 0; i < dim_; ++i) sums_[i].Add(key_[i] * scale);
  }

  void EndPage(int tokens) {
    for (ChannelSums& channel : std::span(sums_, dim_)) channel.EndPage(tokens);
  }

  ChannelSpreads Spreads() {
    std::transform(sums_, sums_ + dim_, spreads_, std::mem_fn(&ChannelSums::spread));
    std::transform(sums_, sums_ + dim_, magnitudes_, std::mem_fn(&ChannelSums::magnitude));
    return {spreads_, magnitudes_, dim_};
  }

 private:
  int dim_;
  float* key_;
  ChannelSums* sums_;
  float* spreads_;
  float* magnitudes_;
};

}  // namespace kvs::cpu
