// Pages of several sizes in one block, as on AMD, under the load of a server whose store is full.
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "cache/page_pool.h"
#include "fenced_backend.h"

namespace kvs::test {
namespace {

class WholeBackend final : public FencedBackend {
 public:
  bool commits_on_demand() const override { return false; }
};

struct Kind {
  int64_t page_bytes;
  bool sealed;
  int64_t share;
};

// Unsealed pages, and sealed ones of three formats, as a profile gives.
constexpr Kind kProfile[] = {
    {4096, false, 160}, {1088, true, 3000}, {832, true, 2000}, {1344, true, 1000}};

class Server {
 public:
  using Pages = std::vector<std::vector<uint32_t>>;  // By class.

  Server(std::span<const Kind> kinds, bool by_max_tokens) : kinds_(kinds), pool(BudgetOf(kinds)) {
    for (const Kind& kind : kinds)
      pool.ClassFor(kind.page_bytes, kind.sealed, by_max_tokens ? kind.share : 0);
    EXPECT_TRUE(pool.Allocate(backend_).ok());
  }

  // Evicts the oldest of the store until the pages fit.
  bool Grow(Pages& pages, const ClassCounts& counts) {
    int64_t bytes = 0;
    for (size_t kind = 0; kind < kinds_.size(); ++kind)
      bytes += counts[kind] * kinds_[kind].page_bytes;
    for (; bytes > pool.bytes_free() || !pool.Gather(counts); store_.pop_front()) {
      if (store_.empty()) return false;
      ForEach(store_.front(), &PagePool::Forget);
    }
    pages.resize(kinds_.size());
    for (int kind = 0; kind < std::ssize(kinds_); ++kind)
      EXPECT_TRUE(pool.Take(kind, counts[kind], pages[kind]).ok());
    return true;
  }

  void Close(Pages& pages, bool publish) {
    if (publish) ForEach(store_.emplace_back(pages), &PagePool::Keep);
    ForEach(std::exchange(pages, {}), &PagePool::Release);
  }

  // Whether the pages in use lie apart, and in one budget's length.
  bool AreApart(std::vector<Pages> all) const {
    all.insert(all.end(), store_.begin(), store_.end());
    std::vector<std::pair<uint8_t*, uint8_t*>> extents;
    for (const Pages& pages : all) {
      for (int kind = 0; kind < std::ssize(pages); ++kind) {
        for (const uint32_t id : pages[kind]) {
          uint8_t* begin = pool.base(kind) + id * pool.page_bytes(kind);
          extents.emplace_back(begin, begin + pool.page_bytes(kind));
        }
      }
    }
    std::ranges::sort(extents);
    const auto overlap = [](const auto& one, const auto& next) { return one.second > next.first; };
    return std::ranges::adjacent_find(extents, overlap) == extents.end() &&
           extents.back().second - extents.front().first <= pool.budget();
  }

 private:
  static int64_t BudgetOf(std::span<const Kind> kinds) {
    int64_t bytes = 0;
    for (const Kind& kind : kinds) bytes += kind.share * kind.page_bytes;
    return bytes;
  }

  void ForEach(const Pages& pages, void (PagePool::*change)(int, uint32_t) noexcept) {
    for (int kind = 0; kind < std::ssize(pages); ++kind) {
      for (const uint32_t id : pages[kind]) (pool.*change)(kind, id);
    }
  }

  std::span<const Kind> kinds_;
  WholeBackend backend_;
  std::deque<Pages> store_;

 public:
  PagePool pool;
};

// Up to 40 sequences decode side by side, so their pages interleave. Together they hold at most
// `load` of each share. Returns the mean part of the budget that was in use in the second half.
double Serve(std::span<const Kind> kinds, bool by_max_tokens, double load) {
  constexpr int kTurns = 40'000;
  Server server(kinds, by_max_tokens);
  std::mt19937 random(5);
  std::vector<Server::Pages> sequences(40);
  int64_t steps = 0;  // Of all live sequences. Each takes a thousandth of the sealed shares.
  double used = 0;
  for (int turn = 0; turn < kTurns; ++turn) {
    // The batch is small at first, so the store fills before the unsealed pages reach their peak.
    Server::Pages& pages = sequences[random() % (turn < kTurns / 4 ? 4 : sequences.size())];
    if (!pages.empty() && (random() % 60 == 0 || steps >= static_cast<int64_t>(1000 * load))) {
      steps -= std::ssize(pages[1]) / (kinds[1].share / 1000);
      server.Close(pages, true);
    } else if (steps < static_cast<int64_t>(1000 * load)) {
      ClassCounts counts = {pages.empty() ? 3 : 0};
      for (const Kind& kind : kinds.subspan(1)) counts.push_back(kind.share / 1000);
      if (!server.Grow(pages, counts)) return -1;
      ++steps;
    }
    EXPECT_TRUE(turn % 2000 != 1999 || server.AreApart(sequences)) << turn;
    if (turn >= kTurns / 2) used += static_cast<double>(server.pool.bytes_used());
  }
  return 2 * used / kTurns / static_cast<double>(server.pool.budget());
}

TEST(SharedBlock, HoldsMaxTokensBesideAFullStore) {
  EXPECT_GT(Serve(std::span(kProfile, 2), true, 1), 0.85);
  EXPECT_GT(Serve(kProfile, true, 1), 0.85);
}

TEST(SharedBlock, FindsItsSharesInABudgetOfBytes) {
  EXPECT_GT(Serve(std::span(kProfile, 2), false, 0.9), 0.85);
  EXPECT_GT(Serve(kProfile, false, 0.9), 0.85);
}

TEST(SharedBlock, EachSizeCanFillItInTurn) {
  for (const bool by_max_tokens : {false, true}) {
    Server server(kProfile, by_max_tokens);
    for (const int kind : {0, 1, 3, 0, 2}) {
      ClassCounts counts = server.pool.NoPages();
      counts[kind] = server.pool.budget() / kProfile[kind].page_bytes - 1;  // Less its origin.
      Server::Pages pages;
      ASSERT_TRUE(server.Grow(pages, counts)) << kind;
      EXPECT_TRUE(server.AreApart({pages}));
      server.Close(pages, kind % 2 == 0);
    }
  }
}

TEST(SharedBlock, GapsThatAreTooSmallAreKnownBeforeAnyEviction) {
  Server server(std::span(kProfile, 2), false);
  std::vector<Server::Pages> sequences(2);
  for (int turn = 0; server.Grow(sequences[turn % 2], {0, 1});) ++turn;
  server.Close(sequences[0], true);
  EXPECT_TRUE(absl::IsResourceExhausted(server.pool.CheckPlacesAfterEviction({1, 0})));
  EXPECT_TRUE(server.pool.CheckPlacesAfterEviction({0, 1000}).ok());
  server.Close(sequences[1], true);
  EXPECT_TRUE(server.pool.CheckPlacesAfterEviction({100, 0}).ok());
  EXPECT_TRUE(server.Grow(sequences[0], {100, 0}));
  EXPECT_TRUE(server.AreApart(sequences));
}

}  // namespace
}  // namespace kvs::test
