// Latent attention on matrix instructions, with a row's heads as the rows of its tiles.
//
// A tile of keys is unpacked into shared memory once, and serves as the values too, while the next
// one's bytes are on their way to registers. The queries stay in registers, each warp with a share
// of their channels, which is what lets keys of 576 channels fit in 64 KB. So the warps' partial
// scores meet in shared memory. For the outputs, each warp has a share of the columns.
#include "gpu/deepseek/kernels/entry_pieces.h"
#include "gpu/deepseek/kernels/latent_rows.h"
#include "gpu/primitives/matrix.h"
#include "gpu/primitives/parked_sums.h"

namespace kvs::gpu {
namespace {

// Outside the matrix products, the threads that share one key, query or row of scores (a "line").
constexpr int kLatentLineThreads = kLatentThreads / kLatentKeys;
constexpr int kLatentLinePieces = kTiledLatentDim / kPieceChannels / kLatentLineThreads;
constexpr int kLocatedTiles = kLatentThreads / kLatentKeys;
constexpr int kLatentKeyPitch = 2 * kTiledLatentDim + 16;
constexpr int kLatentWeightPitch = 2 * kLatentKeys + 16;

struct alignas(16) LatentMemory {
  union {
    uint8_t lines[kLatentKeys * kLatentKeyPitch];  // The queries, and then each tile of keys.
    float sums[kTile][kTiledLatentValueDim + 8];
  };
  union {
    Four scores[kLatentThreads / 32 * kTile][kLatentKeys / 4 + 2];  // [warp, row, key]
    CosSin angles[kTiledLatentValueDim / 2];
  };
  uint8_t weights[2 * kTile * kLatentWeightPitch];
  uint8_t* codes[kLatentThreads];
  uint8_t* scales[kLatentThreads];
  float key_factors[kLatentKeys];
  float kept[2 * kTile];
  LatentState states[2 * kTile];
  uint32_t found[kLocatedTiles];  // A bit for each key.
};
static_assert(sizeof(LatentMemory) <= 64 << 10);

KVS_DEVICE int LatentLine() { return ThreadIndex() / kLatentLineThreads; }
KVS_DEVICE int LatentLinePart() { return ThreadIndex() % kLatentLineThreads; }
KVS_DEVICE int LatentChannel(int piece) {
  return (piece * kLatentLineThreads + LatentLinePart()) * kPieceChannels;
}
KVS_DEVICE void WriteLatentPiece(const Chunk& operands, int piece) {
  Write(operands,
        &Shared<LatentMemory>()->lines[LatentLine() * kLatentKeyPitch + 2 * LatentChannel(piece)]);
}

// A thread's share of the next tile of keys, while its loads are in flight.
template <Type kType>
class FetchedKeys {
 public:
  KVS_DEVICE uint32_t found() const { return found_; }

  KVS_DEVICE void Fetch(const LatentTiles& tiles, int tile) {
    LatentMemory& memory = *Shared<LatentMemory>();
    const int located = (tile - tiles.begin()) % kLocatedTiles;
    if (located == 0) Locate(tiles, tile);
    found_ = memory.found[located];
    const int key = located * kLatentKeys + LatentLine();
    const StoredRow stored{memory.codes[key], memory.scales[key]};
    const EntrySource& source = tiles.SourceOf(tile);
    const int dim = stored.codes != nullptr ? source.codec.dim : 0;
    factor_ = EntryFactor(source, stored);
    WithEncoding<HasOperands<kType>>(source.codec.encoding, [&](auto tag) {
      KVS_UNROLL
      for (int i = 0; i < kLatentLinePieces; ++i) {
        pieces_[i] = {};
        if (LatentChannel(i) < dim)
          pieces_[i].template Load<decltype(tag)::value>(source, stored, LatentChannel(0),
                                                         i * kLatentLineThreads * kPieceChannels);
      }
    });
  }

  KVS_DEVICE void Unpack(const EntrySource& source) const {
    if (LatentLinePart() == 0) Shared<LatentMemory>()->key_factors[LatentLine()] = factor_;
    WithEncoding<HasOperands<kType>>(source.codec.encoding, [&](auto tag) {
      KVS_UNROLL
      for (int i = 0; i < kLatentLinePieces; ++i) {
        if (LatentChannel(i) >= source.codec.dim) continue;
        WriteLatentPiece(
            pieces_[i].template Operands<decltype(tag)::value>(source, LatentChannel(i), 0), i);
      }
    });
  }

