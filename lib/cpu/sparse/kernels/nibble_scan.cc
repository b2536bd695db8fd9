// The fast path of index/kernels/table_scan.cc for 4-bit codes, where a sparse step spends most of
// its time. It sums the same table entries, but takes whole runs of sealed pages, keeps their codes
// in registers for four query rows at a time, and can turn the sums straight into weights.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "cpu/attention/kernels/scorer.h"
#include "cpu/sparse/kernels/weight_bytes.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int64_t kNibbleEntries = 16;
// A group is 4 or 8 blocks. As in table_scan.cc, its sums are [4 rows, 64 tokens] of rounded
// averages, and then, from this offset, the same of sums modulo 256.
constexpr int64_t kWrappedSums = int64_t{4} * kTileTokens;
constexpr int64_t kGroupSumBytes = 2 * kWrappedSums;

// A word for each token of a page, in the order in which interleaving bytes leaves them: block b of
// vector v has the 8 tokens from FirstOfBlock(v, b) on.
constexpr int64_t kWordVectors = int64_t{2} * kTileTokens / kVectorBytes;
using PageWords = Words[kWordVectors];

constexpr int64_t FirstOfBlock(int64_t v, int64_t b) {
  return v / 2 * kVectorBytes + b * 16 + v % 2 * 8;
}

// Of vector v, from a bf16 for each token.
HWY_INLINE Words LoadWords(int64_t v, const uint8_t* page) {
  return AsWords(LoadBlocks([&](int64_t b) { return page + FirstOfBlock(v, b) * kScaleBytes; }));
}

HWY_INLINE int LargestWord(Words words) {
  const Ints pairs = AsInts(words);
  return hn::GetLane(hn::MaxOfLanes(kI32, hn::Max(pairs, hn::ShiftLeft<16>(pairs)))) >> 16;
}

// Joins two words into 32 bits, for the first or the last four tokens of each block.
HWY_INLINE Ints JoinWords(int64_t half, Words lower, Words upper) {
  return AsInts(half == 0 ? hn::InterleaveLower(kI16, lower, upper)
                          : hn::InterleaveUpper(kI16, lower, upper));
}

// Calls use(b, block) for each 16 bytes, counting from `first`.
template <class D, class Use>
HWY_INLINE void ForEachBlock(D, hn::Vec<D> bytes, int64_t first, const Use& use) {
  if constexpr (hn::MaxLanes(D()) == 16) {
    use(first, bytes);
  } else {
    const hn::Half<D> half;
    ForEachBlock(half, hn::LowerHalf(half, bytes), first, use);
    ForEachBlock(half, hn::UpperHalf(half, bytes), first + hn::MaxLanes(half) / 16, use);
  }
}

// Stores such a half of vector v where its tokens belong.
HWY_INLINE void StoreHalf(int64_t v, int64_t half, Ints lanes, void* page) {
  const auto store = [&](int64_t b, auto block) HWY_ATTR {
    hn::StoreU(block, hn::Full128<uint8_t>(),
               static_cast<uint8_t*>(page) + 4 * (FirstOfBlock(v, b) + 4 * half));
  };
  ForEachBlock(kU8, AsBytes(lanes), 0, store);
}

struct EntrySum {
  Bytes average;
  Bytes wrapped;
};

HWY_INLINE EntrySum JoinSums(EntrySum a, EntrySum b) {
  return {Pinned(hn::AverageRound(a.average, b.average)), Pinned(hn::Add(a.wrapped, b.wrapped))};
}

template <int kCount>
HWY_INLINE EntrySum SumEntries(const uint8_t* tables, const Bytes* indices) {
  if constexpr (kCount == 1) {
    const Bytes entry = hn::TableLookupBytes(hn::LoadDup128(kU8, tables), indices[0]);
    return {entry, entry};
  } else {
    constexpr int kHalf = kCount / 2;
    const EntrySum first = SumEntries<kHalf>(tables, indices);
    return JoinSums(first, SumEntries<kHalf>(tables + kHalf * kNibbleEntries, indices + kHalf));
  }
}

