// Estimates scores from an index: a thread has four adjacent tokens, and 16 lanes have a page.
// Every thread of the block must make each call.
//
// A small codebook is scanned by tables. For each block of the vector, a table holds one word for
// each code: its products with the four queries, a byte each. All lanes read the same table at
// once, and it is no wider than the banks, so a lookup never conflicts.
#pragma once

#include "gpu/index/scan_params.h"
#include "gpu/primitives/codes.h"
#include "gpu/primitives/octets.h"

namespace kvs::gpu {

// A number for each of a scan's rows.
struct alignas(16) RowQuad {
  KVS_DEVICE float& operator[](int row) { return values[row]; }
  KVS_DEVICE float operator[](int row) const { return values[row]; }

  float values[kScanRows];
};

using ScanScores = RowQuad[4];  // For each of the thread's tokens.

// Reduces each row over each run of kWidth lanes; a lane gets the result of row `lane % 4`. Lanes
// exchange different rows in each shuffle, which saves most of the shuffles.
template <int kWidth, class Combine>
KVS_DEVICE float ReduceOwnRow(const RowQuad& quad, Combine combine) {
  const bool odd = (LaneIndex() & 1) != 0;
  const bool upper = (LaneIndex() & 2) != 0;
  const float low = combine(odd ? quad[1] : quad[0], ShuffleXor(odd ? quad[0] : quad[1], 1));
  const float high = combine(odd ? quad[3] : quad[2], ShuffleXor(odd ? quad[2] : quad[3], 1));
  float value = combine(upper ? high : low, ShuffleXor(upper ? low : high, 2));
  KVS_UNROLL
  for (int mask = 4; mask < kWidth; mask *= 2) value = combine(value, ShuffleXor(value, mask));
  return value;
}

// From four adjacent lanes that each have the result of row `lane % 4`.
KVS_DEVICE RowQuad EveryRow(float own) {
  RowQuad quad;
  KVS_UNROLL
  for (int row = 0; row < kScanRows; ++row)
    quad[row] = Shuffle(own, (LaneIndex() & -kScanRows) + row);
  return quad;
}

// Shared memory for a reduction. The caller needs a barrier between two uses.
struct RowSlots {
  // Every thread makes the call. It ends with a barrier.
  template <class Combine>
  KVS_DEVICE void Gather(const RowQuad& quad, Combine combine) {
    const float own = ReduceOwnRow<kLanes>(quad, combine);
    if (LaneIndex() < kScanRows) warps[WarpIndex()][LaneIndex()] = own;
    SyncBlock();
  }

  // After that, by any whole warps. A lane gets the result of row `lane % 4`.
  template <class Combine>
  KVS_DEVICE float OwnRow(Combine combine) const {
    constexpr int kGathered = kScanThreads / kLanes * kScanRows;
    float value = warps[LaneIndex() % kGathered / kScanRows][LaneIndex() % kScanRows];
    KVS_UNROLL
    for (int mask = kScanRows; mask < kGathered; mask *= 2)
      value = combine(value, ShuffleXor(value, mask));
    return value;
  }

  RowQuad warps[kScanThreads / 32];
};

// The start of a scan's shared memory. Only `tables` is the scanner's own.
struct ScanSlots {
  RowSlots tables;
  RowSlots largest;
  RowSlots sums;
};

template <uint32_t kVariant>
class Scanner {
 public:
  static constexpr int kPageLanes = kPageTokens / 4;

  // `shared_offset` is where its ScanSharedBytes begin.
  KVS_DEVICE Scanner(const LayerView& layer, int shared_offset)
      : layer_(layer),
        index_(layer.sealed().index),
        blocks_(index_.blocks()),
        plain_(Shared<RowQuad>(shared_offset)),
        coded_(Shared<float>(shared_offset) + int64_t{kScanRows} * index_.dim),
        tables_(Shared<uint32_t>(shared_offset) + int64_t{2} * kScanRows * index_.dim) {}

  // load(row, lane) has 32 lanes call Put for each element of that row's query.
  template <class Load>
  KVS_DEVICE void Prepare(bool rotate, Load load) {
    const Team team = TeamOf(32);
    if (const int row = ThreadIndex() / team.size; row < kScanRows) {
      load(row, team.lane);
      const int first = row * index_.dim;
      if (rotate)
        RotateVector(index_, coded_ + first, reinterpret_cast<float*>(tables_) + first, team);
    }
    SyncBlock();
    if constexpr (kVariant != kGeneralScan) MakeTables();
  }

  KVS_DEVICE void Put(int row, int i, float plain, float coded) const {
    Plain(i)[row] = plain;
    coded_[row * index_.dim + i] = coded;
  }

