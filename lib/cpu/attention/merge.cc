#include "cpu/attention/merge.h"

#include <algorithm>
#include <cmath>

#include "cpu/attention/query_rows.h"

namespace kvs::cpu {
namespace {

constexpr int64_t kMergeStep = 1024;  // Channels that are summed at once.

void MergeVector(const Kernels& kernels, const MergeArgs& args, int64_t row, int64_t head) {
  const int64_t parts = args.outputs.shape[0];
  const auto lse = [&](int64_t part) {
    return LoadUnaligned<float>(args.lses.At(part, row, head));
  };
  float max = -kF32Max;
  for (int64_t part = 0; part < parts; ++part) max = std::max(max, lse(part));
  double sum = 0;
  for (int64_t part = 0; part < parts; ++part) sum += std::exp(lse(part) - max);
  if (args.lse.given())
    StoreUnaligned(static_cast<float>(max + std::log(sum)), args.lse.At(row, head));

  const Type type = args.outputs.type;
  float widened[kMergeStep];
  double sums[kMergeStep];
  float merged[kMergeStep];
  for (int64_t first = 0; first < args.output.width(); first += kMergeStep) {
    const int64_t count = std::min(kMergeStep, args.output.width() - first);
    std::fill_n(sums, count, 0.0);
    for (int64_t part = 0; part < parts; ++part) {
      if (lse(part) == -kInfinity) continue;
      const auto weight = static_cast<float>(std::exp(lse(part) - max) / sum);
      kernels.widen(type, args.outputs.At(part, row, head) + first * SizeOf(type), count, widened);
      for (int64_t i = 0; i < count; ++i) sums[i] += weight * widened[i];
    }
    std::transform(sums, sums + count, merged,
                   [](double value) { return static_cast<float>(value); });
    const int64_t size = SizeOf(args.output.type);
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
