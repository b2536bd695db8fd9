#include "cpu/index/scan.h"

#include <algorithm>
#include <atomic>

#include "core/atomic.h"
#include "cpu/attention/sources/cache_tiles.h"
#include "cpu/index/top_k.h"
#include "cpu/pages/read_pages.h"

namespace kvs::cpu {
namespace {

constexpr int64_t kPartTokens = 8192;
// Up to this k, a search selects from each part while its scores are in the processor's caches.
constexpr int64_t kMostPartK = 128;
// A search keeps about this much at once for each thread, whatever the number of queries.
constexpr int64_t kSearchBytesPerThread = int64_t{2} << 20;
constexpr int64_t kNanosecondsAValue = 1000;  // To decode one that was found.

// Scores some of the queries, in items of one head's queries against one part of the held tokens.
class Scan {
 public:
  struct Item {
    RowRange queries;
    int64_t part;
    RowRange tokens;  // Counted from the first that is held.
  };

  struct Buffers {
    Buffers(Arena& arena, const Scan& scan)
        : scoring(arena, scan.index_.layer->key_dim),
          outputs(arena.Take<float*>(scan.most_rows())) {}

    ScoreBuffers scoring;
    float** outputs;
  };

  Scan(const IndexView& index, const RunQueries& queries, RowRange range)
      : index_(index),
        queries_(queries),
        range_(range),
        per_head_(queries.Of(0).rows / index.heads) {}

  static int64_t Held(const IndexView& index) { return index.tokens - index.first_held; }
  static int64_t Parts(const IndexView& index) { return CeilDiv(Held(index), kPartTokens); }
  int64_t most_rows() const { return std::min(per_head_, range_.count); }

  Workload Work(int64_t extra_bytes = 0) const {
    const int64_t heads =
        CeilDiv(range_.first + range_.count, per_head_) - range_.first / per_head_;
    return {heads * Parts(index_), Held(index_) * range_.count,
            BytesFor<Buffers>(*this) + extra_bytes};
  }

  // output(item, query) is where that query's scores of the item's tokens go.
  Item Run(const Kernels& kernels, int64_t number, Arena& arena,
           absl::FunctionRef<float*(const Item&, int64_t)> output) const {
    const int64_t head = range_.first / per_head_ + number / Parts(index_);
    const int64_t first = std::max(range_.first, head * per_head_);
    const int64_t part = number % Parts(index_);
    const Item item{{first, std::min(range_.first + range_.count, (head + 1) * per_head_) - first},
                    part,
                    {part * kPartTokens, std::min(kPartTokens, Held(index_) - part * kPartTokens)}};
    const Buffers buffers(arena, *this);
    for (int64_t row = 0; row < item.queries.count; ++row)
      buffers.outputs[row] = output(item, first + row);
    const int64_t begin = index_.first_held + item.tokens.first;
    for (int64_t run = 0; run < index_.run_count(); ++run) {
      const Visible tokens = index_.RunTokens(run).Within({begin, begin + item.tokens.count});
      if (tokens.size() == 0) continue;
      IndexTiles tiles(index_, head, tokens.begin, tokens.end);
      kernels.score(tiles, queries_.Of(run).Slice(first, item.queries.count), buffers.scoring,
                    {buffers.outputs, begin});
    }
    return item;
  }

  // row(query) is where its scores of all the held tokens go.
  void RunAll(Machine machine, absl::FunctionRef<float*(int64_t)> row) const {
    machine.executor.ForEach(Work(), [&](int64_t number, Arena arena) {
      Run(machine.kernels, number, arena,
          [&](const Item& item, int64_t query) { return row(query) + item.tokens.first; });
    });
  }

 private:
  const IndexView& index_;
  const RunQueries& queries_;
  RowRange range_;
  int64_t per_head_;
};

// Searches in waves of queries. For each, a wave stores all its scores, or each part's top k.
class Search {
 public:
  Search(Machine machine, const IndexView& index, const CpuQueries& queries, const SearchArgs& args)
      : machine_(machine),
        index_(index),
        queries_(queries),
        run_queries_(machine, index, queries),
        args_(args),
        k_(args.indices.width()),
        held_(Scan::Held(index)),
        by_parts_(k_ <= kMostPartK),
        // Each part's top k, then the threshold for later parts.
        row_bytes_(by_parts_ ? RoundUp((Scan::Parts(index) * k_ + 1) * 8, kCacheLine)
                             : OddLines(held_) * 4) {}

  void Run() {
    const int64_t count = queries_.set().rows;
    const int64_t most =
        RoundUp(CeilDiv(kSearchBytesPerThread * machine_.executor.threads(), row_bytes_), 4);
    const int64_t wave = std::min({count, most, int64_t{kChunkRows}});
    const ScratchStore::Lease lease(machine_.executor.scratch(), wave * row_bytes_);
    rows_ = lease.data();
    for (first_ = 0; first_ < count; first_ += wave) {
      const RowRange range{first_, std::min(wave, count - first_)};
      const Scan scan(index_, run_queries_, range);
      by_parts_ ? SelectByParts(scan, range)
                : scan.RunAll(machine_, [&](int64_t query) { return Row<float>(query); });
      const int64_t nanoseconds =
          (by_parts_ ? 0 : held_ / 2) +
          k_ * (args_.values.given() ? kNanosecondsAValue : Selector::kNanosecondsAResult);
      const int64_t bytes = BytesFor<Selector>(k_, held_) + BytesFor<PageBuffers>(*index_.layer);
      machine_.executor.ForEach({range.count, range.count * nanoseconds, bytes},
                                [&](int64_t item, Arena arena) { Finish(first_ + item, arena); });
    }
  }

