#include "cpu/attention.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numbers>

#include "cpu/cache_tiles.h"
#include "cpu/schedule.h"

namespace kvs::cpu {
namespace {

struct ItemBuffers {
  ItemBuffers(Arena& arena, int64_t row_count, const LayerStorage& layer)
      : rows(arena.Take<QueryRow>(row_count)),
        merged(arena.Take<float>(layer.value_dim)),
        state(arena, row_count, layer.value_dim),
        kernel(arena, row_count, layer.key_dim, layer.value_dim) {}

  QueryRow* rows;
  float* merged;
  PartialState state;
  AttendBuffers kernel;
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

class AttentionRun {
 public:
  AttentionRun(const Kernels& kernels, const AttentionArgs& args, const Schedule& schedule,
               const SharedBuffers& shared)
      : kernels_(kernels),
        args_(args),
        layer_(*args.layer),
        schedule_(schedule),
        shared_(shared),
        group_(args.queries.shape[1] / layer_.heads) {}

  void RunItem(int64_t item, Arena arena) const {
    const Block& block = schedule_.BlockOf(item);
    const AttentionRequest& request = args_.requests[block.request];
    const int64_t split = item - block.first_item;
    const ItemBuffers buffers(arena, block.rows, layer_);
    for (int64_t row = 0; row < block.rows; ++row) {
      const auto [token, head] = Locate(block, row);
      const int64_t position = request.QueryPosition(token - request.queries.first);
      buffers.rows[row] = {args_.queries.At(token, head), args_.mask.Begin(position),
                           args_.mask.End(position, request.tokens())};
    }
    CacheTiles tiles(args_, request, block.head, block.SplitBegin(split),
                     block.SplitBegin(split + 1));
    const QueryBlock queries{buffers.rows,       static_cast<int>(block.rows),
                             args_.queries.type, layer_.key_dim,
                             layer_.value_dim,   args_.scale,
                             args_.softcap};
    kernels_.attend(queries, tiles, buffers.kernel, buffers.state);
    if (block.splits == 1) return Merge(block, buffers.state, buffers.merged);
    const PartialState states = shared_.partials.From(block.first_partial_row);
    buffers.state.CopyTo(states.From(split * block.rows), block.rows);
    if (++std::atomic_ref(shared_.finished[&block - schedule_.blocks.data()]) == block.splits) {
      Merge(block, states, buffers.merged);
    }
  }

 private:
  struct Place {
    int64_t token;
    int64_t head;
  };

  Place Locate(const Block& block, int64_t row) const {
    row += block.first_row;
    return {args_.requests[block.request].queries.first + row / group_,
            block.head * group_ + row % group_};
  }

  // `states` has each split's rows in turn. They are summed in that order, whichever came last.
  void Merge(const Block& block, const PartialState& states, float* merged) const {
    const int64_t dim = layer_.value_dim;
    const int64_t end = block.splits * block.rows;
    for (int64_t row = 0; row < block.rows; ++row) {
      const auto [token, head] = Locate(block, row);
      const float sink = args_.sinks.given() ? LoadFloat(args_.sinks.type, args_.sinks.At(head)) *
                                                   std::numbers::log2e_v<float>
                                             : -kInfinity;
      float max = sink;
      for (int64_t at = row; at < end; at += block.rows) max = std::max(max, states.max[at]);
      float sum = std::exp2(sink - max);
      for (int64_t at = row; at < end; at += block.rows)
        sum += states.sum[at] * std::exp2(states.max[at] - max);
      std::fill_n(merged, dim, 0.0F);
      for (int64_t at = row; at < end && sum != 0; at += block.rows) {
        const float weight = std::exp2(states.max[at] - max) / sum;
        const float* output = states.output + at * states.stride;
        for (int64_t i = 0; i < dim; ++i) merged[i] += weight * output[i];
      }
      kernels_.narrow(args_.output.type, merged, dim, args_.output.At(token, head));
      if (args_.lse.given()) {
        const double lse =
            sum == 0 ? -kInfinity : max * std::numbers::ln2 + std::log(static_cast<double>(sum));
        StoreUnaligned(static_cast<float>(lse), args_.lse.At(token, head));
      }
    }
  }

  const Kernels& kernels_;
  const AttentionArgs& args_;
  const LayerStorage& layer_;
  const Schedule& schedule_;
  const SharedBuffers& shared_;
  int64_t group_;
};

}  // namespace

void Attend(Machine machine, const AttentionArgs& args) {
  const Schedule schedule(args, machine.executor.threads());
  const ScratchStore::Lease lease(machine.executor.scratch(),
                                  BytesFor<SharedBuffers>(schedule, args.layer->value_dim));
  Arena arena(lease.data());
  const SharedBuffers shared(arena, schedule, args.layer->value_dim);
  if (schedule.partial_rows > 0) std::fill_n(shared.finished, schedule.blocks.size(), 0);
  const AttentionRun run(machine.kernels, args, schedule, shared);
  const Workload work{schedule.items, schedule.nanoseconds,
                      BytesFor<ItemBuffers>(schedule.most_rows, *args.layer)};
  machine.executor.ForEach(work, [&](int64_t item, Arena scratch) { run.RunItem(item, scratch); });
}

}  // namespace kvs::cpu
