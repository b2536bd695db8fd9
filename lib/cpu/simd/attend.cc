// Flash attention of one block of query rows over a source of tiles. Keys and values are handled
// apart, so any pair of formats runs at the speed of its two halves.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "cpu/simd/columns.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/products.h"
#include "cpu/simd/quantise.h"
#include "cpu/simd/softmax.h"
#include "cpu/simd/staging.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr float kLog2E = std::numbers::log2e_v<float>;

constexpr std::array<float, kChunkRows> Filled(float value) {
  std::array<float, kChunkRows> array{};
  array.fill(value);
  return array;
}
constexpr std::array<float, kChunkRows> kZeros = Filled(0);
constexpr std::array<float, kChunkRows> kOnes = Filled(1);

bool IsRotated(const TileSide& side) { return Format{side.encoding}.fib(); }

class BlockAttention {
 public:
  BlockAttention(const QueryBlock& block, const AttendBuffers& buffers, const PartialState& state)
      : block_(block), buffers_(buffers), state_(state) {
    const Floats scale = Splat(block.scale * kLog2E);
    for (int64_t row = 0; row < block.row_count; ++row) {
      float* query = buffers.queries + row * buffers.query_stride;
      std::fill_n(query + block.key_dim, kMaxLanes, 0.0F);
      Widen(block.type, block.rows[row].query, block.key_dim, query);
      for (int64_t i = 0; i < block.key_dim; i += kLanes)
        StoreFloats(hn::Mul(LoadFloats(query + i), scale), query + i);
    }
    std::fill_n(buffers.key_mean + block.key_dim, kMaxLanes, 0.0F);
    std::fill_n(state.output, block.row_count * state.stride, 0.0F);
    std::fill_n(state.max, block.row_count, -kF32Max);
    std::fill_n(buffers.lane_sums, block.row_count * kLanes, 0.0F);
  }

  void Add(const Tile& tile, const Tile& next) {
    PrefetchSmallParts(next);
    PrepareKeys(tile, next);
    for (int64_t first = 0; first < block_.row_count; first += kChunkRows) {
      Chunk chunk{first, std::min<int64_t>(kChunkRows, block_.row_count - first),
                  VisibleTokens(tile, first)};
      if (chunk.tokens == 0) continue;
      if (tile.keys.mean != nullptr) ScoreMean(chunk, mean_scores_);
      Score(tile, next, chunk);
      // Only now, because a lone chunk stages values where its keys were.
      if (!values_ready_) PrepareValues(tile, next);
      Weigh(tile, chunk);
      Accumulate(tile, next, chunk);
    }
    values_ready_ = false;
  }

  void Finish() {
    LeaveRotatedSpace();
    for (int64_t row = 0; row < block_.row_count; ++row) {
      state_.sum[row] = SumOf(LoadFloats(buffers_.lane_sums + row * kLanes));
    }
  }

 private:
  struct Chunk {
    int64_t first_row;
    int64_t rows;
    int64_t tokens;  // None of its rows sees the tile's later tokens.
  };

  int64_t VisibleTokens(const Tile& tile, int64_t first_row) const {
    int64_t tokens = 0;
    for (int64_t row = first_row; row < std::min<int64_t>(first_row + kChunkRows, block_.row_count);
         ++row) {
      if (block_.rows[row].begin >= tile.position + tile.count) continue;
      tokens = std::max(tokens, block_.rows[row].end - tile.position);
    }
    return std::min<int64_t>(tokens, tile.count);
  }

  bool ReadsDirectly(const TileSide& side, int64_t dim) const {
    return !IsRotated(side) && block_.row_count <= kMostDirectRows && dim % kLanes == 0;
  }

  void PrefetchSmallParts(const Tile& next) const {
    if (next.keys.scales != nullptr)
      Prefetch(AddressOf(next.keys.scales), kTileTokens * kScaleBytes);
    if (next.values.scales != nullptr)
      Prefetch(AddressOf(next.values.scales), kTileTokens * kScaleBytes);
    if (next.keys.mean != nullptr) Prefetch(AddressOf(next.keys.mean), int64_t{2} * block_.key_dim);
  }

