// Products of the unrounded queries with sealed pages' means. A mean may dwarf the keys' residuals,
// so each factor is split into a high and a low bf16 term, and read from global memory.
#pragma once

#include "gpu/attention/kernels/tile_list.h"

namespace kvs::gpu {

template <class Operand, int kSteps>
struct SplitOperands {
  // Eight channels, as this lane's pairs from `first_pair` on, counted over the steps.
  KVS_DEVICE void Set(int slot, int first_pair, const Octet& octet) {
    KVS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float low = octet.values[2 * i];
      const float high = octet.values[2 * i + 1];
      const uint32_t word = PackBf16(low, high);
      const int pair = first_pair + i;
      rounded[pair / kLanePairs].Pair(slot, pair % kLanePairs) = word;
      rest[pair / kLanePairs].Pair(slot, pair % kLanePairs) = PackBf16(
          low - std::bit_cast<float>(word << 16), high - std::bit_cast<float>(word & 0xFFFF0000));
    }
  }

  Operand rounded[kSteps];
  Operand rest[kSteps];
};

// For 16 rows from `first_row`, and the means of columns RowAt(slot), which may be null.
KVS_DEVICE Sums MeanProducts(const AttentionCall& call, const Job& job, int first_row,
                             const uint8_t* const (&means)[kLaneRows]) {
  constexpr int kOctets = kLanePairs > 4 ? kLanePairs / 4 : 1;
  constexpr int kSteps = 4 * kOctets / kLanePairs;
  const bool turned = job.offset != 0;
  const int64_t stride = call.queries.strides[3];
  const uint8_t* queries[kLaneRows];
  KVS_UNROLL
  for (int slot = 0; slot < kLaneRows; ++slot) {
    const int row = first_row + RowAt(slot);
    queries[slot] = row >= job.rows.count ? nullptr
                    : turned ? reinterpret_cast<const uint8_t*>(TurnedQueryOfRow(call, job, row))
                             : QueryOfRow(call, job, row);
  }
  Sums products{};
  KVS_NO_UNROLL
  for (int first = 0; first < call.key_dim; first += kSteps * kTile) {
    SplitOperands<RowOperand, kSteps> rows;
    SplitOperands<ColumnOperand, kSteps> columns;
    KVS_UNROLL
    for (int at = 0; at < kLaneRows * kOctets; ++at) {
      const int slot = at / kOctets;
      const int channel = first + 8 * (DepthGroup() * kOctets + at % kOctets);
      Chunk mean{};
      Octet query{};
      if (channel < call.key_dim && means[slot] != nullptr)
        mean = Read<Chunk>(means[slot] + 2 * channel);
      if (channel < call.key_dim && queries[slot] != nullptr)
        query = turned ? Read<Octet>(queries[slot] + 4 * channel)
                       : ReadStrided(call.queries.type, queries[slot] + channel * stride, stride);
      rows.Set(slot, 4 * (at % kOctets), query);
      columns.Set(slot, 4 * (at % kOctets), WidenChunk(call.mean_type, mean));
    }
    KVS_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      Multiply<Type::kBf16>(products, rows.rounded[step], columns.rounded[step]);
      Multiply<Type::kBf16>(products, rows.rest[step], columns.rounded[step]);
      Multiply<Type::kBf16>(products, rows.rounded[step], columns.rest[step]);
    }
  }
  return products;
}

// [rows, kCount] logits in shared memory: one for each of the next tiles, or in a list, whose
// tokens come from any pages, for each token of one tile.
template <class T>
struct MeanScores {
  static constexpr int kCount = T::Shape().mean_tiles();

  static KVS_DEVICE float& At(const KeyPass& pass, int row, int column) {
    return Shared<float>(pass.memory.mean_scores)[row * (kCount + 1) + column];
  }

  // Every thread of the block must make the call.
  static KVS_DEVICE void Find(const AttentionCall& call, const KeyPass& pass, int tile, int tiles,
                              const TileTokens<T::kTokens>& tokens) {
    const Job& job = T::job();
    const SourceSide& keys = call.sources[kSealedPages][kKeySide];
    const auto mean_of = [&](int column) -> const uint8_t* {
      if (T::kDecode && pass.listed) {
        const int position = tokens.positions[column];
        return position < 0 ? nullptr : MeanBeside(call, tokens.rows[kKeySide][column], position);
      }
      if (tile + column >= tiles) return nullptr;
      const PageRef page = job.request.table[T::list()[tile + column] / kPageTokens];
      return keys.rows +
             (page.id() * keys.strides[0] + job.kv_head * keys.strides[2] + call.mean_offset);
    };
    KVS_NO_UNROLL
    for (int part = 0; part < (T::kDecode ? T::kColumnTiles : T::kRowTiles); ++part) {
      const int row = T::kDecode ? 0 : T::FirstRow() + part * kTile;
      const int column = T::kDecode ? T::FirstColumn() + part * kTile : 0;
      if (T::FirstChannel() > 0 || row >= job.rows.count ||
          (!pass.listed && tile + column >= tiles))
        break;
      const uint8_t* means[kLaneRows];
      KVS_UNROLL
      for (int slot = 0; slot < kLaneRows; ++slot) means[slot] = mean_of(column + RowAt(slot));
      const Sums products = MeanProducts(call, job, row, means);
      KVS_UNROLL
      for (int element = 0; element < kLaneSums; ++element) {
        At(pass, row + RowAt(RowSlot(element)), column + ColumnAt(element)) =
            products.values[element] * call.options.logits.scale;
      }
    }
    SyncBlock();
  }
};

}  // namespace kvs::gpu
