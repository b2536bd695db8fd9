#include "cpu/attention/select_kernel.h"

#include "cpu/attention/prefill.h"
#include "cpu/attention/query_rows.h"
#include "cpu/attention/sources/request_tiles.h"

namespace kvs::cpu {
namespace {

// A block of more rows, from a prompt or a shared prefix, is passed on to the general kernel.
Visible AttendFusedRun(const PageRun& run, const AttendBuffers& buffers, Arena) {
  const int64_t rows = buffers.queries.rows / run.heads;
  RequestTiles tiles(run.args, run.request, run.head, run.range, rows, run.gather, {}, run.heads);
  AttendPrepared(run.kernels, run.args, tiles, buffers,
                 rows <= kMostFusedRows ? &Kernels::attend_fused : &Kernels::attend);
  return run.range;
}

constexpr SpecialisedKernel kFusedKernel{
    "fused", [](const LayerStorage&, int64_t, int64_t) { return int64_t{0}; }, AttendFusedRun};

bool IsFusedSide(const Format& format, int64_t dim) {
  const bool halves = format.encoding == Encoding::kF16 || format.encoding == Encoding::kBf16;
  return (halves || IsFusedGrid(TraitsOf(format.encoding))) && dim % kFusedDimStep == 0 &&
         dim <= kMostFusedDim;
}

}  // namespace

// It does not look at max_queries, so that plans of any size give a request the same bits.
const SpecialisedKernel* SelectKernel(const PlanShape& shape) {
  if (shape.naive) return &kNaiveKernel;
  const bool fuses = shape.group() <= kMostFusedRows && IsFusedSide(shape.keys, shape.key_dim) &&
                     IsFusedSide(shape.values, shape.value_dim);
  return fuses ? &kFusedKernel : nullptr;
}

std::string KernelName(const std::string& instruction_set, const PlanShape& shape) {
  const SpecialisedKernel* kernel = SelectKernel(shape);
  if (kernel == &kNaiveKernel) {
    return Formatted("%s %s %s %s", instruction_set, kernel->name, shape.keys.name(),
                     shape.values.name());
  }
  if (MayPrefillInBytes(shape)) {
    return Formatted("%s prefill %s:int8 %s:int8", instruction_set, shape.keys.name(),
                     shape.values.name());
  }
  std::string name = instruction_set;
  if (kernel != nullptr && shape.max_queries <= kMostFusedRows / shape.group())
    name = Formatted("%s %s", name, kernel->name);
  if (shape.max_queries > 0) name += shape.max_queries == 1 ? " decode" : " prefill";
  return Formatted("%s %s %s", name, KernelName(shape.keys), KernelName(shape.values));
}

std::string KernelName(const Format& format) {
  constexpr const char* kArithmetic[] = {"f32", "int8", "int16"};
  return format.name() + ":" + kArithmetic[static_cast<int>(ArithmeticOf(format.encoding))];
}

}  // namespace kvs::cpu
