// The half of fused_products.h for rows of floats.
#include <algorithm>
#include <functional>
#include <numeric>

#include "cpu/attention/kernels/direct.h"
#include "cpu/attention/kernels/fused_products.h"
#include "cpu/attention/kernels/row_addresses.h"
#include "cpu/attention/kernels/staging.h"
#include "cpu/attention/select_kernel.h"
#include "cpu/simd/convert.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// Query rows whose sums fit in registers.
constexpr int kPassRows = 4;
// Several heads take this many tokens in turn, so that a caller's pages are read from end to end.
// More token-major rows would evict each other from the first-level cache.
constexpr int64_t kTurnTokens = 16;
// Memory serves two streams a tenth faster than one, if each is asked for evenly and in order.
constexpr int64_t kStreams = 2;

// Some tokens of one head, against some query rows.
struct Turn {
  const uintptr_t* tokens;
  int64_t offset;  // Added to each of those addresses.
  int64_t count;   // A multiple of kTurnTokens.
  int64_t dim;
  const float* a;  // Queries or weights.
  int64_t a_stride;
  float* c;  // Scores or outputs.
  int64_t c_stride;
  const uintptr_t* ahead[kStreams];  // Each has count / kStreams rows to prefetch.
};

// Where a vector is two blocks, bf16 widens fastest with its middle two blocks crossed.
constexpr bool IsCrossed(Type type) { return type == Type::kBf16 && kBlocks == 2; }

// Exchanges the second of four blocks with the third.
HWY_INLINE void Cross(Floats& first, Floats& second) {
  const Floats lower = hn::ConcatLowerLower(kF32, second, first);
  second = hn::ConcatUpperUpper(kF32, second, first);
  first = lower;
}

// Two vectors of consecutive channels. Those of bf16 take one load, and one shuffle each.
template <Type kType>
HWY_INLINE void LoadTwo(const uint8_t* from, Floats& first, Floats& second) {
  if constexpr (kType == Type::kBf16) {
    const Words both = Pinned(AsWords(hn::LoadU(kU8, from)));
#if KVS_X86_BITS == 512
    const auto widened = [both](int start) HWY_ATTR {
      const Ints places = hn::ShiftLeft<16>(hn::Iota(kI32, start));
      return AsFloats(Words{_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, places.raw, both.raw)});
    };
    first = widened(0);
    second = widened(kLanes);
#else
    first = AsFloats(hn::InterleaveLower(kI16, hn::Zero(kI16), both));
    second = AsFloats(hn::InterleaveUpper(kI16, hn::Zero(kI16), both));
#endif
  } else {
    first = LoadAs<kType>(kF32, from);
    second = LoadAs<kType>(kF32, from + kLanes * SizeOf(kType));
  }
}

// Enough sums to hide a multiply-add's latency.
constexpr int TokensTogether(int rows) { return rows <= 2 || kHas32Registers ? 4 : 2; }
constexpr int VectorsTogether(int rows) { return rows <= 2 || kHas32Registers ? 4 : 2; }

