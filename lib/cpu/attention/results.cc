#include "cpu/attention/results.h"

namespace kvs::cpu {

void StoreResults(const Kernels& kernels, Type type, const float* results, int64_t count,
                  uint8_t* to, int64_t stride) {
  if (stride == SizeOf(type) &&
      kernels.within(Type::kF32, reinterpret_cast<const uint8_t*>(results), count, kF32Max)) {
    return kernels.narrow(type, results, count, to);
  }
  for (int64_t i = 0; i < count; ++i, to += stride) {
    std::fill_n(to, SizeOf(type), 0xFF);  // A NaN in every type.
    if (std::isfinite(results[i])) StoreFloat(type, results[i], to);
  }
}

void WriteResults(const Kernels& kernels, const AttentionArgs& args, const QueryRows& rows,
                  std::span<const StateRun> runs, float* merged, const Tensor& sampled_share) {
  const int64_t dim = args.layer->value_dim;
  const int64_t sequence = rows.request().index;
  for (int64_t row = 0; row < rows.count(); ++row) {
    float sampled = 0;
    const float lse = MergeRow(runs, row, rows.Sink(row), std::span(merged, dim), &sampled);
    const auto [token, head] = rows.Locate(row);
    StoreResults(kernels, args.output.type, merged, dim, args.output.At(sequence, token, head),
                 args.output.strides[3]);
    if (sampled_share.given())
      StoreUnaligned(std::min(sampled, 1.0F), sampled_share.At(token, head));
    if (args.lse.given()) StoreUnaligned(lse, args.lse.At(sequence, token, head));
  }
}

}  // namespace kvs::cpu
