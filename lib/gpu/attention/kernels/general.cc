// The general attention kernel: any size and format, in f32. A thread scores one token, and then
// sums some channels of the values. One variant also applies slot masks and position offsets.
#include "gpu/attention/kernels/attention_results.h"
#include "gpu/primitives/codes.h"
#include "gpu/primitives/compensated_sum.h"
#include "gpu/primitives/turning.h"

namespace kvs::gpu {
namespace {

constexpr int kNaiveRows = NaiveParams::kMostRows;
constexpr int kNaiveTokens = NaiveParams::kThreads;

struct alignas(16) ForEachRow {
  float of[kNaiveRows];
};

struct NaiveMemory {
  Job job;
  RowTerms terms[kNaiveRows];
  RowTotal totals[kNaiveRows];
  RowTarget targets[kNaiveRows];
  ForEachRow lost;     // CompensatedSum::lost of each total's sum.
  ForEachRow rescale;  // Of the sums so far, as the maximum rises.
  int64_t reduced[kNaiveTokens / 32];

  ForEachRow weights[kNaiveTokens];
  const uint8_t* values[kNaiveTokens];  // Null if no row sees the token.
  const uint8_t* means[kNaiveTokens];
  float value_scales[kNaiveTokens];
  uint8_t sources[kNaiveTokens];
  bool sampled[kNaiveTokens];
};
static_assert(sizeof(NaiveMemory) <= NaiveParams::kFixedBytes);

template <bool kMarked>
class NaiveBlock {
 public:
  KVS_DEVICE NaiveBlock(const NaiveParams& params, const KeyPass& pass)
      : params_(params), call_(params.call), pass_(pass), memory_(*Shared<NaiveMemory>()) {}

  KVS_DEVICE void Attend() const {
    for (bool first = true; first || StartNextRun(call_, pass_, memory_.job); first = false) {
      LoadQueries(job().offset);
      if (first) Start();
      AttendRun();
    }
    Finish();
  }

 private:
  enum Array : int { kQueries, kRotatedQueries, kSums, kLostSums, kMeanSums, kSpare };

  KVS_DEVICE void AttendRun() const {
    [[maybe_unused]] int32_t turned = 0;  // The offset that the queries are turned for.
    for (int64_t first = RoundDown(job().begin, kPageTokens); first < job().end;
         first += kNaiveTokens) {
      if constexpr (kMarked) {
        if (!ScoreMarked(FindToken(call_, pass_, job(), first + ThreadIndex()), turned)) continue;
      } else {
        if (EndsFound(call_, pass_, job(), first, kPageTokens) == 0 &&
            EndsFound(call_, pass_, job(), first + kPageTokens, kPageTokens) == 0)
          continue;
        Score(FindToken(call_, pass_, job(), first + ThreadIndex()));
      }
      SyncBlock();
      for (int row = WarpIndex(); row < rows(); row += kNaiveTokens / kLanes) OnlineSoftmax(row);
      SyncBlock();
      AccumulateValues(
          static_cast<int>(std::min<int64_t>(job().end - first, int64_t{kNaiveTokens})));
      SyncBlock();
    }
  }

  KVS_DEVICE const Job& job() const { return memory_.job; }
  KVS_DEVICE int rows() const { return job().rows.count; }
  KVS_DEVICE const CodecView& CodecOn(int side) const {
    return call_.sources[pass_.first_source][side].codec;
  }
  // A rotated value is summed whole, even if only a slice is wanted.
  KVS_DEVICE int summed() const {
    return CodecOn(kValueSide).fib() ? CodecOn(kValueSide).dim : call_.value_dim;
  }
  KVS_DEVICE bool sums_means() const { return pass_.centred && call_.values_centred; }

  KVS_DEVICE const float* divisors() const {
    return CodecOn(kKeySide).fib() ? DivisorsOfJob(call_, job()) : nullptr;
  }

  // Rows that the block lacks repeat its last.
  KVS_DEVICE float* Row(Array array, int row) const {
    return Shared<float>(NaiveParams::kFixedBytes) +
           (array * params_.rows + std::min(row, rows() - 1)) * params_.width;
  }

  // By one warp.
  KVS_DEVICE void LoadQuery(int row, int32_t offset) const {
    const uint8_t* query = QueryOfRow(call_, job(), row);
    for (int i = LaneIndex(); i < call_.key_dim; i += kLanes) {
      Row(kQueries, row)[i] =
          TurnedChannel(call_.rope, offset, call_.queries, query, i) * call_.options.logits.scale;
      Row(kRotatedQueries, row)[i] = TimesDivisor(Row(kQueries, row)[i], divisors(), i);
    }
    if (CodecOn(kKeySide).fib())
      RotateVector(CodecOn(kKeySide), Row(kRotatedQueries, row),
                   Row(call_.rope.given() ? kSpare : kSums, row));
  }

