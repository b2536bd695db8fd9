// Decodes a trace's last tokens through each format and budget, and compares with f32 attention.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "command/commands.h"
#include "command/failure.h"
#include "command/progress.h"
#include "command/trace.h"
#include "core/numbers.h"

namespace kvs::command {
namespace {

constexpr int64_t kAppendTokens = 4096;

// A compact tensor in host memory, for the length of a call.
class View {
 public:
  template <class T>
  View(T* data, std::vector<int64_t> shape) : shape_(std::move(shape)) {
    const uint8_t code = std::is_integral_v<T> ? KVS_TYPE_INT : KVS_TYPE_FLOAT;
    tensor_ = {data,
               {KVS_DEVICE_CPU, 0},
               static_cast<int32_t>(shape_.size()),
               {code, 32, 1},
               shape_.data(),
               nullptr,
               0};
  }
  View(TraceTensor& tensor, int64_t sequence, int64_t first, int64_t count)
      : View(tensor.Row(sequence, first), {count, tensor.shape.heads, tensor.shape.dim}) {}
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  const kvs_tensor* get() const { return &tensor_; }

 private:
  std::vector<int64_t> shape_;
  kvs_tensor tensor_{};
};

// Over all steps of all sequences.
struct Tally {
  double squared_error = 0;
  double squared_norm = 0;
  double worst_error = 0;
  double tokens_read = 0;
  int64_t bytes = 0;
  std::vector<double> milliseconds;
};

double ErrorRatio(double squared_error, double squared_norm) {
  return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_norm);
}

class Evaluation {
 public:
  Evaluation(const Options& options, Trace& trace)
      : options_(options),
        trace_(trace),
        q_(trace.queries.shape),
        k_(trace.keys.shape),
        v_(trace.values.shape),
        steps_(std::min(options.steps, q_.tokens)),
        recent_format_(std::max(trace.keys.largest, trace.values.largest) > kF16Max ? "bf16"
                                                                                    : "f16"),
        formats_(options.formats),
        progress_(options.quiet),
        context_(nullptr, kvs_context_destroy) {
    auto settings = Sized<kvs_context_options>();
    settings.threads = options.threads;
    context_ = Own(kvs_context_destroy, kvs_context_create, &settings);
    rules_.scale = options.scale;
    if (!formats_.empty()) return;
    for (const char* format : {recent_format_, "fp8", "fib8", "fib6", "fib4", "fib3", "fib2"})
      formats_.push_back({format, format});
  }

  Report Run() {
    AttendExactly();
    Report report{
        {"file", options_.files[0]},
        {"tensors", Report::array({trace_.queries.name, trace_.keys.name, trace_.values.name})},
        {"layout", NameOf(trace_.layout)},
        {"sequences", k_.batch},
        {"tokens", k_.tokens},
        {"q_heads", q_.heads},
        {"kv_heads", k_.heads},
        {"key_dim", k_.dim},
        {"value_dim", v_.dim},
        {"steps", steps_},
        {"recent_format", recent_format_},
        {"index", options_.index},
        {"instruction_set", kvs_context_instruction_set(context_.get())},
        {"threads", kvs_context_threads(context_.get())}};
    if (k_.tokens < int64_t{3} * KVS_PAGE_TOKENS)
      report["note"] = "nothing is compressed in so few tokens; use a few thousand";
    for (const FormatPair& formats : formats_) {
      std::vector<Tally> tallies(options_.budgets.size());
      for (int64_t sequence = 0; sequence < k_.batch; ++sequence) {
        Measure(formats, sequence, false, tallies);
        Measure(formats, sequence, true, tallies);
      }
      for (size_t budget = 0; budget < tallies.size(); ++budget)
        report["results"].push_back(RowOf(formats, options_.budgets[budget], tallies[budget]));
    }
    return report;
  }

 private:
  float* Exact(int64_t sequence, int64_t step) {
    return &exact_[(sequence * steps_ + step) * q_.heads * v_.dim];
  }

  void AttendExactly() {
    exact_.resize(k_.batch * steps_ * q_.heads * v_.dim);
    for (int64_t sequence = 0; sequence < k_.batch; ++sequence) {
      const View keys(trace_.keys, sequence, 0, k_.tokens);
      const View values(trace_.values, sequence, 0, k_.tokens);
      auto given = Sized<kvs_keys>();
      given.keys = keys.get();
      given.values = values.get();
      Check(kvs_attention(
          context_.get(), View(trace_.queries, sequence, q_.tokens - steps_, steps_).get(), nullptr,
          &given, &rules_, View(Exact(sequence, 0), {steps_, q_.heads, v_.dim}).get(), nullptr));
    }
  }

  Owned<kvs_cache> MakeCache(const FormatPair& formats, bool indexed) const {
    auto layer = Sized<kvs_layer>();
    layer.kv_heads = k_.heads;
    layer.key_dim = k_.dim;
    layer.value_dim = v_.dim;
    layer.keys = formats.keys.c_str();
    layer.values = formats.values.c_str();
    layer.index = indexed ? options_.index.c_str() : nullptr;
    const kvs_layer* layers[] = {&layer};
    auto settings = Sized<kvs_cache_options>();
    settings.max_tokens = 2 * k_.tokens;
    settings.recent_format = recent_format_;
    return Own(kvs_cache_destroy, kvs_cache_create, context_.get(), layers, 1, &settings);
  }

