// Spreads the indexer over threads. A block is a few rows of one request, which unpack each entry
// once. Its work items take spans of entries from a shared counter, so they finish together.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "core/atomic.h"
#include "core/blame.h"
#include "cpu/deepseek/entries.h"
#include "cpu/deepseek/entry_reader.h"
#include "cpu/index/top_k.h"
#include "cpu/pages/vectors.h"

namespace kvs::cpu {
namespace {

constexpr int64_t kIndexerSpan = 1024;
constexpr int64_t kMostIndexerRows = 8;
constexpr int64_t kIndexerBlockBytes = 512 << 10;  // Of queries and of top-k's candidates.

struct IndexerBlock {
  int64_t request;
  RowRange rows;
  int64_t base;
  int64_t entries;  // The most that any of its rows scores.
  int64_t next_span = 0;
  int64_t finished = 0;
};

// One row's running top k. Scores must arrive in the order of their entries.
class RunningTopK {
 public:
  RunningTopK() = default;
  RunningTopK(Arena& arena, int64_t k)
      : k_(k), keys_(arena.Take<Selector::Key>(k > 0 ? 2 * k + kIndexerSpan : 0)) {}

  void Add(const Kernels& kernels, const Selector& selector, std::span<const float> scores,
           int64_t first) {
    for (const Selector::Key key :
         selector.Select(kernels, Type::kF32, reinterpret_cast<const uint8_t*>(scores.data()),
                         std::ssize(scores), k_, floor_)) {
      keys_[count_++] = Selector::Shifted(key, first);
    }
    if (count_ < 2 * k_) return;
    // A later score that only equals the k-th best loses to it.
    floor_ = std::nextafter(Selector::ScoreOf(Best().back()), kInfinity);
  }

  std::span<Selector::Key> Best() {
    count_ = std::ssize(Selector::KeepBest({keys_, keys_ + count_}, k_));
    return {keys_, keys_ + count_};
  }

 private:
  int64_t k_ = 0;
  Selector::Key* keys_ = nullptr;
  int64_t count_ = 0;
  float floor_ = -kInfinity;
};

IndexerShape InFloats(const IndexerShape& shape) { return {shape.codec, shape.heads, true}; }

// For scoring some of a span's entries again, in floats.
struct Rescoring {
  Rescoring(Arena& arena, const IndexerShape& shape)
      : entries(arena.Take<EntryRef>(kIndexerSpan)),
        scores(arena.Take<float>(kIndexerSpan)),
        query_memory(arena.Take<uint8_t>(0)),
        query(arena, InFloats(shape)) {}

  EntryRef* entries;
  float* scores;
  uint8_t* query_memory;
  IndexerQuery query;
};

struct IndexerItem {
  IndexerItem(Arena& arena, const IndexerShape& shape, int64_t row_count, int64_t k)
      : heads(arena, shape.padded_dim),
        kernel(arena, shape),
        selector(arena, k, kIndexerSpan),
        entries(arena.Take<EntryRef>(kIndexerSpan)),
        rescoring(arena, shape) {
    for (int64_t row = 0; row < row_count; ++row) {
      query_memory[row] = arena.Take<uint8_t>(0);
      rows[row].query = IndexerQuery(arena, shape);
      rows[row].scores = arena.Take<float>(kIndexerSpan);
      best[row] = RunningTopK(arena, k);
    }
  }

  VectorBuffers heads;
  IndexerBuffers kernel;
  Selector selector;
  EntryRef* entries;
  Rescoring rescoring;
  std::array<uint8_t*, kMostIndexerRows> query_memory{};
  std::array<IndexerRow, kMostIndexerRows> rows;
  std::array<RunningTopK, kMostIndexerRows> best;
};

// Returns the most entries that the request's rows score.
StatusOr<int64_t> CheckIndexerRequest(const IndexerArgs& args, int64_t request, RowRange rows) {
  const EntryReader reader(args.entries, request);
  const int64_t half = args.selects() ? kInt64Max : args.scores.width() / 2;
  const int64_t base = args.selects() ? 0 : IntegerAt(args.base, request);
  KVS_TRY(reader.CheckCount(args.base, request, base));
  if (base > half) {
    return OutOfRange("base[%d] is %d; %d columns hold at most %d entries before base", request,
                      base, 2 * half, half);
  }
  int64_t most = base;
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const int64_t cutoff = IntegerAt(args.cutoff, row);
    KVS_TRY(reader.CheckCount(args.cutoff, row, cutoff));
    if (cutoff - base > half) {
      return OutOfRange("cutoff[%d] is %d; %d columns hold at most %d entries from base = %d on",
                        row, cutoff, 2 * half, half, base);
    }
    most = std::max(most, cutoff);
  }
  KVS_TRY(reader.CheckPages(0, most));
  return most;
}

class Indexer {
 public:
  Indexer(Machine machine, const IndexerArgs& args)
      : machine_(machine),
        args_(args),
        shape_(CpuCodec::Of(args.entries.codec), args.queries.shape[1], args.f32_products) {}

