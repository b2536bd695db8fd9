// A codec with the tables that the CPU's kernels read.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backend/arguments.h"
#include "codec/search.h"

namespace kvs::cpu {

// What attention multiplies a format in. Bytes would add too much to fib6's and fib8's small error.
enum class Arithmetic : uint8_t { kFloat, kInt8, kInt16 };

constexpr Arithmetic ArithmeticOf(Encoding encoding) {
  if (encoding == Encoding::kFib6 || encoding == Encoding::kFib8) return Arithmetic::kInt16;
  const bool bytes = encoding >= Encoding::kFib1 && encoding <= Encoding::kFib5;
  return bytes ? Arithmetic::kInt8 : Arithmetic::kFloat;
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
  int largest_staged = 0;  // The largest magnitude that unpacking yields,
  float staged_size = 0;   // and what 1 stands for there.

  // Codebooks of few codewords, as [k, kMostTableCodewords], for building a scan's tables.
  std::vector<float> codebook_columns;

  // Named formats have one of these, by their k.
  std::vector<uint8_t> nearest_scalar;
  std::vector<GridEntry> grid_entries;

 private:
  void BuildExpansion();

  // Short codes are expanded several at a time: `group_bits_` give `group_values_`.
  int group_bits_ = 0;
  int group_values_ = 0;
  int entry_floats_ = 0;
  std::vector<float> expansion_;  // [2^group_bits_, entry_floats_]
};

}  // namespace kvs::cpu
