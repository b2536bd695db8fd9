// Recognises the tokens that a caller has read from a sealed page and gives back unchanged. GPU
// kernels read this too.
#pragma once

#include "core/numbers.h"

namespace kvs {

// `type` is f16 or bf16.
KVS_PORTABLE inline float RoundedToHalf(Type type, float value) {
  return type == Type::kF16 ? FromF16(ToF16(value)) : FromBf16(ToBf16(value));
}

// Whether `given`, already rounded to the `unsealed` type, could be `decoded` after a round trip
// through a tensor of any float type.
KVS_PORTABLE inline bool CameFrom(float given, float decoded, Type unsealed) {
  const Type other = unsealed == Type::kF16 ? Type::kBf16 : Type::kF16;
  return given == RoundedToHalf(unsealed, decoded) ||
         given == RoundedToHalf(unsealed, RoundedToHalf(other, decoded));
}

}  // namespace kvs