// Each score is a dot product along a vector, summed across lanes at the end.
template <Type kType, int kRows>
HWY_NOINLINE void ScoreTurn(const Turn& given) {
  constexpr int kTokens = TokensTogether(kRows);
  constexpr int64_t kChannels = std::max<int64_t>(4 * kLanes, 32);
  const Turn turn = given;  // Otherwise each store makes the compiler read it again.
  const float* queries[kRows];
  for (int r = 0; r < kRows; ++r) queries[r] = PinnedPointer(turn.a + r * turn.a_stride);
  const int64_t dim = turn.dim;
  // With only two tokens' sums in flight, joining their lanes at once would stall the next two.
  constexpr int64_t kJoined = kTokens == 4 ? 4 : kTurnTokens;
  Floats lanes[kRows][kJoined];
  for (int64_t token = 0; token < turn.count; token += kTokens) {
    const uint8_t* rows[kTokens];
    for (int t = 0; t < kTokens; ++t) rows[t] = RowAt(turn.tokens[token + t] + turn.offset);
    uintptr_t ahead[kTokens];
    for (int t = 0; t < kTokens; ++t) ahead[t] = turn.ahead[t % kStreams][(token + t) >> 1];
    Floats sums[kRows * kTokens];
    for (Floats& sum : sums) sum = hn::Zero(kF32);
    int64_t i = 0;
    do {
      for (int t = 0; t < kTokens; ++t)
        Prefetch(ahead[t] + i * SizeOf(kType), kChannels * SizeOf(kType));
      KVS_UNROLL
      for (int64_t at = 0; at < kChannels; at += 2 * kLanes) {
        Floats keys[2][kTokens];
        for (int t = 0; t < kTokens; ++t)
          LoadTwo<kType>(rows[t] + (i + at) * SizeOf(kType), keys[0][t], keys[1][t]);
        KVS_UNROLL
        for (int v = 0; v < 2; ++v) {
          KVS_UNROLL
          for (int r = 0; r < kRows; ++r) {
            const Floats query = LoadFloats(queries[r] + i + at + v * kLanes);
            for (int t = 0; t < kTokens; ++t) AddProduct(sums[r * kTokens + t], query, keys[v][t]);
          }
        }
      }
      i = PinnedInteger(i + kChannels);
    } while (i < dim);
    KVS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      for (int t = 0; t < kTokens; ++t) lanes[r][token % kJoined + t] = sums[r * kTokens + t];
    }
    if ((token + kTokens) % kJoined != 0) continue;
    float* const scores = turn.c + token + kTokens - kJoined;
    KVS_UNROLL_BY(1)
    for (int64_t at = 0; at < kJoined; at += 4) {
      KVS_UNROLL
      for (int64_t r = 0; r < kRows; ++r)
        hn::StoreU(JoinEach<Adding>(lanes[r] + at), kQuad, scores + r * kTileTokens + at);
    }
  }
}

// Values are read a panel of columns at a time.
template <Type kType, int kRows>
HWY_NOINLINE void WeighTurn(const Turn& given) {
  constexpr int kVectors = VectorsTogether(kRows);
  constexpr int64_t kPanelBytes = kVectors * kLanes * SizeOf(kType);
  // Tokens for each round of prefetches, which takes as many bytes as they do. A row has room for
  // a stream's share.
  constexpr int kRound = kVectors * kLanes > 32 ? 2 : 4;
  constexpr int64_t kStreamBytes = kRound * kPanelBytes / kStreams;
  const Turn turn = given;
  const int64_t row_bytes = turn.dim * SizeOf(kType);
  int64_t ahead_row = 0;
  int64_t ahead_byte = 0;
  for (int64_t column = 0; column < turn.dim; column += kVectors * kLanes) {
    Floats sums[kRows][kVectors];
    for (auto& some : sums) {
      for (Floats& sum : some) sum = hn::Zero(kF32);
    }
    const int64_t byte = turn.offset + column * SizeOf(kType);
    const float* weights = turn.a;
    const uintptr_t* const end = turn.tokens + turn.count;
    KVS_UNROLL_BY(1)
    for (const uintptr_t* tokens = turn.tokens; tokens != end; tokens += kRound) {
      KVS_UNROLL
      for (int t = 0; t < kRound; ++t) {
        if (t % (kRound / kStreams) == 0)
          Prefetch(turn.ahead[t * kStreams / kRound][ahead_row] + ahead_byte, kStreamBytes);
        Floats values[kVectors];
        for (int v = 0; v < kVectors; v += 2) {
          LoadTwo<kType>(RowAt(tokens[t] + byte) + v * kLanes * SizeOf(kType), values[v],
                         values[v + 1]);
        }
        KVS_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Floats weight = Splat(weights[r * kTileTokens + t]);
          for (int v = 0; v < kVectors; ++v) AddProduct(sums[r][v], weight, values[v]);
        }
      }
      weights = PinnedPointer(weights + kRound);
      ahead_byte += kStreamBytes;
      if (ahead_byte == row_bytes) {
        ++ahead_row;
        ahead_byte = 0;
      }
    }
    float* out = turn.c + column;
    KVS_UNROLL
    for (int r = 0; r < kRows; ++r, out += turn.c_stride) {
      for (int v = 0; IsCrossed(kType) && v < kVectors; v += 2) Cross(sums[r][v], sums[r][v + 1]);
      for (int v = 0; v < kVectors; ++v)
        StoreFloats(hn::Add(sums[r][v], LoadFloats(out + v * kLanes)), out + v * kLanes);
    }
  }
}

