// The window compressor. Each entry is made from raw rows alone, so chunking cannot change it.
#include <numbers>

#include "gpu/deepseek/kernels/transform.h"

namespace kvs::gpu {
namespace {

constexpr int kCompressThreads = 512;

struct OpenRequest {
  KVS_DEVICE int64_t Closed(int ratio) const {
    return (length + rows.count) / ratio - length / ratio;
  }

  RowRange rows;
  int64_t length = 0;  // The tokens before its rows.
  int64_t ring = 0;
};

// The sum of count(other) over the requests below `end`, for every thread of the block.
template <class Count>
KVS_DEVICE int64_t SumOverRequests(int64_t end, int64_t* slots, Count count) {
  int64_t sum = 0;
  KVS_NO_UNROLL
  for (int64_t other = ThreadIndex(); other < end; other += kCompressThreads) sum += count(other);
  return BlockReduce<kCompressThreads>(sum, Plus(), slots);
}

KVS_DEVICE OpenRequest OpenRequestOf(const CompressView& view, int64_t index) {
  return {RowsOfRequest(view.ragged, index), IntegerOf(view.lengths, index),
          view.ring_ids.given() ? IntegerOf(view.ring_ids, index) : index};
}

// For every thread of the block. A caller's request with a bad length or ring is given no rows.
KVS_DEVICE OpenRequest CheckedOpenRequest(const CompressView& view, int index, int64_t* slots) {
  const OpenRequest request = OpenRequestOf(view, index);
  if (!view.rings.given() || request.rows.count == 0) return request;
  const int64_t room = (EntryCapacity(view.entries, index) + int64_t{1}) * view.ratio - 1;
  if (request.length < 0 || request.length > room - request.rows.count) {
    Report(view.faults, Fault::kLength);
    return {};
  }
  const auto shares_ring = [&](int64_t other) {
    return IntegerOf(view.ring_ids, other) == request.ring &&
           RowsOfRequest(view.ragged, other).count > 0;
  };
  if (request.ring < 0 || request.ring >= view.rings.shape[0] ||
      (view.ring_ids.given() && SumOverRequests(view.ragged.requests, slots, shares_ring) > 1)) {
    Report(view.faults, Fault::kPage);
    return {};
  }
  return request;
}

KVS_DEVICE uint8_t* RingRowOf(const CompressView& view, const OpenRequest& request,
                              int64_t position) {
  return view.rings.At(request.ring, position % view.rings.shape[1]);
}

// A float whose conversion can wait until other loads have been issued.
KVS_DEVICE uint32_t LoadFloatBits(Type type, const uint8_t* vector, int channel) {
  return type == Type::kF32 ? Read<uint32_t>(vector + sizeof(float) * channel)
                            : Read<uint16_t>(vector + sizeof(uint16_t) * channel);
}

KVS_DEVICE float FloatOfBits(Type type, uint32_t bits) {
  if (type == Type::kF32) return std::bit_cast<float>(bits);
  return type == Type::kF16 ? WidenF16(bits) : FromBf16(bits);
}

struct CloseWindowsKernel : KernelOf<CloseWindowsParams, kCompressThreads> {
  static constexpr int kInFlight = 4;  // Tokens. Every window has a multiple of it.

  // Where one token's channels begin.
  struct Token {
    const uint8_t* values;
    const uint8_t* gates;
    const uint8_t* bias;
    Type value_type;
    Type gate_type;
  };
  struct Memory {
    Token tokens[128];
    int64_t slots[kThreads / 32];
  };
  static constexpr int kSharedBytes = sizeof(Memory);

  static KVS_DEVICE Token FindToken(const Params& params, int index, const OpenRequest& request,
                                    int64_t position, int column) {
    const CompressView& view = params.view;
    const uint8_t* bias =
        params.bias.given() ? params.bias.At(position & (view.ratio - 1), column) : nullptr;
    if (position >= request.length) {
      const int64_t row = request.rows.first + position - request.length;
      return {view.values.At(row, column), view.gates.At(row, column), bias, view.values.type,
              view.gates.type};
    }
    if (view.rings.given()) {
      const uint8_t* kept = RingRowOf(view, request, position) + sizeof(float) * column;
      return {kept, kept + sizeof(float) * view.width, bias, Type::kF32, Type::kF32};
    }
    const PageLayout& layout = params.state_layout;
    const uint8_t* kept =
        params.state_base +
        params.state_chains[index].table[position / kPageTokens].id() * layout.bytes +
        (position % kPageTokens * view.width + column) * sizeof(float);
    return {kept + layout.keys.rows, kept + layout.values.rows, bias, Type::kF32, Type::kF32};
  }

