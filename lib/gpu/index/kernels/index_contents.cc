// An index's small kernels: its queries, its entries, its Gram table and a search's values.
#include "gpu/index/scan_params.h"
#include "gpu/pages/kernels/encoder.h"
#include "gpu/primitives/turning.h"

namespace kvs::gpu {
namespace {

struct PrepareQueriesKernel : KernelOf<PrepareQueriesParams, TeamPlan::kThreads> {
  // Replaces a query by its codewords times its norm.
  static KVS_DEVICE void RoundToCodewords(const CodecView& index, float* values, float* spare,
                                          Team team) {
    double square = 0;
    for (int i = team.lane; i < index.dim; i += team.size) square += double{values[i]} * values[i];
    const auto norm = static_cast<float>(sqrt(TeamReduce(square, Plus(), team)));
    const StoredRow record =
        RecordRow(index, reinterpret_cast<uint8_t*>(spare + EncoderSpareFloats(index)));
    EncodeVector(index, {}, values, spare, record, team);
    for (int i = team.lane; i < index.dim; i += team.size)
      values[i] = RowElement(index, record, i) * norm;
  }

  static KVS_DEVICE void Run(const Params& params) {
    const CodecView& index = params.index;
    const Tensor& queries = params.queries;
    const Team team = TeamOf(params.teams.team_size);
    const int member = ThreadIndex() / team.size;
    float* values = Shared<float>(4 * member * params.teams.floats);
    float* spare = values + params.teams.spare_offset;
    const int query = BlockX() * params.teams.teams() + member;
    const auto heads = static_cast<int>(queries.shape[1]);
    const bool real = query / heads < queries.shape[0];
    const int64_t first = int64_t{query} * index.dim;
    const float* divisors =
        DivisorsOfHead(params.divisors, query % heads / params.group, index.dim);
    const auto read = [&](int64_t i) {
      return ReadFloat(queries.type, queries.At(query / heads, query % heads), static_cast<int>(i));
    };
    for (int i = team.lane; i < index.dim; i += team.size) {
      values[i] = real ? TurnedBy(params.rope, -params.offset, i, read) : 0;
      if (real) params.prepared.plain[first + i] = values[i];
      values[i] = TimesDivisor(values[i], divisors, i);
    }
    params.quantise ? RoundToCodewords(index, values, spare, team)
                    : RotateVector(index, values, spare, team);
    for (int i = team.lane; real && i < index.dim; i += team.size)
      params.prepared.coded[first + i] = values[i];
  }
};

struct FoundValuesKernel : KernelOf<FoundValuesParams, TeamPlan::kThreads> {
  static KVS_DEVICE void Run(const Params& params) {
    const LayerView& layer = params.index.layer;
    const Tensor& indices = params.indices;
    const Team team = TeamOf(params.teams.team_size);
    const int member = ThreadIndex() / team.size;
    float* values = Shared<float>(4 * member * params.teams.floats);
    const int64_t item = int64_t{BlockX()} * params.teams.teams() + member;
    const int64_t row = item / indices.shape[2];
    const int64_t place = item % indices.shape[2];
    const bool real = row < indices.shape[0];
    const int64_t token = real ? ReadInteger(indices.type, indices.At(row, BlockY(), place)) : -1;
    const bool found = token >= params.first_held && token < params.tokens;

    const PageRef page = found ? params.index.Page(token / kPageTokens) : PageRef(0, false);
    const PageKindView& kind = layer.KindOf(page);
    StoredRow stored;
    const uint8_t* mean = nullptr;
    const int head = params.index.first_head + BlockY() / params.group;
    if (found) {
      uint8_t* block = layer.HeadBlock(page, head);
      stored = PageRow(kind, PageSide::kValues, block, static_cast<int>(token % kPageTokens));
      mean = PageMean(kind, PageSide::kValues, block);
    }
    // Rotation synchronises the warp, so every team rotates, even one that discards the result.
    const CodecView& sealed = layer.sealed().values;
    const bool rotated = found && kind.values.fib();
    if (sealed.fib()) {
      for (int i = team.lane; i < sealed.dim; i += team.size)
        values[i] = rotated ? RowElement(sealed, stored, i) : 0;
      UnrotateVector(sealed, values, values + params.teams.spare_offset, team);
    }
    const float scale = RowScale(kind.values, stored);
    const float* divisors =
        rotated ? DivisorsOfHead(params.index.divisors, head, layer.key_dim) : nullptr;
    for (int i = team.lane; real && i < layer.value_dim; i += team.size) {
      float value = 0;
      if (found) value = (rotated ? values[i] : RowElement(kind.values, stored, i)) * scale;
      if (mean != nullptr)
        value = TimesDivisor(value, divisors, i) + ReadFloat(layer.mean_type, mean, i);
      WriteFloat(params.values.type, value, params.values.At(row, BlockY(), place), i);
    }
  }
};

struct ReadIndexKernel : KernelOf<ReadIndexParams, 32 * ReadIndexParams::kTokens> {
  static KVS_DEVICE void Run(const Params& params) {
    const int64_t row = int64_t{BlockX()} * Params::kTokens + ThreadIndex() / 32;
    if (row >= params.count) return;
    const int lane = ThreadIndex() % 32;
    const LayerView& layer = params.index.layer;
    const PageKindView& kind = layer.sealed();
    const int64_t token = params.first + row;
    uint8_t* block =
        layer.HeadBlock(params.index.Page(token / kPageTokens), params.index.first_head + BlockY());
    const StoredRow stored =
        PageRow(kind, PageSide::kIndex, block, static_cast<int>(token % kPageTokens));
    for (int i = lane; params.codes.given() && i < kind.index.blocks(); i += 32)
      Write(CodeAt(kind.index, stored, i), params.codes.At(row, BlockY(), i));
    if (params.scales.given() && lane == 0)
      Write(RowScale(kind.index, stored), params.scales.At(row, BlockY()));
    for (int i = lane; params.means.given() && i < kind.index.dim; i += 32) {
      WriteFloat(params.means.type, ReadFloat(layer.mean_type, block + kind.layout.index.mean, i),
                 params.means.At(row, BlockY()), i);
    }
  }
};

struct GramTableKernel : KernelOf<GramTableParams, 64> {
  static KVS_DEVICE void Run(const Params& params) {
    const CodecView& index = params.index;
    for (int column = ThreadIndex(); column < index.codewords; column += kThreads) {
      float sum = 0;
      for (int place = 0; place < index.block_size; ++place)
        sum += CodewordValue(index, BlockX(), place) * CodewordValue(index, column, place);
      Write(sum, params.gram.At(BlockX(), column));
    }
  }
};

const KernelList<PrepareQueriesKernel, FoundValuesKernel, ReadIndexKernel, GramTableKernel>
    kIndexContentsKernels;

}  // namespace
}  // namespace kvs::gpu
