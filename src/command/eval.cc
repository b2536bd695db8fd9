// Measures each layer of a trace, and reports on them apart and together.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "command/commands.h"
#include "command/eval_layer.h"
#include "command/failure.h"
#include "command/progress.h"
#include "core/numbers.h"

namespace kvs::command {
namespace {

struct LayerResult {
  Report label;  // Its number.
  Report facts;
  std::vector<FormatPair> formats;
  std::vector<Measurement> measurements;  // [formats * budgets]
};

const char* RecentFormatFor(std::span<const TraceSequence> sequences) {
  const auto overflows = [](const TraceSequence& sequence) {
    return std::max(sequence.keys.largest, sequence.values.largest) > kF16Max;
  };
  return std::ranges::any_of(sequences, overflows) ? "bf16" : "f16";
}

// `tokens` and `steps` are those of the longest sequence.
Report FactsOf(const TraceLayer& layer, std::span<const TraceSequence> sequences) {
  const auto& [q, k, v] = layer.axes.shapes;
  int64_t tokens = 0;
  int64_t steps = 0;
  int64_t padding = k.batch * k.tokens;
  for (const TraceSequence& sequence : sequences) {
    tokens = std::max(tokens, sequence.keys.tokens);
    steps = std::max(steps, sequence.queries.tokens);
    padding -= sequence.keys.tokens;
  }
  Report names = Report::array();
  for (const TensorEntry& tensor : layer.tensors.qkv) names.push_back(tensor.name);
  for (const std::optional<TensorEntry>& scale : layer.tensors.scales) {
    if (scale) names.push_back(scale->name);
  }
  return {{"tensors", names},
          {"layout", NameOf(layer.axes.layout)},
          {"sequences", sequences.size()},
          {"tokens", tokens},
          {"tokens_left_out", padding},
          {"q_heads", q.heads},
          {"kv_heads", k.heads},
          {"key_dim", k.dim},
          {"value_dim", v.dim},
          {"steps", steps},
          {"recent_format", RecentFormatFor(sequences)}};
}

LayerResult EvaluateLayer(kvs_context* context, Options options, const Trace& trace,
                          const TraceLayer& layer, ShowProgress show_progress) {
  std::vector<TraceSequence> sequences = trace.Read(layer);
  const char* recent_format = RecentFormatFor(sequences);
  if (options.formats.empty()) {
    for (const char* format : {recent_format, "fp8", "fib8", "fib6", "fib4", "fib3", "fib2"})
      options.formats.push_back({format, format});
  }
  const std::vector<int64_t>& number = layer.tensors.number;
  return {number.size() == 1 ? Report(number[0]) : Report(number), FactsOf(layer, sequences),
          options.formats, MeasureLayer(context, options, recent_format, sequences, show_progress)};
}

// Bytes and times add up. Each layer's error counts alike, whatever the size of its outputs.
Report RowOf(std::span<const LayerResult> layers, size_t row, std::span<const Budget> budgets) {
  Measurement all;
  const LayerResult* worst = layers.data();
  for (const LayerResult& layer : layers) {
    const Measurement& own = layer.measurements[row];
    all.bytes += own.bytes;
    all.values += own.values;
    all.tokens_read += own.tokens_read / static_cast<double>(layers.size());
    all.error += own.error / static_cast<double>(layers.size());
    all.worst_step_error = std::max(all.worst_step_error, own.worst_step_error);
    all.milliseconds += own.milliseconds;
    if (own.error > worst->measurements[row].error) worst = &layer;
  }
  const FormatPair& formats = layers[0].formats[row / budgets.size()];
  Report cells{{"keys", formats.keys},
               {"values", formats.values},
               {"budget", budgets[row % budgets.size()].name()},
               {"bytes", all.bytes},
               {"bits_a_value", 8.0 * all.bytes / all.values},
               {"tokens_read", std::llround(all.tokens_read)},
               {"error", all.error},
               {"worst_step_error", all.worst_step_error},
               {"ms_a_step", all.milliseconds}};
  if (layers.size() > 1) cells["worst_layer"] = worst->label;
  return cells;
}

// A fact that every layer shares is given once, and the others in a table.
void AddFacts(std::span<const LayerResult> layers, Report& report) {
  Report table = Report::array();
  for (const LayerResult& layer : layers) table.push_back({{"layer", layer.label}});
  for (const auto& fact : layers[0].facts.items()) {
    const auto agrees = [&](const LayerResult& own) {
      return own.facts[fact.key()] == fact.value();
    };
    if (std::ranges::all_of(layers, agrees)) {
      report[fact.key()] = fact.value();
      continue;
    }
    for (size_t at = 0; at < layers.size(); ++at)
      table[at][fact.key()] = layers[at].facts[fact.key()];
  }
  if (layers.size() > 1) report["layers"] = table;
}

Report ReportOn(const Options& options, const kvs_context* context, const Trace& trace,
                std::span<const LayerResult> layers) {
  Report report{{"file", options.files[0]}};
  AddFacts(layers, report);
  report["index"] = options.index;
  report["instruction_set"] = kvs_context_instruction_set(context);
  report["threads"] = kvs_context_threads(context);
  std::vector<std::string> notes;
  if (!trace.note().empty()) notes.push_back(trace.note());
  const auto is_short = [](const LayerResult& layer) {
    return layer.facts["tokens"] < 3 * KVS_PAGE_TOKENS;
  };
  if (std::ranges::all_of(layers, is_short))
    notes.emplace_back("nothing is compressed in so few tokens; use a few thousand");
  if (!notes.empty()) report["note"] = absl::StrJoin(notes, "; ");
  const size_t rows = layers[0].measurements.size();
  for (size_t at = 0; layers.size() > 1 && at < layers.size() * rows; ++at) {
    Report row{{"layer", layers[at / rows].label}};
    row.update(RowOf(layers.subspan(at / rows, 1), at % rows, options.budgets));
    report["results_by_layer"].push_back(row);
  }
  for (size_t row = 0; row < rows; ++row)
    report["results"].push_back(RowOf(layers, row, options.budgets));
  return report;
}

}  // namespace

Report Evaluate(const Options& options) {
  auto settings = Sized<kvs_context_options>();
  settings.threads = options.threads;
  const auto context = Own(kvs_context_destroy, kvs_context_create, &settings);
  const StatusOr<ByteSource> source = ByteSource::Open(options.files[0].c_str());
  Require(source.status());
  try {
    const Trace trace(*source, options);
    const auto count = static_cast<double>(trace.layers().size());
    ProgressLine progress(options.quiet);
    std::vector<LayerResult> layers;
    const auto show_progress = [&](const std::string& task, double share) {
      progress.Show(task, (static_cast<double>(layers.size()) + share) / count);
    };
    for (const TraceLayer& layer : trace.layers())
      layers.push_back(EvaluateLayer(context.get(), options, trace, layer, show_progress));
    return ReportOn(options, context.get(), trace, layers);
  } catch (const std::runtime_error& error) {
    Fail("%s: %s", source->subject(), error.what());
  }
}

}  // namespace kvs::command
