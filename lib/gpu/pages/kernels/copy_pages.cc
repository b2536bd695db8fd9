// Appending to unsealed pages and to entry pages, and reading any page.
#include "gpu/pages/kernels/encoder.h"
#include "gpu/pages/kernels/page_writes.h"

namespace kvs::gpu {
namespace {

struct UnsealedWriteKernel : PageWriterKernel<PageWriter::kUnsealed> {
  static KVS_DEVICE void Run(const Params& params) {
    ForEachPageWrite(params, false, [&](const PageWrite& write, int64_t) {
      Copy(params, write);
      for (int side = 0; side < (params.values.given() ? 2 : 1); ++side)
        Reopen(params, write, static_cast<PageSide>(side));
    });
    NoteWritten(params);
  }

  static KVS_DEVICE void Put(const LayerView& layer, const PageWrite& write, PageSide side,
                             int head, int slot, int first, const Octet& octet) {
    const PageKindView& kind = layer.unsealed();
    const StoredRow row = PageRow(kind, side, layer.HeadBlock(write.target, head), slot);
    WriteOctet(CodecOf(kind, side).type(), octet, row.codes, first);
  }

  // A thread has eight values of a key or a value.
  static KVS_DEVICE void Copy(const Params& params, const PageWrite& write) {
    const LayerView& layer = params.layer;
    const int octets = (layer.key_dim + (params.values.given() ? layer.value_dim : 0)) / 8;
    const int first_slot = write.source == write.target ? write.kept : 0;
    const int items = (write.kept + write.added - first_slot) * layer.heads * octets;
    for (int item = BlockY() * kThreads + ThreadIndex(); item < items; item += GridY() * kThreads) {
      const int slot = first_slot + item / octets / layer.heads;
      const int head = item / octets % layer.heads;
      const int channel = item % octets * 8;
      const PageSide side = channel < layer.key_dim ? PageSide::kKeys : PageSide::kValues;
      if (slot < write.kept && Reopens(layer, write, side)) continue;
      const int first = side == PageSide::kKeys ? channel : channel - layer.key_dim;
      Put(layer, write, side, head, slot, first,
          TokenOctet(params, write, side, head, slot, first));
    }
  }

  static KVS_DEVICE void Reopen(const Params& params, const PageWrite& write, PageSide side) {
    const LayerView& layer = params.layer;
    if (!Reopens(layer, write, side)) return;
    const TeamScratch room(params.plan);
    const int teams = params.plan.teams();
    const int vectors = write.kept * layer.heads;
    for (int batch = BlockY() * teams; batch < vectors; batch += GridY() * teams) {
      const int vector = std::min(batch + room.index, vectors - 1);
      const int head = vector / write.kept;
      const int slot = vector % write.kept;
      room.DecodeToken(layer, write.source, write.divisors, head, side, slot);
      if (batch + room.index >= vectors) continue;
      room.ForEachOctet(CodecOf(layer.unsealed(), side).dim, [&](int first) {
        Put(layer, write, side, head, slot, first, Read<Octet>(room.values + first));
      });
    }
  }
};

struct EntryWriteKernel : PageWriterKernel<PageWriter::kEntries> {
  static KVS_DEVICE void Run(const Params& params) {
    const PageKindView& kind = params.layer.unsealed();
    const TeamScratch room(params.plan);
    const int teams = params.plan.teams();
    ForEachPageWrite(params, false, [&](const PageWrite& write, int64_t) {
      uint8_t* page = params.layer.HeadBlock(write.target, 0);
      if (write.kept > 0 && write.source != write.target) {
        CopyBytes(params.layer.HeadBlock(write.source, 0), page,
                  write.kept * static_cast<int>(kind.layout.keys.row_bytes));
      }
      for (int batch = BlockY() * teams; batch < write.added; batch += GridY() * teams) {
        const bool busy = batch + room.index < write.added;
        const int slot = write.kept + batch + room.index;
        room.LoadChecked(
            params.keys.type, busy ? AddedRow(params, write, PageSide::kKeys, 0, slot) : nullptr,
            kind.keys.dim, LargestInPage(kind.keys.encoding), params.faults, write.sequence);
        EncodeVector(kind.keys, kEntryRule, room.values, room.spare,
                     busy ? PageRow(kind, PageSide::kKeys, page, slot) : StoredRow(), room.team);
      }
    });
    NoteWritten(params);
  }

  static KVS_DEVICE void CopyBytes(const uint8_t* from, uint8_t* to, int bytes) {
    const int thread = BlockY() * kThreads + ThreadIndex();
    for (int at = 16 * thread; at + 16 <= bytes; at += 16 * GridY() * kThreads)
      Write(Read<Chunk>(from + at), to + at);
    if (thread < bytes % 16) to[bytes - 1 - thread] = from[bytes - 1 - thread];
  }
};

struct ReadPagesKernel : KernelOf<ReadPagesParams, TeamPlan::kThreads> {
  static KVS_DEVICE void Run(const Params& params) {
    const bool values = BlockZ() == 1 || !params.keys.given();
    const Tensor& out = values ? params.values : params.keys;
    const int64_t page = params.first / kPageTokens + BlockX();
    const int64_t first = std::max(params.first, page * kPageTokens);
    const int64_t end = std::min(params.first + params.count, (page + 1) * kPageTokens);
    const int32_t offset = values || params.offsets == nullptr ? 0 : params.offsets[page];
    const TeamScratch room(params.plan);
    for (int64_t batch = first; batch < end; batch += params.plan.teams()) {
      const int64_t token = batch + room.index;
      room.DecodeToken(params.layer, params.table[page], params.divisors, BlockY(),
                       values ? PageSide::kValues : PageSide::kKeys,
                       static_cast<int>(std::min(token, end - 1) % kPageTokens));
      uint8_t* const to = out.At(std::min(token, end - 1) - params.first, BlockY());
      const int width = token < end ? static_cast<int>(out.width()) : 0;
      if (offset == 0) {
        room.Store(out.type, to, width);
        continue;
      }
      for (int i = room.team.lane; i < width; i += room.team.size) {
        const float value =
            TurnedBy(params.layer.rope, offset, i, [&](int64_t at) { return room.values[at]; });
        WriteFloat(out.type, ClampedTo(out.type, value), to, i);
      }
      SyncWarp();
    }
  }
};

const KernelList<UnsealedWriteKernel, EntryWriteKernel, ReadPagesKernel> kPageKernels;

}  // namespace
}  // namespace kvs::gpu