// Writes [groups, kGroupSumBytes], and prefetches as many bytes as it reads.
template <int kRows, int kGroupBlocks>
HWY_NOINLINE void SumGroups(const uint8_t* codes, intptr_t ahead, int64_t groups,
                            const QuerySet& queries, uint8_t* sums) {
  constexpr int64_t kCodeBytes = int64_t{kGroupBlocks} / 2 * kTileTokens;
  const Bytes nibble = hn::Set(kU8, 0xF);
  const auto* tables = reinterpret_cast<const uint8_t*>(queries.coded);
  const int64_t table_stride = queries.coded_stride * 4;
  for (; groups > 0; --groups) {
    KVS_UNROLL
    for (int64_t token = 0; token < kTileTokens; token += kVectorBytes) {
      Prefetch(reinterpret_cast<uintptr_t>(codes) + ahead + token * kGroupBlocks / 2,
               kVectorBytes * kGroupBlocks / 2);
      Bytes indices[kGroupBlocks];
      KVS_UNROLL
      for (int64_t pair = 0; pair < kGroupBlocks / 2; ++pair) {
        const Bytes both = Pinned(hn::LoadU(kU8, codes + pair * kTileTokens + token));
        indices[2 * pair] = hn::And(both, nibble);
        indices[2 * pair + 1] =
            hn::And(AsBytes(hn::ShiftRight<4>(hn::BitCast(kU16, both))), nibble);
      }
      KVS_UNROLL
      for (int64_t r = 0; r < kRows; ++r) {
        const EntrySum sum = SumEntries<kGroupBlocks>(tables + r * table_stride, indices);
        hn::Store(sum.average, kU8, sums + r * kTileTokens + token);
        hn::Store(sum.wrapped, kU8, sums + r * kTileTokens + token + kWrappedSums);
      }
    }
    codes += kCodeBytes;
    tables += kGroupBlocks * kNibbleEntries;
    sums += kGroupSumBytes;
  }
}

// A page's products with up to four query rows, in fixed point. A token's score is its word times
// units()[row] times its scale, plus the mean's score.
class PageProducts {
 public:
  HWY_INLINE PageProducts(const IndexBlocks& index, const QuerySet& queries, uint8_t* sums)
      : index_(index), queries_(queries), sums_(sums) {
    const int64_t blocks = index.codec.blocks();
    const int64_t quads = CeilDiv(blocks, 4);
    group_bits_ = quads % 2 == 0 ? 3 : 2;
    groups_ = quads * 4 >> group_bits_;
    // A factor spreads the sums over more of a word. Entries are stored plus 128.
    const int64_t joined = 4 << group_bits_;
    const int64_t factor = std::clamp<int64_t>(255 / blocks, 1, 127 / joined);
    multipliers_ = static_cast<int16_t>(factor * joined - 256 * factor);
    start_ = static_cast<int16_t>(-128 * blocks * factor);
    for (int64_t r = 0; r < queries.rows; ++r)
      units_[r] = queries.gains[r] / static_cast<float>(factor);
    std::fill(sums + groups_ * kGroupSumBytes, sums + RoundUp(groups_, 4) * kGroupSumBytes, 0);
  }

  HWY_INLINE Quad units() const { return hn::LoadU(kQuad, units_); }

  // Returns the scores of the page's mean, which it also writes to `output`.
  HWY_INLINE Quad Read(int64_t page, const NibbleOutput& output) {
    const SideLayout& layout = index_.layout;
    const uint8_t* block = index_.blocks[page];
    // A prefetch that misses the TLB may be dropped, so touch a later page to warm the TLB.
    const auto further = reinterpret_cast<uintptr_t>(index_.blocks[page + IndexBlocks::kAhead]);
    Prefetch(further + layout.mean);
    Prefetch(further + layout.scales + kCacheLine);
    const auto ahead = reinterpret_cast<uintptr_t>(index_.blocks[page + IndexBlocks::kAhead - 1]);
    Prefetch(ahead + layout.mean + kCacheLine, int64_t{2} * queries_.dim - kCacheLine);
    const Quad scores = ScoreMean(queries_, 0, index_.mean_type, block + layout.mean);
    const auto to_ahead = static_cast<intptr_t>(ahead - reinterpret_cast<uintptr_t>(block));
    WithConstant<4>(queries_.rows, [&](auto rows) HWY_ATTR {
      float each[4];
      hn::StoreU(scores, kQuad, each);
      std::copy_n(each, rows(), output.mean_scores + page * output.mean_stride);
      (group_bits_ == 3 ? SumGroups<rows(), 8> : SumGroups<rows(), 4>)(block + layout.rows,
                                                                       to_ahead, groups_, queries_,
                                                                       sums_);
    });
    Prefetch(ahead + layout.scales);
    return scores;
  }

