// Spreads latent attention over threads. Each row has keys of its own, which all its heads share.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "core/blame.h"
#include "cpu/attention/merge.h"
#include "cpu/deepseek/entries.h"
#include "cpu/deepseek/latent_tiles.h"
#include "cpu/deepseek/transform.h"

namespace kvs::cpu {
namespace {

constexpr int64_t kMostLatentHeads = 64;  // In one item, which stays in the second-level cache.
// The most tiles in one int16 run. Its sums are plain f32, and would drift over many more.
constexpr int64_t kMostWordTiles = 256;

// f32 must stay exact, and FibQuant is decoded to f32, so those go through the attention loop.
bool LatentRunsInWords(const LatentArgs& args) {
  return std::ranges::none_of(std::array{&args.latents, &args.entries}, [](const EntryPages* keys) {
    if (!keys->given()) return false;
    const Format& format = keys->codec->codec().format;
    return format.fib() || format.encoding == Encoding::kF32;
  });
}

struct LatentBuffers {
  LatentBuffers(Arena& arena, const LatentArgs& args, int64_t heads)
      : state(arena, RoundUp(heads, kMaxLanes), LatentStateColumns(args.output.width())),
        merged(arena.Take<float>(args.output.width())),
        rope(arena, args.frequencies),
        words(arena, heads, args.queries.width(), args.output.width()),
        later(arena, RoundUp(heads, kMaxLanes), LatentStateColumns(args.output.width())),
        floats(arena, heads, static_cast<int>(args.queries.width()),
               static_cast<int>(args.output.width())),
        decoded(arena, args.queries.width()) {}

  PartialState state;
  float* merged;
  Rope rope;
  LatentWordBuffers words;
  PartialState later;  // The state of each int16 run after the first.
  AttendBuffers floats;
  VectorBuffers decoded;
};

// Leaves out the padding at the end of the row's list.
StatusOr<int64_t> CheckedIndices(const LatentArgs& args, const EntryReader& reader, int64_t row) {
  int64_t count = 0;
  const int64_t capacity = reader.capacity();
  for (int64_t place = 0; place < args.indices.width(); ++place) {
    const int64_t entry = IntegerAt(args.indices, row, place);
    if (entry == -1) continue;
    if (entry < 0 || entry >= capacity) {
      return OutOfRange("indices[%d, %d] is %d; the entries are [0, %d), and -1 is padding", row,
                        place, entry, capacity);
    }
    KVS_TRY(reader.CheckPages(entry, entry + 1));
    count = place + 1;
  }
  return count;
}

StatusOr<LatentRow> CheckedLatentRow(const LatentArgs& args, int64_t request, int64_t row) {
  LatentRow keys{request, row, {}, 0};
  if (args.latents.given()) {
    const EntryReader reader(args.latents, request);
    const int64_t position = IntegerAt(args.positions, row);
    if (!args.new_records.given()) KVS_TRY(reader.CheckCount(args.positions, row, position, -1));
    const int64_t count = args.window > 0 ? std::min(args.window, position + 1) : position + 1;
    keys.window = {position + 1 - count, count};
    KVS_TRY(reader.CheckPages(keys.window.first, position + 1));
  }
  const EntryReader reader(args.entries, request);
  if (args.indices.given()) {
    KVS_ASSIGN(keys.entries, CheckedIndices(args, reader, row));
  } else if (args.cutoff.given()) {
    keys.entries = IntegerAt(args.cutoff, row);
    KVS_TRY(reader.CheckCount(args.cutoff, row, keys.entries));
    KVS_TRY(reader.CheckPages(0, keys.entries));
  }
  return keys;
}

class LatentAttention {
 public:
  LatentAttention(Machine machine, const LatentArgs& args)
      : machine_(machine),
        args_(args),
        heads_(args.queries.shape[1]),
        blocks_(CeilDiv(heads_, kMostLatentHeads)),
        block_heads_(RoundUp(CeilDiv(heads_, blocks_), kMaxLanes)),
        value_dim_(static_cast<int>(args.output.width())) {}

  Status Plan() {
    KVS_ASSIGN(const std::vector<RowRange> ranges,
               RequestRows(args_.step, args_.row_offsets, args_.requests(), args_.queries));
    int64_t most_tiles = 0;
    for (int64_t request = 0; request < std::ssize(ranges); ++request) {
      for (int64_t i = 0; i < ranges[request].count; ++i) {
        const StatusOr<LatentRow> row = CheckedLatentRow(args_, request, ranges[request].first + i);
        KVS_TRY(Blame(request, row.status()));
        const int64_t tiles = rows_.emplace_back(*row).tiles();
        most_tiles = std::max(most_tiles, tiles);
        nanoseconds_ = SaturatingAdd(nanoseconds_, (2 * tiles + 1) * (heads_ + 8) * value_dim_);
      }
    }
    // Keys are split only while rows are too few to keep the threads evenly busy.
    const int64_t units = std::ssize(rows_) * blocks_;
    const int64_t workers = machine_.executor.WorkersFor(nanoseconds_);
    if (units > 0 && units < 4 * workers) {
      const int64_t wanted =
          std::min(workers / std::gcd(units, workers), CeilDiv(4 * workers, units));
      splits_ = std::clamp<int64_t>(most_tiles, 1, wanted);
    }
    return OkStatus();
  }

