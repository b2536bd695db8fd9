#include "cpu/pages/cpu_codec.h"

#include <algorithm>
#include <cstring>

namespace kvs::cpu {
namespace {

constexpr int kCopyFloats = 4;
constexpr int kMostGroupBits = 10;  // A 16 KB table.

}  // namespace

CpuCodec::CpuCodec(Codec made) : DeviceCodec(std::move(made)) {
  const Format& format = codec().format;
  if (!format.fib()) return;
  blocks = codec().blocks();
  BuildExpansion();
  if (format.codewords <= kMostTableCodewords) {
    codebook_columns.resize(int64_t{format.block_size} * kMostTableCodewords);
    for (int at = 0; at < format.codewords * format.block_size; ++at) {
      codebook_columns[at % format.block_size * kMostTableCodewords + at / format.block_size] =
          codec().codebook[at];
    }
  }
  if (!format.on_grid()) return;

  const std::vector<int16_t>& levels = codec().grid.levels;
  const int k = format.block_size;
  for (int at = 0; at < std::min(format.codewords, 64) * k; ++at) {
    planes[at % k][at / k] = static_cast<int8_t>(levels[at]);
  }
  // A table's bytes become words by moving to the upper byte.
  const bool moved = arithmetic() == Arithmetic::kInt16 && RowOf(encoding()).table != nullptr;
  const int widening = moved ? 256 : 1;
  largest_staged = codec().grid.largest * widening;
  staged_size = codec().level_size / static_cast<float>(widening);
}

void CpuCodec::BuildExpansion() {
  const Format& format = codec().format;
  const int64_t k = format.block_size;
  const int bits = format.code_bits();
  const int group = std::max(1, std::min(kMostGroupBits / bits, kCopyFloats / format.block_size));
  group_bits_ = group * bits;
  group_values_ = group * format.block_size;
  entry_floats_ = static_cast<int>(RoundUp(group_values_, kCopyFloats));
  expansion_.resize((int64_t{1} << group_bits_) * entry_floats_);
  for (int64_t entry = 0; entry < (int64_t{1} << group_bits_); ++entry) {
    for (int i = 0; i < group; ++i) {
      const int64_t code = (entry >> (i * bits)) & ((1 << bits) - 1);
      if (code >= format.codewords) continue;
      std::copy_n(&codec().codebook[code * k], k, &expansion_[entry * entry_floats_ + i * k]);
    }
  }
}

void CpuCodec::ExpandRow(const uint8_t* codes, float* values) const {
  const float* const table = expansion_.data();
  const float* const end = values + codec().dim;
  const int bits = group_bits_;
  const int64_t step = group_values_;
  const int64_t entry_floats = entry_floats_;
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  int64_t bit = 0;
  const auto window = [&] { return LoadUnaligned<uint64_t>(codes + (bit >> 3)) >> (bit & 7); };
  const auto copy = [](float* to, const float* from) {
    std::memcpy(to, from, kCopyFloats * sizeof(float));
  };

  if (entry_floats == kCopyFloats && 4 * bits <= 56) {
    for (; end - values >= 4 * step; bit += int64_t{4} * bits) {
      uint64_t pending = window();
      for (int i = 0; i < 4; ++i, values += step, pending >>= bits) {
        copy(values, table + (pending & mask) * kCopyFloats);
      }
    }
  }
  for (; values < end; values += step, bit += bits) {
    const float* entry = table + (window() & mask) * entry_floats;
    for (int64_t i = 0; i < entry_floats; i += kCopyFloats) copy(values + i, entry + i);
  }
}

}  // namespace kvs::cpu