  // Four groups' average is at most 80 above their sum's share, so the wrapped sum makes it exact.
  HWY_INLINE void SumRow(int64_t row, PageWords& totals) const {
    const Bytes multipliers = AsBytes(hn::Set(kI16, multipliers_));
    const Bytes shifted_bits = hn::Set(kU8, static_cast<uint8_t>(0xFC << group_bits_));
    for (Words& total : totals) total = hn::Set(kI16, start_);
    const uint8_t* sums = sums_ + row * kTileTokens;
    const uint8_t* const end = sums + groups_ * kGroupSumBytes;
    KVS_UNROLL_BY(1)
    do {
      KVS_UNROLL
      for (int64_t v = 0; v < kWordVectors; v += 2) {
        const auto group = [&](int64_t number) HWY_ATTR {
          const uint8_t* at = sums + number * kGroupSumBytes + v / 2 * kVectorBytes;
          return EntrySum{hn::Load(kU8, at), hn::Load(kU8, at + kWrappedSums)};
        };
        const auto [average, wrapped] =
            JoinSums(JoinSums(group(0), group(1)), JoinSums(group(2), group(3)));
        const Bytes shifted = AsBytes(hn::ShiftLeftSame(AsWords(average), group_bits_ + 2));
        const Bytes excess = hn::Sub(hn::And(shifted, shifted_bits), wrapped);
        totals[v] = hn::Add(totals[v],
                            DotBytePairs(hn::InterleaveLower(kU8, average, excess), multipliers));
        totals[v + 1] = hn::Add(
            totals[v + 1], DotBytePairs(hn::InterleaveUpper(kU8, average, excess), multipliers));
      }
      sums += 4 * kGroupSumBytes;
    } while (sums < end);
  }

 private:
  const IndexBlocks& index_;
  const QuerySet& queries_;
  uint8_t* sums_;
  int group_bits_;  // log2 of a group's blocks.
  int64_t groups_;
  int16_t multipliers_;  // A byte for the average, and a negative one for its excess.
  int16_t start_;        // It centres the sums on 0.
  float units_[4] = {};
};

// Gives each token's scale as a fraction, in Q15, of a bound on the span's scales so far.
class FixedScales {
 public:
  // Returns whether the bound rose.
  HWY_INLINE bool Load(const uint8_t* scales, PageWords& fractions) {
    Words largest = hn::Zero(kI16);
    KVS_UNROLL
    for (int64_t v = 0; v < kWordVectors; ++v) {
      fractions[v] = hn::Max(LoadWords(v, scales), hn::Zero(kI16));
      largest = hn::Max(largest, fractions[v]);
    }
    const bool rises = !hn::AllTrue(kI16, hn::Lt(largest, hn::Set(kI16, bound_bits_)));
    if (HWY_UNLIKELY(rises)) {
      constexpr int kHeadroom = 40;                   // About a quarter, in a bf16's bits.
      constexpr int kLeast = 0x0C00, kMost = 0x7F80;  // 2^-103, whose inverse is finite; infinity.
      const int bits = std::clamp(LargestWord(largest) + kHeadroom, kLeast, kMost);
      bound_bits_ = static_cast<int16_t>(bits);
      factor_ = 32767 / bound();
    }
    KVS_UNROLL
    for (Words& words : fractions) {
      const auto fix = [this](Ints bits) HWY_ATTR {
        return RoundToInts(hn::Mul(AsFloats(bits), Splat(factor_)));
      };
      const Ints even = fix(hn::ShiftLeft<16>(AsInts(words)));
      const Ints odd = fix(hn::AndNot(hn::Set(kI32, 0xFFFF), AsInts(words)));
      words = AsWords(hn::Or(even, hn::ShiftLeft<16>(odd)));
    }
    return rises;
  }

  float bound() const { return std::bit_cast<float>(bound_bits_ << 16); }

 private:
  int16_t bound_bits_ = 0;
  float factor_ = 0;
};

// The bytes of weight_bytes.h for one span. As in an online softmax, a page that passes a row's
// maximum raises it, and lowers what is already packed.
class PackedSpan {
 public:
  HWY_INLINE explicit PackedSpan(uint32_t* packed) : first_(packed), next_(packed) {
    for (Floats& sum : sums_) sum = hn::Zero(kF32);
    for (PageWords& row : page_) {
      for (Words& bytes : row) bytes = hn::Set(kI16, kLeastByte);
    }
  }

