// Compares the tokens of a write with what its sealed target decodes to, by the rules of
// codec/resealing.h.
#pragma once

#include "codec/resealing.h"
#include "cpu/pages/read_pages.h"

namespace kvs::cpu {

struct ResealBuffers : PageBuffers {
  ResealBuffers(Arena& arena, const LayerStorage& layer)
      : PageBuffers(arena, layer), sums(arena.Take<OctetErrors>(layer.key_dim / 8)) {}

  OctetErrors* sums;
};

// For the compressed keys or values of one head. Every call overwrites the buffers' floats.
class Resealer {
 public:
  Resealer(const Kernels& kernels, const WriteArgs& args, const ResealBuffers& buffers,
           const PageWrite& write, int64_t head, Side side);

  // Before the target is written: its slots that keep their codes.
  SlotBits FindSurvivors() const;

  // Once the keys are encoded: if they came from codes, moves the stored mean to the one that they
  // had, calls `encode_again` after each long step, and returns true.
  bool RecoverMean(absl::FunctionRef<void()> encode_again) const;

 private:
  bool TargetIsBlank() const;
  const float* LoadGiven(int slot) const;
  int TopRank() const;
  // `decoded_of` maps a slot and its key to the key's decoded value.
  template <class DecodedOf>
  KeyErrors Measure(SlotBits slots, DecodedOf decoded_of) const;
  KeyErrors DecodeAndMeasure(SlotBits slots) const;
  void StepMean(KeyErrors& errors) const;

  const Kernels& kernels_;
  const LayerStorage& layer_;
  const ResealBuffers& buffers_;
  const PageWrite& write_;
  int64_t head_;
  const Tensor& input_;
  Type unsealed_;
  Part target_;
  const float* divisors_;  // Of this head, if its codes are levelled.
};

}  // namespace kvs::cpu
