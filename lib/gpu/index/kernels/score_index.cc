#include "gpu/index/kernels/scanner.h"

namespace kvs::gpu {
namespace {

template <uint32_t kScan>
struct ScoreIndexKernel : KernelOf<ScoreIndexParams, kScanThreads, kScan> {
  struct Slots {
    ScanSlots scan;
    float* outputs[kScanRows];  // Each row's score of the first held token, or null past the rows.
  };

  static constexpr int kSharedBytes = sizeof(Slots);
  static constexpr int kOccupancy = 2;  // With more it spills on some architectures.

  static KVS_DEVICE void Prepare(const ScoreIndexParams& params, int first_row,
                                 Scanner<kScan>& scanner) {
    scanner.Prepare(false, [&](int row, int lane) {
      const bool real = first_row + row < params.rows;
      const int query = (first_row + row) / params.group;
      const int64_t head = BlockY() * params.group + (first_row + row) % params.group;
      const int dim = params.index.layer.key_dim;
      const int64_t first = query * params.queries.row_floats + head * dim;
      for (int i = lane; i < dim; i += 32) {
        scanner.Put(row, i, real ? params.queries.plain[first + i] : 0,
                    real ? params.queries.coded[first + i] : 0);
      }
      if (lane != 0) return;
      const int64_t freed = params.scores.shape[2] - params.held;
      Shared<Slots>()->outputs[row] =
          real ? reinterpret_cast<float*>(params.scores.At(query, head, freed)) : nullptr;
    });
  }

  static KVS_DEVICE void Store(const ScanScores& scores, int64_t first, int64_t held) {
    KVS_UNROLL
    for (int row = 0; row < kScanRows; ++row) {
      float* output = Shared<Slots>()->outputs[row];
      if (output == nullptr) continue;
      if (first + 4 <= held && reinterpret_cast<uintptr_t>(output) % sizeof(RowQuad) == 0) {
        Write(RowQuad{{scores[0][row], scores[1][row], scores[2][row], scores[3][row]}},
              output + first);
        continue;
      }
      KVS_UNROLL
      for (int token = 0; token < 4; ++token) {
        if (first + token < held) output[first + token] = scores[token][row];
      }
    }
  }

  // Scores the span's unsealed pages exactly, one at a time, with a thread for each token and row.
  static KVS_DEVICE void ScoreUnsealed(const ScoreIndexParams& params, int64_t first,
                                       const Scanner<kScan>& scanner) {
    const LayerView& layer = params.index.layer;
    const PageKindView& kind = layer.unsealed();
    const int row = ThreadIndex() % kScanRows;
    const int slot = ThreadIndex() / kScanRows;
    float* output = Shared<Slots>()->outputs[row];
    const int64_t end = std::min(first + kSpanTokens, int64_t{params.held});
    for (int64_t token = first + slot; token < end && output != nullptr; token += kPageTokens) {
      const PageRef page = params.index.table[(params.first_held + token) / kPageTokens];
      if (page.sealed()) continue;
      const uint8_t* key = layer.HeadBlock(page, params.index.first_head + BlockY()) +
                           kind.layout.keys.rows + slot * kind.layout.keys.row_bytes;
      float sum = 0;
      for (int i = 0; i < layer.key_dim; ++i)
        sum = fmaf(scanner.Plain(i)[row], ReadFloat(kind.keys.type(), key, i), sum);
      output[token] = sum;
    }
  }

  static KVS_DEVICE void HideFreed(const ScoreIndexParams& params, int share) {
    const int64_t freed = params.scores.shape[2] - params.held;
    for (float* output : Shared<Slots>()->outputs) {
      for (int64_t token = int64_t{share} * kScanThreads + ThreadIndex();
           token < freed && output != nullptr;
           token += int64_t{params.share.launched} * kScanThreads)
        output[token - freed] = -kInfinity;
    }
  }

  static KVS_DEVICE void Run(const ScoreIndexParams& params) {
    const int quads = (params.rows + kScanRows - 1) / kScanRows;
    const int share = BlockX() / quads;
    const IndexPages& index = params.index;
    Scanner<kScan> scanner(index.layer, kSharedBytes);
    Prepare(params, BlockX() % quads * kScanRows, scanner);
    HideFreed(params, share);
    for (int64_t span = int64_t{share} * kSpanTokens; span < params.held;
         span += int64_t{params.share.launched} * kSpanTokens) {
      const int64_t first = span + int64_t{4} * ThreadIndex();
      // All of a page's lanes take part, even those past the last token.
      const PageRef page = RoundDown(first, kPageTokens) < params.held
                               ? index.Page((params.first_held + first) / kPageTokens)
                               : PageRef();
      const bool coded = page.exists() && page.sealed();
      ScanScores scores;
      scanner.Score(coded ? index.layer.HeadBlock(page, index.first_head + BlockY()) : nullptr,
                    scores);
      if (coded) Store(scores, first, params.held);
      if (index.table.given()) ScoreUnsealed(params, span, scanner);
    }
  }
};

const ScanKernelList<ScoreIndexKernel> kScoreIndexKernels;

}  // namespace
}  // namespace kvs::gpu
