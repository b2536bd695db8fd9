#include "cpu/attention/attention.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "core/atomic.h"
#include "cpu/attention/sources/listed_pool_tiles.h"
#include "cpu/attention/sources/request_tiles.h"
#include "cpu/runtime/machine.h"
#include "cpu/runtime/radix_sort.h"

namespace kvs::cpu {
namespace {

int64_t ListWidth(const AttentionArgs& args) {
  return args.positions.given() ? args.positions.width() : 0;
}

// Some entries of the rows' list, less its padding and what it hides. Those of one page are
// adjacent, so that its mean is scored once, and so are those with one offset, so that the queries
// turn once for each. `listed` has room for the entries twice.
std::span<const ListedToken> ReadList(const AttentionArgs& args, const QueryRows& rows,
                                      Visible entries, ListedToken* listed) {
  if (entries.size() == 0) return {};
  const auto [token, head] = rows.Locate(0);
  const int64_t list = head / (args.q_heads() / args.positions.shape[1]);
  const Type type = args.positions.type;
  const uint8_t* const positions = args.positions.At(token, list);
  const uint8_t* const biases = args.bias.given() ? args.bias.At(token, list) : nullptr;
  ListedToken* next = listed;
  for (int64_t entry = entries.begin; entry < entries.end; ++entry) {
    const int64_t position = LoadIndex(type, positions + entry * SizeOf(type));
    if (position < 0) continue;
    const float bias = biases != nullptr ? LoadUnaligned<float>(biases + entry * sizeof(float)) : 0;
    if (bias == -kInfinity) continue;
    *next++ = {static_cast<uint32_t>(position), std::min(bias * kLog2E, kF32Max)};
  }
  const TableMarks& marks = rows.request().marks;
  const int64_t slots = args.page_tokens();
  if (marks.slot_masks != nullptr) {
    next = std::remove_if(listed, next, [&](ListedToken one) {
      return !marks.Shows(one.position / slots, one.position % slots);
    });
  }
  const std::span kept(listed, next);
  RadixSort(kept, next, [](ListedToken one) { return one.position / kPageTokens; });
  if (marks.offsets != nullptr) {
    RadixSort(kept, next, [&](ListedToken one) {
      return static_cast<uint32_t>(marks.Offset(one.position / slots));
    });
  }
  return kept;
}

}  // namespace

struct AttentionRun::ItemBuffers {
  ItemBuffers(Arena& arena, int64_t rows, const LayerStorage& layer, int64_t list_width)
      : kernel(arena, rows, layer.key_dim, layer.value_dim),
        merged(arena.Take<float>(layer.value_dim)),
        gather(arena, layer.key_dim, layer.value_dim),
        listed(arena.Take<ListedToken>(2 * list_width)) {}

  // With the specialised kernel's scratch, which follows them.
  static int64_t Bytes(const ScheduleSize& size, const LayerStorage& layer,
                       const SpecialisedKernel* specialised, int64_t list_width) {
    const int64_t bytes = BytesFor<ItemBuffers>(size.most_rows, layer, list_width);
    if (specialised == nullptr) return bytes;
    return bytes + specialised->scratch_bytes(layer, size.most_rows, size.most_tokens);
  }

  AttendBuffers kernel;
  float* merged;
  GatherBuffers gather;
  ListedToken* listed;
};

// The partial states that work items leave for whichever of them finishes last, which merges them.
struct AttentionRun::SharedBuffers {
  SharedBuffers(Arena& arena, const ScheduleSize& size, int value_dim)
      : partials(arena, size.partial_rows, value_dim),
        finished(arena.Take<int64_t>(size.partial_rows > 0 ? size.blocks : 0)) {}

