#include "cpu/linear/linear.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/tensor_axes.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {
namespace {

// The matrix is read once for this many vectors. At kSpanColumns each, they fit in the L2 cache.
constexpr int64_t kGroupVectors = 16;
constexpr int64_t kSpanColumns = 4096;
// Not a power of two, so that the kernel's streams fall in different sets of the caches.
constexpr int64_t kPanelRows = 200;
constexpr int64_t kPanelStride = RoundUp(kPanelRows, kMaxLanes);

// Vectors that are multiplied by the same matrix.
struct VectorGroup {
  void Add(uint8_t* vector) { vectors[count++] = vector; }

  Type type;
  int count = 0;
  std::array<uint8_t*, kGroupVectors> vectors{};
};

struct ProductBuffers {
  ProductBuffers(Arena& arena, int64_t vectors, int64_t columns)
      : input_stride(RoundUp(std::min(columns, kSpanColumns), kMaxLanes) + kMaxLanes),
        inputs(arena.Take<float>(std::min(vectors, kGroupVectors) * input_stride)),
        sums(arena.Take<float>(kGroupVectors * kPanelStride)) {}

  int64_t input_stride;
  float* inputs;
  float* sums;
};

// y = scale * matrix x, or +=, for each vector of a group.
struct GroupProduct {
  const Tensor& matrix;
  VectorGroup x;
  VectorGroup y;
  float scale = 1;
  bool accumulate = false;
};

void MultiplyPanel(const Kernels& kernels, const GroupProduct& product, int64_t first, int64_t rows,
                   const ProductBuffers& buffers) {
  const auto& [matrix, x, y, scale, accumulate] = product;
  const FloatRows inputs{buffers.inputs, buffers.input_stride, x.count};
  const FloatRows sums{buffers.sums, kPanelStride, x.count};
  const bool transposed = !HasAdjacentElements(matrix);
  const int64_t y_offset = first * SizeOf(y.type);
  for (int v = 0; v < y.count; ++v) {
    if (accumulate) {
      kernels.widen(y.type, y.vectors[v] + y_offset, rows, sums.Row(v));
    } else {
      std::fill_n(sums.Row(v), rows, 0.0F);
    }
  }
  for (int64_t column = 0; column < matrix.width(); column += kSpanColumns) {
    const int64_t columns = std::min(kSpanColumns, matrix.width() - column);
    for (int v = 0; v < x.count; ++v)
      kernels.widen(x.type, x.vectors[v] + column * SizeOf(x.type), columns, inputs.Row(v));
    kernels.add_products({matrix.type, matrix.At(first, column), matrix.strides[transposed ? 1 : 0],
                          rows, columns, transposed},
                         inputs, scale, sums);
  }
  for (int v = 0; v < y.count; ++v)
    kernels.narrow(y.type, sums.Row(v), rows, y.vectors[v] + y_offset);
}

// Computes one of `parts` runs of the outputs, which may be empty.
void MultiplyPart(const Kernels& kernels, const GroupProduct& product, int64_t part, int64_t parts,
                  const ProductBuffers& buffers) {
  const int64_t outputs = product.matrix.shape[0];
  const int64_t share = RoundUp(CeilDiv(outputs, parts), 8);
  const int64_t end = std::min(outputs, (part + 1) * share);
  for (int64_t first = part * share; first < end; first += kPanelRows)
    MultiplyPanel(kernels, product, first, std::min(kPanelRows, end - first), buffers);
}

// One panel of outputs for each part, or less where that would leave workers idle.
int64_t PartsFor(int64_t outputs, int64_t groups, int workers) {
  return std::max(CeilDiv(outputs, kPanelRows),
                  workers > 1 ? CeilDiv(int64_t{4} * workers, groups) : 1);
}

int64_t ProductNanoseconds(int64_t weights, int64_t vectors) {
  return SaturatingMul(weights, vectors + 3) / 32;
}

// Rows of the batch that share an adapter.
struct AdapterGroup {
  const LowRankAdapter* adapter;
  VectorGroup x;
  VectorGroup y;
  int64_t first_inner;  // The offset of their A x in the scratch that all groups share.
};

StatusOr<std::vector<AdapterGroup>> GroupByAdapter(const LoraArgs& args) {
  std::vector<AdapterGroup> groups;
  std::vector<int64_t> newest_group(args.adapters.size(), -1);
  for (int64_t row = 0; row < args.x.shape[0]; ++row) {
    const int64_t id = args.ids.given() ? IntegerAt(args.ids, row) : 0;
    if (id == kNoAdapter) continue;
    if (id < 0 || id >= std::ssize(args.adapters)) {
      return OutOfRange("ids[%d] is %d; there are %d adapters, and -1 means none", row, id,
                        args.adapters.size());
    }
    if (!args.adapters[id].a.given())
      return OutOfRange("ids[%d] is %d, but adapters[%d] is null", row, id, id);
    int64_t& group = newest_group[id];
    if (group < 0 || groups[group].x.count == kGroupVectors) {
      group = std::ssize(groups);
      groups.push_back({&args.adapters[id], {args.x.type}, {args.y.type}, 0});
    }
    groups[group].x.Add(args.x.width() > 0 ? args.x.At(row) : nullptr);
    groups[group].y.Add(args.y.At(row));
  }
  return groups;
}

}  // namespace