 private:
  // Several tiles share one wait for their indices and page ids.
  static KVS_DEVICE void Locate(const LatentTiles& tiles, int first) {
    LatentMemory& memory = *Shared<LatentMemory>();
    const int ahead = ThreadIndex() / kLatentKeys;
    const int key = ThreadIndex() % kLatentKeys;
    const StoredRow stored =
        first + ahead < tiles.end() ? tiles.Locate(first + ahead, key) : StoredRow();
    const uint64_t found = Ballot(stored.codes != nullptr);
    SyncBlock();
    memory.codes[ThreadIndex()] = stored.codes;
    memory.scales[ThreadIndex()] = stored.scales;
    if (key == 0) memory.found[ahead] = static_cast<uint32_t>(found >> LaneIndex());
    SyncBlock();
  }

  EntryPieces<1> pieces_[kLatentLinePieces];
  float factor_ = 1;
  uint32_t found_ = 0;
};

template <Type kType, int kRows>
class LatentBlock {
  static constexpr int kWarps = kLatentThreads / kLanes;
  static constexpr int kRowTiles = kRows / kTile;
  static constexpr int kColumnTiles = kTiledLatentValueDim / kTile / kWarps;

 public:
  // The last row is for this thread's own line, and has only its weights.
  using Parked = ParkedSums<kRowTiles * kLaneRows + 1, kColumnTiles * kLaneSums / kLaneRows>;

  explicit KVS_DEVICE LatentBlock(const LatentParams& params)
      : params_(params), memory_(*Shared<LatentMemory>()) {}

  KVS_DEVICE int row() const { return BlockX() / params_.head_blocks; }

  // The next barrier frees the lines.
  KVS_DEVICE void LoadQueries() {
    const int dim =
        LatentLine() < kRows && HeadOf(LatentLine()) < params_.queries.shape[1] ? this->dim() : 0;
    FloatPiece loaded[kLatentLinePieces];
    KVS_UNROLL
    for (int i = 0; i < kLatentLinePieces; ++i) {
      if (LatentChannel(i) >= dim) continue;
      loaded[i].Load(params_.queries.type, params_.queries.At(row(), HeadOf(LatentLine())),
                     LatentChannel(i), params_.query_alignment);
    }
    ValueFilter filter;
    float values[kLatentLinePieces][kPieceChannels];
    float largest = 0;
    KVS_UNROLL
    for (int i = 0; i < kLatentLinePieces; ++i) {
      loaded[i].Widen(params_.queries.type, filter, values[i]);
      KVS_UNROLL
      for (const float value : values[i]) largest = fmaxf(largest, fabsf(value));
    }
    filter.ReportTo(params_.results.faults);
    float gain = 1;
    if constexpr (kType == Type::kF16)
      gain = GainIntoF16(WarpReduce<kLatentLineThreads>(largest, Larger()));
    scale_ = params_.scale / gain;
    KVS_UNROLL
    for (int i = 0; i < kLatentLinePieces; ++i)
      WriteLatentPiece(TermOfPiece<kType>(values[i], gain, HoldsRest()), i);
    SyncBlock();
    const int first = WarpIndex() % kRowTiles * kTile * kLatentKeyPitch;
    KVS_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      if (StepChannel(i) < this->dim())
        queries_[i] = LoadRows(memory_.lines + (first + 2 * StepChannel(i)), kLatentKeyPitch);
    }
  }

  KVS_DEVICE void Score() {
    Sums dots[kKeyTiles] = {};
    KVS_UNROLL
    for (int i = 0; i < kSteps; ++i) {
      if (StepChannel(i) >= dim()) continue;
      KVS_UNROLL
      for (int tile = 0; tile < kKeyTiles; ++tile) {
        const uint8_t* keys = memory_.lines + (tile * kTile * kLatentKeyPitch + 2 * StepChannel(i));
        Multiply<kType>(dots[tile], queries_[i], LoadColumns(keys, kLatentKeyPitch));
      }
    }
    KVS_UNROLL
    for (int tile = 0; tile < kKeyTiles; ++tile) {
      KVS_UNROLL
      for (int element = 0; element < kLaneSums; ++element) {
        auto* line =
            reinterpret_cast<float*>(memory_.scores[WarpIndex() * kTile + RowAt(RowSlot(element))]);
        line[tile * kTile + ColumnAt(element)] = dots[tile].values[element];
      }
    }
  }

