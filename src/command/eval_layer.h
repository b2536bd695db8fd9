// Decodes a layer's last tokens through each format and budget, and compares with f32 attention.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "command/trace.h"
#include "kvsift/kvsift.h"

namespace kvs::command {

// Of one pair of formats and one budget, over all steps of all sequences.
struct Measurement {
  int64_t bytes = 0;
  int64_t values = 0;      // Of K and V together.
  double tokens_read = 0;  // The mean.
  double error = 0;
  double worst_step_error = 0;
  double milliseconds = 0;  // A step's median.
};

using ShowProgress = absl::FunctionRef<void(const std::string& task, double share_done)>;

// Returns [formats * budgets], in the order of `options`.
std::vector<Measurement> MeasureLayer(kvs_context* context, const Options& options,
                                      const char* recent_format, std::span<TraceSequence> sequences,
                                      ShowProgress show_progress);

}  // namespace kvs::command