  void LoadScales(const TileSide& side, int64_t dim, float* scales) const {
    if (side.scales == nullptr) return;
    const Floats factor =
        Splat(side.encoding == Encoding::kFp8 && ReadsDirectly(side, dim) ? kFp8Shortfall : 1);
    for (int64_t at = 0; at < kTileTokens; at += kLanes) {
      StoreFloats(hn::Mul(LoadAs<Type::kBf16>(kF32, side.scales + at * kScaleBytes), factor),
                  scales + at);
    }
  }

  void RotateQueries(const CpuCodec& codec) {
    const FloatRows rows{buffers_.coded_queries, buffers_.query_stride, block_.row_count};
    for (int64_t row = 0; row < rows.count; ++row) {
      std::copy_n(buffers_.queries + row * rows.stride, block_.key_dim + kMaxLanes, rows.Row(row));
    }
    Rotate(codec.codec().rotation, false, rows, buffers_.temporary);
    for (int64_t row = 0; row < rows.count && codec.arithmetic() != Arithmetic::kFloat; ++row) {
      QuantiseQuery(codec, rows.Row(row), buffers_.temporary, buffers_.query_gains[row],
                    buffers_.query_offsets[row]);
    }
    queries_rotated_ = true;
  }

  void PrepareKeys(const Tile& tile, const Tile& next) {
    const TileSide& keys = tile.keys;
    if (IsRotated(keys) && !queries_rotated_) RotateQueries(*keys.codec);
    LoadScales(keys, block_.key_dim, key_scales_);
    if (keys.mean != nullptr) Widen(tile.mean_type, keys.mean, block_.key_dim, buffers_.key_mean);
    if (ReadsDirectly(keys, block_.key_dim)) return;
    if (ArithmeticOf(keys.encoding) != Arithmetic::kFloat)
      return StageCodedKeys(keys, next.keys, buffers_.staged_keys);
    for (int64_t token = 0; token < tile.count; token += kLanes) {
      const FloatRows rows{buffers_.temporary, buffers_.wide_stride,
                           static_cast<int>(std::min(kLanes, tile.count - token))};
      StageFloatRows(keys, next.keys, token, block_.key_dim, rows);
      RowsToColumns(rows, block_.key_dim, buffers_.staged_keys + token,
                    AttendBuffers::kStagedKeyStride);
    }
  }

  void PrepareValues(const Tile& tile, const Tile& next) {
    const TileSide& values = tile.values;
    values_ready_ = true;
    value_columns_ = block_.value_dim;
    if (!IsRotated(values)) {
      LeaveRotatedSpace();
    } else {
      if (rotated_codec_ == nullptr)
        std::fill_n(buffers_.rotated_output, block_.row_count * buffers_.wide_stride, 0.0F);
      rotated_codec_ = values.codec;
      const Codec& codec = values.codec->codec();
      const bool coded = values.codec->arithmetic() != Arithmetic::kFloat;
      value_columns_ = coded ? PlaneColumns(codec) * codec.format.block_size : codec.dim;
    }
    LoadScales(values, value_columns_, value_scales_);
    if (ReadsDirectly(values, value_columns_)) return;
    const FloatRows staged{buffers_.staged_values, AttendBuffers::OddLines(value_columns_),
                           tile.count};
    if (ArithmeticOf(values.encoding) == Arithmetic::kFloat) {
      StageFloatRows(values, next.values, 0, value_columns_, staged);
    } else {
      StageCodedValues(values, next.values, staged.data, staged.stride);
    }
  }

