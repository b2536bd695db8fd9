// The indexer on matrix instructions. A warp unpacks an entry for each lane straight into row
// operands, and keeps them while the heads of its rows stream past from the first-level cache. It
// uses no shared memory and no barrier.
//
// A dot product may take its channels in any order, so each lane reads one contiguous run of them.
#include "gpu/deepseek/kernels/entry_pieces.h"
#include "gpu/deepseek/kernels/indexer_rows.h"
#include "gpu/primitives/matrix.h"

namespace kvs::gpu {
namespace {

constexpr int kHeadPieces = kTiledIndexerDim / kPieceChannels;
constexpr int kLaneHeadPieces = kHeadPieces / kDepthGroups;

// A piece's offset, in Chunks, within a HeadTile's term. The layout makes a warp's reads coalesce.
KVS_DEVICE int HeadPiecePlace(int head, int depth_group, int piece) {
  return (piece * kIndexerHeads + head) * kDepthGroups + depth_group;
}

KVS_DEVICE HeadTile& HeadTileAt(const IndexerRun& run, int row, int tile) {
  return reinterpret_cast<HeadTile*>(run.heads)[int64_t{row} * run.head_tiles + tile];
}

// A thread takes one piece of one head.
template <Type kType>
struct TiledHeadsKernel
    : KernelOf<IndexerHeadsParams, IndexerHeadsParams::kThreads, static_cast<uint32_t>(kType)> {
  static constexpr int kSharedBytes = IndexerHeadsParams::kThreads / 32 * 4;
  static_assert(IndexerHeadsParams::kThreads == kIndexerHeads * kHeadPieces);

  static KVS_DEVICE void Run(const IndexerHeadsParams& params) {
    if (SkipsRow(params)) return;
    const int place = ThreadIndex() / kHeadPieces;
    const int piece = ThreadIndex() % kHeadPieces;
    const int64_t row = params.run.first_row + BlockX();
    const int head = BlockY() * kIndexerHeads + place;
    ValueFilter filter;
    FloatPiece loaded;
    float weight = 0;
    if (head < params.queries.shape[1] && piece * kPieceChannels < params.run.entries.codec.dim) {
      loaded.Load(params.queries.type, params.queries.At(row, head), piece * kPieceChannels,
                  params.query_alignment);
      weight = filter(ReadFloat(params.weights.type, params.weights.At(row, head)));
    }
    DescribeScoredRow(params);
    float values[kPieceChannels];
    loaded.Widen(params.queries.type, filter, values);
    filter.ReportTo(params.run.faults);

    float gain = 1;
    if constexpr (kType == Type::kF16) {
      float largest = 0;
      KVS_UNROLL
      for (const float value : values) largest = fmaxf(largest, fabsf(value));
      gain = GainIntoF16(WarpReduce<kHeadPieces>(largest, Larger()));
    }
    const Chunk rest = TermOfPiece<kType>(values, gain, true);
    const bool inexact = (rest.words[0] | rest.words[1] | rest.words[2] | rest.words[3]) != 0;
    const int terms =
        BlockReduce<IndexerHeadsParams::kThreads>(inexact ? 2 : 1, Larger(), Shared<int>());

    HeadTile& tile = HeadTileAt(params.run, BlockX(), BlockY());
    const int at =
        kPieceChannels * HeadPiecePlace(place, piece / kLaneHeadPieces, piece % kLaneHeadPieces);
    Write(TermOfPiece<kType>(values, gain, false), &tile.terms[0][at]);
    if (terms == 2) Write(rest, &tile.terms[1][at]);
    if (piece == 0) tile.weights[place] = weight / (2 * gain);
    if (ThreadIndex() == 0) tile.term_count = terms;
  }
};

// One warp's entries. A lane's "lines" are the entries of which it holds channels.
template <Type kType>
class WarpEntries {
 public:
  KVS_DEVICE void Load(const EntrySource& source, int request, int64_t first) {
    const int64_t entry = first + LaneIndex();
    const StoredRow located =
        entry < EntryCapacity(source, request) ? LocateEntry(source, request, entry) : StoredRow();
    StoredRow lines[kLines];
    KVS_UNROLL
    for (int line = 0; line < kLines; ++line)
      lines[line] = {Shuffle(located.codes, EntryOf(line)), Shuffle(located.scales, EntryOf(line))};
    const StoredRow own = {Shuffle(located.codes, own_entry()),
                           Shuffle(located.scales, own_entry())};
    found_ = own.codes != nullptr;
    factor_ = EntryFactor(source, own);
    WithEncoding<HasOperands<kType>>(
        source.codec.encoding, [&](auto tag) { Unpack<decltype(tag)::value>(source, lines); });
  }

  // The lanes that share a row of the sums each take the score of one of their lines.
  static KVS_DEVICE int own_entry() { return EntryOf(OwnLine()); }
  KVS_DEVICE bool found() const { return found_; }