// Runs a head's rows in passes of about equal size. Each prefetches a share of the rows ahead, so
// that memory is busy throughout.
template <bool kKeys>
HWY_INLINE void RunTurn(Encoding encoding, int64_t rows, Turn& turn) {
  const auto pass = [&](int64_t count) HWY_ATTR {
    WithOneOf<Type::kF16, Type::kBf16, Type::kFp8, Type::kF32>(
        TraitsOf(encoding).type(), [&](auto type) HWY_ATTR {
          WithConstant<kPassRows>(count, [&](auto constant) HWY_ATTR {
            kKeys ? ScoreTurn<type.value, constant>(turn) : WeighTurn<type.value, constant>(turn);
          });
        });
  };
  if (rows <= kPassRows) return pass(rows);
  const int64_t passes = CeilDiv(rows, kPassRows);
  const int64_t share = turn.count / kStreams;
  uintptr_t repeated[kStreams][kMostFusedRows / kPassRows * kTileTokens / kStreams];
  for (int64_t stream = 0; stream < kStreams; ++stream) {
    for (int64_t copy = 0; copy < passes; ++copy) {
      for (int64_t i = 0; i < share; ++i)
        repeated[stream][i * passes + copy] = turn.ahead[stream][i];
    }
    turn.ahead[stream] = repeated[stream];
  }
  for (int64_t left = passes; left > 0; --left) {
    const int64_t count = CeilDiv(rows, left);
    pass(count);
    rows -= count;
    turn.a += count * turn.a_stride;
    turn.c += count * turn.c_stride;
    for (const uintptr_t*& stream : turn.ahead) stream += share;
  }
}

// Lists the rows of all heads for kTurnTokens tokens, as kStreams runs in address order.
class TurnRows {
 public:
  TurnRows(const TileSide& side, const uintptr_t* tokens, int64_t heads)
      : tokens_(tokens),
        heads_(heads),
        head_step_(side.head_step),
        token_major_(std::abs(side.head_step) < std::abs(side.stride)) {}

  // One head's share of them.
  HWY_INLINE void Next(uintptr_t* rows) {
    constexpr int64_t kRun = kTurnTokens / kStreams;
    for (int64_t i = 0; i < kRun; ++i, ++done_) {
      for (int64_t stream = 0; stream < kStreams; ++stream) {
        const uint64_t index = stream * kRun * heads_ + done_;
        rows[stream * kRun + i] =
            token_major_ ? tokens_[stream * kRun + token_] + head_ * head_step_
                         : tokens_[index % kTurnTokens] + index / kTurnTokens * head_step_;
      }
      if (++head_ == heads_) head_ = 0, ++token_;
    }
  }

 private:
  const uintptr_t* tokens_;
  int64_t heads_;
  int64_t head_step_;
  bool token_major_;
  int64_t done_ = 0;  // Rows of each run.
  int64_t token_ = 0;
  int64_t head_ = 0;
};

// One row only waits for memory, which the general kernel's products prefetch twice over.
template <bool kKeys>
void RunOneRow(const TileSide& side, const AttendBuffers& buffers) {
  float* const products = buffers.scoring.products;
  const Product product{.a = kKeys ? buffers.queries.plain : products,
                        .a_stride = 0,
                        .c = kKeys ? products : buffers.state.output,
                        .c_stride = 0,
                        .rows = 1,
                        .steps = kKeys ? buffers.queries.dim : kTileTokens,
                        .columns = kKeys ? kTileTokens : buffers.value_dim,
                        .gain = nullptr,
                        .offset = nullptr,
                        .queue = nullptr};
  (kKeys ? MultiplyKeysDirect : MultiplyValuesDirect)(product, side, buffers.scoring.staged);
}

