#include "gpu_emulator/phases.h"

#include <cstring>
#include <map>
#include <vector>

#include "gpu_emulator/async_proxy.h"
#include "gpu_emulator/block.h"
#include "gpu_emulator/launch.h"
#include "gpu_emulator/pages.h"
#include "gpu_emulator/tensor_maps.h"

namespace kvs::emulator {
namespace {

constexpr int kBoxRowBytes = 128;
constexpr int kMostCount = (1 << 20) - 1;
// What a barrier's bytes hold, so that a store over them shows.
constexpr uint64_t kBarrierMark = 0x7FFF7FFF7FFF7FF1;

struct BoxCopy {
  int rows() const { return tensor.box[1] * tensor.box[2] * tensor.box[3]; }

  uint32_t address;  // In shared memory.
  gpu::BoxedTensor tensor;
  std::array<int, 4> corner;
};

struct Phases {
  int arrivals = 0;
  int missing = 0;
  int bytes = 0;
  int parity = 0;
  std::vector<BoxCopy> copies;
  std::vector<int> waiting;
};

std::map<const uint64_t*, Phases> all_phases;

Phases& PhasesAt(const uint64_t* barrier) {
  const auto found = all_phases.find(barrier);
  if (found == all_phases.end() || *barrier != kBarrierMark)
    Fail("an mbarrier is used before it is initialised, or after it was overwritten");
  return found->second;
}

void ReadBoxRow(const BoxCopy& copy, int row, uint16_t (&elements)[64]) {
  const gpu::BoxedTensor& tensor = copy.tensor;
  int64_t offset = 0;
  for (int axis = 1; axis < 4; row /= tensor.box[axis++]) {
    const int64_t at = int64_t{copy.corner[axis]} + row % tensor.box[axis];
    if (at < 0 || at >= tensor.shape[axis]) return;
    offset += at * tensor.strides[axis - 1];
  }
  const int64_t begin = std::max(copy.corner[0], 0);
  const int64_t end = std::min(copy.corner[0] + int64_t{64}, tensor.shape[0]);
  if (begin >= end) return;
  const uint8_t* from = static_cast<const uint8_t*>(tensor.data) + offset + 2 * begin;
  if (!running.memory->Holds(from, 2 * (end - begin)))
    Fail("a box copy from %p is outside device memory", from);
  std::memcpy(elements + (begin - copy.corner[0]), from, 2 * (end - begin));
}

void Land(const BoxCopy& copy) {
  for (int row = 0; row < copy.rows(); ++row) {
    uint16_t elements[64] = {};
    ReadBoxRow(copy, row, elements);
    for (int byte = 0; byte < kBoxRowBytes; byte += 16) {
      WriteByAsyncProxy(Swizzled(copy.address + row * kBoxRowBytes + byte, kBoxRowBytes),
                        elements + byte / 2);
    }
  }
}

void EndPhaseIfDue(Phases& phases) {
  if (phases.missing != 0 || phases.bytes != 0) return;
  if (!phases.copies.empty()) Fail("an mbarrier's phase ended before all its copies had landed");
  phases.parity ^= 1;
  phases.missing = phases.arrivals;
  for (const int thread : phases.waiting) Wake(thread);
  phases.waiting.clear();
}

void LandCopies(Phases& phases) {
  while (!phases.copies.empty()) {
    Land(phases.copies.back());
    phases.bytes -= phases.copies.back().rows() * kBoxRowBytes;
    phases.copies.pop_back();
    EndPhaseIfDue(phases);
  }
}

}  // namespace

void InitPhases(uint64_t* barrier, int arrivals) {
  CheckShared("an mbarrier", barrier, 8, 8);
  if (arrivals < 1 || arrivals > kMostCount) Fail("an mbarrier cannot count %d arrivals", arrivals);
  *barrier = kBarrierMark;
  all_phases[barrier] = {arrivals, arrivals, 0, 0, {}, {}};
}

void ArriveExpecting(uint64_t* barrier, int bytes) {
  Phases& phases = PhasesAt(barrier);
  if (bytes < 0 || phases.bytes + bytes > kMostCount)
    Fail("an mbarrier cannot expect %d bytes", bytes);
  if (phases.missing == 0) Fail("an mbarrier has more arrivals than its phase counts");
  phases.bytes += bytes;
  --phases.missing;
  EndPhaseIfDue(phases);
}

void AwaitPhase(uint64_t* barrier, int parity, Site site) {
  if (IsSkipped(Sabotage::kWait, site)) return;
  Phases& phases = PhasesAt(barrier);
  // A thread that sleeps through two phases waits again, as it would on a GPU.
  while (phases.parity == parity) {
    LandCopies(phases);
    if (phases.parity != parity) return;
    phases.waiting.push_back(position.thread);
    Suspend("waits on an mbarrier", site);
  }
}

void StartBoxCopy(void* shared, const gpu::TensorMap& map, std::array<int, 4> corner,
                  uint64_t* barrier) {
  BoxCopy copy{AddressInShared(shared), {}, corner};
  const auto in_params =
      reinterpret_cast<uintptr_t>(&map) - reinterpret_cast<uintptr_t>(running.params);
  if (in_params >= static_cast<uintptr_t>(running.kernel->params_bytes) ||
      !DecodeTensor(map, &copy.tensor))
    Fail("a box copy needs an encoded tensor map, in place among the kernel's params");
  const int bytes = copy.rows() * kBoxRowBytes;
  CheckShared("a box copy", shared, bytes, 16);
  if (copy.address % (8 * kBoxRowBytes) != 0) Fail("a swizzled box is not aligned to 1,024 bytes");
  if (corner[0] % 8 != 0) Fail("a box does not start on a multiple of 16 bytes");
  constexpr uint32_t kSpoilt[4] = {kPoisonWord, kPoisonWord, kPoisonWord, kPoisonWord};
  for (int byte = 0; byte < bytes; byte += 16) WriteByAsyncProxy(copy.address + byte, kSpoilt);
  Phases& phases = PhasesAt(barrier);
  phases.copies.push_back(copy);
  if (!phases.waiting.empty()) LandCopies(phases);
}

const char* ResetPhases() {
  const char* broken = nullptr;
  for (const auto& [barrier, phases] : all_phases) {
    if (phases.bytes != 0 || !phases.copies.empty())
      broken = "it ended with a box copy that nothing waited for, or with bytes miscounted";
  }
  all_phases.clear();
  return broken;
}

}  // namespace kvs::emulator