  // Lanes take runs of 8 elements, and this order keeps them out of each other's banks.
  KVS_DEVICE RowQuad& Plain(int i) const { return plain_[i % 8 * (index_.dim / 8) + i / 8]; }

  // `block` is the head's in this lane's sealed page, or null for scores of -infinity.
  KVS_DEVICE void Score(uint8_t* block, ScanScores& scores) const {
    RowQuad centre{};
    uint64_t scales = 0;
    ByteSums sums{};
    if constexpr (kVariant == kGeneralScan) {
      KVS_UNROLL
      for (RowQuad& token : scores) token = {};
    }
    if (block != nullptr) {
      const SideLayout& layout = layer_.sealed().layout.index;
      const uint8_t* stored = InGlobalMemory(block);
      scales = Read<uint64_t>(stored + layout.scales + kScaleBytes * FirstSlot());
      centre = PartOfCentre(stored + layout.mean);
      if constexpr (kVariant == kGeneralScan) {
        Multiply(block, scores);
      } else {
        LookUp(stored + layout.rows + FirstSlot(), sums);
      }
    }
    if constexpr (kVariant != kGeneralScan) Separate(sums, scores);
    const float own_centre = ReduceOwnRow<kPageLanes>(centre, Plus());
    centre = EveryRow(block != nullptr ? own_centre : -kInfinity);
    KVS_UNROLL
    for (int token = 0; token < 4; ++token) {
      const float scale = FromBf16(static_cast<uint16_t>(scales >> (16 * token)));
      KVS_UNROLL
      for (int row = 0; row < kScanRows; ++row)
        scores[token][row] = fmaf(scores[token][row], scale, centre[row]);
    }
  }

 private:
  // Of each token's table entries. One 32-bit add sums four rows' bytes. The odd ones, also summed
  // apart, then recover the even.
  struct ByteSums {
    uint32_t whole[4];
    uint32_t odd[4];
  };

  static constexpr int kBits = kVariant;
  static constexpr uint32_t kEveryByte = 0x01010101;
  static constexpr int kZeroEntry = 128;

  static KVS_DEVICE int FirstSlot() { return ThreadIndex() % kPageLanes * 4; }

  KVS_DEVICE RowQuad Products(int entry) const {
    const int first = (entry >> kBits) * index_.block_size;
    RowQuad sums{};
    for (int place = 0; place < index_.block_size; ++place) {
      const float value = CodewordValue(index_, entry & ((1 << kBits) - 1), place);
      KVS_UNROLL
      for (int row = 0; row < kScanRows; ++row)
        sums[row] = fmaf(coded_[row * index_.dim + first + place], value, sums[row]);
    }
    return sums;
  }

  KVS_DEVICE void MakeTables() {
    const int entries = blocks_ << kBits;
    RowQuad largest{};
    for (int entry = ThreadIndex(); entry < entries; entry += kScanThreads) {
      const RowQuad products = Products(entry);
      KVS_UNROLL
      for (int row = 0; row < kScanRows; ++row)
        largest[row] = fmaxf(largest[row], fabsf(products[row]));
    }
    RowSlots& slots = Shared<ScanSlots>()->tables;
    slots.Gather(largest, Larger());
    largest = EveryRow(slots.OwnRow(Larger()));
    RowQuad inverse;
    KVS_UNROLL
    for (int row = 0; row < kScanRows; ++row) {
      units_[row] = fmaxf(largest[row], 0x1p-119F) * (1.0F / (kZeroEntry - 1));
      inverse[row] = 1 / units_[row];
    }
    for (int entry = ThreadIndex(); entry < ScanTableWords(index_, kVariant);
         entry += kScanThreads) {
      uint32_t word = 0;
      if (entry < entries) {
        const RowQuad products = Products(entry);
        KVS_UNROLL
        for (int row = 0; row < kScanRows; ++row) {
          // The addition leaves a rounded integer in the low bits.
          const float rounded = fmaf(products[row], inverse[row], 0x1p23F + kZeroEntry);
          word |= (std::bit_cast<uint32_t>(rounded) & 0xFF) << (8 * row);
        }
      }
      tables_[entry] = word;
    }
    SyncBlock();
  }

  // Given words with a byte of each of four tokens, byte t of the result is token t's code.
  static KVS_DEVICE uint32_t CodesOfTokens(const uint32_t* words, int code) {
    const int byte = code * kBits / 8;
    const int shift = code * kBits % 8;
    const int low_bits = shift + kBits > 8 ? 8 - shift : kBits;
    const uint32_t low = words[byte] >> shift & kEveryByte * ((1 << low_bits) - 1);
    if (low_bits == kBits) return low;
    return low | (words[byte + 1] & kEveryByte * ((1 << (kBits - low_bits)) - 1)) << low_bits;
  }

