#include "cpu/deepseek/entries.h"

#include <algorithm>
#include <cstring>

#include "cpu/pages/vectors.h"

namespace kvs::cpu {
namespace {

CodeRows EntriesFrom(const LayerStorage& layer, PageRef page, int64_t slot) {
  const Codec& codec = layer.unsealed().keys->codec();
  const int64_t bytes = codec.record_bytes();
  return RecordRows(codec, layer.HeadBlock(page, 0) + slot * bytes, bytes);
}

}  // namespace

void WriteEntryPages(Machine machine, const WriteArgs& args) {
  const LayerStorage& layer = *args.layer;
  const CpuCodec& codec = CpuCodec::Of(layer.unsealed().keys);
  const Workload work{std::ssize(args.writes), 2 * args.keys.elements(),
                      BytesFor<VectorBuffers>(layer.key_dim)};
  machine.executor.ForEach(work, [&](int64_t item, Arena arena) {
    const PageWrite& write = args.writes[item];
    if (write.kept > 0 && write.source != write.target) {
      std::memcpy(layer.HeadBlock(write.target, 0), layer.HeadBlock(write.source, 0),
                  write.kept * codec.codec().record_bytes());
    }
    const VectorBuffers buffers(arena, layer.key_dim);
    for (int row = 0; row < write.added; ++row) {
      machine.kernels.widen(args.keys.type, args.keys.At(write.first_row + row), layer.key_dim,
                            buffers.Rows(write.added).Row(row));
    }
    EncodeRows(machine.kernels, codec, kEntryRule, write.added, buffers,
               EntriesFrom(layer, write.target, write.kept));
  });
}

void ReadEntryPages(Machine machine, const ReadArgs& args) {
  const LayerStorage& layer = *args.layer;
  const int64_t first_page = args.first / kPageTokens;
  const int64_t end = args.first + args.count;
  const Workload work{CeilDiv(end, kPageTokens) - first_page, args.count * layer.key_dim,
                      BytesFor<VectorBuffers>(layer.key_dim)};
  machine.executor.ForEach(work, [&](int64_t item, Arena arena) {
    const int64_t first = std::max(args.first, (first_page + item) * kPageTokens);
    const int64_t count = std::min(end, RoundDown(first, kPageTokens) + kPageTokens) - first;
    const VectorBuffers buffers(arena, layer.key_dim);
    DecodeRows(machine.kernels, CpuCodec::Of(layer.unsealed().keys),
               EntriesFrom(layer, args.table[first_page + item], first % kPageTokens), count,
               buffers);
    for (const Tensor* out : {&args.keys, &args.values}) {
      for (int64_t row = 0; out->given() && row < count; ++row) {
        machine.kernels.narrow(out->type, buffers.Rows(count).Row(row), out->width(),
                               out->At(first - args.first + row));
      }
    }
  });
}

}  // namespace kvs::cpu
