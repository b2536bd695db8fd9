#include <array>

#include "cpu/runtime/kernels.h"
#include "hwy/targets.h"

namespace kvs::cpu {

// The build defines a table in each namespace that it compiles kernels for.
namespace avx512vnni {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace ssse3 {
extern const Kernels kKernels;
}
namespace neon {
extern const Kernels kKernels;
}

namespace {

class Supported {
 public:
  Supported() {
    [[maybe_unused]] const int64_t targets = hwy::SupportedTargets();
#ifdef KVS_WITH_AVX512VNNI
    if ((targets & HWY_AVX3_DL) != 0) Add({"avx512vnni", &avx512vnni::kKernels});
#endif
#ifdef KVS_WITH_AVX512
    if ((targets & HWY_AVX3) != 0) Add({"avx512", &avx512::kKernels});
#endif
#ifdef KVS_WITH_AVX2
    if ((targets & HWY_AVX2) != 0) Add({"avx2", &avx2::kKernels});
#endif
#ifdef KVS_WITH_SSSE3
    if ((targets & HWY_SSSE3) != 0) Add({"ssse3", &ssse3::kKernels});
#endif
#ifdef KVS_WITH_NEON
    Add({"neon", &neon::kKernels});  // Every 64-bit Arm processor has it.
#endif
  }

  std::span<const InstructionSet> all() const { return {sets_.data(), count_}; }

 private:
  void Add(InstructionSet set) { sets_[count_++] = set; }

  std::array<InstructionSet, 4> sets_{};
  size_t count_ = 0;
};

}  // namespace

std::span<const InstructionSet> InstructionSets() {
  static const Supported supported;
  return supported.all();
}

}  // namespace kvs::cpu