  void Score(const Tile& tile, const Tile& next, const Chunk& chunk) const {
    const TileSide& keys = tile.keys;
    const float* queries = IsRotated(keys) ? buffers_.coded_queries : buffers_.queries;
    Product product{.a = queries + chunk.first_row * buffers_.query_stride,
                    .a_stride = buffers_.query_stride,
                    .c = buffers_.scores,
                    .c_stride = kTileTokens,
                    .rows = chunk.rows,
                    .steps = block_.key_dim,
                    .columns = chunk.tokens,
                    .gain = kOnes.data(),
                    .offset = kZeros.data(),
                    .keep = nullptr};
    if (ReadsDirectly(keys, block_.key_dim)) {
      if (keys.encoding != Encoding::kFp8) return MultiplyKeysDirect(product, keys, next.keys);
      const TileSide halves =
          StageFp8AsF16(keys, next.keys, chunk.tokens, block_.key_dim, buffers_.staged_keys);
      return MultiplyKeysDirect(product, halves, halves);
    }
    Operands operands = Operands::kFloats;
    if (const Arithmetic arithmetic = ArithmeticOf(keys.encoding);
        arithmetic != Arithmetic::kFloat) {
      operands = arithmetic == Arithmetic::kInt8 ? Operands::kKeyBytes : Operands::kWords;
      product.steps = KeySteps(*keys.codec);
      product.gain = buffers_.query_gains + chunk.first_row;
      product.offset = buffers_.query_offsets + chunk.first_row;
    }
    MultiplyStaged(operands, product, buffers_.staged_keys, AttendBuffers::kStagedKeyStride);
  }

  // The queries' products with the keys' mean, four rows at a time.
  void ScoreMean(const Chunk& chunk, float* scores) const {
    for (int64_t first = 0; first < chunk.rows; first += 4) {
      const float* queries[4];
      Floats sums[4];
      for (int64_t r = 0; r < 4; ++r) {
        queries[r] = buffers_.queries + (chunk.first_row + std::min(first + r, chunk.rows - 1)) *
                                            buffers_.query_stride;
        sums[r] = hn::Zero(kF32);
      }
      for (int64_t i = 0; i < block_.key_dim; i += kLanes) {
        const Floats mean = LoadFloats(buffers_.key_mean + i);
        for (int r = 0; r < 4; ++r) sums[r] = hn::MulAdd(LoadFloats(queries[r] + i), mean, sums[r]);
      }
      hn::StoreU(JoinEach<Adding>(sums), kQuad, scores + first);
    }
  }

  // Turns the chunk's products into weights, which carry the values' scales.
  HWY_NOINLINE void Weigh(const Tile& tile, const Chunk& chunk) {
    for (int64_t r = 0; r < chunk.rows; ++r) {
      const int64_t row = chunk.first_row + r;
      float* scores = buffers_.scores + r * kTileTokens;
      if (tile.keys.scales != nullptr) {
        const Floats mean_score = Splat(tile.keys.mean != nullptr ? mean_scores_[r] : 0);
        KVS_UNROLL
        for (int64_t i = 0; i < kTileTokens; i += kLanes) {
          StoreFloats(hn::MulAdd(LoadFloats(scores + i), LoadFloats(key_scales_ + i), mean_score),
                      scores + i);
        }
      }
      if (block_.softcap != 0) SoftCap(scores, block_.softcap * kLog2E);
      const int64_t begin = block_.rows[row].begin - tile.position;
      const int64_t end = std::min<int64_t>(block_.rows[row].end - tile.position, tile.count);
      if (begin > 0 || end < kTileTokens) Hide(scores, begin, end);
      keep_[r] = RaiseMaximum(scores, state_.max[row]);
    }
    for (int64_t r = 0; r < chunk.rows; ++r) {
      const int64_t row = chunk.first_row + r;
      float* scores = buffers_.scores + r * kTileTokens;
      const Floats sum = tile.values.scales != nullptr
                             ? Exponentiate<true>(scores, state_.max[row], value_scales_)
                             : Exponentiate<false>(scores, state_.max[row], nullptr);
      float* lane_sums = buffers_.lane_sums + row * kLanes;
      StoreFloats(hn::MulAdd(LoadFloats(lane_sums), Splat(keep_[r]), sum), lane_sums);
      if (tile.values.mean != nullptr) tile_sums_[r] = SumOf(sum);
    }
  }

