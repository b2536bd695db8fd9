// Chooses the attention kernel. A run, a plan and a layer's info all use this one answer.
#pragma once

#include <string>

#include "cpu/attention/sources/tensor_tiles.h"
#include "cpu/runtime/kernels.h"

namespace kvs::cpu {

// The keys that a kernel is offered: some positions of a request, in `heads` KV heads from `head`
// on. There are several only where ShouldSweepHeads says so.
struct PageRun {
  const Kernels& kernels;
  const AttentionArgs& args;
  const AttentionRequest& request;
  int64_t head;
  Visible range;
  const GatherBuffers& gather;
  int64_t heads = 1;
};

// A kernel that runs ahead of the general one, which merges the remaining keys into its state.
struct SpecialisedKernel {
  const char* name;
  int64_t (*scratch_bytes)(const LayerStorage& layer, int64_t rows, int64_t tokens);
  // Attends the rows prepared in `buffers` to the whole range, or to a run of whole pages in it,
  // and returns those positions. It always fills `buffers.state`, even if it takes no page. Unless
  // it takes the whole range, it leaves the queries unturned.
  Visible (*attend)(const PageRun& run, const AttendBuffers& buffers, Arena scratch);
};

extern const SpecialisedKernel kNaiveKernel;

// The query rows of a head that the fused kernel takes. More repay staging a tile.
inline constexpr int64_t kMostFusedRows = 16;
// Its head sizes are multiples of the one, up to the other.
inline constexpr int kFusedDimStep = 64;
inline constexpr int kMostFusedDim = 256;

// The grids that it takes: fib2 to fib5. Finer ones are bound by their products in words.
constexpr bool IsFusedGrid(const FormatTraits& format) {
  return ArithmeticOf(format.encoding) == Arithmetic::kInt8 &&
         format.grid.code_bits() > format.grid.block_size;
}

// Null if the general kernel takes every key.
const SpecialisedKernel* SelectKernel(const PlanShape& shape);

// Such as "avx2 fused decode fib4:int8 fib4:int8". A layer's shape has no queries, and so no phase.
std::string KernelName(const std::string& instruction_set, const PlanShape& shape);
// A format and what the general kernel multiplies it in, such as "fib4:int8".
std::string KernelName(const Format& format);

}  // namespace kvs::cpu
