#include "cpu/query_rows.h"

#include <algorithm>
#include <cmath>

namespace kvs::cpu {

Visible QueryRows::VisibleTo(int64_t row) const {
  const int64_t position = request_.QueryPosition((rows_.first + row) / group_);
  return {args_.mask.Begin(position), args_.mask.End(position, request_.tokens())};
}

float QueryRows::Sink(int64_t row) const {
  if (!args_.sinks.given()) return -kInfinity;
  return std::min(LoadFloat(args_.sinks.type, args_.sinks.At(Locate(row).head)) * kLog2E, kF32Max);
}

void QueryRows::Load(const QuerySet& queries) const {
  for (int64_t row = 0; row < rows_.count; ++row) {
    const auto [token, head] = Locate(row);
    kernels_.load_query(args_.queries.type, args_.queries.At(token, head), args_.scale * kLog2E,
                        queries, row);
  }
}

void QueryRows::Attend(TileSource& source, const AttendBuffers& buffers) const {
  Load(buffers.queries);
  for (int64_t row = 0; row < rows_.count; ++row) buffers.visible[row] = VisibleTo(row);
  kernels_.attend(source, args_.softcap * kLog2E, buffers);
}

void QueryRows::Merge(const PartialState& states, int64_t parts, float* merged,
                      const Tensor& raised_share) const {
  const int64_t dim = args_.layer->value_dim;
  const int64_t step = rows_.count;
  const int64_t end = parts * step;
  for (int64_t row = 0; row < step; ++row) {
    const float sink = Sink(row);
    float max = sink;
    for (int64_t at = row; at < end; at += step) max = std::max(max, states.max[at]);
    float sum = std::exp2(sink - max);
    for (int64_t at = row; at < end; at += step)
      sum += states.sum[at] * std::exp2(states.max[at] - max);
    float raised = 0;
    std::fill_n(merged, dim, 0.0F);
    for (int64_t at = row; at < end && sum != 0; at += step) {
      const float weight = std::exp2(states.max[at] - max) / sum;
      const float* output = states.output + at * states.stride;
      for (int64_t i = 0; i < dim; ++i) merged[i] += weight * output[i];
      raised += weight * states.raised_sum[at];
    }
    const auto [token, head] = Locate(row);
    kernels_.narrow(args_.output.type, merged, dim, args_.output.At(token, head));
    if (raised_share.given()) StoreUnaligned(std::min(raised, 1.0F), raised_share.At(token, head));
    if (args_.lse.given()) {
      const double lse =
          sum == 0 ? -kInfinity : max * std::numbers::ln2 + std::log(static_cast<double>(sum));
      StoreUnaligned(static_cast<float>(lse), args_.lse.At(token, head));
    }
  }
}

}  // namespace kvs::cpu
