// Matrix-vector products of 16-bit floats on matrix instructions. A block has 16 outputs of 16
// rows, and its warps share out the inputs.
//
// Each weight is used once, so it goes from global memory straight into its operand. A dot
// product's terms may come in any order that both operands share, so each lane reads adjacent ones.
#include "gpu/linear/kernels/products.h"
#include "gpu/primitives/matrix.h"

namespace kvs::gpu {
namespace {

template <Type kType>
struct TiledGemvKernel : KernelOf<TiledGemvParams, 256, static_cast<uint32_t>(kType)> {
  static constexpr int kPitch = kTile + 1;
  static constexpr int kSharedBytes = sizeof(float) * (256 / 32) * kTile * kPitch;
  static constexpr int kOccupancy = 2;
  static constexpr int kWarps = 256 / kLanes;
  // A warp's step: what it has in flight.
  static constexpr int kChunks = 8 / kLaneRows;  // For each of a lane's lines.
  static constexpr int kChunkStep = 8 * kDepthGroups;
  static constexpr int kStep = kChunks * kChunkStep;
  static constexpr int kTiles = kStep / kTile;

  using Lines = const uint8_t* [kLaneRows];  // Null for a row or an output that is not there.
  using Chunks = Chunk[kLaneRows][kChunks];

  static KVS_DEVICE void Run(const TiledGemvParams& params) {
    const Product& product = params.product;
    const int64_t first_row = int64_t{BlockX()} * kTile;
    Lines x;
    FindLines(product.x, first_row, params.rows, x);
    for (int64_t first = int64_t{BlockY()} * kTile; first < product.outputs;
         first += int64_t{GridY()} * kTile) {
      Lines a;
      FindLines(product.a, first, product.outputs, a);
      const Sums sums = SumWarpShare(product, a, x);
      KVS_UNROLL
      for (int element = 0; element < kLaneSums; ++element)
        ShareOf(WarpIndex(), RowAt(RowSlot(element)), ColumnAt(element)) = sums.values[element];
      SyncBlock();
      const int row = ThreadIndex() / kTile;
      const int output = ThreadIndex() % kTile;
      if (first_row + row < params.rows && first + output < product.outputs) {
        float sum = 0;
        KVS_UNROLL
        for (int warp = 0; warp < kWarps; ++warp) sum += ShareOf(warp, row, output);
        StoreProduct(product, first_row + row, first + output, sum);
      }
      SyncBlock();
    }
  }

  static KVS_DEVICE float& ShareOf(int warp, int row, int output) {
    return Shared<float>()[(warp * kTile + row) * kPitch + output];
  }

  static KVS_DEVICE void FindLines(const FloatMatrix& matrix, int64_t first, int64_t end,
                                   Lines& lines) {
    KVS_UNROLL
    for (int slot = 0; slot < kLaneRows; ++slot)
      lines[slot] = first + RowAt(slot) < end ? matrix.Row(first + RowAt(slot)) : nullptr;
  }

  static KVS_DEVICE Chunk ReadUnalignedChunk(const uint8_t* from) {
    Chunk chunk;
    KVS_UNROLL
    for (int64_t word = 0; word < 4; ++word) chunk.words[word] = ReadPairDown(from + 4 * word, 2);
    return chunk;
  }

  // `left` is how many inputs there are from `first` on.
  template <bool kAligned>
  static KVS_DEVICE void Load(const Lines& lines, int64_t first, int left, Chunks& chunks) {
    KVS_UNROLL
    for (int slot = 0; slot < kLaneRows; ++slot) {
      const int held = lines[slot] != nullptr ? left : 0;
      KVS_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        chunks[slot][chunk] = {};
        if (chunk * kChunkStep >= held) continue;
        const uint8_t* from = lines[slot] + 2 * (first + int64_t{chunk} * kChunkStep);
        chunks[slot][chunk] = kAligned ? Read<Chunk>(from) : ReadUnalignedChunk(from);
      }
    }
  }

  template <class Operand>
  static KVS_DEVICE Operand OperandOf(const Chunks& chunks, int tile) {
    Operand operand;
    KVS_UNROLL
    for (int slot = 0; slot < kLaneRows; ++slot) {
      KVS_UNROLL
      for (int pair = 0; pair < kLanePairs; ++pair) {
        const int word = tile * kLanePairs + pair;
        operand.Pair(slot, pair) = chunks[slot][word / 4].words[word % 4];
      }
    }
    return operand;
  }

  static KVS_DEVICE Sums SumWarpShare(const Product& product, const Lines& a, const Lines& x) {
    Sums sums{};
    for (int64_t first = int64_t{WarpIndex()} * kStep; first < product.inputs;
         first += int64_t{kWarps} * kStep) {
      const int64_t own = first + int64_t{8} * DepthGroup();
      const auto left = static_cast<int>(std::min(product.inputs - own, int64_t{kStep}));
      Chunks weights;
      Chunks inputs;
      Load<true>(a, own, left, weights);
      HasAlignedRows(product.x) ? Load<true>(x, own, left, inputs)
                                : Load<false>(x, own, left, inputs);
      KVS_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) {
        Multiply<kType>(sums, OperandOf<RowOperand>(inputs, tile),
                        OperandOf<ColumnOperand>(weights, tile));
      }
    }
    return sums;
  }
};

const KernelList<TiledGemvKernel<Type::kF16>, TiledGemvKernel<Type::kBf16>> kTiledGemvKernels;

}  // namespace
}  // namespace kvs::gpu
