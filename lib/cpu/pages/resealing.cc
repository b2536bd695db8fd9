#include "cpu/pages/resealing.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace kvs::cpu {

Resealer::Resealer(const Kernels& kernels, const WriteArgs& args, const ResealBuffers& buffers,
                   const PageWrite& write, int64_t head, Side side)
    : kernels_(kernels),
      layer_(*args.layer),
      buffers_(buffers),
      write_(write),
      head_(head),
      input_(side == Side::kKeys ? args.keys : args.values),
      unsealed_(CodecOf(layer_.unsealed(), side)->codec().format.type()),
      target_(layer_, write.target, head, side),
      divisors_(target_.format().fib() ? DivisorsOfHead(write.divisors, head, layer_.key_dim)
                                       : nullptr) {}

// Zero scales about a zero mean decode to zeros, whatever the codes.
bool Resealer::TargetIsBlank() const {
  const auto is_zero = [](const uint8_t* bytes, int64_t count) {
    return bytes[0] == 0 && std::memcmp(bytes, bytes + 1, count - 1) == 0;
  };
  return is_zero(target_.From(0).scales, kPageTokens * kScaleBytes) &&
         (target_.mean() == nullptr ||
          is_zero(target_.mean(), target_.dim() * SizeOf(layer_.mean_type)));
}

const float* Resealer::LoadGiven(int slot) const {
  LoadAsUnsealed(kernels_, unsealed_, input_, write_.first_row + slot, head_, buffers_.bytes,
                 buffers_.scratch);
  return buffers_.scratch;
}

// The stored mean is in the buffers.
template <class DecodedOf>
KeyErrors Resealer::Measure(SlotBits slots, DecodedOf decoded_of) const {
  const int64_t dim = target_.dim();
  std::fill_n(buffers_.sums, dim / 8, OctetErrors());
  for (SlotBits left = slots; left != 0; left &= left - 1) {
    const int slot = std::countr_zero(left);
    const float* given = LoadGiven(slot);
    const float* decoded = decoded_of(slot, given);
    for (int64_t first = 0; first < dim; first += 8) {
      OctetErrors sums = buffers_.sums[first / 8];  // A copy, so that the sums are vectorised.
      sums.Add(given + first, decoded + first, buffers_.mean + first);
      buffers_.sums[first / 8] = sums;
    }
  }
  KeyErrors errors;
  for (int64_t first = 0; first < dim; first += 8) {
    errors.Add(buffers_.sums[first / 8], divisors_ != nullptr ? divisors_ + first : nullptr,
               std::popcount(slots));
  }
  return errors;
}

SlotBits Resealer::FindSurvivors() const {
  if (TargetIsBlank()) return 0;
  const FloatRows decoded =
      DecodeTokens(kernels_, layer_, target_, divisors_, {0, kPageTokens}, buffers_);
  SlotBits survivors = 0;
  for (SlotBits left = write_.live(); left != 0; left &= left - 1) {
    const int slot = std::countr_zero(left);
    const std::span given(LoadGiven(slot), target_.dim());
    const bool same = std::equal(given.begin(), given.end(), decoded.Row(slot),
                                 [&](float a, float b) { return CameFrom(a, b, unsealed_); });
    // A zero row is no survivor: a page that was never written may decode to zeros too.
    if (same && std::ranges::count(given, 0.0F) < target_.dim()) survivors |= SlotBits{1} << slot;
  }
  if (target_.mean() == nullptr || survivors == 0 || survivors == write_.live()) return survivors;
  const KeyErrors errors = Measure(write_.live(), [&](int slot, const float* given) {
    return HasSlot(survivors, slot) ? given : buffers_.mean;
  });
  return errors.StoredMeanFits() ? survivors : 0;
}

int Resealer::TopRank() const {
  const uint8_t* scales = target_.From(0).scales;
  int largest = 0;
  for (SlotBits left = write_.live(); left != 0; left &= left - 1) {
    const int slot = std::countr_zero(left);
    largest =
        std::max(largest, RankOfScale(LoadUnaligned<uint16_t>(scales + slot * kScaleBytes), slot));
  }
  return largest;
}

KeyErrors Resealer::DecodeAndMeasure(SlotBits slots) const {
  const int first = std::countr_zero(slots);
  const RowRange range{first, kPageTokens - std::countl_zero(slots) - first};
  const FloatRows decoded = DecodeTokens(kernels_, layer_, target_, divisors_, range, buffers_);
  return Measure(slots, [&](int slot, const float*) { return decoded.Row(slot - first); });
}

void Resealer::StepMean(KeyErrors& errors) const {
  const int tokens = std::popcount(write_.live());
  for (int i = 0; i < target_.dim(); ++i) {
    float& mean = buffers_.mean[i];
    const float next = buffers_.sums[i / 8].NextMean(i % 8, mean, tokens, layer_.mean_type);
    errors.AddStep(mean, next, TimesDivisor(1, divisors_, i), tokens);
    mean = next;
  }
  kernels_.narrow(layer_.mean_type, buffers_.mean, target_.dim(), target_.mean());
}

bool Resealer::RecoverMean(absl::FunctionRef<void()> encode_again) const {
  const int tokens = std::popcount(write_.live());
  if (tokens < 2) return false;
  const Format& format = target_.format();
  const double least_error = LeastCodingError(format, format.code_bits(), format.block_size);
  const SlotBits trial = TrialSlots(TopRank(), write_.live());
  if (!DecodeAndMeasure(trial).CameFromCodes(least_error, 2)) return false;
  for (int step = 1;; ++step) {
    KeyErrors errors = DecodeAndMeasure(write_.live());
    if (step == 1 && !errors.CameFromCodes(least_error, tokens)) return false;
    StepMean(errors);
    if (errors.Settled(least_error) || step == kMostMeanSteps) return true;
    encode_again();
  }
}

}  // namespace kvs::cpu
