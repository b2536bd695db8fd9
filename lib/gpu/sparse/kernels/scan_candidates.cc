// Estimates each candidate's scores, and keeps them as a byte for each row.
#include "gpu/attention/kernels/attention_rows.h"
#include "gpu/index/kernels/scanner.h"
#include "gpu/primitives/turning.h"
#include "gpu/sparse/kernels/sampled_list.h"

namespace kvs::gpu {
namespace {

template <uint32_t kScan>
struct ScanCandidatesKernel : KernelOf<ScanCandidatesParams, kScanThreads, kScan> {
  static constexpr bool kMarked = (kScan & ScanCandidatesParams::kMarked) != 0;
  using OwnScanner = Scanner<kScan & ~ScanCandidatesParams::kMarked>;

  struct Slots {
    ScanSlots scan;
    RowTerms terms[kScanRows];
    int64_t reduced[kScanThreads / 32];
  };

  static constexpr int kSharedBytes = RoundUp(sizeof(Slots), 16);
  static constexpr int kOccupancy = kMarked ? 1 : 2;  // With more it spills on some architectures.
  static_assert(kSharedBytes <= kMostScanSlotBytes);

  // Rows past the last repeat it.
  static KVS_DEVICE void Prepare(const ScanCandidatesParams& params, const SampledList& list,
                                 int first_row, int32_t offset, OwnScanner& scanner) {
    scanner.Prepare(true, [&](int member, int lane) {
      const int row = first_row + member < list.rows ? first_row + member : list.rows - 1;
      const Tensor& queries = params.queries;
      const uint8_t* query = queries.At(list.request.index, list.TokenOf(row), list.HeadOf(row));
      const float* divisors = DivisorsOfHead(list.request.divisors, BlockY(), params.layer.key_dim);
      for (int i = lane; i < params.layer.key_dim; i += 32) {
        const float value =
            TurnedChannel(params.rope, offset, queries, query, i) * params.options.logits.scale;
        scanner.Put(member, i, value, TimesDivisor(value, divisors, i));
      }
      if (lane != 0 || !params.options.masks_by_tensors()) return;
      Shared<Slots>()->terms[member] = TermsOf(params.options, params.options.mask, list.request,
                                               row / list.group, list.HeadOf(row), true);
    });
  }

  static KVS_DEVICE void Adjust(const ScanCandidatesParams& params, int position,
                                ScanScores& scores) {
    if (const LogitRule& rule = params.options.logits; rule.adjusts()) {
      KVS_UNROLL
      for (RowQuad& token : scores) {
        KVS_UNROLL
        for (float& score : token.values) score = AdjustLogit(rule, score);
      }
    }
    if (!params.options.masks_by_tensors()) return;
    // One row at a time, in turn, keeps the code short without indexing registers.
    KVS_NO_UNROLL
    for (const RowTerms& terms : Shared<Slots>()->terms) {
      KVS_UNROLL
      for (int token = 0; token < 4; ++token) {
        const RowQuad quad = scores[token];
        scores[token] = {{quad[1], quad[2], quad[3],
                          WithBias(quad[0], KeyBias(params.options, terms, position + token))}};
      }
    }
  }

  // `turned` is the offset that the scanner's queries are turned for.
  static KVS_DEVICE void ScoreInRuns(const ScanCandidatesParams& params, const SampledList& list,
                                     int first_row, uint8_t* block, int32_t offset, int32_t& turned,
                                     OwnScanner& scanner, ScanScores& scores) {
    const auto score = [&](bool now) {
      ScanScores own;
      scanner.Score(now ? block : nullptr, own);
      KVS_UNROLL
      for (int token = 0; token < 4; ++token) {
        if (now) scores[token] = own[token];
      }
    };
    ForEachOffset<kScanThreads>(block != nullptr, offset, turned, Shared<Slots>()->reduced, score,
                                [&] { Prepare(params, list, first_row, turned, scanner); });
  }

