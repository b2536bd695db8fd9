// Writing a row's state, or its result.
#pragma once

#include "gpu/attention/kernels/attention_job.h"
#include "gpu/primitives/strided_octets.h"

namespace kvs::gpu {

KVS_DEVICE RowTotal EmptyTotal() { return {-kF32Max, 0, 0}; }

// The first of the row's parts.
KVS_DEVICE float* StatesOfRow(const Results& results, const AttentionRequest& request,
                              const BlockRows& rows, RowPlace place) {
  const States& states = results.states;
  const int64_t first = states.request_rows != 0
                            ? rows.request * states.request_rows
                            : request.index * states.batch_rows + request.queries.first;
  return states.data + ((first + place.query) * results.output.shape[2] + place.head) *
                           states.parts * states.floats;
}

KVS_DEVICE float* StateOfRow(const AttentionCall& call, const Job& job, RowPlace place) {
  return StatesOfRow(call.results, job.request, job.rows, place) +
         int64_t{job.part} * call.results.states.floats;
}

// [key_dim] floats. A pass with means always has states.
KVS_DEVICE float* TurnedQueryOfRow(const AttentionCall& call, const Job& job, int row) {
  return StateOfRow(call, job, job.rows.At(call.blocks, row)) + sizeof(RowTotal) / sizeof(float);
}

KVS_DEVICE uint8_t* ResultOfRow(const Tensor& tensor, const AttentionRequest& request,
                                RowPlace place) {
  return tensor.At(request.index, request.queries.first + place.query, place.head);
}

// In base 2, or -infinity.
KVS_DEVICE float SinkOf(const Results& results, int head) {
  if (!results.sinks.given()) return -kInfinity;
  const auto sink = Read<float>(results.sinks.At(head));
  if (sink < kInfinity) return fminf(sink * kLog2E, kF32Max);
  Report(results.faults, Fault::kValue);
  return -kInfinity;
}

KVS_DEVICE void WriteLse(const Results& results, const AttentionRequest& request, RowPlace place,
                         float max, float sum) {
  if (!results.lse.given()) return;
  const float lse = sum == 0 ? -kInfinity : (max + log2f(sum)) * std::numbers::ln2_v<float>;
  Write(lse, ResultOfRow(results.lse, request, place));
}

// A query that is not finite spoils its row's sum, so only then is it read again.
KVS_DEVICE void CheckQuery(const Tensor& queries, FaultWord faults, const AttentionRequest& request,
                           RowPlace place, float sum) {
  if (sum < kInfinity) return;
  const uint8_t* query = ResultOfRow(queries, request, place);
  KVS_NO_UNROLL
  for (int channel = 0; channel < queries.shape[3]; ++channel) {
    if (!IsFinite(ReadFloat(queries.type, query + channel * queries.strides[3])))
      return Report(faults, Fault::kValue, static_cast<int>(request.index));
  }
}

// A weight of 0 gives 0 even for a NaN, as in a state never written or a token that the row hides.
KVS_DEVICE float Weighted(float weight, float value) { return weight == 0 ? 0 : weight * value; }

// Where a row's sum of values goes, and times what.
struct RowTarget {
  uint8_t* to;
  float weight;
};

KVS_DEVICE Type TargetType(const Results& results) {
  return results.states.data != nullptr ? Type::kF32 : results.output.type;
}

KVS_DEVICE int64_t TargetStride(const Results& results) {
  return results.states.data != nullptr ? 4 : results.output.strides[3];
}

// Eight of a row's sums, from `channel` on.
KVS_DEVICE void WriteToTarget(const Results& results, RowTarget target, Octet sums, int channel) {
  KVS_UNROLL
  for (float& value : sums.values) value = Weighted(target.weight, value);
  const int64_t stride = TargetStride(results);
  WriteResults(TargetType(results), sums, target.to + channel * stride, stride);
}

// Writes the row's total, or its log-sum-exp. A result has the bits that the reduction would give.
KVS_DEVICE RowTarget CloseRow(const AttentionCall& call, const Job& job, int row, RowTotal total) {
  const Results& results = call.results;
  const RowPlace place = job.rows.At(call.blocks, row);
  if (results.states.data != nullptr) {
    float* state = StateOfRow(call, job, place);
    Write(total, state);
    return {reinterpret_cast<uint8_t*>(state) + sizeof(RowTotal), 1};
  }
  const float sink = SinkOf(results, place.head);
  const float max = fmaxf(total.max, sink);
  const float share = total.sum == 0 ? 0 : FastExp2(total.max - max);
  const float sum = FastExp2(sink - max) + total.sum * share;
  WriteLse(results, job.request, place, max, sum);
  CheckQuery(call.queries, results.faults, job.request, place, sum);
  return {ResultOfRow(results.output, job.request, place), share == 0 ? 0 : share / sum};
}

// Sets up the job in shared memory. False if the block has no more to do.
KVS_DEVICE bool StartJob(const AttentionCall& call, const KeyPass& pass, int split,
                         const BlockRows& rows, Job& job) {
  if (rows.count == 0) return false;
  if (ThreadIndex() == 0) OpenJob(call, pass, split, rows, job);
  SyncBlock();
  if (job.begin < job.end || call.results.states.data == nullptr) return true;
  if (ThreadIndex() < rows.count) CloseRow(call, job, ThreadIndex(), EmptyTotal());
  return false;
}

}  // namespace kvs::gpu