  KVS_DEVICE void LookUp(const uint8_t* codes, ByteSums& sums) const {
    constexpr int kStepBytes = kScanStepCodes * kBits / 8;
    uint32_t table = SharedAddress(tables_);
    // A step's words past the first `bytes` are not read. Their tables are zeros.
    const auto step = [&](int bytes) {
      uint32_t words[kStepBytes];
      KVS_UNROLL
      for (int byte = 0; byte < kStepBytes; ++byte)
        words[byte] = byte < bytes ? Read<uint32_t>(codes + byte * kPageTokens) : 0;
      KVS_UNROLL
      for (int code = 0; code < kScanStepCodes; ++code) {
        const uint32_t four = CodesOfTokens(words, code);
        KVS_UNROLL
        for (int token = 0; token < 4; ++token) {
          const uint8_t* first = AtSharedAddress(DotBytes(four, 4U << 8 * token, table));
          const auto entry = Read<uint32_t>(first + code * (4 << kBits));
          sums.whole[token] += entry;
          sums.odd[token] += PermuteBytes(entry, 0, 0x4341);
        }
      }
      codes += kStepBytes * kPageTokens;
      table += kScanStepCodes * (4 << kBits);
    };
    // That is fib1 at head size 128, whose instructions would otherwise take longer than its bytes.
    if (kBits == 4 && index_.row_bytes == 2 * kStepBytes) {
      step(kStepBytes);
      return step(kStepBytes);
    }
    KVS_NO_UNROLL
    for (int left = index_.row_bytes; left > 0; left -= kStepBytes) step(left);
  }

  KVS_DEVICE void Separate(const ByteSums& sums, ScanScores& scores) const {
    const auto zero = static_cast<float>(kZeroEntry * blocks_);
    KVS_UNROLL
    for (int token = 0; token < 4; ++token) {
      const uint32_t odd = sums.odd[token];
      KVS_UNROLL
      for (int row = 0; row < kScanRows; ++row) {
        const uint32_t pair = row % 2 != 0 ? odd : sums.whole[token] - (odd << 8);
        const auto sum = static_cast<uint16_t>(pair >> 16 * (row / 2));
        scores[token][row] = fmaf(sum, units_[row], -zero * units_[row]);
      }
    }
  }

  KVS_DEVICE void Multiply(uint8_t* block, ScanScores& scores) const {
    const StoredRow first = PageRow(layer_.sealed(), PageSide::kIndex, block, FirstSlot());
    const int token_stride = index_.scanned_by_tables ? 1 : index_.row_bytes;
    for (int number = 0, i = 0; number < blocks_; ++number) {
      uint32_t codes[4];
      KVS_UNROLL
      for (int token = 0; token < 4; ++token) {
        codes[token] = CodeAt(
            index_, {first.codes + int64_t{token} * token_stride, nullptr, first.byte_stride},
            number);
      }
      for (int place = 0; place < index_.block_size; ++place, ++i) {
        RowQuad queries;
        KVS_UNROLL
        for (int row = 0; row < kScanRows; ++row) queries[row] = coded_[row * index_.dim + i];
        KVS_UNROLL
        for (int token = 0; token < 4; ++token)
          AddProducts(queries, CodewordValue(index_, codes[token], place), scores[token]);
      }
    }
  }

  // This lane's share of the queries' products with the page's mean.
  KVS_DEVICE RowQuad PartOfCentre(const uint8_t* mean) const {
    const int runs = index_.dim / 8;
    RowQuad sums{};
    for (int run = ThreadIndex() % kPageLanes; run < runs; run += kPageLanes) {
      const auto chunk = Read<Chunk>(mean + sizeof(Chunk) * run);
      const Octet octet = WidenChunk(layer_.mean_type, chunk);
      KVS_UNROLL
      for (int i = 0; i < 8; ++i) AddProducts(plain_[i * runs + run], octet.values[i], sums);
    }
    return sums;
  }

  static KVS_DEVICE void AddProducts(RowQuad queries, float value, RowQuad& sums) {
    KVS_UNROLL
    for (int row = 0; row < kScanRows; ++row) sums[row] = fmaf(queries[row], value, sums[row]);
  }

  const LayerView& layer_;
  const CodecView& index_;
  int blocks_;
  RowQuad* plain_;
  float* coded_;  // [rows, dim]
  uint32_t* tables_;
  RowQuad units_{};  // Each row's scale for its table entries.
};

// Lists each variant of a scanning kernel.
template <template <uint32_t> class Scan>
#ifdef KVS_FEW_KERNELS
using ScanKernelList = KernelList<Scan<kGeneralScan>, Scan<4>>;
#else
using ScanKernelList = KernelList<Scan<kGeneralScan>, Scan<1>, Scan<2>, Scan<3>, Scan<4>, Scan<5>>;
#endif

}  // namespace kvs::gpu
