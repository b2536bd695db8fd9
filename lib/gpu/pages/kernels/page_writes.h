// What the kernels that write pages have in common.
#pragma once

#include "gpu/pages/kernels/team_room.h"
#include "gpu/pages/pages_params.h"
#include "gpu/primitives/turning.h"

namespace kvs::gpu {

template <PageWriter kWriter>
using PageWriterKernel =
    KernelOf<WritePagesParams, TeamPlan::kThreads, static_cast<uint32_t>(kWriter)>;

// Calls visit(write, its index) for this block's writes. Their number may exceed the grid's width.
template <class Visit>
KVS_DEVICE void ForEachPageWrite(const WritePagesParams& params, bool sealed, Visit visit) {
  for (int64_t index = BlockX(); index < params.count; index += GridX()) {
    const PageWrite write = params.Write(index);
    if (write.target.exists() && write.target.sealed() == sealed) visit(write, index);
  }
}

// The input for a slot from `write.kept` on. Null if a step's tensors have too few rows.
KVS_DEVICE const uint8_t* AddedRow(const PageInputs& params, const PageWrite& write, PageSide side,
                                   int head, int slot) {
  const Tensor& input = params.InputOf(side);
  const int64_t row = write.first_row + slot - write.kept;
  if (row < input.shape[0]) return input.At(row, head);
  Report(params.faults, Fault::kOffsets);
  return nullptr;
}

// Eight values of a token that is added, or kept from a page that holds floats.
KVS_DEVICE Octet TokenOctet(const PageInputs& params, const PageWrite& write, PageSide side,
                            int head, int slot, int first) {
  const LayerView& layer = params.layer;
  const CodecView& unsealed = CodecOf(layer.unsealed(), side);
  if (slot < write.kept) {
    uint8_t* block = layer.HeadBlock(write.source, head);
    return ReadOctet(unsealed.type(), PageRow(layer.KindOf(write.source), side, block, slot).codes,
                     first);
  }
  const uint8_t* row = AddedRow(params, write, side, head, slot);
  if (row == nullptr) return {};
  const Type type = params.InputOf(side).type;
  const float limit = LargestInPage(unsealed.encoding);
  const Octet given = Checked(ReadOctet(type, row, first), limit, params.faults, write.sequence);
  if (write.offset == 0 || side == PageSide::kValues) return given;
  const auto read = [&](int64_t channel) {
    const float value = ReadFloat(type, row, static_cast<int>(channel));
    return fabsf(value) <= limit ? value : 0;
  };
  return OctetOf(first, [&](int channel) {
    return ClampedTo(unsealed.type(), TurnedBy(layer.rope, -write.offset, channel, read));
  });
}

// For the last kernel of a write.
KVS_DEVICE void NoteWritten(const WritePagesParams& params) {
  const ResidentWrites& lists = params.resident;
  if (!lists.given() || BlockX() + BlockY() + ThreadIndex() != 0) return;
  if (lists.late_layers == 0) *lists.written = 1;
  for (int64_t layer = 0; layer < lists.late_layers; ++layer)
    if (lists.written[layer] == 0) Report(params.faults, Fault::kNotLaunched);
}

// The same, as an unsealed page would hold it, so that no byte depends on the chunking.
KVS_DEVICE Octet UnsealedOctet(const PageInputs& params, const PageWrite& write, PageSide side,
                               int head, int slot, int first) {
  return RoundedTo(CodecOf(params.layer.unsealed(), side).type(),
                   TokenOctet(params, write, side, head, slot, first));
}

// Whether the kept tokens must be decoded.
KVS_DEVICE bool Reopens(const LayerView& layer, const PageWrite& write, PageSide side) {
  return write.kept > 0 && write.source.sealed() && CodecOf(layer.sealed(), side).compressed();
}

}  // namespace kvs::gpu