  Status Plan() {
    KVS_ASSIGN(const std::vector<RowRange> ranges,
               RequestRows(args_.step, args_.row_offsets, args_.entries.requests(), args_.queries));
    int64_t longest = 0;
    for (int64_t request = 0; request < std::ssize(ranges); ++request) {
      if (ranges[request].count == 0) continue;
      const StatusOr<int64_t> most = CheckIndexerRequest(args_, request, ranges[request]);
      KVS_TRY(Blame(request, most.status()));
      longest = std::max(longest, *most);
    }
    k_ = args_.selects() ? std::min(args_.indices.width(), longest) : 0;
    const int64_t row_bytes = BytesFor<IndexerQuery>(shape_) + BytesFor<RunningTopK>(k_);
    const int64_t most_rows =
        std::clamp<int64_t>(kIndexerBlockBytes / row_bytes, 1, kMostIndexerRows);
    for (int64_t request = 0; request < std::ssize(ranges); ++request) {
      const int64_t end = ranges[request].first + ranges[request].count;
      for (int64_t row = ranges[request].first; row < end; row += most_rows)
        AddBlock(request, {row, std::min(most_rows, end - row)});
    }
    if (blocks_.empty()) return OkStatus();
    const int64_t workers = machine_.executor.WorkersFor(nanoseconds_);
    splits_ = std::min({CeilDiv(4 * workers, std::ssize(blocks_)), workers,
                        std::max<int64_t>(CeilDiv(longest, kIndexerSpan), 1)});
    if (splits_ == 1) return OkStatus();
    found_.resize(args_.queries.shape[0] * splits_ * k_);
    found_counts_.resize(args_.queries.shape[0]);
    return OkStatus();
  }

  void Run() {
    if ((args_.selects() ? args_.indices : args_.scores).elements() == 0) return;
    const Workload work{std::ssize(blocks_) * splits_, nanoseconds_,
                        BytesFor<IndexerItem>(shape_, block_rows_, k_)};
    machine_.executor.ForEach(work, [&](int64_t index, Arena arena) {
      IndexerBlock& block = blocks_[index / splits_];
      IndexerItem item(arena, shape_, block.rows.count, k_);
      if (!args_.selects() && index % splits_ == 0) ZeroDeadColumns(block);
      ScoreSpans(block, item);
      if (args_.selects()) Select(block, item);
    });
  }

 private:
  int64_t LiveEntries(int64_t base, int64_t row) const {
    return std::max(base, IntegerAt(args_.cutoff, row));
  }

  void AddBlock(int64_t request, RowRange rows) {
    IndexerBlock block{request, rows, args_.selects() ? 0 : IntegerAt(args_.base, request), 0};
    for (int64_t row = rows.first; row < rows.first + rows.count; ++row)
      block.entries = std::max(block.entries, LiveEntries(block.base, row));
    const int64_t products = shape_.padded_heads * shape_.padded_dim;
    nanoseconds_ =
        SaturatingAdd(nanoseconds_, SaturatingMul(rows.count * products / 64, block.entries + 64));
    block_rows_ = std::max(block_rows_, rows.count);
    blocks_.push_back(block);
  }

  void LoadQuery(const IndexerShape& shape, int64_t row, uint8_t* memory, IndexerQuery& query,
                 const IndexerItem& item) const {
    std::memset(memory, 0, BytesFor<IndexerQuery>(shape));
    const Kernels& kernels = machine_.kernels;
    const Codec& codec = shape.codec.codec();
    for (int64_t first = 0; first < shape.heads; first += kPageTokens) {
      const FloatRows heads = item.heads.Rows(std::min<int64_t>(kPageTokens, shape.heads - first));
      for (int64_t i = 0; i < heads.count; ++i)
        kernels.widen(args_.queries.type, args_.queries.At(row, first + i), codec.dim,
                      heads.Row(i));
      if (codec.format.fib()) kernels.rotate(codec.rotation, false, heads, item.heads.scratch);
      for (int64_t i = 0; i < heads.count; ++i) {
        std::fill(heads.Row(i) + codec.dim, heads.Row(i) + shape.padded_dim, 0.0F);
        const float weight = LoadFloat(args_.weights.type, args_.weights.At(row, first + i));
        kernels.code_head(shape, heads.Row(i), weight, first + i, query, item.kernel);
      }
    }
  }

