// Matrix-vector products in f32, for any types and alignment, and the adapters that are two of
// them.
#include "core/arithmetic.h"
#include "gpu/linear/kernels/products.h"

namespace kvs::gpu {
namespace {

// A block's part of a product: the rows from `first_row` on whose bits are set in `row_mask`.
class BlockProduct {
 public:
  static constexpr int kRows = ProductSplit::kRows;
  static constexpr int kOutputs = ProductSplit::kOutputs;
  static constexpr int kPitch = ProductSplit::kThreads + 1;
  static constexpr int kSharedBytes = sizeof(float) * kRows * kOutputs * kPitch;

  KVS_DEVICE BlockProduct(const Product& product, int64_t first_row, uint32_t row_mask)
      : product_(product), split_(product.inputs), first_row_(first_row), row_mask_(row_mask) {}

  KVS_DEVICE void Run() const {
    const int64_t outputs = split_.block_outputs();
    for (int64_t first = BlockY() * outputs; first < product_.outputs; first += GridY() * outputs) {
      SumShares(first);
      SyncBlock();
      JoinShares(first);
      SyncBlock();
    }
  }

 private:
  KVS_DEVICE bool Has(int row) const { return (row_mask_ >> row & 1) != 0; }

  // All the loads come before the first use.
  KVS_DEVICE void LoadWeights(const uint8_t* const (&rows)[kOutputs], int64_t column,
                              Octet (&weights)[kOutputs]) const {
    const Type type = product_.a.type;
    const int64_t left = product_.inputs - column;
    if (left < 8 || !HasAlignedRows(product_.a)) {
      KVS_UNROLL
      for (int i = 0; i < kOutputs; ++i) weights[i] = ReadOctet(type, rows[i], column, left);
    } else if (type == Type::kF32) {
      KVS_UNROLL
      for (int i = 0; i < kOutputs; ++i) weights[i] = Read<Octet>(rows[i] + 4 * column);
    } else {
      Chunk chunks[kOutputs];
      KVS_UNROLL
      for (int i = 0; i < kOutputs; ++i) chunks[i] = Read<Chunk>(rows[i] + 2 * column);
      KVS_UNROLL
      for (int i = 0; i < kOutputs; ++i) weights[i] = WidenChunk(type, chunks[i]);
    }
  }

  // Leaves each thread's sums in shared memory, as [row, output, thread].
  KVS_DEVICE void SumShares(int64_t first_output) const {
    const int team = ThreadIndex() / split_.width;
    if (first_output + team >= product_.outputs) return;
    const uint8_t* rows[kOutputs];
    KVS_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      const int output = i * split_.teams() + team;
      rows[i] = product_.a.Row(std::min(first_output + output, product_.outputs - 1));
    }
    float sums[kRows][kOutputs] = {};
    const int step = 8 * split_.width;
    for (int64_t column = 8 * ThreadIndex() % step; column < product_.inputs; column += step) {
      Octet weights[kOutputs];
      LoadWeights(rows, column, weights);
      KVS_UNROLL
      for (int row = 0; row < kRows; ++row) {
        if (!Has(row)) continue;
        const Octet x = ReadOctet(product_.x.type, product_.x.Row(first_row_ + row), column,
                                  product_.inputs - column);
        KVS_UNROLL
        for (int i = 0; i < kOutputs; ++i) {
          KVS_UNROLL
          for (int j = 0; j < 8; ++j)
            sums[row][i] = fmaf(weights[i].values[j], x.values[j], sums[row][i]);
        }
      }
    }
    KVS_UNROLL
    for (int sum = 0; sum < kRows * kOutputs; ++sum) {
      if (Has(sum / kOutputs))
        Shared<float>()[sum * kPitch + ThreadIndex()] = sums[sum / kOutputs][sum % kOutputs];
    }
  }

  KVS_DEVICE void JoinShares(int64_t first_output) const {
    const int outputs = split_.block_outputs();
    const int teams = split_.teams();
    for (int item = ThreadIndex(); item < kRows * outputs; item += ProductSplit::kThreads) {
      const int row = item / outputs;
      const int64_t output = first_output + item % outputs;
      if (!Has(row) || output >= product_.outputs) continue;
      const int first = item / teams * kPitch + item % teams * split_.width;
      float sum = 0;
      for (int share = 0; share < split_.width; ++share) sum += Shared<float>()[first + share];
      StoreProduct(product_, first_row_ + row, output, sum);
    }
  }

  const Product& product_;
  ProductSplit split_;
  int64_t first_row_;
  uint32_t row_mask_;
};

struct GemvKernel : KernelOf<GemvParams, ProductSplit::kThreads> {
  static constexpr int kSharedBytes = BlockProduct::kSharedBytes;

  static KVS_DEVICE void Run(const Params& params) {
    const int64_t first = int64_t{BlockX()} * ProductSplit::kRows;
    const int64_t count = std::min(params.rows - first, int64_t{ProductSplit::kRows});
    BlockProduct(params.product, first, (1U << count) - 1).Run();
  }
};

// Within a group of rows, the block of the first row with an adapter computes all its rows.
struct LoraKernel : KernelOf<LoraParams, ProductSplit::kThreads> {
  static constexpr int kSharedBytes = BlockProduct::kSharedBytes;

  static KVS_DEVICE int64_t IdOf(const Params& params, int64_t row) {
    return params.ids.given() ? ReadInteger(params.ids.type, params.ids.At(row)) : 0;
  }

  static KVS_DEVICE void Run(const Params& params) {
    const int64_t id = IdOf(params, BlockX());
    if (id == kNoAdapter) return;
    const int64_t first = RoundDown(BlockX(), ProductSplit::kRows);
    uint32_t rows = 0;
    KVS_UNROLL
    for (int row = 0; row < ProductSplit::kRows; ++row)
      rows |= uint32_t{first + row < params.rows && IdOf(params, first + row) == id} << row;
    if ((rows & ((1U << (BlockX() - first)) - 1)) != 0) return;

    const AdapterView* adapters = params.uploaded != nullptr ? params.uploaded : params.listed;
    if (id < 0 || id >= params.count || adapters[id].rank == 0) {
      if (ThreadIndex() == 0) Report(params.faults, Fault::kAdapter);
      return;
    }
    const AdapterView& adapter = adapters[id];
    const Product product =
        params.up ? Product{adapter.b,    params.inner,  params.y, params.outputs,
                            adapter.rank, adapter.scale, true}
                  : Product{adapter.a, params.x, params.inner, adapter.rank, params.inputs};
    BlockProduct(product, first, rows).Run();
  }
};

const KernelList<GemvKernel, LoraKernel> kLinearKernels;

}  // namespace
}  // namespace kvs::gpu
