// Flash attention of one block of query rows over a source of tiles. Keys and values are handled
// apart, so any pair of formats runs at the speed of its two halves.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "cpu/simd/columns.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/products.h"
#include "cpu/simd/softmax.h"
#include "cpu/simd/staging.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr float kLog2E = std::numbers::log2e_v<float>;
constexpr float kLargestSum = 0x1.fp30F;  // Of integer products, with room for rounding.
constexpr int64_t kCodedWeightStride = kTileTokens / 2;

constexpr std::array<float, kChunkRows> Filled(float value) {
  std::array<float, kChunkRows> array{};
  array.fill(value);
  return array;
}
constexpr std::array<float, kChunkRows> kZeros = Filled(0);
constexpr std::array<float, kChunkRows> kOnes = Filled(1);

bool IsRotated(const TileSide& side) { return Format{side.encoding}.fib(); }

// Rounds a rotated query in place to the keys' integers, in staging.h's order.
void QuantiseQuery(const CpuCodec& codec, float* query, float* temporary, float& gain,
                   float& offset) {
  const int64_t dim = codec.codec().dim;
  const bool words = codec.arithmetic() == Arithmetic::kInt16;
  Floats largest = Splat(1e-30F);
  Floats total = largest;
  for (int64_t i = 0; i < dim; i += kLanes) {
    largest = hn::Max(largest, hn::Abs(LoadFloats(query + i)));
    total = hn::Add(total, hn::Abs(LoadFloats(query + i)));
  }
  const float factor =
      std::min((words ? 32767.0F : 127.0F) / MaxOf(largest),
               kLargestSum / static_cast<float>(codec.largest_staged) / SumOf(total));
  auto* rounded = reinterpret_cast<int32_t*>(temporary);
  Ints sum = hn::Zero(kI32);
  for (int64_t i = 0; i < dim + kMaxLanes; i += kLanes) {
    const Ints lanes =
        i < dim ? hn::NearestInt(hn::Mul(LoadFloats(query + i), Splat(factor))) : hn::Zero(kI32);
    hn::StoreU(lanes, kI32, rounded + i);
    sum = hn::Add(sum, lanes);
  }
  gain = codec.staged_size / factor;
  offset = words ? 0 : -gain * kKeyByteBias * SumOf(hn::ConvertTo(kF32, sum));

  const int64_t planes = words ? 2 : codec.codec().format.block_size;
  const int64_t per_lane = words ? 2 : 4;
  const int bits = words ? 16 : 8;
  for (int64_t first = 0; first < dim; first += per_lane * planes) {
    for (int64_t plane = 0; plane < planes; ++plane) {
      uint32_t lane = 0;
      for (int64_t i = per_lane - 1; i >= 0; --i) {
        lane = lane << bits |
               (LoadUnaligned<uint32_t>(rounded + first + i * planes + plane) & ((1U << bits) - 1));
      }
      StoreUnaligned(lane, query++);
    }
  }
}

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
      Score(tile, next, chunk);
      // Values are staged as late as can be, since keys and values may not both fit in the cache.
      if (!values_ready_) PrepareValues(tile, next);
      switch (ArithmeticOf(tile.values.encoding)) {
        case Arithmetic::kFloat:
          Weigh<Arithmetic::kFloat>(tile, chunk);
          break;
        case Arithmetic::kInt8:
          Weigh<Arithmetic::kInt8>(tile, chunk);
          break;
        case Arithmetic::kInt16:
          Weigh<Arithmetic::kInt16>(tile, chunk);
          break;
      }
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
    for (const uint8_t* scales : {next.keys.scales, next.values.scales}) {
      for (int64_t at = 0; scales != nullptr && at < kTileTokens * kScaleBytes; at += kCacheLine)
        Prefetch(scales + at);
    }
    for (int64_t at = 0; next.keys.mean != nullptr && at < int64_t{2} * block_.key_dim;
         at += kCacheLine) {
      Prefetch(next.keys.mean + at);
    }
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
    const FloatRows rows{buffers_.temporary, buffers_.wide_stride, kLanes};
    for (int64_t token = 0; token < tile.count; token += kLanes) {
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
    if (ReadsDirectly(keys, block_.key_dim)) return MultiplyKeysDirect(product, keys, next.keys);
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

  HWY_INLINE float MeanScore(int64_t row) const {
    const float* query = buffers_.queries + row * buffers_.query_stride;
    Floats sum = hn::Zero(kF32);
    for (int64_t i = 0; i < block_.key_dim; i += kLanes) {
      sum = hn::MulAdd(LoadFloats(query + i), LoadFloats(buffers_.key_mean + i), sum);
    }
    return SumOf(sum);
  }

  // Turns the chunk's products into weights in the values' arithmetic.
  template <Arithmetic kArithmetic>
  void Weigh(const Tile& tile, const Chunk& chunk) {
    float mean_scores[kChunkRows];
    for (int64_t r = 0; r < chunk.rows; ++r) {
      mean_scores[r] = tile.keys.mean != nullptr ? MeanScore(chunk.first_row + r) : 0;
    }
    for (int64_t r = 0; r < chunk.rows; ++r) {
      const int64_t row = chunk.first_row + r;
      float* scores = buffers_.scores + r * kTileTokens;
      TileRow v;
      Load(scores, v);
      if (tile.keys.scales != nullptr) {
        KVS_UNROLL
        for (int64_t i = 0; i < kTileVectors; ++i) {
          v[i] = hn::MulAdd(v[i], LoadFloats(key_scales_ + i * kLanes), Splat(mean_scores[r]));
        }
      }
      if (block_.softcap != 0) {
        Store(v, scores);
        SoftCap(scores, block_.softcap * kLog2E);
        Load(scores, v);
      }
      const int64_t begin = block_.rows[row].begin - tile.position;
      const int64_t end = std::min<int64_t>(block_.rows[row].end - tile.position, tile.count);
      if (begin > 0 || end < kTileTokens) Hide(v, begin, end);
      keep_[r] = Exponentiate(v, state_.max[row], buffers_.lane_sums + row * kLanes);

      if (tile.values.mean != nullptr) {
        Floats sum = hn::Zero(kF32);
        KVS_UNROLL
        for (const Floats& weight : v) sum = hn::Add(sum, weight);
        tile_sums_[r] = SumOf(sum);
      }
      if (tile.values.scales != nullptr) {
        KVS_UNROLL
        for (int64_t i = 0; i < kTileVectors; ++i)
          v[i] = hn::Mul(v[i], LoadFloats(value_scales_ + i * kLanes));
      }
      if constexpr (kArithmetic == Arithmetic::kFloat) {
        Store(v, scores);
      } else {
        const CpuCodec& codec = *tile.values.codec;
        int32_t* packed = buffers_.coded_weights + r * kCodedWeightStride;
        gains_[r] =
            codec.staged_size *
            (kArithmetic == Arithmetic::kInt8
                 ? QuantiseWeights<4>(v, 255, packed)
                 : QuantiseWeights<2>(
                       v, kLargestSum / kTileTokens / static_cast<float>(codec.largest_staged),
                       packed));
      }
    }
  }

  static HWY_INLINE void Load(const float* from, TileRow& v) {
    KVS_UNROLL
    for (int64_t i = 0; i < kTileVectors; ++i) v[i] = LoadFloats(from + i * kLanes);
  }

  static HWY_INLINE void Store(const TileRow& v, float* to) {
    KVS_UNROLL
    for (int64_t i = 0; i < kTileVectors; ++i) StoreFloats(v[i], to + i * kLanes);
  }

  void Accumulate(const Tile& tile, const Tile& next, const Chunk& chunk) const {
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
      product.a = buffers_.coded_weights;
      product.a_stride = kCodedWeightStride;
      product.steps = kTileTokens / (arithmetic == Arithmetic::kInt8 ? 4 : 2);
      product.gain = gains_;
    }
    if (ReadsDirectly(values, value_columns_)) {
      MultiplyValuesDirect(product, values, next.values);
    } else {
      MultiplyStaged(operands, product, buffers_.staged_values,
                     AttendBuffers::OddLines(value_columns_));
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
    if (const int64_t k = codec.format.block_size;
        k > 1 && rotated_codec_->arithmetic() != Arithmetic::kFloat) {
      const int64_t columns = PlaneColumns(codec);
      const int64_t blocks = codec.blocks();
      for (int64_t row = 0; row < rows.count; ++row) {
        std::copy_n(rows.Row(row), columns * k, buffers_.temporary);
        for (int64_t plane = 0; plane < k; ++plane) {
          for (int64_t code = 0; code < blocks; ++code)
            rows.Row(row)[code * k + plane] = buffers_.temporary[plane * columns + code];
        }
      }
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
