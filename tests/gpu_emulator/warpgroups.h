// wgmma and setmaxnreg. A product reads its operands when it starts, and spoils its sums. The wait
// for it brings the sums, and fails if anything that the product uses has changed meanwhile.
#pragma once

#include <cstdint>

#include "core/numbers.h"
#include "gpu_emulator/async_proxy.h"
#include "gpu_emulator/machine.h"

namespace kvs::emulator {

struct ProductForm {
  bool operator==(const ProductForm&) const = default;

  Type type;
  int columns;
  bool add;
  uint64_t a;  // Descriptors.
  uint64_t b;
};

// With `a` in registers, B is N-major. Otherwise both are K-major.
void StartProduct(const ProductForm& form, float* sums, const uint32_t* a);
void FenceProducts();
void CommitProducts();
void AwaitProductGroups(int pending, Site site);

void SetRegisters(int count, bool more);

// Between blocks. Gives the rule that the block broke by ending, or null.
const char* ResetWarpgroups();

}  // namespace kvs::emulator
