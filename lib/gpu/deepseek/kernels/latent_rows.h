// What latent attention's kernels share: finding a block's keys, and writing a head's result.
#pragma once

#include <numbers>

#include "gpu/deepseek/kernels/rope.h"
#include "gpu/deepseek/latent_params.h"

namespace kvs::gpu {

inline constexpr int kLatentThreads = 256;
inline constexpr int kLatentTeam = 32;  // The threads that deliver one head.

// A row's tiles are those of its window, then those of its entries, padding included.
class LatentTiles {
 public:
  // Every thread of the block makes one.
  KVS_DEVICE LatentTiles(const LatentParams& params, int row)
      : params_(params), row_(row), request_(RequestOfRow(params.ragged, row)) {
    if (BlockX() == 0 && BlockY() == 0) ReportBadOffsets(params.ragged, kLatentThreads, faults());
    if (request_ < 0) return;
    if (params.latents.given()) FindWindow();
    if (params.entries.given()) CountEntries();
    const int tiles = TilesOf(window_) + TilesOf(entries_);
    const int each = (tiles + GridY() - 1) / GridY();
    begin_ = std::min(BlockY() * each, tiles);
    end_ = std::min(begin_ + each, tiles);
  }

  // This block's split.
  KVS_DEVICE int begin() const { return begin_; }
  KVS_DEVICE int end() const { return end_; }

  KVS_DEVICE const EntrySource& SourceOf(int tile) const {
    return tile < TilesOf(window_) ? params_.latents : params_.entries;
  }

  // The codes are null for padding, and for a key that is out of range.
  KVS_DEVICE StoredRow Locate(int tile, int key) const {
    const bool in_window = tile < TilesOf(window_);
    const int place = (in_window ? tile : tile - TilesOf(window_)) * kLatentKeys + key;
    if (place >= (in_window ? window_ : entries_)) return {};
    const EntrySource& source = SourceOf(tile);
    const int64_t entry = in_window                 ? oldest_ + place
                          : params_.indices.given() ? IntegerOf(params_.indices, row_, place)
                                                    : place;
    if (entry < 0 || entry >= EntryCapacity(source, request_)) {
      if (in_window)
        return RecordRow(source.codec, params_.new_records.At(row_ - (window_ - 1 - place)));
      if (entry != -1) Report(faults(), Fault::kPosition, request_);
      return {};
    }
    const StoredRow stored = LocateEntry(source, request_, entry);
    if (stored.codes == nullptr) Report(faults(), Fault::kPage);
    return stored;
  }

 private:
  static KVS_DEVICE int TilesOf(uint32_t keys) { return (keys + kLatentKeys - 1) / kLatentKeys; }
  KVS_DEVICE FaultWord faults() const { return params_.results.faults; }

  // Positions come with new records only from a cache, which has checked them.
  KVS_DEVICE void FindWindow() {
    const int64_t position = IntegerOf(params_.results.positions, row_);
    if (!params_.new_records.given() &&
        (position < 0 || position >= EntryCapacity(params_.latents, request_)))
      return Report(faults(), Fault::kPosition);
    const bool full = params_.window > 0 && params_.window <= position;
    window_ = static_cast<int>(full ? params_.window : position + 1);
    oldest_ = static_cast<int>(position + 1 - window_);
  }

  KVS_DEVICE void CountEntries() {
    const bool listed = params_.indices.given();
    const int64_t count = listed ? params_.indices.shape[1] : IntegerOf(params_.cutoff, row_);
    if (!listed && (count < 0 || count > EntryCapacity(params_.entries, request_)))
      return Report(faults(), Fault::kPosition);
    entries_ = static_cast<int>(count);
  }

  const LatentParams& params_;
  int row_;
  int request_;
  int oldest_ = 0;
  int window_ = 0;
  int entries_ = 0;
  int begin_ = 0;
  int end_ = 0;
};

// For all the block's threads, which then synchronise. The output's RoPE is undone.
KVS_DEVICE void FillOutputRope(const LatentResults& results, int64_t row, CosSin* angles,
                               int threads) {
  if (!results.frequencies.given()) return;
  FillRopeTable(results.frequencies, -static_cast<double>(IntegerOf(results.positions, row)),
                angles, threads, results.faults);
}

// Adds the sink, and writes the output. sum_of(channel) is the weighted sum of all the values.
template <class SumOf>
KVS_DEVICE void FinishLatentHead(const LatentResults& results, int64_t row, int head,
                                 LatentState state, const CosSin* angles, Team team, SumOf sum_of) {
  float sink = results.sinks.given() ? Read<float>(results.sinks.At(head)) : -kInfinity;
  if (!(sink < kInfinity)) {
    Report(results.faults, Fault::kValue);
    sink = -kInfinity;
  }
  sink = fminf(sink * std::numbers::log2e_v<float>, kF32Max);
  const float max = fmaxf(state.max, sink);
  const float kept = exp2f(state.max - max);
  const float total = state.sum * kept + exp2f(sink - max);
  if (team.lane == 0 && results.lse.given()) {
    Write(total == 0 ? -kInfinity : fmaf(max, std::numbers::ln2_v<float>, logf(total)),
          results.lse.At(row, head));
  }
  const float weight = state.sum == 0 ? 0 : kept / total;
  const int first_rotated = results.value_dim() - 2 * RopePairs(results.frequencies);
  uint8_t* output = results.output.At(row, head);
  KVS_NO_UNROLL
  for (int channel = team.lane; channel < results.value_dim(); channel += team.size) {
    float value = weight * sum_of(channel);
    if (const int i = channel - first_rotated; i >= 0)
      value =
          RopeRotated(value, weight * sum_of(first_rotated + (i ^ 1)), angles[i / 2], i % 2 == 1);
    WriteFloat(results.output.type, value, output, channel);
  }
}

// The same for one split's keys. If there are other splits, it is left for the merge.
template <class SumOf>
KVS_DEVICE void DeliverLatentHead(const LatentResults& results, int64_t row, int head,
                                  LatentState state, const CosSin* angles, SumOf sum_of) {
  const Team team = TeamOf(kLatentTeam);
  if (results.splits == 1) return FinishLatentHead(results, row, head, state, angles, team, sum_of);
  const int64_t index = (row * results.output.shape[1] + head) * results.splits + BlockY();
  if (team.lane == 0) results.states[index] = state;
  if (state.sum == 0) return;
  float* partial = results.partials + index * results.partial_width();
  KVS_NO_UNROLL
  for (int channel = team.lane; channel < results.value_dim(); channel += team.size)
    partial[channel] = sum_of(channel);
}

}  // namespace kvs::gpu
