#include "command/eval_layer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "command/failure.h"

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
  View(TraceRows& rows, int64_t first, int64_t count)
      : View(rows.Row(first), {count, rows.heads, rows.dim}) {}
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

Measurement Summed(Tally& tally, int64_t values) {
  std::vector<double>& times = tally.milliseconds;
  std::ranges::sort(times);
  return {tally.bytes,
          values,
          tally.tokens_read / static_cast<double>(times.size()),
          ErrorRatio(tally.squared_error, tally.squared_norm),
          tally.worst_error,
          times[times.size() / 2]};
}

class SequenceEvaluation {
 public:
  // `worked` is told of each piece of work, and of how many steps it was.
  SequenceEvaluation(kvs_context* context, const Options& options, const char* recent_format,
                     TraceSequence& sequence, absl::FunctionRef<void(int64_t)> worked)
      : context_(context),
        options_(options),
        recent_format_(recent_format),
        q_(sequence.queries),
        k_(sequence.keys),
        v_(sequence.values),
        worked_(worked),
        exact_{q_.tokens, q_.heads, v_.dim, std::vector<float>(q_.tokens * q_.heads * v_.dim)} {
    rules_.scale = options.scale;
    const View keys(k_, 0, k_.tokens);
    const View values(v_, 0, k_.tokens);
    auto given = Sized<kvs_keys>();
    given.keys = keys.get();
    given.values = values.get();
    Check(kvs_attention(context_, View(q_, 0, q_.tokens).get(), nullptr, &given, &rules_,
                        View(exact_, 0, q_.tokens).get(), nullptr));
  }

  // Runs the sparse budgets if `indexed`, and else the dense one, whose size then has no index.
  void Measure(const FormatPair& formats, bool indexed, std::span<Tally> tallies) {
    const auto wanted = [&](const Budget& budget) { return budget.dense() != indexed; };
    if (std::ranges::none_of(options_.budgets, wanted)) return;
    const auto cache = MakeCache(formats, indexed);
    const auto prompt = Own(kvs_sequence_destroy, kvs_sequence_create, cache.get());
    Append(prompt.get(), 0, k_.tokens - q_.tokens);
    for (size_t budget = 0; budget < tallies.size(); ++budget) {
      if (!wanted(options_.budgets[budget])) continue;
      const auto fork = Own(kvs_sequence_destroy, kvs_sequence_fork, prompt.get());
      for (int64_t step = 0; step < q_.tokens; ++step)
        Decode(fork.get(), step, options_.budgets[budget], tallies[budget]);
    }
    Append(prompt.get(), k_.tokens - q_.tokens, k_.tokens);
    auto usage = Sized<kvs_cache_usage>();
    Check(kvs_cache_get_usage(cache.get(), &usage));
    for (size_t budget = 0; budget < tallies.size(); ++budget)
      tallies[budget].bytes += wanted(options_.budgets[budget]) ? usage.bytes_used : 0;
  }

 private:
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
    return Own(kvs_cache_destroy, kvs_cache_create, context_, layers, 1, &settings);
  }

  void Append(kvs_sequence* target, int64_t first, int64_t end) {
    for (; first < end; first += kAppendTokens) {
      const int64_t count = std::min(kAppendTokens, end - first);
      Check(kvs_batch_append(&target, 1, nullptr, 0, View(k_, first, count).get(),
                             View(v_, first, count).get(), nullptr));
      worked_(0);
    }
  }

  void Decode(kvs_sequence* target, int64_t step, const Budget& budget, Tally& tally) {
    const int64_t position = k_.tokens - q_.tokens + step;
    std::vector<float> result(q_.heads * v_.dim);
    std::vector<int32_t> counts(q_.heads, static_cast<int32_t>(position + 1));
    const View query(q_, step, 1);
    const View key(k_, position, 1);
    const View value(v_, position, 1);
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
    Compare(result, exact_.Row(step), tally);
    worked_(1);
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

  kvs_context* context_;
  const Options& options_;
  const char* recent_format_;
  TraceRows& q_;
  TraceRows& k_;
  TraceRows& v_;
  absl::FunctionRef<void(int64_t)> worked_;
  TraceRows exact_;
  kvs_attend_options rules_ = Sized<kvs_attend_options>();
};

}  // namespace

std::vector<Measurement> MeasureLayer(kvs_context* context, const Options& options,
                                      const char* recent_format, std::span<TraceSequence> sequences,
                                      ShowProgress show_progress) {
  std::vector<Tally> tallies(options.formats.size() * options.budgets.size());
  int64_t steps = 0;
  int64_t values = 0;
  for (const TraceSequence& sequence : sequences) {
    steps += sequence.queries.tokens * std::ssize(tallies);
    values += std::ssize(sequence.keys.values) + std::ssize(sequence.values.values);
  }
  std::string task;
  int64_t steps_done = 0;
  const auto worked = [&](int64_t more) {
    steps_done += more;
    show_progress(task, static_cast<double>(steps_done) / static_cast<double>(steps));
  };
  for (TraceSequence& sequence : sequences) {
    SequenceEvaluation evaluation(context, options, recent_format, sequence, worked);
    std::span<Tally> rest = tallies;
    for (const FormatPair& formats : options.formats) {
      task = formats.keys + "/" + formats.values;
      for (const bool indexed : {false, true})
        evaluation.Measure(formats, indexed, rest.first(options.budgets.size()));
      rest = rest.subspan(options.budgets.size());
    }
  }
  std::vector<Measurement> measurements;
  measurements.reserve(tallies.size());
  for (Tally& tally : tallies) measurements.push_back(Summed(tally, values));
  return measurements;
}

}  // namespace kvs::command
