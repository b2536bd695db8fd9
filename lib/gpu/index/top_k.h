// Exact top-k, best first. A row whose length is out of range is reported, and counts as empty.
#pragma once

#include "gpu/index/top_k_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status TopK(Queue& queue, const TopKArgs& args);
// `scores` is [rows, columns], and the output has two or three axes.
Status TopK(Queue& queue, const Tensor& scores, const Tensor& lengths, const TopKOutput& output);

}  // namespace kvs::gpu
