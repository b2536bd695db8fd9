// The self-checks of the indexer and latent attention, against the host's arithmetic.
#include <cmath>
#include <cstddef>

#include "core/random.h"
#include "gpu/deepseek/entries.h"
#include "gpu/pages/gpu_codec.h"
#include "gpu/self_test/self_check.h"

namespace kvs::gpu {
namespace {

// One row over one page of fp4 entries, whose scales are all 1.
struct EntryCase {
  static constexpr int kDim = 128;
  static constexpr int kHeads = 12;
  static constexpr int kEntries = 50;
  static constexpr int kRecordBytes = kDim / 2 + kDim / kFp4Group;

  EntryCase() {
    Random random(1);
    for (int head = 0; head < kHeads; ++head) {
      weights[head] = static_cast<float>(random.Gaussian());
      for (float& value : queries[head]) value = static_cast<float>(random.Gaussian());
    }
    for (auto& record : records) {
      for (int i = 0; i < kRecordBytes; ++i)
        record[i] = i < kDim / 2 ? static_cast<uint8_t>(random.Bits()) : 127;
    }
  }

  double Channel(int entry, int i) const {
    return 0.5 * kFp4Doubled[records[entry][i / 2] >> (4 * (i % 2)) & 15];
  }
  double Dot(int head, int entry) const {
    double dot = 0;
    for (int i = 0; i < kDim; ++i) dot += queries[head][i] * Channel(entry, i);
    return dot;
  }

  float queries[kHeads][kDim];
  float weights[kHeads];
  uint8_t records[kEntries][kRecordBytes];
  int32_t page_id = 0;
  int32_t count = kEntries;
  float results[kHeads * kDim] = {};
};

// The tensors of an EntryCase on the device.
struct PlacedEntryCase {
  EntryPages entries;
  Tensor queries;
  Tensor weights;
  Tensor count;
  uint8_t* results;
};

// Runs `call`, and compares its results with those expected.
template <class Call, class Expected>
StatusOr<bool> EntryCaseAgrees(const Gpu& gpu, Call call, Expected expected) {
  using Case = EntryCase;
  Case host;
  KVS_ASSIGN(Codec codec, Codec::Make(Format{Encoding::kFp4}, Case::kDim, 0));
  KVS_ASSIGN(const auto prepared, GpuCodec::Make(gpu, std::move(codec)));
  KVS_ASSIGN(const DeviceMemory memory, gpu.CopyOf(&host, sizeof(host)));
  uint8_t* base = memory.get();
  PlacedEntryCase placed{};
  placed.entries.codec = prepared.get();
  placed.entries.codes = {"", base + offsetof(Case, records),          Type::kU8,
                          3,  {1, Case::kEntries, Case::kRecordBytes}, {0, Case::kRecordBytes, 1}};
  placed.entries.table = {"", base + offsetof(Case, page_id), Type::kI32, 2, {1, 1}};
  placed.queries = {
      "", base, Type::kF32, 3, {1, Case::kHeads, Case::kDim}, {0, sizeof(host.queries[0]), 4}};
  placed.weights = {"", base + offsetof(Case, weights), Type::kF32, 2, {1, Case::kHeads}, {0, 4}};
  placed.count = {"", base + offsetof(Case, count), Type::kI32, 1, {1}};
  placed.results = base + offsetof(Case, results);
  Queue queue(gpu, gpu.own_stream());
  KVS_TRY(call(queue, placed));
  KVS_TRY(gpu.CopyToHost(placed.results, sizeof(host.results), host.results, queue.stream()));

  const std::vector<double> wanted = expected(host);
  Deviation deviation;
  for (size_t i = 0; i < wanted.size(); ++i) deviation.Add(host.results[i], wanted[i]);
  return deviation.IsUnder(1e-3);
}

}  // namespace

StatusOr<bool> IndexerAgrees(const Gpu& gpu) {
  const auto call = [](Queue& queue, const PlacedEntryCase& placed) {
    IndexerArgs args;
    args.entries = placed.entries;
    args.queries = placed.queries;
    args.weights = placed.weights;
    args.cutoff = args.base = placed.count;
    args.scores = {"",    placed.results, Type::kF32, 2, {1, int64_t{2} * EntryCase::kEntries},
                   {0, 4}};
    return ScoreEntries(queue, args);
  };
  return EntryCaseAgrees(gpu, call, [](const EntryCase& host) {
    std::vector<double> scores(EntryCase::kEntries);
    for (int entry = 0; entry < EntryCase::kEntries; ++entry) {
      for (int head = 0; head < EntryCase::kHeads; ++head)
        scores[entry] += host.weights[head] * std::max(host.Dot(head, entry), 0.0);
    }
    return scores;
  });
}

StatusOr<bool> LatentAgrees(const Gpu& gpu) {
  constexpr float kScale = 0.03F;
  const auto call = [](Queue& queue, const PlacedEntryCase& placed) {
    LatentArgs args;
    args.entries = placed.entries;
    args.queries = args.output = placed.queries;
    args.output.data = placed.results;
    args.cutoff = placed.count;
    args.scale = kScale;
    return AttendLatent(queue, args);
  };
  return EntryCaseAgrees(gpu, call, [](const EntryCase& host) {
    std::vector<double> outputs;
    for (int head = 0; head < EntryCase::kHeads; ++head) {
      double total = 0;
      double sums[EntryCase::kDim] = {};
      for (int entry = 0; entry < EntryCase::kEntries; ++entry) {
        const double weight = std::exp(kScale * host.Dot(head, entry));
        total += weight;
        for (int i = 0; i < EntryCase::kDim; ++i) sums[i] += weight * host.Channel(entry, i);
      }
      for (const double sum : sums) outputs.push_back(sum / total);
    }
    return outputs;
  });
}

}  // namespace kvs::gpu
