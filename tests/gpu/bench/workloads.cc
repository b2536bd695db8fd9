#include "gpu/bench/workloads.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <stdexcept>

namespace kvsift::bench {
namespace {

constexpr int64_t kQueryHeads = 32;
constexpr int64_t kKvHeads = 8;
constexpr int64_t kIndexerHeads = 64;
constexpr int64_t kDim = 128;
constexpr double kSparseShare = 0.05;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class T, class Create>
Owned<T> Make(void (*destroy)(T*), Create create) {
  T* made = nullptr;
  Must(create(&made));
  return {made, destroy};
}

template <class MakeOne>
std::vector<Array> Copies(const Work& work, MakeOne make) {
  std::vector<Array> copies;
  copies.reserve(work.copies);
  for (int64_t i = 0; i < work.copies; ++i) copies.push_back(make());
  return copies;
}

double Difference(const std::vector<float>& found, const std::vector<float>& expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(double{found[i]} - expected[i], 2);
    size += std::pow(double{expected[i]}, 2);
  }
  if (!std::isfinite(error) || size == 0) throw std::runtime_error("an output is not finite, or 0");
  return std::sqrt(error / size);
}

kvs_attend_options WithFlags(uint64_t flags) {
  auto options = Sized<kvs_attend_options>();
  options.flags = flags;
  return options;
}

std::string PlannedKernel(const Device& device, const Work& work, int64_t queries, uint64_t flags) {
  auto shape = Sized<kvs_plan_shape>();
  shape.max_batch = work.rows;
  shape.max_queries = queries;
  shape.max_keys = work.length;
  shape.q_heads = kQueryHeads;
  shape.kv_heads = kKvHeads;
  shape.key_dim = kDim;
  shape.keys = work.format.c_str();
  shape.flags = flags;
  const auto plan = Make(kvs_plan_destroy, [&](kvs_plan** made) {
    return kvs_plan_create(&device.info(), &shape, made);
  });
  auto info = Sized<kvs_plan_info>();
  Must(kvs_plan_get_info(plan.get(), &info));
  return info.kernel;
}

// A layer for each copy.
Owned<kvs_cache> MakeCache(const Device& device, const Work& work, bool indexed) {
  auto layer = Sized<kvs_layer>();
  layer.kv_heads = kKvHeads;
  layer.key_dim = kDim;
  layer.keys = layer.values = work.format.c_str();
  layer.index = indexed ? "fib1" : nullptr;
  const std::vector<const kvs_layer*> layers(work.copies, &layer);
  auto options = Sized<kvs_cache_options>();
  options.max_tokens = work.rows * work.length;
  options.max_sequences = work.rows;
  options.recent_format = "bf16";
  return Make(kvs_cache_destroy, [&](kvs_cache** made) {
    return kvs_cache_create(device.context(), layers.data(), work.copies, &options, made);
  });
}

// Times the attention of a step, as an engine's graph holds it.
Result Decode(Device& device, const Work& work, const kvs_sparse_options* sparse) {
  void* stream = device.stream();
  const Owned<kvs_cache> cache = MakeCache(device, work, sparse != nullptr);
  std::vector<Owned<kvs_sequence>> owned;
  std::vector<kvs_sequence*> batch;
  const Array keys = device.Random({work.length + work.rows, kKvHeads, kDim});
  const Array values = device.Random({work.length + work.rows, kKvHeads, kDim});
  for (int64_t row = 0; row < work.rows; ++row) {
    owned.push_back(Make(kvs_sequence_destroy, [&](kvs_sequence** made) {
      return kvs_sequence_create(cache.get(), made);
    }));
    batch.push_back(owned.back().get());
    const int64_t offsets[] = {0, work.length - 1};
    for (int64_t layer = 0; layer < work.copies; ++layer) {
      Must(kvs_batch_append(&batch.back(), 1, offsets, layer, keys.Rows(row, offsets[1]).get(),
                            values.Rows(row, offsets[1]).get(), stream));
    }
  }

  auto limits = Sized<kvs_step_options>();
  limits.max_batch = work.rows;
  limits.max_keys = work.length;
  const auto step = Make(kvs_step_destroy, [&](kvs_step** made) {
    return kvs_step_create(cache.get(), &limits, made);
  });
  Must(kvs_step_begin(step.get(), batch.data(), work.rows, nullptr, stream));
  for (int64_t layer = 0; layer < work.copies; ++layer) {
    Must(kvs_step_append(step.get(), layer, keys.Rows(work.length, work.rows).get(),
                         values.Rows(work.length, work.rows).get(), stream));
  }
  const Array queries = device.Random({work.rows, kQueryHeads, kDim});
  const Array output = device.Empty(kBf16, {work.rows, kQueryHeads, kDim});
  Result result{device.Time(work.copies, [&](int64_t layer) {
    Must(kvs_step_attend(step.get(), layer, queries.get(), nullptr, sparse, output.get(), stream));
  })};
  const std::vector<float> found = device.Read(output);
  Must(kvs_step_finish(step.get()));

  const kvs_attend_options naive = WithFlags(KVS_ATTEND_NAIVE);
  std::vector<int64_t> one_each(work.rows + 1);
  std::iota(one_each.begin(), one_each.end(), 0);
  Must(kvs_batch_attend(batch.data(), work.rows, one_each.data(), work.copies - 1, queries.get(),
                        nullptr, nullptr, &naive, output.get(), stream));
  const double difference = Difference(found, device.Read(output));
  // Random keys leave a sample nothing to find, so it is only checked for being finite.
  if (sparse != nullptr) return result;
  auto usage = Sized<kvs_cache_usage>();
  Must(kvs_cache_get_usage(cache.get(), &usage));
  result.bytes = static_cast<double>(usage.bytes_used) / static_cast<double>(work.copies);
  result.difference = difference;
  result.kernel = PlannedKernel(device, work, 1, 0);
  return result;
}

// Causal, over the caller's bf16 tensors.
Result Prefill(Device& device, const Work& work, uint64_t flags) {
  const Array queries = device.Random({work.rows, work.length, kQueryHeads, kDim});
  const Array keys = device.Random({work.rows, work.length, kKvHeads, kDim});
  const Array values = device.Random({work.rows, work.length, kKvHeads, kDim});
  const Array output = device.Empty(kBf16, {work.rows, work.length, kQueryHeads, kDim});
  const auto attend = [&](const Array& q, const Array& k, const Array& v, uint64_t with,
                          const Array& out) {
    auto source = Sized<kvs_keys>();
    source.keys = k.get();
    source.values = v.get();
    const kvs_attend_options options = WithFlags(with);
    Must(kvs_attention(device.context(), q.get(), nullptr, &source, &options, out.get(),
                       device.stream()));
  };
  Result result{device.Time(1, [&](int64_t) { attend(queries, keys, values, flags, output); })};
  const auto length = static_cast<double>(work.length);
  result.operations = 2.0 * work.rows * kQueryHeads * kDim * length * length;
  result.kernel = PlannedKernel(device, work, work.length, flags);

  // The last queries of the last sequence.
  const int64_t count = std::min<int64_t>(work.length, 8);
  const auto last = [&](const Array& array, int64_t rows, int64_t heads) {
    return array.Reshaped({work.rows * work.length, heads, kDim})
        .Rows(work.rows * work.length - rows, rows)
        .Reshaped({1, rows, heads, kDim});
  };
  const Array expected = device.Empty(kF32, {1, count, kQueryHeads, kDim});
  attend(last(queries, count, kQueryHeads), last(keys, work.length, kKvHeads),
         last(values, work.length, kKvHeads), KVS_ATTEND_NAIVE, expected);
  result.difference =
      Difference(device.Read(last(output, count, kQueryHeads)), device.Read(expected));
  return result;
}

}  // namespace

