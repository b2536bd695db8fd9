// Ordered pivotal sampling, in Chromy's sequential form. The CPU and the GPU share this part.
// It spreads the draw evenly along the context. Unlike systematic sampling, it takes periodic data,
// such as tables and logs, about as well as independent draws do, whatever the period.
//
// A walk adds up its tokens' chances. The count that it has taken is always the sum's whole part,
// or one more ("ahead"), and it is ahead with a probability equal to the sum's fraction. So each
// token is taken with exactly its chance. A token of chance p moves the fraction from f to g, and
// has a random number of its own, which decides whether it "hits":
//
//   The sum passes a whole number   It hits with probability   Afterwards the walk is ahead if
//   no                              p / (1 - f)                it was, or the token hits
//   yes                             g / f                      it was, and the token hits
#pragma once

#include <cstdint>

namespace kvs {

// An odd 32-bit state times this is the next random number, whose high bits are the good ones.
// It is from L'Ecuyer's tables of multipliers with a good lattice structure.
inline constexpr uint32_t kWalkMultiplier = 741'103'597;

struct WalkOutcome {
  uint64_t taken;  // Bit i is token i.
  bool ahead;      // After the last token.
};

// Walks up to 64 tokens at once. Bit i says whether token i hits, and whether it passes a whole
// number. The rule above is that of an adder's carry, so one addition follows it through them all.
constexpr WalkOutcome WalkTokens(uint64_t hits, uint64_t passes, bool ahead) {
  const uint64_t stays = ~passes;
  const uint64_t before = (hits + stays + (ahead ? 1 : 0)) ^ hits ^ stays;
  const uint64_t after = ((hits ^ stays) & before) | (hits & stays);
  return {passes ^ before ^ after, after >> 63 != 0};
}

}  // namespace kvs
