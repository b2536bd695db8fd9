#include "cpu/index/top_k.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/random.h"
#include "cpu/runtime/machine.h"
#include "cpu/runtime/radix_sort.h"

namespace kvs::cpu {
namespace {

constexpr uint32_t kSignBit = 1U << 31;
constexpr int64_t kLeastRadixKeys = 256;
constexpr int64_t kThresholdSamples = 2048;

// Both the batch size for reading scores, and the number of groups in FirstThreshold.
int64_t StepFor(int64_t k) { return std::max<int64_t>(RoundUp(3 * k, 64), 256); }

Selector::Key KeyOf(float score, int64_t index) {
  auto bits = std::bit_cast<uint32_t>(score);
  if (bits == kSignBit) bits = 0;
  const uint32_t flipped = (0 - (bits >> 31)) | kSignBit;  // Signs are too random for a branch.
  return Selector::Key{bits ^ flipped} << 32 | ~static_cast<uint32_t>(index);
}

}  // namespace

float Selector::ScoreOf(Key key) {
  const auto bits = static_cast<uint32_t>(key >> 32);
  return std::bit_cast<float>((bits & kSignBit) != 0 ? bits & ~kSignBit : ~bits);
}

std::span<Selector::Key> Selector::KeepBest(std::span<Key> keys, int64_t k) {
  if (std::ssize(keys) < k) return keys;
  if (k > 0) std::nth_element(keys.begin(), keys.begin() + k - 1, keys.end(), std::greater());
  return keys.first(k);
}

Selector::Selector(Arena& arena, int64_t most_k, int64_t most_columns)
    : step_(std::min(StepFor(std::min(most_k, most_columns)), most_columns)),
      widened_(arena.Take<float>(step_)),
      maxima_(arena.Take<float>(step_)),
      found_(arena.Take<int32_t>(step_)),
      keys_(arena.Take<Key>(std::min(2 * step_, most_columns))),
      spare_(arena.Take<Key>(most_k < kLeastRadixKeys ? 0 : std::min(2 * step_, most_columns))) {}

const float* Selector::Floats(const Kernels& kernels, Type type, const uint8_t* scores,
                              int64_t first, int64_t count) const {
  if (type == Type::kF32) return reinterpret_cast<const float*>(scores) + first;
  kernels.widen(type, scores + first * SizeOf(type), count, widened_);
  return widened_;
}

// At least k scores reach the k-th largest of the groups' maxima, and seldom many more. Groups
// interleave, so that sorted or clustered scores spread over them.
float Selector::FirstThreshold(const Kernels& kernels, Type type, const uint8_t* scores,
                               int64_t count, int64_t k) const {
  if (count < 2 * step_) return -kInfinity;
  std::fill_n(maxima_, step_, -kInfinity);
  for (int64_t first = 0; first < count; first += step_) {
    const int64_t size = std::min(step_, count - first);
    kernels.fold_maxima(Floats(kernels, type, scores, first, size), size, maxima_);
  }
  std::nth_element(maxima_, maxima_ + k - 1, maxima_ + step_, std::greater());
  return maxima_[k - 1];
}

// A score that a few more than k are likely to reach, from a sample at uneven steps.
float Selector::SampledThreshold(Type type, const uint8_t* scores, int64_t count, int64_t k) const {
  const double expected = static_cast<double>(k * kThresholdSamples) / static_cast<double>(count);
  const auto rank = static_cast<int64_t>(expected + 3 * std::sqrt(expected));
  if (rank >= kThresholdSamples) return -kInfinity;
  for (int64_t sample = 0; sample < kThresholdSamples; ++sample) {
    const auto at = static_cast<int64_t>((sample * kGoldenGamma >> 32) * count >> 32);
    maxima_[sample] = std::max(-kInfinity, LoadFloat(type, scores + at * SizeOf(type)));  // No NaN.
  }
  std::nth_element(maxima_, maxima_ + rank, maxima_ + kThresholdSamples, std::greater());
  return maxima_[rank];
}

Selector::Key* Selector::AddKeys(const Kernels& kernels, Type type, const uint8_t* scores,
                                 RowRange step, float threshold, Key* keys) const {
  const float* floats = Floats(kernels, type, scores, step.first, step.count);
  for (const int32_t at :
       std::span(found_, kernels.find_at_least(floats, step.count, threshold, found_))) {
    *keys++ = KeyOf(floats[at], step.first + at);
  }
  return keys;
}

// Sorting all that reach a good threshold costs less than selecting among them first. They are
// found in the order of their indices, which a stable sort keeps for ties.
std::span<Selector::Key> Selector::Rank(const Kernels& kernels, Type type, const uint8_t* scores,
                                        int64_t count, int64_t k) const {
  k = std::min(k, count);
  if (k < kLeastRadixKeys) return Select(kernels, type, scores, count, k);
  const bool samples = k >= kThresholdSamples && k >= count / 64;
  const float threshold = samples ? SampledThreshold(type, scores, count, k)
                                  : FirstThreshold(kernels, type, scores, count, k);
  Key* end = keys_;
  int64_t first = 0;
  for (; first < count && end - keys_ <= step_; first += step_)
    end = AddKeys(kernels, type, scores, {first, std::min(step_, count - first)}, threshold, end);
  std::span keys(keys_, end);
  // Many ties, or a threshold that misled.
  if (first < count || std::ssize(keys) < k) {
    keys = Select(kernels, type, scores, count, k);
    RadixSort(keys, spare_, [](Key key) { return ~static_cast<uint32_t>(key); });
  }
  RadixSort(keys, spare_, [](Key key) { return ~static_cast<uint32_t>(key >> 32); });
  return keys.first(std::min<int64_t>(k, std::ssize(keys)));
}

std::span<Selector::Key> Selector::Select(const Kernels& kernels, Type type, const uint8_t* scores,
                                          int64_t count, int64_t k, float floor) const {
  k = std::min(k, count);
  if (k == 0) return {};
  int64_t kept = 0;

  float threshold = floor > -kInfinity ? floor : FirstThreshold(kernels, type, scores, count, k);
  for (int64_t first = 0; first < count; first += step_) {
    if (kept > step_) {
      kept = std::ssize(KeepBest({keys_, keys_ + kept}, k));
      // A later score that only equals the k-th best loses to it.
      if (ScoreOf(keys_[k - 1]) == kInfinity) break;
      threshold = std::nextafter(ScoreOf(keys_[k - 1]), kInfinity);
    }
    const RowRange step{first, std::min(step_, count - first)};
    kept = AddKeys(kernels, type, scores, step, threshold, keys_ + kept) - keys_;
  }
  return KeepBest({keys_, keys_ + kept}, k);
}

void Selector::Write(std::span<Key> chosen, int64_t index_offset, Type index_type, uint8_t* indices,
                     uint8_t* values, int64_t width) {
  if (!std::ranges::is_sorted(chosen, std::greater())) std::ranges::sort(chosen, std::greater());
  for (int64_t place = 0; place < width; ++place) {
    const bool filled = place < std::ssize(chosen);
    StoreIndex(index_type, filled ? IndexOf(chosen[place]) + index_offset : -1,
               indices + place * SizeOf(index_type));
    if (values != nullptr)
      StoreUnaligned(filled ? ScoreOf(chosen[place]) : -kInfinity, values + place * sizeof(float));
  }
}

void TopK(Machine machine, const TopKArgs& args) {
  if (args.indices.elements() == 0) return;
  const int64_t k = args.indices.width();
  const int64_t columns = args.scores.width();
  const Workload work{
      args.scores.shape[0],
      args.scores.elements() / 2 + args.indices.elements() * Selector::kNanosecondsAResult,
      BytesFor<Selector>(k, columns)};
  machine.executor.ForEach(work, [&](int64_t row, Arena arena) {
    const Selector selector(arena, k, columns);
    const int64_t count = args.lengths.given() ? IntegerAt(args.lengths, row) : columns;
    const auto chosen = count == 0 ? std::span<Selector::Key>()
                                   : selector.Rank(machine.kernels, args.scores.type,
                                                   args.scores.At(row), count, k);
    Selector::Write(chosen, 0, args.indices.type, args.indices.At(row),
                    args.values.given() ? args.values.At(row) : nullptr, k);
  });
}

}  // namespace kvs::cpu