Result TimeCopy(Device& device, const Work& work) {
  const Array from = device.Random({work.length / 2});
  const Array to = device.Empty(kBf16, {work.length / 2});
  const auto copy = [&](int64_t) {
    Must(kvs_copy_on_device(device.context(), from.data(), to.bytes(), to.data(), device.stream()));
  };
  return {device.Time(1, copy), 2.0 * static_cast<double>(to.bytes())};
}

Result TimeDecode(Device& device, const Work& work) { return Decode(device, work, nullptr); }

Result TimeSparseDecode(Device& device, const Work& work) {
  auto sparse = Sized<kvs_sparse_options>();
  sparse.budget_tokens = std::llround(kSparseShare * static_cast<double>(work.length));
  sparse.flags = KVS_SPARSE_ALWAYS;
  return Decode(device, work, &sparse);
}

Result TimePrefill(Device& device, const Work& work) { return Prefill(device, work, 0); }

Result TimeHopperPrefill(Device& device, const Work& work) {
  return Prefill(device, work, KVS_ATTEND_HOPPER);
}

Result TimeGemv(Device& device, const Work& work) {
  const auto matrices = Copies(work, [&] { return device.Random({work.rows, work.length}); });
  const Array x = device.Random({work.length});
  const Array y = device.Empty(kBf16, {work.rows});
  Result result{device.Time(work.copies, [&](int64_t copy) {
    Must(kvs_gemv(device.context(), matrices[copy].get(), x.get(), 0, y.get(), device.stream()));
  })};
  result.bytes = static_cast<double>(matrices[0].bytes());

  const int64_t count = std::min<int64_t>(work.rows, 64);
  const std::vector<float> rows = device.Read(matrices.back().Rows(work.rows - count, count));
  const std::vector<float> inputs = device.Read(x);
  std::vector<float> expected(count);
  for (int64_t row = 0; row < count; ++row)
    expected[row] = std::inner_product(inputs.begin(), inputs.end(), &rows[row * work.length], 0.0);
  result.difference = Difference(device.Read(y.Rows(work.rows - count, count)), expected);
  return result;
}

