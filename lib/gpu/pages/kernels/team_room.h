// One team's part of a TeamPlan, and moving a vector in and out of it.
#pragma once

#include "gpu/pages/teams.h"
#include "gpu/primitives/codes.h"
#include "gpu/primitives/octets.h"

namespace kvs::gpu {

struct TeamScratch {
  KVS_DEVICE explicit TeamScratch(const TeamPlan& plan, float* block_floats = Shared<float>())
      : team(TeamOf(plan.team_size)),
        index(ThreadIndex() / plan.team_size),
        values(block_floats + int64_t{index} * plan.floats),
        spare(values + plan.spare_offset) {}

  // Calls visit(first element) for this lane's octets.
  template <class Visit>
  KVS_DEVICE void ForEachOctet(int dim, Visit visit) const {
    for (int first = 8 * team.lane; first < dim; first += 8 * team.size) visit(first);
  }

  // Null gives zeros.
  KVS_DEVICE void LoadChecked(Type type, const uint8_t* vector, int dim, float limit,
                              FaultWord faults, int sequence = -1) const {
    ForEachOctet(dim, [&](int first) {
      Octet octet{};
      if (vector != nullptr)
        octet = Checked(ReadOctet(type, vector, first, dim - first), limit, faults, sequence);
      Write(octet, values + first);
    });
  }

  KVS_DEVICE void Store(Type type, uint8_t* vector, int dim) const {
    for (int i = team.lane; i < dim; i += team.size) WriteFloat(type, values[i], vector, i);
  }

  // A token of any page, with its divisors and mean. The rules of rotation.h apply.
  KVS_DEVICE void DecodeToken(const LayerView& layer, PageRef page, const float* divisors, int head,
                              PageSide side, int slot) const {
    const PageKindView& kind = layer.KindOf(page);
    const CodecView& codec = CodecOf(kind, side);
    uint8_t* block = layer.HeadBlock(page, head);
    DecodeVector(codec, PageRow(kind, side, block, slot), values, spare, team);
    const uint8_t* mean = PageMean(kind, side, block);
    divisors = codec.fib() ? DivisorsOfHead(divisors, head, layer.key_dim) : nullptr;
    for (int i = team.lane; mean != nullptr && i < codec.dim; i += team.size)
      values[i] = TimesDivisor(values[i], divisors, i) + ReadFloat(layer.mean_type, mean, i);
    SyncWarp();
  }

  Team team;
  int index;  // In the block.
  float* values;
  float* spare;
};

}  // namespace kvs::gpu