 private:
  template <class T>
  T* Row(int64_t query) const {
    return reinterpret_cast<T*>(rows_ + (query - first_) * row_bytes_);
  }
  // Key 0 is below every score's, and marks an empty place.
  std::span<Selector::Key> Keys(int64_t query) const {
    return {Row<Selector::Key>(query), static_cast<size_t>(Scan::Parts(index_) * k_)};
  }
  std::atomic<float>& Floor(int64_t query) const {
    return AsAtomic(Row<float>(query)[2 * Keys(query).size()]);
  }
  int64_t WantedBy(int64_t query) const {
    return args_.head_k.empty() ? k_ : args_.head_k[query / queries_.rows()];
  }

  void SelectByParts(const Scan& scan, RowRange range) const {
    for (int64_t query = range.first; query < range.first + range.count; ++query) {
      std::ranges::fill(Keys(query), 0);
      Floor(query) = -kInfinity;
    }
    const int64_t stride = OddLines(std::min(kPartTokens, held_));
    const int64_t bytes = scan.most_rows() * stride * 4 + BytesFor<Selector>(k_, kPartTokens);
    machine_.executor.ForEach(scan.Work(bytes), [&](int64_t number, Arena arena) {
      auto* scores = arena.Take<float>(scan.most_rows() * stride);
      const Selector selector(arena, k_, kPartTokens);
      const auto output = [&](const Scan::Item& item, int64_t query) {
        return scores + (query - item.queries.first) * stride;
      };
      const Scan::Item item = scan.Run(machine_.kernels, number, arena, output);
      for (int64_t query = item.queries.first; query < item.queries.first + item.queries.count;
           ++query) {
        // Any part's k-th best is a valid threshold, so a race between parts is harmless.
        const auto best = selector.Select(machine_.kernels, Type::kF32,
                                          reinterpret_cast<uint8_t*>(output(item, query)),
                                          item.tokens.count, k_, Floor(query));
        if (std::ssize(best) == k_) Floor(query) = Selector::ScoreOf(best.back());
        std::ranges::transform(best, &Keys(query)[item.part * k_], [&](Selector::Key key) {
          return Selector::Shifted(key, item.tokens.first);
        });
      }
    });
  }

  void Finish(int64_t query, Arena arena) const {
    std::span<Selector::Key> chosen;
    if (by_parts_) {
      const std::span keys = Keys(query);
      chosen = Selector::KeepBest({keys.begin(), std::remove(keys.begin(), keys.end(), 0)},
                                  WantedBy(query));
    } else {
      chosen = Selector(arena, k_, held_)
                   .Rank(machine_.kernels, Type::kF32, Row<uint8_t>(query), held_, WantedBy(query));
    }
    Selector::Write(chosen, index_.first_held, args_.indices.type,
                    queries_.VectorOf(args_.indices, query),
                    args_.scores.given() ? queries_.VectorOf(args_.scores, query) : nullptr, k_);
    if (!args_.values.given()) return;
    const Tensor& values = args_.values;
    const PageBuffers buffers(arena, *index_.layer);
    const int64_t head = index_.first_head + query / (queries_.set().rows / index_.heads);
    for (int64_t place = 0; place < k_; ++place) {
      uint8_t* value = queries_.VectorOf(values, query) + place * values.strides[2];
      if (place >= std::ssize(chosen)) {
        std::memset(value, 0, values.width() * SizeOf(values.type));
        continue;
      }
      const int64_t position = index_.first_held + Selector::IndexOf(chosen[place]);
      const float* decoded = DecodeValue(machine_.kernels, index_, position, head, buffers);
      machine_.kernels.narrow(values.type, decoded, values.width(), value);
    }
  }

  Machine machine_;
  const IndexView& index_;
  const CpuQueries& queries_;
  RunQueries run_queries_;
  const SearchArgs& args_;
  int64_t k_;
  int64_t held_;
  bool by_parts_;
  int64_t row_bytes_;
  uint8_t* rows_ = nullptr;
  int64_t first_ = 0;  // The wave's first query.
};

}  // namespace

void ScoreIndex(Machine machine, const IndexView& index, const CpuQueries& queries,
                const Tensor& scores) {
  if (scores.elements() == 0) return;
  const auto row = [&](int64_t query) {
    return reinterpret_cast<float*>(queries.VectorOf(scores, query));
  };
  const RunQueries run_queries(machine, index, queries);
  Scan(index, run_queries, {0, queries.set().rows}).RunAll(machine, [&](int64_t query) {
    return row(query) + index.first_held;
  });
  for (int64_t query = 0; query < queries.set().rows; ++query)
    std::fill_n(row(query), index.first_held, -kInfinity);
}

void SearchIndex(Machine machine, const IndexView& index, const CpuQueries& queries,
                 const SearchArgs& args) {
  if (args.indices.elements() == 0) return;
  Search(machine, index, queries, args).Run();
}

}  // namespace kvs::cpu