  // Recomputes in f32 the scores that int16 marked NaN, as too coarse beside outlier channels.
  void Rescore(int64_t row, std::span<float> scores, IndexerItem& item) const {
    const Kernels& kernels = machine_.kernels;
    const auto* bits = reinterpret_cast<const uint8_t*>(scores.data());
    if (shape_.floats || kernels.within(Type::kF32, bits, std::ssize(scores), kInfinity)) return;
    Rescoring& again = item.rescoring;
    const IndexerShape shape = InFloats(shape_);
    LoadQuery(shape, row, again.query_memory, again.query, item);
    IndexerRow part{again.query, 0, again.scores};
    for (size_t i = 0; i < scores.size(); ++i) {
      if (std::isnan(scores[i])) again.entries[part.count++] = item.entries[i];
    }
    kernels.score_entries(shape, std::span(again.entries, part.count), {&part, 1}, item.kernel);
    for (float& score : scores) {
      if (std::isnan(score)) score = *part.scores++;
    }
  }

  void ScoreSpans(IndexerBlock& block, IndexerItem& item) const {
    const auto take_span = [&] { return AsAtomic(block.next_span)++ * kIndexerSpan; };
    int64_t first = take_span();
    if (first >= block.entries) return;
    const std::span rows(item.rows.data(), block.rows.count);
    for (int64_t r = 0; r < block.rows.count; ++r)
      LoadQuery(shape_, block.rows.first + r, item.query_memory[r], rows[r].query, item);
    const EntryReader reader(args_.entries, block.request);
    for (; first < block.entries; first = take_span()) {
      const std::span entries(item.entries, std::min(kIndexerSpan, block.entries - first));
      reader.List(first, entries);
      for (int64_t r = 0; r < block.rows.count; ++r) {
        rows[r].count = std::clamp<int64_t>(LiveEntries(block.base, block.rows.first + r) - first,
                                            0, kIndexerSpan);
      }
      machine_.kernels.score_entries(shape_, entries, rows, item.kernel);
      for (int64_t r = 0; r < block.rows.count; ++r) {
        const std::span scores(rows[r].scores, rows[r].count);
        Rescore(block.rows.first + r, scores, item);
        args_.selects() ? item.best[r].Add(machine_.kernels, item.selector, scores, first)
                        : WriteColumns(block.rows.first + r, block.base, first, scores);
      }
    }
  }

  void WriteColumns(int64_t row, int64_t base, int64_t first, std::span<const float> scores) const {
    const Tensor& out = args_.scores;
    const int64_t closed = std::clamp<int64_t>(base - first, 0, std::ssize(scores));
    if (closed > 0) machine_.kernels.narrow(out.type, scores.data(), closed, out.At(row, first));
    if (closed == std::ssize(scores)) return;
    machine_.kernels.narrow(out.type, scores.data() + closed, std::ssize(scores) - closed,
                            out.At(row, out.width() / 2 + first + closed - base));
  }

  void ZeroDeadColumns(const IndexerBlock& block) const {
    const Tensor& out = args_.scores;
    const int64_t half = out.width() / 2;
    for (int64_t row = block.rows.first; row < block.rows.first + block.rows.count; ++row) {
      const int64_t fresh = LiveEntries(block.base, row) - block.base;
      std::memset(out.At(row, block.base), 0, (half - block.base) * SizeOf(out.type));
      std::memset(out.At(row, half + fresh), 0, (half - fresh) * SizeOf(out.type));
    }
  }

  // With splits, each adds its best to the row's list, and the last to finish chooses from that.
  void Select(IndexerBlock& block, IndexerItem& item) {
    const auto list_of = [&](int64_t row) { return found_.data() + row * splits_ * k_; };
    for (int64_t r = 0; r < block.rows.count && splits_ > 1; ++r) {
      const int64_t row = block.rows.first + r;
      const std::span<Selector::Key> best = item.best[r].Best();
      const int64_t at = AsAtomic(found_counts_[row]).fetch_add(std::ssize(best));
      std::copy(best.begin(), best.end(), list_of(row) + at);
    }
    if (++AsAtomic(block.finished) < splits_) return;
    for (int64_t r = 0; r < block.rows.count; ++r) {
      const int64_t row = block.rows.first + r;
      Selector::Write(
          splits_ == 1 ? item.best[r].Best()
                       : Selector::KeepBest({list_of(row), list_of(row) + found_counts_[row]}, k_),
          0, args_.indices.type, args_.indices.At(row),
          args_.scores.given() ? args_.scores.At(row) : nullptr, args_.indices.width());
    }
  }

  Machine machine_;
  const IndexerArgs& args_;
  IndexerShape shape_;
  std::vector<IndexerBlock> blocks_;
  int64_t block_rows_ = 0;
  int64_t nanoseconds_ = 0;
  int64_t splits_ = 1;
  int64_t k_ = 0;
  std::vector<Selector::Key> found_;  // [rows, splits * k]
  std::vector<int64_t> found_counts_;
};

}  // namespace

Status ScoreEntries(Machine machine, const IndexerArgs& args) {
  Indexer indexer(machine, args);
  KVS_TRY(indexer.Plan());
  indexer.Run();
  return OkStatus();
}

}  // namespace kvs::cpu