  // The byte of each row's mean score. Some of a page's keys score about that or more.
  HWY_INLINE Quad BytesOfMeans(Quad means) {
    if (HWY_UNLIKELY(!hn::AllFalse(kQuad, hn::Gt(means, hn::LoadU(kQuad, maxima_))))) {
      float each[4];
      hn::StoreU(means, kQuad, each);
      for (int row = 0; row < 4; ++row) {
        if (each[row] > maxima_[row]) Raise(row, std::ceil(each[row]) + kFirstHeadroom);
      }
    }
    const Quad bytes = hn::MulAdd(hn::Sub(means, hn::LoadU(kQuad, maxima_)), hn::Set(kQuad, 8),
                                  hn::Set(kQuad, kTopByte));
    return hn::Max(bytes, hn::Set(kQuad, -kMostProduct));
  }

  // Where a row of the next page goes. Its words may be out of a byte's range.
  HWY_INLINE PageWords& Row(int64_t row) { return page_[row]; }

  // `largest` has the largest of the page's words in some lane.
  HWY_INLINE void AddPage(Words largest) {
    if (HWY_UNLIKELY(!hn::AllFalse(kI16, hn::Gt(largest, hn::Set(kI16, kTopByte))))) FitPage();
    uint32_t* const packed = std::exchange(next_, next_ + kTileTokens);
    Floats sums[4] = {sums_[0], sums_[1], sums_[2], sums_[3]};
    KVS_UNROLL
    for (int64_t v = 0; v < kWordVectors; ++v) {
      Words bytes[4];
      KVS_UNROLL
      for (int row = 0; row < 4; ++row) {
        bytes[row] = hn::Max(page_[row][v], hn::Set(kI16, kLeastByte));
        // The even token's byte stays in the odd one's lowest bits.
        const Floats pairs = hn::Add(AsFloats(hn::ShiftLeft<kByteShift>(AsInts(bytes[row]))),
                                     AsFloats(hn::ShiftLeft<kByteShift - 16>(AsInts(bytes[row]))));
        sums[row] = Pinned(hn::Add(sums[row], pairs));
      }
      const Words lower = hn::Or(bytes[0], hn::ShiftLeft<8>(bytes[1]));
      const Words upper = hn::Or(bytes[2], hn::ShiftLeft<8>(bytes[3]));
      for (int64_t half = 0; half < 2; ++half)
        StoreHalf(v, half, JoinWords(half, lower, upper), packed);
    }
    for (int row = 0; row < 4; ++row) sums_[row] = sums[row];
  }

  HWY_INLINE SpanWeight Weight(int64_t row) const {
    return {maxima_[row], SumOf(sums_[row]) * kByteUnit};
  }

  // The most that a product may add to a byte, so that words do not overflow.
  static constexpr float kMostProduct = 16000;

 private:
  static constexpr float kFirstHeadroom = 6;  // Octaves above a mean.

  HWY_NOINLINE void FitPage() {
    for (int row = 0; row < 4; ++row) {
      Words largest = page_[row][0];
      for (const Words words : page_[row]) largest = hn::Max(largest, words);
      const int excess = LargestWord(largest) - kTopByte;
      if (excess <= 0) continue;
      const int rise = excess / 8 + 3;  // Headroom makes raises rare.
      Raise(row, maxima_[row] + static_cast<float>(rise));
      for (Words& words : page_[row])
        words = hn::SaturatedSub(words, hn::Set(kI16, static_cast<int16_t>(8 * rise)));
    }
  }

  // `max` is a whole number, so that bytes are lowered exactly.
  HWY_NOINLINE void Raise(int64_t row, float max) {
    const auto rise = static_cast<uint32_t>(std::min(max - maxima_[row], 31.0F));
    maxima_[row] = max;
    sums_[row] = hn::Div(sums_[row], Splat(static_cast<float>(1U << rise)));
    const Bytes steps = AsBytes(hn::Set(kU32, 8 * rise << 8 * row));
    for (uint32_t* word = first_; word != next_; word += kLanes) {
      const Bytes lowered = hn::SaturatedSub(AsBytes(hn::LoadU(kU32, word)), steps);
      hn::StoreU(hn::BitCast(kU32, hn::Max(lowered, hn::Set(kU8, kLeastByte))), kU32, word);
    }
  }

  Floats sums_[4];
  PageWords page_[4];
  float maxima_[4] = {-kF32Max, -kF32Max, -kF32Max, -kF32Max};
  uint32_t* first_;
  uint32_t* next_;
};

