// The half of fused_products.h for FibQuant values.
#include <algorithm>
#include <utility>

#include "cpu/attention/kernels/decoder.h"
#include "cpu/attention/kernels/fused_products.h"
#include "cpu/attention/kernels/quantise.h"
#include "cpu/attention/kernels/staging.h"
#include "cpu/attention/select_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr bool kInRegisters = kValueByteSteps == 1;
constexpr int kCodedPassRows = 4;

// A panel is the values of one vector of codes.
constexpr int64_t PanelColumns(Encoding encoding) {
  return kVectorBytes * TraitsOf(encoding).grid.block_size;
}

HWY_INLINE void AddSums(Ints sums, float gain, float* out) {
  StoreFloats(hn::MulAdd(Splat(gain), hn::ConvertTo(kF32, sums), LoadFloats(out)), out);
}

// Reads a panel's codes a quad of tokens at a time, and prefetches as much of the rows ahead.
template <Encoding kEncoding>
class QuadReader {
 public:
  static constexpr int kBits = TraitsOf(kEncoding).grid.code_bits();
  static constexpr int kValues = TraitsOf(kEncoding).grid.block_size;

  HWY_INLINE QuadReader(const TileSide& values, int64_t column)
      : stride_(values.stride),
        row_(values.rows + column / kValues / 8 * kBits),
        ahead_(values.Ahead(values.rows) + kTileTokens * (row_ - values.rows)) {}

  // Only a partial panel is kept in order, so that it fills the fewest vectors.
  HWY_INLINE void Next(bool whole, bool prefetches, Bytes (&codes)[4]) {
    constexpr int64_t kBytes = 4 * kVectorBytes / 8 * kBits;
    if (prefetches) Prefetch(ahead_, kBytes);
    ahead_ += whole ? kBytes : 4 * (stride_ % (kBytes / 4));
    for (int j = 0; j < 4; ++j) {
      codes[j] = LoadCodes(spread_, row_ + j * kTokenQuads * stride_);
      if (!whole) codes[j] = Deinterleaved(codes[j]);
    }
    InterleaveBytes(codes);
    row_ += stride_;
  }

 private:
  const Spreader<kBits> spread_;
  int64_t stride_;
  const uint8_t* row_;
  uintptr_t ahead_;
};

// Multiplies kRows rows by the panel at `column`, in parts of four vectors of columns.
template <Encoding kEncoding, int kRows>
HWY_NOINLINE void MultiplyPanel(const Product& product, int64_t row, const TileSide& values,
                                int64_t column) {
  using Reader = QuadReader<kEncoding>;
  constexpr int kValues = Reader::kValues;
  constexpr int kCodeVectors = 4 / kValues;
  const Decoder<kEncoding> decode(*values.codec);
  const int64_t codes_in_panel = std::min(kVectorBytes, (product.columns - column) / kValues);
  const int32_t* const weights = static_cast<const int32_t*>(product.a) + row * kCodedWeightStride;
  KVS_UNROLL
  for (int64_t first = 0; first < 4; first += kCodeVectors) {
    if (first * kLanes >= codes_in_panel) break;
    Reader reader(values, column);
    Ints sums[kRows][4];
    for (auto& some : sums) {
      for (Ints& sum : some) sum = hn::Zero(kI32);
    }
    KVS_UNROLL_BY(1)
    for (int64_t quad = 0; quad < kTokenQuads; ++quad) {
      Bytes codes[4];
      reader.Next(codes_in_panel == kVectorBytes, first == 0 && row == 0, codes);
      Bytes planes[kCodeVectors][kValues];
      for (int j = 0; j < kCodeVectors; ++j) decode(codes[first + j], planes[j]);
      KVS_UNROLL
      for (int64_t r = 0; r < kRows; ++r) {
        const Bytes weight = AsBytes(hn::Set(kI32, weights[r * kCodedWeightStride + quad]));
        KVS_UNROLL
        for (int i = 0; i < 4; ++i)
          sums[r][i] = DotWeightBytes<1>(sums[r][i], &weight, &planes[i / kValues][i % kValues]);
      }
    }
    KVS_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      float* const out = product.c + (row + r) * product.c_stride + column + first * kLanes;
      KVS_UNROLL
      for (int64_t i = 0; i < 4; ++i) {
        AddSums(sums[r][i], product.gain[row + r],
                out + i % kValues * codes_in_panel + i / kValues * kLanes);
      }
    }
  }
}