  // An online softmax, so that each token is read once.
  static KVS_DEVICE float Pool(const Params& params, const Token* tokens, int count, int channel,
                               ValueFilter& filter) {
    constexpr float kToBase2 = std::numbers::log2e_v<float>;
    float max = -kF32Max;
    float sum = 0;
    float weighted = 0;
    KVS_NO_UNROLL
    for (const Token* first = tokens; first < tokens + count; first += kInFlight) {
      uint32_t values[kInFlight];
      uint32_t gates[kInFlight];
      uint32_t biases[kInFlight];
      KVS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        values[i] = LoadFloatBits(first[i].value_type, first[i].values, channel);
        gates[i] = LoadFloatBits(first[i].gate_type, first[i].gates, channel);
        biases[i] =
            params.bias.given() ? LoadFloatBits(params.bias.type, first[i].bias, channel) : 0;
      }
      float logits[kInFlight];
      const float earlier_max = max;
      KVS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        logits[i] = filter(FloatOfBits(first[i].gate_type, gates[i])) +
                    filter(FloatOfBits(params.bias.type, biases[i]));
        max = fmaxf(max, logits[i]);
      }
      const float kept = exp2f((earlier_max - max) * kToBase2);
      sum *= kept;
      weighted *= kept;
      KVS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const float weight = exp2f((logits[i] - max) * kToBase2);
        sum += weight;
        weighted = fmaf(weight, filter(FloatOfBits(first[i].value_type, values[i])), weighted);
      }
    }
    return weighted / sum;
  }

  // For one warp.
  static KVS_DEVICE void StoreInPages(const CompressView& view, int index, int64_t entry,
                                      float* values, float* spare) {
    const CodecView& codec = view.entries.codec;
    const StoredRow stored = LocateEntry(view.entries, index, entry);
    if (stored.codes == nullptr) return Report(view.faults, Fault::kPage);
    if (codec.encoding == Encoding::kF16) {
      for (int channel = LaneIndex(); channel < codec.dim; channel += kLanes) {
        if (fabsf(values[channel]) <= kF16Max) continue;
        values[channel] = 0;
        Report(view.faults, Fault::kValue);
      }
      SyncWarp();
    }
    EncodeVector(codec, {kEntryRule.scale, kEntryRule.search_gains}, values, spare, stored);
  }

  static KVS_DEVICE void Run(const Params& params) {
    const CompressView& view = params.view;
    Memory& memory = *Shared<Memory>();
    const bool in_step = view.ragged.ranges != nullptr;
    const int each = in_step ? GridX() / static_cast<int>(view.ragged.requests) : 1;
    const auto first_block = [&](int64_t index) {
      return in_step ? index * each : FirstRowOf(view.ragged, index) / view.ratio + index;
    };
    const auto index = static_cast<int>(LastRequestThat(
        view.ragged, [&](int64_t other) { return first_block(other) <= BlockX(); }));
    const OpenRequest request = CheckedOpenRequest(view, index, memory.slots);
    const int64_t place = BlockX() - first_block(index);
    if (request.rows.count == 0 || place < 0 || place >= request.Closed(view.ratio)) return;

    const int dim = params.transform.dim;
    const int64_t entry = request.length / view.ratio + place;
    const int64_t own = entry * view.ratio;
    const int count = view.width > dim && entry > 0 ? 2 * view.ratio : view.ratio;
    if (ThreadIndex() < count) {
      const int64_t position = own + view.ratio - count + ThreadIndex();
      memory.tokens[ThreadIndex()] =
          FindToken(params, index, request, position, position >= own ? view.width - dim : 0);
    }
    float* spare = Shared<float>(kSharedBytes);
    float* values = spare + params.spare_floats;
    auto* angles = reinterpret_cast<CosSin*>(values + dim);
    FillRopeTable(params.transform.frequencies, static_cast<double>(own), angles, kThreads,
                  view.faults);
    SyncBlock();
    ValueFilter filter;
    KVS_NO_UNROLL
    for (int channel = ThreadIndex(); channel < dim; channel += kThreads)
      values[channel] = Pool(params, memory.tokens, count, channel, filter);
    filter.ReportTo(view.faults);
    const int64_t earlier = SumOverRequests(
        params.closed.given() ? index : 0, memory.slots,
        [&](int64_t other) { return OpenRequestOf(view, other).Closed(view.ratio); });

    // The sum's barriers have made every channel visible.
    if (WarpIndex() != 0) return;
    TransformVector(params.transform, angles, values, spare, WholeWarp(), view.faults);
    if (!params.closed.given()) return StoreInPages(view, index, entry, values, spare);
    KVS_NO_UNROLL
    for (int channel = LaneIndex(); channel < dim; channel += kLanes)
      Write(values[channel], params.closed.At(earlier + place, channel));
  }
};

struct UpdateRingsKernel : KernelOf<UpdateRingsParams, kCompressThreads> {
  static constexpr int kSharedBytes = kThreads / 32 * sizeof(int64_t);

  static KVS_DEVICE void Run(const Params& params) {
    const CompressView& view = params.view;
    if (BlockX() == 0 && BlockY() == 0) ReportBadOffsets(view.ragged, kThreads, view.faults);
    const OpenRequest request = CheckedOpenRequest(view, BlockX(), Shared<int64_t>());
    const int64_t oldest = std::max<int64_t>(request.rows.count - view.rings.shape[1], 0);
    ValueFilter filter;
    for (int64_t i = oldest + BlockY(); i < request.rows.count; i += GridY()) {
      auto* kept = reinterpret_cast<float*>(RingRowOf(view, request, request.length + i));
      const int64_t row = request.rows.first + i;
      KVS_NO_UNROLL
      for (int channel = ThreadIndex(); channel < view.width; channel += kThreads) {
        const float value = ReadFloat(view.values.type, view.values.At(row), channel);
        const float gate = ReadFloat(view.gates.type, view.gates.At(row), channel);
        kept[channel] = filter(value);
        kept[view.width + channel] = filter(gate);
      }
    }
    filter.ReportTo(view.faults);
  }
};

const KernelList<CloseWindowsKernel, UpdateRingsKernel> kCompressKernels;

}  // namespace
}  // namespace kvs::gpu