  // A thread takes four keys of one row. Both rows of a head make the same weights.
  KVS_DEVICE void OnlineSoftmax(uint32_t found) {
    if (LatentLine() >= kRows) return;  // Whole warps.
    const int first_key = 4 * LatentLinePart();
    float scores[4] = {};
    KVS_NO_UNROLL
    for (int term = 0; term < params_.terms; ++term) {
      KVS_UNROLL
      for (int share = 0; share < kShares; ++share) {
        const Four part =
            memory_
                .scores[share * kRows + (LatentLine() & -params_.terms) + term][LatentLinePart()];
        KVS_UNROLL
        for (int i = 0; i < 4; ++i) scores[i] += part.values[i];
      }
    }
    const auto factors = Read<Four>(&memory_.key_factors[first_key]);
    float max = state_.max;
    KVS_UNROLL
    for (int i = 0; i < 4; ++i) {
      scores[i] =
          (found >> (first_key + i) & 1) != 0 ? scores[i] * factors.values[i] * scale_ : -kInfinity;
      max = fmaxf(max, scores[i]);
    }
    max = WarpReduce<kLatentLineThreads>(max, Larger());
    const float kept = FastExp2(state_.max - max);
    state_ = {max, state_.sum * kept};
    KVS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float weight = FastExp2(scores[i] - max);
      state_.sum += weight;
      scores[i] = weight * (kType == Type::kF16 ? kWeightGain : factors.values[i]);
    }
    const uint64_t pairs = TermOfPair<kType>(scores[0], scores[1], HoldsRest()) |
                           uint64_t{TermOfPair<kType>(scores[2], scores[3], HoldsRest())} << 32;
    Write(pairs, &memory_.weights[LatentLine() * kLatentWeightPitch + 2 * first_key]);
    if (LatentLinePart() == 0) memory_.kept[LatentLine()] = kept;
  }

  KVS_DEVICE void Accumulate() {
    KVS_UNROLL
    for (int rows = 0; rows < kRowTiles; ++rows) {
      float kept[kLaneRows];
      KVS_UNROLL
      for (int slot = 0; slot < kLaneRows; ++slot)
        kept[slot] = memory_.kept[rows * kTile + RowAt(slot)];
      ScaleRows(sums_[rows], kept);
    }
    KVS_UNROLL
    for (int tile = 0; tile < kKeyTiles; ++tile) {
      RowOperand weights[kRowTiles];
      KVS_UNROLL
      for (int rows = 0; rows < kRowTiles; ++rows) {
        weights[rows] =
            LoadRows(memory_.weights + (rows * kTile * kLatentWeightPitch + 2 * tile * kTile),
                     kLatentWeightPitch);
      }
      KVS_UNROLL
      for (int i = 0; i < kColumnTiles; ++i) {
        if (FirstColumn(i) >= params_.results.value_dim()) continue;
        const ColumnOperand values = LoadColumnsTransposed(
            memory_.lines + (tile * kTile * kLatentKeyPitch + 2 * FirstColumn(i)), kLatentKeyPitch);
        KVS_UNROLL
        for (int rows = 0; rows < kRowTiles; ++rows)
          Multiply<kType>(sums_[rows][i], weights[rows], values);
      }
    }
  }

  // Every thread makes the call.
  KVS_DEVICE void Park(Parking when, Parked& parked) {
    if (LatentLinePart() == 0) memory_.states[LatentLine()] = state_;
    SyncBlock();
    parked.Settle(when, kRowTiles * kLaneRows, state_.max, 1, state_.sum, [](auto) {});
    KVS_UNROLL
    for (int at = 0; at < kRowTiles * kLaneRows; ++at) {
      const int rows = at / kLaneRows;
      float no_weights = 0;
      parked.Settle(when, at, memory_.states[rows * kTile + RowAt(at % kLaneRows)].max, 1,
                    no_weights, [&](auto visit) { AlongRow(sums_[rows], at % kLaneRows, visit); });
    }
    SyncBlock();
  }

