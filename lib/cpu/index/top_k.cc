#include "cpu/index/top_k.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "cpu/runtime/machine.h"

namespace kvs::cpu {
namespace {

constexpr uint32_t kSignBit = 1U << 31;

// Both the batch size for reading scores, and the number of groups in FirstThreshold.
int64_t StepFor(int64_t k) { return std::max<int64_t>(RoundUp(3 * k, 64), 256); }

Selector::Key KeyOf(float score, int64_t index) {
  auto bits = std::bit_cast<uint32_t>(score);
  if (bits == kSignBit) bits = 0;
  return Selector::Key{(bits & kSignBit) != 0 ? ~bits : bits | kSignBit} << 32 |
         ~static_cast<uint32_t>(index);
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
      keys_(arena.Take<Key>(std::min(2 * step_, most_columns))) {}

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
    const int64_t size = std::min(step_, count - first);
    const float* floats = Floats(kernels, type, scores, first, size);
    for (const int32_t at :
         std::span(found_, kernels.find_at_least(floats, size, threshold, found_))) {
      keys_[kept++] = KeyOf(floats[at], first + at);
    }
  }
  return KeepBest({keys_, keys_ + kept}, k);
}

void Selector::Write(std::span<Key> chosen, int64_t index_offset, Type index_type, uint8_t* indices,
                     uint8_t* values, int64_t width) {
  std::sort(chosen.begin(), chosen.end(), std::greater());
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
                                   : selector.Select(machine.kernels, args.scores.type,
                                                     args.scores.At(row), count, k);
    Selector::Write(chosen, 0, args.indices.type, args.indices.At(row),
                    args.values.given() ? args.values.At(row) : nullptr, k);
  });
}

}  // namespace kvs::cpu
