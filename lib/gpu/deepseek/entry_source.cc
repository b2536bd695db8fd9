#include "gpu/deepseek/entry_source.h"

#include <algorithm>
#include <bit>

#include "gpu/pages/gpu_codec.h"

namespace kvs::gpu {
namespace {

int AlignmentOfAxes(const Tensor& tensor, int axes) {
  uint64_t bits = reinterpret_cast<uintptr_t>(tensor.data) | 16;
  for (int axis = 0; axis < axes; ++axis) {
    if (tensor.shape[axis] > 1) bits |= static_cast<uint64_t>(tensor.strides[axis]);
  }
  return 1 << std::countr_zero(bits);
}

}  // namespace

int VectorAlignment(const Tensor& tensor) { return AlignmentOfAxes(tensor, tensor.rank - 1); }

RaggedRows RaggedRowsOf(const std::optional<StepRows>& step, const Tensor& offsets,
                        int64_t requests, int64_t rows) {
  return {offsets, requests, rows, step ? step->ranges.data() : nullptr,
          step ? step->owners : nullptr};
}

StatusOr<EntrySource> EntrySourceOf(Queue& queue, const EntryPages& pages) {
  if (!pages.given()) return EntrySource();
  EntrySource source{CodecViewOf(pages.codec), pages.codes, pages.scales, pages.table};
  source.alignment = VectorAlignment(pages.codes);
  if (pages.most_in_step) {
    source.chains = pages.chains.data();
  } else if (!pages.table.given()) {
    KVS_ASSIGN(source.chains, queue.Upload(pages.chains));
  }
  return source;
}

int64_t MostEntries(const EntryPages& pages) {
  if (pages.most_in_step) return *pages.most_in_step;
  int64_t most = pages.table.given() ? SaturatingMul(pages.table.width(), pages.slots()) : 0;
  for (const EntryChain& chain : pages.chains) most = std::max(most, chain.length);
  return std::min<int64_t>(most, std::numeric_limits<int32_t>::max());
}

Type TiledOperandsOf(const EntrySource& source) {
  const bool has_floats = source.codec.encoding == Encoding::kFp8Scaled && source.scales.given();
  if (source.alignment < 4 || (has_floats && AlignmentOfAxes(source.scales, 2) < 4))
    return Type::kF32;
  return OperandTypeOf(source.codec);
}

}  // namespace kvs::gpu