void Gemv(Machine machine, const GemvArgs& args) {
  if (args.y.elements() == 0) return;
  const int64_t rows = args.x.shape[0];
  const int64_t groups = CeilDiv(rows, kGroupVectors);
  const int64_t nanoseconds = ProductNanoseconds(args.a.elements(), rows);
  const int64_t parts = PartsFor(args.y.width(), groups, machine.executor.WorkersFor(nanoseconds));
  const Workload work{parts * groups, nanoseconds, BytesFor<ProductBuffers>(rows, args.x.width())};
  // A panel's groups are adjacent, so the later ones find it in a cache.
  machine.executor.ForEach(work, [&](int64_t item, Arena arena) {
    GroupProduct product{args.a, {args.x.type}, {args.y.type}, 1, args.accumulate};
    const int64_t first = item % groups * kGroupVectors;
    for (int64_t row = first; row < std::min(rows, first + kGroupVectors); ++row) {
      product.x.Add(args.x.width() > 0 ? args.x.At(row) : nullptr);
      product.y.Add(args.y.At(row));
    }
    MultiplyPart(machine.kernels, product, item / groups, parts,
                 ProductBuffers(arena, rows, args.x.width()));
  });
}

Status Lora(Machine machine, const LoraArgs& args) {
  if (args.y.elements() == 0) return OkStatus();
  KVS_ASSIGN(std::vector<AdapterGroup> groups, GroupByAdapter(args));
  if (groups.empty()) return OkStatus();
  int64_t inner_floats = 0;
  int64_t widest = args.x.width();
  int64_t nanoseconds = 0;
  for (AdapterGroup& group : groups) {
    const LowRankAdapter& adapter = *group.adapter;
    group.first_inner = inner_floats;
    inner_floats += group.x.count * adapter.b.width();
    widest = std::max(widest, adapter.b.width());
    nanoseconds = SaturatingAdd(
        nanoseconds,
        ProductNanoseconds(adapter.a.elements() + adapter.b.elements(), group.x.count));
  }
  const ScratchStore::Lease inner(machine.executor.scratch(), inner_floats * SizeOf(Type::kF32));
  const int64_t rows = args.x.shape[0];
  const int64_t parts = PartsFor(1, std::ssize(groups), machine.executor.WorkersFor(nanoseconds));
  const Workload work{parts * std::ssize(groups), nanoseconds,
                      BytesFor<ProductBuffers>(rows, widest)};
  machine.executor.ForEachInPasses(work, 2, [&](int pass, int64_t item, Arena arena) {
    const auto& [adapter, x, y, first_inner] = groups[item / parts];
    VectorGroup ax{Type::kF32};
    for (int v = 0; v < x.count; ++v)
      ax.Add(inner.data() + (first_inner + v * adapter->b.width()) * SizeOf(Type::kF32));
    const GroupProduct product = pass == 0 ? GroupProduct{adapter->a, x, ax}
                                           : GroupProduct{adapter->b, ax, y, adapter->scale, true};
    MultiplyPart(machine.kernels, product, item % parts, parts,
                 ProductBuffers(arena, rows, widest));
  });
  return OkStatus();
}

}  // namespace kvs::cpu
