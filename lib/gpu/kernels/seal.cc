// Sealing. A block has the keys, the values or the index of one head of one page. Where blocks
// share that, each works out the whole mean, since it is summed in the order of the tokens.
#include "gpu/kernels/encoder.h"
#include "gpu/kernels/page_writes.h"

namespace kvs::gpu {
namespace {

class Sealer {
 public:
  KVS_DEVICE Sealer(const WritePagesParams& params, const PageWrite& write)
      : params_(params),
        write_(write),
        room_(params.plan),
        head_(BlockY() / params.side_count),
        side_(params.sides[BlockY() % params.side_count]),
        input_(side_ == PageSide::kIndex ? PageSide::kKeys : side_),
        tokens_(write.kept + write.added) {}

  // The first pass over the tokens is for the mean. One loop serves both, to keep the code short.
  KVS_DEVICE void Seal() const {
    const bool centred = input_ == PageSide::kKeys && codec().compressed();
    const int teams = params_.plan.teams();
    for (int i = ThreadIndex(); centred && i < codec().dim; i += TeamPlan::kThreads) mean()[i] = 0;
    KVS_NO_UNROLL
    for (int pass = centred ? 0 : 1; pass < 2; ++pass) {
      const int step = pass == 0 ? teams : GridZ() * teams;
      const int end = pass == 1 ? kPageTokens : params_.layer.zero_means ? 0 : tokens_;
      for (int batch = pass == 0 ? 0 : BlockZ() * teams; batch < end; batch += step) {
        Load(batch, pass == 1 && centred);
        pass == 0 ? AddToMean(batch) : Store(batch + room_.index);
      }
      if (pass == 0) RoundMean();
    }
    SyncBlock();
  }

 private:
  KVS_DEVICE const PageKindView& kind() const { return params_.layer.kinds[1]; }
  KVS_DEVICE const CodecView& codec() const { return CodecOf(kind(), side_); }
  KVS_DEVICE uint8_t* block() const { return params_.layer.HeadBlock(write_.target, head_); }
  KVS_DEVICE float* mean() const { return Shared<float>(params_.plan.bytes()); }

  // Tokens always pass through the unsealed type, so the bytes do not depend on the chunking. Only
  // an index of its own has a last page that is sealed before it is full.
  KVS_DEVICE void Load(int batch, bool centre) const {
    const LayerView& layer = params_.layer;
    const int slot = batch + room_.index;
    const bool decodes = batch < write_.kept && Reopens(layer, write_, input_);
    if (decodes) room_.DecodeToken(layer, write_.source, head_, input_, slot);
    room_.ForEachOctet(codec().dim, [&](int first) {
      if (slot >= tokens_) return Write(Octet{}, room_.values + first);
      Octet octet = RoundedTo(CodecOf(layer.kinds[0], input_).type(),
                              decodes && slot < write_.kept
                                  ? Read<Octet>(room_.values + first)
                                  : TokenOctet(params_, write_, input_, head_, slot, first));
      const Octet offsets = centre ? Read<Octet>(mean() + first) : Octet{};
      KVS_UNROLL
      for (int i = 0; i < 8; ++i) octet.values[i] -= offsets.values[i];
      Write(octet, room_.values + first);
    });
  }

  KVS_DEVICE void AddToMean(int batch) const {
    const float share = 1 / static_cast<float>(tokens_);
    const int count = std::min(params_.plan.teams(), tokens_ - batch);
    SyncBlock();
    for (int i = ThreadIndex(); i < codec().dim; i += TeamPlan::kThreads) {
      float sum = mean()[i];
      for (int team = 0; team < count; ++team)
        sum += Shared<float>()[team * params_.plan.floats + i] * share;
      mean()[i] = sum;
    }
    SyncBlock();
  }

  // Keys and their index have one mean. It is padded to 64 bytes.
  KVS_DEVICE void RoundMean() const {
    const Type type = params_.layer.mean_type;
    const bool stores = BlockZ() == 0 && (side_ == PageSide::kKeys || !kind().keys.compressed());
    const int dim = codec().dim;
    SyncBlock();
    for (int first = 8 * ThreadIndex(); first < RoundUp(dim, 32); first += 8 * TeamPlan::kThreads) {
      const Octet rounded = first < dim ? RoundedTo(type, Read<Octet>(mean() + first)) : Octet{};
      if (first < dim) Write(rounded, mean() + first);
      if (stores) WriteOctet(type, rounded, PageMean(kind(), side_, block()), first);
    }
    SyncBlock();
  }

  KVS_DEVICE void Store(int slot) const {
    constexpr EncodeRule kForIndex = kIndexRule;
    const EncodeRule rule = side_ == PageSide::kIndex
                                ? kForIndex
                                : EncodeRule{ScaleRule::kUnbiased, side_ == PageSide::kKeys};
    EncodeVector(codec(), rule, room_.values, room_.spare, PageRow(kind(), side_, block(), slot),
                 room_.team);
  }

  const WritePagesParams& params_;
  PageWrite write_;
  TeamRoom room_;
  int head_;
  PageSide side_;
  PageSide input_;
  int tokens_;
};

struct SealKernel : PageWriterKernel<PageWriter::kSealed> {
  static KVS_DEVICE void Run(const Params& params) {
    ForEachPageWrite(params, true, [&](const PageWrite& write) { Sealer(params, write).Seal(); });
  }
};

const KernelList<SealKernel> kSealKernels;

}  // namespace
}  // namespace kvs::gpu
