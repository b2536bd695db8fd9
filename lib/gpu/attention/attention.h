// Dense attention, the two halves of sampled attention, and the merge of a caller's states.
#pragma once

#include <string>

#include "gpu/attention/requests.h"

namespace kvs::gpu {

// The kernels check the padding, listed positions, and the masks of requests in device memory.
Status Attend(Queue& queue, const AttentionArgs& args);

// In these two, a sequence's bits depend on the sequence alone.
//
// Leaves out the sealed pages of each of `draws`, in device memory, that has a budget.
Status AttendUnsampled(Queue& queue, const AttentionArgs& args, const SparseRequest* draws);

struct DrawnTokens {
  const int32_t* positions;  // [requests, kv_heads, capacity]; only shown, sealed ones count.
  const float* bias;         // Likewise, in natural logarithms.
  const int32_t* counts;     // [requests, kv_heads]; null if each is the capacity.
  int64_t capacity;
  Tensor others;  // What AttendUnsampled gave, in f32 with adjacent channels.
  Tensor others_lse;
  Tensor sampled_share;  // [rows, q_heads] f32, or not given: that of tokens with a positive bias.
};

// Joins those tokens to the others, and writes every sequence's result.
Status AttendDrawn(Queue& queue, const AttentionArgs& args, const DrawnTokens& drawn);

// It reports a log-sum-exp that is NaN or +infinity, and leaves that part out.
Status MergeStates(Queue& queue, const MergeArgs& args);

std::string AttentionKernelName(const Gpu& gpu, const LayerStorage& layer);

}  // namespace kvs::gpu
