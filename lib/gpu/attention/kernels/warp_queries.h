// The queries of the warps' decode kernel as operands, and their products with pages' means.
#pragma once

#include "gpu/attention/kernels/tile_queries.h"
#include "gpu/attention/kernels/warp_block.h"

namespace kvs::gpu {

// A team of lanes takes a row. `spare` has kDim floats for each. Every thread makes the call.
template <int kDim>
KVS_DEVICE void PrepareWarpQueries(const AttentionCall& call, const KeyPass& pass, float* spare) {
  using B = WarpBlock<kDim>;
  constexpr int kTeam = kDim / 8;
  const int row = ThreadIndex() / kTeam;
  if (row >= kWarpRows) return;
  const Team team = TeamOf(kTeam);
  const int channel = 8 * team.lane;
  const int64_t stride = call.queries.strides[3];
  Octet query{};
  if (row < B::job().rows.count)
    query =
        ReadStrided(call.queries.type, QueryOfRow(call, B::job(), row) + channel * stride, stride);
  RowTerms terms = TermsOfRow(call, pass, B::job(), row);

  // A mean may dwarf the keys' residuals, so the query is split into a high and a low term for it.
  if (pass.centred) {
    Octet rest = query;
    const float unit = ScaleToSuitF16<kTeam>(rest);
    const Chunk rounded = PackOctet(call.mean_type, rest);
    const Octet widened = WidenChunk(call.mean_type, rounded);
    KVS_UNROLL
    for (int i = 0; i < 8; ++i) rest.values[i] -= widened.values[i];
    uint8_t* const line = B::mean_terms() + (2 * row * B::kPitch + 2 * channel);
    Write(rounded, line);
    Write(PackOctet(call.mean_type, rest), line + B::kPitch);
    if (team.lane == 0) B::mean_factors()[row] = call.options.logits.scale * unit;
  }

  const CodecView& codec = call.sources[pass.first_source][kKeySide].codec;
  if (codec.fib()) {
    float* const vector = spare + row * kDim;
    Write(TimesDivisors(call, B::job(), query, channel), vector + channel);
    RotateVector(codec, vector, nullptr, team);
    query = Read<Octet>(vector + channel);
  }
  terms.factor = call.options.logits.scale * (ScaleToSuitF16<kTeam>(query) * OperandUnit(codec));
  if (team.lane == 0) B::terms()[row] = terms;
  WriteByDepth<kDim>(PackOctet(OperandTypeFor(codec.encoding), query), channel,
                     B::queries() + row * B::kPitch);
}

// Column c of `logits` is for the mean that lane c gives, and is left alone or 0 if that is null.
template <int kDim>
KVS_DEVICE void FindMeanLogits(Type type, const uint8_t* own_mean, RowLogits& logits) {
  using B = WarpBlock<kDim>;
  constexpr int kChunks = kDim / 8 / kDepthGroups;
  constexpr int kStride = kDepthGroups * sizeof(Chunk);
  KVS_UNROLL
  for (int byte = 0; byte < 2 * kDim; byte += kPrefetchBytes) {
    if (own_mean != nullptr) Prefetch(own_mean + byte);
  }
  const uint64_t given = Ballot(own_mean != nullptr);
  SyncWarp();
  KVS_NO_UNROLL
  for (int first = 0; given >> first != 0; first += kProductTokens) {
    const uint8_t* mean = Shuffle(own_mean, first + RowAt(0));
    const int own = DepthGroup() * sizeof(Chunk);
    Chunk chunks[kChunks] = {};
    KVS_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      if (mean != nullptr) chunks[i] = Read<Chunk>(InGlobalMemory(mean) + (own + i * kStride));
    }
    float sums[4] = {};
    KVS_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      const uint8_t* lines = B::mean_terms() + (RowAt(0) * B::kPitch + own + i * kStride);
      const auto upper = Read<Chunk>(lines);
      const auto lower = Read<Chunk>(lines + 8 * B::kPitch);
      KVS_UNROLL
      for (int word = 0; word < 4; word += 2) {
        const uint32_t terms[] = {upper.words[word], lower.words[word], upper.words[word + 1],
                                  lower.words[word + 1]};
        type == Type::kF16 ? Mma<Type::kF16>(sums, terms, chunks[i].words + word)
                           : Mma<Type::kBf16>(sums, terms, chunks[i].words + word);
      }
    }
    KVS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int row = WarpRow(i / 2);
      const float both = sums[i] + ShuffleXor(sums[i], kDepthGroups);
      if (!HasOddLine()) logits[row][first + DepthAt(0) + i % 2] = both * B::mean_factors()[row];
    }
  }
}

}  // namespace kvs::gpu