// A token's byte is its mean's byte plus sum * scale * gain, where the last two are in Q15.
HWY_NOINLINE bool WeighPages(const IndexBlocks& index, const QuerySet& queries,
                             const NibbleOutput& output) {
  PageProducts products(index, queries, output.scratch);
  FixedScales fixed_scales;
  PackedSpan span(output.packed);
  const int64_t rows = queries.rows;
  const auto round = [](Quad values, int32_t* to) HWY_ATTR {
    hn::StoreU(hn::NearestInt(values), hn::Full128<int32_t>(), to);
  };
  int32_t gains[4] = {};
  Quad inverse_gains = hn::Zero(kQuad);
  for (int64_t page = 0; page < index.pages; ++page) {
    const Quad means = products.Read(page, output);
    if (!hn::AllTrue(kQuad, hn::Lt(hn::Abs(means), hn::Set(kQuad, kHugeScore)))) return false;
    PageWords scales;
    if (HWY_UNLIKELY(fixed_scales.Load(index.blocks[page] + index.layout.scales, scales))) {
      const Quad exact =
          hn::Mul(products.units(), hn::Set(kQuad, 8 * 32768 * fixed_scales.bound()));
      if (!hn::AllTrue(kQuad, hn::Lt(exact, hn::Set(kQuad, PackedSpan::kMostProduct))))
        return false;
      round(exact, gains);
      inverse_gains = hn::Div(hn::Set(kQuad, 32768), hn::Max(exact, hn::Set(kQuad, 1)));
    }
    // The mean's fraction of a byte goes in before the gain, so that a byte is rounded once.
    const Quad of_means = span.BytesOfMeans(means);
    const Quad whole = hn::Round(of_means);
    int32_t wholes[4];
    int32_t fractions[4];
    round(whole, wholes);
    round(hn::Mul(hn::Sub(of_means, whole), inverse_gains), fractions);
    // Short passes over all the rows overlap better than one long chain for each.
    for (int64_t row = 0; row < rows; ++row) {
      PageWords sums;
      products.SumRow(row, sums);
      for (int64_t v = 0; v < kWordVectors; ++v) span.Row(row)[v] = sums[v];
    }
    Words largest = hn::Zero(kI16);
    for (int64_t row = 0; row < rows; ++row) {
      const auto of_row = [row](const int32_t* values) HWY_ATTR {
        return hn::Set(kI16, LoadUnaligned<int16_t>(values + row));
      };
      const Words fraction = of_row(fractions);
      const Words gain = of_row(gains);
      const Words of_mean = of_row(wholes);
      KVS_UNROLL
      for (int64_t v = 0; v < kWordVectors; ++v) {
        Words& words = span.Row(row)[v];
        const Words product = hn::SaturatedAdd(hn::MulFixedPoint15(words, scales[v]), fraction);
        words = hn::Add(hn::MulFixedPoint15(product, gain), of_mean);
        largest = hn::Max(largest, words);
      }
    }
    span.AddPage(largest);
  }
  for (int64_t row = 0; row < rows; ++row) output.weights[row] = span.Weight(row);
  return true;
}

HWY_NOINLINE void ScorePages(const IndexBlocks& index, const QuerySet& queries,
                             const NibbleOutput& output) {
  PageProducts products(index, queries, output.scratch);
  const Words zero = hn::Zero(kI16);
  float units[4];
  hn::StoreU(products.units(), kQuad, units);
  for (int64_t page = 0; page < index.pages; ++page) {
    float means[4];
    hn::StoreU(products.Read(page, output), kQuad, means);
    const uint8_t* const scale_bits = index.blocks[page] + index.layout.scales;
    Floats scales[kWordVectors][2];
    KVS_UNROLL
    for (int64_t v = 0; v < kWordVectors; ++v) {
      for (int64_t half = 0; half < 2; ++half)
        scales[v][half] = AsFloats(JoinWords(half, zero, LoadWords(v, scale_bits)));
    }
    for (int64_t row = 0; row < queries.rows; ++row) {
      PageWords sums;
      products.SumRow(row, sums);
      const Floats unit = Splat(units[row] * 0x1p-16F);
      const Floats mean = Splat(means[row]);
      float* const scores = output.scores[row] + page * kTileTokens;
      KVS_UNROLL
      for (int64_t v = 0; v < kWordVectors; ++v) {
        KVS_UNROLL
        for (int64_t half = 0; half < 2; ++half) {
          const Floats product = hn::Mul(hn::ConvertTo(kF32, JoinWords(half, zero, sums[v])), unit);
          StoreHalf(v, half, AsInts(hn::MulAdd(product, scales[v][half], mean)), scores);
        }
      }
    }
  }
}

}  // namespace

bool ScanNibbles(const IndexBlocks& index, const QuerySet& queries, const NibbleOutput& output) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  if (output.packed != nullptr) return WeighPages(index, queries, output);
  ScorePages(index, queries, output);
  return true;
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