  KVS_DEVICE void Deliver() {
    const LatentResults& results = params_.results;
    state_.sum = WarpReduce<kLatentLineThreads>(state_.sum, Plus());
    if (LatentLinePart() == 0) memory_.states[LatentLine()] = state_;
    if (results.splits == 1) FillOutputRope(results, row(), memory_.angles, kLatentThreads);
    KVS_UNROLL
    for (int rows = 0; rows < kRowTiles; ++rows) {
      if (rows > 0) SyncBlock();
      KVS_UNROLL
      for (int i = 0; i < kColumnTiles; ++i) {
        KVS_UNROLL
        for (int element = 0; element < kLaneSums; ++element) {
          memory_.sums[RowAt(RowSlot(element))][FirstColumn(i) + ColumnAt(element)] =
              sums_[rows][i].values[element] * (kType == Type::kF16 ? 1 / kWeightGain : 1);
        }
      }
      SyncBlock();
      KVS_NO_UNROLL
      for (int line = ThreadIndex() / kLatentTeam * params_.terms; line < kTile;
           line += kLatentThreads / kLatentTeam * params_.terms) {
        const int head = HeadOf(rows * kTile + line);
        if (head >= params_.queries.shape[1]) break;
        DeliverLatentHead(results, row(), head, memory_.states[rows * kTile + line], memory_.angles,
                          [&](int channel) {
                            const float sum = memory_.sums[line][channel];
                            return params_.terms == 1 ? sum : sum + memory_.sums[line + 1][channel];
                          });
      }
    }
  }

 private:
  static constexpr int kKeyTiles = kLatentKeys / kTile;
  static constexpr int kShares = kWarps / kRowTiles;  // Of the channels.
  static constexpr int kSteps = (kTiledLatentDim / kTile + kShares - 1) / kShares;
  static constexpr float kWeightGain = 0x1p14F;  // Keeps small weights normal in f16.

  static KVS_DEVICE int StepChannel(int step) {
    return (step * kShares + WarpIndex() / kRowTiles) * kTile;
  }
  static KVS_DEVICE int FirstColumn(int tile) { return (tile * kWarps + WarpIndex()) * kTile; }

  KVS_DEVICE int dim() const { return static_cast<int>(params_.queries.shape[2]); }
  KVS_DEVICE bool HoldsRest() const { return (LatentLine() & (params_.terms - 1)) != 0; }
  KVS_DEVICE int HeadOf(int line) const {
    return (BlockX() % params_.head_blocks * kRows + line) >> (params_.terms - 1);
  }

  const LatentParams& params_;
  LatentMemory& memory_;
  RowOperand queries_[kSteps] = {};
  Sums sums_[kRowTiles][kColumnTiles] = {};
  float scale_ = 0;
  LatentState state_;  // The sum is over this thread's keys.
};

template <Type kType, int kRows>
struct TiledLatentKernel : KernelOf<LatentParams, kLatentThreads, LatentVariant(kType, kRows)> {
  static constexpr int kSharedBytes = sizeof(LatentMemory);

  static KVS_DEVICE void Run(const LatentParams& params) {
#if KVS_LAYOUT_WMMA
    // It is never launched, but a library's AMD targets must all have the same kernels.
    if constexpr (kRows > kMostWmmaLatentRows) return;
#endif
    if (IsUnusedRow(params.ragged.owners, BlockX() / params.head_blocks)) return;
    LatentBlock<kType, kRows> block(params);
    block.LoadQueries();
    const LatentTiles tiles(params, block.row());
    FetchedKeys<kType> next;
    typename LatentBlock<kType, kRows>::Parked parked;
    KVS_NO_UNROLL
    for (int tile = tiles.begin() - 1; tile < tiles.end(); ++tile) {
      const uint32_t found = next.found();
      if (found != 0) next.Unpack(tiles.SourceOf(tile));
      if (tile + 1 < tiles.end()) next.Fetch(tiles, tile + 1);
      if (found != 0) {
        SyncBlock();
        block.Score();
        SyncBlock();
        block.OnlineSoftmax(found);
        SyncBlock();
        block.Accumulate();
      }
      SyncBlock();
      const Parking when(tile + 1 - tiles.begin(), kTokensToPark / kLatentKeys,
                         tile + 1 == tiles.end());
      if (when.due) block.Park(when, parked);
    }
    block.Deliver();
  }
};

const KernelList<TiledLatentKernel<Type::kBf16, 16>, TiledLatentKernel<Type::kBf16, 32>>
    kTiledLatentKernels;
#ifndef KVS_FEW_KERNELS
const KernelList<TiledLatentKernel<Type::kF16, 16>, TiledLatentKernel<Type::kF16, 32>>
    kMoreLatentKernels;
#endif

}  // namespace
}  // namespace kvs::gpu