template <bool kKeys>
void RunSide(const Tile& tile, const AttendBuffers& buffers) {
  const QuerySet& queries = buffers.queries;
  const TileSide& side = kKeys ? tile.keys : tile.values;
  const int64_t dim = kKeys ? queries.dim : buffers.value_dim;
  const int64_t rows = tile.heads == 1 ? queries.rows : queries.rows / tile.heads;
  if (queries.rows == 1 && buffers.seen[0] == ~TokenBits{0}) return RunOneRow<kKeys>(side, buffers);
  uintptr_t tokens[kTileTokens];
  uintptr_t later[kTurnTokens];
  uintptr_t ahead[kTileTokens];
  uintptr_t blanked[kTileTokens];
  ListRows(side, kTileTokens, tokens);

  const auto run = [&](int64_t head, int64_t first, int64_t count) HWY_ATTR {
    const int64_t row = head * rows;
    const TokenBits seen =
        std::reduce(buffers.seen + row, buffers.seen + row + rows, TokenBits{0}, std::bit_or()) >>
            first &
        FirstTokens(count);
    if (seen == 0) return;
    float* const products = buffers.scoring.products + row * kTileTokens + first;
    Turn turn{.tokens = tokens + first,
              .offset = head * side.head_step,
              .count = RoundUp(std::bit_width(seen), kTurnTokens),
              .dim = dim,
              .a = kKeys ? queries.coded + row * queries.coded_stride : products,
              .a_stride = kKeys ? queries.coded_stride : kTileTokens,
              .c = kKeys ? products : buffers.state.output + row * buffers.state.stride,
              .c_stride = kKeys ? kTileTokens : buffers.state.stride,
              .ahead = {ahead, ahead + count / kStreams}};
    // The other tokens may not exist, and a weight of 0 does not cancel a NaN.
    if (seen != FirstTokens(turn.count)) {
      for (int64_t i = 0; i < turn.count; ++i) {
        blanked[i] = (seen >> i & 1) != 0 ? turn.tokens[i] + turn.offset
                                          : reinterpret_cast<uintptr_t>(BlankRow());
      }
      turn.tokens = blanked;
      turn.offset = 0;
    }
    RunTurn<kKeys>(side.encoding, rows, turn);
  };

  if (tile.heads == 1) {
    ListRows<true>(side, kTileTokens, ahead);
    return run(0, 0, kTileTokens);
  }

  // The last keys are followed by the first values, and those by the next tile's keys.
  const TileSide& other = kKeys ? tile.values : tile.keys;
  ListRows<!kKeys>(other, kTurnTokens, later);
  for (int64_t first = 0; first < tile.count; first += kTurnTokens) {
    const bool last = first + kTurnTokens >= tile.count;
    TurnRows next(last ? other : side, last ? later : tokens + first + kTurnTokens, tile.heads);
    for (int64_t head = 0; head < tile.heads; ++head) {
      next.Next(ahead);
      run(head, first, kTurnTokens);
    }
  }
}

}  // namespace

void ArrangeQueries(Encoding keys, const QuerySet& queries) {
  for (int64_t row = 0; row < queries.rows; ++row) {
    const float* const from = queries.plain + row * queries.stride;
    float* const to = queries.coded + row * queries.coded_stride;
    for (int64_t i = 0; i < queries.dim; i += 2 * kLanes) {
      Floats first = LoadFloats(from + i);
      Floats second = LoadFloats(from + i + kLanes);
      if (IsCrossed(TraitsOf(keys).type())) Cross(first, second);
      StoreFloats(first, to + i);
      StoreFloats(second, to + i + kLanes);
    }
  }
}

void ScoreFloatRows(const Tile& tile, const AttendBuffers& buffers) {
  RunSide<true>(tile, buffers);
}

void WeighFloatRows(const Tile& tile, const AttendBuffers& buffers) {
  RunSide<false>(tile, buffers);
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
