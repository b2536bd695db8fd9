// Latent attention in f32, for every format and size. In each round, every team of threads decodes
// one key, and then attends to all the teams' keys for its own head.
#include "gpu/deepseek/kernels/latent_rows.h"
#include "gpu/primitives/compensated_sum.h"

namespace kvs::gpu {
namespace {

struct GeneralLatentKernel : KernelOf<LatentParams, kLatentThreads> {
  static constexpr int kTeams = kGeneralLatentHeads;
  static constexpr int kShare = 1024 / kLatentTeam;  // The most channels of a thread.
  static constexpr int kSharedBytes = 4 * kTeams;
  static_assert(kTeams * kLatentTeam == kThreads);

  static KVS_DEVICE float* KeyAt(int index, int dim) {
    return Shared<float>(kSharedBytes + 4 * index * dim);
  }

  // Calls body(place in this thread's share, channel).
  template <class Body>
  static KVS_DEVICE void ForShare(int dim, Body body) {
    KVS_UNROLL
    for (int i = 0; i < kShare; ++i) {
      const int channel = i * kLatentTeam + ThreadIndex() % kLatentTeam;
      if (channel < dim) body(i, channel);
    }
  }

  static KVS_DEVICE void Decode(const CodecView& codec, StoredRow stored, float* key,
                                float* spare) {
    const Team team = TeamOf(kLatentTeam);
    const bool found = stored.codes != nullptr;
    const float scale = RowScale(codec, stored);
    KVS_NO_UNROLL
    for (int i = team.lane; i < codec.dim; i += team.size)
      key[i] = found ? RowElement(codec, stored, i) * scale : 0;
    if (codec.fib()) UnrotateVector(codec, key, spare, team);
  }

  static KVS_DEVICE void Run(const Params& params) {
    const int row = BlockX() / params.head_blocks;
    if (IsUnusedRow(params.ragged.owners, row)) return;
    const int team = ThreadIndex() / kLatentTeam;
    const int head = BlockX() % params.head_blocks * kTeams + team;
    const bool real = head < params.queries.shape[1];
    const int dim = static_cast<int>(params.queries.shape[2]);
    const int value_dim = params.results.value_dim();
    int* found = Shared<int>();
    float* own = KeyAt(team, dim);

    float query[kShare] = {};
    CompensatedSum sums[kShare];
    ValueFilter filter;
    KVS_NO_UNROLL
    for (int i = ThreadIndex() % kLatentTeam; i < dim; i += kLatentTeam)
      own[i] = real ? filter(ReadFloat(params.queries.type, params.queries.At(row, head), i)) : 0;
    ForShare(dim, [&](int i, int channel) { query[i] = own[channel]; });
    filter.ReportTo(params.results.faults);

    const LatentTiles tiles(params, row);
    LatentState state;
    CompensatedSum total;
    for (int tile = tiles.begin(); tile < tiles.end(); ++tile) {
      KVS_NO_UNROLL
      for (int first = 0; first < kLatentKeys; first += kTeams) {
        const StoredRow stored = tiles.Locate(tile, first + team);
        const CodecView& codec = tiles.SourceOf(tile).codec;
        Decode(codec, stored, own, codec.groups > 1 ? KeyAt(kTeams + team, dim) : nullptr);
        if (ThreadIndex() % kLatentTeam == 0) found[team] = stored.codes != nullptr ? 1 : 0;
        SyncBlock();
        KVS_NO_UNROLL
        for (int index = 0; index < kTeams; ++index) {
          if (found[index] == 0) continue;
          const float* key = KeyAt(index, dim);
          float dot = 0;
          ForShare(dim, [&](int i, int channel) { dot = fmaf(query[i], key[channel], dot); });
          const float score = WarpReduce<kLatentTeam>(dot, Plus()) * params.scale;
          if (const float max = RaisedMaximum(state.max, score); max > state.max) {
            const float kept = exp2f(state.max - max);
            state.max = max;
            total.Scale(kept);
            ForShare(value_dim, [&](int i, int) { sums[i].Scale(kept); });
          }
          const float weight = exp2f(score - state.max);
          total.Add(weight);
          ForShare(value_dim, [&](int i, int channel) { sums[i].Add(weight * key[channel]); });
        }
        SyncBlock();
      }
    }

    state.sum = total.value;
    auto* angles = reinterpret_cast<CosSin*>(KeyAt(kTeams, dim));
    if (params.results.splits == 1) FillOutputRope(params.results, row, angles, kThreads);
    ForShare(value_dim, [&](int i, int channel) { own[channel] = sums[i].value; });
    SyncBlock();
    if (!real) return;
    DeliverLatentHead(params.results, row, head, state, angles,
                      [own](int channel) { return own[channel]; });
  }
};

const KernelList<GeneralLatentKernel> kGeneralLatentKernels;

}  // namespace
}  // namespace kvs::gpu
