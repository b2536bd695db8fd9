// Finds and decodes stored vectors of any format and alignment. Hot loops have their own unpacking.
//
// A stored vector stands for Unrotate(elements) * scale * divisors + mean. Only FibQuant is
// rotated, only a sealed page's keys have a mean, and only those in FibQuant have divisors.
#pragma once

#include "codec/packed.h"
#include "gpu/primitives/elements.h"
#include "gpu/primitives/rotation.h"

namespace kvs::gpu {

struct StoredRow {
  uint8_t* codes = nullptr;
  uint8_t* scales = nullptr;  // Null if it has none.
  int byte_stride = 1;        // Of FibQuant's codes: 64 in an index that is scanned by tables.
};

// Codes, then scales: a codec's record, or an entry.
KVS_DEVICE StoredRow RecordRow(const CodecView& codec, uint8_t* record) {
  return {record, codec.scale_bytes > 0 ? record + codec.row_bytes : nullptr};
}

KVS_DEVICE const CodecView& CodecOf(const PageKindView& kind, PageSide side) {
  return side == PageSide::kKeys ? kind.keys : side == PageSide::kValues ? kind.values : kind.index;
}

KVS_DEVICE const SideLayout& LayoutOf(const PageKindView& kind, PageSide side) {
  return side == PageSide::kKeys     ? kind.layout.keys
         : side == PageSide::kValues ? kind.layout.values
                                     : kind.layout.index;
}

// `block` is LayerView::HeadBlock. Values that are a slice of the keys give the whole key.
KVS_DEVICE StoredRow PageRow(const PageKindView& kind, PageSide side, uint8_t* block, int slot) {
  const SideLayout& layout = LayoutOf(kind, side);
  uint8_t* row = block + layout.rows + slot * layout.row_bytes;
  if (kind.layout.entries) return RecordRow(kind.keys, row);
  if (layout.scales == SideLayout::kAbsent) return {row};
  uint8_t* scale = block + layout.scales + slot * kScaleBytes;
  if (side == PageSide::kIndex && kind.index.scanned_by_tables)
    return {block + layout.rows + slot, scale, kPageTokens};
  return {row, scale};
}

// [key_dim] of the layer's mean_type, or null if that side is not centred.
KVS_DEVICE uint8_t* PageMean(const PageKindView& kind, PageSide side, uint8_t* block) {
  const int64_t offset = LayoutOf(kind, side).mean;
  return offset == SideLayout::kAbsent ? nullptr : block + offset;
}

// Item `index` of an array of unsigned integers at any address.
template <class Bits>
KVS_DEVICE Bits ReadBits(const uint8_t* array, int64_t index = 0) {
  const uint8_t* from = array + index * sizeof(Bits);
  if (reinterpret_cast<uintptr_t>(from) % sizeof(Bits) == 0) return Read<Bits>(from);
  Bits bits = 0;
  KVS_UNROLL
  for (int byte = sizeof(Bits) - 1; byte >= 0; --byte) bits = bits << 8 | from[byte];
  return bits;
}

template <class Bits>
KVS_DEVICE void WriteBits(Bits bits, uint8_t* array, int64_t index = 0) {
  uint8_t* to = array + index * sizeof(Bits);
  if (reinterpret_cast<uintptr_t>(to) % sizeof(Bits) == 0) return Write(bits, to);
  KVS_UNROLL
  for (size_t byte = 0; byte < sizeof(Bits); ++byte) to[byte] = bits >> 8 * byte;
}

// FibQuant: the code of one block.
KVS_DEVICE uint32_t CodeAt(const CodecView& codec, StoredRow row, int block) {
  const int first = block * codec.code_bits;
  uint32_t window = 0;
  for (int byte = (first + codec.code_bits - 1) >> 3; byte >= first >> 3; --byte)
    window = window << 8 | row.codes[int64_t{byte} * row.byte_stride];
  return window >> (first & 7) & ((1U << codec.code_bits) - 1);
}

// A code that names no codeword stands for zeros.
KVS_DEVICE float CodewordValue(const CodecView& codec, uint32_t code, int place) {
  const bool known = code < static_cast<uint32_t>(codec.codewords);
  return known ? codec.codebook[code * codec.block_size + place] : 0;
}

// The low four bits of `code`. Twice each magnitude is a digit, from the right.
KVS_DEVICE float FromFp4(uint32_t code) {
  const int doubled = static_cast<int>(0xC8643210U >> (4 * (code & 7)) & 15);
  return 0.5F * static_cast<float>((code & 8) != 0 ? -doubled : doubled);
}

// With its group's scale.
KVS_DEVICE float PackedElement(const CodecView& codec, StoredRow row, int i) {
  if (codec.encoding == Encoding::kFp4)
    return FromFp4(row.codes[i >> 1] >> (4 * (i & 1))) * FromExponent(row.scales[i / kFp4Group]);
  if (codec.encoding == Encoding::kFp8Scaled)
    return FromFp8(row.codes[i]) * std::bit_cast<float>(ReadBits<uint32_t>(row.scales));
  if (codec.encoding != Encoding::kFp8Latent) Unreachable();
  const int body = codec.dim - kLatentTail;
  if (i >= body) return FromBf16(ReadBits<uint16_t>(row.codes + body, i - body));
  return FromFp8(row.codes[i]) * FromExponent(row.scales[i / kFp8Group]);
}

// Still rotated, and without the row's scale.
KVS_DEVICE float RowElement(const CodecView& codec, StoredRow row, int i) {
  if (codec.packed()) return PackedElement(codec, row, i);
  if (codec.fib())
    return CodewordValue(codec, CodeAt(codec, row, i / codec.block_size), i % codec.block_size);
  if (codec.encoding == Encoding::kFp8) return FromFp8(row.codes[i]);
  if (codec.encoding == Encoding::kF32)
    return std::bit_cast<float>(ReadBits<uint32_t>(row.codes, i));
  const auto bits = ReadBits<uint16_t>(row.codes, i);
  if (codec.encoding == Encoding::kF16) return WidenF16(bits);
  if (codec.encoding == Encoding::kBf16) return FromBf16(bits);
  Unreachable();
}

// 1 for a row that has no scale, or is packed.
KVS_DEVICE float RowScale(const CodecView& codec, StoredRow row) {
  return row.scales == nullptr || codec.packed() ? 1 : FromBf16(ReadBits<uint16_t>(row.scales));
}

// Calls visit(i, RowElement(codec, row, i)) for `count` elements from `first` on, in order.
template <class Visit>
KVS_DEVICE void ForEachElement(const CodecView& codec, StoredRow row, int first, int count,
                               Visit visit) {
  const int end = first + count;
  if (!codec.fib()) {
    for (int i = first; i < end; ++i) visit(i, RowElement(codec, row, i));
    return;
  }
  int block = first / codec.block_size;
  for (int i = first, place = first % codec.block_size; i < end; ++block, place = 0) {
    const uint32_t code = CodeAt(codec, row, block);
    for (; place < codec.block_size && i < end; ++place, ++i)
      visit(i, CodewordValue(codec, code, place));
  }
}

// Writes all but the divisors and the mean to codec.dim `values`, as the CPU does to the bit.
// `spare` and the rules for the warp are as in UnrotateVector.
KVS_DEVICE void DecodeVector(const CodecView& codec, StoredRow row, float* values, float* spare,
                             Team team = WholeWarp()) {
  SyncWarp();
  if (codec.fib()) {
    const int k = codec.block_size;
    for (int block = team.lane; block * k < codec.dim; block += team.size) {
      const uint32_t code = CodeAt(codec, row, block);
      for (int j = 0; j < k; ++j) values[block * k + j] = CodewordValue(codec, code, j);
    }
    UnrotateVector(codec, values, spare, team);
  } else {
    for (int i = team.lane; i < codec.dim; i += team.size) values[i] = RowElement(codec, row, i);
  }
  const float scale = RowScale(codec, row);
  for (int i = team.lane; i < codec.dim; i += team.size) values[i] *= scale;
  SyncWarp();
}

}  // namespace kvs::gpu
