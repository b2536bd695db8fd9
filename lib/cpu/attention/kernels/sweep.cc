#include "cpu/attention/kernels/sweep.h"

#include <algorithm>

#include "cpu/attention/kernels/direct.h"
#include "cpu/attention/kernels/scorer.h"
#include "cpu/attention/kernels/softmax.h"
#include "cpu/attention/kernels/staging.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// More token-major rows than this would evict each other from the first-level cache.
constexpr int64_t kBandTokens = 16;

// Where the first head's rows of up to kBandTokens tokens lie.
struct Band {
  // A `first` of kTileTokens is the start of the next tile.
  void Locate(const TileSide& of, int64_t dim, int64_t first, int64_t end) {
    side = &of;
    row_bytes = Format{of.encoding}.RowBytes(dim);
    count = std::min(kBandTokens, end - first);
    if (of.listed != nullptr) {
      std::memcpy(rows, of.listed + first, sizeof(rows));
    } else {
      const uintptr_t start =
          first == kTileTokens ? of.RowAhead(0) : reinterpret_cast<uintptr_t>(of.Row(first));
      for (int64_t i = 0; i < kBandTokens; ++i) rows[i] = start + i * of.stride;
    }
    uintptr_t strays = 0;
    for (int64_t i = 1; i < count; ++i) strays |= rows[i] - rows[i - 1] - of.stride;
    strided = strays == 0;
  }

  const TileSide* side;
  int64_t row_bytes;
  int64_t count;
  bool strided;
  uintptr_t rows[kBandTokens];
};

// Presents each head's share of each band of a side, and prefetches a share of the next band.
class BandReader {
 public:
  BandReader(const TileSide& side, int64_t heads, int64_t dim, int64_t tokens)
      : heads_(heads), dim_(dim), tokens_(tokens) {
    share_.stride = side.stride;
    share_.encoding = side.encoding;
    next_->Locate(side, dim, 0, tokens);
  }

  // Steps to the band at `first`, and returns its tokens. The last is followed by the band of
  // `then` at `then_first`.
  int64_t Advance(int64_t first, const TileSide& then, int64_t then_dim, int64_t then_first) {
    std::swap(band_, next_);
    first + kBandTokens < tokens_ ? next_->Locate(*band_->side, dim_, first + kBandTokens, tokens_)
                                  : next_->Locate(then, then_dim, then_first, then_first + tokens_);
    const TileSide& ahead = *next_->side;
    const bool one_run =
        ahead.head_step == next_->row_bytes && ahead.stride == heads_ * next_->row_bytes;
    ahead_step_ = ahead.head_step * (one_run ? kBandTokens : 1);
    share_.ahead_stride = one_run ? next_->row_bytes : ahead.stride;
    return band_->count;
  }

  // Tokens outside `seen` read as zeros. The result lasts until the next call.
  HWY_INLINE const TileSide& Read(int64_t head, TokenBits seen) {
    const int64_t offset = head * band_->side->head_step;
    if (band_->strided && next_->strided && std::countr_one(seen) >= band_->count) {
      share_.listed = nullptr;
      share_.rows = RowAt(band_->rows[0] + offset);
      share_.ahead =
          static_cast<intptr_t>(next_->rows[0] + head * ahead_step_ - band_->rows[0] - offset);
    } else {
      for (int64_t i = 0; i < kBandTokens; ++i) {
        listed_[i] = (seen >> i & 1) != 0 ? RowAt(band_->rows[i] + offset) : BlankRow();
        listed_[kBandTokens + i] = RowAt(next_->rows[i] + head * next_->side->head_step);
      }
      share_.listed = listed_;
      share_.ahead = kBandTokens;
    }
    return share_;
  }

 private:
  int64_t heads_;
  int64_t dim_;
  int64_t tokens_;
  Band bands_[2] = {};
  Band* band_ = bands_;
  Band* next_ = bands_ + 1;
  int64_t ahead_step_ = 0;  // From one head's share of the next band to another's.
  TileSide share_;
  const uint8_t* listed_[2 * kBandTokens] = {};
};

// Multiplies a head's `count` rows of 64 by its scales, or by 0 where a token is not seen.
void ScaleHead(const TileSide& side, int64_t head, TokenBits seen, float* rows, int64_t count) {
  TileSide own = side;
  own.float_scales += head * kTileTokens;
  HWY_ALIGN float scales[kTileTokens];
  LoadScales(own, true, scales);
  KeepOnly(seen, 0, scales);
  for (int64_t i = 0; i < count * kTileTokens; i += kLanes)
    StoreFloats(hn::Mul(LoadFloats(rows + i), LoadFloats(scales + i % kTileTokens)), rows + i);
}

}  // namespace

void SweepKeys(const Tile& tile, const Product& scores, int64_t value_dim, float* staged) {
  const int64_t tokens = scores.columns;
  BandReader reader(tile.keys, tile.heads, scores.steps, tokens);
  Product part = scores;
  part.rows = scores.rows / tile.heads;
  for (int64_t first = 0; first < tokens; first += kBandTokens) {
    part.columns = reader.Advance(first, tile.values, value_dim, 0);
    for (int64_t head = 0; head < tile.heads; ++head) {
      part.a = static_cast<const float*>(scores.a) + head * part.rows * part.a_stride;
      part.c = scores.c + head * part.rows * kTileTokens + first;
      MultiplyKeysDirect(part, reader.Read(head, ~TokenBits{0}), staged);
    }
  }
  for (int64_t head = 0; tile.keys.scaled() && head < tile.heads; ++head)
    ScaleHead(tile.keys, head, ~TokenBits{0}, scores.c + head * part.rows * kTileTokens, part.rows);
}

void SweepValues(const Tile& tile, const Product& outputs, float* weights, const TokenBits* seen,
                 int64_t key_dim, float* staged) {
  const int64_t tokens = outputs.steps;
  BandReader reader(tile.values, tile.heads, outputs.columns, tokens);
  Product part = outputs;
  part.rows = outputs.rows / tile.heads;
  TokenBits seen_by_head[kMostTileHeads] = {};
  for (int64_t head = 0; head < tile.heads; ++head) {
    for (int64_t row = 0; row < part.rows; ++row) seen_by_head[head] |= *seen++;
    if (!tile.values.scaled()) continue;
    ScaleHead(tile.values, head, seen_by_head[head], weights + head * part.rows * kTileTokens,
              part.rows);
  }
  for (int64_t first = 0; first < tokens; first += kBandTokens) {
    part.steps = reader.Advance(first, tile.keys, key_dim, kTileTokens);
    for (int64_t head = 0; head < tile.heads; ++head) {
      const int64_t row = head * part.rows;
      part.a = weights + row * kTileTokens + first;
      part.c = outputs.c + row * part.c_stride;
      MultiplyValuesDirect(part, reader.Read(head, seen_by_head[head] >> first), staged);
    }
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