  PartialState partials;
  int64_t* finished;
};

AttentionRun::AttentionRun(const Kernels& kernels, const SpecialisedKernel* specialised,
                           const AttentionArgs& args, int threads, Tables& tables)
    : kernels_(kernels),
      specialised_(specialised),
      args_(args),
      schedule_(args, threads, tables),
      prefill_(args, schedule_.size()),
      worker_bytes_(
          ItemBuffers::Bytes(schedule_.size(), *args.layer, specialised, ListWidth(args)) +
          prefill_.worker_bytes()) {}

int64_t AttentionRun::Bytes(const ScheduleSize& size, const LayerStorage& layer,
                            const SpecialisedKernel* specialised, int64_t workers,
                            int64_t list_width) {
  constexpr int64_t kBeyondAnyMachine = int64_t{1} << 46;
  if (std::max(size.partial_rows, size.blocks) > kBeyondAnyMachine) return kInt64Max;
  return BytesFor<SharedBuffers>(size, layer.value_dim) +
         workers * ItemBuffers::Bytes(size, layer, specialised, list_width);
}

int64_t AttentionRun::Bytes(int64_t workers) const {
  return BytesFor<SharedBuffers>(schedule_.size(), args_.layer->value_dim) +
         prefill_.shared_bytes() + workers * worker_bytes_;
}

void AttentionRun::Bind(uint8_t* memory) {
  Arena arena(memory);
  const SharedBuffers shared(arena, schedule_.size(), args_.layer->value_dim);
  partials_ = shared.partials;
  finished_ = shared.finished;
  if (schedule_.size().partial_rows > 0) std::fill_n(finished_, schedule_.size().blocks, 0);
  prefill_.Bind(arena.Take<uint8_t>(prefill_.shared_bytes()));
  worker_memory_ = memory + arena.used();
}

void AttentionRun::Work(int64_t worker) {
  for (int64_t item = next_item_++; item < schedule_.items(); item = next_item_++)
    RunItem(item, Arena(worker_memory_ + worker * worker_bytes_));
}

void AttentionRun::WorkOn(Executor& executor, int64_t workers) {
  executor.ForEach({std::min(workers, schedule_.items()), schedule_.nanoseconds()},
                   [this](int64_t worker, Arena) { Work(worker); });
}

void AttentionRun::RunItem(int64_t item, Arena arena) {
  const Block& block = schedule_.BlockOf(item);
  const int64_t split = item - block.first_item;
  const int64_t rows = block.StateRows();
  const ItemBuffers buffers(arena, rows, *args_.layer, ListWidth(args_));
  args_.positions.given() ? AttendList(block, split, buffers)
                          : AttendPages(block, split, buffers, arena);
  if (args_.mask.keep_first > 0 && split == 0) {
    const AttentionRequest& request = args_.requests[block.request];
    QueryRows(kernels_, args_, request, block.head, block.rows)
        .AddKeptTokens(args_.positions.given() ? request.paged_tokens : 0, buffers.kernel,
                       buffers.gather);
  }
  if (block.parts == 1) {
    StateRun only{buffers.kernel.state, 1, rows};
    return Merge(block, {&only, 1}, buffers.merged);
  }
  buffers.kernel.state.CopyTo(partials_->From(block.first_partial_row + split * rows), rows);
  if (block.span == Block::kUnshared) return Deliver(block, buffers.merged);
  for (const int64_t member : schedule_.shared().spans[block.span].members)
    Deliver(schedule_.OwnBlock(member, block.head), buffers.merged);
}

void AttentionRun::AttendPages(const Block& block, int64_t split, const ItemBuffers& buffers,
                               Arena scratch) const {
  int64_t at = 0;
  const auto prepare = [&](int64_t request, int64_t head, RowRange rows) {
    QueryRows(kernels_, args_, args_.requests[request], head, rows).Prepare(buffers.kernel, at);
    at += rows.count;
  };
  if (block.span == Block::kUnshared) {
    for (int64_t head = 0; head < block.heads; ++head)
      prepare(block.request, block.head + head, block.rows);
  } else {
    for (const int64_t member : schedule_.shared().spans[block.span].members)
      prepare(member, block.head, schedule_.OwnBlock(member, block.head).rows);
  }

  const AttentionRequest& request = args_.requests[block.request];
  const Visible range = block.SplitRange(split);
  if (prefill_.Takes(block))
    return prefill_.Attend(kernels_, block, range, buffers.kernel, buffers.gather, scratch);
  AttendBuffers general = buffers.kernel;
  RowRange taken_pages;
  if (specialised_ != nullptr) {
    const Visible taken = specialised_->attend(
        {kernels_, args_, request, block.head, range, buffers.gather, block.heads}, buffers.kernel,
        scratch);
    if (taken.size() == range.size()) return;
    taken_pages = {taken.begin / kPageTokens, taken.size() / kPageTokens};
    general.resumes = true;
  }
  RequestTiles tiles(args_, request, block.head, range, block.rows.count, buffers.gather,
                     {taken_pages}, block.heads);
  AttendPrepared(kernels_, args_, tiles, general);
}

void AttentionRun::AttendList(const Block& block, int64_t split, const ItemBuffers& buffers) const {
  const AttentionRequest& request = args_.requests[block.request];
  const QueryRows rows(kernels_, args_, request, block.head, block.rows);
  const std::span listed = ReadList(args_, rows, block.SplitRange(split), buffers.listed);
  const auto attend = [&](TileSource* rest) {
    ListedTiles tiles(args_, request, block.head, listed, {}, rest);
    rows.Attend(tiles, buffers.kernel);
  };
  if (args_.pool.given()) {
    ListedPoolTiles unsealed(args_, request, block.head, listed, buffers.gather);
    return attend(&unsealed);
  }
  RequestTiles new_rows(args_, request, block.head,
                        rows.Reach().Within({request.paged_tokens, request.tokens()}), rows.count(),
                        buffers.gather);
  attend(split == 0 ? &new_rows : nullptr);
}

void AttentionRun::Deliver(const Block& block, float* merged) {
  if (++AsAtomic(finished_[schedule_.IndexOf(block)]) < block.parts) return;
  absl::InlinedVector<StateRun, kMostPrefixLevels + 1> runs;
  const auto add = [&](const Block& source, int64_t first_row) {
    runs.push_back(
        {partials_->From(source.first_partial_row + first_row), source.splits, source.StateRows()});
  };
  if (!schedule_.shared().memberships.empty()) {
    const Membership& membership = schedule_.shared().memberships[block.request];
    for (const Membership::SpanRows& place : std::span(membership.spans).first(membership.levels))
      add(schedule_.SpanBlock(place.span, block.head), place.first_row);
  }
  add(block, 0);
  Merge(block, runs, merged);
}

void AttentionRun::Merge(const Block& block, std::span<StateRun> runs, float* merged) const {
  for (int64_t head = block.head; head < block.head + block.heads; ++head) {
    const QueryRows rows(kernels_, args_, args_.requests[block.request], head, block.rows);
    WriteResults(kernels_, args_, rows, runs, merged);
    for (StateRun& run : runs) run.first = run.first.From(block.rows.count);
  }
}

void Attend(Machine machine, const AttentionArgs& args) {
  uint8_t buffer[4096];
  Tables tables(buffer, sizeof(buffer), true);
  PlanShape shape = ShapeOfLayer(*args.layer);
  if (args.layer->sealed().keys == nullptr && args.layer->unsealed().keys == nullptr) {
    const TokenTensors& tokens = args.pool.given() ? args.pool : args.new_rows;
    shape.keys = Format::Of(tokens.keys.rows.type);
    shape.values = Format::Of(tokens.values.rows.type);
  }
  shape.q_heads = args.q_heads();
  shape.naive = args.naive;
  AttentionRun run(machine.kernels, SelectKernel(shape), args, machine.executor.threads(), tables);
  const int64_t workers = std::min<int64_t>(
      machine.executor.WorkersFor(run.schedule().nanoseconds()), run.schedule().items());
  const ScratchStore::Lease lease(machine.executor.scratch(), run.Bytes(workers));
  run.Bind(lease.data());
  run.WorkOn(machine.executor, workers);
}

}  // namespace kvs::cpu