  static KVS_DEVICE void Keep(const Sampling& sampling, const SampledList& list, int quad, int span,
                              const ScanScores& scores, Chunk* estimates) {
    ScanSlots& slots = Shared<Slots>()->scan;
    RowQuad largest;
    KVS_UNROLL
    for (int row = 0; row < kScanRows; ++row) {
      largest[row] =
          fmaxf(fmaxf(scores[0][row], scores[1][row]), fmaxf(scores[2][row], scores[3][row]));
    }
    slots.largest.Gather(largest, Larger());
    const float own_largest = fmaxf(slots.largest.OwnRow(Larger()), -kF32Max);
    largest = EveryRow(own_largest);

    RowQuad sums;
    Chunk bytes;
    KVS_UNROLL
    for (int token = 0; token < 4; ++token) {
      uint32_t rounded[kScanRows];
      KVS_UNROLL
      for (int row = 0; row < kScanRows; ++row) {
        const float below = scores[token][row] - largest[row];
        sums[row] = token == 0 ? FastExp2(below) : sums[row] + FastExp2(below);
        // A subnormal's bits are a rounded integer, and clamping to [0, 1] comes with the product.
        constexpr float kOne = 0x1p-149F;
        rounded[row] = std::bit_cast<uint32_t>(Saturated(fmaf(below, 8 * kOne, 255 * kOne)));
      }
      bytes.words[token] = PermuteBytes(PermuteBytes(rounded[0], rounded[1], 0x40),
                                        PermuteBytes(rounded[2], rounded[3], 0x40), 0x5410);
    }
    estimates[span * kScanThreads] = bytes;

    slots.sums.Gather(sums, Plus());
    if (WarpIndex() != 0) return;
    const float own_sum = slots.sums.OwnRow(Plus());
    if (const int row = quad * kScanRows + LaneIndex();
        LaneIndex() < kScanRows && row < list.rows) {
      sampling.span_weights[(list.number * sampling.rows + row) * sampling.spans() + span] = {
          own_largest, own_sum};
    }
  }

  static KVS_DEVICE void Run(const ScanCandidatesParams& params) {
    const Sampling& sampling = params.sampling;
    const SampledList list(sampling);
    const int quad = BlockX() % sampling.quads();
    const int share = BlockX() / sampling.quads();
    const int sharers = params.share.For(list.spans());
    if (quad * kScanRows >= list.rows || share >= sharers) return;
    OwnScanner scanner(params.layer, kSharedBytes);
    int32_t turned =
        kMarked ? list.request.marks.Offset(list.first_page + share * (kSpanTokens / kPageTokens))
                : 0;
    Prepare(params, list, quad * kScanRows, turned, scanner);
    Chunk* const estimates = reinterpret_cast<Chunk*>(sampling.estimates) + ThreadIndex() +
                             (list.number * sampling.quads() + quad) * (sampling.stride / 4);
    for (int span = share; span < list.spans(); span += sharers) {
      const int first = span * kSpanTokens + 4 * ThreadIndex();
      const int entry = list.first_page + first / kPageTokens;
      const TableMarks marks = kMarked ? list.request.marks : TableMarks();
      uint8_t* block = nullptr;
      if (first < list.tokens && marks.Shown(entry) != 0) {
        if (const PageRef page = list.request.table[entry]; page.sealed())
          block = params.layer.HeadBlock(page, BlockY());
      }
      ScanScores scores{};
      if constexpr (kMarked) {
        ScoreInRuns(params, list, quad * kScanRows, block,
                    block != nullptr ? marks.Offset(entry) : 0, turned, scanner, scores);
      } else {
        scanner.Score(block, scores);
      }
      if (block != nullptr) Adjust(params, list.first_page * kPageTokens + first, scores);
      KVS_UNROLL
      for (int token = 0; token < 4; ++token) {
        if (kMarked && (block == nullptr || !marks.Shows(entry, first % kPageTokens + token)))
          scores[token] = {{-kInfinity, -kInfinity, -kInfinity, -kInfinity}};
      }
      Keep(sampling, list, quad, span, scores, estimates);
    }
  }
};

const ScanKernelList<ScanCandidatesKernel> kScanCandidatesKernels;
template <uint32_t kScan>
using MarkedScanKernel = ScanCandidatesKernel<kScan | ScanCandidatesParams::kMarked>;
const ScanKernelList<MarkedScanKernel> kMarkedScanKernels;

}  // namespace
}  // namespace kvs::gpu
