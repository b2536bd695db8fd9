#include "cpu/attention/merge.h"

#include <algorithm>

#include "cpu/attention/results.h"

namespace kvs::cpu {
namespace {

void MergeVector(const Kernels& kernels, const MergeArgs& args, int64_t row, int64_t head) {
  const Type type = args.outputs.type;
  const int64_t size = SizeOf(args.output.type);
  float widened[kMostMergedChannels];
  float merged[kMostMergedChannels];
  // A vector with no channels still has a log-sum-exp.
  for (int64_t first = 0; first == 0 || first < args.output.width(); first += kMostMergedChannels) {
    const int64_t count = std::min(kMostMergedChannels, args.output.width() - first);
    const auto for_each_part = [&](auto visit) {
      for (int64_t part = 0; part < args.outputs.shape[0]; ++part) {
        const auto lse = LoadUnaligned<float>(args.lses.At(part, row, head));
        visit(lse, lse == -kInfinity ? 0 : 1, [&](float) {
          if (count > 0)
            kernels.widen(type, args.outputs.At(part, row, head) + first * SizeOf(type), count,
                          widened);
          return widened;
        });
      }
    };
    const float lse = MergeParts<CallerStates>(for_each_part, -kInfinity, std::span(merged, count));
    if (args.lse.given()) StoreUnaligned(lse, args.lse.At(row, head));
    if (count == 0) return;
    StoreResults(kernels, args.output.type, merged, count, args.output.At(row, head) + first * size,
                 size);
  }
}

}  // namespace

void MergeStates(Machine machine, const MergeArgs& args) {
  constexpr int64_t kVectorsPerItem = 64;
  const int64_t vectors = args.output.vectors();
  const int64_t heads = args.output.shape[1];
  const Workload work{CeilDiv(vectors, kVectorsPerItem), args.outputs.elements() / 2};
  machine.executor.ForEach(work, [&](int64_t item, Arena) {
    const int64_t first = item * kVectorsPerItem;
    for (int64_t at = first; at < std::min(first + kVectorsPerItem, vectors); ++at)
      MergeVector(machine.kernels, args, at / heads, at % heads);
  });
}

}  // namespace kvs::cpu
