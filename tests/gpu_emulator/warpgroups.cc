#include "gpu_emulator/warpgroups.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <list>
#include <vector>

#include "gpu_emulator/block.h"
#include "gpu_emulator/launch.h"
#include "gpu_emulator/pages.h"
#include "gpu_emulator/tile_product.h"

namespace kvs::emulator {
namespace {

struct WatchedChunk {
  const void* at;
  std::array<uint8_t, 16> bytes;
};

// One warp's 16 rows of the products that are in flight on one accumulator.
struct Accumulation {
  std::array<float*, 32> lanes;
  int columns;
  std::vector<float> sums;  // [16, columns]
  std::vector<WatchedChunk> operands;
  int64_t group;
};

struct WarpProducts {
  std::list<Accumulation> in_flight;
  int64_t open_group = 0;
  bool fenced = false;
  int64_t instructions = 0;
  int registers = 0;  // 0 until it sets them.
};

std::vector<WarpProducts> warp_products;  // Empty until a block needs them.

WarpProducts& CountInstruction() {
  if (!running.settings->architecture->IsHopper() || running.kernel->threads % 128 != 0)
    Fail("this instruction needs sm_90a, and whole warpgroups");
  warp_products.resize(running.kernel->threads / 32);
  WarpProducts& warp = warp_products[position.thread / 32];
  ++warp.instructions;
  return warp;
}

// Where element i of a lane's sums lies, and likewise of its A, in 16 rows of `columns`.
int CellOf(int lane, int i, int columns) {
  return (lane / 4 + 8 * (i / 2 % 2)) * columns + 8 * (i / 4) + 2 * (lane % 4) + i % 2;
}

// Of the element at k, and at x, which is m for A and n for B.
uint32_t OperandAddress(uint64_t descriptor, bool k_major, uint32_t x, uint32_t k) {
  const auto field = [&](int shift) {
    return static_cast<uint32_t>(descriptor >> shift & 0x3FFF) * 16;
  };
  constexpr uint32_t kWidths[] = {16, 128, 64, 32};
  const uint32_t width = kWidths[descriptor >> 62];
  const uint32_t leading = field(16);
  const uint32_t stride = field(32);
  if ((descriptor & ~0xC0003FFF3FFF3FFF) != 0) Fail("a wgmma descriptor has stray bits");
  uint32_t offset = 0;
  if (width == 16) {
    offset = x / 8 * stride + k / 8 * leading +
             (k_major ? x % 8 * 16 + k % 8 * 2 : x % 8 * 2 + k % 8 * 16);
  } else if (field(0) % (8 * width) >= 128) {
    Fail("a swizzled wgmma operand is not aligned to %u bytes", 8 * width);
  } else if (k_major) {
    offset = x / 8 * stride + x % 8 * width + 2 * k;
  } else {
    offset = 2 * x / width * leading + 2 * x % width + k / 8 * stride + k % 8 * width;
  }
  return Swizzled(field(0) + offset, width);
}

std::array<uint16_t, 8> ReadWatched(Accumulation& accumulation, const void* at) {
  WatchedChunk& chunk = accumulation.operands.emplace_back();
  chunk.at = at;
  std::memcpy(chunk.bytes.data(), at, 16);
  return std::bit_cast<std::array<uint16_t, 8>>(chunk.bytes);
}

// Element (x, k) of `count` by 16 goes to tile[x * x_step + k * k_step].
void ReadOperand(Accumulation& accumulation, uint64_t descriptor, bool k_major, int first_x,
                 int count, uint16_t* tile, int x_step, int k_step) {
  for (int x = 0; x < count; x += k_major ? 1 : 8) {
    for (int k = 0; k < 16; k += k_major ? 8 : 1) {
      const auto elements = ReadWatched(
          accumulation, ReadByAsyncProxy(OperandAddress(descriptor, k_major, first_x + x, k)));
      for (int i = 0; i < 8; ++i)
        tile[x * x_step + k * k_step + i * (k_major ? k_step : x_step)] = elements[i];
    }
  }
}

Accumulation& AccumulationOf(WarpProducts& warp, const Operands* lanes, int columns) {
  for (Accumulation& earlier : warp.in_flight) {
    if (earlier.lanes[0] != lanes[0].result) continue;
    if (earlier.columns != columns) Fail("products of two shapes are in flight on one accumulator");
    return earlier;
  }
  if (!warp.fenced) Fail("wgmma has no fence before it");
  Accumulation& fresh = warp.in_flight.emplace_back();
  fresh.columns = columns;
  fresh.sums.resize(size_t{16} * columns);
  for (int lane = 0; lane < 32; ++lane) {
    fresh.lanes[lane] = static_cast<float*>(lanes[lane].result);
    for (int i = 0; i < columns / 2; ++i) {
      fresh.sums[CellOf(lane, i, columns)] =
          std::exchange(fresh.lanes[lane][i], std::bit_cast<float>(kPoisonWord));
    }
  }
  return fresh;
}

void RunStartProduct(Operands* lanes, int /*count*/) {
  WarpProducts& warp = CountInstruction();
  const auto form_of = [&](int lane) { return *static_cast<const ProductForm*>(lanes[lane].b); };
  const ProductForm form = form_of(0);
  for (int lane = 1; lane < 32; ++lane) {
    if (form_of(lane) != form) Fail("lanes 0 and %d give wgmma different descriptors", lane);
  }
  Accumulation& accumulation = AccumulationOf(warp, lanes, form.columns);
  accumulation.group = warp.open_group;
  static uint16_t a[16 * 16];
  static uint16_t b[16 * 256];
  const bool from_registers = lanes[0].a != nullptr;
  if (!from_registers)
    ReadOperand(accumulation, form.a, true, position.thread / 32 % 4 * 16, 16, a, 16, 1);
  for (int lane = 0; from_registers && lane < 32; ++lane) {
    const auto elements = ReadWatched(accumulation, lanes[lane].a);
    for (int i = 0; i < 8; ++i) a[CellOf(lane, i, 16)] = elements[i];
  }
  ReadOperand(accumulation, form.b, !from_registers, 0, form.columns, b, 1, form.columns);
  if (!form.add) std::ranges::fill(accumulation.sums, 0.0F);
  MultiplyTiles(form.type, a, b, form.columns, accumulation.sums.data());
}

void Complete(const Accumulation& accumulation) {
  for (const WatchedChunk& chunk : accumulation.operands) {
    if (std::memcmp(chunk.at, chunk.bytes.data(), 16) != 0)
      Fail("an operand of wgmma changed before the wait for it");
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < accumulation.columns / 2; ++i) {
      float& sum = accumulation.lanes[lane][i];
      if (std::bit_cast<uint32_t>(sum) != kPoisonWord)
        Fail("the sums of wgmma changed before the wait for it");
      sum = accumulation.sums[CellOf(lane, i, accumulation.columns)];
    }
  }
}

void RunAwaitProducts(Operands* lanes, int /*count*/) {
  WarpProducts& warp = CountInstruction();
  warp.fenced = false;
  warp.in_flight.remove_if([&](const Accumulation& accumulation) {
    if (accumulation.group + static_cast<int64_t>(lanes[0].word) >= warp.open_group) return false;
    Complete(accumulation);
    return true;
  });
}

// What a compiler gives a kernel whose block must fit a multiprocessor.
int RegistersAtLaunch() { return std::min(65'536 / running.kernel->threads, 255) / 8 * 8; }

void RunSetRegisters(Operands* lanes, int /*count*/) {
  WarpProducts& warp = CountInstruction();
  const auto count = static_cast<int>(lanes[0].word / 2);
  const int before = warp.registers != 0 ? warp.registers : RegistersAtLaunch();
  if (count < 24 || count > 256 || count % 8 != 0 ||
      (lanes[0].word % 2 != 0 ? count < before : count > before))
    Fail("setmaxnreg cannot go from %d registers to %d", before, count);
  warp.registers = count;
}

constexpr WarpInstruction kStartProduct{"wgmma", RunStartProduct};
constexpr WarpInstruction kAwaitProducts{"wgmma.wait_group", RunAwaitProducts};
constexpr WarpInstruction kSetRegisters{"setmaxnreg", RunSetRegisters};
constexpr WarpInstruction kFenceProducts{"wgmma.fence",
                                         [](Operands*, int) { CountInstruction().fenced = true; }};
constexpr WarpInstruction kCommitProducts{"wgmma.commit_group",
                                          [](Operands*, int) { ++CountInstruction().open_group; }};

}  // namespace

void StartProduct(const ProductForm& form, float* sums, const uint32_t* a) {
  Meet(kStartProduct, 0, sums, a, &form);
}

void FenceProducts() { Meet(kFenceProducts); }
void CommitProducts() { Meet(kCommitProducts); }

void AwaitProductGroups(int pending, Site site) {
  if (!IsSkipped(Sabotage::kWait, site)) Meet(kAwaitProducts, pending);
}

void SetRegisters(int count, bool more) { Meet(kSetRegisters, 2 * count + (more ? 1 : 0)); }

const char* ResetWarpgroups() {
  const char* broken = nullptr;
  int spare_registers = 0;
  for (size_t index = 0; index < warp_products.size(); ++index) {
    const WarpProducts& warp = warp_products[index];
    if (warp.registers != 0) spare_registers += RegistersAtLaunch() - warp.registers;
    if (warp.instructions != warp_products[index / 4 * 4].instructions)
      broken = "the warps of a warpgroup ran different instructions";
    if (!warp.in_flight.empty()) broken = "it ended with a wgmma that nothing waited for";
  }
  warp_products.clear();
  return spare_registers < 0 ? "its warps took more registers than others gave up" : broken;
}

}  // namespace kvs::emulator
