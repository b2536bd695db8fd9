// Turns a block's queries into operands in shared memory, and finds each row's terms.
#pragma once

#include "gpu/attention/kernels/tile_block.h"
#include "gpu/primitives/rotation.h"
#include "gpu/primitives/turning.h"

namespace kvs::gpu {

// Where keys are unpacked in registers, a lane takes adjacent channels, so that it reads adjacent
// bytes. This is the k, counted over all steps, at which a pair of channels then arrives.
template <int kDim>
KVS_DEVICE int DepthOfChannel(int channel) {
  constexpr int kRun = kDim / kDepthGroups;
  const int pair = channel % kRun / 2;
  return pair / kLanePairs * kTile + DepthOf(channel / kRun, pair % kLanePairs);
}

// Eight channels from `channel` on, into a row that has that order.
template <int kDim>
KVS_DEVICE void WriteByDepth(const Chunk& chunk, int channel, uint8_t* row) {
  KVS_UNROLL
  for (int pair = 0; pair < 4; ++pair)
    Write(chunk.words[pair], row + 2 * DepthOfChannel<kDim>(channel + 2 * pair));
}

// Divides a vector, of which each of kTeam lanes has an octet, by a power of two, and returns that.
template <int kTeam>
KVS_DEVICE float ScaleToSuitF16(Octet& octet) {
  float largest = 0x1p-110F;
  KVS_UNROLL
  for (const float value : octet.values) largest = fmaxf(largest, fabsf(value));
  const float unit = PowerOfTwoAbove(WarpReduce<kTeam>(largest, Larger()) * 0x1p-10F);
  KVS_UNROLL
  for (float& value : octet.values) value *= InverseOfPower(unit);
  return unit;
}

// Eight channels of a query, from `channel` on, made ready to meet levelled keys.
KVS_DEVICE Octet TimesDivisors(const AttentionCall& call, const Job& job, Octet query,
                               int channel) {
  const float* divisors = channel < call.key_dim ? DivisorsOfJob(call, job) : nullptr;
  KVS_UNROLL
  for (int i = 0; i < 8; ++i)
    query.values[i] = TimesDivisor(query.values[i], divisors, channel + i);
  return query;
}

// Eight channels of a row's query, turned for the job's run. The scores of means read them again.
KVS_DEVICE Octet TurnQuery(const AttentionCall& call, const KeyPass& pass, const Job& job, int row,
                           int channel) {
  const uint8_t* query = QueryOfRow(call, job, row);
  const Octet octet = OctetOf(channel, [&](int at) {
    return TurnedChannel(call.rope, job.offset, call.queries, query, at);
  });
  if (pass.centred) Write(octet, TurnedQueryOfRow(call, job, row) + channel);
  return octet;
}

// A team of lanes takes a row. It is rotated, and scaled by a power of two to suit f16.
template <class T>
KVS_DEVICE void ConvertQueries(const AttentionCall& call, const KeyPass& pass, bool copied) {
  constexpr int kTeams = T::kThreads / T::kRowChunks;
  const CodecView& codec = call.sources[pass.first_source][kKeySide].codec;
  const int thread = ThreadOfRun(T::job());
  const Team team{thread & (T::kRowChunks - 1), T::kRowChunks};
  const int channel = 8 * team.lane;
  const int64_t stride = call.queries.strides[3];
  float* const vector = reinterpret_cast<float*>(T::spare()) + thread / T::kRowChunks * 2 * T::kDim;
  KVS_NO_UNROLL
  for (int first = 0; first < T::job().rows.count; first += kTeams) {
    const int row = first + thread / T::kRowChunks;
    uint8_t* const operands = T::queries() + row * T::kPitch;
    Octet octet{};
    if (row < T::job().rows.count && channel < call.key_dim) {
      const uint8_t* query = copied ? operands : QueryOfRow(call, T::job(), row);
      octet = T::job().offset != 0
                  ? TurnQuery(call, pass, T::job(), row, channel)
                  : ReadStrided(call.queries.type, query + channel * stride, stride);
    }
    if (codec.fib()) {
      Write(TimesDivisors(call, T::job(), octet, channel), vector + channel);
      RotateVector(codec, vector, vector + T::kDim, team);
      octet = Read<Octet>(vector + channel);
    }
    const float unit = ScaleToSuitF16<T::kRowChunks>(octet);
    const Chunk chunk = PackOctet(T::kType, octet);
    SyncWarp();
    if (team.lane == 0) T::terms()[row].factor *= unit * OperandUnit(codec);
    if (pass.memory.sides[kKeySide].route == Route::kRegisters) {
      WriteByDepth<T::kDim>(chunk, channel, operands);
    } else {
      Write(chunk, operands + 2 * channel);
    }
  }
}

template <class T>
KVS_DEVICE void LoadQueries(const AttentionCall& call, const KeyPass& pass) {
  const Tensor& queries = call.queries;
  const auto placing = reinterpret_cast<uintptr_t>(queries.data) | queries.strides[0] |
                       queries.strides[1] | queries.strides[2];
  const bool copied = SizeOf(queries.type) == 2 && queries.strides[3] == 2 && placing % 16 == 0;
  KVS_NO_UNROLL
  for (int at = ThreadOfRun(T::job()); at < T::kRows * T::kRowChunks; at += T::kThreads) {
    const int row = at / T::kRowChunks;
    const int channel = at % T::kRowChunks * 8;
    const bool valid = copied && row < T::job().rows.count && channel < call.key_dim;
    CopyChunkAsync(T::queries() + (row * T::kPitch + 2 * channel),
                   valid ? QueryOfRow(call, T::job(), row) + 2 * channel : queries.data, valid);
  }
  CommitCopies();
  if (const int row = ThreadOfRun(T::job()); row < T::kRows) {
    T::terms()[row] = TermsOfRow(call, pass, T::job(), row);
    T::terms()[row].factor = call.options.logits.scale;
  }
  AwaitCopies<0>();
  SyncBlock();
  const bool rotated = call.sources[pass.first_source][kKeySide].codec.fib();
  if (copied && queries.type == T::kType && !rotated && T::job().offset == 0) return;
  ConvertQueries<T>(call, pass, copied);
  SyncBlock();
}

}  // namespace kvs::gpu
