#include "gpu/index/top_k.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace kvs::gpu {
namespace {

constexpr int64_t kRankBytes = sizeof(uint64_t);
constexpr int64_t kLeastChunk = 8192;
// Ranks in a block's shared memory. Half the most fits on every device.
constexpr int64_t kLeastCapacity = 1024;
constexpr int64_t kMostCapacity = 8192;

Status LaunchKeepBest(Queue& queue, const KeepBestParams& params, int64_t rows) {
  return queue.Launch(
      params, {rows * params.to.runs},
      params.from.data != nullptr ? KeepBestParams::kRanks : KeepBestParams::kScores,
      params.capacity * kRankBytes);
}

// If rows are too few to fill the device, cuts each into chunks, and ranks their winners again.
Status ChooseByRounds(Queue& queue, KeepBestParams params, int64_t rows, int64_t keep) {
  const int64_t blocks = std::max<int64_t>(3 * queue.gpu().info().processors / rows, 1);
  const int64_t least_chunk = std::max(8 * keep, kLeastChunk);
  for (int64_t columns = params.scores.width();; columns = params.from.row_ranks()) {
    const int64_t chunks = std::clamp<int64_t>(columns / least_chunk, 1, blocks);
    params.chunk = RoundUp(CeilDiv(columns, chunks), 4);
    params.to = {nullptr, chunks, keep};
    params.sort = chunks == 1;
    if (chunks == 1) return LaunchKeepBest(queue, params, rows);
    KVS_ASSIGN(params.to.data, queue.Scratch<uint64_t>(rows * params.to.row_ranks()));
    KVS_TRY(LaunchKeepBest(queue, params, rows));
    params.from = params.to;
  }
}

// For a k that shared memory cannot hold: sorts chunks, and merges them while keeping k of each.
Status ChooseByMerging(Queue& queue, KeepBestParams params) {
  constexpr int64_t kWaveBytes = int64_t{256} << 20;
  const int64_t rows = params.scores.shape[0];
  const int64_t k = params.output.indices.width();
  params.chunk = params.capacity;
  params.sort = true;
  params.to = {nullptr, CeilDiv(params.scores.width(), params.chunk), std::min(params.chunk, k)};
  const auto merged = [k](const RankRuns& from, uint64_t* to) {
    return from.runs <= 2 ? RankRuns{nullptr, 1, k}
                          : RankRuns{to, CeilDiv(from.runs, 2), std::min(2 * from.length, k)};
  };
  int64_t room = 0;
  for (RankRuns runs = params.to; runs.runs > 1; runs = merged(runs, nullptr))
    room = std::max(room, runs.row_ranks());
  const int64_t wave = std::clamp<int64_t>(kWaveBytes / (2 * room * kRankBytes), 1, rows);
  KVS_ASSIGN(params.to.data, queue.Scratch<uint64_t>(2 * wave * room));
  for (params.first_row = 0; params.first_row < rows; params.first_row += wave) {
    const int64_t count = std::min(wave, rows - params.first_row);
    KVS_TRY(LaunchKeepBest(queue, params, count));
    uint64_t* spare = params.to.data + wave * room;
    for (RankRuns from = params.to; from.data != nullptr;) {
      const RankRuns to = merged(from, std::exchange(spare, from.data));
      KVS_TRY(queue.Launch(MergeRanksParams{from, to, params.first_row, params.output},
                           {CeilDiv(to.row_ranks(), kTopKThreads), count}));
      from = to;
    }
  }
  return OkStatus();
}

}  // namespace

Status TopK(Queue& queue, const TopKArgs& args) {
  return TopK(queue, args.scores, args.lengths, {args.indices, args.values});
}

Status TopK(Queue& queue, const Tensor& scores, const Tensor& lengths, const TopKOutput& output) {
  constexpr int64_t kMostRows = int64_t{1} << 22;  // In one grid.
  if (output.indices.elements() == 0) return OkStatus();
  const int64_t rows = scores.shape[0];
  const int64_t keep = std::min(output.indices.width(), scores.width());
  const bool fits =
      queue.gpu().CanLaunch<KeepBestParams>(KeepBestParams::kScores, kMostCapacity * kRankBytes);
  const int64_t most_capacity = fits ? kMostCapacity : kMostCapacity / 2;
  const int64_t wanted = std::min(std::max(2 * keep, kLeastCapacity), scores.width());
  KeepBestParams params{};
  params.scores = scores;
  params.lengths = lengths;
  params.capacity = static_cast<int>(std::bit_ceil<uint64_t>(std::min(wanted, most_capacity)));
  params.output = output;
  params.faults = queue.faults();
  if (scores.width() > params.capacity && keep > params.capacity - params.capacity / 4)
    return ChooseByMerging(queue, params);
  for (; params.first_row < rows; params.first_row += kMostRows)
    KVS_TRY(ChooseByRounds(queue, params, std::min(kMostRows, rows - params.first_row), keep));
  return OkStatus();
}

}  // namespace kvs::gpu
