// A codec with the tables that the CPU's kernels read.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backend/arguments.h"

namespace kvs::cpu {

// What attention multiplies a format in.
enum class Arithmetic : uint8_t { kFloat, kInt8, kInt16 };

// For each row of kFormats, so that a tile pays one load.
inline constexpr auto kArithmetics = [] {
  // Above this many bits a value, rounding to bytes would add too much to the format's own error.
  constexpr int kMostBitsInBytes = 5;
  std::array<Arithmetic, std::size(kFormats)> all{};
  for (size_t row = 0; row < all.size(); ++row) {
    const FormatTraits& format = kFormats[row].traits;
    const bool coarse = format.grid.code_bits() <= kMostBitsInBytes * format.grid.block_size;
    if (IsTunedGrid(format)) all[row] = coarse ? Arithmetic::kInt8 : Arithmetic::kInt16;
  }
  return all;
}();

constexpr Arithmetic ArithmeticOf(Encoding encoding) {
  return kArithmetics[static_cast<int>(encoding)];
}

class CpuCodec final : public DeviceCodec {
 public:
  // ExpandRow may read this many bytes past the codes, and write this many floats past the row.
  static constexpr int kExpandSlack = 8;

  explicit CpuCodec(Codec codec);

  static const CpuCodec& Of(const DeviceCodec* codec) {
    return *static_cast<const CpuCodec*>(codec);
  }

  Encoding encoding() const { return codec().format.encoding; }
  Arithmetic arithmetic() const { return ArithmeticOf(encoding()); }

  // FibQuant: writes a row's codewords, unscaled and still rotated.
  void ExpandRow(const uint8_t* codes, float* values) const;

  int blocks = 0;  // FibQuant: the codec's, kept so that no tile pays for a division.

  // Named formats. planes[i][code] is value i of the first 64 codewords, for byte shuffles.
  std::array<std::array<int8_t, 64>, 4> planes{};
  int largest_staged = 0;  // The largest magnitude of an unpacked integer.
  float staged_size = 0;   // The value that an unpacked 1 stands for.

  // Codebooks of few codewords, as [k, kMostTableCodewords], for building a scan's tables.
  std::vector<float> codebook_columns;

 private:
  void BuildExpansion();

  // Short codes are expanded several at once: `group_bits_` bits give `group_values_` floats.
  int group_bits_ = 0;
  int group_values_ = 0;
  int entry_floats_ = 0;
  std::vector<float> expansion_;  // [2^group_bits_, entry_floats_]
};

}  // namespace kvs::cpu
