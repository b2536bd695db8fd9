#include "gpu/pages/vectors_params.h"

#include "gpu/pages/kernels/encoder.h"
#include "gpu/pages/kernels/team_room.h"

namespace kvs::gpu {
namespace {

// Whether an encoder could have written it. Every lane of the warp must call.
KVS_DEVICE bool IsGoodRecord(const CodecView& codec, StoredRow row, Team team) {
  if (!codec.fib()) return true;
  const int last_bits = codec.blocks() * codec.code_bits % 8;
  const float scale = RowScale(codec, row);
  bool bad = !(scale >= 0 && scale < kInfinity) ||
             (last_bits != 0 && row.codes[codec.row_bytes - 1] >> last_bits != 0);
  const auto codewords = static_cast<uint32_t>(codec.codewords);
  const int checked = codewords != 1U << codec.code_bits ? codec.blocks() : 0;
  for (int block = team.lane; block < checked; block += team.size)
    bad |= CodeAt(codec, row, block) >= codewords;
  return TeamReduce(int{bad}, Larger(), team) == 0;
}

template <VectorAction kAction>
struct VectorKernel : KernelOf<VectorParams, TeamPlan::kThreads, static_cast<uint32_t>(kAction)> {
  static KVS_DEVICE void Run(const VectorParams& params) {
    const TeamPlan& plan = params.plan;
    const int64_t teams = plan.teams();
    const TeamScratch room(plan, params.rooms != nullptr
                                     ? params.rooms + BlockX() * teams * plan.floats
                                     : Shared<float>());
    const int64_t count = params.from.shape[0];
    for (int64_t batch = BlockX() * teams; batch < count; batch += GridX() * teams) {
      // An idle team works on the last vector, and stores nothing.
      const int64_t row = batch + room.index;
      Convert(params, room, params.from.At(std::min(row, count - 1)),
              row < count ? params.to.At(row) : nullptr);
      SyncWarp();
    }
  }

  static KVS_DEVICE void Convert(const VectorParams& params, const TeamScratch& room, uint8_t* from,
                                 uint8_t* to) {
    const CodecView& codec = params.codec;
    if constexpr (kAction != VectorAction::kDecode)
      room.LoadChecked(params.from.type, from, codec.dim, params.limit, params.faults);
    if constexpr (kAction == VectorAction::kEncode) {
      return EncodeVector(codec, params.rule, room.values, room.spare,
                          to != nullptr ? RecordRow(codec, to) : StoredRow(), room.team);
    } else if constexpr (kAction == VectorAction::kDecode) {
      DecodeVector(codec, RecordRow(codec, from), room.values, room.spare, room.team);
      if (!IsGoodRecord(codec, RecordRow(codec, from), room.team)) {
        Report(params.faults, Fault::kRecord);
        for (int i = room.team.lane; i < codec.dim; i += room.team.size) room.values[i] = 0;
      }
    } else if (params.inverse) {
      UnrotateVector(codec, room.values, room.spare, room.team);
    } else {
      RotateVector(codec, room.values, room.spare, room.team);
    }
    if (to != nullptr) room.Store(params.to.type, to, codec.dim);
  }
};

const KernelList<VectorKernel<VectorAction::kEncode>, VectorKernel<VectorAction::kDecode>,
                 VectorKernel<VectorAction::kRotate>>
    kVectorKernels;

}  // namespace
}  // namespace kvs::gpu