  KVS_DEVICE void LoadQueries(int32_t offset) const {
    for (int row = WarpIndex(); row < rows(); row += kNaiveTokens / kLanes) LoadQuery(row, offset);
    SyncBlock();
  }

  KVS_DEVICE void Start() const {
    for (int row = WarpIndex(); row < rows(); row += kNaiveTokens / kLanes) {
      for (int i = LaneIndex(); i < params_.width; i += kLanes)
        Row(kSums, row)[i] = Row(kLostSums, row)[i] = Row(kMeanSums, row)[i] = 0;
    }
    if (const int row = ThreadIndex(); row < kNaiveRows) {
      memory_.terms[row] = TermsOfRow(call_, pass_, job(), row);
      memory_.totals[row] = EmptyTotal();
      memory_.rescale.of[row] = memory_.lost.of[row] = 0;
    }
    SyncBlock();
  }

  // Products of each row of `array` with a stored vector.
  KVS_DEVICE ForEachRow Products(Array array, const CodecView& codec, const uint8_t* vector,
                                 int64_t stride) const {
    const float* queries[kNaiveRows];
    KVS_UNROLL
    for (int row = 0; row < kNaiveRows; ++row) queries[row] = Row(array, row);
    ForEachRow sums{};
    const auto add = [&](int i, float value) {
      KVS_UNROLL
      for (int row = 0; row < kNaiveRows; ++row) sums.of[row] += queries[row][i] * value;
    };
    const int dim = call_.key_dim;
    if (codec.fib()) {
      ForEachElement(codec, {const_cast<uint8_t*>(vector)}, 0, dim, add);
      return sums;
    }
    int i = 0;
    for (; i + 8 <= dim; i += 8) {
      const Octet octet = ReadStrided(codec.type(), vector + i * stride, stride);
      KVS_UNROLL
      for (int at = 0; at < 8; ++at) add(i + at, octet.values[at]);
    }
    for (; i < dim; ++i) add(i, ReadFloat(codec.type(), vector + i * stride));
    return sums;
  }

  KVS_DEVICE float ScaleOf(const SourceSide& side, const Token& token) const {
    if (side.scales == nullptr) return 1;
    return ScaleFromBits(pass_, ReadScaleBits(side, token, job().kv_head));
  }

  KVS_DEVICE void Score(const Token& token) const {
    const int at = ThreadIndex();
    ForEachRow& scores = memory_.weights[at];
    bool seen = false;
    KVS_NO_UNROLL
    for (int row = 0; row < kNaiveRows; ++row) {
      scores.of[row] = KeyBias(call_.options, memory_.terms[row], token.position) + token.bias;
      seen = seen || scores.of[row] != -kInfinity;
    }
    memory_.values[at] = nullptr;
    memory_.sampled[at] = token.bias > 0;
    if (!seen) return;

    const SourceSide& keys = call_.sources[token.source][kKeySide];
    const SourceSide& values = call_.sources[token.source][kValueSide];
    const uint8_t* key = keys.rows + token.Offset(keys.strides, job().kv_head);
    memory_.values[at] = values.rows + token.Offset(values.strides, job().kv_head);
    memory_.value_scales[at] = ScaleOf(values, token);
    memory_.sources[at] = static_cast<uint8_t>(token.source);
    const float scale = ScaleOf(keys, token);
    const ForEachRow products = Products(kRotatedQueries, keys.codec, key, keys.channel_stride);
    ForEachRow of_mean{};
    if (pass_.centred) {
      memory_.means[at] = MeanBeside(call_, key, token.position);
      of_mean = Products(kQueries, {{.element = call_.mean_type}}, memory_.means[at], 2);
    }
    const LogitRule& rule = call_.options.logits;
    KVS_UNROLL
    for (int row = 0; row < kNaiveRows; ++row) {
      const float score = products.of[row] * scale + of_mean.of[row];
      scores.of[row] = WithBias(rule.adjusts() ? AdjustLogit(rule, score) : score, scores.of[row]);
    }
  }

  // False if no thread has a token that is shown.
  KVS_DEVICE bool ScoreMarked(Token token, int32_t& turned) const {
    const TableMarks& marks = job().request.marks;
    int32_t offset = 0;
    if (token.found() && token.source != kNewRows) {
      const int entry = token.position / static_cast<int>(call_.page_tokens);
      offset = marks.Offset(entry);
      if (!marks.Shows(entry, token.slot)) token = {};
    }
    if (BlockReduce<kNaiveTokens>(int64_t{token.found() ? 1 : 0}, Plus(), memory_.reduced) == 0)
      return false;
    const auto score = [&](bool now) {
      if (now) Score(token);
    };
    const auto turn = [&] { LoadQueries(turned); };
    ForEachOffset<kNaiveTokens>(true, token.found() ? offset : turned, turned, memory_.reduced,
                                score, turn);
    return true;
  }