  void Run() const {
    const int64_t units = std::ssize(rows_) * blocks_;
    const int64_t partial_rows = splits_ > 1 ? units * splits_ * block_heads_ : 0;
    const int columns = LatentStateColumns(value_dim_);
    const ScratchStore::Lease lease(machine_.executor.scratch(),
                                    BytesFor<PartialState>(partial_rows, columns));
    Arena shared(lease.data());
    const PartialState partials(shared, partial_rows, columns);

    // With splits, a second pass merges them, each item taking a share of the heads.
    const Workload work{units * splits_, nanoseconds_,
                        BytesFor<LatentBuffers>(args_, block_heads_)};
    const auto run = [&](int pass, int64_t item, Arena arena) {
      const int64_t unit = item / splits_;
      const int64_t split = item % splits_;
      const LatentRow& row = rows_[unit / blocks_];
      const int64_t first_head = unit % blocks_ * block_heads_;
      const RowRange heads{first_head, std::min(block_heads_, heads_ - first_head)};
      const LatentBuffers buffers(arena, args_, heads.count);
      const PartialState states =
          splits_ > 1 ? partials.From(unit * splits_ * block_heads_) : buffers.state;
      if (pass == 0) AttendSplit(row, heads, split, buffers, states.From(split * block_heads_));
      if (pass == 0 && splits_ > 1) return;
      const int64_t begin = heads.count * split / splits_;
      const int64_t end = heads.count * (split + 1) / splits_;
      Finish(row.row, {heads.first + begin, end - begin}, states.From(begin), buffers);
    };
    machine_.executor.ForEachInPasses(work, splits_ > 1 ? 2 : 1, run);
  }

 private:
  void AttendSplit(const LatentRow& row, RowRange heads, int64_t split,
                   const LatentBuffers& buffers, const PartialState& state) const {
    const LatentQueries queries{args_.queries.type, args_.queries.At(row.row, heads.first),
                                args_.queries.strides[1],
                                args_.scale * std::numbers::log2e_v<float>};
    const int64_t begin = row.tiles() * split / splits_;
    const int64_t end = row.tiles() * (split + 1) / splits_;
    if (begin == end || !LatentRunsInWords(args_)) {
      LatentKeys keys(args_, row, begin, end);
      std::fill_n(state.output, heads.count * state.stride, 0.0F);
      std::fill_n(state.max, heads.count, -kF32Max);
      std::fill_n(state.sum, heads.count, 0.0F);
      return AddInFloats(queries, keys, buffers, state);
    }
    for (int64_t first = begin; first < end; first += kMostWordTiles) {
      LatentKeys keys(args_, row, first, std::min(first + kMostWordTiles, end));
      machine_.kernels.attend_in_words(queries, keys, buffers.words,
                                       first == begin ? state : buffers.later);
      if (first > begin) AddState(buffers.later, heads.count, state);
      AddInFloats(queries, keys, buffers, state);
    }
  }

  // Adds the tiles that `keys` has left to `state`.
  void AddInFloats(const LatentQueries& queries, LatentKeys& keys, const LatentBuffers& buffers,
                   const PartialState& state) const {
    if (keys.found().empty()) return;
    const Kernels& kernels = machine_.kernels;
    const AttendBuffers& loop = buffers.floats;
    for (int64_t i = 0; i < loop.queries.rows; ++i) {
      kernels.load_query(queries.type, queries.first + i * queries.stride, queries.scale,
                         loop.queries, i);
      loop.visible[i] = {0, kTileTokens};
    }
    LatentTiles tiles(kernels, keys, buffers.decoded);
    kernels.attend(tiles, {}, loop);
    AddState(loop.state, loop.queries.rows, state);
  }

  void AddState(const PartialState& part, int64_t heads, const PartialState& state) const {
    for (int64_t head = 0; head < heads; ++head) {
      const float max = std::max(state.max[head], part.max[head]);
      const float keep = std::exp2(std::exchange(state.max[head], max) - max);
      const float share = std::exp2(part.max[head] - max);
      state.sum[head] = keep * state.sum[head] + share * part.sum[head];
      float* output = state.From(head).output;
      const float* added = part.From(head).output;
      for (int i = 0; i < value_dim_; ++i) output[i] = keep * output[i] + share * added[i];
    }
  }

  // Each split's states are a block of heads after those of the one before.
  void Finish(int64_t row, RowRange heads, const PartialState& states,
              const LatentBuffers& buffers) const {
    if (args_.frequencies.given())
      buffers.rope.MoveTo(-static_cast<double>(IntegerAt(args_.positions, row)));
    const StateRun splits{states, splits_, block_heads_};
    const std::span merged(buffers.merged, value_dim_);
    for (int64_t i = 0; i < heads.count; ++i) {
      const int64_t head = heads.first + i;
      const float sink =
          args_.sinks.given() ? LoadUnaligned<float>(args_.sinks.At(head)) : -kInfinity;
      const float lse = MergeRow({&splits, 1}, i, SinkInBase2(sink), merged);
      buffers.rope.Apply(merged);
      machine_.kernels.narrow(args_.output.type, merged.data(), value_dim_,
                              args_.output.At(row, head));
      if (args_.lse.given()) StoreUnaligned(lse, args_.lse.At(row, head));
    }
  }

  Machine machine_;
  const LatentArgs& args_;
  int64_t heads_;
  int64_t blocks_;  // Of heads.
  int64_t block_heads_;
  int value_dim_;
  std::vector<LatentRow> rows_;
  int64_t nanoseconds_ = 0;
  int64_t splits_ = 1;
};

}  // namespace

Status AttendLatent(Machine machine, const LatentArgs& args) {
  LatentAttention attention(machine, args);
  KVS_TRY(attention.Plan());
  attention.Run();
  return OkStatus();
}

}  // namespace kvs::cpu