  void Append(kvs_sequence* target, int64_t sequence, int64_t first, int64_t end) {
    for (; first < end; first += kAppendTokens) {
      const int64_t count = std::min(kAppendTokens, end - first);
      Check(kvs_batch_append(&target, 1, nullptr, 0,
                             View(trace_.keys, sequence, first, count).get(),
                             View(trace_.values, sequence, first, count).get(), nullptr));
      ShowProgress();
    }
  }

  // Runs the sparse budgets if `indexed`, and else the dense one, whose size then has no index.
  void Measure(const FormatPair& formats, int64_t sequence, bool indexed,
               std::vector<Tally>& tallies) {
    const auto wanted = [&](const Budget& budget) { return budget.dense() != indexed; };
    if (std::ranges::none_of(options_.budgets, wanted)) return;
    task_ = formats.keys + "/" + formats.values;
    const auto cache = MakeCache(formats, indexed);
    const auto prompt = Own(kvs_sequence_destroy, kvs_sequence_create, cache.get());
    Append(prompt.get(), sequence, 0, k_.tokens - steps_);
    for (size_t budget = 0; budget < tallies.size(); ++budget) {
      if (!wanted(options_.budgets[budget])) continue;
      const auto fork = Own(kvs_sequence_destroy, kvs_sequence_fork, prompt.get());
      for (int64_t step = 0; step < steps_; ++step)
        Decode(fork.get(), sequence, step, options_.budgets[budget], tallies[budget]);
    }
    Append(prompt.get(), sequence, k_.tokens - steps_, k_.tokens);
    auto usage = Sized<kvs_cache_usage>();
    Check(kvs_cache_get_usage(cache.get(), &usage));
    for (size_t budget = 0; budget < tallies.size(); ++budget)
      tallies[budget].bytes += wanted(options_.budgets[budget]) ? usage.bytes_used : 0;
  }

  void Decode(kvs_sequence* target, int64_t sequence, int64_t step, const Budget& budget,
              Tally& tally) {
    const int64_t position = k_.tokens - steps_ + step;
    std::vector<float> result(q_.heads * v_.dim);
    std::vector<int32_t> counts(q_.heads, static_cast<int32_t>(position + 1));
    const View query(trace_.queries, sequence, q_.tokens - steps_ + step, 1);
    const View key(trace_.keys, sequence, position, 1);
    const View value(trace_.values, sequence, position, 1);
    const View output(result.data(), {1, q_.heads, v_.dim});
    const View tokens_read(counts.data(), {1, q_.heads});
    auto sparse = Sized<kvs_sparse_options>();
    sparse.budget_tokens = budget.tokens;
    sparse.budget_share = budget.share;
    sparse.flags = KVS_SPARSE_ALWAYS;
    sparse.tokens_read = tokens_read.get();
    const auto attend = [&](auto call, auto... extra) {
      return call(&target, 1, nullptr, 0, query.get(), key.get(), value.get(), &rules_, extra...,
                  output.get(), nullptr);
    };
    const auto start = std::chrono::steady_clock::now();
    Check(budget.dense() ? attend(kvs_batch_attend) : attend(kvs_batch_attend_sparse, &sparse));
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    tally.milliseconds.push_back(took.count());
    tally.tokens_read += std::accumulate(counts.begin(), counts.end(), 0.0) / q_.heads;
    Compare(result, Exact(sequence, step), tally);
    ++steps_done_;
    ShowProgress();
  }

  static void Compare(const std::vector<float>& result, const float* exact, Tally& tally) {
    double squared_error = 0;
    double squared_norm = 0;
    for (size_t at = 0; at < result.size(); ++at) {
      squared_error += std::pow(double{result[at]} - exact[at], 2);
      squared_norm += std::pow(double{exact[at]}, 2);
    }
    tally.squared_error += squared_error;
    tally.squared_norm += squared_norm;
    tally.worst_error = std::max(tally.worst_error, ErrorRatio(squared_error, squared_norm));
  }

  void ShowProgress() {
    const int64_t all = std::ssize(formats_) * std::ssize(options_.budgets) * k_.batch * steps_;
    progress_.Show(task_, static_cast<double>(steps_done_) / static_cast<double>(all));
  }

  Report RowOf(const FormatPair& formats, const Budget& budget, Tally& tally) const {
    std::vector<double>& times = tally.milliseconds;
    std::ranges::sort(times);
    const int64_t values = k_.batch * k_.tokens * k_.heads * (k_.dim + v_.dim);
    return {{"keys", formats.keys},
            {"values", formats.values},
            {"budget", budget.name()},
            {"bytes", tally.bytes},
            {"bits_a_value", 8.0 * tally.bytes / values},
            {"tokens_read", std::llround(tally.tokens_read / std::ssize(times))},
            {"error", ErrorRatio(tally.squared_error, tally.squared_norm)},
            {"worst_step_error", tally.worst_error},
            {"ms_a_step", times[times.size() / 2]}};
  }

  const Options& options_;
  Trace& trace_;
  TraceShape q_;
  TraceShape k_;
  TraceShape v_;
  int64_t steps_;
  const char* recent_format_;
  std::vector<FormatPair> formats_;
  ProgressLine progress_;
  Owned<kvs_context> context_;
  kvs_attend_options rules_ = Sized<kvs_attend_options>();
  std::vector<float> exact_;  // [batch, steps, q_heads, value_dim]
  std::string task_;
  int64_t steps_done_ = 0;
};

}  // namespace

Report Evaluate(const Options& options) {
  Trace trace = ReadTrace(options);
  return Evaluation(options, trace).Run();
}

}  // namespace kvs::command