  // By one warp, which turns the row's scores into weights.
  KVS_DEVICE void OnlineSoftmax(int row) const {
    const RowTotal before = memory_.totals[row];
    float max = before.max;
    for (int at = LaneIndex(); at < kNaiveTokens; at += kLanes)
      max = fmaxf(max, memory_.weights[at].of[row]);
    max = RaisedMaximum(before.max, WarpReduce(max, Larger()));
    float sum = 0;
    float sampled = 0;
    for (int at = LaneIndex(); at < kNaiveTokens; at += kLanes) {
      float& weight = memory_.weights[at].of[row];
      weight = FastExp2(weight - max);
      sum += weight;
      sampled += memory_.sampled[at] ? weight : 0;
    }
    sum = WarpReduce(sum, Plus());
    if (pass_.listed) sampled = WarpReduce(sampled, Plus());
    SyncWarp();
    if (LaneIndex() != 0) return;
    const float rescale = memory_.rescale.of[row] = FastExp2(before.max - max);
    CompensatedSum total{before.sum, memory_.lost.of[row]};
    total.Scale(rescale);
    total.Add(sum);
    memory_.totals[row] = {max, total.value, before.sampled * rescale + sampled};
    memory_.lost.of[row] = total.lost;
  }

  // `element` gives a channel of one of the first `count` tokens.
  template <class Element>
  KVS_DEVICE ForEachRow Sum(int count, Element element) const {
    ForEachRow sums{};
    for (int at = 0; at < count; ++at) {
      if (memory_.values[at] == nullptr) continue;
      const float value = element(at);
      const ForEachRow weights = memory_.weights[at];
      KVS_UNROLL
      for (int row = 0; row < kNaiveRows; ++row) sums.of[row] += Weighted(weights.of[row], value);
    }
    return sums;
  }

  KVS_DEVICE void AccumulateValues(int count) const {
    for (int channel = ThreadIndex(); channel < summed(); channel += kNaiveTokens) {
      const ForEachRow sums = Sum(count, [&](int at) {
        const SourceSide& side = call_.sources[memory_.sources[at]][kValueSide];
        auto* row = const_cast<uint8_t*>(memory_.values[at]);
        return memory_.value_scales[at] *
               (side.codec.fib()
                    ? RowElement(side.codec, {row}, channel)
                    : ReadFloat(side.codec.type(), row + channel * side.channel_stride));
      });
      ForEachRow means{};
      if (sums_means()) {
        means = Sum(count,
                    [&](int at) { return ReadFloat(call_.mean_type, memory_.means[at], channel); });
      }
      KVS_UNROLL
      for (int row = 0; row < kNaiveRows; ++row) {
        if (row >= rows()) continue;
        const float rescale = memory_.rescale.of[row];
        CompensatedSum sum{Row(kSums, row)[channel], Row(kLostSums, row)[channel]};
        sum.Scale(rescale);
        sum.Add(sums.of[row]);
        Row(kSums, row)[channel] = sum.value;
        Row(kLostSums, row)[channel] = sum.lost;
        Row(kMeanSums, row)[channel] = Row(kMeanSums, row)[channel] * rescale + means.of[row];
      }
    }
  }

  KVS_DEVICE void Finish() const {
    for (int row = WarpIndex(); row < rows(); row += kNaiveTokens / kLanes) {
      if (CodecOn(kValueSide).fib())
        UnrotateVector(CodecOn(kValueSide), Row(kSums, row), Row(kQueries, row));
      if (LaneIndex() == 0) memory_.targets[row] = CloseRow(call_, job(), row, memory_.totals[row]);
      SyncWarp();
      const RowTarget target = memory_.targets[row];
      const Type type = TargetType(call_.results);
      for (int i = LaneIndex(); i < call_.value_dim; i += kLanes) {
        const float value =
            Weighted(target.weight,
                     TimesDivisor(Row(kSums, row)[i], sums_means() ? divisors() : nullptr, i) +
                         Row(kMeanSums, row)[i]);
        WriteFloat(type, AsResult(value), target.to + i * TargetStride(call_.results));
      }
    }
  }

  const NaiveParams& params_;
  const AttentionCall& call_;
  const KeyPass& pass_;
  NaiveMemory& memory_;
};

template <uint32_t kKind>
struct NaiveKernel : KernelOf<NaiveParams, NaiveParams::kThreads, kKind> {
  static constexpr int kSharedBytes = NaiveParams::kFixedBytes;

  static KVS_DEVICE void Run(const NaiveParams& params) {
    const AttentionCall& call = params.call;
    int split = 0;
    const KeyPass& pass = call.passes[PassIndex(call, split)];
    const BlockRows rows = RowsOfBlock(call.blocks, params.pieces, params.rows);
    if (StartJob(call, pass, split, rows, Shared<NaiveMemory>()->job))
      NaiveBlock<kKind == NaiveParams::kMarked>(params, pass).Attend();
  }
};

const KernelList<NaiveKernel<0>, NaiveKernel<NaiveParams::kMarked>> kNaiveKernels;

}  // namespace
}  // namespace kvs::gpu
