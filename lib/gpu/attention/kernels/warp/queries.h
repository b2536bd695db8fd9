// The queries of the warps' decode kernel as operands, and their products with pages' means.
#pragma once

#include "gpu/attention/kernels/tile_queries.h"
#include "gpu/attention/kernels/warp/block.h"

namespace kvs::gpu {

// For the job's present run. A team of lanes takes a row. `spare` has kDim floats for each. Every
// thread makes the call.
template <int kDim>
KVS_DEVICE void PrepareWarpQueries(const AttentionCall& call, const KeyPass& pass, float* spare) {
  using B = WarpBlock<kDim>;
  constexpr int kTeam = kDim / 8;
  const int thread = ThreadOfRun(B::job());
  const int row = thread / kTeam;
  if (row >= kWarpRows) return;
  const Team team{thread & (kTeam - 1), kTeam};
  const int channel = 8 * team.lane;
  const int64_t stride = call.queries.strides[3];
  Octet query{};
  if (row < B::job().rows.count) {
    const uint8_t* from = QueryOfRow(call, B::job(), row);
    const auto turned = [&](int at) {
      return TurnedChannel(call.rope, B::job().offset, call.queries, from, at);
    };
    query = B::job().offset != 0 ? OctetOf(channel, turned)
                                 : ReadStrided(call.queries.type, from + channel * stride, stride);
  }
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
  B::QueryChunk(row, team.lane / B::kQueryChunks, team.lane % B::kQueryChunks) =
      PackOctet(OperandTypeFor(codec.encoding), query);
}

// Column c of `logits` is for the mean that lane c gives, and is 0 if that is null. The means take
// the place of keys in the scores' product.
template <int kDim>
KVS_DEVICE void FindMeanLogits(Type type, const uint8_t* own_mean, RowLogits& logits) {
  using B = WarpBlock<kDim>;
  const uint8_t* means[kKeyLines];
  KVS_UNROLL
  for (int line = 0; line < kKeyLines; ++line)
    means[line] = Shuffle(own_mean, FirstKeyToken() + line * kKeyLineTokens);
#if KVS_LAYOUT_MMA
  KVS_UNROLL
  for (int byte = 0; byte < 2 * kDim; byte += kPrefetchBytes) {
    if (own_mean != nullptr) Prefetch(own_mean + byte);
  }
#endif
  KeyProducts products = {};
  KVS_NO_UNROLL
  for (int first = 0; first < 2 * kDim; first += kDepthGroups * sizeof(Chunk)) {
    const int byte = first + DepthGroup() * sizeof(Chunk);
    Chunk chunks[kKeyLines] = {};
    KVS_UNROLL
    for (int line = 0; line < kKeyLines; ++line) {
      if (means[line] != nullptr) chunks[line] = Read<Chunk>(InGlobalMemory(means[line]) + byte);
    }
    KVS_UNROLL
    for (int term = 0; term < 2; ++term) {
      const auto query =
          Read<Chunk>(B::mean_terms() + ((2 * QueryRow() + term) * B::kPitch + byte));
      KVS_UNROLL
      for (int word = 0; word < 4; word += 2) {
        const auto pairs = [&](int line) {
          return Words<2>{{chunks[line].words[word], chunks[line].words[word + 1]}};
        };
        type == Type::kF16 ? MultiplyKeys<Type::kF16>(products, pairs, query.words + word)
                           : MultiplyKeys<Type::kBf16>(products, pairs, query.words + word);
      }
    }
  }
  SyncWarp();
  KVS_UNROLL
  for (int at = 0; at < kRowSets * kOwnTokens; ++at) {
    const int row = OwnRow(at / kOwnTokens);
    logits[row][OwnToken(at % kOwnTokens)] =
        ScoreAt(products, at / kOwnTokens, at % kOwnTokens) * B::mean_factors()[row];
  }
  SyncWarp();
}

}  // namespace kvs::gpu
