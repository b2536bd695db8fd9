// Decode and chunks over a cache, and prefill over the caller's tensors.
#include <algorithm>
#include <cmath>

#include "gpu/bench/workloads.h"

namespace kvsift::bench {
namespace {

constexpr double kSparseShare = 0.05;
constexpr int64_t kChunkTokens = 512;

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
  shape.q_heads = work.q_heads;
  shape.kv_heads = work.kv_heads;
  shape.key_dim = work.dim;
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
  layer.kv_heads = work.kv_heads;
  layer.key_dim = work.dim;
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

// Times the attention of a step, as an engine's graph holds it. Each sequence has `fresh` queries.
Result AttendInStep(Device& device, const Work& work, int64_t fresh,
                    const kvs_sparse_options* sparse) {
  const int64_t rows = work.rows * fresh;
  void* stream = device.stream();
  const Owned<kvs_cache> cache = MakeCache(device, work, sparse != nullptr);
  std::vector<Owned<kvs_sequence>> owned;
  std::vector<kvs_sequence*> batch;
  const Array keys = device.Random({work.length + rows, work.kv_heads, work.dim});
  const Array values = device.Random({work.length + rows, work.kv_heads, work.dim});
  for (int64_t row = 0; row < work.rows; ++row) {
    owned.push_back(Make(kvs_sequence_destroy, [&](kvs_sequence** made) {
      return kvs_sequence_create(cache.get(), made);
    }));
    batch.push_back(owned.back().get());
    const int64_t held[] = {0, work.length - fresh};
    for (int64_t layer = 0; layer < work.copies; ++layer) {
      Must(kvs_batch_append(&batch.back(), 1, held, layer, keys.Rows(row, held[1]).get(),
                            values.Rows(row, held[1]).get(), stream));
    }
  }

  auto limits = Sized<kvs_step_options>();
  limits.max_batch = work.rows;
  limits.max_queries = fresh;
  limits.max_keys = work.length;
  limits.workspace_bytes = fresh > 1 ? int64_t{256} << 20 : 0;
  const auto step = Make(kvs_step_destroy, [&](kvs_step** made) {
    return kvs_step_create(cache.get(), &limits, made);
  });
  std::vector<int64_t> offsets(work.rows + 1);
  for (int64_t row = 0; row <= work.rows; ++row) offsets[row] = row * fresh;
  Must(kvs_step_begin(step.get(), batch.data(), work.rows, offsets.data(), stream));
  for (int64_t layer = 0; layer < work.copies; ++layer) {
    Must(kvs_step_append(step.get(), layer, keys.Rows(work.length, rows).get(),
                         values.Rows(work.length, rows).get(), stream));
  }
  const Array queries = device.Random({rows, work.q_heads, work.dim});
  const Array output = device.Empty(kBf16, {rows, work.q_heads, work.dim});
  Result result{device.Time(work.copies, [&](int64_t layer) {
    Must(kvs_step_attend(step.get(), layer, queries.get(), nullptr, sparse, output.get(), stream));
  })};
  const std::vector<float> found = device.Read(output);
  Must(kvs_step_finish(step.get()));

  const kvs_attend_options naive = WithFlags(KVS_ATTEND_NAIVE);
  Must(kvs_batch_attend(batch.data(), work.rows, offsets.data(), work.copies - 1, queries.get(),
                        nullptr, nullptr, &naive, output.get(), stream));
  const double difference = Difference(found, device.Read(output));
  // Random keys leave a sample nothing to find, so it is only checked for being finite.
  if (sparse != nullptr) return result;
  auto usage = Sized<kvs_cache_usage>();
  Must(kvs_cache_get_usage(cache.get(), &usage));
  result.bytes = static_cast<double>(usage.bytes_used) / static_cast<double>(work.copies);
  result.difference = difference;
  result.kernel = PlannedKernel(device, work, fresh, 0);
  if (fresh > 1)
    result.operations = 2.0 * rows * work.q_heads * work.dim * (2 * work.length - fresh);
  return result;
}

// Causal, over the caller's bf16 tensors.
Result Prefill(Device& device, const Work& work, uint64_t flags) {
  const Array queries = device.Random({work.rows, work.length, work.q_heads, work.dim});
  const Array keys = device.Random({work.rows, work.length, work.kv_heads, work.dim});
  const Array values = device.Random({work.rows, work.length, work.kv_heads, work.dim});
  const Array output = device.Empty(kBf16, {work.rows, work.length, work.q_heads, work.dim});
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
  result.operations = 2.0 * work.rows * work.q_heads * work.dim * length * length;
  result.kernel = PlannedKernel(device, work, work.length, flags);

  // The last queries of the last sequence.
  const int64_t count = std::min<int64_t>(work.length, 8);
  const auto last = [&](const Array& array, int64_t rows, int64_t heads) {
    return array.Reshaped({work.rows * work.length, heads, work.dim})
        .Rows(work.rows * work.length - rows, rows)
        .Reshaped({1, rows, heads, work.dim});
  };
  const Array expected = device.Empty(kF32, {1, count, work.q_heads, work.dim});
  attend(last(queries, count, work.q_heads), last(keys, work.length, work.kv_heads),
         last(values, work.length, work.kv_heads), KVS_ATTEND_NAIVE, expected);
  result.difference =
      Difference(device.Read(last(output, count, work.q_heads)), device.Read(expected));
  return result;
}

}  // namespace

Result TimeDecode(Device& device, const Work& work) {
  return AttendInStep(device, work, 1, nullptr);
}

Result TimeSparseDecode(Device& device, const Work& work) {
  auto sparse = Sized<kvs_sparse_options>();
  sparse.budget_tokens = std::llround(kSparseShare * static_cast<double>(work.length));
  sparse.flags = KVS_SPARSE_ALWAYS;
  return AttendInStep(device, work, 1, &sparse);
}

Result TimeChunk(Device& device, const Work& work) {
  return AttendInStep(device, work, std::min(kChunkTokens, work.length / 8), nullptr);
}

Result TimePrefill(Device& device, const Work& work) { return Prefill(device, work, 0); }

Result TimeHopperPrefill(Device& device, const Work& work) {
  return Prefill(device, work, KVS_ATTEND_HOPPER);
}

}  // namespace kvsift::bench