// Multiplies up to four rows by a staged `panel`, while it stages the whole panel at `column`.
template <Encoding kEncoding>
HWY_NOINLINE void MultiplyAndStage(const Product& product, const float* panel,
                                   const TileSide& values, int64_t column, float* staged) {
  constexpr int kValues = QuadReader<kEncoding>::kValues;
  constexpr int64_t kStride = OddLines(PanelColumns(kEncoding));
  const Decoder<kEncoding> decode(*values.codec);
  QuadReader<kEncoding> reader(values, column);
  // Stages a quad of tokens, and calls before(j) ahead of its vector j.
  const auto stage = [&](const auto& before) HWY_ATTR {
    Bytes codes[4];
    reader.Next(true, true, codes);
    KVS_UNROLL
    for (int64_t j = 0; j < 4; ++j) {
      before(j);
      Bytes planes[kValues];
      decode(codes[j], planes);
      for (int64_t p = 0; p < kValues; ++p)
        StoreFloats(AsFloats(planes[p]), staged + p * kVectorBytes + j * kLanes);
    }
    staged += kStride;
  };

  const float* const end = panel + PanelColumns(kEncoding);
  const int64_t rows = std::min<int64_t>(product.rows, kCodedPassRows);
  for (int64_t r = 0; r < rows; ++r) {
    const int32_t* const weights = static_cast<const int32_t*>(product.a) + r * kCodedWeightStride;
    const float* const gain = product.gain + r;
    float* out = product.c + r * product.c_stride;
    KVS_UNROLL_BY(1)
    for (const float* from = panel; from != end; from += kValues * kLanes) {
      Ints sums[kValues];
      for (Ints& sum : sums) sum = hn::Zero(kI32);
      stage([&](int64_t quarter) HWY_ATTR {
        Words pairs[kValues];
        KVS_UNROLL
        for (int64_t step = 4 * quarter; step < 4 * quarter + 4; ++step) {
          const Bytes weight = Pinned(AsBytes(hn::Set(kI32, weights[step])));
          Words own[kValues];
          for (int64_t v = 0; v < kValues; ++v)
            own[v] = Pinned(
                DotBytePairs(weight, AsBytes(LoadFloats(from + step * kStride + v * kLanes))));
          for (int v = 0; v < kValues; ++v)
            pairs[v] = step % 4 == 0 ? own[v] : Pinned(hn::Add(pairs[v], own[v]));
        }
        for (int v = 0; v < kValues; ++v) sums[v] = Pinned(AddWordPairs(sums[v], pairs[v]));
      });
      for (int64_t v = 0; v < kValues; ++v) AddSums(sums[v], *gain, out + v * kLanes);
      out += kValues * kLanes;
    }
  }
  KVS_UNROLL_BY(1)
  for (int64_t quad = 4 * rows; quad < kTokenQuads; ++quad) stage([](int64_t) {});
}

}  // namespace

CodedValues::CodedValues(const AttendBuffers& buffers)
    : buffers_(buffers),
      waiting_{.a = buffers.coded_weights,
               .a_stride = kCodedWeightStride,
               .c = buffers.rotated_output,
               .c_stride = buffers.wide_stride,
               .rows = buffers.queries.rows,
               .steps = kTokenQuads,
               .columns = 0,
               .gain = gains_,
               .offset = nullptr,
               .queue = nullptr} {}

HWY_INLINE void CodedValues::Advance(const TileSide& values, int64_t column) {
  const int64_t width = PanelColumns(values.encoding);
  const int64_t columns = std::min(width, values.codec->codec().dim - column);
  if (waiting_.columns == width && columns == width) {
    WithEncoding<IsFusedGrid>(values.encoding, [&](auto tag) HWY_ATTR {
      if constexpr (!kInRegisters)
        MultiplyAndStage<tag.value>(waiting_, staged_[0], values, column, staged_[1]);
    });
    if (waiting_.rows > kCodedPassRows) {
      Product rest = waiting_;
      rest.a = buffers_.coded_weights + kCodedPassRows * kCodedWeightStride;
      rest.c += kCodedPassRows * rest.c_stride;
      rest.rows -= kCodedPassRows;
      rest.gain += kCodedPassRows;
      MultiplyStaged(Operands::kValueBytes, rest, staged_[0], stride_);
    }
    std::swap(staged_[0], staged_[1]);
  } else {
    Complete();
    // Keys in bytes fill less than the first half of this buffer.
    stride_ = OddLines(width);
    staged_[0] = buffers_.scoring.staged + buffers_.wide_stride * ScoreBuffers::kStride / 2;
    staged_[1] = staged_[0] + kTokenQuads * stride_;
    StageCodedValues(values, {column, columns}, staged_[0], stride_);
  }
  waiting_.c = buffers_.rotated_output + column;
  waiting_.columns = columns;
}

void CodedValues::Prepare(const TileSide& values) {
  if constexpr (!kInRegisters) Advance(values, 0);
}

void CodedValues::Add(const TileSide& values) {
  const int64_t width = PanelColumns(values.encoding);
  const int64_t dim = values.codec->codec().dim;
  if constexpr (!kInRegisters) {
    for (int64_t column = width; column < dim; column += width) Advance(values, column);
    return;
  }
  Product product = waiting_;
  product.columns = dim;
  WithEncoding<IsFusedGrid>(values.encoding, [&](auto tag) HWY_ATTR {
    constexpr Encoding kEncoding = tag.value;
    for (int64_t column = 0; column < dim; column += width) {
      for (int64_t row = 0; row < product.rows; row += kCodedPassRows) {
        WithConstant<kCodedPassRows>(product.rows - row, [&]([[maybe_unused]] auto rows) HWY_ATTR {
          if constexpr (kInRegisters) MultiplyPanel<kEncoding, rows>(product, row, values, column);
        });
      }
    }
  });
}

void CodedValues::Complete() {
  if (waiting_.columns == 0) return;
  MultiplyStaged(Operands::kValueBytes, waiting_, staged_[0], stride_);
  waiting_.columns = 0;
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