  void Accumulate(const Tile& tile, const Tile& next, const Chunk& chunk) {
    const TileSide& values = tile.values;
    const int64_t stride = IsRotated(values) ? buffers_.wide_stride : state_.stride;
    float* output = IsRotated(values) ? buffers_.rotated_output : state_.output;
    Product product{.a = buffers_.scores,
                    .a_stride = kTileTokens,
                    .c = output + chunk.first_row * stride,
                    .c_stride = stride,
                    .rows = chunk.rows,
                    .steps = chunk.tokens,
                    .columns = value_columns_,
                    .gain = kOnes.data(),
                    .offset = nullptr,
                    .keep = keep_};
    Operands operands = Operands::kFloats;
    if (const Arithmetic arithmetic = ArithmeticOf(values.encoding);
        arithmetic != Arithmetic::kFloat) {
      operands = arithmetic == Arithmetic::kInt8 ? Operands::kValueBytes : Operands::kWords;
      QuantiseWeights(*values.codec, buffers_.scores, chunk.rows, buffers_.coded_weights, gains_);
      product.a = buffers_.coded_weights;
      product.a_stride = kCodedWeightStride;
      product.steps = kTileTokens / (arithmetic == Arithmetic::kInt8 ? 4 : 2);
      product.gain = gains_;
    }
    if (!ReadsDirectly(values, value_columns_)) {
      MultiplyStaged(operands, product, buffers_.staged_values,
                     AttendBuffers::OddLines(value_columns_));
    } else if (values.encoding == Encoding::kFp8) {
      const TileSide halves =
          StageFp8AsF16(values, next.values, chunk.tokens, value_columns_, buffers_.staged_values);
      MultiplyValuesDirect(product, halves, halves);
    } else {
      MultiplyValuesDirect(product, values, next.values);
    }
    if (values.mean != nullptr) AddValueMean(chunk, IsRotated(values));
  }

  // Values that are a slice of centred keys share their mean, which is never rotated.
  void AddValueMean(const Chunk& chunk, bool rescale) const {
    for (int64_t r = 0; r < chunk.rows; ++r) {
      float* output = state_.output + (chunk.first_row + r) * state_.stride;
      for (int64_t i = 0; i < block_.value_dim; i += kLanes) {
        const Floats kept = hn::Mul(LoadFloats(output + i), Splat(rescale ? keep_[r] : 1));
        StoreFloats(hn::MulAdd(Splat(tile_sums_[r]), LoadFloats(buffers_.key_mean + i), kept),
                    output + i);
      }
    }
  }

  // Undoes the rotation of the values summed so far, and adds them to the output.
  void LeaveRotatedSpace() {
    if (rotated_codec_ == nullptr) return;
    const Codec& codec = rotated_codec_->codec();
    const FloatRows rows{buffers_.rotated_output, buffers_.wide_stride, block_.row_count};
    if (rotated_codec_->arithmetic() != Arithmetic::kFloat) {
      for (int64_t row = 0; row < rows.count; ++row)
        OrderValueColumns(codec, rows.Row(row), buffers_.temporary);
    }
    Rotate(codec.rotation, true, rows, buffers_.temporary);
    for (int64_t row = 0; row < rows.count; ++row) {
      float* output = state_.output + row * state_.stride;
      for (int64_t i = 0; i < block_.value_dim; i += kLanes) {
        StoreFloats(hn::Add(LoadFloats(output + i), LoadFloats(rows.Row(row) + i)), output + i);
      }
    }
    rotated_codec_ = nullptr;
  }

  const QueryBlock block_;
  const AttendBuffers buffers_;
  const PartialState state_;
  bool queries_rotated_ = false;
  const CpuCodec* rotated_codec_ = nullptr;  // Set while rotated_output holds sums.

  // Of the current tile.
  bool values_ready_ = false;
  int64_t value_columns_ = 0;
  HWY_ALIGN float key_scales_[kTileTokens] = {};
  HWY_ALIGN float value_scales_[kTileTokens] = {};

  // Of the current chunk's rows.
  float mean_scores_[kChunkRows] = {};
  float keep_[kChunkRows] = {};
  float gains_[kChunkRows] = {};
  float tile_sums_[kChunkRows] = {};
};

}  // namespace

void Attend(const QueryBlock& block, TileSource& source, const AttendBuffers& buffers,
            const PartialState& state) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  BlockAttention attention(block, buffers, state);
  Tile tiles[2];
  bool more = source.Next(tiles[0]);
  for (int current = 0; more; current ^= 1) {
    more = source.Next(tiles[current ^ 1]);
    attention.Add(tiles[current], tiles[more ? current ^ 1 : current]);
  }
  attention.Finish();
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