// One request, whose entries lie in shuffled pages.
Result TimeIndexer(Device& device, const Work& work) {
  const int64_t pages = work.length / KVS_PAGE_TOKENS;
  Owned<kvs_codec> codec(nullptr, kvs_codec_destroy);
  auto format = Sized<kvs_codec_info>();
  if (work.format != "bf16") {
    codec = Make(kvs_codec_destroy, [&](kvs_codec** made) {
      return kvs_codec_create(device.context(), work.format.c_str(), kDim, nullptr, made);
    });
    Must(kvs_codec_get_info(codec.get(), &format));
  }
  const auto pools = Copies(work, [&] {
    const Array vectors = device.Random({work.length, kDim});
    if (codec == nullptr) return vectors.Reshaped({pages, KVS_PAGE_TOKENS, kDim});
    const Array records = device.Empty(kU8, {work.length, format.record_bytes});
    Must(kvs_codec_encode(codec.get(), vectors.get(), records.get(), device.stream()));
    return records.Reshaped({pages, KVS_PAGE_TOKENS, format.record_bytes});
  });
  std::vector<int32_t> order(pages);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  const Array table = device.Integers(order).Reshaped({1, pages});
  const Array queries = device.Random({work.rows, kIndexerHeads, kDim});
  const Array weights = device.Random({work.rows, kIndexerHeads});
  const Array cutoff = device.Integers(std::vector<int32_t>(work.rows, work.length));
  const Array base = cutoff.Rows(0, 1);
  const Array offsets = device.Integers({0, static_cast<int32_t>(work.rows)});
  const Array scores = device.Empty(kF32, {work.rows, 2 * work.length});
  const auto score = [&](int64_t copy, uint64_t flags) {
    const kvs_indexer_rows rows{sizeof(rows),  flags,        queries.get(),
                                weights.get(), cutoff.get(), base.get()};
    const kvs_entry_pages entries{sizeof(entries), pools[copy].get(), table.get(), codec.get(),
                                  nullptr};
    Must(kvs_indexer_scores(device.context(), &rows, offsets.get(), &entries, scores.get(),
                            device.stream()));
  };
  Result result{device.Time(work.copies, [&](int64_t copy) { score(copy, 0); })};
  result.bytes = static_cast<double>(pools[0].bytes() + scores.bytes());
  result.operations = 2.0 * work.rows * kIndexerHeads * kDim * work.length;
  const std::vector<float> found = device.Read(scores.Rows(work.rows - 1, 1));
  score(work.copies - 1, KVS_INDEXER_F32_PRODUCTS);
  result.difference = Difference(found, device.Read(scores.Rows(work.rows - 1, 1)));
  return result;
}

}  // namespace kvsift::bench