  KVS_DEVICE float Score(const HeadTile* heads, int head_tiles) const {
    float totals[kLines] = {};
    KVS_NO_UNROLL
    for (const HeadTile* tile = heads; tile < heads + head_tiles; ++tile) {
      Sums dots[kTiles] = {};
      const int terms = tile->term_count;
      int term = 0;
      KVS_NO_UNROLL
      do {
        MultiplyTerm(tile->terms[term], dots);
      } while (++term < terms);
      KVS_UNROLL
      for (int element = 0; element < kLaneSums; ++element) {
        const float weight = tile->weights[ColumnAt(element)];
        KVS_UNROLL
        for (int i = 0; i < kTiles; ++i) {
          float& total = totals[i * kLaneRows + RowSlot(element)];
          total = fmaf(weight, DoubledRelu(dots[i].values[element]), total);
        }
      }
    }
    float own = 0;
    KVS_UNROLL
    for (int line = 0; line < kLines; ++line) {
      const float total = AcrossRow(totals[line], Plus());
      if (line == OwnLine()) own = total;
    }
    return own * factor_;
  }

 private:
  static constexpr int kTiles = kLanes / kTile;
  static constexpr int kLines = kTiles * kLaneRows;
  static constexpr int kSteps = kTiledIndexerDim / kTile;
  static constexpr int kGroupPieces = kFp4Group / kPieceChannels;

  static KVS_DEVICE int EntryOf(int line) {
    return line / kLaneRows * kTile + RowAt(line % kLaneRows);
  }
  static KVS_DEVICE int OwnLine() { return kDepthGroups > 1 ? DepthGroup() : LeadsRow() ? 0 : 1; }

  template <class Operand>
  static KVS_DEVICE void Place(const Chunk& chunk, int slot, int piece, Operand (&steps)[kSteps]) {
    KVS_UNROLL
    for (int i = 0; i < 4; ++i)
      steps[(4 * piece + i) / kLanePairs].Pair(slot, (4 * piece + i) % kLanePairs) = chunk.words[i];
  }

  template <Encoding kEncoding>
  KVS_DEVICE void Unpack(const EntrySource& source, const StoredRow (&lines)[kLines]) {
    KVS_UNROLL
    for (int first = 0; first < kLaneHeadPieces; first += kGroupPieces) {
      const int channel = (DepthGroup() * kLaneHeadPieces + first) * kPieceChannels;
      EntryPieces<kGroupPieces> loaded[kLines];
      KVS_UNROLL
      for (int line = 0; line < kLines; ++line) {
        if (lines[line].codes != nullptr && channel < source.codec.dim)
          loaded[line].template Load<kEncoding>(source, lines[line], channel);
      }
      KVS_UNROLL
      for (int line = 0; line < kLines; ++line) {
        KVS_UNROLL
        for (int i = 0; i < kGroupPieces; ++i) {
          Place(loaded[line].template Operands<kEncoding>(source, channel, i), line % kLaneRows,
                first + i, operands_[line / kLaneRows]);
        }
      }
    }
  }

  KVS_DEVICE void MultiplyTerm(const uint16_t* term, Sums (&dots)[kTiles]) const {
    ColumnOperand heads[kSteps];
    KVS_UNROLL
    for (int piece = 0; piece < kLaneHeadPieces; ++piece) {
      KVS_UNROLL
      for (int slot = 0; slot < kLaneRows; ++slot) {
        const int at = kPieceChannels * HeadPiecePlace(RowAt(slot), DepthGroup(), piece);
        Place(Read<Chunk>(term + at), slot, piece, heads);
      }
    }
    KVS_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      KVS_UNROLL
      for (int i = 0; i < kTiles; ++i) Multiply<kType>(dots[i], operands_[i][step], heads[step]);
    }
  }

  RowOperand operands_[kTiles][kSteps];
  float factor_ = 1;
  bool found_ = false;
};

template <Type kType>
struct TiledScoresKernel
    : KernelOf<IndexerScoresParams, kIndexerEntries, static_cast<uint32_t>(kType)> {
  static constexpr int kOccupancy = 2;

  static KVS_DEVICE void Run(const IndexerScoresParams& params) {
    const IndexerRun& run = params.run;
    const int first_row = BlockY() * params.group_rows;
    const int end_row = std::min(first_row + params.group_rows, run.rows);
    uint32_t most = 0;
    for (int row = first_row; row < end_row; ++row) {
      ZeroDeadColumns(run, row);
      most = std::max<uint32_t>(most, run.scored[row].live);
    }
    for (uint32_t first = BlockX() * kIndexerEntries + WarpIndex() * kLanes; first < most;
         first += GridX() * kIndexerEntries) {
      WarpEntries<kType> entries;
      int loaded_request = -1;
      KVS_NO_UNROLL
      for (int row = first_row; row < end_row; ++row) {
        const ScoredRow scored = run.scored[row];
        if (first >= static_cast<uint32_t>(scored.live)) continue;
        if (scored.request != loaded_request) entries.Load(run.entries, scored.request, first);
        loaded_request = scored.request;
        const float score = entries.Score(&HeadTileAt(run, row, 0), run.head_tiles);
        WriteEntryScore(run, row, scored, first + entries.own_entry(), entries.found(), score);
      }
    }
  }
};

const KernelList<TiledHeadsKernel<Type::kBf16>, TiledScoresKernel<Type::kBf16>>
    kTiledIndexerKernels;
#ifndef KVS_FEW_KERNELS
const KernelList<TiledHeadsKernel<Type::kF16>, TiledScoresKernel<Type::kF16>> kF16IndexerKernels;
#endif

}  // namespace
}  // namespace kvs::gpu
