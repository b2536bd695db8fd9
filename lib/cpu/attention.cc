#include "cpu/attention.h"

#include <algorithm>
#include <atomic>

#include "cpu/cache_tiles.h"
#include "cpu/listed_tiles.h"
#include "cpu/query_rows.h"
#include "cpu/schedule.h"

namespace kvs::cpu {
namespace {

struct ItemBuffers {
  ItemBuffers(Arena& arena, int64_t rows, const AttentionArgs& args)
      : kernel(arena, rows, args.layer->key_dim, args.layer->value_dim),
        merged(arena.Take<float>(args.layer->value_dim)) {
    if (!args.positions.given()) return;
    listed = arena.Take<ListedToken>(args.positions.width());
    gathered = ListedTiles::TakeBlock(arena, *args.layer);
  }

  AttendBuffers kernel;
  float* merged;
  ListedToken* listed = nullptr;
  uint8_t* gathered = nullptr;
};

// What the splits of a block leave for the last of them.
struct SharedBuffers {
  SharedBuffers(Arena& arena, const Schedule& schedule, int value_dim)
      : partials(arena, schedule.partial_rows, value_dim),
        finished(arena.Take<int64_t>(schedule.partial_rows > 0 ? std::ssize(schedule.blocks) : 0)) {
  }

  PartialState partials;
  int64_t* finished;  // [blocks]
};

// Entries [begin, end) of the rows' list, less its padding.
std::span<const ListedToken> ReadList(const AttentionArgs& args, const QueryRows& rows,
                                      int64_t begin, int64_t end, ListedToken* listed) {
  const auto [token, head] = rows.Locate(0);
  const int64_t list = head / (args.queries.shape[1] / args.positions.shape[1]);
  ListedToken* next = listed;
  for (int64_t entry = begin; entry < end; ++entry) {
    const int64_t position = LoadIndex(args.positions.type, args.positions.At(token, list, entry));
    if (position < 0) continue;
    const float bias =
        args.bias.given() ? LoadUnaligned<float>(args.bias.At(token, list, entry)) : 0;
    *next++ = {static_cast<uint32_t>(position), std::min(bias * kLog2E, kF32Max)};
  }
  return {listed, next};
}

void AttendSplit(const AttentionArgs& args, const Block& block, int64_t split,
                 const QueryRows& rows, const ItemBuffers& buffers) {
  const AttentionRequest& request = args.requests[block.request];
  const int64_t begin = block.SplitBegin(split);
  const int64_t end = block.SplitBegin(split + 1);
  if (!args.positions.given()) {
    CacheTiles tiles(args, request, block.head, begin, end);
    return rows.Attend(tiles, buffers.kernel);
  }
  CacheTiles new_rows(args, request, block.head, request.paged_tokens, rows.VisibleTo(0).end);
  ListedTiles tiles(*args.layer, request.table, block.head,
                    ReadList(args, rows, begin, end, buffers.listed), buffers.gathered, {},
                    split == 0 ? &new_rows : nullptr);
  rows.Attend(tiles, buffers.kernel);
}

}  // namespace

void Attend(Machine machine, const AttentionArgs& args) {
  const Schedule schedule(args, machine.executor.threads());
  const ScratchStore::Lease lease(machine.executor.scratch(),
                                  BytesFor<SharedBuffers>(schedule, args.layer->value_dim));
  Arena shared_arena(lease.data());
  const SharedBuffers shared(shared_arena, schedule, args.layer->value_dim);
  if (schedule.partial_rows > 0) std::fill_n(shared.finished, schedule.blocks.size(), 0);

  const Workload work{schedule.items, schedule.nanoseconds,
                      BytesFor<ItemBuffers>(schedule.most_rows, args)};
  machine.executor.ForEach(work, [&](int64_t item, Arena arena) {
    const Block& block = schedule.BlockOf(item);
    const int64_t split = item - block.first_item;
    const QueryRows rows(machine.kernels, args, args.requests[block.request], block.head,
                         {block.first_row, block.rows});
    const ItemBuffers buffers(arena, block.rows, args);
    AttendSplit(args, block, split, rows, buffers);
    if (block.splits == 1) return rows.Merge(buffers.kernel.state, 1, buffers.merged);
    const PartialState states = shared.partials.From(block.first_partial_row);
    buffers.kernel.state.CopyTo(states.From(split * block.rows), block.rows);
    if (++std::atomic_ref(shared.finished[&block - schedule.blocks.data()]) == block.splits) {
      rows.Merge(states, block.splits, buffers.merged);
    }
  });
}

}  // namespace kvs::cpu
