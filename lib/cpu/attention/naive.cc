// Attention as it is defined: every score, a softmax, then the product with the values. It decodes
// each token and shares no arithmetic with the general kernel, so that each can check the other.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/attention/query_rows.h"
#include "cpu/attention/query_turner.h"
#include "cpu/attention/select_kernel.h"
#include "cpu/attention/sources/request_tiles.h"

namespace kvs::cpu {
namespace {

struct NaiveBuffers {
  // For `rows` query rows over a range of `tokens`.
  NaiveBuffers(Arena& arena, const LayerStorage& layer, int64_t rows, int64_t tokens)
      : score_stride(tokens + int64_t{2} * kTileTokens),
        scores(arena.Take<float>(rows * score_stride)),
        token_stride(WideStride(std::max(layer.key_dim, layer.value_dim))),
        decoded(arena.Take<float>(kTileTokens * token_stride)),
        sums(arena.Take<double>(rows * layer.value_dim)) {}

  int64_t score_stride;
  float* scores;  // [rows, score_stride], from the start of the range's first page.
  int64_t token_stride;
  float* decoded;  // [64, token_stride]
  double* sums;    // [rows, value_dim]
};

class NaiveAttention {
 public:
  NaiveAttention(const PageRun& run, const AttendBuffers& buffers, Arena scratch)
      : kernels_(run.kernels),
        args_(run.args),
        buffers_(buffers),
        naive_(scratch, *args_.layer, buffers.queries.rows, run.range.size()),
        masks_(MasksOf(kernels_, args_, buffers.row_masks)),
        rows_(buffers.queries.rows),
        origin_(RoundDown(run.range.begin, kTileTokens)) {
    std::fill_n(naive_.scores, rows_ * naive_.score_stride, -kInfinity);
    std::fill_n(naive_.sums, rows_ * buffers.value_dim, 0.0);
  }

  void Score(const Tile& tile) const {
    const int64_t dim = args_.layer->key_dim;
    const FloatRows keys = Decode(tile, tile.keys, dim, true);
    const double cap = args_.logits.softcap;
    for (int64_t row = 0; row < rows_; ++row) {
      const float* query = buffers_.queries.plain + row * buffers_.queries.stride;
      TokenBits seen = TokensWithin(tile, buffers_.visible[row]);
      float bias[kTileTokens] = {};
      if (masks_) seen = masks_->Seen(tile, row, seen);
      if (masks_ && masks_->biased()) masks_->Bias(tile, row, bias);
      for (; seen != 0; seen &= seen - 1) {
        const int token = std::countr_zero(seen);
        double score = std::inner_product(query, query + dim, keys.Row(token), 0.0);
        if (cap != 0) score = cap * std::tanh(score / cap);
        Scores(row, tile)[token] = static_cast<float>(score + bias[token]);
      }
    }
  }

  void Softmax() const {
    for (int64_t row = 0; row < rows_; ++row) {
      const std::span scores(naive_.scores + row * naive_.score_stride, naive_.score_stride);
      float max = -kF32Max;
      for (const float score : scores) max = std::max(max, score);
      for (float& score : scores) score = std::exp2(score - max);
      buffers_.state.max[row] = max;
      buffers_.state.sum[row] =
          static_cast<float>(std::accumulate(scores.begin(), scores.end(), 0.0));
      buffers_.state.sampled_sum[row] = 0;
    }
  }

  void AccumulateValues(const Tile& tile) const {
    const int64_t dim = buffers_.value_dim;
    const FloatRows values = Decode(tile, tile.values, dim, tile.values_share_means);
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t token = 0; token < tile.count; ++token) {
        const double weight = Scores(row, tile)[token];
        for (int64_t i = 0; weight != 0 && i < dim; ++i)
          naive_.sums[row * dim + i] += weight * values.Row(token)[i];
      }
    }
  }

  void Finish() const {
    const int64_t dim = buffers_.value_dim;
    for (int64_t row = 0; row < rows_; ++row) {
      std::transform(naive_.sums + row * dim, naive_.sums + (row + 1) * dim,
                     buffers_.state.output + row * buffers_.state.stride,
                     [](double sum) { return static_cast<float>(sum); });
    }
  }

 private:
  float* Scores(int64_t row, const Tile& tile) const {
    return naive_.scores + row * naive_.score_stride + tile.position - origin_;
  }

  FloatRows Decode(const Tile& tile, const TileSide& side, int64_t dim, bool centred) const {
    const FloatRows rows{naive_.decoded, naive_.token_stride, tile.count};
    float* temporary = buffers_.scoring.temporary;
    for (int64_t token = 0; token < tile.count; ++token) {
      side.rotated()
          ? side.codec->ExpandRow(side.Row(token), rows.Row(token))
          : kernels_.widen(Format{side.encoding}.type(), side.Row(token), dim, rows.Row(token));
    }
    if (side.rotated()) kernels_.rotate(side.codec->codec().rotation, true, rows, temporary);
    std::fill_n(temporary, dim, 0.0F);
    if (centred && !tile.means.empty())
      kernels_.widen(tile.mean_type, tile.means[0].mean, dim, temporary);
    // The rows are of one request, so they have the same divisors.
    const float* divisors = centred && side.rotated() ? buffers_.queries.divisors[0] : nullptr;
    for (int64_t token = 0; token < tile.count; ++token) {
      float scale = side.float_scales != nullptr ? side.float_scales[token] : 1;
      if (side.scales != nullptr) scale = LoadFloat(Type::kBf16, side.scales + token * kScaleBytes);
      for (int64_t i = 0; i < dim; ++i)
        rows.Row(token)[i] = TimesDivisor(rows.Row(token)[i] * scale, divisors, i) + temporary[i];
    }
    return rows;
  }

  const Kernels& kernels_;
  const AttentionArgs& args_;
  const AttendBuffers& buffers_;
  const NaiveBuffers naive_;
  std::optional<RowMasks> masks_;
  int64_t rows_;
  int64_t origin_;
};

int64_t NaiveScratchBytes(const LayerStorage& layer, int64_t rows, int64_t tokens) {
  return BytesFor<NaiveBuffers>(layer, rows, tokens);
}

Visible AttendNaively(const PageRun& run, const AttendBuffers& buffers, Arena scratch) {
  const NaiveAttention attention(run, buffers, scratch);
  RequestTiles keys(run.args, run.request, run.head, run.range, 0, run.gather);
  AttendBuffers turned = buffers;
  turned.rope = &run.args.rope;
  QueryTurner turner;
  while (const Tile* tile = keys.Next()) {
    turner.TurnFor(*tile, turned);
    attention.Score(*tile);
  }
  attention.Softmax();
  RequestTiles values(run.args, run.request, run.head, run.range, 0, run.gather);
  while (const Tile* tile = values.Next()) attention.AccumulateValues(*tile);
  attention.Finish();
  return run.range;
}

}  // namespace

const SpecialisedKernel kNaiveKernel{"naive", NaiveScratchBytes, AttendNaively};

}  // namespace kvs::cpu
